// The all-to-all whose counts only the device knows. One block trades the counts and agrees that they fit; then any
// number of blocks move the data.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/jobs.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

struct uneven_parts {
  const std::size_t* send_counts;
  const std::size_t* send_offsets;  // null: packed
  std::size_t* recv_counts;
  const std::size_t* recv_offsets;  // null: packed
};

/// How many elements of `in` and of `out` the parts reach. A sum stops at the largest number.
WARPWEFT_DEVICE inline milestone measure(const courier& post, const uneven_parts& parts, bool record) {
  const auto extend = [](std::uint64_t end, const std::size_t* offsets, const std::size_t* counts, int rank) {
    if (counts[rank] == 0) return end;
    const std::uint64_t start = offsets == nullptr ? end : offsets[rank];
    const std::uint64_t reach = start + lesser(counts[rank], ~start);
    return reach < end ? end : reach;
  };
  const unsigned shift = post.plan().milestone_shift;
  milestone ends{0, 0};
  WARPWEFT_NO_UNROLL
  for (int rank = 0; rank < post.team().size; ++rank) {
    if (record && rank >> shift << shift == rank) post.channel().milestones[rank >> shift] = ends;
    ends = {extend(ends.sent, parts.send_offsets, parts.send_counts, rank),
            extend(ends.received, parts.recv_offsets, parts.recv_counts, rank)};
  }
  return ends;
}

/// Whether a part that arrives would run into the one before it. The caller chose the offsets before it knew the
/// counts.
WARPWEFT_DEVICE inline bool parts_collide(const uneven_parts& parts, int ranks) {
  if (parts.recv_offsets == nullptr) return false;
  std::uint64_t last_start = 0;
  std::uint64_t last_count = 0;
  WARPWEFT_NO_UNROLL
  for (int rank = 0; rank < ranks; ++rank) {
    const std::uint64_t start = parts.recv_offsets[rank];
    const std::uint64_t count = parts.recv_counts[rank];
    if (count == 0) continue;
    if (start >= last_start ? start - last_start < last_count : last_start - start < count) return true;
    last_start = start;
    last_count = count;
  }
  return false;
}

/// `asked.count` is the capacity.
struct trade_counts_job {
  request asked;
  uneven_parts parts;
  status* outcome;
  bool recoverable;  // the caller will hear of an overflow, so the world need not

  WARPWEFT_GLUE status run(const team_handle& team, crew share) const {
    const auto* sent = reinterpret_cast<const std::byte*>(parts.send_counts);
    auto* received = reinterpret_cast<std::byte*>(parts.recv_counts);
    const auto ranks = static_cast<unsigned>(team.size);
    status state = once(this_block(), [&] {
      if (const status usable = check_team(team); usable != status::ok) return usable;
      if (sent != nullptr && sent == received) return refuse_overlap(team, ranks * sizeof(std::size_t));
      return check_buffers(team, {sent, ranks}, {received, ranks}, 1, sizeof(std::size_t));
    });
    if (state == status::ok) {
      courier post(team, share, {signature::make(asked.what, 0, asked.size, asked.kind)});
      state = trade_with_all(post, sent, received, sizeof(std::size_t));
      if (state == status::ok) state = once(this_block(), [&] { return agree(post); });
    }
    if (state != status::ok && outcome != nullptr && this_block().rank() == 0) *outcome = state;
    return state;
  }

  [[nodiscard]] WARPWEFT_GLUE status agree(const courier& post) const {
    const team_handle& team = post.team();
    const milestone ends = measure(post, parts, true);
    const bool too_many = ends.received > asked.count || parts_collide(parts, team.size);
    const std::uint64_t written = too_many ? 0 : ends.received;
    const std::uint64_t most = ends.sent < written ? written : ends.sent;
    if (!addressable(most, asked.size)) return refuse_count(team, most, asked.size);
    if ((asked.in == nullptr && ends.sent != 0) || (asked.out == nullptr && written != 0)) {
      return refuse_null(team, most);
    }
    if (overlap(asked.in, ends.sent * asked.size, asked.out, written * asked.size)) {
      return refuse_overlap(team, most * asked.size);
    }
    const result<bool> refused = meet(post, too_many);
    const status met = refused.status != status::ok ? refused.status : expedite(this_thread(), post.world());
    if (met != status::ok) return met;
    *post.channel().refused = refused.value;
    if (!refused.value) {
      if (outcome != nullptr) *outcome = status::ok;
      return status::ok;
    }
    if (recoverable) return status::overflow;
    return fail(this_thread(), post.world(), status::overflow,
                "overflow: some rank would get more than its capacity (this one needs ", ends.received, " and has ",
                asked.count, "); pass `outcome` to recover from this");
  }
};

/// Follows `trade_counts_job`.
struct trade_parts_job {
  request asked;
  uneven_parts parts;
  status* outcome;

  WARPWEFT_GLUE status run(const team_handle& team, crew share) const {
    const block_group lanes = this_block();
    status state = once(lanes, [&] { return check_team(team); });
    if (state == status::ok) {
      courier post(team, share, {signature::make(asked.what, 0, asked.size, asked.kind)});
      if (*post.channel().refused) return status::overflow;
      const milestone ends = once(lanes, [&] { return measure(post, parts, false); });
      const partition sent{asked.size, 0, ends.sent * asked.size, parts.send_counts, parts.send_offsets};
      const partition received{asked.size, 0, ends.received * asked.size, parts.recv_counts, parts.recv_offsets};
      state = exchange(post, asked.in, sent, asked.out, received).with_all();
    }
    if (state != status::ok && outcome != nullptr && lanes.rank() == 0) {
      // Any of the blocks may fail. The first to add its status to `ok` leaves it there.
      auto* word = reinterpret_cast<std::uint32_t*>(outcome);
      const auto code = static_cast<std::uint32_t>(state);
      if (local_fetch_add(word, code) != 0) local_fetch_add(word, 0U - code);
    }
    return state;
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

// The calls whose counts only the device knows. One block trades the counts and agrees that they fit; then any number
// of blocks move the data. With known counts, that one block only checks them. An `all_gather_v` sends every rank the
// same part.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/algorithms/tree/calls.hpp>
#include <warpweft/collectives/call/arguments.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// How many elements of `in` and of `out` the parts reach. Sums saturate.
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU prefix_sum measure(const tree_transport& transport, const uneven_parts& parts,
                                                            bool record) {
  const auto extend = [](std::uint64_t end, const std::size_t* offsets, const std::size_t* counts, int rank) {
    if (counts == nullptr || counts[rank] == 0) return end;
    const std::uint64_t start = offsets == nullptr ? end : offsets[rank];
    const std::uint64_t reach = start + lesser(counts[rank], ~start);
    return reach < end ? end : reach;
  };
  const unsigned shift = transport.plan().prefix_sum_shift;
  prefix_sum ends{parts.send_count, 0};
  WARPWEFT_NO_UNROLL
  for (int rank = 0; rank < transport.team().size; ++rank) {
    if (record && rank >> shift << shift == rank) transport.channel().prefix_sums[rank >> shift] = ends;
    ends = {extend(ends.sent, parts.send_offsets, parts.send_counts, rank),
            extend(ends.received, parts.recv_offsets, parts.recv_counts, rank)};
  }
  return ends;
}

/// Whether two parts that arrive would overlap. The caller chose the offsets before it knew the counts. Parts in rank
/// order take one pass, and a part that is out of order is compared with each one before it.
WARPWEFT_DEVICE inline bool parts_collide(const uneven_parts& parts, int ranks) {
  if (parts.recv_offsets == nullptr) return false;
  std::uint64_t reach = 0;
  WARPWEFT_NO_UNROLL
  for (int rank = 0; rank < ranks; ++rank) {
    const std::uint64_t start = parts.recv_offsets[rank];
    const std::uint64_t count = parts.recv_counts[rank];
    if (count == 0) continue;
    WARPWEFT_NO_UNROLL
    for (int other = 0; start < reach && other < rank; ++other) {
      const std::uint64_t its_start = parts.recv_offsets[other];
      const std::uint64_t its_count = parts.recv_counts[other];
      if (its_count != 0 && (start >= its_start ? start - its_start < its_count : its_start - start < count))
        return true;
    }
    const std::uint64_t end = start + lesser(count, ~start);
    if (end > reach) reach = end;
  }
  return false;
}

/// Whether any of the parts at `data`, whose elements have `size` bytes, overlaps a table with a word for each rank.
WARPWEFT_DEVICE WARPWEFT_COLD bool parts_overlap_table(const std::size_t* table, const std::byte* data,
                                                       std::uint64_t size, const std::size_t* offsets,
                                                       const std::size_t* counts, int ranks) {
  std::uint64_t start = 0;
  WARPWEFT_NO_UNROLL
  for (int rank = 0; rank < ranks && table != nullptr; start += counts[rank++]) {
    if (offsets != nullptr) start = offsets[rank];
    if (counts[rank] != 0 && overlap(data + (start * size), counts[rank] * size, table,
                                     static_cast<unsigned>(ranks) * sizeof(std::size_t))) {
      return true;
    }
  }
  return false;
}

/// The ranks trade their counts, and then vote on whether the data fits. `asked.count` is the capacity.
class count_trade {
 public:
  /// It lies in shared memory, from where it sends the one count of an `all_gather_v`.
  WARPWEFT_DEVICE count_trade(const uneven_request& call, int ranks, overflow_rule rule)
      : asked_(call.asked),
        parts_(call.parts),
        trade_(exchange_kind::equal, reinterpret_cast<const std::byte*>(parts_.send_counts),
               partition::equal(sizeof(std::size_t), ranks), reinterpret_cast<std::byte*>(parts_.recv_counts),
               partition::equal(sizeof(std::size_t), ranks)),
        rule_(rule) {
    if (gathers()) send_one_count();
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool advance() {
    tree_transport& transport = this_transport();
    if (!voting_) {
      if (!counts_are_known(asked_) && trade_.advance()) return true;
      if (transport.outcome() != status::ok || !transport.check(check_counts())) return false;
      voting_ = true;
    }
    if (!counts_are_known(asked_) && vote_.advance()) return true;
    *transport.channel().refused = vote_.flag();
    if (vote_.flag() && transport.await_all_reads())
      transport.check(rule_ != overflow_rule::fails_world ? status::overflow : fail_on_overflow());
    return false;
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status describe(int index) {
    return voting_ ? vote_.describe(index) : trade_.describe(index);
  }

 private:
  [[nodiscard]] WARPWEFT_DEVICE bool gathers() const { return asked_.what == operation::all_gather_v; }

  /// It is not inlined, which spares the kernel's scalar registers.
  WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU void send_one_count() {
    trade_.send_same(&parts_.send_count, sizeof(std::size_t));
  }

  /// Checks the arguments that depend on the counts, and casts this rank's vote.
  WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU status check_counts() {
    const team_handle& team = this_transport().team();
    const prefix_sum ends = measure(this_transport(), parts_, true);
    needed_ = ends.received;
    follow_overflows(team.channels[access::handle(team.world).channel].overflows);
    const bool too_many = ends.received > asked_.count || parts_collide(parts_, team.size);
    vote_ = barrier_steps(too_many);
    const std::uint64_t written = too_many ? 0 : ends.received;
    fault found = find_uneven_fault(asked_, ends.sent, written);
    if (found.code == status::ok && overwrites_table(ends.sent, written, team.size)) {
      found = refusal(problem::overlap, (ends.sent < written ? written : ends.sent) * asked_.size);
    }
    if (found.code == status::ok && counts_are_known(asked_)) {
      found = find_own_part_fault(parts_.send_counts[team.rank], parts_.recv_counts[team.rank]);
    }
    found.during = asked_.what;
    return found.code == status::ok ? status::ok : fail_with(access::handle(team.world), found);
  }

  WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU void follow_overflows(unseen_overflows& earlier) {
    if (!counts_are_known(asked_)) {
      const int ranks = parts_.recv_offsets == nullptr ? 0 : this_transport().team().size;
      std::uint64_t packed = ranks == 0 ? needed_ : 0;
      WARPWEFT_NO_UNROLL
      for (int rank = 0; rank < ranks; ++rank) packed += lesser(parts_.recv_counts[rank], ~packed);
      return earlier.record(rule_, parts_.recv_counts, packed, asked_.count);
    }
    if (rule_ == overflow_rule::unseen && asked_.count == SIZE_MAX)
      asked_.count = earlier.capacity_for(parts_.recv_counts, needed_);
    rule_ = overflow_rule::fails_world;  // with no vote, the peers would go on
  }

  /// Whether the counts arrived on top of the input, or the output would overwrite counts or offsets.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool overwrites_table(std::uint64_t sent, std::uint64_t written,
                                                                             int ranks) const {
    const auto overlaps = [&](const std::size_t* table, bool input) WARPWEFT_INLINE_LAMBDA {
      const std::byte* data = input ? asked_.in : asked_.out;
      return overlap(data, (input ? sent : written) * asked_.size, table,
                     static_cast<unsigned>(ranks) * sizeof(std::size_t)) &&
             parts_overlap_table(table, data, asked_.size, input ? parts_.send_offsets : parts_.recv_offsets,
                                 input ? parts_.send_counts : parts_.recv_counts, ranks);
    };
    // Known counts are only read, and the input of an `all_gather_v` was checked before its counts came.
    const bool may_hit_input = !counts_are_known(asked_) && !gathers();
    return (may_hit_input && overlaps(parts_.recv_counts, true)) || overlaps(parts_.recv_counts, false) ||
           overlaps(parts_.send_counts, false) || overlaps(parts_.send_offsets, false) ||
           overlaps(parts_.recv_offsets, false);
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_COLD status fail_on_overflow() const {
    return fail_with(access::handle(this_transport().world()),
                     {status::overflow, asked_.what, problem::over_capacity, -1, 0, needed_, asked_.count});
  }

  request asked_;
  uneven_parts parts_;
  all_to_all_exchange trade_;
  std::uint64_t needed_ = 0;
  barrier_steps vote_;
  overflow_rule rule_;
  bool voting_ = false;
};

/// Moves the data, once the vote has allowed it.
class part_trade : public all_to_all_exchange {
 public:
  WARPWEFT_DEVICE part_trade(const request& asked, const uneven_parts& parts)
      : all_to_all_exchange(counts_are_known(asked) ? exchange_kind::known : exchange_kind::traded, asked.in,
                            parts.send_counts == nullptr
                                ? partition::whole(parts.send_count * asked.size)
                                : partition{asked.size, 0, parts.send_counts, parts.send_offsets},
                            asked.out, {asked.size, 0, parts.recv_counts, parts.recv_offsets}),
        parts_(parts) {}

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool advance() {
    tree_transport& transport = this_transport();
    if (!measured_) {
      measured_ = true;
      const prefix_sum ends = measure(transport, parts_, false);
      if (sent_.counts != nullptr) sent_.reach = ends.sent * sent_.unit;
      received_.reach = ends.received * received_.unit;
    }
    return all_to_all_exchange::advance();
  }

 private:
  uneven_parts parts_;
  bool measured_ = false;
};

struct trade_counts_call {
  uneven_request call;
  overflow_rule rule;

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status run(const team_handle& team, block_slice slice) const {
    const request& asked = call.asked;
    const status state = run_on_tree<count_trade>(team, slice, asked.what, {asked.sign(asked.what, 0)}, no_reducer{},
                                                  call, team.size, rule);
    if (call.outcome != nullptr && this_block().rank() == 0) *call.outcome = state;
    return state;
  }
};

/// Follows `trade_counts_call`.
struct trade_parts_call {
  request asked;
  uneven_parts parts;

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status run(const team_handle& team, block_slice slice) const {
    return run_on_tree<part_trade>(team, slice, asked.what, {asked.sign(asked.what, 0)}, no_reducer{}, asked, parts);
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

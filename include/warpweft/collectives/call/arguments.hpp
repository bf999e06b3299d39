// Checks a collective's arguments before anything is touched. The host checks a stream's call, and in a kernel every
// lane reaches the same result by itself.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/call/request.hpp>
#include <warpweft/collectives/call/uneven_request.hpp>
#include <warpweft/collectives/team_view.hpp>
#include <warpweft/core/fault.hpp>
#include <warpweft/device/checks.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// A buffer of `rows` times the call's count.
struct rows_at {
  const std::byte* data;
  std::uint64_t rows;
};

WARPWEFT_HOST_DEVICE WARPWEFT_INLINE fault refusal(problem what, std::uint64_t a = 0, std::uint64_t b = 0) {
  return {status::invalid_argument, operation::none, what, -1, 0, a, b};
}

/// Whether `rows` times `count` elements of `size` bytes could exist.
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE bool addressable(std::uint64_t count, std::uint64_t size, std::uint64_t rows = 1) {
  constexpr std::uint64_t address_space = std::uint64_t{1} << 57U;
  return (count >> 24U == 0 && size >> 12U == 0) || count <= address_space / size / rows;  // seldom a division
}

/// Each of these returns a fault whose code is `ok` if there is none.
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE fault find_team_fault(const team_handle& team) {
  if (static_cast<unsigned>(team.world.channel_index()) >= static_cast<unsigned>(team.world.channels())) {
    return refusal(problem::bad_channel);
  }
  return team.plan == nullptr ? refusal(problem::no_team) : fault{};
}

/// Whether the team has been released or destroyed. That can happen at any moment, so only one lane of a block asks.
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE bool is_stale(const team_handle& team) {
  return team.scratch.size(team.world.rank()) == 0;
}

WARPWEFT_HOST_DEVICE WARPWEFT_INLINE fault find_member_fault(const team_handle& team, int rank) {
  if (static_cast<unsigned>(rank) < static_cast<unsigned>(team.size)) return {};
  return refusal(problem::bad_member, static_cast<std::uint64_t>(rank), static_cast<unsigned>(team.size));
}

/// The buffers must be disjoint, or in place: either the same, or the shorter one is this rank's row of the longer. A
/// buffer with no rows is not used.
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE fault find_buffer_fault(int rank, rows_at in, rows_at out, std::uint64_t count,
                                                             std::uint64_t size) {
  if (count == 0) return {};
  if (!addressable(count, size, in.rows < out.rows ? out.rows : in.rows))
    return refusal(problem::bad_count, count, size);
  if ((in.data == nullptr && in.rows != 0) || (out.data == nullptr && out.rows != 0)) {
    return refusal(problem::null_pointer, count);
  }
  const std::uint64_t row = count * size;
  if (!overlap(in.data, in.rows * row, out.data, out.rows * row)) return {};
  const std::uint64_t own = row * static_cast<unsigned>(rank);
  if (in.data + (in.rows > out.rows ? own : 0) == out.data + (out.rows > in.rows ? own : 0)) return {};
  return refusal(problem::overlap, row);
}

/// For the calls that all ranks make alike.
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE fault find_fault(const team_handle& team, const request& asked) {
  if (const fault found = find_team_fault(team); found.code != status::ok) return found;
  if (const fault found = find_member_fault(team, asked.root); found.code != status::ok) return found;
  const auto ranks = static_cast<unsigned>(team.size);
  const unsigned in_rows = input_per_rank(asked.what) ? ranks : 1;
  const unsigned out_rows = output_per_rank(asked.what) ? ranks : 1;
  return find_buffer_fault(team.rank, {asked.in, uses_input(asked, team.rank) ? in_rows : 0},
                           {asked.out, uses_output(asked, team.rank) ? out_rows : 0}, asked.count, asked.size);
}

/// For an input and an output that differ in length, and so cannot be in place.
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE fault find_uneven_fault(const request& asked, std::uint64_t sent,
                                                             std::uint64_t received) {
  const std::uint64_t most = sent < received ? received : sent;
  if (!addressable(most, asked.size)) return refusal(problem::bad_count, most, asked.size);
  if ((asked.in == nullptr && sent != 0) || (asked.out == nullptr && received != 0)) {
    return refusal(problem::null_pointer, most);
  }
  if (!overlap(asked.in, sent * asked.size, asked.out, received * asked.size)) return {};
  return refusal(problem::overlap, most * asked.size);
}

/// For the part that a rank sends to itself.
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE fault find_own_part_fault(std::uint64_t sent, std::uint64_t received) {
  if (sent == received) return {};
  return {status::mismatch, operation::none, problem::own_part, -1, 0, sent, received};
}

/// For `send`, `recv` and `send_recv`. Only the last may have a `recv_count` that differs from `asked.count`.
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE fault find_pair_fault(const team_handle& team, const request& asked, int to,
                                                           int from, std::size_t recv_count) {
  const bool sends = asked.what != operation::recv;
  const bool receives = asked.what != operation::send;
  fault found = find_team_fault(team);
  if (found.code == status::ok && sends) found = find_member_fault(team, to);
  if (found.code == status::ok && receives) found = find_member_fault(team, from);
  if (found.code != status::ok) return found;
  if ((to == team.rank) != (from == team.rank)) return refusal(problem::send_to_self);
  if (recv_count != asked.count) {
    return to == team.rank ? find_own_part_fault(asked.count, recv_count)
                           : find_uneven_fault(asked, asked.count, recv_count);
  }
  return find_buffer_fault(team.rank, {asked.in, sends ? 1U : 0U}, {asked.out, receives ? 1U : 0U}, asked.count,
                           asked.size);
}

/// For the tables of a call whose counts differ by rank. Its data is checked once they are known.
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE fault find_counts_fault(const team_handle& team, const uneven_request& call) {
  if (const fault found = find_team_fault(team); found.code != status::ok) return found;
  const uneven_parts& parts = call.parts;
  const bool gathers = call.asked.what == operation::all_gather_v;
  const auto ranks = static_cast<unsigned>(team.size);
  if (parts.recv_counts == nullptr || (parts.send_counts == nullptr && !gathers)) {
    return refusal(problem::null_pointer, ranks);
  }
  if (!addressable(parts.send_count, call.asked.size)) {
    return refusal(problem::bad_count, parts.send_count, call.asked.size);
  }
  const std::uint64_t bytes = ranks * sizeof(std::size_t);
  const auto is_overwritten = [&](const void* input, std::uint64_t length) WARPWEFT_INLINE_LAMBDA {
    return input != nullptr && !counts_are_known(call.asked) && overlap(input, length, parts.recv_counts, bytes);
  };
  if (is_overwritten(parts.send_counts, bytes) || is_overwritten(parts.send_offsets, bytes) ||
      is_overwritten(parts.recv_offsets, bytes) || is_overwritten(call.asked.in, parts.send_count * call.asked.size)) {
    return refusal(problem::overlap, bytes);
  }
  return {};
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

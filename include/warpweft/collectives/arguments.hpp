// Checks a collective's arguments before anything is touched. Only a block's leader calls these.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/team_view.hpp>
#include <warpweft/device/checks.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// A buffer of `rows` times the call's count.
struct rows_at {
  const std::byte* data;
  std::uint64_t rows;
};

WARPWEFT_DEVICE inline status check_team(const team_handle& team, call during) {
  const world_handle& world = access::handle(team.world);
  if (const status state = check_world(world, during); state != status::ok) return state;
  return team.plan != nullptr ? status::ok : fail_with(world, {status::invalid_argument, during, problem::no_team});
}

WARPWEFT_DEVICE inline status check_member(const team_handle& team, call during, int rank) {
  if (rank >= 0 && rank < team.size) return status::ok;
  return fail_with(access::handle(team.world), {status::invalid_argument, during, problem::bad_member, -1, 0,
                                                static_cast<std::uint64_t>(rank), static_cast<unsigned>(team.size)});
}

/// Whether `rows` times `count` elements of `size` bytes could exist.
WARPWEFT_DEVICE WARPWEFT_INLINE bool addressable(std::uint64_t count, std::uint64_t size, std::uint64_t rows = 1) {
  constexpr std::uint64_t address_space = std::uint64_t{1} << 57U;
  return (count >> 24U == 0 && size >> 12U == 0) || count <= address_space / size / rows;  // seldom a division
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool overlap(const std::byte* one, std::uint64_t one_bytes, const std::byte* other,
                                             std::uint64_t other_bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(one);
  const auto second = reinterpret_cast<std::uintptr_t>(other);
  return one_bytes != 0 && other_bytes != 0 && (first - second < other_bytes || second - first < one_bytes);
}

/// The buffers are apart, or in place: the same, or the shorter is this rank's row of the longer. One with no rows is
/// not used.
WARPWEFT_DEVICE inline status check_buffers(const team_handle& team, call during, rows_at in, rows_at out,
                                            std::uint64_t count, std::uint64_t size) {
  const world_handle& world = access::handle(team.world);
  if (count == 0) return status::ok;
  if (!addressable(count, size, in.rows < out.rows ? out.rows : in.rows)) {
    return fail_with(world, {status::invalid_argument, during, problem::too_large, -1, 0, count, size});
  }
  if ((in.data == nullptr && in.rows != 0) || (out.data == nullptr && out.rows != 0)) {
    return fail_with(world, {status::invalid_argument, during, problem::null_pointer, -1, 0, count});
  }
  const std::uint64_t row = count * size;
  if (!overlap(in.data, in.rows * row, out.data, out.rows * row)) return status::ok;
  const std::uint64_t own = row * static_cast<unsigned>(team.rank);
  if (in.data + (in.rows > out.rows ? own : 0) == out.data + (out.rows > in.rows ? own : 0)) return status::ok;
  return fail_with(world, {status::invalid_argument, during, problem::overlap, -1, 0, row});
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

// Checks an operation's arguments before anything is touched. Only a group's leader calls these.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/core/signal_view.hpp>
#include <warpweft/core/window_view.hpp>
#include <warpweft/device/failure.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Whether `count` elements from `offset` lie within `size`. It cannot overflow.
WARPWEFT_HOST_DEVICE constexpr bool fits(std::uint64_t offset, std::uint64_t count, std::uint64_t size) {
  return offset <= size && count <= size - offset;
}

WARPWEFT_DEVICE WARPWEFT_INLINE status check_world(const world_handle& world, call during) {
  if (static_cast<unsigned>(world.channel) >= static_cast<unsigned>(world.channels)) [[unlikely]] {
    return fail_with(world, {status::invalid_argument, during, problem::bad_channel});
  }
  return known_failure(world);
}

WARPWEFT_DEVICE WARPWEFT_INLINE status check_owner(const world_handle& world, call during, std::uint32_t id) {
  if (id >> window_bits == world.tag) [[likely]] {
    return status::ok;
  }
  return fail_with(world, {status::invalid_argument, during, problem::foreign_view});
}

/// The world, the peer and the range of `count` elements.
WARPWEFT_DEVICE WARPWEFT_INLINE status check_remote(const world_handle& world, call during, const remote_handle& remote,
                                                    std::size_t count, problem range = problem::remote_range) {
  if (const status state = check_world(world, during); state != status::ok) return state;
  if (const status owner = check_owner(world, during, remote.id); owner != status::ok) return owner;
  if (static_cast<unsigned>(remote.peer) >= static_cast<unsigned>(world.size)) [[unlikely]] {
    return fail_with(world, {status::invalid_argument, during, problem::bad_peer, remote.peer});
  }
  const std::uint64_t size = remote.peers[remote.peer].count();
  if (!fits(remote.offset, count, size)) [[unlikely]] {
    return fail_with(world, {status::out_of_bounds, during, range, remote.peer, remote.id, remote.offset, count, size});
  }
  return status::ok;
}

WARPWEFT_DEVICE WARPWEFT_INLINE status check_local(const world_handle& world, call during, const local_handle& local,
                                                   std::size_t count) {
  if (const status owner = check_owner(world, during, local.id); owner != status::ok) return owner;
  if (!fits(local.offset, count, local.count)) [[unlikely]] {
    return fail_with(
        world, {status::out_of_bounds, during, problem::local_range, -1, local.id, local.offset, count, local.count});
  }
  return status::ok;
}

WARPWEFT_DEVICE WARPWEFT_INLINE status check_local(const world_handle& world, call during, const void* pointer,
                                                   std::size_t count) {
  if (pointer != nullptr || count == 0) [[likely]] {
    return status::ok;
  }
  return fail_with(world, {status::invalid_argument, during, problem::null_pointer, -1, 0, count});
}

/// A rank that names itself may copy a range onto itself, but not onto a part of itself. `mapped` may be null.
WARPWEFT_DEVICE WARPWEFT_INLINE status check_apart(const world_handle& world, call during, const void* mapped,
                                                   const void* local, std::size_t bytes) {
  const auto one = reinterpret_cast<std::uintptr_t>(mapped);
  const auto other = reinterpret_cast<std::uintptr_t>(local);
  if (mapped == nullptr || one == other || (one < other ? other - one : one - other) >= bytes) [[likely]] {
    return status::ok;
  }
  return fail_with(world, {status::invalid_argument, during, problem::overlap, -1, 0, bytes});
}

/// The world, and `count` of this rank's counters from `first`.
WARPWEFT_DEVICE WARPWEFT_INLINE status check_counters(const world_handle& world, call during,
                                                      const signal_handle& signals, std::size_t first,
                                                      std::size_t count) {
  if (const status state = check_world(world, during); state != status::ok) return state;
  if (const status owner = check_owner(world, during, signals.id); owner != status::ok) return owner;
  // The table's count, unlike the view's, is 0 once the array has been released.
  const std::uint64_t size = signals.peers[world.rank].count();
  if (!fits(first, count, size)) [[unlikely]] {
    return fail_with(world, {status::out_of_bounds, during, problem::local_signal, -1, signals.id, first, count, size});
  }
  return status::ok;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

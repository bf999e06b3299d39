// A world's sticky failure, as kernels raise it and see it.
#pragma once

#include <cstdint>

#include <warpweft/core/fault.hpp>
#include <warpweft/core/world_view.hpp>
#include <warpweft/platform/lanes.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail {

using platform::scope;

/// The failure that this rank's kernels already know of. It reads device memory only.
WARPWEFT_DEVICE WARPWEFT_INLINE status known_failure(const world_handle& world) {
  return static_cast<status>(platform::load<scope::device>(&world.state->failure));
}

/// Makes `code` the failure that kernels know of, unless there is one. Returns the earlier one, or `ok`.
WARPWEFT_DEVICE WARPWEFT_INLINE status claim_failure(const world_handle& world, status code) {
  return static_cast<status>(
      platform::compare_exchange<scope::device>(&world.state->failure, 0U, static_cast<std::uint32_t>(code)));
}

/// The world's failure, asking the host as well.
WARPWEFT_DEVICE WARPWEFT_INLINE status current_failure(const world_handle& world) {
  if (const status known = known_failure(world); known != status::ok) return known;
  const auto told = static_cast<status>(platform::load<scope::system>(&world.host->failure));
  if (told == status::ok) return told;
  const status earlier = claim_failure(world, told);
  return earlier == status::ok ? told : earlier;
}

/// Hands the fault to the host, after a claim that succeeded. The proxy tells the other ranks.
WARPWEFT_DEVICE WARPWEFT_INLINE status publish_fault(const world_handle& world, const fault& what) {
  fault_record& record = world.host->fault;
  platform::store<scope::system>(&record.kind, static_cast<std::uint32_t>(what.during) |
                                                   static_cast<std::uint32_t>(what.what) << 8U |
                                                   static_cast<std::uint32_t>(world.within) << 16U);
  platform::store<scope::system>(&record.peer, what.peer);
  platform::store<scope::system>(&record.window, what.window);
  platform::store<scope::system>(&record.channel, world.channel);
  platform::store<scope::system>(&record.block, block_index());
  platform::store<scope::system>(&record.a, what.a);
  platform::store<scope::system>(&record.b, what.b);
  platform::store<scope::system>(&record.c, what.c);
  platform::release<scope::system>();  // pairs with the host's acquire of `code`
  platform::store<scope::system>(&record.code, static_cast<std::uint32_t>(what.code));
  return what.code;
}

/// Records `what` if it is the first failure, and returns the first.
WARPWEFT_DEVICE WARPWEFT_COLD status record_fault(const world_handle& world, const fault& what) {
  if (world.state == nullptr) return status::invalid_argument;  // an empty view has nowhere to record
  const status earlier = claim_failure(world, what.code);
  return earlier != status::ok ? earlier : publish_fault(world, what);
}

/// As `record_fault`. It passes a copy, so that the caller's view never has its address taken and stays in registers,
/// and it tells the compiler that the result is a failure, so that callers need no second test.
WARPWEFT_DEVICE WARPWEFT_INLINE status fail_with(const world_handle& world, const fault& what) {
  const status first = record_fault(world_handle{world}, what);
  if (first == status::ok) __builtin_unreachable();
  return first;
}

}  // namespace detail

WARPWEFT_DEVICE inline status world_view::status() const {
  return handle_.state == nullptr ? warpweft::status::invalid_argument : detail::current_failure(handle_);
}

WARPWEFT_DEVICE inline status world_view::known_status() const {
  return handle_.state == nullptr ? warpweft::status::invalid_argument : detail::known_failure(handle_);
}

}  // namespace warpweft::inline WARPWEFT_ABI

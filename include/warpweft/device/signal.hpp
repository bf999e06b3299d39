// Adding to a peer's counter.
#pragma once

#include <cstdint>

#include <warpweft/core/signal_view.hpp>
#include <warpweft/device/checks.hpp>
#include <warpweft/device/leader.hpp>
#include <warpweft/device/ring.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail {

/// An addition to a peer's counter, alone or behind a put.
struct notification {
  static constexpr bool present = true;

  remote_handle counter;
  std::uint64_t add;

  WARPWEFT_HOST_DEVICE notification(int peer, const signal_ref& signal, std::uint64_t amount)
      : counter{access::handle(signal).array.peers, signal.index(), access::handle(signal).array.id, peer},
        add(amount) {}

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE status check(const world_handle& world, operation during) const {
    return check_remote(world, during, counter, 1, sizeof add, problem::remote_signal);
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE descriptor describe() const {
    return descriptor::immediate(command::signal, address_of(counter, sizeof add), add);
  }

  /// Adds to the peer's mapped cell, if there is one and that overtakes nothing. The leader calls it, after the release
  /// that covers the group's stores.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE bool add_directly(const world_handle& world) const {
    auto* cell = reinterpret_cast<std::uint64_t*>(mapped_address(counter, sizeof add));
    if (cell == nullptr || on_detour(world)) return false;
    platform::fetch_add<scope::system>(cell, add);
    return true;
  }
};

/// Stands in for the notification of a put that has none.
struct no_notification {
  static constexpr bool present = false;
};

}  // namespace detail

/// Adds to `peer`'s counter. The addition lands after every earlier put and atomic on this channel to that peer, and
/// after the group's earlier plain loads and stores.
template <group Who>
WARPWEFT_DEVICE WARPWEFT_INLINE status signal_add(const Who& who, const world_view& world, int peer,
                                                  const signal_ref& signal, std::uint64_t add = 1) {
  using namespace detail;
  const auto& handle = access::handle(world);
  const notification note(peer, signal, add);
  return lead(platform::adapt(who), [&]() WARPWEFT_INLINE_LAMBDA {
    if (const status checked = note.check(handle, operation::signal_add); checked != status::ok) return checked;
    platform::release<scope::system>();  // pairs with the waiter's acquire, or the proxy's
    const bool direct = note.add_directly(handle);
    note_operation(this_thread(), handle, operation::signal_add, peer, 0, direct);
    if (direct) return status::ok;
    const status outcome = submit(handle, operation::signal_add, note.counter, {note.describe()}).status;
    assist(handle, assistance::send);
    return outcome;
  });
}

}  // namespace warpweft::inline WARPWEFT_ABI

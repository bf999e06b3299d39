// Atomics on a word of a window that was made with `window_options{.atomics = true}`.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include <warpweft/device/checks.hpp>
#include <warpweft/device/staging.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// What atomics work on.
template <class T>
concept atomic_integer = element<T> && std::integral<T> && (sizeof(T) == 4 || sizeof(T) == 8);

namespace detail {

template <class T>
using atomic_word = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

WARPWEFT_DEVICE WARPWEFT_INLINE status check_atomic(const world_handle& world, operation during,
                                                    const remote_handle& remote, std::size_t size) {
  return check_call(world, during, [&](fault& found) WARPWEFT_INLINE_LAMBDA {
    return bad_remote(found, world, remote, 1, size) ||
           (remote.atomics == atomic_agent::none &&
            set_fault(found, status::invalid_argument, problem::no_atomics, remote.peer, remote.id));
  });
}

/// The leader has the owner's proxy apply an atomic. The operands go, and the old value comes back, through staging.
WARPWEFT_DEVICE inline result<std::uint64_t> fetch_by_proxy(const world_handle& world, operation during,
                                                            const remote_handle& remote, atomic_kind kind,
                                                            unsigned size, std::uint64_t value,
                                                            std::uint64_t expected) {
  constexpr std::size_t bytes = 2 * sizeof(std::uint64_t);
  std::uint64_t old = 0;
  const status outcome =
      with_staging_slot(this_thread(), world, during, remote.peer, bytes, [&](const staging_slot& slot) {
        auto* operands = reinterpret_cast<std::uint64_t*>(slot.data);
        platform::store_pair(operands, value, expected);
        platform::release<scope::system>();  // covers the operands; pairs with the proxy's acquire of the descriptor
        const descriptor item = descriptor::transfer(command::atomic_fetch, address_of(remote, size), staging_window,
                                                     slot.offset, bytes, atomic_code(kind, size));
        const result<std::uint64_t> pushed = submit(world, during, remote, {item});
        if (pushed.status != status::ok) return pushed.status;
        const status waited = await_proxy(world, during, remote.peer, world.progress().finished, pushed.value);
        if (waited != status::ok) return waited;
        old = platform::load<scope::system>(operands);
        slot.give_back(pushed.value);
        return status::ok;
      });
  return {old, outcome};
}

template <atomic_kind Kind, class Word>
WARPWEFT_DEVICE WARPWEFT_INLINE Word fetch_directly(Word* word, Word value, [[maybe_unused]] Word expected = 0) {
  if constexpr (Kind == atomic_kind::add) {
    return platform::fetch_add<scope::system>(word, value);
  } else if constexpr (Kind == atomic_kind::bit_and) {
    return platform::fetch_and<scope::system>(word, value);
  } else if constexpr (Kind == atomic_kind::bit_or) {
    return platform::fetch_or<scope::system>(word, value);
  } else if constexpr (Kind == atomic_kind::bit_xor) {
    return platform::fetch_xor<scope::system>(word, value);
  } else if constexpr (Kind == atomic_kind::exchange) {
    return platform::exchange<scope::system>(word, value);
  } else {
    return platform::compare_exchange<scope::system>(word, expected, value);
  }
}

template <atomic_kind Kind, class Who, class T>
WARPWEFT_DEVICE result<T> fetch(const Who& who, const world_view& world, operation during, const remote_ref<T>& target,
                                T operand, T comparand = {}) {
  const auto& handle = access::handle(world);
  const auto& remote = access::handle(target);
  const auto value = static_cast<atomic_word<T>>(operand);
  const auto expected = static_cast<atomic_word<T>>(comparand);
  if (const status agreed =
          check_lanes(platform::adapt(who), handle, during, remote, named_argument{lane_argument::value, value},
                      named_argument{lane_argument::other, expected});
      agreed != status::ok)
    return {T{}, agreed};
  return lead(platform::adapt(who), [&]() -> result<T> {
    const status checked = check_atomic(handle, during, remote, sizeof(T));
    if (checked != status::ok) return {T{}, checked};
    trace_operation(this_thread(), handle, during, remote.peer, 0, remote.atomics == atomic_agent::kernel);
    if (remote.atomics == atomic_agent::proxy) {
      const result<std::uint64_t> old = fetch_by_proxy(handle, during, remote, Kind, sizeof(T), value, expected);
      return {static_cast<T>(old.value), old.status};
    }
    auto* word = reinterpret_cast<atomic_word<T>*>(mapped_address(remote, sizeof(T)));
    const atomic_word<T> old = fetch_directly<Kind>(word, value, expected);
    platform::drain();  // if the caller ignores the value, nothing else waits for the atomic
    return {static_cast<T>(old), status::ok};
  });
}

/// An atomic that returns no value, and so waits for no answer.
template <atomic_kind Kind, class Who, class T>
WARPWEFT_DEVICE status update(const Who& who, const world_view& world, operation during, const remote_ref<T>& target,
                              T operand) {
  const auto& handle = access::handle(world);
  const auto& remote = access::handle(target);
  const auto value = static_cast<atomic_word<T>>(operand);
  if (const status agreed =
          check_lanes(platform::adapt(who), handle, during, remote, named_argument{lane_argument::value, value});
      agreed != status::ok)
    return agreed;
  return lead(platform::adapt(who), [&] {
    const status checked = check_atomic(handle, during, remote, sizeof(T));
    if (checked != status::ok) return checked;
    trace_operation(this_thread(), handle, during, remote.peer, 0, remote.atomics == atomic_agent::kernel);
    if (remote.atomics == atomic_agent::proxy) {
      const descriptor item =
          descriptor::immediate(command::atomic, address_of(remote, sizeof(T)), value, atomic_code(Kind, sizeof(T)));
      return submit_immediate(handle, during, remote, item);
    }
    auto* word = reinterpret_cast<atomic_word<T>*>(mapped_address(remote, sizeof(T)));
    if constexpr (Kind == atomic_kind::add) {
      platform::add<scope::system>(word, value);
    } else {
      fetch_directly<Kind>(word, value);
    }
    platform::drain();  // another warp may be the one that signals
    return status::ok;
  });
}

}  // namespace detail

/// Adds `value` to the peer's word. Every member of `who` calls it. It returns once the addition has been issued, and
/// the peer sees it as it would a put: after a later signal or `quiet`.
template <group Who, atomic_integer T>
WARPWEFT_DEVICE status atomic_add(const Who& who, const world_view& world, const remote_ref<T>& target,
                                  std::type_identity_t<T> value) {
  return detail::update<detail::atomic_kind::add>(who, world, operation::atomic_add, target, value);
}

/// As `atomic_add`, with a bitwise AND.
template <group Who, atomic_integer T>
WARPWEFT_DEVICE status atomic_and(const Who& who, const world_view& world, const remote_ref<T>& target,
                                  std::type_identity_t<T> value) {
  return detail::update<detail::atomic_kind::bit_and>(who, world, operation::atomic_and, target, value);
}

/// As `atomic_add`, with a bitwise OR.
template <group Who, atomic_integer T>
WARPWEFT_DEVICE status atomic_or(const Who& who, const world_view& world, const remote_ref<T>& target,
                                 std::type_identity_t<T> value) {
  return detail::update<detail::atomic_kind::bit_or>(who, world, operation::atomic_or, target, value);
}

/// As `atomic_add`, with a bitwise XOR.
template <group Who, atomic_integer T>
WARPWEFT_DEVICE status atomic_xor(const Who& who, const world_view& world, const remote_ref<T>& target,
                                  std::type_identity_t<T> value) {
  return detail::update<detail::atomic_kind::bit_xor>(who, world, operation::atomic_xor, target, value);
}

/// Adds `value`, and returns the old value to every member of `who`, once the peer's word has changed. Like all atomics
/// it orders nothing else: use `fence` or `quiet` for that.
template <group Who, atomic_integer T>
WARPWEFT_DEVICE result<T> atomic_fetch_add(const Who& who, const world_view& world, const remote_ref<T>& target,
                                           std::type_identity_t<T> value) {
  return detail::fetch<detail::atomic_kind::add>(who, world, operation::atomic_fetch_add, target, value);
}

/// As `atomic_fetch_add`, with a bitwise AND.
template <group Who, atomic_integer T>
WARPWEFT_DEVICE result<T> atomic_fetch_and(const Who& who, const world_view& world, const remote_ref<T>& target,
                                           std::type_identity_t<T> value) {
  return detail::fetch<detail::atomic_kind::bit_and>(who, world, operation::atomic_fetch_and, target, value);
}

/// As `atomic_fetch_add`, with a bitwise OR.
template <group Who, atomic_integer T>
WARPWEFT_DEVICE result<T> atomic_fetch_or(const Who& who, const world_view& world, const remote_ref<T>& target,
                                          std::type_identity_t<T> value) {
  return detail::fetch<detail::atomic_kind::bit_or>(who, world, operation::atomic_fetch_or, target, value);
}

/// As `atomic_fetch_add`, with a bitwise XOR.
template <group Who, atomic_integer T>
WARPWEFT_DEVICE result<T> atomic_fetch_xor(const Who& who, const world_view& world, const remote_ref<T>& target,
                                           std::type_identity_t<T> value) {
  return detail::fetch<detail::atomic_kind::bit_xor>(who, world, operation::atomic_fetch_xor, target, value);
}

/// Stores `value` and returns the old value.
template <group Who, atomic_integer T>
WARPWEFT_DEVICE result<T> atomic_exchange(const Who& who, const world_view& world, const remote_ref<T>& target,
                                          std::type_identity_t<T> value) {
  return detail::fetch<detail::atomic_kind::exchange>(who, world, operation::atomic_exchange, target, value);
}

/// Stores `value` if the word holds `expected`, and returns the old value.
template <group Who, atomic_integer T>
WARPWEFT_DEVICE result<T> atomic_compare_exchange(const Who& who, const world_view& world, const remote_ref<T>& target,
                                                  std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return detail::fetch<detail::atomic_kind::compare_exchange>(who, world, operation::atomic_compare_exchange, target,
                                                              value, expected);
}

}  // namespace warpweft::inline WARPWEFT_ABI

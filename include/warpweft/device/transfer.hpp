// Moves a range to or from a peer: by loads and stores, by a descriptor that names a window, or through staging.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/device/checks.hpp>
#include <warpweft/device/copy.hpp>
#include <warpweft/device/signal.hpp>
#include <warpweft/device/staging.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

// The local side of a transfer is a plain pointer or a `local_handle`.
WARPWEFT_DEVICE WARPWEFT_INLINE std::byte* first_byte(const local_handle& local, std::size_t size) {
  return local.data + local.offset * size;
}
template <class Byte>
WARPWEFT_DEVICE WARPWEFT_INLINE Byte* first_byte(Byte* pointer, std::size_t /*size*/) {
  return pointer;
}

WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t staged_piece(std::size_t remaining) {
  return remaining < largest_staging_slot ? static_cast<std::uint32_t>(remaining) : largest_staging_slot;
}

/// Checks both sides of a transfer of `count` elements of `size` bytes.
template <class Local, class Notify>
WARPWEFT_DEVICE WARPWEFT_INLINE bool bad_transfer(fault& found, const world_handle& world, const remote_handle& remote,
                                                  const Local& local, std::size_t count, std::size_t size,
                                                  const Notify& notify) {
  if (bad_remote(found, world, remote, count, size) || bad_local(found, world, local, count)) return true;
  if constexpr (Notify::present) {
    if (bad_remote(found, world, notify.counter, 1, sizeof notify.add, problem::remote_signal)) return true;
  }
  return remote.peer == world.rank &&
         bad_overlap(found, mapped_address(remote, size), first_byte(local, size), count * size);
}

/// The leader sends `item`, the notification, or both in that order.
template <class Notify>
WARPWEFT_DEVICE WARPWEFT_INLINE result<std::uint64_t> submit_transfer(const world_handle& world, operation during,
                                                                      const remote_handle& remote,
                                                                      const descriptor& item, const Notify& notify,
                                                                      [[maybe_unused]] take which = take::first) {
  [[maybe_unused]] std::uint64_t* cell = nullptr;
  if constexpr (Notify::present) {
    if (which != take::first) cell = notify.choose_route(world, which == take::both);
  }
  // Covers the group's stores, and the memory that `item` names. Pairs with the waiter's acquire, or the proxy's.
  platform::release<scope::system>();
  result<std::uint64_t> pushed{0, status::ok};
  if constexpr (Notify::present) {
    if (cell != nullptr) {
      platform::add<scope::system>(cell, notify.add);
      return pushed;
    }
    pushed = submit(world, during, remote, {item, notify.describe()}, which);
  } else {
    pushed = submit(world, during, remote, {item});
  }
  platform::assist(world, assistance::send);
  return pushed;
}

/// Sends `bytes`, which is not 0, from a plain pointer to byte `offset` of the peer's window, a staging slot at a time.
template <class Group, class Notify>
WARPWEFT_DEVICE status put_staged(const Group& lanes, const world_handle& world, operation during,
                                  const remote_handle& remote, std::uint64_t offset, const std::byte* source,
                                  std::size_t bytes, const Notify& notify) {
  status outcome = status::ok;
  for (std::size_t done = 0; done < bytes && outcome == status::ok; done += largest_staging_slot) {
    const std::uint32_t piece = staged_piece(bytes - done);
    outcome = with_staging_slot(lanes, world, during, remote.peer, piece, [&](const staging_slot& slot) {
      copy_bytes(lanes, slot.data, source + done, piece);
      return lead(lanes, [&] {
        const descriptor item = descriptor::transfer(command::put, {remote.peer, remote.id, offset + done},
                                                     staging_window, slot.offset, piece);
        const result<std::uint64_t> pushed =
            submit_transfer(world, during, remote, item, notify, done + piece == bytes ? take::both : take::first);
        if (pushed.status == status::ok) slot.give_back(pushed.value);
        return pushed.status;
      });
    });
  }
  return outcome;
}

/// Fetches `bytes` into a plain pointer through the ring.
template <class Group>
WARPWEFT_DEVICE status get_staged(const Group& lanes, const world_handle& world, operation during,
                                  const remote_handle& remote, std::uint64_t offset, std::byte* target,
                                  std::size_t bytes) {
  status outcome = status::ok;
  for (std::size_t done = 0; done < bytes && outcome == status::ok; done += largest_staging_slot) {
    const std::uint32_t piece = staged_piece(bytes - done);
    outcome = with_staging_slot(lanes, world, during, remote.peer, piece, [&](const staging_slot& slot) {
      const result<std::uint64_t> fetched = lead(lanes, [&] {
        const descriptor item = descriptor::transfer(command::get, {remote.peer, remote.id, offset + done},
                                                     staging_window, slot.offset, piece);
        result<std::uint64_t> pushed = submit_transfer(world, during, remote, item, no_notification{});
        if (pushed.status != status::ok) return pushed;
        pushed.status = await_proxy(world, during, remote.peer, world.progress().finished, pushed.value);
        return pushed;
      });
      if (fetched.status != status::ok) return fetched.status;
      copy_bytes(lanes, target + done, slot.data, piece);
      sync_for_release(lanes);
      if (lanes.rank() == 0) slot.give_back(fetched.value);
      return status::ok;
    });
  }
  return outcome;
}

/// The descriptor for `bytes` from a window.
WARPWEFT_DEVICE WARPWEFT_INLINE descriptor describe_put(const address& to, const local_handle& source, std::size_t size,
                                                        std::size_t bytes) {
  return descriptor::transfer(command::put, to, source.id, source.offset * size, bytes);
}

/// The descriptor for up to 8 `bytes` from a plain pointer, which it holds itself.
WARPWEFT_DEVICE WARPWEFT_INLINE descriptor describe_put(const address& to, const std::byte* source,
                                                        std::size_t /*size*/, std::size_t bytes) {
  const auto length = static_cast<unsigned>(bytes);
  std::uint64_t value = 0;
  WARPWEFT_NO_UNROLL
  for (unsigned i = 0; i < length; ++i) value |= static_cast<std::uint64_t>(source[i]) << (8 * i);
  return descriptor::immediate(command::put_value, to, value, length);
}

/// A put whose arguments have been checked. `Source` is a `const std::byte*` or a `local_handle`. `fast` is what
/// `enter_transfer` gave.
template <std::uint32_t Loads = usual_loads, class Group, class Source, class Notify>
WARPWEFT_DEVICE WARPWEFT_INLINE status put_checked(const Group& lanes, const world_handle& world, operation during,
                                                   const remote_handle& remote, const Source& source, std::size_t count,
                                                   std::size_t size, const Notify& notify, [[maybe_unused]] bool fast) {
  constexpr bool plain = !std::is_same_v<Source, local_handle>;
  const std::size_t bytes = count * size;
  std::byte* mapped = mapped_address(remote, size);
  const bool queued = mapped == nullptr && bytes != 0;
  trace_operation(lanes, world, during, remote.peer, bytes, mapped != nullptr);
  if constexpr (plain) {
    if (queued && bytes > sizeof(std::uint64_t)) {
      return put_staged(lanes, world_handle{world}, during, remote_handle{remote}, remote.offset * size, source, bytes,
                        Notify{notify});  // copies, so that the direct route keeps its own in registers
    }
  }
  if (mapped != nullptr && mapped != first_byte(source, size))
    copy_promptly<Loads>(lanes, mapped, first_byte(source, size), bytes);
  if (!Notify::present && !queued) {
    platform::drain();  // another warp may be the one that signals
    lanes.sync();
    return status::ok;
  }
  if constexpr (Notify::present) {
    if (fast && !queued && notify.is_mapped()) {
      sync_for_release(lanes);
      notify.add_directly(lanes);
      return status::ok;
    }
  }
  return lead(lanes, [&]() WARPWEFT_INLINE_LAMBDA {
    const descriptor item = describe_put(address_of(remote, size), source, size, plain && !queued ? 0 : bytes);
    if constexpr (plain && !Notify::present) {
      return submit_immediate(world, during, remote, item);
    } else {
      return submit_transfer(world, during, remote, item, notify, queued ? take::both : take::second).status;
    }
  });
}

/// Drops the lines that an earlier get left in the caches, so that the next get reads afresh, as a NIC would.
template <class Group>
WARPWEFT_DEVICE WARPWEFT_INLINE void drop_cached_lines(const Group& lanes, const world_handle& world) {
  if (lanes.rank() == 0) (void)platform::load_acquire<scope::system>(&world.state->failure);  // pairs with no release
  lanes.sync();
}

/// A get whose arguments have been checked. `Target` is a `std::byte*` or a `local_handle`.
template <std::uint32_t Loads = usual_loads, class Group, class Target>
WARPWEFT_DEVICE WARPWEFT_INLINE status get_checked(const Group& lanes, const world_handle& world, operation during,
                                                   const Target& target, const remote_handle& remote, std::size_t count,
                                                   std::size_t size) {
  if (count == 0) return status::ok;
  const std::byte* mapped = mapped_address(remote, size);
  trace_operation(lanes, world, during, remote.peer, count * size, mapped != nullptr);
  if (mapped != nullptr) {
    drop_cached_lines(lanes, world);
    if (mapped != first_byte(target, size)) copy_promptly<Loads>(lanes, first_byte(target, size), mapped, count * size);
    platform::drain();  // another warp may be the one that signals
    lanes.sync();
    return status::ok;
  }
  if constexpr (std::is_same_v<Target, local_handle>) {
    status outcome = status::ok;
    if (lanes.rank() == 0) {
      const descriptor item =
          descriptor::transfer(command::get, address_of(remote, size), target.id, target.offset * size, count * size);
      outcome = submit_transfer(world, during, remote, item, no_notification{}).status;
    }
    return from_leader(lanes, outcome);
  } else {
    return get_staged(lanes, world_handle{world}, during, remote_handle{remote}, remote.offset * size, target,
                      count * size);
  }
}

/// True only if `check_call` would accept the transfer, and nothing in the ring holds up its signal. Any lane may ask.
/// Its loads take one trip to memory together.
template <class Local, class Notify>
WARPWEFT_DEVICE WARPWEFT_INLINE bool is_clear(const world_handle& world, const remote_handle& remote,
                                              const Local& local, std::size_t count, std::size_t size,
                                              const Notify& notify) {
  fault ignored{};
  bool clear = may_go_fast(world, remote) && !bad_local(ignored, world, local, count);
  if constexpr (Notify::present) clear = all_of(clear, may_go_fast(world, notify.counter));
  if (!clear) [[unlikely]] {
    return false;
  }
  const bool healthy = seems_healthy(world);
  if constexpr (Notify::present) clear = notify.is_clear(world);
  const peer_entry part = remote.peers[remote.peer];
  clear = all_of(healthy, clear, part.is_of(remote.made), fits(remote.offset, count, part.count(size)));
  if (remote.peer != world.rank) return clear;
  return clear && !bad_overlap(ignored, mapped_address(remote, size), first_byte(local, size), count * size);
}

/// Synchronizes the group and checks the arguments, with the same result for every member. The value is true if
/// `is_clear` held for every member, which takes one barrier. Otherwise the leader has made the full check.
template <class Group, class Local, class Notify>
WARPWEFT_DEVICE WARPWEFT_INLINE result<bool> enter_transfer(const Group& lanes, const world_handle& world,
                                                            operation during, const remote_handle& remote,
                                                            const Local& local, std::size_t count, std::size_t size,
                                                            const Notify& notify) {
  if (all_agree(lanes, is_clear(world, remote, local, count, size, notify))) [[likely]] {
    return {true, status::ok};
  }
  return {false, lead(lanes, [&]() WARPWEFT_INLINE_LAMBDA {
            return check_call(world, during, [&](fault& found) WARPWEFT_INLINE_LAMBDA {
              return bad_transfer(found, world, remote, local, count, size, notify);
            });
          })};
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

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

WARPWEFT_DEVICE WARPWEFT_INLINE std::size_t staged_piece(std::size_t remaining) {
  return remaining < largest_staging_slot ? remaining : largest_staging_slot;
}

/// The leader's check of both sides, for `count` elements of `size` bytes.
template <class Local, class Note>
WARPWEFT_DEVICE WARPWEFT_INLINE status check_transfer(const world_handle& world, call during,
                                                      const remote_handle& remote, const Local& local,
                                                      std::size_t count, std::size_t size, const Note& note) {
  if (const status checked = check_remote(world, during, remote, count); checked != status::ok) return checked;
  if (const status checked = check_local(world, during, local, count); checked != status::ok) return checked;
  if constexpr (Note::present) {
    if (const status checked = note.check(world, during); checked != status::ok) return checked;
  }
  if (remote.peer != world.rank) return status::ok;
  return check_apart(world, during, mapped_address(remote, size), first_byte(local, size), count * size);
}

/// The leader queues `item`, and the notification right behind it.
template <class Note>
WARPWEFT_DEVICE WARPWEFT_INLINE result<std::uint64_t> submit_transfer(const world_handle& world, call during,
                                                                      const remote_handle& remote,
                                                                      const descriptor& item, const Note& note) {
  platform::release<scope::system>();  // covers the memory that `item` names; pairs with the proxy's acquire of the
                                       // slot
  result<std::uint64_t> pushed;
  if constexpr (Note::present) {
    pushed = submit(world, during, remote, {item, note.describe()});
  } else {
    pushed = submit(world, during, remote, {item});
  }
  assist(world, assistance::send);
  return pushed;
}

/// Stages one piece, of at most `largest_staging_slot` bytes, for byte `offset` of the peer's window.
template <class Group, class Note>
WARPWEFT_DEVICE status put_piece(const Group& lanes, const world_handle& world, call during,
                                 const remote_handle& remote, std::uint64_t offset, const std::byte* source,
                                 std::size_t bytes, const Note& note) {
  return with_staging_slot(lanes, world, during, remote.peer, bytes, [&](const staging_slot& slot) {
    copy_bytes(lanes, slot.data, source, bytes);
    return lead(lanes, [&] {
      const descriptor item =
          descriptor::transfer(command::put, {remote.peer, remote.id, offset}, staging_window, slot.offset, bytes);
      const result<std::uint64_t> pushed = submit_transfer(world, during, remote, item, note);
      if (pushed.status == status::ok) slot.give_back(pushed.value);
      return pushed.status;
    });
  });
}

/// Sends `bytes`, which is not 0, from a plain pointer through the ring.
template <class Group, class Note>
WARPWEFT_DEVICE status put_staged(const Group& lanes, const world_handle& world, call during,
                                  const remote_handle& remote, std::uint64_t offset, const std::byte* source,
                                  std::size_t bytes, const Note& note) {
  if (bytes <= sizeof(std::uint64_t)) {  // it fits in the descriptor
    return lead(lanes, [&] {
      std::uint64_t value = 0;
      for (std::size_t i = 0; i < bytes; ++i) value |= static_cast<std::uint64_t>(source[i]) << (8 * i);
      const descriptor item = descriptor::immediate(command::put_value, {remote.peer, remote.id, offset}, value,
                                                    static_cast<unsigned>(bytes));
      if constexpr (Note::present) {
        return submit_transfer(world, during, remote, item, note).status;
      } else {
        return submit(world, during, remote, {item}).status;
      }
    });
  }
  std::size_t done = 0;
  for (; bytes - done > largest_staging_slot; done += largest_staging_slot) {
    const status sent =
        put_piece(lanes, world, during, remote, offset + done, source + done, largest_staging_slot, no_notification{});
    if (sent != status::ok) return sent;
  }
  return put_piece(lanes, world, during, remote, offset + done, source + done, bytes - done, note);
}

/// Fetches `bytes` into a plain pointer through the ring.
template <class Group>
WARPWEFT_DEVICE status get_staged(const Group& lanes, const world_handle& world, call during,
                                  const remote_handle& remote, std::uint64_t offset, std::byte* target,
                                  std::size_t bytes) {
  status outcome = status::ok;
  for (std::size_t done = 0; done < bytes && outcome == status::ok; done += largest_staging_slot) {
    const std::size_t piece = staged_piece(bytes - done);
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
      gather(lanes);
      if (lanes.rank() == 0) slot.give_back(fetched.value);
      return status::ok;
    });
  }
  return outcome;
}

/// A put whose arguments have been checked. `Source` is a `const std::byte*` or a `local_handle`.
template <class Group, class Source, class Note>
WARPWEFT_DEVICE WARPWEFT_INLINE status put_checked(const Group& lanes, const world_handle& world, call during,
                                                   const remote_handle& remote, const Source& source, std::size_t count,
                                                   std::size_t size, const Note& note) {
  std::byte* mapped = mapped_address(remote, size);
  if (mapped == nullptr && count != 0) {
    if constexpr (std::is_same_v<Source, local_handle>) {
      status outcome = status::ok;
      if (lanes.rank() == 0) {
        const descriptor item =
            descriptor::transfer(command::put, address_of(remote, size), source.id, source.offset * size, count * size);
        outcome = submit_transfer(world, during, remote, item, note).status;
      }
      return share(lanes, outcome);
    } else {
      return put_staged(lanes, world_handle{world}, during, remote_handle{remote}, remote.offset * size, source,
                        count * size, Note{note});  // copies, so that the direct route keeps its own in registers
    }
  }
  if (count != 0 && mapped != first_byte(source, size))
    copy_bytes(lanes, mapped, first_byte(source, size), count * size);
  if constexpr (Note::present) {
    return lead(lanes, [&]() WARPWEFT_INLINE_LAMBDA {
      platform::release<scope::system>();  // pairs with the waiter's acquire, or the proxy's
      return note.send(world, during);
    });
  } else {
    platform::drain();  // another warp may be the one that signals
    lanes.sync();
    return status::ok;
  }
}

/// A get whose arguments have been checked. `Target` is a `std::byte*` or a `local_handle`.
template <class Group, class Target>
WARPWEFT_DEVICE WARPWEFT_INLINE status get_checked(const Group& lanes, const world_handle& world, call during,
                                                   const Target& target, const remote_handle& remote, std::size_t count,
                                                   std::size_t size) {
  if (count == 0) return status::ok;
  if (const std::byte* mapped = mapped_address(remote, size)) {
    if (mapped != first_byte(target, size)) copy_bytes(lanes, first_byte(target, size), mapped, count * size);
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
    return share(lanes, outcome);
  } else {
    return get_staged(lanes, world_handle{world}, during, remote_handle{remote}, remote.offset * size, target,
                      count * size);
  }
}

/// Synchronizes the group, and gives every member the leader's verdict on the arguments.
template <class Group, class Local, class Note>
WARPWEFT_DEVICE WARPWEFT_INLINE status enter_transfer(const Group& lanes, const world_handle& world, call during,
                                                      const remote_handle& remote, const Local& local,
                                                      std::size_t count, std::size_t size, const Note& note) {
  return lead(lanes,
              [&]() WARPWEFT_INLINE_LAMBDA { return check_transfer(world, during, remote, local, count, size, note); });
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

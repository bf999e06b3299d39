// Carries one block's messages for one collective, under credits and with the signature attached.
//
// A message is a header in one of the peer's slots. Its payload follows it there, unless a window spares that copy: the
// peer reads the sender's in place, or the sender writes to the peer's.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/landing.hpp>
#include <warpweft/device/copy.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

inline constexpr int plain_memory = location{}.window;
inline constexpr int own_scratch = -1;

/// Below this a copy costs less than waiting for the peer or the NIC to finish with the original.
inline constexpr std::uint32_t least_borrowed = 8 << 10;

/// Bytes to send.
struct parcel {
  const std::byte* data = nullptr;
  std::uint32_t bytes = 0;
  int home = plain_memory;           // their window, if they stay unchanged until `reclaim`
  bool lendable = true;              // and even until `settle`
  std::uint64_t lands_at = nowhere;  // their offset in the receiver's output, if it gives a notice
  bool opens = false;                // it is a transfer's first piece

  [[nodiscard]] WARPWEFT_DEVICE bool in_place() const { return home != plain_memory && bytes >= least_borrowed; }
};

class courier : public duty {
 public:
  using duty::duty;

  /// The `parcel::home` of a buffer. All lanes call it.
  [[nodiscard]] WARPWEFT_DEVICE int home_of(const std::byte* data, std::uint64_t bytes) const {
    if (bytes < least_borrowed) return plain_memory;
    return once(this_block(), [&] { return locate(world(), data, bytes).window; });
  }

  /// All lanes call it.
  WARPWEFT_GLUE status send(const port& to, const parcel& what) {
    const result<route> way = once(this_block(), [&]() WARPWEFT_INLINE_LAMBDA { return await_route(to, what); });
    if (way.status != status::ok) return way.status;
    const route& chosen = way.value;
    if (what.in_place()) (chosen.lent ? lending_ : in_flight_) = true;
    if (!chosen.lent && what.bytes != 0) {
      const status moved = what.in_place() ? start_over(to.peer, chosen, what) : copy_over(to.peer, chosen, what);
      if (moved != status::ok) return moved;
    }
    return once(this_block(), [&]() WARPWEFT_INLINE_LAMBDA {
      if (!chosen.lent) return seal(to, chosen.window == own_scratch ? 0 : landed);
      port_state& state = state_of(to);
      state.lending = true;
      state.lent_until = state.sent + 1;
      return seal(to, as_note({chosen.window, chosen.offset}));
    });
  }

  /// The leader sends a header alone, over a link.
  WARPWEFT_GLUE status greet(const port& to, bool flag) const {
    const status waited = await(*this, awaited::turn, to);
    return waited != status::ok ? waited : seal(to, flag ? 1 : 0);
  }

  /// The leader waits for the next message, checks its signature, and returns its note.
  WARPWEFT_GLUE result<std::uint64_t> await_header(const port& from) const {
    if (const status waited = await(*this, awaited::message, from); waited != status::ok) return {0, waited};
    const header& head = header_at(incoming_slot(from));
    return {head.note, check_header(head, from.peer)};
  }

  /// The leader waits for the next message, and says where its `bytes` can be read until `release`: null if they have
  /// landed in the output.
  WARPWEFT_GLUE result<const std::byte*> await_payload(const port& from, std::uint32_t bytes) const {
    const result<std::uint64_t> note = await_header(from);
    if (note.status != status::ok || note.value == landed) return {nullptr, note.status};
    const std::uint64_t offset = incoming_slot(from) + payload_offset(bytes);
    const location lent = location_in(note.value);
    if (!lent) return {scratch().data() + offset, status::ok};

    const window_view<std::byte> window = window_at(world(), lent.window);
    if (const std::byte* mapped = window.direct(from.peer)) return {mapped + lent.byte_offset, status::ok};
    // The sender has mapped this rank's part of the window, but the reverse did not work.
    return {scratch().data() + offset, fetch(offset, window.remote(from.peer, lent.byte_offset), bytes)};
  }

  /// The leader frees the message's slot, once all lanes have done with it. The credit waits for a message to ride on,
  /// unless the peer needs it now.
  WARPWEFT_GLUE status release(const port& from) const {
    port_state& state = state_of(from);
    const location lent = location_in(header_at(incoming_slot(from)).note);
    ++state.received;
    if (from.is_guest() || (state.owed() < slots_per_inbox && !lent)) return status::ok;
    return notify(from, state.take_credits());
  }

  /// Brings the next message to `target`. All lanes call it.
  WARPWEFT_GLUE status receive(const port& from, std::byte* target, std::uint32_t bytes) const {
    const block_group lanes = this_block();
    const auto arrived = once(lanes, [&]() WARPWEFT_INLINE_LAMBDA { return await_payload(from, bytes); });
    if (arrived.status != status::ok) return arrived.status;
    if (arrived.value != nullptr) warpweft::copy(lanes, target, arrived.value, bytes);
    return once(lanes, [&]() WARPWEFT_INLINE_LAMBDA { return release(from); });
  }

  /// Waits until the NIC has read what was sent with no copy. All lanes call it.
  WARPWEFT_STEP status reclaim() {
    if (!in_flight_) return status::ok;
    in_flight_ = false;
    return flush_local(this_block(), world());
  }

  /// Ends the collective: nobody reads the caller's buffers any more. All lanes call it.
  WARPWEFT_GLUE status settle() {
    if (const status reclaimed = reclaim(); reclaimed != status::ok) return reclaimed;
    return once(this_block(), [&]() WARPWEFT_INLINE_LAMBDA {
      const status sent = expedite(this_thread(), world());
      return sent == status::ok && lending_ ? await_borrowers() : sent;
    });
  }

 private:
  static constexpr std::uint64_t landed = 1;  // a note: the payload is in the receiver's output

  /// Where a payload goes at the peer or, if it is lent, where it stays.
  struct route {
    std::uint64_t offset = 0;
    int window = own_scratch;
    bool lent = false;
  };

  WARPWEFT_DEVICE static std::uint32_t payload_offset(std::uint32_t bytes) {
    return bytes <= sizeof(header) ? sizeof(header) : slot_padding;
  }

  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t incoming_slot(const port& from) const {
    return slot_at(from.here, from.is_guest() ? static_cast<unsigned>(from.guest_turn) : state_of(from).received);
  }

  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t outgoing_slot(const port& to) const {
    return slot_at(to.there, to.is_guest() ? static_cast<unsigned>(to.guest_turn) : state_of(to).sent);
  }

  /// All lanes call it. Only one looks a window up, since that is an acquire.
  [[nodiscard]] WARPWEFT_GLUE window_view<std::byte> view_of(int window) const {
    return window == own_scratch ? scratch() : once(this_block(), [&] { return window_at(world(), window); });
  }

  /// The leader waits until it may send `what`, and chooses how.
  WARPWEFT_DEVICE WARPWEFT_INLINE result<route> await_route(const port& to, const parcel& what) const {
    status state = await(*this, awaited::turn, to);
    if (state == status::ok && to.is_guest()) state = accept_invitation(*this, to, what.opens);
    result<location> output{{}, state};
    if (state == status::ok && what.lands_at != nowhere) output = await_landing(*this, to);
    if (what.in_place() && what.home != own_scratch && what.lendable && !to.is_guest()) {
      const window_view<std::byte> source = window_at(world(), what.home);
      const route loan{static_cast<std::uint64_t>(what.data - source.data()), what.home, true};
      if (source.direct(to.peer) != nullptr) return {loan, output.status};
    }
    if (output.value) return {{output.value.byte_offset + what.lands_at, output.value.window}, output.status};
    return {{outgoing_slot(to) + payload_offset(what.bytes)}, output.status};
  }

  WARPWEFT_STEP status copy_over(int peer, const route& way, const parcel& what) const {
    return put(this_block(), world(), view_of(way.window).remote(peer, way.offset), what.data, what.bytes);
  }

  WARPWEFT_STEP status start_over(int peer, const route& way, const parcel& what) const {
    const remote_ref<std::byte> target = view_of(way.window).remote(peer, way.offset);
    const window_view<std::byte> source = view_of(what.home);
    return put_async(this_block(), world(), target, source.local(static_cast<std::size_t>(what.data - source.data())),
                     what.bytes);
  }

  /// The leader completes a message, and returns the credits that it owes with it.
  WARPWEFT_GLUE status seal(const port& to, std::uint64_t note) const {
    if (const status written = put_header(to.peer, outgoing_slot(to), note); written != status::ok) return written;
    if (to.is_guest()) return notify(to, 1);
    port_state& state = state_of(to);
    ++state.sent;
    return notify(to, 1 + state.take_credits());
  }

  WARPWEFT_STEP status await_borrowers() const {
    return for_each_port([&](const port& to) WARPWEFT_INLINE_LAMBDA {
      port_state& state = state_of(to);
      if (!state.lending) return status::ok;
      state.lending = false;
      return await(*this, awaited::repayment, to);
    });
  }

  bool lending_ = false;
  bool in_flight_ = false;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

// One message of the tree, from the choice of its route to the credit for its slot.
//
// A message is a header in one of the peer's slots, with the call's signature. Its payload follows it there, unless a
// window saves that copy. In a direct read, the peer reads the payload from the sender's window. In a direct write, the
// sender writes it to the peer's window.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/transport/direct_write.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

inline constexpr int plain_memory = location{}.window;
inline constexpr int own_scratch = -1;

/// Below this a copy costs less than waiting for the peer or the NIC to finish with the original.
inline constexpr std::uint32_t min_zero_copy_bytes = 8 << 10;

/// Bytes to send.
struct send_descriptor {
  const std::byte* data = nullptr;
  std::uint32_t bytes = 0;
  int source_window = plain_memory;         // their window, if they stay unchanged until `await_nic_reads`
  bool allows_direct_read = true;           // they stay unchanged even until `await_all_reads`
  std::uint64_t output_offset = no_offset;  // their offset in the receiver's output, if it advertises that
  bool opens = false;                       // it is a transfer's first piece
};

/// The window that a buffer lies in, if it is long enough to be used there.
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU location window_of(const block_context& context, const std::byte* data,
                                                            std::uint64_t bytes) {
  return bytes < min_zero_copy_bytes ? location{} : find_place(context.world(), data, bytes);
}

/// How a payload moves.
enum class route : std::uint8_t {
  none,         // there is none, it was written directly, or it is folded where it lies
  copied,       // by the block's loads and stores; with no source, zeros
  staged,       // by the block to a staging slot, and from there by the NIC
  by_nic,       // straight from its window
  inlined,      // in descriptors
  direct_read,  // the receiver reads it where it is
};

/// One peer's part in a step.
struct transfer {
  edge peer_edge{};  // its peer is `nobody` if there is no message
  std::uint32_t bytes = 0;
  std::byte* target = nullptr;
  std::uint64_t offset =
      no_offset;  // to send: `send_descriptor::output_offset`, and once it has a route, its offset in `window`
  std::uint32_t window = 0;  // the id of the peer's window that it goes to
  status outcome = status::ok;
  std::int16_t source_window = plain_memory;
  route how = route::none;
  bool waiting = false;  // for the peer
  bool allows_direct_read = false;
  bool read_in_place = false;  // the payload that came lies in the sender's window
  bool opens = false;
  bool flag = false;        // the one bit that a message with no payload carries
  bool renews_cts = false;  // an unconnected peer may send another once this one has been received
};

/// What a transfer's own lane does for it. None of these waits for the peer.
class message_steps : public block_context {
 protected:
  using block_context::block_context;

  /// Chooses how a payload is sent. The peer has a free slot, and has advertised its output if the payload needs that.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status choose_route(transfer& next, const std::byte* source) const {
    const edge& to = next.peer_edge;
    result<location> output{{}, to.is_unconnected() ? consume_cts(*this, to, next.opens) : status::ok};
    if (output.status == status::ok && next.offset != no_offset) output = read_advertisement(*this, to);
    if (output.status != status::ok || next.bytes == 0) return output.status;

    if (next.source_window > plain_memory && next.allows_direct_read && !to.is_unconnected()) {
      if (const window_view<std::byte> source_window = window_in_place(world(), next.source_window);
          source_window.direct(to.peer) != nullptr) {
        next.how = route::direct_read;
        next.offset = static_cast<std::uint64_t>(source - source_window.data());
        return status::ok;
      }
    }
    std::byte* mapped = scratch_of(to.peer);
    const window_view<std::byte> window = window_in_place(world(), output.value.window);
    // A slot in shared memory beats a window that only the network reaches.
    if (output.value && (mapped == nullptr || window.direct(to.peer) != nullptr)) {
      mapped = window.direct(to.peer);
      next.window = access::handle(window).id;
      next.offset += output.value.byte_offset;
    } else {
      next.window = scratch().id;
      next.offset = outgoing_slot(to) + payload_offset(next.bytes);
    }
    if (mapped != nullptr) {
      next.how = route::copied;
      next.target = mapped + next.offset;
    } else if (next.source_window != plain_memory) {
      next.how = route::by_nic;
    } else {
      next.how = next.bytes <= sizeof(header) && next.window == scratch().id ? route::inlined : route::staged;
    }
    if (next.how != route::inlined) record(operation::put, to.peer, next.bytes, mapped != nullptr);
    return status::ok;
  }

  /// Checks the next message's signature, and says where its payload can be read until its slot is freed.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status find_payload(transfer& next, const std::byte*& source) const {
    const edge& from = next.peer_edge;
    const std::uint64_t slot = slot_at(
        from.here, from.is_unconnected() ? static_cast<unsigned>(from.unconnected_slot) : state_of(from).received);
    const std::uint64_t immediate = header_at(slot).immediate;
    next.flag = immediate == flagged;
    const status checked = check_header(header_at(slot), from, direction::incoming);
    if (checked != status::ok || immediate == written_directly || next.bytes == 0) return checked;
    if (next.target != nullptr) next.how = route::copied;
    const std::uint64_t offset = slot + payload_offset(next.bytes);
    source = scratch().data + offset;
    const location remote = unpack_location(immediate);
    if (!remote) return status::ok;

    next.read_in_place = true;
    const window_view<std::byte> window = window_in_place(world(), remote.window);
    if (const std::byte* mapped = window.direct(from.peer)) {
      source = mapped + remote.byte_offset;
      return status::ok;
    }
    // The sender has mapped this rank's part of the window, but the reverse did not work.
    return fetch(offset, from.peer, access::handle(window).id, remote.byte_offset, next.bytes);
  }

  /// Writes the message's header, and says whether that took a store to the peer's memory.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool write_header(transfer& each) const {
    const edge& to = each.peer_edge;
    std::uint64_t immediate = each.flag ? flagged : 0;
    if (each.how != route::none && each.window != scratch().id) immediate = written_directly;
    if (each.how == route::direct_read) immediate = pack_location({each.source_window, each.offset});
    edge_state& state = state_of(to);
    const result<bool> stored =
        put_header(to.peer, outgoing_slot(to), signed_bytes(to.rank, direction::outgoing), immediate,
                   to.is_unconnected() ? nullptr : state.headers[state.sent % slots_per_inbox]);
    each.outcome = stored.status;
    return stored.value;
  }

  /// Signals a message to the peer. The signal also returns the credits that this rank owes.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status post_message(transfer& each, const std::byte* source) const {
    const edge& to = each.peer_edge;
    if (scratch_of(to.peer) == nullptr && enqueue_message(each, source) != status::ok) return each.outcome;
    std::uint64_t add = 1;
    if (!to.is_unconnected()) {
      edge_state& state = state_of(to);
      ++state.sent;
      add += state.take_credits();
      if (each.how == route::direct_read) {
        state.direct_read_pending = true;
        state.direct_read_until = state.sent;
      }
    }
    return add_to(to.peer, channel().first_counter + to.there, add);
  }

  /// Whether to return a credit at once. Normally it is piggybacked on a later message, but the peer needs it now if it
  /// has no slot left, or is waiting for a direct read to end.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool owes_now(const transfer& each) const {
    return !each.peer_edge.is_unconnected() &&
           (each.read_in_place || state_of(each.peer_edge).owed() + 1 >= slots_per_inbox);
  }

  /// Frees a message's slot. The block is done with the payload, and the caller has released if `owes_now`.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status free_slot(const transfer& each) const {
    const edge& from = each.peer_edge;
    const bool now = owes_now(each);
    edge_state& state = state_of(from);
    ++state.received;
    if (each.renews_cts) return send_cts(*this, from.rank, from.here, 1, {});
    return now ? add_to(from.peer, channel().first_counter + from.there, state.take_credits()) : status::ok;
  }

 private:
  // Immediate values that are not locations.
  static constexpr std::uint64_t written_directly = 1;  // the payload is in the receiver's output
  static constexpr std::uint64_t flagged = 2;

  WARPWEFT_DEVICE static std::uint32_t payload_offset(std::uint32_t bytes) {
    return bytes <= sizeof(header) ? sizeof(header) : slot_padding;
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU std::uint64_t outgoing_slot(const edge& to) const {
    return slot_at(to.there, to.is_unconnected() ? static_cast<unsigned>(to.unconnected_slot) : state_of(to).sent);
  }

  /// Queues what the network carries of a message: the payload first, so that the header shares the signal's frame.
  WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU status enqueue_message(transfer& each, const std::byte* source) const {
    const int peer = each.peer_edge.peer;
    if (each.how == route::by_nic) {
      const window_handle source_window =
          each.source_window == own_scratch ? scratch() : access::handle(window_in_place(world(), each.source_window));
      each.outcome = enqueue(descriptor::transfer(command::put, {peer, each.window, each.offset}, source_window.id,
                                                  static_cast<std::uint64_t>(source - source_window.data), each.bytes),
                             peer);
    }
    WARPWEFT_NO_UNROLL
    for (std::uint32_t at = 0; each.how == route::inlined && at < each.bytes && each.outcome == status::ok; at += 8) {
      const std::uint32_t bytes = each.bytes - at < 8 ? each.bytes - at : 8;
      std::uint64_t word = 0;
      WARPWEFT_UNROLL
      for (std::uint32_t i = 0; i < 8; ++i)
        word |= i < bytes ? static_cast<std::uint64_t>(source[at + i]) << (8 * i) : 0;
      each.outcome = enqueue_word(peer, each.offset + at, word, bytes);
    }
    if (each.outcome == status::ok) write_header(each);
    return each.outcome;
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

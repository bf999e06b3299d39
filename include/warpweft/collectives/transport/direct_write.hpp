// Lets a sender write a long result straight into the receiver's window. One lane calls these for each peer.
//
// A receiver starts a long call with an advertisement to each sender: a header that says where the output lies, or that
// it is plain memory. The sender checks its signature before it writes there, so ranks that disagree overwrite nothing.
//
// A receiver puts its advertisements to a neighbour into two cells, by turns, with no acknowledgement:
//
//   receiver                     sender
//   call 1: advertise, cell A -> reads A
//                             <- data of call 1
//   call 2: advertise, cell B -> reads B
//                             <- data of call 2: the sender has left call 1, so it is done with A
//   call 3: advertise, cell A ->
//
// The put of call 1 has also arrived by then, so it cannot overwrite that of call 3. The sender waited either for that
// put or, in a pipelined collective, for the first message, which follows it.
//
// There are no cells for each unconnected peer, so such a sender fetches the advertisement from the receiver.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/transport/await.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Below this many bytes, the copy out of a slot costs less than waiting for the advertisement does.
inline constexpr std::uint64_t min_direct_write_bytes = 128 << 10;

/// In place of an offset in the receiver's output.
inline constexpr std::uint64_t no_offset = ~std::uint64_t{0};

/// The cells lie in the unused room between a slot's header and a long payload.
WARPWEFT_DEVICE inline std::uint64_t advertisement_cell(const block_context& context, std::uint32_t inbox,
                                                        std::uint64_t count) {
  static_assert(slot_padding / 2 >= 2 * sizeof(header));
  return context.slot_at(inbox, count) + (slot_padding / 2);
}

/// Whether a call has a long transfer to a neighbour, and from it. Both ends come to the same answer.
struct edge_use {
  bool sends = false;
  bool receives = false;
  location target;  // of what it receives
};

/// Starts a call with one `member` of a group: advertises the output if this rank receives, and expects an
/// advertisement if it sends.
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status advertise(const block_context& context, const level_plan& group,
                                                        int member, const edge_use& use) {
  const edge peer_edge = context.edge_to(group, member, 0);
  WARPWEFT_NO_UNROLL
  for (std::uint32_t stripe = context.slice().block; use.sends && stripe < context.channel().stripes;
       stripe += context.slice().blocks) {
    ++context.channel().edges[peer_edge.here + stripe].advertisements_due;
  }
  if (!use.receives || !context.owns(0)) return status::ok;
  const std::uint64_t cell =
      advertisement_cell(context, peer_edge.there, ++context.state_of(peer_edge).advertisements_sent);
  const std::uint64_t bytes = context.signed_bytes(peer_edge.rank, direction::incoming);
  const status put = context.put_header(peer_edge.peer, cell, bytes, pack_location(use.target)).status;
  if (put != status::ok) return put;
  // Covers the advertisement and the caller's own use of the output; pairs with `count_from`.
  platform::release<scope::system>();
  return context.add_to(peer_edge.peer, advertisement_counter(context, peer_edge.there), 1);
}

/// Lets the unconnected `rank` send so many more messages. `target` is advertised with a long transfer's first grant.
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU status send_cts(const block_context& context, int rank, std::uint32_t inbox,
                                                         std::uint32_t messages, location target) {
  if (target)
    (void)context.put_header(context.world().rank(), advertisement_cell(context, inbox, 0),
                             context.signed_bytes(rank, direction::incoming),
                             pack_location(target));  // by stores
  // Covers the advertisement and the reads of the slot; pairs with `cts_counter::available`.
  platform::release<scope::system>();
  return cts_counter(context, context.team().rank)
      .grant(context.team().members[rank].world_rank, messages + (target ? cts_counter::with_advertisement : 0));
}

/// Uses a clear to send that has arrived. A transfer's `first` one replaces the previous transfer's advertisement.
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU status consume_cts(const block_context& context, const edge& to, bool first) {
  const cts_counter cts(context, to.rank);
  const std::uint64_t open = cts.available();
  cts.use(1 + (open & cts_counter::with_advertisement));
  if (first) context.state_of(to).unconnected_target = 0;
  if ((open & cts_counter::with_advertisement) == 0) return status::ok;
  const std::uint64_t cell = advertisement_cell(context, to.there, 0);
  const std::byte* advertisement = context.scratch_of(to.peer);
  if (advertisement != nullptr) {
    advertisement += cell;
  } else {
    const std::uint64_t copy = advertisement_cell(context, to.here, 1);
    if (const status got = context.fetch(copy, to.peer, context.scratch().id, cell, sizeof(header)); got != status::ok)
      return got;
    advertisement = context.scratch().data + copy;
  }
  context.state_of(to).unconnected_target = reinterpret_cast<const header*>(advertisement)->immediate;
  return context.check_header(*reinterpret_cast<const header*>(advertisement), to, direction::outgoing);
}

/// Where the peer's output starts, according to an advertisement that has arrived.
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU result<location> read_advertisement(const block_context& context,
                                                                           const edge& to) {
  const edge_state& state = context.state_of(to);
  if (to.is_unconnected()) return {unpack_location(state.unconnected_target), status::ok};
  const header& advertisement =
      context.header_at(advertisement_cell(context, to.here - context.stripe_of(to.here), state.advertisements_due));
  return {unpack_location(advertisement.immediate), context.check_header(advertisement, to, direction::outgoing)};
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

// Moves bytes between pairs of ranks: the all-to-alls, `gather`, `scatter`, `all_gather_v`, and send and receive.
//
// Neighbours in the tree send at once. Unconnected peers take turns at a few shared inboxes, and wait for the
// receiver's clear to send, which keeps the scratch bounded. As in pipeline.hpp, each block follows one order for the
// stripes that it owns.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/algorithms/tree/schedule.hpp>
#include <warpweft/collectives/algorithms/tree/step_loop.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// It decides which empty parts are sent, and what signature a part has.
enum class exchange_kind : std::uint8_t {
  equal,   // an all-to-all of equal parts
  pair,    // `send`, `recv` and `send_recv`
  rooted,  // `gather` and `scatter`
  traded,  // uneven parts, whose lengths the ranks have traded
  known,   // uneven parts, whose lengths each end has from its caller
};

/// The level at which this rank is a neighbour of `rank`, or -1.
WARPWEFT_HOST_DEVICE inline int connecting_level(const team_plan& team, int rank) {
  const path differs = team.place ^ team.members[rank].place;
  WARPWEFT_NO_UNROLL
  for (int level = 0; level < team.depth; ++level) {
    if (digit(differs, level) != 0) return above(differs, level + 1) == 0 ? level : -1;
  }
  return -1;
}

/// What the two kinds of exchange share: the buffers, the advertisements, and how a transfer is cut into pieces.
class exchange {
 protected:
  /// One piece of one transfer.
  struct piece {
    edge peer_edge{};
    std::uint32_t bytes = 0;
    std::uint64_t offset = 0;
    std::uint64_t index = 0;
    std::uint64_t pieces = 0;  // in the transfer
    std::uint64_t output_offset = no_offset;
    bool due = false;  // it exists, and it is this block's
  };

  /// The leader makes it in shared memory, after the transport.
  WARPWEFT_DEVICE exchange(exchange_kind kind, const std::byte* in, const partition& sent, std::byte* out,
                           const partition& received)
      : in_(in),
        out_(out),
        sent_(sent),
        received_(received),
        kind_(kind),
        in_place_(in == out && sent.reach == received.reach && sent.reach != 0) {
    if (kind == exchange_kind::known || (is_pair() && sent.unit != received.unit)) {
      this_transport().sign_each_part(sent_, received_);
    }
  }

  /// Finds the buffers' windows, and begins the steps that advertise the output to the neighbours. A part that is
  /// exchanged in place cannot be written directly: it would overwrite the one that has yet to leave.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool begin_announcing() {
    tree_transport& transport = this_transport();
    if (announced_ < 0) {
      announced_ = 0;
      in_window_ = window_of(transport, in_, sent_.reach).window;
      if (is_long() && !in_place_) direct_target_ = window_of(transport, out_, received_.reach);
    }
    announcing_ = is_long() && announced_ < transport.plan().depth;
    return announcing_ && transport.begin(step_kind::local, transport.plan().level[announced_++].size);
  }

  WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU status announce(int member) const {
    const tree_transport& transport = this_transport();
    const level_plan& group = transport.plan().level[announced_ - 1];
    if (member == group.index) return status::ok;
    const int rank = group.ranks[member];
    const bool all = !is_pair();
    return advertise(transport, group, member,
                     {(all || rank == transport.called().to) && sent_.bytes(rank) >= min_direct_write_bytes,
                      (all || rank == transport.called().from) && received_.bytes(rank) >= min_direct_write_bytes,
                      direct_target_for(rank)});
  }

  [[nodiscard]] WARPWEFT_DEVICE bool is_long() const {
    return sent_.reach >= min_direct_write_bytes || received_.reach >= min_direct_write_bytes;
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU piece find_piece(int rank, bool sending,
                                                                        std::uint64_t index) const {
    if (rank == nobody) return {};
    const tree_transport& transport = this_transport();
    const team_plan& team = transport.plan();
    const channel_plan& channel = transport.channel();
    const partition& parts = sending ? sent_ : received_;
    const std::uint64_t bytes = parts.bytes(rank);
    const int me = transport.team().rank;
    const int level = rank == me ? 0 : connecting_level(team, rank);
    const bool unconnected = level < 0;
    const std::uint32_t slot = unconnected ? channel.unconnected.slot_bytes : channel.slot_bytes(team.level[level]);

    piece found{.index = index};
    std::uint64_t step = lesser(team.least_piece, slot);
    found.pieces = bytes != 0 || (rank != me && sends_empty_part(rank, sending, unconnected)) ? 1 : 0;
    if (bytes > step) {
      const std::uint64_t even = whole_granules(bytes / channel.stripes);
      if (even > step) step = lesser(even, slot);
      found.pieces = divide_up(bytes, step);
    }
    // A long part opens with an empty piece, which shows its signature to a receiver that would send no advertisement.
    const std::uint64_t empty =
        bytes >= min_direct_write_bytes && rank != me && (is_pair() || kind_ == exchange_kind::known) ? 1 : 0;
    found.pieces += empty;
    const auto pair = static_cast<unsigned>(me + rank - (me + rank < team.ranks ? 0 : team.ranks));
    const std::uint32_t stripe = transport.stripe_of(unconnected ? pair : index);
    found.due = index < found.pieces && transport.owns(stripe);
    if (!found.due) return found;
    if (index >= empty && bytes != 0) {
      const std::uint64_t before = (index - empty) * step;
      found.offset = start_of(rank, sending) + before;
      found.bytes = static_cast<std::uint32_t>(lesser(step, bytes - before));
      if (bytes >= min_direct_write_bytes) found.output_offset = before;
    }
    found.peer_edge.rank = rank;
    if (unconnected) {
      found.peer_edge = transport.unconnected_edge(rank, pair, index);
    } else if (rank != me) {
      found.peer_edge = transport.edge_to(team.level[level], digit(team.members[rank].place, level), stripe);
    }
    return found;
  }

  /// Makes a piece that is due the step's transfer `index`. In a local step, that sends an unconnected peer its first
  /// clear to send.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status describe_piece(int index, const piece& next) const {
    tree_transport& transport = this_transport();
    const int rank = next.peer_edge.rank;
    if (rank == transport.team().rank) {
      transport.copy(index, out_ + (start_of(rank, false) + (next.offset - start_of(rank, true))), in_ + next.offset,
                     next.bytes);
    } else if (transport.kind() == step_kind::send) {
      transport.send(index, next.peer_edge,
                     {in_ + next.offset, next.bytes, in_window_, !in_place_, next.output_offset, next.index == 0});
    } else if (transport.kind() == step_kind::receive) {
      transport.receive(index, next.peer_edge, out_ + next.offset, next.bytes);
      transport[index].renews_cts = next.peer_edge.is_unconnected() && next.index + slots_per_inbox < next.pieces;
    } else {
      return send_cts(transport, rank, next.peer_edge.here,
                      static_cast<std::uint32_t>(lesser(next.pieces, slots_per_inbox)),
                      received_.bytes(rank) >= min_direct_write_bytes ? direct_target_for(rank) : location{});
    }
    return status::ok;
  }

  /// In place, the NIC may still be reading what the step overwrites.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool begin_receiving(int count) const {
    tree_transport& transport = this_transport();
    return (!in_place_ || transport.await_nic_reads()) && transport.begin(step_kind::receive, count);
  }

  const std::byte* in_;
  std::byte* out_;
  partition sent_;
  partition received_;
  exchange_kind kind_;
  bool in_place_;            // each part arrives where one leaves
  bool announcing_ = false;  // in this step

 private:
  [[nodiscard]] WARPWEFT_DEVICE bool is_pair() const { return kind_ == exchange_kind::pair; }

  /// An empty message is still sent, to compare signatures. A rooted call compares them only among neighbours. Ranks
  /// that have traded counts have compared them already, and send one only if data comes the other way. It then returns
  /// the credits for that data, which the peer's next call would otherwise wait for.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool sends_empty_part(int rank, bool sending,
                                                                             bool unconnected) const {
    if (kind_ == exchange_kind::traded) return !unconnected && (sending ? received_ : sent_).bytes(rank) != 0;
    return kind_ != exchange_kind::rooted || !unconnected;
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU location direct_target_for(int rank) const {
    return direct_target_ ? location{direct_target_.window, direct_target_.byte_offset + start_of(rank, false)}
                          : location{};
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU std::uint64_t start_of(int rank, bool sending) const {
    const partition& parts = sending ? sent_ : received_;
    if (parts.counts == nullptr) return parts.side_by_side ? parts.unit * static_cast<unsigned>(rank) : 0;
    if (parts.offsets != nullptr) return parts.offsets[rank] * parts.unit;
    const unsigned shift = this_transport().plan().prefix_sum_shift;
    const prefix_sum& known = this_transport().channel().prefix_sums[rank >> shift];
    std::uint64_t elements = sending ? known.sent : known.received;
    WARPWEFT_NO_UNROLL
    for (int before = rank >> shift << shift; before < rank; ++before) elements += parts.counts[before];
    return elements * parts.unit;
  }

  int announced_ = -1;            // levels
  int in_window_ = plain_memory;  // of `in_`
  location direct_target_;        // of `out_`
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

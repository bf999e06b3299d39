// The steps of `send`, `recv` and `send_recv`.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/algorithms/tree/exchange.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Sends to the call's `to` and receives from its `from`; either may be `nobody`. Neither direction waits for the
/// other, unless a piece would be overwritten in place before it has left.
class send_recv_exchange : public exchange {
 public:
  WARPWEFT_DEVICE send_recv_exchange(const std::byte* in, const partition& sent, std::byte* out,
                                     const partition& received)
      : exchange(exchange_kind::pair, in, sent, out, received) {}

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool advance() {
    tree_transport& transport = this_transport();
    if (begin_announcing()) return true;
    if (!started_) {
      started_ = true;
      find_next(true, 0);
      find_next(false, 0);
      if (arriving_.due && arriving_.peer_edge.is_unconnected()) return transport.begin(step_kind::local, 1);
    } else if (transport.kind() != step_kind::local) {
      const bool sent = transport.kind() == step_kind::send;
      find_next(sent, (sent ? leaving_ : arriving_).index + 1);
    }
    if (!leaving_.due && !arriving_.due) return false;
    bool sends = leaving_.due;
    if (sends && arriving_.due && (!in_place_ || arriving_.offset + arriving_.bytes <= leaving_.offset)) {
      sends = await_either();
    }
    if (transport.outcome() != status::ok) return false;
    return sends ? transport.begin(step_kind::send, 1) : begin_receiving(1);
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status describe(int index) const {
    if (announcing_) return announce(index);
    return describe_piece(index, this_transport().kind() == step_kind::send ? leaving_ : arriving_);
  }

 private:
  /// Moves one direction on to this block's first piece from `index`, or past the end.
  WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU void find_next(bool sending, std::uint64_t index) {
    const call_info& called = this_transport().called();
    const bool to_itself = called.to == this_transport().team().rank;  // the send is then the copy
    piece& next = sending ? leaving_ : arriving_;
    WARPWEFT_NO_UNROLL
    do {
      next = find_piece(sending ? called.to : (to_itself ? nobody : called.from), sending, index);
    } while (!next.due && ++index < next.pieces);
  }

  /// Waits until it can send or receive, and says whether to send.
  WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU bool await_either() {
    tree_transport& transport = this_transport();
    sendable_ = {leaving_.peer_edge, leaving_.output_offset != no_offset};
    if (!transport.check(await_any(transport, awaited::message, arriving_.peer_edge, &sendable_))) return false;
    if (!has_arrived(transport, awaited::message, arriving_.peer_edge)) return true;
    return leaving_.offset <= arriving_.offset + arriving_.bytes && sendable_.can_go(transport);
  }

  piece leaving_;
  piece arriving_;
  outgoing sendable_{};
  bool started_ = false;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

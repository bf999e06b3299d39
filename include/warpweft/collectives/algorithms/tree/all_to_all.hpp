// The steps of an all-to-all on the tree. A `gather` or a `scatter` is one in which most parts are empty.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/algorithms/tree/barrier.hpp>
#include <warpweft/collectives/algorithms/tree/exchange.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Gives each rank its part.
///
/// Transfers proceed in batches, piece by piece. The first batches are this rank's groups, level by level. The rest are
/// its unconnected peers: in step `s` a rank pairs with rank `s - rank`, unless that is a neighbour. At each tick a
/// batch sends one piece and receives the one before. A part that is exchanged in place is therefore sent before it is
/// overwritten.
class all_to_all_exchange : public exchange {
 public:
  /// A tree of several levels first runs the pattern that every collective starts with: see barrier.hpp. Uneven parts
  /// go without it, since the trade of counts has run it, or with known counts the deadlock detector stands in for it.
  WARPWEFT_DEVICE all_to_all_exchange(exchange_kind kind, const std::byte* in, const partition& sent, std::byte* out,
                                      const partition& received)
      : exchange(kind, in, sent, out, received),
        in_barrier_(kind == exchange_kind::equal || kind == exchange_kind::rooted) {}

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool advance() {
    tree_transport& transport = this_transport();
    in_barrier_ = in_barrier_ && transport.plan().levels > 1 && barrier_.advance();
    if (in_barrier_ || begin_announcing()) return true;
    WARPWEFT_NO_UNROLL
    for (int index = 0; tick_ == 0 && turn_ == turn::send && index < transport.count(); ++index) {
      if (longest_ < pieces_[index]) longest_ = pieces_[index];
    }
    const std::uint64_t lag = transport.channel().stripes > 1 ? 1 : 0;
    for (;;) {
      if (!next_turn(lag)) return false;
      const int count = size_ - first_ < max_group ? size_ - first_ : max_group;
      index_ = turn_ == turn::receive ? piece_to_receive(lag) : tick_;
      // The first tick's sends are always described, since that finds the longest transfer.
      const bool owned = index_ < longest_ && (has_unconnected() || transport.owns(transport.stripe_of(index_)));
      if (turn_ == turn::send_cts && has_unconnected() && tick_ == 0) return transport.begin(step_kind::local, count);
      if (turn_ == turn::send && (owned || tick_ == 0)) return transport.begin(step_kind::send, count);
      if (turn_ == turn::copy && batch_ == 0 && owned) return transport.begin(step_kind::local, 1);
      if (turn_ == turn::receive && owned) return begin_receiving(count);
    }
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status describe(int index) {
    if (in_barrier_) return barrier_.describe(index);
    if (announcing_) return announce(index);
    const int me = this_transport().team().rank;
    const int rank = turn_ == turn::copy ? me : partner(first_ + index);
    const bool measures = turn_ == turn::send && tick_ == 0;
    if (measures) pieces_[index] = 0;
    WARPWEFT_NO_UNROLL
    for (bool other_direction = measures && kind_ != exchange_kind::equal;;
         other_direction = false) {  // the other may be longer
      const piece next = find_piece(rank, (turn_ == turn::send || turn_ == turn::copy) != other_direction, index_);
      if (measures && pieces_[index] < next.pieces) pieces_[index] = next.pieces;
      if (!other_direction)
        return next.due && (rank != me || turn_ == turn::copy) ? describe_piece(index, next) : status::ok;
    }
  }

 private:
  /// The steps of a tick. A rank copies its own part while its messages are on their way.
  enum class turn : std::uint8_t { send_cts, send, copy, receive };

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool has_unconnected() const {
    return batch_ >= this_transport().plan().depth;
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU int first_step() const {
    return (batch_ - this_transport().plan().depth) * static_cast<int>(this_transport().channel().unconnected_count);
  }

  /// Known counts may disagree, and a second piece would then wait for an advertisement that never comes. So the first
  /// pieces, which show that, are received before it, and the second tick receives nothing.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU std::uint64_t piece_to_receive(std::uint64_t lag) const {
    if (kind_ != exchange_kind::known || tick_ > lag) return tick_ - lag;
    return tick_ == 0 ? 0 : longest_;
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU bool next_turn(std::uint64_t lag) {
    first_ += max_group;
    if (first_ < size_) return true;
    first_ = 0;
    turn_ = turn_ == turn::receive ? turn::send_cts : static_cast<turn>(static_cast<int>(turn_) + 1);
    if (turn_ != turn::send_cts || ++tick_ < longest_ + lag) return true;
    ++batch_;
    tick_ = 0;
    longest_ = 1;
    const team_plan& team = this_transport().plan();
    const auto unconnected = static_cast<int>(this_transport().channel().unconnected_count);
    size_ = has_unconnected() ? (team.ranks - first_step() < unconnected ? team.ranks - first_step() : unconnected)
                              : team.level[batch_].size;
    return size_ > 0;
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU int partner(int index) const {
    const team_plan& team = this_transport().plan();
    const int me = this_transport().team().rank;
    if (!has_unconnected()) {  // each member starts with a different one, and ends with itself
      const level_plan& group = team.level[batch_];
      const int member = group.index + index + 1;
      const int rank = group.ranks[member < size_ ? member : member - size_];
      return rank == me && batch_ != 0 ? nobody : rank;
    }
    const int step = first_step() + index;
    const int rank = step - me + (step >= me ? 0 : team.ranks);
    return rank == me || connecting_level(team, rank) >= 0 ? nobody : rank;
  }

  barrier_steps barrier_;
  bool in_barrier_;
  // The initial state is the end of a batch before the first, so that `next_turn` starts batch 0.
  turn turn_ = turn::receive;
  int batch_ = -1;
  int size_ = 0;   // partners in the batch
  int first_ = 0;  // of those in this step
  std::uint64_t tick_ = 0;
  std::uint64_t index_ = 0;    // of this step's pieces
  std::uint64_t longest_ = 0;  // the most pieces in any transfer of the batch
  std::uint64_t pieces_[max_group]{};
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

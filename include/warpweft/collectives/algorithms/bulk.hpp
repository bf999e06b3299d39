// A long collective among mapped ranks, in windows or staged: `bulk_routes.hpp` has the stages.
//
// The stages form a pipeline. In step `n` a block scatters piece `n` of each of its stripes, works as the owner on
// piece `n - 1`, and gathers piece `n - 2`. Then it synchronizes with the blocks that have the same stripes on the
// other ranks. Two sets of slots, used by turns, need no other flow control: a set is written again two barriers after
// it was read. A later call writes to no slot until it has every rank's opening packets.
//
// The stages are not inlined, and find their arguments in shared memory, so each has the registers to itself.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/algorithms/bulk_opening.hpp>
#include <warpweft/collectives/transport/pieces.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// How much of a stripe one step takes.
WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t piece_bytes(const bulk_state& state) {
  constexpr unsigned slots_at_once = 10;  // as a power of two, where no slot limits a piece
  return state.plan.slot_piece << (state.schedule.staged ? 0 : slots_at_once);
}

/// Calls `visit(offsets, bytes_for)` for piece `round` of each of the block's stripes. `bytes_for(owner)` is the
/// piece's length in that rank's share.
template <class Visit>
WARPWEFT_DEVICE WARPWEFT_INLINE void for_each_piece(std::uint32_t round, const Visit& visit) {
  const call_state& call = this_call();
  const bulk_state& state = this_bulk_state();
  const bulk_plan& plan = state.plan;
  WARPWEFT_NO_UNROLL
  for (std::uint32_t stripe = call.block; stripe < plan.stripes; stripe += call.blocks) {
    const std::uint64_t done = std::uint64_t{round} * piece_bytes(state);
    if (done >= plan.stripe) return;
    const std::uint32_t set = (2 * stripe) + (round % 2);
    const piece_offsets piece{(stripe * plan.stripe) + done,
                              set * static_cast<unsigned>(call.ranks) * call.layout.slot_bytes};
    const auto most = static_cast<std::uint32_t>(lesser(piece_bytes(state), plan.stripe - done));
    visit(piece, [&](int owner) WARPWEFT_INLINE_LAMBDA {
      const std::uint64_t in_all = plan.length_of(owner);
      return static_cast<std::uint32_t>(lesser(most, in_all - lesser(in_all, piece.in_share)));
    });
  }
}

/// A stage that only moves data. The owner's stage has one source for all its targets, except in a pairwise call.
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU piece_mover copy_stage(piece_mover mover, int stage, std::uint32_t round) {
  const call_state& call = this_call();
  const bulk_state& state = this_bulk_state();
  const stage_route& route = state.stages[stage];
  const bool fans_out = stage == own_stage && !state.schedule.pairwise;
  for_each_piece(round, [&](const piece_offsets& piece, const auto& bytes_for) WARPWEFT_INLINE_LAMBDA {
    WARPWEFT_NO_UNROLL
    for (int turn = 0; turn < (fans_out ? 1 : call.ranks); ++turn) {  // each rank starts with a different peer
      const int peer = call.rank + turn - (call.rank + turn < call.ranks ? 0 : call.ranks);
      if (!fans_out && !route.to[peer]) continue;
      mover.copy(route.from[peer], route.to + (fans_out ? 0 : peer), fans_out ? call.ranks : 1, piece, bytes_for(peer),
                 state.aligned);
    }
  });
  return mover;
}

template <class Reduction>
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU piece_mover reduce_stage(piece_mover mover, Reduction reduction,
                                                                  std::uint32_t round) {
  const call_state& call = this_call();
  const bulk_state& state = this_bulk_state();
  for_each_piece(round, [&](const piece_offsets& piece, const auto& bytes_for) WARPWEFT_INLINE_LAMBDA {
    mover.reduce(reduction, state.stages[own_stage], call.rank, call.ranks, piece, bytes_for(call.rank), state.aligned);
  });
  return mover;
}

/// A barrier with the blocks that have the same stripes on the other ranks. It uses a lane for each peer and stripe,
/// and one fence for them all. Returns false if the world has failed.
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU bool sync_stripes(std::uint32_t step) {
  call_state& call = this_call();
  const call_lanes lanes = call_lanes::of_block(call);
  const packet_inbox box(call);
  const auto for_each_flag = [&](const auto& visit) WARPWEFT_INLINE_LAMBDA {
    WARPWEFT_NO_UNROLL
    for (std::uint32_t index = lanes.lane;; index += lanes.width) {
      const std::uint32_t stripe = lanes.block + (index / max_group * lanes.blocks);
      const auto peer = static_cast<int>(index % max_group);
      if (stripe >= this_bulk_state().plan.stripes) return true;
      if (peer < box.ranks() && peer != call.rank && !visit(announced_pairs + stripe, peer)) return false;
    }
  };
  lanes.sync();
  bool released = false;
  for_each_flag([&](std::uint32_t flag, int peer) WARPWEFT_INLINE_LAMBDA {
    if (!released) platform::release<scope::system>();  // pairs with the peers' `await_step`
    released = true;
    box.post_step(flag, peer, step);
    return true;
  });
  const bool arrived = for_each_flag([&](std::uint32_t flag, int peer)
                                         WARPWEFT_INLINE_LAMBDA { return box.await_step(flag, peer, step); });
  return !platform::sync_and_vote(this_block(), !arrived);
}

/// All of a block's lanes call it. Returns false if the world has failed.
template <class Reduction>
WARPWEFT_DEVICE WARPWEFT_INLINE bool run_bulk([[maybe_unused]] const Reduction& reduction) {
  const bulk_state& state = this_bulk_state();
  const stage_schedule& schedule = state.schedule;
  if (this_call().block >= state.plan.stripes) return true;
  if (!open_bulk()) return false;
  piece_mover mover;
  WARPWEFT_NO_UNROLL
  for (std::uint32_t step = 0;; ++step) {
    std::uint32_t round = step + 1;  // the stage's piece, plus one; it ends as 0 while the pipeline fills
    WARPWEFT_NO_UNROLL
    for (int stage = schedule.first; round != 0; ++stage, --round) {
      if (Reduction::reduces && stage == own_stage) {
        if constexpr (Reduction::reduces) mover = reduce_stage(mover, reduction, round - 1);
      } else {
        mover = copy_stage(mover, stage, round - 1);
      }
      if (stage == schedule.last) break;
    }
    const bool ends = round != 0 && std::uint64_t{round} * piece_bytes(state) >= state.plan.stripe;
    if ((ends ? schedule.in_windows : schedule.staged) && !sync_stripes(step)) return false;
    if (ends) return true;
  }
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

// Runs a collective on the tree, step by step, with all of its state in the block's shared memory.
//
// The first warp controls. Its leader chooses each step, and its lanes take a peer each: they describe the transfer,
// poll for the peer, and later signal it. The other warps wait at a barrier until a step has data to copy or fold. So a
// step with data costs two barriers, one without costs none, and no lane holds anything in registers between steps.
//
// An algorithm is a trivially copyable class with two members, which reach the `tree_transport` through
// `this_transport()`:
//
//   bool advance()         the leader begins the next step, or returns false at the end or after a failure
//   status describe(int)   a lane fills in one transfer of that step
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>

#include <warpweft/collectives/reduce/reducer.hpp>
#include <warpweft/collectives/transport/tree_transport.hpp>
#include <warpweft/device/copy.hpp>
#include <warpweft/device/transfer.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// What the first warp asks of the block.
enum class block_work : std::uint8_t { none, move, fold, finish };

/// It has one size for all algorithms, so that a kernel with several has one copy.
struct alignas(16) tree_memory {
  alignas(16) std::byte transport[sizeof(tree_transport)];
  alignas(16) std::byte algorithm[384];
  fold_task task;  // its count is 0 if the step has nothing to fold
  bool stepping;
  block_work work;
};

WARPWEFT_DEVICE WARPWEFT_INLINE tree_memory& this_tree() {
  return platform::block_shared<tree_memory, platform::shared_region::algorithm>();
}

WARPWEFT_DEVICE WARPWEFT_INLINE tree_transport& this_transport() {
  return *reinterpret_cast<tree_transport*>(this_tree().transport);
}

template <class Algorithm>
WARPWEFT_DEVICE WARPWEFT_INLINE Algorithm& this_algorithm() {
  static_assert(std::is_trivially_destructible_v<Algorithm> && sizeof(Algorithm) <= sizeof(tree_memory::algorithm));
  return *reinterpret_cast<Algorithm*>(this_tree().algorithm);
}

// `describe_transfer` and `control` are called from their loops, and not inlined there. Clang would hoist their
// constants out of the loops, and each would then take a register on top of those of every function that they call.

template <class Algorithm>
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU void describe_transfer(int index) {
  tree_transport& transport = this_transport();
  transport.clear(index);
  const status described = this_algorithm<Algorithm>().describe(index);
  transport[index].outcome = described;
}

/// The first warp completes the last step, and begins the next. Returns whether that leaves the block nothing to do.
template <class Algorithm>
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU bool control() {
  const warp_group warp = this_warp();
  tree_memory& tree = this_tree();
  tree_transport& transport = this_transport();
  transport.complete(warp.rank(), warp.size());
  warp.sync();
  if (warp.rank() == 0) {
    tree.stepping = transport.end_step() && this_algorithm<Algorithm>().advance();
    if (!tree.stepping && transport.outcome() == status::ok) transport.await_all_reads();
    tree.work = block_work::finish;
  }
  warp.sync();
  if (!tree.stepping) return false;
  WARPWEFT_NO_UNROLL
  for (int index = warp.rank(); index < transport.count(); index += warp.size()) {
    describe_transfer<Algorithm>(index);
    if (transport[index].waiting && warp.size() != 1) transport.prepare(index, false);
  }
  warp.sync();
  if (warp.rank() == 0) {
    const bool moves = transport.await_rest();
    const bool folds = transport.kind() == step_kind::fold && transport.outcome() == status::ok && tree.task.count != 0;
    tree.work = folds ? block_work::fold : (moves ? block_work::move : block_work::none);
  }
  warp.sync();
  return tree.work == block_work::none;
}

template <class Group>
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU void stage_payload(Group lanes, int index) {
  tree_transport& transport = this_transport();
  transfer& each = transport[index];
  // The scratch's table of peers serves for any window here: staging reads only the `near` bit, which is the same in
  // all of them.
  const remote_handle target{transport.scratch().peers, 0, each.window, each.peer_edge.peer};
  const status staged = put_staged(lanes, access::handle(transport.world()), operation::put, target, each.offset,
                                   transport.sources()[index], each.bytes, no_notification{});
  if (lanes.rank() == 0) each.outcome = staged;
}

/// All lanes call it. Short payloads take a warp each, so that their loads are in flight together.
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU void move_payloads() {
  constexpr std::uint32_t longest_for_warp = 4 << 10;
  tree_transport& transport = this_transport();
  WARPWEFT_NO_UNROLL
  for (int index = 0; index < transport.count(); ++index) {
    const transfer& each = transport[index];
    if (!tree_transport::moved_by_block(each)) continue;
    const bool by_warp = each.bytes <= longest_for_warp;
    if (by_warp && index % platform::warps_in_block() != platform::warp_in_block()) continue;
    if (each.how == route::staged) {
      by_warp ? stage_payload(this_warp(), index) : stage_payload(this_block(), index);
      continue;
    }
    const lane_span lanes = by_warp ? lane_span{this_warp().rank(), this_warp().size()}
                                    : lane_span{this_block().rank(), this_block().size()};
    if (const std::byte* source = transport.sources()[index]) {
      copy_bytes(lanes, each.target, source, each.bytes);
      continue;
    }
    WARPWEFT_NO_UNROLL
    for (auto at = static_cast<std::uint32_t>(lanes.index); at < each.bytes; at += static_cast<unsigned>(lanes.count)) {
      each.target[at] = std::byte{0};
    }
  }
}

/// It is not inlined, so that its loop and `control` use the same registers in turn. All lanes call it.
template <class Reducer>
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU void fold_payloads(Reducer fold) {
  fold(this_block(), this_tree().task);
}

/// It is not inlined, so that the tree takes none of its caller's registers. All lanes call it.
template <class Algorithm, class Reducer>
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU status run_steps([[maybe_unused]] Reducer fold) {
  const block_group block = this_block();
  const tree_memory& tree = this_tree();
  for (;;) {
    while (platform::warp_in_block() == 0 && control<Algorithm>()) {
    }
    block.sync();
    if (tree.work == block_work::finish) break;
    if (tree.work == block_work::move) {
      move_payloads();
    } else if constexpr (Reducer::reduces) {
      fold_payloads(fold);
    }
    block.sync();
  }
  const status outcome = this_transport().outcome();
  block.sync();  // the shared memory is free again
  return outcome;
}

/// Runs `Algorithm(arguments...)` as this block's part in a call. All lanes call it, and get the same status.
template <class Algorithm, class Reducer, class... Arguments>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status run_on_tree(const team_handle& team, block_slice slice, operation within,
                                                          const call_info& called, const Reducer& fold,
                                                          const Arguments&... arguments) {
  this_block().sync();  // the inputs are written, and the shared memory is free
  if (this_block().rank() == 0) {
    new (this_tree().transport) tree_transport(team, slice, called, within);
    new (this_tree().algorithm) Algorithm(arguments...);
  }
  if (platform::warp_in_block() == 0) this_warp().sync();
  return run_steps<Algorithm>(fold);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

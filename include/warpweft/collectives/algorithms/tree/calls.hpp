// A call on the tree as a value, which one block runs alone or several run together.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/algorithms/tree/all_to_all.hpp>
#include <warpweft/collectives/algorithms/tree/barrier.hpp>
#include <warpweft/collectives/algorithms/tree/pipeline.hpp>
#include <warpweft/collectives/algorithms/tree/send_recv.hpp>
#include <warpweft/collectives/call/request.hpp>
#include <warpweft/platform/calls.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

struct barrier_call {
  request asked{operation::barrier};

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status run(const team_handle& team, block_slice slice) const {
    return run_on_tree<fenced_barrier_steps>(team, slice, asked.what, {asked.sign()}, no_reducer{});
  }
};

template <class Reducer>
struct pipeline_call {
  request asked;
  Reducer fold;

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status run(const team_handle& team, block_slice slice) const {
    const call_info called{asked.sign()};
    return run_on_tree<tree_pipeline>(team, slice, asked.what, called, fold, asked,
                                      std::uint32_t{Reducer::partial_bytes});
  }
};

struct all_to_all_call {
  request asked;

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status run(const team_handle& team, block_slice slice) const {
    const partition parts = partition::equal(asked.bytes(), team.size);
    const call_info called{asked.sign()};
    return run_on_tree<all_to_all_exchange>(team, slice, asked.what, called, no_reducer{}, exchange_kind::equal,
                                            asked.in, parts, asked.out, parts);
  }
};

/// `gather` and `scatter`. Each part goes straight between its rank and the root.
struct rooted_call {
  request asked;

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status run(const team_handle& team, block_slice slice) const {
    const bool gathers = asked.what == operation::gather;
    const std::uint64_t at_root = team.rank == asked.root ? asked.bytes() : 0;
    const partition sent = gathers ? partition::whole(asked.bytes(), asked.root) : partition::equal(at_root, team.size);
    const partition received =
        gathers ? partition::equal(at_root, team.size) : partition::whole(asked.bytes(), asked.root);
    const call_info called{asked.sign()};
    return run_on_tree<all_to_all_exchange>(team, slice, asked.what, called, no_reducer{}, exchange_kind::rooted,
                                            asked.in, sent, asked.out, received);
  }
};

/// `send`, `recv` and `send_recv`, which match each other.
struct send_recv_call {
  request asked;
  int to;
  int from;
  std::size_t recv_count;  // `asked.count`, unless the two directions differ in length

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status run(const team_handle& team, block_slice slice) const {
    if (asked.in == asked.out && team.plan->levels > 1) {  // an element would leave and arrive on different blocks
      if (slice.block != 0) return status::ok;
      slice = {};
    }
    const call_info called{asked.sign(operation::send, asked.count), to, from};
    const partition sent{.unit = asked.bytes(), .reach = to != nobody ? asked.bytes() : 0};
    const partition received{.unit = recv_count * asked.size, .reach = from != nobody ? recv_count * asked.size : 0};
    return run_on_tree<send_recv_exchange>(team, slice, asked.what, called, no_reducer{}, asked.in, sent, asked.out,
                                           received);
  }
};

/// Runs this block's part of `tree_call` on the tree, once its arguments have been checked. All lanes call it.
template <class TreeCall>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status perform(const team_view& view, block_slice slice,
                                                      const TreeCall& tree_call) {
  platform::expect_calls();
  const team_handle& team = team_access::handle(view);
  const status outcome = tree_call.run(team, slice);
  if (slice.blocks > 1 && outcome == status::ok) leave_call(team.plan->channels[team.world.channel_index()], slice);
  return outcome;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

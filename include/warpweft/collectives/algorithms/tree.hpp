// The calls that go through the team's tree, which serves any team.
#pragma once

#include <cstdint>

#include <warpweft/collectives/algorithms/tree/all_to_all_v.hpp>
#include <warpweft/collectives/algorithms/tree/calls.hpp>
#include <warpweft/collectives/call/call_scope.hpp>
#include <warpweft/collectives/reduce/reduction.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Describes for the tree a call that all ranks make alike.
template <operation What, class Reduction>
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE auto make_tree_call(const request& asked,
                                                         [[maybe_unused]] const Reduction& reduction) {
  if constexpr (Reduction::reduces) {
    using fold = reducer<typename Reduction::element, typename Reduction::operator_type>;
    return pipeline_call<fold>{asked, fold(reduction.op)};
  } else if constexpr (What == operation::barrier) {
    return barrier_call{};
  } else if constexpr (What == operation::broadcast) {
    return pipeline_call<no_reducer>{asked, {}};
  } else if constexpr (What == operation::all_gather) {
    using merger = reducer<std::uint8_t, merge_bytes>;
    return pipeline_call<merger>{asked, merger({})};
  } else if constexpr (What == operation::gather || What == operation::scatter) {
    return rooted_call{asked};
  } else {
    return all_to_all_call{asked};
  }
}

/// The tree takes a power of two of the call's blocks, and a barrier takes one.
template <class TreeCall>
WARPWEFT_DEVICE WARPWEFT_INLINE status run_tree(const team_view& team, const call_lanes& lanes,
                                                const TreeCall& tree_call) {
  std::uint32_t blocks = std::is_same_v<TreeCall, barrier_call> ? 1 : max_stripes;
  while (blocks > lanes.blocks) blocks /= 2;
  return lanes.block < blocks ? perform(team, {lanes.block, blocks}, tree_call) : status::ok;
}

/// `send`, `recv` and `send_recv`. They leave the call's number alone, since other ranks take no part.
template <call_form Form>
WARPWEFT_DEVICE WARPWEFT_INLINE status run_pair(const team_view& team, const send_recv_call& tree_call) {
  const team_handle& handle = team_access::handle(team);
  call_scope<Form> scope(handle, tree_call.asked, algorithm::tree);
  if (scope.enter()) {
    const call_state& call = this_call();
    const bool opened = scope.open();
    if (opened && scope.lanes().block == 0 && scope.lanes().leads() && call.layout.pairs != 0) {
      // The next opening packets compare these counts.
      if (tree_call.to != nobody)
        platform::store<detail::scope::device>(&call.channel->sends.bytes,
                                               call.sends.with_one_more(tree_call.to).bytes);
      if (tree_call.from != nobody) {
        platform::store<detail::scope::device>(&call.channel->receives.bytes,
                                               call.receives.with_one_more(tree_call.from).bytes);
      }
    }
    scope.report(opened && run_tree(team, scope.lanes(), tree_call) == status::ok);
  }
  return scope.leave();
}

/// One lane writes a failure to the caller's `outcome`, if there is one.
WARPWEFT_DEVICE WARPWEFT_INLINE void tell_outcome(status* outcome, status state) {
  if (state == status::ok || outcome == nullptr || this_block().rank() != 0) return;
  platform::store<scope::device>(reinterpret_cast<std::uint32_t*>(outcome), static_cast<std::uint32_t>(state));
}

/// `all_to_all_v` and `all_gather_v`: one block trades the counts, and then all move the data. An overflow that is
/// returned to the caller does not fail the world.
template <call_form Form>
WARPWEFT_DEVICE WARPWEFT_INLINE status run_uneven(const team_view& team, const trade_counts_call& tree_call) {
  const team_handle& handle = team_access::handle(team);
  const uneven_request& call = tree_call.call;
  call_scope<Form> scope(handle, call.asked, algorithm::tree);
  const bool works = scope.enter();
  if (works) scope.report(scope.open());
  const auto accept = [&](status state) WARPWEFT_INLINE_LAMBDA {
    scope.report(state == status::ok || (state == status::overflow && tree_call.rule != overflow_rule::fails_world &&
                                         team.world().known_status() == status::ok));
  };
  if (!scope.failed() && scope.lanes().block == 0) accept(perform(team, block_slice{}, tree_call));
  scope.sync_blocks();
  const bool refused = !scope.failed() && *handle.plan->channels[team.world().channel_index()].refused;
  if (!scope.failed() && !refused && works)
    accept(run_tree(team, scope.lanes(), trade_parts_call{call.asked, call.parts}));
  scope.sync_block();
  if (scope.failed()) tell_outcome(call.outcome, team.world().known_status());
  const status left = scope.leave();
  return left == status::ok && refused ? status::overflow : left;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

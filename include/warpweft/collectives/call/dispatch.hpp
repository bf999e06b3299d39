// Takes a collective that a kernel calls to its algorithm. Start reading at `run_in_kernel`, which:
//
//   1. checks the arguments                       call/arguments.hpp
//   2. chooses the algorithm                      algorithms/choose.hpp
//   3. synchronizes, and claims the channel       call/call_scope.hpp
//   4. runs the algorithm, in `run_algorithm`     algorithms/one_step.hpp for a small call among mapped ranks
//
// Every collective has the same contract. One whole block of the caller's kernel calls it, or all its blocks together.
// Every lane passes the same arguments, on every rank of the team. Each rank may use any form, the stream's included.
// On return the results are visible to the callers, and the inputs can be reused. One channel of a team runs one
// collective at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/collectives/algorithms/bulk.hpp>
#include <warpweft/collectives/algorithms/choose.hpp>
#include <warpweft/collectives/algorithms/mapped_barrier.hpp>
#include <warpweft/collectives/algorithms/one_step.hpp>
#include <warpweft/collectives/algorithms/tree.hpp>
#include <warpweft/collectives/algorithms/two_step.hpp>
#include <warpweft/collectives/call/call_scope.hpp>
#include <warpweft/collectives/call/row_epilogue.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Every block of the caller's kernel, as the `who` of a collective. They must all be resident: see
/// `max_resident_blocks`.
class grid_group {};

WARPWEFT_DEVICE inline grid_group this_grid() { return {}; }

namespace detail::collective {

template <class Who>
concept kernel_caller = group<Who> || std::is_same_v<Who, grid_group>;

template <class Who>
struct form_of {
  static_assert(std::is_same_v<Who, grid_group> || platform::whole_block<Who>,
                "warpweft: a collective is called by a whole block, by the grid, or on a stream");
  static constexpr call_form value = std::is_same_v<Who, grid_group> ? call_form::grid : call_form::block;
};

/// The first lane plans a bulk call. It is not inlined, since its divisions are long.
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU void plan_long_call() {
  this_bulk_state().plan = plan_bulk(this_call().layout, this_call().ranks, this_bulk_state().asked);
}

/// Runs the algorithm `how`, once the channel has been claimed. Returns false if the world has failed.
template <operation What, class Reduction, class Rows>
WARPWEFT_DEVICE WARPWEFT_INLINE bool run_algorithm(const team_view& team, const request& asked, algorithm how,
                                                   const Reduction& reduction, const Rows& rows,
                                                   const call_lanes& lanes) {
  call_state& call = this_call();
  if (how == algorithm::tree) return run_tree(team, lanes, make_tree_call<What>(asked, reduction)) == status::ok;
  if constexpr (What == operation::barrier) {
    return mapped_barrier(call, lanes);
  } else {
    if constexpr (Reduction::template divides<pair_payload>) {
      if (how == algorithm::one_step) {
        return one_step<What, Reduction>(asked, reduction, team.rank(), team.size(), rows.pairs_of(lanes, asked))
            .run(call, lanes);
      }
      if constexpr (What == operation::all_reduce) {
        if (how == algorithm::two_step) return two_step(asked, reduction, team.size(), lanes).run(call, lanes);
      }
    }
    static_assert(algorithm_count == 6, "a new algorithm needs a branch above, or it would run as the bulk one");
    if (lanes.leads()) {
      this_bulk_state().asked = asked;
      plan_long_call();
    }
    this_block().sync();
    return run_bulk(reduction);
  }
}

/// Runs a call that all ranks make alike. Every lane calls it.
template <call_form Form, operation What, class Reduction, class Rows = no_rows>
WARPWEFT_DEVICE WARPWEFT_INLINE status run_in_kernel(const team_view& team, const request& asked,
                                                     const Reduction& reduction, const Rows& rows = {}) {
  platform::expect_calls();
  const team_handle& handle = team_access::handle(team);
  if (const status agreed = check_block(handle, asked); agreed != status::ok) return agreed;
  if (const fault found = find_fault(handle, asked); found.code != status::ok) [[unlikely]] {
    return refuse_call(handle, What, found);
  }
  const algorithm how = choose_algorithm(handle.terms, team.world().channel_index(), team.size(), asked);
  const bool one_warp =
      Form == call_form::block && how == algorithm::one_step && words_in(asked.bytes()) + opening_pairs <= tile_pairs;
  call_scope<Form> scope(handle, asked, how, one_warp);
  if (scope.enter()) {
    scope.report(scope.open() && run_algorithm<What>(team, asked, how, reduction, rows, scope.lanes()));
  }
  rows.finish(scope, how);
  return scope.leave();
}

template <class Who, operation What, class T>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status move_as(const team_view& team, const T* in, T* out, std::size_t count,
                                                      int root = 0) {
  return run_in_kernel<form_of<Who>::value, What>(team, make_request(What, in, out, count, root), no_reduction{});
}

template <class Who, operation What, class T, class Op, class Rows = no_rows>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status reduce_as(const team_view& team, const T* in, T* out, std::size_t count,
                                                        const Op& op, int root = 0, const Rows& rows = {}) {
  return run_in_kernel<form_of<Who>::value, What>(team, make_request(What, in, out, count, root, op),
                                                  reduction<T, Op>{op}, rows);
}

template <class Who>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status exchange_as(const team_view& team, const send_recv_call& tree_call) {
  platform::expect_calls();
  const team_handle& handle = team_access::handle(team);
  if (const status agreed = check_block(handle, tree_call.asked, tree_call.to, tree_call.from, tree_call.recv_count);
      agreed != status::ok)
    return agreed;
  const fault found = find_pair_fault(handle, tree_call.asked, tree_call.to, tree_call.from, tree_call.recv_count);
  return found.code != status::ok ? refuse_call(handle, tree_call.asked.what, found)
                                  : run_pair<form_of<Who>::value>(team, tree_call);
}

/// `all_to_all_v` and `all_gather_v`.
template <class Who>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status trade_as(const team_view& team, const uneven_request& call) {
  platform::expect_calls();
  const team_handle& handle = team_access::handle(team);
  const std::uint64_t counts = reinterpret_cast<std::uintptr_t>(call.parts.send_counts) + call.parts.send_count;
  if (const status agreed = check_block(handle, call.asked, 0, 0, counts); agreed != status::ok) return agreed;
  if (const fault found = find_counts_fault(handle, call); found.code != status::ok) {
    const status refused = refuse_call(handle, call.asked.what, found);
    tell_outcome(call.outcome, refused);
    this_block().sync();  // for `outcome`
    return refused;
  }
  return run_uneven<form_of<Who>::value>(team, {call, overflow_rule::returned});
}

}  // namespace detail::collective
}  // namespace warpweft::inline WARPWEFT_ABI

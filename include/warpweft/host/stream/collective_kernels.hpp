// The kernels behind the collectives on a stream. The host checks the arguments and chooses the algorithm, so each
// kernel holds one algorithm and needs few registers.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/call/dispatch.hpp>
#include <warpweft/host/stream/operation_kernels.hpp>
#include <warpweft/platform/launch.hpp>
#include <warpweft/platform/launch_order.hpp>
#include <warpweft/util/text.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

inline constexpr int stream_block_lanes = 512;

/// Keeps a kernel that has no template parameter of its own out of the programs that never launch it.
template <class Parameter, class Caller>
using when_called = std::conditional_t<std::is_void_v<Caller>, void, Parameter>;

/// The registers that a kernel may use. With a caller's epilogue, it gets the most that a full block can have.
template <class Rows>
constexpr int registers_for(int algorithm_needs) {
  return std::is_same_v<Rows, no_rows> ? algorithm_needs : 128;
}

using stream_scope = call_scope<call_form::stream>;

template <operation What, class Reduction, class Rows>
WARPWEFT_KERNEL void WARPWEFT_REGISTER_BOUNDS(registers_for<Rows>(64))
    one_step_kernel(team_view team, request asked, Reduction reduction, Rows rows) {
  stream_scope scope(team_access::handle(team), asked, algorithm::one_step);
  scope.enter();
  if constexpr (What == operation::barrier) {
    scope.report(scope.open() && mapped_barrier(this_call(), scope.lanes()));
  } else {
    one_step<What, Reduction> work(asked, reduction, team.rank(), team.size(), rows.pairs_of(scope.lanes(), asked));
    scope.report(scope.open() && work.run(this_call(), scope.lanes()));
  }
  rows.finish(scope, algorithm::one_step);
  scope.leave();
}

template <class Reduction, class Rows>
WARPWEFT_KERNEL void WARPWEFT_REGISTER_BOUNDS(registers_for<Rows>(64))
    two_step_kernel(team_view team, request asked, Reduction reduction, Rows rows) {
  stream_scope scope(team_access::handle(team), asked, algorithm::two_step);
  scope.enter();
  two_step work(asked, reduction, team.size(), scope.lanes());
  scope.report(scope.open() && work.run(this_call(), scope.lanes()));
  rows.finish(scope, algorithm::two_step);
  scope.leave();
}

template <class Reduction, class Rows>
WARPWEFT_KERNEL void WARPWEFT_REGISTER_BOUNDS(registers_for<Rows>(96))
    bulk_kernel(team_view team, request asked, algorithm how, bulk_plan plan, Reduction reduction, Rows rows) {
  stream_scope scope(team_access::handle(team), asked, how);
  scope.enter();
  if (scope.lanes().leads()) {
    this_bulk_state().asked = asked;
    this_bulk_state().plan = plan;
  }
  scope.report(scope.open() && run_bulk(reduction));
  rows.finish(scope, how);
  scope.leave();
}

template <class TreeCall, class Rows>
WARPWEFT_KERNEL void WARPWEFT_REGISTER_BOUNDS(registers_for<Rows>(96))
    tree_kernel(team_view team, TreeCall tree_call, Rows rows) {
  platform::expect_calls();
  if constexpr (std::is_same_v<TreeCall, send_recv_call>) {
    run_pair<call_form::stream>(team, tree_call);
  } else if constexpr (std::is_same_v<TreeCall, trade_counts_call>) {
    run_uneven<call_form::stream>(team, tree_call);
  } else {
    stream_scope scope(team_access::handle(team), tree_call.asked, algorithm::tree);
    scope.enter();
    scope.report(scope.open() && run_tree(team, scope.lanes(), tree_call) == status::ok);
    rows.finish(scope, algorithm::tree);
    scope.leave();
  }
}

/// A bad argument fails the world in stream order, as any other failure of the call would.
template <class Fault>
WARPWEFT_KERNEL void refusal_kernel(team_view team, operation what, Fault found, status* outcome) {
  tell_outcome(outcome, refuse_call(team_access::handle(team), what, found));
}

/// The input has `in_count` elements, and the output `out_count`. Only whether each is 0 matters.
inline fault find_host_buffer(stream_view on, const request& asked, std::size_t in_count, std::size_t out_count) {
  const fault found = on_stream::find_host_pointer(on, asked.what, asked.in, in_count, lane_argument::source);
  if (found.code != status::ok) return found;
  return on_stream::find_host_pointer(on, asked.what, asked.out, out_count, lane_argument::destination);
}

/// If the call has a fault, enqueues a kernel that reports it and returns true. That is `found`, or else a stale view,
/// or else what `find_host_buffer` gave.
template <class Caller>
bool enqueue_refusal(stream_view on, const team_view& team, operation what, fault found, const fault& host_buffer,
                     status* outcome = nullptr) {
  if (found.code == status::ok && is_stale(team_access::handle(team))) found = refusal(problem::released_view);
  if (found.code == status::ok) found = host_buffer;
  if (found.code == status::ok) return false;
  if (team.channels() == 0) throw_error(status::invalid_argument, "%s: the team's view is empty", to_string(what));
  launch(on, grid{1, 1}, refusal_kernel<when_called<fault, Caller>>, team, what, found, outcome);
  return true;
}

/// Launches up to `wanted` blocks, after the channel's earlier calls. The blocks wait for the peers' blocks, so those
/// of all ranks and channels on this GPU must be resident at once. Channel 0 may take a rank's share of the GPU, and
/// the other channels together half as much. The traffic does not depend on the number of blocks.
template <auto Kernel, class... Arguments>
void enqueue_blocks(stream_view on, const team_view& team, std::uint64_t wanted, int lanes,
                    const Arguments&... arguments) {
  const team_handle& handle = team_access::handle(team);
  grid shape{static_cast<int>(std::clamp<std::uint64_t>(wanted, 1, static_cast<unsigned>(handle.blocks))),
             platform::lanes_are_threads ? 0 : lanes};
  const int channel = team.world().channel_index();
  if (shape.blocks > 1) {
    const int resident = platform::resident_blocks(platform::stream_access::ref(on),
                                                   reinterpret_cast<const void*>(Kernel), stream_block_lanes);
    const int sharers = handle.ranks_on_device * (channel == 0 ? 1 : 2 * (team.channels() - 1));
    const auto room = static_cast<unsigned>(std::max(resident / sharers, 1));
    shape.blocks = std::min(shape.blocks, static_cast<int>(std::bit_floor(room)));
  }
  handle.launch_orders[channel].in_order(on, [&] { launch(on, shape, Kernel, team, arguments...); });
}

/// Launches a lane for each pair of packets, in blocks that are small enough to spread over the GPU's processors.
template <auto Kernel, class Rows, class... Arguments>
void enqueue_packets(stream_view on, const team_view& team, std::uint32_t words, const Rows& rows,
                     const Arguments&... arguments) {
  constexpr std::uint32_t least_lanes = 128;
  const std::uint32_t pairs = opening_pairs + words;
  const std::uint64_t blocks = std::max(divide_up(pairs, least_lanes), rows.count());
  const std::uint64_t each = divide_up(pairs, lesser(blocks, static_cast<unsigned>(team_access::handle(team).blocks)));
  const std::uint64_t lanes = rows.count() != 0 ? stream_block_lanes : divide_up(each, tile_pairs) * tile_pairs;
  enqueue_blocks<Kernel>(on, team, blocks, static_cast<int>(lesser(lanes, stream_block_lanes)), arguments..., rows);
}

/// `bytes` is roughly how much the rank moves.
template <class TreeCall, class Rows = no_rows>
void enqueue_tree(stream_view on, const team_view& team, const TreeCall& tree_call, std::uint64_t bytes,
                  const Rows& rows = {}) {
  constexpr std::uint64_t least_per_block = 16 << 10;
  const std::uint64_t blocks = std::bit_ceil(lesser(divide_up(bytes, least_per_block), max_stripes));
  enqueue_blocks<tree_kernel<TreeCall, Rows>>(on, team, std::max(blocks, rows.count()), stream_block_lanes, tree_call,
                                              rows);
}

/// Checks the arguments, chooses the algorithm and launches its kernel. It serves the collectives that every rank calls
/// with the same arguments.
template <operation What, class Reduction, class Rows = no_rows>
void enqueue_call(stream_view on, const team_view& team, const request& asked, const Reduction& reduction,
                  const Rows& rows = {}) {
  const team_handle& handle = team_access::handle(team);
  const fault host_buffer = find_host_buffer(on, asked, uses_input(asked, team.rank()) ? asked.count : 0,
                                             uses_output(asked, team.rank()) ? asked.count : 0);
  if (enqueue_refusal<Reduction>(on, team, What, find_fault(handle, asked), host_buffer)) return;
  const int channel = team.world().channel_index();
  const algorithm how = choose_algorithm(handle.terms, channel, team.size(), asked);
  if (how == algorithm::tree) {
    const std::uint64_t bytes = asked.bytes() * (counts_per_rank(What) ? static_cast<unsigned>(team.size()) : 1);
    return enqueue_tree(on, team, make_tree_call<What>(asked, reduction), bytes, rows);
  }
  if constexpr (Reduction::template divides<pair_payload>) {
    if (how == algorithm::one_step) {
      return enqueue_packets<one_step_kernel<What, Reduction, Rows>>(on, team, words_in(asked.bytes()), rows, asked,
                                                                     reduction);
    }
    if constexpr (What == operation::all_reduce) {
      if (how == algorithm::two_step) {
        return enqueue_packets<two_step_kernel<Reduction, Rows>>(on, team, two_step_share(asked.bytes(), team.size()),
                                                                 rows, asked, reduction);
      }
    }
  }
  static_assert(algorithm_count == 6, "a new algorithm needs a branch above, or it would run as the bulk one");
  if constexpr (What != operation::barrier) {
    const bulk_plan plan = plan_bulk(handle.terms.layout(channel), team.size(), asked);
    enqueue_blocks<bulk_kernel<Reduction, Rows>>(on, team, std::max<std::uint64_t>(plan.stripes, rows.count()),
                                                 stream_block_lanes, asked, how, plan, reduction, rows);
  }
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

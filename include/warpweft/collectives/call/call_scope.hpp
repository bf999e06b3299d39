// The prologue and the epilogue of every collective, in each of its forms. Every algorithm runs between them.
//
//   block    barrier, claim, the algorithm, release, barrier
//   grid     the same by every block, between two barriers of the grid
//   stream   claim, the algorithm, release: the kernel's start and end are the barriers
#pragma once

#include <cstdint>
#include <type_traits>

#include <warpweft/collectives/call/arguments.hpp>
#include <warpweft/collectives/call/call_state.hpp>
#include <warpweft/collectives/call/claim.hpp>
#include <warpweft/device/convergence.hpp>
#include <warpweft/device/grid_barrier.hpp>
#include <warpweft/platform/ieee.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// The payload that `rank` gives `peer` in a call that does not use the tree (the tree counts its own messages).
WARPWEFT_DEVICE inline std::uint64_t payload_for(const signature& of, algorithm how, int rank, int peer, int ranks) {
  const auto root = static_cast<int>(of.root());
  if (of.what() == operation::gather) return peer == root ? of.bytes : 0;
  if (of.what() == operation::scatter) return rank == root ? of.bytes : 0;
  if (counts_per_rank(of.what())) return of.bytes;
  const unsigned gives = of.what() != operation::broadcast || rank == root ? 1 : 0;
  const unsigned takes =
      of.what() == operation::all_reduce || (of.what() == operation::reduce) == (peer == root) ? 1 : 0;
  return how == algorithm::one_step ? of.bytes * gives * takes
                                    : of.bytes / static_cast<unsigned>(ranks) * (gives + takes);
}

/// For `world.statistics()` and the trace.
WARPWEFT_DEVICE WARPWEFT_COLD void record_call(const call_state& call) {
  WARPWEFT_NO_UNROLL
  for (int peer = 0; peer < call.ranks; ++peer) {
    if (peer == call.rank) continue;
    record_operation(call.world, call.world.within, call.members[peer].world_rank,
                     payload_for(call.called.agreed, call.who.how(), call.rank, peer, call.ranks), true);
  }
}

WARPWEFT_DEVICE WARPWEFT_INLINE status refuse_stale_team(const world_handle& world, operation what) {
  return fail_with(world, {status::invalid_argument, what, problem::released_view});
}

WARPWEFT_DEVICE WARPWEFT_COLD void refuse_claim(const call_state& call) {
  if (call.channel == nullptr) {
    refuse_stale_team(call.world, call.who.what());
  } else {
    refuse_second_caller(call.world, *call.channel, call.who);
  }
}

WARPWEFT_DEVICE WARPWEFT_INLINE void release_call(const call_state& call) {
  if (call.channel == nullptr) return;  // the team is stale
  withdraw_wait(call.world, call.report);
  if (call.observed && call.granted && call.block == 0 && call.who.how() != algorithm::tree) [[unlikely]] {
    record_call(call);
  }
  release_channel(*call.channel, call.to_release);
}

/// It is not inlined, so that the kernel keeps nothing in registers while the tree runs. All lanes call it.
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU void leave_tree() {
  this_block().sync();
  if (this_block().rank() == 0) release_call(this_call());
}

/// Makes `found` the world's failure, unless it has one, and returns the first. Every lane of a block calls it.
WARPWEFT_DEVICE WARPWEFT_INLINE status refuse_call(const team_handle& team, operation what, fault found) {
  found.during = what;
  return lead(this_block(), [&]() WARPWEFT_INLINE_LAMBDA { return fail_with(access::handle(team.world), found); });
}

/// `to` and `from` are the peers of a `send_recv`. `counts` stands for the further counts of an uneven call.
WARPWEFT_DEVICE WARPWEFT_INLINE status check_block(const team_handle& team, const request& asked, int to = 0,
                                                   int from = 0, std::uint64_t counts = 0) {
  const auto word = [](const void* address)
                        WARPWEFT_INLINE_LAMBDA { return reinterpret_cast<std::uintptr_t>(address); };
  return check_lanes(this_block(), access::handle(team.world), asked.what, source_bytes{asked.in, 0}, asked.out,
                     element_count{asked.count}, named_argument{lane_argument::team, word(team.plan)},
                     named_argument{lane_argument::peer, static_cast<std::uint64_t>(asked.root + to)},
                     named_argument{lane_argument::other, (counts << member_bits) + static_cast<std::uint64_t>(from)});
}

/// One lane's part in a call whose arguments have been checked. Every lane of the block makes the same calls of it, in
/// this order, whether or not the world has failed:
///
///     call_scope<Form> scope(team, asked, how);
///     if (scope.enter()) scope.report(scope.open() && run_the_algorithm(this_call(), scope.lanes()));
///     return scope.leave();
template <call_form Form>
class call_scope {
 public:
  /// With `one_warp`, a block's first warp does all the work, which spares the block two barriers.
  WARPWEFT_DEVICE WARPWEFT_INLINE call_scope(const team_handle& team, const request& asked, algorithm how,
                                             bool one_warp = false)
      : team_(team), asked_(asked), how_(how) {
    const auto blocks = static_cast<std::uint32_t>(Form == call_form::block ? 1 : block_count());
    lanes_ = {.lane = static_cast<std::uint32_t>(this_block().rank()),
              .width = static_cast<std::uint32_t>(one_warp ? this_warp().size() : this_block().size()),
              .block = static_cast<std::uint32_t>(Form == call_form::block ? 0 : block_index()),
              .blocks = blocks < max_call_blocks ? blocks : max_call_blocks,
              .one_warp = one_warp};
  }

  [[nodiscard]] WARPWEFT_DEVICE const call_lanes& lanes() const { return lanes_; }
  [[nodiscard]] WARPWEFT_DEVICE bool failed() const { return failed_; }

  /// Waits until the input is ready. Returns whether this lane has work to do.
  WARPWEFT_DEVICE WARPWEFT_INLINE bool enter() {
    if constexpr (Form != call_form::stream) this_block().sync();
    if constexpr (Form == call_form::grid) sync_grid(1);
    works_ = !failed_ && lanes_.block < lanes_.blocks && (!lanes_.one_warp || platform::warp_in_block() == 0);
    return works_;
  }

  /// Claims the channel, and fills in `this_call()`. Nothing may be sent before it has returned true.
  WARPWEFT_DEVICE WARPWEFT_INLINE bool open() const {
    call_state& call = this_call();
    if (lanes_.leads()) claim(call);
    lanes_.sync();
    return call.granted;
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE void report(bool worked) { failed_ = failed_ || !worked; }

  /// A barrier for the block, after which its lanes agree on whether the call has failed.
  WARPWEFT_DEVICE WARPWEFT_INLINE void sync_block() { failed_ = platform::sync_and_vote(this_block(), failed_); }

  /// The same for all the call's blocks. It gets twice the time-out, so that a block that is waiting for a peer is the
  /// one to fail, and names that peer.
  WARPWEFT_DEVICE WARPWEFT_INLINE void sync_blocks() {
    sync_block();
    if constexpr (Form != call_form::block) sync_grid(2);
  }

  /// Gives the channel back. The results are then visible to the block, or for a grid to every block.
  WARPWEFT_DEVICE WARPWEFT_INLINE status leave() {
    if (works_ && Form == call_form::stream && how_ == algorithm::tree) {
      leave_tree();
    } else if (works_) {
      lanes_.sync();
      if (lanes_.leads()) release_call(this_call());
    }
    if constexpr (Form == call_form::stream) return status::ok;  // its failures are the world's alone
    sync_blocks();
    return failed_ ? known_failure(world()) : status::ok;
  }

  /// Gives the channel back early, straight after a barrier, before lanes run code of the caller's.
  WARPWEFT_DEVICE WARPWEFT_INLINE void release_now() {
    if (works_ && lanes_.leads()) release_call(this_call());
    works_ = false;
  }

 private:
  [[nodiscard]] WARPWEFT_DEVICE const world_handle& world() const { return access::handle(team_.world); }
  [[nodiscard]] WARPWEFT_DEVICE team_channel& channel() const { return team_.channels[world().channel]; }
  [[nodiscard]] WARPWEFT_DEVICE caller who() const { return caller::make(asked_.what, Form, how_, block_index()); }

  /// A hash of the arguments. It is the same in every block of this call, and seldom the same in another call.
  [[nodiscard]] WARPWEFT_DEVICE std::uint32_t tag() const {
    const std::uint64_t arguments = reinterpret_cast<std::uintptr_t>(asked_.in) +
                                    (3 * reinterpret_cast<std::uintptr_t>(asked_.out)) + (asked_.count << 6U) +
                                    static_cast<std::uint64_t>(asked_.what);
    return Form == call_form::block ? 0 : static_cast<std::uint32_t>(arguments * 0x9e3779b97f4a7c15U >> 44U);
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE void sync_grid(std::uint64_t time_outs) {
    if (!failed_ && lanes_.leads()) {
      world_handle patient = world();
      if (patient.timeout_ticks >> 62U == 0) patient.timeout_ticks *= time_outs;
      failed_ = is_stale(team_) ? refuse_stale_team(world(), asked_.what) != status::ok
                                : grid_barrier<false>(patient, channel().arrivals, tag(), asked_.what,
                                                      [&]() WARPWEFT_INLINE_LAMBDA {
                                                        return refuse_second_caller(world(), channel(), who());
                                                      }) != status::ok;
    }
    sync_block();
  }

  /// Two round trips to device memory: one shows that the team still exists, as it may not when a graph is replayed,
  /// and the claim and every other load share the second.
  WARPWEFT_DEVICE WARPWEFT_INLINE void claim(call_state& call) const {
    const bool stale = is_stale(team_);
    const status known = known_failure(world());
    call.world = platform::in_registers(world());
    call.world.within = asked_.what;
    call.world.observed = false;
    call.called = {asked_.sign()};
    call.watch = team_.watch;
    call.members = team_.members;
    call.who = who();
    call.layout = team_.terms.layout(world().channel);
    call.block = lanes_.block;
    call.blocks = lanes_.blocks;
    call.rank = team_.rank;
    call.ranks = team_.size;
    call.observed = world().observed;
    call.report = report_id::none;
    call.trace_event = 0;
    call.stalled_since = 0;
    if (stale) [[unlikely]] {
      call.channel = nullptr;
      call.granted = false;
      return refuse_claim(call);
    }
    team_channel& state = channel();
    call.channel = &state;
    const rank_counts sends{platform::load<scope::device>(&state.sends.bytes)};
    const rank_counts receives{platform::load<scope::device>(&state.receives.bytes)};
    const workspace_table workspaces = platform::in_registers(state.workspaces);
    const channel_claim claimed = claim_channel(state, lanes_.blocks, tag(), how_ != algorithm::tree);
    call.workspaces = workspaces;
    call.sends = sends;
    call.receives = receives;
    call.number = claimed.number;
    call.to_release = claimed.to_release;
    call.granted = claimed.granted && known == status::ok;
    if (!claimed.granted) [[unlikely]] {
      refuse_claim(call);
    } else if (claimed.first) {  // a later block may be refused before it could name the call
      platform::store<scope::device>(&state.holder, call.who.bits);
    }
    platform::end_burst(world());
  }

  [[no_unique_address]] platform::ieee::default_mode mode_;
  const team_handle& team_;
  const request& asked_;
  algorithm how_;
  call_lanes lanes_;
  bool works_ = false;
  bool failed_ = false;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

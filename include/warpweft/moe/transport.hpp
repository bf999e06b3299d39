// How the first block of a call signals peers, waits for them, and puts to far ones. All its lanes call each function.
//
// Every call hears from every rank, directly or through a gateway. So no rank is two calls ahead of another, two sets
// of counters are enough, and a counter has at most one addition that its owner has not seen.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/transport/long_wait.hpp>
#include <warpweft/device/transfer.hpp>
#include <warpweft/device/wait.hpp>
#include <warpweft/moe/call.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// Near ranks other than this one, and far ranks, by an index from 0.
WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t near_peers(const handle& moe) { return moe.near.size - 1; }
WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t far_peers(const handle& moe) { return moe.sizes.ranks - moe.near.size; }
WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t near_peer(const handle& moe, std::uint32_t index) {
  return moe.near.first + index < moe.place ? moe.near.first + index : moe.near.first + index + 1;
}

/// The other hosts, starting with the next, so that the ranks do not all send to one at first.
WARPWEFT_DEVICE WARPWEFT_INLINE host_range other_host(const handle& moe, std::uint32_t index) {
  return moe.hosts[(moe.host + 1 + index) % moe.sizes.hosts];
}

WARPWEFT_DEVICE WARPWEFT_INLINE std::size_t counter_of(const call& now, signal_kind what, std::uint32_t place) {
  return (((static_cast<std::size_t>(what) * 2) + now.parity) * now.moe.sizes.ranks) + place;
}

/// A signal to the rank at `to`, on the counter for the rank at `about`.
struct signal_address {
  std::uint32_t to;
  std::uint32_t about;
};

/// Sends `address(0)` to `address(count - 1)`, with one fence for them all. They cover what came before the block's
/// last barrier. A `released` signal covers only loads, and so needs no fence of the system.
template <class Address>
WARPWEFT_DEVICE WARPWEFT_INLINE bool signal_each(call& now, signal_kind what, std::uint32_t count,
                                                 const Address& address) {
  const handle& moe = now.moe;
  if (lanes_of_block().first >= count) return true;
  if (what == signal_kind::sent) {
    platform::release<scope::system>();  // pairs with the acquire in `await_each`, or with the proxy's
  } else {
    platform::release_completed();  // the same
  }
  bool ok = true;
  for_each(lanes_of_block(), count, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    const signal_address where = address(index);
    const int peer = moe.members[where.to].world_rank;
    const notification notify(peer, moe.counters[counter_of(now, what, where.about)], now.opening);
    std::uint64_t* cell = notify.choose_route(moe.world, false);
    trace_operation(this_thread(), moe.world, operation::signal_add, peer, 0, cell != nullptr);
    if (cell != nullptr) {
      platform::add<scope::system>(cell, notify.add);
    } else if (ok) {
      ok = submit(moe.world, now.asked.what, notify.counter, {notify.describe()}).status == status::ok;
      platform::assist(moe.world, assistance::send);
    }
  });
  return ok;
}

/// Tells the host of a wait for the world's rank `peer`, once it has grown long. The host then notices a peer that has
/// left, or that is in another call.
WARPWEFT_DEVICE WARPWEFT_INLINE collective::report_id report_long_wait(const call& now, int peer, std::uint64_t& began,
                                                                       collective::report_id report) {
  const std::uint64_t time = platform::clock();
  if (began == 0) began = time;
  const collective::call_info called{{now.made.calls + 1, static_cast<std::uint64_t>(now.asked.what)}};
  return collective::report_wait(for_rare_branch(now.moe.world), now.moe.watch, called, {peer}, time - began, report);
}

/// One lane waits for the counter of the rank at `place`, which the rank at `sender` adds to. The proxy's cell is host
/// memory, and a near rank's signal seldom goes there, so only a far rank's is looked for there at every poll.
WARPWEFT_DEVICE WARPWEFT_INLINE bool await_one(call& now, signal_kind what, std::uint32_t place, std::uint32_t sender) {
  constexpr std::uint32_t report_interval = 32;  // polls, of which some read both cells
  const world_handle& world = now.moe.world;
  const signal_handle& counters = access::handle(now.moe.counters);
  const std::size_t index = counter_of(now, what, place);
  const std::uint64_t seen = counters.cursors[index];
  const bool from_far = !now.moe.near.has(static_cast<std::int32_t>(sender));
  spin_wait wait;
  collective::report_id report = collective::report_id::none;
  std::uint64_t began = 0;
  std::uint64_t value = 0;
  for (std::uint32_t polls = 1;; ++polls) {
    const std::uint64_t uses_proxy = platform::load<scope::system>(counters.uses_proxy());  // in flight with the poll
    value = platform::poll<scope::system>(counters.mapped + index);
    if (value - seen == now.opening || (uses_proxy == 0 && reached(value, seen + 1))) break;
    if (uses_proxy != 0 && (from_far || polls % 8 == 0)) {
      value += platform::poll<scope::system>(counters.proxied + index);
      if (reached(value, seen + 1)) break;
    }
    const int peer = now.moe.members[sender].world_rank;
    if (polls % report_interval == 0) [[unlikely]] {
      report = report_long_wait(now, peer, began, report);
    }
    if (wait.should_retry(world, awaiting::peer, now.asked.what, peer)) continue;
    if (platform::cancelled())
      return fail_with(world, {status::aborted, now.asked.what, problem::cancelled}) == status::ok;
    return now.refuse(status::timeout,
                      what == signal_kind::sent
                          ? "timed out (WARPWEFT_TIMEOUT) waiting for rank %, or for the rank that passes its data on, "
                            "in call % of this moe; ranks must receive on their moe objects in the same order"
                          : "timed out (WARPWEFT_TIMEOUT) waiting for rank % to go on with call % of this moe; ranks "
                            "must receive on their moe objects in the same order",
                      now.moe.members[place].world_rank, static_cast<std::int64_t>(now.made.calls + 1));
  }
  platform::acquire_polled<scope::system>();  // pairs with the release in `signal_each`, or with the proxy's
  collective::withdraw_wait(world, report);
  counters.cursors[index] = value;
  return value - seen == now.opening ||
         now.refuse(status::mismatch,
                    "rank % differs from this rank in call % of this moe: all must make the same call, with the route "
                    "of the same dispatch and the same weighting",
                    now.moe.members[place].world_rank, static_cast<std::int64_t>(now.made.calls + 1));
}

/// Waits for the ranks at `place(0)` to `place(count - 1)`. What they signalled is visible after the next barrier.
template <class Place>
WARPWEFT_DEVICE WARPWEFT_INLINE bool await_each(call& now, signal_kind what, std::uint32_t count, const Place& place) {
  platform::end_burst(now.moe.world);
  bool ok = true;
  for_each(lanes_of_block(), count, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    const std::uint32_t from = place(index);
    ok = ok && await_one(now, what, from, from);
  });
  return ok;
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool signal_near(call& now, signal_kind what) {
  return signal_each(now, what, near_peers(now.moe), [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    return signal_address{near_peer(now.moe, index), now.moe.place};
  });
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool signal_far(call& now, signal_kind what) {
  return signal_each(now, what, far_peers(now.moe), [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    return signal_address{now.moe.near.far_place(index), now.moe.place};
  });
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool await_near(call& now, signal_kind what) {
  return await_each(now, what, near_peers(now.moe),
                    [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA { return near_peer(now.moe, index); });
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool await_far(call& now, signal_kind what) {
  return await_each(now, what, far_peers(now.moe),
                    [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA { return now.moe.near.far_place(index); });
}

/// Bytes from one of this rank's windows to the `handle::window` of the rank at `place`. It may have none.
struct piece {
  std::size_t from;
  std::size_t to;
  std::size_t bytes;
  std::uint32_t place;
};

/// By one lane, after its release.
WARPWEFT_DEVICE WARPWEFT_INLINE bool put_piece(call& now, const window_view<std::byte>& source, const piece& what) {
  const world_handle& world = now.moe.world;
  const remote_handle remote = access::handle(now.moe.window.remote(now.moe.members[what.place].world_rank, what.to));
  std::byte* mapped = mapped_address(remote, 1);
  trace_operation(this_thread(), world, operation::put_async, remote.peer, what.bytes, mapped != nullptr);
  if (mapped != nullptr) [[unlikely]] {  // a far rank that is mapped after all
    copy_bytes<1>(this_thread(), mapped, source.data() + what.from, what.bytes);
    return true;
  }
  const descriptor item = describe_put(address_of(remote, 1), access::handle(source.local(what.from)), 1, what.bytes);
  return submit(world, now.asked.what, remote, {item}).status == status::ok;
}

/// Puts `describe(0)` to `describe(count - 1)`, with one fence for them all. Each lane takes a stretch of them, and
/// joins those that follow each other in memory. It ends with a barrier, so a signal can follow.
template <class Describe>
WARPWEFT_DEVICE WARPWEFT_INLINE bool put_each(call& now, const window_view<std::byte>& source, std::uint32_t count,
                                              const Describe& describe) {
  const share lanes = lanes_of_block();
  const std::uint32_t stretch = greater(divide_up(count, lanes.stride), 4);
  const std::uint32_t begin = lanes.first * stretch;
  bool ok = true;
  if (begin < count) {
    platform::release<scope::system>();  // covers the pieces' memory; pairs with the proxy's acquire
    const std::uint32_t end = lesser(begin + stretch, count);
    piece run{};
    WARPWEFT_NO_UNROLL
    for (std::uint32_t index = begin; index <= end && ok; ++index) {
      const piece next = index < end ? describe(index) : piece{};
      if (next.bytes != 0 && next.place == run.place && next.from == run.from + run.bytes &&
          next.to == run.to + run.bytes) {
        run.bytes += next.bytes;
        continue;
      }
      if (run.bytes != 0) ok = put_piece(now, source, run);
      run = next;
    }
  }
  return sync_block(ok);
}

/// Counts `bytes` that this lane's rank loads from the near rank at `place`, for the statistics and the trace.
WARPWEFT_DEVICE WARPWEFT_INLINE void trace_load(const handle& moe, std::uint32_t place, std::size_t bytes) {
  if (moe.world.observed && place != moe.place) [[unlikely]] {
    record_operation(for_rare_branch(moe.world), operation::get, moe.members[place].world_rank, bytes, true);
  }
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

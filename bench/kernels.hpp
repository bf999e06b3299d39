// The kernels that are timed between two ranks. One leads; its partner answers, or waits for the end.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/device.hpp>

#include "harness/workload.hpp"

namespace bench {

namespace ww = warpweft;

struct transfer {
  ww::world_view world;
  ww::window_view<word> input;
  ww::window_view<word> output;
  ww::signal_array_view arrived;
  const word* plain;     // the input again, outside any window
  std::uint64_t* ticks;  // null, or where the clock goes before the first repeat and after each
  std::uint64_t repeats;
  std::size_t words;
  int partner;
  bool leads;
};

WARPWEFT_DEVICE inline std::uint64_t ticks_now() { return ww::detail::platform::clock(); }

/// Calls `step` until it has run `repeats` times, or has failed.
template <class Who, class Step>
WARPWEFT_DEVICE void repeat(const Who& who, const transfer& job, Step step) {
  const bool notes = job.ticks != nullptr && who.rank() == 0;
  if (notes) job.ticks[0] = ticks_now();
  for (std::uint64_t i = 1; i <= job.repeats; ++i) {
    if (step() != ww::status::ok) return;
    if (notes) job.ticks[i] = ticks_now();
  }
}

template <class Who, class Send>
WARPWEFT_DEVICE void ping_pong(const Who& who, const transfer& job, Send send) {
  repeat(who, job, [&] {
    if (job.leads) send();
    const ww::status status = ww::consume(who, job.world, job.arrived[0]);
    if (!job.leads) send();
    return status;
  });
}

/// Each block uses a channel of its own, while they last.
WARPWEFT_DEVICE inline ww::world_view own_channel(const transfer& job) {
  return job.world.channel(static_cast<int>(ww::block_index()) % job.world.channels());
}

/// Every block of the leader calls it last. The time runs until the partner has said that everything arrived.
WARPWEFT_DEVICE inline void finish(const transfer& job) {
  const auto block = ww::this_block();
  ww::signal_add(block, own_channel(job), job.partner, job.arrived[0]);
  if (ww::block_index() == 0) ww::consume(block, job.world, job.arrived[0]);
}

/// All that the partner does, for work that is not a ping-pong.
static WARPWEFT_KERNEL void await_finish(transfer job, std::uint64_t blocks) {
  const auto block = ww::this_block();
  ww::consume(block, job.world, job.arrived[0], blocks);
  ww::signal_add(block, job.world, job.partner, job.arrived[0]);
}

static WARPWEFT_KERNEL void bounce_puts(transfer job) {
  const auto block = ww::this_block();
  ping_pong(block, job, [&] {
    ww::put_signal(block, job.world, job.output.remote(job.partner), job.plain, job.words, job.arrived[0]);
  });
}

static WARPWEFT_KERNEL void bounce_signals(transfer job) {
  const auto lane = ww::this_thread();
  ping_pong(lane, job, [&] { ww::signal_add(lane, job.world, job.partner, job.arrived[0]); });
}

WARPWEFT_DEVICE WARPWEFT_INLINE ww::status put_scattered(const ww::world_view& world, const transfer& job, word base,
                                                         std::uint64_t number) {
  const std::size_t slot = number * scatter_step % scatter_slots;
  return ww::put_value(ww::this_thread(), world, job.output.remote(job.partner, slot), base + slot);
}

/// Shares the repeats among all lanes of the grid.
template <class Step>
WARPWEFT_DEVICE void share_among_lanes(const transfer& job, Step step) {
  const auto block = ww::this_block();
  const auto width = static_cast<std::uint64_t>(block.size());
  const std::uint64_t lanes = width * static_cast<std::uint64_t>(ww::block_count());
  std::uint64_t i = width * static_cast<std::uint64_t>(ww::block_index()) + static_cast<std::uint64_t>(block.rank());
  while (i < job.repeats && step(i) == ww::status::ok) i += lanes;
  finish(job);
}

static WARPWEFT_KERNEL void stream_values(transfer job) {
  const ww::world_view world = own_channel(job);
  const word base = job.plain[0];
  share_among_lanes(job, [&](std::uint64_t i) { return put_scattered(world, job, base, i); });
}

static WARPWEFT_KERNEL void stream_additions(transfer job) {
  const ww::world_view world = own_channel(job);
  share_among_lanes(
      job, [&](std::uint64_t) { return ww::atomic_add(ww::this_thread(), world, job.output.remote(job.partner), 1); });
}

/// Each block puts its own slice of every message.
static WARPWEFT_KERNEL void stream_puts(transfer job, bool from_window) {
  const auto block = ww::this_block();
  const ww::world_view world = own_channel(job);
  const auto edge = [&](std::size_t index) {
    const auto blocks = static_cast<std::size_t>(ww::block_count());
    return index == blocks ? job.words : job.words * index / blocks / 32 * 32;
  };
  const std::size_t first = edge(static_cast<std::size_t>(ww::block_index()));
  const std::size_t count = edge(static_cast<std::size_t>(ww::block_index()) + 1) - first;
  const auto target = job.output.remote(job.partner, first);
  if (from_window) {
    repeat(block, job, [&] { return ww::put_async(block, world, target, job.input.local(first), count); });
  } else {
    repeat(block, job, [&] { return ww::put(block, world, target, job.plain + first, count); });
  }
  finish(job);
}

static WARPWEFT_KERNEL void get_in_turn(transfer job) {
  const auto block = ww::this_block();
  repeat(block, job,
         [&] { return ww::get(block, job.world, job.output.data(), job.input.remote(job.partner), job.words); });
  finish(job);
}

static WARPWEFT_KERNEL void fetch_in_turn(transfer job) {
  const auto lane = ww::this_thread();
  word last = 0;
  repeat(lane, job, [&] {
    const auto [value, status] = ww::atomic_fetch_add(lane, job.world, job.output.remote(job.partner), 1);
    last = value;
    return status;
  });
  job.output.data()[0] = last + 1;
  finish(job);
}

/// One lane puts bursts that fit in the ring, and lets it empty between them. Only the bursts count.
static WARPWEFT_KERNEL void issue_in_bursts(transfer job, std::uint64_t* ticks_spent) {
  constexpr std::uint64_t burst = 256;
  const word base = job.plain[0];
  std::uint64_t spent = 0;
  for (std::uint64_t i = 0; i < job.repeats;) {
    const std::uint64_t end = i + burst < job.repeats ? i + burst : job.repeats;
    const std::uint64_t start = ticks_now();
    for (; i < end; ++i) put_scattered(job.world, job, base, i);
    spent += ticks_now() - start;
    if (ww::quiet(ww::this_thread(), job.world) != ww::status::ok) return;
  }
  *ticks_spent = spent;
  finish(job);
}

}  // namespace bench

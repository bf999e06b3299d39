// The host's reads of a signal.
#pragma once

#include <chrono>

#include "kit.hpp"

namespace suite::host_reads {

using namespace std::chrono_literals;

inline constexpr auto for_ever = std::chrono::hours::max();

/// Signals the next rank and itself, and then waits for the host to answer.
static WARPWEFT_KERNEL void signal_and_wait(ww::world_view world, verdict judge, ww::window_view<int> inbox,
                                            ww::signal_array_view counters) {
  const auto block = ww::this_block();
  const int right = (world.rank() + 1) % world.size();
  KERNEL_OK(ww::put_value(block, world, inbox.remote(right), 42));
  KERNEL_OK(ww::signal_add(block, world, world.rank(), counters[1], 2));
  KERNEL_OK(ww::signal_add(block, world, right, counters[1], std::uint64_t{1} << 40U));
  KERNEL_OK(ww::wait_until(block, world, counters[2], 1));
}

WW_SCENARIO("the host reads a counter and waits for it while a kernel is waiting", "[signal]", .ranks = {1, 2}) {
  constexpr std::uint64_t total = (std::uint64_t{1} << 40U) + 2;
  const auto inbox = world.allocate<int>(1);
  const auto counters = world.allocate_signals(3);
  const ww::stream other;
  judged_stream waiting(world);
  ww::signal_add(other, world, world.rank(), counters[2], 0);  // a GPU loads the kernel before the other runs
  world.synchronize(other);
  EXPECT_EQ(counters.value(1), 0U);
  EXPECT(counters.wait_until(1, 0, 0ms));
  meet();

  waiting.launch({}, signal_and_wait, inbox.view(), counters.view());
  EXPECT(counters.wait_until(1, total, for_ever));
  EXPECT_EQ(counters.value(1), total);
  EXPECT_EQ(counters.value(0), 0U);
  EXPECT_EQ(download(inbox), {42});
  const stopwatch since;
  EXPECT(!counters.wait_until(1, total + 1, 5ms));
  EXPECT(since.elapsed() >= 5ms);
  ww::signal_add(other, world, world.rank(), counters[2]);
  world.synchronize(other);
  waiting.run();
}

WW_SCENARIO("the host's wait refuses a counter that does not exist, and throws the world's failure",
            "[signal][failure]", .ranks = {2}, .own_world = true) {
  const auto counters = world.allocate_signals(2);
  attempt([&] { return counters.value(2); }).expect(ww::status::out_of_bounds, {"signals.value", "signal 2"});
  attempt([] { return ww::signal_array().wait_until(0, 0, 0s); }).expect(ww::status::invalid_argument, {"empty"});
  EXPECT_EQ(counters.value(1), 0U);
  meet();
  if (world.rank() == 1) world.abort();
  attempt([&] { return counters.wait_until(0, 1, for_ever); }).expect(ww::status::aborted, {"rank 1"});
  attempt([&] { return counters.value(0); }).expect(ww::status::aborted);
}

}  // namespace suite::host_reads

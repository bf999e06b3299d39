// Ranks that are absent, lost, or in another call.
#pragma once

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>
#include <vector>

#include "rig.hpp"

namespace mixtures {

WW_SCENARIO("a rank that never dispatches is named in the time-out", "[once]", .ranks = {2},
            .adjust = suite::impatient) {
  ww::moe_options chosen = odd_sizes(moe_layout::by_rank);
  chosen.blocks = 1;
  rig<> mine(world, world.all(), chosen);
  suite::meet();
  if (world.rank() == 0) {
    ww::dispatch(mine.stream, mine.view, {});
    suite::attempt([&] {
      mine.stream.synchronize();
    }).expect(ww::status::timeout, {"dispatch on rank 0", "for rank 1"});
  }
  suite::meet();
}

WW_SCENARIO("a lost rank ends the others' combine, and they carry on in a smaller world", "[once]", .ranks = {3},
            .own_processes = true) {
  ww::moe_options chosen = odd_sizes(moe_layout::by_expert);
  chosen.blocks = 2;
  rig<> mine(world, world.all(), chosen);
  const model step = mine.plan(1, routing::full);
  ww::dispatch(mine.stream, mine.view, mine.load(step));
  EXPECT_EQ(mine.dispatch_flaw(step), "");
  suite::meet();
  if (world.rank() == 1) suite::drop_out(SIGKILL);
  ww::combine(mine.stream, mine.view, mine.view.results(), mine.out.data());
  suite::attempt([&] { world.synchronize(mine.stream); }).expect(ww::status::peer_lost, {"rank 1"});
  ww::world rest = suite::shrunk(world);
  rig<> next(rest, rest.all(), chosen);
  EXPECT_EQ(next.layer_flaw(next.plan(2)), "");
  suite::meet();
}

WW_SCENARIO("a rank that has left is named long before the time-out", "[once]", .ranks = {2}, .own_world = true) {
  rig<> mine(world, world.all(), odd_sizes(moe_layout::packed));
  if (world.rank() == 1) {
    const ww::world ended = std::move(world);
  } else {
    ww::dispatch(mine.stream, mine.view, {});
    suite::attempt([&] { mine.stream.synchronize(); }).expect(ww::status::peer_lost, {"rank 1"});
  }
  suite::meet();
}

WW_SCENARIO("a lost gateway ends the dispatch on its own host and on the other", "[once]", .ranks = {3},
            .own_processes = true) {
  const ww::team team = team_on_hosts(world, {0, 0, 1});
  rig<> mine(world, team, odd_sizes(moe_layout::packed));
  suite::meet();
  if (world.rank() == 0) suite::drop_out(SIGKILL);
  ww::dispatch(mine.stream, mine.view, {});
  suite::attempt([&] { world.synchronize(mine.stream); }).expect(ww::status::peer_lost, {"rank 0"});
  suite::meet();
}

WW_SCENARIO("hosts in different calls get a mismatch, though neither reads the other's signal", "[once]", .ranks = {2},
            .own_world = true) {
  const ww::team team = team_on_hosts(world, {0, 1});
  rig<> mine(world, team, odd_sizes(moe_layout::packed));
  EXPECT_EQ(mine.layer_flaw(mine.plan(1)), "");
  suite::meet();
  if (world.rank() == 0) ww::combine(mine.stream, mine.view, mine.view.results(), mine.out.data());
  if (world.rank() == 1) ww::dispatch(mine.stream, mine.view, {});
  suite::attempt([&] {
    world.synchronize(mine.stream);
  }).expect(ww::status::mismatch, {"rank 0 called combine(call 3 of its moe)", "rank 1 called dispatch"});
  suite::meet();
}

WW_SCENARIO("a late rank's combine does not succeed on the results of a rank that has given up", "[once]", .ranks = {2},
            .adjust = suite::direct_route) {
  rig<> mine(world, world.all(), odd_sizes(moe_layout::packed));
  const model step = mine.plan(1, routing::full);
  ww::dispatch(mine.stream, mine.view, mine.load(step));
  EXPECT_EQ(mine.dispatch_flaw(step), "");
  ww::combine_send(mine.stream, mine.view, mine.answer(step, true));
  world.synchronize(mine.stream);
  suite::meet();
  if (world.rank() == 1) suite::meet();
  ww::combine_receive(mine.stream, mine.view, mine.out.data());
  if (world.rank() == 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));  // it has then most likely summed, and waits
    world.abort();
  }
  suite::attempt([&] { mine.stream.synchronize(); }).expect(ww::status::aborted, {"abort"});
  if (world.rank() == 0) suite::meet();
  suite::meet();
}

inline bool has_memory(pid_t process) { return !ww::detail::read_file(suite::text("/proc/%d/maps", process)).empty(); }

/// A world's end waits for the other ranks' goodbyes for no longer than the peer time-out.
inline void short_goodbye(suite::setup& made, int /*rank*/) {
  made.options.direct = true;
  made.options.peer_timeout = suite::moment();
}

WW_SCENARIO("ranks that end or exit after a dispatch stay until a late rank has received it, and no longer",
            "[once][long]", .ranks = {3}, .own_processes = true, .adjust = short_goodbye) {
  const std::vector<pid_t> processes = suite::gather(::getpid());
  rig<> mine(world, world.all(), odd_sizes(moe_layout::packed));
  const model step = mine.plan(1, routing::full);
  ww::dispatch_send(mine.stream, mine.view, mine.load(step));
  if (world.rank() == 2) {
    std::this_thread::sleep_for(suite::moment() * 3 / 2);
    EXPECT(has_memory(processes[0]) && has_memory(processes[1]));
  }
  ww::dispatch_receive(mine.stream, mine.view);
  EXPECT_EQ(mine.dispatch_flaw(step), "");
  if (world.rank() == 0) {
    {
      const ww::world ended = std::move(world);
    }
    suite::drop_out(SIGKILL);
  }
  if (world.rank() == 1) suite::drop_out(0);
  for (int polls = 0; polls < 1000 && (has_memory(processes[0]) || has_memory(processes[1])); ++polls) {
    std::this_thread::sleep_for(suite::moment() / 100);
  }
  EXPECT(!has_memory(processes[0]) && !has_memory(processes[1]));
  world.check();
}

WW_SCENARIO("the end of a world waits for a dispatch that has yet to start", "[once][long]", .ranks = {2},
            .adjust = short_goodbye) {
  rig<> mine(world, world.all(), odd_sizes(moe_layout::packed));
  const ww::signal_array gate = world.allocate_signals(1);
  const model step = mine.plan(1, routing::full);
  const ww::moe_batch tokens = mine.load(step);
  if (world.rank() == 0) {
    ww::wait_until(mine.stream, world.view(), gate[0], 1);
  } else {
    std::this_thread::sleep_for(suite::moment() * 3 / 2);
    ww::signal_add(mine.stream, world.view(), 0, gate[0]);
  }
  ww::dispatch(mine.stream, mine.view, tokens);
  if (world.rank() == 0) {
    {
      const ww::world ended = std::move(world);
    }
    EXPECT(suite::download(mine.view.received().counts, 1)[0] != 0);
  } else {
    EXPECT_EQ(mine.dispatch_flaw(step), "");
  }
  suite::meet();
}

WW_SCENARIO("a receive that comes after its peer's end has timed out is refused, and touches no row", "[once]",
            .ranks = {2}, .adjust = suite::impatient) {
  rig<> mine(world, world.all(), odd_sizes(moe_layout::packed));
  ww::dispatch_send(mine.stream, mine.view, mine.load(mine.plan(1, routing::full)));
  world.synchronize(mine.stream);
  if (mine.hosts()[0] != mine.hosts()[1]) suite::skip("the ranks do not map each other");
  if (world.rank() == 0) {
    {
      const ww::world ended = std::move(world);
    }
    suite::meet();
  } else {
    suite::meet();
    suite::attempt([&] {
      (void)world.allocate_signals(1);
    }).expect(ww::status::timeout, {"waiting for rank 1 to receive"});
    ww::dispatch_receive(mine.stream, mine.view);
    suite::attempt([&] { mine.stream.synchronize(); }).expect(ww::status::timeout, {"the end of the world on rank 0"});
    EXPECT_EQ(suite::download(mine.view.received().counts, 1)[0], 0);
  }
  suite::meet();
}

WW_SCENARIO("ranks that all end with no receive do not wait for each other", "[once]", .ranks = {2},
            .adjust = suite::direct_route) {
  rig<> mine(world, world.all(), odd_sizes(moe_layout::packed));
  ww::dispatch_send(mine.stream, mine.view, {});
  world.synchronize(mine.stream);
  const auto began = std::chrono::steady_clock::now();
  {
    const ww::world ended = std::move(world);
  }
  EXPECT(std::chrono::steady_clock::now() - began < 10 * suite::moment());  // half of the time-out
  suite::meet();
}

}  // namespace mixtures

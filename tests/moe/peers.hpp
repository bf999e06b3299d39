// Ranks that are absent, lost, or in another call.
#pragma once

#include <chrono>
#include <csignal>
#include <thread>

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

}  // namespace mixtures

// Routes that are confused, refilled or destroyed.
#pragma once

#include <array>
#include <cstddef>
#include <set>
#include <vector>

#include "rig.hpp"

namespace mixtures {

WW_SCENARIO("ranks that follow the routes of different dispatches get a mismatch", "[failure]", .ranks = {2}) {
  for (const bool same_moe : {true, false}) {  // two that run in step number their calls alike
    suite::with_world([&](ww::world& again) {
      rig<> mine(again, again.all(), odd_sizes(moe_layout::packed));
      const rig<> other(again, again.all(), odd_sizes(moe_layout::packed));
      const ww::moe_route routes[] = {ww::moe_route(mine.exchange), ww::moe_route(mine.exchange)};
      const ww::moe_batch tokens = mine.load(mine.plan(1));
      ww::dispatch(mine.stream, mine.view, tokens, routes[0]);
      ww::dispatch(mine.stream, same_moe ? mine.view : other.view, tokens, routes[1]);
      again.synchronize(mine.stream);
      suite::meet();
      ww::combine(mine.stream, mine.view, routes[again.rank()], mine.view.results(), mine.out.data());
      suite::attempt([&] { again.synchronize(mine.stream); }).expect(ww::status::mismatch, {"route"});
      suite::meet();
    });
  }
}

WW_SCENARIO("a route that is refilled between a combine's halves is refused, and nothing is written", "[failure]",
            .ranks = {1}, .own_world = true) {
  rig<> mine(world, world.all(), odd_sizes(moe_layout::packed));
  const rig<> other(world, world.all(), odd_sizes(moe_layout::packed));
  const ww::moe_route route(mine.exchange);
  const model step = mine.plan(1, routing::full);
  const ww::moe_batch all = mine.load(step);
  ww::moe_batch few = all;
  few.count = 2;
  const ww::bfloat16* results = mine.answer(step, true);
  const std::vector<ww::bfloat16> before = suite::download(mine.out);
  ww::dispatch(mine.stream, mine.view, few, route);
  ww::combine_send(mine.stream, mine.view, route, results);
  ww::dispatch(mine.stream, other.view, all, route);
  ww::combine_receive(mine.stream, mine.view, mine.out.data());
  suite::attempt([&] { world.synchronize(mine.stream); }).expect(invalid, {"another dispatch has filled the route"});
  EXPECT(suite::download(mine.out) == before);
}

inline const std::byte* memory_of(const ww::detail::mixture::stream_route& route) {
  return ww::detail::access::handle(route.view).data;
}

WW_SCENARIO("a destroyed route's view never reaches the route that has its memory", "[failure]", .ranks = {1}) {
  for (const bool between_halves : {false, true}) {
    suite::with_world([&](ww::world& alone) {
      rig<> mine(alone, alone.all(), odd_sizes(moe_layout::packed));
      const rig<> other(alone, alone.all(), odd_sizes(moe_layout::packed));
      const ww::moe_batch tokens = mine.load(mine.plan(1));
      ww::moe_route route(mine.exchange);
      const ww::moe_route_view stale = route;
      if (between_halves) ww::dispatch_send(mine.stream, mine.view, tokens, route);
      alone.synchronize(mine.stream);
      route = {};
      const ww::moe_route later(mine.exchange);
      EXPECT(memory_of(later) == memory_of(stale));
      ww::dispatch(mine.stream, other.view, tokens, later);
      if (between_halves) ww::dispatch_receive(mine.stream, mine.view);
      if (!between_halves) ww::dispatch(mine.stream, mine.view, tokens, stale);
      suite::attempt([&] { alone.synchronize(mine.stream); }).expect(invalid, {"moe_route has been destroyed"});
    });
  }
}

WW_SCENARIO("a new route is empty, though its memory holds a destroyed one's routing", "[failure]", .ranks = {1},
            .own_world = true) {
  rig<> mine(world, world.all(), odd_sizes(moe_layout::packed));
  ww::moe_route route(mine.exchange);
  const ww::moe_route_view stale = route;
  ww::dispatch(mine.stream, mine.view, mine.load(mine.plan(1)), route);
  world.synchronize(mine.stream);
  route = {};
  route = ww::moe_route(mine.exchange);
  EXPECT(memory_of(route) == memory_of(stale));
  ww::combine(mine.stream, mine.view, route, mine.view.results(), mine.out.data());
  suite::attempt([&] { world.synchronize(mine.stream); }).expect(invalid, {"no dispatch has filled the route"});
}

WW_SCENARIO("a loop that makes routes reuses their memory while other work runs", "[once]", .ranks = {1}) {
  const ww::team team = team_on_hosts(world, {0});  // which has no spare memory
  rig<> mine(world, team, odd_sizes(moe_layout::packed));
  const model step = mine.plan(1, routing::full);
  const ww::moe_batch tokens = mine.load(step);
  const ww::bfloat16* results = mine.answer(step, true);
  const ww::signal_array gate = world.allocate_signals(1);
  const ww::stream busy;
  ww::wait_until(busy, world.view(), gate[0], 1);
  std::set<const std::byte*> used;
  std::array<ww::detail::platform::event, 2> steps;  // the host is at most so many ahead
  for (size_t turn = 0; turn < 20; ++turn) {
    ww::detail::platform::event& ended = steps.at(turn % steps.size());
    ended.synchronize();
    const ww::moe_route route(mine.exchange);
    used.insert(memory_of(route));
    ww::dispatch(mine.stream, mine.view, tokens, route);
    ww::combine(mine.stream, mine.view, route, results, mine.out.data());
    ended.record(mine.stream);
  }
  ww::signal_add(mine.stream, world.view(), 0, gate[0]);
  busy.synchronize();
  EXPECT(used.size() <= steps.size());
  EXPECT_EQ(mine.combine_flaw(step), "");
}

WW_SCENARIO("a destroyed route that a kernel may be using is not reused while one runs", "[once]", .ranks = {1}) {
  const ww::team team = team_on_hosts(world, {0});  // which has no spare memory
  rig<> mine(world, team, odd_sizes(moe_layout::packed));
  const ww::signal_array gate = world.allocate_signals(1);
  std::array routes{ww::moe_route(mine.exchange), ww::moe_route(mine.exchange)};
  const std::set used{memory_of(routes[0].view()), memory_of(routes[1])};
  ww::dispatch_send(mine.stream, mine.view, {}, routes[1]);  // its receive could be in the kernel
  world.synchronize(mine.stream);
  const ww::stream busy;
  ww::wait_until(busy, world.view(), gate[0], 1);
  routes = {};
  EXPECT(!used.contains(memory_of(ww::moe_route(mine.exchange))));
  ww::signal_add(mine.stream, world.view(), 0, gate[0]);
  ww::dispatch_receive(mine.stream, mine.view);
  busy.synchronize();
}

WW_SCENARIO("a destroyed route keeps its memory for a receive or a replay that is still queued", "[once]",
            .ranks = {1}) {
  for (const bool in_graph : {false, true}) {
    const ww::team team = team_on_hosts(world, {0});  // which has no spare memory
    rig<> mine(world, team, odd_sizes(moe_layout::packed));
    const rig<> other(world, team, odd_sizes(moe_layout::packed));
    const model step = mine.plan(1, routing::full);
    const ww::moe_batch tokens = mine.load(step);
    const ww::bfloat16* results = mine.answer(step, true);
    const ww::signal_array gate = world.allocate_signals(1);
    ww::moe_route route(mine.exchange);
    ww::dispatch(mine.stream, mine.view, tokens, route);
    ww::detail::platform::graph replay;
    if (in_graph) {
      replay = ww::detail::platform::capture(
          mine.stream, [&] { ww::combine(mine.stream, mine.view, route, results, mine.out.data()); });
    } else {
      ww::combine_send(mine.stream, mine.view, route, results);
    }
    world.synchronize(mine.stream);
    ww::wait_until(mine.stream, world.view(), gate[0], 1);
    in_graph ? replay.launch(mine.stream) : ww::combine_receive(mine.stream, mine.view, mine.out.data());
    route = {};
    const ww::moe_route next(other.exchange);
    ww::dispatch(other.stream, other.view, {}, next);
    ww::signal_add(other.stream, world.view(), 0, gate[0]);
    EXPECT_EQ(mine.combine_flaw(step), "");
  }
}

}  // namespace mixtures

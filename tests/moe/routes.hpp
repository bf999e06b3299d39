// Routes that are confused, refilled or destroyed.
#pragma once

#include <chrono>
#include <thread>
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

/// Makes routes until one has the memory of `old`, which is free once the library has seen its kernels end.
inline bool reuse_memory(const ww::moe<ww::bfloat16>& exchange, const ww::moe_route_view& old,
                         std::vector<ww::moe_route>& kept) {
  const auto memory_of = [](const ww::moe_route_view& route) { return ww::detail::access::handle(route).data; };
  for (int tries = 0; tries < 100; ++tries) {
    ww::detail::platform::finish_retiring();
    if (memory_of(kept.emplace_back(exchange)) == memory_of(old)) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(tries));
  }
  return false;
}

WW_SCENARIO("a destroyed route's view never reaches the route that has its memory", "[failure]", .ranks = {1}) {
  for (const bool between_halves : {false, true}) {
    suite::with_world([&](ww::world& alone) {
      rig<> mine(alone, alone.all(), odd_sizes(moe_layout::packed));
      const ww::moe_batch tokens = mine.load(mine.plan(1));
      ww::moe_route route(mine.exchange);
      const ww::moe_route_view stale = route;
      if (between_halves) ww::dispatch_send(mine.stream, mine.view, tokens, route);
      alone.synchronize(mine.stream);
      route = {};
      std::vector<ww::moe_route> later;
      EXPECT(reuse_memory(mine.exchange, stale, later));
      if (between_halves) ww::dispatch_receive(mine.stream, mine.view);
      if (!between_halves) ww::dispatch(mine.stream, mine.view, tokens, stale);
      suite::attempt([&] { alone.synchronize(mine.stream); }).expect(invalid, {"moe_route has been destroyed"});
    });
  }
}

}  // namespace mixtures

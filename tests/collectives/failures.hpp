// Ranks that disagree, bad arguments, and a rank that never comes.
#pragma once

#include <chrono>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "trials.hpp"

namespace trials {

using misuse = std::function<void(ww::stream&, ww::team_view, std::uint8_t* data, bool odd)>;

/// Runs `call` in a new world, where the last rank is the odd one. A barrier follows, since a collective that fails
/// may succeed on some ranks.
inline void expect_failure(const ww::detail::team_tuning& shape, const misuse& call, ww::status wanted,
                           std::initializer_list<std::string_view> words, suite::place where = suite::place()) {
  suite::with_world([&](ww::world& world) {
    const shaped_team made(world, shape);
    const ww::buffer<std::uint8_t> data(4 << 20);
    ww::stream stream;
    suite::meet();
    call(stream, made.team, data.data(), world.rank() == world.size() - 1);
    ww::barrier(stream, made.team);
    suite::attempt([&] { world.synchronize(stream); }).expect(wanted, words, where);
    suite::meet();
  });
}

WW_SCENARIO("ranks that disagree get a mismatch that names both sides", "[failure]", .ranks = {3}) {
  constexpr ww::status mismatch = ww::status::mismatch;
  const std::vector<ww::detail::team_tuning> flat_and_deep{{}, {.hosts = {0, 0, 1}}};
  for (const ww::detail::team_tuning& shape : flat_and_deep) {
    expect_failure(shape,
                   [](auto& on, auto team, auto* data, bool odd) {
                     all_reduce(on, team, data, data, odd ? 1 << 20 : 0, ww::sum{});
                   },
                   mismatch, {"rank 2 called all_reduce(count 1048576, type uint8, op sum)", "count 0,"});
    expect_failure(shape, [](auto& on, auto team, auto* data, bool odd) { broadcast(on, team, data, 5, odd ? 2 : 0); },
                   mismatch, {"rank 2 called broadcast(count 5, type uint8, root 2)", "root 0"});
    expect_failure(shape,
                   [](auto& on, auto team, auto* data, bool odd) { gather(on, team, data, data + 99, 5, odd ? 0 : 2); },
                   mismatch, {"rank 2 called gather(count 5, type uint8, root 0)", "root 2"});
    expect_failure(shape,
                   [](auto& on, auto team, auto* data, bool odd) {
                     odd ? all_to_all(on, team, data, data, 100'000) : reduce(on, team, data, data, 7, ww::sum{}, 0);
                   },
                   mismatch, {"rank 2 called all_to_all(count 100000", "reduce(count 7"});
  }
  expect_failure({},
                 [](auto& on, auto team, auto* data, bool odd) {
                   auto* numbers = reinterpret_cast<float*>(data);
                   auto* integers = reinterpret_cast<std::int32_t*>(data);
                   odd ? broadcast(on, team, numbers, 5, 0) : broadcast(on, team, integers, 5, 0);
                 },
                 mismatch, {"type float32", "type int32"});
  expect_failure({},
                 [](auto& on, auto team, auto* data, bool odd) {
                   odd ? all_reduce(on, team, data, data, 5, ww::maximum{})
                       : all_reduce(on, team, data, data, 5, ww::sum{});
                 },
                 mismatch, {"op maximum", "op sum"});
  expect_failure({.hosts = {0, 0, 1}},
                 [](auto& on, auto team, auto* data, bool odd) {
                   if (odd) send(on, team, data, 5, 1);
                   if (team.rank() == 1) recv(on, team, data, 6, 2);
                 },
                 mismatch, {"rank 1 called recv(count 6, type uint8, from 2)", "rank 2 called send/recv(count 5"});
}

WW_SCENARIO("a long send shows its signature to a short receive at once", "[failure]", .ranks = {2}) {
  expect_failure({.long_wait = std::chrono::hours(1)},
                 [](auto& on, auto team, auto* data, bool odd) {
                   odd ? recv(on, team, data, 5, 0) : send_recv(on, team, data, data + 200'000, 200'000, 1, 1);
                 },
                 ww::status::mismatch, {"rank 1 called recv(count 5", "rank 0 called send/recv(count 200000"});
}

WW_SCENARIO("a collective's bad argument is named", "[failure]", .ranks = {2}) {
  constexpr ww::status invalid = ww::status::invalid_argument;
  expect_failure({}, [](auto& on, auto team, auto* data, bool) { all_reduce(on, team, data, data + 1, 9, ww::sum{}); },
                 invalid, {"all_reduce", "overlap"});
  expect_failure({}, [](auto& on, auto team, auto* data, bool) { all_gather(on, team, data, data, 9); }, invalid,
                 {"all_gather on rank 1", "overlap"});
  expect_failure({}, [](auto& on, auto team, auto* data, bool) { gather(on, team, data, data, 9, 1); }, invalid,
                 {"gather on rank 1", "overlap"});
  expect_failure({}, [](auto& on, auto team, auto* data, bool) { scatter(on, team, data, data + 17, 9, 0); }, invalid,
                 {"scatter on rank 0", "overlap"});
  expect_failure({}, [](auto& on, auto team, auto* data, bool) { broadcast(on, team, data, 9, -3); }, invalid,
                 {"rank -3", "team of 2"});
  expect_failure({}, [](auto& on, auto team, auto* data, bool) { all_to_all(on, team, data, nullptr, 9); }, invalid,
                 {"null"});
  expect_failure({}, [](auto& on, auto team, auto* data, bool) { all_to_all(on, team, data, data, SIZE_MAX / 2 + 1); },
                 invalid, {"overflows"});
  expect_failure({}, [](auto& on, auto team, auto* data, bool) { send(on, team, data, 1, team.rank()); }, invalid,
                 {"itself"});
  expect_failure({}, [](auto& on, auto team, auto*, bool) { barrier(on, team.channel(64)); }, invalid, {"channel 64"});
  suite::attempt([&] { return shaped_team(world, {.scratch_bytes = 1000}); }).expect(invalid, {"TEAM_SCRATCH"});
  suite::attempt([] { ww::barrier(ww::stream(), ww::team_view()); }).expect(invalid, {"empty"});
}

WW_SCENARIO("a time-out names the collective and the rank that did not come", "[failure][once]", .ranks = {2},
            .adjust = suite::impatient) {
  const ww::buffer<float> data(3);
  ww::stream stream;
  if (world.rank() == 0) {
    ww::all_reduce(stream, world.all(), data.data(), data.data(), 3, ww::sum{});
    suite::attempt([&] { stream.synchronize(); }).expect(ww::status::timeout, {"from rank 1", "all_reduce(count 3"});
  }
  suite::meet();
}

}  // namespace trials

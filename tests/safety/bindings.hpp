// What a binding for another language uses: operators and time limits chosen at run time, and its own reasons to abort.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "arithmetic.hpp"

namespace safety {

template <class Op>
void expect_held_operator(ww::world& world, const ww::team& team) {
  const auto value = [](int rank, std::size_t at) { return (static_cast<int>(at) * (7 - (5 * rank))) + rank - 90; };
  std::vector<int> mine;
  std::vector<int> wanted;
  for (std::size_t at = 0; at < 150; ++at) {
    mine.push_back(value(world.rank(), at));
    wanted.push_back(Op{}(Op{}(value(0, at), value(1, at)), value(2, at)));
  }
  const auto data = upload(mine);
  ww::stream stream;
  ww::all_reduce(stream, team, data.data(), data.data(), data.size(), ww::any_operator<int>(Op{}));
  world.synchronize(stream);
  EXPECT_EQ(download(data), wanted);
}

template <class... Ops>
void expect_held_operators(ww::world& world, const ww::team& team) {
  (expect_held_operator<Ops>(world, team), ...);
}

WW_SCENARIO("an any_operator reduces as the operator that it holds", "[bindings]", .ranks = {3}) {
  for_each_team(world, [&](const ww::team& team) {
    expect_held_operators<ww::sum, ww::product, ww::minimum, ww::maximum, ww::bit_and, ww::bit_or, ww::bit_xor>(world,
                                                                                                                team);
  });
}

WW_SCENARIO("an any_operator matches the operator that it holds, and no other", "[bindings]", .ranks = {2},
            .own_world = true) {
  const auto data = upload(std::vector<int>{1, 2});
  const ww::stream stream;
  const auto meet_sum_with = [&](ww::any_operator<int> held) {
    if (world.rank() == 0) ww::all_reduce(stream, world.all(), data.data(), data.data(), 2, ww::sum{});
    if (world.rank() == 1) ww::all_reduce(stream, world.all(), data.data(), data.data(), 2, held);
    world.synchronize(stream);
  };
  meet_sum_with(ww::any_operator<int>(ww::sum{}));
  EXPECT_EQ(download(data), (std::vector<int>{2, 4}));
  meet();
  attempt([&] {
    meet_sum_with(ww::any_operator<int>(ww::bit_or{}));
  }).expect(ww::status::mismatch, {"op sum", "op bit_or"});
}

WW_SCENARIO("set_timeout limits the next collective, and the error quotes it", "[bindings]", .ranks = {2},
            .own_world = true) {
  const ww::stream stream;
  attempt([&] { world.set_timeout({}); }).expect(invalid, {"set_timeout", "positive"});
  meet();
  if (world.rank() == 0) {
    world.set_timeout(std::chrono::milliseconds(125));
    ww::barrier(stream, world.all());
    attempt([&] { stream.synchronize(); }).expect(ww::status::timeout, {"after 0.125 s", "rank 1"});
  }
  meet();
}

WW_SCENARIO("every rank learns the reason for an abort", "[bindings]", .ranks = {2}, .own_world = true) {
  const ww::stream stream;
  meet();
  if (world.rank() == 1) world.abort("the disk is full");
  attempt([&] {
    // If both entered the barrier, it could end before rank 0 has heard of the abort.
    if (world.rank() == 0) ww::barrier(stream, world.all());
    world.synchronize(stream);
  }).expect(ww::status::aborted, {"rank 1 called abort(): the disk is full"});
}

}  // namespace safety

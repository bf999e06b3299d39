// Ranks that disagree with nothing in flight to show it, and ranks that only look as if they did.
#pragma once

#include <chrono>
#include <thread>

#include "failures.hpp"

namespace trials {

inline constexpr std::size_t long_count = 3 << 20;  // every stripe has a piece, and the sender waits for a notice
inline constexpr std::chrono::milliseconds soon{8};

WW_SCENARIO("calls that wait for each other get a mismatch that names both sides", "[failure]", .ranks = {2}) {
  constexpr ww::status mismatch = ww::status::mismatch;
  expect_failure({}, [](auto& on, auto team, auto* data, bool) { recv(on, team, data, 5, 1 - team.rank()); }, mismatch,
                 {"rank 0 called recv(count 5, type uint8, from 1)", "rank 1 called recv(count 5, type uint8, from 0)",
                  "neither call can end"});
  const ww::detail::team_tuning shape{.long_wait = soon};
  expect_failure(
      shape,
      [](auto& on, auto team, auto* data, bool) { send(on, team.channel(3), data, long_count, 1 - team.rank()); },
      mismatch, {"channel 3", "called send(count 3145728, type uint8, to 1)", "to 0)"});
  expect_failure(shape,
                 [](auto& on, auto team, auto* data, bool odd) {
                   odd ? send(on, team, data, long_count, 0) : broadcast(on, team, data, long_count, 0);
                 },
                 mismatch, {"rank 0 called broadcast(count 3145728", "rank 1 called send"});
  expect_failure(shape,
                 [](auto& on, auto team, auto* data, bool odd) {
                   odd ? recv(on, team, data, 5, 0) : broadcast(on, team, data, long_count, 0);
                 },
                 mismatch, {"rank 0 called broadcast(count 3145728", "rank 1 called recv(count 5"});
  expect_failure(shape,
                 [](auto& on, auto team, auto* data, bool odd) {
                   if (odd) recv(on, team, data, 5, 0);
                   odd ? recv(on, team, data, 5, 0) : send_recv(on, team, data, data + 5, 5, 1, 1);
                 },
                 mismatch, {"called send_recv(count 5, type uint8, to 1, from 1)", "rank 1 called recv("});
}

WW_SCENARIO("a longer circle of waits is a mismatch too, whichever blocks wait", "[failure]", .ranks = {5}) {
  constexpr ww::status mismatch = ww::status::mismatch;
  const ww::detail::team_tuning hosts{.hosts = {0, 0, 1, 1, 1}, .long_wait = soon};  // rank 4 has no link to 0 or 1
  expect_failure(hosts,
                 [](auto& on, auto team, auto* data, bool) { send(on, team, data, long_count, (team.rank() + 1) % 5); },
                 mismatch, {"called send(count 3145728", "neither call can end"});
  // Rank 4 has two blocks. The one that owns the stripe on which the others wait for it has nothing to do.
  expect_failure(hosts,
                 [](auto& on, auto team, auto* data, bool odd) {
                   odd ? recv(on, team, data, 100'000, 1) : all_reduce(on, team, data, data, 5, ww::sum{});
                 },
                 mismatch, {"rank 4 called recv(count 100000, type uint8, from 1)", "called all_reduce(count 5"});
  // Three of them wait until they can either send or receive.
  expect_failure(hosts,
                 [](auto& on, auto team, auto* data, bool) {
                   const int left = (team.rank() + 4) % 5;
                   if (team.rank() == 0 || team.rank() == 4) return recv(on, team, data, 5, left);
                   send_recv(on, team, data, data + (1 << 20), 1 << 20, (team.rank() + 2) % 5, left);
                 },
                 mismatch, {"neither call can end"});
}

WW_SCENARIO("a chain of waits that ends at a late rank is no mismatch", "[order]", .ranks = {5}) {
  const shaped_team made(world, {.hosts = {0, 0, 1, 1, 1}, .long_wait = std::chrono::milliseconds(0)});
  constexpr std::size_t count = 200'000;
  const int me = world.rank();
  const auto data = suite::upload(std::vector<std::uint8_t>(count, static_cast<std::uint8_t>(me)));
  ww::stream stream;
  for (int late = 0; late < 5; late += 2) {  // its data goes round the others but one, which waits in the barrier
    const int place = (me + 5 - late) % 5;
    if (place == 0) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    if (place > 0 && place < 4) recv(stream, made.team, data.data(), count, (me + 4) % 5);
    if (place < 3) send(stream, made.team, data.data(), count, (me + 1) % 5);
    ww::barrier(stream, made.team);
    world.synchronize(stream);
  }
  EXPECT_EQ(suite::download(data), std::vector<std::uint8_t>(count, 0));
}

WW_SCENARIO("comparing notes in every wait finds no fault where there is none", "[order]", .ranks = {3}) {
  for (ww::detail::team_tuning shape : shapes(world.size())) {
    shape.long_wait = std::chrono::milliseconds(0);
    shaped_team made(world, shape);
    std::vector<trial> list = every_kind(world.size(), {1, 40'009, 140'009}, suite::seed());
    for (std::size_t i = 0; i < list.size(); i += 2) list[i].slow_rank = static_cast<int>(i % 3);
    batch<bytes>(made.team, list, {.on_stream = world.rank() != 0, .order = made.order}).run(world);
    world.release(std::move(made.team));
  }
}

}  // namespace trials

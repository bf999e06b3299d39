// Which end copies a message within a host.
#pragma once

#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "kit.hpp"

namespace suite::queue {

/// (all) Skips the scenario unless rank 0 can share the copying with rank 1.
inline std::shared_ptr<ww::detail::queue::driver> make_sharing_driver(ww::world& world) {
  auto driver = ww::detail::queue::make_driver(world.all(), {.receive_bytes = 1 << 20});
  const ww::detail::queue::transport& routes = driver->checked().routes();
  if (gather(routes.process_of(0).pid != 0 && routes.pool_of(1).on_host ? 1 : 0)[1] == 0) {
    driver->disown();
    skip("rank 1 cannot read the memory of rank 0, or has its pool in device memory");
  }
  return driver;
}

WW_SCENARIO("a sender that waits idly shares the copying of a long message, whether it polls or sleeps", "[once]",
            .own_processes = true) {
  constexpr std::size_t size = 3'000'001;
  const auto driver = make_sharing_driver(world);
  ww::detail::queue::engine& engine = driver->checked();
  const ww::stream stream;
  for (const auto& [delay, tries] : {std::pair{0ms, 2000U}, std::pair{20ms, 50U}}) {
    int shared = 0;
    for (std::uint64_t tag = 0; tag < tries && shared < 3; ++tag) {
      bytes data = world.rank() == 0 ? pattern(0, tag, size) : bytes(size);
      meet();
      if (world.rank() == 1) std::this_thread::sleep_for(delay);
      const auto started = world.rank() == 0
                               ? engine.send(stream, 1, tag, data.data(), size)
                               : engine.receive(stream, driver->probe({}, {}, ww::never).value(), data.data());
      driver->record_activity();
      while (delay == 0ms && !driver->test(*started)) continue;  // which never sleeps
      driver->wait(*started);
      EXPECT(data == pattern(0, tag, size));
      const std::size_t own = world.rank() == 0 ? static_cast<ww::detail::queue::outgoing&>(*started).cleared : 0;
      shared += gather(own != 0 && own != size ? 1 : 0)[0];
    }
    EXPECT_EQ(shared, 3);
  }
  driver->disown();
}

WW_SCENARIO("a receiver that has other copies to make leaves its turn to an idle sender", "[once]",
            .own_processes = true) {
  constexpr std::size_t size = 1 << 20;
  const auto driver = make_sharing_driver(world);
  const ww::detail::queue::transport& routes = driver->checked().routes();
  const ww::stream stream;
  if (world.rank() == 0) {
    EXPECT(driver->probe({}, {}, ww::never).has_value());
  } else {
    ww::detail::queue::incoming message;
    message.bytes = size;
    message.may_pull = true;
    message.senders_turn = false;
    message.source.where.process = &routes.process_of(0);
    const auto pulls = [&](bool has_copies) { return plan_piece(routes, message, {0, size, has_copies}).is_pulled; };
    bool yields_its_turn = false;
    for (int tries = 0; tries < 1000 && !yields_its_turn; ++tries, std::this_thread::sleep_for(1ms))
      yields_its_turn = !pulls(true);
    EXPECT(yields_its_turn && pulls(false));
    driver->checked().send(stream, 0, 0, nullptr, 0);
  }
  meet();
  driver->disown();
}

WW_SCENARIO("a lone message of 16 KiB leaves at once, unless its peer can copy it from a window", "[once]",
            .own_processes = true) {
  constexpr std::size_t size = 16 << 10;
  const ww::window<std::byte> shared = world.allocate<std::byte>(size, {ww::placement::host});
  const std::vector<std::byte> plain(size);
  const ww::stream stream;
  const std::byte* const in_window = shared.data();
  using trial = std::pair<const std::byte*, std::size_t>;  // only the larger budget has landing zones
  for (const auto& [data, budget] : {trial{plain.data(), 1 << 20}, {plain.data(), 4 << 20}, {in_window, 4 << 20}}) {
    const auto driver = ww::detail::queue::make_driver(world.all(), {.receive_bytes = budget});
    ww::detail::queue::engine& engine = driver->checked();
    const auto started = engine.send(stream, right_of(world), 0, data, size);
    EXPECT_EQ(started != nullptr, data == in_window && engine.routes().shares_memory(right_of(world)));
    if (started) driver->wait(*started);
    meet();
    driver->disown();
  }
}

}  // namespace suite::queue

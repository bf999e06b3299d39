// A scenario of the conformance program that counts messages. It needs the model of a NIC.
#pragma once

#include <chrono>
#include <cstdlib>
#include <string_view>
#include <thread>

#include "support/script.hpp"

namespace suite {

// While the target's proxy is paused, nothing can come back from it. Whatever the sender posts meanwhile has
// therefore waited for no round trip. With neither CQ data nor ordering the signal must wait, which shows that the
// count can tell.
WW_SCENARIO("with CQ data or ordering, a put_signal is one write and one frame, and awaits no reply", "[round_trips]",
            .own_world = true) {
  const char* profile = std::getenv("WW_TEST_NIC");
  if (profile == nullptr) skip("it is for the model of a NIC");
  const std::string_view name = profile;
  const bool at_once = !name.starts_with("cxi") && (!name.starts_with("uet") || name.ends_with("-cq"));
  constexpr std::size_t bytes = 30000;  // too long for a frame, and short enough for one write
  const auto inbox = world.allocate<byte>(bytes);
  const auto arrived = world.allocate_signals(1);
  const auto source = upload(std::vector<byte>(bytes, 0x5a));
  ww::stream stream;

  const auto before = ww::detail::counters(world);
  const auto acks = [&] { return ww::detail::counters(world).acks_sent - before.acks_sent; };
  // With several rails the sender keeps the write until it is acknowledged.
  const unsigned acks_due = world.rank() == 1 && world.statistics().rails.size() > 1 ? 1 : 0;
  const auto frames = [&] { return ww::detail::counters(world).frames_sent - before.frames_sent; };
  const auto writes = [&] { return ww::detail::counters(world).writes_posted - before.writes_posted; };
  if (world.rank() == 0) {
    meet();
    ww::put_signal(stream, world.view(), inbox.remote(1, 0), source.data(), bytes, arrived[0]);
    stream.synchronize();
    for (int tries = 0; tries < 5000 && (writes() == 0 || (at_once ? frames() == 0 : tries < 50)); ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_EQ(writes(), 1);
    EXPECT_EQ(frames(), at_once ? 1 : 0);
    meet();
  } else {
    {
      const auto held = ww::detail::pause(world);
      meet();
      meet();
    }
    ww::consume(stream, world.view(), arrived[0]);
    stream.synchronize();
    EXPECT_EQ(download(inbox), std::vector<byte>(bytes, 0x5a));
    for (int tries = 0; tries < 5000 && acks() < acks_due; ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  meet();

  const auto after = ww::detail::counters(world);
  EXPECT_EQ(frames(), world.rank() == 0 ? 1 : 0);
  EXPECT_EQ(writes(), world.rank() == 0 ? 1 : 0);
  EXPECT_EQ(acks(), acks_due);
  EXPECT_EQ(after.reads_posted, before.reads_posted);
  meet();
}

}  // namespace suite

// Requests that are under way when their process calls `exit`.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "stalls.hpp"

namespace suite::queue {

/// A static object. Its destructor spoils the memory as freeing would, and then stops the process.
class static_memory {
 public:
  static constexpr std::size_t size = 3 << 20;

  static_memory() = default;
  static_memory(const static_memory&) = delete;
  static_memory& operator=(const static_memory&) = delete;
  ~static_memory() {  // NOLINT(bugprone-exception-escape): that fails the test
    if (!expected.empty() && host != expected) std::abort();
    std::ranges::fill(host, 2);
    (void)std::raise(SIGSTOP);
    last_request.wait();
  }

  bytes host = pattern(0, 0, size);
  bytes expected;
  ww::request last_request;
};

inline static_memory& make_static_memory() {
  static static_memory only;
  return only;
}

/// Returns once that process has spoilt its static memory, and lets it go on.
inline void await_spoiling(pid_t process) {
  await_stop(process);
  ::kill(process, SIGCONT);
}

WW_SCENARIO("a send from a static object keeps its data through exit(0)", "[destroy][once]", .own_processes = true,
            .adjust = patient_with_peers) {
  ww::message_queue queue(world.all(), {.receive_bytes = 1000});
  endpoint mine(queue);
  const pid_t leaver = gather(::getpid()).front();
  if (world.rank() == 0) {
    for (int i = 0; i < 1030; ++i) {  // so that only the sentinel registers the handler after the static object
      mine.send(0, 9, 100);
      mine.receive(mine.next(0, 9)).wait();
    }
    static_memory& memory = make_static_memory();
    const ww::request never_destroyed = queue.send(mine.stream, 1, 0, memory.host.data(), static_memory::size);
    mine.send(1, 1, 200'000, memory::device);
    memory.last_request = queue.send(mine.stream, 1, 2, memory.host.data(), 5000);
    drop_out(0);
  }
  await_spoiling(leaver);
  for (std::uint64_t tag = 0; tag < 2; ++tag) mine.receive(mine.next(0, tag)).wait();
  EXPECT(mine.received_rightly());
  bytes last(5000);
  queue.receive(mine.stream, mine.next(0, 2), last.data()).wait();
  EXPECT_EQ(last, pattern(0, 0, last.size()));
}

WW_SCENARIO("a receive into a static object ends before exit(0) destroys that", "[destroy][once]",
            .own_processes = true, .adjust = patient_with_peers) {
  ww::message_queue queue(world.all(), {.receive_bytes = 1000});
  endpoint mine(queue);
  const pid_t leaver = gather(::getpid()).front();
  if (world.rank() == 0) {
    static_memory& memory = make_static_memory();
    memory.expected = pattern(1, 7, static_memory::size);
    const ww::request never_destroyed = queue.receive(mine.stream, mine.next(), memory.host.data());
    drop_out(0);
  }
  mine.send(0, 7, static_memory::size, memory::device).wait();
  await_spoiling(leaver);
  EXPECT(mine.sent.front().request.test());
}

WW_SCENARIO("no receive ends well with what its sender's failing exit did to the memory", "[failure][once]",
            .own_processes = true, .adjust = patient_with_peers) {
  ww::message_queue queue(world.all(), {.receive_bytes = 1000});
  endpoint mine(queue);
  const auto window = world.allocate<unsigned char>(static_memory::size, {.placement = ww::placement::host});
  const pid_t leaver = gather(::getpid()).front();
  if (world.rank() == 0) {
    const ww::request first = queue.send(mine.stream, 1, 0, make_static_memory().host.data(), static_memory::size);
    const ww::request second = queue.send(mine.stream, 1, 1, window.data(), static_memory::size);
    meet();
    announce_drop_out(SIGKILL);
    std::thread([] { std::exit(1); }).join();
  }
  const std::array<ww::envelope, 2> envelopes{mine.next(), mine.next()};
  meet();
  await_stop(leaver);
  for (const ww::envelope& each : envelopes) {
    const ww::request& arriving = mine.receive(each);
    for (int i = 0; i < 50 && !arriving.test(); ++i) std::this_thread::sleep_for(1ms);
  }
  ::kill(leaver, SIGKILL);
  for (const message& each : mine.received) attempt([&] { each.request.wait(); }).expect(ww::status::peer_lost);
}

}  // namespace suite::queue

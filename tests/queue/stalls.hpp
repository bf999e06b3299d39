// What a stopped rank, a stuck copy or a broken connection may hold up.
#pragma once

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "kit.hpp"

namespace suite::queue {

inline void patient_with_peers(setup& made, int /*rank*/) { made.options.peer_timeout = 60 * moment(); }

inline void await_stop(pid_t process) {
  while (ww::detail::read_file(text("/proc/%d/status", process)).find("(stopped)") == std::string::npos)
    std::this_thread::sleep_for(1ms);
}

/// (ranks 0 and 1)
inline void trade(endpoint& mine, std::uint64_t count, std::size_t size, memory where) {
  const int other = 1 - mine.queue.rank();
  for (std::uint64_t tag = 0; tag < count; ++tag) {
    const ww::request& sent = mine.send(other, tag, size, where);
    mine.receive(mine.next(other, tag), where).wait();
    sent.wait();
  }
}

WW_SCENARIO("a stopped rank holds up only the messages to and from itself", "[once][stall]", .ranks = {3},
            .own_processes = true, .adjust = patient_with_peers) {
  constexpr std::size_t count = 3000;  // more than its ring, its link or its credit takes
  ww::message_queue queue(world.all(), {.receive_bytes = 16 << 20});
  endpoint mine(queue);
  const ww::team alone = world.all().split(world.rank(), 0);
  const pid_t sleeper = gather(::getpid()).back();
  if (world.rank() == 2) {
    (void)std::raise(SIGSTOP);
    for (std::size_t i = 0; i < 2 * (count + 1); ++i) mine.receive(mine.next(static_cast<int>(i % 2), i / 2));
  } else {
    await_stop(sleeper);
    for (std::size_t i = 0; i <= count; ++i) mine.send(2, i, i < count ? i % 3 * 100 : 2 << 20);
    trade(mine, 3, 2 << 20, memory::host);
    world.synchronize(mine.stream);
    ww::message_queue(alone).close();
    const std::size_t held = segment_bytes();
    for (int i = 0; i < 3; ++i) ww::message_queue(alone).close();
    EXPECT(segment_bytes() <= held);
    EXPECT(!std::next(mine.sent.begin(), count)->request.test());
    trade(mine, 1, 0, memory::host);
    ::kill(sleeper, SIGCONT);
  }
  EXPECT(mine.received_rightly());
  mine.await_sends();
  queue.close();
}

WW_SCENARIO("ranks that stop in the middle of transfers hold up no other message, cancel or queue", "[once][stall]",
            .ranks = {4}, .own_processes = true, .adjust = patient_with_peers) {
  constexpr std::size_t size = 6 << 20;
  const std::vector<pid_t> processes = gather(::getpid());
  const ww::team awake = world.all().split(world.rank() / 2, 0);
  ww::message_queue queue(world.all(), {.receive_bytes = std::size_t{world.rank() < 2 ? 1U : 64U} << 20U});
  ww::message_queue doomed(world.all());
  endpoint mine(queue);
  if (world.rank() >= 2) {
    mine.send(0, 1000, size, memory::device);
    mine.receive(mine.next(0, 1000));
    meet();
    std::this_thread::sleep_for(20ms);  // for the clearance of the first pieces
    (void)std::raise(SIGSTOP);
    attempt([&] { return doomed.probe(0, 1, ww::never); }).expect(ww::status::cancelled, {"rank 0"});
  } else {
    // Rank 0 is stopped while the others clear its pieces, so it sends them only once those have stopped.
    std::vector<ww::envelope> stalled;
    for (int peer = 2; world.rank() == 0 && peer < 4; ++peer) {
      stalled.push_back(mine.next(peer, 1000));
      mine.send(peer, 1000, 4 * size, memory::device);
    }
    meet();
    if (world.rank() == 0) (void)std::raise(SIGSTOP);
    for (const std::size_t peer : {2U, 3U}) await_stop(processes[peer]);
    if (world.rank() == 1) {
      await_stop(processes[0]);
      ::kill(processes[0], SIGCONT);
    }
    for (const ww::envelope& each : stalled) mine.receive(each, memory::device);
    trade(mine, 2, size, memory::device);
    trade(mine, 300, 70'000, memory::host);  // more than a channel has writes in flight

    const bytes data(8000);
    std::list<ww::request> backlog;
    for (int i = 0; i < 200; ++i) backlog.push_back(doomed.send(mine.stream, 2 + i % 2, 0, data.data(), data.size()));
    trade(mine, 1, 0, memory::host);
    if (world.rank() == 0) doomed.cancel();
    attempt([&] { return doomed.probe(ww::never); }).expect(ww::status::cancelled);
    backlog.clear();
    doomed = {};
    for (int i = 0; i < 2; ++i) {
      ww::message_queue further(awake, {.receive_bytes = 1 << 20});
      pass_round(further);
      further.close();
    }
    trade(mine, 1, 0, memory::host);
    for (const std::size_t peer : {2U, 3U}) ::kill(processes[peer], SIGCONT);
  }
  EXPECT(mine.received_rightly());
  mine.await_sends();
  queue.close();
}

#if defined(WARPWEFT_CPU)

inline void impatient_and_guarded(setup& made, int rank) {
  made.options.cpu_memory = ww::cpu_memory::guarded;
  if (rank == 0) made.options.timeout = moment();
}

WW_SCENARIO("a stuck copy holds up no call and no cancel, and its time-out names it", "[once]", .own_processes = true,
            .adjust = impatient_and_guarded) {
  ww::message_queue queue(world.all(), {.receive_bytes = 1000});
  endpoint mine(queue);
  const auto await_failure = [&] {
    while (attempt([&] { world.check(); }).status == ww::status::ok) std::this_thread::sleep_for(1ms);
  };
  if (world.rank() == 1) {
    const ww::envelope next = mine.next();
    meet();
    mine.receive(next);
    mine.send(0, 1, 0);
    mine.next(0, 2);
    queue.cancel();
    await_failure();
    return attempt([&] { world.check(); }).expect(ww::status::timeout, {"on rank 0", "a copy of device memory"});
  }
  const ww::request& stuck = mine.send(1, 0, 5000, memory::device);
  {
    const std::scoped_lock lock(ww::detail::platform::cpu::guards.get().mutex);  // which every such copy needs
    meet();
    mine.next(1, 1);
    mine.send(1, 2, 0);
    attempt([&] { return queue.probe(ww::never); }).expect(ww::status::cancelled);
    EXPECT(!stuck.test());
    await_failure();
  }
  EXPECT(attempt([&] { stuck.wait(); }).status != ww::status::ok);
}

#endif

inline void run_command(const char* command) { EXPECT_EQ(std::system(command), 0); }  // NOLINT(cert-env33-c)

WW_SCENARIO("a message that a reset has discarded comes by another rail, or fails the world", "[reset][slow]",
            .own_processes = true) {
  if (std::getenv("WW_TEST_OWN_NETWORK") == nullptr) skip("it resets every connection, so only reset.sh runs it");
  ww::message_queue queue(world.all());
  endpoint mine(queue);
  pass_round(queue);
  meet();
  if (world.rank() == 0) {
    std::this_thread::sleep_for(200ms);
    run_command("tc qdisc replace dev lo root pfifo limit 0");
    mine.send(1, 1, 100);
    run_command("sleep 0.05 && ss -Kt state established >/dev/null && tc qdisc del dev lo root");
  }
  const thrown outcome = attempt([&] {
    mine.receive(mine.next());
    if (world.rank() == 1) mine.send(0, 2, 300'000);
    EXPECT(mine.received_rightly());
    mine.await_sends();
  });
  if (world.statistics().rails.size() == 1) return outcome.expect(ww::status::peer_lost, {"discarded data"});
  EXPECT_EQ(outcome.status, ww::status::ok);
}

}  // namespace suite::queue

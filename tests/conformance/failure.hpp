// Time-outs, aborts, ranks that die or freeze, and the world that the survivors make.
#pragma once

#include <unistd.h>

#include <csignal>
#include <thread>

#include "kit.hpp"

namespace suite::failure {

using std::chrono::milliseconds;
using std::chrono::seconds;

inline void impatient_rank_0(setup& made, int rank) {
  if (rank == 0) made.options.timeout = moment();
}

WW_SCENARIO("a time-out says who waited for what, and every rank hears it", "[failure][once]", .ranks = {3},
            .adjust = impatient_rank_0) {
  const kit k(world, 16);
  script s(world, scope::warp);
  if (k.me == 1) s.signal_add(0, k.signals[17], 41);
  s.on_channel(2).wait_until(k.signals[17], 42).fails(ww::status::timeout);
  const stopwatch watch;
  s.start();
  const std::string limit = text("%g s", std::chrono::duration<double>(moment()).count());
  s.finish().expect(ww::status::timeout, {"wait_until", "rank 0", "block 0", "channel 2", "signal 17", "reach 42",
                                          "had 41", limit, "WARPWEFT_TIMEOUT"});
  if (k.me == 0) EXPECT(watch.elapsed() >= moment());
}

static WARPWEFT_KERNEL void sync_without_block_0(ww::world_view world, verdict judge, ww::status wanted) {
  if (ww::block_index() == 0) return;
  KERNEL_EXPECT(ww::grid_sync(world) == wanted);
  KERNEL_EXPECT(world.status() == wanted);
}

WW_SCENARIO("waits for a grid, for any signal and for the proxy have deadlines too", "[failure][once]", .ranks = {2}) {
  with_world(impatient_rank_0, [](ww::world& in) {
    judged_stream stuck(in);
    meet();
    stuck.launch({3}, sync_without_block_0, ww::status::timeout)
        .finish()
        .expect(ww::status::timeout, {"2 of 3 blocks"});
  });
  with_world(impatient_rank_0, [](ww::world& in) {
    const kit k(in, 16);
    script s(in, scope::block);
    s.wait_any(k.signals.view(), 3, 4, 0).fails(ww::status::timeout).start();
    s.finish().expect(ww::status::timeout, {"wait_any", "4 signals from 3"});
  });
  const auto networked = [](setup& made, int rank) {
    impatient_rank_0(made, rank);
    network_route(made, rank);
  };
  with_world(networked, [](ww::world& in) {
    const kit k(in, 16);
    script s(in, scope::thread);
    if (k.me == 0) {
      const auto held = ww::detail::pause(in);
      s.get(k.plain_inbox.data(), k.source.remote(1, 0), 16).fails(ww::status::timeout).start();
      s.drain();
    } else {
      s.consume(k.signals[0]).fails(ww::status::timeout).start();
    }
    s.finish().expect(ww::status::timeout, {"get", "rank 0", "rank 1"});
  });
}

WW_SCENARIO("the time-out limits one wait, not a kernel", "[failure][once]", .adjust = impatient_rank_0) {
  const kit k(world, 16);
  script s(world, scope::block);
  for (int i = 0; i < 8; ++i) {
    if (k.me == 0) s.consume(k.signals[0]);
    if (k.me == 0) continue;
    std::this_thread::sleep_for(moment() / 6);
    script(world, scope::block).signal_add(0, k.signals[0]).run();
  }
  s.run();
}

WW_SCENARIO("abort, from any thread, ends every kind of wait on every rank", "[failure][once]", .ranks = {4},
            .own_world = true) {
  const kit k(world, 16);
  script waiter(world, all_scopes[static_cast<std::size_t>(k.me)]);
  judged_stream grid(world);
  waiter.consume(k.signals[0]).fails(ww::status::aborted).start();
  grid.launch({2}, sync_without_block_0, ww::status::aborted);
  attempt([&] { world.check(); }).expect(ww::status::ok);  // which does not wait
  meet();
  if (k.me == 2) std::thread([&] { world.abort(); }).join();
  if (k.me == 3) attempt([&] { return world.allocate<int>(1); }).expect(ww::status::aborted, {"rank 2"});
  waiter.finish().expect(ww::status::aborted, {"rank 2"});
  grid.finish().expect(ww::status::aborted, {"rank 2"});
  world.abort();  // a second failure does not replace the first
  attempt([&] { return world.allocate_signals(1); }).expect(ww::status::aborted, {"rank 2"});
  EXPECT(world.lost_ranks().empty());
}

/// (all) `victim` gets `signal` while its left neighbour sends to it and its right one reads from it. The others only
/// wait. Returns how long this rank took to hear of it.
inline std::chrono::nanoseconds lose(ww::world& world, int victim, int signal) {
  constexpr std::size_t bytes = 1 << 20;
  const auto window = world.allocate<byte>(2 * bytes);
  const auto never_raised = world.allocate_signals(1);
  const ww::stream stream;
  for (int i = 0; i < 50; ++i) {
    if (right_of(world) == victim) ww::put_async(stream, world, window.remote(victim, 0), window.local(bytes), bytes);
    if (left_of(world) == victim) ww::get_async(stream, world, window.local(0), window.remote(victim, bytes), bytes);
  }
  ww::consume(stream, world, never_raised[0]);
  meet();
  if (world.rank() == victim) drop_out(signal);
  meet();
  const stopwatch watch;
  attempt([&] { world.synchronize(stream); }).expect(ww::status::peer_lost, {text("rank %d", victim)});
  const std::chrono::nanoseconds took = watch.elapsed();
  EXPECT_EQ(world.lost_ranks(), {victim});
  return took;
}

inline void patient_with_peers(setup& made, int /*rank*/) { made.options.peer_timeout = 60 * moment(); }
inline void impatient_with_peers(setup& made, int /*rank*/) { made.options.peer_timeout = moment(); }

WW_SCENARIO("a killed rank is named on every survivor within 2 s, and they carry on", "[failure][once]", .ranks = {5},
            .own_processes = true, .adjust = patient_with_peers) {
  EXPECT(lose(world, 2, SIGKILL) < 2 * moment());
  ww::world four = shrunk(world);
  EXPECT_EQ(four.size(), 4);
  EXPECT_EQ(four.rank(), world.rank() - (world.rank() > 2 ? 1 : 0));
  EXPECT(four.lost_ranks().empty());
  pass_round(four);
  attempt([&] { world.check(); }).expect(ww::status::peer_lost);

  EXPECT(lose(four, 0, SIGKILL) < 2 * moment());  // the rendezvous host
  ww::world three = shrunk(four);
  EXPECT(three.size() == 3 && three.rank() == four.rank() - 1);
  pass_round(three);
}

WW_SCENARIO("the last of two ranks carries on alone", "[failure][once]", .own_processes = true) {
  (void)lose(world, 0, SIGKILL);
  ww::world alone = shrunk(world);
  EXPECT(alone.size() == 1 && alone.rank() == 0);
  pass_round(alone);
}

WW_SCENARIO("survivors agree although another rank dies as they shrink", "[failure][once]", .ranks = {4},
            .own_processes = true) {
  (void)lose(world, 3, SIGKILL);
  meet();
  if (world.rank() == 0) drop_out(SIGKILL);
  ww::world rest = shrunk(world);
  EXPECT(rest.size() == 2 && rest.rank() == world.rank() - 1);
  pass_round(rest);
}

WW_SCENARIO("a stopped rank is named within the peer time-out and 2 s", "[failure][once]", .ranks = {4},
            .own_processes = true, .adjust = impatient_with_peers) {
  EXPECT(lose(world, 0, SIGSTOP) < 3 * moment());
}

WW_SCENARIO("a rank that was left out is told so when it wakes, and cannot write to the new world", "[failure][once]",
            .ranks = {3}, .own_processes = true, .adjust = impatient_with_peers) {
  const kit old(world, 100'000);
  const pid_t sleeper = gather(::getpid()).back();
  if (world.rank() == 2) {
    (void)std::raise(SIGSTOP);
    const ww::stream stream;
    ww::put_signal(stream, world, old.inbox.remote(0, 0), old.plain_source.data(), 100'000, old.signals[1]);
    ww::consume(stream, world, old.signals[0]);
    attempt([&] { world.synchronize(stream); }).expect(ww::status::peer_lost);
    attempt([&] { return shrunk(world); }).expect(ww::status::peer_lost);
    meet();
    return;
  }
  script s(world, scope::block);
  s.consume(old.signals[0]).fails(ww::status::peer_lost).start();
  s.finish().expect(ww::status::peer_lost, {"rank 2"});
  ww::world rest = shrunk(world);
  const auto inbox = rest.allocate<byte>(100'000);
  const auto counters = rest.allocate_signals(64);
  if (rest.rank() == 0) ::kill(sleeper, SIGCONT);
  meet();
  script(rest, scope::block).test(counters[1], 1, false).run();
  EXPECT_EQ(download(inbox), std::vector<byte>(100'000));
  EXPECT_EQ(rest.size(), 2);
  const auto last = rest.allocate_signals(1);  // it still works
}

static WARPWEFT_KERNEL void compute_until_told(ww::world_view /*world*/, verdict /*judge*/, int* told) {
  while (ww::local_fetch_add(told, 0) == 0) continue;
}

static WARPWEFT_KERNEL void tell(ww::world_view /*world*/, verdict /*judge*/, int* told) {
  ww::local_fetch_add(told, 1);
}

WW_SCENARIO("a rank that is only busy is not taken for lost", "[failure][once]", .ranks = {3},
            .adjust = impatient_with_peers) {
  const kit k(world, 16);
  if (k.me == 0) {
    const ww::buffer<int> told(1);
    judged_stream busy(world);
    judged_stream other(world);
    busy.launch({1, 1}, compute_until_told, told.data());
    std::this_thread::sleep_for(2 * moment());
    other.launch({1, 1}, tell, told.data()).run();
    busy.run();
  }
  k.run(scope::block, [&](script& s) { s.signal_add(k.right, k.signals[0]).consume(k.signals[0]); });
  EXPECT(world.lost_ranks().empty());
}

}  // namespace suite::failure

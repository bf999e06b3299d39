// Messages that leave with no clearance, for their sender's landing zone.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "kit.hpp"
#include "stalls.hpp"

namespace suite::queue {

WW_SCENARIO("both ends of a landing zone choose the same places, and none that is in use", "[once]", .ranks = {1}) {
  using ww::detail::queue::extent;
  constexpr extent all{640, 100'032};
  ww::detail::queue::landing_zone source(all);
  ww::detail::queue::lent_zone receiver(all);
  std::mt19937_64 random(seed());
  std::vector<extent> in_use;
  bool is_right = true;
  for (int pushes = 0; pushes < 5000 && is_right;) {
    const std::size_t size = 1 + (random() % (all.bytes / 4));
    const extent place = random() % 3 != 0 || in_use.empty() ? source.take(size) : extent{};
    if (place.bytes != 0) {
      const auto overlaps = [&](extent other) {
        return other.offset < place.offset + size && place.offset < other.offset + other.bytes;
      };
      is_right = receiver.take(size).offset == place.offset && std::ranges::none_of(in_use, overlaps) &&
                 place.offset >= all.offset && place.offset + size <= all.offset + all.bytes;
      in_use.push_back(place);
      ++pushes;
    } else if (in_use.empty()) {
      is_right = false;  // an empty zone has refused a message
    } else {
      std::swap(in_use[random() % in_use.size()], in_use.back());
      if (const auto free = receiver.give_back(in_use.back())) is_right = source.free_until(*free);
      in_use.pop_back();
    }
  }
  EXPECT(is_right);
  EXPECT(!source.free_until(source.head() + 1) && !source.free_until(source.tail() - 1));
  EXPECT_EQ(source.take((all.bytes / 4) + 1).bytes, 0U);
}

WW_SCENARIO("pushes go round their zone, and one that is not received holds up none and keeps its data", "[data]",
            .ranks = {2}) {
  ww::message_queue queue(world.all(), {.receive_bytes = 4 << 20});  // for zones of 128 KiB
  endpoint mine(queue);
  std::uint64_t tag = 0;
  const auto pass = [&](std::size_t count) {
    for (std::size_t i = 0; i < count; ++i, ++tag) mine.send(right_of(world), tag, 8193 + (tag * 7919 % 24'000));
    std::vector<ww::envelope> envelopes(count);
    for (ww::envelope& each : envelopes) each = mine.next();
    return envelopes;
  };
  std::optional<ww::envelope> kept;
  for (int round = 0; round < 60; ++round) {
    std::vector<ww::envelope> envelopes = pass(round % 4 == 3 ? 5 : 1);
    if (round == 19 || round == 21) {
      if (kept) envelopes.insert(envelopes.begin(), *kept);
      kept = envelopes.back();
      envelopes.pop_back();
    }
    if (round == 45) envelopes.push_back(kept.value());
    std::ranges::reverse(envelopes);
    for (const ww::envelope& each : envelopes) mine.receive(each, alternate(each.tag / 3));
    EXPECT(mine.received_rightly());
    mine.await_sends();
  }
  queue.close();
}

/// (rank 0) Sends a stopped rank 4 MiB that need no clearance by TCP, which is twice what its link takes. The budget
/// must be 32 MiB for each member.
inline void overfill_link(endpoint& ballast, int peer) {
  for (std::uint64_t tag = 0; tag < 500; ++tag) ballast.send(peer, tag, 8000);
}

/// (rank 0) By TCP they are pushes. Returns the last.
inline const ww::request& send_run(endpoint& mine, int peer) {
  for (std::uint64_t tag = 1; tag < 16; ++tag) mine.send(peer, tag, 64 << 10);
  return mine.send(peer, 16, 64 << 10);
}

inline bool ends_soon(const ww::request& which) {
  bool has_ended = false;
  for (int tries = 0; tries < 1000 && !has_ended; ++tries, std::this_thread::sleep_for(moment() / 100)) {
    const ww::status outcome = attempt([&] { has_ended = which.test(); }).status;
    has_ended = has_ended || outcome == ww::status::cancelled;
  }
  return has_ended;
}

WW_SCENARIO("a push needs no answer from its receiver, and a cancel ends those that wait for it", "[once][stall]",
            .ranks = {2}, .own_processes = true, .adjust = patient_with_peers) {
  const auto trial = ww::detail::queue::make_driver(world.all(), {.receive_bytes = 1000});
  const bool can_push = trial->checked().routes().can_push(right_of(world), 64 << 10);
  trial->disown();
  if (!can_push) skip("this route takes no push");
  ww::message_queue queue(world.all());
  ww::message_queue other(world.all());
  endpoint mine(queue);
  pass_round(queue);
  const pid_t sleeper = gather(::getpid()).back();
  if (world.rank() == 1) {
    (void)std::raise(SIGSTOP);
    return attempt([&] { return queue.probe(0, 1001, ww::never); }).expect(ww::status::cancelled);
  }
  await_stop(sleeper);
  EXPECT(!queue.probe());  // a step, which ends the run
  EXPECT(ends_soon(mine.send(1, 1000, 64 << 10)));
  endpoint ballast(other);
  overfill_link(ballast, 1);
  const ww::request& last = send_run(mine, 1);
  EXPECT(!last.test());
  queue.cancel();
  EXPECT(std::ranges::all_of(mine.sent, ends_soon, &message::request));
  attempt([&] { last.wait(); }).expect(ww::status::cancelled);
  other.cancel();
  ::kill(sleeper, SIGCONT);
}

WW_SCENARIO("pushes to a member that has left end without it, and those to others still arrive", "[once][stall]",
            .ranks = {4}, .own_processes = true, .adjust = patient_with_peers) {
  constexpr int leaver = 1;
  constexpr int stayer = 2;
  ww::message_queue queue(world.all(), {.receive_bytes = 128 << 20});
  ww::message_queue other(world.all(), {.receive_bytes = 128 << 20});
  endpoint mine(queue);
  pass_round(queue);  // a stopped rank accepts no connection
  const std::vector<pid_t> processes = gather(::getpid());
  if (world.rank() == 0) {
    endpoint to_stayer(queue);
    for (const pid_t each : {processes[leaver], processes[stayer]}) await_stop(each);
    endpoint ballast(other);
    for (const int peer : {leaver, stayer}) overfill_link(ballast, peer);
    const ww::request& dropped = send_run(mine, leaver);
    EXPECT(!send_run(to_stayer, stayer).test() && !dropped.test());
    (void)std::raise(SIGSTOP);
    EXPECT(std::ranges::all_of(mine.sent, ends_soon, &message::request));
    attempt([&] { return dropped.test(); }).expect(ww::status::cancelled, {"rank 1 has destroyed"});
    other.cancel();
    for (const pid_t each : {processes[leaver], processes[stayer]}) ::kill(each, SIGCONT);
    to_stayer.await_sends();
  } else if (world.rank() == leaver) {
    queue.close();
    (void)std::raise(SIGSTOP);
    queue = {};
    std::this_thread::sleep_for(moment() / 5);  // for the proxy, which sends the leave
    return (void)std::raise(SIGSTOP);
  } else if (world.rank() == stayer) {
    (void)std::raise(SIGSTOP);
    for (int i = 0; i < 16; ++i) mine.receive(mine.next(0));
    EXPECT(mine.received_rightly());
  } else {  // rank 0 must hear of the leave only when the leaver takes nothing more
    await_stop(processes[0]);
    ::kill(processes[leaver], SIGCONT);
    await_stop(processes[leaver]);
    ::kill(processes[0], SIGCONT);
  }
  queue.close();
}

}  // namespace suite::queue

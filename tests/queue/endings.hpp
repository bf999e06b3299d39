// Mistakes, cancelling, destroying and failing.
#pragma once

#include <algorithm>
#include <array>
#include <csignal>
#include <future>
#include <thread>

#include "kit.hpp"

namespace suite::queue {

WW_SCENARIO("bad options, peers, pointers and envelopes are refused, and nothing is lost", "[mistakes]", .ranks = {2}) {
  constexpr auto invalid = ww::status::invalid_argument;
  for (const std::size_t bad : {std::size_t{0}, SIZE_MAX}) {
    attempt([&] {
      return ww::message_queue(world.all(), {.receive_bytes = world.rank() == 1 ? bad : 100});
    }).expect(invalid, {"rank 1", "receive_bytes"});
  }
  attempt([&] {
    return ww::message_queue(world.all(), {.receive_bytes = std::size_t{1} << 42U});
  }).expect(ww::status::out_of_resources, {"message_queue"});
  attempt([] { return ww::message_queue(ww::team()); }).expect(invalid, {"not in the team"});
  attempt([] { ww::message_queue().close(); }).expect(invalid, {"empty"});

  ww::message_queue queue(world.all(), {.key = 8, .receive_bytes = 1 << 20});
  ww::message_queue other(world.all(), {.key = 9, .receive_bytes = 1 << 20});
  endpoint mine(queue);
  bytes room(50'000);
  for (const int peer : {-1, 2}) {
    attempt([&] {
      return queue.send(mine.stream, peer, 0, room.data(), 1);
    }).expect(invalid, {text("rank %d is not", peer)});
    attempt([&] { return queue.probe(peer, 0); }).expect(invalid, {"probe", "team of 2"});
  }
  attempt([&] {
    return queue.send(mine.stream, 0, 0, nullptr, 1);
  }).expect(invalid, {"send", "message_queue 8", "null"});
  attempt([&] { return queue.send(mine.stream, 0, 0, room.data(), SIZE_MAX); }).expect(invalid, {"address space"});
  attempt([&] {
    return ww::detail::platform::capture(mine.stream, [&] { queue.send(mine.stream, 0, 0, room.data(), 1); });
  }).expect(invalid, {"captured"});

  for (const std::size_t size : {std::size_t{10}, room.size()}) {
    mine.send(right_of(world), 5, size);
    const ww::envelope real = mine.next();
    ww::envelope shorter = real;
    --shorter.bytes;
    for (const ww::envelope& forged : {shorter, ww::envelope{real.source, real.tag, real.bytes}})
      attempt([&] { return queue.receive(mine.stream, forged, room.data()); }).expect(invalid, {"tag 5"});
    attempt([&] { return other.receive(mine.stream, real, room.data()); }).expect(invalid, {"this queue's probe"});
    attempt([&] { return queue.receive(mine.stream, real, nullptr); }).expect(invalid, {"null"});
    mine.receive(real);
    for (int pass = 0; pass < 2; ++pass) {  // while it is under way, and afterwards
      attempt([&] { return queue.receive(mine.stream, real, room.data()); }).expect(invalid, {"already been received"});
      EXPECT(mine.received_rightly());
    }
  }
  EXPECT_EQ(room, bytes(room.size()));
  queue.close();
  queue.close();
  attempt([&] { return mine.send(0, 0, 0).test(); }).expect(invalid, {"closed"});
  while (!queue.finished()) EXPECT(!queue.probe(1ms));
  mine.await_sends();
  meet();
}

WW_SCENARIO("one member cancels a queue everywhere, and the world and another queue go on", "[cancel]", .ranks = {3}) {
  constexpr auto cancelled = ww::status::cancelled;
  ww::message_queue queue(world.all(), {.key = 10, .receive_bytes = 100'000});
  ww::message_queue other(world.all(), {.key = 11, .receive_bytes = 100'000});
  {
    endpoint mine(queue);
    const ww::request& completed = mine.send(right_of(world), 0, 10);
    const ww::request& unreceived = mine.send(right_of(world), 1, 200'000);
    const ww::request& under_way = mine.send(right_of(world), 2, 8 << 20);
    completed.wait();
    const ww::envelope small = mine.next();
    std::future<thrown> prober =
        std::async(std::launch::async, [&] { return attempt([&] { return queue.probe(0, 3, ww::never); }); });
    const ww::request& arriving = mine.receive(mine.next(std::nullopt, 2));
    meet();
    if (world.rank() == 1) queue.cancel();

    attempt([&] { unreceived.wait(); }).expect(cancelled, {"rank 1 cancelled message_queue 10"});
    attempt([&] { return unreceived.test(); }).expect(cancelled);
    prober.get().expect(cancelled, {"rank 1"});
    for (const ww::request* each : {&under_way, &arriving}) {
      const ww::status outcome = attempt([&] { each->wait(); }).status;
      EXPECT(outcome == cancelled || outcome == ww::status::ok);
    }
    EXPECT(completed.test());
    attempt([&] { mine.send(0, 0, 0); }).expect(cancelled);
    attempt([&] { mine.receive(small); }).expect(cancelled);
    attempt([&] { return queue.probe(); }).expect(cancelled);
    attempt([&] { return queue.finished(); }).expect(cancelled);
    attempt([&] { queue.close(); }).expect(cancelled);
    queue.cancel();
    pass_round(other);
  }
  queue = ww::message_queue(world.all(), {.key = 10, .receive_bytes = 100'000});
  for (ww::message_queue* each : {&queue, &other}) {
    pass_round(*each);
    each->close();
  }
  EXPECT_EQ(ww::to_string(cancelled) + std::string(), "cancelled");
}

/// (all of two) Rank 0 completes some sends, which the budget has room for.
inline void complete_sends(ww::message_queue& queue) {
  if (queue.rank() != 0) return;
  endpoint mine(queue);
  for (std::uint64_t tag = 0; tag < 6; ++tag) mine.send(1, tag, tag * tag * 30'000, alternate(tag));
  mine.send(1, 6, 100);
  mine.await_sends();
}

inline void receive_completed_sends(endpoint& mine) {
  for (std::uint64_t tag = 0; tag < 7; ++tag) mine.receive(mine.next(0, tag));
  EXPECT(mine.received_rightly());
}

WW_SCENARIO("completed sends arrive after their closed queue has been destroyed, and its requests go on", "[destroy]",
            .ranks = {2}) {
  ww::message_queue queue(world.all(), {.receive_bytes = 4 << 20});
  endpoint mine(queue);
  complete_sends(queue);
  if (world.rank() == 0) {
    mine.send(1, 7, 5 << 20);
    queue.close();
    queue = {};
    meet();
    mine.await_sends();
    EXPECT(mine.sent.empty());
    return;
  }
  const ww::request& unwanted = mine.send(0, 0, 5 << 20);
  queue.close();
  meet();
  mine.receive(mine.next(0, 7)).wait();
  attempt([&] { unwanted.wait(); }).expect(ww::status::cancelled, {"rank 0 has destroyed", "takes no more"});
  receive_completed_sends(mine);
  EXPECT(queue.finished());
}

WW_SCENARIO("closed queues that are destroyed with sends to each other cancel those, and finish their receives",
            "[destroy]", .ranks = {2}) {
  ww::message_queue queue(world.all(), {.receive_bytes = 100'000});
  endpoint mine(queue);
  const ww::request& wanted = mine.send(right_of(world), 0, 2 << 20, memory::device);
  const ww::request& unwanted = mine.send(right_of(world), 1, 200'000);
  queue.close();
  mine.receive(mine.next(std::nullopt, 0));
  queue = {};
  attempt([&] { unwanted.wait(); }).expect(ww::status::cancelled, {"has destroyed", "takes no more"});
  wanted.wait();
  EXPECT(mine.received_rightly());
}

WW_SCENARIO("no receive ends well with what its sender wrote after a cancel", "[cancel]", .ranks = {2}) {
  constexpr std::size_t size = 1 << 20;
  const ww::stream stream;
  for (std::size_t round = 0; round < scaled(20); ++round) {
    ww::message_queue queue(world.all(), {.receive_bytes = 1000});
    bytes data(size, world.rank() == 0 ? 1 : 0);
    ww::request under_way;
    const ww::status outcome = attempt([&] {
                                 if (world.rank() == 0) under_way = queue.send(stream, 1, 0, data.data(), size);
                                 const ww::envelope next = queue.probe(ww::never).value();
                                 if (world.rank() == 0) {
                                   for (const auto end = std::chrono::steady_clock::now() + round * 3us;
                                        std::chrono::steady_clock::now() < end;) {
                                   }
                                   queue.cancel();
                                 } else {
                                   queue.send(stream, 0, 0, nullptr, 0).wait();
                                   under_way = queue.receive(stream, next, data.data());
                                 }
                                 under_way.wait();
                               }).status;
    for (std::size_t at = size; world.rank() == 0 && at != 0; at -= 4096) data[at - 1] = 2;
    EXPECT(outcome == ww::status::cancelled ||
           (outcome == ww::status::ok && (world.rank() == 0 || data == bytes(size, 1))));
    meet();
  }
}

WW_SCENARIO("destroying an open queue cancels all but its completed sends", "[destroy]", .ranks = {2}) {
  ww::message_queue queue(world.all(), {.receive_bytes = 4 << 20});
  endpoint mine(queue);
  complete_sends(queue);
  const ww::request& unwanted = mine.send(right_of(world), 7, 5 << 20);
  meet();
  if (world.rank() == 0) queue = {};
  attempt([&] { unwanted.wait(); }).expect(ww::status::cancelled, {"rank 0", "destroyed"});
  if (world.rank() == 0) return;
  receive_completed_sends(mine);
  attempt([&] { mine.receive(mine.next()); }).expect(ww::status::cancelled, {"without closing"});
  attempt([&] { return queue.probe(ww::never); }).expect(ww::status::cancelled, {"without closing"});
  attempt([&] { return queue.finished(); }).expect(ww::status::cancelled);
}

inline void brief_goodbye(setup& made, int rank) {
  if (rank == 0) made.options.peer_timeout = 2 * moment();
}

WW_SCENARIO("completed sends arrive after their world has ended, before its queue", "[destroy][once]",
            .own_processes = true, .adjust = brief_goodbye) {
  ww::message_queue queue(world.all(), {.receive_bytes = 4 << 20});
  complete_sends(queue);
  queue.close();
  if (world.rank() == 0) {
    {
      const ww::world ended = std::move(world);
    }
    attempt([&] { return queue.probe(); }).expect(ww::status::aborted);
    meet();
    return;
  }
  meet();
  endpoint mine(queue);
  receive_completed_sends(mine);
  EXPECT(queue.finished());
  world.check();
}

WW_SCENARIO("a request that is destroyed early waits", "[destroy]", .ranks = {2}) {
  constexpr std::size_t size = 500'000;
  ww::message_queue queue(world.all(), {.receive_bytes = 1000});
  endpoint mine(queue);
  bytes data = pattern(world.rank(), 0, size);
  if (world.rank() == 0) {
    queue.send(mine.stream, 1, 0, data.data(), size);
    std::fill(data.begin(), data.end(), 0);
  } else {
    const ww::envelope next = mine.next();
    std::this_thread::sleep_for(20ms);
    queue.receive(mine.stream, next, data.data());
  }
  EXPECT_EQ(data, world.rank() == 0 ? bytes(size) : pattern(0, 0, size));
  queue.close();
}

inline void impatient_sender(setup& made, int rank) {
  if (rank == 0) made.options.timeout = moment();
}

WW_SCENARIO("a request that nobody receives times out, and a probe does not", "[failure][once]",
            .adjust = impatient_sender) {
  ww::message_queue queue(world.all(), {.key = 12, .receive_bytes = 1000});
  endpoint mine(queue);
  const auto wait = [&] {
    if (world.rank() == 1) return (void)queue.probe(0, 0, ww::never);
    EXPECT(!queue.probe(moment() * 11 / 10));
    mine.send(1, 42, 5000).wait();
  };
  attempt(wait).expect(ww::status::timeout, {"message_queue 12 on rank 0", "rank 1 to receive", "tag 42"});
}

WW_SCENARIO("a lost rank ends every call and request, and the survivors make a new queue", "[failure][once]",
            .ranks = {3}, .own_processes = true) {
  {
    ww::message_queue queue(world.all(), {.receive_bytes = 100'000});
    endpoint mine(queue);
    const ww::request& unreceived = mine.send(2, 0, 200'000);
    mine.send(right_of(world), 1, 32 << 20);
    mine.receive(mine.next(left_of(world), 1));
    meet();
    if (world.rank() == 2) drop_out(SIGKILL);
    attempt([&] { return queue.probe(2, 2, ww::never); }).expect(ww::status::peer_lost, {"rank 2"});
    attempt([&] { unreceived.wait(); }).expect(ww::status::peer_lost, {"rank 2"});
    attempt([&] { mine.send(0, 0, 0); }).expect(ww::status::peer_lost);
  }
  ww::world rest = shrunk(world);
  ww::message_queue queue(rest.all());
  pass_round(queue);
  queue.close();
}

}  // namespace suite::queue

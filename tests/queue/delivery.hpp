// What arrives, and in which order.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <random>
#include <thread>

#include "kit.hpp"

namespace suite::queue {

WW_SCENARIO("every size arrives from every member, in its order, between any two kinds of memory", "[data]",
            .ranks = {1, 4}) {
  const std::vector<std::size_t> sizes{0, 1, 63, 968, 969, 8192, 8193, 65'480, 65'481, 0, 300'001, (1 << 20) + 1};
  ww::message_queue queue(world.all(), {.key = 1, .receive_bytes = std::size_t{world.rank() == 1 ? 1U : 16U << 20U}});
  endpoint mine(queue);
  for (std::size_t i = 0; i < 2 * sizes.size(); ++i) {
    for (int peer = 0; peer < world.size(); ++peer) mine.send(peer, UINT64_MAX - i, sizes[i / 2], alternate(i));
  }
  EXPECT(!queue.finished());
  queue.close();

  std::vector<std::size_t> counts(static_cast<std::size_t>(world.size()));
  std::vector<ww::envelope> envelopes;
  while (!queue.finished()) {
    const std::optional<ww::envelope> next = queue.probe(1ms);
    if (!next) continue;
    const std::size_t i = counts.at(static_cast<std::size_t>(next->source))++;
    EXPECT(next->tag == UINT64_MAX - i && next->bytes == sizes.at(i / 2));
    envelopes.push_back(*next);
  }
  EXPECT_EQ(counts, std::vector(counts.size(), 2 * sizes.size()));
  EXPECT(!queue.probe());
  for (const ww::envelope& each : envelopes) mine.receive(each, alternate(static_cast<std::uint64_t>(each.source)));
  EXPECT(mine.received_rightly());
  mine.await_sends();
}

WW_SCENARIO("messages arrive alone and in runs, at the sizes where their way changes", "[data]", .ranks = {2}) {
  ww::message_queue queue(world.all(), {.receive_bytes = 16 << 20});
  endpoint mine(queue);
  std::uint64_t tag = 0;
  for (const std::size_t size : {8193U, 30'001U, 32'768U, 32'769U, 49'152U, 61'441U, 65'480U, 65'536U, 65'537U}) {
    for (const int count : {1, 7}) {
      for (int i = 0; i < count; ++i) mine.send(right_of(world), ++tag, size);
      for (int i = 0; i < count; ++i) mine.receive(mine.next());
      EXPECT(mine.received_rightly());
      mine.await_sends();
    }
  }
  queue.close();
}

WW_SCENARIO("envelopes are received in any order with the budget full, and messages may exceed it", "[data]",
            .ranks = {3}) {
  constexpr std::size_t budget = 200'000;
  const std::size_t count = scaled(60) + 20;
  std::mt19937_64 random(seed() + static_cast<std::uint64_t>(world.rank()));
  ww::message_queue queue(world.all(), {.receive_bytes = budget});
  endpoint mine(queue);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t size = i % 20 == 19 ? 5 * budget : random() % (std::size_t{1} << (random() % 17));
    for (const int peer : {right_of(world), left_of(world)}) mine.send(peer, i, size, alternate(i / 7));
  }
  queue.close();
  std::vector<ww::envelope> envelopes(2 * count);
  for (ww::envelope& each : envelopes) each = mine.next();
  std::this_thread::sleep_for(10ms);  // which lets the budget fill
  std::shuffle(envelopes.begin(), envelopes.end(), random);
  for (const ww::envelope& each : envelopes) {
    mine.receive(each, alternate(each.tag / 5)).wait();
    EXPECT(mine.received_rightly());
  }
  mine.await_sends();
}

WW_SCENARIO("a probe by source and tag passes the messages that wait, and equal envelopes keep their own data",
            "[data]", .ranks = {3}) {
  ww::message_queue queue(world.all(), {.key = 2, .receive_bytes = 1000});
  endpoint mine(queue);
  const std::array<int, 2> twins{world.rank(), 10 + world.rank()};
  std::list<ww::request> sends;
  for (std::uint64_t tag = 0; tag < 20; ++tag) mine.send(right_of(world), tag, 5000);
  for (const int& each : twins) sends.push_back(queue.send(mine.stream, right_of(world), 99, &each, sizeof each));
  mine.send(left_of(world), 19, 10);
  queue.close();

  const std::array<ww::envelope, 2> equal{mine.next(left_of(world), 99), mine.next(std::nullopt, 99)};
  std::array<int, 2> got{};
  queue.receive(mine.stream, equal[1], &got[1]).wait();
  queue.receive(mine.stream, equal[0], got.data()).wait();
  EXPECT_EQ(got, {left_of(world), 10 + left_of(world)});
  EXPECT(!queue.probe(left_of(world), 99) && !queue.probe(world.rank(), std::nullopt, 1ms));
  for (std::uint64_t tag = 20; tag-- != 0;) {
    const ww::envelope next = mine.next(left_of(world), tag);
    EXPECT(next.source == left_of(world) && next.tag == tag && next.bytes == 5000);
    mine.receive(next).wait();
  }
  mine.receive(mine.next(right_of(world), std::nullopt));
  EXPECT(mine.received_rightly());
  mine.await_sends();
}

WW_SCENARIO("data is read and written in stream order, and a busy stream holds up no other message", "[data]",
            .ranks = {2}) {
  constexpr std::size_t size = 3000;
  ww::message_queue queue(world.all(), {.key = 3});
  endpoint mine(queue);
  const ww::buffer<unsigned char> contents = upload(pattern(world.rank(), 1, size));
  const ww::buffer<unsigned char> late(size);
  const ww::buffer<unsigned char> inbox(size);
  const ww::buffer<unsigned char> earlier_use(size);
  ww::request sent;
  ww::request received;
  gate sending;
  gate receiving;
  ww::copy(sending.stream, late.data(), contents.data(), size);
  sent = queue.send(sending.stream, right_of(world), 1, late.data(), size);
  ww::copy(receiving.stream, earlier_use.data(), inbox.data(), size);
  received = queue.receive(receiving.stream, mine.next(), inbox.data());

  ww::message_queue other(world.all(), {.key = 4, .receive_bytes = 4096});
  for (ww::message_queue* each : {&queue, &other}) pass_round(*each);
  other.close();
  other = {};
  EXPECT(!sent.test() && !received.test());
  meet();
  sending.open();
  sent.wait();
  meet();
  EXPECT(!received.test());
  receiving.open();
  received.wait();
  EXPECT_EQ(download(inbox), pattern(left_of(world), 1, size));
  EXPECT_EQ(download(earlier_use), bytes(size));
  queue.close();
}

WW_SCENARIO("messages come from any part of a window, received at once or after they have been buffered", "[data]",
            .ranks = {2}) {
  constexpr std::size_t size = (3 << 20) + 5;
  ww::message_queue queue(world.all(), {.receive_bytes = 8 << 20});
  endpoint mine(queue);
  std::uint64_t tag = 0;
  for (const ww::placement where : {ww::placement::automatic, ww::placement::host}) {
    const ww::window<unsigned char> source = world.allocate<unsigned char>(size + 3, {where});
    for (int turn = 0; turn < 4; ++turn, ++tag) {
      copy_bytes(source.data() + turn, pattern(world.rank(), tag, size).data(), size);
      const ww::request sent = queue.send(mine.stream, right_of(world), tag, source.data() + turn, size);
      if (turn >= 2) sent.wait();
      mine.receive(mine.next(), alternate(tag));
      EXPECT(mine.received_rightly());
    }
  }
  queue.close();
}

WW_SCENARIO("long messages arrive where one process may not read another", "[once]", .own_processes = true) {
  std::array<sock_filter, 4> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{4, rules.data()};
  ww::message_queue earlier(world.all(), {.receive_bytes = 100'000});  // which finds out only when it tries
  EXPECT(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
  ww::message_queue later(world.all(), {.receive_bytes = 100'000});
  for (ww::message_queue* each : {&earlier, &later}) {
    endpoint mine(*each);
    for (const std::size_t size : {20'000U, 3'500'000U, 20'000U}) mine.send(right_of(world), size, size);
    for (int i = 0; i < 3; ++i) mine.receive(mine.next());
    EXPECT(mine.received_rightly());
    mine.await_sends();
    each->close();
  }
}

WW_SCENARIO("threads share a queue", "[data]", .ranks = {2}) {
  constexpr std::uint64_t threads = 3;
  const std::uint64_t each_sends = scaled(200);
  ww::message_queue queue(world.all(), {.key = 5, .receive_bytes = 300'000});
  std::list<endpoint> endpoints;
  std::atomic<std::uint64_t> senders{threads};
  std::atomic<std::uint64_t> sum_of_tags{0};
  const auto work = [&](endpoint& mine, std::uint64_t first) {
    bool right = true;
    const auto take = [&](std::chrono::nanoseconds timeout) {
      const std::optional<ww::envelope> next = queue.probe(timeout);
      if (!next) return;
      sum_of_tags += next->tag;
      mine.receive(*next);
      right = mine.received_rightly() && right;
    };
    for (std::uint64_t tag = first + 1; tag <= first + each_sends; ++tag) {
      for (const int peer : {0, 1}) mine.send(peer, tag, tag * tag * 37 % 40'000);
      take(0ms);
    }
    if (--senders == 0) queue.close();
    while (!queue.finished()) take(1ms);
    mine.await_sends();
    return right;
  };
  std::vector<std::future<bool>> running;
  running.reserve(threads);
  for (std::uint64_t i = 0; i < threads; ++i)
    running.push_back(std::async(std::launch::async, work, std::ref(endpoints.emplace_back(queue)), i * each_sends));
  for (std::future<bool>& each : running) EXPECT(each.get());
  EXPECT_EQ(sum_of_tags.load(), threads * each_sends * (threads * each_sends + 1));
}

WW_SCENARIO("threads make queues in any order, and a team's ranks are its own", "[team]", .ranks = {4}) {
  const ww::team half = world.all().split(world.rank() % 2, -world.rank());
  const auto make = [&](const ww::team& members, std::uint64_t key, int place) {
    return std::async(std::launch::async, [&members, key, delay = (place + world.rank()) % 3 * 20ms] {
      std::this_thread::sleep_for(delay);
      return ww::message_queue(members, {.key = key, .receive_bytes = 1 << 20});
    });
  };
  std::array making{make(world.all(), 6, 0), make(world.all(), 7, 1), make(half, 6, 2)};
  std::array queues{making[0].get(), making[1].get(), making[2].get()};
  EXPECT(queues[2].size() == 2 && queues[2].rank() == half.rank());
  const ww::stream stream;
  for (std::size_t i = 0; i < queues.size(); ++i) {
    ww::message_queue& queue = queues.at(i);
    queue.send(stream, 0, (100 * i) + static_cast<std::size_t>(world.rank()), nullptr, 0).wait();
    for (int count = 0; queue.rank() == 0 && count < queue.size(); ++count) {
      const ww::envelope next = endpoint(queue).next(count);
      EXPECT_EQ(next.tag, (100 * i) + static_cast<std::size_t>(i == 2 ? half.world_rank(count) : count));
    }
    pass_round(queue);
    queue.close();
  }
}

}  // namespace suite::queue

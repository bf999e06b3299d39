// Counters, and the calls that wait for them.
#pragma once

#include "kit.hpp"

namespace suite::signals {

WW_SCENARIO("counters start at 0, add up in 64 bits, and leave their neighbours alone", "[signal]", .ranks = {1, 2}) {
  constexpr std::uint64_t past_32 = (std::uint64_t{1} << 32) + 5;
  constexpr std::uint64_t top_bit = std::uint64_t{1} << 63;
  const int right = right_of(world);
  for (const scope who : all_scopes) {
    const auto counters = world.allocate_signals(4);
    script s(world, who);
    s.test(counters[0], 0, true).test(counters[0], 1, false).wait_until(counters[0], 0).consume(counters[0], 0);
    s.signal_add(right, counters[1], 0).signal_add(right, counters[1], 2).signal_add(right, counters[1], past_32);
    s.wait_until(counters[1], past_32 + 2).test(counters[1], past_32 + 2, true).test(counters[1], past_32 + 3, false);
    s.wait_until(counters[1], 1);  // one that was passed long ago
    s.signal_add(right, counters[3], top_bit + 1).wait_until(counters[3], top_bit + 1);
    s.test(counters[3], top_bit + 2, false).test(counters[0], 1, false).test(counters[2], 1, false);
    s.run();
    meet();
  }
}

static WARPWEFT_KERNEL void expect_consumed(ww::world_view /*world*/, verdict judge, one_signal signal,
                                            std::uint64_t wanted) {
  KERNEL_EXPECT(ww::consumed(signal) == wanted);
}

WW_SCENARIO("consume keeps its cursor between kernels, and other waits do not move it", "[signal]", .ranks = {2}) {
  const kit k(world, 16);
  std::uint64_t taken = 0;
  for (const scope who : all_scopes) {
    k.run(who, [&](script& s) {
      s.signal_add(k.right, k.signals[2], 5).wait_until(k.signals[2], taken + 5).test(k.signals[2], taken + 5, true);
      s.consume(k.signals[2]).consume(k.signals[2], 4);
    });
    taken += 5;
    judged_stream checks(world);
    checks.launch({}, expect_consumed, k.signals[2], taken).launch({}, expect_consumed, k.signals[1], 0U).run();
  }
}

WW_SCENARIO("wait_any consumes one arrival within its range, and says which", "[signal]", .ranks = {2}) {
  const kit k(world, 30'000);
  k.run(scope::block, [&](script& s) { s.signal_add(k.right, k.signals[2]).signal_add(k.right, k.signals[60]); });
  k.at_each_scope([&](script& s) {
    std::size_t to = 0;
    for (const std::size_t which : {3U, 59U, 40U, 40U, 4U}) {
      k.send(s, way::put_signal_async, to, to, 6000, which);
      k.expect_sent(s.wait_any(k.signals.view(), 3, 57, which), to, to, 6000);
      s.signal_add(k.left, k.signals[0]).consume(k.signals[0]);  // only one is ever pending
      to += 6000;
    }
  });
  judged_stream checks(world);
  checks.launch({}, expect_consumed, k.signals[40], 8U).launch({}, expect_consumed, k.signals[2], 0U).run();
}

/// Every rank sends `rounds` words to every rank, each announced on the sender's own counter.
static WARPWEFT_KERNEL void take_as_they_come(ww::world_view world, verdict judge, ww::window_view<std::uint64_t> words,
                                              ww::signal_array_view arrived, std::size_t rounds) {
  const auto block = ww::this_block();
  const auto me = static_cast<std::size_t>(world.rank());
  const auto size = static_cast<std::size_t>(world.size());
  for (std::size_t i = 0; i < rounds * size; ++i) {
    const auto peer = static_cast<int>(i % size);
    const std::size_t slot = (me * rounds) + (i / size);
    KERNEL_OK(ww::put_value(block, world, words.remote(peer, slot), slot + 1));
    KERNEL_OK(ww::signal_add(block, world, peer, arrived[me]));
  }
  for (std::size_t i = 0; i < rounds * size; ++i) {
    const ww::result<std::size_t> from = ww::wait_any(block, world, arrived, 0, size);
    if (!KERNEL_OK(from.status)) return;
    const std::size_t slot = (from.value * rounds) + ww::consumed(arrived[from.value]) - 1;
    KERNEL_EXPECT(words.data()[slot] == slot + 1);
  }
  for (std::size_t i = 0; i < size; ++i) KERNEL_EXPECT(ww::consumed(arrived[i]) == rounds);
}

WW_SCENARIO("wait_any takes every arrival from several senders once", "[signal]", .ranks = {4}) {
  const std::size_t rounds = scaled(100);
  const auto words = world.allocate<std::uint64_t>(4 * rounds);
  const auto arrived = world.allocate_signals(4);
  judged_stream(world).launch({}, take_as_they_come, words.view(), arrived.view(), rounds).run();
}

WW_SCENARIO("one counter sums the signals of every rank", "[signal]", .ranks = {3, 4}) {
  constexpr std::size_t part = 20'000;
  const auto size = static_cast<std::size_t>(world.size());
  const kit k(world, part * size);
  k.at_each_scope([&](script& s) {
    const std::size_t mine = part * static_cast<std::size_t>(k.me);
    for (int peer = 0; peer < world.size(); ++peer) {
      s.put_signal_async(k.inbox.remote(peer, mine), k.source.local(0), part, k.signals[0], 2);
    }
    s.consume(k.signals[0], 2 * size);
    for (std::size_t i = 0; i < size; ++i)
      s.verify(k.inbox.data() + (part * i), part, kit::sent_by(static_cast<int>(i)));
  });
}

WW_SCENARIO("a signal follows the caller's plain loads and stores", "[signal]", .ranks = {2}) {
  constexpr std::size_t bytes = 20'000;
  const kit k(world, bytes);
  std::uint64_t round = 1;
  k.at_each_scope([&](script& s) {
    for (int i = 0; i < 3; ++i) {
      // Stores: the peer fetches them. Loads: the peer overwrites what was just read.
      s.fill(k.source.data(), bytes, pattern(++round, k.me)).signal_add(k.left, k.signals[0]).consume(k.signals[0]);
      s.get(k.plain_inbox.data(), k.source.remote(k.right, 0), bytes);
      s.verify(k.plain_inbox.data(), bytes, pattern(round, k.right));
      s.signal_add(k.right, k.signals[1]).consume(k.signals[1]);
    }
  });
}

WW_SCENARIO("a signal covers stores through a direct pointer", "[signal]", .ranks = {2}) {
  const kit k(world, 5000);
  byte* const theirs = k.inbox.direct(k.right);
  const std::vector<int> mapped = gather<int>(theirs != nullptr ? 1 : 0);
  EXPECT(k.inbox.direct(k.me) == k.inbox.data());
  k.at_each_scope([&](script& s) {
    if (theirs != nullptr) s.fill(theirs + 1, 4999, pattern(2, k.me));
    s.signal_add(k.right, k.signals[0]).consume(k.signals[0]).verify(k.inbox.data(), 1, guard);
    s.verify(k.inbox.data() + 1, 4999, mapped[static_cast<std::size_t>(k.left)] != 0 ? pattern(2, k.left) : guard + 1);
  });
}

/// Nothing in its arguments says which round it is, as in a replayed graph.
static WARPWEFT_KERNEL void replayed_round(ww::world_view world, verdict judge, ww::window_view<std::uint64_t> inbox,
                                           ww::signal_array_view counters, std::uint64_t* input) {
  const auto block = ww::this_block();
  const int peer = 1 - world.rank();
  const auto lanes = static_cast<std::size_t>(block.size());
  for (auto i = static_cast<std::size_t>(block.rank()); i < inbox.size(); i += lanes) input[i] += i + 1;
  KERNEL_OK(ww::put_signal(block, world, inbox.remote(peer, 0), input, inbox.size(), counters[0]));
  KERNEL_OK(ww::consume(block, world, counters[0]));
  for (auto i = static_cast<std::size_t>(block.rank()); i < inbox.size(); i += lanes) {
    KERNEL_EXPECT(inbox.data()[i] == input[i]);
  }
  KERNEL_OK(ww::signal_add(block, world, peer, counters[1]));
  KERNEL_OK(ww::consume(block, world, counters[1]));
}

WW_SCENARIO("the same launch arguments serve a thousand rounds", "[signal]", .ranks = {2}) {
  const std::size_t rounds = scaled(1000);
  const auto inbox = world.allocate<std::uint64_t>(40);
  const auto counters = world.allocate_signals(2);
  const ww::buffer<std::uint64_t> input(40);
  judged_stream replay(world);
  for (std::size_t i = 0; i < rounds; ++i)
    replay.launch({}, replayed_round, inbox.view(), counters.view(), input.data());
  replay.run();
  EXPECT_EQ(download(inbox).back(), 40 * rounds);
}

}  // namespace suite::signals

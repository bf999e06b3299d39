// Atomics: their results, and that they are atomic among all ranks, the owner included.
#pragma once

#include <algorithm>

#include "kit.hpp"

namespace suite::atomics {

WW_SCENARIO("fetching atomics return the old value and act once for the group", "[atomic]", .ranks = {1, 2}) {
  constexpr std::uint64_t ones = ~std::uint64_t{0};
  for (const scope who : all_scopes) {
    const auto words = world.allocate<std::uint64_t>(3, {.atomics = true});
    const remote_word word = words.remote(right_of(world), 1);
    script s(world, who);
    s.atomic_fetch_add(word, 0xffffffffU, 0).atomic_fetch_add(word, 1, 0xffffffffU);
    s.atomic_exchange(word, ones, 0x100000000U).atomic_compare_exchange(word, 0xffffffffU, 9, ones);
    s.atomic_compare_exchange(word, ones, ones - 1, ones).atomic_fetch_add(word, 5, ones - 1);
    s.atomic_add(word, ones).atomic_add(word, 40).run();
    meet();
    EXPECT_EQ(download(words), {0, 42, 0});
  }
}

static WARPWEFT_KERNEL void on_narrow_words(ww::world_view world, verdict judge, ww::window_view<std::int32_t> words) {
  const auto block = ww::this_block();
  const auto word = words.remote((world.rank() + 1) % world.size(), 1);
  const auto gave = [](ww::result<std::int32_t> got, std::int32_t old) {
    return got.status == ww::status::ok && got.value == old;
  };
  KERNEL_EXPECT(gave(ww::atomic_fetch_add(block, world, word, -1), 0));
  KERNEL_EXPECT(gave(ww::atomic_fetch_add(block, world, word, 3), -1));  // the carry must not reach the next word
  KERNEL_EXPECT(gave(ww::atomic_exchange(block, world, word, -7), 2));
  KERNEL_EXPECT(gave(ww::atomic_compare_exchange(block, world, word, 7, 1), -7));
  KERNEL_EXPECT(gave(ww::atomic_compare_exchange(block, world, word, -7, -8), -7));
  KERNEL_OK(ww::atomic_add(block, world, word, -2));
}

WW_SCENARIO("32-bit atomics are signed and stay within their word", "[atomic]", .ranks = {2}) {
  const auto words = world.allocate<std::int32_t>(4, {.atomics = true});
  judged_stream(world).launch({}, on_narrow_words, words.view()).run();
  meet();
  EXPECT_EQ(download(words), {0, -10, 0, 0});
}

/// `high` is the word's top bit, which must not reach the next word.
template <class T>
WARPWEFT_KERNEL void change_bits(ww::world_view world, verdict judge, ww::window_view<T> words, T high) {
  const auto block = ww::this_block();
  const auto word = words.remote((world.rank() + 1) % world.size(), 1);
  const auto gave = [](ww::result<T> got, T old) { return got.status == ww::status::ok && got.value == old; };
  KERNEL_EXPECT(gave(ww::atomic_fetch_or(block, world, word, high | 0x3c), 0));
  KERNEL_EXPECT(gave(ww::atomic_fetch_or(block, world, word, 0x0f), high | 0x3c));
  KERNEL_EXPECT(gave(ww::atomic_fetch_and(block, world, word, high | 0xf5), high | 0x3f));
  KERNEL_EXPECT(gave(ww::atomic_fetch_xor(block, world, word, 0x66), high | 0x35));
  KERNEL_OK(ww::atomic_or(block, world, word, 0x1c));
  KERNEL_OK(ww::atomic_and(block, world, word, high | 0xf6));
  KERNEL_OK(ww::atomic_xor(block, world, word, 0x0f));
}

WW_SCENARIO("bitwise atomics change the bits that they name, at either width", "[atomic]", .ranks = {1, 2}) {
  constexpr std::uint64_t high = std::uint64_t{1} << 63U;
  const auto wide = world.allocate<std::uint64_t>(3, {.atomics = true});
  const auto narrow = world.allocate<std::int32_t>(3, {.atomics = true});
  judged_stream(world)
      .launch({}, change_bits<std::uint64_t>, wide.view(), high)
      .launch({}, change_bits<std::int32_t>, narrow.view(), INT32_MIN)
      .run();
  meet();
  EXPECT_EQ(download(wide), {0, high | 0x59, 0});
  EXPECT_EQ(download(narrow), {0, INT32_MIN | 0x59, 0});
}

WW_SCENARIO("ranks that race on a stream for the bits of one word lose none", "[atomic]", .ranks = {4}) {
  const auto words = world.allocate<std::uint64_t>(1, {.atomics = true});
  const remote_word word = words.remote(0);
  ww::stream stream;
  for (int bit = world.rank(); bit < 64; bit += 16) {  // each rank has every fourth
    const std::uint64_t first = std::uint64_t{1} << bit;
    ww::atomic_or(stream, world, word, first * 0x0111);
    ww::fence(stream, world);
    ww::atomic_xor(stream, world, word, first * 0x1100);
    ww::atomic_and(stream, world, word, ~first);
  }
  world.synchronize(stream);
  meet();
  if (world.rank() == 0) EXPECT_EQ(download(words), {0xf0f0'f0f0'f0f0'f0f0});
}

/// Every thread draws tickets from rank 0's first word, and counts them in its second.
static WARPWEFT_KERNEL void draw_tickets(ww::world_view world, verdict judge, ww::window_view<std::uint64_t> words,
                                         std::uint64_t* drawn, std::size_t count) {
  const auto me = ww::this_thread();
  const auto block = ww::this_block();
  const auto channel = world.channel(ww::block_index());
  const int first = (ww::block_index() * block.size()) + block.rank();
  const int lanes = ww::block_count() * block.size();
  for (auto i = static_cast<std::size_t>(first); i < count; i += static_cast<std::size_t>(lanes)) {
    const ww::result<std::uint64_t> ticket = ww::atomic_fetch_add(me, channel, words.remote(0, 0), 1);
    KERNEL_OK(ticket.status);
    KERNEL_OK(ww::atomic_add(me, channel, words.remote(0, 1), 3));
    drawn[i] = ticket.value;
  }
}

WW_SCENARIO("ranks that race for tickets each get different ones", "[atomic]", .ranks = {4}) {
  const std::size_t each = scaled(500);
  for (const ww::placement where : {ww::placement::automatic, ww::placement::host}) {
    const auto words = world.allocate<std::uint64_t>(2, {.placement = where, .atomics = true});
    const ww::buffer<std::uint64_t> drawn(each);
    judged_stream(world).launch({2}, draw_tickets, words.view(), drawn.data(), each).run();

    const std::vector<std::uint64_t> mine = download(drawn);
    const std::string bytes = gather_bytes({reinterpret_cast<const char*>(mine.data()), 8 * each});
    std::vector<std::uint64_t> all(4 * each);
    std::memcpy(all.data(), bytes.data(), bytes.size());
    std::vector<std::uint64_t> times(all.size());
    for (const std::uint64_t ticket : all) ++times[std::min(ticket, all.size() - 1)];
    EXPECT_EQ(times, std::vector<std::uint64_t>(all.size(), 1));
    if (world.rank() == 0) EXPECT_EQ(download(words), {4 * each, 12 * each});
  }
}

/// Word 0 of the last rank is a lock around a plain read and write of rank 0's `total`.
static WARPWEFT_KERNEL void count_under_lock(ww::world_view world, verdict judge, ww::window_view<std::uint64_t> lock,
                                             ww::window_view<std::uint64_t> total, std::size_t rounds) {
  const auto me = ww::this_thread();
  const auto word = lock.remote(world.size() - 1, 0);
  const std::uint64_t name = static_cast<std::uint64_t>(world.rank()) + 1;
  for (std::size_t done = 0; done < rounds;) {
    const ww::result<std::uint64_t> holder = ww::atomic_compare_exchange(me, world, word, 0, name);
    if (!KERNEL_OK(holder.status)) return;
    if (holder.value != 0) continue;
    std::uint64_t value = 0;
    KERNEL_OK(ww::get(me, world, &value, total.remote(0, 0), 1));
    KERNEL_OK(ww::put_value(me, world, total.remote(0, 0), value + 1));
    KERNEL_OK(ww::quiet(me, world));
    KERNEL_EXPECT(ww::atomic_exchange(me, world, word, 0).value == name);
    ++done;
  }
}

WW_SCENARIO("a lock made of atomics and quiet protects a word on another rank", "[atomic]", .ranks = {3}) {
  const std::size_t rounds = scaled(20);
  const auto lock = world.allocate<std::uint64_t>(1, {.atomics = true});
  const auto total = world.allocate<std::uint64_t>(1);
  judged_stream(world).launch({1, 1}, count_under_lock, lock.view(), total.view(), rounds).run();
  meet();
  EXPECT_EQ(download(total).front(), world.rank() == 0 ? 3 * rounds : 0);
}

}  // namespace suite::atomics

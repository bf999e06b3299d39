// What a kernel builds a protocol of its own from: once, copy, locate, wait_for and fail.
#pragma once

#include <string>

#include "kit.hpp"

namespace suite::protocols {

template <class Group>
WARPWEFT_DEVICE void copy_once(Group who, verdict judge, int* calls, const byte* from, byte* to, std::size_t count) {
  ww::once(who, [&] { *calls += 1; });
  KERNEL_EXPECT(ww::once(who, [&] { return *calls += 1 + who.rank(); }) == 2);
  ww::copy(who, to + 3, from + 1, count);
  KERNEL_EXPECT(to[2] == 0 && to[3] == from[1] && to[count + 2] == from[count] && to[count + 3] == 0);
}

static WARPWEFT_KERNEL void copy_by_groups(ww::world_view /*world*/, verdict judge, int* calls, const byte* from,
                                           byte* to, std::size_t count) {
  const auto block = ww::this_block();
  copy_once(block, judge, calls, from, to, count);
  if (block.rank() == ww::this_warp().rank()) copy_once(ww::this_warp(), judge, calls + 1, from, to + 2 * count, count);
}

WW_SCENARIO("a group acts once, and copies together", "[lanes]", .ranks = {1}) {
  constexpr std::size_t count = 1001;
  const auto from = upload(bytes_of(pattern(1), count + 1));
  std::vector<byte> wanted(4 * count);
  for (std::size_t i = 0; i < count; ++i) wanted[3 + i] = wanted[(2 * count) + 3 + i] = byte_at(pattern(1) + 1 + i);
  for (const int threads : {1, 70}) {
    const ww::buffer<int> calls(2);
    const ww::buffer<byte> to(wanted.size());
    judged_stream(world).launch({1, threads}, copy_by_groups, calls.data(), from.data(), to.data(), count).run();
    EXPECT_EQ(download(to), wanted);
  }
}

struct triple {
  std::uint32_t a, b, c;
};

/// Each rank tells its left neighbour where `mine[2]` lies, and that one writes there.
static WARPWEFT_KERNEL void write_where_told(ww::world_view world, verdict judge, ww::window_view<triple> mine,
                                             ww::window_view<ww::location> told, ww::signal_array_view arrived,
                                             const int* plain) {
  const auto block = ww::this_block();
  const int right = (world.rank() + 1) % world.size();
  const int left = (world.rank() + world.size() - 1) % world.size();
  const ww::location at = ww::locate(world, mine.data() + 2, mine.size() - 2);
  KERNEL_EXPECT(at && at.byte_offset == 2 * sizeof(triple) && at.window != ww::locate(world, told.data(), 1).window);
  KERNEL_EXPECT(!ww::locate(world, mine.data() + 2, mine.size() - 1) && !ww::locate(world, plain, 1));
  KERNEL_EXPECT(!ww::locate(world, mine.data(), SIZE_MAX / 4 + 1));
  KERNEL_EXPECT(ww::window_at(world, 0).size(0) == 0 && ww::window_at(world, 256).size() == 0 &&
                ww::window_at(world, -1).size() == 0);
  KERNEL_EXPECT(ww::signal_value(arrived[2]) == 0 && world.channel(3).channel_index() == 3);

  KERNEL_OK(ww::put_signal(block, world, told.remote(left), &at, 1, arrived[0], 7));
  KERNEL_OK(ww::expedite(block, world));
  KERNEL_OK(ww::wait_for(block, world, ww::awaited_rank{right}, [&] { return ww::signal_value(arrived[0]) == 7; }));
  const ww::window_view<std::byte> theirs = ww::window_at(world, told.data()->window);
  KERNEL_EXPECT(theirs.data() == mine.as_bytes().data() && theirs.size() == mine.as_bytes().size());
  KERNEL_EXPECT(theirs.size(right) == mine.size(right) * sizeof(triple) && theirs.coherent());
  KERNEL_OK(ww::put_value(block, world, theirs.remote(right, told.data()->byte_offset + 4),
                          static_cast<std::byte>(1 + world.rank())));
  KERNEL_OK(ww::quiet(block, world, ww::except_collectives{}));
  KERNEL_OK(ww::signal_add(block, world.channel(1), right, arrived[1]));  // only the quiet keeps it behind the put
  KERNEL_OK(ww::consume(block, world, arrived[1]));
  KERNEL_EXPECT(mine.data()[2].b == static_cast<unsigned>(1 + left));
}

WW_SCENARIO("a pointer's location means the same window on every rank", "[data]", .ranks = {3}) {
  const auto mine = world.allocate<triple>(5 + static_cast<std::size_t>(world.rank()));
  const auto told = world.allocate<ww::location>(1);
  const auto arrived = world.allocate_signals(2);
  const ww::buffer<int> plain(1);
  judged_stream(world).launch({1}, write_where_told, mine.view(), told.view(), arrived.view(), plain.data()).run();
}

static WARPWEFT_KERNEL void find_later(ww::world_view world, verdict judge, const int* data) {
  KERNEL_OK(ww::wait_for(ww::this_block(), world, [](std::uint64_t milliseconds) { return milliseconds >= 20; }));
  KERNEL_EXPECT(ww::locate(world, data, 1));
}

WW_SCENARIO("a kernel finds a window whose release has begun, or was refused", "[window]", .own_world = true) {
  auto first = world.allocate<int>(1);
  auto second = world.allocate<int>(1);
  attempt([&] { world.release(std::move(world.rank() == 0 ? first : second)); }).expect(ww::status::mismatch);
  judged_stream finder(world);
  finder.launch({1}, find_later, first.data());
  world.release(std::move(first));
  finder.run();
}

WW_SCENARIO("a window's bytes end where its elements do", "[failure]", .own_world = true) {
  const auto mine = world.allocate<triple>(5);
  ww::stream stream;
  ww::put_value(stream, world.view(), mine.as_bytes().remote(0, 59), std::byte{1});
  world.synchronize(stream);
  meet();
  ww::put_value(stream, world.view().within(ww::operation::broadcast), mine.as_bytes().remote(0, 60), std::byte{1});
  attempt([&] { world.synchronize(stream); }).expect(ww::status::out_of_bounds, {"broadcast (in put_value)", "has 60"});
}

struct expert {
  int number;
};

WARPWEFT_DEVICE inline ww::message& operator<<(ww::message& text, const expert& which) {
  return text << "expert #" << which.number;
}

/// Rank 1 fails, and the others wait for nothing.
static WARPWEFT_KERNEL void complain(ww::world_view world, verdict judge, ww::status code, const char* more,
                                     ww::status wanted) {
  const auto block = ww::this_block();
  if (world.rank() == 1) {
    KERNEL_OK(world.known_status());
    KERNEL_EXPECT(ww::fail(block, world.channel(2), code, expert{-3}, " got ", UINT64_MAX, " tokens\1at ", 0.25F, ' ',
                           std::byte{65}, ' ', ww::operation::put, more) == wanted);
  }
  KERNEL_EXPECT(ww::wait_for(block, world, [] { return false; }) == wanted);
  KERNEL_EXPECT(ww::fail(block, world, ww::status::system, "too late") == wanted && world.known_status() == wanted);
}

WW_SCENARIO("a kernel's own failure reaches every rank in its words", "[failure]", .ranks = {2}) {
  const auto expect_words = [](ww::status code, const std::string& more, ww::status wanted, std::string_view ending) {
    with_world([&](ww::world& in) {
      const auto text = upload(std::vector<char>(more.c_str(), more.c_str() + more.size() + 1));
      judged_stream failing(in);
      meet();
      const thrown error = failing.launch({1}, complain, code, text.data(), wanted).finish();
      error.expect(wanted, {"fail on rank 1, block 0, channel 2: expert #-3 got 18446744073709551615 tokens at 0.25"});
      EXPECT(error.message.ends_with(ending) && error.message.size() < 600);
    });
  };
  expect_words(ww::status::overflow, " für alle", ww::status::overflow, "0.25 65 put für alle");
  expect_words(ww::status::ok, std::string(2000, 'x'), ww::status::invalid_argument, "xxx...");
}

static WARPWEFT_KERNEL void wait_in_vain(ww::world_view world, verdict judge, std::uint64_t* longest) {
  const auto never = [&](std::uint64_t milliseconds) {
    KERNEL_EXPECT(milliseconds >= *longest);
    *longest = milliseconds;
    return false;
  };
  KERNEL_EXPECT(ww::wait_for(ww::this_block(), world, never, "tile ", 7) == ww::status::timeout);
}

WW_SCENARIO("wait_for tells the time, and its time-out says what it waited for", "[failure][once]", .ranks = {1},
            .adjust = impatient) {
  const ww::buffer<std::uint64_t> longest(1);
  const stopwatch watch;
  judged_stream(world)
      .launch({1}, wait_in_vain, longest.data())
      .finish()
      .expect(ww::status::timeout, {"wait_for on rank 0", "(WARPWEFT_TIMEOUT) waiting for tile 7"});
  const std::chrono::milliseconds told(download(longest)[0]);
  EXPECT(told > std::chrono::milliseconds(0) && told <= watch.elapsed());
}

}  // namespace suite::protocols

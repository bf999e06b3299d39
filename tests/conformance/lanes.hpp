// Groups, grids and the helpers that spare a kernel its vendor conditionals.
#pragma once

#include "kit.hpp"

namespace suite::lanes {

struct add {
  WARPWEFT_DEVICE int operator()(int one, int other) const { return one + other; }
};

/// Consecutive lanes. Joining two spans in the wrong order, or across a gap, shows.
struct span {
  int first;
  int end;
  bool whole;
};

struct join {
  WARPWEFT_DEVICE span operator()(span one, span other) const {
    return {one.first, other.end, one.whole && other.whole && one.end == other.first};
  }
};

template <class Group>
WARPWEFT_DEVICE void use_group(Group who, verdict judge) {
  const int size = who.size();
  KERNEL_EXPECT(who.rank() >= 0 && who.rank() < size);
  KERNEL_EXPECT(who.broadcast(who.rank() + 10, size - 1) == size + 9);
  KERNEL_EXPECT(who.reduce(who.rank() + 1, add{}) == size * (size + 1) / 2);
  KERNEL_EXPECT(who.exclusive_scan(who.rank() + 1, 0, add{}) == who.rank() * (who.rank() + 1) / 2);
  const span before = who.exclusive_scan(span{who.rank(), who.rank() + 1, true}, {-1, 0, true}, join{});
  KERNEL_EXPECT(before.first == -1 && before.end == who.rank() && before.whole);
}

static WARPWEFT_KERNEL void use_helpers(ww::world_view world, verdict judge, int threads, int* visits) {
  const auto block = ww::this_block();
  use_group(ww::this_thread(), judge);
  use_group(ww::this_warp(), judge);
  use_group(block, judge);
  KERNEL_EXPECT(ww::this_thread().size() == 1 && block.size() == threads && ww::block_count() == 3);
  KERNEL_OK(world.status());

  int* shared = ww::block_scratch<int>();
  shared[block.rank()] = (1000 * ww::block_index()) + block.rank();
  block.sync();
  const int next = (block.rank() + 1) % threads;
  KERNEL_EXPECT(shared[next] == (1000 * ww::block_index()) + next);
  ww::local_fetch_add(visits + ww::block_index(), 1);
}

WW_SCENARIO("groups broadcast, reduce, scan and share scratch, with a partial warp too", "[lanes]", .ranks = {1}) {
  for (const int threads : {1, 5, 70}) {
    const ww::buffer<int> visits(3);
    const ww::grid shape{3, threads, sizeof(int) * static_cast<std::size_t>(threads)};
    judged_stream(world).launch(shape, use_helpers, threads, visits.data()).run();
    EXPECT_EQ(download(visits), {threads, threads, threads});
  }
}

/// Each warp's first lane marks the warp's place with its size.
static WARPWEFT_KERNEL WARPWEFT_LAUNCH_BOUNDS(70) void number_warps(ww::world_view /*world*/, verdict judge,
                                                                    int* sizes) {
  const auto warp = ww::this_warp();
  const auto block = ww::this_block();
  const int width = block.broadcast(warp.size(), 0);
  const int in_block = (block.size() + width - 1) / width;
  KERNEL_EXPECT(ww::warp_count() == in_block * ww::block_count());
  KERNEL_EXPECT(ww::warp_index() == (ww::block_index() * in_block) + (block.rank() / width));
  if (warp.rank() == 0) ww::local_fetch_add(sizes + ww::warp_index(), warp.size());
}

WW_SCENARIO("warps are numbered across the grid, in a kernel with launch bounds", "[lanes]", .ranks = {1}) {
  for (const int threads : {1, 64, 70}) {
    const ww::buffer<int> sizes(9);
    judged_stream(world).launch({3, threads}, number_warps, sizes.data()).run();
    int lanes = 0;
    for (const int size : download(sizes)) lanes += size;
    EXPECT_EQ(lanes, 3 * threads);
  }
}

/// The last lane fails the world while the others have already judged the call.
static WARPWEFT_KERNEL void fail_beside_a_put(ww::world_view world, verdict judge, ww::window_view<byte> inbox,
                                              const byte* source, ww::signal_array_view arrived) {
  const auto block = ww::this_block();
  if (block.rank() == block.size() - 1) ww::fail(ww::this_thread(), world, ww::status::overflow, "one lane");
  KERNEL_EXPECT(ww::put_signal(block, world, inbox.remote(0, 0), source, 64, arrived[0]) == ww::status::overflow);
}

WW_SCENARIO("a failure that only one lane has seen stops the whole block's call", "[lanes]", .ranks = {1},
            .own_world = true) {
  const kit k(world, 64);
  judged_stream(world)
      .launch({1, 70}, fail_beside_a_put, k.inbox.view(), k.plain_source.data(), k.signals.view())
      .finish()
      .expect(ww::status::overflow, {"one lane"});
  EXPECT_EQ(download(k.inbox), k.blank);
}

static WARPWEFT_KERNEL void take_turns(ww::world_view world, verdict judge, int* marks) {
  const bool leader = ww::this_block().rank() == 0;
  for (int round = 1; round <= 3; ++round) {
    if (leader) marks[ww::block_index()] = round;
    KERNEL_OK(ww::grid_sync(world));
    KERNEL_EXPECT(marks[(ww::block_index() + round) % ww::block_count()] == round);
    KERNEL_OK(ww::grid_sync(world));
  }
}

WW_SCENARIO("32 blocks run at once, and grid_sync shows each what the others did", "[lanes]", .ranks = {1}) {
  EXPECT(ww::max_resident_blocks(take_turns, 2) >= 32);
  const ww::buffer<int> marks(32);
  judged_stream(world).launch({32, 2}, take_turns, marks.data()).launch({3, 2}, take_turns, marks.data()).run();
  EXPECT_EQ(download(marks), std::vector<int>(32, 3));
}

/// Each warp of each block exchanges the bytes of its own lanes, `each` to a lane, on one channel.
static WARPWEFT_KERNEL void exchange_by_warps(ww::world_view world, verdict judge, ww::window_view<byte> inbox,
                                              const byte* source, ww::signal_array_view arrived, std::size_t each,
                                              std::uint64_t wanted) {
  const auto warp = ww::this_warp();
  const auto block = ww::this_block();
  const int right = (world.rank() + 1) % world.size();
  const int first_lane = (ww::block_index() * block.size()) + block.rank() - warp.rank();
  const std::size_t at = each * static_cast<std::size_t>(first_lane);
  const auto lanes = static_cast<std::size_t>(warp.size());
  KERNEL_OK(ww::put_signal(warp, world, inbox.remote(right, at), source + at, each * lanes, arrived[0], lanes));
  KERNEL_OK(ww::wait_until(warp, world, arrived[0], inbox.size() / each));
  for (auto i = at + static_cast<std::size_t>(warp.rank()); i < at + (each * lanes); i += lanes) {
    KERNEL_EXPECT(inbox.data()[i] == byte_at(wanted + i));
  }
}

WW_SCENARIO("the warps of several blocks send and wait side by side", "[lanes]", .ranks = {2}) {
  constexpr int threads = 70;
  constexpr std::size_t each = 1001;
  const kit k(world, each * 2 * threads);
  judged_stream(world)
      .launch({2, threads}, exchange_by_warps, k.inbox.view(), k.plain_source.data(), k.signals.view(), each,
              kit::sent_by(k.left))
      .run();
}

}  // namespace suite::lanes

// Buffers that lie in windows are used in place.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstring>
#include <vector>

#include "all_to_all_v.hpp"

namespace trials {

inline constexpr std::size_t landed_count = ww::detail::collective::min_direct_write_bytes + 13;

/// Those that are not zero.
inline std::size_t bytes_in_use(const std::byte* memory, std::size_t bytes) {
  const std::vector<std::byte> all = suite::download(memory, bytes);
  constexpr std::byte zeros[256]{};
  std::size_t used = 0;
  for (std::size_t first = 0; first < bytes; first += sizeof zeros) {
    const std::size_t length = std::min(sizeof zeros, bytes - first);
    if (std::memcmp(&all[first], zeros, length) == 0) continue;  // most are, and this is fast in any build
    used += length - static_cast<std::size_t>(std::count(&all[first], &all[first] + length, std::byte{0}));
  }
  return used;
}

/// A new team's scratch is all zero.
inline std::size_t scratch_in_use(const ww::team& team) {
  const ww::detail::team_parts& parts = *ww::detail::owner_access::inside(team);
  const auto scratch = parts.scratch.view().as_bytes();
  const auto workspaces = parts.workspaces.view().as_bytes();
  return bytes_in_use(scratch.data(), scratch.size()) + bytes_in_use(workspaces.data(), workspaces.size());
}

/// Less than any payload here would leave: it allows for the headers.
inline constexpr std::size_t headers_alone = 8 << 10;

/// The collectives that only move data.
inline std::vector<trial> moves() {
  std::vector<trial> list;
  for (const operation what :
       {operation::broadcast, operation::all_gather, operation::all_to_all, operation::gather, operation::scatter}) {
    list.push_back({.what = what, .count = landed_count, .root = 1, .out_skew = 5});
  }
  for (int slow = 0; slow < 3;
       ++slow) {  // the calls differ only in their buffers, so only its cell tells an advertisement from an older one
    list.push_back({.what = operation::send_recv, .count = landed_count, .root = 1, .slow_rank = slow});
  }
  return list;
}

WW_SCENARIO("what moves into a window passes through no scratch, whatever memory it comes from", "[data][long]",
            .ranks = {3}) {
  for (const ww::detail::team_tuning& shape : {shapes(3).front(), shapes(3).back()}) {
    const shaped_team made(world, shape);
    const setting how{.on_stream = world.rank() != 0, .in_window = true, .opts_out = world.rank() == 2};
    batch<bytes>(made.team, moves(), how).run(world);
    trade(world, made.team, [](int from, int to) { return from == to + 1 ? landed_count / 4 + 1 : 0; }, true, -1, how);
    EXPECT(how.opts_out || scratch_in_use(made.team) < headers_alone);
  }
}

WW_SCENARIO("on the network, a window is sent with no staging, and only a reduction's operands take scratch", "[once]",
            .ranks = {2}, .adjust = suite::network_route) {
  const auto staging_in_use = [&] {
    return bytes_in_use(ww::detail::access::handle(world.view()).staging, ww::detail::staging_bytes);
  };
  const auto scratch_for = [&](const std::vector<trial>& list, bool in_window) {
    const shaped_team made(world, {});
    batch<bytes>(made.team, list, {.in_window = in_window}).run(world);
    return scratch_in_use(made.team);
  };
  constexpr std::size_t count = 256 << 10;
  const std::vector<trial> reduction{{.what = operation::all_reduce, .count = count, .in_place = true}};
  const std::vector<trial> swap{{.what = operation::all_to_all, .count = count, .in_place = true}};
  EXPECT(scratch_for(reduction, true) < (count / 2) + headers_alone);
  EXPECT(scratch_for(swap, true) > count / 2);  // a part must wait somewhere while its place is taken
  {
    const auto row = world.allocate<std::uint8_t>(count);
    const ww::buffer<std::uint8_t> rows(2 * count);
    const shaped_team made(world, {});
    ww::stream stream;
    suite::copy_bytes(row.data(), std::vector<std::uint8_t>(count, 7).data(), count);
    ww::all_gather(stream, made.team, row.data(), rows.data(), count);
    world.synchronize(stream);
    EXPECT_EQ(suite::download(rows), std::vector<std::uint8_t>(2 * count, 7));
  }
  EXPECT_EQ(staging_in_use(), 0);
  const std::size_t for_reduce = scratch_for({{.what = operation::reduce, .count = count}}, true);
  if (world.rank() == 0) EXPECT(for_reduce < (count / 2) + headers_alone);  // the other rank has no output to fold into
  EXPECT(scratch_for(reduction, false) > count - headers_alone);
  EXPECT(staging_in_use() > headers_alone);
}

WW_SCENARIO("long results land in windows on any tree, in place or not", "[data][long]", .ranks = {5}) {
  std::size_t turn = suite::seed();
  for (const ww::detail::team_tuning& shape : scaled_shapes(world.size())) {
    shaped_team made(world, shape);
    std::vector<trial> list = every_kind(world.size(), {landed_count / 2 + 7}, turn++);
    for (std::size_t i = 0; i < list.size(); ++i) list[i].slow_rank = static_cast<int>((i + turn) % 5);
    const bool plain = static_cast<std::size_t>(world.rank()) == turn % 5;
    batch<halves>(made.team, list, {.in_window = true, .order = made.order, .opts_out = plain}).run(world);
    world.release(std::move(made.team));
  }
}

WW_SCENARIO("two windows attached within one allocation serve as input and output", "[data]", .ranks = {2}) {
  const std::size_t skew = world.rank() == 0 ? 1 : 301;  // so that no two bases agree
  const auto contents = [&](int rank, std::size_t at) { return static_cast<std::uint8_t>(noise(0, rank, at)); };
  std::vector<std::uint8_t> wanted(2 * (landed_count + (2 * skew)));
  const std::size_t in = 2 * skew;
  const std::size_t out = wanted.size() - landed_count - 1;
  for (std::size_t at = 0; at < landed_count; ++at) wanted[in + at] = contents(world.rank(), at);
  const auto tensor = suite::upload(wanted);
  ww::window<std::uint8_t> low = suite::attach_or_skip(world, tensor.data() + skew, landed_count + skew);
  ww::window<std::uint8_t> high = suite::attach_or_skip(world, tensor.data() + out - skew, landed_count + skew);
  ww::stream stream;
  ww::all_reduce(stream, world.all(), tensor.data() + in, tensor.data() + out, landed_count, ww::sum{});
  world.synchronize(stream);
  for (std::size_t at = 0; at < landed_count; ++at) wanted[out + at] = bytes::add(contents(0, at), contents(1, at));
  EXPECT_EQ(suite::download(tensor), wanted);
  world.release(std::move(low));
  world.release(std::move(high));
}

WW_SCENARIO("a buffer stays usable while the window that was attached to it comes and goes", "[data]", .ranks = {2},
            .own_world = true) {
  const auto mine = static_cast<std::uint8_t>(1 + world.rank());
  const auto source = suite::upload(std::vector<std::uint8_t>(landed_count, mine));
  const ww::buffer<std::uint8_t> tensor(landed_count);
  ww::stream stream;
  const auto exchange = [&] {
    ww::send_recv(stream, world.all(), source.data(), tensor.data(), landed_count, 1 - world.rank(), 1 - world.rank());
  };
  const auto expect_exchanged = [&] {
    world.synchronize(stream);
    EXPECT_EQ(suite::download(tensor), std::vector<std::uint8_t>(landed_count, 3 - mine));
    suite::copy_bytes(tensor.data(), source.data(), landed_count);
  };
  exchange();
  ww::window<std::uint8_t> attached = suite::attach_or_skip(world, tensor.data(), tensor.size());
  expect_exchanged();
  exchange();
  expect_exchanged();

  // Rank 0 is done with the window first. Its next call starts before the window is freed, and ends after that.
  if (world.rank() == 0) attached = {};
  const auto first = world.allocate<std::uint8_t>(1);
  const auto second = world.allocate<std::uint8_t>(1);
  attached = {};
  if (world.rank() == 0) exchange();
  std::vector<ww::window<std::uint8_t>> successors(3);
  for (auto& each : successors) each = world.allocate<std::uint8_t>(landed_count);
  if (world.rank() == 1) exchange();
  expect_exchanged();
  for (const auto& each : successors) EXPECT_EQ(suite::download(each), std::vector<std::uint8_t>(landed_count));
}

WW_SCENARIO("a sender that disagrees on the count writes nothing to the receiver's window", "[failure]", .ranks = {3}) {
  for (const int sender : {0, 2}) {  // rank 1 has a link to rank 0, and none to rank 2
    suite::with_world([&](ww::world& in) {
      const shaped_team made(in, shapes(in.size()).back());
      const auto source = suite::upload(std::vector<std::uint8_t>(2 * landed_count, 1));
      const auto target = in.allocate<std::uint8_t>(source.size());
      ww::stream stream;
      suite::meet();
      if (in.rank() == sender) ww::send(stream, made.team, source.data(), source.size(), 1);
      if (in.rank() == 1) ww::recv(stream, made.team, target.data(), landed_count, sender);
      ww::barrier(stream, made.team.channel(1));
      suite::attempt([&] { in.synchronize(stream); }).expect(ww::status::mismatch, {"count 262170", "count 131085"});
      suite::meet();
      EXPECT_EQ(suite::download(target), std::vector<std::uint8_t>(target.size()));
    });
  }
}

}  // namespace trials

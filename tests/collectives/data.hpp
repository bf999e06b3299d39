// Sizes, alignments, roots, trees and types.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "trials.hpp"

namespace trials {

WW_SCENARIO("every collective works for every root", "[data]", .ranks = {1, 2, 3, 5, 6, 7}) {
  std::vector<std::size_t> counts(static_cast<std::size_t>(world.size()), 5);
  counts.insert(counts.end(), {0, 20011});
  for (const bool swapped : {false, true}) {
    const setting how{.on_stream = (world.rank() % 2 == 0) == swapped};
    batch<bytes>(world.all(), every_kind(world.size(), counts, swapped ? 1 : 0), how).run(world);
  }
}

WW_SCENARIO("every short count works at any alignment, and touches nothing else", "[data]", .ranks = {3}) {
  std::vector<std::size_t> counts;
  for (std::size_t count = 0; count <= 257; count += 258 / suite::scaled(258)) counts.push_back(count);
  batch<bytes>(world.all(), every_kind(world.size(), counts), {.on_stream = false}).run(world);
  counts.resize(std::min<std::size_t>(counts.size(), 40));
  batch<halves>(world.all(), every_kind(world.size(), counts), {}).run(world);
}

WW_SCENARIO("long arrays work in plain memory and in windows", "[data]", .ranks = {2}) {
  const std::vector<std::size_t> counts{65536, suite::scaled(1'000'003)};
  for (const bool in_window : {false, true}) {
    const setting how{.on_stream = world.rank() == 0, .in_window = in_window};
    batch<bytes>(world.all(), every_kind(world.size(), counts, in_window ? 1 : 0), how).run(world);
  }
}

WW_SCENARIO("any tree and any grids give the serial answer, rounded once", "[data]", .ranks = {5, 7}) {
  std::size_t turn = suite::seed();
  for (const ww::detail::team_tuning& shape : shapes(world.size())) {
    const suite::note which(suite::text("groups of %d, %zu hosts given", shape.group, shape.hosts.size()));
    shaped_team made(world, shape);
    const auto run = [&]<class Flavour>(Flavour, int channel, const std::vector<std::size_t>& counts) {
      const setting how{(static_cast<std::size_t>(world.rank()) + turn) % 4 != 0, turn % 2 == 0, made.order, false,
                        world.rank() % 2 * 3};
      batch<Flavour>(made.team.channel(channel), every_kind(world.size(), counts, turn), how).run(world);
      turn += 3;
    };
    run(halves{}, 0, {3, suite::scaled(30011) + 5000});
    run(maps{}, 1, {0, 21, 601});
    run(bytes{}, 3, {257, 3001});
    world.release(std::move(made.team));
  }
}

WW_SCENARIO("only the root of a gather needs an output, and only that of a scatter an input", "[data]", .ranks = {3}) {
  const bool is_root = world.rank() == 1;
  for (const std::size_t count : {std::size_t{3}, std::size_t{40'001}}) {
    const std::vector<int> mine(count, world.rank() + 1);
    const ww::buffer<int> in = suite::upload(mine);
    const ww::buffer<int> back(count);
    const ww::buffer<int> all(is_root ? 3 * count : 0);
    ww::stream stream;
    ww::gather(stream, world.all(), in.data(), is_root ? all.data() : nullptr, count, 1);
    ww::scatter(stream, world.all(), is_root ? all.data() : nullptr, back.data(), count, 1);
    world.synchronize(stream);
    EXPECT_EQ(suite::download(back), mine);
  }
}

WW_SCENARIO("in place agrees with out of place when one rank is late", "[order]", .ranks = {3}) {
  std::vector<trial> list = every_kind(world.size(), {9, 9, 40'009, 40'009});
  for (std::size_t i = 0; i < list.size(); ++i) {
    list[i].in_place = i / std::size(kinds) % 2 == 0;
    list[i].slow_rank = static_cast<int>(i % 3);
  }
  for (const bool in_window : {false, true}) {
    batch<bytes>(world.all(), list, {.on_stream = world.rank() == 2, .in_window = in_window}).run(world);
  }
}

template <class T, class Op>
std::vector<T> all_reduce(ww::world& world, ww::team_view team, const std::vector<T>& mine, Op op) {
  const ww::buffer<T> data = suite::upload(mine);
  ww::stream stream;
  ww::all_reduce(stream, team, data.data(), data.data(), data.size(), op);
  world.synchronize(stream);
  return suite::download(data);
}

WW_SCENARIO("a row has the same bits at any position of any reduction, on every rank", "[data]", .ranks = {5}) {
  constexpr std::size_t row = 37;
  const auto ranks = static_cast<std::size_t>(world.size());
  const auto value = [&](std::size_t at) {
    const std::uint32_t bits = noise(0, world.rank(), at % row);
    return at % row == 0 ? std::bit_cast<float>(0xffc00001U + (bits & 0xffffU))
                         : std::ldexp(static_cast<float>(bits) - 2e9F, static_cast<int>(bits % 24));
  };
  for (const ww::detail::team_tuning& shape : shapes(world.size())) {
    shaped_team made(world, shape);
    std::array<std::uint32_t, row> first{};
    for (const std::size_t rows : {std::size_t{1}, std::size_t{7}, suite::scaled(400)}) {
      const std::size_t count = rows * row;
      std::vector<float> mine(count * ranks);
      for (std::size_t at = 0; at < mine.size(); ++at) mine[at] = value(at);
      const ww::buffer<float> in = suite::upload(mine);
      const ww::buffer<float> out((3 * count) + 1);
      ww::stream stream;
      ww::all_reduce(stream, made.team, in.data(), out.data() + 1, count, ww::sum{});
      ww::reduce_scatter(stream, made.team, in.data(), out.data() + 1 + count, count, ww::sum{});
      ww::reduce(stream, made.team, in.data(), out.data() + 1 + (2 * count), count, ww::sum{}, 3);
      world.synchronize(stream);
      const std::vector<float> got = suite::download(out.data() + 1, (world.rank() == 3 ? 3 : 2) * count);
      if (first[0] == 0) std::memcpy(first.data(), got.data(), sizeof first);
      std::size_t differ = 0;
      for (std::size_t at = 0; at < got.size(); ++at) {
        differ += std::bit_cast<std::uint32_t>(got[at]) != first[at % row] ? 1U : 0U;
      }
      EXPECT_EQ(differ, 0);
    }
    for (const auto& theirs : suite::gather(first)) EXPECT(theirs == first);
  }
}

WW_SCENARIO("no value is taken for a message that has not arrived", "[data]", .ranks = {2}) {
  std::vector<std::uint16_t> patterns(65536 + 16, 0xffff);
  for (std::size_t i = 0; i < 65536; ++i) patterns[i] = static_cast<std::uint16_t>(i);
  const ww::buffer<std::uint16_t> in = suite::upload(patterns);
  const ww::buffer<std::uint16_t> out(patterns.size());
  const int other = 1 - world.rank();
  ww::stream stream;
  ww::send_recv(stream, world.all(), in.data(), out.data(), 65536, other, other);
  ww::send_recv(stream, world.all(), in.data() + 65536, out.data() + 65536, 16, other, other);
  world.synchronize(stream);
  EXPECT_EQ(suite::download(out), patterns);

  std::vector<ww::bfloat16> mine;  // x + -0 is x, even for x = -0
  mine.reserve(patterns.size());
  for (const std::uint16_t bits : patterns) mine.push_back(ww::bfloat16::from_bits(world.rank() == 0 ? bits : 0x8000));
  std::vector<std::uint16_t> sums;
  sums.reserve(patterns.size());
  for (const ww::bfloat16 each : all_reduce(world, world.all(), mine, ww::sum{})) sums.push_back(each.bits());
  for (std::uint16_t& bits : patterns) bits = (bits & 0x7fffU) > 0x7f80 ? 0x7fc0 : bits;
  EXPECT_EQ(sums, patterns);
}

/// The reduction loop alone, which is all that depends on the type and the operator.
template <class T, class Op>
WARPWEFT_KERNEL void fold_three(const std::byte* const* operands, T* out, std::uint32_t count) {
  const ww::detail::collective::reducer<T, Op> fold{Op{}};
  fold(ww::this_block(), {operands, 3, reinterpret_cast<std::byte*>(out), count, 3, true, true});
}

template <class T, class Op>
void expect_fold(ww::world& world, std::array<double, 3> operands, double wanted, suite::place where = suite::place()) {
  using number = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
  constexpr std::size_t stride = 96;
  constexpr std::uint32_t count = 83;
  std::vector<T> values;
  for (const double each : operands) values.insert(values.end(), stride, T(static_cast<number>(each)));
  const ww::buffer<T> in = suite::upload(values);
  const ww::buffer<T> out(count);
  const auto* first = reinterpret_cast<const std::byte*>(in.data());
  const auto list = suite::upload(std::vector{first, first + (stride * sizeof(T)), first + (2 * stride * sizeof(T))});
  suite::run(world, ww::grid{1}, fold_three<T, Op>, list.data(), out.data(), count);
  const auto right = [&](T got) {
    const auto value = static_cast<double>(static_cast<number>(got));
    return value == wanted || (std::isnan(value) && std::isnan(wanted));
  };
  suite::expect(std::ranges::all_of(suite::download(out), right), "every element is as wanted", where);
}

struct greater_magnitude {
  WARPWEFT_DEVICE float operator()(float one, float other) const { return one * one < other * other ? other : one; }
};

WW_SCENARIO("each type and operator reduces", "[data]", .ranks = {1}) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  expect_fold<std::int8_t, ww::sum>(world, {100, 100, -1}, -57);
  expect_fold<std::int8_t, ww::average>(world, {-100, -100, -102}, -100);
  expect_fold<std::uint16_t, ww::product>(world, {65535, 65535, 3}, 3);
  expect_fold<std::int32_t, ww::minimum>(world, {4, -7, 2}, -7);
  expect_fold<std::uint32_t, ww::maximum>(world, {4, 4e9, 2}, 4e9);
  expect_fold<std::int64_t, ww::product>(world, {-4e9, 1e6, 2}, -8e15);
  expect_fold<std::int16_t, ww::bit_and>(world, {-2, 0x7f0f, -256}, 0x7f00);
  expect_fold<std::uint8_t, ww::bit_or>(world, {0x81, 0x03, 0x10}, 0x93);
  expect_fold<std::int64_t, ww::bit_xor>(world, {-1, 0x1p40, 5}, -0x1p40 - 6);
  expect_fold<float, ww::minimum>(world, {1, nan, -1}, nan);
  expect_fold<float, ww::average>(world, {1, 2, 4.5}, 2.5);
  expect_fold<double, ww::maximum>(world, {-1e300, 1e-300, 0}, 1e-300);
  expect_fold<ww::float16, ww::sum>(world, {2048, 1, 1}, 2050);
  expect_fold<ww::float16, ww::average>(world, {60000, 60000, 60000}, 60000);
  expect_fold<ww::bfloat16, greater_magnitude>(world, {2, -3, 1}, -3);
}

template <class T>
WARPWEFT_KERNEL void count_up(T* data, std::size_t count, T first, std::size_t* wrong) {
  const auto block = ww::this_block();
  constexpr std::size_t stride = 61;  // back from the end, and several times in every page
  for (auto i = static_cast<std::size_t>(block.rank()); i * stride < count;
       i += static_cast<std::size_t>(block.size())) {
    const std::size_t at = count - 1 - (i * stride);
    const auto value = static_cast<T>(first * static_cast<T>(at ^ at >> 13U ^ at >> 31U));
    if (wrong == nullptr) data[at] = value;
    if (wrong != nullptr && data[at] != value) ww::local_fetch_add(wrong, 1);
  }
}

WW_SCENARIO("a gibibyte is reduced, and more than four are sent, through bounded scratch", "[slow]", .ranks = {2}) {
  const ww::detail::team_parts& parts = *ww::detail::owner_access::inside(world.all());
  EXPECT((parts.scratch.size() + parts.workspaces.size()) * sizeof(std::uint64_t) <= std::size_t{32} << 20U);
  constexpr std::size_t longest = (std::size_t{1} << 32U) + 4099;
  constexpr std::size_t gibibyte = std::size_t{1} << 30U;
  const ww::buffer<std::uint8_t> data(longest);
  const ww::buffer<std::size_t> wrong(1);
  ww::stream stream;
  const auto pattern = [&](std::size_t count, int first, std::size_t* check) {
    ww::launch(stream, ww::grid{1}, count_up<std::uint8_t>, data.data(), count, static_cast<std::uint8_t>(first),
               check);
  };
  pattern(gibibyte, world.rank() + 1, nullptr);
  ww::all_reduce(stream, world.all(), data.data(), data.data(), gibibyte, ww::sum{});
  pattern(gibibyte, 3, wrong.data());
  if (world.rank() == 1) pattern(longest, 5, nullptr);
  ww::broadcast(stream, world.all(), data.data(), longest, 1);
  if (world.rank() == 0) pattern(longest, 5, wrong.data());
  world.synchronize(stream);
  EXPECT_EQ(suite::download(wrong)[0], 0);
}

}  // namespace trials

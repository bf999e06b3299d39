// Puts and gets move exactly the bytes that they name.
#pragma once

#include <bit>
#include <limits>

#include "kit.hpp"

namespace suite::data {

struct piece {
  std::size_t to;
  std::size_t from;
  std::size_t count;
};

/// Each piece gets a place of its own with guard bytes around it. Source and destination alignments vary independently.
inline std::vector<piece> lay_out(const std::vector<std::size_t>& counts, std::size_t turn) {
  std::vector<piece> pieces;
  std::size_t end = 0;
  for (const std::size_t count : counts) {
    const std::size_t i = pieces.size() + turn;
    pieces.push_back({((end + 31) / 16 * 16) + (i * 7 % 16), ((i * 5) + (i / 16)) % 16, count});
    end = pieces.back().to + count;
  }
  return pieces;
}

inline void move_and_verify(const kit& k, script& s, way how, const std::vector<piece>& pieces) {
  byte* const landed = how == way::get ? k.plain_inbox.data() : k.inbox.data();
  const bool fetch = how == way::get || how == way::get_async;
  for (const piece& p : pieces) {
    if (!fetch) k.send(s, how, p.to, p.from, p.count);
    if (how == way::get_async) s.get_async(k.inbox.local(p.to), k.source.remote(k.right, p.from), p.count);
  }
  if (how == way::get_async) s.flush_local();
  for (const piece& p : pieces) {
    if (!fetch) s.consume(k.signals[0]);
    if (how == way::get) s.get(landed + p.to, k.source.remote(k.right, p.from), p.count);
    s.verify(landed + p.to, p.count, kit::sent_by(fetch ? k.right : k.left) + p.from);
  }
  std::size_t end = 0;
  for (const piece& p : pieces) {
    s.verify(landed + end, p.to - end, guard + end);
    end = p.to + p.count;
  }
  s.verify(landed + end, 16, guard + end);
}

/// Every way at every scope. Each takes every `stride`th count, from a different start.
inline void sweep(ww::world& world, const std::vector<std::size_t>& counts, std::size_t stride) {
  std::size_t room = 0;
  const auto share = [&](std::size_t turn, std::size_t step) {
    std::vector<std::size_t> mine;
    for (std::size_t i = turn % std::min(step, counts.size()); i < counts.size(); i += step) mine.push_back(counts[i]);
    return lay_out(mine, turn);
  };
  for (std::size_t turn = 0; turn < stride; ++turn) {
    const piece last = share(turn, stride).back();
    room = std::max(room, last.to + last.count + (32 * counts.size()));
  }
  const kit k(world, room);
  std::size_t turn = 0;
  for (const way how : {way::put, way::put_async, way::put_signal, way::put_signal_async, way::get, way::get_async}) {
    const note during(name_of(how));
    for (const scope who : all_scopes) {
      // A stream launches a kernel for each step.
      const std::vector<piece> pieces = share(turn++, who == scope::stream ? 4 * stride : stride);
      k.run(who, [&](script& s) { move_and_verify(k, s, how, pieces); });
    }
    ++turn;
  }
}

WW_SCENARIO("every count up to 257 moves at any alignment, and its neighbours stay", "[data]", .ranks = {2}) {
  std::vector<std::size_t> counts(258);
  for (std::size_t i = 0; i < counts.size(); ++i) counts[i] = i;
  sweep(world, counts, 100 / scaled(100));
}

WW_SCENARIO("counts on either side of each power of two move whole", "[data]", .ranks = {2}) {
  std::vector<std::size_t> counts;
  for (std::size_t power = 512; power <= 256 << 10; power *= 2)
    counts.insert(counts.end(), {power - 1, power, power + 1});
  sweep(world, counts, scaled(100) >= 50 ? 4 : 13);
}

WW_SCENARIO("a large prime count moves whole", "[data]", .ranks = {2}) {
  constexpr std::size_t past_all_staging = 2'750'159;
  static_assert(past_all_staging > ww::detail::staging_bytes);
  const std::size_t prime = scaled(100) >= 50 ? past_all_staging : 300'007;
  const kit k(world, prime + 64);
  std::size_t turn = 0;
  for (const way how : {way::put, way::put_async, way::put_signal, way::put_signal_async, way::get, way::get_async}) {
    const note during(name_of(how));
    const std::vector<piece> pieces = lay_out({prime}, ++turn);
    k.run(all_scopes[turn % 4], [&](script& s) { move_and_verify(k, s, how, pieces); });
  }
}

WW_SCENARIO("a rank may name itself", "[data]", .ranks = {1, 2}) {
  kit k(world, 150'000);
  k.left = k.right = k.me;
  const std::vector<piece> pieces = lay_out({1, 8, 300, 140'001}, 0);
  std::size_t turn = 0;
  for (const way how : {way::put, way::put_async, way::put_signal, way::put_signal_async, way::get, way::get_async}) {
    k.run(all_scopes[turn++ % 4], [&](script& s) { move_and_verify(k, s, how, pieces); });
  }
}

WW_SCENARIO("an empty transfer moves nothing and still signals", "[data]", .ranks = {2}) {
  const kit k(world, 64);
  const auto empty = world.allocate<byte>(0);
  k.at_each_scope([&](script& s) {
    for (const way how : all_puts) k.send(s, how, 64, 64, 0);  // at the very end
    s.put_signal(empty.remote(k.right, 0), nullptr, 0, k.signals[0]);
    s.put_signal_async(empty.remote(k.right, 0), empty.local(0), 0, k.signals[0], 3);
    s.get(nullptr, empty.remote(k.right, 0), 0).get_async(empty.local(0), k.source.remote(k.right, 64), 0);
    s.put_strided(k.inbox.remote(k.right, 0), k.plain_source.data(), {.runs = 0, .run = 8, .dst_stride = 8});
    s.put_strided(k.inbox.remote(k.right, 0), k.plain_source.data(), {.runs = 4, .run = 0, .dst_stride = 8});
    s.get_strided(nullptr, k.source.remote(k.right, 0), {.runs = 0, .run = 8, .dst_stride = 8});
    s.flush_local().fence().quiet().signal_add(k.right, k.signals[0]);
    s.consume(k.signals[0], 9).verify(k.inbox.data(), 64, guard);
  });
  k.run(scope::thread, [&](script& s) { s.test(k.signals[0], 36, true).test(k.signals[0], 37, false); });
}

WW_SCENARIO("a source can be overwritten once put or flush_local returns", "[data]", .ranks = {2}) {
  constexpr std::array<std::size_t, 4> counts{5, 200, 6000, 140'000};
  const kit k(world, 150'000);
  for (const way how : all_puts) {
    const note during(name_of(how));
    const bool async = how == way::put_async || how == way::put_signal_async;
    byte* const from = async ? k.source.data() : k.plain_source.data();
    k.at_each_scope([&](script& s) {
      std::size_t to = 0;
      for (const std::size_t count : counts) {
        k.send(s.fill(from, count, pattern(count, k.me)), how, to, 0, count);
        if (async) s.flush_local();
        to += count;
      }
      s.fill(from, counts.back(), guard);
      to = 0;
      for (const std::size_t count : counts) {
        s.consume(k.signals[0]).verify(k.inbox.data() + to, count, pattern(count, k.left));
        to += count;
      }
    });
  }
}

WW_SCENARIO("put_strided and get_strided write their runs and not the gaps", "[data]", .ranks = {2}) {
  constexpr std::size_t slot = ww::detail::largest_staging_slot;
  const kit k(world, 2 * slot + 30'000);
  const std::array<ww::strided, 8> shapes{{
      {.runs = 1, .run = 33, .dst_stride = 0, .src_stride = 0},
      {.runs = 40, .run = 1, .dst_stride = 3, .src_stride = 7},        // a column
      {.runs = 600, .run = 2, .dst_stride = 2, .src_stride = 5},       // more than a link has requests in flight
      {.runs = 9, .run = 24, .dst_stride = 24, .src_stride = 24},      // contiguous
      {.runs = 5, .run = 100, .dst_stride = 131, .src_stride = 0},     // one row, repeated
      {.runs = 6, .run = 257, .dst_stride = 257, .src_stride = 1001},  // packing a tile
      {.runs = slot / 9001 + 1, .run = 9001, .dst_stride = 9010, .src_stride = 13},  // more than one staging slot
      {.runs = 2, .run = slot + 9001, .dst_stride = slot + 9100, .src_stride = slot + 19'000},
  }};
  for (const ww::strided& shape : shapes) {
    const note during(text("%zu runs of %zu", shape.runs, shape.run));
    k.at_each_scope([&](script& s) {
      s.put_strided(k.inbox.remote(k.right, 5), k.plain_source.data() + 3, shape);
      s.signal_add(k.right, k.signals[0]).consume(k.signals[0]);
      s.get_strided(k.plain_inbox.data() + 5, k.source.remote(k.left, 3), shape);
      for (byte* const target : {k.plain_inbox.data(), k.inbox.data()}) {
        std::size_t end = 0;
        for (std::size_t i = 0; i < shape.runs; ++i) {
          const std::size_t to = 5 + (i * shape.dst_stride);
          s.verify(target + to, shape.run, kit::sent_by(k.left) + 3 + (i * shape.src_stride));
          s.verify(target + end, to - end, guard + end);
          end = to + shape.run;
        }
        s.verify(target + end, 64, guard + end);
      }
    });
  }
}

WW_SCENARIO("put_value takes no value for an empty slot", "[data]", .ranks = {2}) {
  using real = std::numeric_limits<double>;
  std::vector<std::uint64_t> values{0, ~std::uint64_t{0}, ~std::uint64_t{0} >> 1, 0xdeadbeefdeadbeefU, 0xffffffffU};
  for (const double each : {-0.0, real::quiet_NaN(), -real::quiet_NaN(), real::signaling_NaN(), real::denorm_min()}) {
    values.push_back(std::bit_cast<std::uint64_t>(each));
  }
  const auto words = world.allocate<std::uint64_t>(values.size());
  const kit k(world, 16);
  for (const scope who : all_scopes) {
    copy_bytes(words.data(), bytes_of(guard, 8 * values.size()).data(), 8 * values.size());
    meet();
    k.run(who, [&](script& s) {
      for (std::size_t i = 0; i < values.size(); ++i) s.put_value(words.remote(k.right, i), values[i]);
      s.put_value(k.inbox.remote(k.right, 7), byte_at(pattern(2)));
      s.signal_add(k.right, k.signals[0]).consume(k.signals[0]);
      s.verify(k.inbox.data(), 7, guard).verify(k.inbox.data() + 7, 1, pattern(2));
      s.verify(k.inbox.data() + 8, 8, guard + 8);
    });
    EXPECT_EQ(download(words), values);
  }
}

/// Slot i gets the pattern i * step, and a last slot stays as it was.
static WARPWEFT_KERNEL void send_halves(ww::world_view world, verdict judge, ww::window_view<std::uint16_t> halves,
                                        ww::signal_array_view arrived, std::size_t step) {
  const auto block = ww::this_block();
  const int right = (world.rank() + 1) % world.size();
  const auto first = static_cast<std::size_t>(block.rank());
  const auto lanes = static_cast<std::size_t>(block.size());
  const std::size_t count = halves.size() - 1;
  for (std::size_t i = first; i < count; i += lanes) {
    KERNEL_OK(ww::put_value(ww::this_thread(), world, halves.remote(right, i), 0xffff - (i * step)));
  }
  KERNEL_OK(ww::signal_add(block, world, right, arrived[0]));
  KERNEL_OK(ww::consume(block, world, arrived[0]));
  for (std::size_t i = first; i < count; i += lanes) KERNEL_EXPECT(halves.data()[i] == 0xffff - (i * step));
  KERNEL_EXPECT(halves.data()[count] == 0);
}

WW_SCENARIO("every 16-bit pattern arrives", "[data]", .ranks = {2}) {
  const std::size_t step = 100 / scaled(100);
  const auto halves = world.allocate<std::uint16_t>((0xffff / step) + 2);
  const auto arrived = world.allocate_signals(1);
  judged_stream(world).launch({}, send_halves, halves.view(), arrived.view(), step).run();
}

struct triple {
  std::int32_t rank, index, twice;
};

WARPWEFT_DEVICE inline bool is(const triple& t, int rank, int index) {
  return t.rank == rank && t.index == index && t.twice == 2 * index;
}

/// `rows` holds 32 elements. The sources are shared memory and a lane's own stack.
static WARPWEFT_KERNEL void send_triples(ww::world_view world, verdict judge, ww::window_view<triple> rows,
                                         ww::window_view<float> reals, ww::signal_array_view arrived) {
  const auto block = ww::this_block();
  const int me = world.rank();
  const int peer = 1 - me;
  auto* shared = ww::block_scratch<triple>();
  for (int i = block.rank(); i < 8; i += block.size()) rows.data()[i] = shared[i] = {me, i, 2 * i};

  KERNEL_OK(ww::put(block, world, rows.remote(peer, 9), shared + 1, 2));
  KERNEL_OK(ww::put_async(block, world, rows.remote(peer, 12), rows.local(3), 2));
  KERNEL_OK(ww::put_strided(block, world, rows.remote(peer, 15), shared, {2, 2, 3, 4}));
  KERNEL_OK(ww::put_value(block, world, reals.remote(peer, 1), 7));  // an int, converted
  if (block.rank() == 0) {
    const triple own{me, 50, 100};
    KERNEL_OK(ww::put(ww::this_thread(), world, rows.remote(peer, 21), &own, 1));
  }
  KERNEL_OK(ww::signal_add(block, world, peer, arrived[0]));
  KERNEL_OK(ww::consume(block, world, arrived[0]));

  const triple* got = rows.data();
  KERNEL_EXPECT(is(got[9], peer, 1) && is(got[10], peer, 2) && is(got[12], peer, 3) && is(got[13], peer, 4));
  KERNEL_EXPECT(is(got[15], peer, 0) && is(got[16], peer, 1) && is(got[18], peer, 4) && is(got[19], peer, 5));
  KERNEL_EXPECT(is(got[21], peer, 50));
  KERNEL_EXPECT(is(got[8], 0, 0) && is(got[11], 0, 0) && is(got[14], 0, 0) && is(got[17], 0, 0) && is(got[20], 0, 0));
  KERNEL_EXPECT(reals.data()[0] == 0.0F && reals.data()[1] == 7.0F && reals.data()[2] == 0.0F);

  KERNEL_OK(ww::get(block, world, shared + 2, rows.remote(peer, 5), 3));
  KERNEL_EXPECT(is(shared[1], me, 1) && is(shared[2], peer, 5) && is(shared[4], peer, 7) && is(shared[5], me, 5));
  KERNEL_OK(ww::get_async(block, world, rows.local(30), rows.remote(peer, 6), 1));
  KERNEL_OK(ww::flush_local(block, world));
  KERNEL_EXPECT(is(got[29], 0, 0) && is(got[30], peer, 6) && is(got[31], 0, 0));
}

WW_SCENARIO("offsets and counts are in elements, and a plain pointer may be scratch or stack", "[data]", .ranks = {2}) {
  const auto rows = world.allocate<triple>(32);
  const auto reals = world.allocate<float>(3);
  const auto arrived = world.allocate_signals(1);
  const ww::grid one_block{.blocks = 1, .threads = 0, .scratch_bytes = 8 * sizeof(triple)};
  judged_stream(world).launch(one_block, send_triples, rows.view(), reals.view(), arrived.view()).run();
}

}  // namespace suite::data

// A bad argument gets an error that names it, on every rank, and changes no byte.
#pragma once

#include <string_view>

#include "kit.hpp"

namespace suite::bad_input {

inline constexpr std::size_t size = 1000;
inline constexpr std::size_t huge = ~std::size_t{0};

/// A kit, with a window of words for the atomics and for counts whose size in bytes overflows.
struct tools : kit {
  explicit tools(ww::world& in) : kit(in, size), words(in.allocate<std::uint64_t>(4, {.atomics = true})) {}

  [[nodiscard]] remote_bytes at(std::size_t offset) const { return inbox.remote(1, offset); }
  [[nodiscard]] byte* plain() const { return plain_source.data(); }

  ww::window<std::uint64_t> words;
};

struct mistake {
  ww::status code;
  std::string_view call;
  std::string_view detail;
  void (*make)(script&, const tools&);
};

/// Rank 0 makes each mistake in a new world, at the next scope, while rank 1 waits for a signal that never comes.
inline void try_each(std::initializer_list<mistake> mistakes) {
  std::size_t turn = 0;
  for (const mistake& one : mistakes) {
    const note during(text("mistake %zu", turn));
    const scope who = all_scopes[(seed() + turn++) % 4];
    with_world([&](ww::world& world) {
      const tools t(world);
      meet();
      script s(world, who);
      if (t.me == 0) one.make(s, t);
      if (t.me == 1) s.consume(t.signals[0]);
      s.fails(one.code).on_channel(0);
      s.put(t.inbox.remote(t.right, 0), t.plain(), 8).fails(one.code);  // the failure sticks
      s.put_value(t.inbox.remote(t.right, 0), 1).fails(one.code);
      s.signal_add(t.right, t.signals[1]).fails(one.code);
      s.start();
      s.finish().expect(one.code, {one.call, "rank 0", one.detail});
      attempt([&] { world.check(); }).expect(one.code, {one.call, one.detail});
      meet();
      EXPECT_EQ(download(t.inbox), t.blank);
      EXPECT_EQ(download(t.plain_inbox), t.blank);
      EXPECT_EQ(download(t.source), bytes_of(kit::sent_by(t.me), size));
      EXPECT_EQ(download(t.words), {0, 0, 0, 0});
    });
  }
}

inline constexpr ww::status invalid = ww::status::invalid_argument;
inline constexpr ww::status outside = ww::status::out_of_bounds;

WW_SCENARIO("a bad rank, channel or pointer is refused", "[failure][once]", .ranks = {2}) {
  try_each({
      {invalid, "put", "rank 2", [](script& s, const tools& t) { s.put(t.inbox.remote(2, 0), t.plain(), 8); }},
      {invalid, "get", "rank -1",
       [](script& s, const tools& t) { s.get(t.plain_inbox.data(), t.source.remote(-1, 0), 8); }},
      {invalid, "signal_add", "rank 1048577", [](script& s, const tools& t) { s.signal_add(1048577, t.signals[0]); }},
      {invalid, "put_value", "channel 64", [](script& s, const tools& t) { s.on_channel(64).put_value(t.at(0), 1); }},
      {invalid, "put_value", "rank -1", [](script& s, const tools& t) { s.put_value(t.inbox.remote(-1, 0), 1); }},
      {invalid, "put_value", "empty", [](script& s, const tools&) { s.put_value(remote_bytes{}, 1); }},
      {invalid, "quiet", "channel -1", [](script& s, const tools&) { s.on_channel(-1).quiet(); }},
      {invalid, "put_signal", "null",
       [](script& s, const tools& t) { s.put_signal(t.at(0), nullptr, 8, t.signals[0]); }},
      {invalid, "put_async", "empty", [](script& s, const tools& t) { s.put_async({}, t.source.local(0), 8); }},
      {invalid, "put_async", "overlap",
       [](script& s, const tools& t) { s.put_async(t.source.remote(0, 1), t.source.local(0), 8); }},
      {invalid, "put_strided", "overlap",
       [](script& s, const tools& t) { s.put_strided(t.at(0), t.plain(), {2, 8, 7, 8}); }},
      {invalid, "get_strided", "overlap",
       [](script& s, const tools& t) { s.get_strided(t.plain_inbox.data(), t.at(0), {2, 8, 7, 8}); }},
      {invalid, "get_strided", "partly overlap",
       [](script& s, const tools& t) { s.get_strided(t.source.data() + 2, t.source.remote(0, 0), {2, 4, 8, 8}); }},
  });
}

WW_SCENARIO("a range that leaves its window or overflows is refused whole", "[failure][once]", .ranks = {2}) {
  try_each({
      {outside, "put", "count 1001", [](script& s, const tools& t) { s.put(t.at(0), t.plain(), size + 1); }},
      {outside, "put_value", "offset 1000", [](script& s, const tools& t) { s.put_value(t.at(size), 1); }},
      {outside, "put_value", "offset 4294967296",  // its lower half is 0
       [](script& s, const tools& t) { s.put_value(t.at(std::size_t{1} << 32), 1); }},
      {outside, "put_signal", "offset 1001",
       [](script& s, const tools& t) { s.put_signal(t.at(size + 1), t.plain(), 0, t.signals[0]); }},
      {outside, "put", "18446744073709551615", [](script& s, const tools& t) { s.put(t.at(huge), t.plain(), 2); }},
      {outside, "get", "18446744073709551615",
       [](script& s, const tools& t) { s.get(t.plain_inbox.data(), t.source.remote(1, 8), huge); }},
      {outside, "put_async", "local offset 993",
       [](script& s, const tools& t) { s.put_async(t.at(0), t.source.local(993), 8); }},
      {outside, "get_async", "local offset 993",
       [](script& s, const tools& t) { s.get_async(t.inbox.local(993), t.source.remote(1, 0), 8); }},
      {outside, "put_value", "2305843009213693952",  // times 8 is 0
       [](script& s, const tools& t) { s.put_value(t.words.remote(1, std::size_t{1} << 61), 1); }},
      {outside, "put_strided", "11 strided runs",
       [](script& s, const tools& t) { s.put_strided(t.at(0), t.plain(), {11, 1, 100, 1}); }},
      {outside, "put_strided", "3 strided runs",
       [](script& s, const tools& t) { s.put_strided(t.at(0), t.plain(), {3, 1, std::size_t{1} << 63, 1}); }},
      {outside, "get_strided", "11 strided runs",
       [](script& s, const tools& t) { s.get_strided(t.plain_inbox.data(), t.source.remote(1, 0), {11, 1, 1, 100}); }},
      {outside, "atomic_fetch_add", "offset 4",
       [](script& s, const tools& t) { s.atomic_fetch_add(t.words.remote(1, 4), 1, 0); }},
  });
}

WW_SCENARIO("a signal that does not exist is refused, and so is the put before it", "[failure][once]", .ranks = {2}) {
  try_each({
      {outside, "put_signal_async", "signal 64",
       [](script& s, const tools& t) { s.put_signal_async(t.at(0), t.source.local(0), 8, t.signals[64]); }},
      {outside, "wait_until", "signal 64", [](script& s, const tools& t) { s.wait_until(t.signals[64], 0); }},
      {outside, "wait_any", "count 5", [](script& s, const tools& t) { s.wait_any(t.signals.view(), 60, 5, 0); }},
      {invalid, "wait_any", "is 0", [](script& s, const tools& t) { s.wait_any(t.signals.view(), 0, 0, 0); }},
  });
}

WW_SCENARIO("a window is refused for atomics it lacks, in another world, and once released", "[failure][once]",
            .ranks = {2}) {
  const auto foreign = world.allocate<std::uint64_t>(1, {.atomics = true});
  const auto refused = [](ww::world& in, remote_word word, std::initializer_list<std::string_view> words) {
    meet();
    script s(in, scope::stream);
    s.atomic_add(word, 1).start();
    const thrown ending = s.finish();
    EXPECT(ending.status == invalid || ending.status == outside);
    ending.expect(ending.status, words);
  };
  with_world([&](ww::world& in) {
    const auto plain = in.allocate<std::uint64_t>(1);
    refused(in, plain.remote(right_of(in), 0), {"atomic_add", ".atomics = true"});
  });
  with_world([&](ww::world& in) { refused(in, foreign.remote(right_of(in), 0), {"another world"}); });
  with_world([&](ww::world& in) {
    auto gone = in.allocate<std::uint64_t>(1, {.atomics = true});
    const remote_word stale = gone.remote(right_of(in), 0);
    in.release(std::move(gone));
    refused(in, stale, {"atomic_add"});
  });
  meet();
  EXPECT_EQ(download(foreign).front(), 0U);
}

}  // namespace suite::bad_input

// `all_gather_v`, `all_to_all_v` with known counts, and a `send_recv` of two lengths.
#pragma once

#include <algorithm>
#include <functional>

#include "failures.hpp"

namespace trials {

/// The arguments of any of the three calls.
struct uneven_call {
  operation what;
  const std::uint32_t* in;
  std::uint32_t* out;
  std::size_t count = 0;  // to send
  std::size_t room = 0;   // the capacity, or the count to receive
  const std::size_t* send_counts = nullptr;
  std::size_t* recv_counts = nullptr;
  ww::status* outcome = nullptr;
  int to = 0;
  int from = 0;
};

#define WW_RUN_UNEVEN(who, team, c)                                                                                 \
  ((c).what == operation::all_gather_v                                                                              \
       ? ww::all_gather_v(who, team, (c).in, (c).count, (c).out, (c).room, (c).recv_counts, (c).outcome)            \
   : (c).what == operation::all_to_all_v                                                                            \
       ? ww::all_to_all_v(who, team, (c).in, (c).send_counts, (c).out, ww::known_counts{(c).recv_counts, (c).room}) \
       : ww::send_recv(who, team, (c).in, (c).count, (c).to, (c).out, (c).room, (c).from))

/// `outcome` gets what the call returned.
template <class Who>
WARPWEFT_KERNEL void uneven_kernel(ww::team_view team, uneven_call call, ww::status* outcome) {
  ww::status returned{};
  if constexpr (std::is_same_v<Who, ww::grid_group>) {
    returned = WW_RUN_UNEVEN(ww::this_grid(), team, call);
  } else {
    returned = WW_RUN_UNEVEN(ww::this_block(), team, call);
  }
  if (outcome != nullptr && ww::block_index() == 0 && ww::this_block().rank() == 0) *outcome = returned;
}

/// The form is a stream, a block or a grid, by `turn`.
inline void enqueue(const ww::stream& stream, ww::team_view team, uneven_call call, int turn) {
  if (turn % 3 == 0) return WW_RUN_UNEVEN(stream, team, call);
  ww::status* outcome = std::exchange(call.outcome, nullptr);
  ww::launch(stream, ww::grid{turn % 3 == 1 ? 1 : 3},
             turn % 3 == 1 ? uneven_kernel<ww::block_group> : uneven_kernel<ww::grid_group>, team, call, outcome);
}

using pair_count = std::function<std::size_t(int from, int to)>;

/// One rank's buffers for a call in which `sent(from, to)` elements go between two ranks, and the receiver expects
/// `expected(from, to)`. A `send_recv` goes to the rank two further on. The output ends in a guard.
class uneven_trial {
 public:
  static constexpr std::uint32_t untouched = 0xdeadbeef;

  /// (all of the world, if it is in a window)
  uneven_trial(ww::world& world, ww::team_view team, operation what, const pair_count& sent, const pair_count& expected,
               const setting& how)
      : model_(team, what, sent, expected),
        in_(world, how, model_.in),
        out_(world, how, blank()),
        send_counts_(suite::upload(model_.send_counts)),
        recv_counts_(suite::upload(what == operation::all_gather_v ? model_.send_counts : model_.recv_counts)),
        call_{what,
              in_.data(),
              out_.data(),
              model_.in.size(),
              model_.out.size() - guard,
              send_counts_.data(),
              recv_counts_.data(),
              outcome_.data(),
              model_.to,
              model_.from} {}

  [[nodiscard]] uneven_call call() const { return call_; }
  [[nodiscard]] std::vector<std::uint32_t> blank() const { return std::vector(model_.out.size(), untouched); }
  [[nodiscard]] std::vector<std::uint32_t> output() const { return suite::download(out_); }
  void clear() const { suite::copy_bytes(out_.data(), blank().data(), out_.size() * sizeof untouched); }

  /// After an overflow, the output is untouched.
  void expect(ww::status wanted) const {
    EXPECT_EQ(suite::download(outcome_)[0], wanted);
    EXPECT_EQ(suite::download(recv_counts_), model_.recv_counts);
    EXPECT_EQ(suite::download(out_), wanted == ww::status::ok ? model_.out : blank());
  }

  /// Every element is either untouched, or what its own part should hold.
  void expect_no_stray_write() const {
    EXPECT(std::ranges::equal(suite::download(out_), model_.out,
                              [](std::uint32_t got, std::uint32_t right) { return got == right || got == untouched; }));
  }

 private:
  static constexpr std::size_t guard = 64;

  struct model {
    model(ww::team_view team, operation what, const pair_count& sent, const pair_count& expected)
        : to((team.rank() + 2) % team.size()), from((team.rank() + (2 * team.size()) - 2) % team.size()) {
      const int me = team.rank();
      const bool gathers = what == operation::all_gather_v;  // every rank gets what rank 0 does
      for (int peer = 0; peer < team.size(); ++peer) {
        const bool sends = gathers ? peer == 0 : what != operation::send_recv || peer == to;
        const bool receives = what != operation::send_recv || peer == from;
        const int receiver = gathers ? 0 : me;
        send_counts.push_back(sends ? sent(me, peer) : 0);
        recv_counts.push_back(receives ? expected(peer, receiver) : 0);
        for (std::size_t i = 0; i < send_counts.back(); ++i) in.push_back(noise(static_cast<unsigned>(peer), me, i));
        for (std::size_t i = 0; i < recv_counts.back(); ++i)
          out.push_back(noise(static_cast<unsigned>(receiver), peer, i));
      }
      out.resize(out.size() + guard, untouched);
    }

    int to;
    int from;
    std::vector<std::size_t> send_counts;
    std::vector<std::size_t> recv_counts;
    std::vector<std::uint32_t> in;
    std::vector<std::uint32_t> out;
  };

  model model_;
  storage<std::uint32_t> in_;
  storage<std::uint32_t> out_;
  ww::buffer<std::size_t> send_counts_;
  ww::buffer<std::size_t> recv_counts_;
  ww::buffer<ww::status> outcome_{1};
  uneven_call call_;
};

inline constexpr operation uneven_kinds[] = {operation::all_gather_v, operation::all_to_all_v, operation::send_recv};

/// Enough elements to be written straight into a window.
inline constexpr std::size_t long_part = (ww::detail::collective::min_direct_write_bytes / sizeof(std::uint32_t)) + 13;

/// Long, short and empty parts.
inline std::size_t mixed_counts(int from, int to) {
  if ((from + (2 * to)) % 5 == 1) return long_part;
  return (from + to) % 3 == 2 ? 0 : noise(3, from, static_cast<unsigned>(to)) % 3000;
}

WW_SCENARIO("uneven calls take long, short and empty parts, in any form and memory", "[data]", .ranks = {1, 2, 3, 5}) {
  const pair_count none = [](int, int) { return std::size_t{0}; };
  const shaped_team hosts(world, shapes(world.size()).back());
  ww::stream stream;
  int turn = world.rank();
  for (const ww::team_view& team : {world.all().view(), hosts.team.view()}) {
    for (const operation what : uneven_kinds) {
      const suite::note which(to_string(what));
      const auto run = [&](const pair_count& count, const setting& how) {
        const uneven_trial t(world, team, what, count, count, how);
        enqueue(stream, team, t.call(), turn++);
        world.synchronize(stream);
        t.expect(ww::status::ok);
      };
      run(none, {});
      run(mixed_counts, {});
      run(mixed_counts, {.in_window = true, .opts_out = world.rank() == 3});
    }
    ++turn;
  }
}

WW_SCENARIO("an all_gather_v that one rank has no room for touches nothing, and the world goes on", "[data]",
            .ranks = {3}) {
  const pair_count count = [](int from, int) { return std::size_t{7} * static_cast<unsigned>(from); };
  const uneven_trial t(world, world.all(), operation::all_gather_v, count, count, {});
  ww::stream stream;
  for (const ww::status wanted : {ww::status::overflow, ww::status::ok}) {
    uneven_call call = t.call();
    if (wanted == ww::status::overflow && world.rank() == 1) --call.room;
    enqueue(stream, world.all(), call, world.rank());
    world.synchronize(stream);
    t.expect(wanted);
  }
}

WW_SCENARIO("known counts that overflowed write nothing, unless the host has had the chance to make room", "[failure]",
            .ranks = {2}) {
  const pair_count count = [](int, int) { return std::size_t{20}; };
  suite::with_world([&](ww::world& in) {
    const uneven_trial keys(in, in.all(), operation::all_to_all_v, count, count, {});
    const uneven_trial other(in, in.all(), operation::all_to_all_v, count, count, {});
    const ww::stream stream;
    const auto trade = [&](const uneven_call& c, std::size_t room) {
      ww::all_to_all_v(stream, in.all(), c.in, c.send_counts, c.out, room, c.recv_counts, c.outcome);
    };
    const auto further_column = [&, c = keys.call()] {
      ww::all_to_all_v(stream, in.all(), c.in, c.send_counts, c.out, ww::known_counts{c.recv_counts});
    };
    const auto expect_delivery = [&] {
      in.synchronize(stream);
      EXPECT_EQ(keys.output(), other.output());
      keys.clear();
    };
    trade(keys.call(), 39);
    in.synchronize(stream);
    keys.expect(ww::status::overflow);
    trade(other.call(), 40);
    further_column();
    expect_delivery();
    other.expect(ww::status::ok);

    trade(keys.call(), 39);
    trade(keys.call(), 40);
    further_column();
    expect_delivery();

    suite::meet();
    trade(keys.call(), 39);
    trade(other.call(), 38);
    further_column();
    suite::attempt([&] { in.synchronize(stream); }).expect(ww::status::overflow, {"needs 40 and has 39"});
    suite::meet();
    EXPECT_EQ(keys.output(), keys.blank());
  });
}

WW_SCENARIO("known counts write nothing after a replayed overflow whose parts collided", "[failure]", .ranks = {2}) {
  const pair_count count = [](int, int) { return std::size_t{20}; };
  suite::with_world([&](ww::world& in) {
    const uneven_trial t(in, in.all(), operation::all_to_all_v, count, count, {});
    const uneven_call c = t.call();
    const ww::buffer<std::size_t> offsets = suite::upload(std::vector<std::size_t>{0, 10});
    const ww::stream stream;
    const auto graph = ww::detail::platform::capture(stream, [&] {
      ww::all_to_all_v(stream, in.all(), c.in, c.send_counts, nullptr, c.out, 35, c.recv_counts, offsets.data(),
                       c.outcome);
    });
    in.synchronize(stream);
    suite::meet();
    graph.launch(stream);
    ww::all_to_all_v(stream, in.all(), c.in, c.send_counts, c.out, ww::known_counts{c.recv_counts});
    suite::attempt([&] { in.synchronize(stream); }).expect(ww::status::overflow, {"needs 40 and has 35"});
    suite::meet();
    EXPECT_EQ(t.output(), t.blank());
  });
}

WW_SCENARIO("captured uneven calls, gathers and scatters replay", "[order]", .ranks = {3}) {
  const ww::team_view team = world.all();
  const ww::stream stream;
  for (const operation what : uneven_kinds) {
    const uneven_trial t(world, team, what, mixed_counts, mixed_counts, {});
    const ww::buffer<int> mine(1);
    const ww::buffer<int> all(3);
    const ww::buffer<int> back(1);
    const auto graph = ww::detail::platform::capture(stream, [&] {
      ww::gather(stream, team, mine.data(), all.data(), 1, 2);
      enqueue(stream, team, t.call(), 0);
      ww::scatter(stream, team, all.data(), back.data(), 1, 2);
    });
    for (int replay = 1; replay <= 3; ++replay) {
      const int value = (10 * replay) + world.rank();
      suite::copy_bytes(mine.data(), &value, sizeof value);
      t.clear();
      graph.launch(stream);
      world.synchronize(stream);
      t.expect(ww::status::ok);
      EXPECT_EQ(suite::download(back), {value});
    }
  }
}

// Ranks 0 and 2 are neighbours in the first team, and unconnected in the second. The deadlock detector is kept out.
WW_SCENARIO("a count that disagrees with its sender's is a mismatch, and nothing is written past a part", "[failure]",
            .ranks = {4}) {
  struct lengths {
    std::size_t sent;
    std::size_t expected;
  };
  constexpr lengths all[] = {{6, 5}, {0, 5}, {5, 0}, {long_part, 5}, {5, long_part}, {2 * long_part, long_part}};
  int turn = 0;
  for (const lengths& wrong : all) {
    for (const operation what : {operation::all_to_all_v, operation::send_recv}) {
      const suite::note which(suite::text("%s of %zu for %zu", to_string(what), wrong.sent, wrong.expected));
      const auto between = [](std::size_t count) {  // in both directions, so that neither rank is only listening
        return [count](int from, int to) { return from + to == 2 && from != to ? count : 3; };
      };
      for (const std::vector<int>& hosts : {std::vector<int>{}, std::vector{0, 1, 1, 0}}) {
        suite::with_world([&](ww::world& in) {
          const shaped_team made(in, {.hosts = hosts, .long_wait = std::chrono::hours(1)});
          const uneven_trial t(in, made.team, what, between(wrong.sent), between(wrong.expected), {.in_window = true});
          ww::stream stream;
          suite::meet();
          enqueue(stream, made.team, t.call(), turn);
          ww::barrier(stream, made.team);
          suite::attempt([&] { in.synchronize(stream); })
              .expect(ww::status::mismatch,
                      {suite::text("(count %zu,", wrong.sent), suite::text("(count %zu,", wrong.expected)});
          suite::meet();
          t.expect_no_stray_write();
        });
      }
      ++turn;
    }
  }
}

WW_SCENARIO("an uneven call's bad argument is named", "[failure]", .ranks = {2}) {
  const auto refused = [](operation what, const std::function<void(uneven_call&, int rank)>& spoil, ww::status wanted,
                          std::initializer_list<std::string_view> words, suite::place where = suite::place()) {
    suite::with_world([&](ww::world& in) {
      const pair_count count = [](int, int) { return std::size_t{20}; };
      const uneven_trial t(in, in.all(), what, count, count, {});
      uneven_call call = t.call();
      spoil(call, in.rank());
      ww::stream stream;
      suite::meet();
      enqueue(stream, in.all(), call, in.rank());
      suite::attempt([&] { in.synchronize(stream); }).expect(wanted, words, where);
      suite::meet();
      t.expect_no_stray_write();
    });
  };
  constexpr ww::status invalid = ww::status::invalid_argument;
  constexpr ww::status mismatch = ww::status::mismatch;
  constexpr operation gathers = operation::all_gather_v;
  constexpr operation known = operation::all_to_all_v;
  refused(gathers, [](uneven_call& c, int) { c.in = c.out + 1; }, invalid, {"all_gather_v", "overlap"});
  refused(gathers, [](uneven_call& c, int) { c.in = reinterpret_cast<std::uint32_t*>(c.recv_counts); }, invalid,
          {"overlap"});
  refused(gathers, [](uneven_call& c, int) { c.count = SIZE_MAX / 2; }, invalid, {"overflows"});
  refused(known, [](uneven_call& c, int) { c.recv_counts = nullptr; }, invalid, {"all_to_all_v", "null"});
  refused(known, [](uneven_call& c, int) { --c.room; }, ww::status::overflow, {"needs 40 and has 39"});
  refused(known, [](uneven_call& c, int) { c.in = c.out; }, invalid, {"all_to_all_v", "overlap"});
  refused(known,
          [](uneven_call& c, int) { suite::copy_bytes(c.recv_counts, std::vector<std::size_t>{9, 9}.data(), 16); },
          mismatch, {"sends itself 20 elements, but expects 9"});
  refused(known, [](uneven_call& c, int rank) { c.what = rank == 0 ? known : gathers; }, mismatch,
          {"all_gather_v(type uint32)", "all_to_all_v(type uint32, known_counts"});
  refused(operation::send_recv, [](uneven_call& c, int) { --c.room; }, mismatch, {"send_recv", "sends itself 20"});
  refused(operation::send_recv,
          [](uneven_call& c, int rank) {
            c = {.what = c.what, .in = c.out, .out = c.out, .count = 4, .room = 5, .to = 1 - rank, .from = 1 - rank};
          },
          invalid, {"send_recv", "overlap"});
}

}  // namespace trials

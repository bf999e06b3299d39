// The two ends of a link, joined by a network that delivers in any order.
#pragma once

#include <malloc.h>

#include <cstdint>
#include <random>
#include <vector>

#include <warpweft/core/state.hpp>
#include <warpweft/proxy/link.hpp>

#include "proxy/target.hpp"
#include "support/catch.hpp"

namespace proxy_test {

class shuffled_link {
 public:
  explicit shuffled_link(std::uint32_t seed) : random_(seed) {}

  /// Fails if a frame is applied out of order, twice, or before its writes are visible, or if nothing can move.
  void run(std::size_t frames) {
    while (applied_ < frames) {
      const bool sent = random_() % 2 == 0 && send();
      if (!sent && !deliver()) REQUIRE(send());
    }
  }

 private:
  enum class what : std::uint8_t { write, frame, ack, flush };
  struct packet {
    what kind;
    std::size_t frame;  // counted from 0
    wire::header head;
  };

  bool send() {
    const std::uint64_t bytes = 1 + random_() % wire::max_piece;
    if (random_() % 2 == 0 && !out_.ack_is_due() && out_.may_write(bytes)) {
      wire::header tag{};
      tag.sequence = out_.next_slot();
      air_.push_back({what::write, invisible_.size() - 1, tag});
      ++invisible_.back();
      out_.wrote(bytes, true);
      return true;
    }
    if (!out_.may_number()) return false;
    wire::header head{};
    out_.number(head, false);
    out_.sent(head);
    air_.push_back({what::frame, invisible_.size() - 1, head});
    invisible_.push_back(0);
    return true;
  }

  bool deliver() {
    if (air_.empty()) return false;
    std::swap(air_[random_() % air_.size()], air_.back());
    const packet next = air_.back();
    air_.pop_back();
    switch (next.kind) {
      case what::write:
        in_.count_arrival(next.head.sequence);
        landed_.push_back(next.frame);
        break;
      case what::frame: receive(next); break;
      case what::ack:
        REQUIRE(out_.is_plausible(next.head.ack));
        out_.acknowledge(next.head.ack);
        break;
      case what::flush:
        for (const std::size_t frame : std::exchange(flushing_, {})) --invisible_[frame];
        in_.end_flush();
        break;
    }
    for (auto due = in_.take_due(); !due.empty(); due = in_.take_due()) apply(wire::read<packet>(due.data()));
    if (in_.begin_flush()) {
      flushing_ = std::exchange(landed_, {});
      air_.push_back({what::flush, 0, {}});
    }
    return true;
  }

  void receive(const packet& frame) {
    REQUIRE(in_.is_new(frame.head.sequence));
    const proxy::frame_dependencies needs{frame.head.writes, frame.head.has(wire::header::needs_flush)};
    if (in_.is_due(frame.head.sequence, needs)) {
      apply(frame);
    } else {
      proxy::receive_window::frame copy(sizeof frame);
      wire::write(copy.data(), frame);
      in_.hold(frame.head.sequence, needs, copy);
    }
    REQUIRE_FALSE(in_.is_new(frame.head.sequence));
  }

  void apply(const packet& frame) {
    REQUIRE(frame.frame == applied_++);
    REQUIRE(invisible_[frame.frame] == 0);
    in_.advance();
    wire::header ack{};
    ack.ack = in_.expected();
    if (frame.head.has(wire::header::wants_ack)) air_.push_back({what::ack, 0, ack});
  }

  std::mt19937 random_;
  proxy::send_window out_;
  proxy::receive_window in_;
  std::vector<packet> air_;
  std::vector<int> invisible_{0};  // each frame's writes that kernels cannot see yet
  std::vector<std::size_t> landed_;
  std::vector<std::size_t> flushing_;
  std::size_t applied_ = 0;
};

TEST_CASE("a frame or a write is lost only if it is missing at two probes in a row") {
  proxy::receive_window in;
  const std::uint32_t first = in.expected();
  const auto twice = [&](std::uint32_t next) {
    CHECK_FALSE(in.has_lost_any_before(first));  // a probe that follows nothing new
    CHECK_FALSE(in.has_lost_any_before(next));
    return in.has_lost_any_before(next);
  };
  CHECK_FALSE(twice(first));
  CHECK_FALSE(twice(first - 1));
  CHECK(twice(first + 1));
  in.hold(first, {.writes = 1, .copies = true}, proxy::receive_window::frame(1));
  CHECK(twice(first + 1));
  in.count_arrival(first);
  CHECK_FALSE(twice(first + 1));  // it only waits for its copies
}

}  // namespace proxy_test

TEST_CASE("frames apply in order, once, and after their writes, across the wrap of their numbers") {
  for (std::uint32_t seed = 0; seed < 20; ++seed) proxy_test::shuffled_link(seed).run(1000);
}

TEST_CASE("a link refuses numbers outside its windows") {
  using namespace proxy_test;
  const proxy::receive_window in;
  CHECK(in.is_new(wire::first_sequence + wire::frame_window - 1));
  CHECK_FALSE(in.is_new(wire::first_sequence + wire::frame_window));
  CHECK_FALSE(in.is_new(wire::first_sequence - 1));

  proxy::send_window out;
  CHECK_FALSE(out.is_plausible(wire::first_sequence + 1));
  out.wrote(wire::write_window, false);
  CHECK_FALSE(out.may_write(1));
  wire::header head{};
  out.number(head, false);
  out.sent(head);
  CHECK(head.has(wire::header::wants_ack));
  out.acknowledge(wire::first_sequence + 1);
  CHECK(out.may_write(wire::write_window));
}

TEST_CASE("the per-peer tables of 131,072 ranks take under 64 MiB with ten windows", "[no-sanitizer]") {
  using namespace proxy_test;
  constexpr int ranks = 131'072;
  constexpr int windows = 10 + 3;  // and those of the team of all ranks
  constexpr int channels = 8;
  const auto in_use = [] { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; };
  const std::size_t before = in_use();

  std::vector<proxy::window_route> routes(windows);
  for (proxy::window_route& each : routes) each.size_for(ranks, 1);
  const std::vector<warpweft::detail::peer_entry> kernels_tables(std::size_t{windows} * ranks);
  std::vector<proxy::link_table> links;
  for (int channel = 0; channel < channels; ++channel) {
    proxy::link_table& table = links.emplace_back(ranks, channel);
    for (int distance = 1; distance < ranks; distance *= 2) {  // the partners of a logarithmic schedule
      CHECK(table[distance].peer + table[ranks - distance].peer == ranks);
    }
  }
  const std::size_t bytes = in_use() - before;
  WARN(bytes << " bytes");
  CHECK(bytes > kernels_tables.size() * sizeof kernels_tables[0]);
  CHECK(bytes < 64 << 20);
}

// Frames: what is applied, and what is refused.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "proxy/target.hpp"
#include "support/catch.hpp"

namespace proxy_test {

struct body {
  std::vector<std::byte> bytes;

  template <class T>
  body& raw(const T& value) {
    bytes.resize(bytes.size() + sizeof value);
    wire::write(&bytes[bytes.size() - sizeof value], value);
    return *this;
  }
  body& add(wire::kind what, unsigned modifier, std::uint32_t window, std::uint64_t offset, std::uint64_t operand) {
    return raw(wire::record::make(what, modifier, window, offset, operand));
  }
};

inline std::uint64_t word(const target& rank, std::size_t window, std::size_t offset) {
  return wire::read<std::uint64_t>(&rank.memory[window][offset]);
}

}  // namespace proxy_test

TEST_CASE("records are applied in order") {
  using namespace proxy_test;
  using enum wire::kind;
  using warpweft::detail::atomic_code;
  using warpweft::detail::atomic_kind;
  target rank;
  body frame;
  frame.add(value, 7, data, 0, UINT64_MAX).add(value, 2, data, 1, 0x0011'2233'4455);
  frame.add(bytes, 0, data, 61, 3).raw(std::uint64_t{0xffff'ff03'0201});
  frame.add(signal, 0, signals, 8, 5).add(signal, 0, signals, 8, 2);
  frame.add(atomic, atomic_code(atomic_kind::add, 4), atomics, 4, 12);
  frame.add(atomic, atomic_code(atomic_kind::bit_xor, 4), atomics, 4, 5);
  frame.add(atomic_fetch, 0, atomics, 4, 11).raw(wire::request{3, 9, std::uint64_t(atomic_kind::compare_exchange)});
  frame.add(get, 1, on_device, 16, 48).raw(wire::request{4, 0, 0});
  frame.add(reply, 0, 0, target::open_cookie, 8).raw(std::uint64_t{42});
  REQUIRE(rank.feed(frame.bytes) == nullptr);

  CHECK(word(rank, data, 0) == 0xffff'ffff'3344'55ff);
  CHECK(word(rank, data, 56) == 0x0302'0100'0000'0000);
  CHECK(word(rank, signals, 8) == 7);
  CHECK(word(rank, atomics, 0) == std::uint64_t{11} << 32U);
  REQUIRE(rank.owed.size() == 2);
  CHECK(rank.owed[0].old_value == 9);
  CHECK(rank.owed[1].details.cookie == 4);
  CHECK(wire::read<std::uint64_t>(rank.reply.data()) == 42);
}

TEST_CASE("a frame's copies can stop and go on, and need a copier and the header's flag") {
  using namespace proxy_test;
  using enum wire::kind;
  body frame;
  frame.add(signal, 0, signals, 0, 1).add(copied_bytes, 0, copied, 61, 3).raw(std::uint64_t{0xffff'ff03'0201});
  const std::size_t second = frame.bytes.size();
  frame.add(copied_reply, 0, 0, target::copied_cookie, 8).raw(std::uint64_t{42});
  target rank;
  int room = 1;
  const auto start = [&](const auto& /*copy*/) { return room-- > 0; };
  CHECK(proxy::for_each_copy(frame.bytes, 0, *rank.windows, rank, start) == second);
  room = 1;
  CHECK(proxy::for_each_copy(frame.bytes, second, *rank.windows, rank, start) == frame.bytes.size());
  proxy::apply_records(frame.bytes, *rank.windows, rank);
  CHECK(rank.untouched(copied));

  REQUIRE(rank.feed(frame.bytes) == nullptr);
  CHECK(word(rank, copied, 56) == 0x0302'0100'0000'0000);
  CHECK(word(rank, copied, 0) == 42);

  const body asks = body{}.add(get, 3, copied, 0, 8).raw(wire::request{});
  rank.header_asks_for_copies = false;
  CHECK(rank.feed(frame.bytes) != nullptr);
  CHECK(rank.feed(asks.bytes) == nullptr);
  rank.copier_runs = false;
  CHECK(rank.feed(asks.bytes) != nullptr);
}

TEST_CASE("one bad record keeps the whole frame from changing anything") {
  using namespace proxy_test;
  using enum wire::kind;
  const wire::request request{};
  const std::uint64_t huge = warpweft::detail::max_window_bytes;
  body too_many;
  for (int i = 0; i < 5; ++i) too_many.add(get, 0, data, 0, 8).raw(request);
  const std::vector<std::pair<const char*, body>> cases{
      {"a value past the end", body{}.add(value, 7, data, 57, 1)},
      {"the largest offset", body{}.add(value, 0, data, huge, 1)},
      {"bytes past the end", body{}.add(bytes, 0, data, 60, 8).raw(huge)},
      {"more bytes than the frame has", body{}.add(bytes, 0, data, 0, 16).raw(huge)},
      {"a length that wraps when padded", body{}.add(bytes, 0, data, 0, UINT64_MAX - 3)},
      {"no such window", body{}.add(value, 0, missing, 0, 1)},
      {"the staging memory", body{}.add(value, 0, staging, 0, 1)},
      {"a put into signals", body{}.add(value, 7, signals, 0, 1)},
      {"a signal into data", body{}.add(signal, 0, data, 0, 1)},
      {"a misaligned signal", body{}.add(signal, 0, signals, 4, 1)},
      {"a copy into device memory", body{}.add(value, 0, on_device, 0, 1)},
      {"a store into memory that needs the copier", body{}.add(value, 0, copied, 0, 1)},
      {"bytes for memory that needs the copier", body{}.add(bytes, 0, copied, 0, 8).raw(huge)},
      {"a copy past the end", body{}.add(copied_bytes, 0, copied, 60, 8).raw(huge)},
      {"a copy that is too long", body{}.add(copied_bytes, 0, copied, 0, 40).raw(std::array<std::byte, 40>{})},
      {"a copy into a NIC's memory", body{}.add(copied_bytes, 0, on_device, 0, 8).raw(huge)},
      {"a copied reply to a plain request", body{}.add(copied_reply, 0, 0, target::open_cookie, 8).raw(huge)},
      {"a plain reply for device memory", body{}.add(reply, 0, 0, target::copied_cookie, 8).raw(huge)},
      {"a write from memory that needs the copier", body{}.add(get, 1, copied, 0, 8).raw(request)},
      {"an unknown return path", body{}.add(get, 4, data, 0, 8).raw(request)},
      {"an atomic where there are none", body{}.add(atomic, 1, data, 0, 1)},
      {"an unknown width", body{}.add(atomic_fetch, 7, atomics, 0, 1).raw(request)},
      {"an unknown atomic", body{}.add(atomic_fetch, 1, atomics, 0, 1).raw(wire::request{0, 0, 6})},
      {"a get past the end", body{}.add(get, 0, data, 60, 8).raw(request)},
      {"a get too long for a reply", body{}.add(get, 0, data, 0, 40).raw(request)},
      {"a write from unregistered memory", body{}.add(get, 1, data, 0, 8).raw(request)},
      {"a get with no request", body{}.add(get, 0, data, 0, 8)},
      {"too many gets", too_many},
      {"a reply to nothing", body{}.add(reply, 0, 0, 1, 8).raw(huge)},
      {"a reply of another length", body{}.add(reply, 0, 0, target::open_cookie, 4).raw(huge)},
      {"an unknown kind", body{}.add(static_cast<wire::kind>(9), 0, data, 0, 0)},
      {"half a record", body{}.raw(huge)},
  };
  for (const auto& [name, bad] : cases) {
    INFO(name);
    target rank;
    body frame = body{}.add(value, 0, data, 0, 1).add(signal, 0, signals, 0, 1);
    frame.add(copied_bytes, 0, copied, 0, 8).raw(huge);
    frame.bytes.insert(frame.bytes.end(), bad.bytes.begin(), bad.bytes.end());
    CHECK(rank.feed(frame.bytes) != nullptr);
    CHECK(rank.untouched());
  }
}

TEST_CASE("a header is checked for its job, version, rank, channel, length and flags") {
  using namespace proxy_test;
  const wire::header good{99, wire::version, wire::header::numbered, 1, 2, 0, 0, 0, 16};
  CHECK(proxy::is_ours(body{}.raw(good).bytes, 99));
  CHECK_FALSE(proxy::is_ours(body{}.raw(good).bytes, 98));
  CHECK_FALSE(proxy::is_ours(body{}.raw(good.token).bytes, 99));

  const auto passes = [&](const std::function<void(wire::header&)>& change) {
    wire::header head = good;
    change(head);
    return proxy::check_header(head, sizeof head + 16, 3, 2) == nullptr;
  };
  CHECK(passes([](wire::header&) {}));
  CHECK(passes([](wire::header& head) { head.flags |= wire::header::needs_copies; }));
  CHECK_FALSE(passes([](wire::header& head) { ++head.version; }));
  CHECK_FALSE(passes([](wire::header& head) { head.source = 3; }));
  CHECK_FALSE(passes([](wire::header& head) { head.channel = 2; }));
  CHECK_FALSE(passes([](wire::header& head) { head.length = 24; }));
  CHECK_FALSE(passes([](wire::header& head) { head.flags = 9; }));
  CHECK_FALSE(passes([](wire::header& head) { head.flags = 0; }));
}

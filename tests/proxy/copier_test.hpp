// The copier, with ordinary memory in place of a device's, and a runtime that the test can hold up.
#pragma once

#include <atomic>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <warpweft/proxy/copier.hpp>
#include <warpweft/proxy/upload_queue.hpp>

#include "proxy/records_test.hpp"
#include "proxy/target.hpp"
#include "support/catch.hpp"

namespace proxy_test {

struct held_copier {
  static constexpr std::size_t piece = proxy::copier::longest_copy - 100;

  held_copier() {
    copies.start(pinned.data(), [this](std::span<const warpweft::detail::platform::copy_request> batch) {
      entered = true;
      while (held) std::this_thread::yield();
      if (refuses) throw std::runtime_error("the runtime refuses");
      for (const auto& each : batch) {
        std::memcpy(each.to, each.from, each.bytes);
        lengths.push_back(each.bytes);
      }
    });
  }

  std::uint64_t upload(std::size_t index) {
    const std::vector source(piece, static_cast<std::byte>(index + 1));
    const std::uint64_t ticket = copies.upload(&device[index * piece], source.data(), piece, &device);
    copies.submit();
    return ticket;
  }

  std::vector<std::byte> pinned{proxy::copier::pinned_bytes};
  std::vector<std::byte> device{2 * proxy::copier::pinned_bytes};
  std::atomic<bool> held{false};
  std::atomic<bool> entered{false};
  std::atomic<bool> refuses{false};
  std::vector<std::size_t> lengths;  // of the runtime's copies
  std::string failure;
  proxy::copier copies{[this](warpweft::status, const std::string& reason) { failure = reason; }};
};

/// A link's frames on their way to the copier. Time stands still for them, at `start`.
struct arriving_frames {
  void add(const body& records, std::uint8_t flags = 0) {
    wire::header head{};
    head.flags = flags;
    head.sequence = sequence++;
    head.length = static_cast<std::uint32_t>(records.bytes.size());
    body frame = body{}.raw(head);
    frame.bytes.insert(frame.bytes.end(), records.bytes.begin(), records.bytes.end());
    proxy::receive_window::frame kept;
    uploads.add(on, frame.bytes, rank, kept);
  }

  [[nodiscard]] bool wakes_copier() const { return uploads.is_due(start); }

  warpweft::detail::steady_clock::time_point start = warpweft::detail::steady_clock::now();
  std::uint32_t sequence = wire::first_sequence;
  target rank;
  held_copier rig;
  proxy::link on{1, 0};
  proxy::upload_queue uploads{rig.copies, *rank.windows};
};

}  // namespace proxy_test

TEST_CASE("the copier refuses uploads while its pinned memory is full, and keeps the order of all copies") {
  using proxy_test::held_copier;
  held_copier rig;
  const std::size_t pieces = rig.device.size() / held_copier::piece;
  rig.held = true;
  std::size_t next = 0;
  while (next < pieces && rig.upload(next) != 0) ++next;
  CHECK(next * held_copier::piece <= rig.pinned.size());
  CHECK(next * held_copier::piece > rig.pinned.size() / 2);
  CHECK_FALSE(rig.copies.has_copied(1));
  rig.held = false;

  std::vector<std::byte> back(rig.device.size());
  std::vector<std::byte> wanted(rig.device.size());
  for (std::size_t index = 0; index < pieces; ++index) {
    while (index >= next && rig.upload(index) == 0) std::this_thread::yield();
    rig.copies.download(&back[index * held_copier::piece], &rig.device[index * held_copier::piece], held_copier::piece,
                        &rig.device);
    std::memset(&wanted[index * held_copier::piece], static_cast<int>(index + 1), held_copier::piece);
  }
  rig.copies.drain();
  CHECK(rig.copies.has_copied(2 * pieces));
  CHECK(std::memcmp(back.data(), wanted.data(), wanted.size()) == 0);
}

TEST_CASE("the copier joins copies that continue each other, but not across allocations or onto a single value") {
  proxy_test::held_copier rig;
  rig.held = true;
  rig.upload(1);
  while (!rig.entered) std::this_thread::yield();

  std::vector<std::uint8_t> sent(1024);
  std::vector<std::uint8_t> back(512);
  std::iota(sent.begin(), sent.end(), std::uint8_t{1});
  const int other = 0;
  const auto upload = [&](std::size_t at, std::size_t bytes, const void* within) {
    CHECK(rig.copies.upload(&rig.device[at], reinterpret_cast<std::byte*>(&sent[at]), bytes, within) != 0);
  };
  upload(0, 128, &rig);
  upload(128, 64, &rig);
  upload(192, 320, &other);
  upload(512, 8, &other);
  upload(576, 64, nullptr);
  upload(640, 64, nullptr);
  rig.copies.download(reinterpret_cast<std::byte*>(&back[100]), rig.device.data(), 64, &rig);
  rig.copies.download(reinterpret_cast<std::byte*>(back.data()), &rig.device[64], 100, &rig);
  rig.held = false;
  rig.copies.drain();
  CHECK(rig.lengths == std::vector<std::size_t>{proxy_test::held_copier::piece, 192, 320, 8, 64, 64, 164});
  CHECK(std::memcmp(rig.device.data(), sent.data(), 520) == 0);
  CHECK(std::memcmp(&back[100], sent.data(), 64) == 0);
  CHECK(std::memcmp(back.data(), &sent[64], 100) == 0);
}

TEST_CASE("the data of puts gathers until somebody may be waiting for it") {
  using namespace proxy_test;
  using enum wire::kind;
  const body put = body{}.add(copied_bytes, 0, copied, 0, 16).raw(std::array<std::uint64_t, 2>{1, 2});
  arriving_frames frames;
  frames.add(put);
  CHECK_FALSE(frames.wakes_copier());
  CHECK(frames.uploads.is_due(warpweft::detail::steady_clock::now() + proxy::upload_queue::longest_delay));

  SECTION("a signal") { frames.add(body(put).add(signal, 0, signals, 0, 1)); }
  SECTION("a value") { frames.add(body{}.add(copied_bytes, 0, copied, 0, 8).raw(std::uint64_t{1})); }
  SECTION("a reply") { frames.add(body{}.add(copied_reply, 0, 0, target::copied_cookie, 8).raw(std::uint64_t{1})); }
  SECTION("a request for an acknowledgement") { frames.add(put, wire::header::wants_ack); }
  SECTION("a frame that came early") {
    frames.on.in.hold(frames.sequence + 1, {}, {});
    frames.add(put);
  }
  CHECK(frames.wakes_copier());

  frames.uploads.submit_if_due();
  while (!frames.rig.copies.has_copied(2)) std::this_thread::yield();
  CHECK(word(frames.rank, copied, 8) == 2);
  frames.sequence += 1;
  frames.add(put);
  CHECK_FALSE(frames.wakes_copier());
}

TEST_CASE("cancelling the copier waits for the copy that runs, and drops the others") {
  proxy_test::held_copier rig;
  rig.held = true;
  const std::uint64_t running = rig.upload(0);
  while (!rig.entered) std::this_thread::yield();
  std::thread runtime([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    rig.held = false;
  });
  rig.copies.cancel();
  CHECK(rig.device[0] == std::byte{1});
  CHECK(rig.copies.has_copied(running));
  runtime.join();
  const std::uint64_t late = rig.upload(1);
  rig.copies.drain();
  CHECK_FALSE(rig.copies.has_copied(late));
  CHECK(rig.device[proxy_test::held_copier::piece] == std::byte{0});
}

TEST_CASE("a copy that fails is reported, and never counts as ended") {
  proxy_test::held_copier rig;
  rig.refuses = true;
  const std::uint64_t ticket = rig.upload(0);
  rig.copies.drain();
  CHECK(rig.failure == "the runtime refuses");
  CHECK_FALSE(rig.copies.has_copied(ticket));
}

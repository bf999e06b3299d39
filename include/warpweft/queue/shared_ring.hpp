// A rank's inbox for control messages from the members that have mapped it, and the word on which its thread sleeps.
// Both lie in zeroed host memory that processes share, and only CPUs touch them.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <optional>
#include <span>

#include <warpweft/queue/protocol.hpp>
#include <warpweft/util/system.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// One thread announces a sleep, looks for work once more, and then sleeps. Others add work, and then wake it. All
/// accesses are sequentially consistent, so one of the two sides sees the other.
class sleep_word {
 public:
  enum depth : std::uint32_t { awake, standing_by, asleep };

  void announce(depth how) { word_ = how; }

  /// Returns at once if it has been woken since `announce`. `duration::max()` means no limit.
  void sleep(depth how, duration limit) {
    const timespec span{static_cast<time_t>(limit.count() / 1'000'000'000), limit.count() % 1'000'000'000};
    ::syscall(SYS_futex, &word_, FUTEX_WAIT, how, limit == duration::max() ? nullptr : &span, nullptr, 0);
    word_ = awake;
  }

  /// For new work. A thread that stands by is left alone, since a caller will find that work.
  void wake() { end_sleep(asleep); }
  void end_standby() { end_sleep(standing_by); }

 private:
  void end_sleep(std::uint32_t how) {
    if (word_ == how && word_.compare_exchange_strong(how, awake))
      ::syscall(SYS_futex, &word_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
  }

  std::atomic<std::uint32_t> word_;
};

/// Many producers and one consumer. Its size does not depend on the number of producers.
class shared_ring {
 public:
  static constexpr std::size_t longest_data = 8 << 10;

  sleep_word& consumer() { return consumer_; }

  /// False if it is full. `known_head` is the producer's own copy of the consumer's position.
  bool push(const header& head, std::span<const std::byte> data, std::uint64_t& known_head) {
    const std::size_t bytes = sizeof head + data.size();
    std::uint64_t first = tail_.load(std::memory_order_relaxed);
    do {
      if (!fits(first, bytes, known_head)) {
        known_head = head_.load(std::memory_order_acquire);  // pairs with `pop`, which has then read those cells
        if (!fits(first, bytes, known_head)) return false;
      }
    } while (!tail_.compare_exchange_weak(first, first + cells_for(bytes), std::memory_order_relaxed));
    std::memcpy(at(first), &head, sizeof head);
    if (!data.empty()) std::memcpy(at(first) + sizeof head, data.data(), data.size());
    lengths_[first % cells] = static_cast<std::uint32_t>(bytes);  // publishes the cells, and comes before the `wake`
    consumer_.wake();
    return true;
  }

  std::optional<control_message> pop() {
    const std::uint64_t first = head_.load(std::memory_order_relaxed);
    const std::uint32_t bytes = lengths_[first % cells];
    if (bytes == 0) return std::nullopt;
    std::optional<control_message> next(std::in_place, std::span(at(first), bytes <= longest_message ? bytes : 0));
    lengths_[first % cells].store(0, std::memory_order_relaxed);
    head_.store(first + cells_for(bytes), std::memory_order_release);  // pairs with `push`
    return next;
  }

 private:
  static constexpr std::size_t cell_bytes = 64;
  static constexpr std::size_t cells = 8192;
  static constexpr std::size_t longest_message = sizeof(header) + longest_data;

  static constexpr std::uint64_t cells_for(std::size_t bytes) { return (bytes + cell_bytes - 1) / cell_bytes; }
  static constexpr bool fits(std::uint64_t first, std::size_t bytes, std::uint64_t head) {
    return first + cells_for(bytes) <= head + cells;
  }

  std::byte* at(std::uint64_t position) { return &bytes_[position % cells * cell_bytes]; }

  alignas(128) sleep_word consumer_;
  alignas(128) std::atomic<std::uint64_t> tail_;
  alignas(128) std::atomic<std::uint64_t> head_;
  alignas(128) std::array<std::atomic<std::uint32_t>, cells> lengths_;  // of the message that starts in each cell, or 0
  std::array<std::byte, cells * cell_bytes + longest_message> bytes_;   // a message runs on past the last cell
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

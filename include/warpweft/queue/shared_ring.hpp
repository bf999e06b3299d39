// A rank's inbox for control messages from the members that have mapped it. It lies in zeroed host memory that
// processes share, and only CPUs touch it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include <warpweft/queue/protocol.hpp>
#include <warpweft/queue/sleep_word.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// One producer and one consumer, so a producer that stops in the middle of a message holds up no other.
class shared_ring {
 public:
  static constexpr std::size_t longest_data = 32 << 10;

  /// False if it is full. `known_head` is the producer's own copy of the consumer's position.
  bool push(const header& head, std::span<const std::byte> data, std::uint64_t& known_head) {
    const std::uint64_t first = tail_.load(std::memory_order_relaxed);
    const std::uint64_t end = first + footprint(data.size());
    if (end > known_head + capacity) {
      known_head = head_.load(std::memory_order_acquire);  // pairs with `pop`, which has then read those bytes
      if (end > known_head + capacity) return false;
    }
    std::memcpy(at(first), &head, sizeof head);
    if (!data.empty()) std::memcpy(at(first) + sizeof head, data.data(), data.size());
    tail_ = end;  // publishes the bytes, and comes before the producer's `sleep_word::wake`
    return true;
  }

  /// Takes up to `most` messages.
  void pop(std::vector<control_message>& into, int most) {
    const std::uint64_t end = tail_;
    for (std::uint64_t first = head_.load(std::memory_order_relaxed); first != end && most != 0; --most) {
      header head;
      std::memcpy(static_cast<void*>(&head), at(first), sizeof head);
      const std::size_t bytes = head.what == kind::eager ? std::min<std::size_t>(head.bytes, longest_data) : 0;
      into.emplace_back(std::span(at(first), sizeof head + bytes));
      head_.store(first += footprint(bytes), std::memory_order_release);  // pairs with `push`
    }
  }

 private:
  static constexpr std::size_t capacity = 128 << 10;

  static constexpr std::size_t footprint(std::size_t data) { return (sizeof(header) + data + 63) / 64 * 64; }
  std::byte* at(std::uint64_t position) { return &bytes_[position % capacity]; }

  alignas(128) std::atomic<std::uint64_t> tail_;
  alignas(128) std::atomic<std::uint64_t> head_;
  alignas(128) std::array<std::byte, capacity + sizeof(header) + longest_data> bytes_;  // the last message runs on
};

/// A ring for each member on the rank's host follows it.
struct alignas(shared_ring) shared_inbox {
  static constexpr std::size_t bytes_for(std::size_t rings) {
    return sizeof(shared_inbox) + rings * sizeof(shared_ring);
  }

  shared_ring& ring(std::size_t index) { return reinterpret_cast<shared_ring*>(this + 1)[index]; }

  sleep_word consumer;
  std::atomic<std::int32_t> cancelled_by;  // a member's rank plus one, or 0; so a cancel needs no room in a ring
  std::atomic<bool> has_withdrawn;         // this rank's sends have failed, so what is pulled from it may have changed
  alignas(128) std::atomic<bool> is_copying;  // a hint: this rank is copying what it receives
  std::atomic<int> sleeping_callers;          // a hint: those asleep in a wait or a probe
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

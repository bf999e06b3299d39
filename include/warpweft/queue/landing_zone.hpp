// The part of a receiver's pool that it lends to one source, which pushes messages there with no clearance.
//
// It is a ring. Both ends place the pushes by the same rule and in the same order, so no place travels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>

#include <warpweft/queue/pool.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// The source's end. Positions count bytes, and never wrap.
class landing_zone {
 public:
  /// A longer message does better with a round trip, and one copy less.
  static constexpr std::size_t longest_push = 64 << 10;

  explicit landing_zone(extent all) : all_(all) {}

  /// An empty extent if the message is too long, or there is no room now.
  extent take(std::size_t bytes) {
    if (bytes == 0 || bytes > all_.bytes / 4) return {};
    const std::size_t until_end = all_.bytes - head_ % all_.bytes;
    const std::uint64_t start = bytes <= until_end ? head_ : head_ + until_end;
    if (start + padded(bytes) > tail_ + all_.bytes) return {};
    head_ = start + padded(bytes);
    return {all_.offset + start % all_.bytes, bytes};
  }

  /// False if it makes no sense.
  bool free_until(std::uint64_t position) {
    if (position < tail_ || position > head_) return false;
    tail_ = position;
    return true;
  }

  /// For a place that has been taken, and is not yet free.
  [[nodiscard]] std::uint64_t position_of(extent place) const {
    return tail_ + (place.offset - all_.offset + all_.bytes - tail_ % all_.bytes) % all_.bytes;
  }

  [[nodiscard]] std::size_t capacity() const { return all_.bytes; }
  [[nodiscard]] std::uint64_t head() const { return head_; }
  [[nodiscard]] std::uint64_t tail() const { return tail_; }

 private:
  extent all_;
  std::uint64_t head_ = 0;
  std::uint64_t tail_ = 0;
};

/// The receiver's end. Messages leave in any order, but room comes back only from the oldest on. So a message that
/// stays makes its source ask for clearances again, and holds up nothing.
class lent_zone {
 public:
  explicit lent_zone(extent all) : zone_(all) {}

  /// An empty extent if the source had no room for that push.
  extent take(std::size_t bytes) {
    const extent place = zone_.take(bytes);
    if (place.bytes != 0) in_use_.emplace_hint(in_use_.end(), zone_.position_of(place));
    return place;
  }

  /// Returns the position until which the source should be told that all is free, once that is worth a message.
  std::optional<std::uint64_t> give_back(extent place) {
    in_use_.erase(zone_.position_of(place));
    const std::uint64_t free = in_use_.empty() ? zone_.head() : *in_use_.begin();
    if (free - zone_.tail() < zone_.capacity() / 4) return std::nullopt;
    zone_.free_until(free);
    return free;
  }

 private:
  landing_zone zone_;
  std::set<std::uint64_t> in_use_;  // the positions of the pushes
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

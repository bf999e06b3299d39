// How a queue divides its budget, and the allocator of its pool.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

inline constexpr std::size_t pool_alignment = 64;
inline constexpr std::size_t longest_piece = 4 << 20;

/// What `bytes` take of a pool.
constexpr std::size_t padded(std::size_t bytes) {
  return (bytes + pool_alignment - 1) / pool_alignment * pool_alignment;
}

/// An eighth of `receive_bytes` is lent to the members, and the rest is the pool. Half of a member's share is its
/// landing zone, if that is enough to be of use, and the rest is credit. Messages that nobody has asked for never fill
/// the pool, so there is room for those that are being received.
struct budget {
  budget(std::size_t receive_bytes, std::size_t members, bool takes_pushes)
      : zone(takes_pushes ? zone_for(receive_bytes / 8 / members) : 0),
        credit(std::min<std::size_t>(receive_bytes / 8 / members - zone, 2 << 20)),
        pool(std::max<std::size_t>(receive_bytes - receive_bytes / 8, 64 << 10) / pool_alignment * pool_alignment),
        buffered(receive_bytes / 4 * 3),
        unprobed(std::max<std::size_t>(receive_bytes / 1024, 1024)),
        envelopes(std::clamp<std::size_t>(unprobed / members / 2, 32, 2048)) {}

  std::size_t zone;    // for each member
  std::size_t credit;  // for each member
  std::size_t pool;
  std::size_t buffered;   // the part of the pool for messages that nobody has asked for
  std::size_t unprobed;   // the number of envelopes past which no more are lent, until a probe finds none that matches
  std::size_t envelopes;  // that are lent to a member at a time

 private:
  static std::size_t zone_for(std::size_t share) {
    return share < 128 << 10 ? 0 : std::min<std::size_t>(share / 2, 2 << 20) / pool_alignment * pool_alignment;
  }
};

struct extent {
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

/// It prefers low offsets, so that a pool which is mostly empty stays in the cache, and mostly untouched.
class extent_allocator {
 public:
  explicit extent_allocator(extent all) : gaps_{{all.offset, all.bytes}}, free_bytes_(all.bytes) {}

  [[nodiscard]] bool is_full() const { return gaps_.empty(); }

  /// The most that a peer which has `held` bytes may have in all: half of what the others have left. So peers that
  /// have stalled leave room for the rest.
  [[nodiscard]] std::size_t share_for(std::size_t held) const { return (free_bytes_ + held) / 2; }

  /// An extent of `bytes`, or an empty one if no gap is that long.
  extent take(std::size_t bytes) {
    const auto gap = std::ranges::find_if(gaps_, [&](const auto& each) { return each.second >= bytes; });
    if (gap == gaps_.end()) return {};
    auto rest = gaps_.extract(gap);
    const extent taken{rest.key(), bytes};
    free_bytes_ -= padded(bytes);
    rest.key() += padded(bytes);
    rest.mapped() -= padded(bytes);
    if (rest.mapped() != 0) gaps_.insert(std::move(rest));
    return taken;
  }

  /// Like `take`, but it settles for the longest gap, so fragments never stop a transfer. It must not be full.
  extent take_up_to(std::size_t bytes) {
    if (const extent whole = take(bytes); whole.bytes != 0) return whole;
    return take(std::ranges::max_element(gaps_, {}, [](const auto& each) { return each.second; })->second);
  }

  void give_back(extent used) {
    auto gap = gaps_.emplace(used.offset, padded(used.bytes)).first;
    free_bytes_ += padded(used.bytes);
    join_with_next(gap);
    if (gap != gaps_.begin()) join_with_next(--gap);
  }

 private:
  using gap_map = std::map<std::size_t, std::size_t>;  // lengths by offset

  void join_with_next(gap_map::iterator gap) {
    const auto next = std::next(gap);
    if (next == gaps_.end() || next->first != gap->first + gap->second) return;
    gap->second += next->second;
    gaps_.erase(next);
  }

  gap_map gaps_;
  std::size_t free_bytes_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

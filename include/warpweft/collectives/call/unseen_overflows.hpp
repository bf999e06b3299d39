// After an overflow, an `all_to_all_v`'s counts add up to more than the buffers hold. A stream may already have calls
// that take them as `known_counts`, enqueued before the host could read the outcome. Those get the capacity of the call
// that overflowed. Once the host has synchronized, it is trusted to have made room.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Who learns of an uneven call's overflow.
enum class overflow_rule : std::uint8_t {
  fails_world,
  returned,      // to the calling kernel
  first_unseen,  // written to a stream's `outcome`, after the host could see all earlier ones on the channel
  unseen,        // likewise, or with known counts: the host may not have seen the earlier ones
};

/// Device memory. One lane uses it, while it holds the channel.
class unseen_overflows {
 public:
  /// For a call that has just traded `counts`, which need that many elements when packed.
  WARPWEFT_DEVICE void record(overflow_rule rule, const std::size_t* counts, std::uint64_t needed,
                              std::uint64_t capacity) {
    if (recorded_ != 0) forget(rule, counts);
    if (rule >= overflow_rule::first_unseen && needed > capacity)
      latest_[recorded_++ % most] = {counts, needed, capacity};
  }

  /// SIZE_MAX unless those counts have overflowed.
  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t capacity_for(const std::size_t* counts, std::uint64_t needed) const {
    WARPWEFT_NO_UNROLL
    for (std::uint64_t i = 0; i < most && i < recorded_; ++i) {
      if (latest_[i].counts == counts && latest_[i].needed == needed) return latest_[i].capacity;
    }
    return SIZE_MAX;
  }

 private:
  static constexpr std::uint64_t most = 16;

  struct overflow {
    const std::size_t* counts;
    std::uint64_t needed;  // so that other counts at the same address do not match
    std::uint64_t capacity;
  };

  WARPWEFT_DEVICE void forget(overflow_rule rule, const std::size_t* counts) {
    if (rule == overflow_rule::first_unseen) recorded_ = 0;
    WARPWEFT_NO_UNROLL
    for (std::uint64_t i = 0; i < most && i < recorded_; ++i) {
      if (latest_[i].counts == counts) latest_[i].counts = nullptr;
    }
  }

  std::uint64_t recorded_;
  overflow latest_[most];
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

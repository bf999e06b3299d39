// The memory of a proxy's frames. Every rail registers all of it, so that any rail can send any channel's frames.
#pragma once

#include <cstddef>
#include <utility>

#include <warpweft/core/foreign_memory.hpp>
#include <warpweft/platform/mapping.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

class buffer_arena {
 public:
  static constexpr std::size_t line = 64;

  explicit buffer_arena(std::size_t bytes) : memory_(bytes, MAP_PRIVATE) {}

  /// How much `allocate(bytes)` takes of the constructor's `bytes`.
  static constexpr std::size_t footprint(std::size_t bytes) { return (bytes + line - 1) / line * line; }

  std::byte* allocate(std::size_t bytes) {
    return memory_.data() + std::exchange(allocated_, allocated_ + footprint(bytes));
  }

  [[nodiscard]] foreign_memory whole() const { return {.data = memory_.data(), .bytes = memory_.size()}; }

 private:
  platform::mapping memory_;
  std::size_t allocated_ = 0;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

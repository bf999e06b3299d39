// The operands of a token's sum. Each product is rounded to `float`, and they are added from the first to the last, so
// every way of summing gives the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/platform/half.hpp>
#include <warpweft/platform/ieee.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// A 16-bit type's host sum is floats, and so takes two terms: one for the first four of each eight elements, and one
/// for the rest.
struct alignas(16) term {
  enum class form : std::uint32_t { row, low_floats, high_floats };

  term() = default;
  WARPWEFT_HOST_DEVICE term(const std::byte* values, float weight, form kind)
      : data(values), what(kind), weight_bits(platform::bits_of(weight)) {}

  [[nodiscard]] WARPWEFT_HOST_DEVICE float weight() const { return platform::float_of(weight_bits); }

  const std::byte* data = nullptr;
  form what = form::row;
  std::uint32_t weight_bits = 0;
};

/// A sum starts from -0, since adding that changes no number, not even -0.
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE float no_sum() { return platform::float_of(0x80000000U); }

class product_adder {
 public:
  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE void operator()(float& total, float weight, float value) const {
    total = platform::ieee::add(total, multiply_(weight, value));
  }

 private:
  platform::ieee::unfused_multiplier multiply_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

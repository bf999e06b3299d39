// The 8-bit floats. They are converted by integer arithmetic, so every back end has every format, with the same bits.
#pragma once

#include <cstdint>
#include <type_traits>

#include <warpweft/platform/half.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail::platform {

/// A sign, an exponent with `Bias`, and `Digits` bits of fraction. `Largest` and `Nan` are bit patterns. A format whose
/// NaN is 0x80 has no negative zero, and one with two digits has infinities.
template <unsigned Digits, unsigned Bias, std::uint8_t Largest, std::uint8_t Nan>
class basic_float8 {
  static constexpr unsigned dropped = 23 - Digits;  // of a float's fraction
  static constexpr std::uint32_t rebias = (127 - Bias) << 23U;
  static constexpr std::uint32_t largest_as_float = (std::uint32_t{Largest} << dropped) + rebias;
  static constexpr float least = float_of((128 - Bias - Digits) << 23U);
  static constexpr bool has_negative_zero = Nan != 0x80;

 public:
  /// The largest finite value.
  static constexpr float largest = float_of(largest_as_float);

  basic_float8() = default;

  /// Rounds to the nearest, ties to even. Anything beyond `largest`, infinity included, becomes `largest` with its
  /// sign. Every NaN gets the same bits.
  WARPWEFT_HOST_DEVICE explicit constexpr basic_float8(float value) : bits_(narrow(bits_of(value))) {}

  WARPWEFT_HOST_DEVICE explicit constexpr operator float() const {
    const std::uint32_t magnitude = bits_ & 0x7fU;
    const std::uint32_t sign = (bits_ & 0x80U) << 24U;
    const bool infinite = Digits == 2 && magnitude == Largest + 1U;
    const bool nan = has_negative_zero ? magnitude > Largest && !infinite : bits_ == Nan;
    const std::uint32_t tiny = bits_of(static_cast<float>(magnitude) * least);  // exact, in any rounding mode
    const std::uint32_t finite = choose(magnitude >> Digits == 0, tiny, (magnitude << dropped) + rebias);
    return float_of(choose(nan, 0x7fc00000U, choose(infinite, 0x7f800000U, finite) | sign));
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr std::uint8_t bits() const { return bits_; }
  [[nodiscard]] WARPWEFT_HOST_DEVICE static constexpr basic_float8 from_bits(std::uint8_t bits) {
    basic_float8 value{};
    value.bits_ = bits;
    return value;
  }

  /// As floats compare: the two zeros are equal, and a NaN equals nothing.
  WARPWEFT_HOST_DEVICE friend bool operator==(basic_float8 one, basic_float8 other) {
    return static_cast<float>(one) == static_cast<float>(other);
  }

 private:
  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE static constexpr std::uint32_t shift_to_even(std::uint32_t bits,
                                                                                    std::uint32_t shift) {
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1U)) >> shift;
  }

  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE static constexpr std::uint8_t narrow(std::uint32_t wide) {
    constexpr std::uint32_t least_normal = 128 - Bias;  // as a float's exponent
    const std::uint32_t magnitude = wide & 0x7fffffffU;
    const std::uint32_t exponent = magnitude >> 23U;
    const std::uint32_t shift = dropped + least_normal - exponent;
    const std::uint32_t tiny = shift_to_even((wide & 0x7fffffU) | 0x800000U, choose(shift - 1 < 31, shift, 31));
    const std::uint32_t finite = choose(exponent < least_normal, tiny, shift_to_even(magnitude - rebias, dropped));
    const std::uint32_t rounded = choose(magnitude < largest_as_float, finite, Largest);
    const std::uint32_t sign = choose(has_negative_zero || rounded != 0, wide >> 24U & 0x80U, 0);
    return static_cast<std::uint8_t>(choose(magnitude > 0x7f800000U, Nan, rounded | sign));
  }

  std::uint8_t bits_;
};

}  // namespace detail::platform

/// NVIDIA's format, and PyTorch's `float8_e4m3fn`. Its largest value is 448.
using float8_e4m3 = detail::platform::basic_float8<3, 7, 0x7e, 0x7f>;
/// MI300X's format. Its largest value is 240, and it has no negative zero.
using float8_e4m3fnuz = detail::platform::basic_float8<3, 8, 0x7f, 0x80>;
/// The upper byte of a `float16`. Its largest value is 57,344.
using float8_e5m2 = detail::platform::basic_float8<2, 15, 0x7b, 0x7f>;

template <class T>
concept float8 = std::is_same_v<T, float8_e4m3> || std::is_same_v<T, float8_e4m3fnuz> || std::is_same_v<T, float8_e5m2>;

static_assert(sizeof(float8_e4m3) == 1 && std::is_trivially_copyable_v<float8_e4m3>);

}  // namespace warpweft::inline WARPWEFT_ABI

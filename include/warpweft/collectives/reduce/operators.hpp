// The built-in operators of reductions. They serve a group's `reduce` too.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include <warpweft/collectives/call/mismatch.hpp>
#include <warpweft/platform/half.hpp>
#include <warpweft/platform/ieee.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail {

/// Integers are added and multiplied unsigned, so that they wrap.
template <class T>
using wrapping = std::conditional_t<!std::is_integral_v<T> || (sizeof(T) > 8), T,
                                    std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>>;

template <class T>
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE constexpr bool is_nan([[maybe_unused]] T value) {
  if constexpr (std::is_floating_point_v<T>) {
    // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself
    return __builtin_is_constant_evaluated() ? value != value : platform::ieee::is_nan(value);
  } else {
    return false;
  }
}

template <class T>
concept arithmetic = std::is_arithmetic_v<T>;

}  // namespace detail

/// Integers wrap.
struct sum {
  template <detail::arithmetic T>
  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE constexpr T operator()(T one, T other) const {
    return static_cast<T>(static_cast<detail::wrapping<T>>(one) + static_cast<detail::wrapping<T>>(other));
  }
};

/// Integers wrap.
struct product {
  template <detail::arithmetic T>
  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE constexpr T operator()(T one, T other) const {
    return static_cast<T>(static_cast<detail::wrapping<T>>(one) * static_cast<detail::wrapping<T>>(other));
  }
};

/// A NaN wins. Of equal values, such as the two zeros, the first does.
struct minimum {
  template <detail::arithmetic T>
  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE constexpr T operator()(T one, T other) const {
    const T least = other < one && !(WARPWEFT_LAX_MATH != 0 && detail::is_nan(one)) ? other : one;
    return detail::is_nan(other) ? other : least;
  }
};

/// As `minimum`.
struct maximum {
  template <detail::arithmetic T>
  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE constexpr T operator()(T one, T other) const {
    const T most = one < other && !(WARPWEFT_LAX_MATH != 0 && detail::is_nan(one)) ? other : one;
    return detail::is_nan(other) ? other : most;
  }
};

/// The sum, divided once by the team's size. The sum cannot overflow, and integers round toward zero.
struct average {};

/// For integers and `bool`.
struct bit_and {
  template <std::integral T>
  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE constexpr T operator()(T one, T other) const {
    return static_cast<T>(one & other);
  }
};

/// For integers and `bool`.
struct bit_or {
  template <std::integral T>
  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE constexpr T operator()(T one, T other) const {
    return static_cast<T>(one | other);
  }
};

/// For integers and `bool`.
struct bit_xor {
  template <std::integral T>
  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE constexpr T operator()(T one, T other) const {
    return static_cast<T>(one ^ other);
  }
};

namespace detail {

template <class Op>
inline constexpr operator_kind kind_of_operator = std::is_same_v<Op, sum>       ? operator_kind::sum
                                                  : std::is_same_v<Op, product> ? operator_kind::product
                                                  : std::is_same_v<Op, minimum> ? operator_kind::minimum
                                                  : std::is_same_v<Op, maximum> ? operator_kind::maximum
                                                  : std::is_same_v<Op, average> ? operator_kind::average
                                                  : std::is_same_v<Op, bit_and> ? operator_kind::bit_and
                                                  : std::is_same_v<Op, bit_or>  ? operator_kind::bit_or
                                                  : std::is_same_v<Op, bit_xor> ? operator_kind::bit_xor
                                                                                : operator_kind::custom;

template <class Op>
inline constexpr bool is_bitwise =
    std::is_same_v<Op, bit_and> || std::is_same_v<Op, bit_or> || std::is_same_v<Op, bit_xor>;

template <class T, class Format = typename platform::half_format<T>::type>
inline constexpr number_kind kind_of_number = std::is_same_v<Format, platform::ieee_half>    ? number_kind::float16
                                              : std::is_same_v<Format, platform::brain_half> ? number_kind::bfloat16
                                              : std::is_floating_point_v<T>                  ? number_kind::floating
                                              : !std::is_integral_v<T> || std::is_same_v<T, char> ? number_kind::opaque
                                              : std::is_signed_v<T> ? number_kind::signed_integer
                                                                    : number_kind::unsigned_integer;

}  // namespace detail
}  // namespace warpweft::inline WARPWEFT_ABI

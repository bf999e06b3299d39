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

template <class T>
class any_operator;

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

/// Its kind is known only at run time: see `kind_of`.
template <class T>
inline constexpr operator_kind kind_of_operator<any_operator<T>> = operator_kind::none;

template <class Op>
inline constexpr bool is_any_operator = kind_of_operator<Op> == operator_kind::none;

template <class Op>
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE constexpr operator_kind kind_of([[maybe_unused]] const Op& op) {
  if constexpr (is_any_operator<Op>) {
    return op.kind();
  } else {
    return kind_of_operator<Op>;
  }
}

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

/// A built-in operator other than `average` for a collective on `T`s, chosen at run time, so that one set of kernels
/// serves them all. It gives the same bits as the operator that it holds, and other ranks may pass that one itself.
template <class T>
class any_operator {
 public:
  template <class Op>
  WARPWEFT_HOST_DEVICE constexpr explicit any_operator(const Op& /*op*/) : kind_(detail::kind_of_operator<Op>) {
    static_assert(detail::kind_of_operator<Op> != detail::operator_kind::custom && !std::is_same_v<Op, average> &&
                      !detail::is_any_operator<Op>,
                  "warpweft: any_operator holds sum, product, minimum, maximum or a bitwise operator");
    static_assert(!detail::is_bitwise<Op> || std::is_integral_v<T>,
                  "warpweft: the bitwise operators reduce only integers");
  }

  /// Returns `use(op)` for the operator that it holds.
  template <class Use>
  WARPWEFT_DEVICE WARPWEFT_INLINE auto visit(const Use& use) const {
    using detail::operator_kind;
    if (kind_ == operator_kind::sum) return use(sum{});
    if (kind_ == operator_kind::minimum) return use(minimum{});
    if (kind_ == operator_kind::maximum) return use(maximum{});
    if constexpr (std::is_integral_v<T>) {
      if (kind_ == operator_kind::bit_and) return use(bit_and{});
      if (kind_ == operator_kind::bit_or) return use(bit_or{});
      if (kind_ == operator_kind::bit_xor) return use(bit_xor{});
    }
    return use(product{});
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr detail::operator_kind kind() const { return kind_; }

 private:
  detail::operator_kind kind_;
};

}  // namespace warpweft::inline WARPWEFT_ABI

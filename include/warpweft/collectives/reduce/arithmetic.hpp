// What a reduction does to one element. It is the same on every back end, to the last bit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/collectives/reduce/operators.hpp>
#include <warpweft/platform/ieee.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

namespace ieee = platform::ieee;

inline constexpr std::size_t max_reduced_bytes = 256;  // of one element

/// Whether `Op` can combine floats. It does not use `std::is_invocable`, which is host code, and so cannot see a
/// device's operator under HIP.
template <class T, class Op>
WARPWEFT_HOST_DEVICE constexpr bool takes_floats() {
  if constexpr (platform::half_float<T>) {  // a generic functor for other types might not compile for floats
    return requires(const Op& op) { op(0.F, 0.F); };
  } else {
    return false;
  }
}

/// The sum for an average of floats. Beside the plain sum it keeps one of scaled-down values, which cannot overflow for
/// any team. The scaled sum is used only if the plain one has overflowed, so every other result has the bits of a plain
/// sum.
template <class T>
struct alignas(2 * sizeof(T) <= 16 ? 2 * sizeof(T) : 16) guarded_sum {
  static constexpr T scale = T{1} / (1U << member_bits);

  T plain;
  T scaled;
};

__extension__ using int128 = __int128;

/// Holds the sum of any team's integers.
template <class T>
using wide_integer = std::conditional_t<(sizeof(T) < 8), std::int64_t, int128>;

/// Rounds toward zero. Some GPU compilers cannot divide 128 bits, and the quotient is known to fit in 64.
WARPWEFT_DEVICE WARPWEFT_INLINE int128 divide_sum(int128 total, int ranks) {
  const int128 magnitude = total < 0 ? -total : total;
  const auto divisor = static_cast<std::uint64_t>(ranks);
  const auto upper = static_cast<std::uint64_t>(magnitude >> 32U);
  const std::uint64_t lower = (upper % divisor) << 32U | static_cast<std::uint32_t>(magnitude);
  const int128 quotient = (upper / divisor) << 32U | lower / divisor;
  return total < 0 ? -quotient : quotient;
}

/// How `T` is stored, what it is accumulated in, and how it is rounded at the end.
template <class T, class Op>
struct arithmetic_of {
  using format = typename platform::half_format<T>::type;
  static constexpr bool built_in = kind_of_operator<Op> != operator_kind::custom;
  static constexpr bool averages = std::is_same_v<Op, average>;
  static constexpr bool in_float = platform::half_float<T> && (built_in || takes_floats<T, Op>());

  static_assert(!built_in || std::is_arithmetic_v<T> || platform::half_float<T>,
                "warpweft: the built-in operators reduce integers and floats; pass your own functor for this type");
  static_assert(!is_bitwise<Op> || std::is_integral_v<T>, "warpweft: the bitwise operators reduce only integers");
  static_assert(!is_any_operator<Op> || std::is_same_v<Op, any_operator<T>>,
                "warpweft: this any_operator is for elements of another type");
  static_assert(sizeof(T) <= max_reduced_bytes, "warpweft: a reduction's element has at most 256 bytes");

  using stored = std::conditional_t<in_float, std::uint16_t, T>;
  static constexpr bool guards = averages && std::is_floating_point_v<T>;
  using partial = std::conditional_t<
      in_float, float,
      std::conditional_t<guards, guarded_sum<T>, std::conditional_t<averages && (sizeof(T) <= 8), wide_integer<T>, T>>>;

  WARPWEFT_DEVICE WARPWEFT_INLINE static partial widen(const stored& value) {
    if constexpr (scales) {
      return ieee::multiply(format::widen(value), brain_scale);
    } else if constexpr (in_float) {
      return format::widen(value);
    } else if constexpr (guards) {
      return {value, ieee::multiply(value, partial::scale)};
    } else {
      return value;  // NOLINT(bugprone-signed-char-misuse): a number
    }
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE static partial combine([[maybe_unused]] const Op& op, const partial& one,
                                                         const partial& other) {
    if constexpr (is_any_operator<Op>) {
      return op.visit([&](auto held) WARPWEFT_INLINE_LAMBDA {
        return arithmetic_of<T, decltype(held)>::combine(held, one, other);
      });
    } else if constexpr (guards) {
      return {ieee::add(one.plain, other.plain), ieee::add(one.scaled, other.scaled)};
    } else if constexpr (built_in && std::is_floating_point_v<partial>) {
      return combine_floats(one, other);
    } else if constexpr (averages) {
      return one + other;
    } else {
      return static_cast<partial>(op(one, other));
    }
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE static stored finish(const partial& total, [[maybe_unused]] int ranks) {
    if constexpr (in_float) {
      return format::narrow(averages ? finish_float(total, ranks) : total);
    } else if constexpr (guards) {
      return same_nan(mean(total.plain, total.scaled, 1 / partial::scale, ranks));
    } else if constexpr (built_in && std::is_floating_point_v<T>) {
      return same_nan(total);
    } else if constexpr (averages && sizeof(T) == 8) {
      return static_cast<stored>(divide_sum(total, ranks));
    } else if constexpr (averages) {
      return static_cast<stored>(total / static_cast<partial>(ranks));
    } else {
      return total;
    }
  }

  /// A 16-bit float's result, before it is rounded.
  WARPWEFT_DEVICE WARPWEFT_INLINE static float finish_float(float total, [[maybe_unused]] int ranks) {
    if constexpr (scales) {
      return same_nan(mean(ieee::multiply(total, 1 / brain_scale), total, 1 / brain_scale, ranks));
    } else {
      return same_nan(averages ? ieee::divide(total, static_cast<float>(ranks)) : total);
    }
  }

 private:
  // A `bfloat16` leaves a `float` 16 bits to spare, so its average can sum scaled values alone and lose nothing.
  static constexpr bool scales = averages && std::is_same_v<format, platform::brain_half>;
  static constexpr float brain_scale = 1.F / (1U << 16U);

  WARPWEFT_DEVICE WARPWEFT_INLINE static partial combine_floats(partial one, partial other) {
    if constexpr (std::is_same_v<Op, product>) {
      return ieee::multiply(one, other);
    } else if constexpr (std::is_same_v<Op, minimum> || std::is_same_v<Op, maximum>) {
      const bool beats = std::is_same_v<Op, minimum> ? ieee::less(other, one) : ieee::less(one, other);
      const partial best = beats && (WARPWEFT_LAX_MATH == 0 || !ieee::is_nan(one)) ? other : one;
      return ieee::is_nan(other) ? other : best;
    } else {
      return ieee::add(one, other);
    }
  }

  template <class F>
  WARPWEFT_DEVICE WARPWEFT_INLINE static F mean(F plain, F scaled, F unscale, int ranks) {
    const bool fits = ieee::is_finite(plain);
    return ieee::multiply(ieee::divide(fits ? plain : scaled, static_cast<F>(ranks)), fits ? F{1} : unscale);
  }

  /// Processors disagree about which NaN an operation gives, so every NaN becomes the same one.
  template <class F>
  WARPWEFT_DEVICE WARPWEFT_INLINE static F same_nan(F value) {
    return ieee::is_nan(value) ? static_cast<F>(ieee::pinned(platform::float_of(ieee::pinned(0x7fc00000U)))) : value;
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

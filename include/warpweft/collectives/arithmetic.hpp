// What a reduction does to one element. It is the same on every back end, to the last bit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/collectives/operators.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

inline constexpr std::size_t max_reduced_bytes = 256;  // of one element

/// Not `std::is_invocable`, which asks as the host would, and so cannot see a device's operator under HIP.
template <class T, class Op>
WARPWEFT_HOST_DEVICE constexpr bool takes_floats() {
  if constexpr (platform::half_float<T>) {  // a generic functor for other types might not compile for floats
    return requires(const Op& op) { op(0.F, 0.F); };
  } else {
    return false;
  }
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
  static_assert(sizeof(T) <= max_reduced_bytes, "warpweft: a reduction's element has at most 256 bytes");

  using stored = std::conditional_t<in_float, std::uint16_t, T>;
  using partial =
      std::conditional_t<in_float, float,
                         std::conditional_t<averages && std::is_integral_v<T> && sizeof(T) < 8,
                                            std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>, T>>;

  WARPWEFT_DEVICE WARPWEFT_INLINE static partial widen(const stored& value) {
    if constexpr (in_float) {
      return format::widen(value);
    } else {
      return value;  // NOLINT(bugprone-signed-char-misuse): a number
    }
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE static partial combine(const Op& op, const partial& one, const partial& other) {
    if constexpr (averages) {
      return sum{}(one, other);
    } else {
      return static_cast<partial>(op(one, other));
    }
  }

  /// Processors disagree about which NaN an operation gives, so every NaN becomes the same one.
  WARPWEFT_DEVICE WARPWEFT_INLINE static stored finish(partial value, [[maybe_unused]] int ranks) {
    if constexpr (averages) value = value / static_cast<partial>(ranks);
    if constexpr (in_float) {
      return format::narrow(value);
    } else if constexpr (built_in && std::is_floating_point_v<T>) {
      return is_nan(value) ? static_cast<T>(platform::float_of(0x7fc00000U)) : value;
    } else {
      return static_cast<stored>(value);
    }
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

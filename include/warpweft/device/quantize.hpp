// Scales floats down to an 8-bit float, with a scale for each group of 128.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/core/status.hpp>
#include <warpweft/device/checks.hpp>
#include <warpweft/platform/float8.hpp>
#include <warpweft/platform/ieee.hpp>

namespace warpweft::inline WARPWEFT_ABI {

class grid_group;

/// So many elements share a scale. The last group may be short.
inline constexpr std::size_t quantize_group = 128;

enum class scale_rounding : std::uint8_t {
  none,
  power_of_two,  ///< Up to the next one, so that a scale is an exponent alone, as in UE8M0.
};

/// `float`, or a 16-bit float of the library's or of a vendor's.
template <class T>
concept float_or_half = std::is_same_v<T, float> || detail::platform::half_float<T>;

namespace detail {

template <float8 To, float_or_half From>
struct quantization {
  To* dst;
  float* scales;
  const From* src;
  std::size_t count;
  float limit;
  scale_rounding rounding;

  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t groups() const {
    return (count + quantize_group - 1) / quantize_group;
  }

  /// What is wrong with the arguments, or null.
  [[nodiscard]] WARPWEFT_HOST_DEVICE const char* flaw() const {
    // As bits, so that a NaN and a negative number are too large under any compiler flags.
    if (platform::bits_of(limit) - 1 >= platform::bits_of(To::largest)) {
      return "the limit must be above 0, and at most the type's largest value";
    }
    if (count != 0 && (dst == nullptr || scales == nullptr || src == nullptr)) return "a pointer is null";
    if (count > PTRDIFF_MAX / sizeof(From)) return "the count exceeds the address space";
    const std::size_t scale_bytes = groups() * sizeof(float);
    const bool overlaps = overlap(dst, count, src, count * sizeof(From)) || overlap(dst, count, scales, scale_bytes) ||
                          overlap(scales, scale_bytes, src, count * sizeof(From));
    return overlaps ? "the source, the destination and the scales must not overlap" : nullptr;
  }

  /// `lanes` do every `stride`th group from `first`.
  template <class Lanes>
  WARPWEFT_DEVICE WARPWEFT_INLINE void run(const Lanes& lanes, int first, int stride) const {
    [[maybe_unused]] const platform::ieee::default_mode mode;
    const bool aligned =
        (reinterpret_cast<std::uintptr_t>(src) / sizeof(From) | reinterpret_cast<std::uintptr_t>(dst)) % 4 == 0;
    for (auto index = static_cast<std::size_t>(first); index < groups(); index += static_cast<std::size_t>(stride)) {
      const std::size_t left = count - (index * quantize_group);
      if (aligned && left >= quantize_group) {
        run_group<4>(lanes, index, quantize_group);
      } else {
        run_group<1>(lanes, index, left < quantize_group ? left : quantize_group);
      }
    }
  }

 private:
  static constexpr std::uint32_t sign_bit = 0x80000000U;
  static constexpr std::uint32_t infinity = 0x7f800000U;

  struct larger {
    WARPWEFT_DEVICE std::uint32_t operator()(std::uint32_t one, std::uint32_t other) const {
      return one < other ? other : one;
    }
  };

  /// `Width` elements in one access.
  template <std::size_t Width>
  WARPWEFT_DEVICE WARPWEFT_INLINE static void load(float (&values)[Width], const From* from) {
    std::conditional_t<std::is_same_v<From, float>, float, std::uint16_t> stored[Width];
    const void* address = from;  // nvcc miscompiles the built-in for a pointer to a class
    __builtin_memcpy(stored, __builtin_assume_aligned(address, sizeof stored), sizeof stored);
    WARPWEFT_UNROLL
    for (std::size_t i = 0; i < Width; ++i) {
      if constexpr (std::is_same_v<From, float>) {
        values[i] = stored[i];
      } else {
        values[i] = platform::half_format<From>::type::widen(stored[i]);
      }
    }
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE float scale_for(std::uint32_t amax) const {
    const float floored = platform::float_of(larger{}(amax, platform::bits_of(1e-4F)));
    std::uint32_t bits = platform::bits_of(platform::ieee::divide(floored, limit));
    if (rounding == scale_rounding::power_of_two) bits = (bits + 0x7fffffU) & infinity;
    return platform::float_of(amax > infinity ? 0x7fc00000U : bits);
  }

  /// Magnitudes are compared as bits, in which a NaN is the largest.
  template <std::size_t Width, class Lanes>
  WARPWEFT_DEVICE WARPWEFT_INLINE void run_group(const Lanes& lanes, std::size_t index, std::size_t length) const {
    const std::size_t begin = (index * quantize_group) + (static_cast<std::size_t>(lanes.rank()) * Width);
    const std::size_t end = (index * quantize_group) + length;
    const std::size_t step = static_cast<std::size_t>(lanes.size()) * Width;
    float values[Width];
    std::uint32_t amax = 0;
    for (std::size_t at = begin; at < end; at += step) {
      load(values, src + at);
      WARPWEFT_UNROLL
      for (const float value : values) amax = larger{}(amax, platform::bits_of(value) & ~sign_bit);
    }
    const float scale = scale_for(lanes.reduce(amax, larger{}));
    if (lanes.rank() == 0) scales[index] = scale;
    for (std::size_t at = begin; at < end; at += step) {
      load(values, src + at);
      std::uint8_t narrow[Width];
      WARPWEFT_UNROLL
      for (std::size_t i = 0; i < Width; ++i) {
        const std::uint32_t scaled = platform::bits_of(platform::ieee::divide(values[i], scale));
        const bool beyond = (scaled & ~sign_bit) > platform::bits_of(limit) && (scaled & ~sign_bit) <= infinity;
        narrow[i] = To(platform::float_of(beyond ? (scaled & sign_bit) | platform::bits_of(limit) : scaled)).bits();
      }
      void* address = dst + at;
      __builtin_memcpy(__builtin_assume_aligned(address, Width), narrow, Width);
    }
  }
};

}  // namespace detail

/// For each group of 128 of the `count` elements, writes `scale = max(amax, 1e-4) / limit` to `scales`, and each
/// element divided by it to `dst`. Every member of `who` calls it, and sees all of the result on return. It returns
/// `invalid_argument`, and writes nothing, for a null pointer, an overlap, or a limit that `To` cannot hold.
template <group Who, float8 To, float_or_half From>
WARPWEFT_DEVICE status quantize(const Who& who, To* dst, float* scales, const From* src, std::size_t count,
                                float limit = To::largest, scale_rounding rounding = scale_rounding::none) {
  using namespace detail;
  const quantization<To, From> work{dst, scales, src, count, limit, rounding};
  if (work.flaw() != nullptr) return status::invalid_argument;
  const auto lanes = platform::adapt(who);
  lanes.sync();
  if constexpr (platform::whole_block<Who>) {
    work.run(this_warp(), platform::warp_in_block(), platform::warps_in_block());
  } else {
    work.run(lanes, 0, 1);
  }
  platform::drain();  // another warp may be the one that signals
  lanes.sync();
  return status::ok;
}

/// The same, shared among the grid's warps. It has no barrier: the source must be ready for every block, and the result
/// is complete after the grid's next barrier, such as the one that starts a `dispatch`.
template <float8 To, float_or_half From>
WARPWEFT_DEVICE status quantize(const grid_group& /*grid*/, To* dst, float* scales, const From* src, std::size_t count,
                                float limit = To::largest, scale_rounding rounding = scale_rounding::none) {
  const detail::quantization<To, From> work{dst, scales, src, count, limit, rounding};
  if (work.flaw() != nullptr) return status::invalid_argument;
  work.run(this_warp(), warp_index(), warp_count());
  return status::ok;
}

}  // namespace warpweft::inline WARPWEFT_ABI

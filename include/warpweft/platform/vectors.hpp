// Lets a lone CPU lane use the processor's wide vectors, in programs that were built with no -march flag.
#pragma once

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

#if defined(WARPWEFT_CPU)
inline constexpr bool lanes_are_threads = true;
#else
inline constexpr bool lanes_are_threads = false;
#endif

#if defined(WARPWEFT_CPU) && defined(__x86_64__) && !defined(__AVX2__)
inline bool has_wide_vectors() { return __builtin_cpu_supports("avx2"); }

/// Runs `loop`, compiled for wide vectors. Fused multiply-add stays off: it would change a functor's bits.
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] auto with_wide_vectors(const Loop& loop) {
  return loop();
}
#else
WARPWEFT_DEVICE constexpr bool has_wide_vectors() { return lanes_are_threads; }

template <class Loop>
WARPWEFT_DEVICE auto with_wide_vectors(const Loop& loop) {
  return loop();
}
#endif

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

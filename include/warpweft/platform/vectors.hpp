// Lets a lone CPU lane use the processor's wide vectors, in programs that were built with no -march flag.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/platform/half.hpp>
#include <warpweft/platform/vocabulary.hpp>

// Before a loop in which no iteration reads what another writes. The second is for one of at most four vectors, whose
// arrays can then stay in registers.
#if defined(WARPWEFT_CPU) && !defined(__clang__) && !defined(__NVCC__)
#define WARPWEFT_INDEPENDENT _Pragma("GCC ivdep")
#define WARPWEFT_UNROLL_VECTORS _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#else
#define WARPWEFT_INDEPENDENT
#define WARPWEFT_UNROLL_VECTORS
#endif

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

/// More output than this is better written with `stream_bytes`.
inline constexpr std::size_t most_cached_bytes = std::size_t{16} << 20U;

#if defined(WARPWEFT_CPU) && defined(__x86_64__) && !defined(__NVCC__)
/// Every processor with AVX2 has F16C too.
inline bool has_wide_vectors() { return __builtin_cpu_supports("avx2"); }

/// Runs `loop`, compiled for wide vectors. It does not turn on fused multiply-add, which would change a functor's bits.
template <class Loop>
[[gnu::target("avx2,f16c"), gnu::flatten]] auto with_wide_vectors(const Loop& loop) {
  return loop();
}

/// Whether the next two functions serve this format. They need wide vectors, and a count that is a multiple of 8.
template <class Format>
inline constexpr bool converts_vectors = std::is_same_v<Format, ieee_half>;

// Assembly, because the compilers' built-ins differ and their header is slow to read.
using eight_halves = short __attribute__((vector_size(16)));
using eight_floats = float __attribute__((vector_size(32)));

[[gnu::target("avx2,f16c")]] inline void widen_vectors(float* to, const std::uint16_t* from, std::size_t count) {
  for (std::size_t at = 0; at < count; at += 8) {
    eight_halves narrow;
    __builtin_memcpy(&narrow, from + at, sizeof narrow);
    eight_floats wide;
    asm("vcvtph2ps {%1, %0|%0, %1}" : "=x"(wide) : "x"(narrow));
    __builtin_memcpy(to + at, &wide, sizeof wide);
  }
}

[[gnu::target("avx2,f16c")]] inline void narrow_vectors(std::uint16_t* to, const float* from, std::size_t count) {
  for (std::size_t at = 0; at < count; at += 8) {
    eight_floats wide;
    __builtin_memcpy(&wide, from + at, sizeof wide);
    eight_halves narrow;
    asm("vcvtps2ph {$0, %1, %0|%0, %1, 0}" : "=x"(narrow) : "x"(wide));  // 0: to the nearest, ties to even
    __builtin_memcpy(to + at, &narrow, sizeof narrow);
  }
}

/// Copies to memory that will have left the cache before it is read, without first loading its lines. `to` and
/// `bytes` are multiples of 16. No release covers the stores until `end_streaming`.
inline void stream_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += sizeof(eight_halves)) {
    eight_halves part;
    __builtin_memcpy(&part, from + at, sizeof part);
    asm volatile("movntdq {%1, %0|%0, %1}" : "=m"(*reinterpret_cast<eight_halves*>(to + at)) : "x"(part));
  }
}

/// The same among wide vectors, where the older encoding would stall some processors.
[[gnu::target("avx2,f16c")]] inline void stream_vectors(std::byte* to, const std::byte* from, std::size_t bytes) {
#pragma GCC unroll 8
  for (std::size_t at = 0; at < bytes; at += sizeof(eight_halves)) {
    eight_halves part;
    __builtin_memcpy(&part, from + at, sizeof part);
    asm volatile("vmovntdq {%1, %0|%0, %1}" : "=m"(*reinterpret_cast<eight_halves*>(to + at)) : "x"(part));
  }
}

inline void end_streaming() { asm volatile("sfence" : : : "memory"); }
#else
WARPWEFT_DEVICE inline void stream_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  __builtin_memcpy(to, from, bytes);
}
WARPWEFT_DEVICE inline void stream_vectors(std::byte* to, const std::byte* from, std::size_t bytes) {
  stream_bytes(to, from, bytes);
}
WARPWEFT_DEVICE inline void end_streaming() {}

WARPWEFT_DEVICE constexpr bool has_wide_vectors() { return lanes_are_threads; }

template <class Loop>
WARPWEFT_DEVICE auto with_wide_vectors(const Loop& loop) {
  return loop();
}

template <class Format>
inline constexpr bool converts_vectors = false;

template <class Wide>
void widen_vectors(Wide* to, const std::uint16_t* from, std::size_t count) = delete;
template <class Wide>
void narrow_vectors(std::uint16_t* to, const Wide* from, std::size_t count) = delete;
#endif

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

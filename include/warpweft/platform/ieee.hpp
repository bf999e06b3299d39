// Floating-point operations that give IEEE 754's bits, whatever the compiler's flags and the thread's mode.
#pragma once

#include <cstdint>
#include <type_traits>

#include <warpweft/core/config.hpp>

// Whether the compiler may reorder sums, multiply by reciprocals, or assume that there is no NaN or negative zero.
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || \
    defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#define WARPWEFT_LAX_MATH 1
#else
#define WARPWEFT_LAX_MATH 0
#endif

// Starts a function's body. Clang has such flags that define no macro.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__)) && !WARPWEFT_DEVICE_PASS
#define WARPWEFT_PRECISE _Pragma("float_control(precise, on)") _Pragma("clang fp contract(off)")
#elif defined(__clang__) && !defined(__NVCC__)
#define WARPWEFT_PRECISE _Pragma("clang fp reassociate(off) contract(off)")
#else
#define WARPWEFT_PRECISE
#endif

namespace warpweft::inline WARPWEFT_ABI::detail::platform::ieee {

#if WARPWEFT_DEVICE_PASS && defined(WARPWEFT_HIP)
/// Whether this file is compiled with -fgpu-flush-denormals-to-zero. That flag defines no macro, but the compiler folds
/// this test to a constant.
WARPWEFT_DEVICE WARPWEFT_INLINE bool flushes() {
  return __builtin_bit_cast(std::uint32_t, __builtin_canonicalizef(0x1p-149F)) == 0;
}
#endif

/// Hides a value from the optimizer, under lax flags only. The code is then slower, but gives the same bits in every
/// file, so the linker may keep any file's copy of an inline function.
template <class T>
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE T pinned(T value) {
#if WARPWEFT_LAX_MATH && !WARPWEFT_DEVICE_PASS
  asm volatile("" : "+m"(value));
#elif WARPWEFT_DEVICE_PASS && defined(WARPWEFT_HIP)
  if (WARPWEFT_LAX_MATH != 0 || flushes()) asm volatile("" : "+v"(value));
#endif
  return value;
}

// nvcc's fast math defines no macro. It flushes and approximates only what it writes itself, and only for `float`.
#if WARPWEFT_DEVICE_PASS && defined(WARPWEFT_CUDA)
#define WARPWEFT_IN_PTX(instruction)                                    \
  if constexpr (std::is_same_v<T, float>) {                             \
    asm(instruction " %0, %1, %2;" : "=f"(one) : "f"(one), "f"(other)); \
    return one;                                                         \
  } else
#else
#define WARPWEFT_IN_PTX(instruction)
#endif

template <class T>
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE T add(T one, T other) {
  WARPWEFT_PRECISE
  WARPWEFT_IN_PTX("add.rn.f32") return pinned(pinned(one) + pinned(other));
}

template <class T>
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE T multiply(T one, T other) {
  WARPWEFT_PRECISE
  WARPWEFT_IN_PTX("mul.rn.f32") return pinned(pinned(one) * pinned(other));
}

template <class T>
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE T divide(T one, T other) {
  WARPWEFT_PRECISE
#if WARPWEFT_LAX_MATH && WARPWEFT_DEVICE_PASS && defined(WARPWEFT_HIP)
  // The GPU's own steps for an exact quotient, which lax flags leave out. A float is divided as a double, and then
  // rounded.
  const auto wide_one = static_cast<double>(one);
  const auto wide_other = static_cast<double>(other);
  bool scaled = false;
  const double divisor = __builtin_amdgcn_div_scale(wide_one, wide_other, false, &scaled);
  const double dividend = __builtin_amdgcn_div_scale(wide_one, wide_other, true, &scaled);
  double inverse = __builtin_amdgcn_rcp(divisor);
  for (int step = 0; step < 2; ++step) {
    inverse = pinned(__builtin_fma(inverse, pinned(__builtin_fma(-divisor, inverse, 1.0)), inverse));
  }
  const double quotient = pinned(dividend * inverse);
  const double rest = pinned(__builtin_fma(-divisor, quotient, dividend));
  return static_cast<T>(pinned(
      __builtin_amdgcn_div_fixup(__builtin_amdgcn_div_fmas(rest, inverse, quotient, scaled), wide_other, wide_one)));
#else
#if WARPWEFT_DEVICE_PASS && defined(WARPWEFT_HIP)
  // The compiler's own division of floats would put the wave back in the mode that `default_mode` has left.
  if (flushes()) return static_cast<T>(pinned(pinned(static_cast<double>(one)) / pinned(static_cast<double>(other))));
#endif
  WARPWEFT_IN_PTX("div.rn.f32") return pinned(pinned(one) / pinned(other));
#endif
}

#undef WARPWEFT_IN_PTX

/// Multiplies, and keeps the product from being fused with the addition that follows, which g++ would do wherever the
/// target has the instruction. Make it outside the loop, which can then still be vectorised.
class unfused_multiplier {
 public:
#if defined(__FP_FAST_FMAF) && !defined(__clang__) && !WARPWEFT_GPU_COMPILER
  unfused_multiplier() { asm("" : "+r"(zero_)); }

  WARPWEFT_INLINE float operator()(float one, float other) const {
    return __builtin_bit_cast(float, __builtin_bit_cast(std::uint32_t, multiply(one, other)) ^ zero_);
  }

 private:
  std::uint32_t zero_ = 0;
#else
  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE float operator()(float one, float other) const { return multiply(one, other); }
#endif
};

/// Neither is a NaN, or the answer is not used.
template <class T>
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE bool less(T one, T other) {
  WARPWEFT_PRECISE
#if WARPWEFT_DEVICE_PASS && defined(WARPWEFT_CUDA)
  if constexpr (std::is_same_v<T, float>) {
    std::uint32_t is_less;
    asm("set.lt.u32.f32 %0, %1, %2;" : "=r"(is_less) : "f"(one), "f"(other));
    return is_less != 0;
  } else
#endif
    return pinned(pinned(one) < pinned(other) ? 1U : 0U) != 0;
}

/// The bits of a `float` or a `double` without its sign, and those of infinity.
template <class T>
struct magnitude {
  using word = std::conditional_t<sizeof(T) == sizeof(float), std::uint32_t, std::uint64_t>;
  static constexpr word infinity = sizeof(T) == sizeof(float) ? word{0x7f800000U} : static_cast<word>(0x7ffULL << 52U);

  WARPWEFT_HOST_DEVICE WARPWEFT_INLINE static word of(T value) {
    return pinned(__builtin_bit_cast(word, pinned(value))) & (~word{0} >> 1U);
  }
};

template <class T>
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE bool is_nan(T value) {
  WARPWEFT_PRECISE
#if WARPWEFT_DEVICE_PASS && defined(WARPWEFT_CUDA)
  if constexpr (std::is_same_v<T, float>) {
    std::uint32_t unordered;
    asm("{ .reg .pred p; setp.nan.f32 p, %1, %1; selp.u32 %0, 1, 0, p; }" : "=r"(unordered) : "f"(value));
    return unordered != 0;
  } else
#endif
      if constexpr (WARPWEFT_LAX_MATH == 0) {
    return value != value;  // NOLINT(misc-redundant-expression): the test that every compiler vectorises
  } else {
    using narrow = std::conditional_t<(sizeof(T) > sizeof(double)), double, T>;
    return magnitude<narrow>::of(static_cast<narrow>(pinned(value))) > magnitude<narrow>::infinity;
  }
}

template <class T>
WARPWEFT_HOST_DEVICE WARPWEFT_INLINE bool is_finite(T value) {
  if constexpr (sizeof(T) > sizeof(double)) {
    return !is_nan(multiply(value, T{0}));
  } else {
    return magnitude<T>::of(value) < magnitude<T>::infinity;
  }
}

/// While it lives, a lane rounds to the nearest and keeps subnormal numbers. On NVIDIA's GPUs the instructions above
/// always do. On AMD's it sets the mode of the whole wave, so the wave's lanes make it and destroy it together.
class default_mode {
#if WARPWEFT_DEVICE_PASS && defined(WARPWEFT_HIP)
 public:
  WARPWEFT_DEVICE WARPWEFT_INLINE default_mode() { set<keep>(); }
  default_mode(const default_mode&) = delete;
  default_mode& operator=(const default_mode&) = delete;
  WARPWEFT_DEVICE WARPWEFT_INLINE ~default_mode() { set<flush>(); }

 private:
  static constexpr int float_subnormals = 1 | 4 << 6 | 1 << 11;  // of register 1, MODE: from bit 4, two bits
  static constexpr unsigned flush = 0;
  static constexpr unsigned keep = 3;

  /// Arithmetic stays on its side of this because its operands are `pinned`.
  template <unsigned Mode>
  WARPWEFT_DEVICE WARPWEFT_INLINE static void set() {
    if (!flushes()) return;
    asm volatile("" : : : "memory");
    __builtin_amdgcn_s_setreg(float_subnormals, Mode);
    asm volatile("" : : : "memory");
  }
#elif !WARPWEFT_GPU_COMPILER && (defined(__x86_64__) || defined(__aarch64__))
 public:
  default_mode() {
    if ((before_ & chosen_bits) != 0) [[unlikely]] {
      write(before_ & ~chosen_bits);
    }
  }
  default_mode(const default_mode&) = delete;
  default_mode& operator=(const default_mode&) = delete;
  ~default_mode() {
    if ((before_ & chosen_bits) != 0) [[unlikely]] {
      write(before_);
    }
  }

 private:
#if defined(__x86_64__)
  using word = std::uint32_t;
  static constexpr word chosen_bits = 0xe040;  // of MXCSR: the rounding, flush to zero, and denormals are zero

  static word read() { return __builtin_ia32_stmxcsr(); }
  static void write(word mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#else
  using word = std::uint64_t;
  static constexpr word chosen_bits = 0x1c80000;  // of FPCR: the rounding, and both kinds of flush to zero

  static word read() {
    word mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(word mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

  word before_ = read();
#endif
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::ieee

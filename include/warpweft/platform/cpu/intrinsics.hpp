// Scoped accesses, fences and the clock on the CPU. `platform/lanes.hpp` says what each one means.
//
// Each access is as relaxed as on a GPU, so ThreadSanitizer reports a release or an acquire that is missing.
#pragma once

#include <sched.h>

#include <cstdint>
#include <ctime>

#include <warpweft/platform/cpu/costs.hpp>
#include <warpweft/platform/cpu/fences.hpp>
#include <warpweft/platform/cpu/lane.hpp>
#include <warpweft/platform/cpu/yield_policy.hpp>
#include <warpweft/platform/vocabulary.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {
namespace cpu {

template <scope S>
WARPWEFT_INLINE void before_update(void* address) {
  WARPWEFT_COUNT_STEP(write, address);
  before_write<S>(address);
  record_read<S>(address);
}

}  // namespace cpu

template <scope S, class T>
T load(const T* address) {
  WARPWEFT_COUNT_STEP(read, address);
  cpu::record_read<S>(address);
  return __atomic_load_n(address, __ATOMIC_RELAXED);
}

template <class T>
T load_cached(const T* address) {
  return load<scope::device>(address);
}

template <scope S, class T>
T poll(const T* address) {
  const T value = load<S>(address);
  cpu::mark_polled<S>();
  return value;
}

template <scope S>
void acquire_polled() {
  cpu::acquire_fence<S>();
}

template <scope S, class T>
T load_acquire(const T* address) {
  const T value = poll<S>(address);
  acquire_polled<S>();
  return value;
}

template <scope S, class T>
void store(T* address, convert_to<T> value) {
  WARPWEFT_COUNT_STEP(write, address);
  cpu::before_write<S>(address);
  __atomic_store_n(address, value, __ATOMIC_RELAXED);
}

inline void store_pair(std::uint64_t* address, std::uint64_t first, std::uint64_t second) {
  store<scope::system>(address + 1, second);  // a reader that polls the first word then mostly finds both
  store<scope::system>(address, first);
}

inline word_pair load_pair(const std::uint64_t* address) {
  return {load<scope::system>(address), load<scope::system>(address + 1)};
}

template <scope S, class T>
T fetch_add(T* address, convert_to<T> value) {
  cpu::before_update<S>(address);
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

template <scope S, class T>
void add(T* address, convert_to<T> value) {
  WARPWEFT_COUNT_STEP(write, address);
  cpu::before_write<S>(address);
  __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

template <scope S, class T>
T fetch_and(T* address, convert_to<T> value) {
  cpu::before_update<S>(address);
  return __atomic_fetch_and(address, value, __ATOMIC_RELAXED);
}

template <scope S, class T>
T fetch_or(T* address, convert_to<T> value) {
  cpu::before_update<S>(address);
  return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
}

template <scope S, class T>
T fetch_xor(T* address, convert_to<T> value) {
  cpu::before_update<S>(address);
  return __atomic_fetch_xor(address, value, __ATOMIC_RELAXED);
}

template <scope S, class T>
T exchange(T* address, convert_to<T> value) {
  cpu::before_update<S>(address);
  return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
}

template <scope S, class T>
T compare_exchange(T* address, convert_to<T> expected, convert_to<T> desired) {
  cpu::before_update<S>(address);
  __atomic_compare_exchange_n(address, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

template <scope S>
void release() {
  if constexpr (S == scope::system) WARPWEFT_COUNT_STEP(system_fence);
  cpu::release_fence<S>();
}

inline void release_by_launch() { cpu::release_fence<scope::system>(); }
inline void release_on_cpu() { cpu::release_fence<scope::system>(); }
inline void release_completed() { cpu::release_fence<scope::system>(); }

/// In C++ a branch orders nothing, so here it takes fences.
inline void order_by_branch() {
  cpu::mark_polled<scope::system>();
  cpu::acquire_fence<scope::system>();
  cpu::release_fence<scope::device>();
}

inline void drain() {}

inline void fence_system() {
  WARPWEFT_COUNT_STEP(system_fence);
  cpu::full_fence();
}

/// One lane copies best with the C library, which knows the processor's vectors.
inline constexpr bool has_fast_memcpy = true;

// The typed pointers let UndefinedBehaviorSanitizer check the alignment that a GPU insists on.
using aliasing_chunk [[gnu::may_alias]] = std::uint32_t __attribute__((vector_size(sizeof(chunk))));

inline chunk load_chunk(const chunk* address) {
  WARPWEFT_COUNT_STEP(read, address);
  return __builtin_bit_cast(chunk, *reinterpret_cast<const aliasing_chunk*>(address));
}

inline void store_chunk(chunk* address, chunk value) {
  *reinterpret_cast<aliasing_chunk*>(address) = __builtin_bit_cast(aliasing_chunk, value);
}

template <class T>
T opaque(T value) {
  return value;
}

template <class T>
const T& in_registers(const T& value) {
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): the caller copies it
}

/// Threads never run in lock step, so the caller is the only active lane.
class active_lanes {
 public:
  static active_lanes here() { return {}; }
  [[nodiscard]] static bool any(bool mine) { return mine; }
};

inline std::uint64_t reserve(std::uint64_t* counter, std::uint32_t count) {
  return fetch_add<scope::device>(counter, count);
}

/// Nanoseconds.
inline std::uint64_t clock() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return (static_cast<std::uint64_t>(now.tv_sec) * 1'000'000'000U) + static_cast<std::uint64_t>(now.tv_nsec);
}

inline void relax(std::uint32_t spins, bool crowded) {
  WARPWEFT_COUNT_STEP(failed_poll);
  constexpr std::uint32_t spins_before_yield = 64;
  constexpr std::uint32_t spins_before_long_sleep = spins_before_sleep + 1024;
  const bool has_processor = !crowded && !cpu::this_lane.crowded;
  if (spins < spins_before_yield && has_processor) {
    cpu::pause();
  } else if (spins < spins_before_sleep && has_processor) {
    cpu::this_threads_yield_policy.yield();
  } else if (spins < spins_before_sleep) {
    ::sched_yield();
  } else {
    const timespec nap{.tv_sec = 0, .tv_nsec = spins < spins_before_long_sleep ? 20'000 : 500'000};
    ::nanosleep(&nap, nullptr);
  }
}

inline bool cancelled() {
  const bool* flag = cpu::this_lane.cancelled;
  return flag != nullptr && __atomic_load_n(flag, __ATOMIC_RELAXED);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

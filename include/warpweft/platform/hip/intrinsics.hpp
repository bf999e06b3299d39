// AMD's definitions of `platform/gpu/declarations.hpp`, for waves of 64 and of 32.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdint>

#include <warpweft/platform/gpu/declarations.hpp>
#include <warpweft/platform/hip/atomics.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {
namespace vendor {

template <scope S>
inline constexpr int memory_scope = S == scope::system ? hip::system_scope : hip::device_scope;

/// Says that an address is not in shared memory, which selects the faster instructions.
template <class T>
WARPWEFT_INTRINSIC auto* global(T* address) {
  return reinterpret_cast<__attribute__((address_space(1))) T*>(reinterpret_cast<std::uintptr_t>(address));
}

WARPWEFT_INTRINSIC int warp_width() { return warpSize; }
WARPWEFT_INTRINSIC int lane_in_warp() { return static_cast<int>(__lane_id()); }
WARPWEFT_INTRINSIC int count_lanes(lane_mask lanes) { return __builtin_popcountll(lanes); }
WARPWEFT_INTRINSIC int lowest_lane(lane_mask lanes) { return __builtin_ctzll(lanes); }

/// Every lane goes round the loop once for each key, so the compiler cannot move a vote to where lanes have parted.
WARPWEFT_INTRINSIC lane_mask lanes_with_same(std::uint64_t key) {
  const auto low = static_cast<int>(key);
  const auto high = static_cast<int>(key >> 32U);
  lane_mask mine = 0;
  WARPWEFT_NO_UNROLL
  for (lane_mask left = __ballot(1); left != 0;) {
    const int lane = lowest_lane(left);
    const int its_low = __builtin_amdgcn_readlane(low, lane);
    const int its_high = __builtin_amdgcn_readlane(high, lane);
    const bool same = low == its_low && high == its_high;
    const lane_mask matching = __ballot(same);
    if (same) mine = matching;
    left &= ~matching;
  }
  return mine;
}

WARPWEFT_INTRINSIC bool any_in_lock_step(bool mine) { return __ballot(mine) != 0; }

WARPWEFT_INTRINSIC std::uint32_t shuffle(lane_mask /*lanes*/, std::uint32_t word, int from_lane) {
  return static_cast<std::uint32_t>(__builtin_amdgcn_ds_bpermute(from_lane * 4, static_cast<int>(word)));
}

/// A wave is always together, so this only holds the compiler back.
WARPWEFT_INTRINSIC void sync_lanes(lane_mask /*lanes*/) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

WARPWEFT_INTRINSIC bool sync_lanes_and_vote(lane_mask lanes, bool mine) {
  sync_lanes(lanes);
  return (__ballot(mine) & lanes) != 0;
}

/// A release waits only for its own wave's stores, so each wave waits for its own before it lets another go on.
WARPWEFT_INTRINSIC void sync_block() {
  drain();
  __syncthreads();
}

WARPWEFT_INTRINSIC bool sync_block_and_vote(bool mine) {
  drain();
  return __syncthreads_or(mine ? 1 : 0) != 0;
}

/// HIP's tiles lie within a wave, and their own barrier may write the whole L2 cache back.
template <class Tile>
WARPWEFT_INTRINSIC void sync_tile(const Tile& /*tile*/) {
  sync_lanes(0);
}

template <class T>
WARPWEFT_INTRINSIC T add_locally(T* address, T value) {
#if WARPWEFT_DEVICE_PASS
  if (__builtin_amdgcn_is_shared(address)) {
    drain();  // as a barrier does, for the wave that goes on to signal
    return hip::fetch_add<hip::block_scope, __ATOMIC_ACQ_REL>(address, value);
  }
#endif
  platform::release<scope::device>();
  const T old = hip::fetch_add<hip::device_scope>(address, value);
  acquire_polled<scope::device>();
  return old;
}

using aliasing_chunk [[gnu::may_alias]] = std::uint32_t __attribute__((vector_size(sizeof(chunk))));

}  // namespace vendor

/// Waits for the wave's loads, stores and cache operations. It is assembly, because the compiler drops a wait of its
/// own when it believes that nothing is pending, and it does not count a write-back.
WARPWEFT_INTRINSIC void drain() {
#if defined(__GFX9__) || defined(__gfx908__) || defined(__gfx90a__)
  asm volatile("s_waitcnt vmcnt(0)" : : : "memory");
#else
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");  // RDNA's counters change with each generation
#endif
}

template <scope S, class T>
WARPWEFT_INTRINSIC T load(const T* address) {
  return hip::load<vendor::memory_scope<S>>(vendor::global(address));
}

template <class T>
WARPWEFT_INTRINSIC T load_cached(const T* address) {
  return hip::load<hip::block_scope>(vendor::global(address));
}

/// An acquire empties the L2 cache under every other wave, so a spin has just one, at its end.
template <scope S, class T>
WARPWEFT_INTRINSIC T poll(const T* address) {
  return load<S>(address);
}

template <scope S>
WARPWEFT_INTRINSIC void acquire_polled() {
  if constexpr (S == scope::system) {
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
  } else {
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  }
}

template <scope S, class T>
WARPWEFT_INTRINSIC void store(T* address, convert_to<T> value) {
  hip::store<vendor::memory_scope<S>>(vendor::global(address), value);
}

WARPWEFT_INTRINSIC void store_pair(std::uint64_t* address, std::uint64_t first, std::uint64_t second) {
#if defined(__gfx942__) || defined(__gfx950__)
  // One PCIe write instead of two. The s_nop is the two cycles for which the store still reads its registers.
  using pair = std::uint64_t __attribute__((vector_size(16)));
  asm volatile("global_store_dwordx4 %0, %1, off sc0 sc1\n\ts_nop 1"
               :
               : "v"(address), "v"(pair{first, second})
               : "memory");
#else
  store<scope::system>(address, first);
  store<scope::system>(address + 1, second);
#endif
}

/// Two loads, since the compiler could not tell when the result of one in assembly has arrived.
WARPWEFT_INTRINSIC word_pair load_pair(const std::uint64_t* address) {
  return {load<scope::system>(address), load<scope::system>(address + 1)};
}

template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_add(T* address, convert_to<T> value) {
  return hip::fetch_add<vendor::memory_scope<S>>(vendor::global(address), value);
}

template <scope S, class T>
WARPWEFT_INTRINSIC void add(T* address, convert_to<T> value) {
  fetch_add<S>(address, value);
}

template <scope S, class T>
WARPWEFT_INTRINSIC T exchange(T* address, convert_to<T> value) {
  return hip::exchange<vendor::memory_scope<S>>(vendor::global(address), value);
}

template <scope S, class T>
WARPWEFT_INTRINSIC T compare_exchange(T* address, convert_to<T> expected, convert_to<T> desired) {
  return hip::compare_exchange<vendor::memory_scope<S>>(vendor::global(address), expected, desired);
}

/// Replaces the word by `change(word)`, and returns the old value. PCIe carries only additions, exchanges and
/// compare-exchanges, so the bitwise instructions are not atomic on the host's memory or a PCIe peer's.
template <scope S, class T, class Change>
WARPWEFT_INTRINSIC T fetch_changed(T* address, const Change& change) {
  for (T old = load<S>(address);;) {
    if (change(old) == old) return old;
    const T found = compare_exchange<S>(address, old, change(old));
    if (found == old) return old;
    old = found;
  }
}

template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_and(T* address, convert_to<T> value) {
  return fetch_changed<S>(address, [value](T old) { return old & value; });
}

template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_or(T* address, convert_to<T> value) {
  return fetch_changed<S>(address, [value](T old) { return old | value; });
}

template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_xor(T* address, convert_to<T> value) {
  return fetch_changed<S>(address, [value](T old) { return old ^ value; });
}

template <scope S>
WARPWEFT_INTRINSIC void release() {
  if constexpr (S == scope::system) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  } else {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
  }
  drain();  // the write-back must end before the flag is stored
}

/// A kernel's end may release at agent scope only, which on some GPUs leaves coarse-grained memory in the L2 cache.
WARPWEFT_INTRINSIC void release_by_launch() { release<scope::system>(); }

WARPWEFT_INTRINSIC void fence_system() {
  release<scope::system>();
  acquire_polled<scope::system>();
}

WARPWEFT_INTRINSIC chunk load_chunk(const chunk* address) {
  const vendor::aliasing_chunk words = *reinterpret_cast<const vendor::aliasing_chunk*>(address);
  return {words[0], words[1], words[2], words[3]};
}

WARPWEFT_INTRINSIC void store_chunk(chunk* address, chunk value) {
  *reinterpret_cast<vendor::aliasing_chunk*>(address) = vendor::aliasing_chunk{value.x, value.y, value.z, value.w};
}

template <class T>
WARPWEFT_INTRINSIC T opaque(T value) {
#if WARPWEFT_DEVICE_PASS
  asm volatile("" : "+v"(value));
#endif
  return value;
}

/// Word by word, since Clang takes a whole structure through the stack on its way from a parameter to shared memory.
template <class T>
WARPWEFT_INTRINSIC T in_registers(const T& value) {
  static_assert(sizeof(T) % sizeof(std::uint64_t) == 0);
  T copy;
  WARPWEFT_UNROLL
  for (std::size_t at = 0; at < sizeof(T); at += sizeof(std::uint64_t)) {
    std::uint64_t word = 0;
    __builtin_memcpy(&word, reinterpret_cast<const std::byte*>(&value) + at, sizeof word);
    __builtin_memcpy(reinterpret_cast<std::byte*>(&copy) + at, &word, sizeof word);
  }
  return copy;
}

/// Each running kernel has its arguments at an address of its own.
WARPWEFT_INTRINSIC std::uint32_t launch_tag() {
  const auto arguments = reinterpret_cast<std::uint64_t>(__builtin_amdgcn_implicitarg_ptr());
  return static_cast<std::uint32_t>(arguments * 0x9e3779b97f4a7c15U >> 44U);
}

/// A counter of constant rate: see `device::ticks_per_second`.
WARPWEFT_INTRINSIC std::uint64_t clock() {
#if HIP_VERSION_MAJOR >= 6
  return static_cast<std::uint64_t>(wall_clock64());
#else
  return __builtin_amdgcn_s_memrealtime();
#endif
}

WARPWEFT_INTRINSIC void relax(std::uint32_t spins, bool /*crowded*/) {
  if (spins >= 256) __builtin_amdgcn_s_sleep(6);  // a short wait keeps its latency, and a long one spares the bus
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

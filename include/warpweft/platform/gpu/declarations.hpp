// All that a vendor supplies to kernels. `platform/lanes.hpp` says what the first half means.
//
// An ordinary compiler sees only these declarations, so the owners' headers still parse in its files.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/platform/vocabulary.hpp>

#if WARPWEFT_GPU_COMPILER
#define WARPWEFT_INTRINSIC WARPWEFT_DEVICE WARPWEFT_INLINE
#else
#define WARPWEFT_INTRINSIC [[gnu::error("warpweft: this is kernel code, so the GPU's compiler must build this file")]]
#endif

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

template <scope S, class T>
WARPWEFT_INTRINSIC T load(const T* address);
template <class T>
WARPWEFT_INTRINSIC T load_cached(const T* address);
template <scope S, class T>
WARPWEFT_INTRINSIC T poll(const T* address);
template <scope S>
WARPWEFT_INTRINSIC void acquire_polled();
template <scope S, class T>
WARPWEFT_INTRINSIC void store(T* address, convert_to<T> value);
WARPWEFT_INTRINSIC void store_pair(std::uint64_t* address, std::uint64_t first, std::uint64_t second);
WARPWEFT_INTRINSIC word_pair load_pair(const std::uint64_t* address);
template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_add(T* address, convert_to<T> value);
template <scope S, class T>
WARPWEFT_INTRINSIC void add(T* address, convert_to<T> value);
template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_and(T* address, convert_to<T> value);
template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_or(T* address, convert_to<T> value);
template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_xor(T* address, convert_to<T> value);
template <scope S, class T>
WARPWEFT_INTRINSIC T exchange(T* address, convert_to<T> value);
template <scope S, class T>
WARPWEFT_INTRINSIC T compare_exchange(T* address, convert_to<T> expected, convert_to<T> desired);
template <scope S>
WARPWEFT_INTRINSIC void release();
WARPWEFT_INTRINSIC void release_by_launch();
WARPWEFT_INTRINSIC void drain();
WARPWEFT_INTRINSIC void fence_system();
WARPWEFT_INTRINSIC chunk load_chunk(const chunk* address);
WARPWEFT_INTRINSIC void store_chunk(chunk* address, chunk value);
template <class T>
WARPWEFT_INTRINSIC T opaque(T value);
template <class T>
WARPWEFT_INTRINSIC T in_registers(const T& value);
WARPWEFT_INTRINSIC std::uint32_t launch_tag();
WARPWEFT_INTRINSIC std::uint64_t clock();
WARPWEFT_INTRINSIC void relax(std::uint32_t spins, bool crowded);

template <scope S, class T>
WARPWEFT_DEVICE WARPWEFT_INLINE T load_acquire(const T* address) {
  const T value = poll<S>(address);
  acquire_polled<S>();
  return value;
}

/// There are no stores to push out of the GPU, so a fence of device scope holds the next store back for long enough.
WARPWEFT_DEVICE WARPWEFT_INLINE void release_completed() { release<scope::device>(); }
WARPWEFT_DEVICE WARPWEFT_INLINE void order_by_branch() {}
WARPWEFT_DEVICE WARPWEFT_INLINE void release_on_cpu() {}

inline constexpr bool has_fast_memcpy = false;

template <class Group>
inline constexpr bool compares_lanes = false;
WARPWEFT_DEVICE constexpr bool cancelled() { return false; }

namespace vendor {

/// One bit for each lane of a warp.
#if defined(WARPWEFT_CUDA)
using lane_mask = std::uint32_t;
#else
using lane_mask = std::uint64_t;
#endif

WARPWEFT_INTRINSIC int warp_width();
WARPWEFT_INTRINSIC int lane_in_warp();
WARPWEFT_INTRINSIC int count_lanes(lane_mask lanes);
WARPWEFT_INTRINSIC int lowest_lane(lane_mask lanes);
/// The lanes that are here together with the same `key`.
WARPWEFT_INTRINSIC lane_mask lanes_with_same(std::uint64_t key);
/// Whether `mine` is true for the caller, or for a lane that runs in lock step with it.
WARPWEFT_INTRINSIC bool any_in_lock_step(bool mine);
WARPWEFT_INTRINSIC std::uint32_t shuffle(lane_mask lanes, std::uint32_t word, int from_lane);

// Each barrier orders its members' memory accesses.
WARPWEFT_INTRINSIC void sync_lanes(lane_mask lanes);
WARPWEFT_INTRINSIC bool sync_lanes_and_vote(lane_mask lanes, bool mine);
WARPWEFT_INTRINSIC void sync_block();
WARPWEFT_INTRINSIC bool sync_block_and_vote(bool mine);
template <class Tile>
WARPWEFT_INTRINSIC void sync_tile(const Tile& tile);

/// Adds to global or shared memory. It acquires and releases among the lanes that can reach that memory.
template <class T>
WARPWEFT_INTRINSIC T add_locally(T* address, T value);

}  // namespace vendor
}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

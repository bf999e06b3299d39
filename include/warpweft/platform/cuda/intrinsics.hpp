// NVIDIA's definitions of `platform/gpu/declarations.hpp`, for sm_70 and later.
//
// It is PTX, which names each access's scope in every toolkit, and needs no slow header.
#pragma once

#include <cstdint>
#include <type_traits>

#include <warpweft/platform/gpu/declarations.hpp>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "warpweft needs sm_70 or later: pass -arch=sm_90, or your GPU's, or set CMAKE_CUDA_ARCHITECTURES"
#endif

// One instruction with the scope `S`. PTX is a string, so only the preprocessor can put it together.
#define WARPWEFT_PTX(before, after, ...)           \
  if constexpr (S == scope::system) {              \
    asm volatile(before ".sys" after __VA_ARGS__); \
  } else {                                         \
    asm volatile(before ".gpu" after __VA_ARGS__); \
  }

// The same for an instruction that gives `old` a word of `T`'s size, from `address` and up to two operands.
#define WARPWEFT_PTX_WORD(before, type, operands, first, second)                                             \
  vendor::word<T> old;                                                                                       \
  const auto a = static_cast<vendor::word<T>>(first);                                                        \
  const auto b = static_cast<vendor::word<T>>(second);                                                       \
  if constexpr (sizeof(T) == 8) {                                                                            \
    WARPWEFT_PTX(before, type "64 %0, " operands ";", : "=l"(old) : "l"(address), "l"(a), "l"(b) : "memory") \
  } else {                                                                                                   \
    static_assert(sizeof(T) == 4);                                                                           \
    WARPWEFT_PTX(before, type "32 %0, " operands ";", : "=r"(old) : "l"(address), "r"(a), "r"(b) : "memory") \
  }                                                                                                          \
  return vendor::from_word<T>(old)

namespace warpweft::inline WARPWEFT_ABI::detail::platform {
namespace vendor {

template <class T>
using word = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

template <class T>
WARPWEFT_INTRINSIC T from_word(word<T> bits) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<T>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

WARPWEFT_INTRINSIC int warp_width() { return 32; }

WARPWEFT_INTRINSIC int lane_in_warp() {
  int lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

WARPWEFT_INTRINSIC int count_lanes(lane_mask lanes) { return __popc(lanes); }
WARPWEFT_INTRINSIC int lowest_lane(lane_mask lanes) { return __ffs(static_cast<int>(lanes)) - 1; }

WARPWEFT_INTRINSIC lane_mask lanes_with_same(std::uint64_t key) {
  return __match_any_sync(__activemask(), static_cast<unsigned long long>(key));
}

/// Lanes are scheduled independently, so a spinning lane starves no other.
WARPWEFT_INTRINSIC bool any_in_lock_step(bool mine) { return mine; }

WARPWEFT_INTRINSIC std::uint32_t shuffle(lane_mask lanes, std::uint32_t word, int from_lane) {
  return __shfl_sync(lanes, word, from_lane);
}

WARPWEFT_INTRINSIC void sync_lanes(lane_mask lanes) { __syncwarp(lanes); }

WARPWEFT_INTRINSIC bool sync_lanes_and_vote(lane_mask lanes, bool mine) {
  __syncwarp(lanes);  // a vote orders no memory
  return __any_sync(lanes, mine ? 1 : 0) != 0;
}

WARPWEFT_INTRINSIC void sync_block() { __syncthreads(); }
WARPWEFT_INTRINSIC bool sync_block_and_vote(bool mine) { return __syncthreads_or(mine ? 1 : 0) != 0; }

template <class Tile>
WARPWEFT_INTRINSIC void sync_tile(const Tile& tile) {
  tile.sync();
}

#define WARPWEFT_PTX_ADD(type, kind)                           \
  if (__isShared(address) != 0) {                              \
    asm volatile("atom.acq_rel.cta.add." type " %0, [%1], %2;" \
                 : "=" kind(old)                               \
                 : "l"(address), kind(value)                   \
                 : "memory");                                  \
  } else {                                                     \
    asm volatile("atom.acq_rel.gpu.add." type " %0, [%1], %2;" \
                 : "=" kind(old)                               \
                 : "l"(address), kind(value)                   \
                 : "memory");                                  \
  }

template <class T>
WARPWEFT_INTRINSIC T add_locally(T* address, T value) {
  T old;
  if constexpr (std::is_same_v<T, float>) {
    WARPWEFT_PTX_ADD("f32", "f")
  } else if constexpr (std::is_same_v<T, double>) {
    WARPWEFT_PTX_ADD("f64", "d")
  } else if constexpr (sizeof(T) == 4) {
    WARPWEFT_PTX_ADD("u32", "r")
  } else {
    WARPWEFT_PTX_ADD("u64", "l")
  }
  return old;
}

}  // namespace vendor

template <scope S, class T>
WARPWEFT_INTRINSIC T load(const T* address) {
  WARPWEFT_PTX_WORD("ld.relaxed", ".global.b", "[%1]", 0, 0);
}

/// The L1 cache may serve a load of the block's scope.
template <class T>
WARPWEFT_INTRINSIC T load_cached(const T* address) {
  vendor::word<T> bits;
  if constexpr (sizeof(T) == 8) {
    asm volatile("ld.relaxed.cta.global.b64 %0, [%1];" : "=l"(bits) : "l"(address) : "memory");
  } else {
    static_assert(sizeof(T) == 4);
    asm volatile("ld.relaxed.cta.global.b32 %0, [%1];" : "=r"(bits) : "l"(address) : "memory");
  }
  return vendor::from_word<T>(bits);
}

/// An acquiring load only empties the L1 cache, where an acquiring fence would wait for every earlier store.
template <scope S, class T>
WARPWEFT_INTRINSIC T poll(const T* address) {
  WARPWEFT_PTX_WORD("ld.acquire", ".global.b", "[%1]", 0, 0);
}

template <scope S>
WARPWEFT_INTRINSIC void acquire_polled() {}

template <scope S, class T>
WARPWEFT_INTRINSIC void store(T* address, convert_to<T> value) {
  const auto bits = static_cast<vendor::word<T>>(value);
  if constexpr (sizeof(T) == 8) {
    WARPWEFT_PTX("st.relaxed", ".global.b64 [%0], %1;", : : "l"(address), "l"(bits) : "memory")
  } else if constexpr (sizeof(T) == 4) {
    WARPWEFT_PTX("st.relaxed", ".global.b32 [%0], %1;", : : "l"(address), "r"(bits) : "memory")
  } else if constexpr (sizeof(T) == 2) {
    WARPWEFT_PTX("st.relaxed", ".global.b16 [%0], %1;", : : "l"(address), "r"(bits) : "memory")
  } else {
    WARPWEFT_PTX("st.relaxed", ".global.b8 [%0], %1;", : : "l"(address), "r"(bits) : "memory")
  }
}

WARPWEFT_INTRINSIC void store_pair(std::uint64_t* address, std::uint64_t first, std::uint64_t second) {
  asm volatile("st.relaxed.sys.global.v2.b64 [%0], {%1, %2};" : : "l"(address), "l"(first), "l"(second) : "memory");
}

WARPWEFT_INTRINSIC word_pair load_pair(const std::uint64_t* address) {
  word_pair out;
  asm volatile("ld.relaxed.sys.global.v2.b64 {%0, %1}, [%2];"
               : "=l"(out.first), "=l"(out.second)
               : "l"(address)
               : "memory");
  return out;
}

template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_add(T* address, convert_to<T> value) {
  WARPWEFT_PTX_WORD("atom.relaxed", ".global.add.u", "[%1], %2", value, 0);
}

template <scope S, class T>
WARPWEFT_INTRINSIC void add(T* address, convert_to<T> value) {
  const auto bits = static_cast<vendor::word<T>>(value);
  if constexpr (sizeof(T) == 8) {
    WARPWEFT_PTX("red.relaxed", ".global.add.u64 [%0], %1;", : : "l"(address), "l"(bits) : "memory")
  } else {
    static_assert(sizeof(T) == 4);
    WARPWEFT_PTX("red.relaxed", ".global.add.u32 [%0], %1;", : : "l"(address), "r"(bits) : "memory")
  }
}

template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_and(T* address, convert_to<T> value) {
  WARPWEFT_PTX_WORD("atom.relaxed", ".global.and.b", "[%1], %2", value, 0);
}

template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_or(T* address, convert_to<T> value) {
  WARPWEFT_PTX_WORD("atom.relaxed", ".global.or.b", "[%1], %2", value, 0);
}

template <scope S, class T>
WARPWEFT_INTRINSIC T fetch_xor(T* address, convert_to<T> value) {
  WARPWEFT_PTX_WORD("atom.relaxed", ".global.xor.b", "[%1], %2", value, 0);
}

template <scope S, class T>
WARPWEFT_INTRINSIC T exchange(T* address, convert_to<T> value) {
  WARPWEFT_PTX_WORD("atom.relaxed", ".global.exch.b", "[%1], %2", value, 0);
}

template <scope S, class T>
WARPWEFT_INTRINSIC T compare_exchange(T* address, convert_to<T> expected, convert_to<T> desired) {
  WARPWEFT_PTX_WORD("atom.relaxed", ".global.cas.b", "[%1], %2, %3", expected, desired);
}

template <scope S>
WARPWEFT_INTRINSIC void release(){WARPWEFT_PTX("fence.acq_rel", ";", : : : "memory")}

WARPWEFT_INTRINSIC void release_by_launch() {}

/// A release already covers the stores that a barrier ordered before it.
WARPWEFT_INTRINSIC void drain() {}

WARPWEFT_INTRINSIC void fence_system() { asm volatile("fence.sc.sys;" : : : "memory"); }

// In PTX, so that they alias every type, stay whole, and never take the incoherent read-only path.
WARPWEFT_INTRINSIC chunk load_chunk(const chunk* address) {
  chunk out;
  asm volatile("ld.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
               : "l"(address)
               : "memory");
  return out;
}

WARPWEFT_INTRINSIC void store_chunk(chunk* address, chunk value) {
  asm volatile("st.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(address), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
               : "memory");
}

template <class T>
WARPWEFT_INTRINSIC T opaque(T value) {
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

template <class T>
WARPWEFT_INTRINSIC T in_registers(const T& value) {
  return value;
}

WARPWEFT_INTRINSIC std::uint32_t launch_tag() {
  std::uint64_t grid;
  asm("mov.u64 %0, %%gridid;" : "=l"(grid));
  return static_cast<std::uint32_t>(grid * 0x9e3779b97f4a7c15U >> 44U);
}

/// Nanoseconds.
WARPWEFT_INTRINSIC std::uint64_t clock() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

WARPWEFT_INTRINSIC void relax(std::uint32_t spins, bool /*crowded*/) {
  if (spins >= 256) __nanosleep(200);  // a short wait keeps its latency, and a long one spares the bus
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

#undef WARPWEFT_PTX_ADD
#undef WARPWEFT_PTX_WORD
#undef WARPWEFT_PTX

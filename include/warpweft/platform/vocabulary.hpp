// What the kernel side of every back end has in common.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/core/config.hpp>

// Before a loop. GPU compilers unroll eagerly, and a kernel pays for its widest loop in registers everywhere.
#if WARPWEFT_DEVICE_PASS
#define WARPWEFT_NO_UNROLL _Pragma("unroll 1")
#define WARPWEFT_UNROLL _Pragma("unroll")
#else
#define WARPWEFT_NO_UNROLL
#define WARPWEFT_UNROLL
#endif

namespace warpweft::inline WARPWEFT_ABI {

/// The calling lane alone. It has the members of every group, so that one template serves at every scope.
class thread_group {
 public:
  [[nodiscard]] WARPWEFT_DEVICE static constexpr int rank() { return 0; }
  [[nodiscard]] WARPWEFT_DEVICE static constexpr int size() { return 1; }
  WARPWEFT_DEVICE static void sync() {}

  template <class T>
  WARPWEFT_DEVICE static T broadcast(T value, int /*lane*/) {
    return value;
  }

  template <class T, class Op>
  WARPWEFT_DEVICE static T reduce(T value, Op /*op*/) {
    return value;
  }

  template <class T, class Op>
  WARPWEFT_DEVICE static T exclusive_scan(T /*value*/, std::type_identity_t<T> identity, Op /*op*/) {
    return identity;
  }
};

WARPWEFT_DEVICE inline thread_group this_thread() { return {}; }

class warp_group;
class block_group;

namespace detail::platform {

#if defined(WARPWEFT_CPU)
inline constexpr bool lanes_are_threads = true;
#else
inline constexpr bool lanes_are_threads = false;
#endif

/// Who must see an access: the lanes of this GPU, or also the host, NICs and other GPUs.
enum class scope : std::uint8_t { device, system };

/// From this many spins on, some milliseconds, `relax` puts a CPU's lane to sleep.
inline constexpr std::uint32_t spins_before_sleep = 1U << 14U;

/// The widest access that every back end makes in one instruction.
struct alignas(16) chunk {
  std::uint32_t x, y, z, w;
};

/// Two words that travel together, but may arrive one at a time.
struct alignas(16) word_pair {
  std::uint64_t first, second;
};

/// The parts of `block_shared` memory that can be in use at the same time.
enum class shared_region : std::uint8_t { call, algorithm, count };
inline constexpr std::size_t shared_region_bytes = 1536;

template <class T>
concept fits_shared_region = std::is_trivially_copyable_v<T> && sizeof(T) <= shared_region_bytes && alignof(T) <= 16;

WARPWEFT_DEVICE WARPWEFT_INLINE bool sync_and_vote(const thread_group& /*thread*/, bool mine) { return mine; }

template <class G>
concept own_group = std::same_as<G, thread_group> || std::same_as<G, warp_group> || std::same_as<G, block_group>;

/// A parameter that converts to `T` and takes no part in deducing it.
template <class T>
using convert_to = std::type_identity_t<T>;

}  // namespace detail::platform
}  // namespace warpweft::inline WARPWEFT_ABI

// A copy that the lanes of a group share.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/platform/lanes.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {
namespace copying {

using platform::chunk;

inline constexpr std::uint32_t chunk_bytes = sizeof(chunk);

/// One lane's part in a copy: it takes every `stride`th piece, starting with piece `first`.
struct share {
  std::uint32_t first;
  std::uint32_t stride;
};

WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t misalignment(const void* address) {
  return static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(address) % chunk_bytes);
}

/// The few bytes before or after the chunks. Words where possible, since a store may be a transaction on a bus.
WARPWEFT_DEVICE WARPWEFT_INLINE void copy_edge(share mine, std::byte* dst, const std::byte* src, std::uint32_t bytes) {
  constexpr std::uint32_t word = 4;
  if ((misalignment(dst) | misalignment(src) | bytes) % word == 0) {
    WARPWEFT_NO_UNROLL
    for (std::uint32_t at = mine.first * word; at < bytes; at += mine.stride * word) {
      __builtin_memcpy(__builtin_assume_aligned(dst + at, word), __builtin_assume_aligned(src + at, word), word);
    }
  } else {
    WARPWEFT_NO_UNROLL
    for (std::uint32_t at = mine.first; at < bytes; at += mine.stride) dst[at] = src[at];
  }
}

/// Four loads are issued before the first store waits for one.
WARPWEFT_DEVICE WARPWEFT_INLINE void copy_aligned(share mine, chunk* dst, const chunk* src, std::size_t count) {
  const std::size_t step = mine.stride;
  std::size_t at = mine.first;
  WARPWEFT_NO_UNROLL
  for (; at + (3 * step) < count; at += 4 * step) {
    const chunk a = platform::load_chunk(src + at);
    const chunk b = platform::load_chunk(src + at + step);
    const chunk c = platform::load_chunk(src + at + (2 * step));
    const chunk d = platform::load_chunk(src + at + (3 * step));
    platform::store_chunk(dst + at, a);
    platform::store_chunk(dst + at + step, b);
    platform::store_chunk(dst + at + (2 * step), c);
    platform::store_chunk(dst + at + (3 * step), d);
  }
  WARPWEFT_NO_UNROLL
  for (; at < count; at += step) platform::store_chunk(dst + at, platform::load_chunk(src + at));
}

WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t funnel(std::uint32_t low, std::uint32_t high, std::uint32_t bits) {
  return static_cast<std::uint32_t>(((std::uint64_t{high} << 32U) | low) >> bits);
}

/// The 16 bytes that start `skip` bytes into `low` and run on into `high`. It selects words and never indexes them,
/// because an indexed array would leave a GPU's registers.
WARPWEFT_DEVICE WARPWEFT_INLINE chunk splice(chunk low, chunk high, std::uint32_t skip) {
  if ((skip & 8U) != 0) {
    low = {low.z, low.w, high.x, high.y};
    high = {high.z, high.w, 0, 0};
  }
  if ((skip & 4U) != 0) {
    low = {low.y, low.z, low.w, high.x};
    high.x = high.y;
  }
  const std::uint32_t bits = (skip % 4) * 8;
  return {funnel(low.x, low.y, bits), funnel(low.y, low.z, bits), funnel(low.z, low.w, bits),
          funnel(low.w, high.x, bits)};
}

/// The data starts `skip` bytes into `src`, so each chunk is spliced from two. Reads `count + 1` chunks.
WARPWEFT_DEVICE WARPWEFT_INLINE void copy_shifted(share mine, chunk* dst, const chunk* src, std::size_t count,
                                                  std::uint32_t skip) {
  WARPWEFT_NO_UNROLL
  for (std::size_t at = mine.first; at < count; at += mine.stride) {
    platform::store_chunk(dst + at, splice(platform::load_chunk(src + at), platform::load_chunk(src + at + 1), skip));
  }
}

/// A head that aligns the destination, whole chunks, and a tail.
WARPWEFT_DEVICE WARPWEFT_COLD void copy_share(share mine, std::byte* dst, const std::byte* src, std::size_t bytes) {
  std::uint32_t head = (chunk_bytes - misalignment(dst)) % chunk_bytes;
  const std::uint32_t skip = (misalignment(src) + head) % chunk_bytes;
  // A shifted copy reads `skip` bytes before its data and the rest of a chunk after it. The edges make room for both.
  if (head < skip) head += chunk_bytes;
  const std::uint32_t overhang = (chunk_bytes - skip) % chunk_bytes;
  if (bytes < head + overhang + chunk_bytes) {
    copy_edge(mine, dst, src, static_cast<std::uint32_t>(bytes));
    return;
  }
  const std::size_t count = (bytes - head - overhang) / chunk_bytes;
  const std::size_t end = head + (count * chunk_bytes);
  copy_edge(mine, dst, src, head);
  copy_edge(mine, dst + end, src + end, static_cast<std::uint32_t>(bytes - end));

  auto* to = reinterpret_cast<chunk*>(dst + head);
  const auto* from = reinterpret_cast<const chunk*>(src + head - skip);
  if (skip == 0) {
    copy_aligned(mine, to, from, count);
  } else {
    copy_shifted(mine, to, from, count, skip);
  }
}

}  // namespace copying

/// All members of `who` call it with the same arguments. It has no barrier, and touches no byte outside the two
/// ranges, which must not overlap.
template <class Group>
WARPWEFT_DEVICE WARPWEFT_INLINE void copy_bytes(const Group& who, void* dst, const void* src, std::size_t bytes) {
  if constexpr (platform::has_fast_memcpy) {
    if (who.size() == 1) [[likely]] {
      if (bytes != 0) __builtin_memmove(dst, src, bytes);
      return;
    }
  }
  copying::copy_share({static_cast<std::uint32_t>(who.rank()), static_cast<std::uint32_t>(who.size())},
                      static_cast<std::byte*>(dst), static_cast<const std::byte*>(src), bytes);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

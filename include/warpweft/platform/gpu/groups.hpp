// Warps, blocks and the vendors' cooperative groups on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/platform/gpu/block.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail::platform::gpu {

WARPWEFT_DEVICE WARPWEFT_INLINE vendor::lane_mask first_lanes(int count) {
  return ~vendor::lane_mask{0} >> (8 * static_cast<int>(sizeof(vendor::lane_mask)) - count);
}

template <class T>
inline constexpr std::size_t words_in = (sizeof(T) + 3) / 4;

/// `value` with each of its 32-bit words replaced by `change(word, index)`.
template <class T, class Change>
WARPWEFT_DEVICE WARPWEFT_INLINE T map_words(T value, const Change& change) {
  static_assert(std::is_trivially_copyable_v<T>, "warpweft: lanes exchange only trivially copyable values");
  std::uint32_t words[words_in<T>] = {};
  __builtin_memcpy(words, &value, sizeof value);
  WARPWEFT_UNROLL
  for (std::size_t i = 0; i < words_in<T>; ++i) words[i] = change(words[i], i);
  __builtin_memcpy(static_cast<void*>(&value), words, sizeof value);
  return value;
}

template <class T>
WARPWEFT_DEVICE WARPWEFT_INLINE void post(std::uint32_t* board, const T& value) {
  map_words(value, [board](std::uint32_t word, std::size_t i) { return board[i] = word; });
}

template <class T>
WARPWEFT_DEVICE WARPWEFT_INLINE T read(const std::uint32_t* board, const T& like) {
  return map_words(like, [board](std::uint32_t /*word*/, std::size_t i) { return board[i]; });
}

/// Combines in rank order, as a tree, within one warp. There each lane may ask `broadcast` for a different lane.
template <class Group, class T, class Op>
WARPWEFT_DEVICE WARPWEFT_INLINE T reduce_by_shuffles(const Group& lanes, T value, Op& op) {
  const int rank = lanes.rank();
  for (int step = 1; step < lanes.size(); step *= 2) {
    const bool paired = rank % (2 * step) == 0 && rank + step < lanes.size();
    const T right = lanes.broadcast(value, paired ? rank + step : rank);
    if (paired) value = static_cast<T>(op(value, right));
  }
  return lanes.broadcast(value, 0);
}

/// Each lane gets the values up to and including its own, combined in rank order, within one warp.
template <class Group, class T, class Op>
WARPWEFT_DEVICE WARPWEFT_INLINE T scan_by_shuffles(const Group& lanes, T value, Op& op) {
  const int rank = lanes.rank();
  for (int step = 1; step < lanes.size(); step *= 2) {
    const T left = lanes.broadcast(value, rank >= step ? rank - step : rank);
    if (rank >= step) value = static_cast<T>(op(left, value));
  }
  return value;
}

/// Turns what `scan_by_shuffles` gave into an exclusive scan that starts from `first`.
template <class Group, class T, class Op>
WARPWEFT_DEVICE WARPWEFT_INLINE T shift_scan(const Group& lanes, const T& inclusive, const T& first, Op& op) {
  const int rank = lanes.rank();
  const T earlier = lanes.broadcast(inclusive, rank == 0 ? 0 : rank - 1);
  return rank == 0 ? first : static_cast<T>(op(first, earlier));
}

// The vendors' groups are known by their members, since their header takes seconds to compile.
template <class G>
concept vendor_block = requires(G& lanes) {
  lanes.thread_rank();
  lanes.group_index();
};

template <class G>
concept vendor_tile = requires(const G& lanes) {
  lanes.thread_rank();
  lanes.shfl(0U, 0);
};

/// A vendor's tile or coalesced group, with the members of ours.
template <vendor_tile Tile>
class tile_group {
 public:
  WARPWEFT_DEVICE explicit tile_group(const Tile& tile) : tile_(tile) {}

  [[nodiscard]] WARPWEFT_DEVICE int rank() const { return static_cast<int>(tile_.thread_rank()); }
  [[nodiscard]] WARPWEFT_DEVICE int size() const { return static_cast<int>(tile_.size()); }
  WARPWEFT_DEVICE void sync() const { vendor::sync_tile(tile_); }

  template <class T>
  WARPWEFT_DEVICE T broadcast(T value, int lane) const {
    return map_words(value, [&](std::uint32_t word, std::size_t /*i*/) { return tile_.shfl(word, lane); });
  }

  template <class T, class Op>
  WARPWEFT_DEVICE T reduce(T value, Op op) const {
    if (size() <= vendor::warp_width()) return reduce_by_shuffles(*this, value, op);
    T total = broadcast(value, 0);  // a tile of several warps shuffles from one lane at a time
    for (int lane = 1; lane < size(); ++lane) total = static_cast<T>(op(total, broadcast(value, lane)));
    return total;
  }

  template <class T, class Op>
  WARPWEFT_DEVICE T exclusive_scan(T value, convert_to<T> identity, Op op) const {
    if (size() <= vendor::warp_width()) return shift_scan(*this, scan_by_shuffles(*this, value, op), identity, op);
    T total = identity;
    for (int lane = 0; lane + 1 < size(); ++lane) {
      const T next = broadcast(value, lane);
      if (lane < rank()) total = static_cast<T>(op(total, next));
    }
    return total;
  }

 private:
  Tile tile_;
};

}  // namespace detail::platform::gpu

/// The lanes of the caller's warp. A block's last warp may be short.
class warp_group {
 public:
  [[nodiscard]] WARPWEFT_DEVICE static int rank() { return detail::platform::vendor::lane_in_warp(); }

  [[nodiscard]] WARPWEFT_DEVICE static int size() {
    using namespace detail::platform;
    const int from_here = gpu::lanes_in_block() - (gpu::lane_in_block() - rank());
    return from_here < vendor::warp_width() ? from_here : vendor::warp_width();
  }

  /// Waits for every member, and orders their memory accesses.
  WARPWEFT_DEVICE static void sync() { detail::platform::vendor::sync_lanes(members()); }

  /// Every member gets the `value` of the member whose rank is `lane`.
  template <class T>
  WARPWEFT_DEVICE static T broadcast(T value, int lane) {
    return detail::platform::gpu::map_words(value, [lane](std::uint32_t word, std::size_t /*i*/) {
      return detail::platform::vendor::shuffle(members(), word, lane);
    });
  }

  /// Every member gets all the members' values, combined in rank order by the associative `op`.
  template <class T, class Op>
  WARPWEFT_DEVICE static T reduce(T value, Op op) {
    return detail::platform::gpu::reduce_by_shuffles(warp_group{}, value, op);
  }

  /// Each member gets `identity` and the values of the members before it, combined in rank order by the associative
  /// `op`.
  template <class T, class Op>
  WARPWEFT_DEVICE static T exclusive_scan(T value, std::type_identity_t<T> identity, Op op) {
    using namespace detail::platform;
    return gpu::shift_scan(warp_group{}, gpu::scan_by_shuffles(warp_group{}, value, op), identity, op);
  }

 private:
  WARPWEFT_DEVICE static detail::platform::vendor::lane_mask members() {
    return detail::platform::gpu::first_lanes(size());
  }
};

/// The lanes of the caller's block. Its members mean what a warp's do.
class block_group {
 public:
  [[nodiscard]] WARPWEFT_DEVICE static int rank() { return detail::platform::gpu::lane_in_block(); }
  [[nodiscard]] WARPWEFT_DEVICE static int size() { return detail::platform::gpu::lanes_in_block(); }
  WARPWEFT_DEVICE static void sync() { detail::platform::vendor::sync_block(); }

  template <class T>
  WARPWEFT_DEVICE static T broadcast(T value, int lane) {
    using namespace detail::platform;
    std::uint32_t* board = gpu::shared_scratch<gpu::words_in<T>>();
    sync();
    if (rank() == lane) gpu::post(board, value);
    sync();
    return gpu::read(board, value);
  }

  template <class T, class Op>
  WARPWEFT_DEVICE static T reduce(T value, Op op) {
    using namespace detail::platform;
    value = warp_group::reduce(value, op);
    sync();
    if (warp_group::rank() == 0) gpu::post(warp_total<T>(rank()), value);
    sync();
    T total = gpu::read(warp_total<T>(0), value);
    WARPWEFT_NO_UNROLL
    for (int lane = vendor::warp_width(); lane < size(); lane += vendor::warp_width()) {
      total = static_cast<T>(op(total, gpu::read(warp_total<T>(lane), value)));
    }
    return total;
  }

  template <class T, class Op>
  WARPWEFT_DEVICE static T exclusive_scan(T value, std::type_identity_t<T> identity, Op op) {
    using namespace detail::platform;
    const T inclusive = gpu::scan_by_shuffles(warp_group{}, value, op);
    sync();
    if (warp_group::rank() == warp_group::size() - 1) gpu::post(warp_total<T>(rank()), inclusive);
    sync();
    T earlier_warps = identity;
    WARPWEFT_NO_UNROLL
    for (int lane = 0; lane < rank() - warp_group::rank(); lane += vendor::warp_width()) {
      earlier_warps = static_cast<T>(op(earlier_warps, gpu::read(warp_total<T>(lane), value)));
    }
    return gpu::shift_scan(warp_group{}, inclusive, earlier_warps, op);
  }

 private:
  /// The shared memory for the total of the warp that `lane` is in.
  template <class T>
  WARPWEFT_DEVICE WARPWEFT_INLINE static std::uint32_t* warp_total(int lane) {
    using namespace detail::platform;
    constexpr std::size_t words = gpu::words_in<T>;
    constexpr std::size_t most_warps = 32;
    return gpu::shared_scratch<most_warps * words>() + static_cast<std::size_t>(lane / vendor::warp_width()) * words;
  }
};

/// Whatever can be the `who` of an operation in a kernel.
template <class G>
concept group = detail::platform::own_group<std::remove_cvref_t<G>> ||
                detail::platform::gpu::vendor_block<std::remove_cvref_t<G>> ||
                detail::platform::gpu::vendor_tile<std::remove_cvref_t<G>>;

WARPWEFT_DEVICE inline warp_group this_warp() { return {}; }
WARPWEFT_DEVICE inline block_group this_block() { return {}; }
WARPWEFT_DEVICE inline int block_index() { return detail::platform::gpu::block_in_grid(); }
WARPWEFT_DEVICE inline int block_count() { return detail::platform::gpu::blocks_in_grid(); }

namespace detail::platform {

WARPWEFT_DEVICE WARPWEFT_INLINE int warps_in_block() {
  return (gpu::lanes_in_block() + vendor::warp_width() - 1) / vendor::warp_width();
}

WARPWEFT_DEVICE WARPWEFT_INLINE int warp_in_block() { return gpu::lane_in_block() / vendor::warp_width(); }

WARPWEFT_DEVICE WARPWEFT_INLINE bool sync_and_vote(const block_group& /*block*/, bool mine) {
  return vendor::sync_block_and_vote(mine);
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool sync_and_vote(const warp_group& /*warp*/, bool mine) {
  return vendor::sync_lanes_and_vote(gpu::first_lanes(warp_group::size()), mine);
}

template <class Tile>
WARPWEFT_DEVICE WARPWEFT_INLINE bool sync_and_vote(const gpu::tile_group<Tile>& tile, bool mine) {
  tile.sync();
  return tile.reduce(mine, [](bool one, bool other) { return one || other; });
}

template <fits_shared_region T, shared_region Region>
WARPWEFT_DEVICE WARPWEFT_INLINE T& block_shared() {
  // The algorithms take turns in one region, so that a kernel with several pays for it once.
  constexpr std::size_t bytes = Region == shared_region::algorithm ? shared_region_bytes : sizeof(T);
  return *static_cast<T*>(gpu::shared_chunks<Region, (bytes + sizeof(chunk) - 1) / sizeof(chunk)>());
}

}  // namespace detail::platform

/// The block's `grid::scratch_bytes` of shared memory: aligned to 16 bytes or more, and not initialised.
template <class T>
WARPWEFT_DEVICE T* block_scratch() {
  return static_cast<T*>(detail::platform::gpu::scratch());
}

/// Adds to a number in this rank's memory or in block scratch, and returns the old value. It is atomic among this
/// rank's lanes, and both acquires and releases.
template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8)
WARPWEFT_DEVICE T local_fetch_add(T* address, detail::platform::convert_to<T> value) {
  return detail::platform::vendor::add_locally(address, value);
}

namespace detail::platform {

template <class G>
concept whole_block = std::is_same_v<G, block_group> || gpu::vendor_block<G>;

template <group G>
WARPWEFT_DEVICE auto adapt([[maybe_unused]] const G& who) {
  if constexpr (own_group<G>) {
    return G{};
  } else if constexpr (gpu::vendor_block<G>) {
    return block_group{};
  } else {
    return gpu::tile_group<G>(who);
  }
}

}  // namespace detail::platform
}  // namespace warpweft::inline WARPWEFT_ABI

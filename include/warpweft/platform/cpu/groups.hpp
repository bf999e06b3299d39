// Warps and blocks on the CPU: one lane at the natural width, else one thread per lane.
#pragma once

#include <type_traits>

#include <warpweft/platform/cpu/costs.hpp>
#include <warpweft/platform/cpu/fault_names.hpp>
#include <warpweft/platform/cpu/lane.hpp>
#include <warpweft/platform/vocabulary.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail::platform::cpu {

/// A group of one lane costs one comparison per call. The rest is out of line.
class lane_group {
 public:
  explicit lane_group(const group_place& place) : place_(place) {}

  [[nodiscard]] int rank() const { return place_.rank; }
  [[nodiscard]] int size() const { return place_.size; }

  /// Waits for every member that has not returned from the kernel, and orders their memory accesses.
  void sync() const {
    if (place_.size != 1) place_.group->sync();
  }

  /// Every member gets the `value` of the member whose rank is `lane`.
  template <class T>
  T broadcast(T value, int lane) const {  // NOLINT(modernize-use-nodiscard): the sender has no use for it
    static_assert(std::is_trivially_copyable_v<T>, "warpweft: broadcast needs a trivially copyable value");
    return place_.size == 1 ? value : share(place_.group, value, place_.rank == lane);
  }

  /// Every member gets all the members' values, combined in rank order by the associative `op`.
  template <class T, class Op>
  T reduce(T value, Op op) const {  // NOLINT(modernize-use-nodiscard): often only one member wants it
    static_assert(std::is_trivially_copyable_v<T>, "warpweft: reduce needs a trivially copyable value");
    return place_.size == 1 ? value : combine(place_, value, op);
  }

  /// Each member gets `identity` and the values of the members before it, combined in rank order by the associative
  /// `op`.
  template <class T, class Op>
  [[nodiscard]] T exclusive_scan(T value, convert_to<T> identity, Op op) const {
    static_assert(std::is_trivially_copyable_v<T>, "warpweft: exclusive_scan needs a trivially copyable value");
    return place_.size == 1 ? identity : combine_earlier(place_, value, identity, op);
  }

  /// For the library. The group has more than one lane.
  [[nodiscard]] lane_difference compare(const lane_call& mine) const {
    return place_.group->compare(place_.rank, mine);
  }

 private:
  template <class T>
  [[gnu::noinline]] static T share(group_state* group, T value, bool sender) {
    group->share(static_cast<void*>(&value), sizeof(T), sender);  // NOLINT(bugprone-sizeof-expression): any T
    return value;
  }

  template <class T, class Op>
  [[gnu::noinline]] static T combine(group_place me, T value, Op op) {
    me.group->offer(me.rank) = static_cast<const void*>(&value);
    me.group->sync();
    int first = 0;
    while (me.group->offer(first) == nullptr) ++first;
    T total = value;
    for (int other = first + 1; me.rank == first && other < me.size; ++other) {
      if (const void* operand = me.group->offer(other)) {
        total = static_cast<T>(op(total, *static_cast<const T*>(operand)));
      }
    }
    return share(me.group, total, me.rank == first);
  }

  template <class T, class Op>
  [[gnu::noinline]] static T combine_earlier(group_place me, T value, T total, Op op) {
    me.group->offer(me.rank) = static_cast<const void*>(&value);
    me.group->sync();
    for (int other = 0; other < me.rank; ++other) {
      if (const void* operand = me.group->offer(other)) {
        total = static_cast<T>(op(total, *static_cast<const T*>(operand)));
      }
    }
    me.group->sync();  // later lanes have read `value`
    return total;
  }

  group_place place_;
};

}  // namespace detail::platform::cpu

class warp_group : public detail::platform::cpu::lane_group {
  using lane_group::lane_group;
};

class block_group : public detail::platform::cpu::lane_group {
  using lane_group::lane_group;

#if defined(WARPWEFT_COUNT_COSTS)  // as many barriers as a GPU's block takes
 public:
  void sync() const {
    WARPWEFT_COUNT_STEP(block_barrier);
    lane_group::sync();
  }

  template <class T>
  T broadcast(T value, int lane) const {  // NOLINT(modernize-use-nodiscard): as in the base
    sync();
    WARPWEFT_COUNT_STEP(block_barrier);
    return lane_group::broadcast(value, lane);
  }

  template <class T, class Op>
  T reduce(T value, Op op) const {  // NOLINT(modernize-use-nodiscard): as in the base
    sync();
    WARPWEFT_COUNT_STEP(block_barrier);
    return lane_group::reduce(value, op);
  }

  template <class T, class Op>
  [[nodiscard]] T exclusive_scan(T value, std::type_identity_t<T> identity, Op op) const {
    sync();
    WARPWEFT_COUNT_STEP(block_barrier);
    return lane_group::exclusive_scan(value, identity, op);
  }
#endif
};

/// Whatever can be the `who` of an operation in a kernel.
template <class G>
concept group = detail::platform::own_group<std::remove_cvref_t<G>>;

inline warp_group this_warp() { return warp_group(detail::platform::cpu::this_lane.warp); }
inline block_group this_block() { return block_group(detail::platform::cpu::this_lane.block); }
inline int block_index() { return detail::platform::cpu::this_lane.block_index; }
inline int block_count() { return detail::platform::cpu::this_lane.block_count; }

/// The block's `grid::scratch_bytes` of shared memory: aligned to 16 bytes or more, and not initialised.
template <class T>
T* block_scratch() {
  std::byte* scratch = detail::platform::cpu::this_lane.scratch;
  return reinterpret_cast<T*>(scratch != nullptr ? scratch : detail::platform::cpu::no_scratch());
}

/// Adds to a number in this rank's memory or in block scratch, and returns the old value. It is atomic among this
/// rank's lanes, and both acquires and releases.
template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8)
T local_fetch_add(T* address, detail::platform::convert_to<T> value) {
  if constexpr (std::is_integral_v<T>) {
    return __atomic_fetch_add(address, value, __ATOMIC_ACQ_REL);
  } else {
    T old{};
    T sum = value;
    while (!__atomic_compare_exchange(address, &old, &sum, true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) sum = old + value;
    return old;
  }
}

namespace detail::platform {

template <class Group>
inline constexpr bool compares_lanes = std::is_base_of_v<cpu::lane_group, Group>;

inline std::uint32_t launch_tag() { return cpu::this_lane.launch_tag; }
inline int warps_in_block() { return cpu::this_lane.warps_in_block; }
inline int warp_in_block() { return cpu::this_lane.warp_in_block; }

inline bool sync_and_vote(const block_group& block, bool mine) {
  WARPWEFT_COUNT_STEP(block_barrier);
  return block.lane_group::reduce(mine, [](bool one, bool other) { return one || other; });
}

inline bool sync_and_vote(const warp_group& warp, bool mine) {
  return warp.reduce(mine, [](bool one, bool other) { return one || other; });
}

template <fits_shared_region T, shared_region Region>
T& block_shared() {
  cpu::shared_regions& all = cpu::this_lane.shared != nullptr ? *cpu::this_lane.shared : cpu::own_regions;
  return *reinterpret_cast<T*>(all.bytes.data() + (static_cast<std::size_t>(Region) * shared_region_bytes));
}

template <class G>
concept whole_block = std::is_same_v<G, block_group>;

template <group G>
G adapt(const G& who) {
  return who;
}

}  // namespace detail::platform
}  // namespace warpweft::inline WARPWEFT_ABI

// The reduction loop: the only part of a collective that depends on the element's type and the operator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/collectives/operators.hpp>
#include <warpweft/platform/lanes.hpp>
#include <warpweft/platform/vectors.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

inline constexpr std::size_t max_reduced_bytes = 256;  // of one element

/// Combines `sources` arrays, left to right, element by element. `target` may be one of them.
struct fold_task {
  const std::byte* const* operands = nullptr;
  int sources = 0;
  std::byte* target = nullptr;
  std::uint32_t count = 0;
  int ranks = 0;       // what an average divides by
  bool first = false;  // the operands are the caller's elements, not partial results
  bool last = false;   // so is the target
};

/// Elements in registers. They need no default constructor.
template <class T, std::uint32_t Count>
union pack {
  WARPWEFT_DEVICE pack() {}  // NOLINT(modernize-use-equals-default): the default would be deleted
  T at[Count];
};

/// How `T` is stored, what it is accumulated in, and how it is rounded at the end.
template <class T, class Op>
struct arithmetic_of {
  using format = typename platform::half_format<T>::type;
  static constexpr bool built_in = kind_of_operator<Op> != operator_kind::custom;
  static constexpr bool averages = std::is_same_v<Op, average>;
  static constexpr bool in_float =
      platform::half_float<T> && (built_in || std::is_invocable_v<const Op&, float, float>);

  static_assert(!built_in || std::is_arithmetic_v<T> || platform::half_float<T>,
                "warpweft: the built-in operators reduce integers and floats; pass your own functor for this type");
  static_assert(sizeof(T) <= max_reduced_bytes, "warpweft: a reduction's element has at most 256 bytes");

  using stored = std::conditional_t<in_float, std::uint16_t, T>;
  using partial =
      std::conditional_t<in_float, float,
                         std::conditional_t<averages && std::is_integral_v<T> && sizeof(T) < 8,
                                            std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>, T>>;

  WARPWEFT_DEVICE WARPWEFT_INLINE static partial widen(const stored& value) {
    if constexpr (in_float) {
      return format::widen(value);
    } else {
      return value;  // NOLINT(bugprone-signed-char-misuse): a number
    }
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE static partial combine(const Op& op, const partial& one, const partial& other) {
    if constexpr (averages) {
      return sum{}(one, other);
    } else {
      return static_cast<partial>(op(one, other));
    }
  }

  /// Processors disagree about which NaN an operation gives, so every NaN becomes the same one.
  WARPWEFT_DEVICE WARPWEFT_INLINE static stored finish(partial value, [[maybe_unused]] int ranks) {
    if constexpr (averages) value = value / static_cast<partial>(ranks);
    if constexpr (in_float) {
      return format::narrow(value);
    } else if constexpr (built_in && std::is_floating_point_v<T>) {
      return is_nan(value) ? static_cast<T>(platform::float_of(0x7fc00000U)) : value;
    } else {
      return static_cast<stored>(value);
    }
  }
};

template <class T, class Op>
class folder {
  using rules = arithmetic_of<T, Op>;
  using stored = typename rules::stored;
  using partial = typename rules::partial;

 public:
  static constexpr bool reduces = true;
  static constexpr std::uint32_t partial_bytes = sizeof(partial);

  WARPWEFT_HOST_DEVICE explicit folder(const Op& op) : op_(op) {}

  /// All lanes call it. It has no barrier.
  WARPWEFT_DEVICE void operator()(const block_group& lanes, const fold_task& task) const {
    const auto lane = static_cast<std::uint32_t>(lanes.rank());
    const auto width = static_cast<std::uint32_t>(lanes.size());
    std::uint32_t done = 0;
    if constexpr (platform::lanes_are_threads && std::is_arithmetic_v<partial>) {
      if (width == 1 && task.count >= tile && platform::has_wide_vectors()) {
        done = platform::with_wide_vectors([&] {
          return std::is_same_v<stored, partial> || task.first ? run_tiles<stored>(task) : run_tiles<partial>(task);
        });
      }
    }
    if constexpr (per_chunk != 0) {
      if (done == 0 && task.count >= per_chunk && aligned(task)) done = run<per_chunk, true>(task, lane, width);
    }
    run<1, false>(task, done + lane, width);
  }

 private:
  static constexpr std::uint32_t chunk_bytes = sizeof(platform::chunk);
  static constexpr std::uint32_t per_chunk = chunk_bytes % sizeof(stored) == 0 ? chunk_bytes / sizeof(stored) : 0;
  static constexpr std::uint32_t tile = 64;

  WARPWEFT_DEVICE static bool aligned(const fold_task& task) {
    auto bits = reinterpret_cast<std::uintptr_t>(task.target);
    WARPWEFT_NO_UNROLL
    for (int i = 0; i < task.sources; ++i) bits |= reinterpret_cast<std::uintptr_t>(task.operands[i]);
    return bits % chunk_bytes == 0;
  }

  template <class U, std::uint32_t Count, bool Chunks>
  WARPWEFT_DEVICE WARPWEFT_INLINE static void load(pack<U, Count>& to, const std::byte* array, std::size_t at) {
    const std::byte* from = array + (at * sizeof(U));
    if constexpr (Chunks) {
      WARPWEFT_UNROLL
      for (std::size_t i = 0; i < sizeof to; i += chunk_bytes) {
        const platform::chunk bits = platform::load_chunk(reinterpret_cast<const platform::chunk*>(from + i));
        __builtin_memcpy(reinterpret_cast<std::byte*>(&to) + i, &bits, chunk_bytes);
      }
    } else {
      WARPWEFT_UNROLL
      for (std::size_t i = 0; i < Count; ++i) {
        __builtin_memcpy(static_cast<void*>(&to.at[i]), __builtin_assume_aligned(from + (i * sizeof(U)), alignof(U)),
                         sizeof(U));
      }
    }
  }

  template <class U, std::uint32_t Count, bool Chunks>
  WARPWEFT_DEVICE WARPWEFT_INLINE static void store(std::byte* array, std::size_t at, const pack<U, Count>& from) {
    std::byte* to = array + (at * sizeof(U));
    if constexpr (Chunks) {
      WARPWEFT_UNROLL
      for (std::size_t i = 0; i < sizeof from; i += chunk_bytes) {
        platform::chunk bits;
        __builtin_memcpy(&bits, reinterpret_cast<const std::byte*>(&from) + i, chunk_bytes);
        platform::store_chunk(reinterpret_cast<platform::chunk*>(to + i), bits);
      }
    } else {
      WARPWEFT_UNROLL
      for (std::size_t i = 0; i < Count; ++i) {
        __builtin_memcpy(__builtin_assume_aligned(to + (i * sizeof(U)), alignof(U)), &from.at[i], sizeof(U));
      }
    }
  }

  template <std::uint32_t Count, bool Chunks>
  WARPWEFT_DEVICE WARPWEFT_INLINE static void read(pack<partial, Count>& to, const std::byte* array, std::size_t at,
                                                   [[maybe_unused]] bool first) {
    if constexpr (!std::is_same_v<stored, partial>) {
      if (first) {
        pack<stored, Count> narrow;
        load<stored, Count, Chunks>(narrow, array, at);
        WARPWEFT_UNROLL
        for (std::uint32_t i = 0; i < Count; ++i) to.at[i] = rules::widen(narrow.at[i]);
        return;
      }
    }
    load<partial, Count, Chunks>(to, array, at);
  }

  /// Does every `stride`th run of `Count` elements from run `first`, and returns where the whole runs end.
  template <std::uint32_t Count, bool Chunks>
  WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t run(const fold_task task, std::uint32_t first,
                                                    std::uint32_t stride) const {
    const std::uint32_t end = task.count / Count * Count;
    WARPWEFT_NO_UNROLL
    for (std::size_t at = std::size_t{first} * Count; at < end; at += std::size_t{stride} * Count) {
      pack<partial, Count> total;
      read<Count, Chunks>(total, task.operands[0], at, task.first);
      WARPWEFT_NO_UNROLL
      for (int source = 1; source < task.sources; ++source) {
        pack<partial, Count> next;
        read<Count, Chunks>(next, task.operands[source], at, task.first);
        WARPWEFT_UNROLL
        for (std::uint32_t i = 0; i < Count; ++i) total.at[i] = rules::combine(op_, total.at[i], next.at[i]);
      }
      if (task.last) {
        pack<stored, Count> rounded;
        WARPWEFT_UNROLL
        for (std::uint32_t i = 0; i < Count; ++i) rounded.at[i] = rules::finish(total.at[i], task.ranks);
        store<stored, Count, Chunks>(task.target, at, rounded);
      } else {
        store<partial, Count, Chunks>(task.target, at, total);
      }
    }
    return end;
  }

  /// For a lone CPU lane. Each inner loop has a constant count and a local array on one side, which is what g++ needs
  /// to vectorise it at -O2.
  template <class Source>
  WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t run_tiles(const fold_task task) const {
    const auto lift = [](Source value) -> partial {
      if constexpr (std::is_same_v<Source, partial>) {
        return value;
      } else {
        return rules::widen(value);
      }
    };
    const std::uint32_t end = task.count / tile * tile;
    for (std::size_t at = 0; at < end; at += tile) {
      const auto operand = [&](int source) { return reinterpret_cast<const Source*>(task.operands[source]) + at; };
      partial total[tile];
      const Source* left = operand(0);
      if (task.sources == 1) {
        for (std::size_t i = 0; i < tile; ++i) total[i] = lift(left[i]);
      } else {
        const Source* right = operand(1);
        for (std::size_t i = 0; i < tile; ++i) total[i] = rules::combine(op_, lift(left[i]), lift(right[i]));
      }
      for (int source = 2; source < task.sources; ++source) {
        const Source* next = operand(source);
        for (std::size_t i = 0; i < tile; ++i) total[i] = rules::combine(op_, total[i], lift(next[i]));
      }
      if (task.last) {
        stored* target = reinterpret_cast<stored*>(task.target) + at;
        for (std::size_t i = 0; i < tile; ++i) target[i] = rules::finish(total[i], task.ranks);
      } else {
        __builtin_memcpy(task.target + (at * sizeof(partial)), total, sizeof total);
      }
    }
    return end;
  }

  Op op_;
};

/// Stands in for the folder of a collective that only moves data.
struct no_folder {
  static constexpr bool reduces = false;
  static constexpr std::uint32_t partial_bytes = 1;
};

/// Merges bytes of which all but one are zero.
struct merge_bytes {
  WARPWEFT_DEVICE std::uint8_t operator()(std::uint8_t one, std::uint8_t other) const { return one | other; }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

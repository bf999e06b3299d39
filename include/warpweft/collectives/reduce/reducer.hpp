// The reduction loop: the only part of a collective that depends on the element's type and the operator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/collectives/reduce/arithmetic.hpp>
#include <warpweft/platform/lanes.hpp>
#include <warpweft/platform/vectors.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Combines `sources` arrays, left to right, element by element. `target` may be one of them.
struct fold_task {
  const std::byte* const* operands = nullptr;
  int sources = 0;
  std::byte* target = nullptr;
  std::uint32_t count = 0;
  int ranks = 0;       // what an average divides by
  bool first = false;  // the operands are the caller's elements, not partial results
  bool last = false;   // the target holds the caller's elements, not partial results
};

/// Elements in registers. They need no default constructor.
template <class T, std::uint32_t Count>
union pack {
  WARPWEFT_DEVICE pack() {}  // NOLINT(modernize-use-equals-default): the default would be deleted
  T at[Count];
};

template <class T, class Op>
class reducer {
  using rules = arithmetic_of<T, Op>;
  using stored = typename rules::stored;
  using partial = typename rules::partial;

 public:
  static constexpr bool reduces = true;
  static constexpr std::uint32_t partial_bytes = sizeof(partial);

  WARPWEFT_HOST_DEVICE explicit reducer(const Op& op) : op_(op) {}

  /// All lanes call it. It has no barrier.
  WARPWEFT_DEVICE void operator()(const block_group& lanes, const fold_task& task) const {
    const auto lane = static_cast<std::uint32_t>(lanes.rank());
    const auto width = static_cast<std::uint32_t>(lanes.size());
    std::uint32_t done = 0;
    if constexpr (platform::lanes_are_threads && (std::is_arithmetic_v<partial> || rules::guards)) {
      if (width == 1 && task.count >= tile && platform::has_wide_vectors()) {
        done = platform::with_wide_vectors([&] { return run_tiles(task); });
      }
    }
    if constexpr (per_chunk != 0) {
      if (done == 0 && task.count >= per_chunk && aligned(task)) {
        done = std::is_same_v<stored, partial> || !task.first ? run_chunks<partial>(task, lane, width)
                                                              : run_chunks<stored>(task, lane, width);
      }
    }
    run_elements(task, done + lane, width);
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

  /// Takes in one operand's elements from `at`, and after the last operand stores the result.
  template <bool Chunks, class U, std::uint32_t Count>
  WARPWEFT_DEVICE WARPWEFT_INLINE void accumulate(pack<partial, Count>& total, const pack<U, Count>& next,
                                                  const fold_task& task, int source, std::size_t at) const {
    WARPWEFT_UNROLL
    for (std::uint32_t i = 0; i < Count; ++i) {
      if constexpr (std::is_same_v<U, partial>) {
        total.at[i] = source == 0 ? next.at[i] : rules::combine(op_, total.at[i], next.at[i]);
      } else {
        const partial wide = rules::widen(next.at[i]);
        total.at[i] = source == 0 ? wide : rules::combine(op_, total.at[i], wide);
      }
    }
    if (source + 1 != task.sources) return;
    if (task.last) {
      pack<stored, Count> rounded;
      WARPWEFT_UNROLL
      for (std::uint32_t i = 0; i < Count; ++i) rounded.at[i] = rules::finish(total.at[i], task.ranks);
      store<stored, Count, Chunks>(task.target, at, rounded);
    } else {
      store<partial, Count, Chunks>(task.target, at, total);
    }
  }

  /// A lane's position in the operands. It visits each operand at one offset, and then moves to the next offset.
  struct cursor {
    std::uint32_t at;
    int source;

    WARPWEFT_DEVICE WARPWEFT_INLINE void advance(int sources, std::uint32_t stride) {
      if (++source != sources) return;
      source = 0;
      at += stride;
    }
  };

  /// Does every `lanes`th chunk from chunk `lane`, of operands of `U`, and returns where the whole chunks end. Eight
  /// loads are in flight before the first is used, however few the operands. Wider totals leave registers for six, and
  /// costly operators get two, to keep the code short.
  template <class U>
  WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t run_chunks(const fold_task task, std::uint32_t lane,
                                                           std::uint32_t lanes) const {
    constexpr bool costly = !rules::built_in || is_any_operator<Op> || sizeof(partial) > 2 * sizeof(stored);
    constexpr std::size_t loads = costly ? 2 : (sizeof(partial) == sizeof(stored) ? 8 : 6);
    constexpr std::size_t depth = (loads * sizeof(stored) + sizeof(U) - 1) / sizeof(U);
    const std::uint32_t end = task.count / per_chunk * per_chunk;
    cursor ahead{lane * per_chunk, 0};
    pack<partial, per_chunk> total;
    WARPWEFT_NO_UNROLL
    while (ahead.at < end) {
      cursor behind = ahead;
      pack<U, per_chunk> loaded[depth];
      WARPWEFT_UNROLL
      for (std::size_t i = 0; i < depth; ++i, ahead.advance(task.sources, lanes * per_chunk)) {
        // Past the end it loads the lane's own chunk again, since a load that may not happen keeps its registers live
        // throughout.
        load<U, per_chunk, true>(loaded[i], task.operands[ahead.source], ahead.at < end ? ahead.at : behind.at);
      }
      WARPWEFT_UNROLL
      for (std::size_t i = 0; i < depth && behind.at < end; ++i, behind.advance(task.sources, lanes * per_chunk)) {
        accumulate<true>(total, loaded[i], task, behind.source, behind.at);
      }
    }
    return end;
  }

  /// Does every `stride`th element from `first`.
  WARPWEFT_DEVICE WARPWEFT_INLINE void run_elements(const fold_task task, std::uint32_t first,
                                                    std::uint32_t stride) const {
    pack<partial, 1> total;
    if constexpr (is_any_operator<Op>) total.at[0] = {};  // never read, which g++ cannot see through the branches
    WARPWEFT_NO_UNROLL
    for (cursor next{first, 0}; next.at < task.count; next.advance(task.sources, stride)) {
      pack<partial, 1> operand;
      if (std::is_same_v<stored, partial> || !task.first) {
        load<partial, 1, false>(operand, task.operands[next.source], next.at);
      } else {
        pack<stored, 1> narrow;
        load<stored, 1, false>(narrow, task.operands[next.source], next.at);
        operand.at[0] = rules::widen(narrow.at[0]);
      }
      accumulate<false>(total, operand, task, next.source, next.at);
    }
  }

  /// For a lone CPU lane. Each inner loop has a constant count, which g++ needs to vectorise it at -O2.
  WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t run_tiles(const fold_task task) const {
    const std::uint32_t end = task.count / tile * tile;
    for (std::size_t at = 0; at < end; at += tile) {
      partial total[tile];
      partial spare[tile];
      const partial* left = read_tile(total, task, 0, at);
      if (task.sources == 1 && left != total) __builtin_memcpy(total, left, sizeof total);
      if (task.sources != 1) combine_tile(op_, total, left, read_tile(spare, task, 1, at));
      for (int source = 2; source < task.sources; ++source) {
        combine_tile(op_, total, total, read_tile(spare, task, source, at));
      }
      if (task.last) {
        finish_tile(reinterpret_cast<stored*>(task.target) + at, total, task.ranks);
      } else {
        __builtin_memcpy(task.target + (at * sizeof(partial)), total, sizeof total);
      }
    }
    return end;
  }

  /// An `any_operator` chooses outside the loop, which could not be vectorised otherwise.
  template <class With>
  WARPWEFT_DEVICE WARPWEFT_INLINE static void combine_tile(const With& op, partial* total, const partial* left,
                                                           const partial* right) {
    if constexpr (is_any_operator<With>) {
      op.visit([&](auto held) WARPWEFT_INLINE_LAMBDA { combine_tile(held, total, left, right); });
    } else {
      WARPWEFT_INDEPENDENT
      for (std::size_t i = 0; i < tile; ++i) total[i] = arithmetic_of<T, With>::combine(op, left[i], right[i]);
    }
  }

  /// An operand's elements from `at`, where they lie or, if they must be widened, in `spare`.
  WARPWEFT_DEVICE WARPWEFT_INLINE static const partial* read_tile([[maybe_unused]] partial* spare,
                                                                  const fold_task& task, int source, std::size_t at) {
    if constexpr (!std::is_same_v<stored, partial>) {
      if (task.first) {
        const stored* narrow = reinterpret_cast<const stored*>(task.operands[source]) + at;
        if constexpr (platform::converts_vectors<typename rules::format>) {
          platform::widen_vectors(spare, narrow, tile);
        } else {
          WARPWEFT_INDEPENDENT
          for (std::size_t i = 0; i < tile; ++i) spare[i] = rules::widen(narrow[i]);
        }
        return spare;
      }
    }
    return reinterpret_cast<const partial*>(task.operands[source]) + at;
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE static void finish_tile(stored* target, partial* total, int ranks) {
    if constexpr (platform::converts_vectors<typename rules::format> && rules::in_float) {
      for (std::size_t i = 0; i < tile; ++i) total[i] = rules::finish_float(total[i], ranks);
      platform::narrow_vectors(target, total, tile);
    } else {
      WARPWEFT_INDEPENDENT
      for (std::size_t i = 0; i < tile; ++i) target[i] = rules::finish(total[i], ranks);
    }
  }

  Op op_;
};

/// Stands in for the reducer of a collective that only moves data.
struct no_reducer {
  static constexpr bool reduces = false;
  static constexpr std::uint32_t partial_bytes = 1;
};

/// Merges bytes of which all but one are zero.
struct merge_bytes {
  WARPWEFT_DEVICE std::uint8_t operator()(std::uint8_t one, std::uint8_t other) const { return one | other; }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

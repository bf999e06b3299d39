// A lone CPU lane sums a token's terms with the processor's wide vectors. Each inner loop has a constant count, which
// g++ needs to vectorise it at -O2.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <warpweft/collectives/reduce/arithmetic.hpp>
#include <warpweft/moe/term.hpp>
#include <warpweft/platform/vectors.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

template <class R>
class tile_sum {
  using rules = collective::arithmetic_of<R, sum>;
  using stored = typename rules::stored;

 public:
  /// As for `row_sum`, with at least one term.
  WARPWEFT_DEVICE tile_sum(const term* terms, std::uint32_t count, std::byte* out, bool wide, bool streams)
      : terms_(terms), count_(count), out_(out), wide_(wide), streams_(streams) {}

  /// Does whole tiles from element `begin`, and returns where they end.
  [[nodiscard]] WARPWEFT_DEVICE std::uint32_t operator()(std::uint32_t begin, std::uint32_t end) const {
    if (!platform::has_wide_vectors()) return begin;
    return platform::with_wide_vectors([&] {
      const tile_sum own = *this;  // which no store can change
      bool in_pairs = std::is_same_v<typename rules::format, platform::brain_half> && !wide_;
      for (std::uint32_t index = 0; index < count_; ++index)
        in_pairs = in_pairs && terms_[index].what == term::form::row;
      std::uint32_t at = begin;
      for (; in_pairs && end - at >= 2 * pairs; at += 2 * pairs) {
        own.write<pairs * sizeof(word)>(at, [&](std::byte* to) { own.sum_pairs(at, to); });
      }
      for (; end - at >= tile; at += tile) {
        own.write<tile * sizeof(stored)>(at, [&](std::byte* to) { own.sum_tile(at, to); });
      }
      return at;
    });
  }

 private:
  static constexpr bool is_half = sizeof(stored) != sizeof(float);
  static constexpr std::uint32_t tile = 128;
  static constexpr std::uint32_t pairs = 32;

  /// Has `fill` write the sums from element `at`, which take so many bytes unless they are wide.
  template <std::size_t Bytes, class Fill>
  WARPWEFT_DEVICE WARPWEFT_INLINE void write(std::size_t at, const Fill& fill) const {
    alignas(32) std::byte sums[Bytes];
    std::byte* to = out_ + (at * (wide_ ? sizeof(float) : sizeof(stored)));
    fill(streams_ ? sums : to);
    if (streams_) platform::stream_vectors(to, sums, Bytes);
  }

  using word [[gnu::may_alias, gnu::aligned(2)]] = std::uint32_t;

  /// Adds so many terms from `next` in one pass over the sums, which g++ keeps in memory. Two `bfloat16` values in a
  /// word become floats by a shift and by a mask, with no shuffle.
  template <std::size_t... Index>
  WARPWEFT_DEVICE WARPWEFT_INLINE void add_pairs(float (&low)[pairs], float (&high)[pairs], const term* next,
                                                 std::size_t at, std::index_sequence<Index...> /*terms*/) const {
    constexpr std::size_t ahead = 256;  // bytes; with eight rows at once, more is slower
    const std::byte* const rows[] = {(next[Index].data + (at * sizeof(stored)))...};
    const float weights[] = {next[Index].weight()...};
    ((__builtin_prefetch(rows[Index] + ahead), __builtin_prefetch(rows[Index] + ahead + 64)), ...);
    WARPWEFT_UNROLL_VECTORS
    for (std::size_t i = 0; i < pairs; ++i) {
      const std::uint32_t words[] = {reinterpret_cast<const word*>(rows[Index])[i]...};
      (add_(low[i], weights[Index], platform::float_of(words[Index] << 16U)), ...);
      (add_(high[i], weights[Index], platform::float_of(words[Index] & 0xffff0000U)), ...);
    }
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE void sum_pairs(std::size_t at, std::byte* to) const {
    using format = platform::brain_half;
    constexpr std::uint32_t together = 4;
    float low[pairs];
    float high[pairs];
    WARPWEFT_UNROLL_VECTORS
    for (std::size_t i = 0; i < pairs; ++i) low[i] = high[i] = no_sum();
    std::uint32_t index = 0;
    for (; count_ - index >= together; index += together) {
      add_pairs(low, high, terms_ + index, at, std::make_index_sequence<together>{});
    }
    for (; index < count_; ++index) add_pairs(low, high, terms_ + index, at, std::index_sequence<0>{});
    word* out = reinterpret_cast<word*>(to);  // NOLINT(*-use-auto): `auto` would drop the attributes
    WARPWEFT_UNROLL_VECTORS
    for (std::size_t i = 0; i < pairs; ++i)
      out[i] = format::narrow(low[i]) | std::uint32_t{format::narrow(high[i])} << 16U;
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE void add_tile(float (&total)[tile], const term next, std::size_t at) const {
    if (next.what == term::form::high_floats) return;
    if (!is_half || next.what == term::form::low_floats) {
      const float* values = reinterpret_cast<const float*>(next.data) + at;
      WARPWEFT_INDEPENDENT
      for (std::size_t i = 0; i < tile; ++i) add_(total[i], next.weight(), values[i]);
      return;
    }
    const stored* values = reinterpret_cast<const stored*>(next.data) + at;
    if constexpr (platform::converts_vectors<typename rules::format>) {
      float wide[tile];
      platform::widen_vectors(wide, values, tile);
      for (std::size_t i = 0; i < tile; ++i) add_(total[i], next.weight(), wide[i]);
    } else {
      WARPWEFT_INDEPENDENT
      for (std::size_t i = 0; i < tile; ++i) add_(total[i], next.weight(), rules::widen(values[i]));
    }
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE void sum_tile(std::size_t at, std::byte* to) const {
    float total[tile];
    for (float& each : total) each = no_sum();
    for (std::uint32_t index = 0; index < count_; ++index) add_tile(total, terms_[index], at);
    auto* out = reinterpret_cast<stored*>(to);
    if (wide_) {
      __builtin_memcpy(to, total, sizeof total);
    } else if constexpr (platform::converts_vectors<typename rules::format>) {
      for (float& each : total) each = rules::finish_float(each, 1);
      platform::narrow_vectors(out, total, tile);
    } else {
      WARPWEFT_INDEPENDENT
      for (std::size_t i = 0; i < tile; ++i) out[i] = rules::finish(total[i], 1);
    }
  }

  const term* terms_;
  std::uint32_t count_;
  std::byte* out_;
  bool wide_;
  bool streams_;
  product_adder add_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

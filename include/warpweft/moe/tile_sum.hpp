// A lone CPU lane sums a token's terms with the processor's wide vectors. Each inner loop has a constant count, which
// g++ needs to vectorise it at -O2.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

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
  WARPWEFT_DEVICE tile_sum(const term* terms, std::uint32_t count, std::byte* out, bool wide)
      : terms_(terms), count_(count), out_(out), wide_(wide) {}

  /// Does whole tiles from element `begin`, and returns where they end.
  [[nodiscard]] WARPWEFT_DEVICE std::uint32_t operator()(std::uint32_t begin, std::uint32_t end) const {
    if (!platform::has_wide_vectors()) return begin;
    return platform::with_wide_vectors([&] {
      const tile_sum own = *this;  // which no store can change
      bool in_pairs = std::is_same_v<typename rules::format, platform::brain_half> && !wide_;
      for (std::uint32_t index = 0; index < count_; ++index)
        in_pairs = in_pairs && terms_[index].what == term::form::row;
      std::uint32_t at = begin;
      for (; in_pairs && end - at >= 2 * pairs; at += 2 * pairs) own.sum_pairs(at);
      for (; end - at >= tile; at += tile) own.sum_tile(at);
      return at;
    });
  }

 private:
  static constexpr bool is_half = sizeof(stored) != sizeof(float);
  static constexpr std::uint32_t tile = 128;
  static constexpr std::uint32_t pairs = 32;  // so few that their sums stay in registers

  /// Two `bfloat16` values in a word become floats by a shift and by a mask, with no shuffle.
  WARPWEFT_DEVICE WARPWEFT_INLINE void sum_pairs(std::size_t at) const {
    using format = platform::brain_half;
    using word [[gnu::may_alias, gnu::aligned(2)]] = std::uint32_t;
    constexpr std::size_t ahead = 1024;  // bytes
    float low[pairs];
    float high[pairs];
    WARPWEFT_UNROLL_VECTORS
    for (std::size_t i = 0; i < pairs; ++i) low[i] = high[i] = no_sum();
    for (std::uint32_t index = 0; index < count_; ++index) {
      const term next = terms_[index];
      const std::byte* row = next.data + (at * sizeof(stored));
      __builtin_prefetch(row + ahead);
      __builtin_prefetch(row + ahead + 64);
      const word* words = reinterpret_cast<const word*>(row);  // NOLINT(*-use-auto): `auto` would drop the attributes
      WARPWEFT_UNROLL_VECTORS
      for (std::size_t i = 0; i < pairs; ++i) {
        add_(low[i], next.weight(), platform::float_of(words[i] << 16U));
        add_(high[i], next.weight(), platform::float_of(words[i] & 0xffff0000U));
      }
    }
    word* out = reinterpret_cast<word*>(out_ + (at * sizeof(stored)));  // NOLINT(*-use-auto): the same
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

  WARPWEFT_DEVICE WARPWEFT_INLINE void sum_tile(std::size_t at) const {
    float total[tile];
    for (float& each : total) each = no_sum();
    for (std::uint32_t index = 0; index < count_; ++index) add_tile(total, terms_[index], at);
    stored* out = reinterpret_cast<stored*>(out_) + at;
    if (wide_) {
      __builtin_memcpy(out_ + (at * sizeof(float)), total, sizeof total);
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
  product_adder add_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

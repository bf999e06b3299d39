// A warp sums a token's terms.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/reduce/arithmetic.hpp>
#include <warpweft/moe/call.hpp>
#include <warpweft/moe/tile_sum.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

template <class R>
class row_sum {
  using rules = collective::arithmetic_of<R, sum>;
  using stored = typename rules::stored;
  using chunk = platform::chunk;

 public:
  /// `out` gets floats if `wide`, and otherwise `R`. With no terms it gets zeros. If it `streams`, `out` is aligned
  /// and not wide, and the caller ends with `end_streaming`.
  WARPWEFT_DEVICE row_sum(const term* terms, std::uint32_t count, std::byte* out, bool wide, bool streams)
      : terms_(terms), count_(count), out_(out), wide_(is_half && wide), streams_(streams) {}

  /// Does the elements from `begin`, a multiple of 8, to `end`, of rows that have `hidden`.
  WARPWEFT_DEVICE WARPWEFT_INLINE void operator()(std::uint32_t begin, std::uint32_t end, std::uint32_t hidden) const {
    const share lanes = lanes_of_warp();
    if constexpr (platform::lanes_are_threads) {
      if (lanes.stride == 1 && count_ != 0) begin = tile_sum<R>(terms_, count_, out_, wide_, streams_)(begin, end);
    }
    if (count_ != 0 && hidden % per_chunk == 0 && reinterpret_cast<std::uintptr_t>(out_) % sizeof(chunk) == 0) {
      run_chunks({(begin / per_chunk) + lanes.first, lanes.stride}, end / per_chunk);
    } else {
      run_elements({begin + lanes.first, lanes.stride}, end);
    }
  }

 private:
  static constexpr bool is_half = sizeof(stored) != sizeof(float);
  static constexpr std::uint32_t per_chunk = sizeof(chunk) / sizeof(stored);
  static constexpr std::uint32_t floats_per_chunk = sizeof(chunk) / sizeof(float);

  template <class T>
  WARPWEFT_DEVICE WARPWEFT_INLINE static T element(const std::byte* row, std::size_t at) {
    T value;
    __builtin_memcpy(&value, __builtin_assume_aligned(row + (at * sizeof(T)), sizeof(T)), sizeof value);
    return value;
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE void run_elements(share mine, std::uint32_t end) const {
    for_each(mine, end, [&](std::size_t at) WARPWEFT_INLINE_LAMBDA {
      float total = count_ == 0 ? 0.F : no_sum();
      for_each({0, 1}, count_, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
        const term next = terms_[index];
        if (next.what == term::form::row) add_(total, next.weight(), rules::widen(element<stored>(next.data, at)));
        if (next.what == term::form::low_floats) add_(total, next.weight(), element<float>(next.data, at));
      });
      if (wide_) {
        reinterpret_cast<float*>(out_)[at] = total;
      } else {
        const stored rounded = rules::finish(total, 1);
        __builtin_memcpy(__builtin_assume_aligned(out_ + (at * sizeof rounded), sizeof rounded), &rounded,
                         sizeof rounded);
      }
    });
  }

  /// A lane's position. It visits each term at one chunk, and then moves to its next chunk.
  struct cursor {
    std::uint32_t at;
    std::uint32_t index;

    WARPWEFT_DEVICE WARPWEFT_INLINE void advance(std::uint32_t count, std::uint32_t stride) {
      if (++index != count) return;
      index = 0;
      at += stride;
    }
  };

  WARPWEFT_DEVICE WARPWEFT_INLINE void add_chunk(float (&total)[per_chunk], const chunk& bits, float weight,
                                                 term::form what) const {
    if (!is_half || what == term::form::row) {
      stored values[per_chunk];
      __builtin_memcpy(values, &bits, sizeof bits);
      WARPWEFT_UNROLL
      for (std::uint32_t i = 0; i < per_chunk; ++i) add_(total[i], weight, rules::widen(values[i]));
    } else if constexpr (is_half) {
      float values[floats_per_chunk];
      __builtin_memcpy(values, &bits, sizeof bits);
      WARPWEFT_UNROLL
      for (std::uint32_t i = 0; i < per_chunk; ++i) {
        const bool low = i < floats_per_chunk;
        const float more = platform::ieee::add(total[i], values[i % floats_per_chunk]);  // its weight is 1
        total[i] = low == (what == term::form::low_floats) ? more : total[i];
      }
    }
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE void store_chunk(const float (&total)[per_chunk], std::size_t at) const {
    auto* out = reinterpret_cast<chunk*>(out_);
    chunk bits;
    if (wide_) {
      WARPWEFT_UNROLL
      for (std::uint32_t i = 0; i < per_chunk / floats_per_chunk; ++i) {
        __builtin_memcpy(&bits, &total[i * floats_per_chunk], sizeof bits);
        platform::store_chunk(out + (2 * at) + i, bits);
      }
    } else {
      stored rounded[per_chunk];
      WARPWEFT_UNROLL
      for (std::uint32_t i = 0; i < per_chunk; ++i) rounded[i] = rules::finish(total[i], 1);
      __builtin_memcpy(&bits, rounded, sizeof bits);
      platform::store_chunk(out + at, bits);
    }
  }

  /// Eight loads are in flight before the first is used, however few the terms. The terms are read before all of them,
  /// since on AMD a wait for one load is a wait for every earlier one.
  WARPWEFT_DEVICE WARPWEFT_INLINE void run_chunks(share mine, std::uint32_t end) const {
    constexpr std::uint32_t loads = 8;
    float total[per_chunk];
    WARPWEFT_UNROLL
    for (float& each : total) each = no_sum();
    WARPWEFT_NO_UNROLL
    for (cursor ahead{mine.first, 0}; ahead.at < end;) {
      cursor behind = ahead;
      const chunk* addresses[loads];
      float weights[loads];
      std::uint32_t forms = 0;
      WARPWEFT_UNROLL
      for (std::uint32_t i = 0; i < loads; ++i, ahead.advance(count_, mine.stride)) {
        const term next = terms_[ahead.index];
        // Past the end it loads an earlier chunk again, since a load that may not happen costs registers.
        const std::uint32_t at = ahead.at < end ? ahead.at : behind.at;
        addresses[i] =
            reinterpret_cast<const chunk*>(next.data) + (is_half && next.what != term::form::row ? 2 * at : at);
        // A load of its own, or on AMD the weight would keep all four of the term's registers.
        weights[i] = platform::float_of(platform::load_cached(&terms_[ahead.index].weight_bits));
        forms |= static_cast<std::uint32_t>(next.what) << 2 * i;
      }
      forms = platform::opaque(forms);  // so that the terms' registers are free for the chunks
      chunk held[loads];
      WARPWEFT_UNROLL
      for (std::uint32_t i = 0; i < loads; ++i) held[i] = platform::load_chunk(addresses[i]);
      WARPWEFT_UNROLL
      for (std::uint32_t i = 0; i < loads; ++i, behind.advance(count_, mine.stride)) {
        if (behind.at >= end) break;
        add_chunk(total, held[i], weights[i], static_cast<term::form>(forms >> 2 * i & 3U));
        if (behind.index + 1 != count_) continue;
        store_chunk(total, behind.at);
        WARPWEFT_UNROLL
        for (float& each : total) each = no_sum();
      }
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

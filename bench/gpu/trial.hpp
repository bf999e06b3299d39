// What one row of the comparison measures, and the data that it must leave.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <warpweft/core/config.hpp>

#include "moe/shape.hpp"

namespace compare {

enum class work : std::uint8_t {
  all_reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  moe,
  put_signal,
  warp_put,
  block_put
};
inline constexpr std::array work_names{"all_reduce", "all_gather", "reduce_scatter", "all_to_all",
                                       "moe",        "put_signal", "warp_put",       "block_put"};

enum class element : std::uint8_t { float32, bfloat16 };
inline constexpr std::array element_names{"float", "bfloat16"};

/// Inputs are below 16, so a sum over this many ranks is exact in a bfloat16, in any order.
inline constexpr int most_ranks = 16;

constexpr bool is_collective(work kind) { return kind < work::put_signal; }
constexpr std::size_t size_of(element type) { return type == element::float32 ? 4 : 2; }

struct trial {
  work kind;
  element type;
  int rank;
  int ranks;
  std::size_t bytes;    // of a collective's larger buffer, of a mixture's tokens, or of one put
  std::size_t count;    // the elements that a call touches in its larger buffer
  std::size_t puts;     // in one kernel; 0 for a collective
  std::uint32_t round;  // each has data of its own

  /// One rank's share of `count`.
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t part() const { return count / static_cast<std::size_t>(ranks); }

  [[nodiscard]] WARPWEFT_HOST_DEVICE float input(int owner, std::size_t index) const {
    std::uint32_t mixed =
        static_cast<std::uint32_t>(index) + static_cast<std::uint32_t>(owner) * 0x9e3779b9U + round * 0x632be5abU;
    mixed = (mixed ^ mixed >> 16U) * 0x85ebca6bU;
    mixed = (mixed ^ mixed >> 13U) * 0xc2b2ae35U;
    return static_cast<float>(mixed >> 28U);
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE float expected(std::size_t index) const {
    const std::size_t mine = static_cast<std::size_t>(rank) * part();
    switch (kind) {
      case work::all_reduce: return sum(index);
      case work::reduce_scatter: return index < part() ? sum(mine + index) : untouched;
      case work::all_gather: return input(static_cast<int>(index / part()), index % part());
      case work::all_to_all: return input(static_cast<int>(index / part()), mine + index % part());
      case work::moe: return combined(index);
      case work::put_signal: return input(1 - rank, index);
      default: return rank == 1 ? input(0, index) : untouched;  // a stream of puts goes from rank 0 to rank 1
    }
  }

  WARPWEFT_HOST_DEVICE void fill(void* in, void* out, std::size_t index) const {
    if (kind == work::moe) {
      static_cast<std::uint8_t*>(in)[index] = input_byte(index);
      if (index % bench::moe::elements_per_scale_byte == 0) {
        static_cast<std::uint8_t*>(in)[scale_of(index)] = input_byte(scale_of(index));
      }
    } else {
      store(in, index, input(rank, index));
    }
    store(out, index, untouched);
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE bool is_right(const void* out, std::size_t index) const {
    const auto bits = __builtin_bit_cast(std::uint32_t, expected(index));
    return type == element::float32 ? static_cast<const std::uint32_t*>(out)[index] == bits
                                    : static_cast<const std::uint16_t*>(out)[index] == bits >> 16U;
  }

 private:
  static constexpr float untouched = -1;

  [[nodiscard]] WARPWEFT_HOST_DEVICE float sum(std::size_t index) const {
    float total = 0;
    for (int owner = 0; owner < ranks; ++owner) total += input(owner, index);
    return total;
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint8_t input_byte(std::size_t index) const {
    return static_cast<std::uint8_t>(input(rank, index));
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t scale_of(std::size_t index) const {
    return count + (index / bench::moe::elements_per_scale_byte);
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE float combined(std::size_t index) const {
    using namespace bench::moe;
    float total = 0;
    for (std::size_t k = 0; k < top_k; ++k) {
      const std::size_t choice = (index / hidden * top_k) + k;
      total += weight_of(choice) * answer(input_byte(index), input_byte(scale_of(index)), expert_of(rank, choice));
    }
    return total;
  }

  WARPWEFT_HOST_DEVICE void store(void* data, std::size_t index, float value) const {
    const auto bits = __builtin_bit_cast(std::uint32_t, value);
    if (type == element::float32) {
      static_cast<std::uint32_t*>(data)[index] = bits;
    } else {
      static_cast<std::uint16_t*>(data)[index] = static_cast<std::uint16_t>(bits >> 16U);
    }
  }
};

}  // namespace compare

// The mixture's arithmetic, which the kernels and the serial check share. The inputs have three digits and the scales
// and weights are powers of two, so quantizing loses nothing, and the two agree to the last bit.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/device.hpp>

namespace mixture {

namespace ww = warpweft;

constexpr std::size_t hidden = 7168;
constexpr std::size_t max_tokens = 16;
constexpr int experts_per_rank = 4;
constexpr std::size_t top_k = 4;

WARPWEFT_HOST_DEVICE inline std::uint32_t noise(std::size_t seed, std::size_t at) {
  const std::uint32_t bits = (static_cast<std::uint32_t>(seed) * 0x9e3779b9U) + static_cast<std::uint32_t>(at);
  return (bits ^ bits >> 15U) * 0x85ebca6bU >> 12U;
}

/// Stands in for the layer before: element `at` of the token with this `seed`.
WARPWEFT_HOST_DEVICE inline float activation(std::size_t seed, std::size_t at) {
  return (static_cast<float>(noise(seed, at) % 15) - 7) / static_cast<float>(1U << noise(~seed, at / 128) % 5);
}

/// Stands in for the gate: writes the token's best experts, and their weights.
WARPWEFT_HOST_DEVICE inline void route(std::size_t seed, int experts, std::int32_t* chosen, float* weights) {
  std::uint64_t taken = UINT64_MAX;
  for (std::size_t k = 0; k < top_k; ++k) {
    std::uint64_t best = 0;
    for (std::size_t expert = 0; expert < static_cast<std::size_t>(experts); ++expert) {
      const std::uint64_t key = std::uint64_t{noise(seed, hidden + expert)} << 32U | expert;  // no two are equal
      if (key < taken && key > best) best = key;
    }
    taken = best;
    chosen[k] = static_cast<std::int32_t>(best & INT32_MAX);
    weights[k] = 1.F / static_cast<float>(2U << k);
  }
}

/// Stands in for an expert: element `at` of its result, for a token whose elements `input` gives.
template <class Input>
WARPWEFT_HOST_DEVICE ww::bfloat16 apply_expert(int expert, const Input& input, std::size_t at) {
  return ww::bfloat16(input[(at + static_cast<std::size_t>(expert)) % hidden] + static_cast<float>(expert));
}

}  // namespace mixture

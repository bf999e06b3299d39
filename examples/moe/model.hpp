// The mixture's arithmetic, which the kernel and the serial check share. Its factors are powers of two, so the two
// agree to the last bit.
#pragma once

#include <cstdint>

#include <warpweft/device.hpp>

namespace moe {

namespace ww = warpweft;

constexpr int hidden = 7168;
constexpr int scale_group = 128;
constexpr int tokens_per_rank = 16;
constexpr int experts_per_rank = 4;
constexpr int top_k = 4;

struct alignas(16) token {
  std::int8_t values[hidden];
  float scales[hidden / scale_group];
};

struct alignas(16) activation {
  ww::bfloat16 values[hidden];
};

WARPWEFT_HOST_DEVICE inline std::uint32_t noise(int seed, int at) {
  const std::uint32_t bits = (static_cast<std::uint32_t>(seed) * 0x9e3779b9U) + static_cast<std::uint32_t>(at);
  return (bits ^ bits >> 15U) * 0x85ebca6bU >> 12U;
}

/// Stands in for the layer before: element `at` of a token that depends on `seed`.
WARPWEFT_HOST_DEVICE inline void make_up(token& made, int seed, int at) {
  made.values[at] = static_cast<std::int8_t>(noise(seed, at));
  if (at % scale_group == 0) made.scales[at / scale_group] = 1.F / static_cast<float>(1U << noise(seed, at) % 5);
}

/// The gate's score above the expert's number, so that the greatest key names the best expert and no two are equal.
WARPWEFT_HOST_DEVICE inline std::int64_t gate_key(const token& input, int expert) {
  std::int64_t score = 1 << 20;
  for (int at = 0; at < 64; ++at) score += input.values[at] * (static_cast<std::int64_t>(noise(-expert, at) % 15) - 7);
  return score << 32U | expert;
}

WARPWEFT_HOST_DEVICE inline ww::bfloat16 apply_expert(const token& input, int expert, int at) {
  const float value = static_cast<float>(input.values[(at + expert) % hidden]) * input.scales[at / scale_group];
  return ww::bfloat16(value + static_cast<float>(expert));
}

/// The weight of a token's `choice`th best expert.
WARPWEFT_HOST_DEVICE inline float weight(int choice) { return 1.F / static_cast<float>(2 << choice); }

}  // namespace moe

// The mixture of experts that every library is measured on: DeepSeek-V3's shape, with a fixed random routing.
//
// Only dispatch and combine are timed. Afterwards the experts answer the rows that the timed dispatch has left, and one
// more combine gives the output that is checked.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <warpweft/core/config.hpp>

namespace bench::moe {

inline constexpr int experts = 256;
inline constexpr std::size_t top_k = 8;
inline constexpr std::size_t hidden = 7168;  // a token has a byte for each element, and a result a bfloat16
inline constexpr std::size_t elements_per_scale_byte = 32;
inline constexpr std::size_t scale_bytes = hidden / elements_per_scale_byte;
inline constexpr std::size_t record_bytes = hidden + scale_bytes;

/// An input is all the tokens, and then all their scales. Its size is named by the tokens' bytes.
constexpr std::size_t tokens_in(std::size_t bytes) { return std::max<std::size_t>(1, bytes / hidden); }
constexpr int local_experts(int ranks) { return (experts + ranks - 1) / ranks; }

/// For choice `choice % top_k` of token `choice / top_k`. Each step permutes 8 bits, so a token's experts differ.
WARPWEFT_HOST_DEVICE inline int expert_of(int rank, std::size_t choice) {
  std::uint32_t key = (static_cast<std::uint32_t>(choice / top_k) + (static_cast<std::uint32_t>(rank) << 24U) + 1);
  auto expert = static_cast<std::uint32_t>(choice % top_k);
  for (int round = 0; round < 3; ++round) {
    key = (key ^ key >> 15U) * 0x9e3779b9U;
    expert = ((expert * (key >> 24U | 1U)) + (key >> 16U)) % experts;
    expert ^= expert >> 4U;
  }
  return static_cast<int>(expert);
}

/// Weights are 1 or 2 and answers are below 16, so a token's sum is exact in a bfloat16, in any order.
WARPWEFT_HOST_DEVICE inline float weight_of(std::size_t choice) { return choice % 3 == 0 ? 2.F : 1.F; }

WARPWEFT_HOST_DEVICE inline float answer(std::uint8_t element, std::uint8_t scale, int expert) {
  return static_cast<float>((element + scale + expert) & 15);
}

/// The bfloat16 of a value that it holds exactly.
WARPWEFT_HOST_DEVICE inline std::uint16_t exact_half(float value) {
  return static_cast<std::uint16_t>(__builtin_bit_cast(std::uint32_t, value) >> 16U);
}

/// An expert's answer to every `stride`th run of 32 elements from run `first`.
WARPWEFT_HOST_DEVICE inline void answer_row(std::uint16_t* __restrict__ row, const std::uint8_t* token,
                                            const std::uint8_t* scales, int expert, int first = 0, int stride = 1) {
  for (auto run = static_cast<std::size_t>(first); run < scale_bytes; run += static_cast<std::size_t>(stride)) {
    const std::size_t at = run * elements_per_scale_byte;
    for (std::size_t i = 0; i < elements_per_scale_byte; ++i) {
      row[at + i] = exact_half(answer(token[at + i], scales[run], expert));
    }
  }
}

/// One rank's choices.
struct routing {
  std::vector<std::int32_t> experts;
  std::vector<float> weights;

  routing(int rank, std::size_t tokens) {
    for (std::size_t choice = 0; choice < tokens * top_k; ++choice) {
      experts.push_back(expert_of(rank, choice));
      weights.push_back(weight_of(choice));
    }
  }
};

/// The most rows that any rank receives.
inline std::size_t most_rows(int ranks, std::size_t tokens) {
  std::vector<std::size_t> rows(static_cast<std::size_t>(ranks));
  for (int from = 0; from < ranks; ++from) {
    for (const int expert : routing(from, tokens).experts)
      ++rows[static_cast<std::size_t>(expert / local_experts(ranks))];
  }
  return *std::ranges::max_element(rows);
}

}  // namespace bench::moe

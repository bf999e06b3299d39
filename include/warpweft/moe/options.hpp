// What a program gives to a mixture of experts' exchange, and what it gets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <warpweft/core/status.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// How a rank's received tokens lie. In each, an expert's rows are in the order of source rank and then token.
enum class moe_layout : std::uint8_t {
  by_rank,    ///< `[rows]`: a token once, with its `top_k` local expert numbers and weights.
  by_expert,  ///< `[local experts][rows]`: a token once for each expert.
  packed,     ///< `[rows]`: a token once for each expert, expert after expert.
};

/// All ranks give the same options, except for `blocks` and `concurrent_calls`.
struct moe_options {
  int experts = 0;              ///< Of the whole team.
  int top_k = 0;                ///< Choices for each token.
  std::size_t max_tokens = 0;   ///< The most that one rank dispatches at once.
  std::size_t token_bytes = 0;  ///< For each token.
  std::size_t scale_bytes = 0;  ///< For each token. It may be 0.
  std::size_t hidden = 0;       ///< Elements in a row of results.
  moe_layout layout = moe_layout::by_rank;
  std::size_t capacity = 0;   ///< The rows to make room for, padding included. 0: the most that can arrive.
  std::size_t alignment = 1;  ///< In the packed layout, each expert starts at a multiple of so many rows.
  /// Received scales are `[scale_bytes / 4][rows]` words of 4 bytes. In `by_expert` each expert has such a matrix.
  bool column_major_scales = false;
  /// Whether a host sums its rows of a token before they cross the network. By default it does if `max_tokens` is over
  /// 128, or if every host has one rank.
  std::optional<bool> host_sum{};
  int blocks = 0;   ///< The most that a stream's call launches. 0: as many as a collective.
  int channel = 0;  ///< The world's channel that carries the network traffic.
  /// How many calls of `moe` objects a rank may have running at once. A stream's call takes only its share of the GPU.
  int concurrent_calls = 2;
};

/// One rank's tokens for a dispatch, in device memory.
struct moe_batch {
  const void* tokens = nullptr;           ///< `[count][token_bytes]`
  const void* scales = nullptr;           ///< `[count][scale_bytes]`
  const std::int32_t* experts = nullptr;  ///< `[count][top_k]`, with -1 for none
  const float* weights = nullptr;         ///< `[count][top_k]`
  std::size_t count = 0;
  status* outcome = nullptr;  ///< Gets the dispatch's status. Without it, an `overflow` fails the world.
};

/// What a dispatch has delivered, in device memory. The pointers never change.
struct moe_received {
  std::byte* tokens = nullptr;
  std::byte* scales = nullptr;     ///< Null if `scale_bytes` is 0.
  std::int32_t* counts = nullptr;  ///< Rows in use: one number in `by_rank`, and otherwise one for each local expert.
  /// Local expert numbers: `top_k` for each row in `by_rank`, and otherwise one. They are -1 in every unused row.
  std::int32_t* experts = nullptr;
  float* weights = nullptr;         ///< Laid out as `experts`.
  std::int32_t* offsets = nullptr;  ///< The first row of each of the `counts`, and then the end of the last.
  std::int32_t* needed = nullptr;   ///< The least capacity that holds this rank's rows, also after an overflow.
  std::int32_t* expert_counts =
      nullptr;  ///< The tokens that chose each local expert. Only in `by_rank` is it not `counts`.
};

/// Whether a `combine` multiplies each row by its weight. In `by_rank` it never does.
enum class moe_weighting : std::uint8_t { weighted, unweighted };

}  // namespace warpweft::inline WARPWEFT_ABI

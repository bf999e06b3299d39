// warpweft's side of the mixture of experts, for `warpweft-bench` and for the comparison on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/moe.hpp>

#include "moe/shape.hpp"

namespace bench::moe {

namespace ww = warpweft;

static WARPWEFT_KERNEL void answer_rows(ww::moe_received got, std::size_t rows, int first_expert,
                                        std::uint16_t* results) {
  const auto* tokens = reinterpret_cast<const std::uint8_t*>(got.tokens);
  const auto* scales = reinterpret_cast<const std::uint8_t*>(got.scales);
  for (auto row = static_cast<std::size_t>(ww::warp_index()); row < rows;
       row += static_cast<std::size_t>(ww::warp_count())) {
    if (got.experts[row] < 0) continue;
    answer_row(results + (row * hidden), tokens + (row * hidden), scales + (row * scale_bytes),
               first_expert + got.experts[row], ww::this_warp().rank(), ww::this_warp().size());
  }
}

/// The packed layout, with the results in `results()`.
class layer {
 public:
  /// (all)
  layer(ww::world& world, const ww::stream& stream, std::size_t tokens)
      : stream_(stream),
        tokens_(tokens),
        first_expert_(world.rank() * local_experts(world.size())),
        exchange_(world.all(), {.experts = experts,
                                .top_k = top_k,
                                .max_tokens = tokens,
                                .token_bytes = hidden,
                                .scale_bytes = scale_bytes,
                                .hidden = hidden,
                                .layout = ww::moe_layout::packed,
                                .capacity = most_rows(world.size(), tokens),
                                .concurrent_calls = 1}) {
    const routing mine(world.rank(), tokens);
    ww::copy(stream_, experts_.data(), mine.experts.data(), experts_.size());
    ww::copy(stream_, weights_.data(), mine.weights.data(), weights_.size());
    stream_.synchronize();
  }

  void dispatch_and_combine(const void* input, void* output) const {
    ww::dispatch(stream_, exchange_.view(),
                 {.tokens = input,
                  .scales = static_cast<const std::byte*>(input) + (tokens_ * hidden),
                  .experts = experts_.data(),
                  .weights = weights_.data(),
                  .count = tokens_});
    combine(output);
  }

  void answer_and_combine(void* output) const {
    ww::launch(stream_, ww::grid{WARPWEFT_GPU_COMPILER != 0 ? 128 : 1}, answer_rows, exchange_.received(),
               exchange_.rows(), first_expert_, reinterpret_cast<std::uint16_t*>(exchange_.results()));
    combine(output);
  }

 private:
  void combine(void* output) const {
    ww::combine(stream_, exchange_.view(), exchange_.results(), static_cast<ww::bfloat16*>(output));
  }

  const ww::stream& stream_;
  std::size_t tokens_;
  int first_expert_;
  ww::moe<ww::bfloat16> exchange_;
  ww::buffer<std::int32_t> experts_{tokens_ * top_k};
  ww::buffer<float> weights_{tokens_ * top_k};
};

}  // namespace bench::moe

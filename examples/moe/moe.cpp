// A mixture-of-experts layer, as a decoder runs it: route, quantize to 8 bits, dispatch, run the experts, and combine.
// The host never learns how many tokens an expert has, and does not wait until the last step has been enqueued.
//
//     warpweft-run -n 4 moe
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <vector>

#include <warpweft/moe.hpp>

#include "model.hpp"

namespace mixture {

constexpr std::size_t steps = 3;
constexpr std::size_t scales_per_token = hidden / ww::quantize_group;

/// A block for each token.
WARPWEFT_KERNEL void make_batch(std::size_t first_seed, int experts, ww::bfloat16* activations, std::int32_t* chosen,
                                float* weights) {
  const auto block = ww::this_block();
  const auto token = static_cast<std::size_t>(ww::block_index());
  for (auto at = static_cast<std::size_t>(block.rank()); at < hidden; at += static_cast<std::size_t>(block.size())) {
    activations[(token * hidden) + at] = ww::bfloat16(activation(first_seed + token, at));
  }
  if (block.rank() == 0) route(first_seed + token, experts, chosen + (token * top_k), weights + (token * top_k));
}

struct quantized_token {
  const ww::float8_e4m3* values;
  const float* scales;

  WARPWEFT_HOST_DEVICE float operator[](std::size_t at) const {
    return static_cast<float>(values[at]) * scales[at / ww::quantize_group];
  }
};

/// A block for each local expert. It writes to `results()`, from where `combine` needs no copy.
WARPWEFT_KERNEL void run_experts(ww::moe_view<ww::bfloat16> exchange, int first_expert) {
  const auto block = ww::this_block();
  const ww::moe_received received = exchange.received();
  const int local = ww::block_index();
  for (int index = 0; index < received.counts[local]; ++index) {
    const auto row = static_cast<std::size_t>(received.offsets[local]) + static_cast<std::size_t>(index);
    const quantized_token input{reinterpret_cast<const ww::float8_e4m3*>(received.tokens) + (row * hidden),
                                reinterpret_cast<const float*>(received.scales) + (row * scales_per_token)};
    for (auto at = static_cast<std::size_t>(block.rank()); at < hidden; at += static_cast<std::size_t>(block.size())) {
      exchange.results()[(row * hidden) + at] = apply_expert(first_expert + local, input, at);
    }
  }
}

void append_serially(std::vector<ww::bfloat16>& output, std::size_t seed, int experts) {
  std::vector<float> input(hidden);
  for (std::size_t at = 0; at < hidden; ++at) input[at] = activation(seed, at);
  std::int32_t chosen[top_k];
  float weights[top_k];
  route(seed, experts, chosen, weights);
  for (std::size_t at = 0; at < hidden; ++at) {
    float total = 0;
    for (std::size_t k = 0; k < top_k; ++k)
      total += weights[k] * static_cast<float>(apply_expert(chosen[k], input.data(), at));
    output.emplace_back(total);
  }
}

int run() {
  ww::world world;
  const int experts = experts_per_rank * world.size();
  const ww::moe<ww::bfloat16> exchange(world.all(), {.experts = experts,
                                                     .top_k = top_k,
                                                     .max_tokens = max_tokens,
                                                     .token_bytes = hidden * sizeof(ww::float8_e4m3),
                                                     .scale_bytes = scales_per_token * sizeof(float),
                                                     .hidden = hidden,
                                                     .layout = ww::moe_layout::by_expert});
  const ww::buffer<ww::bfloat16> activations(max_tokens * hidden);
  const ww::buffer<ww::float8_e4m3> tokens(activations.size());
  const ww::buffer<float> scales(max_tokens * scales_per_token);
  const ww::buffer<std::int32_t> chosen(max_tokens * top_k);
  const ww::buffer<float> weights(chosen.size());
  const ww::buffer<ww::bfloat16> outputs(steps * activations.size());

  const auto rank = static_cast<std::size_t>(world.rank());
  const std::size_t count = max_tokens - (rank % 4);  // ranks need not have the same number
  const std::size_t first_seed = rank * steps * max_tokens;
  const ww::stream stream;
  for (std::size_t done = 0; done < steps * count; done += count) {
    ww::launch(stream, ww::grid{static_cast<int>(count)}, make_batch, first_seed + done, experts, activations.data(),
               chosen.data(), weights.data());
    ww::quantize(stream, tokens.data(), scales.data(), activations.data(), count * hidden, ww::float8_e4m3::largest,
                 ww::scale_rounding::power_of_two);
    ww::dispatch(stream, exchange.view(),
                 {.tokens = tokens.data(),
                  .scales = scales.data(),
                  .experts = chosen.data(),
                  .weights = weights.data(),
                  .count = count});
    ww::launch(stream, ww::grid{experts_per_rank}, run_experts, exchange.view(), world.rank() * experts_per_rank);
    ww::combine(stream, exchange.view(), exchange.results(), outputs.data() + (done * hidden));
  }
  std::vector<ww::bfloat16> combined(steps * count * hidden);
  ww::copy(stream, combined.data(), outputs.data(), combined.size());
  world.synchronize(stream);

  std::vector<ww::bfloat16> serial;
  for (std::size_t token = 0; token < steps * count; ++token) append_serially(serial, first_seed + token, experts);
  std::printf("rank %d of %d: %zu steps of %zu tokens through %zu of %d experts, %s the serial answer\n", world.rank(),
              world.size(), steps, count, top_k, experts, combined == serial ? "equal to" : "DIFFERENT from");
  return combined == serial ? 0 : 1;
}

}  // namespace mixture

int main() try { return mixture::run(); } catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "moe: %s\n", failure.what());
  return 1;
}

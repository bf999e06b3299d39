// What a mixture of experts' calls cost.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <warpweft/moe.hpp>

#include "costs/meter.hpp"
#include "support/catch.hpp"

namespace moe_test {

enum class calls : std::uint8_t { dispatch, combine, halves };

/// Each token has an expert on each of four ranks.
inline costs::rank_body exchange_of(std::size_t tokens, calls which, ww::moe_layout layout = ww::moe_layout::packed) {
  return [=](ww::world& world, costs::meter& measure) {
    constexpr std::size_t top_k = 4;
    const ww::moe<float> exchange(world.all(), {.experts = 16,
                                                .top_k = top_k,
                                                .max_tokens = tokens,
                                                .token_bytes = 32,
                                                .scale_bytes = 4,
                                                .hidden = 4,
                                                .layout = layout,
                                                .blocks = 2});
    std::vector<std::int32_t> chosen(tokens * top_k);
    for (std::size_t at = 0; at < chosen.size(); ++at)
      chosen[at] = static_cast<std::int32_t>(((at * 4) + (at / 12)) % 16);
    const ww::buffer<std::int32_t> experts(chosen.size());
    const ww::buffer<float> input(tokens * 8);
    const ww::buffer<float> out(tokens * 4);
    const ww::moe_batch batch{input.data(), input.data(), experts.data(), input.data(), tokens};
    const ww::stream first;
    ww::copy(first, experts.data(), chosen.data(), chosen.size());
    ww::dispatch(first, exchange.view(), batch);
    world.synchronize(first);
    measure([&](ww::stream& stream) {
      if (which == calls::dispatch) return ww::dispatch(stream, exchange.view(), batch);
      if (which == calls::combine) return ww::combine(stream, exchange.view(), exchange.results(), out.data());
      ww::dispatch_send(stream, exchange.view(), batch);
      ww::dispatch_receive(stream, exchange.view());
      ww::combine_send(stream, exchange.view(), exchange.results());
      ww::combine_receive(stream, exchange.view(), out.data());
    });
  };
}

}  // namespace moe_test

TEST_CASE("a dispatch or a combine on mapped ranks takes 1 fence and no host read, whatever the tokens") {
  using namespace moe_test;
  const std::size_t tokens = GENERATE(1U, 96U);
  const ww::moe_layout layout = tokens == 1 ? ww::moe_layout::by_rank : ww::moe_layout::by_expert;
  CAPTURE(tokens);
  costs::check_budget({.fences = 1, .host_reads = 0, .barriers = 16}, exchange_of(tokens, calls::dispatch, layout),
                      {.lanes = 4});
  costs::check_budget({.fences = 1, .host_reads = 0, .barriers = 10}, exchange_of(tokens, calls::combine, layout),
                      {.lanes = 4});
}

TEST_CASE("the halves of a layer take no more fences than its two calls") {
  using namespace moe_test;
  costs::check_budget({.fences = 2, .host_reads = 0, .barriers = 32}, exchange_of(8, calls::halves),
                      {.ranks = 4, .lanes = 4});
}

TEST_CASE("over the network a dispatch's fences do not grow with its tokens") {
  using namespace moe_test;
  const int fences =
      costs::count(exchange_of(64, calls::dispatch), {.ranks = 3, .lanes = 2, .direct = false}, {2, 1 << 30, 1 << 30})
          .fences;
  CHECK(fences == 2);  // before the puts, and before the signals
}

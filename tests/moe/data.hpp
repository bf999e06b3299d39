// What dispatch and combine deliver, in each layout and form.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "rig.hpp"

namespace mixtures {

static WARPWEFT_KERNEL void dispatch_in_kernel(exchange_view view, ww::moe_batch mine, ww::status* returned) {
  const ww::status outcome = ww::dispatch(ww::this_grid(), view, mine);
  if (ww::block_index() == ww::block_count() - 1 && ww::this_block().rank() == 0) *returned = outcome;
}

static WARPWEFT_KERNEL void combine_in_kernel(exchange_view view, const ww::bfloat16* results, ww::bfloat16* out) {
  if (ww::combine_send(ww::this_grid(), view, results) == ww::status::ok)
    ww::combine_receive(ww::this_grid(), view, out);
}

/// (all) Three steps, in which neighbours differ in the form of their calls and in where their results lie.
inline void expect_steps(ww::world& world, const ww::team& team, ww::moe_options chosen, size_t seed) {
  const auto rank = static_cast<size_t>(team.rank());
  chosen.blocks = 1 + static_cast<int>((rank + seed) % 3);
  rig<> mine(world, team, chosen);
  const ww::buffer<ww::status> returned(1);
  for (const routing how : {routing::full, routing::ragged, routing::one_expert}) {
    const suite::note note(
        suite::text("layout %d, routing %d, seed %zu", static_cast<int>(chosen.layout), static_cast<int>(how), seed));
    const model step = mine.plan(++seed, how);
    const size_t form = (rank + seed) % 3;
    const ww::moe_batch tokens = mine.load(step);
    if (form == 0) ww::dispatch(mine.stream, mine.view, tokens);
    if (form == 1) ww::launch(mine.stream, {2}, dispatch_in_kernel, mine.view, tokens, returned.data());
    if (form == 2) {
      ww::dispatch_send(mine.stream, mine.view, tokens);
      ww::dispatch_receive(mine.stream, mine.view);
    }
    EXPECT_EQ(mine.dispatch_flaw(step), "");
    const ww::bfloat16* results = mine.answer(step, (rank + seed) % 2 == 0);
    if (form == 1) ww::combine(mine.stream, mine.view, results, mine.out.data());
    if (form == 2) ww::launch(mine.stream, {3}, combine_in_kernel, mine.view, results, mine.out.data());
    if (form == 0) {
      ww::combine_send(mine.stream, mine.view, results);
      ww::combine_receive(mine.stream, mine.view, mine.out.data());
    }
    EXPECT_EQ(mine.combine_flaw(step), "");
  }
}

WW_SCENARIO("each layout delivers its rows in order and sums them, with empty ranks, padding and one busy expert",
            "[data]", .ranks = {1, 3}) {
  size_t seed = suite::seed();
  for (const moe_layout layout : layouts) {
    expect_steps(world, world.all(), odd_sizes(layout), ++seed);
    ww::moe_options even = even_sizes(layout);
    even.column_major_scales = layout != moe_layout::by_rank;
    expect_steps(world, world.all(), even, ++seed);
  }
}

WW_SCENARIO("gateways pass tokens on, and rows come back singly or summed, on uneven and interleaved hosts", "[data]",
            .ranks = {4, 5}) {
  // Two hosts have a pair of cells each, and three share out the choices' cells.
  const ww::team team = team_on_hosts(world, world.size() == 4 ? std::vector{0, 1, 0, 1} : std::vector{1, 0, 1, 2, 1});
  size_t seed = suite::seed();
  for (const moe_layout layout : layouts) {
    for (const bool host_sum : {false, true}) {
      ww::moe_options chosen = (++seed + static_cast<size_t>(layout)) % 2 == 0 ? odd_sizes(layout) : even_sizes(layout);
      chosen.host_sum = host_sum;
      expect_steps(world, team, chosen, seed);
    }
  }
}

WW_SCENARIO("results may be float or float16, and a token may have more rows than loads in flight", "[data]",
            .ranks = {3}) {
  const ww::team team = team_on_hosts(world, {0, 1, 1});
  ww::moe_options chosen = even_sizes(moe_layout::packed);
  chosen.experts = 20;
  chosen.top_k = 17;
  chosen.scale_bytes = 0;
  chosen.host_sum = true;
  rig<float> floats(world, team, chosen);
  EXPECT(floats.exchange.received().scales == nullptr);
  EXPECT_EQ(floats.layer_flaw(floats.plan(1)), "");
  rig<ww::float16> halves(world, team, chosen);
  EXPECT_EQ(halves.layer_flaw(halves.plan(2), false), "");
  chosen.hidden = 201;  // so every other row is aligned only to its elements
  rig<> odd(world, world.all(), chosen);
  EXPECT_EQ(odd.layer_flaw(odd.plan(3)), "");
}

WW_SCENARIO("a batch that the whole grid numbers keeps its order, on a team in another order", "[data]", .ranks = {3}) {
  const ww::team team = world.all().split(0, -world.rank());
  for (const moe_layout layout : {moe_layout::by_rank, moe_layout::packed}) {
    rig<> mine(
        world, team,
        {.experts = 4, .top_k = 4, .max_tokens = 530, .token_bytes = 4, .hidden = 1, .layout = layout, .blocks = 3});
    EXPECT_EQ(mine.layer_flaw(mine.plan(1, routing::full)), "");  // the last rank has no expert
    EXPECT_EQ(mine.layer_flaw(mine.plan(2)), "");
  }
}

WW_SCENARIO("rows that outgrow a processor's cache arrive whole", "[once]", .ranks = {1}) {
  rig<> mine(world, world.all(),
             {.experts = 64,
              .top_k = 64,
              .max_tokens = 5,
              .token_bytes = (64 << 10) + 16,
              .hidden = 1,
              .layout = moe_layout::packed});
  EXPECT_EQ(mine.layer_flaw(mine.plan(1, routing::full)), "");
}

/// (all) One expert answers each token with the token itself, so `out` must be twice the tokens, at either alignment.
template <class R>
bool large_batch_comes_back(ww::world& world) {
  constexpr size_t hidden = 4096 + 24;  // no whole number of tiles
  constexpr size_t count = (ww::detail::platform::most_cached_bytes / (hidden * sizeof(R))) + 1;
  const ww::moe<R> exchange(world.all(), {.experts = 1,
                                          .top_k = 1,
                                          .max_tokens = count,
                                          .token_bytes = hidden * sizeof(R),
                                          .hidden = hidden,
                                          .layout = moe_layout::packed});
  const auto times = [](size_t factor) {
    std::vector<R> values(count * hidden);
    constexpr size_t period = 127;
    for (size_t at = 0; at < period; ++at) values[at] = static_cast<R>(static_cast<float>((at + 1) * factor));
    for (size_t done = period; done < values.size(); done *= 2) {
      std::copy_n(values.data(), std::min(done, values.size() - done), values.data() + done);
    }
    return values;
  };
  const ww::buffer<R> tokens = suite::upload(times(1));
  const ww::buffer<std::int32_t> experts(count);
  const ww::buffer<float> weights = suite::upload(std::vector<float>(count, 2.F));
  const ww::buffer<R> out(tokens.size() + 1);
  const std::vector<R> wanted = times(2);
  const ww::stream stream;
  ww::dispatch(stream, exchange.view(), {tokens.data(), nullptr, experts.data(), weights.data(), count});
  return std::ranges::all_of(std::array{out.data(), out.data() + 1}, [&](R* sums) {
    ww::combine(stream, exchange.view(), reinterpret_cast<const R*>(exchange.received().tokens), sums);
    world.synchronize(stream);
    return std::memcmp(suite::download(sums, wanted.size()).data(), wanted.data(), wanted.size() * sizeof(R)) == 0;
  });
}

WW_SCENARIO("a batch and its sums that outgrow a processor's cache are whole", "[once][long]", .ranks = {1}) {
  EXPECT(large_batch_comes_back<ww::bfloat16>(world));
  EXPECT(large_batch_comes_back<float>(world));
}

WW_SCENARIO("the capacity is by default the most that can arrive, and the memory is as foretold", "[data]",
            .ranks = {3}) {
  for (const moe_layout layout : layouts) {
    ww::moe_options chosen = odd_sizes(layout);
    const ww::moe<float> exchange(world.all(), chosen);
    EXPECT_EQ(exchange.local_experts(), 4);
    EXPECT_EQ(exchange.rows(),
              layout == moe_layout::packed ? 92 : 27);  // 27 tokens, 3 times, and 3 rows after each of 4
    const size_t most = ww::moe<float>::bytes_needed(chosen, 3);
    EXPECT(exchange.bytes() <= most && exchange.bytes() >= ww::moe<float>::bytes_needed(chosen, 3, 3));
    chosen.capacity = 2;
    EXPECT(ww::moe<float>::bytes_needed(chosen, 3) < most);
  }
}

WW_SCENARIO("an overflow reaches every rank, changes no row, and leaves the world usable", "[data]", .ranks = {3}) {
  const ww::team team = team_on_hosts(world, {0, 0, 1});
  const ww::buffer<ww::status> outcomes(2);
  for (const moe_layout layout : layouts) {
    ww::moe_options chosen = odd_sizes(layout);
    chosen.capacity = 26;  // one too few for every token at the last expert
    chosen.alignment = 2;
    rig<> mine(world, team, chosen);
    model crowded = mine.plan(1, routing::one_expert);
    const auto dispatch = [&] {
      ww::moe_batch tokens = mine.load(crowded);
      tokens.outcome = outcomes.data();
      ww::launch(mine.stream, {2}, dispatch_in_kernel, mine.view, tokens, outcomes.data() + 1);
      world.synchronize(mine.stream);
      return suite::download(outcomes);
    };
    const ww::moe_received got = mine.exchange.received();
    const auto rows = [&] { return suite::download(got.tokens, mine.all_rows() * chosen.token_bytes); };
    const auto before = rows();
    EXPECT_EQ(dispatch(), std::vector(2, ww::status::overflow));
    EXPECT(rows() == before);
    EXPECT_EQ(suite::download(got.needed, 1)[0], world.rank() != 2 ? 0 : 27 + (layout == moe_layout::packed ? 1 : 0));
    model nothing = crowded;
    for (batch& each : nothing.batches) std::ranges::fill(each.experts, -1);
    const std::vector<std::int32_t> no_counts = nothing.received(0, 26).counts;
    EXPECT_EQ(suite::download(got.counts, no_counts.size()), no_counts);
    ww::combine(mine.stream, mine.view, mine.answer(nothing, true), mine.out.data());
    EXPECT_EQ(mine.combine_flaw(nothing), "");

    crowded.batches[0].experts[0] = -1;
    EXPECT_EQ(dispatch(), std::vector(2, ww::status::ok));
    EXPECT_EQ(mine.dispatch_flaw(crowded), "");
  }
}

WW_SCENARIO("an expert's padding counts against the capacity, so no offset lies past the rows", "[data]",
            .ranks = {1}) {
  ww::moe_options chosen = odd_sizes(moe_layout::packed);
  chosen.capacity = 11;  // for 9 rows, which are padded to 12
  rig<> mine(world, world.all(), chosen);
  const ww::buffer<ww::status> outcome(1);
  ww::moe_batch tokens = mine.load(mine.plan(1, routing::one_expert));
  tokens.outcome = outcome.data();
  ww::dispatch(mine.stream, mine.view, tokens);
  world.synchronize(mine.stream);
  EXPECT_EQ(suite::download(outcome)[0], ww::status::overflow);
  EXPECT_EQ(suite::download(mine.view.received().needed, 1)[0], 12);
}

WW_SCENARIO("a route repeats a dispatch after other layers, and brings back sums and the weights' gradients", "[data]",
            .ranks = {4}) {
  const ww::team team = team_on_hosts(world, {0, 0, 1, 1});
  const auto rank = static_cast<size_t>(world.rank());
  for (const moe_layout layout : layouts) {
    ww::moe_options chosen = odd_sizes(layout);
    chosen.host_sum = layout != moe_layout::by_expert;
    rig<> forward(world, team, chosen);
    chosen.token_bytes *= 2;  // gradients are wider than quantized tokens
    chosen.scale_bytes = 0;
    rig<> backward(world, team, chosen);
    const ww::moe_route route(forward.exchange);
    model first = forward.plan(1);
    ww::dispatch(forward.stream, forward.view, forward.load(first), route);
    EXPECT_EQ(forward.dispatch_flaw(first), "");
    EXPECT_EQ(forward.layer_flaw(forward.plan(2)), "");
    ww::combine(forward.stream, forward.view, route, forward.answer(first, true), forward.out.data());
    EXPECT_EQ(forward.combine_flaw(first), "");

    first.options = chosen;
    first.change_data(3);
    ww::dispatch(backward.stream, backward.view, route, backward.load(first).tokens);
    EXPECT_EQ(backward.dispatch_flaw(first), "");
    ww::combine(backward.stream, backward.view, backward.answer(first, false), backward.out.data(),
                ww::moe_weighting::unweighted);
    EXPECT_EQ(backward.combine_flaw(first, false), "");
    ww::combine(backward.stream, backward.view, route, backward.answer(first, true), backward.out.data(),
                ww::moe_weighting::unweighted);
    EXPECT_EQ(backward.combine_flaw(first, false), "");

    std::vector<float> wanted = first.batches[rank].weights;
    for (size_t at = 0; at < wanted.size(); ++at) wanted[at] = first.batches[rank].experts[at] < 0 ? 0 : wanted[at];
    const auto returned = suite::upload(std::vector<float>(wanted.size(), 9));
    ww::combine_weights(backward.stream, backward.view, route, backward.exchange.received().weights, returned.data());
    world.synchronize(backward.stream);
    EXPECT_EQ(suite::download(returned), wanted);
  }
}

}  // namespace mixtures

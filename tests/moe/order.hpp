// Late ranks, the halves, and graphs. The harness's barrier makes a rank late, so no scenario depends on a delay.
#pragma once

#include "rig.hpp"

namespace mixtures {

WW_SCENARIO("a send ends before any peer has begun, with rows sent singly or summed", "[order]", .ranks = {4}) {
  const ww::team team = team_on_hosts(world, {0, 0, 0, 1});
  for (const bool host_sum : {false, true}) {
    ww::moe_options chosen = even_sizes(moe_layout::by_expert);
    chosen.host_sum = host_sum;
    rig<> mine(world, team, chosen);
    const auto one_by_one = [&](const auto& send) {
      for (int turn = world.size() - 1; turn >= 0; --turn) {
        if (turn == world.rank()) send();
        world.synchronize(mine.stream);
        suite::meet();
      }
    };
    model step = mine.plan(1, routing::full);
    one_by_one([&] { ww::dispatch_send(mine.stream, mine.view, mine.load(step)); });
    (void)mine.load(mine.plan(2));  // the batch's memory is the caller's again
    ww::dispatch_receive(mine.stream, mine.view);
    EXPECT_EQ(mine.dispatch_flaw(step), "");
    for (size_t again = 0; again < 2; ++again) {
      step.change_data(3 + again);
      one_by_one([&] { ww::combine_send(mine.stream, mine.view, mine.answer(step, true)); });
      ww::combine_receive(mine.stream, mine.view, mine.out.data());
      EXPECT_EQ(mine.combine_flaw(step), "");
    }
  }
}

WW_SCENARIO("a fast rank's next send overwrites nothing that a late rank has yet to receive or read", "[order]",
            .ranks = {3}) {
  const ww::team team = team_on_hosts(world, {0, 0, 1});
  const bool late = world.rank() == 2;
  for (const ww::team* members : {&team, &std::as_const(world).all()}) {
    rig<> mine(world, *members, even_sizes(moe_layout::packed));
    const model first = mine.plan(1, routing::full);
    model second = mine.plan(2, routing::full);
    const auto fast_ranks_first = [&](const auto& act) {
      if (!late) act();
      world.synchronize(mine.stream);
      suite::meet();
      if (late) act();
    };
    ww::dispatch_send(mine.stream, mine.view, mine.load(first));
    fast_ranks_first([&] {
      ww::dispatch_receive(mine.stream, mine.view);
      EXPECT_EQ(mine.dispatch_flaw(first), "");
      ww::dispatch_send(mine.stream, mine.view, mine.load(second));
    });
    EXPECT_EQ(mine.dispatch_flaw(first), "");  // every rank has sent again
    ww::dispatch_receive(mine.stream, mine.view);
    EXPECT_EQ(mine.dispatch_flaw(second), "");

    // A combine waits for the near ranks that read its results, so only a far rank can be this late.
    if (mine.hosts()[0] == mine.hosts()[2]) continue;
    model third = second;
    third.change_data(3);
    ww::combine_send(mine.stream, mine.view, mine.answer(second, true));
    fast_ranks_first([&] {
      ww::combine_receive(mine.stream, mine.view, mine.out.data());
      EXPECT_EQ(mine.combine_flaw(second), "");
      ww::combine_send(mine.stream, mine.view, mine.answer(third, true));
    });
    ww::combine_receive(mine.stream, mine.view, mine.out.data());
    EXPECT_EQ(mine.combine_flaw(third), "");
  }
}

WW_SCENARIO("two exchanges are in flight at once on one stream", "[order]", .ranks = {3}) {
  std::vector<rig<>> both;
  both.reserve(2);
  both.emplace_back(world, world.all(), odd_sizes(moe_layout::by_rank));
  both.emplace_back(world, world.all(), even_sizes(moe_layout::by_expert));
  const std::vector<model> steps{both[0].plan(1), both[1].plan(2)};
  const std::vector<size_t> own_order = world.rank() == 1 ? std::vector<size_t>{1, 0} : std::vector<size_t>{0, 1};
  const ww::stream stream;
  for (const size_t i : own_order) ww::dispatch_send(stream, both[i].view, both[i].load(steps[i]));
  for (const rig<>& each : both) ww::dispatch_receive(stream, each.view);
  world.synchronize(stream);
  for (const size_t i : own_order) {
    EXPECT_EQ(both[i].dispatch_flaw(steps[i]), "");
    ww::combine_send(stream, both[i].view, both[i].answer(steps[i], i == 0));
  }
  for (const rig<>& each : both) ww::combine_receive(stream, each.view, each.out.data());
  world.synchronize(stream);
  for (const size_t i : own_order) EXPECT_EQ(both[i].combine_flaw(steps[i]), "");
}

WW_SCENARIO("two exchanges with a high cap on their blocks run at once, in any order on two streams", "[order]",
            .ranks = {2}) {
  ww::moe_options chosen = odd_sizes(moe_layout::packed);
  chosen.blocks = WARPWEFT_GPU_COMPILER != 0 ? 1 << 16 : 3;  // a CPU's blocks are threads
  std::vector<rig<>> both;
  both.reserve(2);
  both.emplace_back(world, world.all(), chosen);
  both.emplace_back(world, world.all(), chosen);
  const std::vector<model> steps{both[0].plan(1, routing::full), both[1].plan(2, routing::full)};
  const std::vector<ww::moe_batch> batches{both[0].load(steps[0]), both[1].load(steps[1])};
  const auto rank = static_cast<size_t>(world.rank());
  for (const size_t i : {rank, 1 - rank}) ww::dispatch(both[i].stream, both[i].view, batches[i]);
  for (const rig<>& each : both) each.stream.synchronize();
  for (const size_t i : {rank, 1 - rank}) EXPECT_EQ(both[i].dispatch_flaw(steps[i]), "");
}

WW_SCENARIO("a captured layer routes new tokens at each of its replays", "[order][graph]", .ranks = {3}) {
  rig<> mine(world, world.all(), odd_sizes(moe_layout::by_expert));
  const model first = mine.plan(0, routing::full);
  const ww::moe_batch tokens = mine.load(first);
  const ww::bfloat16* results = mine.answer(first, false);
  const auto graph = ww::detail::platform::capture(mine.stream, [&] {
    ww::dispatch(mine.stream, mine.view, tokens);
    ww::combine_send(mine.stream, mine.view, results);
    ww::combine_receive(mine.stream, mine.view, mine.out.data());
  });
  for (size_t seed = 1; seed <= 3; ++seed) {
    model step = mine.plan(seed, routing::full);
    for (batch& each : step.batches) std::fill_n(each.experts.rbegin(), seed * step.top_k(), -1);  // pads the shape
    (void)mine.load(step);
    (void)mine.answer(step, false);
    for (size_t replay = 0; replay < suite::scaled(20); ++replay) graph.launch(mine.stream);
    EXPECT_EQ(mine.dispatch_flaw(step), "");
    EXPECT_EQ(mine.combine_flaw(step), "");
    ww::dispatch(mine.stream, mine.view, tokens);  // so the next replays have the other parity
    world.synchronize(mine.stream);
  }
}

}  // namespace mixtures

// Bad options, bad batches, calls out of sequence, and ranks that differ or are lost.
#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include "data.hpp"

namespace mixtures {

WW_SCENARIO("bad options are named on every rank, and leave the world usable", "[failure]", .ranks = {2}) {
  const auto made_with = [&](const std::function<void(ww::moe_options&)>& change) {
    ww::moe_options chosen = odd_sizes(moe_layout::packed);
    if (world.rank() == 1) change(chosen);
    return suite::attempt([&] { return ww::moe<float>(world.all(), chosen); });
  };
  made_with([](auto& chosen) { chosen.experts = 0; }).expect(invalid, {"rank 1", "experts is 0"});
  made_with([](auto& chosen) { chosen.top_k = 11; }).expect(invalid, {"top_k is 11", "10 experts"});
  made_with([](auto& chosen) { chosen.max_tokens = SIZE_MAX; }).expect(invalid, {"max_tokens"});
  made_with([](auto& chosen) { chosen.token_bytes = 0; }).expect(invalid, {"token_bytes is 0"});
  made_with([](auto& chosen) { chosen.hidden = 0; }).expect(invalid, {"hidden is 0"});
  made_with([](auto& chosen) { chosen.alignment = 0; }).expect(invalid, {"alignment is 0"});
  made_with([](auto& chosen) { chosen.concurrent_calls = 0; }).expect(invalid, {"concurrent_calls is 0"});
  made_with([](auto& chosen) { chosen.channel = 64; }).expect(invalid, {"channel is 64"});
  made_with([](auto& chosen) { chosen.column_major_scales = true; }).expect(invalid, {"scale_bytes is 6"});
  made_with([](auto& chosen) {
    chosen.hidden = 14;
  }).expect(ww::status::mismatch, {"hidden 13", "rank 1", "hidden 14"});
  suite::attempt([&] {
    if (world.rank() == 0) return (void)ww::moe<ww::float16>(world.all(), odd_sizes(moe_layout::packed));
    return (void)ww::moe<ww::bfloat16>(world.all(), odd_sizes(moe_layout::packed));
  }).expect(ww::status::mismatch, {"moe<float16>", "moe<bfloat16>"});
  suite::attempt([] { return ww::moe<float>::bytes_needed({}, 8); }).expect(invalid, {"experts is 0"});
  suite::attempt([] { return ww::moe<float>(ww::team(), {}); }).expect(invalid, {"not in the team"});
  suite::attempt([] { ww::dispatch(ww::stream(), exchange_view(), {}); }).expect(invalid, {"empty"});
  rig<> mine(world, world.all(), odd_sizes(moe_layout::packed));
  EXPECT_EQ(mine.layer_flaw(mine.plan(1)), "");
}

using misuse = std::function<void(rig<>&, model& next)>;

/// (all) In a new world, and after a good layer, the last rank does `wrong` while the others dispatch. All must get the
/// error, and keep what they had received.
inline void expect_refusal(const misuse& wrong, ww::status wanted, std::initializer_list<std::string_view> words,
                           suite::place where = suite::place()) {
  suite::with_world([&](ww::world& world) {
    rig<> mine(world, world.all(), odd_sizes(moe_layout::by_expert));
    EXPECT_EQ(mine.layer_flaw(mine.plan(1, routing::full)), "");
    const auto rows = [&] {
      return suite::download(mine.view.received().tokens, mine.all_rows() * mine.options.token_bytes);
    };
    const auto before = rows();
    suite::meet();
    model next = mine.plan(2, routing::full);
    if (world.rank() == world.size() - 1) {
      wrong(mine, next);
    } else {
      ww::dispatch(mine.stream, mine.view, mine.load(next));
    }
    suite::attempt([&] { world.synchronize(mine.stream); }).expect(wanted, words, where);
    EXPECT(rows() == before);
    suite::meet();
  });
}

WW_SCENARIO("a bad batch is named, and overwrites nothing", "[failure]", .ranks = {2}) {
  const auto with_experts = [](std::int32_t one, std::int32_t other) {
    return [=](rig<>& mine, model& next) {
      next.batches[1].experts[6] = one;
      next.batches[1].experts[7] = -1;
      next.batches[1].experts[8] = other;
      ww::dispatch(mine.stream, mine.view, mine.load(next));
    };
  };
  expect_refusal(with_experts(1, 10), invalid, {"dispatch on rank 1", "token 2 has expert 10", "0 to 9"});
  expect_refusal(with_experts(-2, 1), invalid, {"token 2 has expert -2"});
  expect_refusal(with_experts(4, 4), invalid, {"token 2 has expert 4 twice"});
  const auto with_batch = [](void (*change)(ww::moe_batch&)) {
    return [=](rig<>& mine, model& next) {
      ww::moe_batch tokens = mine.load(next);
      change(tokens);
      ww::dispatch(mine.stream, mine.view, tokens);
    };
  };
  expect_refusal(with_batch([](ww::moe_batch& tokens) { ++tokens.count; }), invalid, {"10 tokens", "max_tokens is 9"});
  expect_refusal(with_batch([](ww::moe_batch& tokens) { tokens.scales = nullptr; }), invalid, {"scales are null"});
  expect_refusal(
      [](rig<>& mine, model&) { ww::combine(mine.stream, mine.view, mine.view.results(), mine.view.results()); },
      invalid, {"combine on rank 1", "out overlaps results()"});
  expect_refusal(
      [](rig<>& mine, model&) { ww::combine(mine.stream, mine.view, ww::moe_route(mine.exchange), nullptr, nullptr); },
      invalid, {"no dispatch has filled the route"});
  expect_refusal([](rig<>& mine, model&) { ww::dispatch(mine.stream, mine.view, ww::moe_route(), nullptr); }, invalid,
                 {"the route is empty"});
}

WW_SCENARIO("a call out of sequence is refused", "[failure]", .ranks = {1}) {
  expect_refusal([](rig<>& mine, model&) { ww::dispatch_receive(mine.stream, mine.view); }, invalid,
                 {"must follow dispatch_send"});
  expect_refusal(
      [](rig<>& mine, model& next) {
        ww::dispatch_send(mine.stream, mine.view, mine.load(next));
        ww::combine(mine.stream, mine.view, mine.view.results(), mine.out.data());
      },
      invalid, {"takes only dispatch_receive"});
  expect_refusal(
      [](rig<>& mine, model&) {
        ww::combine_send(mine.stream, mine.view, mine.view.results());
        ww::dispatch_send(mine.stream, mine.view, {});
      },
      invalid, {"takes only combine_receive"});
  suite::with_world([](ww::world& alone) {
    const rig<> mine(alone, alone.all(), odd_sizes(moe_layout::by_rank));
    ww::combine(mine.stream, mine.view, mine.view.results(), mine.out.data());
    suite::attempt([&] { mine.stream.synchronize(); }).expect(invalid, {"no dispatch"});
  });
}

WW_SCENARIO("ranks that make different calls get a mismatch", "[failure]", .ranks = {2}) {
  expect_refusal([](rig<>& mine, model&) { ww::combine(mine.stream, mine.view, mine.view.results(), mine.out.data()); },
                 ww::status::mismatch, {"call 3 of", "rank 0", "rank 1"});
}

WW_SCENARIO("an overflow with no outcome fails the world", "[failure]", .ranks = {2}, .own_world = true) {
  ww::moe_options chosen = odd_sizes(moe_layout::by_expert);
  chosen.capacity = 17;
  rig<> mine(world, world.all(), chosen);
  const ww::moe_batch tokens = mine.load(mine.plan(1, routing::one_expert));
  suite::meet();
  ww::dispatch(mine.stream, mine.view, tokens);
  suite::attempt([&] { world.synchronize(mine.stream); }).expect(ww::status::overflow, {"18 rows", "capacity is 17"});
  suite::meet();
}

WW_SCENARIO("the outcome gets a failure that comes between the halves", "[failure]", .ranks = {1}, .own_world = true) {
  rig<> mine(world, world.all(), odd_sizes(moe_layout::packed));
  rig<> other(world, world.all(), odd_sizes(moe_layout::packed));
  const ww::buffer<ww::status> outcome(1);
  ww::moe_batch tokens = mine.load(mine.plan(1));
  tokens.outcome = outcome.data();
  ww::dispatch_send(mine.stream, mine.view, tokens);
  ww::dispatch_receive(mine.stream, other.view);
  ww::dispatch_receive(mine.stream, mine.view);
  suite::attempt([&] { world.synchronize(mine.stream); }).expect(invalid, {"must follow"});
  EXPECT_EQ(suite::download(outcome)[0], invalid);
}

WW_SCENARIO("a second caller is refused while the first waits", "[failure]", .ranks = {2}, .own_world = true) {
  rig<> mine(world, world.all(), odd_sizes(moe_layout::packed));
  const ww::buffer<ww::status> returned(2);
  const ww::stream second;
  suite::meet();
  if (world.rank() == 0) {
    ww::launch(mine.stream, {1}, dispatch_in_kernel, mine.view, ww::moe_batch{}, returned.data());
    ww::launch(second, {1}, dispatch_in_kernel, mine.view, ww::moe_batch{}, returned.data() + 1);
    suite::attempt([&] { second.synchronize(); }).expect(invalid, {"another call is running on this moe"});
    suite::attempt([&] { mine.stream.synchronize(); }).expect(invalid, {"another call"});
  }
  suite::meet();
}

}  // namespace mixtures

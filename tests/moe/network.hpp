// The bytes that cross between hosts.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "rig.hpp"
#include "support/catch.hpp"

namespace mixtures {

/// The least that a rank's dispatch and combine can send to other hosts, in all.
struct least_bytes {
  size_t dispatch = 0;
  size_t rows = 0;
  size_t sums = 0;  // a float for each element, where a host has several rows of a token

  least_bytes(const model& step, const std::vector<size_t>& hosts) {
    for (size_t source = 0; source < hosts.size(); ++source) {
      for (size_t token = 0; token < step.batches[source].count; ++token) {
        std::vector<size_t> on_host(hosts.size());
        for (size_t k = 0; k < step.top_k(); ++k) {
          if (step.has_row(source, token, k)) ++on_host[hosts[step.rank_of(source, token, k)]];
        }
        on_host[hosts[source]] = 0;
        for (const size_t count : on_host) {
          dispatch += count != 0 ? step.options.token_bytes + step.options.scale_bytes : 0;
          rows += count * step.options.hidden * sizeof(ww::bfloat16);
          sums += std::min<size_t>(count, 2) * step.options.hidden * sizeof(ww::bfloat16);
        }
      }
    }
  }
};

/// (all) What is wrong with the traffic between `hosts`, which number the ranks' hosts, if anything.
inline std::string traffic_flaw(ww::world& world, const ww::team& team, const std::vector<size_t>& hosts,
                                size_t max_tokens) {
  rig<> mine(world, team,
             {.experts = 32,
              .top_k = 8,
              .max_tokens = max_tokens,
              .token_bytes = 2048,
              .scale_bytes = 64,
              .hidden = 64,
              .layout = moe_layout::packed});
  const auto sent = [&] {
    const ww::statistics all = world.statistics();
    size_t bytes = 0;
    for (size_t peer = 0; peer < hosts.size(); ++peer) {
      if (hosts[peer] == hosts[static_cast<size_t>(world.rank())]) continue;
      bytes += all.peers[peer].network.bytes + all.peers[peer].direct.bytes;
    }
    return bytes;
  };
  const model step = mine.plan(suite::seed());
  const size_t at_first = sent();
  ww::dispatch(mine.stream, mine.view, mine.load(step));
  std::string flaw = mine.dispatch_flaw(step);
  const size_t between = sent();
  ww::combine(mine.stream, mine.view, mine.answer(step, true), mine.out.data());
  flaw += mine.combine_flaw(step);

  const auto totals = suite::upload(std::vector{between - at_first, sent() - between});
  ww::all_reduce(mine.stream, team, totals.data(), totals.data(), 2, ww::sum{});
  world.synchronize(mine.stream);
  const std::vector<size_t> got = suite::download(totals);
  const least_bytes least(step, hosts);
  size_t routing_bytes = 0;  // to each other host: a header, the counts, and 16 bytes for each choice
  for (const batch& each : step.batches) routing_bytes += (256 + (each.experts.size() * 16)) * std::ranges::max(hosts);
  if (got[0] < least.dispatch || got[0] > least.dispatch + routing_bytes) {
    flaw += suite::text("the dispatch sent %zu bytes, for tokens of %zu", got[0], least.dispatch);
  }
  const size_t wanted = max_tokens > 128 ? least.sums : least.rows;
  if (got[1] != wanted || least.sums == least.rows)
    flaw += suite::text("the combine sent %zu bytes, not %zu", got[1], wanted);
  return flaw;
}

inline void counting_direct_route(suite::setup& made, int /*rank*/) {
  made.options.direct = true;
  made.options.statistics = true;
}

WW_SCENARIO("a token crosses once to each host that wants it, and a large batch comes back summed", "[once]",
            .ranks = {5}, .adjust = counting_direct_route) {
  const ww::team team = team_on_hosts(world, {0, 1, 0, 1, 2});
  EXPECT_EQ(traffic_flaw(world, team, {0, 1, 0, 1, 2}, 20), "");
  EXPECT_EQ(traffic_flaw(world, team, {0, 1, 0, 1, 2}, 130), "");
}

// tests/collectives/hosts.sh starts its ranks in two network namespaces.
TEST_CASE("between two real hosts, only those bytes take the network", "[.hosts]") {
  ww::world world;
  std::vector<size_t> hosts;
  const auto& core = *ww::detail::owner_access::inside(world).core();
  hosts.reserve(static_cast<size_t>(world.size()));
  for (int peer = 0; peer < world.size(); ++peer) hosts.push_back(core.host_of(peer) == core.host_of(0) ? 0 : 1);
  REQUIRE(std::ranges::max(hosts) == 1);
  CHECK(traffic_flaw(world, world.all(), hosts, 20) == "");
  CHECK(traffic_flaw(world, world.all(), hosts, 130) == "");
}

}  // namespace mixtures

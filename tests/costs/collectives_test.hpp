// What collectives cost among mapped ranks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "costs/meter.hpp"
#include "support/catch.hpp"

namespace collectives_test {

using ww::operation;

enum class form : std::uint8_t { stream, block, grid };

struct call {
  operation what;
  float* in;
  float* out;
  std::size_t count;

  template <class Who>
  void make(const Who& who, const ww::team_view& team) const {
    switch (what) {
      case operation::all_reduce: ww::all_reduce(who, team, in, out, count, ww::sum{}); break;
      case operation::reduce_scatter: ww::reduce_scatter(who, team, in, out, count, ww::sum{}); break;
      case operation::all_gather: ww::all_gather(who, team, in, out, count); break;
      case operation::all_to_all: ww::all_to_all(who, team, in, out, count); break;
      case operation::gather: ww::gather(who, team, in, out, count, 1); break;
      case operation::scatter: ww::scatter(who, team, in, out, count, 1); break;
      default: ww::barrier(who, team);
    }
  }
};

inline WARPWEFT_KERNEL void in_block(ww::team_view team, call made) { made.make(ww::this_block(), team); }
inline WARPWEFT_KERNEL void in_grid(ww::team_view team, call made) { made.make(ww::this_grid(), team); }

/// The buffers lie in windows.
inline costs::rank_body calls(operation what, std::size_t count, form as) {
  return [=](ww::world& world, costs::meter& measure) {
    const auto in = world.allocate<float>(count * static_cast<std::size_t>(world.size()));
    const auto out = world.allocate<float>(in.size());
    const call made{what, in.data(), out.data(), count};
    measure([&](ww::stream& stream) {
      if (as == form::stream) return made.make(stream, world.all());
      ww::launch(stream, ww::grid{as == form::grid ? 2 : 1}, as == form::grid ? in_grid : in_block, world.all(), made);
    });
  };
}

}  // namespace collectives_test

TEST_CASE("a collective of 16 bytes on 8 ranks takes no fence, no host read and 2 barriers") {
  using namespace collectives_test;
  const operation what = GENERATE(operation::all_reduce, operation::all_gather, operation::reduce_scatter,
                                  operation::all_to_all, operation::gather, operation::scatter);
  const form as = GENERATE(form::stream, form::block);
  CAPTURE(to_string(what), as);
  costs::check_budget({.fences = 0, .host_reads = 0, .barriers = 2}, calls(what, 4, as), {.lanes = 8});
}

TEST_CASE("a barrier takes 1 fence, whatever the ranks") {
  using namespace collectives_test;
  const int ranks = GENERATE(2, 8, 9);  // the last is a tree of two levels
  const form as = GENERATE(form::stream, form::block);
  CAPTURE(ranks, as);
  costs::check_budget({.fences = 1, .host_reads = 0, .barriers = 12}, calls(operation::barrier, 1, as),
                      {.ranks = ranks, .lanes = 4});
}

TEST_CASE("a long all_reduce in windows takes 1 fence on a stream, and 2 in a kernel") {
  using namespace collectives_test;
  const form as = GENERATE(form::stream, form::block, form::grid);
  CAPTURE(as);
  costs::check_budget({.fences = as == form::stream ? 1 : 2, .host_reads = 0, .barriers = 20},
                      calls(operation::all_reduce, 1 << 17, as), {.lanes = 8});
}

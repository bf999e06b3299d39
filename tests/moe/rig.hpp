// One rank's `moe`, with the buffers for its calls, and the comparison of what they leave with the model.
#pragma once

#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "model.hpp"
#include "support/scenario.hpp"

namespace mixtures {

using ww::moe_layout;
using exchange_view = ww::moe_view<ww::bfloat16>;

inline constexpr ww::status invalid = ww::status::invalid_argument;
inline constexpr moe_layout layouts[] = {moe_layout::by_rank, moe_layout::by_expert, moe_layout::packed};

/// Ten experts do not divide among three or four ranks, and nothing else here is a multiple of 16 bytes.
inline ww::moe_options odd_sizes(moe_layout layout) {
  return {.experts = 10,
          .top_k = 3,
          .max_tokens = 9,
          .token_bytes = 37,
          .scale_bytes = 6,
          .hidden = 13,
          .layout = layout,
          .alignment = 4};
}

/// Rows that take the 16-byte paths, and more than one round of them.
inline ww::moe_options even_sizes(moe_layout layout) {
  return {.experts = 12,
          .top_k = 5,
          .max_tokens = 6,
          .token_bytes = 816,
          .scale_bytes = 32,
          .hidden = 296,
          .layout = layout};
}

/// (all) A team of the whole world, whose ranks pretend to be on these hosts.
inline ww::team team_on_hosts(ww::world& world, std::vector<int> hosts) {
  hosts.resize(static_cast<size_t>(world.size()));
  return ww::detail::make_team(ww::detail::owner_access::inside(world).core(), {}, "team_on_hosts",
                               {.hosts = hosts, .scratch_bytes = 1200 << 10});
}

template <class T>
void overwrite(T* to, const std::vector<T>& values) {
  suite::copy_bytes(to, values.data(), values.size() * sizeof(T));
}

template <class R = ww::bfloat16>
class rig {
 public:
  /// (all)
  rig(ww::world& world, const ww::team& team, const ww::moe_options& chosen)
      : options(chosen),
        exchange(team, chosen),
        view(exchange.view()),
        world_(world),
        rank_(static_cast<size_t>(team.rank())),
        ranks_(static_cast<size_t>(team.size())) {}

  [[nodiscard]] model plan(size_t seed, routing how = routing::ragged) const { return {options, ranks_, seed, how}; }

  /// Puts this rank's part of `step` in the buffers, which are always the same.
  ww::moe_batch load(const model& step) {
    const batch& mine = step.batches[rank_];
    overwrite(tokens_.data(), mine.tokens);
    overwrite(scales_.data(), mine.scales);
    overwrite(experts_.data(), mine.experts);
    overwrite(weights_.data(), mine.weights);
    return {tokens_.data(), scales_.data(), experts_.data(), weights_.data(), mine.count};
  }

  /// Writes the experts' answers to `results()` or to a plain buffer, with NaN in the unused rows, and fills `out`.
  R* answer(const model& step, bool in_place) {
    std::vector<R> values(plain_.size(), static_cast<R>(__builtin_nanf("")));
    for (const row& each : step.received(rank_, exchange.rows()).rows) {
      for (size_t at = 0; at < options.hidden; ++at) {
        values[(each.index * options.hidden) + at] = static_cast<R>(step.answer(each.source, each.token, each.k, at));
      }
    }
    R* results = in_place ? exchange.results() : plain_.data();
    overwrite(results, values);
    overwrite(out.data(), std::vector<R>(out.size(), static_cast<R>(untouched)));
    return results;
  }

  /// Waits for the stream, and says what is wrong with `received()`, if anything.
  [[nodiscard]] std::string dispatch_flaw(const model& step) const {
    world_.synchronize(stream);
    const ww::moe_received got = exchange.received();
    const model::delivery wanted = step.received(rank_, exchange.rows());
    if (suite::download(got.counts, wanted.counts.size()) != wanted.counts) return "the counts";
    if (suite::download(got.offsets, wanted.offsets.size()) != wanted.offsets) return "the offsets";
    if (std::cmp_not_equal(suite::download(got.needed, 1)[0], wanted.needed)) return "the rows needed";
    const size_t width = step.by_rank() ? step.top_k() : 1;
    const auto tokens = suite::download(got.tokens, all_rows() * options.token_bytes);
    const auto scales = suite::download(got.scales, all_rows() * options.scale_bytes);
    const auto weights = suite::download(got.weights, all_rows() * width);
    std::vector<std::int32_t> experts(weights.size(), -1);
    for (const row& each : wanted.rows) {
      const batch& from = step.batches[each.source];
      const size_t bytes = options.token_bytes;
      if (std::memcmp(&tokens[each.index * bytes], &from.tokens[each.token * bytes], bytes) != 0) {
        return suite::text("the token in row %zu", each.index);
      }
      for (size_t at = 0; at < options.scale_bytes; ++at) {
        if (scales[scale_at(each.index, at)] != std::byte{from.scales[(each.token * options.scale_bytes) + at]}) {
          return suite::text("the scales in row %zu", each.index);
        }
      }
      for (size_t column = 0; column < width; ++column) {
        const size_t k = step.by_rank() ? column : each.k;
        const size_t at = (each.token * step.top_k()) + k;
        if (weights[(each.index * width) + column] != from.weights[at])
          return suite::text("row %zu's weights", each.index);
        if (step.rank_of(each.source, each.token, k) != rank_) continue;
        experts[(each.index * width) + column] = from.experts[at] % exchange.local_experts();
      }
    }
    std::vector<std::int32_t> expert_counts(static_cast<size_t>(exchange.local_experts()));
    for (const std::int32_t local : experts) {
      if (local >= 0) ++expert_counts[static_cast<size_t>(local)];
    }
    if (suite::download(got.expert_counts, expert_counts.size()) != expert_counts) return "the experts' counts";
    return suite::download(got.experts, experts.size()) == experts ? "" : "the experts";
  }

  /// The same for `out`, to the last bit.
  [[nodiscard]] std::string combine_flaw(const model& step, bool weighted = true) const {
    world_.synchronize(stream);
    const std::vector<R> got = suite::download(out);
    const std::vector<size_t> summing = sums_on_hosts() ? hosts() : std::vector<size_t>(ranks_);
    for (size_t at = 0; at < got.size(); ++at) {
      const size_t token = at / options.hidden;
      const R wanted = token < step.batches[rank_].count
                           ? step.template combined<R>(rank_, token, at % options.hidden, summing, weighted)
                           : static_cast<R>(untouched);
      if (got[at] == wanted) continue;
      return suite::text("element %zu of token %zu is %a, not %a", at % options.hidden, token,
                         static_cast<double>(static_cast<float>(got[at])),
                         static_cast<double>(static_cast<float>(wanted)));
    }
    return "";
  }

  /// (all) A dispatch and a combine on the stream.
  [[nodiscard]] std::string layer_flaw(const model& step, bool in_place = true) {
    ww::dispatch(stream, view, load(step));
    const std::string flaw = dispatch_flaw(step);
    ww::combine(stream, view, answer(step, in_place), out.data());
    return flaw + combine_flaw(step);
  }

  [[nodiscard]] bool sums_on_hosts() const { return ww::detail::access::handle(view).sizes.host_sum; }

  /// A number for each rank, which ranks that map each other share.
  [[nodiscard]] std::vector<size_t> hosts() const {
    std::vector<size_t> numbers;
    for (const auto& each : suite::download(ww::detail::access::handle(view).sources, ranks_))
      numbers.push_back(each.host);
    return numbers;
  }

  [[nodiscard]] size_t all_rows() const {
    return exchange.rows() *
           (options.layout == moe_layout::by_expert ? static_cast<size_t>(exchange.local_experts()) : 1);
  }

  ww::moe_options options;
  ww::moe<R> exchange;
  ww::moe_view<R> view;
  ww::buffer<R> out{options.max_tokens * options.hidden};
  ww::stream stream;

 private:
  static constexpr float untouched = 77;

  [[nodiscard]] size_t scale_at(size_t index, size_t byte) const {
    if (!options.column_major_scales) return (index * options.scale_bytes) + byte;
    const size_t rows = exchange.rows();
    return (index / rows * rows * options.scale_bytes) + (((byte / 4 * rows) + (index % rows)) * 4) + (byte % 4);
  }

  ww::world& world_;
  size_t rank_;
  size_t ranks_;
  ww::buffer<std::uint8_t> tokens_{options.max_tokens * options.token_bytes};
  ww::buffer<std::uint8_t> scales_{options.max_tokens * options.scale_bytes};
  ww::buffer<std::int32_t> experts_{options.max_tokens * static_cast<size_t>(options.top_k)};
  ww::buffer<float> weights_{experts_.size()};
  ww::buffer<R> plain_{all_rows() * options.hidden};
};

}  // namespace mixtures

// What every rank dispatches in a step, and what must come of it, worked out serially from the manual.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <warpweft/moe.hpp>

namespace ww = warpweft;

namespace mixtures {

using std::size_t;

inline std::uint32_t noise(size_t one, size_t other, size_t third) {
  std::uint64_t bits = ((((one * 0x9e3779b97f4a7c15U) + other) * 0xbf58476d1ce4e5b9U) + third) * 0x94d049bb133111ebU;
  bits = (bits ^ bits >> 31U) * 0x9e3779b97f4a7c15U;
  return static_cast<std::uint32_t>(bits >> 32U);
}

/// Between -2 and 2, with every digit in use, so that the order of a sum shows in its bits.
inline float real(std::uint32_t bits) { return (static_cast<float>(bits >> 8U) * 0x1p-22F) - 2; }

enum class routing : std::uint8_t {
  full,        // every rank has `max_tokens`, each with `top_k` experts
  ragged,      // counts differ, one rank has none, and some choices and tokens are -1
  one_expert,  // every token chooses the last expert, and no other
};

struct batch {
  size_t count = 0;
  std::vector<std::uint8_t> tokens;
  std::vector<std::uint8_t> scales;
  std::vector<std::int32_t> experts;
  std::vector<float> weights;
};

/// A received row.
struct row {
  size_t index;
  size_t source;
  size_t token;
  size_t k;  // the choice; in `by_rank`, the first on this rank
};

class model {
 public:
  model(const ww::moe_options& chosen, size_t ranks, size_t seed, routing how) : options(chosen), seed_(seed) {
    for (size_t rank = 0; rank < ranks; ++rank) batches.push_back(make_batch(ranks, rank, how));
  }

  /// Other tokens with the same routing.
  void change_data(size_t seed) {
    seed_ = seed;
    for (size_t rank = 0; rank < batches.size(); ++rank) fill(batches[rank], rank);
  }

  [[nodiscard]] size_t top_k() const { return static_cast<size_t>(options.top_k); }
  [[nodiscard]] bool by_rank() const { return options.layout == ww::moe_layout::by_rank; }
  [[nodiscard]] size_t local_experts() const {
    return (static_cast<size_t>(options.experts) + batches.size() - 1) / batches.size();
  }

  /// The rank of a choice, or the number of ranks for none.
  [[nodiscard]] size_t rank_of(size_t source, size_t token, size_t k) const {
    const std::int32_t expert = batches[source].experts[(token * top_k()) + k];
    return expert < 0 ? batches.size() : static_cast<size_t>(expert) / local_experts();
  }

  [[nodiscard]] bool has_row(size_t source, size_t token, size_t k) const {
    for (size_t earlier = 0; earlier < k && by_rank(); ++earlier) {
      if (rank_of(source, token, earlier) == rank_of(source, token, k)) return false;
    }
    return rank_of(source, token, k) != batches.size();
  }

  struct delivery {
    std::vector<row> rows;
    std::vector<std::int32_t> counts;
    std::vector<std::int32_t> offsets;
    size_t needed = 0;
  };

  [[nodiscard]] delivery received(size_t rank, size_t capacity) const {
    const bool by_expert = options.layout == ww::moe_layout::by_expert;
    const size_t alignment = options.layout == ww::moe_layout::packed ? options.alignment : 1;
    delivery made;
    size_t start = 0;
    for (size_t local = 0; local < (by_rank() ? 1 : local_experts()); ++local) {
      size_t next = start;
      for (size_t source = 0; source < batches.size(); ++source) {
        for (size_t at = 0; at < batches[source].experts.size(); ++at) {
          const size_t token = at / top_k();
          if (rank_of(source, token, at % top_k()) != rank || !has_row(source, token, at % top_k())) continue;
          if (!by_rank() && static_cast<size_t>(batches[source].experts[at]) % local_experts() != local) continue;
          made.rows.push_back({next++, source, token, at % top_k()});
        }
      }
      made.counts.push_back(static_cast<std::int32_t>(next - start));
      made.offsets.push_back(static_cast<std::int32_t>(start));
      const size_t padded = (next + alignment - 1) / alignment * alignment;
      made.needed = std::max(made.needed, by_expert ? next - start : padded);
      start = by_expert ? start + capacity : padded;
    }
    made.offsets.push_back(static_cast<std::int32_t>(start));
    return made;
  }

  /// What the expert of a choice answers, before it is rounded.
  [[nodiscard]] float answer(size_t source, size_t token, size_t k, size_t at) const {
    return real(noise((seed_ * 64) + source, (token * top_k()) + k, at + 7777));
  }

  /// An element of a token's sum. Ranks with the same number in `hosts` sum first, unless it is the source's.
  template <class R>
  [[nodiscard]] R combined(size_t source, size_t token, size_t at, const std::vector<size_t>& hosts,
                           bool weighted) const {
    const auto product = [&](size_t k) {
      const float weight = weighted && !by_rank() ? batches[source].weights[(token * top_k()) + k] : 1;
      const volatile float rounded = weight * static_cast<float>(static_cast<R>(answer(source, token, k, at)));
      return rounded;
    };
    std::vector<bool> done(top_k());
    float total = 0;
    for (size_t k = 0; k < top_k(); ++k) {
      if (done[k] || !has_row(source, token, k)) continue;
      float part = product(k);
      const size_t host = hosts[rank_of(source, token, k)];
      for (size_t later = k + 1; later < top_k() && host != hosts[source]; ++later) {
        if (!has_row(source, token, later) || hosts[rank_of(source, token, later)] != host) continue;
        part += product(later);
        done[later] = true;
      }
      total += part;
    }
    return static_cast<R>(total);
  }

  ww::moe_options options;
  std::vector<batch> batches;  // by rank

 private:
  void fill(batch& made, size_t rank) const {
    made.tokens.resize(made.count * options.token_bytes);
    made.scales.resize(made.count * options.scale_bytes);
    for (size_t at = 0; at < made.tokens.size(); ++at)
      made.tokens[at] = static_cast<std::uint8_t>(noise(seed_, rank, at));
    for (size_t at = 0; at < made.scales.size(); ++at)
      made.scales[at] = static_cast<std::uint8_t>(noise(seed_, ~rank, at));
  }

  [[nodiscard]] batch make_batch(size_t ranks, size_t rank, routing how) const {
    batch made;
    made.count = options.max_tokens;
    if (how == routing::ragged) {
      made.count =
          ranks > 1 && rank == seed_ % ranks ? 0 : made.count - (noise(seed_, rank, 1) % (1 + (made.count / 2)));
    }
    fill(made, rank);
    for (size_t at = 0; at < made.count * top_k(); ++at) {
      const auto earlier = made.experts.end() - static_cast<std::ptrdiff_t>(at % top_k());
      auto expert = static_cast<std::int32_t>(noise(seed_ + 99, rank, at) % static_cast<unsigned>(options.experts));
      while (std::find(earlier, made.experts.end(), expert) != made.experts.end())
        expert = (expert + 1) % options.experts;
      if (how == routing::ragged && (noise(seed_, rank, at) % 5 == 0 || at / top_k() % 7 == 2)) expert = -1;
      if (how == routing::one_expert) expert = at % top_k() == at / top_k() % top_k() ? options.experts - 1 : -1;
      made.experts.push_back(expert);
      made.weights.push_back(real(noise(seed_ + 5, rank, at)));
    }
    return made;
  }

  size_t seed_;
};

}  // namespace mixtures

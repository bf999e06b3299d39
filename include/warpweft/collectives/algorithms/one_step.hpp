// A short collective in one step: each rank posts packets to those that need its data, and then polls its own inbox.
// `call/dispatch.hpp` calls `one_step::run`, and `packet_inbox::post` in `transport/packets.hpp` makes the stores.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/call/request.hpp>
#include <warpweft/collectives/transport/packets.hpp>
#include <warpweft/collectives/transport/words.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// The pairs that one lane posts and collects. A pair's index depends only on which word of the buffer it holds, so
/// each rank may divide the pairs among its lanes differently.
struct pair_range {
  std::uint32_t first;
  std::uint32_t end;
  std::uint32_t step;

  /// The opening and `words` of data, shared among all the lanes.
  WARPWEFT_DEVICE static pair_range spread(const call_lanes& lanes, std::uint32_t words) {
    return {(lanes.block * lanes.width) + lanes.lane, opening_pairs + words, lanes.blocks * lanes.width};
  }
};

/// Each lane reads a word of the input before it writes the same word of the output, so in place is safe.
template <operation What, class Reduction>
class one_step {
  static constexpr bool scatters = input_per_rank(What);
  static constexpr bool from_root = What == operation::broadcast || What == operation::scatter;
  static constexpr bool to_root = What == operation::reduce || What == operation::gather;

 public:
  /// Starts to load the lane's first words, which are then in flight together with the claim of the channel.
  WARPWEFT_DEVICE WARPWEFT_INLINE one_step(const request& asked, const Reduction& reduction, int rank, int ranks,
                                           const pair_range& mine)
      : asked_(asked), reduction_(reduction), mine_(mine), sends_(!from_root || rank == asked.root) {
    load(mine.first, ranks);
  }

  /// Returns false if the world has failed.
  WARPWEFT_DEVICE WARPWEFT_INLINE bool run(call_state& call, const call_lanes& lanes) {
    const packet_inbox box(call);
    box.clear_before_wrap(lanes);
    const std::uint32_t root = 1U << asked_.root;
    const std::uint32_t receivers = to_root                        ? root
                                    : What == operation::broadcast ? box.everyone() - root
                                                                   : box.everyone();
    WARPWEFT_NO_UNROLL
    for (std::uint32_t index = mine_.first; index < mine_.end; index += mine_.step) {
      if (index < opening_pairs) {
        box.post_opening(index);
      } else if (sends_) {
        box.post(index, receivers, [&](int peer) WARPWEFT_INLINE_LAMBDA { return words_.of[scatters ? peer : 0]; });
      }
      load(index + mine_.step, box.ranks());
    }

    const std::uint32_t end = (receivers >> call.rank & 1U) != 0 ? mine_.end : opening_pairs;
    WARPWEFT_NO_UNROLL
    for (std::uint32_t index = mine_.first; index < end; index += mine_.step) {
      const bool opens = index < opening_pairs;
      rank_words got;
      if (!box.collect(index, from_root && !opens ? root : box.everyone(), got, index == 0)) {
        return false;
      }
      if (!opens) keep(index - opening_pairs, got, box.ranks());
    }
    return true;
  }

 private:
  [[nodiscard]] WARPWEFT_DEVICE std::uint32_t row_bytes() const { return static_cast<std::uint32_t>(asked_.bytes()); }

  [[nodiscard]] WARPWEFT_DEVICE word_rows rows(int ranks) const {
    return {row_bytes(), row_bytes() * static_cast<unsigned>(ranks)};
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE void load(std::uint32_t index, int ranks) {
    if (index < opening_pairs || index >= mine_.end || !sends_) return;
    if constexpr (scatters) {
      rows(ranks).load(asked_.in, index - opening_pairs, words_);
    } else {
      words_.of[0] = load_word(asked_.in, index - opening_pairs, row_bytes());
    }
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE void keep(std::uint32_t word, const rank_words& got, int ranks) const {
    const std::uint32_t row = row_bytes();
    if constexpr (Reduction::reduces) {
      store_word(asked_.out, word, row, reduction_.reduce_words(got.of, ranks, word_length(word, row)));
    } else if constexpr (from_root) {
      std::uint64_t only = 0;  // the other ranks' words are 0
      WARPWEFT_UNROLL
      for (const std::uint64_t each : got.of) only |= each;
      store_word(asked_.out, word, row, only);
    } else {
      rows(ranks).store(asked_.out, word, got);
    }
  }

  const request& asked_;
  const Reduction& reduction_;
  pair_range mine_;
  bool sends_;
  rank_words words_{};
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

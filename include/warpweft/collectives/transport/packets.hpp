// Sends and awaits packets between mapped ranks, with no fence, signal or credit. `packet_inbox::post` makes the stores
// to a peer, and `packet_inbox::collect` polls for the peers' stores.
//
// Packets travel in pairs, each of which holds 8 bytes of data: see `topology/workspace.hpp`.
//
// Every call starts with an opening: two pairs from each rank to each other, which hold its signature. No rank ends a
// call before it has every opening. So no rank is more than one call ahead of another, and two inboxes, used by turns,
// are enough. `tests/model/packets.pml` models this.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/call/call_state.hpp>
#include <warpweft/collectives/transport/words.hpp>
#include <warpweft/platform/vectors.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

inline constexpr std::uint32_t opening_pairs = 2;

/// One call's view of every rank's inbox. A sender's pairs in it are numbered from 0.
class packet_inbox {
 public:
  WARPWEFT_DEVICE WARPWEFT_INLINE explicit packet_inbox(call_state& call)
      : call_(call),
        flag_(call.number | flag_bit),
        start_(call.number % 2 * call.layout.inbox_bytes(call.ranks)),
        ranks_(call.ranks) {}

  [[nodiscard]] WARPWEFT_DEVICE int ranks() const { return ranks_; }
  [[nodiscard]] WARPWEFT_DEVICE std::uint32_t everyone() const { return (1U << ranks_) - 1; }

  /// Gives each rank in `receivers` the eight bytes `word_for(rank)` as its pair `index` from this rank.
  /// It stores straight to their memory, and returns without waiting.
  template <class Word>
  WARPWEFT_DEVICE WARPWEFT_INLINE void post(std::uint32_t index, std::uint32_t receivers, const Word& word_for) const {
    const std::uint32_t offset = offset_of(index, call_.rank);
    WARPWEFT_UNROLL
    for (int peer = 0; peer < max_group; ++peer) {
      if (receivers >> peer == 0 && platform::lanes_are_threads) break;
      if ((receivers >> peer & 1U) == 0) continue;
      const std::uint64_t word = word_for(peer);
      platform::store_pair(words_at(peer, offset), packet(word), packet(word >> 32U));
    }
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE void post_opening(std::uint32_t index) const {
    post(index, everyone(), [&](int peer) WARPWEFT_INLINE_LAMBDA { return opening(call_, index, call_.sends, peer); });
  }

  /// Waits for pair `index` from each rank in `senders`, with all their loads in flight at once. An opening pair must
  /// also agree with this rank's. Returns false if the world has failed.
  WARPWEFT_DEVICE WARPWEFT_INLINE bool collect(std::uint32_t index, std::uint32_t senders, rank_words& words,
                                               bool reports = false) const {
    const std::uint64_t* first = words_at(call_.rank, offset_of(index, 0));
    packet_wait wait;
    for (;;) {
      packet_pair got[max_group];
      WARPWEFT_UNROLL
      for (int peer = 0; peer < max_group; ++peer) {
        got[peer] = {packet(0), packet(0)};
        if ((senders >> peer & 1U) != 0) got[peer] = platform::load_pair(first + (std::ptrdiff_t{peer} * tile_words));
      }
      std::uint32_t missing = 0;
      WARPWEFT_UNROLL
      for (int peer = 0; peer < max_group; ++peer) {
        if (!has_arrived(got[peer], flag_)) missing |= 1U << peer;
        words.of[peer] = payload(got[peer]);
      }
      if (missing == 0 && index < opening_pairs) {
        WARPWEFT_UNROLL
        for (int peer = 0; peer < max_group; ++peer) {
          if (peer < ranks_ && words.of[peer] != opening(call_, index, call_.receives, peer)) missing |= 1U << peer;
        }
      }
      if (missing == 0) [[likely]] {
        return true;
      }
      if (!wait.should_retry(call_, missing, reports)) return false;
    }
  }

  /// The first lanes each collect a pair of every rank's opening.
  WARPWEFT_DEVICE WARPWEFT_INLINE bool collect_openings(const call_lanes& lanes, bool reports) const {
    WARPWEFT_NO_UNROLL
    for (std::uint32_t index = lanes.lane; index < opening_pairs; index += lanes.width) {
      rank_words got;
      if (!collect(index, everyone(), got, reports && index == 0)) return false;
    }
    return true;
  }

  /// After `collect` has seen `peer`'s pair `index`: makes visible what that rank released before it posted the pair.
  WARPWEFT_DEVICE WARPWEFT_INLINE void acquire(std::uint32_t index, int peer) const {
    (void)platform::load_acquire<scope::system>(words_at(call_.rank, offset_of(index, peer)));
  }

  /// A single packet as a counter of steps. The caller releases first.
  WARPWEFT_DEVICE WARPWEFT_INLINE void post_step(std::uint32_t index, int peer, std::uint32_t step) const {
    platform::store<scope::system>(words_at(peer, offset_of(index, call_.rank)), packet(step));
  }

  /// Waits until `peer` has posted `step` or a later one. What it released before is then visible to the caller.
  WARPWEFT_DEVICE WARPWEFT_INLINE bool await_step(std::uint32_t index, int peer, std::uint32_t step) const {
    const std::uint64_t* word = words_at(call_.rank, offset_of(index, peer));
    packet_wait wait;
    for (;;) {
      const std::uint64_t seen = platform::poll<scope::system>(word);
      if (seen >> 32U == flag_ && static_cast<std::uint32_t>(seen) >= step) break;
      if (!wait.should_retry(call_, 1U << peer, false)) return false;
    }
    platform::acquire_polled<scope::system>();  // pairs with the release before `post_step`
    return true;
  }

  /// Flags repeat after 2^31 calls. So each of the last two calls before that clears the inbox that it does not use.
  /// No peer writes there until it has this rank's opening, which the first block posts afterwards.
  WARPWEFT_DEVICE WARPWEFT_INLINE void clear_before_wrap(const call_lanes& lanes) const {
    if ((flag_ | 1U) != ~0U || lanes.block != 0) [[likely]] {
      return;
    }
    const std::uint32_t bytes = call_.layout.inbox_bytes(ranks_);
    WARPWEFT_NO_UNROLL
    for (std::uint32_t at = lanes.lane * pair_bytes; at < bytes; at += lanes.width * pair_bytes) {
      platform::store_pair(words_at(call_.rank, bytes - start_ + at), 0, 0);
    }
    lanes.sync();
    // Pairs with the peers' poll of the opening, so the zeros precede their next packets.
    platform::release<scope::system>();
  }

 private:
  static constexpr std::uint32_t flag_bit = 1U << 31U;  // so that no flag matches cleared memory
  static constexpr std::uint32_t pair_bytes = sizeof(packet_pair);
  static constexpr std::uint32_t tile_bytes = tile_pairs * pair_bytes;
  static constexpr std::ptrdiff_t tile_words = tile_bytes / sizeof(std::uint64_t);
  static constexpr unsigned sends_shift = 56;  // past the signature's form
  static_assert(signature::names_shift + signature::names_bits <= sends_shift);

  /// One lane's wait.
  class packet_wait {
   public:
    /// After a poll at which the ranks in `missing` had not come. Only one lane of a call `reports`.
    WARPWEFT_DEVICE WARPWEFT_INLINE bool should_retry(call_state& call, std::uint32_t missing, bool reports) {
      constexpr std::uint32_t check_interval = 32;
      const bool in_time = wait_.should_retry(call.world, awaiting::peer, call.world.within, -1);
      if (in_time && ++polls_ % check_interval != 0 && !(reports && call.observed)) [[likely]] {
        return true;
      }
      return check_stalled_wait(call, missing, reports, in_time);
    }

   private:
    spin_wait wait_;
    std::uint32_t polls_ = 0;
  };

  /// Pair `index` of an opening. A `send` that has not been received is a disagreement too, so the second pair also
  /// holds the count of sends between the two ranks.
  WARPWEFT_DEVICE WARPWEFT_INLINE static std::uint64_t opening(const call_state& call, std::uint32_t index,
                                                               const rank_counts& counts, int peer) {
    return index == 0 ? call.called.agreed.bytes : call.called.agreed.form | counts.of(peer) << sends_shift;
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE static bool has_arrived(const packet_pair& pair, std::uint32_t flag) {
    return ((static_cast<std::uint32_t>(pair.first >> 32U) ^ flag) |
            (static_cast<std::uint32_t>(pair.second >> 32U) ^ flag)) == 0;
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE static std::uint64_t payload(const packet_pair& pair) {
    return low_bits(pair.first, 32) | pair.second << 32U;
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE std::uint64_t packet(std::uint64_t data) const {
    return std::uint64_t{flag_} << 32U | low_bits(data, 32);
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t offset_of(std::uint32_t index, int sender) const {
    const std::uint32_t tile = (index / tile_pairs * static_cast<unsigned>(ranks_)) + static_cast<unsigned>(sender);
    return start_ + (tile * tile_bytes) + (index % tile_pairs * pair_bytes);
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE std::uint64_t* words_at(int rank, std::uint32_t offset) const {
    return reinterpret_cast<std::uint64_t*>(call_.workspaces.of[rank] + offset);
  }

  /// The slow path of a wait. Any lane that stalls compares the openings, because in lock step it may be holding up the
  /// lanes whose job that is.
  WARPWEFT_DEVICE WARPWEFT_COLD static bool check_stalled_wait(call_state& call, std::uint32_t missing, bool reports,
                                                               bool in_time) {
    const packet_inbox box(call);
    int late = 0;
    WARPWEFT_NO_UNROLL
    for (int peer = call.ranks; peer-- != 0;) {
      if ((missing >> peer & 1U) != 0) late = peer;
      const std::uint64_t* words = box.words_at(call.rank, box.offset_of(0, peer));
      const packet_pair bytes = platform::load_pair(words);
      const packet_pair form = platform::load_pair(words + 2);
      if (!has_arrived(bytes, box.flag_) || !has_arrived(form, box.flag_)) continue;
      call_info theirs{{payload(bytes), low_bits(payload(form), sends_shift)}};
      if (payload(form) >> sends_shift != call.receives.of(peer)) {
        theirs = {{0, static_cast<std::uint64_t>(operation::send)}, call.rank};
      }
      if (theirs.same_as(call.called)) continue;
      fail_on_mismatch(call.world, call.called, call.members[peer].world_rank, theirs);
      return false;
    }
    late = call.members[late].world_rank;
    if (!in_time) {
      fail_on_timeout(call.world, call.called, late);
      return false;
    }
    if (!reports) return true;
    if (call.observed) call.trace_event = record_poll(call.world, call.world.within, late, call.trace_event);
    const std::uint64_t now = platform::clock();
    if (call.stalled_since == 0) call.stalled_since = now;
    call.report = report_wait(call.world, call.watch, call.called, {late}, now - call.stalled_since, call.report);
    return true;
  }

  call_state& call_;
  std::uint32_t flag_;
  std::uint32_t start_;  // of this call's inbox, in a workspace
  int ranks_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

// Finds ranks that disagree with no message in flight to show it, such as two in `recv`, by comparing notes.
//
// A channel of a team runs one call at a time, so ranks that wait for each other in a circle will never go on. A block
// whose wait has grown long completes its traffic, posts a note, and from time to time reads that of the rank that it
// waits for. If that rank is in another call, the block posts a new token. Otherwise it copies a greater token, if it
// is still waiting after it has read it. So whoever holds a token is stuck for as long as its author is, and an author
// that reads its own has proof. This is the method of Mitchell and Merritt. A rank that is only late has no note, and
// ends every chain that leads to it.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/duty.hpp>
#include <warpweft/device/atomic.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// A block has done its part of a call that others may still be in. Any of them that waits then speaks for its stripes.
WARPWEFT_GLUE void leave_call(const team_handle& team, crew share) {
  std::uint32_t* idle = team.plan->channels[team.world.channel_index()].idle_stripes;
  once(this_block(), [&] {
    const std::uint32_t all = crew::all_stripes;
    if ((local_fetch_add(idle, share.stripes()) | share.stripes()) == all) local_fetch_add(idle, 0U - all);
  });
}

/// What one block's leader posts and reads in one wait.
class notes {
 public:
  /// The wait is for what `from.peer` sends on `stripe`. With `may_send`, it also ends when the block can send to its
  /// call's `to`, so the note promises that rank nothing.
  WARPWEFT_DEVICE notes(const duty& job, const port& from, std::uint32_t stripe, bool may_send)
      : job_(job), peer_(from.peer), stripe_(stripe), may_send_(may_send), due_(job.plan().long_wait) {}

  [[nodiscard]] WARPWEFT_DEVICE bool due(std::uint64_t waited) const { return waited >= due_; }

  /// The first half of a look. The caller then makes sure that it is still waiting.
  WARPWEFT_RARE void read(std::uint64_t waited) {
    heard_ = {};
    const std::uint64_t waiting = load(peer_, waiting_blocks());
    WARPWEFT_NO_UNROLL
    for (std::uint32_t block = 0; block < max_stripes; ++block) {
      if ((waiting >> block & 1U) == 0) continue;
      const std::uint64_t token = load(peer_, word(block, token_word));  // first, so that the rest is no older
      const std::uint64_t parties = load(peer_, word(block, parties_word));
      const int to = party(parties, to_shift);
      if ((parties >> stripe_ & 1U) == 0 || ((token & 1U) != 0 && to == job_.team().rank)) continue;
      if (heard_.posted && token >> 1U <= heard_.token) continue;
      const signature agreed{load(peer_, word(block, bytes_word)), load(peer_, word(block, form_word))};
      heard_ = {true, token >> 1U, {agreed, to, party(parties, from_shift)}};
    }
    // A token moves one rank at each look. So looks are frequent behind a waiter, and thin out slowly enough for a
    // token to get round the whole team between two renewals.
    const std::uint64_t unit = job_.plan().long_wait;
    const std::uint64_t slack = waited / (32 + static_cast<unsigned>(job_.team().size));
    due_ = waited + (heard_.posted ? unit / 8 : unit) + (slack < 4 * unit ? slack : 4 * unit);
  }

  /// The second half. Returns the world's failure, if it has one now.
  WARPWEFT_RARE status compare(std::uint64_t waited) {
    if (outcome_ != status::ok) return outcome_;
    const bool differs = heard_.posted && !heard_.called.same_as(job_.called());
    if (differs && issued_ != 0 && heard_.token == issued_) {
      outcome_ = fail_on_mismatch(job_.world(), job_.called(), peer_, heard_.called, ", and neither call can end");
      return outcome_;
    }
    std::uint64_t& greatest = job_.channel().lanes[job_.share().block].greatest_token;
    if (greatest < heard_.token) greatest = heard_.token;
    std::uint64_t token = token_ < heard_.token ? heard_.token : token_;
    // A token whose author has gone on can outrank this one, so it is renewed: seldom, since each must get all round.
    if (differs && (issued_ == 0 || waited > 4 * issued_at_)) {
      const std::uint64_t author = (static_cast<std::uint64_t>(job_.team().rank) * max_stripes) + job_.share().block;
      token = issued_ = greatest = ((greatest >> author_bits) + 1) << author_bits | author;
      issued_at_ = waited;
    }
    post(token);
    return outcome_;
  }

  /// The wait has ended.
  WARPWEFT_GLUE status withdraw() {
    if (stripes_ != 0) add(job_.world().rank(), waiting_blocks(), 0 - own_bit());
    return outcome_;
  }

 private:
  // A channel has a word with a bit for each block that has a note, and then these for each block.
  static constexpr std::uint32_t bytes_word = 0;
  static constexpr std::uint32_t form_word = 1;
  static constexpr std::uint32_t parties_word = 2;  // the stripes that it speaks for, and its call's `to` and `from`
  static constexpr std::uint32_t token_word = 3;    // twice the token or 0, plus `may_send`
  static_assert(words_per_note == token_word + 1);

  static constexpr unsigned to_shift = max_stripes;
  static constexpr unsigned from_shift = to_shift + member_bits + 1;
  static constexpr unsigned author_bits = member_bits + 4;
  static_assert(max_stripes <= 1U << (author_bits - member_bits));

  struct peer_note {
    bool posted = false;
    std::uint64_t token = 0;
    intent called;
  };

  WARPWEFT_DEVICE static int party(std::uint64_t parties, unsigned shift) {
    return static_cast<int>(field(parties, shift, member_bits + 1)) - 1;
  }

  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t own_bit() const { return std::uint64_t{1} << job_.share().block; }
  [[nodiscard]] WARPWEFT_DEVICE std::size_t waiting_blocks() const {
    return static_cast<std::size_t>(job_.world().channel_index()) * note_words_per_channel;
  }
  [[nodiscard]] WARPWEFT_DEVICE std::size_t word(std::uint32_t block, std::uint32_t which) const {
    return waiting_blocks() + 1 + (std::size_t{block} * words_per_note) + which;
  }

  /// Promises that nothing is on its way on the block's stripes, and that nothing will be sent until the wait ends.
  WARPWEFT_GLUE void post(std::uint64_t token) {
    // Pairs with `leave_call`, so that the quiet covers those blocks' traffic.
    const std::uint32_t stripes = job_.share().stripes() | local_fetch_add(job_.channel().idle_stripes, 0U);
    if (stripes == stripes_ && token == token_) return;
    const int me = job_.world().rank();
    const intent& called = job_.called();
    const std::uint64_t parties = stripes | static_cast<std::uint64_t>(called.to + 1) << to_shift |
                                  static_cast<std::uint64_t>(called.from + 1) << from_shift;
    const std::uint64_t note[words_per_note] = {called.agreed.bytes, called.agreed.form, parties,
                                                token << 1U | (may_send_ ? 1U : 0U)};
    WARPWEFT_NO_UNROLL
    for (std::uint32_t which = 0; which < words_per_note; ++which) {  // a quiet comes before each change
      const std::size_t index = word(job_.share().block, which);
      if (const std::uint64_t old = load(me, index); old != note[which]) add(me, index, note[which] - old);
    }
    if (stripes_ == 0) add(me, waiting_blocks(), own_bit());
    stripes_ = stripes;
    token_ = token;
  }

  WARPWEFT_GLUE std::uint64_t load(int peer, std::size_t index) { return add(peer, index, 0); }

  /// Returns what the word held. Atomics order nothing, so a quiet follows each. It is the only atomic here, because
  /// each kind is many kilobytes of a GPU's code.
  WARPWEFT_RARE std::uint64_t add(int peer, std::size_t index, std::uint64_t amount) {
    const auto old = atomic_fetch_add(this_thread(), job_.world(), job_.team().notes.remote(peer, index), amount);
    outcome_ = old.status != status::ok ? old.status : quiet(this_thread(), job_.world());
    return outcome_ == status::ok ? old.value : 0;
  }

  const duty& job_;
  int peer_;
  std::uint32_t stripe_;
  bool may_send_;
  std::uint64_t due_;  // milliseconds into the wait, as is `issued_at_`
  status outcome_ = status::ok;
  peer_note heard_;
  std::uint32_t stripes_ = 0;  // as posted, like `token_`; none while there is no note
  std::uint64_t token_ = 0;
  std::uint64_t issued_ = 0;
  std::uint64_t issued_at_ = 0;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

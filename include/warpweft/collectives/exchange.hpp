// Moves bytes between pairs of ranks: the all-to-alls, and send and receive.
//
// Ranks with a link send at once. Others take turns at the receiver's inbox for guests, when it invites them, which
// is what keeps the scratch bounded. As in a sweep, each block follows one order for the stripes that it owns.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/courier.hpp>
#include <warpweft/collectives/schedule.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Where in a buffer each rank's part lies.
struct partition {
  std::uint64_t unit = 0;  // bytes in a part or, with `counts`, in an element
  std::uint64_t stride = 0;
  std::uint64_t reach = 0;  // bytes up to the end of the furthest part
  const std::size_t* counts = nullptr;
  const std::size_t* offsets = nullptr;  // null: packed

  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t bytes(int rank) const {
    return counts == nullptr ? unit : counts[rank] * unit;
  }
};

/// The level at which this rank has a link to `rank`, or -1.
WARPWEFT_HOST_DEVICE inline int linking_level(const team_plan& team, int rank) {
  const path differs = team.place ^ team.members[rank].place;
  WARPWEFT_NO_UNROLL
  for (int level = 0; level < team.depth; ++level) {
    if (digit(differs, level) != 0) return above(differs, level + 1) == 0 ? level : -1;
  }
  return -1;
}

class exchange {
 public:
  WARPWEFT_DEVICE exchange(courier& post, const std::byte* in, const partition& sent, std::byte* out,
                           const partition& received)
      : post_(post), in_(in), out_(out), sent_(sent), received_(received) {}

  /// Gives each rank its part. All lanes call it.
  WARPWEFT_GLUE status with_all() {
    if (const status prepared = prepare(); prepared != status::ok) return prepared;
    const team_plan& team = post_.plan();
    const auto stripes = static_cast<int>(post_.channel().stripes);
    // First come the groups, level by level. Then, in step `s`, a rank pairs with rank `s - rank` if it is a guest.
    const int batches = team.depth + (team.levels == 1 ? 0 : (team.ranks + stripes - 1) / stripes);
    WARPWEFT_NO_UNROLL
    for (int index = 0; index < batches; ++index) {
      const int step = (index - team.depth) * stripes;
      batch some{.size = team.ranks - step < stripes ? team.ranks - step : stripes, .first_step = step};
      if (index < team.depth) some = {.group = &team.level[index], .size = team.level[index].size};
      if (const status outcome = run_batch(some); outcome != status::ok) return outcome;
    }
    return post_.settle();
  }

  /// Sends to the call's `to` and receives from its `from`; either may be `nobody`. Neither direction waits for the
  /// other, unless a piece would be overwritten in place before it has left. All lanes call it.
  WARPWEFT_GLUE status with_pair() {
    if (const status prepared = prepare(); prepared != status::ok) return prepared;
    const int to = post_.called().to;
    const int from = to == post_.team().rank ? nobody : post_.called().from;  // to itself, the send is the copy
    if (const piece first = find_piece(from, false, 0); first.due) {
      if (const status opened = receive(from, first, true, 0); opened != status::ok) return opened;
    }
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    for (;;) {
      const piece leaving = next_piece(to, true, sent);
      const piece arriving = next_piece(from, false, received);
      if (!leaving.due && !arriving.due) return post_.settle();
      result<bool> sends{leaving.due, status::ok};
      if (leaving.due && arriving.due && (in_ != out_ || received < sent)) {
        sends = once(this_block(), [&] { return await_either(leaving, arriving, sent <= received + 1); });
      }
      if (sends.status != status::ok) return sends.status;
      const status outcome = sends.value ? send(to, leaving) : receive(from, arriving, false, received);
      if (outcome != status::ok) return outcome;
      ++(sends.value ? sent : received);
    }
  }

 private:
  /// Transfers that proceed together, piece by piece: with a group, or with the guests of some steps.
  struct batch {
    const level_plan* group = nullptr;
    int size = 0;
    int first_step = 0;
  };

  /// One piece of one transfer.
  struct piece {
    bool due = false;  // it exists, and it is this block's
    port way{};
    std::uint64_t offset = 0;
    std::uint32_t bytes = 0;
    std::uint64_t pieces = 0;  // in the transfer
    std::uint64_t lands_at = nowhere;
    bool first = false;
  };

  /// Finds the buffers' windows, and tells the links. A part that is exchanged in place cannot land there: it would
  /// overwrite the one that has yet to leave.
  WARPWEFT_GLUE status prepare() {
    home_ = post_.home_of(in_, sent_.reach);
    if (sent_.reach < least_landed && received_.reach < least_landed) return status::ok;
    if (in_ != out_) landing_ = once(this_block(), [&] { return landing_of(post_, out_, received_.reach); });
    const intent& called = post_.called();
    const bool all = !is_pair();
    return once(this_block(), [&] {
      return give_notices(post_, [&](int rank) {
        return link_use{(all || rank == called.to) && sent_.bytes(rank) >= least_landed,
                        (all || rank == called.from) && received_.bytes(rank) >= least_landed, landing_for(rank)};
      });
    });
  }

  [[nodiscard]] WARPWEFT_DEVICE bool is_pair() const { return post_.called().agreed.what() == operation::send; }

  [[nodiscard]] WARPWEFT_DEVICE location landing_for(int rank) const {
    return landing_ ? location{landing_.window, landing_.byte_offset + start_of(rank, false)} : location{};
  }

  /// The leader waits until it can send or receive, and says whether to send.
  [[nodiscard]] WARPWEFT_GLUE result<bool> await_either(const piece& leaving, const piece& arriving,
                                                        bool rather_send) const {
    const outgoing next{leaving.way, leaving.lands_at != nowhere};
    if (!has_come(post_, awaited::message, arriving.way)) {
      if (next.can_go(post_)) return {true, status::ok};
      const status waited = await_any(post_, awaited::message, arriving.way, &next);
      if (waited != status::ok || !has_come(post_, awaited::message, arriving.way)) return {true, waited};
    }
    return {rather_send && next.can_go(post_), status::ok};
  }

  [[nodiscard]] WARPWEFT_DEVICE int partner(const batch& some, int index, bool sending) const {
    const team_plan& team = post_.plan();
    const int me = post_.team().rank;
    if (some.group != nullptr) {  // each member starts with a different one, and ends with itself
      const int member = some.group->index + (sending ? index + 1 : some.size - index - 1);
      const int rank = some.group->ranks[member < some.size ? member : member - some.size];
      return rank == me && some.group != &team.level[0] ? nobody : rank;
    }
    const int step = some.first_step + index;
    const int rank = step - me + (step >= me ? 0 : team.ranks);
    return rank == me || linking_level(team, rank) >= 0 ? nobody : rank;
  }

  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t start_of(int rank, bool sending) const {
    const partition& parts = sending ? sent_ : received_;
    if (parts.counts == nullptr) return parts.stride * static_cast<unsigned>(rank);
    if (parts.offsets != nullptr) return parts.offsets[rank] * parts.unit;
    const unsigned shift = post_.plan().milestone_shift;
    const milestone& known = post_.channel().milestones[rank >> shift];
    std::uint64_t elements = sending ? known.sent : known.received;
    WARPWEFT_NO_UNROLL
    for (int before = rank >> shift << shift; before < rank; ++before) elements += parts.counts[before];
    return elements * parts.unit;
  }

  [[nodiscard]] WARPWEFT_STEP piece find_piece(int rank, bool sending, std::uint64_t index) const {
    if (rank == nobody) return {};
    const team_plan& team = post_.plan();
    const channel_plan& channel = post_.channel();
    const partition& parts = sending ? sent_ : received_;
    const std::uint64_t bytes = parts.bytes(rank);
    const int me = post_.team().rank;
    const int level = linking_level(team, rank);
    const bool guest = level < 0 && rank != me;

    piece found;
    std::uint64_t step = lesser(team.least_piece, channel.slot_bytes);
    // An empty message still compares signatures. Against data that comes the other way it returns credits, for which
    // the peer's next call would otherwise wait.
    const bool paired = parts.counts == nullptr || (!guest && (sending ? received_ : sent_).counts[rank] != 0);
    found.pieces = bytes != 0 || paired ? 1 : 0;
    if (bytes > step) {
      const std::uint64_t even = whole_granules(bytes / channel.stripes);
      if (even > step) step = lesser(even, channel.slot_bytes);
      found.pieces = divide_up(bytes, step);
    }
    // A long send opens with an empty piece, which shows its signature to a receiver that would give no notice.
    const std::uint64_t empty = bytes >= least_landed && is_pair() ? 1 : 0;
    found.pieces += empty;
    const auto pair = static_cast<unsigned>(me + rank - (me + rank < team.ranks ? 0 : team.ranks));
    const std::uint32_t stripe = post_.stripe_of(guest ? pair : index);
    found.due = index < found.pieces && post_.owns(stripe);
    if (!found.due) return found;
    found.first = index == 0;
    if (index >= empty && bytes != 0) {
      const std::uint64_t before = (index - empty) * step;
      found.offset = start_of(rank, sending) + before;
      found.bytes = static_cast<std::uint32_t>(lesser(step, bytes - before));
      if (bytes >= least_landed) found.lands_at = before;
    }
    if (guest) {
      found.way = post_.guest_port(rank, stripe, index);
    } else if (rank != me) {
      found.way = post_.port_to(team.level[level], digit(team.members[rank].place, level), stripe);
    }
    return found;
  }

  /// Moves `index` on to this block's next piece, or past the end.
  [[nodiscard]] WARPWEFT_GLUE piece next_piece(int rank, bool sending, std::uint64_t& index) const {
    for (;; ++index) {
      const piece found = find_piece(rank, sending, index);
      if (found.due || index >= found.pieces) return found;
    }
  }

  /// At each tick: invite the guests' next piece, send this one, and receive the last. A part that is exchanged in
  /// place is therefore sent before it is overwritten.
  WARPWEFT_GLUE status run_batch(const batch& some) {
    const std::uint64_t lag = post_.channel().stripes > 1 ? 1 : 0;
    const bool guests = some.group == nullptr;
    std::uint64_t longest = 1;  // the most pieces in any transfer seen so far
    WARPWEFT_NO_UNROLL
    for (std::uint64_t tick = 0; tick < longest + lag; ++tick) {
      // Turns below 0 open the guests' transfers. Then come the sends, and then the receives.
      const int first = tick >= longest ? some.size : (guests && tick == 0 ? -some.size : 0);
      WARPWEFT_NO_UNROLL
      for (int turn = first; turn < (tick < lag ? 1 : 2) * some.size; ++turn) {
        const status outcome = take_turn(some, turn, turn < some.size ? tick : tick - lag, longest);
        if (outcome != status::ok) return outcome;
      }
    }
    return status::ok;
  }

  WARPWEFT_GLUE status take_turn(const batch& some, int turn, std::uint64_t index, std::uint64_t& longest) {
    const bool sending = turn >= 0 && turn < some.size;
    const int rank = partner(some, turn < 0 ? turn + some.size : turn - (sending ? 0 : some.size), sending);
    const piece next = find_piece(rank, sending, index);
    if (longest < next.pieces) longest = next.pieces;
    if (!next.due) return status::ok;
    return sending ? send(rank, next) : receive(rank, next, turn < 0, index);
  }

  WARPWEFT_GLUE status send(int rank, const piece& next) {
    if (rank == post_.team().rank) {
      const std::byte* source = in_ + next.offset;
      std::byte* target = out_ + (start_of(rank, false) + (next.offset - start_of(rank, true)));
      warpweft::copy(this_block(), target, source, next.bytes);
      return status::ok;
    }
    return post_.send(next.way, {in_ + next.offset, next.bytes, home_, in_ != out_, next.lands_at, next.first});
  }

  /// With `opening`, only the first invitations.
  WARPWEFT_GLUE status receive(int rank, const piece& next, bool opening, std::uint64_t index) const {
    if (rank == post_.team().rank) return status::ok;
    std::uint64_t invitations = lesser(next.pieces, slots_per_inbox);
    if (!opening) {
      status got = in_ == out_ ? post_.reclaim() : status::ok;  // the NIC may still be reading what it overwrites
      if (got == status::ok) got = post_.receive(next.way, out_ + next.offset, next.bytes);
      if (got != status::ok) return got;
      invitations = index + slots_per_inbox < next.pieces ? 1 : 0;
    }
    if (!next.way.is_guest() || invitations == 0) return status::ok;
    const bool notice = opening && received_.bytes(rank) >= least_landed;
    return once(this_block(),
                [&] { return invite(post_, next.way, invitations, notice ? landing_for(rank) : location{}); });
  }

  courier& post_;
  const std::byte* in_;
  std::byte* out_;
  const partition& sent_;
  const partition& received_;
  int home_ = plain_memory;  // of `in_`
  location landing_;         // of `out_`
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

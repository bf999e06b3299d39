// One block's part in one collective: which stripes are its own, and where their slots and counters lie.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/signature.hpp>
#include <warpweft/collectives/team_view.hpp>
#include <warpweft/device/get.hpp>
#include <warpweft/device/locate.hpp>
#include <warpweft/device/ordering.hpp>
#include <warpweft/device/put.hpp>
#include <warpweft/device/wait.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Which of the blocks that run one collective this is. Their number is a power of two.
struct crew {
  static constexpr std::uint32_t all_stripes = (1U << max_stripes) - 1;

  std::uint32_t block = 0;
  std::uint32_t blocks = 1;

  [[nodiscard]] WARPWEFT_DEVICE bool owns(std::uint32_t stripe) const { return (stripe & (blocks - 1)) == block; }

  /// A bit for each stripe that it would own if there were `max_stripes`.
  [[nodiscard]] WARPWEFT_DEVICE std::uint32_t stripes() const { return all_stripes / ((1U << blocks) - 1) << block; }
};

/// The start of a slot. A payload no longer than this follows it directly, and shares its cache line.
struct alignas(32) header {
  signature agreed;
  std::uint64_t note;  // may hold a `location`
};

inline constexpr unsigned window_shift = 48;  // past any offset

/// 0 for plain memory. No small number is a location either.
WARPWEFT_DEVICE inline std::uint64_t as_note(const location& at) {
  return static_cast<std::uint64_t>(at.window) << window_shift | at.byte_offset;
}

WARPWEFT_DEVICE inline location location_in(std::uint64_t note) {
  return {static_cast<int>(note >> window_shift), field(note, 0, window_shift)};
}

/// One stripe of the way to a peer and back.
struct port {
  int rank;             // in the team
  int peer;             // the same, in the world
  std::uint32_t here;   // the inbox that the peer's messages come to
  std::uint32_t there;  // the peer's inbox for this rank's
  int guest_turn = -1;  // the slot, if the inbox is the one for guests

  [[nodiscard]] WARPWEFT_DEVICE bool is_guest() const { return guest_turn >= 0; }
};

/// Only the block's leader calls the members that read or send.
class duty {
 public:
  WARPWEFT_DEVICE duty(const team_handle& team, crew share, const intent& called)
      : team_(team), channel_(team.plan->channels[team.world.channel_index()]), share_(share), called_(called) {}

  [[nodiscard]] WARPWEFT_DEVICE const team_handle& team() const { return team_; }
  [[nodiscard]] WARPWEFT_DEVICE const team_plan& plan() const { return *team_.plan; }
  [[nodiscard]] WARPWEFT_DEVICE const channel_plan& channel() const { return channel_; }
  [[nodiscard]] WARPWEFT_DEVICE const world_view& world() const { return team_.world; }
  [[nodiscard]] WARPWEFT_DEVICE window_view<std::byte> scratch() const { return team_.scratch.as_bytes(); }
  [[nodiscard]] WARPWEFT_DEVICE const intent& called() const { return called_; }
  [[nodiscard]] WARPWEFT_DEVICE const crew& share() const { return share_; }
  [[nodiscard]] WARPWEFT_DEVICE bool owns(std::uint32_t stripe) const { return share_.owns(stripe); }
  [[nodiscard]] WARPWEFT_DEVICE std::uint32_t stripe_of(std::uint64_t piece) const {
    return static_cast<std::uint32_t>(piece) & (channel_.stripes - 1);
  }

  [[nodiscard]] WARPWEFT_DEVICE port port_to(const level_plan& group, int member, std::uint32_t stripe) const {
    const auto inbox = [&](int of, int at) {
      return ((group.first_link + static_cast<std::uint32_t>(of > at ? of - 1 : of)) * channel_.stripes) + stripe;
    };
    const int rank = group.ranks[member];
    return {rank, team_.members[rank].world_rank, inbox(member, group.index), inbox(group.index, member)};
  }

  [[nodiscard]] WARPWEFT_DEVICE port guest_port(int rank, std::uint32_t stripe, std::uint64_t piece) const {
    const std::uint32_t inbox = (plan().links * channel_.stripes) + stripe;
    return {rank, team_.members[rank].world_rank, inbox, inbox, static_cast<int>(piece % slots_per_inbox)};
  }

  /// Calls `visit(port)` for each stripe that this block owns of each link, until one does not return `ok`.
  template <class Visit>
  WARPWEFT_GLUE status for_each_port(const Visit& visit) const {
    WARPWEFT_NO_UNROLL
    for (int level = 0; level < plan().depth; ++level) {
      const level_plan& group = plan().level[level];
      WARPWEFT_NO_UNROLL
      for (int member = 0; member < group.size; ++member) {
        WARPWEFT_NO_UNROLL
        for (std::uint32_t stripe = share_.block; stripe < channel_.stripes && member != group.index;
             stripe += share_.blocks) {
          if (const status outcome = visit(port_to(group, member, stripe)); outcome != status::ok) return outcome;
        }
      }
    }
    return status::ok;
  }

  [[nodiscard]] WARPWEFT_DEVICE port_state& state_of(const port& way) const { return channel_.ports[way.here]; }

  /// The offset in the scratch of the slot that an inbox's `count`th message takes.
  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t slot_at(std::uint32_t inbox, std::uint64_t count) const {
    return channel_.inboxes + channel_.slot((std::uint64_t{inbox} * slots_per_inbox) + (count % slots_per_inbox));
  }

  [[nodiscard]] WARPWEFT_DEVICE const header& header_at(std::uint64_t offset) const {
    return *reinterpret_cast<const header*>(scratch().data() + offset);
  }

  /// The counter of messages and credits from the peer.
  [[nodiscard]] WARPWEFT_GLUE std::uint64_t tally(const port& from) const {
    return signal_value(team_.counters[channel_.first_counter + from.here]);
  }

  WARPWEFT_GLUE status notify(const port& to, std::uint64_t add) const {
    return add_to(to.peer, channel_.first_counter + to.there, add);
  }

  WARPWEFT_STEP status add_to(int peer, std::size_t counter, std::uint64_t add) const {
    return signal_add(this_thread(), world(), peer, team_.counters[counter], add);
  }

  /// Single words need no staging slot. They follow the payload, so that on the network they share the signal's frame.
  WARPWEFT_STEP status put_header(int peer, std::uint64_t offset, std::uint64_t note) const {
    status outcome = status::ok;
    WARPWEFT_NO_UNROLL
    for (unsigned i = 0; i < 3 && outcome == status::ok; ++i) {
      const std::uint64_t value = i == 0 ? called_.agreed.bytes : (i == 1 ? called_.agreed.form : note);
      outcome = put_value(this_thread(), world(), team_.scratch.remote(peer, (offset / sizeof note) + i), value);
    }
    return outcome;
  }

  WARPWEFT_GLUE status check_header(const header& head, int peer) const {
    if (head.agreed.same_as(called_.agreed)) [[likely]] {
      return status::ok;
    }
    return fail_on_mismatch(world(), called_, peer, {head.agreed});
  }

  /// Reads into the scratch at `offset`.
  WARPWEFT_STEP status fetch(std::uint64_t offset, const remote_ref<std::byte>& from, std::uint32_t bytes) const {
    const status started = get_async(this_thread(), world(), scratch().local(offset), from, bytes);
    return started != status::ok ? started : flush_local(this_thread(), world());
  }

 private:
  const team_handle& team_;
  const channel_plan& channel_;
  crew share_;
  intent called_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

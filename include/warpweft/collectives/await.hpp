// Every wait of a collective for a peer. Only a block's leader calls these.
#pragma once

#include <cstdint>

#include <warpweft/collectives/doorbell.hpp>
#include <warpweft/collectives/notes.hpp>
#include <warpweft/device/wait_for.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

enum class awaited : std::uint8_t {
  message,
  turn,       // a free slot at the peer, or its invitation
  notice,     // of where this call's data is to land; guests get theirs with an invitation
  repayment,  // the peer has done with the memory that it was lent
};

/// The index of the counter of notices that come over a link.
WARPWEFT_DEVICE inline std::uint32_t notice_counter(const duty& job, std::uint32_t inbox) {
  return job.channel().first_notice_counter + (inbox / job.channel().stripes);
}

/// Inlined on a CPU too, where `what` then costs no branch.
WARPWEFT_DEVICE WARPWEFT_INLINE bool has_come(const duty& job, awaited what, const port& way) {
  const port_state& state = job.state_of(way);
  if (what == awaited::notice) {
    return way.is_guest() || signal_value(job.team().counters[notice_counter(job, way.here)]) >= state.notices_due;
  }
  if (what == awaited::turn && way.is_guest()) return doorbell(job, way.rank).open() != 0;
  const std::uint64_t tally = job.tally(way);
  if (what == awaited::message) return state.unread(tally) != 0;
  return state.outstanding(tally) <= (what == awaited::turn ? slots_per_inbox - 1 : state.sent - state.lent_until);
}

/// A message that the block would send if it could.
struct outgoing {
  port way;
  bool needs_notice;

  [[nodiscard]] WARPWEFT_GLUE bool can_go(const duty& job) const {
    return has_come(job, awaited::turn, way) && (!needs_notice || has_come(job, awaited::notice, way));
  }
};

/// Waits for `what`, or until `other` can go if there is one.
WARPWEFT_STEP status await_any(const duty& job, awaited what, const port& way, const outgoing* other) {
  // A notice comes from the block that owns the peer's first stripe.
  notes compared(job, way, what == awaited::notice ? 0 : job.stripe_of(way.here), other != nullptr);
  bool looking = false;
  const auto ready = [&](std::uint64_t waited) WARPWEFT_INLINE_LAMBDA {
    if (has_come(job, what, way) || (other != nullptr && other->can_go(job))) return true;
    if (looking) [[unlikely]] {
      looking = false;
      return compared.compare(waited) != status::ok;
    }
    if (compared.due(waited)) [[unlikely]] {
      looking = true;
      compared.read(waited);
    }
    return false;
  };
  const bool for_message = what == awaited::message;
  const status ended = wait_for(this_thread(), job.world(), awaited_rank{way.peer}, ready,
                                for_message ? "a message from rank " : "rank ", way.peer,
                                for_message ? " in " : " to take a message in ", job.called());
  return ended != status::ok ? ended : compared.withdraw();
}

WARPWEFT_DEVICE WARPWEFT_INLINE status await(const duty& job, awaited what, const port& way) {
  return has_come(job, what, way) ? status::ok : await_any(job, what, way, nullptr);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

// Lets a long result land straight in the receiver's window. Only a block's leader calls these.
//
// A call that is long enough starts with a notice to each sender: a header that says where the output lies, or that it
// is plain memory. The sender checks its signature before it writes there, so ranks that disagree overwrite nothing.
//
// Over a link the notice is put, into two cells by turns. A rank that gives the next but one has had a message from the
// call between, so the sender is done with the cell. The old notice has landed too: the sender awaited either that, or
// in a sweep the first message, which follows it. A guest has no cell for each rank, so it fetches the notice.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/await.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Below this many bytes, the copy out of a slot costs less than waiting for the notice does.
inline constexpr std::uint64_t least_landed = 128 << 10;

/// In place of an offset in the receiver's output.
inline constexpr std::uint64_t nowhere = ~std::uint64_t{0};

/// Where peers may write `out`, if anywhere.
WARPWEFT_DEVICE inline location landing_of(const duty& job, const std::byte* out, std::uint64_t bytes) {
  const location at = locate(job.world(), out, bytes);
  return at && window_at(job.world(), at.window).coherent() ? at : location{};
}

/// The cells lie in the unused room between a slot's header and a long payload.
WARPWEFT_DEVICE inline std::uint64_t notice_cell(const duty& job, std::uint32_t inbox, std::uint64_t count) {
  static_assert(slot_padding / 2 >= 2 * sizeof(header));
  return job.slot_at(inbox, count) + (slot_padding / 2);
}

/// Whether a call has a long transfer each way over a link. Both ends come to the same answer.
struct link_use {
  bool sends = false;
  bool receives = false;
  location target;  // of what it receives
};

/// Starts a call: `use_of(rank)` gives the `link_use`.
template <class Describe>
WARPWEFT_STEP status give_notices(const duty& job, const Describe& use_of) {
  return job.for_each_port([&](const port& way) WARPWEFT_INLINE_LAMBDA {
    const link_use use = use_of(way.rank);
    port_state& state = job.state_of(way);
    if (use.sends) ++state.notices_due;
    if (!use.receives || job.stripe_of(way.here) != 0) return status::ok;
    const status put =
        job.put_header(way.peer, notice_cell(job, way.there, ++state.notices_given), as_note(use.target));
    return put != status::ok ? put : job.add_to(way.peer, notice_counter(job, way.there), 1);
  });
}

/// Lets a guest send so many more messages. `target` goes with a long transfer's first invitations.
WARPWEFT_STEP status invite(const duty& job, const port& from, std::uint64_t messages, const location& target) {
  if (target) {
    const status put = job.put_header(job.world().rank(), notice_cell(job, from.here, 0), as_note(target));
    if (put != status::ok) return put;
  }
  return doorbell(job, job.team().rank).ring(from.peer, messages + (target ? doorbell::with_notice : 0));
}

/// Uses an invitation that has come. A transfer's `first` one replaces what the last said of its landing.
WARPWEFT_STEP status accept_invitation(const duty& job, const port& to, bool first) {
  const doorbell bell(job, to.rank);
  const std::uint64_t open = bell.open();
  bell.use(1 + (open & doorbell::with_notice));
  if (first) job.state_of(to).guest_landing = 0;
  if ((open & doorbell::with_notice) == 0) return status::ok;
  const std::uint64_t copy = notice_cell(job, to.here, 1);
  const status got = job.fetch(copy, job.scratch().remote(to.peer, notice_cell(job, to.there, 0)), sizeof(header));
  if (got != status::ok) return got;
  job.state_of(to).guest_landing = job.header_at(copy).note;
  return job.check_header(job.header_at(copy), to.peer);
}

/// Waits for the peer's notice, and says where its output starts if this rank should write there.
WARPWEFT_STEP result<location> await_landing(const duty& job, const port& to) {
  std::uint64_t note = job.state_of(to).guest_landing;
  if (!to.is_guest()) {
    if (const status waited = await(job, awaited::notice, to); waited != status::ok) return {{}, waited};
    const header& notice =
        job.header_at(notice_cell(job, to.here - job.stripe_of(to.here), job.state_of(to).notices_due));
    if (const status checked = job.check_header(notice, to.peer); checked != status::ok) return {{}, checked};
    note = notice.note;
  }
  const location at = location_in(note);
  // A slot in shared memory beats a window that only the network reaches.
  const bool detour =
      at && job.scratch().direct(to.peer) != nullptr && window_at(job.world(), at.window).direct(to.peer) == nullptr;
  return {detour ? location{} : at, status::ok};
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

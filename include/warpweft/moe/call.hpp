// What every call of a `moe` does: check its arguments and its place in the sequence, and report a failure.
//
// A call is a series of steps with barriers of the grid between them. All blocks move rows. The first block alone
// signals, waits for peers and updates the state, with a lane for each peer.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/device/checks.hpp>
#include <warpweft/device/fail.hpp>
#include <warpweft/device/grid_barrier.hpp>
#include <warpweft/moe/state.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// A failure's text, in which each `%` stands for the next value. It is written out in one place, at the end of the
/// call, since on a GPU that code is inlined.
struct deferred_fault {
  const char* format;
  std::int64_t values[3];
  status code;
};

WARPWEFT_DEVICE WARPWEFT_INLINE message& operator<<(message& text, const deferred_fault& about) {
  const std::int64_t* value = about.values;
  WARPWEFT_NO_UNROLL
  for (const char* at = about.format; *at != '\0'; ++at) {
    if (*at == '%') {
      text << *value++;
    } else {
      text << *at;
    }
  }
  return text;
}

/// A block's copy of what the call needs. It is shared memory, which costs no registers and survives an acquire.
struct call {
  handle moe;
  request asked;  // a receive's has its send's arguments too
  progress made;
  deferred_fault failure;
  std::uint32_t parity;     // calls alternate between two sets of outboxes and counters
  std::uint32_t opening;  // what this call adds to a counter, which tells it from a different call
  bool overflowed;

  [[nodiscard]] WARPWEFT_DEVICE route_parts route() const {
    return {moe, asked.follows_route ? asked.route : moe.latest};
  }
  [[nodiscard]] WARPWEFT_DEVICE std::byte* outbox(std::uint32_t slot) const {
    return moe.window.data() + moe.sizes.outbox_at(slot, parity);
  }
  [[nodiscard]] WARPWEFT_DEVICE const std::byte* outbox_from(std::uint32_t rank) const {
    return moe.sources[rank].outboxes + (parity * moe.sizes.outbox_bytes);
  }

  /// Fails the world, unless it has failed, and returns false. Any lane may call it.
  WARPWEFT_DEVICE WARPWEFT_INLINE bool refuse(status code, const char* format, std::int64_t first = 0,
                                              std::int64_t second = 0, std::int64_t third = 0) {
    if (claim_failure(moe.world, code) == status::ok) failure = {format, {first, second, third}, code};
    return false;
  }
};

/// A lane's or a warp's share of some items: every `stride`th from `first`.
struct share {
  std::uint32_t first;
  std::uint32_t stride;
};

WARPWEFT_DEVICE WARPWEFT_INLINE share share_of(int first, int stride) {
  return {static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(stride)};
}
WARPWEFT_DEVICE WARPWEFT_INLINE share lanes_of_warp() { return share_of(this_warp().rank(), this_warp().size()); }
WARPWEFT_DEVICE WARPWEFT_INLINE share lanes_of_block() { return share_of(this_block().rank(), this_block().size()); }
WARPWEFT_DEVICE WARPWEFT_INLINE share lanes_of_grid() {
  return share_of((block_index() * this_block().size()) + this_block().rank(), block_count() * this_block().size());
}

/// Neighbouring items go to different blocks, and to the first block last, since it has other work.
WARPWEFT_DEVICE WARPWEFT_INLINE share warps_of_grid() {
  return share_of(((platform::warp_in_block() + 1) * block_count()) - 1 - block_index(), warp_count());
}

template <class Visit>
WARPWEFT_DEVICE WARPWEFT_INLINE void for_each(share mine, std::uint32_t items, const Visit& visit) {
  WARPWEFT_NO_UNROLL
  for (std::uint32_t item = mine.first; item < items; item += mine.stride) visit(item);
}

WARPWEFT_HOST_DEVICE constexpr std::uint32_t divide_up(std::uint32_t count, std::uint32_t unit) {
  return (count + unit - 1) / unit;
}
WARPWEFT_HOST_DEVICE constexpr std::uint32_t lesser(std::uint32_t one, std::uint32_t other) {
  return one < other ? one : other;
}
WARPWEFT_HOST_DEVICE constexpr std::uint32_t greater(std::uint32_t one, std::uint32_t other) {
  return one < other ? other : one;
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool in_first_block() { return block_index() == 0; }

/// A barrier for the block, which says whether all its lanes were `ok`.
WARPWEFT_DEVICE WARPWEFT_INLINE bool sync_block(bool ok) { return all_agree(this_block(), ok); }

WARPWEFT_DEVICE WARPWEFT_INLINE bool refuse_second_caller(call& now) {
  return now.refuse(status::invalid_argument,
                    "another call is running on this moe; order the two, or give each a moe of its own");
}

/// One lane of each block calls it. It gets twice the time-out, so that a block that is waiting for a peer is the one
/// to fail, and names that peer.
WARPWEFT_DEVICE WARPWEFT_INLINE bool meet_other_blocks(call& now) {
  if (block_count() == 1) return true;
  world_handle patient = now.moe.world;
  if (patient.timeout_ticks >> 62U == 0) patient.timeout_ticks *= 2;
  return grid_barrier<false>(patient, now.moe.state->arrivals, platform::launch_tag(), now.asked.what,
                             [&]() WARPWEFT_INLINE_LAMBDA {
                               refuse_second_caller(now);
                               return status::invalid_argument;
                             }) == status::ok;
}

/// A barrier for the grid. A block with a lane that is not `ok` stays away, and the world's failure ends the others'
/// wait.
WARPWEFT_DEVICE WARPWEFT_INLINE bool sync_grid(call& now, bool ok = true) {
  if (!sync_block(ok)) return false;
  return block_count() == 1 || sync_block(this_block().rank() != 0 || meet_other_blocks(now));
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool check_sequence(call& now) {
  const operation pending = now.made.pending.what;
  if (pending == (now.asked.sends() ? operation::none : now.asked.what)) return true;
  const char* why =
      pending == operation::dispatch  ? "out of sequence: after dispatch_send, this moe takes only dispatch_receive"
      : pending == operation::combine ? "out of sequence: after combine_send, this moe takes only combine_receive"
      : now.asked.what == operation::dispatch ? "out of sequence: dispatch_receive must follow dispatch_send"
                                              : "out of sequence: combine_receive must follow combine_send";
  return now.refuse(status::invalid_argument, why);
}

/// Checks the route that a send fills or follows, and takes from it what the call needs.
WARPWEFT_DEVICE WARPWEFT_INLINE bool open_route(call& now) {
  request& asked = now.asked;
  if ((asked.follows_route || asked.route.data != nullptr) && asked.route.signature != now.moe.latest.signature) {
    return now.refuse(status::invalid_argument, "the route is empty, or was made for another team or other options");
  }
  now.made.serial = 0;
  if (asked.what == operation::dispatch && !asked.follows_route) return true;
  const route_parts route = now.route();
  now.made.serial = route.header().serial;
  if (now.made.serial == 0) {
    return now.refuse(status::invalid_argument, asked.follows_route
                                                    ? "no dispatch has filled the route"
                                                    : "out of sequence: this moe has had no dispatch to answer");
  }
  asked.batch.experts = route.experts();
  asked.batch.weights = route.weights();
  asked.batch.count = route.tokens()[0];
  return true;
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool check_batch(call& now) {
  const moe_batch& batch = now.asked.batch;
  if (batch.count > now.moe.sizes.max_tokens) {
    return now.refuse(status::invalid_argument, "the batch has % tokens, but max_tokens is %",
                      static_cast<std::int64_t>(batch.count), now.moe.sizes.max_tokens);
  }
  const char* missing = batch.tokens == nullptr    ? "the batch's tokens are null, but its count is %"
                        : batch.experts == nullptr ? "the batch's experts are null, but its count is %"
                        : batch.weights == nullptr ? "the batch's weights are null, but its count is %"
                        : batch.scales == nullptr && now.moe.sizes.scale_bytes != 0
                            ? "the batch's scales are null, but its count is % and scale_bytes is %"
                            : nullptr;
  return batch.count == 0 || missing == nullptr ||
         now.refuse(status::invalid_argument, missing, static_cast<std::int64_t>(batch.count),
                    now.moe.sizes.scale_bytes);
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool check_buffers(call& now) {
  const request& asked = now.asked;
  const window_view<std::byte>& own = now.moe.results;
  if (asked.sends() && asked.results == nullptr && now.route().header().arrivals != 0) {
    return now.refuse(status::invalid_argument, "the results are null, but this rank has received tokens");
  }
  if (asked.receives() && asked.out == nullptr && asked.batch.count != 0) {
    return now.refuse(status::invalid_argument, "out is null, but this rank has dispatched % tokens",
                      static_cast<std::int64_t>(asked.batch.count));
  }
  if (asked.what != operation::combine) return true;
  const bool shifted = asked.results != own.data() && overlap(asked.results, 1, own.data(), own.size());
  const bool aliased =
      asked.receives() && overlap(asked.out, asked.batch.count * now.moe.sizes.row_bytes, own.data(), own.size());
  return !(shifted || aliased) ||
         now.refuse(status::invalid_argument, shifted ? "the results overlap results() without starting there"
                                                      : "out overlaps results(), which peers read meanwhile");
}

/// The first lane of each block fills in `now`. Each reaches the same verdict.
template <bool InKernel>
WARPWEFT_DEVICE WARPWEFT_INLINE bool open(call& now, const handle& moe, const request& asked) {
  now.moe = platform::in_registers(moe);
  now.moe.world.within = asked.what;
  now.asked = platform::in_registers(asked);
  now.failure.format = nullptr;
  now.overflowed = false;
  if (moe.is_stale()) return now.refuse(status::invalid_argument, "the view is stale: its moe has been destroyed");
  if (known_failure(moe.world) != status::ok || (InKernel && !meet_other_blocks(now))) return false;
  if (in_first_block() && platform::exchange<scope::device>(&moe.state->busy, 1U) != 0) {
    return refuse_second_caller(now);
  }
  now.made = platform::in_registers(moe.state->made);
  if (!check_sequence(now)) return false;
  if (!asked.sends()) {
    now.asked = platform::in_registers(now.made.pending);
    now.asked.which = halves::receive;
    now.asked.out = asked.out;
  } else if (!open_route(now)) {
    return false;
  }
  if (moe.sizes.by_rank()) now.asked.weighting = moe_weighting::unweighted;
  now.parity = static_cast<std::uint32_t>(now.made.calls % 2);
  now.opening = static_cast<std::uint32_t>(now.made.serial % 4096) << 9U |
                static_cast<std::uint32_t>(now.asked.weighting) << 8U | static_cast<std::uint32_t>(asked.what);
  return asked.what == operation::dispatch ? !asked.sends() || check_batch(now) : check_buffers(now);
}

/// The first lane of the first block calls it, after a barrier that shows that every block has read the state.
WARPWEFT_DEVICE WARPWEFT_INLINE void close(call& now) {
  progress& made = now.moe.state->made;
  if (now.asked.receives()) {
    made.pending.what = operation::none;
    made.last = now.asked.what;
    made.calls = now.made.calls + 1;
  } else {
    made.pending = platform::in_registers(now.asked);
    made.serial = now.made.serial;
    made.sent_until = now.made.sent_until;
  }
  platform::store<scope::device>(&now.moe.state->busy, 0U);
  platform::end_burst(now.moe.world);
}

WARPWEFT_DEVICE WARPWEFT_INLINE status verdict(const call& now, bool ok) {
  if (!ok) return known_failure(now.moe.world);
  return now.overflowed ? status::overflow : status::ok;
}

/// The first lane of each block calls it last.
WARPWEFT_DEVICE WARPWEFT_INLINE void report(call& now, bool ok) {
  if (now.failure.format != nullptr) {
    fault_writer::write(now.moe.world, now.failure.code, now.asked.what, problem::own_words, now.failure);
  }
  if (in_first_block() && now.asked.batch.outcome != nullptr && (!ok || now.asked.receives())) {
    *now.asked.batch.outcome = verdict(now, ok);
  }
}

/// Every lane of the grid calls it. `work(now)` returns the same for all lanes of a block, and has a barrier of the
/// grid in it. A stream's kernel is not `InKernel`, and its start and end are barriers already.
template <bool InKernel, class Work>
WARPWEFT_DEVICE WARPWEFT_INLINE status run_call(const handle& moe, const request& asked, const Work& work) {
  if (moe.world.state == nullptr) return status::invalid_argument;  // an empty view has no world to fail
  const auto block = this_block();
  if constexpr (InKernel) {
    const void* source = asked.what == operation::dispatch ? asked.batch.tokens : asked.results;
    const status agreed =
        check_lanes(block, moe.world, asked.what, source_bytes{static_cast<const std::byte*>(source), 0},
                    static_cast<std::byte*>(asked.out), element_count{asked.batch.count});
    if (agreed != status::ok) return agreed;
    block.sync();
  }
  call& now = platform::block_shared<call, platform::shared_region::algorithm>();
  const bool leads = block.rank() == 0;
  bool ok = sync_block(!leads || open<InKernel>(now, moe, asked));
  ok = sync_block(ok && work(now));
  if (leads) {
    if (ok && in_first_block()) close(now);
    report(now, ok);
  }
  if constexpr (InKernel) {
    const bool reported = !ok;
    ok = sync_grid(now, ok);
    if (leads && !ok && !reported) report(now, ok);
  }
  return verdict(now, ok);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

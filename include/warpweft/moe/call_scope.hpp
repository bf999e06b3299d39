// What every call of a `moe` does: check its arguments and its place in the sequence, claim the `moe`, and report a
// failure.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/device/checks.hpp>
#include <warpweft/moe/call.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// What each running block has added to `shared_state::claims`: 1, and its kernel's tag above that.
WARPWEFT_DEVICE WARPWEFT_INLINE std::uint64_t claim_unit() { return low_bits(platform::launch_tag(), 20) << 20U | 1U; }

/// Whether all blocks that hold the moe are this call's. No block lets go before the call's first barrier.
WARPWEFT_DEVICE WARPWEFT_INLINE bool claim(const handle& moe) {
  const std::uint64_t others = platform::fetch_add<scope::device>(&moe.state->claims, claim_unit());
  const std::uint64_t count = low_bits(others, 20);
  return count < static_cast<std::uint64_t>(block_count()) && others == count * claim_unit();
}

/// Gives up a block's claim. The last block of a dispatch also says that the outboxes have been read. That needs no
/// fence, since every lane has stored what it loaded before its block's barrier.
WARPWEFT_DEVICE WARPWEFT_INLINE void let_go(const call& now) {
  std::uint64_t* claims = &now.moe.state->claims;
  if (now.asked.what != operation::dispatch || !now.asked.receives()) {
    platform::add<scope::device>(claims, 0 - claim_unit());
  } else if (platform::fetch_add<scope::device>(claims, 0 - claim_unit()) == claim_unit()) {
    platform::store<scope::system>(&now.moe.use()->read, now.serial());
  }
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

/// A route's memory stays with its team, so even a stale view can be read.
WARPWEFT_DEVICE WARPWEFT_INLINE bool check_generation(call& now) {
  const route_ref& given = now.asked.route;
  return given.data == nullptr ||
         static_cast<std::int32_t>(route_parts(now.moe, given).header().generation - given.generation) <= 0 ||
         now.refuse(status::invalid_argument, "the route's view is stale: its moe_route has been destroyed");
}

/// Checks that the route of the send is as the send left it. Only a combine reads it again.
WARPWEFT_DEVICE WARPWEFT_INLINE bool reopen_route(call& now) {
  if (now.asked.what == operation::dispatch) return now.asked.follows_route || check_generation(now);
  return check_generation(now) &&
         (now.route().header().serial == now.made.serial ||
          now.refuse(status::invalid_argument,
                     "another dispatch has filled the route since combine_send; give each its own moe_route"));
}

/// Checks the route that a send fills or follows, and takes from it what the call needs.
WARPWEFT_DEVICE WARPWEFT_INLINE bool open_route(call& now) {
  request& asked = now.asked;
  if ((asked.follows_route || asked.route.data != nullptr) && asked.route.signature != now.moe.latest.signature) {
    return now.refuse(status::invalid_argument, "the route is empty, or was made for another team or other options");
  }
  if (!check_generation(now)) return false;
  now.made.serial = 0;
  if (asked.what == operation::dispatch && !asked.follows_route) return true;
  const route_parts route = now.route();
  now.made.serial = route.header().serial;
  if (now.made.serial == 0 || (asked.follows_route && route.header().generation != asked.route.generation)) {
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
WARPWEFT_DEVICE WARPWEFT_INLINE bool open(call& now, const handle& given, const request& asked) {
  now.moe = platform::in_registers(given);
  const handle& moe = now.moe;  // further uses of a kernel's parameter make Clang copy it to the stack
  now.moe.world.within = asked.what;
  now.asked = platform::in_registers(asked);
  now.failure.format = nullptr;
  now.overflowed = false;
  if (moe.is_stale()) return now.refuse(status::invalid_argument, "the view is stale: its moe has been destroyed");
  if (!asked.sends() && in_first_block() && moe.state->made.pending.what == operation::dispatch) {
    now.asked.batch.outcome = moe.state->made.pending.batch.outcome;  // so that it gets any failure
  }
  if (known_failure(moe.world) != status::ok || (InKernel && !meet_other_blocks(now))) return false;
  if (!claim(moe)) return refuse_second_caller(now);
  now.made = moe.state->made;
  if (!check_sequence(now)) return false;
  if (!asked.sends()) {
    now.asked = now.made.pending;
    now.asked.which = halves::receive;
    now.asked.out = asked.out;
  }
  if (!(asked.sends() ? open_route(now) : reopen_route(now))) return false;
  if (moe.sizes.by_rank()) now.asked.weighting = moe_weighting::unweighted;
  now.parity = static_cast<std::uint32_t>(now.made.calls % 2);
  now.opening = static_cast<std::uint32_t>(now.made.serial) << 9U |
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
    made.pending = now.asked;
    made.serial = now.made.serial;
    made.sent_until = now.made.sent_until;
  }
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
    if (ok) let_go(now);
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

// A running call of a `moe`: its state, how its lanes share work, and its barriers.
//
// A call is a series of steps with barriers of the grid between them. All blocks move rows. The first block alone
// signals, waits for peers and updates the state, with a lane for each peer.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/device/fail.hpp>
#include <warpweft/device/grid_barrier.hpp>
#include <warpweft/moe/state.hpp>
#include <warpweft/platform/vectors.hpp>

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
  std::uint32_t parity;   // calls alternate between two sets of outboxes and counters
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

  /// Names this call among those of every `moe`. It is greater than `moe.watch.team`.
  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t serial() const { return moe.watch.team + made.calls + 1; }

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

/// Whether a lone CPU lane should write so many rows from `first` with `stream_bytes`, as they would not fit its cache.
WARPWEFT_DEVICE WARPWEFT_INLINE bool outgrows_cache(const void* first, std::size_t rows, std::uint32_t bytes) {
  return platform::lanes_are_threads && this_warp().size() == 1 && rows * bytes > platform::most_cached_bytes &&
         (reinterpret_cast<std::uintptr_t>(first) | bytes) % sizeof(platform::chunk) == 0;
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

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

// The second half of a dispatch: a rank learns every rank's counts, and loads its tokens from the outboxes on its host
// straight into their rows. Nobody else writes what it has received.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/moe/call_scope.hpp>
#include <warpweft/moe/dispatch_send.hpp>
#include <warpweft/moe/fan_out.hpp>
#include <warpweft/moe/place_rows.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

WARPWEFT_DEVICE WARPWEFT_INLINE bool check_not_withdrawn(call& now) {
  const std::uint32_t withdrawn = platform::load<scope::system>(&now.moe.use()->withdrawn);
  return withdrawn == 0 ||
         now.refuse(status::peer_lost, "rank % has ended its world, and its tokens have gone with it", withdrawn - 1);
}

/// The first block waits until every rank's outbox is on this host. As a gateway, it tells the near ranks of those that
/// have come to it.
WARPWEFT_DEVICE WARPWEFT_INLINE bool await_outboxes(call& now) {
  const handle& moe = now.moe;
  if (moe.slots > 1) {
    const auto source_in = [&](std::uint32_t index)
                               WARPWEFT_INLINE_LAMBDA { return moe.near.source_in(moe.place, index + 1); };
    if (!sync_block(await_each(now, signal_kind::sent, moe.slots - 1, source_in))) return false;
    const auto relay = [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
      return signal_address{near_peer(moe, index % near_peers(moe)), source_in(index / near_peers(moe))};
    };
    if (!sync_block(signal_each(now, signal_kind::sent, (moe.slots - 1) * near_peers(moe), relay))) return false;
  }
  platform::end_burst(moe.world);
  bool ok = true;
  for_each(lanes_of_block(), moe.sizes.ranks, [&](std::uint32_t place) WARPWEFT_INLINE_LAMBDA {
    const std::uint32_t holder = moe.near.has(static_cast<std::int32_t>(place)) ? place : moe.near.gateway_of(place);
    if (place == moe.place) ok = ok && check_not_withdrawn(now);  // while the other lanes poll
    ok = ok && (holder == moe.place || await_one(now, signal_kind::sent, place, holder));
  });
  return sync_block(ok);
}

/// Where the source with this rank has the row of a near choice, among its bucket's rows.
WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t row_in_bucket(const handle& moe, std::uint32_t rank,
                                                            const choice& chosen) {
  return moe.firsts[(std::size_t{rank} * moe.sizes.buckets) + moe.sizes.bucket_of(chosen)] + chosen.position;
}

/// Writes the expert and the weight of a source's choice, if its token has a row here for it. Returns the row that the
/// choice must fill, or -1.
WARPWEFT_DEVICE WARPWEFT_INLINE std::int32_t take_choice(const call& now, std::uint32_t rank, std::uint32_t token,
                                                         std::uint32_t k) {
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  if (token >= moe.tokens[rank]) return -1;
  const auto here = static_cast<std::int32_t>(moe.place);
  const choice* choices =
      reinterpret_cast<const choice*>(now.outbox_from(rank) + sizes.choices_at) + (std::size_t{token} * sizes.top_k);
  choice chosen = choices[k];
  const bool mine = chosen.place == here;
  for (std::uint32_t other = 0; other < sizes.top_k && sizes.by_rank() && !mine; ++other) {
    const choice sibling = choices[other];
    chosen.position = sibling.place == here ? sibling.position : chosen.position;
    chosen.place = sibling.place == here ? here : chosen.place;
  }
  if (chosen.place != here) return -1;

  const std::uint32_t bucket = sizes.bucket_of(chosen);
  const std::uint32_t within = row_in_bucket(moe, rank, chosen);
  const std::uint32_t row = moe.starts[bucket] + within;
  const std::uint32_t dense = moe.dense_starts[bucket - (moe.place * sizes.local_buckets)] + within;
  const std::uint32_t place = moe.sources[rank].place;
  const std::uint32_t column = sizes.by_rank() ? k : 0;
  const bool first = mine && (chosen.flags & choice::first_of_rank) != 0;
  const bool has_row = first || !sizes.by_rank();
  moe.received.experts[(row * sizes.weights_per_row()) + column] = mine ? chosen.expert : -1;
  moe.received.weights[(row * sizes.weights_per_row()) + column] = chosen.weight;
  route_parts(moe, moe.latest).arrivals()[(dense * sizes.weights_per_row()) + column] = {
      row, mine ? static_cast<std::int32_t>(place) : -1, (token * sizes.top_k) + k, has_row};
  if (mine && sizes.by_rank()) {
    platform::add<scope::device>(reinterpret_cast<std::uint32_t*>(moe.received.expert_counts) + chosen.expert, 1U);
  }
  if (first && moe.world.observed) {
    trace_load(moe, moe.near.has(static_cast<std::int32_t>(place)) ? place : moe.near.gateway_of(place),
               sizes.token_bytes + sizes.scale_bytes);
  }
  return has_row ? static_cast<std::int32_t>(row) : -1;
}

/// Each warp takes a run of tokens, from the sources in turn. It finds their rows with a lane for each choice, and then
/// copies one token at a time.
WARPWEFT_DEVICE WARPWEFT_INLINE void load_tokens(const call& now, std::uint32_t most_tokens) {
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const share warps = warps_of_grid();
  const std::uint32_t each = divide_up(most_tokens * sizes.ranks, warps.stride);
  const std::uint32_t begin = lesser(warps.first * each, most_tokens * sizes.ranks);
  const std::uint32_t end = lesser(begin + each, most_tokens * sizes.ranks);
  const auto rank_of = [&](std::uint32_t item) WARPWEFT_INLINE_LAMBDA { return (item + moe.rank) % sizes.ranks; };

  for_each(lanes_of_warp(), (end - begin) * sizes.top_k, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    const std::uint32_t item = begin + (index / sizes.top_k);
    moe.targets[(begin * sizes.top_k) + index] =
        take_choice(now, rank_of(item), item / sizes.ranks, index % sizes.top_k);
  });
  this_warp().sync();

  const bool streams = outgrows_cache(
      moe.received.tokens, route_parts(moe, moe.latest).header().arrivals / sizes.weights_per_row(), sizes.token_bytes);
  for_each({begin, 1}, end, [&](std::uint32_t item) WARPWEFT_INLINE_LAMBDA {
    const row_list rows{moe.targets + (std::size_t{item} * sizes.top_k), sizes.top_k};
    if (rows.is_empty()) return;
    const std::byte* record =
        now.outbox_from(rank_of(item)) + sizes.records_at + (std::size_t{item / sizes.ranks} * sizes.record_bytes);
    if (streams) {
      rows.for_each_row([&](std::size_t row) WARPWEFT_INLINE_LAMBDA {
        platform::stream_bytes(moe.received.tokens + (row * sizes.token_bytes), record, sizes.token_bytes);
      });
    } else {
      fan_out<most_loads>(moe.received.tokens, rows, record, sizes.token_bytes);
    }
    if (sizes.column_major_scales) {
      fan_out_columns(moe.received.scales, rows, sizes.rows, record + sizes.scales_at, sizes.scale_bytes);
    } else if (sizes.scale_bytes != 0) {
      fan_out<1>(moe.received.scales, rows, record + sizes.scales_at, sizes.scale_bytes);
    }
  });
  if (streams) platform::end_streaming();
}

/// Sets the experts of the unused rows to -1: a warp for the gap after each bucket, and the grid for the last gap.
WARPWEFT_DEVICE WARPWEFT_INLINE void clear_unused_rows(const handle& moe) {
  const shape& sizes = moe.sizes;
  const auto clear = [&](share lanes, std::int32_t from, std::uint32_t to) WARPWEFT_INLINE_LAMBDA {
    const std::uint32_t end = lesser(to, sizes.all_rows) * sizes.weights_per_row();
    const std::uint32_t begin = lesser(static_cast<std::uint32_t>(from), sizes.all_rows) * sizes.weights_per_row();
    std::int32_t* experts = moe.received.experts + begin;
    if (platform::has_fast_memcpy && lanes.stride == 1) {
      __builtin_memset(experts, -1, (end - begin) * sizeof *experts);
    } else {
      for_each(lanes, end - begin, [&](std::uint32_t at) WARPWEFT_INLINE_LAMBDA { experts[at] = -1; });
    }
  };
  const std::int32_t* offsets = moe.received.offsets;
  for_each(warps_of_grid(), sizes.local_buckets, [&](std::uint32_t local) WARPWEFT_INLINE_LAMBDA {
    clear(lanes_of_warp(), offsets[local] + moe.received.counts[local], static_cast<std::uint32_t>(offsets[local + 1]));
  });
  clear(lanes_of_grid(), offsets[sizes.local_buckets], sizes.all_rows);
}

/// Keeps the choices of this rank's outboxes for the combine, with their rows. After an overflow there are none.
WARPWEFT_DEVICE WARPWEFT_INLINE void keep_choices(const call& now, bool overflowed) {
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const route_parts route(moe, moe.latest);
  for_each({0, 1}, sizes.host_sum ? moe.slots : 1, [&](std::uint32_t slot) WARPWEFT_INLINE_LAMBDA {
    const auto rank = static_cast<std::uint32_t>(moe.members[moe.near.source_in(moe.place, slot)].rank);
    if (lanes_of_grid().first == 0) route.tokens()[slot] = moe.tokens[rank];
    for_each(lanes_of_grid(), moe.tokens[rank] * sizes.top_k, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
      choice chosen = reinterpret_cast<const choice*>(now.outbox(slot) + sizes.choices_at)[index];
      if (overflowed) chosen.place = -1;
      if (moe.near.has(chosen.place)) {
        chosen.position = moe.starts[sizes.bucket_of(chosen)] + row_in_bucket(moe, rank, chosen);
      }
      route.choices(slot)[index] = chosen;
      if (slot != 0) return;
      route.weights()[index] = chosen.weight;
      route.experts()[index] =
          chosen.place < 0 ? -1
                           : (moe.members[chosen.place].rank * static_cast<int>(sizes.local_experts)) + chosen.expert;
    });
  });
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool receive_tokens(call& now) {
  const handle& moe = now.moe;
  if (!sync_grid(now, !in_first_block() || (await_outboxes(now) && place_rows(now)))) return false;
  const receive_summary summary = *moe.summary;
  const bool overflowed = summary.most_needed > moe.sizes.rows;
  if (this_block().rank() == 0) now.overflowed = overflowed;
  if (!overflowed) load_tokens(now, summary.most_tokens);
  keep_choices(now, overflowed);
  clear_unused_rows(moe);
  if (now.asked.follows_route || now.asked.route.data == nullptr) return true;

  if (!sync_grid(now)) return false;
  const share lanes = lanes_of_grid();
  copy_bytes<1>(lane_span{static_cast<int>(lanes.first), static_cast<int>(lanes.stride)}, now.asked.route.data,
                moe.latest.data,
                moe.in_route.arrivals + (route_parts(moe, moe.latest).header().arrivals * sizeof(arrival)));
  return true;
}

template <bool InKernel>
WARPWEFT_DEVICE WARPWEFT_INLINE status run_dispatch(const handle& moe, const request& asked) {
  return run_call<InKernel>(moe, asked, [](call& now) WARPWEFT_INLINE_LAMBDA {
    if (now.asked.sends() && !sync_block(send_tokens(now))) return false;
    return !now.asked.receives() || receive_tokens(now);
  });
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

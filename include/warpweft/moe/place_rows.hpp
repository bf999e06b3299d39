// Works out, from every rank's counts, the row at which each source's tokens start in each bucket.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/moe/dispatch_send.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// Fills in `tokens`, and `firsts` and `totals` for so many buckets from `first`.
WARPWEFT_DEVICE WARPWEFT_INLINE void add_up_counts(const call& now, std::uint32_t first, std::uint32_t buckets) {
  using platform::chunk;
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const std::uint32_t chunks = divide_up(first + buckets, 4) - (first / 4);
  for_each(lanes_of_block(), sizes.ranks * chunks, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    const std::uint32_t rank = index / chunks;
    const std::uint32_t at = (first / 4) + (index % chunks);
    const std::byte* outbox = now.outbox_from(rank);
    const std::uint32_t tokens = reinterpret_cast<const outbox_header*>(outbox)->tokens;
    const chunk counts = platform::load_chunk(reinterpret_cast<const chunk*>(outbox + sizeof(outbox_header)) + at);
    platform::store_chunk(reinterpret_cast<chunk*>(moe.firsts + (std::size_t{rank} * sizes.buckets)) + at, counts);
    if (index % chunks == 0) moe.tokens[rank] = tokens;
  });
  this_block().sync();
  for_each(lanes_of_block(), buckets, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    std::uint32_t* column = moe.firsts + first + index;
    moe.totals[first + index] = scan_column(column, column, sizes.ranks, sizes.buckets,
                                            [](std::uint32_t count) WARPWEFT_INLINE_LAMBDA { return count; });
  });
  this_block().sync();
}

struct maxima {
  std::uint32_t tokens;    // of a source
  std::uint32_t any_rows;  // the capacity that some rank needs
  std::uint32_t own_rows;  // and this one

  WARPWEFT_DEVICE maxima operator()(const maxima& one, const maxima& other) const {
    return {greater(one.tokens, other.tokens), greater(one.any_rows, other.any_rows),
            greater(one.own_rows, other.own_rows)};
  }
};

/// Fills in `starts` and `dense_starts` for a bucket, and returns the capacity that it needs.
WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t place_bucket(const handle& moe, std::uint32_t bucket) {
  const shape& sizes = moe.sizes;
  const std::uint32_t local = bucket % sizes.local_buckets;
  const std::uint32_t* totals = moe.totals + (bucket - local);
  const std::uint32_t alignment = sizes.alignment;
  std::uint32_t dense = 0;
  std::uint32_t padded = 0;
  for (std::uint32_t earlier = 0; earlier < local; ++earlier) dense += totals[earlier];
  for (std::uint32_t earlier = 0; earlier < local && alignment != 1; ++earlier) {
    padded += divide_up(totals[earlier], alignment) * alignment;
  }
  const bool by_expert = sizes.layout == moe_layout::by_expert;
  const std::uint32_t start = by_expert ? local * sizes.rows : (alignment != 1 ? padded : dense);
  moe.starts[bucket] = start;
  if (bucket / sizes.local_buckets == moe.place) moe.dense_starts[local] = dense;
  return by_expert ? totals[local] : start + (divide_up(totals[local], alignment) * alignment);
}

/// Writes the counts and offsets that the caller reads, which show no rows after an overflow, and the route's header.
WARPWEFT_DEVICE WARPWEFT_INLINE void publish_counts(const call& now, bool overflowed) {
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const bool by_expert = sizes.layout == moe_layout::by_expert;
  for_each(lanes_of_block(), sizes.by_rank() ? sizes.local_experts : 0,
           [&](std::uint32_t local) WARPWEFT_INLINE_LAMBDA {
             moe.received.expert_counts[local] = 0;  // `take_choice` counts them
           });
  for_each(lanes_of_block(), sizes.local_buckets, [&](std::uint32_t local) WARPWEFT_INLINE_LAMBDA {
    const std::uint32_t bucket = (moe.place * sizes.local_buckets) + local;
    const std::uint32_t count = overflowed ? 0 : moe.totals[bucket];
    const std::uint32_t start = overflowed && !by_expert ? 0 : moe.starts[bucket];
    moe.received.counts[local] = static_cast<std::int32_t>(count);
    moe.received.offsets[local] = static_cast<std::int32_t>(start);
    if (local + 1 != sizes.local_buckets) return;
    const std::uint32_t room = by_expert ? sizes.rows : divide_up(count, sizes.alignment) * sizes.alignment;
    moe.received.offsets[local + 1] = static_cast<std::int32_t>(start + room);
    route_parts(moe, moe.latest).header() = {
        now.asked.follows_route ? now.made.serial : now.serial(),
        overflowed ? 0 : (moe.dense_starts[local] + count) * sizes.weights_per_row(), now.asked.route.generation};
  });
}

/// The first block works out where every source's rows go on this host. If the capacity could be exceeded it does so
/// for all hosts, so that every rank sees an overflow without a vote.
WARPWEFT_DEVICE WARPWEFT_INLINE bool place_rows(call& now) {
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const std::uint32_t first = sizes.may_overflow ? 0 : moe.near.first * sizes.local_buckets;
  const std::uint32_t buckets = (sizes.may_overflow ? sizes.ranks : moe.near.size) * sizes.local_buckets;
  add_up_counts(now, first, buckets);

  maxima most{};
  for_each(lanes_of_block(), sizes.ranks,
           [&](std::uint32_t rank) WARPWEFT_INLINE_LAMBDA { most.tokens = greater(most.tokens, moe.tokens[rank]); });
  for_each(lanes_of_block(), buckets, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    const std::uint32_t rows = place_bucket(moe, first + index);
    most = maxima{}(most, {0, rows, (first + index) / sizes.local_buckets == moe.place ? rows : 0});
  });
  most = this_block().reduce(most, maxima{});
  this_block().sync();
  const bool overflowed = most.any_rows > sizes.rows;
  publish_counts(now, overflowed);
  if (this_block().rank() != 0) return true;
  *moe.summary = {most.tokens, most.any_rows};
  *moe.received.needed = static_cast<std::int32_t>(most.own_rows);
  return !overflowed || now.asked.batch.outcome != nullptr ||
         now.refuse(status::overflow,
                    "some rank needs % rows and this one %, but the capacity is %; raise it, or give the batch an "
                    "outcome",
                    most.any_rows, most.own_rows, sizes.rows);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

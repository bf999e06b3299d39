// The first half of a dispatch: a rank fills its outbox, tells the near ranks, and puts to its gateways.
//
// It waits for no peer. The outboxes of this parity were last read two calls ago, and every rank has since begun
// another call.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/moe/transport.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

inline constexpr std::uint32_t tokens_per_word = 32;

WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t count_bits(std::uint32_t word) {
  word -= word >> 1U & 0x55555555U;
  word = (word & 0x33333333U) + (word >> 2U & 0x33333333U);
  return ((word + (word >> 4U)) & 0x0f0f0f0fU) * 0x01010101U >> 24U;
}

/// One lane's exclusive scan of `value(in[i * stride])` into `out`, which may be `in`. It returns the total.
template <class Value>
WARPWEFT_DEVICE WARPWEFT_INLINE std::uint32_t scan_column(std::uint32_t* out, const std::uint32_t* in,
                                                          std::uint32_t count, std::size_t stride, const Value& value) {
  constexpr std::uint32_t loads = 8;
  std::uint32_t total = 0;
  WARPWEFT_NO_UNROLL
  for (std::uint32_t at = 0; at < count; at += loads) {
    std::uint32_t held[loads];
    WARPWEFT_UNROLL
    for (std::uint32_t i = 0; i < loads; ++i) held[i] = in[lesser(at + i, count - 1) * stride];
    WARPWEFT_UNROLL
    for (std::uint32_t i = 0; i < loads; ++i) {
      if (at + i >= count) break;
      out[(at + i) * stride] = total;
      total += value(held[i]);
    }
  }
  return total;
}

WARPWEFT_DEVICE WARPWEFT_INLINE choice* own_choices(const call& now) {
  return reinterpret_cast<choice*>(now.outbox(0) + now.moe.sizes.choices_at);
}

/// For choice `k` of a token's `experts`, on a far host that sums: notes whether the host has other rows of the token,
/// and gives the host a cell that no other host of the token has.
WARPWEFT_DEVICE WARPWEFT_INLINE void plan_host_sum(const handle& moe, const std::int32_t* experts, std::uint32_t k,
                                                   choice& chosen) {
  const shape& sizes = moe.sizes;
  const std::uint32_t rank = static_cast<std::uint32_t>(experts[k]) / sizes.local_experts;
  const std::uint32_t host = moe.sources[rank].host;
  std::uint32_t on_lower_hosts = 0;
  bool first = true;
  bool alone = true;
  WARPWEFT_NO_UNROLL
  for (std::uint32_t other = 0; other < sizes.top_k; ++other) {
    const auto expert = static_cast<std::uint32_t>(experts[other]);
    if (other == k || expert >= sizes.experts) continue;
    const std::uint32_t its_rank = expert / sizes.local_experts;
    const std::uint32_t its_host = moe.sources[its_rank].host;
    on_lower_hosts += its_host < host ? 1 : 0;
    first = first && (its_host != host || other > k);
    alone = alone && (its_host != host || (sizes.by_rank() && its_rank == rank));
  }
  // With a cell for each choice, a host has those of its choices. With fewer, each host has cells of its own.
  const std::uint32_t own_cells = (host < moe.host ? host : host - 1) * sizes.cells_per_sum;
  chosen.cell = static_cast<std::uint8_t>(sizes.cells == sizes.top_k ? on_lower_hosts : own_cells);
  if (first) chosen.flags |= choice::first_of_host;
  if (!alone) chosen.flags |= choice::summed;
}

/// Checks the batch's choice `index`, writes it to the outbox, and marks its token in its bucket.
WARPWEFT_DEVICE WARPWEFT_INLINE bool mark_choice(call& now, std::uint32_t index) {
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const std::uint32_t token = index / sizes.top_k;
  const std::uint32_t k = index % sizes.top_k;
  const std::int32_t* experts = now.asked.batch.experts + (index - k);
  const auto expert = static_cast<std::uint32_t>(experts[k]);
  choice chosen{now.asked.batch.weights[index], 0, -1, 0, static_cast<std::uint8_t>(k), 0};
  if (experts[k] != -1) {
    if (expert >= sizes.experts) {
      return now.refuse(status::invalid_argument, "token % has expert %, but the experts are 0 to %, and -1 is none",
                        token, experts[k], sizes.experts - 1);
    }
    const std::uint32_t rank = expert / sizes.local_experts;
    bool twice = false;
    bool first = true;
    for (std::uint32_t earlier = 0; earlier < k; ++earlier) {
      const auto other = static_cast<std::uint32_t>(experts[earlier]);
      twice = twice || other == expert;
      first = first && other - (rank * sizes.local_experts) >= sizes.local_experts;
    }
    if (twice) return now.refuse(status::invalid_argument, "token % has expert % twice", token, expert);
    chosen.place = static_cast<std::int32_t>(moe.sources[rank].place);
    chosen.expert = static_cast<std::uint16_t>(expert % sizes.local_experts);
    if (first) chosen.flags = choice::first_of_rank;
    if (sizes.host_sum && !moe.near.has(chosen.place)) plan_host_sum(moe, experts, k, chosen);
    if (first || !sizes.by_rank()) {  // no bit is added twice, so this is an `or`
      platform::add<scope::device>(
          moe.chosen + (std::size_t{token / tokens_per_word} * sizes.buckets) + sizes.bucket_of(chosen),
          1U << token % tokens_per_word);
    }
  }
  own_choices(now)[index] = chosen;
  return true;
}

/// Counts each bucket's tokens, and numbers them in their order. The first block does it alone for a small batch, while
/// the others copy.
WARPWEFT_DEVICE WARPWEFT_INLINE bool number_choices(call& now, std::uint32_t tokens) {
  constexpr std::uint32_t small_batch = 2048;  // choices
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const bool alone = tokens * sizes.top_k <= small_batch;
  if (alone && !in_first_block()) return true;
  const share lanes = alone ? lanes_of_block() : lanes_of_grid();

  bool ok = true;
  for_each(lanes, tokens * sizes.top_k,
           [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA { ok = ok && mark_choice(now, index); });
  if (!(alone ? sync_block(ok) : sync_grid(now, ok))) return false;

  auto* counts = reinterpret_cast<std::uint32_t*>(now.outbox(0) + sizeof(outbox_header));
  if (lanes.first == 0) {
    reinterpret_cast<outbox_header*>(now.outbox(0))->tokens = tokens;
    platform::store<scope::system>(&moe.use()->filled, now.serial());
  }
  for_each(lanes, sizes.buckets, [&](std::uint32_t bucket) WARPWEFT_INLINE_LAMBDA {
    counts[bucket] =
        scan_column(moe.before + bucket, moe.chosen + bucket, divide_up(tokens, tokens_per_word), sizes.buckets,
                    [](std::uint32_t word) WARPWEFT_INLINE_LAMBDA { return count_bits(word); });
  });
  if (!(alone ? sync_block(true) : sync_grid(now))) return false;

  for_each(lanes, tokens * sizes.top_k, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    const choice chosen = own_choices(now)[index];
    if (chosen.place < 0) return;
    const std::uint32_t token = index / sizes.top_k;
    const std::size_t word = (std::size_t{token / tokens_per_word} * sizes.buckets) + sizes.bucket_of(chosen);
    const std::uint32_t earlier = moe.chosen[word] & ((1U << token % tokens_per_word) - 1);
    own_choices(now)[index].position = moe.before[word] + count_bits(earlier);
  });
  return true;
}

WARPWEFT_DEVICE WARPWEFT_INLINE void pack_tokens(const call& now, std::uint32_t tokens) {
  const shape& sizes = now.moe.sizes;
  const bool streams = outgrows_cache(now.outbox(0) + sizes.records_at, tokens, sizes.token_bytes);
  for_each(warps_of_grid(), tokens, [&](std::size_t token) WARPWEFT_INLINE_LAMBDA {
    std::byte* record = now.outbox(0) + sizes.records_at + (token * sizes.record_bytes);
    const std::byte* from = static_cast<const std::byte*>(now.asked.batch.tokens) + (token * sizes.token_bytes);
    if (streams) {
      platform::stream_bytes(record, from, sizes.token_bytes);
    } else {
      copy_bytes<most_loads>(this_warp(), record, from, sizes.token_bytes);
    }
    if (sizes.scale_bytes == 0) return;
    copy_bytes<1>(this_warp(), record + sizes.scales_at,
                  static_cast<const std::byte*>(now.asked.batch.scales) + (token * sizes.scale_bytes),
                  sizes.scale_bytes);
  });
  if (streams) platform::end_streaming();
}

/// Each other host gets all the counts and choices, and the tokens that it wants, at the same offsets as here.
WARPWEFT_DEVICE WARPWEFT_INLINE bool send_to_gateways(call& now, std::uint32_t tokens) {
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const auto describe = [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    const host_range host = other_host(moe, index / (tokens + 1));
    const std::size_t token = index % (tokens + 1);
    std::size_t at = 0;
    std::size_t bytes = sizes.choices_at + (token * sizes.top_k * sizeof(choice));
    if (token != tokens) {
      const choice* choices = own_choices(now) + (token * sizes.top_k);
      unsigned wanted = 0;
      for (std::uint32_t k = 0; k < sizes.top_k; ++k) wanted |= host.has(choices[k].place) ? 1U : 0U;
      at = sizes.records_at + (token * sizes.record_bytes);
      bytes = wanted != 0 ? sizes.record_bytes : 0;
    }
    return piece{sizes.outbox_at(0, now.parity) + at, sizes.outbox_at(host.slot_of(moe.place), now.parity) + at, bytes,
                 host.gateway_of(moe.place)};
  };
  return put_each(now, moe.window, (sizes.hosts - 1) * (tokens + 1), describe) &&
         signal_each(now, signal_kind::sent, sizes.hosts - 1, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
           return signal_address{other_host(moe, index).gateway_of(moe.place), moe.place};
         });
}

/// Lanes of a block may differ in what it returns.
WARPWEFT_DEVICE WARPWEFT_INLINE bool send_tokens(call& now) {
  const handle& moe = now.moe;
  const auto tokens = static_cast<std::uint32_t>(now.asked.batch.count);
  if (!number_choices(now, tokens)) return false;
  pack_tokens(now, tokens);
  if (!sync_grid(now)) return false;

  bool ok = true;
  if (in_first_block()) {
    ok = signal_near(now, signal_kind::sent);
    if (moe.sizes.hosts > 1) ok = sync_block(ok) && send_to_gateways(now, tokens);
  }
  std::uint32_t* chosen = moe.chosen;
  for_each(lanes_of_grid(), divide_up(tokens, tokens_per_word) * moe.sizes.buckets,
           [&](std::uint32_t word) WARPWEFT_INLINE_LAMBDA { chosen[word] = 0; });
  return ok;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

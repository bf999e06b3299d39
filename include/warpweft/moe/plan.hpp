// Works out a `moe`'s sizes and the layout of its memory from its options.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include <warpweft/moe/dispatch_send.hpp>
#include <warpweft/util/text.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

constexpr std::size_t round_up(std::size_t count, std::size_t unit) { return (count + unit - 1) / unit * unit; }

[[gnu::cold]] inline void require_range(const char* name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value >= least && value <= most) return;
  throw_error(status::invalid_argument, "moe: %s is %lld, but must be from %lld to %lld", name,
              static_cast<long long>(value), static_cast<long long>(least), static_cast<long long>(most));
}

/// Within these limits, kernels count rows and choices in 32 bits, and no size overflows 64.
[[gnu::cold]] inline void check_options(const moe_options& chosen, int ranks) {
  constexpr std::int64_t most = 1 << 28;
  const auto number = [](std::size_t value) { return static_cast<std::int64_t>(value); };
  require_range("the number of ranks", ranks, 1, max_ranks);
  require_range("experts", chosen.experts, 1, max_experts);
  require_range("top_k", chosen.top_k, 1, max_top_k);
  if (chosen.top_k > chosen.experts) {
    throw_error(status::invalid_argument, "moe: top_k is %d, but there are only %d experts", chosen.top_k,
                chosen.experts);
  }
  require_range("max_tokens", number(chosen.max_tokens), 1, most / ranks / chosen.top_k);
  require_range("token_bytes", number(chosen.token_bytes), 1, most);
  require_range("scale_bytes", number(chosen.scale_bytes), 0, most);
  require_range("hidden", number(chosen.hidden), 1, most);
  require_range("layout", static_cast<int>(chosen.layout), 0, static_cast<int>(moe_layout::packed));
  require_range("capacity", number(chosen.capacity), 0, most);
  require_range("alignment", number(chosen.alignment), 1, 1 << 12);
  require_range("blocks", chosen.blocks, 0, 1 << 16);
  require_range("concurrent_calls", chosen.concurrent_calls, 1, 1 << 10);
  if (chosen.column_major_scales && (chosen.scale_bytes == 0 || chosen.scale_bytes % 4 != 0)) {
    throw_error(status::invalid_argument,
                "moe: column_major_scales needs scales of 4 bytes each, but scale_bytes is %zu", chosen.scale_bytes);
  }
}

/// The sizes for checked options and results of `element_bytes`.
[[gnu::cold]] inline shape make_shape(const moe_options& chosen, std::size_t element_bytes, std::size_t ranks,
                                      std::size_t hosts) {
  constexpr std::size_t chunk = sizeof(platform::chunk);
  constexpr std::size_t small_batch = 128;
  const auto narrow = [](std::size_t value) {
    if (value >= 1U << 30U) {
      throw_error(status::invalid_argument,
                  "moe: the options need a table of %zu entries; lower max_tokens or capacity", value);
    }
    return static_cast<std::uint32_t>(value);
  };
  const bool packed = chosen.layout == moe_layout::packed;
  const auto top_k = static_cast<std::size_t>(chosen.top_k);
  const std::size_t local = (static_cast<std::size_t>(chosen.experts) + ranks - 1) / ranks;
  const std::size_t alignment = packed ? chosen.alignment : 1;
  std::size_t most_rows = ranks * chosen.max_tokens;
  if (packed) most_rows = ((most_rows * std::min(top_k, local)) + (local * (alignment - 1))) / alignment * alignment;

  shape sizes{};
  sizes.layout = chosen.layout;
  sizes.column_major_scales = chosen.column_major_scales;
  sizes.host_sum = hosts > 1 && chosen.host_sum.value_or(chosen.max_tokens > small_batch || hosts == ranks);
  sizes.ranks = narrow(ranks);
  sizes.hosts = narrow(hosts);
  sizes.experts = static_cast<std::uint32_t>(chosen.experts);
  sizes.local_experts = narrow(local);
  sizes.local_buckets = sizes.by_rank() ? 1 : sizes.local_experts;
  sizes.buckets = narrow(round_up(ranks * sizes.local_buckets, 4));
  sizes.top_k = narrow(top_k);
  sizes.max_tokens = narrow(chosen.max_tokens);
  sizes.rows = narrow(chosen.capacity != 0 ? chosen.capacity : most_rows);
  sizes.may_overflow = sizes.rows < most_rows;
  sizes.all_rows = narrow(chosen.layout == moe_layout::by_expert ? local * sizes.rows : sizes.rows);
  narrow(std::size_t{sizes.all_rows} * sizes.weights_per_row());
  narrow(std::max<std::size_t>(ranks, divide_up(sizes.max_tokens, tokens_per_word)) * sizes.buckets);
  sizes.alignment = narrow(alignment);
  sizes.hidden = narrow(chosen.hidden);
  sizes.token_bytes = narrow(chosen.token_bytes);
  sizes.scale_bytes = narrow(chosen.scale_bytes);
  sizes.row_bytes = narrow(chosen.hidden * element_bytes);
  sizes.scales_at = narrow(round_up(chosen.token_bytes, chunk));
  sizes.record_bytes = narrow(sizes.scales_at + round_up(chosen.scale_bytes, chunk));
  sizes.cell_bytes = narrow(round_up(sizes.row_bytes, chunk));
  sizes.cells_per_sum = narrow(sizeof(float) / element_bytes);
  sizes.cells = narrow(hosts == 1 ? 0 : sizes.host_sum ? std::min(top_k, (hosts - 1) * sizes.cells_per_sum) : top_k);
  sizes.choices_at = sizeof(outbox_header) + (sizes.buckets * sizeof(std::uint32_t));
  sizes.records_at = round_up(sizes.choices_at + (sizes.max_choices() * sizeof(choice)), window_alignment);
  sizes.outbox_bytes = round_up(sizes.records_at + (chosen.max_tokens * sizes.record_bytes), window_alignment);
  sizes.inbox_at = round_up(sizeof(outbox_use) + (2 * sizes.max_choices() * sizeof(float)), window_alignment);
  sizes.outboxes_at = round_up(sizes.cell_at(sizes.max_tokens, 0), window_alignment);
  return sizes;
}

/// The options that ranks must agree on, with what they stand for where they were left to the library.
[[gnu::cold]] inline std::string describe_options(const moe_options& chosen, const char* type) {
  constexpr const char* layouts[] = {"by_rank", "by_expert", "packed"};
  return text(
      "moe<%s>(experts %d, top_k %d, max_tokens %zu, token_bytes %zu, scale_bytes %zu, hidden %zu, layout %s, capacity "
      "%zu, alignment %zu, column_major_scales %d, host_sum %s, channel %d)",
      type, chosen.experts, chosen.top_k, chosen.max_tokens, chosen.token_bytes, chosen.scale_bytes, chosen.hidden,
      layouts[static_cast<std::size_t>(chosen.layout)], chosen.capacity, chosen.alignment,
      chosen.column_major_scales ? 1 : 0, !chosen.host_sum ? "unset" : (*chosen.host_sum ? "1" : "0"), chosen.channel);
}

inline std::size_t window_bytes(const handle& moe) { return moe.sum_at(moe.sizes.host_sum ? moe.slots : 1, 0); }
inline std::size_t results_bytes(const shape& sizes) { return std::size_t{sizes.all_rows} * sizes.row_bytes; }
inline std::size_t counter_count(const shape& sizes) {
  return static_cast<std::size_t>(signal_kind::count) * 2 * sizes.ranks;
}

/// Points the handle's own memory into `base`, and returns the bytes that it needs. With a null `base` it only counts.
/// The handle has its sizes and slots.
[[gnu::cold]] inline std::size_t lay_out(handle& moe, std::byte* base) {
  const shape& sizes = moe.sizes;
  const std::size_t slots = sizes.host_sum ? moe.slots : 1;
  const std::size_t weights = std::size_t{sizes.all_rows} * sizes.weights_per_row();
  const std::size_t all_choices = sizes.ranks * sizes.max_choices();
  route_offsets& route = moe.in_route;
  route.choices = round_up(sizeof(route_header) + (slots * sizeof(std::uint32_t)), sizeof(choice));
  route.experts = route.choices + (slots * sizes.max_choices() * sizeof(choice));
  route.weights = route.experts + (sizes.max_choices() * sizeof(std::int32_t));
  route.arrivals = round_up(route.weights + (sizes.max_choices() * sizeof(float)), sizeof(arrival));
  route.end = route.arrivals + (std::min(weights, all_choices) * sizeof(arrival));

  std::size_t used = 0;
  const auto take = [&]<class T>(T*& pointer, std::size_t count) {
    pointer = base == nullptr || count == 0 ? nullptr : reinterpret_cast<T*>(base + used);
    used += round_up(count * sizeof(T), window_alignment);
  };
  const std::size_t bitmap_words = std::size_t{divide_up(sizes.max_tokens, tokens_per_word)} * sizes.buckets;
  take(moe.members, sizes.ranks);
  take(moe.sources, sizes.ranks);
  take(moe.hosts, sizes.hosts);
  take(moe.state, 1);
  take(moe.summary, 1);
  take(moe.chosen, bitmap_words);
  take(moe.before, bitmap_words);
  take(moe.firsts, std::size_t{sizes.ranks} * sizes.buckets);
  take(moe.totals, sizes.buckets);
  take(moe.starts, sizes.buckets);
  take(moe.dense_starts, sizes.local_buckets);
  take(moe.tokens, sizes.ranks);
  take(moe.targets, all_choices);
  take(moe.terms, slots * sizes.max_choices());
  take(moe.sums, slots * sizes.max_tokens);
  take(moe.latest.data, route.end);
  take(moe.received.counts, sizes.local_buckets);
  take(moe.received.expert_counts, sizes.by_rank() ? sizes.local_experts : 0);
  if (!sizes.by_rank()) moe.received.expert_counts = moe.received.counts;
  take(moe.received.offsets, sizes.local_buckets + 1);
  take(moe.received.needed, 1);
  take(moe.received.experts, weights);
  take(moe.received.weights, weights);
  take(moe.received.scales, std::size_t{sizes.all_rows} * sizes.scale_bytes);
  take(moe.received.tokens, std::size_t{sizes.all_rows} * sizes.token_bytes);
  return used;
}

/// All the memory of a rank that holds so many outboxes.
inline std::size_t total_bytes(const shape& sizes, std::uint32_t slots) {
  handle moe{};
  moe.sizes = sizes;
  moe.slots = slots;
  return lay_out(moe, nullptr) + window_bytes(moe) + results_bytes(sizes) +
         (3 * counter_count(sizes) * sizeof(std::uint64_t));  // two cells and a cursor
}

[[gnu::cold]] inline std::size_t bytes_needed(moe_options chosen, std::size_t element_bytes, int ranks,
                                              int ranks_per_host) {
  check_options(chosen, ranks);
  require_range("ranks_per_host", ranks_per_host, 0, ranks);
  const auto all = static_cast<std::uint32_t>(ranks);
  const auto each = static_cast<std::uint32_t>(std::max(ranks_per_host, 1));
  if (all % each != 0) {
    throw_error(status::invalid_argument, "moe: %d ranks do not fill hosts of %d; pass 0 for uneven hosts", ranks,
                ranks_per_host);
  }
  const std::size_t bytes = total_bytes(make_shape(chosen, element_bytes, all, all / each), all / each);
  if (ranks_per_host != 0 || ranks < 3) return bytes;
  // A rank that is alone on its host holds the most outboxes. If other hosts have several ranks, none may sum.
  return std::max(bytes, total_bytes(make_shape(chosen, element_bytes, all, all - 1), all));
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

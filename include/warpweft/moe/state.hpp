// The memory behind a `moe`, as its kernels see it.
//
// A *host* here is a set of ranks that map each other's windows. They are *near* each other, and all other ranks are
// *far*. A rank's *place* is its index when the team is sorted by host, so each host has a range of places.
//
// A *bucket* is a run of received rows: an expert's, or in `by_rank` a rank's. Buckets are numbered by place.
//
// A rank puts its batch in an *outbox*. On each other host, one rank is its *gateway*, and has a copy of that outbox
// with the tokens that the host wants. A rank's outboxes are numbered by *slot*: first its own, then those of the ranks
// whose gateway it is.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/core/signal_view.hpp>
#include <warpweft/core/wait_report.hpp>
#include <warpweft/core/window_view.hpp>
#include <warpweft/moe/options.hpp>
#include <warpweft/moe/term.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

class stream_order;

/// One of a token's `top_k` choices.
struct alignas(16) choice {
  static constexpr std::uint8_t first_of_rank = 1;  // no earlier choice of the token is on the same rank
  static constexpr std::uint8_t first_of_host = 2;
  static constexpr std::uint8_t summed = 4;  // its host is far, and sends one sum for several rows

  float weight;
  /// In an outbox, how many of the source's earlier tokens chose the same bucket. In a route, the row, if it is near.
  std::uint32_t position;
  std::int32_t place;    // -1 for no expert
  std::uint16_t expert;  // among its rank's
  std::uint8_t cell;     // which of the token's cells in its source's inbox takes the result, if it is far
  std::uint8_t flags;
};

inline constexpr int max_top_k = 256;
inline constexpr int max_experts = 1 << 16;

/// Where a received weight came from.
struct alignas(16) arrival {
  std::uint32_t row;
  std::int32_t source;  // a place; -1 if the choice is another rank's, as it can be in `by_rank`
  std::uint32_t index;  // among the source's choices
  bool has_row;         // false for a token's further choices on this rank in `by_rank`
};

struct token_sum {
  std::uint16_t terms;
  std::uint16_t cell;  // where a gateway sends it
};

/// The start of an outbox, which goes on with a count for each bucket, the choices, and a record for each token.
struct alignas(16) outbox_header {
  std::uint32_t tokens;
};

/// The start of the window. A dispatch does not wait until the near ranks have read the outboxes, so the end of the
/// world does: see outbox_loan.hpp.
struct alignas(16) outbox_use {
  std::uint64_t filled;     // the serial of the latest dispatch that this rank has sent
  std::uint64_t read;       // and of the latest that it has received
  std::uint32_t withdrawn;  // 1 more than the world's rank of a peer that has ended without waiting for that
};

/// The start of a route. `route_ref` finds the rest.
struct alignas(16) route_header {
  std::uint64_t serial;      // names the dispatch that chose this routing; 0 if there has been none
  std::uint32_t arrivals;    // in use
  std::uint32_t generation;  // of the route that it filled; see route_pool.hpp
};

/// The sizes, which are the same on every rank.
struct shape {
  moe_layout layout;
  bool column_major_scales;
  bool host_sum;
  bool may_overflow;
  std::uint32_t ranks;
  std::uint32_t hosts;
  std::uint32_t experts;
  std::uint32_t local_experts;
  std::uint32_t local_buckets;
  std::uint32_t buckets;  // of all ranks, rounded up to a multiple of 4
  std::uint32_t top_k;
  std::uint32_t max_tokens;
  std::uint32_t rows;
  std::uint32_t all_rows;  // of all local experts
  std::uint32_t alignment;
  std::uint32_t hidden;
  std::uint32_t token_bytes;
  std::uint32_t scale_bytes;
  std::uint32_t row_bytes;      // of results
  std::uint32_t scales_at;      // in a record
  std::uint32_t record_bytes;   // a token and its scales
  std::uint32_t cell_bytes;     // room for a row of results
  std::uint32_t cells_per_sum;  // a host's sum is floats, so it takes two cells of a 16-bit type
  std::uint32_t cells;          // for each token
  std::size_t choices_at;       // in an outbox
  std::size_t records_at;
  std::size_t outbox_bytes;
  std::size_t inbox_at;  // in the window, after its `outbox_use` and two sets of what `combine_weights` returns
  std::size_t outboxes_at;

  [[nodiscard]] WARPWEFT_HOST_DEVICE bool by_rank() const { return layout == moe_layout::by_rank; }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint32_t weights_per_row() const { return by_rank() ? top_k : 1; }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t max_choices() const { return std::size_t{max_tokens} * top_k; }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t sum_bytes() const { return std::size_t{cells_per_sum} * cell_bytes; }

  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t outbox_at(std::uint32_t slot, std::uint32_t parity) const {
    return outboxes_at + (((std::size_t{2} * slot) + parity) * outbox_bytes);
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t cell_at(std::uint32_t token, std::uint32_t cell) const {
    return inbox_at + (((std::size_t{token} * cells) + cell) * cell_bytes);
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint32_t bucket_of(const choice& chosen) const {
    return (static_cast<std::uint32_t>(chosen.place) * local_buckets) + (by_rank() ? 0U : chosen.expert);
  }
};

/// A host's places. The far ranks take turns to use them as gateways, which on equal hosts pairs equal local ranks.
struct host_range {
  std::uint32_t first;
  std::uint32_t size;

  [[nodiscard]] WARPWEFT_HOST_DEVICE bool has(std::int32_t place) const {
    return static_cast<std::uint32_t>(place) - first < size;
  }

  /// The place of the `index`th rank that is not on this host, and the inverse.
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint32_t far_place(std::uint32_t index) const {
    return index < first ? index : index + size;
  }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint32_t far_index(std::uint32_t place) const {
    return place < first ? place : place - size;
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint32_t gateway_of(std::uint32_t source) const {
    return first + (far_index(source) % size);
  }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint32_t slot_of(std::uint32_t source) const {
    return 1 + (far_index(source) / size);
  }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint32_t source_in(std::uint32_t gateway, std::uint32_t slot) const {
    return slot == 0 ? gateway : far_place(((slot - 1) * size) + gateway - first);
  }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint32_t slots_of(std::uint32_t gateway, std::uint32_t ranks) const {
    return 1 + ((ranks - 1 - (gateway - first)) / size);
  }
};

/// By place.
struct member {
  const std::byte* results;  // null if it is far
  int rank;
  int world_rank;
};

/// By rank.
struct source {
  const std::byte* outboxes;  // both parities, on this host
  std::uint32_t place;
  std::uint32_t host;
};

/// A route's memory: the header, the source's token count for each slot, each slot's choices, the batch's experts and
/// weights, and the arrivals.
struct route_ref {
  std::byte* data = nullptr;
  std::uint64_t signature = 0;  // of the team and the options that decide where rows go
  std::uint32_t generation = 0;
};

struct route_offsets {
  std::size_t choices;
  std::size_t experts;
  std::size_t weights;
  std::size_t arrivals;
  std::size_t end;
};

enum class halves : std::uint8_t { send = 1, receive = 2, both = 3 };

/// The arguments of any call.
struct request {
  operation what = operation::none;
  halves which = halves::both;
  bool follows_route = false;  // otherwise a dispatch fills `route`, if there is one
  moe_weighting weighting = moe_weighting::weighted;
  moe_batch batch{};
  route_ref route{};
  const void* results = nullptr;
  void* out = nullptr;

  [[nodiscard]] WARPWEFT_HOST_DEVICE bool sends() const { return which != halves::receive; }
  [[nodiscard]] WARPWEFT_HOST_DEVICE bool receives() const { return which != halves::send; }
};

/// Where a rank is in its sequence of calls. It is device memory, so that graphs replay.
struct progress {
  request pending;           // the send that awaits its receive; its operation is `none` if there is none
  std::uint64_t calls;       // that have ended
  std::uint64_t serial;      // of the route that the pending call follows, or 0
  std::uint64_t sent_until;  // the ring's position after the pending combine's puts
  operation last;            // the latest call that has ended
};

struct shared_state {
  alignas(128) std::uint64_t arrivals;  // see grid_barrier.hpp
  alignas(128) std::uint64_t claims;    // see `claim`
  progress made;
};

/// What the first block works out from all ranks' counts, for the others.
struct receive_summary {
  std::uint32_t most_tokens;  // of any source
  std::uint32_t most_needed;  // rows, of any rank; an overflow if it exceeds the capacity
};

/// Each has a counter for each parity and place.
enum class signal_kind : std::uint8_t {
  sent,      // the rank's data for this call is on this host
  released,  // a near rank has read this rank's results, or a far rank's inbox is free
  count
};

/// The contents of a `moe_view`.
struct handle {
  world_handle world;
  window_view<std::byte> window;  // an `outbox_use`, the weights, the inbox, the outboxes, and a gateway's sums
  window_view<std::byte> results;
  signal_array_view counters;
  shape sizes;
  moe_received received;
  route_ref latest;
  route_offsets in_route;
  host_range near;
  wait_watch watch;  // its `team` names this moe, and is never 0
  std::uint32_t rank;
  std::uint32_t place;
  std::uint32_t slots;
  std::uint32_t host;

  // The rest is this rank's own device memory.
  const member* members;
  const source* sources;
  const host_range* hosts;
  shared_state* state;
  receive_summary* summary;
  std::uint32_t* chosen;        // [32 tokens][bucket]: a bit for each token that chose it; all 0 between calls
  std::uint32_t* before;        // [32 tokens][bucket]: how many earlier tokens did
  std::uint32_t* firsts;        // [source rank][bucket]: where the source's rows start among the bucket's
  std::uint32_t* totals;        // [bucket]
  std::uint32_t* starts;        // [bucket]: its first row
  std::uint32_t* dense_starts;  // [local bucket]: the rows in use before it
  std::uint32_t* tokens;        // [source rank]
  std::int32_t* targets;        // [token][source rank][choice]: the row here that it fills, or -1
  term* terms;                  // [slot][token][top_k]
  token_sum* sums;              // [slot][token]

  // For host code.
  stream_order* order;
  int blocks;
  int sharers;  // the kernels that must fit on the GPU at once

  [[nodiscard]] WARPWEFT_HOST_DEVICE bool is_stale() const { return window.size(world.rank) == 0; }

  [[nodiscard]] WARPWEFT_HOST_DEVICE outbox_use* use() const { return reinterpret_cast<outbox_use*>(window.data()); }

  /// Where this rank, as the gateway of `slot`, keeps a token's sum until it has been sent.
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t sum_at(std::uint32_t slot, std::uint32_t token) const {
    return sizes.outbox_at(slots, 0) + (((std::size_t{slot - 1} * sizes.max_tokens) + token) * sizes.sum_bytes());
  }
};

/// The parts of a route.
class route_parts {
 public:
  WARPWEFT_DEVICE route_parts(const handle& moe, const route_ref& of) : moe_(moe), data_(of.data) {}

  [[nodiscard]] WARPWEFT_DEVICE route_header& header() const { return *at<route_header>(0); }
  [[nodiscard]] WARPWEFT_DEVICE std::uint32_t* tokens() const { return at<std::uint32_t>(sizeof(route_header)); }
  [[nodiscard]] WARPWEFT_DEVICE choice* choices(std::uint32_t slot) const {
    return at<choice>(moe_.in_route.choices) + (slot * moe_.sizes.max_choices());
  }
  [[nodiscard]] WARPWEFT_DEVICE std::int32_t* experts() const { return at<std::int32_t>(moe_.in_route.experts); }
  [[nodiscard]] WARPWEFT_DEVICE float* weights() const { return at<float>(moe_.in_route.weights); }
  [[nodiscard]] WARPWEFT_DEVICE arrival* arrivals() const { return at<arrival>(moe_.in_route.arrivals); }

 private:
  template <class T>
  [[nodiscard]] WARPWEFT_DEVICE T* at(std::size_t offset) const {
    return reinterpret_cast<T*>(data_ + offset);
  }

  const handle& moe_;
  std::byte* data_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

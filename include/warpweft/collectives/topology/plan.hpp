// What a team's ranks agreed on when it was made, and the state that its collectives keep. All of it is device memory.
//
// A team is a tree: first the ranks of each host, then the hosts, in groups of at most eight. Its shape fixes the order
// of every reduction. At each level a rank has a neighbour under each of its ancestor's siblings. Every other rank is
// an unconnected peer.
//
// The connection to a neighbour is cut into stripes, so that blocks can work independently. One stripe of one
// connection is an edge, and has its own slots and counter. Which ranks map each other decides only the sizes of slots
// and messages, never the shape.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

inline constexpr unsigned digit_bits = 3;
inline constexpr int max_group = 1 << digit_bits;
inline constexpr int max_levels = 14;  // seven within a host and seven above
inline constexpr std::uint32_t max_stripes = 16;
inline constexpr std::uint32_t slots_per_inbox = 2;
inline constexpr std::uint32_t slot_padding = 256;  // the header's room, which keeps any element aligned
inline constexpr std::uint32_t max_prefix_sums = 256;

/// A rank's place in the tree: at each level, which child its ancestor is.
using path = std::uint64_t;

WARPWEFT_HOST_DEVICE constexpr path above(path of, int level) {
  return of >> (digit_bits * static_cast<unsigned>(level));
}
WARPWEFT_HOST_DEVICE constexpr int digit(path of, int level) { return static_cast<int>(above(of, level) % max_group); }

struct member {
  path place;
  int world_rank;
};

/// This rank's group at one level. Groups may differ in size, so only the first `core` members of each take a share
/// of the data and go on to the next level.
struct level_plan {
  int size;
  int core;
  int index;  // this rank's
  std::uint32_t first_neighbour;
  std::uint32_t whole_bytes;  // up to here, one step with all the data beats two steps with a share of it
  int ranks[max_group];       // in the team
};

/// The signature's two words, and an immediate value.
inline constexpr std::uint32_t header_words = 3;

/// This rank's end of an edge. The edge's counter holds the number of messages from the peer, plus 2^32 times the
/// number of this rank's messages that the peer is done with. So credits are piggybacked on the messages that go the
/// other way.
struct edge_state {
  std::uint64_t received;
  std::uint32_t sent;
  std::uint32_t credited;           // how much of `received` the peer has been told
  std::uint32_t direct_read_until;  // the peer reads this rank's memory until it is done with this many messages
  bool direct_read_pending;
  std::uint64_t advertisements_due;                      // from the peer, this call's included; see direct_write.hpp
  std::uint64_t advertisements_sent;                     // kept by the first stripe
  std::uint64_t unconnected_target;                      // the location in the advertisement that was fetched last
  std::uint64_t headers[slots_per_inbox][header_words];  // what the peer's slots hold, which need not be sent again

  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr std::uint32_t unread(std::uint64_t counter) const {
    return static_cast<std::uint32_t>(counter - received);
  }

  /// How many of the messages sent the peer may still be reading.
  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr std::uint32_t outstanding(std::uint64_t counter) const {
    return sent - static_cast<std::uint32_t>((counter - received - unread(counter)) >> 32U);
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr std::uint32_t owed() const {
    return static_cast<std::uint32_t>(received) - credited;
  }

  /// What to add to the peer's counter to return every credit.
  WARPWEFT_HOST_DEVICE constexpr std::uint64_t take_credits() {
    const std::uint64_t add = std::uint64_t{owed()} << 32U;
    credited = static_cast<std::uint32_t>(received);
    return add;
  }
};

/// Where some rank's elements start in packed input and output.
struct prefix_sum {
  std::uint64_t sent;
  std::uint64_t received;
};

/// The room for a payload and its header.
WARPWEFT_HOST_DEVICE constexpr std::uint64_t slot_stride(std::uint32_t slot_bytes) { return slot_bytes + slot_padding; }

/// Consecutive inboxes whose slots have one size.
struct inbox_run {
  std::uint32_t first;
  std::uint32_t slot_bytes;  // of payload
  std::uint64_t offset;      // in the scratch window
};

/// Inboxes are numbered by neighbour and then by stripe. Those that the unconnected peers share follow.
struct channel_plan {
  std::uint32_t stripes;            // a power of two
  std::uint32_t unconnected_count;  // a multiple of it
  std::uint32_t lag;                // how many chunks each stage of the pipeline trails the stage before it
  std::uint32_t gather;             // how many of an upper level's messages the first level's accumulator holds
  std::uint32_t first_counter;
  std::uint32_t first_advertisement_counter;  // one for each neighbour
  inbox_run lower;                            // the edges of the team's `mapped_levels`
  inbox_run upper;                            // the other edges
  inbox_run unconnected;
  std::uint64_t accumulators_offset;  // in the scratch: slots as large as the upper ones, by stripe and then level
  std::uint8_t first_accumulator[max_levels + 1];  // of each level among a stripe's, and then how many there are
  edge_state* edges;                               // by inbox
  prefix_sum* prefix_sums;                         // for uneven calls: one for every 2^prefix_sum_shift ranks
  bool* refused;                                   // whether the uneven call in progress moves no data
  std::uint32_t* idle_stripes;  // a bit for each whose block has done its part of the call in progress

  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr const inbox_run& run_of(std::uint32_t inbox) const {
    return inbox < upper.first ? lower : (inbox < unconnected.first ? upper : unconnected);
  }

  /// The longest payload on a level's edges.
  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr std::uint32_t slot_bytes(const level_plan& level) const {
    return level.first_neighbour * stripes < upper.first ? lower.slot_bytes : upper.slot_bytes;
  }
};

struct team_plan {
  int ranks;
  int levels;
  int depth;          // the levels at which this rank has a group
  int mapped_levels;  // the lowest ones, whose groups all reach each other's memory
  path place;
  std::uint32_t neighbours;   // the most that any rank has
  std::uint32_t least_piece;  // bytes; a pipeline's messages are no shorter
  std::uint32_t first_cts_counter;
  std::uint32_t cts_counters;  // for each rank
  std::uint64_t* used_cts;     // how much of each clear-to-send counter has been used
  std::uint32_t prefix_sum_shift;
  std::uint32_t bundles;    // runs of up to `level[0].core` ranks from one group of the first level
  const int* bundle_ranks;  // -1 where a bundle is short
  const member* members;
  const channel_plan* channels;
  level_plan level[max_levels];
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

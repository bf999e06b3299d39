// The memory that collectives use in a team of up to eight ranks that all map each other, and the state of a channel.
//
// Each rank has a workspace for each channel, in device memory. It holds two inboxes of packets, which calls use by
// turns, and then the staging slots: for each stripe, two sets with one slot for each rank.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/call/unseen_overflows.hpp>
#include <warpweft/collectives/topology/plan.hpp>
#include <warpweft/core/algorithm.hpp>
#include <warpweft/platform/vocabulary.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Eight bytes of data travel as two packets. Each packet has four bytes of data and the call's flag, so the receiver
/// sees from the packet itself that it has arrived.
using packet_pair = platform::word_pair;
inline constexpr std::uint32_t pair_payload = 8;

/// An inbox has one tile from each sender, then the next from each, and so on. A warp's stores then fill whole lines,
/// and a lane finds every sender's pair at a constant distance from one address.
inline constexpr std::uint32_t tile_pairs = 32;

/// The most blocks that share the work of one call.
inline constexpr std::uint32_t max_call_blocks = 64;

struct workspace_layout {
  std::uint32_t pairs = 0;  // from one sender in one inbox; 0 if the team has no workspace
  std::uint32_t stripes = 0;
  std::uint32_t slot_bytes = 0;

  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr std::uint32_t inbox_bytes(int ranks) const {
    return pairs * static_cast<std::uint32_t>(ranks) * static_cast<std::uint32_t>(sizeof(packet_pair));
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr std::uint32_t bytes(int ranks) const {
    return 2 * (inbox_bytes(ranks) + (stripes * static_cast<std::uint32_t>(ranks) * slot_bytes));
  }
};

/// What all ranks choose an algorithm by.
struct algorithm_terms {
  workspace_layout first;   // of channel 0
  workspace_layout others;  // of each other channel
  algorithm forced = algorithm::automatic;

  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr workspace_layout layout(int channel) const {
    return {channel == 0 ? first.pairs : others.pairs, channel == 0 ? first.stripes : others.stripes,
            channel == 0 ? first.slot_bytes : others.slot_bytes};
  }
};

/// A byte for each rank, which counts and wraps.
struct rank_counts {
  std::uint64_t bytes;

  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr std::uint64_t of(int rank) const { return bytes >> (8 * rank) & 0xffU; }

  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr rank_counts with_one_more(int rank) const {
    return {bytes ^ ((of(rank) ^ ((of(rank) + 1) & 0xffU)) << (8 * rank))};
  }
};

struct alignas(16) workspace_table {
  std::byte* of[max_group];  // by rank in the team
};

/// Device memory: one for each channel of every team.
struct alignas(128) team_channel {
  std::uint64_t claim;   // see claim.hpp
  std::uint64_t holder;  // a `caller`: whoever made the latest claim
  rank_counts sends;     // how many calls of `send` and `send_recv` went to each rank
  rank_counts receives;  // and how many of theirs this rank has received
  workspace_table workspaces;
  alignas(128) std::uint64_t arrivals;  // see grid_barrier.hpp
  unseen_overflows overflows;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

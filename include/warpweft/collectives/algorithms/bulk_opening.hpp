// The start of a long collective among mapped ranks: each says where its buffers lie, and works out its routes.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/algorithms/bulk_routes.hpp>
#include <warpweft/collectives/transport/packets.hpp>
#include <warpweft/device/checks.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// After the opening pairs come one pair for each buffer's location, and then one for each stripe's barriers.
inline constexpr std::uint32_t announced_pairs = opening_pairs + 2;

/// The block's shared memory. Its first lane fills in the request and the plan before the call runs.
struct bulk_state {
  request asked;
  bulk_plan plan;
  bool aligned;  // every `place` is aligned for 16-byte accesses
  stage_schedule schedule;
  std::uint64_t locations[2][max_group];  // of each rank's input and output, as it announced them
  window_buffers windows;
  stage_route stages[bulk_stages];
};

WARPWEFT_DEVICE WARPWEFT_INLINE bulk_state& this_bulk_state() {
  return platform::block_shared<bulk_state, platform::shared_region::algorithm>();
}

/// Where the input and the output lie. Each is `offset << offset_shift | (place in the directory + 1)`, or 0 for plain
/// memory.
struct announcement {
  static constexpr unsigned offset_shift = 16;

  std::uint64_t in;
  std::uint64_t out;
};

/// Windows may overlap, and any will do.
struct any_window {
  WARPWEFT_DEVICE announcement operator()(const announcement& one, const announcement& other) const {
    return {one.in != 0 ? one.in : other.in, one.out != 0 ? one.out : other.out};
  }
};

/// Each lane looks at its own part of the directory.
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU announcement find_windows(const call_state& call, const bulk_state& state,
                                                                 const call_lanes& lanes) {
  const request& asked = state.asked;
  const world_state& world = *call.world.state;
  // Pairs with the host's upload of a new entry.
  const std::uint32_t places = platform::load_acquire<scope::system>(&world.places_used);
  announcement found{};
  WARPWEFT_NO_UNROLL
  for (std::uint32_t index = lanes.lane; index < places; index += lanes.width) {
    const directory_entry& entry = world.directory[index];
    // Pairs with the host, as in `locate`.
    if (platform::load_acquire<scope::system>(&entry.findable) != directory_entry::mapped_by_all) continue;
    const std::uint64_t start = platform::load<scope::system>(&entry.data);
    const std::uint64_t bytes = platform::load<scope::system>(&entry.bytes);
    const auto location_of = [&](const std::byte* buffer, bool exposed, bool one_share)
                                 WARPWEFT_INLINE_LAMBDA -> std::uint64_t {
      const std::uint64_t offset = reinterpret_cast<std::uintptr_t>(buffer) - start;
      const std::uint64_t length = one_share ? state.plan.share : state.plan.total;
      return exposed && fits(offset, length, bytes) ? offset << announcement::offset_shift | (index + 1) : 0;
    };
    found = any_window{}(
        found,
        {location_of(asked.in, bulk_router::exposes_input(asked, call.rank), asked.what == operation::gather),
         location_of(asked.out, bulk_router::exposes_output(asked, call.rank), asked.what == operation::scatter)});
  }
  return this_block().reduce(found, any_window{});
}

/// The first block posts the opening, and where this rank's buffers lie.
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU void announce(call_state& call, const bulk_state& state,
                                                     const call_lanes& lanes) {
  const packet_inbox box(call);
  box.clear_before_wrap(lanes);
  const announcement found = call.who.how() == algorithm::windows ? find_windows(call, state, lanes) : announcement{};
  if (!lanes.leads()) return;
  // Pairs with the peers' `acquire`: they may then read this rank's input, and write its output and its slots.
  if (call.who.form() == call_form::stream) {
    platform::release_by_launch();
  } else {
    platform::release<scope::system>();
  }
  WARPWEFT_NO_UNROLL
  for (std::uint32_t index = 0; index < opening_pairs; ++index) {
    box.post_opening(index);
    const std::uint64_t location = index == 0 ? found.in : found.out;
    box.post(opening_pairs + index, box.everyone(),
             [location](int /*peer*/) WARPWEFT_INLINE_LAMBDA { return location; });
  }
}

/// What `peer` announced, as this rank maps it.
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU std::byte* announced_address(const call_state& call, std::uint64_t location,
                                                                    int peer) {
  if (location == 0) return nullptr;
  const directory_entry& entry = call.world.state->directory[low_bits(location, announcement::offset_shift) - 1];
  const int world_rank = call.members[peer].world_rank;
  // Pairs with the host, which listed the window here before any rank could find it.
  const auto* parts = reinterpret_cast<const peer_entry*>(platform::load_acquire<scope::system>(&entry.peers));
  return parts[world_rank].direct + (location >> announcement::offset_shift);
}

/// Every block checks every rank's opening before it touches that rank's memory. All of a block's lanes call it.
/// Returns false if the world has failed.
WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU bool open_bulk() {
  call_state& call = this_call();
  bulk_state& state = this_bulk_state();
  const call_lanes lanes = call_lanes::of_block(call);
  if (lanes.block == 0) announce(call, state, lanes);

  const packet_inbox box(call);
  bool going = true;
  WARPWEFT_NO_UNROLL
  for (std::uint32_t index = lanes.lane; index < announced_pairs && going; index += lanes.width) {
    rank_words got;
    going = box.collect(index, box.everyone(), got, index == 0 && lanes.block == 0);
    WARPWEFT_UNROLL
    for (int peer = 0; peer < max_group; ++peer) {
      if (index >= opening_pairs) state.locations[index - opening_pairs][peer] = got.of[peer];
    }
  }
  if (platform::sync_and_vote(this_block(), !going)) return false;

  WARPWEFT_NO_UNROLL
  for (std::uint32_t index = lanes.lane; index < 2 * static_cast<unsigned>(call.ranks); index += lanes.width) {
    const auto peer = static_cast<int>(index / 2);
    box.acquire(0, peer);  // pairs with the release in the peer's `announce`
    std::byte* mapped = announced_address(call, state.locations[index % 2][peer], peer);
    if (index % 2 == 0) state.windows.in[peer] = mapped;
    if (index % 2 != 0) state.windows.out[peer] = mapped;
  }
  if (lanes.leads()) state.aligned = true;
  lanes.sync();

  const bulk_router router(state.asked, state.plan, state.windows, call);
  // With an odd size of element.
  bool skewed = (state.plan.stripe | state.plan.slot_piece) % sizeof(platform::chunk) != 0;
  WARPWEFT_NO_UNROLL
  for (auto peer = static_cast<int>(lanes.lane); peer < call.ranks; peer += static_cast<int>(lanes.width)) {
    router.route(peer, state.stages);
    WARPWEFT_UNROLL
    for (const stage_route& stage : state.stages) {
      skewed = skewed || !stage.from[peer].aligned() || !stage.to[peer].aligned();
    }
  }
  if (lanes.lane == lanes.width - 1) {  // in another warp, where there is one
    state.schedule = router.schedule();
    if (lanes.block == 0 && state.schedule.staged) {  // for `team::last_algorithm`
      platform::store<scope::device>(&call.channel->holder, call.who.with(algorithm::staged).bits);
    }
  }
  if (platform::sync_and_vote(this_block(), skewed)) {
    if (lanes.leads()) state.aligned = false;
    lanes.sync();
  }
  return true;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

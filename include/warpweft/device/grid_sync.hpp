// A barrier for the blocks of one kernel.
#pragma once

#include <cstdint>

#include <warpweft/device/checks.hpp>
#include <warpweft/device/leader.hpp>
#include <warpweft/device/patience.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Every thread of the kernel calls it; on return each sees what all did before. The grid must have at most
/// `max_resident_blocks` blocks. A failure or the time-out ends it. The barrier belongs to the view's channel, so
/// kernels that run at the same time use different channels.
WARPWEFT_DEVICE inline status grid_sync(const world_view& world) {
  using namespace detail;
  const auto& handle = access::handle(world);
  return lead(this_block(), [&] {
    if (const status checked = check_world(handle, operation::grid_sync); checked != status::ok) return checked;
    channel_state& queue = handle.queue();
    const auto blocks = static_cast<std::uint32_t>(block_count());
    const std::uint32_t round = platform::load<scope::device>(&queue.grid_round);

    platform::release<scope::device>();  // pairs with the last block's acquire
    if (platform::fetch_add<scope::device>(&queue.grid_arrivals, 1U) == blocks - 1) {
      (void)platform::load_acquire<scope::device>(&queue.grid_arrivals);
      platform::store<scope::device>(&queue.grid_arrivals, 0U);
      platform::release<scope::device>();  // pairs with the other blocks' acquire
      platform::store<scope::device>(&queue.grid_round, round + 1);
      return status::ok;
    }
    end_burst(handle);
    patience wait;
    while (platform::poll<scope::device>(&queue.grid_round) == round) {
      const std::uint32_t arrived = platform::load<scope::device>(&queue.grid_arrivals);
      const status state =
          wait.endure(handle, awaiting::peer,
                      {status::timeout, operation::grid_sync, problem::awaited_grid, -1, 0, arrived, blocks});
      if (state != status::ok) return state;
    }
    platform::acquire_polled<scope::device>();
    return status::ok;
  });
}

}  // namespace warpweft::inline WARPWEFT_ABI

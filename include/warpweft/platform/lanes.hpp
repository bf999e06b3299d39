// The kernel side of the platform: groups of lanes, scoped memory accesses, fences and the clock.
//
// Every back end has these in `detail::platform`. The accesses are for global memory, not for block scratch.
//
//   load<S>, store<S>, store_pair   relaxed and atomic; store_pair has system scope and is atomic word by word
//   load_pair                       the same for the two words that store_pair wrote
//   load_cached                     a load that may miss any write which nothing has ordered before it; not for spins
//   load_acquire<S>                 later accesses stay after it, and after earlier loads that the lane has branched on
//   poll<S>, acquire_polled<S>()    the same in two steps: a spin's loads, and one call when it has ended. Neither
//                                   acquires alone: NVIDIA does it in the first, and AMD in the second.
//   fetch_add<S>, exchange<S>, compare_exchange<S>   relaxed; they return the old value
//   fetch_and<S>, fetch_or<S>, fetch_xor<S>          the same
//   add<S>                          a fetch_add that returns nothing, so that nothing waits for an answer
//   release<S>()                    earlier accesses, and those that barriers ordered before, precede the next store
//   release_by_launch()             the same for what earlier kernels wrote, which on NVIDIA their end has published
//   release_on_cpu()                a release that only C++'s memory model needs; no code on a GPU
//   release_completed()             the same for earlier loads, and for stores that a system fence has completed
//   order_by_branch()               later stores stay after loads that the lane has branched on; free on a GPU
//   drain()                         lets another warp's release cover the caller's stores; a block's barrier does it
//   fence_system()                  sequentially consistent
//   load_chunk, store_chunk         plain 16-byte accesses to any memory
//   opaque(x)                       x, but nothing made from it is worked out ahead of a loop and kept in registers
//   in_registers(x)                 a copy of the structure x that does not pass through the stack
//   active_lanes                    the lanes of a warp that are calling together
//   reserve(counter, n)             a fetch_add that the active lanes share; ranges ascend with the lane
//   clock(), relax(spins, crowded)  the time in ticks, and the pause in a spin
//   launch_tag()                    the same in all blocks of a kernel; its low bits tell running kernels apart
//   compares_lanes<Group>           whether the group has `compare`, which only the CPU's do
//   cancelled()                     whether the lane's stream is being destroyed during unwinding; never on a GPU
//   sync_and_vote(group, mine)      one barrier, which also says whether `mine` was true for any lane
//   block_shared<T, Region>()       the library's own shared memory: not initialised, and one T in a region at a time
//   adapt(group)                    gives a vendor's group the members of ours
#pragma once

#include <warpweft/core/config.hpp>

#if defined(WARPWEFT_CPU)
#include <warpweft/platform/cpu/groups.hpp>
#include <warpweft/platform/cpu/intrinsics.hpp>
#else
#include <warpweft/platform/gpu/active_lanes.hpp>
#include <warpweft/platform/gpu/groups.hpp>
#endif

namespace warpweft::inline WARPWEFT_ABI {

/// The caller's warp among those of the grid. A block's last warp counts even if it is short.
WARPWEFT_DEVICE inline int warp_index() {
  return (block_index() * detail::platform::warps_in_block()) + detail::platform::warp_in_block();
}

WARPWEFT_DEVICE inline int warp_count() { return block_count() * detail::platform::warps_in_block(); }

}  // namespace warpweft::inline WARPWEFT_ABI

// The memory of a team's routes. It is only ever reused for another route, so a stale view reads a different generation
// there and is refused. A training step, which makes a route for each layer, also allocates nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <warpweft/host/memory/private_memory.hpp>
#include <warpweft/moe/state.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// Any thread may use it. The team and each of its `moe` objects keep it alive.
class route_pool {
 public:
  struct lease {
    private_memory memory;  // it is free again once the kernels that were enqueued before its end have run
    std::uint32_t generation;
  };

  /// An empty route.
  lease take(const platform::device& on, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    auto spare = std::ranges::find_if(
        blocks_, [&](const block& each) { return each.bytes == bytes && each.memory.use_count() == 1; });
    if (spare == blocks_.end()) spare = blocks_.insert(spare, {platform::allocate_private(on, bytes), bytes});
    lease taken{private_memory(spare->memory), ++generations_};
    const route_header empty{0, 0, taken.generation};
    platform::upload(on, taken.memory.device_data(), &empty, sizeof empty);
    return taken;
  }

 private:
  struct block {
    std::shared_ptr<platform::segment> memory;
    std::size_t bytes;
  };

  std::mutex mutex_;
  std::vector<block> blocks_;
  std::uint32_t generations_ = 0;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

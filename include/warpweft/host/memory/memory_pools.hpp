// A world's heaps, and the rule that says in which of them a window goes.
#pragma once

#include <cstddef>
#include <memory>

#include <warpweft/host/memory/heap.hpp>
#include <warpweft/host/window_options.hpp>
#include <warpweft/util/log.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

class memory_pools {
 public:
  /// The host heap's first arena has `reserved` bytes on top of the room for small windows.
  [[gnu::cold]] memory_pools(const platform::device& on, proxy::rail_set& nics, std::size_t reserved, bool skip_flush,
                             const logger& log)
      : host_(on, heap_kind::host, reserved + first_bytes, &nics),
        unshared_(on, heap_kind::unshared, 64 << 10, nullptr) {
#if defined(WARPWEFT_COUNT_COSTS)  // so that an address says whether a GPU would have it in pinned memory
    device_ = std::make_unique<heap>(on, heap_kind::device, first_bytes, &nics);
#endif
    if (on.memory_is_host()) return;
    const proxy::strategy& plan = nics.plan();
    if (nics.traits().device_memory && plan.write && (plan.read || !on.needs_flush())) {
      try {
        device_ = std::make_unique<heap>(on, heap_kind::device, first_bytes, &nics);
        if (on.needs_flush() && !skip_flush) nics.flush_by_reading(device_->first().regions);
        nics_reach_device_ = true;
        return;
      } catch (const error& refusal) {
        if (refusal.status() != status::unsupported) throw;
        log(log_level::warn, "windows for other hosts go to host memory: %s", refusal.what());
      }
    }
    device_ = std::make_unique<heap>(on, heap_kind::device, first_bytes, nullptr);
  }

  [[nodiscard]] bool nics_reach_device() const { return nics_reach_device_; }

  /// If device memory is host memory, as on the CPU back end, one heap serves both placements.
  heap& at(placement where) { return where == placement::device && device_ ? *device_ : host_; }
  heap& unshared() { return unshared_; }

  void free_surplus() {
    host_.free_surplus();
    if (device_) device_->free_surplus();
  }

  /// `all_map` says that every member maps this rank's device memory. `all_do_atomics` says that every member can do
  /// atomics on every other's.
  [[nodiscard]] placement choose(const window_options& wanted, bool all_map, bool all_do_atomics) const {
    if (wanted.placement != placement::automatic) return wanted.placement;
    const bool on_device = wanted.atomics ? all_do_atomics : all_map || nics_reach_device_;
    return on_device ? placement::device : placement::host;
  }

 private:
  static constexpr std::size_t first_bytes = 8 << 20;

  heap host_;
  heap unshared_;
  std::unique_ptr<heap> device_;
  bool nics_reach_device_ = false;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

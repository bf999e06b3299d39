// Says the goodbye of every world that is still open when the process exits.
#pragma once

#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/host/world_core.hpp>
#include <warpweft/platform/process.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// `exit` destroys no local variable, and a proxy that ran on would call a libfabric that is being unloaded.
struct open_worlds {
  std::mutex mutex;
  std::vector<std::weak_ptr<world_core>> cores;
  bool hooked = false;
  std::vector<std::shared_ptr<world_core>> inherited;  // from before a fork, and never destroyed

  /// The world lasts until `exit` at most.
  void watch(const std::shared_ptr<world_core>& core);

  void keep(std::shared_ptr<world_core> core) {
    const std::scoped_lock lock(mutex);
    inherited.push_back(std::move(core));
  }
};
[[gnu::visibility("default")]] inline constinit platform::per_process<open_worlds> worlds_to_close;

[[gnu::cold]] inline void close_worlds_at_exit() {
  open_worlds& open = worlds_to_close.get();
  std::unique_lock lock(open.mutex);
  const std::vector<std::weak_ptr<world_core>> cores = std::exchange(open.cores, {});
  lock.unlock();
  std::vector<std::thread> closers;  // side by side, since several may be ranks of one job, and linger for each other
  for (const auto& each : cores) {
    const auto close = [core = each.lock()] {
      if (core) core->close(false);
    };
    try {
      closers.emplace_back(close);
    } catch (const std::exception&) {
      close();
    }
  }
  for (std::thread& each : closers) each.join();
}

inline void open_worlds::watch(const std::shared_ptr<world_core>& core) {
  const std::scoped_lock lock(mutex);
  std::erase_if(cores, [](const auto& each) { return each.expired(); });
  cores.push_back(core);
  if (!std::exchange(hooked, true)) (void)std::atexit(close_worlds_at_exit);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

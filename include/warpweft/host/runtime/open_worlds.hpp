// What the end of the process does with the worlds that are still open, and with a failure that nobody has handled.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/host/runtime/world_core.hpp>
#include <warpweft/proxy/driver.hpp>
#include <warpweft/util/per_process.hpp>
#include <warpweft/util/thread.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// A world that is closing increments this about once a second, so that `close_all` can tell that it is not stuck.
[[gnu::visibility("default")]] inline constinit std::atomic<std::uint64_t> goodbye_steps{0};

/// Keeps the shared library that holds this code loaded, since handlers and threads will run it.
[[gnu::cold, gnu::visibility("hidden")]] inline void pin_module() {
  Dl_info module{};
  if (::dladdr(reinterpret_cast<void*>(&pin_module), &module) != 0) {
    ::dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

/// Exit handlers run in reverse order, so this learns the status before the destructors of the globals made so far.
[[gnu::cold]] inline void watch_exit_status() {
  pin_module();
  ::on_exit(
      [](int code, void* /*unused*/) {
        if (code % 256 != 0) exit_is_failing = true;
      },
      nullptr);
}

/// Turns an exit status of 0 into 1. The C library goes on with the remaining handlers.
[[gnu::cold]] inline void fail_the_process() {
  static const owner_process failed;
  pin_module();
  ::on_exit(
      [](int code, void* /*unused*/) {
        if (code == 0 && failed.is_current()) std::exit(1);
      },
      nullptr);
}

/// `exit` destroys no local variable, and a proxy that ran on would call a libfabric that is being unloaded.
class open_worlds {
 public:
  /// Has the world closed at `exit`, if it is still open then.
  void watch(const std::shared_ptr<world_core>& core) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(cores_, [](const auto& each) { return each.expired(); });
    cores_.push_back(core);
    if (!std::exchange(watching_, true)) watch_exit_status();
  }

  /// Keeps the world from ever being destroyed.
  void keep(std::shared_ptr<world_core> core) {
    const std::scoped_lock lock(mutex_);
    kept_.push_back(std::move(core));
  }

  /// `exit` may have interrupted a thread that holds any lock. So new threads close the worlds, and are abandoned if
  /// they get stuck. They run concurrently, since several worlds may be ranks of one job.
  [[gnu::cold]] void close_all() {
    using namespace std::chrono_literals;
    std::unique_lock lock(mutex_, std::defer_lock);
    if (!lock_during_exit(lock)) return;
    const std::vector<std::weak_ptr<world_core>> cores = std::exchange(cores_, {});
    lock.unlock();

    std::vector<thread> closers;
    for (const auto& each : cores) {
      const std::shared_ptr<world_core> core = each.lock();
      if (!core) continue;
      ++closing_;
      const auto close = [this, core] {
        core->close(false);
        --closing_;
      };
      try {
        closers.emplace_back("exit", close);
      } catch (const std::exception&) {
        close();
      }
    }
    steady_clock::time_point stuck_at;
    for (std::uint64_t seen = ~goodbye_steps; closing_ != 0; std::this_thread::sleep_for(1ms)) {
      if (std::exchange(seen, goodbye_steps) != goodbye_steps) stuck_at = deadline_after(15s);
      if (steady_clock::now() < stuck_at) continue;
      for (thread& each : closers) each.abandon();
      return;
    }
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<world_core>> cores_;
  bool watching_ = false;
  std::vector<std::shared_ptr<world_core>> kept_;
  std::atomic<int> closing_{0};
};

/// Each shared library closes the worlds that it started.
[[gnu::visibility("hidden")]] inline constinit per_process<open_worlds> worlds_to_close;

/// It runs after the destructors of the module's globals, which may still use a world, and before libfabric's.
[[gnu::destructor(101), gnu::cold]] static void close_worlds_at_exit() {
  if (!worlds_to_close.exists()) return;
  if (!exit_is_failing) worlds_to_close.get().close_all();
  if (exit_is_failing) proxy::driver::stop_all();
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// What the end of the process does with the worlds that are still open, and with a failure that nobody has handled.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <warpweft/host/runtime/world_core.hpp>
#include <warpweft/proxy/driver.hpp>
#include <warpweft/util/exit_jobs.hpp>
#include <warpweft/util/per_process.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// A world that is closing increments this about once a second, so that `exit` can tell that it is not stuck.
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

  /// The worlds close concurrently, since several may be ranks of one job.
  [[gnu::cold]] void close_all() {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (!lock_during_exit(lock)) return;
    const std::vector<std::weak_ptr<world_core>> cores = std::exchange(cores_, {});
    lock.unlock();

    std::vector<std::function<void()>> closers;
    for (const auto& each : cores) {
      if (const std::shared_ptr<world_core> core = each.lock()) closers.emplace_back([core] { core->close(false); });
    }
    run_exit_jobs(closers, goodbye_steps, {.may_run_here = true});
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<world_core>> cores_;
  bool watching_ = false;
  std::vector<std::shared_ptr<world_core>> kept_;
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

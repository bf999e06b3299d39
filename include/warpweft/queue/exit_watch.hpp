// Tells the queues that `exit` has been called, before it destroys any static object. It destroys no local variable, so
// nothing else would wait for a local request whose memory belongs to such an object.
//
// Exit handlers and destructors run in the reverse order of their registration, so the handler must be registered after
// that object has been made. `exit` first destroys the calling thread's `exit_sentinel`, which does that. For threads
// that have none, requests register it too. A handler cannot be removed, so both have limits.
#pragma once

#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <vector>

#include <warpweft/host/runtime/open_worlds.hpp>
#include <warpweft/queue/driver.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

class open_queues {
 public:
  [[gnu::cold]] void watch(const std::shared_ptr<driver>& queue) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(all_, [](const auto& each) { return each.expired(); });
    all_.push_back(queue);
  }

  [[gnu::cold]] void exit_begins(int code) {
    if (code % 256 != 0) exit_is_failing = true;
    std::unique_lock lock(mutex_, std::defer_lock);
    if (!lock_during_exit(lock)) return;
    const std::vector<std::weak_ptr<driver>> open = std::exchange(all_, {});
    lock.unlock();
    for (const auto& each : open) {
      if (const std::shared_ptr<driver> queue = each.lock()) queue->exit_begins();
    }
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<driver>> all_;
};

[[gnu::visibility("default")]] inline constinit per_process<open_queues> queues_at_exit;

/// It is hidden, since the handler that it registers lies in the module that it pins.
[[gnu::cold, gnu::visibility("hidden")]] inline void register_exit_handler() {
  if (!queues_at_exit.exists()) return;
  static constinit std::atomic<bool> is_pinned{false};
  if (!is_pinned.exchange(true)) pin_module();  // once, since that waits for any thread that is loading a library
  ::on_exit(
      [](int code, void* /*unused*/) {
        if (queues_at_exit.exists()) queues_at_exit.get().exit_begins(code);
      },
      nullptr);
}

struct exit_sentinel {
  exit_sentinel() = default;
  exit_sentinel(const exit_sentinel&) = delete;
  exit_sentinel& operator=(const exit_sentinel&) = delete;
  /// It cannot tell `exit` from the end of its thread.
  ~exit_sentinel() {
    static constinit std::atomic<std::uint64_t> ended_threads{0};
    if (::gettid() == ::getpid() || ++ended_threads <= 4096) register_exit_handler();
  }

  static bool post() noexcept {
    thread_local const exit_sentinel own;
    return true;
  }
};

inline const bool loading_thread_has_sentinel = exit_sentinel::post();

/// Call it for each request that has not ended at once.
inline void watch_exit() {
  static constinit std::atomic<std::uint64_t> requests{0};
  exit_sentinel::post();
  const std::uint64_t number = requests.fetch_add(1, std::memory_order_relaxed);
  if (number < 1024 || std::has_single_bit(number)) register_exit_handler();
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

// A world that ends serves its peers until they have ended too, for up to 10 s. A rank that destroys a group before its
// peers do should not wait for that, so it then goes on in a thread of its own.
#pragma once

#include <unistd.h>

#include <chrono>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace warpweft_torch {

class lingering {
 public:
  /// Drops `owner`. If the peers are in step, it has been destroyed on return.
  static void release(std::shared_ptr<void> owner) {
    std::promise<void> promise;
    std::shared_future<void> released = promise.get_future();
    std::thread releasing([owner = std::move(owner), promise = std::move(promise)]() mutable {
      owner.reset();
      promise.set_value_at_thread_exit();
    });
    if (released.wait_for(std::chrono::milliseconds(500)) == std::future_status::ready) return releasing.join();
    releasing.detach();
    const std::scoped_lock lock(mutex_);
    late_.emplace_back(::getpid(), std::move(released));
  }

  /// The process must not exit before this has returned.
  static void await_all() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [process, released] : std::exchange(late_, {})) {
      if (process == ::getpid()) released.wait();  // a forked child has no such thread
    }
  }

 private:
  static inline std::mutex mutex_;
  static inline std::vector<std::pair<pid_t, std::shared_future<void>>> late_;
};

}  // namespace warpweft_torch

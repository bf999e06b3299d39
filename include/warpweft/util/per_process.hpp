// State that belongs to the whole process, and its behaviour across `fork`.
#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Set once `exit` has been called with a failing status. The rank then says no goodbye, so its peers count it as lost.
[[gnu::visibility("default")]] inline constinit std::atomic<bool> exit_is_failing{false};

/// Gives up after about a second, since `exit` may have interrupted the thread that holds the mutex.
[[nodiscard, gnu::cold]] inline bool lock_during_exit(std::unique_lock<std::mutex>& lock) {
  for (int tries = 0; tries < 10'000 && !lock.try_lock(); ++tries) ::usleep(50);
  return lock.owns_lock();
}

/// Remembers the process that made it. A forked child inherits its parent's objects but not their threads, so an owner
/// checks this before it cleans up.
class owner_process {
 public:
  [[nodiscard]] bool is_current() const { return id_ == ::getpid(); }

 private:
  pid_t id_ = ::getpid();
};

/// One `T`, made on first use. It is never destroyed, so owners can outlive `main`. A forked child gets a fresh one,
/// since it has none of its parent's threads. Declare it with default visibility, so that shared libraries share it.
template <class T>
class per_process {
 public:
  T& get() {
    instance* current = current_.load(std::memory_order_acquire);  // pairs with the exchange below
    if (current != nullptr && current->owner.is_current()) return current->value;
    auto fresh = std::make_unique<instance>(current);
    // Publishes the instance to the acquire loads in `get` and `exists`. A thread that loses acquires the winner's.
    if (current_.compare_exchange_strong(current, fresh.get(), std::memory_order_acq_rel)) current = fresh.release();
    return current->value;
  }

  /// Whether this process, and not only its parent, has made the `T`.
  [[nodiscard]] bool exists() const {
    const instance* current = current_.load(std::memory_order_acquire);  // pairs with the exchange in `get`
    return current != nullptr && current->owner.is_current();
  }

 private:
  struct instance {
    explicit instance(instance* parents) : inherited(parents) {}

    owner_process owner;
    instance* inherited;  // stays reachable, for leak checkers
    T value;
  };

  std::atomic<instance*> current_{nullptr};
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

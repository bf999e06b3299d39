// A thread for a queue's copies of device memory. The GPU's runtime may block, as behind a kernel, and the queue's
// other messages and its callers must go on meanwhile.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <warpweft/platform/copy_queue.hpp>
#include <warpweft/util/system.hpp>
#include <warpweft/util/thread.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// Any thread may use it. Copies end in the order in which they were added.
class copy_worker {
 public:
  copy_worker() = default;
  copy_worker(const copy_worker&) = delete;
  copy_worker& operator=(const copy_worker&) = delete;
  ~copy_worker() { stop(); }

  /// The thread calls `wake` when copies have ended. If one fails it calls `fail`, and no later one ends.
  [[gnu::cold]] void start(const platform::device& on, std::function<void()> wake,
                           std::function<void(const char*)> fail) {
    copies_.emplace(on);
    thread_ = thread("pieces", [this, wake = std::move(wake), fail = std::move(fail)] {
      try {
        while (run_batch()) wake();
      } catch (const std::exception& failure) {
        fail(failure.what());
      }
    });
  }

  /// Drops the copies that have not started, and waits for the others. One thread at a time may call it.
  [[gnu::cold]] void stop() {
    {
      const std::scoped_lock lock(mutex_);
      is_stopping_ = true;
    }
    has_work_.notify_one();
    thread_.join();
    copies_.reset();
  }

  void add(const platform::copy_request& next) {
    {
      const std::scoped_lock lock(mutex_);
      waiting_.push_back(next);
    }
    has_work_.notify_one();
  }

  /// How many have ended since the last call. As `sleep_word` needs, the count is sequentially consistent.
  std::size_t take_ended() { return ended_ == 0 ? 0 : ended_.exchange(0); }

  /// How long the runtime has had the copies that are running now.
  [[nodiscard]] duration running_for() const {
    const std::scoped_lock lock(mutex_);
    return running_since_ ? steady_clock::now() - *running_since_ : duration::zero();
  }

 private:
  static constexpr std::size_t batch_bytes = 8 << 20;  // half of a source's window, so that both ends stay busy

  bool run_batch() {
    std::unique_lock lock(mutex_);
    running_since_.reset();
    has_work_.wait(lock, [this] { return is_stopping_ || !waiting_.empty(); });
    if (is_stopping_) return false;
    batch_.clear();
    for (std::size_t bytes = 0; bytes < batch_bytes && !waiting_.empty(); waiting_.pop_front())
      bytes += batch_.emplace_back(waiting_.front()).bytes;
    running_since_ = steady_clock::now();
    lock.unlock();
    copies_->run(batch_);
    ended_ += batch_.size();
    return true;
  }

  std::optional<platform::copy_queue> copies_;
  std::vector<platform::copy_request> batch_;
  std::atomic<std::size_t> ended_{0};

  mutable std::mutex mutex_;  // never held during a call to the runtime
  std::condition_variable has_work_;
  std::list<platform::copy_request> waiting_;
  std::optional<steady_clock::time_point> running_since_;
  bool is_stopping_ = false;
  thread thread_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

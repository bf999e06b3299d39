// A stream on the CPU: a thread that works through a queue.
#pragma once

#include <pthread.h>
#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/platform/cpu/crew.hpp>
#include <warpweft/platform/cpu/device.hpp>
#include <warpweft/platform/cpu/guard.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::cpu {

struct queue_directory;

class queue {
 public:
  /// Without `settings`, each launch takes those of the thread that makes it.
  queue(const std::optional<device_settings>& settings, queue_directory& directory)
      : settings_(settings), directory_(&directory) {
    try {
      worker_ = std::thread([this] { serve(); });
    } catch (const std::system_error& refusal) {
      throw_error(status::out_of_resources, "stream: cannot start a thread (%s); raise ulimit -u and ulimit -v",
                  refusal.what());
    }
  }
  queue(const queue&) = delete;
  queue(queue&&) = delete;
  queue& operator=(const queue&) = delete;
  queue& operator=(queue&&) = delete;
  ~queue() {
    {
      const std::scoped_lock lock(mutex_);
      closing_ = true;
    }
    arrivals_.advance();
    worker_.join();
  }

  /// Where it is listed, which need not be the directory of the shared library that destroys it.
  [[nodiscard]] queue_directory& directory() const { return *directory_; }

  void launch(std::unique_ptr<bound_kernel> kernel, const grid& shape) {
    task next;
    next.kernel = std::move(kernel);
    next.settings = settings_ ? *settings_ : device::current().settings();
    next.shape = shape;
    if (shape.threads == 0) next.shape.threads = next.settings.cpu_lanes;
    push(std::move(next));
  }

  /// On an idle stream the caller copies at once, which saves two thread switches.
  void copy(void* dst, const void* src, std::size_t bytes) {
    task next;
    next.dst = guarded_pages::reachable(dst, bytes);
    next.src = guarded_pages::reachable(src, bytes);
    next.bytes = bytes;
    if (idle()) {
      run(next);
    } else {
      push(std::move(next));
    }
  }

  /// Keeps `owner` until everything enqueued so far has ended.
  void hold(const std::shared_ptr<void>& owner) {
    const std::scoped_lock lock(mutex_);
    if (!tasks_.empty()) tasks_.back().held.push_back(owner);
  }

  /// Waits for everything enqueued so far.
  void drain() {
    std::unique_lock lock(mutex_);
    for (const std::uint64_t goal = pushed_; finished_ < goal; lock.lock()) {
      const std::uint32_t seen = departures_.now();
      lock.unlock();
      departures_.wait_past(seen, idle_patience);
    }
  }

  /// Throws the first failure since the last call.
  void throw_if_failed() {
    const std::scoped_lock lock(mutex_);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  void cancel() { __atomic_store_n(cancelled(), true, __ATOMIC_RELAXED); }

 private:
  /// A launch, or without a kernel a copy.
  struct task {
    std::unique_ptr<bound_kernel> kernel;
    grid shape;
    device_settings settings;
    void* dst = nullptr;
    const void* src = nullptr;
    std::size_t bytes = 0;
    std::vector<std::shared_ptr<void>> held;
  };

  /// A caller that is so far ahead lets the kernels run. A longer queue would leave the cache, and fault in new pages.
  static constexpr std::uint64_t long_queue = 512;

  [[nodiscard]] bool* cancelled() const { return reinterpret_cast<bool*>(cancel_page_.data()); }

  bool idle() {
    const std::scoped_lock lock(mutex_);
    return tasks_.empty();
  }

  void push(task next) {
    std::unique_lock lock(mutex_);
    tasks_.push_back(std::move(next));
    const bool far_ahead = ++pushed_ - finished_ > long_queue;
    lock.unlock();
    arrivals_.advance();
    if (far_ahead) ::sched_yield();
  }

  void run(const task& work) {
    if (!work.kernel) {
      std::memmove(work.dst, work.src, work.bytes);
      return;
    }
    grid_run lanes(*work.kernel, work.shape, work.settings, cancelled());
    if (work.settings.cpu_guarded) {
      run_with_access([&lanes] { crew().run(lanes); });  // a child has none of the pool's threads
    } else {
      crew_.run(lanes);
    }
  }

  /// The task stays in the queue while it runs, so that `hold` and `idle` count it. Null: the queue is closed.
  const task* wait_for_task() {
    for (;;) {
      const std::uint32_t seen = arrivals_.now();
      {
        const std::scoped_lock lock(mutex_);
        if (!tasks_.empty()) return &tasks_.front();
        if (closing_) return nullptr;
      }
      arrivals_.wait_past(seen, idle_patience);
    }
  }

  task pop() {
    const std::scoped_lock lock(mutex_);
    task done = std::move(tasks_.front());
    tasks_.pop_front();
    return done;
  }

  void serve() {
    ::pthread_setname_np(::pthread_self(), "warpweft-stream");
    while (const task* work = wait_for_task()) {
      try {
        run(*work);
      } catch (...) {
        const std::scoped_lock lock(mutex_);
        if (!failure_) failure_ = std::current_exception();
      }
      pop();  // what it held is destroyed here, outside the lock
      {
        const std::scoped_lock lock(mutex_);
        ++finished_;
      }
      departures_.advance();
    }
  }

  std::optional<device_settings> settings_;
  queue_directory* directory_;
  mapping cancel_page_{sizeof(bool), MAP_SHARED};  // a kernel in a child process watches it too
  crew crew_;

  std::mutex mutex_;
  std::deque<task> tasks_;
  std::uint64_t pushed_ = 0;
  std::uint64_t finished_ = 0;
  std::exception_ptr failure_;
  bool closing_ = false;

  epoch arrivals_;
  epoch departures_;
  std::thread worker_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::cpu

// Runs a group's calls on CPU tensors one at a time, in the order issued.
//
// A future's callback may make another call and wait for it, as DDP's hooks do. So a thread gives up its turn before it
// runs callbacks, and another takes the next call.
#pragma once

#include <pthread.h>

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "work.hpp"

namespace warpweft_torch {

/// A callback can drop the last reference to a group, whose own thread then ends it.
inline void join_unless_self(std::thread& thread) {
  if (thread.joinable()) thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
}

class worker : public std::enable_shared_from_this<worker> {
 public:
  struct job {
    c10::intrusive_ptr<host_work> work;
    std::function<std::exception_ptr()> run;  // returns the failure, if there is one
  };

  /// A caller that is about to wait runs the job itself if no other is ahead, which saves two thread switches.
  void submit(job next, bool caller_waits) {
    std::unique_lock lock(mutex_);
    if (stopped_ || (caller_waits && !busy_ && jobs_.empty())) return take_turn(lock, std::move(next));
    jobs_.push_back(std::move(next));
    find_thread();
  }

  /// Waits for all jobs, and ends the threads.
  void stop() {
    std::unique_lock lock(mutex_);
    drained_.wait(lock, [&] { return !busy_ && jobs_.empty(); });
    stopped_ = true;
    std::vector<std::thread> threads = std::move(threads_);
    lock.unlock();
    runnable_.notify_all();
    for (std::thread& each : threads) join_unless_self(each);
  }

 private:
  static constexpr std::size_t most_threads = 16;

  /// Leaves `lock` unlocked. Releasing a tensor can take Python's lock, so that never happens under this one.
  void take_turn(std::unique_lock<std::mutex>& lock, job mine) {
    busy_ = true;
    lock.unlock();
    const bool has_callbacks = mine.work->settle(mine.run());
    if (!has_callbacks) mine.work->announce();
    lock.lock();
    busy_ = false;
    jobs_.empty() ? drained_.notify_all() : find_thread();
    lock.unlock();
    if (has_callbacks) mine.work->announce();
    mine = {};
  }

  void find_thread() {
    if (busy_) return;
    if (idle_ != 0 || threads_.size() == most_threads) return runnable_.notify_one();
    ++idle_;
    threads_.emplace_back([self = shared_from_this()] { self->serve(); });
  }

  void serve() {
    ::pthread_setname_np(::pthread_self(), "ww-torch");
    for (std::unique_lock lock(mutex_);; ++idle_) {
      runnable_.wait(lock, [&] { return stopped_ || (!busy_ && !jobs_.empty()); });
      if (stopped_) return;
      --idle_;
      job next = std::move(jobs_.front());
      jobs_.pop_front();
      take_turn(lock, std::move(next));
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable runnable_;
  std::condition_variable drained_;
  std::deque<job> jobs_;
  std::vector<std::thread> threads_;
  std::size_t idle_ = 0;
  bool busy_ = false;
  bool stopped_ = false;
};

}  // namespace warpweft_torch

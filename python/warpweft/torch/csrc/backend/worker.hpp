// Runs a group's calls on CPU tensors one at a time, in the order issued, and its futures' callbacks.
//
// A future's callback may make another call and wait for it, as DDP's hooks do. So a thread gives up its turn before it
// runs callbacks, and another takes the next call. There are as many threads as the callbacks that wait at once need.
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
    if (stopped_) drained_.wait(lock, [&] { return !busy_; });  // callbacks may still make calls
    if (stopped_ || (caller_waits && !busy_ && jobs_.empty())) return take_turn(lock, std::move(next));
    jobs_.push_back(std::move(next));
    find_thread();
  }

  /// Announces a work that was settled elsewhere. Until `stop`, its callbacks do not hold up the caller.
  void announce(c10::intrusive_ptr<host_work> work) {
    if (work->has_callbacks()) {
      const std::scoped_lock lock(mutex_);
      if (!stopped_) {
        settled_.push_back(std::move(work));
        return find_thread();
      }
    }
    work->announce();
  }

  /// Waits for all jobs and callbacks, and ends the threads.
  void stop() {
    std::unique_lock lock(mutex_);
    drained_.wait(lock, [&] { return !busy_ && jobs_.empty() && settled_.empty(); });
    stopped_ = true;
    std::vector<std::thread> threads = std::move(threads_);
    lock.unlock();
    runnable_.notify_all();
    for (std::thread& each : threads) join_unless_self(each);
  }

 private:
  static constexpr std::size_t most_threads = 16;  // besides those in callbacks

  /// Leaves `lock` unlocked. Releasing a tensor can take Python's lock, so that never happens under this one.
  void take_turn(std::unique_lock<std::mutex>& lock, job mine) {
    busy_ = true;
    lock.unlock();
    mine.work->settle(mine.run());
    if (!mine.work->has_callbacks()) mine.work->announce();
    lock.lock();
    busy_ = false;
    mine.work->has_callbacks() ? run_callbacks(lock, *mine.work) : hand_over();
    lock.unlock();
    mine = {};
  }

  void run_callbacks(std::unique_lock<std::mutex>& lock, host_work& work) {
    ++in_callbacks_;
    hand_over();
    lock.unlock();
    work.announce();
    lock.lock();
    --in_callbacks_;
  }

  /// Leaves what is queued to another thread.
  void hand_over() {
    if (jobs_.empty()) drained_.notify_all();
    find_thread();
  }

  [[nodiscard]] bool is_runnable() const { return !settled_.empty() || (!busy_ && !jobs_.empty()); }

  void find_thread() {
    if (!is_runnable()) return;
    if (idle_ != 0 || threads_.size() >= most_threads + in_callbacks_) return runnable_.notify_one();
    ++idle_;
    threads_.emplace_back([self = shared_from_this()] { self->serve(); });
  }

  void serve() {
    ::pthread_setname_np(::pthread_self(), "ww-torch");
    for (std::unique_lock lock(mutex_);; ++idle_) {
      runnable_.wait(lock, [&] { return stopped_ || is_runnable(); });
      if (stopped_) return;
      --idle_;
      if (settled_.empty()) {
        job next = std::move(jobs_.front());
        jobs_.pop_front();
        take_turn(lock, std::move(next));
      } else {
        const c10::intrusive_ptr<host_work> next = std::move(settled_.front());
        settled_.pop_front();
        run_callbacks(lock, *next);
        lock.unlock();  // to release it
      }
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable runnable_;
  std::condition_variable drained_;
  std::deque<job> jobs_;
  std::deque<c10::intrusive_ptr<host_work>> settled_;  // their callbacks have yet to run
  std::vector<std::thread> threads_;
  std::size_t idle_ = 0;
  std::size_t in_callbacks_ = 0;
  bool busy_ = false;
  bool stopped_ = false;
};

}  // namespace warpweft_torch

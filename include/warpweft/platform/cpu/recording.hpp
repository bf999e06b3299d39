// What a capture collects on the CPU, and how it is replayed.
//
// Each stream of a capture is a branch, which has a thread of its own in a replay. So work that the capture did not
// order really overlaps, as on a GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/platform/cpu/position.hpp>
#include <warpweft/platform/cpu/tasks.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::cpu {

/// For each branch, how many of its steps come before some point.
using vector_clock = std::vector<std::uint64_t>;

class recording {
 public:
  /// Branch 0 is the stream on which the capture began.
  explicit recording(std::uint64_t id) : id_(id), branches_(1) {}

  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] bool has_ended() const { return ended_; }

  std::size_t add_branch() {
    const std::scoped_lock lock(mutex_);
    branches_.emplace_back();
    return branches_.size() - 1;
  }

  void add_step(std::size_t index, std::unique_ptr<task> work) {
    const std::scoped_lock lock(mutex_);
    if (broken_) throw_error(status::invalid_argument, "an earlier error has invalidated this stream's capture");
    branch& on = branches_[index];
    on.steps.push_back({std::move(work), on.clock});
    on.clock.resize(branches_.size());
    ++on.clock[index];
  }

  [[nodiscard]] vector_clock clock_of(std::size_t index) {
    const std::scoped_lock lock(mutex_);
    return branches_[index].clock;
  }

  /// The branch's later steps come after `point`.
  void order_after(std::size_t index, const vector_clock& point) {
    const std::scoped_lock lock(mutex_);
    vector_clock& clock = branches_[index].clock;
    clock.resize(branches_.size());
    for (std::size_t i = 0; i < point.size(); ++i) clock[i] = std::max(clock[i], point[i]);
  }

  /// As in CUDA, a call that a capture does not allow also spoils it.
  [[noreturn, gnu::cold]] void refuse(const char* why) {
    if (!has_ended()) broken_ = true;
    throw_error(status::invalid_argument, "%s", why);
  }

  /// Takes all of its streams out of the capture. Returns why it cannot be replayed, or null.
  const char* end() {
    const std::scoped_lock lock(mutex_);
    ended_ = true;
    if (broken_) return "an error has invalidated it";
    vector_clock& joined = branches_[0].clock;
    joined.resize(branches_.size());
    for (std::size_t i = 0; i < branches_.size(); ++i) {
      if (joined[i] != branches_[i].steps.size()) return "a stream that was forked has work that was not joined";
    }
    return nullptr;
  }

  /// Runs every step, and then throws the first failure. Two replays must not overlap.
  void replay(thread_pool& lanes, const bool* cancelled) {
    const std::scoped_lock lock(replaying_);  // a cancelled stream does not wait for its turn
    for (branch& each : branches_) each.finished = 0;
    task_count started{0};
    bool all_started = false;
    std::vector<thread> forks;
    forks.reserve(branches_.size() - 1);
    try {
      for (std::size_t i = 1; i < branches_.size(); ++i) {
        forks.emplace_back("stream", [&, i] {
          await_count(started, 1);
          if (all_started) run(branches_[i], branches_[i].lanes, cancelled);
        });
      }
      all_started = true;
    } catch (const error&) {
      all_started = false;
    }
    started = 1;
    if (all_started) run(branches_[0], lanes, cancelled);
    forks.clear();
    if (!all_started) {
      throw_error(status::out_of_resources, "a graph needs %zu threads; raise ulimit -u and ulimit -v",
                  branches_.size());
    }
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  struct step {
    std::unique_ptr<task> work;
    vector_clock after;
  };

  struct branch {
    std::vector<step> steps;
    vector_clock clock;
    task_count finished{0};  // in the replay that is running
    thread_pool lanes;
  };

  void run(branch& on, thread_pool& lanes, const bool* cancelled) {
    for (const step& each : on.steps) {
      for (std::size_t i = 0; i < each.after.size(); ++i) await_count(branches_[i].finished, each.after[i]);
      try {
        each.work->run(lanes, cancelled);
      } catch (...) {
        const std::scoped_lock lock(mutex_);
        if (!failure_) failure_ = std::current_exception();
      }
      ++on.finished;
    }
  }

  std::uint64_t id_;
  std::atomic<bool> ended_{false};
  std::atomic<bool> broken_{false};
  std::mutex mutex_;
  std::mutex replaying_;
  std::deque<branch> branches_;
  std::exception_ptr failure_;
};

/// A stream's part in a capture. It is empty if the stream runs its work.
struct capture_branch {
  std::shared_ptr<recording> capture;
  std::size_t index = 0;

  explicit operator bool() const { return capture != nullptr; }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::cpu

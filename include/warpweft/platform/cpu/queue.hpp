// A stream on the CPU: a thread that works through a queue.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <type_traits>
#include <utility>

#include <warpweft/platform/cpu/device.hpp>
#include <warpweft/platform/cpu/position.hpp>
#include <warpweft/platform/cpu/recording.hpp>
#include <warpweft/platform/cpu/tasks.hpp>
#include <warpweft/platform/cpu/yield_policy.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::cpu {

struct queue_directory;

class queue {
 public:
  /// Without `settings`, each launch takes those of the thread that makes it.
  queue(const std::optional<device_settings>& settings, queue_directory& directory)
      : settings_(settings), directory_(&directory) {
    worker_ = thread("stream", [this] { serve(); });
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

  /// The settings that a launch by the calling thread gets.
  [[nodiscard]] device_settings settings() const { return settings_ ? *settings_ : device::current().settings(); }

  template <class Call>
  void launch(const Call& call, const grid& shape) {
    if constexpr (std::is_trivially_copyable_v<Call>) {
      push_kernel(call, shape);
    } else {  // an argument's own copying could use this stream, so it must not run under the lock
      push_kernel([shared = std::make_shared<Call>(call)] { (*shared)(); }, shape);
    }
  }

  /// On an idle stream the caller copies at once, which saves two thread switches.
  void copy(void* dst, const void* src, std::size_t bytes) {
    void* to = guarded_pages::reachable(dst, bytes);
    const void* from = guarded_pages::reachable(src, bytes);
    const auto move = [=](thread_pool& /*lanes*/, const bool* /*cancelled*/) { std::memmove(to, from, bytes); };
    if (captured() || !end().reached()) return add<host_task<decltype(move)>>(move);
    std::memmove(to, from, bytes);
  }

  template <class Step>
  void run_on_host(Step step) {
    add<host_task<Step>>(std::move(step));
  }

  /// After the eager work so far.
  [[nodiscard]] position end() const { return {finished_, last_work_.load(std::memory_order_relaxed)}; }

  /// As `mark = end()`, but a run of calls on one stream does not touch the shared pointer's count.
  void move_to_end(position& mark) const {
    if (mark.finished != finished_) mark.finished = finished_;
    mark.goal = last_work_.load(std::memory_order_relaxed);
  }

  /// Later work waits for a place in another stream.
  void wait_for(const position& other) {
    if (other.finished == finished_ || other.reached()) return;
    run_on_host([other](thread_pool& /*lanes*/, const bool* cancelled) { other.await(cancelled); });
  }

  /// Its work goes to that capture, until the capture ends.
  void enter(capture_branch branch) {
    const std::scoped_lock lock(mutex_);
    std::swap(branch_, branch);
    has_branch_.store(true, std::memory_order_relaxed);  // the lock orders `branch_`
  }

  [[nodiscard]] capture_branch captured() {
    if (!has_branch_.load(std::memory_order_relaxed)) return {};
    capture_branch ended;  // destroyed outside the lock, with the arguments of its kernels
    const std::scoped_lock lock(mutex_);
    if (branch_ && !branch_.capture->has_ended()) return branch_;
    std::swap(branch_, ended);
    has_branch_.store(false, std::memory_order_relaxed);
    return {};
  }

  /// Keeps `owner` until everything enqueued so far has ended.
  void hold(const std::shared_ptr<void>& owner) {
    std::unique_lock lock(mutex_);
    if (has_finished(last_work_)) return;
    auto keep = [kept = owner](thread_pool& /*lanes*/, const bool* /*cancelled*/) {};
    push<host_task<decltype(keep)>>(lock, weight::marker, std::move(keep));
  }

  /// Waits for everything enqueued so far. The caller polls only while it has a processor to itself, and is woken once.
  void drain() {
    std::unique_lock lock(mutex_);
    const std::uint64_t goal = pushed_;
    lock.unlock();
    for (int polls = 0; polls < idle_spins && !has_finished(goal) && !yield_to_another(); ++polls) {
    }
    while (!has_finished(goal)) {
      const std::uint32_t seen = departures_.now();
      lock.lock();
      wake_at_ = std::min(wake_at_.load(), goal);
      lock.unlock();
      if (!has_finished(goal)) departures_.wait_past(seen, 0);
    }
  }

  /// Whether a thread is asleep until all the work so far has ended.
  [[nodiscard]] bool is_awaited() const { return wake_at_ != never && wake_at_ >= last_work_; }

  /// Throws the first failure since the last call.
  void throw_if_failed() {
    const std::scoped_lock lock(mutex_);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  void cancel() { __atomic_store_n(cancelled(), true, __ATOMIC_RELAXED); }

 private:
  /// A stream that has only markers left counts as idle.
  enum class weight : std::uint8_t { work, marker };

  // A caller that is far ahead rests now and then, for less time than the shortest kernels take to empty the queue. It
  // cannot wait for room, since the running kernel may be waiting for something that it has yet to do.
  static constexpr std::uint64_t long_queue = 4096;
  static constexpr std::uint64_t between_rests = 256;
  static constexpr std::chrono::microseconds rest{400};

  static constexpr std::uint64_t never = UINT64_MAX;

  [[nodiscard]] bool* cancelled() const { return reinterpret_cast<bool*>(cancel_page_.data()); }

  /// Whether the first `count` tasks have ended.
  [[nodiscard]] bool has_finished(std::uint64_t count) const { return *finished_ >= count; }

  template <class Call>
  void push_kernel(const Call& call, const grid& shape) {
    add<bound_call<Call>>(shape, settings(), call);
  }

  template <class Task, class... Arguments>
  void add(Arguments&&... arguments) {
    if (const capture_branch branch = captured()) {
      return branch.capture->add_step(branch.index, std::make_unique<Task>(std::forward<Arguments>(arguments)...));
    }
    std::unique_lock lock(mutex_);
    push<Task>(lock, weight::work, std::forward<Arguments>(arguments)...);
  }

  /// Releases `lock`.
  template <class Task, class... Arguments>
  void push(std::unique_lock<std::mutex>& lock, weight kind, Arguments&&... arguments) {
    const bool first = incoming_->empty();
    incoming_->emplace_back<Task>(std::forward<Arguments>(arguments)...);
    const std::uint64_t count = ++pushed_;
    if (kind == weight::work) last_work_.store(count, std::memory_order_relaxed);
    lock.unlock();
    if (first) arrivals_.advance();
    if (kind == weight::work && count % between_rests == 0 && count > *finished_ + long_queue) {
      std::this_thread::sleep_for(rest);
    }
  }

  /// Takes all that has been enqueued, in one step, so that a run of short kernels does not take the lock for each.
  /// False: the queue is closed.
  bool take_tasks() {
    for (;;) {
      const std::uint32_t seen = arrivals_.now();
      {
        const std::scoped_lock lock(mutex_);
        std::swap(incoming_, running_);
        if (!running_->empty()) return true;
        if (closing_) return false;
      }
      arrivals_.wait_past(seen, idle_spins);
    }
  }

  void serve() {
    for (std::uint64_t count = 1; !running_->empty() || take_tasks(); ++count) {
      running_->prefetch_second();
      try {
        running_->front().run(pool_, cancelled());
      } catch (...) {
        const std::scoped_lock lock(mutex_);
        if (!failure_) failure_ = std::current_exception();
      }
      running_->pop_front();  // what it held is destroyed here, outside the lock
      *finished_ = count;
      if (count >= wake_at_) wake_drainers();
    }
  }

  /// Wakes every thread in `drain`. One that waits for later work sets `wake_at_` again.
  void wake_drainers() {
    {
      const std::scoped_lock lock(mutex_);
      wake_at_ = never;
    }
    departures_.advance();
  }

  std::optional<device_settings> settings_;
  queue_directory* directory_;
  mapping cancel_page_{sizeof(bool), MAP_SHARED};  // a kernel in a child process watches it too
  thread_pool pool_;

  std::array<task_list, 2> lists_;
  task_list* running_ = lists_.data();  // the worker's own
  // The worker writes the first and reads the second, and a drainer does the reverse, so both are sequentially
  // consistent.
  std::shared_ptr<task_count> finished_ = std::make_shared<task_count>(0);
  std::atomic<std::uint64_t> wake_at_{never};  // written under `mutex_`

  std::mutex mutex_;
  task_list* incoming_ = &lists_[1];
  std::uint64_t pushed_ = 0;
  std::atomic<std::uint64_t> last_work_{0};  // `pushed_` after the last launch or copy; written under `mutex_`
  std::exception_ptr failure_;
  bool closing_ = false;
  capture_branch branch_;
  std::atomic<bool> has_branch_{false};  // saves eager work a second turn at the lock

  epoch arrivals_;
  epoch departures_;
  thread worker_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::cpu

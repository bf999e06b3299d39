// Who steps a queue's engine. A caller that waits does so itself while traffic flows, which saves a hand-over between
// threads. Otherwise the queue's own thread does, and sleeps until a message wakes it.
#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cinttypes>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include <warpweft/platform/cpu/yield_policy.hpp>
#include <warpweft/proxy/driver.hpp>
#include <warpweft/queue/engine.hpp>
#include <warpweft/util/exit_jobs.hpp>
#include <warpweft/util/per_process.hpp>
#include <warpweft/util/thread.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// Any thread may use it. The queue's owner and its requests share it.
class driver {
 public:
  /// (all)
  [[gnu::cold]] driver(const std::shared_ptr<world_core>& core, const host_collective& all, const rank_group& windows,
                       const budget& limits, std::string name)
      : engine_(core, all, windows, limits, std::move(name), [this] {
          leave(status::aborted, "ended its world", false);
          join();
        }) {
    try {
      all.together([&] { thread_ = thread("queue", [this] { run(); }); });
    } catch (...) {
      is_stopping_ = true;
      join();
      throw;
    }
  }
  driver(const driver&) = delete;
  driver& operator=(const driver&) = delete;
  /// It follows `disown`. The last messages may need the peers' own threads, but no call of theirs.
  ~driver() {
    join();
    engine_.routes().stop_listening();
  }

  /// A forked child, and a process that exits with a failure, must leave the queue alone.
  [[nodiscard]] bool is_abandoned() const { return !process_.is_current() || exit_is_failing; }

  /// Stands in for `wait` once the queue `is_abandoned`.
  [[gnu::cold]] void abandon(const transfer& of) {
    if (!process_.is_current() || of.ended || has_stopped_) return;
    if (engine_.begin_exit() != engine::exit_state::idle) stop_for_exit();
  }

  /// Static objects are about to be destroyed. On return no request that is under way uses its caller's memory.
  /// If releasing that memory gets stuck, or no thread can be started, the process leaves as if it had failed.
  [[gnu::cold]] void exit_begins() noexcept {
    const engine::exit_state found = engine_.begin_exit();
    if (found == engine::exit_state::idle) return;
    try {
      const bool may_go_on = found == engine::exit_state::busy && !exit_is_failing;
      if (may_go_on && run_exit_jobs({[this] { release_callers_memory(); }}, changes_)) return;
    } catch (const std::exception& failure) {
      engine_.fail_world(status::out_of_resources, failure.what());
    }
    exit_is_failing = true;
    stop_for_exit();
  }

  /// Throws if the world has failed.
  engine& checked() {
    if (port_.has_failed()) [[unlikely]] {
      await_halt();
      engine_.world().check();
    }
    return engine_;
  }

  [[nodiscard]] int rank() { return engine_.routes().rank(); }
  [[nodiscard]] int size() { return engine_.routes().size(); }

  /// Call it after a call that has started traffic, so that the next wait polls.
  void record_activity() { last_work_.store(steady_clock::now(), std::memory_order_relaxed); }

  std::optional<envelope> probe(std::optional<int> source, std::optional<std::uint64_t> tag, duration timeout) {
    std::optional<envelope> found;
    await([&] { return (found = checked().try_probe(source, tag)).has_value(); }, timeout);
    return found;
  }

  bool finished() {
    return await([&] { return checked().finished(); }, duration::zero());
  }

  [[gnu::cold]] void cancel() {
    engine_.cancel();
    notify_waiters();
  }

  /// Whether the transfer has ended, or never will because the world has failed. Its memory is free either way.
  bool test(const transfer& of, duration timeout = duration::zero()) {
    if (!await([&] { return of.ended || port_.has_failed(); }, timeout)) return false;
    if (!of.ended) await_halt();
    return true;
  }

  /// Returns once `test` is true. The world fails if no byte moves for its time limit.
  void wait(const transfer& of) {
    const duration limit = engine_.world().config().timeout;
    for (std::size_t moved = 0; !test(of, limit);) {
      const std::size_t now = engine_.bytes_moved(of);
      if (std::exchange(moved, now) != now) continue;
      engine_.fail_world(
          status::timeout,
          text("a request timed out after %g s (WARPWEFT_TIMEOUT) waiting for rank %d to %s the %zu bytes with tag "
               "%" PRIu64 ", or for the stream that this rank gave",
               seconds(limit), of.peer, of.is_send ? "receive" : "send", of.bytes, of.tag) +
              describe_late_copy("; "));
    }
  }

  /// The queue's owner has gone. The requests of a closed queue go on. Once none is under way, the queue's thread tells
  /// the members, gives up the memory and ends.
  [[gnu::cold]] void disown() {
    is_disowned_ = true;
    leave(status::cancelled, "destroyed it", true);
  }

 private:
  static constexpr duration caller_spin = std::chrono::milliseconds(1);  // after the last work
  static constexpr duration thread_spin = std::chrono::microseconds(100);
  static constexpr duration caller_absence = std::chrono::microseconds(50);  // after which the thread takes over
  static constexpr duration standby = std::chrono::milliseconds(1);
  static constexpr duration between_checks =
      std::chrono::milliseconds(50);  // of the world and of time limits, while asleep

  enum class step_result : std::uint8_t { worked, idle, taken };

  [[nodiscard]] duration idle_for(steady_clock::time_point now) const {
    return now - last_work_.load(std::memory_order_relaxed);
  }

  /// Empty if none is.
  [[nodiscard, gnu::cold]] std::string describe_late_copy(const char* prefix) const {
    const duration running = engine_.copy_running_for();
    if (running <= engine_.world().config().timeout / 4) return {};
    return text(
        "%sa copy of device memory has not ended after %.1f s (WARPWEFT_TIMEOUT is %g s). It is probably behind a "
        "waiting kernel; see \"Kernels that wait for each other\" in docs/gpus.md",
        prefix, seconds(running), seconds(engine_.world().config().timeout));
  }

  [[gnu::cold]] void release_callers_memory() {
    const duration limit = engine_.world().config().timeout;
    const steady_clock::time_point deadline = deadline_after(limit);
    try {
      while (!exit_is_failing && !port_.has_failed() && !engine_.release_callers_memory(changes_)) {
        const step_result outcome = try_step(true);
        if (outcome != step_result::taken) ++changes_;
        if (outcome != step_result::worked) std::this_thread::sleep_for(std::chrono::microseconds(50));
        if (steady_clock::now() < deadline) continue;
        engine_.fail_world(status::timeout, text("its process called exit, and its requests were still busy after %g s",
                                                 seconds(limit)));
      }
    } catch (const std::exception& failure) {
      engine_.fail_world(status::out_of_resources, failure.what());
    }
    stop_polling();
    if (port_.has_failed()) await_halt();
  }

  /// No step begins any more, and the sources have been withdrawn. On return no member takes what they hold.
  [[gnu::cold]] void stop_for_exit() {
    std::unique_lock lock(stepping_, std::defer_lock);
    (void)lock_during_exit(lock);
    if (engine_.routes().uses_network()) proxy::driver::stop_all();  // a put may be reading that memory
    has_stopped_ = true;
  }

  /// The world has failed. On return no copy or put uses a caller's memory, and none will.
  [[gnu::cold]] void await_halt() {
    const std::scoped_lock lock(stepping_);
    port_.halt();
    if (!has_released_) engine_.routes().withdraw_sources();
    engine_.stop_copies();
  }

  /// An idle queue does not poll the network, since the proxy's thread would then stop watching it.
  step_result try_step(bool polls_network) {
    const std::unique_lock lock(stepping_, std::try_to_lock);
    if (!lock) return step_result::taken;
    if (has_released_ || port_.has_failed() || exit_is_failing) return step_result::idle;
    try {
      if (polls_network && engine_.routes().uses_network()) {
        has_polled_.store(true, std::memory_order_relaxed);
        port_.poll();
      }
      if (!engine_.step()) return step_result::idle;
    } catch (const error& failure) {
      engine_.fail_world(failure.status(), failure.what());
    } catch (const std::exception& failure) {
      engine_.fail_world(status::out_of_resources, failure.what());
    }
    record_activity();
    notify_waiters();
    return step_result::worked;
  }

  /// A waiter adds to `sleepers_` and then reads `changes_`, and this does the reverse, so one sees the other.
  void notify_waiters() {
    ++changes_;
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(sleeping_);
    changed_.notify_all();
  }

  /// Steps at least once unless `is_done` holds at once. Returns whether it held before the time-out.
  template <class Predicate>
  bool await(const Predicate& is_done, duration timeout) {
    if (is_done()) return true;
    const steady_clock::time_point deadline = deadline_after(timeout);
    steady_clock::time_point now = steady_clock::now();
    // A long wait polls at first even on an idle queue, since the proxy's thread may be standing by for a kernel.
    const steady_clock::time_point spins_until = timeout >= 100 * caller_spin ? now + caller_spin : now;
    for (unsigned failed_steps = 0;;) {
      const bool is_active = now < spins_until || idle_for(now) < caller_spin;
      const bool worked = try_step(is_active) == step_result::worked;
      now = steady_clock::now();
      if (is_active || worked) last_step_by_caller_.store(now, std::memory_order_relaxed);
      const std::uint64_t seen = changes_;
      if (is_done()) return true;
      if (now >= deadline) return false;
      if (worked) {
        failed_steps = 0;
      } else if (!is_active) {
        sleep(seen, std::min(deadline, now + between_checks));
        now = steady_clock::now();
      } else if (++failed_steps == 40) {  // and then after every eighth, since a yield is much slower than a step
        platform::cpu::this_threads_yield_policy.yield();
        failed_steps = 32;
      }
    }
  }

  void sleep(std::uint64_t seen, steady_clock::time_point until) {
    last_step_by_caller_.store({}, std::memory_order_relaxed);
    stop_polling();
    std::unique_lock lock(sleeping_);
    if (!has_released_) word_.end_standby();
    add_sleepers(1);
    if (changes_ == seen) changed_.wait_until(lock, until);
    add_sleepers(-1);
  }

  /// The caller holds `sleeping_`.
  void add_sleepers(int count) {
    const int all = sleepers_ += count;
    if (!has_released_) engine_.routes().show_sleeping_callers(all);
  }

  void stop_polling() {
    if (has_polled_.exchange(false, std::memory_order_relaxed)) port_.stop_polling();
  }

  void run() {
    while (!is_done()) {
      const steady_clock::time_point now = steady_clock::now();
      const bool spins = idle_for(now) < thread_spin;
      const bool has_caller = now - last_step_by_caller_.load(std::memory_order_relaxed) < caller_absence;
      if (!spins && !has_caller) word_.announce(sleep_word::asleep);
      const step_result outcome = has_caller ? step_result::taken : try_step(spins);
      if (outcome == step_result::taken) {
        word_.announce(sleep_word::standing_by);
        if (!is_done()) word_.sleep(sleep_word::standing_by, standby);
      } else if (outcome == step_result::worked) {
        word_.announce(sleep_word::awake);
      } else if (spins) {
        ::sched_yield();
      } else if (!is_done()) {
        stop_polling();
        check_time_limits(now);
        word_.sleep(sleep_word::asleep, longest_sleep(now));
      }
    }
    stop_polling();
    if (is_disowned_ && !port_.has_failed()) release_memory();
    notify_waiters();
  }

  [[nodiscard]] bool is_done() const {
    return is_stopping_ || port_.has_failed() || (is_leaving_ && engine_.has_drained());
  }

  [[nodiscard]] duration longest_sleep(steady_clock::time_point now) const {
    if (engine_.needs_polling()) return std::clamp<duration>(idle_for(now) / 8, std::chrono::microseconds(20), standby);
    return is_leaving_ || engine_.has_copies() ? between_checks : duration::max();
  }

  void check_time_limits(steady_clock::time_point now) const {
    const duration limit = engine_.world().config().timeout;
    if (engine_.copy_running_for() > limit) {
      engine_.fail_world(status::timeout, describe_late_copy(""));
    } else if (is_leaving_ && idle_for(now) > limit && engine_.has_ended()) {
      engine_.fail_world(status::timeout, text("its last messages made no headway for %g s", seconds(limit)));
    }
  }

  [[gnu::cold]] void leave(status code, const char* reason, bool may_go_on) {
    if (!port_.has_failed()) engine_.leave(code, reason, may_go_on);
    record_activity();
    is_leaving_ = true;
    notify_waiters();
    wake_thread();
  }

  [[gnu::cold]] void wake_thread() {
    last_step_by_caller_.store({}, std::memory_order_relaxed);
    const std::scoped_lock lock(sleeping_);
    if (has_released_) return;
    word_.wake();
    word_.end_standby();
  }

  [[gnu::cold]] void join() {
    const std::scoped_lock once(joining_);
    wake_thread();
    thread_.join();
  }

  /// So that a request which has ended holds next to nothing.
  [[gnu::cold]] void release_memory() {
    {
      const std::scoped_lock lock(stepping_, sleeping_);
      engine_.stop_copies();
      has_released_ = true;
    }
    engine_.routes().release_memory();
  }

  owner_process process_;
  engine engine_;
  proxy::host_port& port_ = engine_.routes().port();
  sleep_word& word_ = engine_.routes().own_thread();

  std::mutex stepping_;
  // Hints, which order nothing.
  std::atomic<steady_clock::time_point> last_work_{};
  std::atomic<steady_clock::time_point> last_step_by_caller_{};
  std::atomic<bool> has_polled_{false};

  std::atomic<std::uint64_t> changes_{0};
  std::atomic<int> sleepers_{0};
  std::mutex sleeping_;
  std::condition_variable changed_;

  bool has_released_ = false;  // the memory, and `word_` with it; changing it takes `stepping_` and `sleeping_`

  std::atomic<bool> is_disowned_{false};
  std::atomic<bool> is_leaving_{false};
  std::atomic<bool> is_stopping_{false};  // the constructor has failed
  std::atomic<bool> has_stopped_{false};  // by `stop_for_exit`
  std::mutex joining_;
  thread thread_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

// A proxy thread: it calls a step for as long as there is work, and sleeps when there is none.
#pragma once

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/fabric/topology.hpp>
#include <warpweft/proxy/engine.hpp>
#include <warpweft/proxy/pacing.hpp>
#include <warpweft/util/file_descriptor.hpp>
#include <warpweft/util/system.hpp>
#include <warpweft/util/thread.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

class driver {
 public:
  /// `step` drives `engines`, and an event on one of their providers ends a sleep. `spin` returns how long to keep
  /// polling after the last work.
  driver(std::vector<engine*> engines, const spin_policy& policy, std::function<duration()> spin,
         std::function<poll_result()> step)
      : engines_(std::move(engines)),
        must_poll_(engines_[0]->rail().endpoint().wait_descriptor() < 0),
        policy_(policy),
        spin_(std::move(spin)),
        step_(std::move(step)),
        wakeup_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!wakeup_) throw_system_error(errno, "making the proxy's eventfd");
  }
  driver(const driver&) = delete;
  driver& operator=(const driver&) = delete;
  ~driver() { stop(); }

  void start() {
    thread_ = start_thread("proxy", [this] { run(); });
  }

  /// Starts a thread that calls libfabric, and that `stop_all` waits for.
  [[gnu::cold]] static thread start_thread(const char* role, const std::function<void()>& body) {
    return {role, [body] {
              ++running;
              body();
              --running;
            }};
  }

  void stop() {
    stopping_.store(true);
    signal_wakeup();
    thread_.join();
  }

  /// For a process that is exiting and must take no lock. It tells every proxy thread to stop, and waits up to 200 ms
  /// for them to leave libfabric.
  static void stop_all() {
    all_stopped = true;
    int tries = 0;
    do {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    } while (running != 0 && ++tries < 40);
  }

  [[gnu::visibility("default")]] static inline constinit std::atomic<bool> all_stopped{false};

  /// Ends a sleep early. If it races with the start of a sleep, the only cost is that this sleep runs its course.
  void wake() {
    if (asleep_.load(std::memory_order_relaxed) && asleep_.exchange(false)) signal_wakeup();
  }

  [[nodiscard]] std::uint64_t sleeps() const { return sleeps_.load(std::memory_order_relaxed); }

 private:
  void signal_wakeup() const { ::eventfd_write(wakeup_.get(), 1); }

  void run() {
    fabric::pin_thread_near(engines_[0]->rail().endpoint().numa_node());

    backoff pace(steady_clock::now(), policy_.chosen.has_value());
    while (!stopping_.load(std::memory_order_relaxed) && !all_stopped.load(std::memory_order_relaxed)) {
      const poll_result outcome = step_();
      if (outcome == poll_result::finished) return;
      if (outcome == poll_result::worked) {
        pace.record_work();
      } else if (outcome == poll_result::lanes_polling) {
        sleep(pace.when_lanes_poll(steady_clock::now(), must_poll_), false);
      } else if (const duration span = pace.when_idle(steady_clock::now(), spin_()); span != duration::zero()) {
        sleeps_.fetch_add(1, std::memory_order_relaxed);
        if (sleep(span, true)) pace.record_work();
      } else if (policy_.cores_are_short()) {
        ::sched_yield();
      }
    }
  }

  /// Returns whether `wake` or the network ended the sleep. That counts as work, because a provider may serve a peer's
  /// RMA without producing a completion.
  bool sleep(duration span, bool watch_network) {
    std::array<pollfd, max_rails + 1> watched{};
    nfds_t count = 0;
    watched[count++] = {wakeup_.get(), POLLIN, 0};
    for (engine* each : engines_) {
      if (!watch_network) break;
      const std::unique_lock lock(each->mutex, std::try_to_lock);
      fabric::endpoint& nic = each->rail().endpoint();
      if (!lock || each->halted() || nic.wait_descriptor() < 0) continue;
      if (nic.may_sleep()) {
        watched[count++] = {nic.wait_descriptor(), POLLIN, 0};
      } else {
        span = backoff::shortest_sleep;
      }
    }
    const timespec limit{0, static_cast<long>(span.count())};
    asleep_.store(true, std::memory_order_relaxed);
    const int ready = ::ppoll(watched.data(), count, &limit, nullptr);
    asleep_.store(false, std::memory_order_relaxed);
    if (eventfd_t wakeups = 0; watched[0].revents != 0) ::eventfd_read(wakeup_.get(), &wakeups);
    return ready > 0;
  }

  [[gnu::visibility("default")]] static inline constinit std::atomic<int> running{0};

  std::vector<engine*> engines_;
  bool must_poll_;
  spin_policy policy_;
  std::function<duration()> spin_;
  std::function<poll_result()> step_;
  file_descriptor wakeup_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> asleep_{false};
  std::atomic<std::uint64_t> sleeps_{0};  // those that began because there was no work
  thread thread_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

// A proxy thread: it calls a step for as long as there is work, and sleeps when there is none.
#pragma once

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/core/file_descriptor.hpp>
#include <warpweft/core/system.hpp>
#include <warpweft/fabric/topology.hpp>
#include <warpweft/proxy/engine.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

enum class verdict : std::uint8_t {
  worked,
  idle,
  relieved,  // kernels are driving the engines themselves
  finished,
};

struct pacing {
  duration spin;  // how long after the last work it keeps polling
  bool crowded;   // it yields between polls
};

class driver {
 public:
  /// `step` drives `engines`, whose providers can end a sleep.
  driver(std::vector<engine*> engines, pacing pace, std::function<verdict()> step)
      : engines_(std::move(engines)),
        pace_(pace),
        step_(std::move(step)),
        bell_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!bell_) throw_system_error(errno, "making the proxy's eventfd");
  }
  driver(const driver&) = delete;
  driver& operator=(const driver&) = delete;
  ~driver() { stop(); }

  void start() {
    try {
      thread_ = std::thread([this] { run(); });
    } catch (const std::system_error& refusal) {
      throw_error(status::out_of_resources, "cannot start the proxy's thread (%s); raise ulimit -u and ulimit -v",
                  refusal.what());
    }
  }

  void stop() {
    stopping_.store(true);
    ring();
    if (thread_.joinable()) thread_.join();
  }

  /// Ends a sleep early. A missed one only costs the rest of that sleep.
  void wake() {
    if (asleep_.load(std::memory_order_relaxed) && asleep_.exchange(false)) ring();
  }

 private:
  // A kernel's store into a ring cannot wake a thread, so every sleep is short. It grows with the idle time, which
  // keeps the delay a small part of the pause before it, up to a length at which waking costs under 1% of a core.
  static constexpr duration shortest_sleep = std::chrono::microseconds(20);
  static constexpr duration longest_sleep = std::chrono::milliseconds(4);
  static constexpr duration relieved_sleep = std::chrono::milliseconds(1);
  static constexpr int idle_share = 32;

  void ring() const {
    const std::uint64_t one = 1;
    [[maybe_unused]] const ssize_t written = ::write(bell_.get(), &one, sizeof one);
  }

  void run() {
    sigset_t all;
    ::sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) ::sigdelset(&all, fault);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);  // the application's threads take its signals
    ::pthread_setname_np(::pthread_self(), "warpweft-proxy");
    fabric::pin_thread_near(engines_[0]->rail().endpoint().numa_node());

    steady_clock::time_point idle_since = steady_clock::now() - pace_.spin;
    steady_clock::time_point last_needed = idle_since;
    const bool must_poll = engines_[0]->rail().endpoint().wait_descriptor() < 0;
    bool was_busy = false;
    while (!stopping_.load(std::memory_order_relaxed)) {
      const verdict outcome = step_();
      if (outcome == verdict::finished) return;
      if (outcome == verdict::worked) {
        was_busy = true;
        continue;
      }
      const steady_clock::time_point now = steady_clock::now();
      if (std::exchange(was_busy, false)) idle_since = now;
      if (outcome != verdict::relieved) last_needed = now;
      if (outcome == verdict::relieved) {  // each waking takes the core from a lane
        sleep(std::clamp<duration>((now - last_needed) / 4, relieved_sleep, longest_sleep), false);
        if (must_poll) idle_since = now - pace_.spin;
      } else if (now - idle_since >= pace_.spin) {
        was_busy = sleep(std::clamp<duration>((now - idle_since) / idle_share, shortest_sleep, longest_sleep), true);
      } else if (pace_.crowded) {
        ::sched_yield();
      }
    }
  }

  /// Returns whether `wake` or the network ended it. A provider may serve a peer's RMA with no completion to show.
  bool sleep(duration span, bool watch_network) {
    std::array<pollfd, max_rails + 1> watched{};
    nfds_t count = 0;
    watched[count++] = {bell_.get(), POLLIN, 0};
    for (engine* each : engines_) {
      if (!watch_network) break;
      const std::unique_lock lock(each->mutex, std::try_to_lock);
      fabric::endpoint& nic = each->rail().endpoint();
      if (!lock || each->halted() || nic.wait_descriptor() < 0) continue;
      if (nic.may_sleep()) {
        watched[count++] = {nic.wait_descriptor(), POLLIN, 0};
      } else {
        span = shortest_sleep;
      }
    }
    const timespec limit{0, static_cast<long>(span.count())};
    asleep_.store(true, std::memory_order_relaxed);
    const int ready = ::ppoll(watched.data(), count, &limit, nullptr);
    asleep_.store(false, std::memory_order_relaxed);
    std::uint64_t rings = 0;
    [[maybe_unused]] const ssize_t taken = watched[0].revents == 0 ? 0 : ::read(bell_.get(), &rings, sizeof rings);
    return ready > 0;
  }

  std::vector<engine*> engines_;
  pacing pace_;
  std::function<verdict()> step_;
  file_descriptor bell_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> asleep_{false};
  std::thread thread_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

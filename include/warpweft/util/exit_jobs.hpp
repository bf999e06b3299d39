// Work that must be done during `exit`, which may have interrupted a thread that holds any lock.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/util/system.hpp>
#include <warpweft/util/thread.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

struct exit_job_limits {
  duration grace{};           // how much longer than 15 s `progress` may stand still
  bool may_run_here = false;  // if no thread can be started, run the job with no time limit instead of throwing
};

/// Gives each job a new thread. Returns true once all have ended. If `progress` stands still for too long, it abandons
/// them and returns false.
[[gnu::cold]] inline bool run_exit_jobs(const std::vector<std::function<void()>>& jobs,
                                        const std::atomic<std::uint64_t>& progress, exit_job_limits limits = {}) {
  using namespace std::chrono_literals;
  const auto running = std::make_shared<std::atomic<std::size_t>>(jobs.size());
  std::vector<thread> threads;
  for (const std::function<void()>& job : jobs) {
    const auto run = [job, running] {
      job();
      --*running;
    };
    try {
      threads.emplace_back("exit", run);
    } catch (const std::exception&) {
      if (!limits.may_run_here) throw;
      run();
    }
  }
  steady_clock::time_point last_progress;
  for (std::uint64_t seen = ~progress; *running != 0; std::this_thread::sleep_for(200us)) {
    if (std::exchange(seen, progress) != progress) last_progress = steady_clock::now();
    if (steady_clock::now() - last_progress - 15s < limits.grace) continue;
    for (thread& each : threads) each.abandon();
    return false;
  }
  return true;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

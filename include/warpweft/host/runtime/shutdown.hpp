// The steps of a world's orderly end: completing this rank's operations, and reporting a failure that nobody has seen.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <utility>

#include <warpweft/control/job.hpp>
#include <warpweft/host/runtime/open_worlds.hpp>
#include <warpweft/host/settings/settings.hpp>
#include <warpweft/proxy/service.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Waits for this rank's operations to complete. The job fails if they stop making progress for the time limit.
[[gnu::cold]] inline void drain_operations(proxy::service& proxy, job& control, const settings& config) {
  const duration time_limit = std::min(config.timeout, config.peer_timeout);
  steady_clock::time_point deadline = deadline_after(time_limit);
  for (std::uint64_t progress = proxy.progress_count();; ++goodbye_steps) {
    const std::optional<std::string> missing = proxy.drain(std::min<duration>(time_limit, std::chrono::seconds(1)));
    if (!missing) break;
    const std::uint64_t now = proxy.progress_count();
    if (std::exchange(progress, now) != now) deadline = deadline_after(time_limit);
    if (steady_clock::now() < deadline) continue;
    control.fail(status::timeout, text("the end of the world on rank %d: %s made no headway for %g s", control.rank(),
                                       missing->c_str(), seconds(time_limit)));
  }
  proxy.relay_fault();
}

/// For a world that has thrown no failure to the application. If the job has failed, and this rank's own work failed or
/// was never delivered, prints the failure and makes the process exit with a failing status.
[[gnu::cold]] inline void report_unhandled_failure(proxy::service& proxy, const job& control) {
  const std::optional<job_failure> failure = control.first_failure();
  if (!failure || (!proxy.kernels_failed() && proxy.is_quiet() && proxy.start_host_quiet()())) return;
  (void)std::fprintf(stderr,
                     "warpweft error [rank %d]: the world ended with a failure that no call has thrown, so this "
                     "process will exit with a failing status: %s\n",
                     control.rank(), failure->message.c_str());
  fail_the_process();
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// Checks five times a second for traffic that can never complete, or that has stalled.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <warpweft/proxy/rail_set.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// One thread uses it.
class watchdog {
 public:
  watchdog(job_control& control, rail_set& rails, duration timeout, duration peer_timeout, const logger& log)
      : control_(control), rails_(rails), timeout_(timeout), peer_timeout_(peer_timeout), log_(log) {}

  [[gnu::cold]] void check() {
    const steady_clock::time_point now = steady_clock::now();
    if (now < next_check_) return;
    next_check_ = now + check_interval;
    if (rails_.copies().has_started()) check_copies();
    samples_.resize(rails_.channel_count());
    for (const auto& each : rails_.engines()) {
      const std::scoped_lock lock(each->mutex);
      if (each->halted()) return;
      if (each->rail().endpoint().descriptors().has_pending_connection()) each->rail().fail_if_out_of_descriptors();
      each->rail().endpoint().descriptors().claim_if_changed();
      for (channel* queue : each->channels()) check_channel(*queue, each->rail(), samples_[queue->number()]);
    }
  }

  /// Says that a copy is late, and what is likely to be in its way. Empty if none is. Any thread may call it.
  [[nodiscard, gnu::cold]] std::string describe_late_copy() const {
    const duration running = rails_.copies().running_for();
    if (running <= std::min<duration>(timeout_ / 4, checks_before_warning * check_interval / 2)) return {};
    return text(
        "a copy between rank %d's device memory and the network has not ended after %.1f s. It is probably behind a "
        "waiting kernel, because a thread is freeing device memory or loading a kernel, or streams share a hardware "
        "queue; see \"Kernels that wait for each other\" in docs/gpus.md, or use placement::host",
        control_.rank, seconds(running));
  }

 private:
  static constexpr std::chrono::milliseconds check_interval{200};
  static constexpr int checks_before_quiet = 5;
  static constexpr int checks_for_failover = 10;
  static constexpr int checks_before_warning = 20;

  struct channel_sample {
    std::uint64_t progress_count = 0;
    int stalled_checks = 0;  // counted instead of timed, to leave out time in which this rank was stopped
    steady_clock::time_point peer_last_present = steady_clock::now();
  };

  /// A failover breaks every link for a moment.
  static bool is_beyond_repair(const link& awaited, const rail_context& rail, const channel_sample& sample) {
    return awaited.connection.is_broken() && (!rail.plan.retains || sample.stalled_checks >= checks_for_failover);
  }

  /// A peer's wait may time out first, and cannot know the cause, so a warning comes early. Only the second check in a
  /// row counts, because this rank may just have been stopped.
  void check_copies() {
    const std::string late = describe_late_copy();
    if (!std::exchange(copy_was_late_, !late.empty()) || late.empty()) return;
    if (!std::exchange(warned_of_copy_, true)) log_(log_level::warn, "%s", late.c_str());
    if (rails_.copies().running_for() < timeout_) return;
    control_.fail(status::timeout, text("%s (WARPWEFT_TIMEOUT is %g s)", late.c_str(), seconds(timeout_)));
  }

  /// A reset can discard a frame, a write or an acknowledgement with no error at either end. The peer's answer to a
  /// probe replaces the last, and the peer fails the job for the others. A read on a connection that only the peer
  /// has lost fails once the probe draws a reset.
  void probe_stalled_links(channel& queue) const {
    for (const auto& each : queue.links().all()) {
      const std::uint64_t acknowledged = each->out.acknowledged();
      const std::uint64_t progress = acknowledged + each->reads.completions();
      if ((acknowledged == each->out.next() && each->reads.idle()) || progress != each->stall.progress) {
        each->stall = {.progress = progress};
      } else if (++each->stall.checks >= checks_before_quiet && !control_.has_left(each->peer)) {
        queue.out().probe(*each);
      }
    }
  }

  void check_channel(channel& queue, const rail_context& rail, channel_sample& sample) {
    if (rail.plan.probes) probe_stalled_links(queue);
    const link* awaited = queue.awaited_link();
    const std::uint64_t progress_count = queue.progress_count();
    sample.stalled_checks =
        std::exchange(sample.progress_count, progress_count) == progress_count ? sample.stalled_checks + 1 : 0;
    // A frame that nobody awaits can be stuck too. A quiet makes the channel wait for it, which reveals that.
    if (sample.stalled_checks == checks_before_quiet && awaited == nullptr) queue.request_quiet(nullptr);

    const steady_clock::time_point now = steady_clock::now();
    if (awaited == nullptr || !control_.has_left(awaited->peer)) {
      sample.peer_last_present = now;
    } else if (is_beyond_repair(*awaited, rail, sample) || now - sample.peer_last_present >= peer_timeout_) {
      // A rank that has left serves its peers only for a while.
      return control_.fail(
          status::peer_lost,
          text("rank %d has operations for rank %d, which has already ended its world", control_.rank, awaited->peer));
    }
    if (awaited == nullptr || sample.stalled_checks != checks_before_warning || rail.fail_if_out_of_descriptors())
      return;
    if (!warned_.insert(static_cast<std::size_t>(awaited->peer)).second) return;
    log_(log_level::warn,
         "traffic from rank %d to rank %d on %s has not moved for %g s. If both are running, a port between them may "
         "be dropping large packets: check the MTU at both ends and on the switches",
         control_.rank, awaited->peer, rail.endpoint().nic().c_str(), seconds(checks_before_warning * check_interval));
  }

  job_control& control_;
  rail_set& rails_;
  duration timeout_;
  duration peer_timeout_;
  logger log_;
  steady_clock::time_point next_check_{};
  std::vector<channel_sample> samples_;  // by `channel::number`
  std::set<std::size_t> warned_;
  bool copy_was_late_ = false;
  bool warned_of_copy_ = false;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

// Keeps a rank from ending while mapped peers have yet to read the memory that it has lent them.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/control/job.hpp>
#include <warpweft/host/runtime/loan.hpp>
#include <warpweft/host/runtime/open_worlds.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// A world's loans. Any thread may use it.
class open_loans : public std::enable_shared_from_this<open_loans> {
 public:
  open_loans(const std::shared_ptr<job>& control, duration timeout) : control_(control), timeout_(timeout) {}

  [[gnu::cold]] void add(std::weak_ptr<const loan> lent) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(loans_, [](const auto& each) { return each.expired(); });
    loans_.push_back(std::move(lent));
    if (std::exchange(watches_exit_, true)) return;
    pin_module();
    ::on_exit(settle_at_exit, new std::weak_ptr<open_loans>(weak_from_this()));
  }

  /// Waits for the borrowers, unless the job has failed or this rank is `unwinding`. The job fails if that outlasts the
  /// time-out. A borrower that has still not read then loses its loan.
  [[gnu::cold]] void settle(job& control, bool unwinding) noexcept try {
    const std::scoped_lock lock(mutex_);
    std::vector<std::shared_ptr<const loan>> open;
    for (const auto& each : std::exchange(loans_, {})) {
      if (auto found = each.lock()) open.emplace_back(std::move(found))->stop_borrowing();
    }
    const steady_clock::time_point deadline = deadline_after(timeout_);
    for (const auto& each : open) {
      for (const int peer : each->borrowers()) {
        for (; is_running(control, peer) && each->is_held_by(peer); ++goodbye_steps) {
          if (unwinding || control.first_failure()) {
            each->withdraw_from(peer);
            break;
          }
          if (steady_clock::now() >= deadline) give_up(control, peer);
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
      }
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the GPU has gone, and the memory with it
  }

 private:
  static bool is_running(const job& control, int peer) { return !control.has_left(peer) && !control.has_died(peer); }

  void give_up(job& control, int peer) const {
    control.fail(status::timeout,
                 text("the end of the world on rank %d timed out (WARPWEFT_TIMEOUT) after %g s, waiting for rank %d to "
                      "receive its last dispatch; every dispatch_send needs a dispatch_receive",
                      control.rank(), seconds(timeout_), peer));
  }

  /// A world that is open at exit ends after the GPU's runtime has. This handler is younger than the runtime's, and so
  /// runs before it. As in `close_all`, a new thread does the work, and is abandoned if it gets stuck.
  [[gnu::cold]] static void settle_at_exit(int code, void* watched) noexcept try {
    const auto self =
        std::unique_ptr<std::weak_ptr<open_loans>>(static_cast<std::weak_ptr<open_loans>*>(watched))->lock();
    if (!self || code % 256 != 0 || !self->process_.is_current()) return;
    const std::shared_ptr<job> control = self->control_.lock();
    if (!control) return;
    thread settler("exit", [self, control] {
      self->settle(*control, false);
      self->settled_ = true;
    });
    const steady_clock::time_point began = steady_clock::now();
    while (!self->settled_ && steady_clock::now() - began - std::chrono::seconds(15) < self->timeout_) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    if (!self->settled_) settler.abandon();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the end of the world tries again
  }

  owner_process process_;
  std::weak_ptr<job> control_;  // the world tells by the number of owners whether it is being shrunk
  duration timeout_;
  std::atomic<bool> settled_{false};
  std::mutex mutex_;
  std::vector<std::weak_ptr<const loan>> loans_;
  bool watches_exit_ = false;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

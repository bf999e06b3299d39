// Keeps a rank from ending while mapped peers have yet to read the memory that it has lent them.
#pragma once

#include <chrono>
#include <cstdlib>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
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
  /// `control` lasts until `settle` has been called.
  open_loans(job& control, duration timeout) : control_(control), timeout_(timeout) {}

  [[gnu::cold]] void add(std::weak_ptr<const loan> lent) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(loans_, [](const auto& each) { return each.expired(); });
    loans_.push_back(std::move(lent));
    if (std::exchange(watches_exit_, true)) return;
    pin_module();
    ::on_exit(settle_at_exit, new std::weak_ptr<open_loans>(weak_from_this()));
  }

  /// Waits for this rank's queued calls and then for the borrowers, unless the job has failed or this rank is
  /// `unwinding`. The job fails if that outlasts the time-out. A borrower that has still not read then loses its loan.
  [[gnu::cold]] void settle(bool unwinding) noexcept {
    const std::scoped_lock lock(mutex_);
    const steady_clock::time_point deadline = deadline_after(timeout_);
    std::vector<std::shared_ptr<const loan>> open;
    for (const auto& each : std::exchange(loans_, {})) {
      if (auto found = each.lock()) open.push_back(std::move(found));
    }
    for (const auto& each : open) {
      unless_memory_has_gone([&] {
        await([&] { return !each->has_queued_calls(); }, unwinding, deadline, "its own calls of a moe to end");
        each->stop_borrowing();
      });
    }
    for (const auto& each : open) {
      for (const int peer : each->borrowers()) {
        const auto has_read = [&] {
          return control_.has_left(peer) || control_.has_died(peer) || !each->is_held_by(peer);
        };
        unless_memory_has_gone([&] {
          const std::string what =
              text("rank %d to receive its last dispatch; every dispatch_send needs a dispatch_receive", peer);
          if (!await(has_read, unwinding, deadline, what)) each->withdraw_from(peer);
        });
      }
    }
  }

 private:
  /// A GPU's runtime refuses once it has ended, here or on the peer.
  static void unless_memory_has_gone(const std::function<void()>& step) noexcept try {
    step();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nothing is left to wait for
  }

  /// Returns whether `is_done` held.
  bool await(const std::function<bool()>& is_done, bool unwinding, steady_clock::time_point deadline,
             const std::string& what) {
    for (; !is_done(); ++goodbye_steps) {
      if (unwinding || control_.first_failure()) return false;
      if (steady_clock::now() >= deadline) {
        control_.fail(status::timeout,
                      text("the end of the world on rank %d timed out (WARPWEFT_TIMEOUT) after %g s, waiting for %s",
                           control_.rank(), seconds(timeout_), what.c_str()));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return true;
  }

  /// A world that is open at exit ends after the GPU's runtime has. This handler is younger than the runtime's, and so
  /// runs before it.
  [[gnu::cold]] static void settle_at_exit(int code, void* watched) noexcept try {
    const auto self =
        std::unique_ptr<std::weak_ptr<open_loans>>(static_cast<std::weak_ptr<open_loans>*>(watched))->lock();
    if (!self || code % 256 != 0 || !self->process_.is_current()) return;
    run_exit_jobs({[self] { self->settle(false); }}, goodbye_steps, {.grace = self->timeout_});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the end of the world tries again
  }

  owner_process process_;
  job& control_;
  duration timeout_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<const loan>> loans_;
  bool watches_exit_ = false;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

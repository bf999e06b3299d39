// The word on which a queue's thread sleeps. It lies in zeroed host memory that processes share.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <ctime>

#include <warpweft/util/system.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// One thread announces a sleep, looks for work once more, and then sleeps. Others add work, and then wake it. All
/// accesses are sequentially consistent, so one of the two sides sees the other.
class sleep_word {
 public:
  enum depth : std::uint32_t { awake, standing_by, asleep };

  [[nodiscard]] bool stands_by() const { return word_ == standing_by; }
  void announce(depth how) { word_ = how; }

  /// Returns at once if it has been woken since `announce`. `duration::max()` means no limit.
  void sleep(depth how, duration limit) {
    const timespec span{static_cast<time_t>(limit.count() / 1'000'000'000), limit.count() % 1'000'000'000};
    ::syscall(SYS_futex, &word_, FUTEX_WAIT, how, limit == duration::max() ? nullptr : &span, nullptr, 0);
    word_ = awake;
  }

  /// For new work. A thread that stands by is left alone, since a caller will find that work.
  void wake() { end_sleep(asleep); }
  void end_standby() { end_sleep(standing_by); }

 private:
  void end_sleep(std::uint32_t how) {
    if (word_ == how && word_.compare_exchange_strong(how, awake))
      ::syscall(SYS_futex, &word_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
  }

  std::atomic<std::uint32_t> word_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

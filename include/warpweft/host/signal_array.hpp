// The owner of an array of signals: 64-bit counters that start at 0 and only grow.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <utility>

#include <warpweft/core/signal_view.hpp>
#include <warpweft/host/memory/window_owner.hpp>
#include <warpweft/util/text.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Made by `world.allocate_signals`. The members that it shares with `signal_array_view` are documented there.
class signal_array {
 public:
  signal_array() = default;

  [[nodiscard]] signal_array_view view() const {
    const detail::window_info* record = inside_.record();
    return record == nullptr ? signal_array_view() : detail::access::make<signal_array_view>(record->signals);
  }

  [[nodiscard]] std::size_t size() const { return view().size(); }
  [[nodiscard]] signal_ref operator[](std::size_t index) const { return view()[index]; }

  /// This rank's counter. Any thread may call it, while kernels run. Work that is enqueued afterwards sees what the
  /// counted signals cover. Throws the world's failure, if there is one.
  [[nodiscard]] std::uint64_t value(std::size_t index) const { return read("signals.value", index); }

  /// As `value`, but waits up to `timeout` for the counter to reach `wanted`, and says whether it did. Expiry is no
  /// failure, and `WARPWEFT_TIMEOUT` does not apply.
  [[nodiscard]] bool wait_until(std::size_t index, std::uint64_t wanted, std::chrono::duration<double> timeout) const {
    using seconds = std::chrono::duration<double>;  // which no caller's time-out overflows
    constexpr seconds spin = std::chrono::microseconds(100);
    constexpr seconds longest_sleep = std::chrono::milliseconds(1);
    const auto began = std::chrono::steady_clock::now();
    for (;;) {
      const seconds waited = std::chrono::steady_clock::now() - began;  // first, so that a read follows the deadline
      if (read("signals.wait_until", index) >= wanted) return true;
      if (!(waited < timeout)) return false;
      // A kernel cannot wake a thread, so this polls, ever more seldom.
      if (waited < spin) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::min({waited / 8, longest_sleep, timeout - waited}));
      }
    }
  }

 private:
  friend detail::owner_access;
  explicit signal_array(detail::window_owner owned) : inside_(std::move(owned)) {}

  [[nodiscard]] std::uint64_t read(const char* call, std::size_t index) const {
    const detail::window_info* record = inside_.record();
    if (record == nullptr) detail::throw_error(status::invalid_argument, "%s: the signal array is empty", call);
    if (index >= size()) {
      detail::throw_error(status::out_of_bounds,
                          "%s on rank %d: signal %zu is out of bounds: its array has %zu counters", call,
                          inside_.core()->rank(), index, size());
    }
    inside_.core()->check();
    return inside_.core()->read_signal(*record, index);
  }

  detail::window_owner inside_;
};

}  // namespace warpweft::inline WARPWEFT_ABI

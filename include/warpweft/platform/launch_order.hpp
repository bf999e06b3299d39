// Makes calls run in the order issued, whichever streams they are given.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>

#include <warpweft/platform/events.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

/// Eager calls follow each other, and so do the calls of one capture. No wait can cross a capture's edge, so nothing
/// orders a replay against an eager call or another graph. Any thread may use it. It holds nothing before its first
/// call, and may be destroyed while its calls run.
class launch_order {
 public:
  /// `launch` enqueues the call's work on `on`, and does not use this object. The work starts after the previous
  /// call's has ended, and does not wait for whatever else that call's stream has been given since.
  template <class Launch>
  void in_order(stream_view on, const Launch& launch) {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t id = capture_id(on);
    stream_mark& last = id == 0 ? eager_ : mark_in(id);
    last.begin_call(on, id != 0);
    try {
      launch();
    } catch (...) {
      last.end_call(on);  // it may have enqueued a part
      throw;
    }
    last.end_call(on);
  }

  /// Whether the eager calls have all ended.
  [[nodiscard]] bool has_ended() {
    const std::scoped_lock lock(mutex_);
    return eager_.reached();
  }

 private:
  /// Nothing says when a capture has ended, so the one that has gone longest without a call is forgotten.
  static constexpr std::size_t most_captures = 16;

  struct captured_mark {
    std::uint64_t id = 0;
    stream_mark last;
  };

  stream_mark& mark_in(std::uint64_t id) {
    const auto found = std::ranges::find(captures_, id, &captured_mark::id);
    if (found != captures_.end()) {
      captures_.splice(captures_.begin(), captures_, found);
    } else {
      if (captures_.size() == most_captures) captures_.pop_back();
      captures_.emplace_front().id = id;
    }
    return captures_.front().last;
  }

  std::mutex mutex_;
  stream_mark eager_;
  std::list<captured_mark> captures_;  // the latest first
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

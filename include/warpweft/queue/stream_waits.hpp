// The sends and receives whose streams have yet to reach them.
#pragma once

#include <iterator>
#include <list>
#include <memory>
#include <thread>
#include <utility>

#include <warpweft/queue/transfer.hpp>
#include <warpweft/util/ordered_map.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// Only the first of each stream's events is asked, so thousands of calls behind one kernel do not slow the others.
class stream_waits {
 public:
  [[nodiscard]] bool empty() const { return by_stream_.empty(); }
  void clear() { by_stream_.clear(); }

  /// The calling thread has just recorded `until`.
  void add(stream_view on, platform::event until, std::shared_ptr<transfer> of) {
    by_stream_[{platform::identity_of(platform::stream_access::ref(on)), std::this_thread::get_id()}].push_back(
        {std::move(until), std::move(of)});
  }

  /// Gives `go_on` those that have been reached and have not failed. Returns whether any has stopped waiting.
  template <class GoOn>
  bool poll(const GoOn& go_on) {
    bool any = false;
    for (auto each = by_stream_.begin(); each != by_stream_.end();) {
      std::list<wait>& waits = each->second;
      for (; !waits.empty() && (waits.front().of->failure || waits.front().until.reached()); waits.pop_front()) {
        if (!waits.front().of->failure) go_on(waits.front().of);
        any = true;
      }
      each = waits.empty() ? by_stream_.erase(each) : std::next(each);
    }
    return any;
  }

 private:
  struct wait {
    platform::event until;
    std::shared_ptr<transfer> of;
  };

  // By thread too, since one handle names each thread's own default stream.
  ordered_map<std::pair<const void*, std::thread::id>, std::list<wait>> by_stream_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

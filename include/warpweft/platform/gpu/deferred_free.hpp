// Keeps the library's own housekeeping from waiting for a kernel.
//
// Freeing, unpinning and unmapping wait until the whole GPU is idle. A running kernel may be waiting for something that
// the freeing thread has yet to launch, so those calls are put off until the library's streams have nothing to do
// and its launches on other streams have ended.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include <warpweft/platform/gpu/device.hpp>
#include <warpweft/platform/gpu/lease.hpp>
#include <warpweft/platform/gpu/own_stream.hpp>
#include <warpweft/platform/gpu/owned_event.hpp>
#include <warpweft/util/ordered_map.hpp>
#include <warpweft/util/per_process.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::gpu {

class deferred_free {
 public:
  /// How an owner's destructor behaves.
  enum class ending : bool { is_quick, waits_for_device };

  /// The stream whose launches this thread need not `mark`, because it is about to record a watched event there.
  static inline constinit thread_local const vendor::stream* marked_by_caller = nullptr;

  own_stream& watch(vendor::stream on, int index) {
    const std::scoped_lock lock(mutex_);
    if (spare_.empty()) spare_.push_back(&records_.emplace_back());
    own_stream& record = *(streams_[on] = spare_.back());
    spare_.pop_back();
    record.open(on, index, ++changes_);
    return record;
  }

  void unwatch(vendor::stream on) {
    const std::scoped_lock lock(mutex_);
    spare_.push_back(streams_.extract(on).mapped());
    ++changes_;
  }

  /// Null for a stream that the user made. A thread that asks the same again takes no lock.
  own_stream* find(vendor::stream on) {
    static constinit thread_local lookup last{};
    if (last.stream == on && last.changes == changes_.load()) return last.found;
    const std::scoped_lock lock(mutex_);
    const auto found = streams_.find(on);
    last = {on, changes_.load(), found == streams_.end() ? nullptr : found->second};
    return last.found;
  }

  /// Nothing is dropped before the work that the event stands for has ended, even after its owner has released it.
  void watch(std::shared_ptr<owned_event> event) {
    const std::scoped_lock lock(mutex_);
    forget_ended_events();
    events_.push_back(std::move(event));
  }

  /// Follows a launch on a stream that the user made. An event stands in for the stream, which may soon be destroyed.
  /// The caller holds `lock_for_launch`, so `free_if_idle` does not destroy the event meanwhile.
  void mark(vendor::stream on, int index) {
    if ((marked_by_caller != nullptr && *marked_by_caller == on) || being_captured(on)) return;
    std::unique_lock lock(mutex_);
    const owned_event& event = marks_.try_emplace({index, on, std::this_thread::get_id()}, index).first->second;
    lock.unlock();
    worked(vendor::record(event.native(), on));
  }

  /// Held during a launch, so that no kernel starts between `free_if_idle`'s check and its wait.
  [[nodiscard]] std::shared_lock<std::shared_mutex> lock_for_launch() { return std::shared_lock(launch_mutex_); }

  /// The library's stream for small copies. Its priority gives it a hardware queue that no waiting kernel is in,
  /// unless the runtime ignores priorities, as ROCm 10.2 does by default.
  vendor::stream copy_stream(int index) {
    const std::scoped_lock lock(mutex_);
    vendor::stream& made = copy_streams_[index];
    if (made == nullptr) {
      int least = 0;
      int greatest = 0;
      check(vendor::priorities(least, greatest), "cannot make a stream");
      check(vendor::create(made, greatest), "cannot make a stream");
    }
    return made;
  }

  /// Drops `owner` after the kernels that GPU `index` has been given so far, and once no process holds `importers`.
  void defer(int index, ending how, std::shared_ptr<void> owner, std::shared_ptr<lease> importers = nullptr) noexcept {
    {
      const std::scoped_lock lock(mutex_);
      pending_.push_back({index, how, std::move(owner), std::move(importers)});
    }
    free_if_idle();
  }

  /// Drops what was put off, unless a kernel may be running. During unwinding, one that the library cannot see may be.
  void free_if_idle() noexcept {
    if (dropping || std::uncaught_exceptions() != 0 || !anything_pending()) return;
    const std::unique_lock alone(launch_mutex_, std::try_to_lock);
    if (!alone || !all_idle()) return;
    while (drop(ending::is_quick) || drop(ending::waits_for_device)) {
    }
  }

  /// Waits for the GPU, and drops the owners that end in this way. False if there were none.
  bool drop(ending how) noexcept {
    ++drops_;
    std::vector<item> batch = take(how);
    const bool was_dropping = std::exchange(dropping, true);
    for (item& each : batch) {
      try {
        std::optional<on_device> here;
        if (vendor::has_context(each.index)) {  // or no kernel can be running there
          here.emplace(each.index);
          worked(vendor::synchronize_device());  // for the kernels on the user's own streams
        }
        each.owner.reset();
      } catch (const std::exception&) {
        each.owner.reset();  // the GPU has gone, or the program is ending
      }
    }
    dropping = was_dropping;
    --drops_;
    return !batch.empty();
  }

  /// Drops all that was put off and is not open in another process, including what other threads have begun to drop.
  void drop_all() noexcept {
    for (const ending how : {ending::is_quick, ending::waits_for_device}) {
      while (drop(how)) {
      }
      while (drops_.load() != 0) std::this_thread::yield();
    }
  }

  static bool being_captured(vendor::stream on) {
    bool capturing = false;
    return !worked(vendor::is_capturing(capturing, on)) || capturing;
  }

  static bool idle(vendor::stream on) { return !being_captured(on) && has_ended(vendor::query(on)); }

 private:
  struct item {
    int index;
    ending how;
    std::shared_ptr<void> owner;
    std::shared_ptr<lease> importers;
  };

  struct lookup {
    vendor::stream stream;
    std::uint64_t changes;
    own_stream* found;
  };

  static inline constinit thread_local bool dropping = false;  // an owner's destructor may put off more

  bool anything_pending() {
    const std::scoped_lock lock(mutex_);
    return !pending_.empty();
  }

  void forget_ended_events() {
    std::erase_if(events_, [](const auto& each) { return each.use_count() == 1 && each->ended(); });
  }

  bool all_idle() noexcept try {
    const std::scoped_lock lock(mutex_);
    std::erase_if(marks_, [](const auto& mark) { return mark.second.ended(); });
    forget_ended_events();
    return marks_.empty() &&
           std::all_of(events_.begin(), events_.end(), [](const auto& each) { return each->ended(); }) &&
           std::all_of(streams_.begin(), streams_.end(), [](const auto& entry) {
             const on_device here(entry.second->index());
             return idle(entry.first);
           });
  } catch (const std::exception&) {
    return false;
  }

  std::vector<item> take(ending how) {
    const std::scoped_lock lock(mutex_);
    std::vector<item> taken;
    for (item& each : std::exchange(pending_, {})) {
      const bool due = each.how == how && !(each.importers && each.importers->is_held());
      (due ? taken : pending_).push_back(std::move(each));
    }
    return taken;
  }

  std::shared_mutex launch_mutex_;
  std::mutex mutex_;
  std::map<vendor::stream, own_stream*> streams_;
  std::deque<own_stream> records_;
  std::vector<own_stream*> spare_;
  std::atomic<std::uint64_t> changes_{0};  // to `streams_`
  std::atomic<int> drops_{0};              // under way
  std::vector<std::shared_ptr<owned_event>> events_;
  // By thread too, since one handle names each thread's own default stream.
  ordered_map<std::tuple<int, vendor::stream, std::thread::id>, owned_event> marks_;
  std::map<int, vendor::stream> copy_streams_;
  std::vector<item> pending_;
};
[[gnu::visibility("default")]] inline constinit per_process<deferred_free> deferred_frees;

/// For launches, which `per_process` would cost a system call. A child cannot use a GPU that its parent has used.
inline deferred_free& deferred_frees_for_launch() {
  static deferred_free& known = deferred_frees.get();
  return known;
}

/// Owns `resource`, and has `end` release it once that waits for no kernel. `backing` lives until then.
inline std::shared_ptr<void> own(int index, void* resource, vendor::code (*end)(void*),
                                 std::shared_ptr<void> backing = nullptr) {
  std::shared_ptr<void> inner(resource, [end, backing = std::move(backing)](void* ended) { worked(end(ended)); });
  return {resource, [index, inner = std::move(inner)](void* /*resource*/) mutable {
            deferred_frees.get().defer(index, deferred_free::ending::waits_for_device, std::move(inner));
          }};
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::gpu

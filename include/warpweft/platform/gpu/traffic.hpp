// Keeps the library's own housekeeping from waiting for a kernel.
//
// Freeing, unpinning and unmapping wait until the whole GPU is idle. A running kernel may be waiting for something that
// the freeing thread has yet to launch, so those calls are put off until the library's streams have nothing to do
// and its launches on other streams have ended.
#pragma once

#include <algorithm>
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
#include <warpweft/platform/ordered_map.hpp>
#include <warpweft/platform/process.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::gpu {

class traffic {
 public:
  /// How an owner's destructor behaves.
  enum class ending : bool { is_quick, waits_for_device };

  void watch(vendor::stream on, int index) {
    const std::scoped_lock lock(mutex_);
    streams_[on] = index;
  }

  void unwatch(vendor::stream on) {
    const std::scoped_lock lock(mutex_);
    streams_.erase(on);
  }

  /// Nothing for a stream that the user made.
  std::optional<int> device_of(vendor::stream on) {
    const std::scoped_lock lock(mutex_);
    const auto found = streams_.find(on);
    return found == streams_.end() ? std::nullopt : std::optional(found->second);
  }

  /// Follows a launch on a stream that the user made. An event stands in for the stream, which may soon be destroyed.
  void mark(vendor::stream on, int index) {
    if (being_captured(on)) return;
    const std::scoped_lock lock(mutex_);
    const auto [place, fresh] = marks_.try_emplace({index, on, std::this_thread::get_id()});
    if (fresh && !worked(vendor::create(place->second))) {
      marks_.erase(place);
    } else {
      worked(vendor::record(place->second, on));
    }
  }

  /// Held during a launch, so that none slips in between a sweep's look and its wait.
  [[nodiscard]] std::shared_lock<std::shared_mutex> admit() { return std::shared_lock(gate_); }

  /// The library's stream for small copies. Its priority gives it a hardware queue that no waiting kernel is in.
  vendor::stream errands(int index) {
    const std::scoped_lock lock(mutex_);
    vendor::stream& made = errands_[index];
    if (made == nullptr) {
      int least = 0;
      int greatest = 0;
      check(vendor::priorities(least, greatest), "cannot make a stream");
      check(vendor::create(made, greatest), "cannot make a stream");
    }
    return made;
  }

  /// Drops `owner` after the kernels that GPU `index` has been given so far.
  void put_off(int index, ending how, std::shared_ptr<void> owner) noexcept {
    {
      const std::scoped_lock lock(mutex_);
      pending_.push_back({index, how, std::move(owner)});
    }
    sweep();
  }

  /// Drops what was put off, unless a kernel may be running. During unwinding, one that the library cannot see may be.
  void sweep() noexcept {
    if (dropping || std::uncaught_exceptions() != 0 || !anything_pending()) return;
    const std::unique_lock alone(gate_, std::try_to_lock);
    if (!alone || !all_idle()) return;
    while (drop(ending::is_quick) || drop(ending::waits_for_device)) {
    }
  }

  /// Waits for the GPU, and drops the owners that end in this way. False if there were none.
  bool drop(ending how) noexcept {
    std::vector<item> batch = take(how);
    const bool was_dropping = std::exchange(dropping, true);
    for (item& each : batch) {
      try {
        const on_device here(each.index);
        worked(vendor::synchronize_device());  // for the kernels on the user's own streams
        each.owner.reset();
      } catch (const std::exception&) {
        each.owner.reset();  // the GPU has gone, or the program is ending
      }
    }
    dropping = was_dropping;
    return !batch.empty();
  }

  static bool being_captured(vendor::stream on) {
    bool capturing = false;
    return !worked(vendor::is_capturing(capturing, on)) || capturing;
  }

  static bool idle(vendor::stream on) { return !being_captured(on) && ended(vendor::query(on)); }

 private:
  struct item {
    int index;
    ending how;
    std::shared_ptr<void> owner;
  };

  static inline constinit thread_local bool dropping = false;  // an owner's destructor may put off more

  bool anything_pending() {
    const std::scoped_lock lock(mutex_);
    return !pending_.empty();
  }

  static bool ended(vendor::code state) { return worked(state) || state != vendor::not_ready; }

  bool all_idle() noexcept try {
    const std::scoped_lock lock(mutex_);
    std::erase_if(marks_, [](const auto& mark) {
      const on_device here(std::get<int>(mark.first));
      if (!ended(vendor::query(mark.second))) return false;
      worked(vendor::destroy(mark.second));
      return true;
    });
    return marks_.empty() && std::all_of(streams_.begin(), streams_.end(), [](const auto& entry) {
             const on_device here(entry.second);
             return idle(entry.first);
           });
  } catch (const std::exception&) {
    return false;
  }

  std::vector<item> take(ending how) {
    const std::scoped_lock lock(mutex_);
    std::vector<item> taken;
    for (item& each : std::exchange(pending_, {})) (each.how == how ? taken : pending_).push_back(std::move(each));
    return taken;
  }

  std::shared_mutex gate_;
  std::mutex mutex_;
  std::map<vendor::stream, int> streams_;
  // By thread too, since one handle names each thread's own default stream.
  ordered_map<std::tuple<int, vendor::stream, std::thread::id>, vendor::event> marks_;
  std::map<int, vendor::stream> errands_;
  std::vector<item> pending_;
};
[[gnu::visibility("default")]] inline constinit per_process<traffic> process_traffic;

/// Owns `resource`, and has `end` release it once that waits for no kernel. `backing` lives until then.
inline std::shared_ptr<void> own(int index, void* resource, vendor::code (*end)(void*),
                                 std::shared_ptr<void> backing = nullptr) {
  std::shared_ptr<void> inner(resource, [end, backing = std::move(backing)](void* ended) { worked(end(ended)); });
  return {resource, [index, inner = std::move(inner)](void* /*resource*/) mutable {
            process_traffic.get().put_off(index, traffic::ending::waits_for_device, std::move(inner));
          }};
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::gpu

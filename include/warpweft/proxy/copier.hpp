// Moves data between frames and device memory that no NIC can reach. A GPU's runtime may block, so a thread of its own
// calls it, and the engines only queue copies and poll their tickets.
//
// Copies end in the order of their tickets. Their pinned memory is free again as soon as they end, whatever the network
// does, so a fixed amount serves any number of peers and cannot deadlock.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/platform/copy_request.hpp>
#include <warpweft/proxy/buffer_arena.hpp>
#include <warpweft/util/system.hpp>
#include <warpweft/util/text.hpp>
#include <warpweft/util/thread.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// Any thread may use it. Until `start` it has no thread and no pinned memory.
class copier {
 public:
  static constexpr std::size_t longest_copy = 64 << 10;
  static constexpr std::size_t pinned_bytes = 4 << 20;

  /// Names the allocation of device memory that a copy touches, or is null. Copies that continue each other within one
  /// become a single call to the runtime, which would refuse a copy across two.
  using allocation = const void*;

  /// Returns once the copies have ended, even if it throws.
  using runner = std::function<void(std::span<const platform::copy_request>)>;

  /// The thread calls `fail` if a copy fails. No later copy then ends.
  explicit copier(std::function<void(status, const std::string&)> fail) : fail_(std::move(fail)) {}
  copier(const copier&) = delete;
  copier& operator=(const copier&) = delete;
  ~copier() { cancel(); }

  /// Sets a function that the thread calls when copies have ended. It comes before `start`, and must not block.
  void on_progress(std::function<void()> wake) { wake_ = std::move(wake); }

  /// Call it once. `pinned` has `pinned_bytes`, and lasts as long as `run`.
  [[gnu::cold]] void start(std::byte* pinned, runner run) {
    pinned_ = pinned;
    run_ = std::move(run);
    thread_ = thread("copy", [this] { serve(); });
    started_.store(true, std::memory_order_release);  // pairs with `has_started`
  }

  /// The acquire pairs with the release in `start`.
  [[nodiscard]] bool has_started() const { return started_.load(std::memory_order_acquire); }

  /// Queues a copy to device memory, and returns its ticket. `from` is free on return. 0 means that the pinned memory
  /// is full, and that the caller must try again later. The copy may wait for `submit`.
  std::uint64_t upload(std::byte* to, const std::byte* from, std::size_t bytes, allocation within) {
    const std::scoped_lock lock(mutex_);
    if (ring_begin_ == ring_end_) ring_begin_ = ring_end_ = 0;  // so that it stays in the cache
    const std::uint64_t before_wrap = ring_bytes - ring_end_ % ring_bytes;
    const std::size_t room = buffer_arena::footprint(bytes);
    const std::uint64_t first = ring_end_ + (room > before_wrap ? before_wrap : 0);
    if (first + room - ring_begin_ > ring_bytes) return 0;
    const std::uint64_t taken = first + room - ring_end_;
    ring_end_ += taken;
    std::byte* staged = pinned_ + batch_bytes + first % ring_bytes;
    std::memcpy(staged, from, bytes);
    queue_.push_back({{to, staged, bytes}, within, false, taken});
    return ++queued_;
  }

  /// Wakes the thread. Once for several uploads is cheaper than once for each.
  void submit() { has_work_.notify_one(); }

  /// Queues a copy from device memory to any host memory, and returns its ticket.
  std::uint64_t download(std::byte* to, const std::byte* from, std::size_t bytes, allocation within) {
    std::unique_lock lock(mutex_);
    queue_.push_back({{to, from, bytes}, within, true, 0});
    const std::uint64_t ticket = ++queued_;
    lock.unlock();
    submit();
    return ticket;
  }

  /// The ticket of the latest copy.
  [[nodiscard]] std::uint64_t latest() const {
    const std::scoped_lock lock(mutex_);
    return queued_;
  }

  /// The acquire pairs with the release in `serve`.
  [[nodiscard]] bool has_copied(std::uint64_t ticket) const { return ended_.load(std::memory_order_acquire) >= ticket; }

  /// How long the runtime has had the copies that are running now.
  [[nodiscard]] duration running_for() const {
    const std::scoped_lock lock(mutex_);
    return running_ ? steady_clock::now() - running_since_ : duration::zero();
  }

  /// Waits until the copies that have been queued so far have ended, or will never start. It needs no time limit: the
  /// watchdog fails the world if they are late, and that ends the waits of any kernel that is in their way.
  [[gnu::cold]] void drain() {
    submit();
    std::unique_lock lock(mutex_);
    for (const std::uint64_t goal = queued_; cancelled_ ? running_ : !has_copied(goal);) batch_ended_.wait(lock);
  }

  /// Drops the copies that have not started, and all later ones, and waits for the others.
  [[gnu::cold]] void cancel() {
    {
      const std::scoped_lock lock(mutex_);
      cancelled_ = true;
    }
    batch_ended_.notify_all();
    drain();
  }

 private:
  // The first `batch_bytes` of the pinned memory hold one batch's downloads, and the rest is a ring of uploads.
  static constexpr std::size_t batch_bytes = 512 << 10;
  static constexpr std::size_t ring_bytes = pinned_bytes - batch_bytes;
  static constexpr std::size_t longest_batch = 256;

  struct queued_copy {
    platform::copy_request what;
    allocation within;
    bool is_download;
    std::uint64_t ring_share;  // with what it skipped at the ring's end
  };

  /// A single value stays a copy of its own, since a kernel may be polling it and must never see half.
  static bool continues(const platform::copy_request& last, const platform::copy_request& next) {
    return next.to == last.to + last.bytes && next.from == last.from + last.bytes && next.bytes > sizeof(std::uint64_t);
  }

  void serve() {
    std::vector<queued_copy> taken;
    std::vector<platform::copy_request> batch;
    std::size_t next = 0;  // in `taken`
    for (std::unique_lock lock(mutex_); !cancelled_;) {
      if (next == taken.size()) {
        next = 0;
        taken.clear();
        taken.swap(queue_);
        if (taken.empty()) has_work_.wait(lock);
        continue;
      }
      running_ = true;
      running_since_ = steady_clock::now();
      lock.unlock();
      const std::size_t count = run_batch(std::span(taken).subspan(next), batch);
      lock.lock();
      running_ = false;
      if (count == 0) {
        cancelled_ = true;
      } else {
        for (const std::size_t end = next + count; next != end; ++next) ring_begin_ += taken[next].ring_share;
        ended_.fetch_add(count, std::memory_order_release);  // pairs with `has_copied`
        if (wake_) wake_();
      }
      batch_ended_.notify_all();
    }
  }

  /// Makes the first few of `waiting`, and returns how many. 0 means that they failed.
  std::size_t run_batch(std::span<const queued_copy> waiting, std::vector<platform::copy_request>& batch) try {
    batch.clear();
    std::size_t count = 0;
    for (std::size_t used = 0; count < waiting.size() && batch.size() < longest_batch; ++count) {
      const queued_copy& each = waiting[count];
      const platform::copy_request next{each.is_download ? pinned_ + used : each.what.to, each.what.from,
                                        each.what.bytes};
      used += buffer_arena::footprint(next.bytes);
      if (used > batch_bytes) break;
      if (count != 0 && each.within != nullptr && each.within == waiting[count - 1].within &&
          continues(batch.back(), next)) {
        batch.back().bytes += next.bytes;
      } else {
        batch.push_back(next);
      }
    }
    run_(batch);
    const std::byte* staged = pinned_;
    for (const queued_copy& each : waiting.first(count)) {
      if (each.is_download) std::memcpy(each.what.to, staged, each.what.bytes);
      staged += buffer_arena::footprint(each.what.bytes);
    }
    return count;
  } catch (const std::exception& failure) {
    fail_(status::system, failure.what());
    return 0;
  }

  std::function<void(status, const std::string&)> fail_;
  std::function<void()> wake_;
  runner run_;
  std::byte* pinned_ = nullptr;
  std::atomic<bool> started_{false};
  std::atomic<std::uint64_t> ended_{0};

  mutable std::mutex mutex_;  // never held during a call to the runtime
  std::condition_variable has_work_;
  std::condition_variable batch_ended_;
  std::vector<queued_copy> queue_;
  std::uint64_t queued_ = 0;
  std::uint64_t ring_begin_ = 0;
  std::uint64_t ring_end_ = 0;
  bool running_ = false;
  bool cancelled_ = false;
  steady_clock::time_point running_since_;
  thread thread_;  // last, because it uses the members above
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

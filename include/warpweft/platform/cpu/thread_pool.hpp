// The threads that act as a kernel's lanes.
#pragma once

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <warpweft/platform/cpu/fault_names.hpp>
#include <warpweft/platform/cpu/lane.hpp>
#include <warpweft/platform/grid.hpp>
#include <warpweft/util/text.hpp>
#include <warpweft/util/thread.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::cpu {

[[gnu::visibility("default")]] inline constinit std::atomic<std::uint32_t> wide_launches{0};

/// How often an idle thread yields before it sleeps: long enough to catch the next of a run of short kernels.
inline constexpr int idle_spins = 100;

inline int processors() {
  static const int count = [] {
    cpu_set_t allowed;
    return ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  }();
  return count;
}

inline int resident_limit() { return std::max(32, processors()); }

/// A kernel with its arguments.
class bound_kernel {
 public:
  bound_kernel() = default;
  bound_kernel(const bound_kernel&) = delete;
  bound_kernel(bound_kernel&&) = delete;
  bound_kernel& operator=(const bound_kernel&) = delete;
  bound_kernel& operator=(bound_kernel&&) = delete;
  virtual ~bound_kernel() = default;

  virtual void run_as(const lane& self) const = 0;
};

/// One launch while it runs. A thread is one lane of one `block_slot`, and a slot runs one block after another.
class grid_run {
 public:
  grid_run(const bound_kernel& kernel, const grid& shape, const device_settings& settings, const bool* cancelled)
      : kernel_(&kernel),
        shape_(shape),
        warp_(settings.cpu_warp),
        resident_(std::min(shape.blocks, resident_limit())),
        next_block_(resident_),
        scratch_(static_cast<std::size_t>(resident_) * scratch_lines()),
        block_slots_(shape.threads > 1 ? static_cast<std::size_t>(resident_) : 0) {
    common_.block_count = shape.blocks;
    if (shape.blocks > 1) common_.launch_tag = wide_launches.fetch_add(1, std::memory_order_relaxed);
    common_.cancelled = cancelled;
    common_.crowded = shape.threads > 1 || resident_ > processors();
    common_.guarded = settings.cpu_guarded;
    for (block_slot& place : block_slots_) {
      place.warps.resize(static_cast<std::size_t>((shape.threads + warp_ - 1) / warp_));
      place.offers.resize(2 * static_cast<std::size_t>(shape.threads));
      place.turnover.reset(shape.threads);
      reset_groups(place);
    }
  }

  [[nodiscard]] int threads() const { return resident_ * shape_.threads; }

  void work(int thread) {
    lane self = common_;
    self.block_index = thread / shape_.threads;
    const auto index = static_cast<std::size_t>(self.block_index);
    self.scratch = reinterpret_cast<std::byte*>(scratch_.data() + (index * scratch_lines()));
    if (shape_.threads > 1) {
      work_with_others(self, block_slots_[index], thread % shape_.threads);
    } else {
      for (; self.block_index != no_block; self.block_index = claim_block()) call_kernel(self);
    }
  }

  /// After every thread has finished.
  void throw_if_failed() const {
    if (failure_) throw error(status::system, *failure_);
  }

 private:
  static constexpr int no_block = -1;

  struct alignas(128) line {
    std::array<std::byte, 128> bytes;
  };

  struct block_slot {
    group_state block;
    shared_regions shared;
    std::vector<group_state> warps;
    std::vector<const void*> offers;  // the block's, then the warps'
    barrier turnover;
    int next_block = no_block;
  };

  [[nodiscard]] std::size_t scratch_lines() const { return (shape_.scratch_bytes + sizeof(line) - 1) / sizeof(line); }
  [[nodiscard]] int warp_size(int first_lane) const { return std::min(warp_, shape_.threads - first_lane); }

  int claim_block() {
    const std::int64_t block = next_block_.fetch_add(1, std::memory_order_relaxed);  // blocks are not ordered
    return block < shape_.blocks ? static_cast<int>(block) : no_block;
  }

  void reset_groups(block_slot& place) const {
    place.block.reset(shape_.threads, place.offers.data());
    int first = 0;
    for (group_state& warp : place.warps) {
      warp.reset(warp_size(first), place.offers.data() + shape_.threads + first);
      first += warp_;
    }
  }

  void work_with_others(lane self, block_slot& place, int rank) {
    self.block = {.group = &place.block, .rank = rank, .size = shape_.threads};
    self.warp = {.group = &place.warps[static_cast<std::size_t>(rank / warp_)],
                 .rank = rank % warp_,
                 .size = warp_size(rank - (rank % warp_))};
    self.warp_in_block = rank / warp_;
    self.warps_in_block = static_cast<int>(place.warps.size());
    self.shared = &place.shared;
    while (self.block_index != no_block) {
      call_kernel(self);
      self.warp.group->leave(self.warp.rank);
      self.block.group->leave(rank);
      if (shape_.blocks == resident_) return;
      place.turnover.arrive_and_wait();
      if (rank == 0) {
        reset_groups(place);
        place.next_block = claim_block();
      }
      place.turnover.arrive_and_wait();
      self.block_index = place.next_block;
    }
  }

  void call_kernel(const lane& self) {
    try {
      kernel_->run_as(self);
    } catch (const std::exception& thrown) {
      record(thrown.what());
    } catch (...) {
      record("it is not a std::exception");
    }
  }

  [[gnu::cold]] void record(const char* what) {
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = text("a kernel threw an exception: %s", what);
  }

  const bound_kernel* kernel_;
  grid shape_;
  int warp_;
  int resident_;
  std::atomic<std::int64_t> next_block_;
  lane common_;
  std::vector<line> scratch_;
  std::vector<block_slot> block_slots_;
  std::mutex mutex_;
  std::optional<std::string> failure_;
};

/// A pool of threads that grows to the widest launch so far. One thread at a time uses it.
class thread_pool {
 public:
  thread_pool() = default;
  thread_pool(const thread_pool&) = delete;
  thread_pool(thread_pool&&) = delete;
  thread_pool& operator=(const thread_pool&) = delete;
  thread_pool& operator=(thread_pool&&) = delete;
  ~thread_pool() {
    run_ = nullptr;
    for (worker& member : workers_) member.start.advance();
    for (worker& member : workers_) member.thread.join();
  }

  /// The caller is the first lane. Either every lane starts or none does.
  void run(grid_run& launch) {
    const auto helpers = static_cast<std::size_t>(launch.threads() - 1);
    while (workers_.size() < helpers) add_worker(launch.threads());
    run_ = &launch;
    yields_ = launch.threads() <= processors() ? idle_spins : 0;
    working_.store(helpers, std::memory_order_relaxed);  // published by each worker's `start.advance()`
    const std::uint32_t before = done_.now();
    for (std::size_t i = 0; i < helpers; ++i) workers_[i].start.advance();
    launch.work(0);
    if (helpers != 0) done_.wait_past(before, idle_spins);
    launch.throw_if_failed();
  }

 private:
  struct worker {
    epoch start;
    detail::thread thread;
  };

  [[gnu::cold]] void add_worker(int needed) {
    worker& member = workers_.emplace_back();
    try {
      member.thread =
          thread("lane", [this, &member, number = static_cast<int>(workers_.size())] { serve(member, number); });
    } catch (const error& refusal) {
      workers_.pop_back();
      throw_error(status::out_of_resources,
                  "launch: the grid needs %d threads at once and only %zu could start: %s, or use fewer threads "
                  "per block",
                  needed, workers_.size() + 1, refusal.what());
    }
  }

  void serve(worker& self, int number) {
    int yields = 0;
    for (std::uint32_t seen = 0;; seen = epoch::following(seen)) {
      self.start.wait_past(seen, yields);
      if (run_ == nullptr) return;
      yields = yields_;
      run_->work(number);
      // Pairs with the other workers; the last one publishes all their work.
      if (working_.fetch_sub(1, std::memory_order_acq_rel) == 1) done_.advance();
    }
  }

  std::deque<worker> workers_;
  grid_run* run_ = nullptr;
  int yields_ = 0;
  std::atomic<std::size_t> working_{0};
  epoch done_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::cpu

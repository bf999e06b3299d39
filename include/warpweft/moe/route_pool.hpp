// The memory of a team's routes. It is only ever reused for another route, so a training step, which makes a route for
// each layer, allocates nothing.
//
// A destroyed route's memory is reused once the calls that streams were given with it have ended, whatever else is
// running. The host cannot see the calls in a graph or in a user's kernel, so a route that may be in one waits for all
// the kernels that have been launched. A new route leaves the memory as it is until a dispatch fills it, and that
// writes a later generation there, for which the older views are refused.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

#include <warpweft/moe/state.hpp>
#include <warpweft/platform/runtime.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// Any thread may use it. The team, its `moe` objects and its routes keep it alive.
class route_pool : public std::enable_shared_from_this<route_pool> {
  struct block;

 public:
  /// One route's hold on its memory.
  class lease {
   public:
    lease(std::shared_ptr<route_pool> pool, block& held) : pool_(std::move(pool)), block_(held) {}
    lease(const lease&) = delete;
    lease& operator=(const lease&) = delete;
    ~lease() { pool_->give_back(block_); }

    [[nodiscard]] std::byte* data() const { return block_.memory->device_data(); }
    [[nodiscard]] std::uint32_t generation() const { return block_.generation; }

    /// The application has a view, which it may pass to a kernel.
    void expose() const {
      const std::scoped_lock lock(pool_->mutex_);
      block_.has_unseen_calls = true;
    }

   private:
    std::shared_ptr<route_pool> pool_;
    block& block_;
  };

  explicit route_pool(platform::device on) : device_(std::move(on)) {}
  route_pool(const route_pool&) = delete;
  route_pool& operator=(const route_pool&) = delete;
  ~route_pool() {
    for (block& each : blocks_) platform::retire(device_, std::move(each.memory));
  }

  std::unique_ptr<lease> take(std::size_t bytes) {
    std::unique_lock lock(mutex_);
    const auto taken = spare_or_new(bytes);
    blocks_.splice(blocks_.end(), blocks_, taken);  // so that a search starts with those that have been idle longest
    auto made = std::make_unique<lease>(shared_from_this(), *taken);
    taken->leased = true;
    taken->open_halves = 0;
    ++taken->generation;
    const auto last_calls = std::exchange(taken->last_calls, {});
    lock.unlock();
    for (const auto& each : last_calls) each.second.synchronize();  // they have ended, unless memory has run out
    return made;
  }

  /// Follows a call with the route at `data`. The calls of one `sequence` run in the order issued.
  void record_call(const std::byte* data, const void* sequence, stream_view on, const request& asked) {
    const std::scoped_lock lock(mutex_);
    const auto used = std::ranges::find(blocks_, data, [](const block& each) { return each.memory->device_data(); });
    if (used == blocks_.end()) return;  // it is another team's, and the kernel refuses it
    if (platform::capture_id(on) != 0) {
      used->has_unseen_calls = true;
      return;
    }
    used->open_halves += (asked.sends() ? 1 : 0) - (asked.receives() ? 1 : 0);
    used->last_calls.try_emplace(sequence, device_).first->second.record(on);
  }

 private:
  struct block {
    std::shared_ptr<platform::segment> memory;  // it has a second owner while unseen calls may be using it
    std::size_t bytes = 0;
    std::uint32_t generation = 0;
    bool leased = false;
    bool has_unseen_calls = false;
    int open_halves = 0;  // sends whose receives may be in a kernel
    ordered_map<const void*, platform::event> last_calls{};

    [[nodiscard]] bool could_hold(std::size_t wanted) const {
      return bytes == wanted && !leased && memory.use_count() == 1;
    }
    [[nodiscard]] bool calls_have_ended() const {
      return std::ranges::all_of(last_calls, [](const auto& each) { return each.second.reached(); });
    }
  };

  void give_back(block& used) {
    std::unique_lock lock(mutex_);
    used.leased = false;
    if (!std::exchange(used.has_unseen_calls, false) && used.open_halves == 0) return;
    std::shared_ptr<platform::segment> held = used.memory;
    lock.unlock();
    platform::retire(device_, std::move(held));
  }

  std::list<block>::iterator spare(std::size_t bytes) {
    return std::ranges::find_if(blocks_,
                                [&](const block& each) { return each.could_hold(bytes) && each.calls_have_ended(); });
  }

  /// It takes one whose calls have not ended only when memory runs out.
  std::list<block>::iterator spare_or_new(std::size_t bytes) {
    if (const auto found = spare(bytes); found != blocks_.end()) return found;
    platform::try_retiring();
    if (const auto found = spare(bytes); found != blocks_.end()) return found;
    try {
      return blocks_.insert(blocks_.end(), {platform::allocate_private(device_, bytes), bytes});
    } catch (const error&) {
      const auto busy = std::ranges::find_if(blocks_, [&](const block& each) { return each.could_hold(bytes); });
      if (busy == blocks_.end()) throw;
      return busy;
    }
  }

  platform::device device_;
  std::mutex mutex_;
  std::list<block> blocks_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

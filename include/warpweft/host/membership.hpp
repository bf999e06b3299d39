// A rank's place in a job, from joining to the goodbye, which is said at `exit` too.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/host/world_core.hpp>
#include <warpweft/platform/process.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// `exit` destroys no local variable, and a proxy that ran on would call a libfabric that is being unloaded.
struct open_worlds {
  std::mutex mutex;
  std::vector<std::weak_ptr<world_core>> cores;
  bool hooked = false;
  std::vector<std::shared_ptr<world_core>> inherited;  // from before a fork, and never destroyed

  void keep(std::shared_ptr<world_core> core) {
    const std::scoped_lock lock(mutex);
    inherited.push_back(std::move(core));
  }
};
[[gnu::visibility("default")]] inline constinit platform::per_process<open_worlds> worlds_to_close;

[[gnu::cold]] inline void close_worlds_at_exit() {
  open_worlds& open = worlds_to_close.get();
  std::unique_lock lock(open.mutex);
  const std::vector<std::weak_ptr<world_core>> cores = std::exchange(open.cores, {});
  lock.unlock();
  std::vector<std::thread> closers;  // side by side, since several may be ranks of one job, and linger for each other
  for (const auto& each : cores) {
    const auto close = [core = each.lock()] {
      if (core) core->close(false);
    };
    try {
      closers.emplace_back(close);
    } catch (const std::exception&) {
      close();
    }
  }
  for (std::thread& each : closers) each.join();
}

class membership {
 public:
  /// (all)
  [[gnu::cold]] membership(std::shared_ptr<job> joined, settings chosen, const tuning& tuned) {
    // The last owner hands the memory to the platform, which keeps it while kernels may still use it.
    auto made = std::make_shared<world_core>(std::move(joined), std::move(chosen), tuned);
    core_ = std::shared_ptr<world_core>(made.get(), [made](world_core*) mutable {
      if (made->is_inherited()) return worlds_to_close.get().keep(std::move(made));
      platform::retire(std::move(made));
    });

    open_worlds& open = worlds_to_close.get();
    const std::scoped_lock lock(open.mutex);
    open.cores.push_back(core_);
    if (!std::exchange(open.hooked, true)) (void)std::atexit(close_worlds_at_exit);
  }

  membership(membership&& other) noexcept : core_(std::move(other.core_)) {}
  membership& operator=(membership&& other) noexcept {
    membership old(std::move(other));
    core_.swap(old.core_);
    return *this;
  }
  membership(const membership&) = delete;
  membership& operator=(const membership&) = delete;

  ~membership() {
    if (!core_) return;
    core_->close(std::uncaught_exceptions() > exceptions_at_birth_);
    open_worlds& open = worlds_to_close.get();
    const std::scoped_lock lock(open.mutex);
    std::erase_if(open.cores,
                  [this](const auto& each) { return !each.owner_before(core_) && !core_.owner_before(each); });
  }

  [[nodiscard]] const std::shared_ptr<world_core>& core() const {
    if (!core_) throw_error(status::invalid_argument, "this world has been moved from");
    return core_;
  }

 private:
  std::shared_ptr<world_core> core_;
  int exceptions_at_birth_ = std::uncaught_exceptions();
};

/// (all) `own` may be null.
[[gnu::cold]] inline membership join_world(const bootstrap* own, const options& given, const tuning& tuned) {
  settings chosen = resolve(given);
  job_request wanted;
  wanted.rank = chosen.rank;
  wanted.size = chosen.size;
  wanted.root = chosen.root;
  wanted.secret = chosen.job;
  wanted.interfaces = chosen.interfaces;
  wanted.timeout = chosen.timeout;
  wanted.peer_timeout = chosen.peer_timeout;
  wanted.log = {chosen.log, chosen.rank.value_or(-1)};
  std::unique_ptr<job> joined = job::join(wanted, own);
  return {std::move(joined), std::move(chosen), tuned};
}

/// (all survivors) Returns what `make` builds on their new membership. A rank that dies after it has voted is in the
/// new job and lost at once, so that job is shrunk in its turn. Each round loses a rank, which bounds the loop.
template <class Make>
[[gnu::cold]] auto join_survivors(world_core& old, const Make& make) {
  settings chosen = old.config();
  chosen.device = old.device().index();  // the local rank may change, but the application's data stays where it is
  std::vector<int> members(static_cast<std::size_t>(old.control().size()));  // their old ranks
  std::iota(members.begin(), members.end(), 0);
  std::vector<int> left_out;
  std::shared_ptr<job> previous;
  for (job* current = &old.control();; current = previous.get()) {
    std::shared_ptr<job> next = current->shrink();
    for (const int lost : current->lost_ranks()) left_out.push_back(members[static_cast<std::size_t>(lost)]);
    std::sort(left_out.begin(), left_out.end());
    std::erase_if(members, [&](int rank) { return std::binary_search(left_out.begin(), left_out.end(), rank); });
    old.settle_lost_ranks(left_out);
    try {
      return make(membership(next, chosen, old.tuned()));
    } catch (const error& failure) {
      if (failure.status() != status::peer_lost || next->lost_ranks().empty()) throw;
    }
    previous = std::move(next);
  }
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// Frees a window once every rank has destroyed its owner. No rank waits for that.
//
// A rank has finished with a window after four steps: its earlier kernels end, its views expire, the kernels that could
// still use those views end too, and its operations complete. A `dropped` message then goes up a binary tree of the
// window's ranks, and the root sends `free` down it. A `host_only` window needs only the last of the four steps.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/host/memory/window_messages.hpp>
#include <warpweft/host/memory/window_registry.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Any thread may use it.
class reclaimer {
 public:
  /// `quiet(wait)` says whether this rank's operations are complete, or waits until they are.
  reclaimer(window_registry& windows, job& control, std::function<bool(bool wait)> quiet)
      : windows_(windows), control_(control), quiet_(std::move(quiet)) {}

  /// Called when the window's owner is destroyed.
  void drop(window_record& window) {
    const std::scoped_lock lock(collecting_, windows_.mutex);
    windows_.builder.hide(window);
    window.last_users.emplace(windows_.builder.device());
    dropped_.push_back(&window);
  }

  /// The same for a `host_only` window. `is_complete` says whether this rank's operations on it are.
  void drop_host_only(window_record& window, std::function<bool()> is_complete) {
    const std::scoped_lock lock(windows_.mutex);
    completing_.emplace_back(&window, std::move(is_complete));
  }

  /// Like `collect`, for the `host_only` windows. Any thread may run it, and it waits for nothing.
  [[gnu::cold]] bool collect_host_only() {
    const std::scoped_lock lock(windows_.mutex);
    std::erase_if(completing_, [&](const auto& each) {
      if (!each.second()) return false;
      report_finished(*each.first);
      return true;
    });
    free_windows(true);
    return !completing_.empty();
  }

  /// Advances the dropped windows, and frees those that all ranks have finished with. Because it frees memory, on a GPU
  /// only the application's own calls run it. Returns whether any window is still waiting on this rank.
  [[gnu::cold]] bool collect(bool may_wait_for_network) {
    const std::scoped_lock turn(collecting_);
    if (!dropped_.empty()) platform::try_retiring();
    const auto done =
        std::partition(dropped_.begin(), dropped_.end(), [&](window_record* each) { return !advance(*each); });
    if (done != dropped_.end() && quiet_(may_wait_for_network)) {
      const std::scoped_lock lock(windows_.mutex);
      for (auto each = done; each != dropped_.end(); ++each) report_finished(**each);
      dropped_.erase(done, dropped_.end());
    }
    const std::scoped_lock lock(windows_.mutex);
    free_windows(false);
    return !dropped_.empty();
  }

  void receive(const window_message& message) {
    const std::scoped_lock lock(windows_.mutex);
    if (message.what == window_message::kind::dropped) count(message.window);
    if (message.what == window_message::kind::free) pass_down(message.window);
  }

 private:
  /// This rank's parent and children in a window's tree.
  struct tree_position {
    int parent;  // negative at the root
    std::vector<int> children;
  };

  /// Expires the window's views once its earlier kernels have ended. Returns whether no kernel of this rank can touch
  /// it any more.
  bool advance(window_record& window) {
    if (!window.expired && window.last_users->ended()) {
      const std::scoped_lock lock(windows_.mutex);
      window.table->expire();
      window.expired = true;
      window.last_users.emplace(windows_.builder.device());
    }
    return window.expired && window.last_users->ended();
  }

  void report_finished(const window_record& window) {
    group_windows& group = windows_.groups[window.name.group];
    group.kept_hash -= window_registry::hash_of(window.name.serial);
    ++group.unfreed;
    count(window_name{window.name});
  }

  /// Frees those of one kind that all ranks have finished with.
  void free_windows(bool host_only) {
    for (const window_name& name : std::exchange(freeable_, {})) {
      window_record* window = windows_.find(name);
      if (window == nullptr) continue;
      if (window->request.host_only != host_only) {
        freeable_.push_back(name);
        continue;
      }
      --windows_.groups[name.group].unfreed;
      windows_.builder.disconnect(*window);
      windows_.erase(*window);
    }
  }

  [[nodiscard]] tree_position position_in_tree(const window_name& name) const {
    const std::vector<int>& members = windows_.groups[name.group].members;
    const int size = members.empty() ? control_.size() : static_cast<int>(members.size());
    const auto rank_at = [&](int index) { return members.empty() ? index : members[static_cast<std::size_t>(index)]; };
    const int me = members.empty() ? control_.rank()
                                   : static_cast<int>(std::ranges::find(members, control_.rank()) - members.begin());
    tree_position found{me == 0 ? -1 : rank_at((me - 1) / 2), {}};
    for (int child = (2 * me) + 1; child <= (2 * me) + 2 && child < size; ++child)
      found.children.push_back(rank_at(child));
    return found;
  }

  /// Records that this rank, or the whole subtree of one of its children, has finished with the window.
  void count(const window_name& name) {
    const tree_position here = position_in_tree(name);
    if (++counts_[name] <= here.children.size()) return;
    counts_.erase(name);
    here.parent < 0 ? pass_down(name)
                    : send_window_message(control_, here.parent, {name, window_message::kind::dropped});
  }

  void pass_down(const window_name& name) {
    for (const int child : position_in_tree(name).children)
      send_window_message(control_, child, {name, window_message::kind::free});
    freeable_.push_back(name);
  }

  window_registry& windows_;
  job& control_;
  std::function<bool(bool)> quiet_;

  std::mutex collecting_;  // taken before the registry's
  std::vector<window_record*> dropped_;

  // Under the registry's mutex.
  ordered_map<window_name, std::size_t> counts_;
  std::vector<window_name> freeable_;
  std::vector<std::pair<window_record*, std::function<bool()>>> completing_;  // `host_only`, and dropped
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

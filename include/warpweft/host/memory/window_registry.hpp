// The windows that exist, indexed by the name that all of their ranks share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/host/memory/window_builder.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

struct group_windows {
  std::vector<int> members;     // empty for the whole world
  std::uint64_t made = 0;       // one more than the latest serial
  std::uint64_t kept_hash = 0;  // a hash of those that this rank has not finished with
  std::size_t unfreed = 0;      // how many of the others still exist
  bool in_call = false;
  bool is_keyed = false;
  bool has_attached = false;  // a `revoke` may come after its window has been freed, and is recognized by `made`
  ordered_map<std::uint64_t, std::unique_ptr<window_record>> live;  // by serial
};

/// Callers hold `mutex` for this and for the builder, and never while they wait for a peer or a kernel.
struct window_registry {
  explicit window_registry(window_builder& its_builder) : builder(its_builder) {}

  mutable std::mutex mutex;
  window_builder& builder;
  ordered_map<std::uint64_t, group_windows> groups;

  static std::uint64_t hash_of(std::uint64_t serial) { return std::hash<std::string>{}(std::to_string(serial)); }

  /// Null if it has been freed, or has yet to be made.
  window_record* find(const window_name& name) {
    const auto group = groups.find(name.group);
    if (group == groups.end()) return nullptr;
    const auto found = group->second.live.find(name.serial);
    return found == group->second.live.end() ? nullptr : found->second.get();
  }

  /// Frees a window that has been disconnected, and that no rank can touch any more.
  void erase(window_record& window) {
    builder.free_memory(window);
    const window_name name = window.name;
    groups[name.group].live.erase(name.serial);
    forget_if_unused(name.group);
  }

  /// Members forget a key at different times, so they agree on each window's serial.
  void forget_if_unused(std::uint64_t id) {
    const group_windows& group = groups[id];
    if (group.is_keyed && !group.has_attached && !group.in_call && group.live.empty()) groups.erase(id);
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

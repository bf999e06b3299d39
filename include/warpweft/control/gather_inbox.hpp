// A rank's state for all-gathers: the chunks that have arrived, and its progress in each group.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <warpweft/control/socket.hpp>
#include <warpweft/control/wire.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::control {

struct gather_chunk {
  chunk_header head{};
  int from = -1;
  std::string call;
  std::string data;
};

struct group_progress {
  std::uint64_t group = 0;
  std::uint64_t finished = 0;  // the count of finished all-gathers, and so the number of the current one
  int waiting_for = -1;        // a rank, or negative if no all-gather is in progress
  int asked = -1;
  std::optional<std::int64_t> reply;  // from `asked`

  // These describe the all-gather in progress.
  const char* call = nullptr;
  const std::vector<int>* members = nullptr;  // empty for everyone
  time_point began;
};

class gather_inbox {
 public:
  [[gnu::cold, gnu::noinline]] void deliver(int from, std::string_view body) {
    chunk_header head{};
    if (!take(body, head) || body.size() < head.name_bytes) return;
    chunks_.push_back(
        {head, from, std::string(body.substr(0, head.name_bytes)), std::string(body.substr(head.name_bytes))});
  }

  /// Takes the oldest, since the numbers of a group that has been forgotten start again.
  [[gnu::cold, gnu::noinline]] bool collect(const gather_key& key, int step, gather_chunk& out) {
    for (auto each = chunks_.begin(); each != chunks_.end(); ++each) {
      if (each->head.key != key || each->head.step != step) continue;
      out = std::move(*each);
      chunks_.erase(each);
      return true;
    }
    return false;
  }

  /// The reference stays valid until `forget`.
  [[gnu::cold, gnu::noinline]] group_progress& progress(std::uint64_t group) {
    group_progress& found = groups_[group];
    found.group = group;
    return found;
  }

  /// Every member calls it after the same all-gather. A group that has had only one stays, since `status_of` could not
  /// tell that one from the next.
  void forget(std::uint64_t group) {
    if (progress(group).finished != 1) groups_.erase(group);
  }

  /// An all-gather in progress that cannot end without `rank`, or null.
  [[nodiscard]] const group_progress* call_that_needs(int rank) const {
    for (const auto& [group, each] : groups_) {
      if (each.waiting_for < 0) continue;
      const std::vector<int>& members = *each.members;
      if (members.empty() || std::find(members.begin(), members.end(), rank) != members.end()) return &each;
    }
    return nullptr;
  }

  [[nodiscard]] gather_status status_of(const gather_key& query) const {
    // No member finishes an all-gather before this rank has begun it. One that seems to have is in a forgotten call.
    const auto found = groups_.find(query.group);
    if (found == groups_.end()) return {query, query.sequence != 0 ? gather_status::finished : gather_status::absent};
    const group_progress& mine = found->second;
    if (mine.finished > query.sequence || mine.finished + 1 < query.sequence) return {query, gather_status::finished};
    return {query, mine.finished == query.sequence && mine.waiting_for >= 0 ? mine.waiting_for : gather_status::absent};
  }

  void record_status(int from, const gather_status& reply) {
    const auto found = groups_.find(reply.key.group);
    if (found == groups_.end()) return;
    group_progress& mine = found->second;
    if (mine.finished == reply.key.sequence && mine.asked == from) mine.reply = reply.waiting_for;
  }

 private:
  std::vector<gather_chunk> chunks_;
  std::map<std::uint64_t, group_progress> groups_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::control

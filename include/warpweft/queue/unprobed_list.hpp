// The envelopes that have arrived and have not been probed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include <warpweft/queue/envelope.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

class unprobed_list {
 public:
  [[nodiscard]] bool empty() const { return by_arrival_.empty(); }

  void add(const envelope& arrived) { by_arrival_.emplace_hint(by_arrival_.end(), ++last_arrival_, arrived); }

  /// Removes one that matches, and that no other match from its source came before. An empty argument matches all.
  std::optional<envelope> take(std::optional<int> source, std::optional<std::uint64_t> tag) {
    const auto found = tag ? find_by_tag(source, *tag) : std::ranges::find_if(by_arrival_, [&](const auto& each) {
      return source.value_or(each.second.source) == each.second.source;
    });
    if (found == by_arrival_.end()) return std::nullopt;
    const envelope taken = found->second;
    by_tag_.erase({taken.tag, taken.source, found->first});
    by_arrival_.erase(found);
    return taken;
  }

 private:
  using arrival_map = std::map<std::uint64_t, envelope>;

  /// The index is brought up to date only here, so a program that never asks for a tag does not pay for it.
  arrival_map::iterator find_by_tag(std::optional<int> source, std::uint64_t tag) {
    for (auto each = by_arrival_.upper_bound(last_indexed_); each != by_arrival_.end(); ++each)
      by_tag_.emplace(each->second.tag, each->second.source, each->first);
    last_indexed_ = last_arrival_;
    const auto first = by_tag_.lower_bound({tag, source.value_or(0), 0});
    if (first == by_tag_.end()) return by_arrival_.end();
    const auto [its_tag, its_source, arrival] = *first;
    return its_tag == tag && source.value_or(its_source) == its_source ? by_arrival_.find(arrival) : by_arrival_.end();
  }

  arrival_map by_arrival_;
  std::set<std::tuple<std::uint64_t, int, std::uint64_t>> by_tag_;  // tag, source and arrival
  std::uint64_t last_arrival_ = 0;
  std::uint64_t last_indexed_ = 0;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

// The envelopes that have arrived and have not been probed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include <warpweft/queue/envelope.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

class unprobed_list {
 public:
  [[nodiscard]] std::size_t size() const { return by_arrival_.size(); }

  void add(const envelope& arrived) { by_arrival_.emplace_hint(by_arrival_.end(), ++last_arrival_, arrived); }

  /// Removes the first to have arrived of those that match. An empty argument matches all.
  std::optional<envelope> take(std::optional<int> source, std::optional<std::uint64_t> tag) {
    const auto found = source || tag ? find(source, tag) : by_arrival_.begin();
    if (found == by_arrival_.end()) return std::nullopt;
    const envelope taken = found->second;
    for (index& each : indices_) {
      if (found->first <= each.last_arrival) each.keys.erase(each.key_of(taken, found->first));
    }
    by_arrival_.erase(found);
    return taken;
  }

 private:
  using arrival_map = std::map<std::uint64_t, envelope>;
  using key = std::tuple<int, std::uint64_t, std::uint64_t>;  // source, tag and arrival

  struct index {
    bool has_source;
    bool has_tag;
    std::set<key> keys{};
    std::uint64_t last_arrival = 0;

    [[nodiscard]] key key_of(const envelope& which, std::uint64_t arrival) const {
      return {has_source ? which.source : 0, has_tag ? which.tag : 0, arrival};
    }
  };

  /// An index is brought up to date only here, so a program pays only for the kinds of probe that it makes.
  arrival_map::iterator find(std::optional<int> source, std::optional<std::uint64_t> tag) {
    index& by = indices_[!tag ? 0 : !source ? 1 : 2];
    for (auto each = by_arrival_.upper_bound(by.last_arrival); each != by_arrival_.end(); ++each)
      by.keys.insert(by.key_of(each->second, each->first));
    by.last_arrival = last_arrival_;
    const auto first = by.keys.lower_bound({source.value_or(0), tag.value_or(0), 0});
    if (first == by.keys.end()) return by_arrival_.end();
    const auto [its_source, its_tag, arrival] = *first;
    return its_source == source.value_or(0) && its_tag == tag.value_or(0) ? by_arrival_.find(arrival)
                                                                          : by_arrival_.end();
  }

  arrival_map by_arrival_;
  std::array<index, 3> indices_{{{true, false}, {false, true}, {true, true}}};
  std::uint64_t last_arrival_ = 0;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

// On Ultra Ethernet and Slingshot a memory region belongs to an endpoint, so each round of a failover registers all
// memory again. This keeps the keys that the ranks reported in the last round, and brings routes up to date with them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <warpweft/fabric/endpoint.hpp>
#include <warpweft/proxy/rail_report.hpp>
#include <warpweft/proxy/routes.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

class key_table {
 public:
  /// What a rank reports of one rail, in the order of the serial numbers.
  [[gnu::cold]] static std::vector<region_key> keys_of(const fabric::endpoint& nic) {
    std::vector<region_key> keys;
    if (!nic.binds_regions() || !nic.is_open()) return keys;
    for (const auto& [serial, each] : nic.registrations()) {
      if (serial != 0) keys.push_back({serial, each.key});
    }
    return keys;
  }

  [[gnu::cold]] void learn(const std::vector<std::string>& reports, std::size_t rails) {
    ranks_ = reports.size();
    keys_.assign(rails * ranks_, {});
    for (std::size_t i = 0; i < keys_.size(); ++i) keys_[i] = rail_report().read(reports[i % ranks_], i / ranks_).keys;
  }

  /// A region that was registered after the last round is not listed, and still has the key that the route was given.
  [[gnu::cold]] void update(window_route& route, std::size_t rail, const fabric::endpoint& nic) const {
    if (keys_.empty()) return;
    if (const fabric::registration* own = nic.find_region(route.region)) route.descriptors[rail] = own->descriptor;
    for (std::size_t rank = 0; rank < route.regions.size(); ++rank) {
      const std::vector<region_key>& keys = keys_[rail * ranks_ + rank];
      const auto found = std::ranges::lower_bound(keys, route.regions[rank], {}, &region_key::serial);
      if (found != keys.end() && found->serial == route.regions[rank])
        route.targets[rail * ranks_ + rank].key = found->key;
    }
  }

 private:
  std::size_t ranks_ = 0;
  std::vector<std::vector<region_key>> keys_;  // by rail, then rank
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

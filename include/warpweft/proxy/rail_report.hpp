// What a rank says of its rails in a round of the failover, and what every rank concludes from all the reports. It
// needs no network.
//
// With several active rails, rail r talks only to the others' rail r, since each may be a network of its own. A rail
// is then out on every rank or on none. With one active rail and a standby, ranks already reach each other from
// different NICs, and one rank's standby is another's first choice. So each rank then changes rails by itself.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <warpweft/core/limits.hpp>
#include <warpweft/proxy/wire.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// From best to worst.
enum class rail_health : std::uint16_t { healthy, accused_before, accused_now, missing };

struct region_key {
  std::uint64_t serial;
  std::uint64_t key;
};

/// How to reach a new endpoint.
struct rail_contact {
  std::string_view address;  // empty if the rail has no endpoint
  std::vector<region_key> keys;
};

/// A report has one of these for each rail, each followed by the new endpoint's address and keys.
struct rail_report {
  std::int32_t unreached = -1;  // the rank that the reporter's own rail does not reach, if it is accused
  std::int32_t blamed = -1;     // another rank, whose rail of this number does not answer
  rail_health health = rail_health::healthy;
  std::uint16_t address_bytes = 0;
  std::uint32_t key_count = 0;

  void append_to(std::string& report, std::span<const std::byte> address, std::span<const region_key> keys) {
    address_bytes = static_cast<std::uint16_t>(address.size());
    key_count = static_cast<std::uint32_t>(keys.size());
    report.append(reinterpret_cast<const char*>(this), sizeof *this);
    report.append(reinterpret_cast<const char*>(address.data()), address.size());
    report.append(reinterpret_cast<const char*>(keys.data()), keys.size_bytes());
  }

  /// Becomes the entry of `rail` in `report`. A rank that gave no report accuses nothing.
  rail_contact read(std::string_view report, std::size_t rail) {
    for (; report.size() >= sizeof *this; --rail) {
      *this = wire::read<rail_report>(reinterpret_cast<const std::byte*>(report.data()));
      const std::string_view address = report.substr(sizeof *this, address_bytes);
      const std::string_view keys = report.substr(sizeof *this + address.size(), key_count * sizeof(region_key));
      if (rail == 0) {
        rail_contact found{address, std::vector<region_key>(keys.size() / sizeof(region_key))};
        keys.copy(reinterpret_cast<char*>(found.keys.data()), found.keys.size() * sizeof(region_key));
        return found;
      }
      report.remove_prefix(sizeof *this + address.size() + keys.size());
    }
    *this = {};
    return {};
  }
};

/// One rank's use of its rails.
struct rail_choice {
  struct rail {
    rail_health health = rail_health::healthy;
    int from = -1;  // this rank cannot open the rail, or cannot reach `to` through it
    int to = -1;
    bool usable = false;
  };

  std::array<rail, max_rails> rails{};
  std::array<std::size_t, max_rails> carriers{};  // for each active rail, the one that carries its channels
  bool has_carriers = false;

  void note(std::size_t index, rail_health health, int from, int to) {
    if (health > rails[index].health) rails[index] = {health, from, to};
  }

  /// Uses the healthy rails. If every rail is accused, it uses those whose accusations are older, which are likelier to
  /// have recovered.
  [[gnu::cold]] void choose(std::size_t count, std::size_t active) {
    rail_health best = rail_health::missing;
    for (std::size_t index = 0; index < count; ++index) best = std::min(best, rails[index].health);
    has_carriers = best < rail_health::missing;

    std::array<std::size_t, max_rails> load{};  // how many active rails' channels each carries
    for (std::size_t index = 0; index < count; ++index) {
      rails[index].usable = rails[index].health == best;
      load[index] = !rails[index].usable ? SIZE_MAX : index < active ? 1 : 0;
    }
    for (std::size_t index = 0; index < active; ++index) {
      carriers[index] = index;
      if (rails[index].usable) continue;
      carriers[index] = static_cast<std::size_t>(std::min_element(load.data(), load.data() + count) - load.data());
      ++load[carriers[index]];
    }
  }
};

/// Returns a choice for each rank if they choose `by_themselves`, and otherwise one for all.
[[gnu::cold]] inline std::vector<rail_choice> choose_rails(const std::vector<std::string>& reports, std::size_t rails,
                                                           std::size_t active, bool by_themselves) {
  std::vector<rail_choice> choices(by_themselves ? reports.size() : 1);
  for (int rank = 0; rank < std::ssize(reports); ++rank) {
    const auto reporter = static_cast<std::size_t>(rank);
    for (std::size_t rail = 0; rail < rails; ++rail) {
      rail_report said;
      said.read(reports[reporter], rail);
      choices[by_themselves ? reporter : 0].note(rail, said.health, rank, said.unreached);
      if (const auto blamed = static_cast<std::size_t>(said.blamed); by_themselves && blamed < choices.size())
        choices[blamed].note(rail, rail_health::accused_now, said.blamed, rank);
    }
  }
  for (rail_choice& each : choices) each.choose(rails, active);
  return choices;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

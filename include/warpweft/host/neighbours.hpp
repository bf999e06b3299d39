// Which peers this rank's kernels can reach with loads and stores. It is known from mappings that really worked, in
// both directions: equal host names prove nothing.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <warpweft/host/meeting.hpp>
#include <warpweft/platform/runtime.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

class neighbours {
 public:
  static constexpr std::uint8_t host_memory = 1;
  static constexpr std::uint8_t device_memory = 2;
  static constexpr std::uint8_t device_atomics = 4;

  explicit neighbours(const platform::device& on) : device_(on) {}

  /// (all) Tries a piece of each kind of memory of every rank on this host. Without `direct` it offers none.
  [[gnu::cold]] void probe(control_plane& control, bool direct, const platform::segment& host,
                           const platform::segment& device) {
    const int rank = control.rank();
    rank_group mates{std::uint64_t{1} << 63U | static_cast<std::uint64_t>(control.host_of(rank)), {}};
    for (int peer = 0; peer < control.size(); ++peer) {
      if (control.host_of(peer) == control.host_of(rank)) mates.members.push_back(peer);
    }
    const meeting local(control, mates, "world");
    using samples = std::array<platform::segment_handle, 2>;
    const std::vector<samples> offered = local.gather(direct ? samples{host.handle(), device.handle()} : samples{});

    const std::size_t count = offered.size();
    const auto me = static_cast<std::size_t>(std::ranges::find(mates.members, rank) - mates.members.begin());
    std::vector<std::uint8_t> mine(count);
    for (std::size_t i = 0; i < count; ++i) mine[i] = direct && i != me ? try_samples(offered[i]) : 0;
    const std::vector<std::byte> everyone = local.exchange(std::as_bytes(std::span(mine)));

    reach_.resize(static_cast<std::size_t>(control.size()));
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint8_t both_ways = mine[i] & static_cast<std::uint8_t>(everyone[i * count + me]);
      reach_[static_cast<std::size_t>(mates.members[i])] =
          i == me ? host_memory | device_memory | device_atomics : both_ways;
    }
  }

  [[nodiscard]] bool near(int peer) const { return reach_[static_cast<std::size_t>(peer)] != 0; }
  [[nodiscard]] bool reaches(int peer, std::uint8_t what) const {
    return (reach_[static_cast<std::size_t>(peer)] & what) == what;
  }
  [[nodiscard]] bool reaches_all(const meeting& group, std::uint8_t what) const {
    for (std::size_t i = 0; i < group.size(); ++i) {
      if (!reaches(group.world_rank(i), what)) return false;
    }
    return true;
  }

  /// Null if it cannot be mapped. Windows in one arena share its mapping.
  [[gnu::cold]] std::shared_ptr<platform::segment> map(const platform::segment_handle& handle) {
    std::weak_ptr<platform::segment>& known = mapped_[{handle.process, handle.serial}];
    std::shared_ptr<platform::segment> found = known.lock();
    if (!found) known = found = platform::map_peer(device_, handle);
    return found;
  }

  void forget_unmapped() {
    std::erase_if(mapped_, [](const auto& entry) { return entry.second.expired(); });
  }

 private:
  std::uint8_t try_samples(const std::array<platform::segment_handle, 2>& theirs) {
    const std::shared_ptr<platform::segment> host = map(theirs[0]);
    const std::shared_ptr<platform::segment> device = map(theirs[1]);
    samples_.insert(samples_.end(), {host, device});
    return static_cast<std::uint8_t>((host ? host_memory : 0) | (device ? device_memory : 0) |
                                     (device && device->atomics() ? device_atomics : 0));
  }

  const platform::device& device_;
  std::vector<std::uint8_t> reach_;  // by rank
  platform::ordered_map<std::pair<std::uint64_t, std::uint64_t>, std::weak_ptr<platform::segment>> mapped_;
  std::vector<std::shared_ptr<platform::segment>> samples_;  // the peers' first arenas, which stay mapped
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// Which peers this rank's kernels can reach with loads and stores. It is known from mappings that really worked, in
// both directions: equal host names prove nothing.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/host/runtime/host_collective.hpp>
#include <warpweft/platform/runtime.hpp>
#include <warpweft/util/log.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

class peer_access {
 public:
  static constexpr std::uint8_t host_memory = 1;
  static constexpr std::uint8_t device_memory = 2;
  static constexpr std::uint8_t device_atomics = 4;

  peer_access(const platform::device& on, const logger& log) : device_(on), log_(log) {}

  /// (all) Tries to map a sample of each kind of memory from every rank on this host. Without `direct`, this rank
  /// offers and maps nothing.
  [[gnu::cold]] void probe(control_plane& control, bool direct, const platform::segment& host,
                           const platform::segment& device) {
    const int rank = control.rank();
    rank_group same_host{std::uint64_t{1} << 63U | static_cast<std::uint64_t>(control.host_of(rank)), {}};
    for (int peer = 0; peer < control.size(); ++peer) {
      if (control.host_of(peer) == control.host_of(rank)) same_host.members.push_back(peer);
    }
    const host_collective local(control, same_host, "world");
    using samples = std::array<platform::segment_handle, 2>;
    const std::vector<samples> offered = local.gather(direct ? samples{host.handle(), device.handle()} : samples{});

    const std::size_t count = offered.size();
    const auto me = static_cast<std::size_t>(std::ranges::find(same_host.members, rank) - same_host.members.begin());
    std::vector<std::uint8_t> mine(count);
    for (std::size_t i = 0; i < count; ++i)
      mine[i] = direct && i != me ? try_samples(same_host.members[i], offered[i]) : 0;
    const std::vector<std::byte> everyone = local.exchange(std::as_bytes(std::span(mine)));

    reach_.resize(static_cast<std::size_t>(control.size()));
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint8_t both_ways = mine[i] & static_cast<std::uint8_t>(everyone[i * count + me]);
      reach_[static_cast<std::size_t>(same_host.members[i])] =
          i == me ? host_memory | device_memory | device_atomics : both_ways;
    }
  }

  /// Whether this rank and the peer can map any of each other's memory.
  [[nodiscard]] bool near(int peer) const { return reach_[static_cast<std::size_t>(peer)] != 0; }
  [[nodiscard]] bool reaches(int peer, std::uint8_t what) const {
    return (reach_[static_cast<std::size_t>(peer)] & what) == what;
  }
  [[nodiscard]] bool reaches_all(const host_collective& group, std::uint8_t what) const {
    for (std::size_t i = 0; i < group.size(); ++i) {
      if (!reaches(group.world_rank(i), what)) return false;
    }
    return true;
  }

  /// Maps a peer's segment, or returns null and logs why: as a warning the first time for each peer. Windows in one
  /// arena share its mapping.
  [[gnu::cold]] std::shared_ptr<platform::segment> map(int peer, const platform::segment_handle& handle) {
    std::weak_ptr<platform::segment>& known = mapped_[{handle.process, handle.serial}];
    std::shared_ptr<platform::segment> found = known.lock();
    std::string why;
    if (!found) known = found = platform::map_peer(device_, handle, &why);
    if (why.empty()) return found;
    const bool first = refusals_.insert_or_assign(peer, why).second;
    log_(first ? log_level::warn : log_level::info, "cannot map rank %d's %s memory, so a slower route serves: %s",
         peer, handle.kind == platform::memory_kind::device ? "device" : "host", why.c_str());
    return nullptr;
  }

  /// Null unless `map` has mapped that segment, and the mapping is still in use. Dropping the result never unmaps it,
  /// which could wait for a kernel, since a share stays here until `take_back`.
  [[nodiscard]] std::shared_ptr<platform::segment> lend(std::uint64_t process, std::uint64_t serial) const {
    const auto found = mapped_.find({process, serial});
    const std::shared_ptr<platform::segment> mapping = found == mapped_.end() ? nullptr : found->second.lock();
    if (!mapping) return nullptr;
    loan& shared = lent_[mapping.get()];
    if (!shared) shared = std::make_shared<std::shared_ptr<platform::segment>>(mapping);
    return {shared, mapping.get()};
  }

  /// Gives up the shares of the mappings that were lent, and that no borrower has any more.
  [[nodiscard]] std::vector<std::shared_ptr<platform::segment>> take_back() {
    std::vector<std::shared_ptr<platform::segment>> returned;
    std::erase_if(lent_, [&](const auto& each) {
      if (each.second.use_count() != 1) return false;
      returned.push_back(*each.second);
      return true;
    });
    return returned;
  }

  /// The last reason why the peer's memory could not be mapped, in parentheses after a space, or nothing.
  [[nodiscard]] std::string refusal(int peer) const {
    const auto found = refusals_.find(peer);
    return found == refusals_.end() ? std::string() : text(" (%s)", found->second.c_str());
  }

  /// Forgets the mappings that have ended. It scans only now and then, so that the cost for each window does not grow
  /// with their number.
  void forget_unmapped() {
    if (++skipped_scans_ < mapped_.size() / 2) return;
    skipped_scans_ = 0;
    std::erase_if(mapped_, [](const auto& entry) { return entry.second.expired(); });
  }

 private:
  using loan = std::shared_ptr<std::shared_ptr<platform::segment>>;  // it counts the borrowers

  std::uint8_t try_samples(int peer, const std::array<platform::segment_handle, 2>& theirs) {
    const std::shared_ptr<platform::segment> host = map(peer, theirs[0]);
    const std::shared_ptr<platform::segment> device = map(peer, theirs[1]);
    samples_.insert(samples_.end(), {host, device});
    return static_cast<std::uint8_t>((host ? host_memory : 0) | (device ? device_memory : 0) |
                                     (device && device->atomics() ? device_atomics : 0));
  }

  const platform::device& device_;
  logger log_;
  std::vector<std::uint8_t> reach_;  // by rank
  ordered_map<int, std::string> refusals_;
  ordered_map<std::pair<std::uint64_t, std::uint64_t>, std::weak_ptr<platform::segment>> mapped_;
  mutable ordered_map<const platform::segment*, loan> lent_;
  std::size_t skipped_scans_ = 0;
  std::vector<std::shared_ptr<platform::segment>> samples_;  // the peers' first arenas, which stay mapped
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

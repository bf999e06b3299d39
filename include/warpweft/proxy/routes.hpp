// What the proxy knows about each window: where this rank's part lies, and how to name each peer's.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <warpweft/core/limits.hpp>
#include <warpweft/proxy/reach.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// What peers' frames may do to a window.
enum class window_use : std::uint8_t { local_only, data, data_and_atomics, signals };

/// A set of the two kinds of quiet. A barrier's quiet leaves out the collectives' own messages, which only collectives
/// can observe. Otherwise each barrier would start with a round trip to every rank that the previous barrier had
/// signalled.
using quiet_kinds = unsigned;
inline constexpr quiet_kinds full_quiet = 1;
inline constexpr quiet_kinds barrier_quiet = 2;

/// A peer's part of a window, in two bytes, since there is one for every rank.
struct remote_part {
  std::uint16_t window : window_bits;  // the peer's own number for it
  std::uint16_t reach_bits : reach::width;

  [[nodiscard]] reach how() const { return reach(reach_bits); }
};

struct rma_target {
  std::uint64_t address;
  std::uint64_t key;
};

/// Takes the `bytes` records for a window that is no memory. Their offset names a listener.
class message_receiver {
 public:
  virtual void receive(std::uint64_t listener, std::span<const std::byte> message) = 0;

 protected:
  ~message_receiver() = default;
};

struct window_route {
  std::byte* data = nullptr;  // as the proxy, the NICs and the copier address it
  std::uint64_t bytes = 0;
  window_use use = window_use::local_only;
  message_receiver* receiver = nullptr;
  reach how;
  quiet_kinds awaited_by = full_quiet | barrier_quiet;
  std::array<void*, max_rails> descriptors{};
  std::array<rma_target, max_rails> own{};

  // Where a failover registers memory again, these serial numbers say whose descriptors and keys the route must take.
  std::uint32_t region = 0;            // 0 if it has none
  std::vector<std::uint32_t> regions;  // by rank; empty on other providers

  std::vector<remote_part> parts;   // by rank
  std::vector<rma_target> targets;  // by rail, then rank

  [[nodiscard]] bool holds(std::uint64_t offset, std::uint64_t length) const {
    return offset <= bytes && length <= bytes - offset;
  }

  void size_for(std::size_t ranks, std::size_t rails) {
    parts.resize(ranks);
    targets.resize(ranks * rails);
  }

  [[nodiscard]] const rma_target& target(std::size_t rail, int peer) const {
    return targets[rail * parts.size() + static_cast<std::size_t>(peer)];
  }
};

/// By this rank's number for the window; null where there is none. It changes only while every engine is locked.
using route_table = std::array<window_route*, max_windows>;

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

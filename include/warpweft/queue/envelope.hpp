// The plain values that go into a message queue and come out of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI {

struct queue_options {
  /// Calls with the same key make one queue, whatever their order and threads. Those with none are paired in order.
  std::optional<std::uint64_t> key{};
  /// The most unreceived data that this rank holds for the queue. It may differ by rank.
  std::size_t receive_bytes = std::size_t{64} << 20U;
};

/// Stands for a message that has been probed.
struct envelope {
  int source = -1;  ///< A rank in the queue's team.
  std::uint64_t tag = 0;
  std::size_t bytes = 0;
  std::uint64_t id = 0;  ///< Tells it from other messages with the same source, tag and size.
};

}  // namespace warpweft::inline WARPWEFT_ABI

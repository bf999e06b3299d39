// How a receiver cuts a message into pieces, and which end copies each.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <warpweft/queue/incoming.hpp>
#include <warpweft/queue/transport.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

struct pacing {
  std::size_t window;  // the most that one source has in flight
  std::size_t piece;
};

/// For a GPU's runtime, and for pulls.
inline constexpr pacing long_copies{4 * longest_piece, longest_piece};

/// CPUs that pass data through shared memory want it to stay in the cache.
inline pacing pacing_for(const transport& routes, int peer) {
  const memory_ref pool = routes.pool_of(peer);
  if (pool.data == nullptr) return {4 << 20, 1 << 20};
  return pool.on_host ? pacing{2 << 20, 256 << 10} : long_copies;
}

/// The kernel reads another process three times slower than `memcpy`. So a sender that is waiting with nothing to copy
/// helps with a long message.
inline bool shares_copying(const transport& routes, const incoming& message) {
  return message.may_pull && message.source.where.process != nullptr && message.bytes >= 48 << 10 &&
         routes.pool_of(routes.rank()).on_host && routes.is_waiting_idly(message.peer);
}

struct piece_plan {
  std::size_t bytes;  // 0 if its source has enough in flight
  bool is_pulled;
};

struct receiver_load {
  std::size_t in_flight;   // bytes from the message's source
  std::size_t pool_share;  // the most that this source may have
  bool has_copies;         // pieces are waiting for the receiver to copy them
};

/// The message's next piece. A sender that helps gets every other one, and all while the receiver has other copies.
inline piece_plan plan_piece(const transport& routes, const incoming& message, const receiver_load& load) {
  const bool shares = shares_copying(routes, message);
  const bool pulls = message.may_pull && !(shares && (message.senders_turn || load.has_copies));
  const pacing best = pulls && !shares ? long_copies : pacing_for(routes, message.peer);
  const std::size_t window = pulls ? best.window : std::min(best.window, load.pool_share);
  const std::size_t half = std::max<std::size_t>(window / 2048, 1) * 1024;
  const std::size_t bytes =
      std::min({message.uncleared().bytes, half, best.piece, shares ? padded(message.bytes / 2) : SIZE_MAX});
  return {load.in_flight != 0 && load.in_flight + bytes > window ? 0 : bytes, pulls};
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

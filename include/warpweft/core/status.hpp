// How a call ended.
#pragma once

#include <cstdint>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// The numbers travel between ranks, so they never change.
enum class status : std::uint32_t {
  ok = 0,
  timeout = 1,           ///< A wait for a peer outlasted `options::timeout`.
  peer_lost = 2,         ///< A rank died, froze or cannot be reached.
  aborted = 3,           ///< A rank called `world.abort()`, or gave up on the job.
  invalid_argument = 4,  ///< A bad rank, channel, pointer or setting.
  out_of_bounds = 5,     ///< A range that leaves its window or signal array.
  mismatch = 6,          ///< Ranks disagree about a call that they make together.
  overflow = 7,          ///< More data than its destination's capacity.
  unsupported = 8,       ///< This hardware or provider cannot do it.
  out_of_resources = 9,  ///< Memory, descriptors or another limit ran out.
  system = 10,           ///< The operating system, libfabric or the vendor's runtime failed.
  cancelled = 11,        ///< A member cancelled the `message_queue`. The world goes on.
};

/// The enumerator's name, such as "peer_lost".
WARPWEFT_HOST_DEVICE constexpr const char* to_string(status code) {
  switch (code) {
    case status::ok: return "ok";
    case status::timeout: return "timeout";
    case status::peer_lost: return "peer_lost";
    case status::aborted: return "aborted";
    case status::invalid_argument: return "invalid_argument";
    case status::out_of_bounds: return "out_of_bounds";
    case status::mismatch: return "mismatch";
    case status::overflow: return "overflow";
    case status::unsupported: return "unsupported";
    case status::out_of_resources: return "out_of_resources";
    case status::system: return "system";
    case status::cancelled: return "cancelled";
  }
  return "unknown";
}

/// A value, which means something only if `status` is `ok`.
template <class T>
struct result {
  T value;
  warpweft::status status;
};

}  // namespace warpweft::inline WARPWEFT_ABI

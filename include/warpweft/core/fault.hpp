// What a kernel records about its first failure. The host turns it into words.
#pragma once

#include <cstdint>

#include <warpweft/core/operation.hpp>
#include <warpweft/core/signature.hpp>
#include <warpweft/core/status.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// What went wrong, and what `fault::a`, `b` and `c` hold.
enum class problem : std::uint8_t {
  bad_channel,
  bad_peer,
  foreign_view,
  remote_range,   // offset, count, the window's size
  local_range,    // offset, count, the window's size
  remote_signal,  // index, 1, the array's size
  local_signal,   // index, count, the array's size
  no_signals,
  released_view,
  lanes_differ,  // the two values, and lane << 32 | the first lane << 8 | the `lane_argument`
  value_range,   // the size of the element
  host_pointer,  // the `lane_argument`
  grid_busy,
  null_pointer,   // count
  overlap,        // bytes
  bad_strides,    // runs, run, the stride
  strided_range,  // offset, runs, the window's size
  no_atomics,
  cancelled,
  awaited_signal,  // index, the value wanted, the value seen
  awaited_any,     // first, count
  awaited_ring,
  awaited_staging,
  awaited_completion,
  awaited_grid,   // blocks that arrived, blocks
  awaited_words,  // the length of the text in `mailbox::words`
  own_words,      // the same

  // Of a collective's arguments.
  no_team,
  bad_member,  // the rank, the team's size
  bad_count,   // count, the element's size
  send_to_self,
  own_part,       // the elements that this rank sends itself, and those that it expects
  over_capacity,  // the elements that this rank needs room for, and its capacity
  channel_busy,   // this `caller`, and the one that holds the channel

  // These hold a collective's call: see `call_fault`.
  awaited_message,
  awaited_credit,
  different_calls,  // the peer's call is the mailbox's `peer_call`
};

struct fault {
  status code;
  operation during;
  problem what;
  int peer = -1;
  std::uint32_t window = 0;
  std::uint64_t a = 0;
  std::uint64_t b = 0;
  std::uint64_t c = 0;
};

/// A fault of the collective `call`, which concerns the world's rank `peer`.
WARPWEFT_HOST_DEVICE constexpr fault call_fault(status code, operation during, problem what, int peer,
                                                const collective::call_info& call) {
  const std::uint64_t parties = std::uint64_t{static_cast<std::uint32_t>(call.to)} << 32U;
  return {code,
          during,
          what,
          peer,
          0,
          call.agreed.bytes,
          call.agreed.form,
          parties | static_cast<std::uint32_t>(call.from)};
}

/// A `fault` in pinned host memory, with where it happened. Kernels write whole words, `code` last.
struct fault_record {
  std::uint32_t code;
  std::uint32_t kind;  // call | problem << 8 | the enclosing collective << 16
  std::int32_t peer;
  std::uint32_t window;
  std::int32_t channel;
  std::int32_t block;
  std::uint64_t a;
  std::uint64_t b;
  std::uint64_t c;
};

static_assert(sizeof(fault_record) == 48);

/// The call that `call_fault` was given.
constexpr collective::call_info call_in(const fault_record& record) {
  return {{record.a, record.b}, static_cast<int>(record.c >> 32U), static_cast<int>(record.c)};
}

/// A `message` as a kernel writes it. A number is stored as a `mark` and eight bytes, and the host formats it.
struct fault_words {
  enum mark : std::uint8_t { signed_number = 1, unsigned_number, real_number };
  static constexpr std::uint32_t capacity = 512;

  std::uint8_t bytes[capacity];
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// What a kernel records about its first failure. The host turns it into words.
#pragma once

#include <cstdint>

#include <warpweft/core/status.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// The public call that was running.
enum class call : std::uint8_t {
  none,
  put,
  put_value,
  get,
  put_async,
  get_async,
  put_signal,
  put_signal_async,
  put_strided,
  signal_add,
  wait_until,
  test,
  consume,
  consumed,
  wait_any,
  flush_local,
  fence,
  quiet,
  atomic_add,
  atomic_fetch_add,
  atomic_exchange,
  atomic_compare_exchange,
  grid_sync,
  barrier,
  broadcast,
  reduce,
  all_reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  all_to_all_v,
  send,
  recv,
  send_recv,
};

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
  awaited_grid,  // blocks that arrived, blocks
  no_team,
  bad_member,  // the rank, the team's size
  lone_self,
  too_large,        // count, the element's size
  disagreement,     // see signature.hpp
  awaited_message,  // a and c: the signature
  awaited_reader,   // the same
  over_capacity,    // the elements that this rank would get, its capacity
};

struct fault {
  status code;
  call during;
  problem what;
  int peer = -1;
  std::uint32_t window = 0;
  std::uint64_t a = 0;
  std::uint64_t b = 0;
  std::uint64_t c = 0;
};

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

}  // namespace warpweft::inline WARPWEFT_ABI::detail

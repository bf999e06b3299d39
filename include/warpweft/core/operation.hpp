// The calls that a kernel can make, as values.
#pragma once

#include <cstdint>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Failures and the trace name these. Their numbers may change between versions.
enum class operation : std::uint8_t {
  none,
  put,
  put_value,
  get,
  put_async,
  get_async,
  put_signal,
  put_signal_async,
  put_strided,
  get_strided,
  signal_add,
  wait_until,
  test,
  consume,
  consumed,
  wait_any,
  wait_for,
  expedite,
  flush_local,
  fence,
  quiet,
  atomic_add,
  atomic_and,
  atomic_or,
  atomic_xor,
  atomic_fetch_add,
  atomic_fetch_and,
  atomic_fetch_or,
  atomic_fetch_xor,
  atomic_exchange,
  atomic_compare_exchange,
  grid_sync,
  fail,
  dispatch,
  combine,
  combine_weights,
  barrier,
  broadcast,
  reduce,
  all_reduce,
  all_gather,
  all_gather_v,
  gather,
  scatter,
  reduce_scatter,
  all_to_all,
  all_to_all_v,
  send,
  recv,
  send_recv,
};

/// The enumerator's name, such as "all_reduce".
WARPWEFT_HOST_DEVICE constexpr const char* to_string(operation which) {
  switch (which) {
    case operation::none: return "none";
    case operation::put: return "put";
    case operation::put_value: return "put_value";
    case operation::get: return "get";
    case operation::put_async: return "put_async";
    case operation::get_async: return "get_async";
    case operation::put_signal: return "put_signal";
    case operation::put_signal_async: return "put_signal_async";
    case operation::put_strided: return "put_strided";
    case operation::get_strided: return "get_strided";
    case operation::signal_add: return "signal_add";
    case operation::wait_until: return "wait_until";
    case operation::test: return "test";
    case operation::consume: return "consume";
    case operation::consumed: return "consumed";
    case operation::wait_any: return "wait_any";
    case operation::wait_for: return "wait_for";
    case operation::expedite: return "expedite";
    case operation::flush_local: return "flush_local";
    case operation::fence: return "fence";
    case operation::quiet: return "quiet";
    case operation::atomic_add: return "atomic_add";
    case operation::atomic_and: return "atomic_and";
    case operation::atomic_or: return "atomic_or";
    case operation::atomic_xor: return "atomic_xor";
    case operation::atomic_fetch_add: return "atomic_fetch_add";
    case operation::atomic_fetch_and: return "atomic_fetch_and";
    case operation::atomic_fetch_or: return "atomic_fetch_or";
    case operation::atomic_fetch_xor: return "atomic_fetch_xor";
    case operation::atomic_exchange: return "atomic_exchange";
    case operation::atomic_compare_exchange: return "atomic_compare_exchange";
    case operation::grid_sync: return "grid_sync";
    case operation::fail: return "fail";
    case operation::dispatch: return "dispatch";
    case operation::combine: return "combine";
    case operation::combine_weights: return "combine_weights";
    case operation::barrier: return "barrier";
    case operation::broadcast: return "broadcast";
    case operation::reduce: return "reduce";
    case operation::all_reduce: return "all_reduce";
    case operation::all_gather: return "all_gather";
    case operation::all_gather_v: return "all_gather_v";
    case operation::gather: return "gather";
    case operation::scatter: return "scatter";
    case operation::reduce_scatter: return "reduce_scatter";
    case operation::all_to_all: return "all_to_all";
    case operation::all_to_all_v: return "all_to_all_v";
    case operation::send: return "send";
    case operation::recv: return "recv";
    case operation::send_recv: return "send_recv";
  }
  return "unknown";
}

}  // namespace warpweft::inline WARPWEFT_ABI

// Puts a kernel's fault into words.
#pragma once

#include <cinttypes>
#include <cstdint>
#include <string>

#include <warpweft/core/descriptor.hpp>
#include <warpweft/core/fault.hpp>
#include <warpweft/core/signature.hpp>
#include <warpweft/core/text.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

constexpr const char* name_of(call which) {
  switch (which) {
    case call::none: break;
    case call::put: return "put";
    case call::put_value: return "put_value";
    case call::get: return "get";
    case call::put_async: return "put_async";
    case call::get_async: return "get_async";
    case call::put_signal: return "put_signal";
    case call::put_signal_async: return "put_signal_async";
    case call::put_strided: return "put_strided";
    case call::signal_add: return "signal_add";
    case call::wait_until: return "wait_until";
    case call::test: return "test";
    case call::consume: return "consume";
    case call::consumed: return "consumed";
    case call::wait_any: return "wait_any";
    case call::flush_local: return "flush_local";
    case call::fence: return "fence";
    case call::quiet: return "quiet";
    case call::atomic_add: return "atomic_add";
    case call::atomic_fetch_add: return "atomic_fetch_add";
    case call::atomic_exchange: return "atomic_exchange";
    case call::atomic_compare_exchange: return "atomic_compare_exchange";
    case call::grid_sync: return "grid_sync";
    case call::barrier: return "barrier";
    case call::broadcast: return "broadcast";
    case call::reduce: return "reduce";
    case call::all_reduce: return "all_reduce";
    case call::all_gather: return "all_gather";
    case call::reduce_scatter: return "reduce_scatter";
    case call::all_to_all: return "all_to_all";
    case call::all_to_all_v: return "all_to_all_v";
    case call::send: return "send";
    case call::recv: return "recv";
    case call::send_recv: return "send_recv";
  }
  return "an unknown call";
}

constexpr const char* name_of(operator_kind op) {
  switch (op) {
    case operator_kind::sum: return "sum";
    case operator_kind::product: return "product";
    case operator_kind::minimum: return "minimum";
    case operator_kind::maximum: return "maximum";
    case operator_kind::average: return "average";
    default: return "the caller's own";
  }
}

[[gnu::cold]] inline std::string name_of_type(const signature& of) {
  const unsigned bits = of.size() * 8;
  switch (of.kind()) {
    case number_kind::signed_integer: return text("int%u", bits);
    case number_kind::unsigned_integer: return text("uint%u", bits);
    case number_kind::floating: return text("float%u", bits);
    case number_kind::float16: return "float16";
    case number_kind::bfloat16: return "bfloat16";
    default: return text("of %u bytes", of.size());
  }
}

/// Such as "reduce(count 5, type float32, op sum, root 1)".
[[gnu::cold]] inline std::string describe(const signature& of) {
  if (of.size() == 0 || of.what() == call::barrier) return name_of(of.what());
  const bool rooted = of.what() == call::broadcast || of.what() == call::reduce;
  const std::string count = of.what() == call::all_to_all_v ? "" : text("count %" PRIu64 ", ", of.bytes / of.size());
  const std::string op = of.op() == operator_kind::none ? "" : text(", op %s", name_of(of.op()));
  const std::string root = rooted ? text(", root %d", of.root()) : "";
  return text("%s(%stype %s%s%s)", of.what() == call::send ? "send/recv" : name_of(of.what()), count.c_str(),
              name_of_type(of).c_str(), op.c_str(), root.c_str());
}

/// The facts about a world that its faults' messages quote.
struct fault_context {
  int rank;
  int size;
  int channels;
  double timeout_seconds;
};

[[gnu::cold]] inline std::string describe_problem(const fault_record& at, const fault_context& world) {
  const auto window = static_cast<unsigned>(low_bits(at.window, window_bits));
  const auto waited = [&](const std::string& subject) {
    return text("timed out after %g s (WARPWEFT_TIMEOUT) waiting for %s", world.timeout_seconds, subject.c_str());
  };
  const std::string peer = at.peer < 0 ? "" : text(", with traffic for rank %d", at.peer);
  switch (static_cast<problem>(at.kind >> 8U & 0xffU)) {
    case problem::bad_channel:
      return text("channel %d does not exist; the world has %d (options.channels)", at.channel, world.channels);
    case problem::bad_peer: return text("peer rank %d is not in this world of %d ranks", at.peer, world.size);
    case problem::foreign_view: return "the window or signal array is empty, or belongs to another world";
    case problem::remote_range:
      return text("offset %" PRIu64 " with count %" PRIu64 " is out of bounds: window %u has %" PRIu64
                  " elements on peer rank %d",
                  at.a, at.b, window, at.c, at.peer);
    case problem::local_range:
      return text("local offset %" PRIu64 " with count %" PRIu64 " is out of bounds: window %u has %" PRIu64
                  " elements here",
                  at.a, at.b, window, at.c);
    case problem::remote_signal:
      return text("signal %" PRIu64 " is out of bounds: its array has %" PRIu64 " counters on peer rank %d", at.a, at.c,
                  at.peer);
    case problem::local_signal:
      return text("signal %" PRIu64 " with count %" PRIu64 " is out of bounds: its array has %" PRIu64 " counters",
                  at.a, at.b, at.c);
    case problem::no_signals: return "the count of signals is 0, so nothing could end the wait";
    case problem::null_pointer: return text("a null pointer with count %" PRIu64, at.a);
    case problem::overlap: return text("the source and the destination, of %" PRIu64 " bytes, partly overlap", at.a);
    case problem::bad_strides:
      return text("%" PRIu64 " runs of %" PRIu64 " elements with stride %" PRIu64
                  " overlap at the target or overflow the address space",
                  at.a, at.b, at.c);
    case problem::strided_range:
      return text("%" PRIu64 " strided runs from offset %" PRIu64 " are out of bounds: window %u has %" PRIu64
                  " elements on peer rank %d",
                  at.b, at.a, window, at.c, at.peer);
    case problem::no_atomics: return text("window %u was made without window_options{.atomics = true}", window);
    case problem::cancelled: return "aborted, because an exception destroyed the kernel's stream";
    case problem::awaited_signal:
      return waited(
          text("signal %" PRIu64 " of array %u to reach %" PRIu64 "; it had %" PRIu64, at.a, window, at.b, at.c));
    case problem::awaited_any:
      return waited(text("any of the %" PRIu64 " signals from %" PRIu64 " of array %u", at.b, at.a, window));
    case problem::awaited_ring: return waited("room in the channel's ring" + peer);
    case problem::awaited_staging: return waited("a staging slot" + peer);
    case problem::awaited_completion: return waited("the channel's operations to complete" + peer);
    case problem::awaited_grid:
      return waited(
          text("the grid: %" PRIu64 " of %" PRIu64 " blocks arrived; at most max_resident_blocks can", at.a, at.b));
    case problem::no_team: return "this rank is not in the team: it gave split a negative colour";
    case problem::bad_member:
      return text("root or peer rank %d is not in this team of %" PRIu64 " ranks", static_cast<int>(at.a), at.b);
    case problem::lone_self: return "a rank can send to itself only with send_recv, as both `to` and `from`";
    case problem::too_large:
      return text("count %" PRIu64 ", with elements of %" PRIu64 " bytes, overflows the address space", at.a, at.b);
    case problem::disagreement:
      return text("mismatch: rank %d called %s, but rank %d called %s", world.rank, describe(own_signature(at)).c_str(),
                  at.peer, describe(peer_signature(at)).c_str());
    case problem::awaited_message:
      return waited(text("a message from rank %d in %s", at.peer, describe(own_signature(at)).c_str()));
    case problem::awaited_reader:
      return waited(text("rank %d to take a message in %s", at.peer, describe(own_signature(at)).c_str()));
    case problem::over_capacity:
      return text("overflow: some rank would get more than its capacity (this one needs %" PRIu64 " and has %" PRIu64
                  "); pass `outcome` to recover from this",
                  at.a, at.b);
  }
  return "the record of the failure is damaged";
}

[[gnu::cold]] inline std::string describe(const fault_record& at, const fault_context& world) {
  const auto during = static_cast<call>(at.kind & 0xffU);
  const auto within = static_cast<call>(at.kind >> 16U & 0xffU);
  const std::string name =
      within == call::none || within == during ? name_of(during) : text("%s (in %s)", name_of(within), name_of(during));
  return text("%s on rank %d, block %d, channel %d: %s", name.c_str(), world.rank, at.block, at.channel,
              describe_problem(at, world).c_str());
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

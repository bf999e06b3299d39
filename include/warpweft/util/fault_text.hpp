// Turns a kernel's fault record into an error message.
#pragma once

#include <cinttypes>
#include <cstdint>
#include <string>

#include <warpweft/core/caller.hpp>
#include <warpweft/core/descriptor.hpp>
#include <warpweft/core/fault.hpp>
#include <warpweft/core/lane_call.hpp>
#include <warpweft/util/intent_text.hpp>
#include <warpweft/util/text.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Decodes the text and the numbers that a kernel wrote as its own reason for a fault.
[[gnu::cold]] inline std::string spell(const fault_words& words, std::uint64_t length) {
  const std::uint64_t end = length < fault_words::capacity ? length : fault_words::capacity;
  std::string spelled;
  for (std::uint64_t at = 0; at < end;) {
    const std::uint8_t first = words.bytes[at++];
    std::uint64_t bits = 0;
    if (first > fault_words::real_number) {
      spelled += static_cast<char>(first);
    } else if (end - at < sizeof bits) {
      break;
    } else {
      for (unsigned shift = 0; shift < 64; shift += 8) bits |= std::uint64_t{words.bytes[at++]} << shift;
      spelled += first == fault_words::real_number     ? text("%g", __builtin_bit_cast(double, bits))
                 : first == fault_words::signed_number ? text("%" PRId64, static_cast<std::int64_t>(bits))
                                                       : text("%" PRIu64, bits);
    }
  }
  return length > end ? spelled + "..." : spelled;
}

/// The facts about a world that its faults' messages quote.
struct fault_context {
  int rank;
  int size;
  int channels;
  double timeout_seconds;
  const fault_words& words;
  const collective::call_info& peer_call;
};

/// Such as "all_reduce by block 3".
[[gnu::cold]] inline std::string describe_caller(collective::caller who) {
  if (who.what() == operation::none) return "another call";
  if (who.form() == collective::call_form::block) return text("%s by block %d", to_string(who.what()), who.block());
  return text(who.form() == collective::call_form::grid ? "%s by a grid" : "%s on a stream", to_string(who.what()));
}

[[gnu::cold]] inline std::string describe_lanes(const fault_record& at) {
  const auto argument = static_cast<lane_argument>(at.c & 0xffU);
  const auto first = static_cast<int>(low_bits(at.c, 32) >> 8U);
  const auto lane = static_cast<int>(at.c >> 32U);
  std::string difference;
  if (argument == lane_argument::absence) {
    difference = text("lane %d made this call and lane %d did not", first, lane);
  } else if (argument == lane_argument::call) {
    difference = text("lane %d called %s and lane %d called %s", first, to_string(static_cast<operation>(at.a)), lane,
                      to_string(static_cast<operation>(at.b)));
  } else {
    const bool address = argument == lane_argument::source || argument == lane_argument::destination;
    difference = text(address ? "lanes %d and %d passed a different %s (%#" PRIx64 " and %#" PRIx64 ")"
                              : "lanes %d and %d passed a different %s (%" PRIu64 " and %" PRIu64 ")",
                      first, lane, name_of(argument), at.a, at.b);
  }
  return difference +
         "; all lanes of a group make the same call with the same arguments, and a lane that acts alone "
         "passes this_thread()";
}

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
    case problem::foreign_view:
      return "the window or signal array is empty, or belongs to another world, or is misaligned for its as<U>()";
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
    case problem::released_view: return "the view is stale: its window, signal array or team was released or destroyed";
    case problem::lanes_differ: return describe_lanes(at);
    case problem::value_range:
      return text("the value does not fit the window's elements of %" PRIu64 " bytes; cast it if that is meant", at.a);
    case problem::host_pointer:
      return text("the %s is host memory, which a GPU's kernels cannot reach; use a buffer or a window",
                  at.a == static_cast<std::uint64_t>(lane_argument::count)
                      ? "array of counts or offsets, or the outcome,"
                      : name_of(static_cast<lane_argument>(at.a)));
    case problem::grid_busy:
      return "another kernel is in grid_sync on the same channel; give each its own world.channel(i)";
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
    case problem::awaited_words: return waited(at.a == 0 ? "the kernel's own condition" : spell(world.words, at.a));
    case problem::own_words: return at.a == 0 ? "the kernel gave no reason" : spell(world.words, at.a);
    case problem::no_team: return "this rank is not in the team: it gave split a negative colour";
    case problem::bad_member:
      return text("root or peer rank %d is not in this team of %" PRIu64 " ranks", static_cast<int>(at.a), at.b);
    case problem::bad_count:
      return text("count %" PRIu64 ", with elements of %" PRIu64 " bytes, overflows the address space", at.a, at.b);
    case problem::send_to_self: return "a rank can send to itself only with send_recv, as both `to` and `from`";
    case problem::own_part:
      return text("mismatch: this rank sends itself %" PRIu64 " elements, but expects %" PRIu64, at.a, at.b);
    case problem::over_capacity:
      return text("overflow: some rank would get more than its capacity (this one needs %" PRIu64 " and has %" PRIu64
                  "); to recover, pass `outcome` to the call that trades the counts, and read it before any call with "
                  "known_counts",
                  at.a, at.b);
    case problem::channel_busy:
      return text(
          "%s began while %s was running on the same channel of the team; a channel runs one collective at a "
          "time, so order the two, or give each its own team.channel(i)",
          describe_caller({at.a}).c_str(), describe_caller({at.b}).c_str());
    case problem::awaited_message:
      return waited(text("a message from rank %d in %s", at.peer, describe_call(call_in(at)).c_str()));
    case problem::awaited_credit:
      return waited(text("rank %d to take a message in %s", at.peer, describe_call(call_in(at)).c_str()));
    case problem::different_calls: return describe_mismatch(world.rank, call_in(at), at.peer, world.peer_call);
  }
  return "the record of the failure is damaged";
}

/// Says in which call, and where, `what` happened.
[[gnu::cold]] inline std::string describe_at(const char* call, int rank, int block, int channel,
                                             const std::string& what) {
  return text("%s on rank %d, block %d, channel %d: %s", call, rank, block, channel, what.c_str());
}

[[gnu::cold]] inline std::string describe(const fault_record& at, const fault_context& world) {
  const auto during = static_cast<operation>(at.kind & 0xffU);
  const auto within = static_cast<operation>(at.kind >> 16U & 0xffU);
  const std::string name = within == operation::none || within == during
                               ? to_string(during)
                               : text("%s (in %s)", to_string(within), to_string(during));
  return describe_at(name.c_str(), world.rank, at.block, at.channel, describe_problem(at, world));
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// What each kind of work sends, and what must arrive. Every library that is measured gets the same bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace bench {

enum class work : std::uint8_t {
  put_signal,
  signal_add,
  put_value,
  put_async,
  put,
  get,
  atomic_fetch_add,
  atomic_add,
  issue,
  idle,
  wake,
  all_reduce,
  all_to_all,
  all_to_all_v,
  all_gather,
  reduce_scatter,
  broadcast,
  barrier,
  moe,
};

struct work_traits {
  const char* name;
  const char* meaning;
  bool sized = false;  // otherwise it has one size, whichever were asked for
  bool waits = false;  // each repeat waits for an answer, so it has percentiles
  int trips = 1;       // a repeat's time is divided by this
};

/// In the order of `work`.
inline constexpr std::array<work_traits, 19> works{{
    {.name = "put_signal", .meaning = "one way of a ping-pong with data", .sized = true, .waits = true, .trips = 2},
    {.name = "signal_add", .meaning = "one way of a ping-pong with none", .waits = true, .trips = 2},
    {.name = "put_value", .meaning = "a stream of 8-byte puts to scattered addresses"},
    {.name = "put_async", .meaning = "a stream of puts from a window", .sized = true},
    {.name = "put", .meaning = "a stream of puts from plain memory", .sized = true},
    {.name = "get", .meaning = "one get after another", .sized = true, .waits = true},
    {.name = "atomic_fetch_add", .meaning = "one after another", .waits = true},
    {.name = "atomic_add", .meaning = "a stream of them"},
    {.name = "issue", .meaning = "the time that one lane spends in put_value, when the ring has room"},
    {.name = "idle", .meaning = "the processor time and memory of a rank at rest, after it has sent 1 GiB"},
    {.name = "wake", .meaning = "a fetch's round trip when warm, and after 30 ms of computing"},
    {.name = "all_reduce", .meaning = "a sum of floats", .sized = true},
    {.name = "all_to_all", .meaning = "floats; a size is the whole buffer, as in nccl-tests", .sized = true},
    {.name = "all_to_all_v", .meaning = "the same with uneven counts that only the senders know", .sized = true},
    {.name = "all_gather", .meaning = "floats", .sized = true},
    {.name = "reduce_scatter", .meaning = "a sum of floats", .sized = true},
    {.name = "broadcast", .meaning = "floats, from rank 0", .sized = true},
    {.name = "barrier", .meaning = "of all ranks"},
    {.name = "moe", .meaning = "dispatch and combine, each to 8 of 256 experts; 896K is 128 tokens", .sized = true},
}};

constexpr const work_traits& traits(work kind) { return works.at(static_cast<std::size_t>(kind)); }
constexpr bool is_collective(work kind) { return kind >= work::all_reduce; }

using word = std::uint64_t;

/// Scattered put number i writes `input[0] + slot` to slot i * scatter_step % scatter_slots.
inline constexpr std::size_t scatter_slots = 65536;
inline constexpr std::size_t scatter_step = 40503;

/// One row of the results, as one rank sees it.
///
/// Work between two ranks is done by every pair at once: rank r of the first half leads, and its partner is half the
/// world away. With an odd number of ranks the last one rests.
struct workload {
  work kind = work::put_signal;
  std::size_t bytes = 0;
  int rank = 0;
  int ranks = 0;

  [[nodiscard]] bool leads() const { return rank < ranks / 2; }
  [[nodiscard]] bool rests() const { return rank >= ranks / 2 * 2; }
  [[nodiscard]] int partner() const { return leads() ? rank + ranks / 2 : rank - ranks / 2; }

  /// A collective's `count` argument.
  [[nodiscard]] std::size_t count() const;
  /// The floats that go between two ranks in `all_to_all_v`: a half, one, or one and a half times `count`.
  [[nodiscard]] std::size_t count(int from, int to) const;
  /// How many a rank starts with in `moe`.
  [[nodiscard]] std::size_t tokens() const;
  /// What nccl-tests multiplies a collective's bandwidth by, to give the bus bandwidth.
  [[nodiscard]] double bus_factor() const;

  [[nodiscard]] std::size_t input_bytes() const;
  [[nodiscard]] std::size_t output_bytes() const;

  /// Each sample has a new `stamp`, so no earlier sample's bytes can pass for its own.
  void fill(word stamp, std::span<std::byte> input) const;
  /// Throws unless `output`, which began as zeros, holds what `repeats` repeats must leave there.
  void check(word stamp, std::uint64_t repeats, std::span<const std::byte> output) const;
};

}  // namespace bench

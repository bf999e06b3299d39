// The memory that a world's kernels share with each other (on the device) and with the proxy (pinned, on the host).
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/core/cpu_assist.hpp>
#include <warpweft/core/fault.hpp>
#include <warpweft/core/limits.hpp>
#include <warpweft/core/trace.hpp>
#include <warpweft/core/wait_report.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Plain pointers reach the network through pinned staging slots. There are three sizes, so that many small
/// operations can be in flight without each holding a large slot.
struct staging_class {
  std::uint32_t index;
  std::uint32_t slot_bytes;
  std::uint32_t slots;       // a power of two
  std::uint32_t first_slot;  // in channel_state::slots
  std::uint32_t offset;      // in the channel's staging memory
};

inline constexpr std::uint32_t staging_classes = 3;
inline constexpr std::uint32_t largest_staging_slot = 256 << 10;

WARPWEFT_HOST_DEVICE constexpr staging_class staging_class_for(std::uint64_t bytes) {
  if (bytes <= 256) return {0, 256, 128, 0, 0};
  if (bytes <= (8 << 10)) return {1, 8 << 10, 64, 128, 32 << 10};
  return {2, largest_staging_slot, 8, 192, 544 << 10};
}

inline constexpr std::uint32_t staging_slots = 200;
inline constexpr std::uint32_t staging_bytes = 2592 << 10;  // for each channel
inline constexpr std::uint32_t staging_window = 0;          // the first window of every world

static_assert(staging_class_for(largest_staging_slot).first_slot + 8 == staging_slots);
static_assert(staging_class_for(largest_staging_slot).offset + 8 * largest_staging_slot == staging_bytes);

struct staging_slot_state {
  std::uint64_t turn;        // the ticket that may use the slot next
  std::uint64_t busy_until;  // the proxy is done with the slot once `finished` reaches this
};

/// How far the proxy has come with a ring. Each field is the first position that has not yet reached that stage.
struct ring_progress {
  std::uint64_t consumed;             // read, so the slot can be written again
  std::uint64_t finished;             // done with its local memory
  std::uint64_t quieted;              // complete and visible at its target
  std::uint64_t quieted_for_barrier;  // the same, except perhaps for the collectives' own messages
};

/// Device memory. Every read-modify-write of the producers happens here, never across PCIe.
struct alignas(128) channel_state {
  std::uint64_t tail;  // the next ring position to reserve
  std::uint64_t tickets[staging_classes];
  alignas(128) ring_progress seen;           // what some lane last read from the host; it may lag, never lead
  std::uint64_t proxied_operations;          // operations that took the ring to a peer that also has a direct route
  std::uint64_t proxied_completed;           // how many of them a quiet has completed
  alignas(128) std::uint64_t grid_arrivals;  // see grid_barrier.hpp
  staging_slot_state slots[staging_slots];
};

/// Pinned host memory. Each word has one writing side.
struct alignas(128) mailbox {
  std::uint32_t failure;    // host to kernels: the world's first failure
  std::uint32_t networked;  // host to proxy and kernels: some peer has no direct route for some window
  cpu_assist cpu;

  alignas(128) fault_record fault;  // kernels to host
  collective::call_info peer_call;  // of `fault`
  std::uint32_t failure_seen;       // a kernel has seen the host's `failure`

  struct alignas(128) channel_progress : ring_progress {};
  channel_progress progress[max_channels];  // proxy to kernels

  fault_words words;  // of `fault`

  wait_reports waits;
};

/// Counts the windows that a table of `peer_entry` has served. A table's memory is only ever reused for another table,
/// so a stale view always finds a different generation there. `bits` is laid out like the upper half of
/// `peer_entry::extent`.
struct generation {
  static constexpr std::uint32_t step = 1U << (offset_bits - 32);
  static constexpr std::uint32_t mask = (1U << 31U) - step;

  std::uint32_t bits = 0;  // 0 in a table that is not in use
};

/// One rank's part of a window, as another rank's kernels see it.
struct alignas(16) peer_entry {
  static constexpr std::uint64_t near_bit = std::uint64_t{1} << 63U;

  std::byte* direct;     // null if this part is reached through the ring
  std::uint64_t extent;  // bytes, the table's `generation`, and near_bit if that rank has any direct route

  /// Whether the table is still that of the window whose views have this generation.
  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr bool is_of(generation made) const {
    return ((static_cast<std::uint32_t>(extent >> 32U) ^ made.bits) & generation::mask) == 0;
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr std::uint64_t count(std::size_t element_bytes) const {
    return (extent & max_window_bytes) / element_bytes;
  }
  [[nodiscard]] WARPWEFT_HOST_DEVICE constexpr bool near() const { return (extent & near_bit) != 0; }
};

inline constexpr std::uint32_t directory_places = 256;  // further windows work, but count as plain memory

/// A window of the whole world, for code that has only a pointer into it. Its place in the directory is the same on
/// every rank. The host changes it under running kernels, so both sides use atomic words.
struct directory_entry {
  // The values of `findable` for a window that can be found from a pointer.
  static constexpr std::uint32_t usable = 1;
  static constexpr std::uint32_t mapped_by_all = 2;  // usable, and every rank has mapped the part of every peer near it

  std::uint64_t data;  // an address, as is `peers`
  std::uint64_t bytes;
  std::uint64_t peers;
  std::uint32_t id;        // 0 if the place is free; the host writes it after the rest
  std::uint32_t findable;  // 0 if the window must not be found from a pointer
  generation made;
  std::uint32_t number;        // what `locate` returns; each window that takes this place has another
  std::uint64_t address_bits;  // as in `window_handle`

  static constexpr std::uint32_t number_for(std::uint32_t place, std::uint64_t serial) {
    return (static_cast<std::uint32_t>(serial % (INT32_MAX / directory_places)) * directory_places) + place + 1;
  }
};

/// Device memory.
struct alignas(128) world_state {
  std::uint32_t failure;  // the first status that a lane raised or saw, so that checking it reads no host memory
  std::uint32_t places_used;
  std::uint64_t ticks_per_millisecond;
  std::uint32_t host_asked_at;  // the clock's low half when a waiting lane last read the mailbox's failure
  alignas(128) trace_state trace;
  alignas(128) directory_entry directory[directory_places];
  wait_claims waits;
};

static_assert(sizeof(channel_state) == 3584 && sizeof(mailbox) == 768 + 128 * max_channels + sizeof(wait_reports) &&
              sizeof(peer_entry) == 16);

}  // namespace warpweft::inline WARPWEFT_ABI::detail

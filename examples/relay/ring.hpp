// The kernel side of the relay: a pipe from each rank to its right neighbour, with credits for flow control.
//
// Chunk n goes to slot n % slot_count of the neighbour's window. The neighbour returns a credit for each slot that it
// has emptied, so a sender is never more than slot_count chunks ahead, however long the file is.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/device.hpp>

namespace relay {

namespace ww = warpweft;

inline constexpr std::size_t chunk_bytes = std::size_t{256} << 10;
inline constexpr std::size_t slot_count = 8;

enum signal : std::uint8_t { arrived, credits, signal_count };

/// Every rank has the same three parts. Once a call has failed, later ones fail too, and the host hears of it.
struct ring_view {
  ww::world_view world;
  ww::window_view<std::byte> slots;
  ww::window_view<std::size_t> lengths;  // of the chunk in each slot; 0 marks the end of the file
  ww::signal_array_view signals;

  [[nodiscard]] WARPWEFT_DEVICE int left() const { return (world.rank() + world.size() - 1) % world.size(); }
  [[nodiscard]] WARPWEFT_DEVICE int right() const { return (world.rank() + 1) % world.size(); }
};

WARPWEFT_DEVICE inline std::size_t slot_offset(std::uint64_t chunk) { return chunk % slot_count * chunk_bytes; }

/// Waits until the right neighbour has room for a chunk, and tells it the length. The caller then puts the bytes.
WARPWEFT_DEVICE inline bool announce(ww::block_group block, const ring_view& ring, std::uint64_t chunk,
                                     std::size_t length) {
  const std::uint64_t credits_needed = chunk < slot_count ? 0 : chunk - slot_count + 1;
  return ww::wait_until(block, ring.world, ring.signals[credits], credits_needed) == ww::status::ok &&
         ww::put_value(block, ring.world, ring.lengths.remote(ring.right(), chunk % slot_count), length) ==
             ww::status::ok;
}

/// Waits for a chunk from the left neighbour, and returns its length.
WARPWEFT_DEVICE inline ww::result<std::size_t> await(ww::block_group block, const ring_view& ring,
                                                     std::uint64_t chunk) {
  const ww::status status = ww::wait_until(block, ring.world, ring.signals[arrived], chunk + 1);
  return {status == ww::status::ok ? ring.lengths.data()[chunk % slot_count] : 0, status};
}

/// Every rank but 0: passes chunks on, straight from the slots, until the empty one has gone by.
WARPWEFT_DEVICE inline void forward(ww::block_group block, const ring_view& ring) {
  for (std::uint64_t chunk = 0;; ++chunk) {
    const auto [length, status] = await(block, ring, chunk);
    if (status != ww::status::ok || !announce(block, ring, chunk, length)) return;
    const std::size_t offset = slot_offset(chunk);
    ww::put_signal_async(block, ring.world, ring.slots.remote(ring.right(), offset), ring.slots.local(offset), length,
                         ring.signals[arrived]);
    if (ww::flush_local(block, ring.world) != ww::status::ok) return;  // the slot is free only after this
    ww::signal_add(block, ring.world, ring.left(), ring.signals[credits]);
    if (length == 0) return;
  }
}

/// A piece of the file on rank 0. An empty one still has one chunk, which ends the relay.
struct batch {
  const std::byte* outgoing;
  std::byte* returned;
  std::size_t bytes;
  std::uint64_t first_chunk;
  std::uint64_t chunks;

  [[nodiscard]] WARPWEFT_DEVICE std::size_t length_of(std::uint64_t index) const {
    const std::size_t rest = bytes - index * chunk_bytes;
    return rest < chunk_bytes ? rest : chunk_bytes;
  }
};

/// Rank 0: puts a batch into the ring.
WARPWEFT_DEVICE inline void feed(ww::block_group block, const ring_view& ring, const batch& part) {
  for (std::uint64_t i = 0; i < part.chunks; ++i) {
    const std::uint64_t chunk = part.first_chunk + i;
    if (!announce(block, ring, chunk, part.length_of(i))) return;
    ww::put_signal(block, ring.world, ring.slots.remote(ring.right(), slot_offset(chunk)),
                   part.outgoing + i * chunk_bytes, part.length_of(i), ring.signals[arrived]);
  }
}

/// Rank 0: takes the batch out again, when it has been all the way round.
WARPWEFT_DEVICE inline void collect(ww::block_group block, const ring_view& ring, const batch& part) {
  for (std::uint64_t i = 0; i < part.chunks; ++i) {
    const std::uint64_t chunk = part.first_chunk + i;
    if (await(block, ring, chunk).status != ww::status::ok) return;
    ww::get(block, ring.world, part.returned + i * chunk_bytes,
            ring.slots.remote(ring.world.rank(), slot_offset(chunk)), part.length_of(i));
    ww::signal_add(block, ring.world, ring.left(), ring.signals[credits]);
  }
}

}  // namespace relay

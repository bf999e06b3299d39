// What a kernel writes into a channel's ring.
#pragma once

#include <cstdint>

#include <warpweft/core/limits.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

enum class command : std::uint8_t {
  put_value,     // value(), of which modifier() bytes count
  put,           // bytes() from the local window
  get,           // bytes() to the local window
  signal,        // add value()
  atomic,        // apply value(); modifier() is an atomic_code
  atomic_fetch,  // modifier() is an atomic_code; the operands lie in the local window, and the old value replaces them
  fence,
  quiet,
  quiet_for_barrier,
};

/// The first four need not return the old value, and their codes fit in the three bits that a record has.
enum class atomic_kind : std::uint8_t { add, bit_and, bit_or, bit_xor, exchange, compare_exchange };

/// An atomic's kind and width in four bits.
WARPWEFT_HOST_DEVICE constexpr unsigned atomic_code(atomic_kind kind, unsigned bytes) {
  return static_cast<unsigned>(kind) << 1U | (bytes == 8 ? 1U : 0U);
}
constexpr atomic_kind kind_of_atomic(unsigned code) { return static_cast<atomic_kind>(code >> 1U); }
constexpr unsigned bytes_of_atomic(unsigned code) { return (code & 1U) != 0 ? 8 : 4; }

WARPWEFT_HOST_DEVICE constexpr std::uint64_t low_bits(std::uint64_t word, unsigned bits) {
  return word & ((std::uint64_t{1} << bits) - 1);
}

/// Whether a counter that may wrap has got as far as `target`.
WARPWEFT_HOST_DEVICE constexpr bool reached(std::uint64_t counter, std::uint64_t target) {
  return static_cast<std::int64_t>(counter - target) >= 0;
}

/// A byte of some rank's window. `window` is the number by which the calling rank knows it.
struct address {
  int peer;
  std::uint32_t window;
  std::uint64_t offset;
};

/// One entry of the ring: four words of 63 bits. The top bit of each word is a tag that flips on every lap of the ring,
/// so each word shows by itself whether it is new. The words may therefore arrive in any order, no payload can look
/// like an empty slot, and the consumer never clears a slot.
struct alignas(32) descriptor {
  static constexpr std::uint64_t tag_bit = std::uint64_t{1} << 63U;
  static constexpr unsigned peer_shift = 4;
  static constexpr unsigned window_shift = peer_shift + rank_bits;
  static constexpr unsigned local_shift = window_shift + window_bits;
  static constexpr unsigned modifier_shift = local_shift + window_bits;

  std::uint64_t head;
  std::uint64_t offset;
  std::uint64_t first;
  std::uint64_t second;

  WARPWEFT_HOST_DEVICE static constexpr descriptor control(command what) {
    return {static_cast<std::uint64_t>(what), 0, 0, 0};
  }

  WARPWEFT_HOST_DEVICE static constexpr descriptor immediate(command what, address to, std::uint64_t value,
                                                             unsigned modifier = 0) {
    return {pack(what, to, modifier), to.offset, value & ~tag_bit, value >> 63U};
  }

  WARPWEFT_HOST_DEVICE static constexpr descriptor transfer(command what, address remote, std::uint32_t local_window,
                                                            std::uint64_t local_offset, std::uint64_t bytes,
                                                            unsigned modifier = 0) {
    return {pack(what, remote, modifier) | low_bits(local_window, window_bits) << local_shift, remote.offset,
            local_offset, bytes};
  }

  /// The tag of ring position `index` in a ring of 2^`shift` slots.
  WARPWEFT_HOST_DEVICE static constexpr std::uint64_t tag(std::uint64_t index, unsigned shift) {
    return index >> shift << 63U;
  }

  [[nodiscard]] constexpr command what() const { return static_cast<command>(low_bits(head, peer_shift)); }
  [[nodiscard]] constexpr int peer() const { return static_cast<int>(field(peer_shift, rank_bits)); }
  [[nodiscard]] constexpr std::uint32_t window() const { return field(window_shift, window_bits); }
  [[nodiscard]] constexpr std::uint32_t local_window() const { return field(local_shift, window_bits); }
  [[nodiscard]] constexpr unsigned modifier() const { return field(modifier_shift, 4); }
  [[nodiscard]] constexpr std::uint64_t value() const { return first | second << 63U; }
  [[nodiscard]] constexpr std::uint64_t local_offset() const { return first; }
  [[nodiscard]] constexpr std::uint64_t bytes() const { return second; }

 private:
  WARPWEFT_HOST_DEVICE static constexpr std::uint64_t pack(command what, address to, unsigned modifier) {
    return static_cast<std::uint64_t>(what) | static_cast<std::uint64_t>(static_cast<unsigned>(to.peer)) << peer_shift |
           low_bits(to.window, window_bits) << window_shift | std::uint64_t{modifier} << modifier_shift;
  }

  [[nodiscard]] constexpr std::uint32_t field(unsigned shift, unsigned bits) const {
    return static_cast<std::uint32_t>(low_bits(head >> shift, bits));
  }
};

static_assert(sizeof(descriptor) == 32 && descriptor::modifier_shift + 4 <= 63);

}  // namespace warpweft::inline WARPWEFT_ABI::detail

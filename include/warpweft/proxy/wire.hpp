// The wire format. Nothing in it depends on vendor, warp width or grid size. Numbers are little-endian.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <warpweft/core/descriptor.hpp>
#include <warpweft/core/limits.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::wire {

static_assert(std::endian::native == std::endian::little, "warpweft: the wire format needs a little-endian host");

inline constexpr std::uint8_t version = 4;

// A link is the traffic between two ranks on one channel and rail. These bound what one end may have outstanding.
inline constexpr std::uint32_t frame_window = 32;    // frames that are not acknowledged
inline constexpr std::uint32_t max_requests = 256;   // gets and fetching atomics that are not answered
inline constexpr std::uint64_t max_piece = 1 << 20;  // bytes in one RMA
/// Bytes in writes that are not acknowledged. It bounds how much of this link's data can be queued ahead of another
/// channel's message.
inline constexpr std::uint64_t write_window = 2 * max_piece;

/// Sequence numbers start just below 2^32, so that every run exercises their wrap-around.
inline constexpr std::uint32_t first_sequence = 0xffff'ffc0;

/// A frame is a header and records. One that is not numbered has no records, and only acknowledges.
struct header {
  static constexpr std::uint8_t numbered = 1;
  static constexpr std::uint8_t wants_ack = 2;
  static constexpr std::uint8_t needs_flush = 4;    // one of its `writes` went to device memory
  static constexpr std::uint8_t needs_copies = 64;  // it has `copied_bytes` or a `copied_reply`
  static constexpr std::uint8_t all_flags = numbered | wants_ack | needs_flush | needs_copies;  // of a numbered frame

  // A frame with no number has at most one of these.
  static constexpr std::uint8_t probe = 8;  // asks for an acknowledgement; `sequence` is that of the link's next frame
  static constexpr std::uint8_t ping = 16;  // tests a rail, on no link; `sequence` is 1 from a spare endpoint
  static constexpr std::uint8_t pong = 32;

  std::uint64_t token;
  std::uint8_t version;
  std::uint8_t flags;
  std::uint16_t channel;  // as `channel::number`
  std::uint32_t source;
  std::uint32_t sequence;
  std::uint32_t ack;     // every frame before this number, in the other direction, has been applied
  std::uint32_t writes;  // RMA writes since the frame before. They land before this one is applied
  std::uint32_t length;  // of the records

  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
};

enum class kind : std::uint8_t {
  value,         // the low `modifier() + 1` bytes of the operand
  bytes,         // `operand` bytes follow
  signal,        // add the operand
  atomic,        // apply the operand; the modifier is an atomic_code
  atomic_fetch,  // likewise, but the modifier has only the code's width, and a `request` follows with its kind
  get,           // of `operand` bytes; the modifier is a `return_path`, and a `request` follows
  reply,         // to the request whose cookie is `offset()`; `operand` bytes follow

  // Like `bytes` and `reply`, for the target's copier. The data may land before the frame's turn, as a write's may.
  copied_bytes,
  copied_reply,
};

enum class return_path : std::uint8_t { in_reply, write_to_host, write_to_device, in_copied_reply };

struct record {
  static constexpr unsigned modifier_shift = 4;
  static constexpr unsigned window_shift = modifier_shift + 3;
  static constexpr unsigned offset_shift = window_shift + window_bits;

  std::uint64_t head;
  std::uint64_t operand;

  /// `window` is the target's own number for it.
  static constexpr record make(kind what, unsigned modifier, std::uint32_t window, std::uint64_t offset,
                               std::uint64_t operand) {
    return {static_cast<std::uint64_t>(what) | std::uint64_t{modifier} << modifier_shift |
                std::uint64_t{window} << window_shift | offset << offset_shift,
            operand};
  }

  [[nodiscard]] constexpr kind what() const { return static_cast<kind>(low_bits(head, modifier_shift)); }
  [[nodiscard]] constexpr unsigned modifier() const {
    return static_cast<unsigned>(low_bits(head, window_shift) >> modifier_shift);
  }
  [[nodiscard]] constexpr std::uint32_t window() const {
    return static_cast<std::uint32_t>(low_bits(head >> window_shift, window_bits));
  }
  [[nodiscard]] constexpr std::uint64_t offset() const { return head >> offset_shift; }
};

struct request {
  std::uint64_t cookie;
  std::uint64_t operand;  // a get's address to write to, or the value that a compare-exchange expects
  std::uint64_t key;      // of that address, or a fetching atomic's `atomic_kind`
};

static_assert(sizeof(header) == 32 && sizeof(record) == 16 && sizeof(request) == 24);
static_assert(record::offset_shift + offset_bits == 64);

/// Records start at multiples of 8 bytes.
constexpr std::size_t padded(std::size_t bytes) { return (bytes + 7) & ~std::size_t{7}; }

template <class T>
T read(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

/// Returns the byte after it.
template <class T>
std::byte* write(std::byte* at, const T& value) {
  std::memcpy(at, &value, sizeof value);
  return at + sizeof value;
}

/// A write's completion-queue (CQ) data: who sent the write, and which frame waits for it.
struct arrival {
  std::uint32_t source;
  std::uint32_t channel;
  std::uint32_t slot;  // the frame's number, modulo the window

  /// `channel_bits` is the width of the largest channel number.
  [[nodiscard]] constexpr std::uint32_t pack(unsigned channel_bits) const {
    return (source << channel_bits | channel) * frame_window + slot;
  }
  static constexpr arrival unpack(std::uint32_t data, unsigned channel_bits) {
    const std::uint32_t link = data / frame_window;
    return {link >> channel_bits, static_cast<std::uint32_t>(low_bits(link, channel_bits)), data % frame_window};
  }

  /// How many channel numbers fit beside `ranks` sources.
  static constexpr std::size_t room_for_channels(std::size_t ranks) {
    return std::bit_floor((std::size_t{1} << 32U) / frame_window / ranks);
  }
};

static_assert(arrival::room_for_channels(max_ranks) > max_channels);  // the host's channel is one more

}  // namespace warpweft::inline WARPWEFT_ABI::detail::wire

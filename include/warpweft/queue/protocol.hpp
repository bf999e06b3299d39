// The control messages between the members of a queue. Those from one member to another arrive in order.
//
//   eager        eager ──►                                      the data follows the header, and uses up credit
//                      ◄── credit                               once enough has been received
//
//   push         the data, then pushed ──►                      into the sender's landing zone in the receiver's pool
//                                      ◄── zone_freed           once enough has been received
//
//   rendezvous   announce, and later ready ──►                  when the sender's stream has reached the send
//                                          ◄── clear_to_send    for each piece: its place in the receiver's pool
//                the piece's data, then landed ──►
//
//   pull         announce, and later ready ──►                  the receiver copies from the sender's own memory
//                                          ◄── pulling          now and then, for the sender's time limit
//                                          ◄── pulled
//
// Some pieces of a pulled message may go as in a rendezvous: those that the kernel would not read, and a share for a
// sender that has nothing else to do.
//
// Each kind also uses up the credit for one envelope. With none left, messages wait unannounced at their sender.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

enum class kind : std::uint32_t {
  invalid,
  eager,           // number, tag, bytes
  pushed,          // number, tag, bytes
  announce,        // number, tag, bytes, and where the data lies: address, segment, place
  announce_ready,  // `announce` and `ready` in one
  ready,           // number
  clear_to_send,   // number, bytes, place, and as `address` the piece's offset in the message
  landed,          // number, place
  pulling,         // number, and the bytes so far
  pulled,          // number
  credit,          // bytes, and a number of envelopes
  zone_freed,      // as `place` the position until which it is free
  refuse,          // number; nothing of that message has been cleared, and nobody is left to receive it
  close,
  cancel,  // it overtakes the others, and no member that knows of it sends any more
  leave,   // the member's last: it has destroyed its queue, or ended its world
};

struct header {
  kind what = kind::invalid;
  std::int32_t source = 0;   // a rank in the team
  std::uint64_t number = 0;  // the sender's count of its messages
  std::uint64_t tag = 0;
  std::uint64_t bytes = 0;
  std::uint64_t place = 0;    // an offset in the receiver's pool, or in `segment`
  std::uint64_t segment = 0;  // the serial number of one of the sender's, or 0
  std::uint64_t address = 0;  // in the sender's host memory, or 0
};

static_assert(sizeof(header) == 56);

struct control_message {
  header head;
  std::vector<std::byte> data;

  /// One that is too short stays `invalid`.
  explicit control_message(std::span<const std::byte> bytes) {
    if (bytes.size() < sizeof head) return;
    std::memcpy(static_cast<void*>(&head), bytes.data(), sizeof head);
    data.assign(bytes.begin() + sizeof head, bytes.end());
  }
};

inline std::vector<std::byte> serialize(const header& head, std::span<const std::byte> data) {
  std::vector<std::byte> bytes;
  bytes.reserve(sizeof head + data.size());
  for (const auto part : {std::as_bytes(std::span(&head, 1)), data})
    bytes.insert(bytes.end(), part.begin(), part.end());
  return bytes;
}

/// The bytes of credit that an eager message takes. An empty one needs none, since it cannot go any other way.
constexpr std::uint64_t credit_for(std::uint64_t bytes) { return bytes == 0 ? 0 : bytes + 256; }

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

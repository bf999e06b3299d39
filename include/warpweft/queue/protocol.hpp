// The control messages between the members of a queue. Those from one member to another arrive in order.
//
//   eager        eager ──►                                      the data follows the header, and uses up credit
//                      ◄── credit                               once enough has been received
//
//   rendezvous   announce, and later ready ──►                  when the sender's stream has reached the send
//                                          ◄── clear_to_send    for each piece: its place in the receiver's pool
//                the piece's data, then landed ──►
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
  announce,        // number, tag, bytes
  announce_ready,  // `announce` and `ready` in one
  ready,           // number
  clear_to_send,   // number, bytes, place; the pieces of a message are cleared in order
  landed,          // number, place
  credit,          // bytes
  close,
  cancel,
  leave,  // the member's last: it has destroyed its queue, or ended its world
};

struct header {
  kind what = kind::invalid;
  std::int32_t source = 0;   // a rank in the team
  std::uint64_t number = 0;  // the sender's count of its messages
  std::uint64_t tag = 0;
  std::uint64_t bytes = 0;
  std::uint64_t place = 0;  // an offset in the receiver's pool
};

static_assert(sizeof(header) == 40);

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
  std::vector<std::byte> bytes(sizeof head + data.size());
  std::memcpy(bytes.data(), &head, sizeof head);
  if (!data.empty()) std::memcpy(bytes.data() + sizeof head, data.data(), data.size());
  return bytes;
}

/// The credit that an eager message takes, which covers the receiver's record of it. An empty one needs none, so that
/// it never waits.
constexpr std::uint64_t credit_for(std::uint64_t bytes) { return bytes == 0 ? 0 : bytes + 256; }

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

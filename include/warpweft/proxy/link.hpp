// A link is the state that one channel keeps for one peer on one rail. It is made on first use.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <warpweft/proxy/link_state.hpp>
#include <warpweft/proxy/receive_window.hpp>
#include <warpweft/proxy/send_window.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// Beside each part is the class that changes it. The parts that every put touches come first, to share cache lines.
struct link {
  link(int its_peer, int its_channel) : peer(its_peer), channel(its_channel) {}

  const int peer;
  const int channel;  // as `channel::number`

  frame_builder frame;          // outbox
  fence_state fence;            // channel
  link_statistics statistics;   // channel
  quiet_membership quiets;      // quiets
  connection_state connection;  // rail_context, and replay
  bool active = false;          // outbox, which then has the link in its list of those with something to send
  delivery_gate deliveries;     // outbox
  ack_state acks;               // outbox
  answer_queue answers;         // outbox
  read_window reads;            // transfers
  send_window out;              // outbox, and the inbox passes it the peer's acknowledgements
  receive_window in;            // inbox
  retained_frames retained;     // outbox
  link_stall stall;             // rail_monitor, or with one rail the watchdog

  /// The mark that `out.has_landed` accepts once everything queued or sent so far has landed.
  [[nodiscard]] std::uint64_t mark() const { return out.mark(frame.is_open()); }
};

/// A channel's links by peer. It is paged, so that ranks that never talk cost next to nothing.
class link_table {
 public:
  link_table(int ranks, int channel)
      : pages_((static_cast<std::size_t>(ranks) + page_size - 1) / page_size), channel_(channel) {}

  /// Has `*grew` set whenever a link is made.
  void report_growth(bool* grew) { grew_ = grew; }

  link& operator[](int peer) {
    const auto index = static_cast<std::size_t>(peer);
    const std::unique_ptr<page>& found = pages_[index / page_size];
    if (!found || (*found)[index % page_size] == nullptr) [[unlikely]] {
      return add(peer);
    }
    return *(*found)[index % page_size];
  }

  [[nodiscard]] const std::vector<std::unique_ptr<link>>& all() const { return links_; }

 private:
  static constexpr std::size_t page_size = 256;
  using page = std::array<link*, page_size>;

  [[gnu::cold, gnu::noinline]] link& add(int peer) {
    const auto index = static_cast<std::size_t>(peer);
    std::unique_ptr<page>& found = pages_[index / page_size];
    if (!found) found = std::make_unique<page>();
    links_.push_back(std::make_unique<link>(peer, channel_));
    (*found)[index % page_size] = links_.back().get();
    if (grew_ != nullptr) *grew_ = true;
    return *links_.back();
  }

  std::vector<std::unique_ptr<page>> pages_;
  std::vector<std::unique_ptr<link>> links_;
  int channel_;
  bool* grew_ = nullptr;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

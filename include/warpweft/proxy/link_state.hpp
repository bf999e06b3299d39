// The parts of a link's state, other than its send and receive windows. One class changes each part, and `link` names
// that class.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <warpweft/proxy/records.hpp>
#include <warpweft/proxy/wire.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

struct work_request;

/// The frame that is being filled for the peer. A link has at most one open frame.
class frame_builder {
 public:
  [[nodiscard]] bool is_open() const { return request_ != nullptr; }
  /// False if no frame is open.
  [[nodiscard]] bool has_room(std::size_t bytes) const { return room() >= bytes; }
  /// 0 if no frame is open.
  [[nodiscard]] std::size_t room() const { return static_cast<std::size_t>(limit_ - cursor_); }
  /// Takes the next `bytes` of the frame, which must have room for them.
  std::byte* reserve(std::size_t bytes) { return std::exchange(cursor_, cursor_ + bytes); }
  [[nodiscard]] work_request& request() const { return *request_; }
  [[nodiscard]] const std::byte* records_end() const { return cursor_; }

  /// Starts a frame whose records go between `begin` and `end`, in the buffer of `request`.
  void open(work_request& request, std::byte* begin, std::byte* end) {
    request_ = &request;
    cursor_ = begin;
    limit_ = end;
    ++buffers_;
  }

  /// The provider has accepted the open frame. Its buffer counts as held until `buffer_returned`.
  void sent() {
    request_ = nullptr;
    cursor_ = limit_ = nullptr;
    urgent_ = wants_ack_ = needs_copies_ = unfilled_ = false;
  }

  void buffer_returned() { --buffers_; }
  [[nodiscard]] std::uint32_t buffers_held() const { return buffers_; }

  /// A peer may be waiting for the open frame, so it must not be held back to collect more records.
  void mark_urgent() { urgent_ = true; }
  [[nodiscard]] bool is_urgent() const { return urgent_; }

  /// The next frame will ask for an acknowledgement, and is sent even if it is empty.
  void request_ack() { wants_ack_ = true; }
  [[nodiscard]] bool wants_ack() const { return wants_ack_; }

  /// The open frame has a record for the peer's copier.
  void mark_needs_copies() { needs_copies_ = true; }
  [[nodiscard]] bool needs_copies() const { return needs_copies_; }

  /// This rank's copier supplies some of the open frame's data.
  void mark_unfilled() { unfilled_ = true; }
  [[nodiscard]] bool is_unfilled() const { return unfilled_; }

 private:
  std::byte* cursor_ = nullptr;
  std::byte* limit_ = nullptr;
  work_request* request_ = nullptr;
  std::uint32_t buffers_ = 0;
  bool urgent_ = false;
  bool wants_ack_ = false;
  bool needs_copies_ = false;
  bool unfilled_ = false;
};

/// With `strategy::retains`, the buffers of the frames that were sent and may have to be sent again.
class retained_frames {
 public:
  [[nodiscard]] std::uint64_t oldest() const { return oldest_; }
  [[nodiscard]] work_request& at(std::uint64_t number) const { return *frames_[number % wire::frame_window]; }
  void keep(std::uint64_t number, work_request& frame) { frames_[number % wire::frame_window] = &frame; }
  void drop_oldest() { ++oldest_; }

 private:
  std::uint64_t oldest_ = wire::first_sequence;
  std::array<work_request*, wire::frame_window> frames_{};
};

/// With `ordering::by_delivery`, holds a frame back until the writes before it have been delivered.
class delivery_gate {
 public:
  void write_posted() { ++undelivered_; }
  void write_delivered() { --undelivered_; }

  /// Whether the open frame may be sent. If not, new writes are blocked until it may, so that they cannot starve it.
  bool try_pass_frame() {
    frame_waits_ = undelivered_ != 0;
    return !frame_waits_;
  }
  [[nodiscard]] bool blocks_writes() const { return frame_waits_; }

 private:
  std::uint32_t undelivered_ = 0;
  bool frame_waits_ = false;
};

/// The acknowledgements that this rank sends to the peer. Every header carries one, and a standalone acknowledgement is
/// a header with no records.
class ack_state {
 public:
  void queue() { queued_ = true; }
  [[nodiscard]] bool is_queued() const { return queued_; }

  void header_sent(std::uint32_t ack) {
    queued_ = false;
    last_sent_ = ack;
  }
  [[nodiscard]] std::uint32_t last_sent() const { return last_sent_; }

  /// At most one standalone acknowledgement is with the provider at a time.
  [[nodiscard]] bool may_post_standalone() const { return !standalone_in_flight_; }
  void standalone_posted() { standalone_in_flight_ = true; }
  void standalone_completed() { standalone_in_flight_ = false; }

 private:
  std::uint32_t last_sent_ = wire::first_sequence;
  bool queued_ = false;
  bool standalone_in_flight_ = false;
};

/// The answers to the peer's gets and fetching atomics that have not been sent yet, oldest first.
class answer_queue {
 public:
  [[nodiscard]] std::size_t size() const { return answers_.size() - first_; }
  [[nodiscard]] bool empty() const { return size() == 0; }
  answer& front() { return answers_[first_]; }
  void pop() { ++first_; }

  /// Popped entries are erased in batches here, so the vector stays within twice `wire::max_requests`.
  void push(const answer& item) {
    if (first_ >= wire::max_requests || empty()) {
      answers_.erase(answers_.begin(), answers_.begin() + static_cast<std::ptrdiff_t>(first_));
      first_ = 0;
    }
    answers_.push_back(item);
  }

  /// On a provider that cannot read, a get is answered with a write.
  [[nodiscard]] std::uint32_t writes_in_flight() const { return writes_in_flight_; }
  void write_posted() { ++writes_in_flight_; }
  void write_completed() { --writes_in_flight_; }

 private:
  std::vector<answer> answers_;
  std::size_t first_ = 0;
  std::uint32_t writes_in_flight_ = 0;
};

/// Where the channel's latest fence falls in this link's traffic. Each fence starts a new epoch, counted from 1.
class fence_state {
 public:
  [[nodiscard]] bool is_in(std::uint64_t epoch) const { return epoch_ == epoch; }

  /// The link is about to be used in `epoch`. `sent_so_far` is its `link::mark`.
  void enter(std::uint64_t epoch, std::uint64_t sent_so_far) {
    if (epoch_ != epoch && epoch_ != 0) mark_ = sent_so_far;
    epoch_ = epoch;
  }

  /// RMA waits until the traffic up to this mark has landed.
  [[nodiscard]] std::uint64_t mark() const { return mark_; }

 private:
  std::uint64_t epoch_ = 0;  // 0 until the link is first used
  std::uint64_t mark_ = 0;
};

/// The kinds of quiet whose next round will ask this link for an acknowledgement.
class quiet_membership {
 public:
  /// Whether any of `kinds` does not list the link yet.
  [[nodiscard]] bool lacks(quiet_kinds kinds) const { return (kinds & ~kinds_) != 0; }
  void join(quiet_kinds kinds) { kinds_ |= kinds; }
  void leave(quiet_kinds kinds) { kinds_ &= ~kinds; }

 private:
  quiet_kinds kinds_ = 0;
};

/// Limits the bytes in RMA reads that have not completed, as `send_window` does for writes.
class read_window {
 public:
  [[nodiscard]] bool has_room(std::uint64_t bytes) const { return in_flight_ + bytes <= wire::write_window; }
  void posted(std::uint64_t bytes) { in_flight_ += bytes; }
  void completed(std::uint64_t bytes) {
    in_flight_ -= bytes;
    ++completions_;
  }
  void abandon() { in_flight_ = 0; }

  [[nodiscard]] bool idle() const { return in_flight_ == 0; }
  [[nodiscard]] std::uint64_t completions() const { return completions_; }

 private:
  std::uint64_t in_flight_ = 0;
  std::uint64_t completions_ = 0;
};

enum class link_phase : std::uint8_t {
  open,
  broken,     // the provider has reported an error, so nothing more is sent on this rail
  resuming,   // it has moved to another rail, and waits to hear how much the peer had applied
  resending,  // it is repeating the rest
};

/// The state of the connection to the peer. Each `mark_` returns true the first time only.
class connection_state {
 public:
  /// The provider has asked for a post to be retried, as it does while it makes a connection.
  bool mark_connecting() { return !std::exchange(connecting_, true); }
  bool mark_broken() { return std::exchange(phase_, link_phase::broken) != link_phase::broken; }

  [[nodiscard]] link_phase phase() const { return phase_; }
  /// Whether new work may start.
  [[nodiscard]] bool is_open() const { return phase_ == link_phase::open; }
  [[nodiscard]] bool is_broken() const { return phase_ == link_phase::broken; }
  void enter(link_phase next) { phase_ = next; }

 private:
  bool connecting_ = false;
  link_phase phase_ = link_phase::open;
};

/// How long a link has waited in vain. The times are counts of the monitor's checks, which leaves out any time in which
/// this rank was stopped.
struct link_stall {
  std::uint64_t progress = 0;
  int checks = 0;
  int answered = 0;    // checks since the last failover in which the peer answered on some rail
  int unanswered = 0;  // the latest checks in which it answered on none
  int failovers = 0;
  bool awaits_reply = false;  // set and cleared within each check
};

/// This link's share of `world.statistics()`.
struct link_statistics {
  std::uint64_t operations = 0;
  std::uint64_t stalls = 0;
  std::uint64_t bytes = 0;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

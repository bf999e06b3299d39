// The receiving end of a link. It says when each frame is due to be applied, in whatever order frames and writes
// arrive. It needs no network.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <warpweft/proxy/wire.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// What a frame waits for besides the frames before it.
struct frame_dependencies {
  std::uint32_t writes = 0;  // write arrivals to count; 0 if the network or the sender orders the writes
  bool flush = false;
  bool copies = false;
};

class receive_window {
 public:
  using frame = std::vector<std::byte>;

  /// The number of the next frame to apply, which is what an acknowledgement carries.
  [[nodiscard]] std::uint32_t expected() const { return expected_; }

  /// False for a duplicate, and for a number outside the window.
  [[nodiscard]] bool is_new(std::uint32_t sequence) const {
    return sequence - expected_ < wire::frame_window && (held_ & bit(sequence)) == 0;
  }

  [[nodiscard]] bool is_due(std::uint32_t sequence, frame_dependencies needs) const {
    return sequence == expected_ && !needs.flush && !needs.copies && at(sequence).arrivals == needs.writes;
  }

  void count_arrival(std::uint32_t slot) { ++at(slot).arrivals; }

  /// The expected frame has been applied.
  void advance() { at(expected_++).arrivals = 0; }

  /// Keeps a new frame that is not due.
  void hold(std::uint32_t sequence, frame_dependencies needs, frame copy) {
    at(sequence).writes = needs.writes;
    at(sequence).copy = std::move(copy);
    held_ |= bit(sequence);
    if (needs.flush) unflushed_ |= bit(sequence);
    if (needs.copies) uncopied_ |= bit(sequence);
  }

  [[nodiscard]] const frame& held(std::uint32_t sequence) const { return at(sequence).copy; }

  /// That held frame's data is in device memory.
  void end_copies(std::uint32_t sequence) { uncopied_ &= ~bit(sequence); }

  /// The expected frame, if it is held and due; else an empty one. The caller applies it, then calls `advance`.
  frame take_due() {
    if ((held_ & ~unflushed_ & ~uncopied_ & bit(expected_)) == 0 || at(expected_).arrivals != at(expected_).writes)
      return {};
    held_ &= ~bit(expected_);
    return std::move(at(expected_).copy);
  }

  /// Marks the frames whose writes have all arrived and need a flush. False if there are none, or a flush is under way.
  bool begin_flush() {
    if (flushing_ != 0) return false;
    for (std::uint32_t rest = unflushed_; rest != 0; rest &= rest - 1) {
      const auto slot = static_cast<std::uint32_t>(std::countr_zero(rest));
      if (at(slot).arrivals == at(slot).writes) flushing_ |= bit(slot);
    }
    return flushing_ != 0;
  }

  /// A flush that started after `begin_flush` has ended.
  void end_flush() { unflushed_ &= ~std::exchange(flushing_, 0U); }

  /// Forgets the frames and writes that have arrived but were not applied. The peer will send them again.
  void forget_unapplied() {
    held_ = unflushed_ = flushing_ = uncopied_ = 0;
    frames_ = {};
  }

  /// Whether the expected frame comes before `sequence`, and it or one of its writes is missing, as it was at the last
  /// call too. Once is not enough, since the old connection's last data may be read after the new one's first.
  bool has_lost_any_before(std::uint32_t sequence) {
    const bool arrived = (held_ & bit(expected_)) != 0 && at(expected_).arrivals == at(expected_).writes;
    const bool missing = sequence - expected_ - 1 < wire::frame_window && !arrived;
    return std::exchange(missed_, missing ? std::optional(expected_) : std::nullopt) == expected_ && missing;
  }

  [[nodiscard]] bool holds_frames() const { return held_ != 0; }

 private:
  struct frame_slot {
    std::uint32_t arrivals = 0;
    std::uint32_t writes = 0;
    frame copy;
  };

  static_assert(wire::frame_window == 32, "the sets of frames are 32-bit masks");
  static std::uint32_t bit(std::uint32_t sequence) { return 1U << (sequence % wire::frame_window); }
  frame_slot& at(std::uint32_t sequence) { return frames_[sequence % wire::frame_window]; }
  [[nodiscard]] const frame_slot& at(std::uint32_t sequence) const { return frames_[sequence % wire::frame_window]; }

  std::uint32_t expected_ = wire::first_sequence;
  std::uint32_t held_ = 0;
  std::uint32_t unflushed_ = 0;
  std::uint32_t flushing_ = 0;
  std::uint32_t uncopied_ = 0;
  std::optional<std::uint32_t> missed_;
  std::array<frame_slot, wire::frame_window> frames_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

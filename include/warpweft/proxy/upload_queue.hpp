// The frames of one rail that wait for the copier to put their data into device memory.
//
// A frame's copies are queued when it arrives, ahead of its turn, and it is applied only after they have ended. So they
// act as RMA writes do: a fence holds them back at the sender, and a failover may repeat them, but only before their
// frame has been applied. A repeat is queued behind the first attempt, which therefore cannot land later.
//
// Waking the copier costs as much as a frame's copy, so the data of puts gathers until somebody may be waiting for it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include <warpweft/proxy/copier.hpp>
#include <warpweft/proxy/link.hpp>
#include <warpweft/proxy/records.hpp>
#include <warpweft/util/system.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

class upload_queue {
 public:
  // The most that gathers, and for how long.
  static constexpr std::size_t most_gathered = 1 << 20;
  static constexpr duration longest_delay = std::chrono::microseconds(500);

  upload_queue(copier& copies, const route_table& windows) : copies_(copies), windows_(windows) {}

  [[nodiscard]] bool empty() const { return waiting_.empty(); }

  /// The links have forgotten their frames. Copies that have been queued run on.
  void forget() {
    waiting_.clear();
    started_ = 0;
    submit();
  }

  /// Takes a frame that `check_records` has just passed, and fills `kept` with what its link must hold. That leaves out
  /// the data that the copier has already taken, since `apply_records` does not read it.
  void add(link& on, std::span<const std::byte> frame, record_sink auto& sink, receive_window::frame& kept) {
    const auto head = wire::read<wire::header>(frame.data());
    waiting_.push_back({&on, head.sequence});
    kept.resize(frame.size());
    std::size_t next = 0;
    const auto keep_until = [&](std::size_t end) { std::memcpy(kept.data() + next, frame.data() + next, end - next); };
    std::size_t of_puts = 0;  // bytes of the body
    if (started_ + 1 == waiting_.size()) {
      start_next(frame, sink, [&](const platform::copy_request& taken, bool is_put) {
        const auto first = static_cast<std::size_t>(taken.from - frame.data());
        keep_until(first);
        next = first + taken.bytes;
        if (is_put && taken.bytes > sizeof(std::uint64_t)) of_puts += sizeof(wire::record) + wire::padded(taken.bytes);
      });
    }
    keep_until(frame.size());
    // The rest of a body may be a signal, a request, a reply, a value that a kernel polls, or a copy that found no
    // room. If the next frame has overtaken this one, it may hold any of those.
    if (of_puts != head.length || head.has(wire::header::wants_ack) || !on.in.is_new(head.sequence + 1)) hurry();
  }

  /// The held frame whose copies are the next to start, or an empty one.
  [[nodiscard]] std::span<const std::byte> unstarted() const {
    if (started_ == waiting_.size()) return {};
    return waiting_[started_].on->in.held(waiting_[started_].sequence);
  }
  [[nodiscard]] link& link_of_unstarted() const { return *waiting_[started_].on; }

  /// Goes on with that frame, which `check_records` has just passed. Returns whether all of its copies have started.
  bool resume(record_sink auto& sink) {
    return start_next(unstarted(), sink, [this](const platform::copy_request&, bool) { hurry(); });
  }

  /// Somebody may be waiting for the copies that have been queued so far.
  void hurry() { submit_at_ = {}; }

  /// Whether to wake the copier for what `add` and `resume` have given it.
  [[nodiscard]] bool is_due(steady_clock::time_point now) const {
    return unsubmitted_ != 0 && (unsubmitted_ >= most_gathered || now >= submit_at_);
  }

  void submit_if_due() {
    if (is_due(steady_clock::now())) submit();
  }

  /// Releases the oldest frame if its copies have ended, and returns its link. Otherwise it returns null.
  link* take_copied() {
    if (started_ == 0 || !copies_.has_copied(waiting_.front().ticket)) return nullptr;
    const waiting_frame done = waiting_.front();
    waiting_.erase(waiting_.begin());
    --started_;
    done.on->in.end_copies(done.sequence);
    return done.on;
  }

 private:
  struct waiting_frame {
    link* on;
    std::uint32_t sequence;
    std::size_t next_record = 0;  // an offset in its body
    std::uint64_t ticket = 0;     // of its latest copy
  };

  void submit() {
    unsubmitted_ = 0;
    copies_.submit();
  }

  template <class Taken>
  bool start_next(std::span<const std::byte> frame, record_sink auto& sink, const Taken& taken) {
    waiting_frame& next = waiting_[started_];
    const std::span<const std::byte> body = frame.subspan(sizeof(wire::header));
    next.next_record = for_each_copy(body, next.next_record, windows_, sink, [&](const platform::copy_request& each) {
      const auto item = wire::read<wire::record>(each.from - sizeof(wire::record));
      const bool is_put = item.what() == wire::kind::copied_bytes;
      const std::uint64_t ticket =
          copies_.upload(each.to, each.from, each.bytes, is_put ? windows_[item.window()] : nullptr);
      if (ticket == 0) return false;
      next.ticket = ticket;
      if (unsubmitted_ == 0) submit_at_ = steady_clock::now() + longest_delay;
      unsubmitted_ += each.bytes;
      taken(each, is_put);
      return true;
    });
    if (next.next_record != body.size()) return false;
    ++started_;
    return true;
  }

  copier& copies_;
  const route_table& windows_;
  std::vector<waiting_frame> waiting_;  // in the order of their arrival
  std::size_t started_ = 0;             // so many of them have had all their copies queued
  std::size_t unsubmitted_ = 0;         // bytes that were queued since the copier was last woken
  steady_clock::time_point submit_at_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

// Receives one rail's frames and write arrivals. It checks each frame, and applies it once the earlier frames and the
// writes that it covers have arrived, and its own copies into device memory have ended.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <warpweft/proxy/channel.hpp>
#include <warpweft/proxy/pinger.hpp>
#include <warpweft/proxy/records.hpp>
#include <warpweft/proxy/upload_queue.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

using channel_list = std::vector<channel*>;

class inbox {
 public:
  /// `channels` is indexed by `channel::number`, and is null for those that this rail does not carry.
  inbox(rail_context& context, const channel_list& channels, pinger& pings)
      : context_(context),
        channels_(channels),
        pings_(pings),
        receives_(context.plan.receives),
        uploads_(context.copies, context.windows) {
    for (work_request& each : receives_) each.buffer = context.buffers.allocate(context.plan.frame_bytes);
    start();
  }

  /// The endpoint is new, and has no receive posted.
  [[gnu::cold]] void start() {
    flushing_.clear();
    uploads_.forget();
    unposted_.clear();
    for (work_request& each : receives_) unposted_.push_back(&each);
  }

  static std::size_t buffer_bytes(const strategy& plan) {
    return plan.receives * buffer_arena::footprint(plan.frame_bytes);
  }

  void post_receives() {
    for (; !unposted_.empty(); unposted_.pop_back()) {
      work_request& next = *unposted_.back();
      const fabric::posted outcome =
          context_.endpoint().receive(next.buffer, context_.plan.frame_bytes, context_.buffer_descriptor(), &next);
      if (!context_.accepted(outcome, nullptr)) return;
    }
  }

  /// A receive has ended, with `bytes` in its buffer.
  void receive(work_request& done, std::size_t bytes) {
    unposted_.push_back(&done);
    const std::span<const std::byte> frame(done.buffer, std::min(bytes, context_.plan.frame_bytes));
    if (!is_ours(frame, context_.token)) [[unlikely]] {
      if (context_.count.strays++ == 0) context_.log(log_level::warn, "ignoring a message that is not from this job");
      return;
    }
    const auto head = wire::read<wire::header>(frame.data());
    if (head.flags == wire::header::ping || head.flags == wire::header::pong) [[unlikely]] {
      return pings_.receive(head);
    }
    if (head.sequence == wire::first_sequence || (head.flags == wire::header::probe && context_.plan.retains))
      context_.has_new_link = true;  // it may have come by a new connection
    if (const char* defect = accept(head, frame)) [[unlikely]] {
      reject(head, defect);
    }
  }

  /// A receive has failed. Its buffer goes back to the provider.
  void recycle(work_request& failed) { unposted_.push_back(&failed); }

  /// A peer's write has landed.
  void count_arrival(std::uint32_t data) {
    const auto from = wire::arrival::unpack(data, context_.channel_bits);
    if (context_.plan.order != ordering::by_counting || from.channel >= channels_.size() ||
        channels_[from.channel] == nullptr || from.source >= static_cast<std::uint32_t>(context_.ranks)) [[unlikely]] {
      ++context_.count.strays;
      return;
    }
    link& on = channels_[from.channel]->links()[static_cast<int>(from.source)];
    on.in.count_arrival(from.slot);
    if (on.in.holds_frames()) apply_held(on);
  }

  /// The rail's visibility flush has ended, so the frames that waited for it can be applied.
  void flushed() {
    std::size_t ready = 0;
    for (; ready < flushing_.size() && context_.has_flushed(flushing_[ready].ticket); ++ready) {
      link& on = *flushing_[ready].on;
      on.in.end_flush();
      apply_held(on);  // may add to the list, with a later ticket
    }
    flushing_.erase(flushing_.begin(), flushing_.begin() + static_cast<std::ptrdiff_t>(ready));
  }

  [[nodiscard]] bool awaits_copies() const { return !uploads_.empty(); }

  /// Applies the frames whose copies have ended, and starts those that had found no room. Returns whether any had
  /// ended.
  [[gnu::noinline]] bool advance_copies() {
    bool ended = false;
    while (link* on = uploads_.take_copied()) {
      apply_held(*on);
      ended = true;
    }
    for (std::span<const std::byte> frame; !(frame = uploads_.unstarted()).empty();) {
      const sink to = sink_for(uploads_.link_of_unstarted(), frame);
      // Its window may have been closed since it came.
      if (const char* defect = check_records(frame.subspan(sizeof(wire::header)), context_.windows, to)) {
        reject(wire::read<wire::header>(frame.data()), defect);
        uploads_.forget();
      } else if (!uploads_.resume(to)) {
        break;
      }
    }
    uploads_.submit_if_due();
    return ended;
  }

 private:
  /// The `record_sink` of one frame.
  struct sink {
    const rail_context& rail;
    channel& via;
    link& on;
    const std::byte* header;

    [[nodiscard]] std::size_t room_for_answers() const { return wire::max_requests - on.answers.size(); }
    [[nodiscard]] std::size_t largest_reply() const { return rail.longest_copy(); }
    [[nodiscard]] std::size_t largest_write() const { return rail.plan.write ? rail.plan.piece_bytes : 0; }
    [[nodiscard]] bool has_copier() const { return rail.copies.has_started(); }
    [[nodiscard]] bool takes_copies() const {
      return wire::read<wire::header>(header).has(wire::header::needs_copies) && has_copier();
    }
    [[nodiscard]] std::byte* place_of_reply(std::uint64_t cookie) const {
      return via.data_path().in_flight().place_of_reply(cookie);
    }
    [[nodiscard]] bool expects_reply(std::uint64_t cookie, std::uint64_t bytes, bool copied) const {
      return via.data_path().in_flight().expects_reply(on, cookie, bytes, copied);
    }
    void queue_answer(const answer& owed) const { via.out().queue_answer(on, owed); }
    void take_reply(std::uint64_t cookie, const std::byte* data, std::uint64_t bytes) const {
      via.data_path().in_flight().take_reply(cookie, data, bytes);
    }
  };

  struct flush_wait {
    link* on;
    std::uint64_t ticket;
  };

  [[nodiscard]] sink sink_for(link& on, std::span<const std::byte> frame) const {
    return {context_, *channels_[static_cast<std::size_t>(on.channel)], on, frame.data()};
  }

  /// Checks a frame, then applies or holds it. Returns null, or what is wrong with the frame, which has then changed
  /// nothing.
  const char* accept(const wire::header& head, std::span<const std::byte> frame) {
    if (const char* defect = check_header(head, frame.size(), context_.ranks, static_cast<int>(channels_.size())))
      return defect;
    if (channels_[head.channel] == nullptr) return "its channel is on another rail";
    link& on = channels_[head.channel]->links()[static_cast<int>(head.source)];
    if (!on.out.is_plausible(head.ack)) return "it acknowledges a frame that was not sent";
    if (head.has(wire::header::numbered)) {
      if (!on.in.is_new(head.sequence)) return "its number is repeated, or outside the window";
      const frame_dependencies needs{context_.plan.order == ordering::by_counting ? head.writes : 0,
                                     head.has(wire::header::needs_flush) && context_.needs_flush(),
                                     head.has(wire::header::needs_copies)};
      if (on.in.is_due(head.sequence, needs)) [[likely]] {
        if (const char* defect = apply(on, frame)) return defect;
      } else if (const char* defect = hold(on, head.sequence, needs, frame)) {
        return defect;
      }
      if (on.in.holds_frames()) apply_held(on);
    }
    on.out.acknowledge(head.ack);
    if (context_.plan.retains) {
      channels_[head.channel]->out().release_frames(on);
      if (on.connection.phase() == link_phase::resuming) on.connection.enter(link_phase::resending);
    }
    if (head.flags == wire::header::probe) answer_probe(on, head);
    return nullptr;
  }

  /// TCP keeps order, so what was sent before a probe and has not arrived never will.
  [[gnu::cold, gnu::noinline]] void answer_probe(link& on, const wire::header& head) {
    channels_[head.channel]->out().queue_ack(on);
    if (context_.plan.probes && on.in.has_lost_any_before(head.sequence))
      context_.report(&on, "their connection was reset, and that discarded data");
  }

  const char* apply(link& on, std::span<const std::byte> frame) {
    const sink to = sink_for(on, frame);
    const std::span<const std::byte> body = frame.subspan(sizeof(wire::header));
    if (const char* defect = check_records(body, context_.windows, to)) return defect;
    apply_records(body, context_.windows, to);
    on.in.advance();
    if (context_.leaving || wire::read<wire::header>(frame.data()).has(wire::header::wants_ack))
      to.via.out().queue_ack(on);
    return nullptr;
  }

  /// Keeps a copy of a frame that is not due. Holding its receive buffer could leave none for the frame that it waits
  /// for. Returns null, or what is wrong with a frame that needs copies, which start at once.
  [[gnu::noinline]] const char* hold(link& on, std::uint32_t sequence, frame_dependencies needs,
                                     std::span<const std::byte> frame) {
    receive_window::frame copy;
    if (!spares_.empty()) {
      copy = std::move(spares_.back());
      spares_.pop_back();
    }
    if (needs.copies) {
      const sink to = sink_for(on, frame);
      if (const char* defect = check_records(frame.subspan(sizeof(wire::header)), context_.windows, to)) return defect;
      uploads_.add(on, frame, to, copy);
    } else {
      copy.assign(frame.begin(), frame.end());
      uploads_.hurry();  // it may be a signal, or a quiet's request, behind frames that need copies
    }
    on.in.hold(sequence, needs, std::move(copy));
    return nullptr;
  }

  [[gnu::noinline]] void apply_held(link& on) {
    for (receive_window::frame due = on.in.take_due(); !due.empty(); due = on.in.take_due()) {
      if (const char* defect = apply(on, due)) return reject(wire::read<wire::header>(due.data()), defect);
      spares_.push_back(std::move(due));
    }
    if (on.in.begin_flush()) flushing_.push_back({&on, context_.request_flush()});
  }

  /// Fails the job. The frame carries the job's token, so it is no stray: a rank has gone wrong, and its link cannot go
  /// on.
  [[gnu::cold, gnu::noinline]] void reject(const wire::header& head, const char* defect) const {
    context_.control.fail(status::system, text("rank %d refused frame %u from rank %u on channel %u: %s", context_.rank,
                                               head.sequence, head.source, unsigned{head.channel}, defect));
  }

  rail_context& context_;
  const channel_list& channels_;
  pinger& pings_;
  std::vector<work_request> receives_;
  std::vector<work_request*> unposted_;
  std::vector<receive_window::frame> spares_;
  std::vector<flush_wait> flushing_;  // in the order of their tickets
  upload_queue uploads_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

// Everything that one channel sends: frames, writes, acknowledgements, and answers to its peers' requests. Each
// channel has buffers of its own, so that a slow peer stalls only a channel that has traffic for it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include <warpweft/proxy/rail_context.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// Work requests with one buffer each. The last one returned is reused first, so that few pages are ever touched.
class work_request_pool {
 public:
  work_request_pool(rail_context& context, std::size_t count, std::size_t buffer_bytes) : all_(count) {
    for (work_request& each : all_) {
      each.buffer = context.buffers.allocate(buffer_bytes);
      free_.push_back(&each);
    }
  }

  /// Prepares the one that `take` will remove. Null if none is free.
  work_request* next(purpose what, link& on) {
    if (free_.empty()) return nullptr;
    free_.back()->what = what;
    free_.back()->on = &on;
    return free_.back();
  }
  void take() { free_.pop_back(); }
  void give_back(work_request& used) { free_.push_back(&used); }
  [[nodiscard]] bool is_half_empty() const { return 2 * free_.size() < all_.size(); }

  /// The provider has dropped its posts. With `reclaim`, nobody else holds any either.
  [[gnu::cold]] void abandon_posts(bool reclaim) {
    if (reclaim) free_.clear();
    for (work_request& each : all_) {
      each.posted = false;
      if (reclaim) free_.push_back(&each);
    }
  }

 private:
  std::vector<work_request> all_;
  std::vector<work_request*> free_;
};

/// Which open frames to send.
enum class flush_mode : std::uint8_t { urgent_frames, all_frames };

class outbox {
 public:
  static constexpr std::size_t bulk_bytes = 64 << 10;
  /// TCP hands its device whole segments of under 64 KiB in all, which is 62,636 bytes with an MTU of 9000. A frame
  /// that is just over that takes a second packet through the kernel.
  static constexpr std::size_t segment_bytes = 61 << 10;

  outbox(rail_context& context, std::size_t channel)
      : context_(&context),
        nic_(&context.endpoint()),
        order_(context.plan.order),
        retains_(context.plan.retains),
        write_mode_(order_ == ordering::by_counting, order_ == ordering::by_delivery),
        first_arrival_(
            wire::arrival{static_cast<std::uint32_t>(context.rank), static_cast<std::uint32_t>(channel), 0}.pack(
                context.channel_bits)),
        least_charge_(order_ == ordering::by_counting ? least_counted_write : 0),
        ack_interval_(retains_ ? 0 : send_window::ack_interval),
        frames_(context, context.plan.frames, context.plan.frame_bytes),
        small_(context, small_operations, sizeof(wire::header)) {}

  static std::size_t buffer_bytes(const strategy& plan) {
    return plan.frames * buffer_arena::footprint(plan.frame_bytes) +
           small_operations * buffer_arena::footprint(sizeof(wire::header));
  }

  /// Adds a record to the link's frame, and returns where its `tail` bytes go. Null means that the caller must try
  /// again later.
  std::byte* append(link& to, const wire::record& item, std::size_t tail = 0) {
    const std::size_t bytes = sizeof item + tail;
    if (!to.frame.has_room(bytes) && !open_frame(to)) [[unlikely]] {
      return nullptr;
    }
    return wire::write(to.frame.reserve(bytes), item);
  }

  /// Like `append`, and copies `item.operand` bytes of `data` after the record.
  bool append_bytes(link& to, const wire::record& item, const std::byte* data) {
    std::byte* at = append_padded(to, item);
    if (at != nullptr && item.operand != 0) std::memcpy(at, data, item.operand);
    return at != nullptr;
  }

  /// Like `append_bytes`, where either rank's memory may need its copier. The kind of record says whether the peer's
  /// does. If this rank's does, `from_device` is the window of `data`, which is in use until the copier's latest copy
  /// has ended. Otherwise it is null.
  [[gnu::noinline]] bool append_copied(link& to, const wire::record& item, const std::byte* data,
                                       const window_route* from_device) {
    if (from_device != nullptr && item.operand != 0) {
      std::byte* at = append_padded(to, item);
      if (at == nullptr) return false;
      context_->copies.download(at, data, item.operand, from_device);
      to.frame.mark_unfilled();
    } else if (!append_bytes(to, item, data)) {
      return false;
    }
    if (item.what() == wire::kind::copied_bytes || item.what() == wire::kind::copied_reply)
      to.frame.mark_needs_copies();
    return true;
  }

  /// Posts an RMA write. The peer applies the link's next frame only after this write has landed. False means that the
  /// caller must try again later.
  bool write(link& to, const fabric::transfer& what, bool to_device) {
    // Send the open frame first, so that its signals do not wait behind a large write that came after them.
    if (what.bytes >= bulk_bytes && to.frame.is_open() && !send_frame(to)) return false;
    if (!make_room(to, what.bytes) || !write_into_room(to, what, to_device)) return false;
    ++context_->count.writes_posted;
    return true;
  }

  // The halves of a `write` of less than `bulk_bytes`, as in `fabric::endpoint`. Their caller counts it.

  bool make_room(link& to, std::uint64_t bytes) {
    return !to.deliveries.blocks_writes() && to.connection.is_open() &&
           to.out.may_write(std::max(bytes, least_charge_)) && nic_->make_room(to.peer);
  }

  bool write_into_room(link& to, const fabric::transfer& what, const bool& to_device) {
    if (!post_write(to, what, to.out.next_slot())) return false;
    to.out.wrote(std::max(what.bytes, least_charge_), to_device);
    if (to.out.unasked_bytes() >= ack_interval_ && !to.frame.wants_ack()) ask_for_ack(to);
    return true;
  }

  /// Posts a write again that the frame in `slot` covers. False means that the caller must try again later.
  [[gnu::cold]] bool write_again(link& to, const fabric::transfer& what, std::uint32_t slot) {
    return nic_->make_room(to.peer) && post_write(to, what, slot);
  }

  void write_ended(link& on) const {
    if (order_ == ordering::by_delivery) on.deliveries.write_delivered();
  }

  /// Whether the link's traffic up to `mark` has landed. If not, it makes sure that the peer is asked for an
  /// acknowledgement.
  bool confirm(link& on, std::uint64_t mark) {
    if (!on.out.has_asked(mark)) ask_for_ack(on);
    return on.out.has_landed(mark);
  }

  /// How many bytes a record can bring if its frame is to fit one TCP segment, with some short records after it. If
  /// that is next to nothing, it sends the open frame first.
  std::size_t room_in_segment(link& to) {
    constexpr std::size_t margin = 1 << 10;
    constexpr std::size_t most = segment_bytes - margin;
    const std::size_t used = to.frame.is_open() ? context_->plan.frame_bytes - to.frame.room() : 0;
    if (used + margin <= most) return (most - used) / buffer_arena::line * buffer_arena::line;
    send_frame(to);  // if it cannot, `append` tries again
    return most;
  }

  /// Has the link's open frame sent without waiting for more records.
  static void mark_urgent(link& to) { to.frame.mark_urgent(); }

  void queue_ack(link& to) {
    to.acks.queue();
    activate(to);
  }

  /// Asks the peer whether every frame so far has arrived, once the provider has finished with them all.
  [[gnu::cold]] void probe(link& to) {
    if (to.frame.buffers_held() == (to.frame.is_open() ? 1 : 0)) acknowledge(to, true);
  }

  void queue_answer(link& to, const answer& owed) {
    to.answers.push(owed);
    activate(to);
  }

  [[nodiscard]] bool idle() const { return active_.empty() && unfilled_.empty(); }

  /// Gives buffers to answers and to requests for acknowledgement. It runs before the channel's next operations, which
  /// could otherwise starve them.
  void send_answers() {
    for (link* each : active_) {
      while (!each->answers.empty() && send_answer(*each, each->answers.front())) each->answers.pop();
      if (each->frame.wants_ack() && !each->frame.is_open()) open_frame(*each);
    }
  }

  /// Sends the open frames that `how` selects, and the queued acknowledgements.
  void send(flush_mode how) {
    std::size_t kept = 0;
    for (link* each : active_) {
      if (each->frame.wants_ack() && !each->frame.is_open()) open_frame(*each);
      if (each->frame.is_open() &&
          (how == flush_mode::all_frames || each->frame.is_urgent() || each->frame.wants_ack())) {
        send_frame(*each);
      }
      if (each->acks.is_queued()) acknowledge(*each, each->connection.phase() == link_phase::resuming);
      each->active = has_more_to_send(*each);
      if (each->active) active_[kept++] = each;
    }
    active_.resize(kept);
    if (!unfilled_.empty()) [[unlikely]] {
      send_filled();
    }
  }

  /// The provider has completed one of this outbox's work requests.
  void complete(work_request& done) {
    done.posted = false;
    if (done.what == purpose::frame) return retains_ ? release_frames(*done.on) : give_back_frame(done);
    if (done.what == purpose::ack) done.on->acks.standalone_completed();
    if (done.what == purpose::answer) answer_ended(*done.on);
    small_.give_back(done);
  }

  /// Frees the retained frames that the peer has acknowledged and the provider has completed.
  void release_frames(link& on) {
    for (; on.retained.oldest() != on.out.acknowledged(); on.retained.drop_oldest()) {
      work_request& frame = on.retained.at(on.retained.oldest());
      if (frame.posted) return;
      give_back_frame(frame);
    }
  }

  /// Sends a retained frame again. False means that the caller must try again later.
  [[gnu::cold]] bool send_again(link& to, std::uint64_t number) {
    work_request& frame = to.retained.at(number);
    for (const unfilled_frame& each : unfilled_) {
      if (each.frame == &frame) return false;
    }
    return to.deliveries.try_pass_frame() && post_numbered(frame);
  }

  /// The endpoint has been closed, and `next` takes over.
  [[gnu::cold]] void move_to(rail_context& next, const link_table& links) {
    context_ = &next;
    nic_ = &next.endpoint();
    frames_.abandon_posts(false);
    small_.abandon_posts(true);
    for (const auto& each : links.all()) {
      each->acks.standalone_completed();
      each->deliveries = {};
      release_frames(*each);
      activate(*each);
    }
  }

 private:
  static constexpr std::size_t link_answers = 16;  // so that a stopped peer leaves work requests for the others
  static constexpr std::size_t small_operations = 64;

  /// A frame that has its number, and is posted once the copier has filled it. Later frames may overtake it.
  struct unfilled_frame {
    work_request* frame;
    std::uint64_t ticket;
  };

  static bool has_more_to_send(const link& to) {
    return !to.connection.is_broken() &&
           (to.frame.is_open() || to.frame.wants_ack() || to.acks.is_queued() || !to.answers.empty());
  }

  /// Like `append`, with room for `item.operand` bytes. The padding after them is zero, so that it leaks nothing.
  std::byte* append_padded(link& to, const wire::record& item) {
    const std::size_t tail = wire::padded(item.operand);
    std::byte* at = append(to, item, tail);
    if (at != nullptr && tail != 0) wire::write(at + tail - sizeof(std::uint64_t), std::uint64_t{0});
    return at;
  }

  bool post_write(link& to, const fabric::transfer& what, std::uint32_t slot) {
    const fabric::posted outcome = nic_->write_into_room(what, write_mode_, first_arrival_ + slot, true);
    if (!context_->accepted(outcome, &to)) return false;
    if (order_ == ordering::by_delivery) to.deliveries.write_posted();
    return true;
  }

  void give_back_frame(work_request& frame) {
    frame.on->frame.buffer_returned();
    frames_.give_back(frame);
  }

  void answer_ended(link& on) const {
    write_ended(on);
    on.answers.write_completed();
  }

  void activate(link& on) {
    if (!std::exchange(on.active, true)) active_.push_back(&on);
  }

  [[gnu::noinline]] void ask_for_ack(link& on) {
    on.frame.request_ack();
    activate(on);
  }

  /// Sends the open frame, if there is one, and starts another.
  [[gnu::noinline]] bool open_frame(link& to) {
    if (!to.connection.is_open() || (to.frame.is_open() && !send_frame(to)) || !to.out.may_number()) return false;
    work_request* next =
        to.frame.buffers_held() < context_->plan.link_frames ? frames_.next(purpose::frame, to) : nullptr;
    if (next == nullptr) return false;
    frames_.take();
    to.frame.open(*next, next->buffer + sizeof(wire::header), next->buffer + context_->plan.frame_bytes);
    activate(to);
    return true;
  }

  [[nodiscard]] wire::header header_for(const link& to) const {
    return {.token = context_->token,
            .version = wire::version,
            .flags = 0,
            .channel = static_cast<std::uint16_t>(to.channel),
            .source = static_cast<std::uint32_t>(context_->rank),
            .sequence = 0,
            .ack = to.in.expected(),
            .writes = 0,
            .length = 0};
  }

  bool post(work_request& frame, const wire::header& head) {
    link& to = *frame.on;
    wire::write(frame.buffer, head);
    const std::size_t bytes = sizeof head + head.length;
    if (!nic_->has_peer(to.peer)) to.connection.mark_broken();
    if (to.connection.is_broken() ||
        !context_->accepted(nic_->send(to.peer, frame.buffer, bytes, context_->buffer_descriptor(), &frame, false),
                            &to)) {
      return false;
    }
    frame.posted = true;
    to.acks.header_sent(head.ack);
    return true;
  }

  /// Posts a frame whose buffer already has its header.
  bool post_numbered(work_request& frame) {
    auto head = wire::read<wire::header>(frame.buffer);
    head.ack = frame.on->in.expected();
    return post(frame, head);
  }

  /// On a link that is not open, the frame is left to `replay`, which cannot have passed it.
  [[gnu::noinline]] void send_filled() {
    std::size_t kept = 0;
    for (const unfilled_frame each : unfilled_) {
      if (!context_->copies.has_copied(each.ticket) ||
          (each.frame->on->connection.is_open() && !post_numbered(*each.frame))) {
        unfilled_[kept++] = each;
      }
    }
    unfilled_.resize(kept);
  }

  [[gnu::noinline]] bool send_frame(link& to) {
    if (!to.connection.is_open() || !to.deliveries.try_pass_frame()) return false;
    work_request& request = to.frame.request();
    wire::header head = header_for(to);
    head.length =
        static_cast<std::uint32_t>(static_cast<std::size_t>(to.frame.records_end() - request.buffer) - sizeof head);
    // Frames that ask for nothing may keep their buffers for long, so they get only half of them.
    to.out.number(head, to.frame.wants_ack() || (retains_ && frames_.is_half_empty()));
    if (to.frame.needs_copies()) head.flags |= wire::header::needs_copies;
    if (to.frame.is_unfilled()) [[unlikely]] {
      wire::write(request.buffer, head);
      unfilled_.push_back({&request, context_->copies.latest()});
    } else if (!post(request, head)) {
      return false;
    }
    ++context_->count.frames_sent;
    to.retained.keep(to.out.next(), request);
    to.out.sent(head);
    to.frame.sent();
    return true;
  }

  /// Sends a standalone acknowledgement. It has no sequence number and needs no room in the send window, so two peers
  /// with full windows cannot deadlock.
  void acknowledge(link& to, bool as_probe) {
    work_request* ack = to.acks.may_post_standalone() ? small_.next(purpose::ack, to) : nullptr;
    wire::header head = header_for(to);
    if (as_probe) {
      head.flags = wire::header::probe;
      head.sequence = static_cast<std::uint32_t>(to.out.next());
    }
    if (ack == nullptr || !post(*ack, head)) return;
    small_.take();
    to.acks.standalone_posted();
    ++context_->count.acks_sent;
  }

  bool send_answer(link& to, answer& owed) {
    const wire::record& asked = owed.asked;
    const std::byte* data = reinterpret_cast<const std::byte*>(&owed.old_value);
    std::uint64_t bytes = sizeof owed.old_value;
    wire::kind reply = wire::kind::reply;
    const window_route* from_device = nullptr;
    if (asked.what() == wire::kind::get) {
      const window_route* window = context_->windows[asked.window()];
      if (window == nullptr || !window->holds(asked.offset(), asked.operand)) return true;  // released meanwhile
      const auto path = static_cast<wire::return_path>(asked.modifier());
      if (path == wire::return_path::in_copied_reply) {
        reply = wire::kind::copied_reply;
      } else if (path != wire::return_path::in_reply && asked.operand != 0) {
        if (!write_back(to, *window, owed)) return false;
        owed.asked.operand = 0;  // only the empty reply is left to send
      }
      data = window->data + asked.offset();
      bytes = asked.operand;
      if (window->how.copied()) from_device = window;
    }
    const std::uint64_t cookie = low_bits(owed.details.cookie, offset_bits);
    if (!append_copied(to, wire::record::make(reply, 0, 0, cookie, bytes), data, from_device)) return false;
    mark_urgent(to);
    return true;
  }

  /// Answers a get with an RMA write, for a provider that cannot read.
  bool write_back(link& to, const window_route& window, const answer& owed) {
    work_request* op = to.answers.writes_in_flight() < link_answers ? small_.next(purpose::answer, to) : nullptr;
    if (op == nullptr) return false;
    const fabric::transfer what{to.peer,
                                window.data + owed.asked.offset(),
                                window.descriptors[context_->rail],
                                owed.asked.operand,
                                owed.details.operand,
                                owed.details.key,
                                op};
    const bool to_device = owed.asked.modifier() == static_cast<unsigned>(wire::return_path::write_to_device);
    if (!write(to, what, to_device)) return false;
    small_.take();
    to.answers.write_posted();
    return true;
  }

  rail_context* context_;
  fabric::endpoint* nic_;
  ordering order_;
  bool retains_;
  fabric::endpoint::write_mode write_mode_;
  std::uint32_t first_arrival_;  // a write's CQ data, if the frame in slot 0 covers it
  std::uint64_t least_charge_;   // against the write window, since each counted write takes an entry in the target's CQ
  std::uint64_t ack_interval_;   // a retained write asks at once, since its source is free only when it is acknowledged
  work_request_pool frames_;
  work_request_pool small_;    // acknowledgements, and the writes that answer gets
  std::vector<link*> active_;  // those with something to send
  std::vector<unfilled_frame> unfilled_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

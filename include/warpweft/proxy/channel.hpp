// Serves one ring on one rail: performs its descriptors in order, and reports how far they have come.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <warpweft/proxy/outbox.hpp>
#include <warpweft/proxy/quiets.hpp>
#include <warpweft/proxy/replay.hpp>
#include <warpweft/proxy/ring_reader.hpp>
#include <warpweft/proxy/transfers.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

class channel;

/// Feeds a channel in place of kernels. The channel calls it with its engine locked.
class descriptor_source {
 public:
  [[nodiscard]] virtual bool idle() const = 0;
  /// Gives `reader.try_perform` what is waiting.
  virtual void supply(channel& reader) = 0;
  /// Ends the operations that no longer use their local memory, in any order. Returns the position of the first that
  /// still does, or `position` if none does.
  virtual std::uint64_t finish(in_flight_queue& in_flight, std::uint64_t position) = 0;

 protected:
  ~descriptor_source() = default;
};

class channel {
 public:
  channel(rail_context& context, std::size_t number, const ring& source, std::vector<handoff_ring*> handoffs)
      : ring_(source),
        position_(source.progress->consumed),
        context_(&context),
        number_(number),
        links_(context.ranks, static_cast<int>(number)),
        out_(context, number),
        transfers_(context, out_, std::move(handoffs)),
        replay_(out_, transfers_),
        full_(full_quiet, source.progress->quieted),
        for_barrier_(barrier_quiet, source.progress->quieted_for_barrier) {
    links_.report_growth(&context.has_new_link);
  }

  static std::size_t buffer_bytes(const strategy& plan) {
    return outbox::buffer_bytes(plan) + in_flight_queue::buffer_bytes;
  }

  /// A kernel's channel has one of these objects for each active rail. This is that rail's index times the number of
  /// channels, plus the channel's index. It stays the same when another rail takes over.
  [[nodiscard]] std::size_t number() const { return number_; }

  link_table& links() { return links_; }
  outbox& out() { return out_; }
  transfers& data_path() { return transfers_; }

  /// Whether `serve` would find nothing to do.
  [[nodiscard]] bool idle() const {
    descriptor next;
    return quiescent_ && out_.idle() && !ring_.read(position_, next) && (feed_ == nullptr || feed_->idle());
  }

  [[nodiscard]] bool stalled() const { return stalled_on_ != nullptr; }

  /// Does all that the channel can do now. Returns whether it consumed a descriptor.
  bool serve(flush_mode how) {
    const std::uint64_t before = position_;
    if (!replay_.idle()) [[unlikely]] {
      replay_.advance();
    }
    out_.send_answers();
    if (begin_quiets()) feed_ == nullptr ? drain() : feed_->supply(*this);
    begin_quiets();
    out_.send(stalled() ? flush_mode::all_frames : how);
    report();
    return position_ != before;
  }

  void feed_from(descriptor_source& feed) { feed_ = &feed; }
  [[nodiscard]] std::uint64_t position() const { return position_; }

  /// For the `descriptor_source`: performs a descriptor of one piece, and enters it in the ring. False means that it
  /// has not begun, so another may be tried instead.
  bool try_perform(const descriptor& item) {
    if (!perform(item, position_)) return false;
    stalled_on_ = nullptr;
    ring_.write(position_, item);
    publish(ring_.progress->consumed, ++position_);
    return true;
  }

  /// For the `descriptor_source`: what `try_perform` refused may never be tried again.
  void forget_stall() { stalled_on_ = nullptr; }

  /// Every rank has closed its endpoints, and `next` carries this channel from now on.
  [[gnu::cold]] void move_to(rail_context& next) {
    context_ = &next;
    links_.report_growth(&next.has_new_link);
    transfers_.move_to(next);
    out_.move_to(next, links_);
    replay_.begin(links_, next.endpoint());
    quiescent_ = false;
  }

  /// Acts as if a `quiet` stood before `end`, or after the last descriptor in the ring if `end` is null. Returns the
  /// position that `quieted` will reach.
  std::uint64_t request_quiet(const std::uint64_t* end) {
    const std::uint64_t goal = end != nullptr ? observe(*end) : ring_.end(position_);
    want(full_, goal);
    return goal;
  }

  /// A number that changes whenever the channel's work advances.
  [[nodiscard]] std::uint64_t progress_count() const {
    std::uint64_t sum = position_ + observe(ring_.progress->finished);
    for (const auto& each : links_.all()) sum += each->out.acknowledged() + each->in.expected();
    return sum;
  }

  /// A link that the channel is waiting for, or null.
  [[nodiscard]] const link* awaited_link() {
    if (const in_flight_op* entry = transfers_.in_flight().oldest()) return entry->on;
    if (stalled()) return stalled_on_;
    return full_.awaited_link() != nullptr ? full_.awaited_link() : for_barrier_.awaited_link();
  }

 private:
  /// One pass over the ring at most, so that other channels and the network get their turns. This loop bounds the
  /// message rate, so all that it calls is inlined, except what is marked as rare.
  [[gnu::flatten, gnu::noinline]] void drain() {
    const ring source = ring_;  // local copies, which the stores into frames cannot alias
    std::uint64_t position = position_;
    descriptor item;
    for (const std::uint64_t end = position + source.size(); !reached(position, end) && source.read(position, item);) {
      const std::uint64_t after =
          transfers_.is_like_recent_put(item) ? transfers_.put_as_before(ring_, position) : position;
      if (after == position && !perform(item, position)) break;
      stalled_on_ = nullptr;
      position = after == position ? position + 1 : after;
    }
    context_->count.descriptors += position - position_;
    position_ = position;
    publish(source.progress->consumed, position);
  }

  /// Returns false if the descriptor must be tried again later.
  bool perform(const descriptor& item, std::uint64_t position) {
    if (item.what() >= command::fence) [[unlikely]] {
      return order(item.what(), position);
    }
    const window_route* window = context_->windows[item.window()];
    const auto peer = static_cast<std::size_t>(item.peer());
    if (window == nullptr || peer >= window->parts.size()) [[unlikely]] {
      return refuse(item.window(), item.peer());
    }
    link& to = links_[item.peer()];
    if (!to.fence.is_in(epoch_) || to.quiets.lacks(window->awaited_by)) [[unlikely]] {
      update_link(to, *window);
    }
    const bool done = perform({item, position, to, *window, window->parts[peer]});
    if (done) {
      ++to.statistics.operations;
    } else if (std::exchange(stalled_on_, &to) == nullptr) {
      ++to.statistics.stalls;
    }
    return done;
  }

  bool perform(const resolved_descriptor& work) {
    const descriptor& item = work.item;
    const auto counted = [&](bool done, std::uint64_t bytes) {
      if (done) work.to.statistics.bytes += bytes;
      return done;
    };
    if (item.what() == command::put_value) return counted(transfers_.put_value(work), item.modifier());
    if (item.what() <= command::get) return counted(transfers_.move(work), item.bytes());
    if (item.what() == command::atomic_fetch) return transfers_.fetch(work);
    if (item.what() == command::atomic) return notify(work, wire::kind::atomic);
    return transfers_.splitter().quiesce() && notify(work, wire::kind::signal);
  }

  /// Appends a signal or an atomic with no reply, which a peer may be waiting for.
  bool notify(const resolved_descriptor& work, wire::kind what) {
    if (out_.append(work.to, work.record(what, work.item.modifier(), work.item.value())) == nullptr) return false;
    outbox::mark_urgent(work.to);
    return true;
  }

  /// Performs a fence or a quiet.
  [[gnu::noinline]] bool order(command what, std::uint64_t position) {
    if (!transfers_.splitter().quiesce()) return false;
    if (what == command::fence) {
      ++epoch_;
      transfers_.forget_recent_puts();
    } else {
      want(what == command::quiet ? full_ : for_barrier_, position + 1);
    }
    return true;
  }

  /// A link learns of fences and quiets when it is next used, so they cost nothing for the peers that they do not
  /// concern.
  [[gnu::noinline]] void update_link(link& to, const window_route& window) {
    if (!context_->endpoint().has_peer(to.peer)) to.connection.mark_broken();
    to.fence.enter(epoch_, to.mark());
    full_.record_use(to, window);
    for_barrier_.record_use(to, window);
  }

  [[gnu::cold, gnu::noinline]] bool refuse(std::uint32_t window, int peer) const {
    context_->control.fail(
        status::out_of_bounds,
        text("an operation of rank %d names window %u on rank %d, which was released", context_->rank, window, peer));
    return false;
  }

  void want(quiets& which, std::uint64_t goal) {
    which.want(goal);
    quiescent_ = false;
  }

  /// Returns false while a round waits for the other rails. The ring is then not read, so that no new pieces are handed
  /// to them and delay the round further.
  bool begin_quiets() {
    for (quiets* each : {&full_, &for_barrier_}) {
      if (!each->is_due(position_)) continue;
      if (!transfers_.splitter().quiesce()) return false;
      each->begin(position_, out_);
      transfers_.forget_recent_puts();
    }
    return true;
  }

  void report() {
    const in_flight_op* oldest = transfers_.in_flight().oldest();
    std::uint64_t finished = oldest == nullptr ? position_ : oldest->position;
    if (feed_ != nullptr) finished = feed_->finish(transfers_.in_flight(), position_);
    publish(ring_.progress->finished, finished);
    full_.report(finished);
    for_barrier_.report(finished);
    quiescent_ = oldest == nullptr && full_.idle() && for_barrier_.idle() && replay_.idle();
  }

  ring ring_;
  std::uint64_t position_;
  bool quiescent_ = true;  // nothing is in flight, and no quiet is wanted
  descriptor_source* feed_ = nullptr;
  rail_context* context_;
  std::size_t number_;
  link_table links_;
  outbox out_;
  transfers transfers_;
  replay replay_;
  link* stalled_on_ = nullptr;
  std::uint64_t epoch_ = 1;  // each fence starts a new one
  quiets full_;
  quiets for_barrier_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

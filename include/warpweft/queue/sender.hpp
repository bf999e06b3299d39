// A queue's outgoing messages: short ones leave at once, and others as their receiver clears their pieces.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <warpweft/queue/landing_zone.hpp>
#include <warpweft/queue/piece_copier.hpp>
#include <warpweft/queue/transport.hpp>
#include <warpweft/util/per_process.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

struct outgoing : transfer {
  bool is_announced = false;
  bool is_ready = false;
  std::size_t cleared = 0;  // bytes
  std::size_t started = 0;
  bool is_copied = false;       // `memory` is the library's own
  bool awaits_company = false;  // it is pushed in a run, so it should share its last frame with the next
};

/// Callers hold the queue's mutex.
class sender {
 public:
  struct piece {
    std::shared_ptr<outgoing> of;
    std::size_t offset;  // in the message
    extent place;        // in the receiver's pool
    extent staged;
    bool reads_caller = false;  // it has started, and uses the caller's memory
  };

  sender(transport& routes, copy_worker& worker) : routes_(routes), staging_(routes.staging()), copier_(worker) {
    for (int peer = 0; peer < routes.size(); ++peer)
      peers_.push_back(
          {routes.credit_from(peer), routes.envelopes_from(peer), landing_zone(routes.zone(peer, routes.rank()))});
  }

  /// Returns null if the memory is already free again. Unless the data `is_ready`, `data_is_ready` must follow.
  std::shared_ptr<outgoing> send(int peer, std::uint64_t tag, memory_ref data, std::size_t bytes, bool is_ready) {
    peer_state& to = state_of(peer);
    const header head{.number = ++last_number_, .tag = tag, .bytes = bytes};
    const bool is_alone = record_send(to, head.number);
    const bool may_leave = to.envelopes != 0 && is_ready && data.on_host && bytes <= landing_zone::longest_push;
    const bool in_host = routes_.shares_memory(peer);
    // Within a host, leaving at once costs a copy more than a pull, and the round trip is short.
    const bool hurries = may_leave && is_alone && bytes > always_eager && !(in_host && find_shared(data, segments_));
    if (hurries && in_host && try_push_in_host(peer, head, data)) return nullptr;
    if (may_leave && try_eager(peer, head, data, hurries)) return nullptr;
    const extent pushed = may_leave && !in_host ? place_push(peer, bytes) : extent{};
    auto made = std::make_shared<outgoing>();
    made->is_send = true;
    made->peer = peer;
    made->number = head.number;
    made->tag = tag;
    made->bytes = bytes;
    made->memory = data;
    made->is_ready = is_ready;
    if (pushed.bytes != 0) {
      made->awaits_company = !is_alone;
      start_put({made, 0, pushed, {}});
      last_reported_ = last_cookie_;  // its envelope reports it, and each step has reported its own
      send_envelope(peer, kind::pushed, head);
    } else {
      unstarted_.emplace_hint(unstarted_.end(), head.number, made);
      to.envelopes != 0 ? announce(*made) : to.unannounced.push_back(made);
    }
    return made;
  }

  void data_is_ready(outgoing& message) {
    message.is_ready = true;
    if (message.is_announced) routes_.send(message.peer, {.what = kind::ready, .number = message.number});
  }

  /// Each member hears of it after the last announcement.
  void close() {
    is_closed_ = true;
    for (int peer = 0; peer < routes_.size(); ++peer) {
      if (state_of(peer).unannounced.empty()) routes_.send(peer, {.what = kind::close});
    }
  }
  [[nodiscard]] bool is_closed() const { return is_closed_; }

  void take_credit(const header& head) {
    peer_state& to = state_of(head.source);
    to.credit += head.bytes;
    to.envelopes += head.number;
    while (to.envelopes != 0 && !to.unannounced.empty()) {
      announce(*to.unannounced.front());
      to.unannounced.pop_front();
      if (is_closed_ && to.unannounced.empty()) routes_.send(head.source, {.what = kind::close});
    }
  }

  /// False if it makes no sense.
  bool take_freed_zone(const header& head) { return state_of(head.source).zone.free_until(head.place); }

  /// False if it makes no sense.
  bool take_clearance(const header& head) {
    const auto found = unstarted_.find(head.number);
    if (found == unstarted_.end()) return false;
    outgoing& message = *found->second;
    const std::size_t pool = routes_.pool_bytes_of(head.source);
    if (message.peer != head.source || !message.is_ready || head.bytes == 0 || head.bytes > longest_piece ||
        head.bytes > message.bytes - message.cleared || head.address > message.bytes - head.bytes ||
        head.place > pool || head.bytes > pool - head.place) {
      return false;
    }
    const bool is_staged =
        routes_.pool_of(head.source).data == nullptr && !(message.memory.on_host && routes_.port().puts_plain_memory());
    (is_staged ? unstaged_[head.source] : cleared_)
        .push_back({found->second, head.address, {head.place, head.bytes}, {}});
    message.cleared += head.bytes;
    return true;
  }

  /// False if it makes no sense.
  [[gnu::cold]] bool take_refusal(const header& head, const error& why) {
    outgoing* message = find_unstarted(head);
    if (message == nullptr || message->cleared != 0) return false;
    message->fail(why);
    unstarted_.erase(head.number);
    return true;
  }

  /// False if it makes no sense.
  bool take_progress(const header& head) {
    outgoing* message = find_unstarted(head);
    if (message != nullptr) message->pulled = head.bytes;
    return message != nullptr;
  }

  /// False if it makes no sense.
  bool take_pulled(const header& head) {
    outgoing* message = find_unstarted(head);
    if (message == nullptr || message->moved != message->cleared) return false;
    end_rest(*message);
    return true;
  }

  /// Starts the copies, and the puts that need none.
  void start_pieces() {
    ++steps_;
    while (!cleared_.empty() && copier_.has_room()) {
      piece& next = cleared_.front();
      if (const memory_ref pool = routes_.pool_of(next.of->peer); pool.data != nullptr) {
        start_copy(cleared_, pool + next.place.offset);
        continue;
      }
      start_put(next);
      report_if_due(next.place.bytes);
      cleared_.pop_front();
    }
    report_puts();
    while (!unstaged_.empty() && copier_.has_room() && stage_next()) {
    }
  }

  [[nodiscard]] piece_copier<piece>& copier() { return copier_; }
  [[nodiscard]] bool has_copies() const { return copier_.is_busy(); }

  /// Returns whether any had ended.
  bool end_copies() {
    const bool any = copier_.end_copies([this](piece& done, bool /*was_read*/) {
      outgoing& message = *done.of;
      const bool goes_on = !message.failure && !routes_.has_left(message.peer) && !exit_is_failing;
      message.piece_ended(done.place.bytes);
      done.reads_caller = false;
      if (done.staged.bytes == 0) {
        if (goes_on) send_landed(done);
      } else if (goes_on) {
        routes_.put_staged(message.peer, done.place, done.staged.offset, ++last_cookie_);
        putting_.emplace_hint(putting_.end(), last_cookie_, done);
        report_if_due(done.place.bytes);
      } else {
        unstage(done);
      }
    });
    report_puts();
    return any;
  }

  /// `departure_of` gives the failure for a peer, if the put was dropped because that has left.
  template <class Departure>
  void put_ended(const ended_put& which, const Departure& departure_of) {
    const piece done = std::move(putting_.extract(which.cookie).mapped());
    if (which.was_dropped) done.of->fail(departure_of(done.of->peer));
    if (done.staged.bytes != 0) return unstage(done);
    --unstaged_puts_;
    done.of->piece_ended(done.place.bytes);
  }

  /// Whether the proxy may still read any of this queue's sources.
  [[nodiscard]] bool has_puts() const { return !putting_.empty(); }
  /// Whether a send has yet to end.
  [[nodiscard]] bool is_busy() const { return !unstarted_.empty() || copier_.is_busy() || unstaged_puts_ != 0; }

  void begin_exit() { last_before_exit_ = last_number_; }

  /// Has the sends from before `begin_exit` go on from copies of their data, a few in each call, as their streams
  /// allow. Returns whether all do.
  [[gnu::cold]] bool copy_sources(const platform::device& on, std::atomic<std::uint64_t>& copies) {
    constexpr std::size_t most_bytes = 256 << 20;
    const std::uint64_t last = last_before_exit_;
    bool all = true;
    std::size_t copied = 0;
    for (auto& [number, message] : unstarted_) {
      if (number > last || message->bytes == 0 || message->is_copied) continue;
      if (copied >= most_bytes || exit_is_failing) return false;
      all = all && message->is_ready;
      if (!message->is_ready) continue;
      std::vector<std::byte>& copy = exit_copies_[{message->memory.data, message->bytes}];
      if (copy.empty()) {
        copy.resize(message->bytes);
        const platform::copy_request whole{copy.data(), message->memory.data, message->bytes};
        message->memory.on_host ? (void)std::memcpy(whole.to, whole.from, whole.bytes)
                                : platform::copy_queue(on).run({&whole, 1});
        copied += whole.bytes;
        ++copies;
      }
      message->memory = {copy.data()};
      message->is_copied = true;
    }
    const auto check = [&](const piece& each) { all = all && !(each.reads_caller && each.of->number <= last); };
    copier_.for_each(check);
    for (const auto& [cookie, each] : putting_) check(each);
    return all;
  }

  /// Fails the sends to `peer`, or to all if that is empty, unless their last pieces have started.
  [[gnu::cold]] void fail(std::optional<int> peer, const error& why) {
    for (auto each = unstarted_.begin(); each != unstarted_.end();) {
      outgoing& message = *each->second;
      const bool fails = peer.value_or(message.peer) == message.peer;
      if (fails) {
        message.fail(why);
        state_of(message.peer).unannounced.clear();
        unstaged_.erase(message.peer);
      }
      each = fails ? unstarted_.erase(each) : std::next(each);
    }
    cleared_.remove_if([](const piece& each) { return each.of->failure.has_value(); });
  }

  /// After a cancel, nothing that is under way will arrive either.
  [[gnu::cold]] void fail_started(const error& why) {
    copier_.for_each([&](const piece& each) { each.of->fail(why); });
    for (const auto& [cookie, each] : putting_) each.of->fail(why);
  }

 private:
  static constexpr std::size_t always_eager = 8 << 10;  // bytes, where the route and the credit allow

  struct peer_state {
    std::size_t credit;
    std::size_t envelopes;
    landing_zone zone;
    std::list<std::shared_ptr<outgoing>> unannounced{};  // empty unless `envelopes` is 0
    std::size_t staged_bytes = 0;
    std::uint64_t latest_number = 0;  // of a send
    std::uint64_t latest_step = 0;    // and `steps_` at that time
    bool latest_began_run = true;
  };

  peer_state& state_of(int peer) { return peers_[static_cast<std::size_t>(peer)]; }

  /// Returns whether the send is alone: it begins a run to that peer, and the run before had one message.
  bool record_send(peer_state& to, std::uint64_t number) const {
    const bool follows_step = std::exchange(to.latest_step, steps_) != steps_;
    const bool begins_run = !unstarted_.contains(std::exchange(to.latest_number, number)) && follows_step;
    return std::exchange(to.latest_began_run, begins_run) && begins_run;
  }

  /// An eager message saves a round trip, and costs two copies on the heap. A longer one pays only if it `hurries`.
  bool try_eager(int peer, const header& head, memory_ref data, bool hurries) {
    peer_state& to = state_of(peer);
    if (!data.on_host || head.bytes > routes_.longest_eager(peer) || credit_for(head.bytes) > to.credit) return false;
    if (head.bytes > always_eager && !hurries) return false;
    to.credit -= credit_for(head.bytes);
    send_envelope(peer, kind::eager, head, {data.data, head.bytes});
    return true;
  }

  /// Empty if the route or the zone cannot take it.
  extent place_push(int peer, std::size_t bytes) {
    return routes_.can_push(peer, bytes) ? state_of(peer).zone.take(bytes) : extent{};
  }

  bool try_push_in_host(int peer, const header& head, memory_ref data) {
    const extent place = place_push(peer, head.bytes);
    if (place.bytes == 0) return false;
    std::memcpy(routes_.pool_of(peer).data + place.offset, data.data, place.bytes);
    send_envelope(peer, kind::pushed, head);
    return true;
  }

  void announce(outgoing& message) {
    header head{.number = message.number, .tag = message.tag, .bytes = message.bytes};
    message.is_announced = true;
    if (message.is_ready && try_eager(message.peer, head, message.memory, false)) return end_rest(message);
    if (routes_.shares_memory(message.peer)) offer_for_pull(head, message.memory, segments_);
    send_envelope(message.peer, message.is_ready ? kind::announce_ready : kind::announce, head);
  }

  void send_envelope(int peer, kind what, header head, std::span<const std::byte> data = {}) {
    head.what = what;
    --state_of(peer).envelopes;
    routes_.send(peer, head, data);
  }

  void end_rest(outgoing& message) {
    ++message.users;
    message.piece_ended(message.bytes - message.moved);
    unstarted_.erase(std::uint64_t{message.number});
  }

  /// The message that `head` is about, or null if there is none.
  outgoing* find_unstarted(const header& head) const {
    const auto found = unstarted_.find(head.number);
    return found != unstarted_.end() && found->second->peer == head.source ? found->second.get() : nullptr;
  }

  void start(piece& next) {
    outgoing& message = *next.of;
    next.reads_caller = !message.is_copied;
    ++message.users;
    message.started += next.place.bytes;
    if (message.started == message.bytes) unstarted_.erase(message.number);
  }

  /// Straight from the message's memory.
  void start_put(piece next) {
    start(next);
    routes_.put(next.of->peer, next.place, next.of->memory.data + next.offset, ++last_cookie_);
    ++unstaged_puts_;
    putting_.emplace_hint(putting_.end(), last_cookie_, std::move(next));
  }

  /// Starts the first of `waiting`.
  void start_copy(std::list<piece>& waiting, memory_ref to) {
    piece& next = waiting.front();
    start(next);
    copier_.start(waiting, to, next.of->memory + next.offset, next.place.bytes);
  }

  /// Starts to copy a piece into the staging memory, for each peer in turn. False if none may.
  bool stage_next() {
    auto each = unstaged_.upper_bound(last_staged_);
    for (std::size_t left = unstaged_.size(); left != 0; --left, ++each) {
      if (each == unstaged_.end()) each = unstaged_.begin();
      piece& next = each->second.front();
      std::size_t& held = state_of(each->first).staged_bytes;
      if (held != 0 && held + next.place.bytes > staging_.share_for(held)) continue;
      next.staged = staging_.take(next.place.bytes);
      if (next.staged.bytes == 0) return false;
      held += next.staged.bytes;
      last_staged_ = each->first;
      start_copy(each->second, routes_.pool_of(routes_.rank()) + next.staged.offset);
      if (each->second.empty()) unstaged_.erase(each);
      return true;
    }
    return false;
  }

  void unstage(const piece& done) {
    staging_.give_back(done.staged);
    state_of(done.of->peer).staged_bytes -= done.staged.bytes;
  }

  void send_landed(const piece& done) {
    routes_.send(done.of->peer, {.what = kind::landed, .number = done.of->number, .place = done.place.offset});
  }

  /// A message between two long puts costs a frame of its own, so several puts are reported together. But the
  /// receiver cannot copy out what has not been reported, so that is limited.
  void report_if_due(std::size_t put_bytes) {
    constexpr std::size_t most = 1 << 20;
    unreported_bytes_ += put_bytes;
    if (unreported_bytes_ >= most) report_puts();
  }

  void report_puts() {
    while (last_reported_ != last_cookie_) send_landed(putting_.at(++last_reported_));
    unreported_bytes_ = 0;
  }

  transport& routes_;
  platform::segment_directory& segments_ = platform::segments.get();  // kept, since `get` makes a system call
  extent_allocator staging_;
  piece_copier<piece> copier_;
  std::vector<peer_state> peers_;
  bool is_closed_ = false;
  std::uint64_t last_number_ = 0;
  std::uint64_t last_cookie_ = 0;
  std::uint64_t last_reported_ = 0;  // the cookie of the last put that its receiver has been told of
  std::size_t unreported_bytes_ = 0;
  std::uint64_t steps_ = 1;  // calls of `start_pieces`; sends to a peer with none between them are a run
  // By number: those with a piece that has not started.
  ordered_map<std::uint64_t, std::shared_ptr<outgoing>> unstarted_;

  std::list<piece> cleared_;
  ordered_map<int, std::list<piece>> unstaged_;  // by peer: cleared too, and bound for the staging memory
  int last_staged_ = 0;
  ordered_map<std::uint64_t, piece> putting_;  // by cookie
  std::size_t unstaged_puts_ = 0;              // those of them that read a caller's memory

  std::uint64_t last_before_exit_ = 0;
  ordered_map<std::pair<const std::byte*, std::size_t>, std::vector<std::byte>> exit_copies_;  // by range
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

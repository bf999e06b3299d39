// A queue's outgoing messages: it announces each, and moves the pieces that the receiver has cleared.
#pragma once

#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include <warpweft/queue/transport.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

struct outgoing : transfer {
  bool is_ready = false;
  std::size_t cleared = 0;  // bytes
  std::size_t started = 0;
};

/// Callers hold the queue's mutex.
class sender {
 public:
  explicit sender(transport& routes) : routes_(routes), staging_(routes.staging()) {
    for (int peer = 0; peer < routes.size(); ++peer) credit_.push_back(routes.credit_from(peer));
  }

  /// Returns null if the memory is already free again. Unless the data `is_ready`, `data_is_ready` must follow.
  std::shared_ptr<outgoing> send(int peer, std::uint64_t tag, memory_ref data, std::size_t bytes, bool is_ready) {
    header head{.what = kind::eager, .number = ++last_number_, .tag = tag, .bytes = bytes};
    std::size_t& credit = credit_[static_cast<std::size_t>(peer)];
    if (is_ready && data.on_host && bytes <= routes_.longest_eager(peer) && credit_for(bytes) <= credit) {
      credit -= credit_for(bytes);
      routes_.send(peer, head, {data.data, bytes});
      return nullptr;
    }
    auto made = std::make_shared<outgoing>();
    made->is_send = true;
    made->peer = peer;
    made->number = head.number;
    made->tag = tag;
    made->bytes = bytes;
    made->memory = data;
    made->is_ready = is_ready;
    unstarted_.emplace_hint(unstarted_.end(), head.number, made);
    head.what = is_ready ? kind::announce_ready : kind::announce;
    routes_.send(peer, head);
    return made;
  }

  void data_is_ready(outgoing& message) {
    message.is_ready = true;
    routes_.send(message.peer, {.what = kind::ready, .number = message.number});
  }

  /// Takes a `credit` or a `clear_to_send`. False if it makes no sense.
  bool handle(const header& head) {
    if (head.what == kind::credit) {
      credit_[static_cast<std::size_t>(head.source)] += head.bytes;
      return true;
    }
    const auto found = unstarted_.find(head.number);
    if (found == unstarted_.end()) return false;
    outgoing& message = *found->second;
    const std::size_t pool = routes_.pool_bytes_of(head.source);
    if (message.peer != head.source || !message.is_ready || head.bytes == 0 || head.bytes > longest_piece ||
        head.bytes > message.bytes - message.cleared || head.place > pool || head.bytes > pool - head.place) {
      return false;
    }
    const bool is_staged =
        routes_.pool_of(head.source).data == nullptr && !(message.memory.on_host && routes_.port().puts_plain_memory());
    (is_staged ? unstaged_ : cleared_).push_back({found->second, message.cleared, {head.place, head.bytes}, {}});
    message.cleared += head.bytes;
    return true;
  }

  /// Starts the puts that need no copy, and adds copies to `jobs`: only one if the CPU makes it, so that the receiver
  /// can empty a piece while this rank fills the next. `copies_ended` must follow.
  void start_pieces(std::vector<copy_job>& jobs) {
    while (!cleared_.empty()) {
      const piece& next = cleared_.front();
      const memory_ref pool = routes_.pool_of(next.of->peer);
      if (pool.data != nullptr) {
        if (start_copy(cleared_, pool + next.place.offset, jobs)) return;
      } else {
        start(next);
        routes_.put(next.of->peer, next.place, next.of->memory.data + next.offset, ++last_cookie_);
        record_put(std::move(cleared_.front()));
        cleared_.pop_front();
      }
    }
    while (!unstaged_.empty()) {
      piece& next = unstaged_.front();
      next.staged = staging_.take(next.place.bytes);
      if (next.staged.bytes == 0 || start_copy(unstaged_, routes_.pool_of(routes_.rank()) + next.staged.offset, jobs))
        return;
    }
  }

  void copies_ended() {
    for (; !copying_.empty(); copying_.pop_front()) {
      piece& done = copying_.front();
      outgoing& message = *done.of;
      const bool goes_on = !message.failure && !routes_.has_left(message.peer);
      message.piece_ended(done.place.bytes);
      if (done.staged.bytes == 0) {
        if (goes_on) send_landed(done);
      } else if (goes_on) {
        routes_.put_staged(message.peer, done.place, done.staged.offset, ++last_cookie_);
        record_put(std::move(done));
      } else {
        staging_.give_back(done.staged);
      }
    }
  }

  void put_ended(std::uint64_t cookie) {
    const piece done = std::move(putting_.extract(cookie).mapped());
    done.staged.bytes != 0 ? staging_.give_back(done.staged) : done.of->piece_ended(done.place.bytes);
  }

  /// Whether the proxy may still read any of this queue's sources.
  [[nodiscard]] bool has_puts() const { return !putting_.empty(); }
  /// Whether a send has yet to end.
  [[nodiscard]] bool is_busy() const { return !unstarted_.empty() || !copying_.empty() || has_puts(); }

  /// Fails the sends to `peer`, or to all if that is empty, unless their last pieces have started.
  [[gnu::cold]] void fail(std::optional<int> peer, const error& why) {
    for (auto each = unstarted_.begin(); each != unstarted_.end();) {
      const bool fails = peer.value_or(each->second->peer) == each->second->peer;
      if (fails) each->second->fail(why);
      each = fails ? unstarted_.erase(each) : std::next(each);
    }
    for (std::list<piece>* waiting : {&cleared_, &unstaged_})
      waiting->remove_if([](const piece& each) { return each.of->failure.has_value(); });
  }

 private:
  struct piece {
    std::shared_ptr<outgoing> of;
    std::size_t offset;  // in the message
    extent place;        // in the receiver's pool
    extent staged;
  };

  void start(const piece& next) {
    outgoing& message = *next.of;
    ++message.users;
    message.started += next.place.bytes;
    if (message.started == message.bytes) unstarted_.erase(message.number);
  }

  /// Starts the first of `waiting`. Returns whether the CPU makes the copy.
  bool start_copy(std::list<piece>& waiting, memory_ref to, std::vector<copy_job>& jobs) {
    const piece& next = waiting.front();
    start(next);
    jobs.push_back({to, next.of->memory + next.offset, next.place.bytes});
    copying_.splice(copying_.end(), waiting, waiting.begin());
    return to.on_host && next.of->memory.on_host;
  }

  void send_landed(const piece& done) {
    routes_.send(done.of->peer, {.what = kind::landed, .number = done.of->number, .place = done.place.offset});
  }

  void record_put(piece&& posted) {
    send_landed(posted);
    putting_.emplace_hint(putting_.end(), last_cookie_, std::move(posted));
  }

  transport& routes_;
  extent_allocator staging_;
  std::vector<std::size_t> credit_;  // by peer
  std::uint64_t last_number_ = 0;
  std::uint64_t last_cookie_ = 0;
  platform::ordered_map<std::uint64_t, std::shared_ptr<outgoing>>
      unstarted_;  // by number: those with a piece that has not started

  std::list<piece> cleared_;
  std::list<piece> unstaged_;  // cleared too, and bound for the network by way of the staging memory
  std::list<piece> copying_;
  platform::ordered_map<std::uint64_t, piece> putting_;  // by cookie
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

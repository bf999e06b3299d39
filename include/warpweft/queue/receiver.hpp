// A queue's incoming messages: it decides whose data may come into the pool, and copies it out again.
//
// A message is *wanted* once it has been received and the stream has reached that call. Its pieces then pass through
// the pool. A message that is *buffered* may come earlier, because the budget has room for all of it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <list>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include <warpweft/queue/transport.hpp>
#include <warpweft/queue/unprobed_list.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

struct incoming : transfer {
  struct piece {
    std::size_t offset;              // in the message
    extent place;                    // in the pool
    bool is_in_window;               // it counts towards its source's `in_flight`
    std::shared_ptr<incoming> of{};  // once it is due to be copied out
  };

  std::uint64_t arrival = 0;
  bool is_eager = false;
  bool is_ready = false;  // at its source
  bool is_probed = false;
  bool is_received = false;
  bool is_wanted = false;
  bool is_buffered = false;
  std::vector<std::byte> eager_data;
  std::size_t cleared = 0;  // bytes
  std::list<piece> awaited;
  std::list<piece> landed;  // until it is wanted
};

/// Callers hold the queue's mutex.
class receiver {
 public:
  receiver(transport& routes, const budget& limits)
      : routes_(routes), limits_(limits), pool_({0, limits.pool}), sources_(static_cast<std::size_t>(routes.size())) {}

  /// Takes any message about an incoming one. False if it makes no sense.
  bool handle(control_message& arrived) {
    const header& head = arrived.head;
    if (head.what != kind::ready && head.what != kind::landed) return add(arrived);
    const auto found = messages_.find(id_of(head.source, head.number));
    if (found == messages_.end()) return false;
    if (head.what == kind::landed) return record_landing(found->second, head.place);
    if (found->second->is_ready) return false;
    record_ready(found->second);
    return true;
  }

  [[nodiscard]] bool has_unprobed() const { return !unprobed_.empty(); }

  std::optional<envelope> probe(std::optional<int> source, std::optional<std::uint64_t> tag) {
    const std::optional<envelope> found = unprobed_.take(source, tag);
    if (found) messages_.at(found->id)->is_probed = true;
    return found;
  }

  /// Marks the message as received, and `want` must follow. Null unless the envelope is that of a probed message which
  /// has not been received.
  std::shared_ptr<incoming> claim(const envelope& which, memory_ref to) {
    const auto found = messages_.find(which.id);
    if (found == messages_.end()) return nullptr;
    std::shared_ptr<incoming> message = found->second;
    if (!message->is_probed || message->is_received || message->peer != which.source || message->tag != which.tag ||
        message->bytes != which.bytes) {
      return nullptr;
    }
    message->is_received = true;
    message->memory = to;
    if (message->failure) {
      messages_.erase(found);
    } else {
      ++receiving_;
    }
    return message;
  }

  void want(const std::shared_ptr<incoming>& message) {
    message->is_wanted = true;
    candidates_.erase(message->arrival);
    ++deliveries_;
    if (!message->is_eager) {
      while (!message->landed.empty()) deliver(message, message->landed, message->landed.begin());
      if (message->is_ready) schedule(message);
    } else if (message->memory.on_host) {
      if (message->bytes != 0) std::memcpy(message->memory.data, message->eager_data.data(), message->bytes);
      ++message->users;
      end_piece(*message, message->bytes);
    } else {
      deliverable_.push_back({0, {0, message->bytes}, false, message});
    }
  }

  /// Tells sources where their next pieces go, one piece for each in turn.
  void clear_pieces() {
    choose_buffered();
    while (!turns_.empty() && !pool_.is_full()) {
      const int peer = turns_.front();
      source_state& from = source_of(peer);
      incoming* next = from.in_flight < pacing_for(peer).window ? from.next_to_clear() : nullptr;
      if (next == nullptr) {
        from.has_turn = false;
        turns_.pop_front();
        continue;
      }
      const extent place = pool_.take_up_to(next_piece_of(*next));
      next->awaited.push_back({next->cleared, place, true});
      next->cleared += place.bytes;
      from.in_flight += place.bytes;
      routes_.send(peer,
                   {.what = kind::clear_to_send, .number = next->number, .bytes = place.bytes, .place = place.offset});
      turns_.splice(turns_.end(), turns_, turns_.begin());
    }
  }

  /// Adds copies to `jobs`: only one if the CPU makes it, so that its place is soon filled again. `copies_ended` must
  /// follow.
  void start_pieces(std::vector<copy_job>& jobs) {
    while (!deliverable_.empty()) {
      const incoming::piece& next = deliverable_.front();
      incoming& message = *next.of;
      const memory_ref from = message.is_eager ? memory_ref{message.eager_data.data()}
                                               : routes_.pool_of(routes_.rank()) + next.place.offset;
      ++message.users;
      jobs.push_back({message.memory + next.offset, from, next.place.bytes});
      copying_.splice(copying_.end(), deliverable_, deliverable_.begin());
      if (from.on_host && message.memory.on_host) return;
    }
  }

  void copies_ended() {
    for (; !copying_.empty(); copying_.pop_front()) {
      incoming::piece& done = copying_.front();
      if (!done.of->is_eager) free_piece(*done.of, done);
      end_piece(*done.of, done.place.bytes);
      ++deliveries_;
    }
  }

  /// Whether a receive has yet to end.
  [[nodiscard]] bool is_busy() const { return receiving_ != 0; }
  /// Whether `clear_pieces` should be called again in a while, even if nothing arrives.
  [[nodiscard]] bool needs_polling() const { return may_buffer_more_ && !candidates_.empty(); }

  /// Fails the messages that `peer` has not sent whole. It sends no more.
  [[gnu::cold]] void fail_unsent(int peer, const error& why) {
    fail_if(why, [&](const incoming& each) {
      return each.peer == peer && !each.is_eager && (each.cleared != each.bytes || !each.awaited.empty());
    });
  }

  /// Data may still land in the pool, which is therefore never used again.
  [[gnu::cold]] void fail_all(const error& why) {
    fail_if(why, [](const incoming& /*each*/) { return true; });
    messages_.clear();
    unprobed_ = {};
  }

 private:
  struct source_state {
    std::list<std::shared_ptr<incoming>> wanted;  // both may hold messages that have nothing left to clear
    std::list<std::shared_ptr<incoming>> buffered;
    std::size_t in_flight = 0;  // bytes that have been cleared, and have neither been copied out nor come to rest
    std::size_t credit_owed = 0;
    bool has_turn = false;

    incoming* next_to_clear() {
      for (auto* list : {&wanted, &buffered}) {
        while (!list->empty() && list->front()->cleared == list->front()->bytes) list->pop_front();
        if (!list->empty()) return list->front().get();
      }
      return nullptr;
    }
  };

  struct pacing {
    std::size_t window;  // the most that one source has in flight
    std::size_t piece;
  };

  /// CPUs that pass data through shared memory want it to stay in the cache. A GPU's runtime wants few, long copies.
  /// No source may take the whole pool.
  [[nodiscard]] pacing pacing_for(int peer) const {
    const memory_ref pool = routes_.pool_of(peer);
    const pacing best = pool.data == nullptr ? pacing{4 << 20, 1 << 20}
                        : pool.on_host       ? pacing{2 << 20, 256 << 10}
                                             : pacing{4 * longest_piece, longest_piece};
    return {std::min(best.window, limits_.pool / 2), std::min(best.piece, padded(limits_.pool / 4))};
  }

  /// A message that is alone gets shorter pieces, so that its two ends work at the same time.
  [[nodiscard]] std::size_t next_piece_of(const incoming& message) const {
    const std::size_t longest = pacing_for(message.peer).piece;
    const std::size_t alone = std::max<std::size_t>(padded(message.bytes / 8), 256 << 10);
    return std::min({message.bytes - message.cleared, longest, messages_.size() == 1 ? alone : longest});
  }

  source_state& source_of(int peer) { return sources_[static_cast<std::size_t>(peer)]; }

  /// The random part keeps another queue's envelopes from matching.
  [[nodiscard]] std::uint64_t id_of(int peer, std::uint64_t number) const {
    return first_id_ + number * sources_.size() + static_cast<std::uint64_t>(peer);
  }

  bool add(control_message& arrived) {
    const header& head = arrived.head;
    auto message = std::make_shared<incoming>();
    message->peer = head.source;
    message->number = head.number;
    message->tag = head.tag;
    message->bytes = head.bytes;
    message->arrival = ++last_arrival_;
    message->is_eager = head.what == kind::eager;
    message->eager_data = std::move(arrived.data);
    const bool has_size = message->is_eager ? message->eager_data.size() == head.bytes : head.bytes != 0;
    const std::uint64_t id = id_of(head.source, head.number);
    if (!has_size || !messages_.emplace(id, message).second) return false;
    unprobed_.add({head.source, head.tag, head.bytes, id});
    if (head.what == kind::announce_ready) record_ready(message);
    return true;
  }

  void record_ready(const std::shared_ptr<incoming>& message) {
    message->is_ready = true;
    if (message->is_wanted) return schedule(message);
    if (message->bytes > limits_.buffered) return;
    if (candidates_.empty()) last_search_ = last_delivery_ = steady_clock::now();
    candidates_.emplace_hint(candidates_.end(), message->arrival, message);
    may_buffer_more_ = true;
  }

  bool record_landing(const std::shared_ptr<incoming>& message, std::size_t place) {
    const auto piece =
        std::ranges::find_if(message->awaited, [&](const auto& each) { return each.place.offset == place; });
    if (piece == message->awaited.end()) return false;
    if (message->is_wanted) {
      deliver(message, message->awaited, piece);
    } else {
      leave_window(*message, *piece);
      message->landed.splice(message->landed.end(), message->awaited, piece);
    }
    return true;
  }

  void deliver(const std::shared_ptr<incoming>& message, std::list<incoming::piece>& from,
               std::list<incoming::piece>::iterator piece) {
    piece->of = message;
    deliverable_.splice(deliverable_.end(), from, piece);
  }

  void schedule(const std::shared_ptr<incoming>& message) {
    if (message->cleared == message->bytes) return;
    source_state& from = source_of(message->peer);
    (message->is_wanted ? from.wanted : from.buffered).push_back(message);
    give_turn(message->peer);
  }

  void give_turn(int peer) {
    if (!std::exchange(source_of(peer).has_turn, true)) turns_.push_back(peer);
  }

  /// While the application keeps receiving, only a little is fetched ahead of it, which stays in the cache. Once it
  /// pauses, or has let messages wait for long, all that fit are buffered, so that their senders can go on.
  void choose_buffered() {
    using namespace std::chrono_literals;
    while (!candidates_.empty()) {
      const std::size_t ahead = std::min(pacing_for(candidates_.begin()->second->peer).window, limits_.buffered);
      if (!try_buffer(candidates_.begin()->second, ahead)) break;
      candidates_.erase(candidates_.begin());
    }
    if (!needs_polling()) return;
    const steady_clock::time_point now = steady_clock::now();
    if (std::exchange(deliveries_, 0) != 0) last_delivery_ = now;
    if (now - last_search_ < (now - last_delivery_ < 2ms ? 100ms : 1ms)) return;
    std::erase_if(candidates_, [&](const auto& each) { return try_buffer(each.second, limits_.buffered); });
    last_search_ = now;
    may_buffer_more_ = false;
  }

  bool try_buffer(const std::shared_ptr<incoming>& message, std::size_t limit) {
    if (buffered_ + padded(message->bytes) > limit) return false;
    buffered_ += padded(message->bytes);
    message->is_buffered = true;
    schedule(message);
    return true;
  }

  void leave_window(const incoming& message, incoming::piece& piece) {
    if (!std::exchange(piece.is_in_window, false)) return;
    source_of(message.peer).in_flight -= piece.place.bytes;
    give_turn(message.peer);
  }

  void free_piece(const incoming& message, incoming::piece& piece) {
    leave_window(message, piece);
    pool_.give_back(piece.place);
  }

  void free_budget(incoming& message) {
    if (!std::exchange(message.is_buffered, false)) return;
    buffered_ -= padded(message.bytes);
    may_buffer_more_ = true;
  }

  /// The caller has a share of `message`.
  void end_piece(incoming& message, std::size_t bytes) {
    if (!message.failure && message.moved + bytes == message.bytes) {
      free_budget(message);
      if (message.is_eager) return_credit(message);
      messages_.erase(id_of(message.peer, message.number));
      --receiving_;
    }
    message.piece_ended(bytes);
  }

  void return_credit(incoming& message) {
    message.eager_data = std::vector<std::byte>();
    std::size_t& owed = source_of(message.peer).credit_owed;
    owed += credit_for(message.bytes);
    if (owed > limits_.credit / 4) routes_.send(message.peer, {.what = kind::credit, .bytes = std::exchange(owed, 0)});
  }

  template <class Predicate>
  void fail_if(const error& why, const Predicate& fails) {
    for (auto each = messages_.begin(); each != messages_.end();) {
      incoming& message = *each->second;
      if (message.failure || !fails(message)) {
        ++each;
        continue;
      }
      message.fail(why);
      message.cleared = message.bytes;
      candidates_.erase(message.arrival);
      free_budget(message);
      for (auto* pieces : {&message.awaited, &message.landed}) {
        for (; !pieces->empty(); pieces->pop_front()) free_piece(message, pieces->front());
      }
      receiving_ -= message.is_received ? 1 : 0;
      each = message.is_received ? messages_.erase(each) : std::next(each);
    }
    deliverable_.remove_if([&](incoming::piece& each) {
      if (each.of->failure && !each.of->is_eager) free_piece(*each.of, each);
      return each.of->failure.has_value();
    });
  }

  transport& routes_;
  budget limits_;
  extent_allocator pool_;
  std::vector<source_state> sources_;
  std::list<int> turns_;  // the sources that may have a piece to clear

  std::uint64_t first_id_ = random_word();
  std::uint64_t last_arrival_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<incoming>> messages_;  // by id, until their receives end
  unprobed_list unprobed_;
  std::size_t receiving_ = 0;
  std::list<incoming::piece> deliverable_;
  std::list<incoming::piece> copying_;

  platform::ordered_map<std::uint64_t, std::shared_ptr<incoming>>
      candidates_;                // by arrival: ready, and neither wanted nor buffered
  std::size_t buffered_ = 0;      // bytes
  bool may_buffer_more_ = false;  // the candidates or the budget have changed since the last search
  std::uint64_t deliveries_ = 0;  // since `last_delivery_` was set
  steady_clock::time_point last_delivery_;
  steady_clock::time_point last_search_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

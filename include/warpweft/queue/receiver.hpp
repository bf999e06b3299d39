// A queue's incoming messages: it decides whose data may come into the pool, and copies it to the caller.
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

#include <warpweft/queue/credit.hpp>
#include <warpweft/queue/incoming.hpp>
#include <warpweft/queue/piece_copier.hpp>
#include <warpweft/queue/piece_plan.hpp>
#include <warpweft/queue/unprobed_list.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// Callers hold the queue's mutex.
class receiver {
 public:
  receiver(const world_core& world, transport& routes, const budget& limits, copy_worker& worker)
      : world_(world),
        routes_(routes),
        most_unprobed_(limits.unprobed),
        pool_({0, limits.pool}),
        credit_(routes, limits),
        buffering_(limits.buffered),
        copier_(worker),
        sources_(static_cast<std::size_t>(routes.size())) {}

  /// Takes any message about an incoming one. False if it makes no sense.
  bool handle(control_message& arrived) {
    const header& head = arrived.head;
    if (head.what != kind::ready && head.what != kind::landed) return add(arrived);
    const auto found = messages_.find(id_of(head.source, head.number));
    if (found == messages_.end()) return is_refusing_;
    if (head.what == kind::landed) return record_landing(found->second, head.place);
    if (found->second->is_ready) return false;
    record_ready(found->second);
    return true;
  }

  [[nodiscard]] bool has_unprobed() const { return unprobed_.size() != 0; }

  /// If none matches, the one that does may be waiting for credit behind others, so that is lent whatever the budget.
  std::optional<envelope> probe(std::optional<int> source, std::optional<std::uint64_t> tag) {
    const std::optional<envelope> found = unprobed_.take(source, tag);
    if (found) messages_.at(found->id)->is_probed = true;
    if (!found || unprobed_.size() < most_unprobed_) credit_.lend_envelopes(found ? std::nullopt : source);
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
    message->follows_exit = exit_has_begun_;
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
    buffering_.withdraw(*message);
    buffering_.record_delivery();
    if (!message->is_eager) {
      while (!message->landed.empty()) deliver(message, message->landed, message->landed.begin());
      if (message->is_ready) schedule(message);
    } else if (message->memory.on_host) {
      if (message->bytes != 0) std::memcpy(message->memory.data, message->eager_data.data(), message->bytes);
      ++message->users;
      end_piece(*message, message->bytes);
    } else {
      deliverable_.push_back({0, {0, message->bytes}, false, false, message});
    }
  }

  /// Tells sources where their next pieces go, one piece for each in turn.
  void clear_pieces() {
    buffering_.choose(
        receiving_ != 0, [this](int peer) { return pacing_for(routes_, peer).window; },
        [this](const std::shared_ptr<incoming>& message) { schedule(message); });
    while (!turns_.empty() && !pool_.is_full()) {
      const int peer = turns_.front();
      source_state& from = source_of(peer);
      const std::shared_ptr<incoming> next = from.next_to_clear();
      if (!next || !clear_piece(next, from)) {
        from.has_turn = false;
        turns_.pop_front();
        continue;
      }
      turns_.splice(turns_.end(), turns_, turns_.begin());
    }
  }

  void start_pieces() {
    while (!deliverable_.empty() && copier_.has_room()) {
      const incoming::piece& next = deliverable_.front();
      incoming& message = *next.of;
      const memory_ref from = message.is_eager ? memory_ref{message.eager_data.data()}
                              : next.is_pulled ? message.source.where + next.offset
                                               : routes_.pool_of(routes_.rank()) + next.place.offset;
      ++message.users;
      copier_.start(deliverable_, message.memory + next.offset, from, next.place.bytes);
    }
  }

  [[nodiscard]] piece_copier<incoming::piece>& copier() { return copier_; }
  [[nodiscard]] bool has_copies() const { return copier_.is_busy(); }

  /// Returns whether any had ended.
  bool end_copies() {
    return copier_.end_copies([this](incoming::piece& done, bool was_read) {
      if (!done.of->is_eager) free_piece(*done.of, done);
      done.is_pulled ? end_pull(done, was_read) : end_piece(*done.of, done.place.bytes);
      if (done.of->failure) done.of->drop_unused_source();
      buffering_.record_delivery();
    });
  }

  /// Whether a receive has yet to end.
  [[nodiscard]] bool is_busy() const { return receiving_ != 0 || copier_.is_busy(); }
  /// Whether `clear_pieces` should be called again in a while, even if nothing arrives.
  [[nodiscard]] bool needs_polling() const { return buffering_.needs_polling(); }

  void begin_exit() { exit_has_begun_ = true; }

  /// Whether a receive from before `begin_exit` has yet to end.
  [[nodiscard, gnu::cold]] bool holds_up_exit() const {
    bool any = false;
    const auto check = [&](const incoming& each) { any = any || (each.is_received && !each.follows_exit); };
    for (const auto& [id, each] : messages_) check(*each);
    copier_.for_each([&](const incoming::piece& each) { check(*each.of); });
    return any;
  }

  /// No message will be received that has not been already. The senders of those that would wait for that are told.
  [[gnu::cold]] void refuse_the_rest() {
    is_refusing_ = true;
    unprobed_ = {};
    credit_.lend_envelopes();
    std::erase_if(messages_, [this](const auto& each) {
      const incoming& message = *each.second;
      if (message.is_received || message.is_buffered) return false;
      buffering_.withdraw(message);
      if (!message.is_eager && !message.is_pushed)
        routes_.send(message.peer, {.what = kind::refuse, .number = message.number});
      return true;
    });
  }

  /// Fails the messages that `peer` has not sent whole. It sends no more.
  [[gnu::cold]] void fail_unsent(int peer, const error& why) {
    fail_if(why, [&](const incoming& each) { return each.peer == peer && each.needs_sender(); });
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
    bool has_turn = false;
    steady_clock::time_point last_report;  // of a pull's progress

    std::shared_ptr<incoming> next_to_clear() {
      for (auto* list : {&wanted, &buffered}) {
        while (!list->empty() && list->front()->uncleared().bytes == 0) list->pop_front();
        if (!list->empty()) return list->front();
      }
      return nullptr;
    }
  };

  /// False if its source has enough in flight.
  bool clear_piece(const std::shared_ptr<incoming>& message, source_state& from) {
    const auto [bytes, pulls] =
        plan_piece(routes_, *message, {from.in_flight, pool_.share_for(from.in_flight), !deliverable_.empty()});
    if (bytes == 0) return false;
    const extent rest = message->uncleared();
    const extent place = pulls ? extent{0, bytes} : pool_.take_up_to(bytes);
    if (pulls) {
      ++message->pulls;
      deliverable_.push_back({rest.offset, place, true, true, message});
    } else {
      message->awaited.push_back({rest.offset, place, true});
      routes_.send(message->peer, {.what = kind::clear_to_send,
                                   .number = message->number,
                                   .bytes = place.bytes,
                                   .place = place.offset,
                                   .address = rest.offset});
    }
    message->senders_turn = pulls;
    message->record_clearance(place.bytes);
    from.in_flight += place.bytes;
    return true;
  }

  source_state& source_of(int peer) { return sources_[static_cast<std::size_t>(peer)]; }

  /// The random part keeps another queue's envelopes from matching.
  [[nodiscard]] std::uint64_t id_of(int peer, std::uint64_t number) const {
    return first_id_ + number * sources_.size() + static_cast<std::uint64_t>(peer);
  }

  bool add(control_message& arrived) {
    const header& head = arrived.head;
    if (!credit_.envelope_arrived(head.source)) return false;
    if (unprobed_.size() < most_unprobed_) credit_.lend_envelopes();
    if (is_refusing_) {
      if (head.what != kind::eager && head.what != kind::pushed)
        routes_.send(head.source, {.what = kind::refuse, .number = head.number});
      return true;
    }
    auto message = std::make_shared<incoming>();
    message->peer = head.source;
    message->number = head.number;
    message->tag = head.tag;
    message->bytes = head.bytes;
    message->arrival = ++last_arrival_;
    message->is_eager = head.what == kind::eager;
    message->eager_data = std::move(arrived.data);
    if (head.what == kind::pushed) {
      if (!record_push(*message)) return false;
    } else if (!message->is_eager && routes_.shares_memory(head.source)) {
      message->source = pull_source::of(head, routes_.process_of(head.source), world_);
    }
    const bool has_size = message->is_eager ? message->eager_data.size() == head.bytes : head.bytes != 0;
    const std::uint64_t id = id_of(head.source, head.number);
    if (!has_size || !messages_.emplace(id, message).second) return false;
    unprobed_.add({head.source, head.tag, head.bytes, id});
    if (head.what == kind::announce_ready) record_ready(message);
    return true;
  }

  /// False if its source had no room for it.
  bool record_push(incoming& message) {
    const extent place = credit_.push_arrived(message.peer, message.bytes);
    message.is_pushed = message.is_ready = true;
    message.cleared = message.bytes;
    message.landed.push_back({0, place, false});
    return place.bytes != 0;
  }

  void record_ready(const std::shared_ptr<incoming>& message) {
    message->is_ready = true;
    message->is_wanted ? schedule(message) : buffering_.add(message);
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
    if (message->uncleared().bytes == 0) return;
    message->may_pull = message->is_wanted && message->cleared == 0 && message->source.reaches(message->memory);
    if (!message->may_pull && message->pulls == 0) message->source = {};
    source_state& from = source_of(message->peer);
    (message->is_wanted ? from.wanted : from.buffered).push_back(message);
    give_turn(message->peer);
  }

  void give_turn(int peer) {
    if (!std::exchange(source_of(peer).has_turn, true)) turns_.push_back(peer);
  }

  void leave_window(const incoming& message, incoming::piece& piece) {
    if (!std::exchange(piece.is_in_window, false)) return;
    source_of(message.peer).in_flight -= piece.place.bytes;
    give_turn(message.peer);
  }

  void free_piece(const incoming& message, incoming::piece& piece) {
    leave_window(message, piece);
    if (message.is_pushed) return credit_.push_received(message.peer, piece.place);
    if (!piece.is_pulled) pool_.give_back(piece.place);
  }

  /// The kernel cannot read all memory, such as some that a GPU's driver has pinned. So a bad piece, and the rest, go
  /// through the pool. A sender whose send has failed never answers that, and its reason follows.
  void end_pull(const incoming::piece& done, bool was_read) {
    incoming& message = *done.of;
    const std::size_t bytes = was_read && !routes_.has_withdrawn(message.peer) ? done.place.bytes : 0;
    --message.pulls;
    message.pulled_bytes += bytes;
    end_piece(message, bytes);
    if (message.failure) return;
    if (bytes != 0) return report_progress(message);
    message.spoilt.push_back({done.offset, done.place.bytes});
    schedule(done.of);
  }

  void report_progress(const incoming& message) {
    if (message.moved == message.bytes) return;
    const steady_clock::time_point now = steady_clock::now();
    steady_clock::time_point& last = source_of(message.peer).last_report;
    if (now - last < std::chrono::milliseconds(10)) return;
    last = now;
    routes_.send(message.peer, {.what = kind::pulling, .number = message.number, .bytes = message.moved});
  }

  /// The caller has a share of `message`.
  void end_piece(incoming& message, std::size_t bytes) {
    if (!message.failure && message.moved + bytes == message.bytes) {
      buffering_.free_budget(message);
      if (message.is_eager) credit_.eager_received(message.peer, message.bytes);
      if (message.pulled_bytes != 0) routes_.send(message.peer, {.what = kind::pulled, .number = message.number});
      message.eager_data = std::vector<std::byte>();
      message.source = {};
      messages_.erase(id_of(message.peer, message.number));
      --receiving_;
    }
    message.piece_ended(bytes);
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
      message.drop_unused_source();
      message.cleared = message.bytes;
      message.spoilt.clear();
      buffering_.withdraw(message);
      buffering_.free_budget(message);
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

  const world_core& world_;
  transport& routes_;
  std::size_t most_unprobed_;
  extent_allocator pool_;
  credit_lender credit_;
  buffering_policy buffering_;
  piece_copier<incoming::piece> copier_;
  std::vector<source_state> sources_;
  std::list<int> turns_;  // the sources that may have a piece to clear

  std::uint64_t first_id_ = random_word();
  std::uint64_t last_arrival_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<incoming>> messages_;  // by id, until their receives end
  unprobed_list unprobed_;
  std::size_t receiving_ = 0;
  std::list<incoming::piece> deliverable_;
  bool is_refusing_ = false;
  bool exit_has_begun_ = false;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

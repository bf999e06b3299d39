// An incoming message, and the choice of those that may come before they have been received.
//
// A message is *wanted* once it has been received and the stream has reached that call. Its pieces then pass through
// the pool, unless it is *pulled*. A message that is *buffered* may come earlier, because the budget has room for all
// of it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include <warpweft/queue/pool.hpp>
#include <warpweft/queue/pull.hpp>
#include <warpweft/util/ordered_map.hpp>
#include <warpweft/util/system.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

struct incoming : transfer {
  struct piece {
    std::size_t offset;              // in the message
    extent place;                    // in the pool
    bool is_in_window;               // it counts towards its source's `in_flight`
    bool is_pulled = false;          // and so has no place
    std::shared_ptr<incoming> of{};  // once it is due to be copied out
  };

  std::uint64_t arrival = 0;
  bool is_eager = false;
  bool is_pushed = false;
  bool is_ready = false;  // at its source
  bool is_probed = false;
  bool is_received = false;
  bool follows_exit = false;  // it was received after the process had called `exit`
  bool is_wanted = false;
  bool is_buffered = false;
  bool may_pull = false;
  bool senders_turn = true;  // for the next piece, if the two ends share the copying
  int pulls = 0;             // pieces that have been cleared for one, and have not ended
  std::size_t pulled_bytes = 0;
  pull_source source;
  std::vector<std::byte> eager_data;
  std::size_t cleared = 0;     // bytes
  std::vector<extent> spoilt;  // parts of the message whose pulls failed, and that must be cleared again
  std::list<piece> awaited;
  std::list<piece> landed;  // until it is wanted

  /// The part from which the next piece comes. It is empty once all has been cleared.
  [[nodiscard]] extent uncleared() const { return spoilt.empty() ? extent{cleared, bytes - cleared} : spoilt.back(); }

  void record_clearance(std::size_t length) {
    if (spoilt.empty()) return (void)(cleared += length);
    spoilt.back() = {spoilt.back().offset + length, spoilt.back().bytes - length};
    if (spoilt.back().bytes == 0) spoilt.pop_back();
  }

  /// Whether it cannot end unless its sender stays.
  [[nodiscard]] bool needs_sender() const {
    return !is_eager && (pulls != 0 || pulled_bytes != 0 || uncleared().bytes != 0 || !awaited.empty());
  }

  /// It has failed, and its request may live on.
  void drop_unused_source() {
    if (users == 0) source = {};
  }
};

/// While the application keeps receiving, only a little is fetched ahead of it, which stays in the cache, and nothing
/// that it could pull. Once it pauses, or has let messages wait for long, all that fit are buffered, so that their
/// senders can go on.
class buffering_policy {
 public:
  explicit buffering_policy(std::size_t most_bytes) : most_bytes_(most_bytes) {}

  /// The message is ready at its source, and is not wanted.
  void add(const std::shared_ptr<incoming>& message) {
    if (message->bytes > most_bytes_) return;
    if (!has_candidates()) last_search_ = last_delivery_ = steady_clock::now();
    candidate_map& into = message->source.where.data != nullptr ? pullable_ : candidates_;
    into.emplace_hint(into.end(), message->arrival, message);
    may_buffer_more_ = true;
  }

  void withdraw(const incoming& message) {
    if (candidates_.erase(message.arrival) == 0) pullable_.erase(message.arrival);
  }
  void record_delivery() { has_delivered_ = true; }

  /// The message has been delivered, or has failed.
  void free_budget(incoming& message) {
    if (!std::exchange(message.is_buffered, false)) return;
    buffered_ -= padded(message.bytes);
    may_buffer_more_ = true;
  }

  /// Whether `choose` should be called again in a while, even if nothing arrives.
  [[nodiscard]] bool needs_polling() const { return may_buffer_more_ && has_candidates(); }

  /// Gives `fetch` the messages that are buffered from now on. `ahead` says how much is a little, for a source.
  template <class Ahead, class Fetch>
  void choose(bool is_receiving, const Ahead& ahead, const Fetch& fetch) {
    using namespace std::chrono_literals;
    const auto try_buffer = [&](const std::shared_ptr<incoming>& message, std::size_t limit) {
      if (buffered_ + padded(message->bytes) > std::min(limit, most_bytes_)) return false;
      buffered_ += padded(message->bytes);
      message->is_buffered = true;
      fetch(message);
      return true;
    };
    while (!candidates_.empty() && try_buffer(candidates_.begin()->second, ahead(candidates_.begin()->second->peer)))
      candidates_.erase(candidates_.begin());
    if (!needs_polling()) return;
    const steady_clock::time_point now = steady_clock::now();
    if (std::exchange(has_delivered_, false)) last_delivery_ = now;
    const duration pause = is_receiving ? duration(2ms) : 200us;
    if (now - last_search_ < (now - last_delivery_ < pause ? 100ms : pause)) return;
    for (candidate_map* all : {&candidates_, &pullable_})
      std::erase_if(*all, [&](const auto& each) { return try_buffer(each.second, most_bytes_); });
    last_search_ = now;
    may_buffer_more_ = false;
  }

 private:
  using candidate_map = ordered_map<std::uint64_t, std::shared_ptr<incoming>>;  // by arrival

  [[nodiscard]] bool has_candidates() const { return !candidates_.empty() || !pullable_.empty(); }

  std::size_t most_bytes_;
  std::size_t buffered_ = 0;  // bytes
  candidate_map candidates_;
  candidate_map pullable_;
  bool may_buffer_more_ = false;  // the candidates or the budget have changed since the last search
  bool has_delivered_ = false;    // since `last_delivery_` was set
  steady_clock::time_point last_delivery_;
  steady_clock::time_point last_search_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

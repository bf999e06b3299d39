// A channel's operations that still use local memory, oldest first. The ring's `finished` never passes the oldest.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <warpweft/proxy/rail_context.hpp>
#include <warpweft/proxy/ring_reader.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// One piece of a descriptor. Its buffer has room for a `put_value`.
struct alignas(64) in_flight_op : work_request {
  std::uint64_t position = 0;  // of the descriptor
  std::uint64_t bytes = 0;
  std::byte* reply_to = nullptr;  // where a request's reply goes; null if the peer writes the data
  bool to_device = false;         // a read that needs the flush, or a request whose reply needs the copier
  bool done = false;
  bool lost = false;  // it was posted to an endpoint that has been closed

  /// What else it waits for, or 0. For a read that is the flush's ticket, for a download the copier's, and for a
  /// retained write its link's mark. A piece on another rail is never `done`, and waits for `handoff_finished` to reach
  /// this.
  std::uint64_t ticket = 0;
  const std::uint64_t* handoff_finished = nullptr;

  // With `strategy::retains`, these let another rail repeat a write or a read.
  descriptor item{};
  std::uint64_t skip = 0;  // where the piece starts in `item`
};

class in_flight_queue {
 public:
  static constexpr std::size_t capacity = wire::max_requests;
  static constexpr std::size_t buffer_bytes = buffer_arena::footprint(capacity * sizeof(std::uint64_t));

  explicit in_flight_queue(rail_context& context) : context_(&context) {
    std::byte* words = context.buffers.allocate(buffer_bytes);
    for (std::size_t i = 0; i < capacity; ++i) entries_[i].buffer = words + i * sizeof(std::uint64_t);
  }

  [[nodiscard]] bool is_full() const { return end_ - begin_ == capacity; }

  /// Like `prepare`, but null if the queue is full.
  in_flight_op* next(purpose what, link& on, std::uint64_t position) {
    return is_full() ? nullptr : &prepare(what, on, position);
  }

  /// Prepares the entry that `commit` will add.
  in_flight_op& prepare(purpose what, link& on, std::uint64_t position) {
    in_flight_op& entry = entries_[end_ % capacity];
    entry.what = what;
    entry.on = &on;
    entry.position = position;
    entry.done = entry.lost = false;
    entry.ticket = 0;
    return entry;
  }
  /// The cookie by which a request names that entry, and which its reply returns.
  [[nodiscard]] std::uint64_t next_cookie() const { return end_ % capacity; }
  void commit() { ++end_; }

  [[nodiscard]] bool expects_reply(const link& from, std::uint64_t cookie, std::uint64_t bytes, bool copied) const {
    if (cookie >= capacity || (cookie - begin_) % capacity >= end_ - begin_) return false;
    const in_flight_op& entry = entries_[cookie];
    return entry.what == purpose::request && !entry.done && entry.on == &from && entry.to_device == copied &&
           bytes == (entry.reply_to == nullptr ? 0 : entry.bytes);
  }

  [[nodiscard]] std::byte* place_of_reply(std::uint64_t cookie) const { return entries_[cookie].reply_to; }

  void take_reply(std::uint64_t cookie, const std::byte* data, std::uint64_t bytes) {
    in_flight_op& entry = entries_[cookie];
    if (bytes != 0) std::memcpy(entry.reply_to, data, bytes);
    entry.done = true;
  }

  /// Drops the entries that have ended, and returns the oldest that has not, or null.
  const in_flight_op* oldest() {
    std::uint64_t first = begin_;
    while (first != end_ && has_ended(entries_[first % capacity])) ++first;
    begin_ = first;
    return first == end_ ? nullptr : &entries_[first % capacity];
  }

  /// Calls `visit` for each entry, oldest first, until it returns false. Returns whether it never did.
  template <class Visit>
  bool all_of(const Visit& visit) {
    for (std::uint64_t index = begin_; index != end_; ++index) {
      if (!visit(entries_[index % capacity])) return false;
    }
    return true;
  }

  template <class Visit>
  void for_each_unended(const Visit& visit) const {
    for (std::uint64_t index = begin_; index != end_; ++index) {
      if (!has_ended(entries_[index % capacity])) visit(entries_[index % capacity]);
    }
  }

  /// Makes room if any entry has ended. In a full queue the oldest's place is also the next, so an entry that has not
  /// ended can become the newest without moving. Entries are then no longer in the order of their positions.
  void pass_stalled() {
    for (std::size_t passed = 0; passed != capacity && is_full(); ++passed) {
      if (!has_ended(entries_[begin_++ % capacity])) ++end_;
    }
  }

  /// The endpoint has been closed, and `next` takes over. Marks the writes and reads that may not have happened.
  [[gnu::cold]] void move_to(rail_context& next) {
    all_of([&](in_flight_op& entry) {
      if (entry.what != purpose::write && entry.what != purpose::read) return true;
      entry.lost = entry.what == purpose::write || !has_ended(entry);
      entry.done = entry.what == purpose::write || !entry.lost;  // a write may turn out to have landed
      if (entry.what == purpose::read) entry.ticket = 0;
      return true;
    });
    context_ = &next;
  }

 private:
  [[nodiscard]] bool has_ended(const in_flight_op& entry) const {
    if (entry.done && entry.ticket == 0) [[likely]]
      return true;
    if (entry.what == purpose::write) return entry.done && entry.on->out.has_landed(entry.ticket);
    if (entry.what == purpose::rail_part) return reached(observe(*entry.handoff_finished), entry.ticket);
    if (entry.what == purpose::download) return context_->copies.has_copied(entry.ticket);
    return entry.done && context_->has_flushed(entry.ticket);
  }

  rail_context* context_;
  std::uint64_t begin_ = 0;
  std::uint64_t end_ = 0;
  std::array<in_flight_op, capacity> entries_{};
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

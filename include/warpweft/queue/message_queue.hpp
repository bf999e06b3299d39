// The owner of a message queue: tagged messages of any size between the members of a team, at each rank's own pace.
#pragma once

#include <chrono>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <warpweft/host/team.hpp>
#include <warpweft/queue/envelope.hpp>
#include <warpweft/queue/exit_watch.hpp>
#include <warpweft/queue/request.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail::queue {

/// The calls for one team and key form a group of their own, so their order among other calls does not matter.
inline rank_group group_for(const rank_group& team, std::optional<std::uint64_t> key) {
  const std::string name = text("%" PRIu64 " %d %" PRIu64, team.id, key ? 1 : 0, key.value_or(0));
  std::uint64_t hash = 0xcbf29ce484222325U;  // FNV-1a, which is the same under every standard library
  for (const char letter : name) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3U;
  return {std::uint64_t{1} << 60U | low_bits(hash, 59) << 1U, team.members, true};
}

/// (all of the team)
[[gnu::cold]] inline std::shared_ptr<driver> make_driver(const team& members, const queue_options& chosen) {
  if (!members) throw_error(status::invalid_argument, "message_queue: this rank is not in the team");
  const team_parts& parts = *owner_access::inside(members);
  const rank_group callers = group_for(parts.group, chosen.key);
  const host_collective all(*parts.core, callers, "message_queue");
  const std::shared_ptr<void> turn = parts.core->lock_group(all);
  all.together([&] {
    if (chosen.receive_bytes != 0 && chosen.receive_bytes <= max_window_bytes) return;
    throw_error(status::invalid_argument, "receive_bytes is %zu, but must be from 1 to %" PRIu64, chosen.receive_bytes,
                max_window_bytes);
  });
  const std::string name = chosen.key ? text("message_queue %" PRIu64, *chosen.key) : "a message_queue";
  const bool takes_pushes = parts.core->device().memory_is_host() || parts.core->port().puts_plain_memory();
  auto made = std::make_unique<driver>(parts.core, all, rank_group{callers.id + 1, callers.members, true},
                                       budget(chosen.receive_bytes, all.size(), takes_pushes), name);
  std::shared_ptr<driver> shared(made.release(), [](driver* last) {
    if (!last->is_abandoned()) delete last;
  });
  queues_at_exit.get().watch(shared);
  return shared;
}

}  // namespace detail::queue

/// Every call is thread-safe, and ranks are those of the team. Once the world has failed, calls throw that failure.
class message_queue {
 public:
  message_queue() = default;

  /// (all of the team) The queue may outlive the team.
  explicit message_queue(const team& members, const queue_options& chosen = {})
      : driver_(detail::queue::make_driver(members, chosen)) {}

  message_queue(message_queue&&) noexcept = default;
  message_queue& operator=(message_queue&& other) noexcept {
    message_queue old(std::move(other));
    driver_.swap(old.driver_);
    return *this;
  }
  message_queue(const message_queue&) = delete;
  message_queue& operator=(const message_queue&) = delete;

  /// It waits for no call of a peer's, and completed sends still arrive. After `close`, this rank's requests go on.
  /// Without it they are cancelled, and so is any member's `probe` or `finished` that finds no message. Either way,
  /// sends that were waiting for this rank to receive them are cancelled.
  ~message_queue() {
    if (driver_ && !driver_->is_abandoned()) driver_->disown();
  }

  [[nodiscard]] int rank() const { return inside().rank(); }
  [[nodiscard]] int size() const { return inside().size(); }

  /// Returns at once. `data` is host or device memory, and is read after the work that the stream has been given. It
  /// is the caller's again when the request ends, which may need the peer's `receive`.
  request send(stream_view on, int peer, std::uint64_t tag, const void* data, std::size_t bytes) {
    return started(inside().checked().send(on, peer, tag, data, bytes));
  }

  /// The next message's envelope, or none after `timeout`. Each comes once, in the order in which its source sent.
  [[nodiscard]] std::optional<envelope> probe(std::chrono::nanoseconds timeout = {}) {
    return inside().probe(std::nullopt, std::nullopt, timeout);
  }

  /// The same among the messages with that source and tag, whatever others are waiting. `std::nullopt` matches any.
  [[nodiscard]] std::optional<envelope> probe(std::optional<int> source, std::optional<std::uint64_t> tag,
                                              std::chrono::nanoseconds timeout = {}) {
    return inside().probe(source, tag, timeout);
  }

  /// Starts to deliver the message to host or device memory with room for its `bytes`. That is written after the work
  /// that the stream has been given. Later work does not wait for it: use the data once the request has ended.
  request receive(stream_view on, const envelope& which, void* dst) {
    return started(inside().checked().receive(on, which, dst));
  }

  /// This rank sends no more. Its requests go on, and it can still probe and receive.
  void close() { inside().checked().close(); }

  /// Whether every member has closed, and all their messages to this rank have been probed.
  [[nodiscard]] bool finished() const { return inside().finished(); }

  /// On every member, the requests that have not ended and all later calls then throw `status::cancelled`.
  void cancel() { inside().cancel(); }

 private:
  [[nodiscard]] detail::queue::driver& inside() const {
    if (!driver_) detail::throw_error(status::invalid_argument, "this message_queue is empty, or has been moved from");
    return *driver_;
  }

  request started(std::shared_ptr<detail::queue::transfer> begun) {
    driver_->record_activity();
    if (begun) detail::queue::watch_exit();
    return {driver_, std::move(begun)};
  }

  std::shared_ptr<detail::queue::driver> driver_;
};

}  // namespace warpweft::inline WARPWEFT_ABI

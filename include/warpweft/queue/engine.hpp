// One rank's end of a queue: the calls, and the step that advances them. It waits for no peer and no GPU.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/queue/receiver.hpp>
#include <warpweft/queue/sender.hpp>
#include <warpweft/queue/stream_waits.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// Any thread may use it, but only one at a time may `step`.
class engine {
 public:
  /// (all) `name` is for messages.
  [[gnu::cold]] engine(const std::shared_ptr<world_core>& core, const host_collective& all, const rank_group& windows,
                       const budget& limits, std::string name, std::function<void()> world_ends)
      : core_(core),
        name_(std::move(name)),
        routes_(core, all, windows, limits, std::move(world_ends)),
        sender_(routes_, outward_copies_),
        receiver_(*core, routes_, limits, inward_copies_),
        has_closed_(all.size()) {
    all.together([&] {
      if (core->device().memory_is_host()) return;
      for (copy_worker* each : {&outward_copies_, &inward_copies_}) {
        each->start(
            core->device(), [this] { routes_.own_thread().wake(); },
            [this](const char* why) { fail_world(status::system, why); });
      }
    });
  }

  [[nodiscard]] world_core& world() const { return *core_; }
  [[nodiscard]] transport& routes() { return routes_; }

  [[gnu::cold]] void fail_world(status code, const std::string& why) const {
    core_->fail(code, text("%s on rank %d: %s", name_.c_str(), routes_.rank(), why.c_str()));
  }

  /// Returns null if the memory is already free again.
  std::shared_ptr<transfer> send(stream_view on, int peer, std::uint64_t tag, const void* data, std::size_t bytes) {
    check_member("send", peer);
    caller_memory from = examine("send", on, const_cast<void*>(data), bytes);
    std::unique_lock lock(mutex_);
    throw_if_ended();
    if (sender_.is_closed()) refuse("send", "this rank has closed it");
    if (routes_.has_left(peer)) throw departure_of(peer);
    std::shared_ptr<outgoing> message = sender_.send(peer, tag, from.where, bytes, !from.busy);
    if (from.busy) behind_streams_.add(on, std::move(*from.busy), message);
    message && message->awaits_company ? leave_to_step(lock) : end_call(lock, from.busy.has_value());
    return message;
  }

  /// Returns null if the data is already there.
  std::shared_ptr<transfer> receive(stream_view on, const envelope& which, void* data) {
    caller_memory to = examine("receive", on, data, which.bytes);
    std::unique_lock lock(mutex_);
    throw_if_ended();
    std::shared_ptr<incoming> message = receiver_.claim(which, to.where);
    if (!message) {
      refuse("receive",
             text("the envelope {source %d, tag %" PRIu64 ", %zu bytes} has already been received, or is not "
                  "as this queue's probe returned it",
                  which.source, which.tag, which.bytes));
    }
    if (message->failure) throw error(*message->failure);
    to.busy ? behind_streams_.add(on, std::move(*to.busy), message) : receiver_.want(message);
    receiver_.clear_pieces();
    if (message->ended) message.reset();
    end_call(lock, message != nullptr);
    return message;
  }

  std::optional<envelope> try_probe(std::optional<int> source, std::optional<std::uint64_t> tag) {
    if (source) check_member("probe", *source);
    std::unique_lock lock(mutex_);
    throw_if_ended();
    const std::uint64_t sent = routes_.messages_sent();
    std::optional<envelope> found = receiver_.probe(source, tag);
    if (!found && abandoned_by_) throw departure_of(*abandoned_by_);
    if (routes_.messages_sent() != sent) end_call(lock, false);
    return found;
  }

  void close() {
    std::unique_lock lock(mutex_);
    throw_if_ended();
    if (!sender_.is_closed()) sender_.close();
    end_call(lock, false);
  }

  bool finished() {
    const std::scoped_lock lock(mutex_);
    throw_if_ended();
    if (receiver_.has_unprobed()) return false;
    if (abandoned_by_) throw departure_of(*abandoned_by_);
    return closed_members_ == routes_.size();
  }

  [[gnu::cold]] void cancel() {
    std::unique_lock lock(mutex_);
    if (ending_) return;
    record_cancel(routes_.rank());
    routes_.send_cancel();
    end_call(lock, false);
  }

  /// This rank will make no more calls, because of `reason`. Its requests end with `code`, unless it has closed the
  /// queue and they `may_go_on`. Steps must follow until `has_drained`.
  [[gnu::cold]] void leave(status code, const char* reason, bool may_go_on) {
    const std::scoped_lock lock(mutex_);
    leaving_.emplace(code, text("%s has ended, because rank %d %s", name_.c_str(), routes_.rank(), reason));
    if (ending_) return;
    if (may_go_on && sender_.is_closed() && is_busy()) return receiver_.refuse_the_rest();
    end_with(*leaving_);
  }

  /// Whether it has ended, and so waits only for what it has already started.
  [[nodiscard]] bool has_ended() const {
    const std::scoped_lock lock(mutex_);
    return ending_.has_value();
  }

  /// Whether it needs no more steps. After a cancel, the pool's window waits for the puts from the staging memory.
  [[nodiscard]] bool has_drained() const {
    const std::scoped_lock lock(mutex_);
    return has_left_ && !is_busy() && !routes_.has_backlog() && !routes_.needs_flush() &&
           (routes_.is_cancelled() || !sender_.has_puts());
  }

  enum class exit_state : std::uint8_t { idle, busy, interrupted };

  /// Notes the requests that are under way, and lets no member pull from this rank any more.
  [[gnu::cold]] exit_state begin_exit() {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (!lock_during_exit(lock)) {
      routes_.withdraw_sources();
      return exit_state::interrupted;
    }
    if (!ending_) routes_.withdraw_sources();  // an ending has done so, and may have released the memory
    if (!is_busy()) return exit_state::idle;
    sender_.begin_exit();
    receiver_.begin_exit();
    return exit_state::busy;
  }

  /// Returns whether none of those requests uses its caller's memory. Steps lead there with no call of any peer's.
  /// It adds to `copies` as it makes them.
  [[gnu::cold]] bool release_callers_memory(std::atomic<std::uint64_t>& copies) {
    const std::scoped_lock lock(mutex_);
    return sender_.copy_sources(core_->device(), copies) && !receiver_.holds_up_exit();
  }

  /// Drops the copies that have not started, and waits for the others. No step may run then or later.
  [[gnu::cold]] void stop_copies() {
    outward_copies_.stop();
    inward_copies_.stop();
  }

  [[nodiscard]] bool has_copies() const {
    const std::scoped_lock lock(mutex_);
    return sender_.has_copies() || receiver_.has_copies();
  }

  [[nodiscard]] duration copy_running_for() const {
    return std::max(outward_copies_.running_for(), inward_copies_.running_for());
  }

  [[nodiscard]] std::size_t bytes_moved(const transfer& of) const {
    const std::scoped_lock lock(mutex_);
    return of.moved + of.pulled;
  }

  /// Whether a step may find work although nothing has woken this rank's thread.
  [[nodiscard]] bool needs_polling() const {
    const std::scoped_lock lock(mutex_);
    return !behind_streams_.empty() || routes_.has_backlog() || receiver_.needs_polling();
  }

  /// Does a bounded amount of work, and returns whether there was any. It holds no lock while it copies. If it throws,
  /// the world must fail.
  bool step() {
    std::unique_lock lock(mutex_);
    if (exit_is_failing) return false;
    routes_.receive(arrived_);
    for (control_message& each : arrived_.messages) handle(each);
    for (const ended_put& each : arrived_.ended_puts)
      sender_.put_ended(each, [this](int peer) { return departure_of(peer); });
    bool worked = behind_streams_.poll([this](const std::shared_ptr<transfer>& reached) {
      reached->is_send ? sender_.data_is_ready(static_cast<outgoing&>(*reached))
                       : receiver_.want(std::static_pointer_cast<incoming>(reached));
    });
    worked = end_copies() || worked || !arrived_.empty();
    sender_.start_pieces();
    receiver_.start_pieces();
    if (sender_.copier().has_host_copies() || receiver_.copier().has_host_copies()) {
      unlock_and_flush(lock);
      sender_.copier().make_host_copies();
      routes_.show_copying(receiver_.copier().has_host_copies());
      receiver_.copier().make_host_copies();
      routes_.show_copying(false);
      lock.lock();
      worked = end_copies();
    }
    if (leaving_ && !has_left_) [[unlikely]] {
      worked = try_to_leave() || worked;
    }
    worked = routes_.send_backlog() || routes_.needs_flush() || worked;
    last_flush_by_call_ = {};
    unlock_and_flush(lock);
    return worked;
  }

 private:
  struct caller_memory {
    memory_ref where;
    std::optional<platform::event> busy;  // the stream's work that may still use it
  };

  [[noreturn, gnu::cold]] void refuse(const char* call, const std::string& why) const {
    throw_error(status::invalid_argument, "%s on rank %d of %s: %s", call, routes_.rank(), name_.c_str(), why.c_str());
  }

  void check_member(const char* call, int peer) const {
    if (peer < 0 || peer >= routes_.size())
      refuse(call, text("rank %d is not in its team of %d", peer, routes_.size()));
  }

  caller_memory examine(const char* call, stream_view on, void* data, std::size_t bytes) const {
    if (data == nullptr && bytes != 0) refuse(call, text("the pointer to %zu bytes is null", bytes));
    if (bytes > PTRDIFF_MAX) refuse(call, text("%zu bytes exceed the address space", bytes));
    if (platform::is_captured(core_->device(), on))
      refuse(call, "the stream is being captured, and a graph cannot replay this call");
    if (bytes == 0) return {};
    return {memory_ref::of(core_->device(), static_cast<std::byte*>(data), bytes),
            platform::pending_work(core_->device(), on)};
  }

  [[gnu::cold]] void record_cancel(int peer) {
    const error why(status::cancelled, text("rank %d cancelled %s", peer, name_.c_str()));
    routes_.record_cancel();
    sender_.fail_started(why);
    if (!ending_) end_with(why);
  }

  [[nodiscard, gnu::cold]] error departure_of(int peer) const {
    return departure_of(peer, has_closed_[static_cast<std::size_t>(peer)]);
  }

  [[nodiscard, gnu::cold]] error departure_of(int peer, bool has_closed) const {
    return {status::cancelled, text("rank %d has destroyed %s %s, or ended its world", peer, name_.c_str(),
                                    has_closed ? "and takes no more messages" : "without closing it")};
  }

  void throw_if_ended() const {
    if (ending_) throw error(*ending_);
  }

  [[gnu::cold]] void end_with(const error& why) {
    routes_.withdraw_sources();
    ending_ = why;
    sender_.fail(std::nullopt, why);
    receiver_.fail_all(why);
    behind_streams_.clear();
  }

  void unlock_and_flush(std::unique_lock<std::mutex>& lock) {
    const bool flushes = routes_.take_needs_flush();
    lock.unlock();
    if (flushes) routes_.port().flush();
  }

  /// Calls that follow each other closely leave their messages to the next step, so that they share frames.
  void end_call(std::unique_lock<std::mutex>& lock, bool leaves_work) {
    bool flushes = routes_.needs_flush();
    if (flushes) {
      const steady_clock::time_point now = steady_clock::now();
      flushes = now - last_flush_by_call_ > std::chrono::microseconds(50);
      if (flushes) last_flush_by_call_ = now;
      leaves_work = true;  // the provider may need polling before the frame leaves
    }
    leaves_work = leaves_work || routes_.has_backlog();
    flushes ? unlock_and_flush(lock) : lock.unlock();
    if (leaves_work) routes_.own_thread().wake();
  }

  void leave_to_step(std::unique_lock<std::mutex>& lock) {
    lock.unlock();
    routes_.own_thread().wake();
  }

  void handle(control_message& arrived) {
    const header& head = arrived.head;
    if (head.source < 0 || head.source >= routes_.size() || !dispatch(arrived)) {
      throw_error(status::system, "it refused a control message of kind %u from rank %d about message %" PRIu64,
                  static_cast<unsigned>(head.what), head.source, head.number);
    }
  }

  /// False if the message makes no sense.
  bool dispatch(control_message& arrived) {
    const int peer = arrived.head.source;
    if (arrived.head.what == kind::leave) routes_.record_leave(peer);
    if (arrived.head.what == kind::cancel) record_cancel(peer);
    if (ending_) return true;
    switch (arrived.head.what) {
      case kind::eager:
      case kind::pushed:
      case kind::announce:
      case kind::announce_ready:
      case kind::ready:
      case kind::landed: return receiver_.handle(arrived);
      case kind::clear_to_send: return sender_.take_clearance(arrived.head);
      case kind::credit: sender_.take_credit(arrived.head); return true;
      case kind::zone_freed: return sender_.take_freed_zone(arrived.head);
      case kind::pulling: return sender_.take_progress(arrived.head);
      case kind::pulled: return sender_.take_pulled(arrived.head);
      case kind::refuse: return sender_.take_refusal(arrived.head, departure_of(peer, true));
      case kind::close:
        has_closed_[static_cast<std::size_t>(peer)] = true;
        ++closed_members_;
        return true;
      case kind::leave:
        if (!has_closed_[static_cast<std::size_t>(peer)] && !abandoned_by_) abandoned_by_ = peer;
        sender_.fail(peer, departure_of(peer));
        receiver_.fail_unsent(peer, departure_of(peer));
        return true;
      default: return false;
    }
  }

  [[nodiscard]] bool is_busy() const { return sender_.is_busy() || receiver_.is_busy(); }

  /// Returns whether any had ended.
  bool end_copies() {
    const bool sent = sender_.end_copies();
    const bool received = receiver_.end_copies();
    receiver_.clear_pieces();
    return sent || received;
  }

  /// A member that has had `leave` uses its pool for others, so that must follow the last copy into it.
  [[gnu::cold]] bool try_to_leave() {
    if (ending_ ? sender_.has_copies() : is_busy()) return false;
    if (!ending_) end_with(*leaving_);
    for (int peer = 0; peer < routes_.size(); ++peer) routes_.send(peer, {.what = kind::leave});
    return has_left_ = true;
  }

  std::shared_ptr<world_core> core_;
  std::string name_;

  mutable std::mutex mutex_;
  transport routes_;
  copy_worker outward_copies_;
  copy_worker inward_copies_;
  sender sender_;
  receiver receiver_;
  stream_waits behind_streams_;
  std::vector<bool> has_closed_;  // by member
  int closed_members_ = 0;
  std::optional<int> abandoned_by_;  // the first member that left without closing
  std::optional<error> ending_;
  std::optional<error> leaving_;  // the ending to come
  bool has_left_ = false;
  steady_clock::time_point last_flush_by_call_;

  arrivals arrived_;  // only `step` uses it
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

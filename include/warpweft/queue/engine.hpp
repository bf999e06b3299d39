// One rank's end of a queue: the calls, and the step that advances them. It starts no thread, and waits for no peer.
#pragma once

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/platform/copy_queue.hpp>
#include <warpweft/queue/receiver.hpp>
#include <warpweft/queue/sender.hpp>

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
        sender_(routes_),
        receiver_(routes_, limits),
        has_closed_(all.size()) {
    all.together([&] { device_copies_.emplace(core->device()); });
  }

  [[nodiscard]] world_core& world() const { return *core_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] transport& routes() { return routes_; }

  /// Returns null if the memory is already free again.
  std::shared_ptr<transfer> send(stream_view on, int peer, std::uint64_t tag, const void* data, std::size_t bytes) {
    check_member("send", peer);
    caller_memory from = examine("send", on, const_cast<void*>(data), bytes);
    std::unique_lock lock(mutex_);
    throw_if_ended();
    if (is_closed_) refuse("send", "this rank has closed it");
    if (routes_.has_left(peer)) throw departure_of(peer);
    std::shared_ptr<outgoing> message = sender_.send(peer, tag, from.where, bytes, !from.busy);
    if (from.busy) behind_streams_.push_back({std::move(*from.busy), message});
    end_call(lock, from.busy.has_value());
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
    to.busy ? behind_streams_.push_back({std::move(*to.busy), message}) : receiver_.want(message);
    receiver_.clear_pieces();
    if (message->ended) message.reset();
    end_call(lock, message != nullptr);
    return message;
  }

  std::optional<envelope> try_probe(std::optional<int> source, std::optional<std::uint64_t> tag) {
    if (source) check_member("probe", *source);
    const std::scoped_lock lock(mutex_);
    throw_if_ended();
    std::optional<envelope> found = receiver_.probe(source, tag);
    if (!found && abandoned_by_) throw departure_of(*abandoned_by_);
    return found;
  }

  void close() {
    std::unique_lock lock(mutex_);
    throw_if_ended();
    if (!std::exchange(is_closed_, true)) routes_.send_to_all(kind::close);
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
    end_with(cancellation_by(routes_.rank()));
    routes_.send_to_all(kind::cancel);
    end_call(lock, false);
  }

  /// Ends what is left with `why`, and tells the members. The caller must not `step` meanwhile, and must then do so
  /// until `has_drained`.
  [[gnu::cold]] void leave(const error& why) {
    const std::scoped_lock lock(mutex_);
    if (!ending_) end_with(why);
    routes_.send_to_all(kind::leave);
  }

  [[nodiscard]] bool has_drained() const {
    const std::scoped_lock lock(mutex_);
    return !routes_.has_backlog() && !routes_.needs_flush() && !sender_.has_puts();
  }

  /// Whether this rank has closed the queue, and has requests that must still go on.
  [[nodiscard]] bool is_closed_and_busy() const {
    const std::scoped_lock lock(mutex_);
    return is_closed_ && !ending_ && (sender_.is_busy() || receiver_.is_busy());
  }

  [[nodiscard]] std::size_t bytes_moved(const transfer& of) const {
    const std::scoped_lock lock(mutex_);
    return of.moved;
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
    routes_.receive(arrived_);
    for (control_message& each : arrived_.messages) handle(each);
    for (const std::uint64_t cookie : arrived_.ended_puts) sender_.put_ended(cookie);
    bool worked = poll_streams() || !arrived_.empty();
    jobs_.clear();
    sender_.start_pieces(jobs_);
    receiver_.start_pieces(jobs_);
    receiver_.clear_pieces();
    if (!jobs_.empty()) {
      unlock_and_flush(lock);
      run_copies();
      lock.lock();
      sender_.copies_ended();
      receiver_.copies_ended();
      receiver_.clear_pieces();
    }
    worked = routes_.send_backlog() || !jobs_.empty() || routes_.needs_flush() || worked;
    last_flush_by_call_ = {};
    unlock_and_flush(lock);
    return worked;
  }

 private:
  struct caller_memory {
    memory_ref where;
    std::optional<platform::event> busy;  // the stream's work that may still use it
  };

  struct stream_wait {
    platform::event until;
    std::shared_ptr<transfer> of;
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
    if (platform::capture_id(on) != 0)
      refuse(call, "the stream is being captured, and a graph cannot replay this call");
    if (bytes == 0) return {};
    return {memory_ref::of(core_->device(), static_cast<std::byte*>(data), bytes), platform::pending_work(on)};
  }

  [[nodiscard, gnu::cold]] error cancellation_by(int peer) const {
    return {status::cancelled, text("rank %d cancelled %s", peer, name_.c_str())};
  }

  [[nodiscard, gnu::cold]] error departure_of(int peer) const {
    return {status::cancelled,
            text("rank %d has destroyed %s %s, or ended its world", peer, name_.c_str(),
                 has_closed_[static_cast<std::size_t>(peer)] ? "and takes no more messages" : "without closing it")};
  }

  void throw_if_ended() const {
    if (ending_) throw error(*ending_);
  }

  [[gnu::cold]] void end_with(const error& why) {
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
    if (ending_) return true;
    switch (arrived.head.what) {
      case kind::eager:
      case kind::announce:
      case kind::announce_ready:
      case kind::ready:
      case kind::landed: return receiver_.handle(arrived);
      case kind::clear_to_send:
      case kind::credit: return sender_.handle(arrived.head);
      case kind::close:
        has_closed_[static_cast<std::size_t>(peer)] = true;
        ++closed_members_;
        return true;
      case kind::cancel: end_with(cancellation_by(peer)); return true;
      case kind::leave:
        if (!has_closed_[static_cast<std::size_t>(peer)] && !abandoned_by_) abandoned_by_ = peer;
        sender_.fail(peer, departure_of(peer));
        receiver_.fail_unsent(peer, departure_of(peer));
        return true;
      default: return false;
    }
  }

  /// Asks about a bounded number of events in turn, so that thousands of calls behind one kernel do not slow the
  /// others.
  bool poll_streams() {
    bool worked = false;
    for (std::size_t turns = std::min<std::size_t>(behind_streams_.size(), 32); turns != 0; --turns) {
      const stream_wait& next = behind_streams_.front();
      if (!next.of->failure && !next.until.reached()) {
        behind_streams_.splice(behind_streams_.end(), behind_streams_, behind_streams_.begin());
        continue;
      }
      if (!next.of->failure) {
        next.of->is_send ? sender_.data_is_ready(static_cast<outgoing&>(*next.of))
                         : receiver_.want(std::static_pointer_cast<incoming>(next.of));
      }
      behind_streams_.pop_front();
      worked = true;
    }
    return worked;
  }

  void run_copies() {
    device_jobs_.clear();
    for (const copy_job& each : jobs_) {
      if (each.to.on_host && each.from.on_host) {
        std::memcpy(each.to.data, each.from.data, each.bytes);
      } else {
        device_jobs_.push_back({each.to.data, each.from.data, each.bytes});
      }
    }
    if (!device_jobs_.empty()) device_copies_->run(device_jobs_);
  }

  std::shared_ptr<world_core> core_;
  std::string name_;

  mutable std::mutex mutex_;
  transport routes_;
  sender sender_;
  receiver receiver_;
  std::list<stream_wait> behind_streams_;
  bool is_closed_ = false;
  std::vector<bool> has_closed_;  // by member
  int closed_members_ = 0;
  std::optional<int> abandoned_by_;  // the first member that left without closing
  std::optional<error> ending_;
  steady_clock::time_point last_flush_by_call_;

  // Only `step` uses these.
  arrivals arrived_;
  std::vector<copy_job> jobs_;
  std::vector<platform::copy_request> device_jobs_;
  std::optional<platform::copy_queue> device_copies_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

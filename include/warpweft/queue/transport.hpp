// A queue's memory, and the two routes to each member: shared memory, or the proxy's channel for the host.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include <warpweft/host/window.hpp>
#include <warpweft/proxy/host_port.hpp>
#include <warpweft/queue/pool.hpp>
#include <warpweft/queue/pull.hpp>
#include <warpweft/queue/shared_ring.hpp>
#include <warpweft/queue/transfer.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

struct ended_put {
  std::uint64_t cookie;
  bool was_dropped;
};

/// What has come since the last `transport::receive`.
struct arrivals {
  std::vector<control_message> messages;
  std::vector<ended_put> ended_puts;

  [[nodiscard]] bool empty() const { return messages.empty() && ended_puts.empty(); }
};

/// Callers hold the queue's mutex, except for the members that never change. Peers are ranks in the team.
class transport final : proxy::port_listener {
 public:
  /// (all) `windows` has the same members as `all`, and another id.
  [[gnu::cold]] transport(const std::shared_ptr<world_core>& core, const host_collective& all,
                          const rank_group& windows, const budget& limits, std::function<void()> world_ends)
      : port_(core->port()),
        world_ends_(std::move(world_ends)),
        rings_(count_on_host(*core, all, all.size())),
        inbox_window_(allocate(core, windows, all.call(), shared_inbox::bytes_for(rings_), contents::inbox)),
        pool_window_(allocate(core, windows, all.call(), limits.pool + longest_piece + all.size() * limits.zone,
                              contents::pool)),
        staging_{limits.pool, longest_piece},
        routes_(all.size()) {
    for (std::size_t member = 0; member < all.size(); ++member) {
      route& to = routes_[member];
      to.world_rank = all.world_rank(member);
      if (to.world_rank == core->rank()) rank_ = static_cast<int>(member);
      if (std::byte* pool = pool_window_.direct(to.world_rank)) to.pool = memory_ref::of(core->device(), pool, 1);
      // A message by the ring could overtake a put by the network.
      if (std::byte* inbox = inbox_window_.direct(to.world_rank); inbox != nullptr && to.pool.data != nullptr)
        to.inbox = reinterpret_cast<shared_inbox*>(memory_ref::of(core->device(), inbox, 1).data);
      uses_network_ = uses_network_ || to.inbox == nullptr;
    }
    own_inbox_ = route_to(rank_).inbox;
    own_ring_index_ = count_on_host(*core, all, static_cast<std::size_t>(rank_));
    listening_ = {&port_, {port_.listen(*this)}};
    const std::vector<terms> offered = all.gather(
        terms{listener(), limits.credit, limits.envelopes, limits.pool, limits.zone, source_process::mine()});
    for (std::size_t member = 0; member < all.size(); ++member) {
      route& to = routes_[member];
      to.theirs = offered[member];
      if (to.inbox == nullptr || !to.theirs.process.is_readable()) to.theirs.process.pid = 0;
    }
  }

  /// Waits for a `world_ends` that is running.
  void stop_listening() { listening_.reset(); }

  /// Gives up the windows. Nothing may then be sent or received, and `own_thread` has gone too.
  [[gnu::cold]] void release_memory() {
    {
      const std::scoped_lock lock(arriving_);
      own_inbox_ = nullptr;
    }
    inbox_window_ = {};
    pool_window_ = {};
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(routes_.size()); }
  [[nodiscard]] bool uses_network() const { return uses_network_; }
  [[nodiscard]] proxy::host_port& port() const { return port_; }
  [[nodiscard]] sleep_word& own_thread() const { return own_inbox_->consumer; }

  /// Its `data` is null if this rank has not mapped that pool.
  [[nodiscard]] memory_ref pool_of(int peer) const { return route_to(peer).pool; }
  [[nodiscard]] std::size_t pool_bytes_of(int peer) const { return route_to(peer).theirs.pool_bytes; }
  [[nodiscard]] std::size_t credit_from(int peer) const { return route_to(peer).theirs.credit; }
  [[nodiscard]] std::size_t envelopes_from(int peer) const { return route_to(peer).theirs.envelopes; }
  /// It lies after this rank's pool, and holds data on its way to the network.
  [[nodiscard]] extent staging() const { return staging_; }
  /// The landing zones follow the staging memory.
  [[nodiscard]] extent zone(int receiver, int source) const {
    const terms& lent = route_to(receiver).theirs;
    return {lent.pool_bytes + longest_piece + static_cast<std::size_t>(source) * lent.zone_bytes, lent.zone_bytes};
  }

  [[nodiscard]] std::size_t longest_eager(int peer) const {
    return route_to(peer).inbox != nullptr ? shared_ring::longest_data : port_.longest_message() - sizeof(header);
  }

  /// Whether this rank can push that much host memory with no staging. By the network it must be copied into frames:
  /// the peer may be stopped, and a write from the caller's memory could then not be cancelled.
  [[nodiscard]] bool can_push(int peer, std::size_t bytes) const {
    if (shares_memory(peer)) return pool_of(peer).on_host;
    // No frame may be bound for a mapped pool, whose window may know nothing of the network.
    return pool_of(peer).data == nullptr && port_.puts_plain_memory() && bytes <= port_.longest_message();
  }

  [[nodiscard]] bool shares_memory(int peer) const { return route_to(peer).inbox != nullptr; }
  [[nodiscard]] const source_process& process_of(int peer) const { return route_to(peer).theirs.process; }

  /// It comes before any send fails. Its caller may then change the data, so a member asks `has_withdrawn` after
  /// each pull, as the reader of a seqlock does. It needs no lock.
  void withdraw_sources() const { route_to(rank_).inbox->has_withdrawn = true; }
  [[nodiscard]] bool has_withdrawn(int peer) const {
    std::atomic_thread_fence(std::memory_order_acquire);  // keeps the pull's loads before this one
    return route_to(peer).inbox->has_withdrawn;
  }

  /// A hint: whether a caller on that member of this host is waiting for the queue, and has nothing to receive.
  [[nodiscard]] bool is_waiting_idly(int peer) const {
    const shared_inbox& theirs = *route_to(peer).inbox;
    return peer != rank_ && !theirs.is_copying.load(std::memory_order_relaxed) &&
           (theirs.consumer.stands_by() || theirs.sleeping_callers.load(std::memory_order_relaxed) != 0);
  }
  void show_sleeping_callers(int count) const { own_inbox_->sleeping_callers.store(count, std::memory_order_relaxed); }
  void show_copying(bool is_copying) const { own_inbox_->is_copying.store(is_copying, std::memory_order_relaxed); }

  /// Whether the peer takes no more messages.
  [[nodiscard]] bool has_left(int peer) const { return is_cancelled_ || route_to(peer).has_left; }
  /// What waits for that peer is dropped. Its process may be gone, and a push to it would then never end.
  void record_leave(int peer) {
    route_to(peer).has_left = true;
    backlog_.erase(peer);
    if (shares_memory(peer)) return;
    port_.discard(listener(), route_to(peer).world_rank);
    needs_flush_ = true;
  }

  /// It copies `data`, and never waits. A member that has left gets nothing.
  void send(int peer, header head, std::span<const std::byte> data = {}) {
    route& to = route_to(peer);
    if (has_left(peer)) return;
    head.source = rank_;
    ++messages_sent_;
    if (to.inbox == nullptr) {
      port_.send({to.world_rank, to.theirs.listener, listener()}, serialize(head, data));
      needs_flush_ = true;
    } else if (backlog_.contains(peer) || !push(to, head, data)) {
      backlog_[peer].emplace_back(serialize(head, data));
    }
  }

  [[nodiscard]] std::uint64_t messages_sent() const { return messages_sent_; }
  [[nodiscard]] bool is_cancelled() const { return is_cancelled_; }

  /// Drops the messages and puts that have not started, and all later ones.
  [[gnu::cold]] void record_cancel() {
    if (std::exchange(is_cancelled_, true)) return;
    backlog_.clear();
    if (uses_network_) port_.discard(listener(), std::nullopt);
    needs_flush_ = uses_network_;
  }

  /// It follows `record_cancel`, and waits behind no other message.
  [[gnu::cold]] void send_cancel() {
    for (const route& to : routes_) {
      if (to.has_left) continue;
      if (to.inbox == nullptr) {
        port_.send({to.world_rank, to.theirs.listener, listener(), true},
                   serialize({.what = kind::cancel, .source = rank_}, {}));
      } else {
        to.inbox->cancelled_by = rank_ + 1;
        to.inbox->consumer.wake();
      }
    }
  }

  /// Puts from any host memory, if the port can. Later messages to that peer arrive after the data.
  void put(int peer, extent place, const std::byte* from, std::uint64_t cookie) {
    put(peer, place, host_window, reinterpret_cast<std::uintptr_t>(from), cookie);
  }
  void put_staged(int peer, extent place, std::size_t staged_at, std::uint64_t cookie) {
    put(peer, place, pool_id(), staged_at, cookie);
  }

  /// Whether the port has been given anything since the last call.
  bool take_needs_flush() { return std::exchange(needs_flush_, false); }
  [[nodiscard]] bool needs_flush() const { return needs_flush_; }

  /// Whether a message waits for room in a ring. Nothing wakes this rank when there is room.
  [[nodiscard]] bool has_backlog() const { return !backlog_.empty(); }

  /// Returns whether it sent any.
  bool send_backlog() {
    bool sent = false;
    for (auto each = backlog_.begin(); each != backlog_.end();) {
      route& to = route_to(each->first);
      std::list<control_message>& waiting = each->second;
      for (; !waiting.empty() && push(to, waiting.front().head, waiting.front().data); sent = true) waiting.pop_front();
      each = waiting.empty() ? backlog_.erase(each) : std::next(each);
    }
    return sent;
  }

  /// Replaces `into`. It takes a bounded number from each ring, so that a fast sender cannot keep the caller here.
  void receive(arrivals& into) {
    into.messages.clear();
    into.ended_puts.clear();
    {
      const std::scoped_lock lock(arriving_);
      std::swap(into, from_network_);
    }
    if (const int by = own_inbox_->cancelled_by; by != 0 && !is_cancelled_)
      into.messages.emplace_back(serialize({.what = kind::cancel, .source = by - 1}, {}));
    for (std::size_t index = 0; index < rings_; ++index) own_inbox_->ring(index).pop(into.messages, 32);
  }

 private:
  enum class contents : bool { inbox, pool };

  struct terms {
    std::uint64_t listener;
    std::uint64_t credit;
    std::uint64_t envelopes;
    std::uint64_t pool_bytes;
    std::uint64_t zone_bytes;
    source_process process;
  };

  struct route {
    int world_rank = 0;
    bool has_left = false;
    terms theirs{};
    memory_ref pool;
    shared_inbox* inbox = nullptr;
    std::uint64_t known_head = 0;
  };

  struct listener_number {
    std::uint64_t value;
    void operator()(proxy::host_port* port) const { port->stop_listening(value); }
  };

  static window<std::byte> allocate(const std::shared_ptr<world_core>& core, const rank_group& group, const char* call,
                                    std::size_t bytes, contents what) {
    const bool is_pool = what == contents::pool;
    return make_owner<window<std::byte>>(core, group, call,
                                         {.origin = window_origin::allocated,
                                          .count = bytes,
                                          .element_bytes = 1,
                                          .options = {is_pool ? placement::automatic : placement::host},
                                          .for_team = true,
                                          .host_only = true,
                                          .takes_puts = is_pool});
  }

  /// How many of the first `members` are on this rank's host.
  static std::size_t count_on_host(const world_core& core, const host_collective& all, std::size_t members) {
    std::size_t count = 0;
    for (std::size_t member = 0; member < members; ++member)
      count += core.host_of(all.world_rank(member)) == core.host_of(core.rank()) ? 1U : 0U;
    return count;
  }

  bool push(route& to, const header& head, std::span<const std::byte> data) const {
    if (!to.inbox->ring(own_ring_index_).push(head, data, to.known_head)) return false;
    to.inbox->consumer.wake();
    return true;
  }

  route& route_to(int peer) { return routes_[static_cast<std::size_t>(peer)]; }
  [[nodiscard]] const route& route_to(int peer) const { return routes_[static_cast<std::size_t>(peer)]; }
  [[nodiscard]] std::uint64_t listener() const { return listening_.get_deleter().value; }
  [[nodiscard]] std::uint32_t pool_id() const { return owner_access::inside(pool_window_).record()->handle.id; }

  void put(int peer, extent place, std::uint32_t from_window, std::uint64_t from, std::uint64_t cookie) {
    port_.put(
        {{route_to(peer).world_rank, pool_id(), place.offset}, from_window, from, place.bytes, listener(), cookie});
    needs_flush_ = true;
  }

  void message_arrived(std::span<const std::byte> message) override {
    const std::scoped_lock lock(arriving_);
    if (own_inbox_ == nullptr) return;
    from_network_.messages.emplace_back(message);
    own_thread().wake();
  }

  void put_ended(std::uint64_t cookie, bool was_dropped) override {
    const std::scoped_lock lock(arriving_);
    if (own_inbox_ == nullptr) return;
    from_network_.ended_puts.push_back({cookie, was_dropped});
    own_thread().wake();
  }

  void world_ends() noexcept override { world_ends_(); }

  proxy::host_port& port_;
  std::function<void()> world_ends_;
  std::size_t rings_;  // in the inbox of each member on this host
  window<std::byte> inbox_window_;
  window<std::byte> pool_window_;
  extent staging_;
  std::vector<route> routes_;
  int rank_ = 0;
  bool uses_network_ = false;
  bool is_cancelled_ = false;
  shared_inbox* own_inbox_ = nullptr;
  std::size_t own_ring_index_ = 0;
  ordered_map<int, std::list<control_message>> backlog_;  // by peer
  bool needs_flush_ = false;
  std::uint64_t messages_sent_ = 0;

  std::mutex arriving_;  // the proxy takes it, and never the queue's
  arrivals from_network_;
  std::unique_ptr<proxy::host_port, listener_number> listening_{nullptr, {0}};
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

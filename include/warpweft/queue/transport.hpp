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
#include <warpweft/queue/shared_ring.hpp>
#include <warpweft/queue/transfer.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// What has come since the last `transport::receive`.
struct arrivals {
  std::vector<control_message> messages;
  std::vector<std::uint64_t> ended_puts;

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
        ring_window_(allocate(core, windows, all.call(), sizeof(shared_ring), placement::host)),
        pool_window_(allocate(core, windows, all.call(), limits.pool + longest_piece, placement::automatic)),
        staging_{limits.pool, longest_piece},
        routes_(all.size()) {
    for (std::size_t member = 0; member < all.size(); ++member) {
      route& to = routes_[member];
      to.world_rank = all.world_rank(member);
      if (to.world_rank == core->rank()) rank_ = static_cast<int>(member);
      if (std::byte* pool = pool_window_.direct(to.world_rank)) to.pool = memory_ref::of(core->device(), pool, 1);
      // A message by the ring could overtake a put by the network.
      if (std::byte* ring = ring_window_.direct(to.world_rank); ring != nullptr && to.pool.data != nullptr)
        to.ring = reinterpret_cast<shared_ring*>(memory_ref::of(core->device(), ring, 1).data);
      uses_network_ = uses_network_ || to.ring == nullptr;
    }
    own_ring_ = route_to(rank_).ring;
    listening_ = {&port_, {port_.listen(*this)}};
    const std::vector<terms> offered = all.gather(terms{listener(), limits.credit, limits.pool});
    for (std::size_t member = 0; member < all.size(); ++member) routes_[member].theirs = offered[member];
  }

  /// Waits for a `world_ends` that is running.
  void stop_listening() { listening_.reset(); }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(routes_.size()); }
  [[nodiscard]] bool uses_network() const { return uses_network_; }
  [[nodiscard]] proxy::host_port& port() const { return port_; }
  [[nodiscard]] sleep_word& own_thread() const { return own_ring_->consumer(); }

  /// Its `data` is null if this rank has not mapped that pool.
  [[nodiscard]] memory_ref pool_of(int peer) const { return route_to(peer).pool; }
  [[nodiscard]] std::size_t pool_bytes_of(int peer) const { return route_to(peer).theirs.pool_bytes; }
  [[nodiscard]] std::size_t credit_from(int peer) const { return route_to(peer).theirs.credit; }
  /// It lies after this rank's pool, and holds data on its way to the network.
  [[nodiscard]] extent staging() const { return staging_; }

  [[nodiscard]] std::size_t longest_eager(int peer) const {
    return route_to(peer).ring != nullptr ? shared_ring::longest_data : port_.longest_message() - sizeof(header);
  }

  [[nodiscard]] bool has_left(int peer) const { return route_to(peer).has_left; }
  void record_leave(int peer) {
    route_to(peer).has_left = true;
    backlog_.erase(peer);
  }

  /// It copies `data`, and never waits. A member that has left gets nothing.
  void send(int peer, header head, std::span<const std::byte> data = {}) {
    route& to = route_to(peer);
    if (to.has_left) return;
    head.source = rank_;
    if (to.ring == nullptr) {
      port_.send(to.world_rank, to.theirs.listener, serialize(head, data));
      needs_flush_ = true;
    } else if (backlog_.contains(peer) || !to.ring->push(head, data, to.known_head)) {
      backlog_[peer].emplace_back(serialize(head, data));
    }
  }

  void send_to_all(kind what) {
    for (int step = 1; step <= size(); ++step) send((rank_ + step) % size(), {.what = what});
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
      for (; !waiting.empty() && to.ring->push(waiting.front().head, waiting.front().data, to.known_head); sent = true)
        waiting.pop_front();
      each = waiting.empty() ? backlog_.erase(each) : std::next(each);
    }
    return sent;
  }

  /// Replaces `into`. It takes a bounded number from the ring, so that a fast sender cannot keep the caller here.
  void receive(arrivals& into) {
    into.messages.clear();
    into.ended_puts.clear();
    {
      const std::scoped_lock lock(arriving_);
      std::swap(into, from_network_);
    }
    for (int count = 0; count < 32; ++count) {
      std::optional<control_message> next = own_ring_->pop();
      if (!next) break;
      into.messages.push_back(std::move(*next));
    }
  }

 private:
  struct terms {
    std::uint64_t listener;
    std::uint64_t credit;
    std::uint64_t pool_bytes;
  };

  struct route {
    int world_rank = 0;
    bool has_left = false;
    terms theirs{};
    memory_ref pool;
    shared_ring* ring = nullptr;
    std::uint64_t known_head = 0;
  };

  struct listener_number {
    std::uint64_t value;
    void operator()(proxy::host_port* port) const { port->stop_listening(value); }
  };

  static window<std::byte> allocate(const std::shared_ptr<world_core>& core, const rank_group& group, const char* call,
                                    std::size_t bytes, placement where) {
    return make_owner<window<std::byte>>(
        core, group, call,
        {.origin = window_origin::allocated, .count = bytes, .element_bytes = 1, .options = {where}, .for_team = true});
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
    from_network_.messages.emplace_back(message);
    own_thread().wake();
  }

  void put_ended(std::uint64_t cookie) override {
    const std::scoped_lock lock(arriving_);
    from_network_.ended_puts.push_back(cookie);
    own_thread().wake();
  }

  void world_ends() noexcept override { world_ends_(); }

  proxy::host_port& port_;
  std::function<void()> world_ends_;
  window<std::byte> ring_window_;
  window<std::byte> pool_window_;
  extent staging_;
  std::vector<route> routes_;
  int rank_ = 0;
  bool uses_network_ = false;
  shared_ring* own_ring_ = nullptr;
  platform::ordered_map<int, std::list<control_message>> backlog_;  // by peer
  bool needs_flush_ = false;

  std::mutex arriving_;  // the proxy takes it, and never the queue's
  arrivals from_network_;
  std::unique_ptr<proxy::host_port, listener_number> listening_{nullptr, {0}};
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

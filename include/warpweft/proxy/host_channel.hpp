// The channel after the kernels' last, which carries host code's messages and puts. They are ordinary records and RMA
// writes, so credit, ordering and failover apply as on any channel.
//
// A ring would let one stalled link hold up all the others. So operations wait here, in a list for each peer, and enter
// the ring only as they are performed. Each peer's puts end by themselves, too.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <warpweft/proxy/host_port.hpp>
#include <warpweft/proxy/inline_progress.hpp>
#include <warpweft/util/ordered_map.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

class host_channel final : public host_port, descriptor_source, message_receiver {
 public:
  /// `index` is that of its ring. `callers` is null unless callers drive the proxy. `wake` wakes the proxy's threads.
  [[gnu::cold]] host_channel(rail_set& rails, std::size_t index, const mailbox& shared, inline_progress* callers,
                             std::function<void()> wake)
      : rails_(rails), index_(index), shared_(shared), callers_(callers), wake_(std::move(wake)) {
    rail_context& rail = rails.engines()[0]->rail();
    const bool needs_no_region = rails.traits().software && !rail.endpoint().needs_local_regions();
    route_.data = reinterpret_cast<std::byte*>(first_address);
    route_.bytes = INT64_MAX;
    route_.how = reach::of(true, needs_no_region);
    route_.awaited_by = full_quiet;
    route_.receiver = this;
    route_.parts.assign(static_cast<std::size_t>(rail.ranks), {host_window, reach::of(true, false).bits()});
    rails.set_route(host_window, &route_);
    rails.with_reader(index, [this](channel& reader) { reader.feed_from(*this); });
  }

  std::uint64_t listen(port_listener& listener) override {
    const std::scoped_lock lock(ending_, listening_);
    listeners_[++last_listener_] = &listener;
    return last_listener_;
  }

  void stop_listening(std::uint64_t listener) override {
    const std::scoped_lock lock(ending_, listening_);
    listeners_.erase(listener);
  }

  [[gnu::cold]] void tell_of_the_end() {
    const std::scoped_lock lock(ending_);
    for (const auto& [number, each] : listeners_) each->world_ends();
  }

  void send(const port_message& how, std::vector<std::byte> message) override {
    const port_put what{.to = {how.peer, host_window, how.to_listener},
                        .from = reinterpret_cast<std::uintptr_t>(message.data()),
                        .bytes = message.size(),
                        .listener = how.from_listener};
    add({how.overtakes ? action::overtake : action::send, what, std::move(message)});
  }

  void put(const port_put& what) override { add({action::put, what}); }
  void discard(std::uint64_t listener, std::optional<int> peer) override {
    add({action::discard, {.to = {peer.value_or(every_peer), 0, 0}, .listener = listener}});
  }

  [[nodiscard]] std::size_t longest_message() const override { return rails_.plan().eager_bytes; }
  [[nodiscard]] bool puts_plain_memory() const override { return route_.how.registered(); }

  void flush() override {
    if (callers_ == nullptr || !inline_progress::assist(callers_, static_cast<int>(index_), assistance::send)) wake_();
  }

  bool poll() override { return callers_ != nullptr && inline_progress::assist(callers_, 0, assistance::poll); }

  void stop_polling() override {
    if (callers_ == nullptr) return;
    callers_->was_polled();
    wake_();
  }

  /// The acquire pairs with the release in `service::tell_kernels`.
  [[nodiscard]] bool has_failed() const override { return __atomic_load_n(&shared_.failure, __ATOMIC_ACQUIRE) != 0; }
  void halt() override { rails_.halt(); }

  /// Whether every operation has been performed.
  [[nodiscard]] bool idle() const override { return unperformed_.load() == 0; }

 private:
  /// The route starts above null, since no offset may be added to that.
  static constexpr std::uintptr_t first_address = 1;
  static constexpr int every_peer = -1;

  /// For each peer, so that a stalled one leaves most of the `in_flight_queue` to the others.
  static constexpr std::size_t most_puts = in_flight_queue::capacity / 8;

  enum class action : std::uint8_t { put, send, overtake, discard };

  struct pending {
    action does;
    port_put what;
    std::vector<std::byte> message{};  // the source, unless it is a put
    std::uint64_t ring_end = 0;        // the position after a put's last piece
    bool was_dropped = false;
  };

  struct peer_state {
    std::list<pending> waiting;
    std::list<pending> puts;     // that have been performed, and have not ended
    std::uint64_t finished = 0;  // the peer's descriptors before this position no longer use their sources
  };

  void add(pending&& next) {
    const std::scoped_lock lock(adding_);
    added_.push_back(std::move(next));
    ++unperformed_;
  }

  void supply(channel& reader) override {
    if (idle()) return;
    std::list<pending> taken;
    {
      const std::scoped_lock lock(adding_);
      taken.swap(added_);
    }
    while (!taken.empty()) {
      if (taken.front().does == action::discard) {
        drop_waiting(reader, taken.front().what.listener, taken.front().what.to.peer);
        taken.pop_front();
        --unperformed_;
        continue;
      }
      std::list<pending>& theirs = by_peer_[taken.front().what.to.peer].waiting;
      theirs.splice(taken.front().does == action::overtake ? theirs.begin() : theirs.end(), taken, taken.begin());
    }
    for (auto& [peer, theirs] : by_peer_) perform_in_order(reader, theirs);
  }

  void perform_in_order(channel& reader, peer_state& to) {
    while (!to.waiting.empty()) {
      pending& next = to.waiting.front();
      if ((next.does == action::put && to.puts.size() >= most_puts) || !perform(reader, next)) return;
      if (next.does != action::put) outbox::mark_urgent(reader.links()[next.what.to.peer]);
      stop_waiting(to, to.waiting.begin(), reader.position());
    }
  }

  void stop_waiting(peer_state& to, std::list<pending>::iterator which, std::uint64_t position) {
    which->ring_end = position;
    which->does == action::put ? to.puts.splice(to.puts.end(), to.waiting, which) : (void)to.waiting.erase(which);
    --unperformed_;
  }

  [[gnu::cold]] void drop_waiting(channel& reader, std::uint64_t listener, int to) {
    reader.forget_stall();
    for (auto& [peer, theirs] : by_peer_) {
      if (to != every_peer && to != peer) continue;
      for (auto next = theirs.waiting.begin(); next != theirs.waiting.end();) {
        const auto each = next++;
        if (each->what.listener != listener) continue;
        each->was_dropped = true;
        stop_waiting(theirs, each, reader.position());
      }
    }
  }

  /// Performs what it can, and leaves the rest in `next`. Returns whether nothing is left.
  bool perform(channel& reader, pending& next) const {
    port_put& what = next.what;
    const strategy& plan = rails_.plan();
    // TCP's cost is mostly for each segment. So a short put is cut to fill the frames. A message stays whole.
    const bool fills_frames = next.does == action::put && what.bytes <= plan.eager_bytes;
    // A piece that was split over the rails would hold up every peer's next message until it had landed.
    const std::uint64_t unsplit = reader.data_path().splitter().longest_unsplit() / 4096 * 4096;
    const std::uint64_t longest = plan.write ? std::min<std::uint64_t>(plan.piece_bytes, unsplit) : plan.eager_bytes;
    while (what.bytes != 0) {
      const std::uint64_t most = fills_frames ? reader.out().room_in_segment(reader.links()[what.to.peer]) : longest;
      const std::uint64_t piece = std::min(what.bytes, most);
      const std::uint64_t from = what.from - (what.from_window == host_window ? first_address : 0);
      if (!reader.try_perform(descriptor::transfer(command::put, what.to, what.from_window, from, piece))) return false;
      what.to.offset += piece;
      what.from += piece;
      what.bytes -= piece;
    }
    return true;
  }

  std::uint64_t finish(in_flight_queue& in_flight, std::uint64_t position) override {
    std::uint64_t finished = position;
    for (auto& [peer, theirs] : by_peer_) theirs.finished = position;
    in_flight.for_each_unended([&](const in_flight_op& entry) {
      if (reached(finished, entry.position)) finished = entry.position;
      const auto found = by_peer_.find(entry.on->peer);
      if (found != by_peer_.end() && reached(found->second.finished, entry.position))
        found->second.finished = entry.position;
    });
    for (auto each = by_peer_.begin(); each != by_peer_.end();) {
      end_puts(each->second);
      each = each->second.waiting.empty() && each->second.puts.empty() ? by_peer_.erase(each) : std::next(each);
    }
    in_flight.pass_stalled();
    return finished;
  }

  void end_puts(peer_state& to) {
    for (; !to.puts.empty() && reached(to.finished, to.puts.front().ring_end); to.puts.pop_front()) {
      const port_put& ended = to.puts.front().what;
      const std::scoped_lock lock(listening_);
      if (const auto found = listeners_.find(ended.listener); found != listeners_.end())
        found->second->put_ended(ended.cookie, to.puts.front().was_dropped);
    }
  }

  void receive(std::uint64_t listener, std::span<const std::byte> message) override {
    const std::scoped_lock lock(listening_);
    if (const auto found = listeners_.find(listener); found != listeners_.end())
      found->second->message_arrived(message);
  }

  rail_set& rails_;
  std::size_t index_;
  const mailbox& shared_;
  inline_progress* callers_;
  std::function<void()> wake_;
  window_route route_;

  // Changing the listeners takes both mutexes, and calling one takes either.
  std::mutex ending_;
  std::mutex listening_;
  ordered_map<std::uint64_t, port_listener*> listeners_;
  std::uint64_t last_listener_ = 0;

  std::mutex adding_;
  std::list<pending> added_;
  std::atomic<std::size_t> unperformed_{0};

  // Under the lock of the engine that carries the channel.
  ordered_map<int, peer_state> by_peer_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

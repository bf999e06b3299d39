// Serves one ring on one rail: performs its descriptors in order, and reports how far they have come.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <warpweft/proxy/outbox.hpp>
#include <warpweft/proxy/ring_reader.hpp>
#include <warpweft/proxy/transfers.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

class channel {
 public:
  channel(port& owner, int index, const ring& source, std::vector<side_ring*> sides)
      : ring_(source),
        position_(source.progress->consumed),
        port_(owner),
        links_(owner.ranks, index),
        out_(owner),
        transfers_(owner, out_, std::move(sides)),
        quiet_wanted_(position_),
        quieted_(position_) {}

  static std::size_t buffer_bytes(const strategy& plan) { return outbox::buffer_bytes(plan) + ledger::buffer_bytes; }

  link_table& links() { return links_; }
  outbox& out() { return out_; }
  transfers& moves() { return transfers_; }

  /// Whether `serve` would find nothing to do.
  [[nodiscard]] bool idle() const {
    descriptor next;
    return settled_ && out_.idle() && !ring_.read(position_, next);
  }

  [[nodiscard]] bool stalled() const { return stalled_on_ != nullptr; }

  /// Returns whether the ring moved on.
  bool serve(haste how) {
    const std::uint64_t before = position_;
    out_.pay_debts();
    if (begin_quiet()) drain();
    begin_quiet();
    out_.send(stalled() ? haste::all_frames : how);
    report();
    return position_ != before;
  }

  /// Acts as if a `quiet` stood before `end`, or after the last descriptor in the ring if `end` is null. Returns the
  /// position that `quieted` will reach.
  std::uint64_t request_quiet(const std::uint64_t* end) {
    const std::uint64_t goal = end != nullptr ? observe(*end) : ring_.end(position_);
    want_quiet(goal);
    return goal;
  }

  /// One without which the channel cannot go on, or null.
  [[nodiscard]] const link* awaited_link() {
    if (const pending* entry = transfers_.open().oldest()) return entry->on;
    return stalled() || awaited_.empty() ? stalled_on_ : awaited_.back();
  }

 private:
  /// One pass over the ring at most, so that other channels and the network get their turns. This loop bounds the
  /// message rate, so all that it calls is inlined, except what is marked as rare.
  [[gnu::flatten, gnu::noinline]] void drain() {
    const ring source = ring_;  // local copies, which the stores into frames cannot alias
    std::uint64_t position = position_;
    descriptor item;
    for (const std::uint64_t end = position + source.size(); position != end && source.read(position, item);) {
      if (!perform(item, position)) break;
      stalled_on_ = nullptr;
      ++position;
    }
    port_.count.descriptors += position - position_;
    position_ = position;
    publish(source.progress->consumed, position);
  }

  /// False: try again later.
  bool perform(const descriptor& item, std::uint64_t position) {
    if (item.what() >= command::fence) [[unlikely]] {
      return order(item.what(), position);
    }
    const window_route* window = port_.windows[item.window()];
    const auto peer = static_cast<std::size_t>(item.peer());
    if (window == nullptr || peer >= window->parts.size()) [[unlikely]] {
      return refuse(item.window(), item.peer());
    }
    link& to = links_[item.peer()];
    if (to.epoch != epoch_) [[unlikely]] {
      enter_epoch(to);
    }
    const bool done = perform({item, position, to, *window, window->parts[peer]});
    if (done) {
      ++to.operations;
    } else if (std::exchange(stalled_on_, &to) == nullptr) {
      ++to.stalls;
    }
    return done;
  }

  bool perform(const task& work) {
    const descriptor& item = work.item;
    const auto counted = [&](bool done, std::uint64_t bytes) {
      if (done) work.to.bytes += bytes;
      return done;
    };
    if (item.what() == command::put_value) return counted(transfers_.put_value(work), item.modifier());
    if (item.what() <= command::get) return counted(transfers_.move(work), item.bytes());
    if (item.what() == command::atomic_fetch) return transfers_.fetch(work);
    if (item.what() == command::atomic_add) return notify(work, wire::kind::atomic_add);
    return transfers_.striped().settle() && notify(work, wire::kind::signal);
  }

  bool notify(const task& work, wire::kind what) {
    if (out_.append(work.to, work.record(what, work.item.modifier(), work.item.value())) == nullptr) return false;
    work.to.urgent = true;
    return true;
  }

  [[gnu::noinline]] bool order(command what, std::uint64_t position) {
    if (!transfers_.striped().settle()) return false;
    if (what == command::fence) {
      fence_epoch_ = ++epoch_;
    } else {
      want_quiet(position + 1);
    }
    return true;
  }

  /// A fence, and the start of a quiet, begin an epoch. Each link catches up when it is next used, so neither costs
  /// anything for the peers that it does not concern.
  [[gnu::noinline]] void enter_epoch(link& to) {
    if (to.epoch < fence_epoch_ && to.epoch != 0) to.fence_mark = to.mark();
    to.epoch = epoch_;
    if (!std::exchange(to.dirty, true)) dirty_.push_back(&to);
  }

  [[gnu::cold, gnu::noinline]] bool refuse(std::uint32_t window, int peer) const {
    port_.control.fail(
        status::out_of_bounds,
        text("an operation of rank %d names window %u on rank %d, which was released", port_.rank, window, peer));
    return false;
  }

  void want_quiet(std::uint64_t goal) {
    if (reached(quiet_wanted_, goal)) return;
    quiet_wanted_ = goal;
    settled_ = false;
  }

  /// One round covers every quiet that has been read. False while it waits for the other rails, so that no further
  /// stripes hold it up.
  bool begin_quiet() {
    if (quieting_ || reached(quieted_, quiet_wanted_) || position_ == quieted_) return true;
    if (!transfers_.striped().settle()) return false;
    quieting_ = true;
    quiet_round_ = position_;
    ++epoch_;
    awaited_.swap(dirty_);
    for (link* each : awaited_) {
      each->dirty = false;
      each->quiet_mark = each->mark();
      out_.confirm(*each, each->quiet_mark);
    }
    return true;
  }

  void report() {
    const pending* oldest = transfers_.open().oldest();
    const std::uint64_t finished = oldest == nullptr ? position_ : oldest->position;
    publish(ring_.progress->finished, finished);
    while (!awaited_.empty() && awaited_.back()->out.has_landed(awaited_.back()->quiet_mark)) awaited_.pop_back();
    if (quieting_ && awaited_.empty() && reached(finished, quiet_round_)) {
      quieting_ = false;
      quieted_ = quiet_round_;
      publish(ring_.progress->quieted, quieted_);
    }
    if (reached(quieted_, quiet_wanted_)) quiet_wanted_ = quieted_;
    settled_ = oldest == nullptr && !quieting_ && quiet_wanted_ == quieted_;
  }

  ring ring_;
  std::uint64_t position_;
  bool settled_ = true;  // nothing is in the ledger, and no quiet is wanted
  port& port_;
  link_table links_;
  outbox out_;
  transfers transfers_;
  link* stalled_on_ = nullptr;

  std::uint64_t epoch_ = 1;
  std::uint64_t fence_epoch_ = 0;

  std::uint64_t quiet_wanted_;
  std::uint64_t quieted_;
  std::uint64_t quiet_round_ = 0;
  bool quieting_ = false;
  std::vector<link*> dirty_;    // used since the last round began
  std::vector<link*> awaited_;  // by this round
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

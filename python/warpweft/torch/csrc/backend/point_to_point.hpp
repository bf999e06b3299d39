// A group's pending sends and receives. It matches them by source and tag, apart from the collectives and in any order.
// A caller that waits moves them along itself, and otherwise a thread does.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "messages.hpp"
#include "worker.hpp"

namespace warpweft_torch {

class point_to_point : public std::enable_shared_from_this<point_to_point> {
 public:
  point_to_point(std::shared_ptr<communicators> group, std::shared_ptr<worker> callbacks)
      : group_(std::move(group)),
        worker_(std::move(callbacks)),
        departed_(static_cast<std::size_t>(group_->who.size)) {}

  /// `limit` is for each `wait` that is given none.
  work_ptr post(call_name name, const at::Tensor& tensor, int peer, int tag, milliseconds limit) {
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    const c10::DeviceGuard on(tensor.device());  // a default stream's handle stands for the current GPU's
    const auto work = c10::make_intrusive<message_work>(shared_from_this(), name, tensor, peer, limit);
    std::list<message> added(1);
    message& next = added.front();
    next.work = work;
    next.is_send = name.type == c10d::OpType::SEND;
    next.peer = peer;
    next.tag = tag;
    next.tensor = tensor;
    const std::shared_ptr<communicator> gpu = tensor.is_cpu() ? nullptr : group_->gpu();
    next.prepare(gpu.get());
    try {
      const std::scoped_lock lock(mutex_);
      group_->check();
      if (closing_) throw std::runtime_error("the process group has been destroyed");
      if (next.is_send) next.start_send(*group_, gpu.get(), serial_++);
      pending_.splice(pending_.end(), added);
      may_match_ = true;
      if (!thread_.joinable()) thread_ = std::thread([self = shared_from_this()] { self->serve(); });
    } catch (const std::exception& failure) {
      std::rethrow_exception(group_->fail(name.bare(), message_of(failure)));
    }
    if (!advance()) posted_.notify_one();
    return work;
  }

  /// Tells the peers, and waits up to `limit` for the sends and the matched receives. The other receives fail.
  void close(milliseconds limit) {
    {
      const std::scoped_lock lock(mutex_);
      closing_ = true;
      for (int peer = 0; peer < group_->who.size; ++peer) say_goodbye(peer);
    }
    posted_.notify_one();
    join_unless_self(thread_);
    for (const auto began = steady_clock::now(); !advance(); back_off(steady_clock::now() - began)) {
      if (steady_clock::now() - began > limit)
        group_->abort("it was destroying its group, and a send was never received");
    }
    try {
      group_->cpu()->world().close_messages();
      if (const auto gpu = group_->gpu()) gpu->world().close_messages();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the world has failed, and every rank knows
    }
  }

 private:
  class message_work final : public host_work {
   public:
    message_work(std::shared_ptr<point_to_point> among, call_name name, const at::Tensor& tensor, int from_or_to,
                 milliseconds limit)
        : host_work(among->group_, name, {tensor}, {tensor}),
          peer(from_or_to),
          among_(std::move(among)),
          limit_(limit) {}

    [[nodiscard]] int sourceRank() const override { return peer; }

    bool wait(milliseconds timeout) override {
      for (const auto began = steady_clock::now(); !isCompleted();) {
        among_->advance();
        if (isCompleted()) break;
        const steady_clock::duration waited = steady_clock::now() - began;
        if (timeout != kNoTimeout && waited > timeout) throw_expiry(timeout);
        if (timeout == kNoTimeout && waited > limit_) {
          const std::string awaited = peer == message::anyone ? "any rank" : c10::str("rank ", peer.load());
          group_->abort(c10::str("its ", call(), " timed out after ", limit_.count(), " ms waiting for ", awaited));
        }
        back_off(waited);
      }
      return host_work::wait(kNoTimeout);
    }

    std::atomic<int> peer;

   private:
    const std::shared_ptr<point_to_point> among_;
    const milliseconds limit_;
  };

  /// So that a receive from this rank need not wait for its time-out.
  void say_goodbye(int peer) try {
    const label goodbye{0, at::kByte, label::kind::goodbye, 0};
    std::unique_ptr<transfer> sent = group_->cpu()->world().send(std::nullopt, peer, goodbye.bits(), nullptr, 0);
    pending_.emplace_back().is_send = true;
    pending_.back().data = std::move(sent);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that rank has left, or the world has failed
  }

  /// Returns whether nothing is pending any more.
  bool advance() {
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    std::list<message> ended;
    std::unique_lock lock(mutex_);
    if (pending_.empty()) return true;
    const std::optional<std::string> failure = take_arrivals();
    for (auto next = pending_.begin(); next != pending_.end();) {
      const auto each = next++;
      if (has_ended(*each, failure)) ended.splice(ended.end(), pending_, each);
    }
    const bool is_idle = pending_.empty();
    lock.unlock();  // callbacks may post, and releasing a tensor can take Python's lock
    for (message& each : ended) {
      each.data.reset();  // after a failure, this waits until the memory is free
      if (each.work) worker_->announce(each.work);
    }
    return is_idle;
  }

  /// Gives each arrival to the first receive that accepts it. Returns the group's failure, if it has one.
  std::optional<std::string> take_arrivals() try {
    group_->check();
    const std::shared_ptr<communicator> cpu = group_->cpu();
    while (const std::optional<envelope> next = cpu->world().probe(std::nullopt, std::nullopt)) {
      if (label::of(*next).what == label::kind::goodbye) {
        departed_[static_cast<std::size_t>(next->source)] = true;
        discard(*next);
      } else {
        unmatched_.push_back(*next);
        may_match_ = true;
      }
    }
    if (std::exchange(may_match_, false)) match();
    if (closing_) {  // two ranks that leave could otherwise wait for each other's receives
      for (const envelope& each : std::exchange(unmatched_, {})) discard(each);
    }
    return std::nullopt;
  } catch (const std::exception& failure) {
    return message_of(failure);
  }

  void match() {
    for (message& each : pending_) {
      if (!each.is_unmatched()) continue;
      const auto found =
          std::ranges::find_if(unmatched_, [&](const envelope& arrived) { return each.accepts(arrived); });
      if (found == unmatched_.end()) continue;
      each.matched = *found;
      static_cast<message_work&>(*each.work).peer = found->source;
      unmatched_.erase(found);
    }
  }

  void discard(const envelope& arrived) { pending_.emplace_back().matched = arrived; }

  /// Settles its work if so.
  bool has_ended(message& each, const std::optional<std::string>& failure) try {
    if (failure) throw std::runtime_error(*failure);
    if (each.is_unmatched()) refuse_if_hopeless(each);
    if (!each.advance(*group_)) return false;
    if (each.work) each.work->settle(nullptr);
    return true;
  } catch (const std::exception& thrown) {
    if (failure) group_->abort(*failure);
    if (!each.work) return true;
    // A rank that leaves must not fail the calls that the others have yet to finish.
    const bool is_local = closing_ || peer_has_left(each);
    const char* call = each.work->call();
    each.work->settle(is_local ? group_->who.error(call, message_of(thrown)) : group_->fail(call, message_of(thrown)));
    return true;
  }

  [[nodiscard]] bool peer_has_left(const message& each) const {
    if (each.peer != message::anyone) return departed_[static_cast<std::size_t>(each.peer)];
    return group_->who.size > 1 && std::ranges::count(departed_, true) + 1 >= group_->who.size;
  }

  void refuse_if_hopeless(const message& receive) const {
    if (closing_) throw std::runtime_error("the process group was destroyed before a message came");
    if (!peer_has_left(receive)) return;
    const std::string sender = receive.peer == message::anyone ? "every other rank" : c10::str("rank ", receive.peer);
    throw std::runtime_error(c10::str(sender, " has left the group without sending tag ", receive.tag));
  }

  void serve() {
    using namespace std::chrono_literals;
    ::pthread_setname_np(::pthread_self(), "ww-torch-p2p");
    for (auto busy_since = steady_clock::now();; advance()) {
      std::unique_lock lock(mutex_);
      if (pending_.empty()) {
        posted_.wait(lock, [&] { return closing_ || !pending_.empty(); });
        busy_since = steady_clock::now();
      }
      if (closing_) return;
      lock.unlock();
      back_off(steady_clock::now() - busy_since + 800us);  // it never spins, since the caller is computing
    }
  }

  const std::shared_ptr<communicators> group_;
  const std::shared_ptr<worker> worker_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::list<message> pending_;     // in the order posted
  std::list<envelope> unmatched_;  // in the order of arrival
  std::vector<bool> departed_;
  std::uint16_t serial_ = 0;
  bool may_match_ = false;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace warpweft_torch

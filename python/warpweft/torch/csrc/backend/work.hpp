// The `c10d::Work`s that calls return.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include <algorithm>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "communicator.hpp"
#include "tensors.hpp"

namespace warpweft_torch {

using std::chrono::milliseconds;
using std::chrono::steady_clock;
using work_ptr = c10::intrusive_ptr<c10d::Work>;
using future_ptr = c10::intrusive_ptr<c10::ivalue::Future>;
using event_ptr = std::shared_ptr<const c10::Event>;

/// It follows the stream's work so far, and may outlive the stream.
inline event_ptr record_event(c10::Stream stream) {
  auto event = std::make_shared<c10::Event>(stream.device_type());
  event->record(stream);
  return event;
}

/// A call's name, in the form that the profiler shows.
struct call_name {
  const char* title;
  c10d::OpType type;

  [[nodiscard]] const char* bare() const { return title + std::string_view("warpweft:").size(); }
};

/// Between two polls of a wait that has lasted so long.
inline void back_off(steady_clock::duration waited) {
  using namespace std::chrono_literals;
  if (waited < 400us) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<steady_clock::duration>(waited / 8, 1ms));
}

inline future_ptr make_future(std::vector<c10::Device> devices = {}) {
  return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::create(c10::TensorType::get()), std::move(devices));
}

/// It keeps the call's tensors alive.
class tensor_work : public c10d::Work {
 public:
  tensor_work(std::shared_ptr<communicators> group, call_name name, tensor_list inputs, tensor_list outputs)
      : Work(group->who.rank, name.type, name.title, inputs),
        group_(std::move(group)),
        name_(name),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)) {}

  [[nodiscard]] const char* call() const { return name_.bare(); }

  tensor_list result() override {
    TORCH_CHECK(isCompleted(), group_->who.prefix(call()), "result() came before the work had ended; wait() first");
    if (const std::exception_ptr failure = exception()) std::rethrow_exception(failure);
    return outputs_;
  }

 protected:
  [[noreturn]] void throw_expiry(milliseconds timeout) const {
    std::rethrow_exception(group_->who.error(call(), c10::str("wait() timed out after ", timeout.count(),
                                                              " ms. The call goes on, and still uses its tensors.")));
  }

  const std::shared_ptr<communicators> group_;
  const call_name name_;
  const tensor_list inputs_;
  const tensor_list outputs_;
};

/// Work that a thread of the host ends, with `settle` and then `announce`.
class host_work : public tensor_work {
 public:
  using tensor_work::tensor_work;

  void settle(std::exception_ptr failure) {
    const std::scoped_lock lock(mutex_);
    settled_ = true;
    outcome_ = std::move(failure);
    awaited_ = future_;
  }

  /// After `settle`: whether `announce` may run the caller's callbacks, which can take any time.
  [[nodiscard]] bool has_callbacks() const { return awaited_ != nullptr; }

  void announce() {
    if (awaited_) complete(*awaited_);
    finish(outcome_);
  }

  bool wait(milliseconds timeout) override {
    if (std::unique_lock lock(mutex_);
        timeout != kNoTimeout && !cv_.wait_for(lock, timeout, [&] { return completed_; })) {
      throw_expiry(timeout);
    }
    return Work::wait(kNoTimeout);
  }

  future_ptr getFuture() override {
    const std::scoped_lock lock(mutex_);
    if (future_) return future_;
    future_ = make_future();
    if (settled_) complete(*future_);  // it has no callback yet
    return future_;
  }

 private:
  void complete(c10::ivalue::Future& future) const {
    outcome_ ? future.setError(outcome_) : future.markCompleted(c10::IValue(outputs_));
  }

  bool settled_ = false;
  std::exception_ptr outcome_;
  future_ptr future_;   // made on demand
  future_ptr awaited_;  // the same, if it was made before `settle`
};

/// Work that has just been enqueued on a GPU's stream. As with NCCL, `wait` makes the current stream wait, and blocks
/// the host only if it is given a time-out.
class stream_work final : public tensor_work {
 public:
  using tensor_work::tensor_work;

  void enqueued_on(c10::Stream stream) {
    stream_ = stream;
    ended_ = record_event(stream);
    finish();  // for the profiler, which times the launch
  }

  [[nodiscard]] const event_ptr& ended() const { return ended_; }

  bool isCompleted() override { return ended_->query(); }
  bool isSuccess() const override { return !exception(); }

  std::exception_ptr exception() const override try {
    group_->check();
    return nullptr;
  } catch (const std::exception& failure) {
    return group_->fail(call(), failure.what());
  }

  bool wait(milliseconds timeout) override {
    for (const auto began = steady_clock::now(); timeout != kNoTimeout && !isCompleted();) {
      if (steady_clock::now() - began > timeout) throw_expiry(timeout);
      back_off(steady_clock::now() - began);
    }
    synchronize();
    if (const std::exception_ptr failure = exception()) std::rethrow_exception(failure);
    return true;
  }

  void synchronize() override {
    blockCurrentStream();
    Work::synchronize();
  }

  void blockCurrentStream() override { ended_->block(current_stream(stream_->device())); }
  tensor_list result() override { return outputs_; }

  /// It is complete at once, and has an event that its users' streams wait for.
  future_ptr getFuture() override {
    const std::scoped_lock lock(mutex_);
    if (future_) return future_;
    const c10::StreamGuard on(*stream_);
    future_ = make_future({stream_->device()});
    const std::exception_ptr failure = exception();
    failure ? future_->setError(failure) : future_->markCompleted(c10::IValue(outputs_), storages());
    return future_;
  }

 private:
  /// A future records an event only for the devices of its storages, which are its value's unless it is given others.
  [[nodiscard]] std::optional<std::vector<c10::ivalue::Future::WeakStorage>> storages() const {
    if (!outputs_.empty()) return std::nullopt;
    std::vector<c10::ivalue::Future::WeakStorage> read;
    read.reserve(inputs_.size());
    for (const at::Tensor& each : inputs_) read.push_back(each.storage().getWeakStorageImpl());
    return read;
  }

  std::optional<c10::Stream> stream_;
  event_ptr ended_;
  future_ptr future_;
};

/// The calls between `startCoalescing` and `endCoalescing`.
class batch_work final : public c10d::Work {
 public:
  batch_work(int rank, std::vector<work_ptr> parts) : Work(rank, c10d::OpType::COALESCED), parts_(std::move(parts)) {}

  bool isCompleted() override {
    return std::ranges::all_of(parts_, [](const work_ptr& part) { return part->isCompleted(); });
  }
  bool isSuccess() const override { return !exception(); }

  std::exception_ptr exception() const override {
    const auto failed = std::ranges::find_if(parts_, [](const work_ptr& part) { return !part->isSuccess(); });
    return failed == parts_.end() ? nullptr : (*failed)->exception();
  }

  bool wait(milliseconds timeout) override {
    for (const work_ptr& part : parts_) part->wait(timeout);
    Work::synchronize();
    return true;
  }

  /// Each part's future waits for the one before. The last has only its own part's event, so the current stream waits
  /// for the parts that are on a GPU.
  future_ptr getFuture() override {
    future_ptr last;
    for (const work_ptr& part : parts_) {
      if (!part->getFuture()->devices().empty()) part->blockCurrentStream();
      const auto next = [future = part->getFuture()](c10::ivalue::Future& before) {
        (void)before.value();  // throws its failure
        return future;
      };
      last = last ? last->thenAsync(next, last->elementType()) : part->getFuture();
    }
    if (!last) (last = make_future())->markCompleted(c10::IValue(tensor_list()));
    return last;
  }

 private:
  std::vector<work_ptr> parts_;
};

}  // namespace warpweft_torch

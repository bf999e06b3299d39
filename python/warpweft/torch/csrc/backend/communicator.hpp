// A group's engine for one device, and the pair of them that a group has.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <array>
#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "../engine/engine.hpp"
#include "identity.hpp"
#include "lingering.hpp"

namespace warpweft_torch {

inline c10::Stream current_stream(c10::Device on) { return c10::impl::VirtualGuardImpl(on.type()).getStream(on); }

/// PyTorch's allocator then keeps a GPU tensor's memory until the stream's work has ended, even if the tensor is
/// dropped.
inline void record_stream(const at::Tensor& tensor, c10::Stream stream) {
  c10::impl::VirtualGuardImpl(stream.device_type()).recordDataPtrOnStream(tensor.storage().data_ptr(), stream);
}

/// Kernels that wait for peers must not be on an `urgent` one, where copies would be stuck behind them.
inline c10::Stream pooled_stream(c10::Device on, bool urgent) {
  return c10::impl::VirtualGuardImpl(on.type()).getStreamFromGlobalPool(on, urgent);
}

/// Its calls act as PyTorch's operators do: on the CPU they have ended when they return, and on a GPU they are on the
/// current stream. So one sequence of calls and operators serves both. One thread at a time makes them.
class communicator {
 public:
  communicator(std::unique_ptr<engine> joined, const identity& who, c10::Device on)
      : rank(who.rank), size(who.size), device(on), engine_(std::move(joined)) {}

  const int rank;
  const int size;
  const c10::Device device;

  [[nodiscard]] engine& world() const { return *engine_; }

  [[nodiscard]] stream_handle stream() const {
    return device.is_cpu() ? engine_->own_stream() : current_stream(device).native_handle();
  }

  /// `enqueue(stream)` launches the work.
  template <class Enqueue>
  void run_with(const Enqueue& enqueue) const {
    stream_handle on = stream();
    enqueue(on);
    if (device.is_cpu()) engine_->await(on);
  }

  void run(const collective_call& call) const {
    run_with([&](stream_handle on) {
      engine_->enqueue(on, call);
      if (device.is_cpu() && may_end_alone(call.what)) engine_->enqueue(on, {.what = collective::barrier});
    });
  }

 private:
  /// Whether a rank can finish without hearing from all the others. A barrier then makes a mismatch raise in the same
  /// call on every rank. A GPU's call has returned by then in any case.
  static bool may_end_alone(collective what) {
    return what == collective::broadcast || what == collective::reduce || what == collective::gather ||
           what == collective::scatter || what == collective::all_to_all_v;
  }

  std::unique_ptr<engine> engine_;
};

/// The two fail together. Any thread may use them.
class communicators {
 public:
  explicit communicators(identity in_group) : who(std::move(in_group)) {}

  const identity who;

  [[nodiscard]] std::shared_ptr<communicator> cpu() const {
    const std::scoped_lock lock(mutex_);
    if (!cpu_) throw std::runtime_error("the process group has been destroyed");
    return cpu_;
  }

  /// Null before the first collective on a GPU.
  [[nodiscard]] std::shared_ptr<communicator> gpu() const {
    const std::scoped_lock lock(mutex_);
    return gpu_;
  }

  void add(std::unique_ptr<engine> joined, c10::Device on) {
    auto made = std::make_shared<communicator>(std::move(joined), who, on);
    const std::scoped_lock lock(mutex_);
    (on.is_cpu() ? cpu_ : gpu_) = std::move(made);
  }

  /// Throws the first failure.
  void check() const {
    for (const auto& each : both()) {
      if (each) each->world().check();
    }
  }

  /// A world that has failed already keeps its own reason.
  void abort(const std::string& reason) const {
    is_aborted_ = true;
    for (const auto& each : both()) {
      if (each) each->world().abort(reason);
    }
  }

  /// Whether this rank has aborted them, as it does when it raises a failure.
  [[nodiscard]] bool is_aborted() const { return is_aborted_; }

  /// `call` cannot go on, and peers may be waiting for it. Fails the group, and returns the error to raise here.
  [[nodiscard]] std::exception_ptr fail(const char* call, const std::string& why) const {
    abort(c10::str("its ", call, " failed: ", why));
    return who.error(call, why);
  }

  /// Each world ends once its last user has let go.
  void close() {
    std::unique_lock lock(mutex_);
    auto last = std::make_shared<pair>(pair{std::move(cpu_), std::move(gpu_)});
    lock.unlock();
    lingering::release(std::move(last));
  }

 private:
  using pair = std::array<std::shared_ptr<communicator>, 2>;

  [[nodiscard]] pair both() const {
    const std::scoped_lock lock(mutex_);
    return {cpu_, gpu_};
  }

  mutable std::atomic<bool> is_aborted_{false};
  mutable std::mutex mutex_;
  std::shared_ptr<communicator> cpu_;
  std::shared_ptr<communicator> gpu_;
};

}  // namespace warpweft_torch

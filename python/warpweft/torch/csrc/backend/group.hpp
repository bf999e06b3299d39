// A process group from its start to its end. It gives each call to the worker or to a GPU's stream.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "point_to_point.hpp"
#include "start_up.hpp"
#include "worker.hpp"

namespace warpweft_torch {

/// Gives the path of the engine's library for a device, which it may have to build first.
using engine_finder = std::string (*)(c10::Device);

struct call_terms {
  call_name name;
  c10::Device device;
  bool is_async = false;
  milliseconds timeout = c10d::kUnsetTimeout;
  tensor_list inputs{};
  tensor_list outputs{};
  bool fails_on_all_ranks = false;  // so a failure leaves no peer waiting, and the group can go on
};

/// Each group has worlds of its own, so only its members start it, and its failure is its own.
class group {
 public:
  using body = std::function<void(const communicator&)>;

  /// (all)
  group(identity who, c10d::Store& store, milliseconds timeout, engine_finder finder)
      : engines_(std::make_shared<communicators>(std::move(who))), find_engine_(finder), timeout_(bounded(timeout)) {
    try {
      {
        store_exchange exchange(store, this->who(), this->timeout());
        start(at::kCPU, finder(at::kCPU), [&](auto mine, auto everyone) { exchange.all_gather(mine, everyone); });
      }
      engines_->cpu()->run({.what = collective::barrier});  // every rank's keys have gone
    } catch (const std::exception& failure) {
      std::rethrow_exception(engines_->fail("start-up", message_of(failure)));
    }
  }
  group(const group&) = delete;
  group& operator=(const group&) = delete;
  ~group() { close(); }

  [[nodiscard]] const identity& who() const { return engines_->who; }
  [[nodiscard]] const communicators& engines() const { return *engines_; }
  [[nodiscard]] milliseconds timeout() const { return timeout_; }
  void set_timeout(milliseconds timeout) { timeout_ = bounded(timeout); }
  [[nodiscard]] milliseconds limit_for(milliseconds of_call) const {
    return of_call == c10d::kUnsetTimeout ? timeout() : bounded(of_call);
  }

  /// A forked child has none of the group's threads.
  [[nodiscard]] bool is_inherited() const { return ::getpid() != process_; }

  /// (all)
  work_ptr submit(call_terms terms, body run) {
    check_caller(terms.name, terms.device);
    terms.timeout = limit_for(terms.timeout);
    return terms.device.is_cpu() ? submit_to_worker(std::move(terms), std::move(run)) : submit_to_stream(terms, run);
  }

  work_ptr post(call_name name, const at::Tensor& tensor, int peer, int tag, milliseconds limit) {
    check_caller(name, tensor.device());
    TORCH_CHECK(tensor.is_cpu() || !current_stream(tensor.device()).is_capturing(), who().prefix(name.bare()),
                "a graph cannot capture this call");
    return messages_->post(name, tensor, peer, tag, limit);
  }

  /// (all) Starts the GPU's engine, unless it has started. The ranks meet through the CPU's, which notices one that is
  /// lost or makes another call.
  void connect(c10::Device gpu) {
    const std::scoped_lock lock(launching_);
    if (engines_->gpu()) return;
    const std::string library = find_engine_(gpu);
    const auto join = [&](const communicator& cpu) {
      const c10::DeviceGuard on(gpu);
      start(gpu, library, [&](std::span<const std::byte> mine, std::span<std::byte> everyone) {
        cpu.run({collective::all_gather, element::uint8, mine.data(), everyone.data(), mine.size()});
      });
    };
    submit({{"warpweft:start-up on the GPU", c10d::OpType::UNKNOWN}, at::kCPU}, join)->wait();
  }

  /// Events after the group's calls on the GPU so far, and after its current stream's work. Later work is not in them.
  [[nodiscard]] std::vector<event_ptr> gpu_work_so_far() {
    const auto gpu = engines_->gpu();
    if (!gpu) return {};
    std::vector<event_ptr> events{record_event(current_stream(gpu->device))};
    const std::scoped_lock lock(launching_);
    for (const auto& [stream, ended] : last_calls_) events.push_back(ended);
    return events;
  }

  /// Waits for this rank's calls, and ends its part in the group.
  void close() noexcept {  // NOLINT(bugprone-exception-escape): only if no memory or thread is left
    const std::scoped_lock lock(closing_);
    if (std::exchange(closed_, true)) return;
    worker_->stop();
    try {
      for (const event_ptr& each : gpu_work_so_far()) each->synchronize();
    } catch (const std::exception& crash) {
      engines_->abort(message_of(crash));
    }
    messages_->close(timeout());
    engines_->close();
  }

 private:
  /// It must be positive, and fit in nanoseconds.
  static milliseconds bounded(milliseconds timeout) {
    return std::clamp<milliseconds>(timeout, milliseconds(1), std::chrono::years(100));
  }

  void start(c10::Device on, const std::string& library, decltype(join_request::all_gather) all_gather) {
    const int index = on.is_cpu() ? 0 : on.index();
    engines_->add(start_engine(library, {who().rank, who().size, index, timeout(), std::move(all_gather)}), on);
  }

  void check_caller(call_name name, c10::Device device) const {
    TORCH_CHECK(!is_inherited(), who().prefix(name.bare()), "a forked process cannot use its parent's group");
    if (device.is_cpu()) return;
    TORCH_CHECK(device.is_cuda(), who().prefix(name.bare()), "tensors on ", device, " are not supported");
    const auto gpu = engines_->gpu();
    TORCH_CHECK(!gpu || gpu->device == device, who().prefix(name.bare()), "this rank has used the group on ",
                gpu->device, ", so it cannot on ", device, ". A group takes one GPU of each rank.");
  }

  /// Returns the failure, if there is one. As with Gloo and NCCL, autograd sees nothing of the call.
  static std::exception_ptr attempt(const communicators& engines, const call_terms& terms, const body& run) try {
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    engines.check();
    std::shared_ptr<communicator> on = engines.cpu();
    if (!terms.device.is_cpu()) on = engines.gpu();
    on->world().set_timeout(terms.timeout);
    run(*on);
    return nullptr;
  } catch (const std::exception& failure) {
    const char* call = terms.name.bare();
    return terms.fails_on_all_ranks ? engines.who.error(call, message_of(failure))
                                    : engines.fail(call, message_of(failure));
  }

  work_ptr submit_to_worker(call_terms terms, body run) {
    auto work = c10::make_intrusive<host_work>(engines_, terms.name, std::move(terms.inputs), std::move(terms.outputs));
    const bool caller_waits = !terms.is_async;
    auto job = [engines = engines_, terms = std::move(terms), run = std::move(run)] {
      return attempt(*engines, terms, run);
    };
    worker_->submit({work, std::move(job)}, caller_waits);
    return work;
  }

  /// An asynchronous call runs on the group's own stream, after the current one's work so far.
  work_ptr submit_to_stream(const call_terms& terms, const body& run) {
    connect(terms.device);
    const std::scoped_lock lock(launching_);
    c10::Stream stream = current_stream(terms.device);
    if (terms.is_async) {
      c10::Event ready(terms.device.type());
      ready.record(stream);
      if (!own_stream_) own_stream_ = pooled_stream(terms.device, /*urgent=*/false);
      ready.block(stream = *own_stream_);
      for (const tensor_list* used : {&terms.inputs, &terms.outputs}) {  // even if the caller drops them and the work
        for (const at::Tensor& each : *used) record_stream(each, stream);
      }
    }
    const c10::StreamGuard on(stream);
    auto work = c10::make_intrusive<stream_work>(engines_, terms.name, terms.inputs, terms.outputs);
    if (const std::exception_ptr failure = attempt(*engines_, terms, run)) std::rethrow_exception(failure);
    work->enqueued_on(stream);
    if (!stream.is_capturing()) last_calls_[stream] = work->ended();  // the host cannot wait for a captured event
    return work;
  }

  const std::shared_ptr<communicators> engines_;
  const std::shared_ptr<worker> worker_ = std::make_shared<worker>();
  const std::shared_ptr<point_to_point> messages_ = std::make_shared<point_to_point>(engines_, worker_);
  const engine_finder find_engine_;
  const pid_t process_ = ::getpid();
  std::atomic<milliseconds> timeout_;

  std::mutex launching_;  // keeps the kernels of one call together
  std::optional<c10::Stream> own_stream_;
  std::unordered_map<c10::Stream, event_ptr> last_calls_;  // its streams may have been destroyed

  std::mutex closing_;
  bool closed_ = false;
};

}  // namespace warpweft_torch

// The part of the `c10d::Backend` that is not a collective on tensors: its life cycle, batches, messages and barriers.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "arguments.hpp"
#include "monitored_barrier.hpp"
#include "open_groups.hpp"

namespace warpweft_torch {

class group_backend : public c10d::Backend {
 public:
  /// (all)
  group_backend(const identity& who, c10d::Store& store, milliseconds timeout, engine_finder finder)
      : Backend(who.rank, who.size), group_(open_groups::make(who, store, timeout, finder)) {
    options_->timeout = timeout;
    options_->group_name = who.name;
    options_->global_ranks_in_group.assign(who.global_ranks.begin(), who.global_ranks.end());
    init();
  }

  [[nodiscard]] const std::shared_ptr<group>& members() const { return group_; }

  // NOLINTNEXTLINE(readability-const-return-type): PyTorch's signature
  [[nodiscard]] const std::string getBackendName() const override { return options_->backend; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  void setTimeout(milliseconds timeout) override { group_->set_timeout(options_->timeout = timeout); }
  std::uint64_t getSequenceNumberForGroup() override { return calls_; }
  void eagerConnectSingleDevice(at::Device device) override {
    if (!device.is_cpu()) group_->connect(device);
  }

  c10d::ErrorType getError() override try {
    group_->engines().check();
    return c10d::ErrorType::SUCCESS;
  } catch (const std::exception&) {
    return c10d::ErrorType::COMM_ERROR;
  }

  void abort() override { group_->engines().abort({}); }

  /// It raises a failure of the GPU's last calls, which no later call can.
  void shutdown() override {
    if (group_->is_inherited()) return;
    const abort_timer timer(group_->engines(), exception_in_flight());
    std::exception_ptr failure;
    try {
      for (const event_ptr& each : group_->gpu_work_so_far()) each->synchronize();
      const auto gpu = group_->engines().gpu();
      if (gpu && !group_->engines().is_aborted()) gpu->world().check();
    } catch (const std::exception& thrown) {
      failure = group_->engines().fail("destroy_process_group", message_of(thrown));
    }
    group_->close();
    if (failure) std::rethrow_exception(failure);
  }

  /// Calls never wait for each other's peers to start, so a batch only has to collect its works.
  void startCoalescing() override {
    const std::scoped_lock lock(batching_);
    batch_.emplace();
  }

  work_ptr endCoalescing() override {
    const std::scoped_lock lock(batching_);
    checks("endCoalescing").require(batch_.has_value(), "no batch has been started");
    return c10::make_intrusive<batch_work>(rank_, *std::exchange(batch_, std::nullopt));
  }

  work_ptr send(tensor_list& tensors, int to, int tag) override {
    return post({"warpweft:send", c10d::OpType::SEND}, tensors, checks("send").member(to), tag);
  }
  work_ptr recv(tensor_list& tensors, int from, int tag) override {
    return post({"warpweft:recv", c10d::OpType::RECV}, tensors, checks("recv").member(from), tag);
  }
  work_ptr recvAnysource(tensor_list& tensors, int tag) override {
    return post({"warpweft:recvAnySource", c10d::OpType::RECVANYSOURCE}, tensors, message::anyone, tag);
  }

  /// It is the CPU engine's on any device, and first waits for the GPU's current stream and the group's earlier calls.
  work_ptr barrier(const c10d::BarrierOptions& options) override {
    const std::vector<event_ptr> earlier = group_->gpu_work_so_far();
    const auto meet = [earlier, &engines = group_->engines()](const communicator& on) {  // a group outlasts its jobs
      for (const event_ptr& each : earlier) each->synchronize();
      engines.check();
      on.run({.what = collective::barrier});
    };
    return submit({{"warpweft:barrier", c10d::OpType::BARRIER}, at::kCPU, options.asyncOp, options.timeout}, meet);
  }

  /// It names every rank that has not come, with or without `wait_all_ranks`.
  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) override {
    monitored_barrier(*group_, group_->limit_for(options.timeout));
  }

 protected:
  [[nodiscard]] arguments checks(const char* call) const { return {group_->who(), call}; }

  work_ptr submit(call_terms terms, group::body run) {
    for (const tensor_list* used : {&terms.inputs, &terms.outputs}) {
      for (const at::Tensor& each : *used) {
        checks(terms.name.bare())
            .require(each.device() == terms.device, "its tensors are on both ", terms.device, " and ", each.device());
      }
    }
    ++calls_;
    return batched(group_->submit(std::move(terms), std::move(run)));
  }

 private:
  work_ptr post(call_name name, const tensor_list& tensors, int peer, int tag) {
    const arguments given = checks(name.bare());
    given.dense(given.only(tensors));
    if (name.type != c10d::OpType::SEND) given.writable(tensors.front());
    given.require(tag != monitored_barrier_tag, "tag ", tag, " is reserved");
    return batched(group_->post(name, tensors.front(), peer, tag, group_->timeout()));
  }

  work_ptr batched(work_ptr work) {
    const std::scoped_lock lock(batching_);
    if (batch_) batch_->push_back(work);
    return work;
  }

  const std::shared_ptr<group> group_;
  const c10::intrusive_ptr<Options> options_ = c10::make_intrusive<Options>("warpweft");
  std::atomic<std::uint64_t> calls_{0};
  std::mutex batching_;
  std::optional<std::vector<work_ptr>> batch_;
};

}  // namespace warpweft_torch

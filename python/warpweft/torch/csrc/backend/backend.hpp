// The `c10d::Backend`'s collectives. Each checks its arguments, and gives the group a body from `collectives.hpp`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "collectives.hpp"
#include "group_backend.hpp"

namespace warpweft_torch {

class backend final : public group_backend {
  using op = c10d::OpType;
  using list_of_lists = std::vector<tensor_list>;

 public:
  /// (all)
  backend(const identity& who, c10d::Store& store, milliseconds timeout, engine_finder finder)
      : group_backend(who, store, timeout, finder), finder_(finder) {}

  [[nodiscard]] bool supportsSplitting() const override { return true; }

  /// Only the new group's members take part.
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Options>& options) override {
    const auto own = std::ranges::find(ranks, rank_);
    if (own == ranks.end()) return nullptr;
    identity who{static_cast<int>(own - ranks.begin()), static_cast<int>(ranks.size()), options->group_name, {}};
    const std::vector<std::int64_t>& global = members()->who().global_ranks;
    for (const int each : ranks) {
      const int member = checks("split_group").member(each);
      who.global_ranks.push_back(global.empty() ? member : global[static_cast<std::size_t>(member)]);
    }
    auto made = c10::make_intrusive<backend>(who, *store, options->timeout, finder_);
    if (bound_device_id_ && members()->engines().gpu()) made->eagerConnectSingleDevice(*bound_device_id_);
    return made;
  }

  work_ptr broadcast(tensor_list& tensors, const c10d::BroadcastOptions& options) override {
    const arguments given = checks("broadcast");
    const at::Tensor& tensor = given.only(tensors);
    const int root = given.member(options.rootRank);
    given.dense(tensor);
    if (rank_ != root) given.writable(tensor);
    return run({"warpweft:broadcast", op::BROADCAST}, options, tensors, tensors,
               [=](const communicator& on) { warpweft_torch::broadcast(on, tensor, root); });
  }

  work_ptr allreduce(tensor_list& tensors, const c10d::AllreduceOptions& options) override {
    const arguments given = checks("all_reduce");
    const at::Tensor& tensor = given.only(tensors);
    if (tensor.is_sparse()) return allreduce_sparse(tensors, options);
    given.dense(tensor);
    const reduction plan = given.reduce(tensor.scalar_type(), options.reduceOp);
    return run({"warpweft:all_reduce", op::ALLREDUCE}, options, tensors, tensors,
               [=](const communicator& on) { all_reduce(on, tensor, plan); });
  }

  work_ptr allreduce_sparse(tensor_list& tensors, const c10d::AllreduceOptions& options) override {
    const arguments given = checks("all_reduce");
    const at::Tensor& tensor = given.only(tensors);
    given.require(options.reduceOp.op_ == c10d::ReduceOp::SUM, "sparse tensors support only ReduceOp.SUM");
    c10d::AllreduceOptions chosen = options;
    chosen.asyncOp =
        options.asyncOp && tensor.is_cpu();  // the host waits for the sizes, and the tensor gets new memory
    return run({"warpweft:all_reduce", op::_ALLREDUCE_SPARSE}, chosen, tensors, tensors,
               [=](const communicator& on) { all_reduce_sparse(on, tensor); });
  }

  /// Tensors of one dtype go as one call.
  work_ptr allreduce_coalesced(tensor_list& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    const std::vector<reduction> plans = plan_each(checks("all_reduce_coalesced"), tensors, options.reduceOp);
    const auto is_like_first = [&](const at::Tensor& each) { return each.dtype() == tensors.front().dtype(); };
    const bool packs = tensors.size() > 1 && std::ranges::all_of(tensors, is_like_first);
    return run({"warpweft:all_reduce_coalesced", op::ALLREDUCE_COALESCED}, options, tensors, tensors,
               [=](const communicator& on) {
                 const tensor_list reduced = packs ? tensor_list{pack(tensors)} : tensors;
                 for (std::size_t i = 0; i < reduced.size(); ++i) all_reduce(on, reduced[i], plans[i]);
                 if (packs) unpack(reduced.front(), tensors);
               });
  }

  work_ptr reduce(tensor_list& tensors, const c10d::ReduceOptions& options) override {
    const arguments given = checks("reduce");
    const at::Tensor& tensor = given.only(tensors);
    const int root = given.member(options.rootRank);
    given.dense(tensor);
    if (rank_ == root) given.writable(tensor);
    const reduction plan = given.reduce(tensor.scalar_type(), options.reduceOp);
    return run({"warpweft:reduce", op::REDUCE}, options, tensors, tensors,
               [=](const communicator& on) { warpweft_torch::reduce(on, tensor, tensor, plan, root); });
  }

  work_ptr allgather(list_of_lists& lists, tensor_list& inputs, const c10d::AllgatherOptions& options) override {
    const arguments given = checks("all_gather");
    const tensor_list& outputs = given.only(lists);
    const at::Tensor& input = given.only(inputs);
    given.parts(outputs, input);
    given.same_length(own_of(outputs), input);
    return run({"warpweft:all_gather", op::ALLGATHER}, options, inputs, outputs,
               [=](const communicator& on) { all_gather(on, outputs, input); });
  }

  work_ptr all_gather_single(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    checks("all_gather").whole_of(output, input);
    return run({"warpweft:all_gather", op::_ALLGATHER_BASE}, options, {input}, {output},
               [=](const communicator& on) { all_gather(on, output, input); });
  }

  /// `lists` has a list like `inputs` for each rank.
  work_ptr allgather_coalesced(list_of_lists& lists, tensor_list& inputs,
                               const c10d::AllgatherOptions& options) override {
    const arguments given = checks("all_gather_coalesced");
    given.require(std::ssize(lists) == size_, "there are ", lists.size(), " output lists for ", size_, " ranks");
    tensor_list outputs;
    for (const tensor_list& list : lists) {
      given.pairs(list, inputs);
      for (std::size_t i = 0; i < list.size(); ++i) {
        given.alike(inputs[i], inputs.front());
        given.alike(list[i], inputs.front());
        given.same_length(list[i], inputs[i]);
        outputs.push_back(list[i]);
      }
    }
    return run({"warpweft:all_gather_coalesced", op::ALLGATHER_COALESCED}, options, inputs, outputs,
               [=](const communicator& on) { all_gather_into_pieces(on, outputs, pack(inputs)); });
  }

  work_ptr all_gather_single_coalesced(tensor_list& outputs, tensor_list& inputs,
                                       const c10d::AllgatherOptions& options) override {
    const arguments given = checks("all_gather_coalesced");
    given.pairs(outputs, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) given.whole_of(outputs[i], inputs[i]);
    return run({"warpweft:all_gather_coalesced", op::ALLGATHER_INTO_TENSOR_COALESCED}, options, inputs, outputs,
               [=](const communicator& on) {
                 for (std::size_t i = 0; i < inputs.size(); ++i) all_gather(on, outputs[i], inputs[i]);
               });
  }

  work_ptr gather(list_of_lists& lists, tensor_list& inputs, const c10d::GatherOptions& options) override {
    const arguments given = checks("gather");
    const at::Tensor& input = given.only(inputs);
    const int root = given.member(options.rootRank);
    const tensor_list outputs = list_at_root(given, lists, input, root);
    return run({"warpweft:gather", op::GATHER}, options, inputs, outputs,
               [=](const communicator& on) { warpweft_torch::gather(on, outputs, input, root); });
  }

  work_ptr gather_single(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) override {
    const arguments given = checks("gather");
    const int root = given.member(options.rootRank);
    rank_ == root ? given.whole_of(output, input) : given.dense(input);
    return run({"warpweft:gather", op::GATHER}, options, {input}, rank_ == root ? tensor_list{output} : tensor_list{},
               [=](const communicator& on) { warpweft_torch::gather(on, output, input, root); });
  }

  work_ptr scatter(tensor_list& outputs, list_of_lists& lists, const c10d::ScatterOptions& options) override {
    const arguments given = checks("scatter");
    const at::Tensor& output = given.only(outputs);
    const int root = given.member(options.rootRank);
    const tensor_list inputs = list_at_root(given, lists, output, root);
    return run({"warpweft:scatter", op::SCATTER}, options, inputs, outputs,
               [=](const communicator& on) { warpweft_torch::scatter(on, output, inputs, root); });
  }

  work_ptr reduce_scatter(tensor_list& outputs, list_of_lists& lists,
                          const c10d::ReduceScatterOptions& options) override {
    const arguments given = checks("reduce_scatter");
    const at::Tensor& output = given.only(outputs);
    const tensor_list& inputs = given.only(lists);
    given.parts(inputs, output);
    given.same_length(own_of(inputs), output);
    const reduction plan = given.reduce(output.scalar_type(), options.reduceOp);
    return run({"warpweft:reduce_scatter", op::REDUCE_SCATTER}, options, inputs, outputs,
               [=](const communicator& on) { warpweft_torch::reduce_scatter(on, output, inputs, plan); });
  }

  work_ptr reduce_scatter_single(at::Tensor& output, at::Tensor& input,
                                 const c10d::ReduceScatterOptions& options) override {
    return reduce_scatter_each({"warpweft:reduce_scatter", op::_REDUCE_SCATTER_BASE}, {output}, {input}, options);
  }

  work_ptr reduce_scatter_single_coalesced(tensor_list& outputs, tensor_list& inputs,
                                           const c10d::ReduceScatterOptions& options) override {
    return reduce_scatter_each({"warpweft:reduce_scatter_coalesced", op::REDUCE_SCATTER_TENSOR_COALESCED}, outputs,
                               inputs, options);
  }

  work_ptr all_to_all_single(at::Tensor& output, at::Tensor& input, std::vector<std::int64_t>& output_rows,
                             std::vector<std::int64_t>& input_rows, const c10d::AllToAllOptions& options) override {
    const arguments given = checks("all_to_all");
    given.dense(input);
    given.alike(output, input);
    const std::vector<std::int64_t> received = given.split(output, output_rows);
    const std::vector<std::int64_t> sent = given.split(input, input_rows);
    const bool is_even = output_rows.empty() && input_rows.empty();
    given.require(!is_even || received == sent, "with no split sizes, the output needs the input's ", input.numel(),
                  " elements, but has ", output.numel());
    return run({"warpweft:all_to_all", op::ALLTOALL_BASE}, options, {input}, {output}, [=](const communicator& on) {
      is_even ? all_to_all(on, output, input) : all_to_all(on, output, input, received, sent);
    });
  }

  work_ptr alltoall(tensor_list& outputs, tensor_list& inputs, const c10d::AllToAllOptions& options) override {
    const arguments given = checks("all_to_all");
    given.pairs(outputs, inputs);
    given.parts(inputs, inputs.front());
    given.parts(outputs, inputs.front());
    return run({"warpweft:all_to_all", op::ALLTOALL}, options, inputs, outputs,
               [=](const communicator& on) { all_to_all(on, outputs, inputs); });
  }

 private:
  template <class CallOptions>
  work_ptr run(call_name name, const CallOptions& options, tensor_list inputs, tensor_list outputs, group::body body) {
    if (name.type != op::BROADCAST && name.type != op::REDUCE) {  // which write on some ranks only
      for (const at::Tensor& each : outputs) checks(name.bare()).writable(each);
    }
    const c10::Device device = (inputs.empty() ? outputs : inputs).front().device();
    return submit({name, device, options.asyncOp, options.timeout, std::move(inputs), std::move(outputs)},
                  std::move(body));
  }

  [[nodiscard]] const at::Tensor& own_of(const tensor_list& parts) const {
    return parts[static_cast<std::size_t>(rank_)];
  }

  /// The root's list of a tensor like `own` for each rank. It is empty elsewhere.
  [[nodiscard]] tensor_list list_at_root(const arguments& given, const list_of_lists& lists, const at::Tensor& own,
                                         int root) const {
    given.dense(own);
    if (rank_ != root) return {};
    given.parts(given.only(lists), own);
    for (const at::Tensor& part : lists.front()) given.same_length(part, own);
    return lists.front();
  }

  static std::vector<reduction> plan_each(const arguments& given, const tensor_list& tensors,
                                          const c10d::ReduceOp& with) {
    given.require(!tensors.empty(), "it was given no tensor");
    std::vector<reduction> plans;
    for (const at::Tensor& each : tensors) {
      given.dense(each);
      plans.push_back(given.reduce(each.scalar_type(), with));
    }
    return plans;
  }

  work_ptr reduce_scatter_each(call_name name, const tensor_list& outputs, const tensor_list& inputs,
                               const c10d::ReduceScatterOptions& options) {
    const arguments given = checks(name.bare());
    given.pairs(outputs, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) given.whole_of(inputs[i], outputs[i]);
    const std::vector<reduction> plans = plan_each(given, inputs, options.reduceOp);
    return run(name, options, inputs, outputs, [=](const communicator& on) {
      for (std::size_t i = 0; i < inputs.size(); ++i)
        warpweft_torch::reduce_scatter(on, outputs[i], inputs[i], plans[i]);
    });
  }

  const engine_finder finder_;
};

}  // namespace warpweft_torch

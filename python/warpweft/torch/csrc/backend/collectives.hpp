// The collectives on tensors, whose arguments have been checked. They are the same on every device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "arguments.hpp"
#include "communicator.hpp"
#include "tensors.hpp"

namespace warpweft_torch {

/// A call from the plain tensor `in` to the plain tensor `out`, whose count is in the tensors' values.
inline collective_call describe(collective what, const at::Tensor& in, const at::Tensor& out, std::int64_t count,
                                int root = 0, reduce_op op = reduce_op::none) {
  const wire_type wire = wire_type_of(in.scalar_type());
  return {what, wire.type, in.const_data_ptr(), out.data_ptr(), static_cast<std::size_t>(count) * wire.per_value,
          root, op};
}

inline void broadcast(const communicator& on, const at::Tensor& tensor, int root) {
  const at::Tensor data = plain(tensor);
  on.run(describe(collective::broadcast, data, data, data.numel(), root));
  if (on.rank != root) deliver(tensor, data);
}

/// What a rank gives to a reduction: the tensor itself, or a plain copy that is widened and multiplied.
inline at::Tensor operand_of(const at::Tensor& tensor, const reduction& plan) {
  if (!plan.factor && plan.as == tensor.scalar_type()) return plain(tensor);
  at::Tensor copy = plain_copy(tensor, plan.as);
  if (!plan.factor) return copy;
  const at::Tensor& factor = plan.factor->tensor_factor;
  if (factor.defined() && !factor.is_cpu()) record_stream(factor, current_stream(factor.device()));
  return factor.defined() ? copy.mul_(factor.reshape({})) : copy.mul_(plan.factor->double_factor);
}

inline void all_reduce(const communicator& on, const at::Tensor& tensor, const reduction& plan) {
  const at::Tensor data = operand_of(tensor, plan);
  on.run(describe(collective::all_reduce, data, data, data.numel(), 0, plan.op));
  deliver(tensor, data);
}

/// Only the root's `output` is used.
inline void reduce(const communicator& on, const at::Tensor& output, const at::Tensor& input, const reduction& plan,
                   int root) {
  const at::Tensor in = operand_of(input, plan);
  const at::Tensor out = on.rank == root ? target_for(output, in, 0) : in;
  on.run(describe(collective::reduce, in, out, in.numel(), root, plan.op));
  if (on.rank == root) deliver(output, out);
}

inline void reduce_scatter(const communicator& on, const at::Tensor& output, const at::Tensor& input,
                           const reduction& plan) {
  const at::Tensor in = operand_of(input, plan);
  const at::Tensor out = target_for(output, in, on.rank * output.numel());
  on.run(describe(collective::reduce_scatter, in, out, out.numel(), 0, plan.op));
  deliver(output, out);
}

inline void reduce_scatter(const communicator& on, const at::Tensor& output, const tensor_list& inputs,
                           const reduction& plan) {
  if (are_even(inputs)) return reduce_scatter(on, output, pack(inputs), plan);
  const at::Tensor own =
      at::empty(output.sizes(), output.options());  // `output` may be an input that is yet to be read
  for (int root = 0; root < on.size; ++root) reduce(on, own, inputs[static_cast<std::size_t>(root)], plan, root);
  output.copy_(own);
}

inline void all_gather(const communicator& on, const at::Tensor& output, const at::Tensor& input) {
  const at::Tensor in = plain(input);
  const at::Tensor out = target_for(output, in, on.rank * in.numel());
  on.run(describe(collective::all_gather, in, out, in.numel()));
  deliver(output, out);
}

/// `outputs` holds every rank's `input`, in rank order, cut into any pieces.
inline void all_gather_into_pieces(const communicator& on, const tensor_list& outputs, const at::Tensor& input) {
  const at::Tensor flat = flat_like(outputs);
  all_gather(on, flat, input);
  unpack(flat, outputs);
}

inline void all_gather(const communicator& on, const tensor_list& outputs, const at::Tensor& input) {
  if (are_even(outputs)) return all_gather_into_pieces(on, outputs, input);
  const at::Tensor& own = outputs[static_cast<std::size_t>(on.rank)];
  own.copy_(input.reshape(own.sizes()));
  for (int root = 0; root < on.size; ++root) broadcast(on, outputs[static_cast<std::size_t>(root)], root);
}

/// Only the root's `output` is used.
inline void gather(const communicator& on, const at::Tensor& output, const at::Tensor& input, int root) {
  const at::Tensor in = plain(input);
  const at::Tensor out = on.rank == root ? target_for(output, in, root * in.numel()) : in;
  on.run(describe(collective::gather, in, out, in.numel(), root));
  if (on.rank == root) deliver(output, out);
}

/// Only the root has `outputs`.
inline void gather(const communicator& on, const tensor_list& outputs, const at::Tensor& input, int root) {
  const at::Tensor flat = on.rank == root ? flat_like(outputs) : input;
  gather(on, flat, input, root);
  unpack(flat, outputs);
}

/// Only the root has `inputs`.
inline void scatter(const communicator& on, const at::Tensor& output, const tensor_list& inputs, int root) {
  const at::Tensor in = on.rank == root ? pack(inputs) : at::empty({0}, output.options());
  const at::Tensor out = target_for(output, in, std::nullopt);
  on.run(describe(collective::scatter, in, out, out.numel(), root));
  deliver(output, out);
}

inline void all_to_all(const communicator& on, const at::Tensor& output, const at::Tensor& input) {
  const at::Tensor in = plain(input);
  const at::Tensor out = target_for(output, in, 0);
  on.run(describe(collective::all_to_all, in, out, in.numel() / on.size));
  deliver(output, out);
}

/// `received` and `sent` have the number of values for each rank.
inline void all_to_all(const communicator& on, const at::Tensor& output, const at::Tensor& input,
                       const std::vector<std::int64_t>& received, const std::vector<std::int64_t>& sent) {
  const at::Tensor in = plain(input);
  const at::Tensor out = target_for(output, in, std::nullopt);
  const auto per_value = static_cast<std::int64_t>(wire_type_of(in.scalar_type()).per_value);
  const at::Tensor table = at::empty({2, on.size}, at::dtype(at::kLong).pinned_memory(!on.device.is_cpu()));
  auto* next = table.data_ptr<std::int64_t>();
  for (const auto* side : {&sent, &received}) {
    for (const std::int64_t values : *side) *next++ = values * per_value;
  }
  const at::Tensor counts = table.to(on.device, at::kLong, /*non_blocking=*/true);
  collective_call call = describe(collective::all_to_all_v, in, out, out.numel());
  call.send_counts = static_cast<const std::size_t*>(counts.const_data_ptr());
  call.recv_counts = call.send_counts + on.size;
  on.run(call);
  deliver(output, out);
}

inline void all_to_all(const communicator& on, const tensor_list& outputs, const tensor_list& inputs) {
  const at::Tensor flat = flat_like(outputs);
  all_to_all(on, flat, pack(inputs), lengths_of(outputs), lengths_of(inputs));
  unpack(flat, outputs);
}

/// Every rank's rows of `own`, one after another. `rows` says how many each has.
inline at::Tensor concatenate(const communicator& on, const at::Tensor& own, const at::Tensor& rows) {
  std::vector<std::int64_t> shape = own.sizes().vec();
  tensor_list parts;
  for (int rank = 0; rank < on.size; ++rank) {
    shape.front() = rows[rank].item<std::int64_t>();
    parts.push_back(at::empty(shape, own.options()));
  }
  all_gather(on, parts, own);
  return at::cat(parts);
}

/// Sums sparse COO tensors: every rank gathers all the entries, and adds them up in rank order.
inline void all_reduce_sparse(const communicator& on, const at::Tensor& tensor) {
  const at::Tensor own = tensor.coalesce();
  std::vector<std::int64_t> facts{own._nnz(), own.sparse_dim()};
  facts.insert(facts.end(), own.sizes().begin(), own.sizes().end());
  at::Tensor all = at::empty({on.size, std::ssize(facts)}, at::dtype(at::kLong).device(on.device));
  all_gather(on, all, at::tensor(facts, all.options()));
  all = all.cpu();
  for (int rank = 1; rank < on.size; ++rank) {
    TORCH_CHECK(all[rank].slice(0, 1).equal(all[0].slice(0, 1)), "mismatch: the sparse tensors of rank 0 and rank ",
                rank, " differ in shape or in their number of sparse dimensions");
  }
  const at::Tensor indices = concatenate(on, own._indices().t(), all.select(1, 0)).t();
  const at::Tensor values = concatenate(on, own._values(), all.select(1, 0));
  tensor.copy_(at::_sparse_coo_tensor_unsafe(indices, values, own.sizes(), own.options()).coalesce());
}

}  // namespace warpweft_torch

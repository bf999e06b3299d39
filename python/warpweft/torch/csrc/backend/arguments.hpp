// Checks a call's arguments on the caller's thread. What it refuses has not started, so the group stays usable.
#pragma once

#include <ATen/MemoryOverlap.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include <cstdint>
#include <string>
#include <vector>

#include "identity.hpp"
#include "tensors.hpp"

namespace warpweft_torch {

/// A `ReduceOp` for one dtype, in an engine's terms.
struct reduction {
  reduce_op op;
  at::ScalarType as;                                     // the dtype, or a wider one that has kernels
  c10::intrusive_ptr<c10d::PreMulSumSupplement> factor;  // null unless the inputs are multiplied first
};

class arguments {
 public:
  arguments(const identity& who, const char* call) : who_(who), call_(call) {}

  template <class... Words>
  void require(bool holds, const Words&... otherwise) const {
    TORCH_CHECK(holds, who_.prefix(call_), otherwise...);
  }

  /// PyTorch's calls take lists from a time when a process could drive several GPUs.
  template <class Item>
  [[nodiscard]] const Item& only(const std::vector<Item>& items) const {
    require(items.size() == 1, "it takes one tensor or list from each rank, but got ", items.size());
    return items.front();
  }

  [[nodiscard]] int member(std::int64_t rank) const {
    require(rank >= 0 && rank < who_.size, "there is no rank ", rank, " in this group of ", who_.size);
    return static_cast<int>(rank);
  }

  void dense(const at::Tensor& tensor) const {
    require(tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
            "it takes dense tensors, not ", tensor.toString());
  }

  void writable(const at::Tensor& output) const {
    require(output.is_sparse() || at::has_internal_overlap(output) != at::MemOverlap::Yes,
            "it cannot write to an expanded tensor, whose elements share memory; clone() it first");
  }

  void alike(const at::Tensor& tensor, const at::Tensor& model) const {
    dense(tensor);
    require(tensor.scalar_type() == model.scalar_type() && tensor.device() == model.device(),
            "its tensors must have one dtype and device, but there are ", model.scalar_type(), " on ", model.device(),
            " and ", tensor.scalar_type(), " on ", tensor.device());
  }

  /// A list with a tensor for each rank.
  void parts(const tensor_list& list, const at::Tensor& model) const {
    require(std::ssize(list) == who_.size, "the list has ", list.size(), " tensors, but the group has ", who_.size,
            " ranks");
    dense(model);
    for (const at::Tensor& part : list) alike(part, model);
  }

  void pairs(const tensor_list& outputs, const tensor_list& inputs) const {
    require(!inputs.empty() && outputs.size() == inputs.size(), "there are ", outputs.size(), " outputs for ",
            inputs.size(), " inputs");
  }

  void same_length(const at::Tensor& part, const at::Tensor& own) const {
    require(part.numel() == own.numel(), "a tensor in the list has ", part.numel(), " elements, but this rank's has ",
            own.numel());
  }

  /// `whole` holds a `part` for each rank.
  void whole_of(const at::Tensor& whole, const at::Tensor& part) const {
    dense(part);
    alike(whole, part);
    require(whole.numel() == part.numel() * who_.size, "a tensor of ", whole.numel(), " elements cannot hold ",
            part.numel(), " for each of ", who_.size, " ranks");
  }

  /// The elements for each rank, from the rows that `all_to_all_single` was given. None stand for equal parts.
  [[nodiscard]] std::vector<std::int64_t> split(const at::Tensor& tensor, std::vector<std::int64_t> rows) const {
    require(tensor.dim() != 0, "a tensor with no dimension cannot be split");
    const std::int64_t all = tensor.size(0);
    if (rows.empty()) {
      require(all % who_.size == 0, all, " rows do not divide equally among ", who_.size, " ranks");
      rows.assign(static_cast<std::size_t>(who_.size), all / who_.size);
    }
    const bool in_range = std::ranges::all_of(rows, [&](std::int64_t each) { return each >= 0 && each <= all; });
    require(std::ssize(rows) == who_.size && in_range && c10::sum_integers(rows) == all, "the split sizes ",
            at::IntArrayRef(rows), " do not divide ", all, " rows among ", who_.size, " ranks");
    for (std::int64_t& each : rows) each *= all == 0 ? 0 : tensor.numel() / all;
    return rows;
  }

  [[nodiscard]] reduction reduce(at::ScalarType dtype, const c10d::ReduceOp& given) const {
    const named_op named = name_of(given.op_);
    const bool bitwise = named.op >= reduce_op::bit_and;
    const bool scales = given.op_ == c10d::ReduceOp::PREMUL_SUM;
    bool suits = false;
    if (at::isComplexType(dtype)) {
      suits = dtype == at::kComplexFloat || dtype == at::kComplexDouble || !scales;
      suits = suits && (named.op == reduce_op::sum || named.op == reduce_op::average);
    } else if (at::isFloatingType(dtype)) {
      suits = !bitwise;
    } else if (at::isIntegralType(dtype, /*includeBool=*/true)) {
      suits = !scales && (dtype != at::kBool || named.op != reduce_op::average);
    }
    reduction plan{named.op, widened(dtype, named.op), {}};
    require(suits && named.op != reduce_op::none && !is_opaque(plan.as), "ReduceOp.", named.name,
            " is not supported for ", dtype, " tensors");
    if (dtype == at::kBool && plan.op == reduce_op::sum) plan.op = reduce_op::bit_or;  // a sum could wrap to 0
    if (scales) {
      plan.factor = c10::dynamic_intrusive_pointer_cast<c10d::PreMulSumSupplement>(given.supplement_);
      require(plan.factor != nullptr, "ReduceOp.PREMUL_SUM has no factor");
    }
    return plan;
  }

 private:
  struct named_op {
    reduce_op op;
    const char* name;
  };

  static named_op name_of(c10d::ReduceOp::RedOpType op) {
    using theirs = c10d::ReduceOp;
    switch (op) {
      case theirs::SUM: return {reduce_op::sum, "SUM"};
      case theirs::PREMUL_SUM: return {reduce_op::sum, "PREMUL_SUM"};
      case theirs::AVG: return {reduce_op::average, "AVG"};
      case theirs::PRODUCT: return {reduce_op::product, "PRODUCT"};
      case theirs::MIN: return {reduce_op::minimum, "MIN"};
      case theirs::MAX: return {reduce_op::maximum, "MAX"};
      case theirs::BAND: return {reduce_op::bit_and, "BAND"};
      case theirs::BOR: return {reduce_op::bit_or, "BOR"};
      case theirs::BXOR: return {reduce_op::bit_xor, "BXOR"};
      default: return {reduce_op::none, "UNUSED"};
    }
  }

  static at::ScalarType widened(at::ScalarType dtype, reduce_op op) {
    if (at::isFloat8Type(dtype)) return at::kFloat;
    if (!at::isIntegralType(dtype, /*includeBool=*/false) || dtype == at::kUInt64) return dtype;
    if (op == reduce_op::average || dtype == at::kUInt32) return at::kLong;
    return dtype == at::kShort || dtype == at::kUInt16 ? at::kInt : dtype;
  }

  const identity& who_;
  const char* call_;
};

}  // namespace warpweft_torch

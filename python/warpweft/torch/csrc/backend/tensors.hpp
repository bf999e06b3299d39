// Tensors as the plain arrays that an engine takes, and the copies that make them so.
#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "../engine/calls.hpp"

namespace warpweft_torch {

using tensor_list = std::vector<at::Tensor>;

/// How a dtype travels: as so many elements for each value.
struct wire_type {
  element type;
  std::size_t per_value;
};

inline wire_type wire_type_of(at::ScalarType dtype) {
  switch (dtype) {
    case at::kChar: return {element::int8, 1};
    case at::kShort: return {element::int16, 1};
    case at::kInt: return {element::int32, 1};
    case at::kLong: return {element::int64, 1};
    case at::kHalf: return {element::float16, 1};
    case at::kBFloat16: return {element::bfloat16, 1};
    case at::kFloat: return {element::float32, 1};
    case at::kDouble: return {element::float64, 1};
    case at::kComplexHalf: return {element::float16, 2};
    case at::ScalarType::BComplex32: return {element::bfloat16, 2};
    case at::kComplexFloat: return {element::float32, 2};
    case at::kComplexDouble: return {element::float64, 2};
    default: return {element::uint8, c10::elementSize(dtype)};
  }
}

/// Whether it travels as bytes that are not its values, and so cannot be reduced.
inline bool is_opaque(at::ScalarType dtype) {
  return wire_type_of(dtype).type == element::uint8 && dtype != at::kByte && dtype != at::kBool;
}

/// Whether its memory holds its values in order. A conjugate view's does not.
inline bool is_plain(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

inline at::Tensor plain_copy(const at::Tensor& tensor, at::ScalarType dtype) {
  return at::empty(tensor.sizes(), tensor.options().dtype(dtype)).copy_(tensor);
}

/// The tensor itself, if it is plain already.
inline at::Tensor plain(const at::Tensor& tensor) {
  return is_plain(tensor) ? tensor : plain_copy(tensor, tensor.scalar_type());
}

/// Where a call that reads the plain tensor `in` should write `output`'s values, as `in`'s dtype. That is `output`
/// itself, unless it is not plain or overlaps `in`. An overlap is allowed if the shorter starts `in_place` values into
/// the longer.
inline at::Tensor target_for(const at::Tensor& output, const at::Tensor& in, std::optional<std::int64_t> in_place) {
  if (is_plain(output) && output.scalar_type() == in.scalar_type()) {
    const auto read = reinterpret_cast<std::uintptr_t>(in.const_data_ptr());
    const auto written = reinterpret_cast<std::uintptr_t>(output.const_data_ptr());
    if (read + in.nbytes() <= written || written + output.nbytes() <= read) return output;
    const auto [longer, shorter] = in.nbytes() < output.nbytes() ? std::pair(written, read) : std::pair(read, written);
    if (in_place && shorter == longer + (static_cast<std::size_t>(*in_place) * in.itemsize())) return output;
  }
  return at::empty(output.sizes(), in.options());
}

/// `written` is `output`, or what stood in for it.
inline void deliver(const at::Tensor& output, const at::Tensor& written) {
  if (!written.is_same(output)) output.copy_(written);
}

inline std::vector<std::int64_t> lengths_of(const tensor_list& parts) {
  std::vector<std::int64_t> lengths;
  lengths.reserve(parts.size());
  for (const at::Tensor& part : parts) lengths.push_back(part.numel());
  return lengths;
}

inline bool are_even(const tensor_list& parts) {
  return std::ranges::all_of(parts, [&](const at::Tensor& part) { return part.numel() == parts.front().numel(); });
}

/// Room for the values of all the `parts`, of which there is at least one.
inline at::Tensor flat_like(const tensor_list& parts) {
  return at::empty({c10::sum_integers(lengths_of(parts))}, parts.front().options());
}

/// Calls `visit(part, piece)` with each part's piece of `flat`, in the part's shape.
template <class Visit>
void for_each_piece(const at::Tensor& flat, const tensor_list& parts, const Visit& visit) {
  std::int64_t first = 0;
  for (const at::Tensor& part : parts) {
    visit(part, flat.narrow(0, first, part.numel()).view(part.sizes()));
    first += part.numel();
  }
}

inline at::Tensor pack(const tensor_list& parts) {
  at::Tensor flat = flat_like(parts);
  for_each_piece(flat, parts, [](const at::Tensor& part, const at::Tensor& piece) { piece.copy_(part); });
  return flat;
}

inline void unpack(const at::Tensor& flat, const tensor_list& parts) {
  for_each_piece(flat, parts, [](const at::Tensor& part, const at::Tensor& piece) { part.copy_(piece); });
}

}  // namespace warpweft_torch

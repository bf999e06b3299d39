// The reductions of one type. Each set of kernels takes seconds to compile, so only averages and the sums of gradients
// get their own, and the other operators share one.
#pragma once

#include <stdexcept>
#include <type_traits>

#include <warpweft/host/stream/collectives.hpp>

#include "kernels.hpp"

namespace warpweft_torch {

template <class T, class Op>
void enqueue_with(ww::stream_view on, const ww::team_view& team, const collective_call& call, Op op) {
  const auto* in = static_cast<const T*>(call.in);
  auto* out = static_cast<T*>(call.out);
  if (call.what == collective::all_reduce) return ww::all_reduce(on, team, in, out, call.count, op);
  if (call.what == collective::reduce) return ww::reduce(on, team, in, out, call.count, op, call.root);
  ww::reduce_scatter(on, team, in, out, call.count, op);
}

template <class T>
ww::any_operator<T> operator_for(reduce_op op) {
  using any = ww::any_operator<T>;
  if (op == reduce_op::sum) return any(ww::sum{});
  if (op == reduce_op::product) return any(ww::product{});
  if (op == reduce_op::minimum) return any(ww::minimum{});
  if (op == reduce_op::maximum) return any(ww::maximum{});
  if constexpr (std::is_integral_v<T>) {
    if (op == reduce_op::bit_and) return any(ww::bit_and{});
    if (op == reduce_op::bit_or) return any(ww::bit_or{});
    if (op == reduce_op::bit_xor) return any(ww::bit_xor{});
  }
  throw std::logic_error("no kernel has this operator for this type");
}

template <element Type>
void enqueue_reduction(ww::stream_view on, const ww::team_view& team, const collective_call& call) {
  using T = type_of<Type>;
  if constexpr (Type == element::float32 || Type == element::bfloat16 || Type == element::float16) {
    if (call.op == reduce_op::sum) return enqueue_with<T>(on, team, call, ww::sum{});
  }
  if constexpr (!std::is_integral_v<T> || Type == element::int64) {
    if (call.op == reduce_op::average) return enqueue_with<T>(on, team, call, ww::average{});
  }
  enqueue_with<T>(on, team, call, operator_for<T>(call.op));
}

}  // namespace warpweft_torch

// A `moe`'s calls on a stream. Each enqueues one kernel, and means what its form in `grid_calls.hpp` does.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include <warpweft/host/stream/collective_kernels.hpp>
#include <warpweft/moe/grid_calls.hpp>
#include <warpweft/moe/owner.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail::mixture {

/// Keeps a kernel that does not depend on `R` out of the programs that never launch it.
template <class R>
using request_for = collective::when_called<request, R>;

template <class Request>
WARPWEFT_KERNEL void WARPWEFT_REGISTER_BOUNDS(96) dispatch_kernel(handle moe, Request asked) {
  run_dispatch<false>(moe, asked);
}

template <class R>
WARPWEFT_KERNEL void WARPWEFT_REGISTER_BOUNDS(96) combine_kernel(handle moe, request asked) {
  run_combine<R, false>(moe, asked);
}

template <class Request>
WARPWEFT_KERNEL void WARPWEFT_REGISTER_BOUNDS(96) combine_weights_kernel(handle moe, Request asked) {
  run_combine_weights<false>(moe, asked);
}

template <class Fault>
WARPWEFT_KERNEL void refusal_kernel(world_handle world, Fault found, status* outcome) {
  const status first = fail_with(world, found);
  if (outcome != nullptr) *outcome = first;
}

inline fault find_host_buffer(stream_view on, const request& asked) {
  const moe_batch& batch = asked.batch;
  const bool has_tokens = batch.count != 0 || asked.follows_route;
  const void* const sources[] = {batch.tokens, batch.scales, batch.experts, batch.weights};
  fault found{};
  const auto look_at = [&](const void* data, lane_argument which) {
    if (found.code == status::ok && data != nullptr)
      found = on_stream::find_host_pointer(on, asked.what, data, 1, which);
  };
  for (const void* data : sources) look_at(has_tokens ? data : nullptr, lane_argument::source);
  look_at(asked.results, lane_argument::source);
  look_at(asked.out, lane_argument::destination);
  look_at(batch.outcome, lane_argument::count);  // the message for that kind names the outcome
  return found;
}

/// Launches the kernel after the `moe`'s earlier calls, with no more blocks than can be resident. A bad argument fails
/// the world in stream order, so that no peer is left waiting.
template <auto Kernel, class R>
void enqueue(stream_view on, const moe_view<R>& exchange, const request& asked) {
  const handle& moe = access::handle(exchange);
  if (moe.world.state == nullptr) {
    throw_error(status::invalid_argument, "%s: the moe's view is empty", to_string(asked.what));
  }
  if (moe.is_stale()) return launch(on, grid{1, 1}, Kernel, moe, asked);  // which reports it
  if (const fault found = find_host_buffer(on, asked); found.code != status::ok) {
    status* outcome = asked.batch.outcome;
    if (outcome != nullptr && !platform::lanes_reach(platform::stream_access::ref(on), outcome)) outcome = nullptr;
    return launch(on, grid{1, 1}, refusal_kernel<collective::when_called<fault, R>>, moe.world, found, outcome);
  }
  constexpr int lanes = collective::stream_block_lanes;
  grid shape{moe.blocks, platform::lanes_are_threads ? 0 : lanes};
  if (shape.blocks > 1) {
    const int resident =
        platform::resident_blocks(platform::stream_access::ref(on), reinterpret_cast<const void*>(Kernel), lanes);
    shape.blocks = std::clamp(resident / moe.sharers, 1, shape.blocks);
  }
  moe.order->enqueue(on, asked, [&] { launch(on, shape, Kernel, moe, asked); });
}

}  // namespace detail::mixture

template <class R>
void dispatch(stream_view on, const moe_view<R>& exchange, const moe_batch& batch,
              const detail::mixture::stream_route& fill = {}) {
  using namespace detail::mixture;
  enqueue<dispatch_kernel<request_for<R>>>(on, exchange, dispatching(halves::both, batch, fill.view));
}

template <class R>
void dispatch(stream_view on, const moe_view<R>& exchange, const detail::mixture::stream_route& route,
              const void* tokens, const void* scales = nullptr) {
  using namespace detail::mixture;
  enqueue<dispatch_kernel<request_for<R>>>(on, exchange, dispatching(halves::both, route.view, tokens, scales));
}

template <class R>
void dispatch_send(stream_view on, const moe_view<R>& exchange, const moe_batch& batch,
                   const detail::mixture::stream_route& fill = {}) {
  using namespace detail::mixture;
  enqueue<dispatch_kernel<request_for<R>>>(on, exchange, dispatching(halves::send, batch, fill.view));
}

template <class R>
void dispatch_send(stream_view on, const moe_view<R>& exchange, const detail::mixture::stream_route& route,
                   const void* tokens, const void* scales = nullptr) {
  using namespace detail::mixture;
  enqueue<dispatch_kernel<request_for<R>>>(on, exchange, dispatching(halves::send, route.view, tokens, scales));
}

template <class R>
void dispatch_receive(stream_view on, const moe_view<R>& exchange) {
  using namespace detail::mixture;
  enqueue<dispatch_kernel<request_for<R>>>(on, exchange, dispatching(halves::receive, moe_batch{}, {}));
}

template <class R>
void combine(stream_view on, const moe_view<R>& exchange, const std::type_identity_t<R>* results,
             std::type_identity_t<R>* out, moe_weighting weighting = moe_weighting::weighted) {
  using namespace detail::mixture;
  enqueue<combine_kernel<R>>(on, exchange,
                             combining(operation::combine, halves::both, nullptr, results, out, weighting));
}

template <class R>
void combine(stream_view on, const moe_view<R>& exchange, const detail::mixture::stream_route& route,
             const std::type_identity_t<R>* results, std::type_identity_t<R>* out,
             moe_weighting weighting = moe_weighting::weighted) {
  using namespace detail::mixture;
  enqueue<combine_kernel<R>>(on, exchange,
                             combining(operation::combine, halves::both, &route.view, results, out, weighting));
}

template <class R>
void combine_send(stream_view on, const moe_view<R>& exchange, const std::type_identity_t<R>* results,
                  moe_weighting weighting = moe_weighting::weighted) {
  using namespace detail::mixture;
  enqueue<combine_kernel<R>>(on, exchange,
                             combining(operation::combine, halves::send, nullptr, results, nullptr, weighting));
}

template <class R>
void combine_send(stream_view on, const moe_view<R>& exchange, const detail::mixture::stream_route& route,
                  const std::type_identity_t<R>* results, moe_weighting weighting = moe_weighting::weighted) {
  using namespace detail::mixture;
  enqueue<combine_kernel<R>>(on, exchange,
                             combining(operation::combine, halves::send, &route.view, results, nullptr, weighting));
}

template <class R>
void combine_receive(stream_view on, const moe_view<R>& exchange, std::type_identity_t<R>* out) {
  using namespace detail::mixture;
  enqueue<combine_kernel<R>>(on, exchange, combining(operation::combine, halves::receive, nullptr, nullptr, out));
}

template <class R>
void combine_weights(stream_view on, const moe_view<R>& exchange, const detail::mixture::stream_route& route,
                     const float* values, float* out) {
  using namespace detail::mixture;
  enqueue<combine_weights_kernel<request_for<R>>>(
      on, exchange, combining(operation::combine_weights, halves::both, &route.view, values, out));
}

}  // namespace warpweft::inline WARPWEFT_ABI

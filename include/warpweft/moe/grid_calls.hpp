// A `moe`'s calls in a kernel. Every lane of every block calls, on every rank, and the blocks must all be resident.
// Each call starts and ends with a barrier of the grid, so its results are visible to all blocks on return.
//
// A receive may wait for the other ranks' receives, so all ranks receive on their `moe` objects in the same order.
#pragma once

#include <type_traits>

#include <warpweft/collectives/call/dispatch.hpp>
#include <warpweft/moe/combine.hpp>
#include <warpweft/moe/combine_weights.hpp>
#include <warpweft/moe/dispatch_receive.hpp>
#include <warpweft/moe/view.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Sends each token of `batch` to the ranks of its experts, and fills `received()`. It keeps the routing for the next
/// `combine`, and in `fill` too if that is given.
template <class R>
WARPWEFT_DEVICE status dispatch(const grid_group& /*grid*/, const moe_view<R>& exchange, const moe_batch& batch,
                                const moe_route_view& fill = {}) {
  using namespace detail::mixture;
  return run_dispatch<true>(detail::access::handle(exchange), dispatching(halves::both, batch, fill));
}

/// The same for other data, with the count, the experts and the weights that `route` keeps, so into the same rows.
template <class R>
WARPWEFT_DEVICE status dispatch(const grid_group& /*grid*/, const moe_view<R>& exchange, const moe_route_view& route,
                                const void* tokens, const void* scales = nullptr) {
  using namespace detail::mixture;
  return run_dispatch<true>(detail::access::handle(exchange), dispatching(halves::both, route, tokens, scales));
}

/// The first half of `dispatch`. It waits for no peer, and the batch can then be reused.
template <class R>
WARPWEFT_DEVICE status dispatch_send(const grid_group& /*grid*/, const moe_view<R>& exchange, const moe_batch& batch,
                                     const moe_route_view& fill = {}) {
  using namespace detail::mixture;
  return run_dispatch<true>(detail::access::handle(exchange), dispatching(halves::send, batch, fill));
}

template <class R>
WARPWEFT_DEVICE status dispatch_send(const grid_group& /*grid*/, const moe_view<R>& exchange,
                                     const moe_route_view& route, const void* tokens, const void* scales = nullptr) {
  using namespace detail::mixture;
  return run_dispatch<true>(detail::access::handle(exchange), dispatching(halves::send, route, tokens, scales));
}

/// The second half of `dispatch`. Only this half changes `received()`, the outcome and the route to fill.
template <class R>
WARPWEFT_DEVICE status dispatch_receive(const grid_group& /*grid*/, const moe_view<R>& exchange) {
  using namespace detail::mixture;
  return run_dispatch<true>(detail::access::handle(exchange), dispatching(halves::receive, moe_batch{}, {}));
}

/// Gives each token of the latest dispatch the sum of its rows of `results`, in `out`. `results` can then be reused.
template <class R>
WARPWEFT_DEVICE status combine(const grid_group& /*grid*/, const moe_view<R>& exchange,
                               const std::type_identity_t<R>* results, std::type_identity_t<R>* out,
                               moe_weighting weighting = moe_weighting::weighted) {
  using namespace detail::mixture;
  return run_combine<R, true>(detail::access::handle(exchange),
                              combining(operation::combine, halves::both, nullptr, results, out, weighting));
}

/// The same for the dispatch that filled `route`.
template <class R>
WARPWEFT_DEVICE status combine(const grid_group& /*grid*/, const moe_view<R>& exchange, const moe_route_view& route,
                               const std::type_identity_t<R>* results, std::type_identity_t<R>* out,
                               moe_weighting weighting = moe_weighting::weighted) {
  using namespace detail::mixture;
  return run_combine<R, true>(detail::access::handle(exchange),
                              combining(operation::combine, halves::both, &route, results, out, weighting));
}

/// The first half of `combine`. It waits for no peer. `results()` and the route must then stay as they are until the
/// second half has ended; any other buffer can be reused. If hosts of several ranks sum first, only the second half
/// uses the network.
template <class R>
WARPWEFT_DEVICE status combine_send(const grid_group& /*grid*/, const moe_view<R>& exchange,
                                    const std::type_identity_t<R>* results,
                                    moe_weighting weighting = moe_weighting::weighted) {
  using namespace detail::mixture;
  return run_combine<R, true>(detail::access::handle(exchange),
                              combining(operation::combine, halves::send, nullptr, results, nullptr, weighting));
}

template <class R>
WARPWEFT_DEVICE status combine_send(const grid_group& /*grid*/, const moe_view<R>& exchange,
                                    const moe_route_view& route, const std::type_identity_t<R>* results,
                                    moe_weighting weighting = moe_weighting::weighted) {
  using namespace detail::mixture;
  return run_combine<R, true>(detail::access::handle(exchange),
                              combining(operation::combine, halves::send, &route, results, nullptr, weighting));
}

/// The second half of `combine`.
template <class R>
WARPWEFT_DEVICE status combine_receive(const grid_group& /*grid*/, const moe_view<R>& exchange,
                                       std::type_identity_t<R>* out) {
  using namespace detail::mixture;
  return run_combine<R, true>(detail::access::handle(exchange),
                              combining(operation::combine, halves::receive, nullptr, nullptr, out));
}

/// Returns `values`, laid out as `received().weights`, to the choices that they stand for. `out` is `[count][top_k]`,
/// and gets 0 where there was no expert.
template <class R>
WARPWEFT_DEVICE status combine_weights(const grid_group& /*grid*/, const moe_view<R>& exchange,
                                       const moe_route_view& route, const float* values, float* out) {
  using namespace detail::mixture;
  return run_combine_weights<true>(detail::access::handle(exchange),
                                   combining(operation::combine_weights, halves::both, &route, values, out));
}

}  // namespace warpweft::inline WARPWEFT_ABI

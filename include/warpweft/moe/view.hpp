// A kernel's handles on a mixture of experts' exchange, and on a route.
#pragma once

#include <cstddef>
#include <type_traits>

#include <warpweft/device/quantize.hpp>
#include <warpweft/moe/state.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Kernels take it by value, and host code can use it too. It is valid for as long as its `moe`.
template <float_or_half R>
class moe_view {
 public:
  using value_type = R;

  moe_view() = default;

  /// Expert `e` lives on rank `e / local_experts()`. The last ranks may have fewer.
  [[nodiscard]] WARPWEFT_HOST_DEVICE int local_experts() const { return static_cast<int>(handle_.sizes.local_experts); }

  /// The capacity: for each expert in `by_expert`, and otherwise for the rank.
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t rows() const { return handle_.sizes.rows; }

  /// What the latest dispatch has delivered. It stays until this rank's next dispatch receives.
  [[nodiscard]] WARPWEFT_HOST_DEVICE moe_received received() const { return handle_.received; }

  /// Room for `hidden` results for each received row, which `combine` sends with no copy. A `combine` of any other
  /// buffer copies its rows here first.
  [[nodiscard]] WARPWEFT_HOST_DEVICE R* results() const { return reinterpret_cast<R*>(handle_.results.data()); }

  [[nodiscard]] WARPWEFT_HOST_DEVICE world_view world() const {
    return detail::access::make<world_view>(handle_.world);
  }

 private:
  friend detail::access;
  WARPWEFT_HOST_DEVICE explicit moe_view(const detail::mixture::handle& handle) : handle_(handle) {}

  detail::mixture::handle handle_{};
};

/// Kernels take it by value. It is valid for as long as its `moe_route`.
class moe_route_view {
 public:
  moe_route_view() = default;

 private:
  friend detail::access;
  WARPWEFT_HOST_DEVICE explicit moe_route_view(const detail::mixture::route_ref& handle) : handle_(handle) {}

  detail::mixture::route_ref handle_;
};

static_assert(std::is_trivially_copyable_v<moe_view<float>> && std::is_trivially_copyable_v<moe_route_view>);

namespace detail::mixture {

WARPWEFT_HOST_DEVICE inline request dispatching(halves which, const moe_batch& batch, const moe_route_view& fill) {
  return {.what = operation::dispatch, .which = which, .batch = batch, .route = access::handle(fill)};
}

WARPWEFT_HOST_DEVICE inline request dispatching(halves which, const moe_route_view& route, const void* tokens,
                                                const void* scales) {
  return {.what = operation::dispatch,
          .which = which,
          .follows_route = true,
          .batch = {.tokens = tokens, .scales = scales},
          .route = access::handle(route)};
}

/// A null `route` stands for the latest dispatch's.
WARPWEFT_HOST_DEVICE inline request combining(operation what, halves which, const moe_route_view* route,
                                              const void* results, void* out,
                                              moe_weighting weighting = moe_weighting::weighted) {
  return {.what = what,
          .which = which,
          .follows_route = route != nullptr,
          .weighting = weighting,
          .route = route != nullptr ? access::handle(*route) : route_ref{},
          .results = results,
          .out = out};
}

}  // namespace detail::mixture
}  // namespace warpweft::inline WARPWEFT_ABI

// The host's record of a `moe`'s calls on streams.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <warpweft/moe/route_pool.hpp>
#include <warpweft/moe/state.hpp>
#include <warpweft/platform/launch_order.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// Any thread may use it.
class stream_order {
 public:
  explicit stream_order(std::shared_ptr<route_pool> routes) : routes_(std::move(routes)) {}

  [[nodiscard]] route_pool& routes() const { return *routes_; }

  /// Whether the calls outside graphs have all ended.
  [[nodiscard]] bool has_ended() { return order_.has_ended(); }

  /// Runs `launch` so that the call follows the earlier ones, and its route's memory is not reused before it has ended.
  template <class Launch>
  void enqueue(stream_view on, const request& asked, const Launch& launch) {
    order_.in_order(on, [&] {
      launch();
      if (asked.sends()) route_ = asked.route.data;
      if (route_ != nullptr) routes_->record_call(route_, this, on, asked);
      if (asked.receives()) route_ = nullptr;
    });
  }

 private:
  platform::launch_order order_;
  std::shared_ptr<route_pool> routes_;
  const std::byte* route_ = nullptr;  // a receive uses its send's; under the lock of `order_`
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

// The owners: `moe`, a mixture of experts' exchange, and `moe_route`.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include <warpweft/moe/setup.hpp>
#include <warpweft/moe/view.hpp>

namespace warpweft::inline WARPWEFT_ABI {

namespace detail::mixture {
class stream_route;
}

/// Dispatches tokens to experts and combines their results, which are of type `R`. One serves all of a model's layers.
/// The members that it shares with `moe_view` are documented there.
template <float_or_half R>
class moe {
 public:
  using value_type = R;

  moe() = default;

  /// (all of the team) It may outlive the team.
  moe(const team& members, const moe_options& chosen) {
    using namespace detail;
    if (!members) throw_error(status::invalid_argument, "moe: this rank is not in the team");
    using format = typename platform::half_format<R>::type;
    const char* type = std::is_void_v<format>                        ? "float"
                       : std::is_same_v<format, platform::ieee_half> ? "float16"
                                                                     : "bfloat16";
    inside_ = mixture::builder(*owner_access::inside(members), chosen, sizeof(R)).build(type);
  }

  /// The memory that each rank takes, on hosts of `ranks_per_host` that map each other. With 0, it is the most that any
  /// placement of the ranks takes. It throws for bad options.
  [[nodiscard]] static std::size_t bytes_needed(const moe_options& chosen, int ranks, int ranks_per_host = 0) {
    return detail::mixture::bytes_needed(chosen, sizeof(R), ranks, ranks_per_host);
  }

  /// The memory that this rank has taken.
  [[nodiscard]] std::size_t bytes() const {
    return inside_ ? detail::mixture::total_bytes(inside_->view.sizes, inside_->view.slots) : 0;
  }

  [[nodiscard]] moe_view<R> view() const {
    return inside_ ? detail::access::make<moe_view<R>>(inside_->view) : moe_view<R>();
  }

  [[nodiscard]] int local_experts() const { return view().local_experts(); }
  [[nodiscard]] std::size_t rows() const { return view().rows(); }
  [[nodiscard]] moe_received received() const { return view().received(); }
  [[nodiscard]] R* results() const { return view().results(); }

 private:
  friend detail::owner_access;

  std::unique_ptr<detail::mixture::moe_parts> inside_;
};

/// Keeps one dispatch's routing in device memory, for a backward pass. Each rank makes its own, at any time. It serves
/// every `moe` of the same team whose options differ only in `token_bytes`, the scales, `hidden`, `blocks`,
/// `concurrent_calls` and `channel`, and whose results have the same size.
class moe_route {
 public:
  moe_route() = default;

  template <class R>
  explicit moe_route(const moe<R>& exchange) {
    const auto& parts = detail::owner_access::inside(exchange);
    if (!parts) detail::throw_error(status::invalid_argument, "moe_route: the moe is empty");
    lease_ = parts->view.order->routes().take(parts->view.in_route.end);
    handle_ = {lease_->data(), parts->view.latest.signature, lease_->generation()};
  }

  [[nodiscard]] moe_route_view view() const {
    if (lease_) lease_->expose();
    return unexposed_view();
  }
  operator moe_route_view() const { return view(); }  // NOLINT(*-explicit-*): as std::string converts to its view

 private:
  friend class detail::mixture::stream_route;

  [[nodiscard]] moe_route_view unexposed_view() const {
    return lease_ ? detail::access::make<moe_route_view>(handle_) : moe_route_view();
  }

  std::unique_ptr<detail::mixture::route_pool::lease> lease_;
  detail::mixture::route_ref handle_;
};

/// The route of a call on a stream. Given the owner, it takes a view that cannot reach a user's kernel.
class detail::mixture::stream_route {
 public:
  stream_route() = default;
  stream_route(const moe_route& owner) : view(owner.unexposed_view()) {}  // NOLINT(*-explicit-*): it is a parameter
  stream_route(const moe_route_view& given) : view(given) {}              // NOLINT(*-explicit-*): likewise

  moe_route_view view;
};

}  // namespace warpweft::inline WARPWEFT_ABI

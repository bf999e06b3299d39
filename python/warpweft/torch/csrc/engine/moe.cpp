// `ww::moe`, with the results' type chosen at run time.
#include "moe.hpp"

#include <memory>
#include <stdexcept>
#include <utility>

#include <warpweft/moe.hpp>

#include "kernels.hpp"

namespace warpweft_torch {
namespace {

struct kept_route final : moe_route {
  explicit kept_route(ww::moe_route made) : route(std::move(made)) {}

  ww::moe_route route;
};

const ww::moe_route& owner_of(const moe_route& kept) { return static_cast<const kept_route&>(kept).route; }

template <class R>
class typed_moe final : public moe {
 public:
  typed_moe(const ww::team& members, const moe_shape& shape)
      : exchange_(members, {.experts = shape.experts,
                            .top_k = shape.top_k,
                            .max_tokens = shape.max_tokens,
                            .token_bytes = shape.hidden * sizeof(R),
                            .hidden = shape.hidden,
                            .layout = ww::moe_layout::packed,
                            .capacity = shape.capacity,
                            .alignment = shape.alignment}) {}

  [[nodiscard]] moe_buffers received() const override {
    const ww::moe_received at = exchange_.received();
    return {exchange_.local_experts(), exchange_.rows(), at.tokens, at.weights, at.experts, at.counts, at.offsets};
  }

  [[nodiscard]] std::unique_ptr<moe_route> make_route() const override {
    return std::make_unique<kept_route>(ww::moe_route(exchange_));
  }

  void dispatch(stream_handle on, moe_route& fill, const void* tokens, const std::int32_t* experts,
                const float* weights, std::size_t count) override {
    const ww::moe_batch batch{.tokens = tokens, .experts = experts, .weights = weights, .count = count};
    ww::dispatch(borrow(on), exchange_.view(), batch, owner_of(fill));
  }

  void dispatch_again(stream_handle on, const moe_route& route, const void* tokens) override {
    ww::dispatch(borrow(on), exchange_.view(), owner_of(route), tokens);
  }

  void combine(stream_handle on, const moe_route& route, const void* results, void* out, bool weighted) override {
    ww::combine(borrow(on), exchange_.view(), owner_of(route), static_cast<const R*>(results), static_cast<R*>(out),
                weighted ? ww::moe_weighting::weighted : ww::moe_weighting::unweighted);
  }

  void combine_weights(stream_handle on, const moe_route& route, const float* values, float* out) override {
    ww::combine_weights(borrow(on), exchange_.view(), owner_of(route), values, out);
  }

 private:
  ww::moe<R> exchange_;
};

}  // namespace

std::unique_ptr<moe> make_moe_of(const ww::team& members, const moe_shape& shape) {
  switch (shape.type) {
    case element::float32: return std::make_unique<typed_moe<float>>(members, shape);
    case element::float16: return std::make_unique<typed_moe<ww::float16>>(members, shape);
    case element::bfloat16: return std::make_unique<typed_moe<ww::bfloat16>>(members, shape);
    default: throw std::logic_error("no kernel combines this type");
  }
}

}  // namespace warpweft_torch

// The reuse of routes' memory, against the model of CUDA's runtime.
#pragma once

#include <cstddef>
#include <memory>

#include <warpweft/moe/stream_order.hpp>

#include "gpu/model_order_test.hpp"

TEST_CASE_METHOD(watched, "modelled: routes take memory only for the steps in flight, on a GPU that is never idle") {
  namespace mixture = ww::detail::mixture;
  constexpr int steps_ahead = 3;
  const model_order_test::any_stream stream(GENERATE(0, 1, 2));
  mixture::stream_order order(std::make_shared<mixture::route_pool>(open_gpu(0)));
  for (int step = 0; step < 50; ++step) {
    const auto route = order.routes().take(1000);
    order.enqueue(stream, {.route = {route->data()}},
                  [&] { model::running.erase(start_kernel(stream) - steps_ahead); });
  }
  CHECK(model::allocations.size() == steps_ahead + 1);
  ww::stream_view(stream).synchronize();
}

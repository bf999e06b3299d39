// The half of the mixed program that the GPU's compiler builds.
#include "gpu/mixed.hpp"

namespace ww = warpweft;

namespace {

WARPWEFT_KERNEL void put_then_read(ww::world_view world, ww::window_view<int> window, int value, int* seen) {
  ww::put_value(ww::this_thread(), world, window.remote(world.rank(), 0), value);
  if (ww::quiet(ww::this_thread(), world) == ww::status::ok) *seen = window.data()[0];
}

}  // namespace

int put_and_read(ww::stream_view on, ww::world_view world, ww::window_view<int> window, int value) {
  const ww::buffer<int> seen(1);
  int result = 0;
  ww::launch(on, {1, 1}, put_then_read, world, window, value, seen.data());
  ww::copy(on, &result, seen.data(), 1);
  on.synchronize();
  return result;
}

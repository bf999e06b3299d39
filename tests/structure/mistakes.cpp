// Mistakes that the compiler must catch, each beside its correct form. refused.sh reads the comments.
#include <cstddef>
#include <string>
#include <utility>

#include <warpweft/warpweft.hpp>

namespace ww = warpweft;

struct wide {
  double x, y;
};

struct views {
  ww::world_view world;
  ww::window_view<float> floats;
  ww::window_view<int> integers;
  ww::window_view<short> shorts;
  ww::window_view<wide> wides;
};

WARPWEFT_KERNEL void in_a_kernel(views in, const float* source) {
  const auto block = ww::this_block();
  ww::put(block, in.world, in.floats.remote(0), source, 1);
  ww::put_async(block, in.world, in.floats.remote(0), in.floats.local(1), 1);
  ww::put_value(block, in.world, in.shorts.remote(0), 1);
  ww::atomic_add(block, in.world, in.integers.remote(0), 1);
#ifdef MISTAKES
  ww::put(block, in.world, in.integers.remote(0), source, 1);      // refused: no matching function
  ww::put(0, in.world, in.floats.remote(0), source, 1);            // refused: group
  ww::put_async(block, in.world, in.floats.remote(0), source, 1);  // refused: local_ref
  ww::put(block, in.world, in.floats.local(0), source, 1);         // refused: remote_ref
  ww::put_value(block, in.world, in.wides.remote(0), wide{});      // refused: sizeof
  ww::atomic_add(block, in.world, in.floats.remote(0), 1.0F);      // refused: atomic_add
  ww::atomic_add(block, in.world, in.shorts.remote(0), 1);         // refused: atomic_add
#endif
}

WARPWEFT_KERNEL void by_reference(int& value) { value = 0; }

void on_the_host(ww::world& world, ww::stream& stream, views in, [[maybe_unused]] int value) {
  auto window = world.allocate<float>(1);
  ww::launch(stream, ww::grid{1}, in_a_kernel, in, window.data());
#ifdef MISTAKES
  auto second = window;                                                  // refused: deleted
  ww::world twin = world;                                                // refused: deleted
  world.release(window);                                                 // refused: release
  world.allocate<std::string>(1);                                        // refused: trivially_copyable
  ww::buffer<std::string> strings(1);                                    // refused: needs a trivially copyable
  ww::launch(stream, ww::grid{1}, in_a_kernel, in);                      // refused: launch
  ww::launch(stream, ww::grid{1}, by_reference, value);                  // refused: takes its parameters by value
  ww::atomic_fetch_add(stream, world.view(), in.integers.remote(0), 1);  // refused: atomic_fetch_add
#endif
  world.release(std::move(window));
}

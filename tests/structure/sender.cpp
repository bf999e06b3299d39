#include "libraries.hpp"

namespace {

WARPWEFT_KERNEL void put_right(post_box box, int value) {
  const auto block = ww::this_block();
  const int right = (box.world.rank() + 1) % box.world.size();
  // The product shows whether this library sees the lanes that another one started.
  ww::put_value(block, box.world, box.letters.remote(right, 0), value * static_cast<int>(block.size()));
  ww::signal_add(block, box.world, right, box.arrived[0]);
}

}  // namespace

void send_right(ww::stream_view stream, const post_box& box, int value) {
  ww::launch(stream, ww::grid{1, 4}, put_right, box, value);
}

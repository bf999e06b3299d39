#include "libraries.hpp"

namespace {

WARPWEFT_KERNEL void await_letter(post_box box) { ww::consume(ww::this_block(), box.world, box.arrived[0]); }

}  // namespace

int receive(const post_box& box) {
  const ww::stream stream;
  int value = 0;
  ww::launch(stream, ww::grid{1}, await_letter, box);
  ww::copy(stream, &value, box.letters.data(), 1);
  stream.synchronize();
  return value;
}

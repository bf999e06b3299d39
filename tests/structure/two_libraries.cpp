// Two shared libraries use the views of a world that the program made. The program has a second translation unit that
// includes every header, so a symbol that a header defines twice stops the link.
#include <cstdio>
#include <exception>

#include <warpweft/warpweft.hpp>

#include "libraries.hpp"

int main() try {
  ww::world world;
  auto letters = world.allocate<int>(1);
  auto arrived = world.allocate_signals(1);
  const post_box box{world.view(), letters.view(), arrived.view()};

  ww::stream stream;
  send_right(stream, box, 100 + world.rank());
  const int received = receive(box);
  world.synchronize(stream);

  const int expected = 4 * (100 + (world.rank() + world.size() - 1) % world.size());
  std::printf("rank %d received %d, and expected %d\n", world.rank(), received, expected);
  return received == expected ? 0 : 1;
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}

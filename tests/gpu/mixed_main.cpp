// The half of the mixed program that an ordinary compiler builds. It holds the owners.
#include <cstdio>

#include <warpweft/warpweft.hpp>

#include "gpu/mixed.hpp"

#if defined(__noinline__)
#error "the vendor's macro would break <chrono> and <format> of GCC 13 and later"
#endif

int main() try {
  warpweft::world world;
  const auto window = world.allocate<int>(1);
  const warpweft::stream stream;
  const int seen = put_and_read(stream, world.view(), window.view(), 42);
  world.synchronize(stream);
  std::printf("the kernel read %d\n", seen);
  return seen == 42 ? 0 : 1;
} catch (const warpweft::error& failure) {
  std::printf("%s: %s\n", to_string(failure.status()), failure.what());
  return 1;
}

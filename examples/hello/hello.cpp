// Each rank puts 1,024 numbers into its right neighbour's window, from inside a kernel.
//
//     warpweft-run -n 4 hello
#include <cstddef>
#include <cstdio>
#include <exception>
#include <numeric>
#include <vector>

#include <warpweft/warpweft.hpp>

namespace ww = warpweft;

constexpr int length = 1024;

WARPWEFT_KERNEL void pass_right(ww::world_view world, ww::window_view<float> inbox, ww::signal_array_view arrived,
                                const float* mine, std::size_t n) {
  auto block = ww::this_block();
  const int right = (world.rank() + 1) % world.size();
  ww::put_signal(block, world, inbox.remote(right, 0), mine, n, arrived[0]);
  if (ww::consume(block, world, arrived[0]) != ww::status::ok) return;
  // inbox.data()[0..n) holds the left neighbour's values. A second round needs a signal back first.
}

std::vector<float> numbers_of(int rank) {
  std::vector<float> numbers(length);
  std::iota(numbers.begin(), numbers.end(), static_cast<float>(rank * length));
  return numbers;
}

int main() try {
  ww::world world;
  auto inbox = world.allocate<float>(length);
  auto arrived = world.allocate_signals(1);
  ww::buffer<float> mine(length);
  const std::vector<float> sent = numbers_of(world.rank());
  std::vector<float> received(length);

  ww::stream stream;
  ww::copy(stream, mine.data(), sent.data(), length);
  ww::launch(stream, ww::grid{1}, pass_right, world.view(), inbox.view(), arrived.view(), mine.data(), mine.size());
  ww::copy(stream, received.data(), inbox.data(), length);
  world.synchronize(stream);  // throws ww::error if anything failed

  const int left = (world.rank() + world.size() - 1) % world.size();
  const bool correct = received == numbers_of(left);
  std::printf("rank %d of %d has %s from rank %d\n", world.rank(), world.size(),
              correct ? "the right numbers" : "WRONG numbers", left);
  return correct ? 0 : 1;
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "hello: %s\n", failure.what());
  return 1;
}

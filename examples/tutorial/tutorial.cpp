// The code of docs/tutorial.md, and a check of each step's result.
//
//     warpweft-run -n 4 tutorial
#include <cstddef>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include <warpweft/warpweft.hpp>

namespace ww = warpweft;

namespace {

/// Throws unless element i of `data` is `expected(i)`.
template <class Expected>
void check(const std::string& step, const float* data, std::size_t count, Expected expected) {
  std::vector<float> values(count);
  ww::stream stream;
  ww::copy(stream, values.data(), data, count);
  stream.synchronize();
  for (std::size_t i = 0; i < count; ++i) {
    if (values[i] != static_cast<float>(expected(i))) throw std::runtime_error(step + " gave a wrong result");
  }
}

WARPWEFT_KERNEL void fill(float* data, std::size_t count, float value) {
  const auto block = ww::this_block();
  for (auto i = static_cast<std::size_t>(block.rank()); i < count; i += static_cast<std::size_t>(block.size())) {
    data[i] = value;
  }
}

WARPWEFT_KERNEL void pass_right(ww::world_view world, ww::window_view<float> inbox, ww::signal_array_view arrived,
                                const float* mine) {
  const auto block = ww::this_block();
  const int right = (world.rank() + 1) % world.size();
  ww::put_signal(block, world, inbox.remote(right, 0), mine, inbox.size(), arrived[0]);
  if (ww::consume(block, world, arrived[0]) != ww::status::ok) return;
  // Every lane of the block can now read the left neighbour's values in inbox.data().
}

void first_put(ww::world& world) {
  auto inbox = world.allocate<float>(1024);
  auto arrived = world.allocate_signals(1);
  ww::buffer<float> mine(1024);

  ww::stream stream;
  ww::launch(stream, ww::grid{1}, fill, mine.data(), mine.size(), static_cast<float>(world.rank() + 1));
  ww::launch(stream, ww::grid{1}, pass_right, world.view(), inbox.view(), arrived.view(), mine.data());
  world.synchronize(stream);
  check("the first put", inbox.data(), inbox.size(),
        [&](std::size_t) { return world.rank() == 0 ? world.size() : world.rank(); });
}

constexpr std::size_t filled = 0;   // from the left: my inbox holds the next piece
constexpr std::size_t emptied = 1;  // from the right: its inbox can take another

WARPWEFT_KERNEL void sum_round_ring(ww::world_view world, ww::window_view<float> inbox, ww::window_view<float> outbox,
                                    ww::signal_array_view signals, float* total) {
  const auto block = ww::this_block();
  const int left = (world.rank() + world.size() - 1) % world.size();
  const int right = (world.rank() + 1) % world.size();
  const int count = static_cast<int>(inbox.size());

  for (int round = 0; round < world.size(); ++round) {
    ww::put_signal_async(block, world, inbox.remote(right, 0), outbox.local(0), outbox.size(), signals[filled]);
    if (ww::consume(block, world, signals[filled]) != ww::status::ok) return;
    if (ww::flush_local(block, world) != ww::status::ok) return;  // now the outbox may be overwritten

    for (int i = block.rank(); i < count; i += block.size()) {
      total[i] += inbox.data()[i];
      outbox.data()[i] = inbox.data()[i];
    }

    ww::signal_add(block, world, left, signals[emptied]);
    if (ww::consume(block, world, signals[emptied]) != ww::status::ok) return;
  }
}

int sum_of_ranks(const ww::world& world) { return world.size() * (world.size() + 1) / 2; }

void many_rounds(ww::world& world) {
  auto inbox = world.allocate<float>(100'000);
  auto outbox = world.allocate<float>(inbox.size());
  auto signals = world.allocate_signals(2);
  ww::buffer<float> total(inbox.size());

  ww::stream stream;
  ww::launch(stream, ww::grid{1}, fill, outbox.data(), outbox.size(), static_cast<float>(world.rank() + 1));
  ww::launch(stream, ww::grid{1}, sum_round_ring, world.view(), inbox.view(), outbox.view(), signals.view(),
             total.data());
  world.synchronize(stream);
  check("the ring", total.data(), total.size(), [&](std::size_t) { return sum_of_ranks(world); });
}

void on_a_stream(ww::world& world) {
  ww::buffer<float> values(100'000);

  ww::stream stream;
  ww::launch(stream, ww::grid{1}, fill, values.data(), values.size(), static_cast<float>(world.rank() + 1));
  ww::all_reduce(stream, world.all().view(), values.data(), values.data(), values.size(), ww::sum{});
  world.synchronize(stream);
  check("all_reduce", values.data(), values.size(), [&](std::size_t) { return sum_of_ranks(world); });
}

constexpr int rows = 4096;
constexpr int columns = 64;  // on each rank
constexpr int tile = 256;    // rows

WARPWEFT_KERNEL void multiply(ww::team_view team, const float* matrix, const float* x, float* y) {
  const auto block = ww::this_block();
  for (int first = ww::block_index() * tile; first < rows; first += ww::block_count() * tile) {
    for (int row = first + block.rank(); row < first + tile; row += block.size()) {
      float partial = 0;
      for (int column = 0; column < columns; ++column) partial += matrix[column * rows + row] * x[column];
      y[row] = partial;
    }
    if (ww::all_reduce(block, team.channel(ww::block_index()), y + first, y + first, tile, ww::sum{}) !=
        ww::status::ok) {
      return;
    }
  }
}

void fused(ww::world& world) {
  std::vector<float> entries(std::size_t{rows} * columns);
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i] = static_cast<float>(i % rows % 7);
  ww::buffer<float> matrix(entries.size());
  ww::buffer<float> x(columns);
  ww::buffer<float> y(rows);

  ww::stream stream;
  ww::copy(stream, matrix.data(), entries.data(), entries.size());
  ww::launch(stream, ww::grid{1}, fill, x.data(), x.size(), static_cast<float>(world.rank() + 1));
  ww::launch(stream, ww::grid{world.channels()}, multiply, world.all().view(), matrix.data(), x.data(), y.data());
  world.synchronize(stream);
  check("the fused kernel", y.data(), y.size(),
        [&](std::size_t row) { return static_cast<int>(row % 7) * columns * sum_of_ranks(world); });
}

}  // namespace

int main() try {
  ww::world world;
  first_put(world);
  many_rounds(world);
  on_a_stream(world);
  fused(world);
  if (world.rank() == 0) std::printf("all four steps gave the right results on %d ranks\n", world.size());
  return 0;
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "tutorial: %s\n", failure.what());
  return 1;
}

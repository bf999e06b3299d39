// A matrix product whose inner dimension is split over the ranks, as in tensor parallelism. Each block computes a tile
// of partial sums and reduce-scatters it at once, on a channel of its own, while the other blocks go on computing.
//
//     warpweft-run -n 4 fused_matmul
#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <vector>

#include <warpweft/warpweft.hpp>

namespace ww = warpweft;

namespace fused_matmul {

constexpr int rows_per_rank = 48;   // of the product, which ends up split by rows
constexpr int depth_per_rank = 64;  // of the inner dimension
constexpr int tile_columns = 64;
constexpr int tiles = 12;
constexpr int columns = tiles * tile_columns;
constexpr int share = rows_per_rank * tile_columns;  // of a tile, for each rank

// Small whole numbers, so that every sum is exact in any order.
float left(int row, int inner) { return static_cast<float>(((row * 7) + (inner * inner)) % 13 - 6); }
float right(int inner, int column) { return static_cast<float>(((inner * 5) + (column * column)) % 11 - 5); }

/// `a` is rows x depth_per_rank and `b` is depth_per_rank x columns. `product` gets this rank's rows, tile by tile.
WARPWEFT_KERNEL void multiply(ww::team_view team, const float* a, const float* b, float* partials, float* product) {
  const auto block = ww::this_block();
  const int tile_size = share * team.size();
  float* partial = partials + (std::ptrdiff_t{tile_size} * ww::block_index());

  for (int tile = ww::block_index(); tile < tiles; tile += ww::block_count()) {
    for (int at = block.rank(); at < tile_size; at += block.size()) {
      const int row = at / tile_columns;
      const int column = (tile * tile_columns) + (at % tile_columns);
      float total = 0;
      for (int inner = 0; inner < depth_per_rank; ++inner) {
        total += a[(row * depth_per_rank) + inner] * b[(inner * columns) + column];
      }
      partial[at] = total;
    }
    float* mine = product + (std::ptrdiff_t{share} * tile);
    const ww::status state =
        ww::reduce_scatter(block, team.channel(ww::block_index()), partial, mine, share, ww::sum{});
    if (state != ww::status::ok) return;
  }
}

int run() {
  ww::world world;
  const int first_inner = world.rank() * depth_per_rank;
  std::vector<float> a(static_cast<std::size_t>(world.size()) * rows_per_rank * depth_per_rank);
  std::vector<float> b(std::size_t{depth_per_rank} * columns);
  for (int at = 0; float& value : a) {
    value = left(at / depth_per_rank, first_inner + (at % depth_per_rank));
    ++at;
  }
  for (int at = 0; float& value : b) {
    value = right(first_inner + (at / columns), at % columns);
    ++at;
  }

  // The grid must be the same on every rank, because a tile's channel follows from it.
  const int blocks = std::min(4, world.channels());
  const ww::buffer<float> device_a(a.size());
  const ww::buffer<float> device_b(b.size());
  const ww::buffer<float> device_product(std::size_t{share} * tiles);
  // In a window, the peers and the NIC read the partial sums where they lie.
  const auto partials = world.allocate<float>(std::size_t{share} * static_cast<std::size_t>(world.size() * blocks));
  std::vector<float> product(device_product.size());

  ww::stream stream;
  ww::copy(stream, device_a.data(), a.data(), a.size());
  ww::copy(stream, device_b.data(), b.data(), b.size());
  ww::launch(stream, ww::grid{blocks}, multiply, world.all(), device_a.data(), device_b.data(), partials.data(),
             device_product.data());
  ww::copy(stream, product.data(), device_product.data(), product.size());
  world.synchronize(stream);

  int wrong = 0;
  for (int at = 0; at < share * tiles; ++at) {
    const int row = (world.rank() * rows_per_rank) + (at % share / tile_columns);
    const int column = (at / share * tile_columns) + (at % tile_columns);
    float serial = 0;
    for (int inner = 0; inner < world.size() * depth_per_rank; ++inner)
      serial += left(row, inner) * right(inner, column);
    wrong += product[static_cast<std::size_t>(at)] != serial ? 1 : 0;
  }
  std::printf("rank %d of %d: %d x %d of the product in %d tiles, %d elements differ from the serial one\n",
              world.rank(), world.size(), rows_per_rank, columns, tiles, wrong);
  return wrong == 0 ? 0 : 1;
}

}  // namespace fused_matmul

int main() try { return fused_matmul::run(); } catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "fused_matmul: %s\n", failure.what());
  return 1;
}

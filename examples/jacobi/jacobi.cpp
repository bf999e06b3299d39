// Solves Laplace's equation on a plate with one hot edge. The plate is split by rows, and one kernel runs every
// iteration: it exchanges halos with its neighbours and all-reduces the residual to decide when to stop.
//
//     warpweft-run -n 4 jacobi
#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <vector>

#include <warpweft/warpweft.hpp>

namespace ww = warpweft;

namespace jacobi {

constexpr int width = 64;
constexpr int rows_per_rank = 8;
constexpr int plane = (rows_per_rank + 2) * width;  // with a halo above and below
constexpr int blocks = 2;
constexpr int most_iterations = 1000;
constexpr float tolerance = 2e-3F;

enum side { above, below };

struct progress {
  float change[blocks];
  float residual;
  int iterations;
};

/// Writes the cell's next value, and returns how far it moved. The left and right edges stay cold.
WARPWEFT_HOST_DEVICE inline float relax(const float* now, float* next, int cell) {
  if (cell % width == 0 || cell % width == width - 1) return 0;
  next[cell] = (now[cell - width] + now[cell - 1] + now[cell + 1] + now[cell + width]) / 4;
  return next[cell] < now[cell] ? now[cell] - next[cell] : next[cell] - now[cell];
}

/// Sends the outer rows of the plane at `first`, and waits for the neighbours'.
WARPWEFT_DEVICE inline void exchange_halos(ww::world_view world, ww::window_view<float> field,
                                           ww::signal_array_view arrived, std::size_t first) {
  constexpr std::size_t last_row = std::size_t{rows_per_rank} * width;
  const auto block = ww::this_block();
  const bool top = world.rank() == 0;
  const bool bottom = world.rank() == world.size() - 1;
  if (!top) {
    ww::put_signal_async(block, world, field.remote(world.rank() - 1, first + last_row + width),
                         field.local(first + width), width, arrived[below]);
  }
  if (!bottom) {
    ww::put_signal_async(block, world, field.remote(world.rank() + 1, first), field.local(first + last_row), width,
                         arrived[above]);
  }
  if (!top) ww::consume(block, world, arrived[above]);
  if (!bottom) ww::consume(block, world, arrived[below]);
  ww::flush_local(block, world);
}

/// The two planes of `field` take turns. The all-reduce keeps a rank from getting a whole iteration ahead, so no halo
/// is overwritten while it is in use. A failure sticks, so the next `grid_sync` reports it.
WARPWEFT_KERNEL void solve(ww::world_view world, ww::team_view team, ww::window_view<float> field,
                           ww::signal_array_view arrived, progress* state) {
  const auto block = ww::this_block();
  for (int iteration = 1; iteration <= most_iterations; ++iteration) {
    const std::size_t next = iteration % 2 == 0 ? 0 : plane;
    float change = 0;
    for (int at = (ww::block_index() * block.size()) + block.rank(); at < rows_per_rank * width;
         at += blocks * block.size()) {
      change = ww::maximum{}(change, relax(field.data() + (plane - next), field.data() + next, width + at));
    }
    change = block.reduce(change, ww::maximum{});
    if (block.rank() == 0) state->change[ww::block_index()] = change;
    if (ww::grid_sync(world) != ww::status::ok) return;

    if (ww::block_index() == 0) {
      exchange_halos(world, field, arrived, next);
      if (block.rank() == 0) {
        for (const float each : state->change) change = ww::maximum{}(change, each);
        state->residual = change;
        state->iterations = iteration;
      }
      ww::all_reduce(block, team, &state->residual, &state->residual, 1, ww::maximum{});
    }
    if (ww::grid_sync(world) != ww::status::ok || state->residual < tolerance) return;
  }
}

/// The whole plate after it has converged.
std::vector<float> solve_serially(int rows, int& iterations) {
  std::vector<float> now(static_cast<std::size_t>(rows + 2) * width);
  std::fill_n(now.begin(), width, 1.F);
  std::vector<float> next = now;
  for (float residual = tolerance; residual >= tolerance && iterations < most_iterations; ++iterations) {
    residual = 0;
    for (int at = 0; at < rows * width; ++at) residual = std::max(residual, relax(now.data(), next.data(), width + at));
    now.swap(next);
  }
  return now;
}

int run() {
  ww::world world;
  const auto field = world.allocate<float>(std::size_t{2} * plane);
  const auto arrived = world.allocate_signals(2);
  const ww::buffer<progress> state(1);
  const std::vector<float> hot(world.rank() == 0 ? width : 0, 1.F);
  std::vector<float> planes(field.size());
  progress end{};

  ww::stream stream;
  ww::copy(stream, field.data(), hot.data(), hot.size());
  ww::copy(stream, field.data() + plane, hot.data(), hot.size());
  ww::launch(stream, ww::grid{blocks}, solve, world, world.all(), field.view(), arrived.view(), state.data());
  ww::copy(stream, planes.data(), field.data(), planes.size());
  ww::copy(stream, &end, state.data(), 1);
  world.synchronize(stream);

  int iterations = 0;
  const std::vector<float> serial = solve_serially(rows_per_rank * world.size(), iterations);
  const auto mine = planes.begin() + (end.iterations % 2 == 0 ? 0 : plane);
  const bool same =
      end.iterations == iterations &&
      std::equal(mine, mine + plane, serial.begin() + (std::ptrdiff_t{world.rank()} * rows_per_rank * width));
  std::printf("rank %d of %d: residual %.6f after %d iterations, %s the serial solution\n", world.rank(), world.size(),
              static_cast<double>(end.residual), end.iterations, same ? "equal to" : "DIFFERENT from");
  return same ? 0 : 1;
}

}  // namespace jacobi

int main() try { return jacobi::run(); } catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "jacobi: %s\n", failure.what());
  return 1;
}

// Data-parallel training. One block runs the backward pass, while another all-reduces each layer's bfloat16 gradients
// as soon as they exist. If a rank is lost, the others shrink the world and finish without it.
//
//     warpweft-run -n 4 data_parallel
//     warpweft-run -n 4 --keep-going data_parallel --lose 0     # rank 0 is killed half way
#include <algorithm>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <exception>
#include <span>
#include <string_view>
#include <vector>

#include <warpweft/warpweft.hpp>

#include "model.hpp"

namespace ww = warpweft;

namespace data_parallel {

/// A step reads one set of weights and writes the other, so a step that fails half way spoils nothing.
struct replica {
  float weights[2][parameters];
  int step;
};

struct workspace {
  float hidden[batch * units];
  float errors[batch];
  ww::bfloat16 gradients[parameters];
};

WARPWEFT_KERNEL void train_step(ww::team_view team, ww::signal_ref ready, replica* model, workspace* work, int step) {
  const auto block = ww::this_block();
  const ww::world_view world = team.world();
  const float* weights = model->weights[step % 2];
  const shard mine{step, team.rank(), team.size(), work->hidden, work->errors};
  const bool computes = ww::block_index() == 0;

  if (computes) {
    for (int sample = mine.first + (block.rank() * mine.stride); sample < batch; sample += block.size() * mine.stride) {
      mine.forward(weights, sample);
    }
    block.sync();
  }
  for (int first = 0, end = units; first < parameters; first = end, end = parameters) {  // layer by layer
    if (computes) {
      for (int at = first + block.rank(); at < end; at += block.size()) {
        work->gradients[at] = ww::bfloat16(mine.gradient(weights, at));
      }
      ww::signal_add(block, world, world.rank(), ready);
      continue;
    }
    ww::bfloat16* layer = work->gradients + first;
    if (ww::consume(block, world, ready) != ww::status::ok) return;
    if (ww::all_reduce(block, team, layer, layer, static_cast<std::size_t>(end - first), ww::sum{}) != ww::status::ok)
      return;
    for (int at = first + block.rank(); at < end; at += block.size()) {
      model->weights[(step + 1) % 2][at] = weights[at] - (learning_rate * static_cast<float>(work->gradients[at]));
    }
  }
}

/// Trains from rank 0's state to the end. `saved` is this rank's last complete state throughout.
void train(ww::world& world, replica& saved, bool doomed) {
  const auto ready = world.allocate_signals(1);
  const ww::buffer<replica> model(1);
  const ww::buffer<workspace> work(1);
  replica latest{};
  ww::stream stream;
  // After a failure, some survivors may have finished one step more than others.
  ww::copy(stream, model.data(), &saved, 1);
  ww::broadcast(stream, world.all(), model.data(), 1, 0);
  ww::copy(stream, &latest, model.data(), 1);
  world.synchronize(stream);

  for (saved = latest; saved.step < steps; saved = latest) {
    ww::launch(stream, ww::grid{2}, train_step, world.all(), ready[0], model.data(), work.data(), saved.step);
    if (doomed && saved.step == steps / 2) (void)std::raise(SIGKILL);
    ww::copy(stream, &latest, model.data(), 1);
    world.synchronize(stream);
    latest.step = saved.step + 1;
  }
}

bool replicas_are_identical(ww::world& world, const float* weights) {
  const ww::buffer<float> first(parameters);
  std::vector<float> theirs(parameters);
  ww::stream stream;
  ww::copy(stream, first.data(), weights, parameters);
  ww::broadcast(stream, world.all(), first.data(), parameters, 0);
  ww::copy(stream, theirs.data(), first.data(), parameters);
  world.synchronize(stream);
  return std::ranges::equal(std::as_bytes(std::span(theirs)), std::as_bytes(std::span(weights, parameters)));
}

/// The same training by one rank in float. Returns the last batch's mean squared error.
float train_serially(replica& model) {
  workspace work{};
  float loss = 0;
  for (int step = 0; step < steps; ++step) {
    const float* weights = model.weights[step % 2];
    const shard whole{step, 0, 1, work.hidden, work.errors};
    for (int sample = 0; sample < batch; ++sample) whole.forward(weights, sample);
    for (int at = 0; at < parameters; ++at) {
      model.weights[(step + 1) % 2][at] = weights[at] - (learning_rate * whole.gradient(weights, at));
    }
  }
  for (const float error : work.errors) loss += error * error / batch;
  return loss;
}

int run(int rank_to_lose) {
  replica model{};
  for (int at = 0; at < parameters; ++at) model.weights[0][at] = noise(-at - 1) / 2;
  replica serial = model;

  ww::world world;
  const bool doomed = world.rank() == rank_to_lose;
  const float* weights = model.weights[steps % 2];
  bool identical = false;
  for (bool finished = false; !finished;) {
    try {
      train(world, model, doomed);
      identical = replicas_are_identical(world, weights);
      finished = true;
    } catch (const ww::error& failure) {
      if (failure.status() != ww::status::peer_lost) throw;
      std::printf("rank %d, at step %d: %s\n", world.rank(), model.step, failure.what());
    }
    if (!finished) world = world.shrink();
  }

  const float loss = train_serially(serial);
  float gap = 0;  // from rounding the gradients
  for (int at = 0; at < parameters; ++at)
    gap = ww::maximum{}(gap, std::abs(weights[at] - serial.weights[steps % 2][at]));
  std::printf("rank %d of %d: finished %d steps, %s rank 0, within %.5f of the serial weights, whose loss is %.4f\n",
              world.rank(), world.size(), model.step, identical ? "bit-identical to" : "DIFFERENT from",
              static_cast<double>(gap), static_cast<double>(loss));
  return identical && gap < 0.01F ? 0 : 1;
}

}  // namespace data_parallel

int main(int argc, char** argv) try {
  int rank_to_lose = -1;
  if (argc == 3 && std::string_view(argv[1]) == "--lose") {
    const char* end = argv[2] + std::strlen(argv[2]);
    if (std::from_chars(argv[2], end, rank_to_lose).ptr != end) rank_to_lose = -1;
  }
  if (argc != 1 && rank_to_lose < 0) {
    const bool asked = std::string_view(argv[1]) == "--help";
    (void)std::fputs("usage: warpweft-run -n RANKS [--keep-going] data_parallel [--lose RANK]\n",
                     asked ? stdout : stderr);
    return asked ? 0 : 2;
  }
  return data_parallel::run(rank_to_lose);
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "data_parallel: %s\n", failure.what());
  return 1;
}

// A mixture-of-experts layer in one kernel. A warp routes a token to its best experts and puts it straight into their
// ranks' inboxes; the experts' answers come back the same way and are combined. The host never learns a count, and
// every launch has the same arguments, so the kernel could be replayed from a graph.
//
//     warpweft-run -n 4 moe
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <vector>

#include <warpweft/warpweft.hpp>

#include "model.hpp"

namespace moe {

constexpr int steps = 3;
constexpr std::size_t slots = std::size_t{tokens_per_rank} * top_k;  // the most that one rank can send another

enum phase { dispatching, serving, combining, phases };

struct label {
  int expert;
  int answer;  // where the answer goes on the token's rank
};

struct counters {
  int step;
  int claimed[phases];
};

struct layer {
  ww::world_view world;
  ww::window_view<token> tokens;        // this rank's own
  ww::window_view<token> inbox;         // by sending rank, then slot
  ww::window_view<label> labels;        // the same
  ww::window_view<activation> outbox;   // the same
  ww::window_view<int> arrivals;        // by sending rank
  ww::window_view<activation> answers;  // by token, then choice
  ww::signal_array_view finished;       // by phase
  int* sent;                            // by receiving rank
  counters* state;
  float* output;
};

/// The warp's next piece of work in this phase.
WARPWEFT_DEVICE inline std::size_t claim(const layer& moe, phase which) {
  const int mine = ww::once(ww::this_warp(), [&] { return ww::local_fetch_add(&moe.state->claimed[which], 1); });
  return static_cast<std::size_t>(mine);
}

WARPWEFT_DEVICE inline void dispatch(const layer& moe, std::size_t index) {
  const auto warp = ww::this_warp();
  const ww::world_view& world = moe.world;
  token& input = moe.tokens.data()[index];
  const int seed = (((moe.state->step * world.size()) + world.rank()) * tokens_per_rank) + static_cast<int>(index);
  for (int at = warp.rank(); at < hidden; at += warp.size()) make_up(input, seed, at);
  warp.sync();

  std::int64_t taken = INT64_MAX;
  for (int choice = 0; choice < top_k; ++choice) {
    std::int64_t best = 0;
    for (int expert = warp.rank(); expert < experts_per_rank * world.size(); expert += warp.size()) {
      if (const std::int64_t key = gate_key(input, expert); key < taken) best = ww::maximum{}(best, key);
    }
    taken = warp.reduce(best, ww::maximum{});
    const auto expert = static_cast<int>(taken & INT32_MAX);
    const int peer = expert / experts_per_rank;
    const int slot = ww::once(warp, [&] { return ww::local_fetch_add(&moe.sent[peer], 1); });
    const std::size_t place = (static_cast<std::size_t>(world.rank()) * slots) + static_cast<std::size_t>(slot);
    ww::put_async(warp, world, moe.inbox.remote(peer, place), moe.tokens.local(index), 1);
    ww::put_value(warp, world, moe.labels.remote(peer, place),
                  label{expert, (static_cast<int>(index) * top_k) + choice});
  }
}

WARPWEFT_DEVICE inline void serve(const layer& moe, std::size_t place) {
  const auto warp = ww::this_warp();
  const auto peer = static_cast<int>(place / slots);
  if (static_cast<int>(place % slots) >= moe.arrivals.data()[peer]) return;
  const label asked = moe.labels.data()[place];
  for (int at = warp.rank(); at < hidden; at += warp.size()) {
    moe.outbox.data()[place].values[at] = apply_expert(moe.inbox.data()[place], asked.expert, at);
  }
  ww::put_async(warp, moe.world, moe.answers.remote(peer, static_cast<std::size_t>(asked.answer)),
                moe.outbox.local(place), 1);
}

WARPWEFT_DEVICE inline void combine(const layer& moe, std::size_t index) {
  const auto warp = ww::this_warp();
  const activation* answers = moe.answers.data() + (index * top_k);
  for (int at = warp.rank(); at < hidden; at += warp.size()) {
    float total = 0;
    for (int choice = 0; choice < top_k; ++choice)
      total += weight(choice) * static_cast<float>(answers[choice].values[at]);
    (moe.output + (index * hidden))[at] = total;
  }
}

/// Tells every rank that this one has put all it has, and waits to hear the same from them. Since a rank hears from
/// all in both phases, it cannot start the next step while another still reads what it sent.
WARPWEFT_DEVICE inline bool finish(const layer& moe, phase which) {
  const auto block = ww::this_block();
  const ww::world_view& world = moe.world;
  if (ww::grid_sync(world) != ww::status::ok) return false;
  if (ww::block_index() == 0) {
    for (int peer = block.rank(); peer < world.size(); peer += block.size()) {
      if (which == dispatching) {
        const auto count = moe.arrivals.remote(peer, static_cast<std::size_t>(world.rank()));
        ww::put_value(ww::this_thread(), world, count, moe.sent[peer]);
        moe.sent[peer] = 0;
      }
      ww::signal_add(ww::this_thread(), world, peer, moe.finished[which]);
    }
    ww::consume(block, world, moe.finished[which], static_cast<std::uint64_t>(world.size()));
    ww::flush_local(block, world);
  }
  return ww::grid_sync(world) == ww::status::ok;
}

WARPWEFT_KERNEL void forward(layer moe) {
  for (std::size_t at = claim(moe, dispatching); at < tokens_per_rank; at = claim(moe, dispatching)) dispatch(moe, at);
  if (!finish(moe, dispatching)) return;
  for (std::size_t at = claim(moe, serving); at < moe.inbox.size(); at = claim(moe, serving)) serve(moe, at);
  if (!finish(moe, serving)) return;
  for (std::size_t at = claim(moe, combining); at < tokens_per_rank; at = claim(moe, combining)) combine(moe, at);
  if (ww::grid_sync(moe.world) != ww::status::ok) return;
  if (ww::block_index() == 0 && ww::this_block().rank() == 0) *moe.state = {moe.state->step + 1, {}};
}

void append_serially(std::vector<float>& output, int seed, int experts) {
  token input{};
  for (int at = 0; at < hidden; ++at) make_up(input, seed, at);
  std::vector<std::int64_t> keys;
  keys.reserve(static_cast<std::size_t>(experts));
  for (int expert = 0; expert < experts; ++expert) keys.push_back(gate_key(input, expert));
  std::ranges::sort(keys, std::greater{});
  for (int at = 0; at < hidden; ++at) {
    float total = 0;
    for (int choice = 0; choice < top_k; ++choice) {
      const auto expert = static_cast<int>(keys[static_cast<std::size_t>(choice)] & INT32_MAX);
      total += weight(choice) * static_cast<float>(apply_expert(input, expert, at));
    }
    output.push_back(total);
  }
}

int run() {
  ww::world world;
  const auto ranks = static_cast<std::size_t>(world.size());
  const auto tokens = world.allocate<token>(tokens_per_rank);
  const auto inbox = world.allocate<token>(ranks * slots);
  const auto labels = world.allocate<label>(ranks * slots);
  const auto outbox = world.allocate<activation>(ranks * slots);
  const auto arrivals = world.allocate<int>(ranks);
  const auto answers = world.allocate<activation>(slots);
  const auto finished = world.allocate_signals(phases);
  const ww::buffer<int> sent(ranks);
  const ww::buffer<counters> state(1);
  const ww::buffer<float> output(std::size_t{tokens_per_rank} * hidden);
  const layer moe{world,          tokens.view(),   inbox.view(), labels.view(), outbox.view(), arrivals.view(),
                  answers.view(), finished.view(), sent.data(),  state.data(),  output.data()};

  std::vector<float> outputs(steps * output.size());
  ww::stream stream;
  for (std::size_t step = 0; step < steps; ++step) {
    ww::launch(stream, ww::grid{2}, forward, moe);
    ww::copy(stream, &outputs[step * output.size()], output.data(), output.size());
  }
  world.synchronize(stream);

  std::vector<float> serial;
  for (int step = 0; step < steps; ++step) {
    const int first = ((step * world.size()) + world.rank()) * tokens_per_rank;
    for (int at = 0; at < tokens_per_rank; ++at) append_serially(serial, first + at, experts_per_rank * world.size());
  }
  std::printf("rank %d of %d: %d steps of %d tokens through %d of %d experts, %s the serial answer\n", world.rank(),
              world.size(), steps, tokens_per_rank, top_k, experts_per_rank * world.size(),
              outputs == serial ? "equal to" : "DIFFERENT from");
  return outputs == serial ? 0 : 1;
}

}  // namespace moe

int main() try { return moe::run(); } catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "moe: %s\n", failure.what());
  return 1;
}

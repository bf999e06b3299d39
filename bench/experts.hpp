// warpweft's contender for a mixture of experts: tokens go straight to their experts' ranks, and straight back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "harness/measure.hpp"
#include "session.hpp"

namespace bench {

struct mixture {
  ww::world_view world;
  ww::window_view<token> tokens;
  ww::window_view<token> inbox;           // by sending rank, then slot
  ww::window_view<std::size_t> labels;    // the same: which of the sender's answers it is
  ww::window_view<std::size_t> arrivals;  // by sending rank
  ww::window_view<token> answers;         // by token, then choice
  ww::signal_array_view finished;         // dispatch, and combine
  std::size_t* sent;                      // by receiving rank
  std::uint64_t repeats;
};

WARPWEFT_DEVICE inline void dispatch(const mixture& job) {
  const auto block = ww::this_block();
  const ww::world_view& world = job.world;
  const auto me = static_cast<std::size_t>(world.rank());
  for (std::size_t answer = 0; answer < job.answers.size(); ++answer) {
    const int peer = expert_rank(answer, world.rank(), world.size());
    const std::size_t slot = block.broadcast(block.rank() == 0 ? job.sent[peer]++ : 0, 0);
    const std::size_t place = (me * job.answers.size()) + slot;
    ww::put_async(block, world, job.inbox.remote(peer, place), job.tokens.local(answer / top_k), 1);
    ww::put_value(block, world, job.labels.remote(peer, place), answer);
  }
  for (int peer = block.rank(); peer < world.size(); peer += block.size()) {
    ww::put_value(ww::this_thread(), world, job.arrivals.remote(peer, me), job.sent[peer]);
    job.sent[peer] = 0;
  }
}

WARPWEFT_DEVICE inline void combine(const mixture& job) {
  for (int peer = 0; peer < job.world.size(); ++peer) {
    const std::size_t first = static_cast<std::size_t>(peer) * job.answers.size();
    for (std::size_t place = first; place < first + job.arrivals.data()[peer]; ++place) {
      ww::put_async(ww::this_block(), job.world, job.answers.remote(peer, job.labels.data()[place]),
                    job.inbox.local(place), 1);
    }
  }
}

/// Tells every rank that this one has put all it has, and waits to hear the same from them.
WARPWEFT_DEVICE inline bool meet(const mixture& job, std::size_t phase) {
  const auto block = ww::this_block();
  for (int peer = 0; peer < job.world.size(); ++peer) ww::signal_add(block, job.world, peer, job.finished[phase]);
  const auto everyone = static_cast<std::uint64_t>(job.world.size());
  return ww::consume(block, job.world, job.finished[phase], everyone) == ww::status::ok;
}

static WARPWEFT_KERNEL void route_tokens(mixture job) {
  for (std::uint64_t i = 0; i < job.repeats; ++i) {
    dispatch(job);
    if (!meet(job, 0)) return;
    combine(job);
    if (!meet(job, 1)) return;
  }
}

class experts final : public contender {
 public:
  /// (all)
  experts(session& on, const workload& load)
      : on_(on),
        tokens_(on.world.allocate<token>(load.tokens())),
        answers_(on.world.allocate<token>(load.tokens() * top_k)),
        inbox_(on.world.allocate<token>(on.ranks() * answers_.size())),
        labels_(on.world.allocate<std::size_t>(inbox_.size())),
        arrivals_(on.world.allocate<std::size_t>(on.ranks())),
        finished_(on.world.allocate_signals(2)),
        sent_(on.ranks()) {}

  [[nodiscard]] std::string name() const override { return "warpweft"; }

  void load(std::span<const std::byte> input, std::span<const std::byte> output) override {
    on_.upload(tokens_.data(), input);
    on_.upload(answers_.data(), output);
  }

  void unload(std::span<std::byte> output) override { on_.download(output, answers_.data()); }

  double run(std::uint64_t repeats, std::span<double> /*laps*/) override {
    const mixture job{on_.world.view(), tokens_.view(),   inbox_.view(), labels_.view(), arrivals_.view(),
                      answers_.view(),  finished_.view(), sent_.data(),  repeats};
    const double start = now();
    ww::launch(on_.stream, ww::grid{1}, route_tokens, job);
    on_.world.synchronize(on_.stream);
    return now() - start;
  }

 private:
  session& on_;
  ww::window<token> tokens_;
  ww::window<token> answers_;
  ww::window<token> inbox_;
  ww::window<std::size_t> labels_;
  ww::window<std::size_t> arrivals_;
  ww::signal_array finished_;
  ww::buffer<std::size_t> sent_;
};

}  // namespace bench

// warpweft's contenders for collectives.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "harness/measure.hpp"
#include "session.hpp"

namespace bench {

struct collective {
  ww::team_view team;
  const float* input;
  float* output;
  std::size_t count;
  std::uint64_t repeats;
};

static WARPWEFT_KERNEL void all_reduce_in_turn(collective job) {
  for (std::uint64_t i = 0; i < job.repeats; ++i) {
    if (ww::all_reduce(ww::this_block(), job.team, job.input, job.output, job.count, ww::sum{}) != ww::status::ok)
      return;
  }
}

static WARPWEFT_KERNEL void all_to_all_in_turn(collective job) {
  for (std::uint64_t i = 0; i < job.repeats; ++i) {
    if (ww::all_to_all(ww::this_block(), job.team, job.input, job.output, job.count) != ww::status::ok) return;
  }
}

/// Enqueues each call on a stream and waits for them all, as nccl-tests does. `Floats` is a buffer or a window.
template <class Floats = ww::buffer<float>>
class collectives : public contender {
 public:
  collectives(session& on, const workload& load)
      : on_(on),
        load_(load),
        input_(allocate(load.input_bytes())),
        output_(allocate(load.output_bytes())),
        sent_(on.ranks()),
        received_(on.ranks()) {
    std::vector<std::size_t> counts(on.ranks());
    for (std::size_t to = 0; to < counts.size(); ++to) counts[to] = load.count(load.rank, static_cast<int>(to));
    on.upload(sent_.data(), std::as_bytes(std::span(counts)));
  }

  [[nodiscard]] std::string name() const override { return in_windows ? "in-window" : "warpweft"; }

  void load(std::span<const std::byte> input, std::span<const std::byte> output) final {
    on_.upload(input_.data(), input);
    on_.upload(output_.data(), load_.kind == work::broadcast && load_.rank == 0 ? input : output);
  }

  void unload(std::span<std::byte> output) final { on_.download(output, output_.data()); }

  double run(std::uint64_t repeats, std::span<double> /*laps*/) final {
    const collective job{on_.world.all().view(), input_.data(), output_.data(), load_.count(), repeats};
    const double start = now();
    enqueue(on_.stream, load_.kind, job);
    on_.world.synchronize(on_.stream);
    return now() - start;
  }

 private:
  static constexpr bool in_windows = std::is_same_v<Floats, ww::window<float>>;

  [[nodiscard]] Floats allocate(std::size_t bytes) const {
    if constexpr (in_windows) {
      return on_.world.template allocate<float>(bytes / sizeof(float));
    } else {
      return Floats(bytes / sizeof(float));
    }
  }

  virtual void enqueue(ww::stream_view stream, work kind, const collective& job) {
    const auto& [team, in, out, count, repeats] = job;
    for (std::uint64_t i = 0; i < repeats; ++i) {
      switch (kind) {
        case work::all_reduce: ww::all_reduce(stream, team, in, out, count, ww::sum{}); break;
        case work::all_to_all: ww::all_to_all(stream, team, in, out, count); break;
        case work::all_to_all_v:
          ww::all_to_all_v(stream, team, in, sent_.data(), out, output_.size(), received_.data());
          break;
        case work::all_gather: ww::all_gather(stream, team, in, out, count); break;
        case work::reduce_scatter: ww::reduce_scatter(stream, team, in, out, count, ww::sum{}); break;
        case work::broadcast: ww::broadcast(stream, team, out, count, 0); break;
        default: ww::barrier(stream, team);
      }
    }
  }

  session& on_;
  workload load_;
  Floats input_;
  Floats output_;
  ww::buffer<std::size_t> sent_;
  ww::buffer<std::size_t> received_;
};

/// One block of one kernel makes all the calls. For all_reduce and all_to_all.
class collectives_in_kernel final : public collectives<> {
 public:
  using collectives::collectives;

  [[nodiscard]] std::string name() const override { return "in-kernel"; }

 private:
  void enqueue(ww::stream_view stream, work kind, const collective& job) override {
    ww::launch(stream, ww::grid{1}, kind == work::all_reduce ? all_reduce_in_turn : all_to_all_in_turn, job);
  }
};

}  // namespace bench

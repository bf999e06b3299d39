// warpweft's contenders for work between two ranks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "harness/measure.hpp"
#include "kernels.hpp"
#include "session.hpp"

namespace bench {

/// Which of a transfer's windows are tensors: plain device memory that has been attached.
enum class tensors : std::uint8_t { none, output, both };

class transfers : public contender {
 public:
  /// (all) `blocks` is the most that a stream of puts may use.
  transfers(session& on, const workload& load, int blocks, tensors attached = tensors::none)
      : on_(on),
        load_(load),
        attached_(attached),
        input_(make_window(load.input_bytes(), attached == tensors::both)),
        output_(make_window(load.output_bytes(), attached != tensors::none,
                            {.atomics = load.kind == work::atomic_add || load.kind == work::atomic_fetch_add})),
        arrived_(on.world.allocate_signals(1)),
        plain_(input_.size()),
        blocks_(blocks_for(load, blocks)) {}

  [[nodiscard]] std::string name() const override {
    return attached_ == tensors::none ? "warpweft" : attached_ == tensors::output ? "to-tensor" : "tensors";
  }

  [[nodiscard]] std::byte* input() const { return reinterpret_cast<std::byte*>(input_.data()); }
  [[nodiscard]] std::byte* output() const { return reinterpret_cast<std::byte*>(output_.data()); }

  void load(std::span<const std::byte> input, std::span<const std::byte> output) override {
    on_.upload(input_.data(), input);
    on_.upload(plain_.data(), input);
    on_.upload(output_.data(), output);
  }

  void unload(std::span<std::byte> output) override { on_.download(output, output_.data()); }

  double run(std::uint64_t repeats, std::span<double> laps) override {
    if (load_.rests()) return 0;
    const bool self_timed = load_.kind == work::issue;
    const ww::buffer<std::uint64_t> clock(laps.size() + 1);
    const transfer job{on_.world.view(), input_.view(), output_.view(),
                       arrived_.view(),  plain_.data(), laps.empty() ? nullptr : clock.data(),
                       repeats,          input_.size(), load_.partner(),
                       load_.leads()};
    const double start = now();
    launch(job, clock.data());
    on_.world.synchronize(on_.stream);
    const double seconds = now() - start;

    std::vector<std::uint64_t> ticks(clock.size());
    on_.download(std::as_writable_bytes(std::span(ticks)), clock.data());
    const auto rate = static_cast<double>(on_.device.ticks_per_second());
    for (std::size_t i = 0; i < laps.size(); ++i) laps[i] = static_cast<double>(ticks[i + 1] - ticks[i]) / rate;
    return self_timed ? static_cast<double>(ticks[0]) / rate : seconds;
  }

 protected:
  session& on_;
  workload load_;
  tensors attached_;
  std::vector<ww::buffer<word>> tensors_;
  ww::window<word> input_;
  ww::window<word> output_;

 private:
  ww::window<word> make_window(std::size_t bytes, bool attached, const ww::window_options& options = {}) {
    const std::size_t words = bytes / sizeof(word);
    if (!attached) return on_.world.allocate<word>(words, options);
    return on_.world.attach(tensors_.emplace_back(words).data(), words, options);
  }

  static int blocks_for(const workload& load, int most) {
    constexpr std::size_t least_slice = 16 << 10;
    if (load.kind == work::put_value || load.kind == work::atomic_add) return most;
    if (load.kind != work::put_async && load.kind != work::put) return 1;
    return static_cast<int>(std::clamp<std::size_t>(load.bytes / least_slice, 1, static_cast<std::size_t>(most)));
  }

  void launch(const transfer& job, std::uint64_t* ticks_spent) {
    const ww::grid lane{1, 1};
    const ww::grid block = load_.bytes <= 64 ? lane : ww::grid{1};
    const ww::grid many{blocks_};
    const ww::stream_view stream = on_.stream;
    if (load_.kind == work::put_signal) return ww::launch(stream, block, bounce_puts, job);
    if (load_.kind == work::signal_add) return ww::launch(stream, lane, bounce_signals, job);
    if (!job.leads) return ww::launch(stream, lane, await_finish, job, static_cast<std::uint64_t>(blocks_));
    switch (load_.kind) {
      case work::put_value: return ww::launch(stream, many, stream_values, job);
      case work::atomic_add: return ww::launch(stream, many, stream_additions, job);
      case work::get: return ww::launch(stream, block, get_in_turn, job);
      case work::atomic_fetch_add: return ww::launch(stream, lane, fetch_in_turn, job);
      case work::issue: return ww::launch(stream, lane, issue_in_bursts, job, ticks_spent);
      default: return ww::launch(stream, many, stream_puts, job, load_.kind == work::put_async);
    }
  }

  ww::signal_array arrived_;
  ww::buffer<word> plain_;
  int blocks_;
};

/// The runtime's device-to-device copy, between the same kind of memory as a direct put.
class copies final : public transfers {
 public:
  copies(session& on, const workload& load) : transfers(on, load, 1) {}

  [[nodiscard]] std::string name() const override { return "copy"; }

  double run(std::uint64_t repeats, std::span<double> /*laps*/) override {
    if (!load_.leads()) return 0;
    const double start = now();
    for (std::uint64_t i = 0; i < repeats; ++i) {
      ww::copy(on_.stream, output_.direct(load_.partner()), input_.data(), input_.size());
    }
    on_.stream.synchronize();
    return now() - start;
  }
};

}  // namespace bench

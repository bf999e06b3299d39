// warpweft's contender for a mixture of experts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "harness/measure.hpp"
#include "moe/layer.hpp"
#include "session.hpp"

namespace bench {

class experts final : public contender {
 public:
  /// (all)
  experts(session& on, const workload& load)
      : on_(on), layer_(on.world, on.stream, load.tokens()), input_(load.input_bytes()), output_(load.output_bytes()) {}

  [[nodiscard]] std::string name() const override { return "warpweft"; }

  void load(std::span<const std::byte> input, std::span<const std::byte> output) override {
    on_.upload(input_.data(), input);
    on_.upload(output_.data(), output);
  }

  double run(std::uint64_t repeats, std::span<double> /*laps*/) override {
    const double start = now();
    for (std::uint64_t i = 0; i < repeats; ++i) layer_.dispatch_and_combine(input_.data(), output_.data());
    on_.world.synchronize(on_.stream);
    return now() - start;
  }

  void unload(std::span<std::byte> output) override {
    layer_.answer_and_combine(output_.data());
    on_.download(output, output_.data());
  }

 private:
  session& on_;
  moe::layer layer_;
  ww::buffer<std::byte> input_;
  ww::buffer<std::byte> output_;
};

}  // namespace bench

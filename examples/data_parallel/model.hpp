// A network with one hidden layer that learns |x0| - x1, written one number at a time so that the kernel and the serial
// check share it.
#pragma once

#include <cstdint>

#include <warpweft/device.hpp>

namespace data_parallel {

constexpr int inputs = 8;
constexpr int units = 32;
constexpr int parameters = units + (units * inputs);  // the output layer's, then the hidden layer's
constexpr int batch = 48;                             // for all ranks together
constexpr int steps = 120;
constexpr float learning_rate = 0.1F;

/// Between -1 and 1.
WARPWEFT_HOST_DEVICE inline float noise(int at) {
  std::uint32_t bits = static_cast<std::uint32_t>(at) * 0x9e3779b9U;
  bits = (bits ^ bits >> 15U) * 0x85ebca6bU;
  return (static_cast<float>((bits ^ bits >> 13U) % 4096) / 2048) - 1;
}

WARPWEFT_HOST_DEVICE inline float feature(int step, int sample, int at) {
  return noise((((step * batch) + sample) * inputs) + at);
}

/// The samples `first`, `first + stride`... of a step, and what the forward pass leaves for the backward one.
struct shard {
  int step;
  int first;
  int stride;
  float* hidden;  // by sample, then unit
  float* errors;  // by sample

  WARPWEFT_HOST_DEVICE void forward(const float* weights, int sample) const {
    const float x = feature(step, sample, 0);
    float error = feature(step, sample, 1) - (x < 0 ? -x : x);
    for (int unit = 0; unit < units; ++unit) {
      float total = 0;
      for (int at = 0; at < inputs; ++at) total += weights[units + (unit * inputs) + at] * feature(step, sample, at);
      error += weights[unit] * (hidden[(sample * units) + unit] = total > 0 ? total : 0);
    }
    errors[sample] = error;
  }

  /// These samples' part in the gradient of the batch's mean squared error.
  [[nodiscard]] WARPWEFT_HOST_DEVICE float gradient(const float* weights, int parameter) const {
    const int unit = parameter < units ? parameter : (parameter - units) / inputs;
    float total = 0;
    for (int sample = first; sample < batch; sample += stride) {
      const float active = hidden[(sample * units) + unit];
      if (active == 0) continue;
      const float slope =
          parameter < units ? active : weights[unit] * feature(step, sample, (parameter - units) % inputs);
      total += errors[sample] * slope;
    }
    return total / batch;
  }
};

}  // namespace data_parallel

// The 8-bit floats and `quantize`, beside a reference that searches a table of each format's values.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "rig.hpp"

namespace mixtures {

/// A format, as the OCP's and AMD's specifications give it.
struct format {
  int digits;
  int bias;
  int largest;  // the bits
  bool fnuz;

  [[nodiscard]] double value(int bits) const {
    const int magnitude = bits & 0x7f;
    const double sign = bits == magnitude ? 1 : -1;
    if (digits == 2 && magnitude == largest + 1) return sign * std::numeric_limits<double>::infinity();
    if (magnitude > largest || (fnuz && bits == 0x80)) return std::nan("");
    const int exponent = magnitude >> digits;
    const int fraction = magnitude % (1 << digits);
    return sign *
           std::ldexp(exponent == 0 ? fraction : fraction + (1 << digits), std::max(exponent, 1) - bias - digits);
  }

  [[nodiscard]] std::uint8_t nearest(float wanted) const {
    if (std::isnan(wanted)) return fnuz ? 0x80 : 0x7f;
    const double size = std::abs(static_cast<double>(wanted));
    int best = 0;
    for (int step = 64; step != 0; step /= 2) best += best + step <= largest && value(best + step) <= size ? step : 0;
    if (best < largest) {
      const double middle = (value(best) + value(best + 1)) / 2;
      best += size > middle || (size == middle && best % 2 == 1) ? 1 : 0;
    }
    return static_cast<std::uint8_t>(std::signbit(wanted) && !(fnuz && best == 0) ? best | 0x80 : best);
  }
};

inline constexpr format e4m3{3, 7, 0x7e, false};
inline constexpr format e4m3fnuz{3, 8, 0x7f, true};
inline constexpr format e5m2{2, 15, 0x7b, false};

template <class F>
WARPWEFT_KERNEL void convert_all(const float* in, size_t count, std::uint8_t* narrowed, float* widened) {
  if (ww::this_block().rank() != 0) return;
  for (size_t at = 0; at < count; ++at) narrowed[at] = F(in[at]).bits();
  for (int bits = 0; bits < 256; ++bits)
    widened[bits] = static_cast<float>(F::from_bits(static_cast<std::uint8_t>(bits)));
}

/// Every value, every tie, the floats next to those, and every `bfloat16`, which covers all exponents and the NaNs.
template <class F>
void expect_conversions(ww::world& world, const format& rules, float largest) {
  EXPECT_EQ(float{F::largest}, largest);
  std::vector<float> in;
  in.reserve(1U << 17U);
  for (std::uint32_t upper = 0; upper < 1U << 16U; ++upper) in.push_back(std::bit_cast<float>(upper << 16U));
  for (int bits = 0; bits < 256; ++bits) {
    for (const double each : {rules.value(bits), (rules.value(bits) + rules.value((bits + 1) % 256)) / 2}) {
      const auto exact = static_cast<float>(each);
      in.insert(in.end(), {exact, std::nextafter(exact, -1e9F), std::nextafter(exact, 1e9F)});
    }
  }
  const auto inputs = suite::upload(in);
  const ww::buffer<std::uint8_t> narrowed(in.size());
  const ww::buffer<float> widened(256);
  suite::run(world, {1}, convert_all<F>, inputs.data(), in.size(), narrowed.data(), widened.data());
  std::vector<std::uint8_t> wanted;
  std::vector<std::uint8_t> on_host;
  for (const float each : in) {
    wanted.push_back(rules.nearest(each));
    on_host.push_back(F(each).bits());
  }
  EXPECT_EQ(suite::download(narrowed), wanted);
  EXPECT_EQ(on_host, wanted);
  int bits = 0;
  for (const float got : suite::download(widened)) {
    const auto value = static_cast<float>(rules.value(bits++));
    EXPECT(std::isnan(value) ? std::isnan(got) : got == value && std::signbit(got) == std::signbit(value));
  }
}

WW_SCENARIO("each 8-bit float widens exactly, and rounds to the nearest even value and saturates", "[once]",
            .ranks = {1}) {
  expect_conversions<ww::float8_e4m3>(world, e4m3, 448);
  expect_conversions<ww::float8_e4m3fnuz>(world, e4m3fnuz, 240);
  expect_conversions<ww::float8_e5m2>(world, e5m2, 57344);
}

struct quantized {
  std::vector<std::uint8_t> values;
  std::vector<float> scales;

  quantized(const format& rules, const std::vector<float>& in, float limit, bool powers_of_two) {
    for (size_t first = 0; first < in.size(); first += 128) {
      const size_t end = std::min(first + 128, in.size());
      float amax = 1e-4F;
      for (size_t at = first; at < end; ++at) amax = std::max(amax, std::abs(in[at]));
      float scale = amax / limit;
      if (powers_of_two) scale = static_cast<float>(std::exp2(std::ceil(std::log2(static_cast<double>(scale)))));
      scales.push_back(scale);
      for (size_t at = first; at < end; ++at)
        values.push_back(rules.nearest(std::clamp(in[at] / scale, -limit, limit)));
    }
  }
};

/// Groups of very different sizes, of which the second is all zeros.
inline std::vector<float> activations(size_t count, size_t seed) {
  std::vector<float> values;
  for (size_t at = 0; at < count; ++at) {
    const float value = std::ldexp(real(noise(seed, 0, at)), static_cast<int>(noise(seed, 1, at / 128) % 40) - 24);
    values.push_back(at / 128 == 1 ? 0 : static_cast<float>(ww::bfloat16(value)));
  }
  return values;
}

static WARPWEFT_KERNEL void quantize_in_kernel(int form, ww::float8_e5m2* dst, float* scales, const ww::bfloat16* src,
                                               size_t count) {
  if (form == 0) ww::quantize(ww::this_grid(), dst, scales, src, count);
  if (ww::block_index() != 0) return;
  if (form == 1) ww::quantize(ww::this_block(), dst, scales, src, count);
  if (form == 2 && ww::warp_index() == 0) ww::quantize(ww::this_warp(), dst, scales, src, count);
}

WW_SCENARIO("quantize scales each 128 elements, by any group, at any length and alignment", "[data]", .ranks = {2}) {
  const size_t skew = static_cast<size_t>(world.rank());
  const std::vector<float> in = activations((128 * 9) + (skew * 5), suite::seed());
  std::vector<ww::bfloat16> halves(skew);
  for (const float each : in) halves.emplace_back(each);
  const auto src = suite::upload(halves);
  const quantized wanted(e5m2, in, 57344, false);
  for (int form = 0; form < 3; ++form) {
    const ww::buffer<std::uint8_t> dst(in.size());
    const ww::buffer<float> scales(wanted.scales.size());
    suite::run(world, {2}, quantize_in_kernel, form, reinterpret_cast<ww::float8_e5m2*>(dst.data()), scales.data(),
               src.data() + skew, in.size());
    EXPECT_EQ(suite::download(dst), wanted.values);
    EXPECT_EQ(suite::download(scales), wanted.scales);
  }
}

WW_SCENARIO("quantize refuses a limit that the type cannot hold, a null pointer and an overlap", "[failure]",
            .ranks = {1}) {
  const ww::stream stream;
  const ww::buffer<float> data(256);
  auto* dst = reinterpret_cast<ww::float8_e4m3fnuz*>(data.data() + 128);
  const auto with = [&](float* scales, float limit) {
    return suite::attempt([&] { ww::quantize(stream, dst, scales, data.data(), 128, limit); });
  };
  for (const float limit : {448.F, 0.F, -1.F, std::nanf("")})
    with(data.data() + 255, limit).expect(ww::status::invalid_argument, {"limit", "240"});
  with(nullptr, 224).expect(ww::status::invalid_argument, {"null"});
  with(data.data(), 224).expect(ww::status::invalid_argument, {"overlap"});
}

WW_SCENARIO("a rank with NVIDIA's e4m3 and a rank with MI300X's read each other's tokens", "[data]", .ranks = {2}) {
  constexpr size_t hidden = 256;
  constexpr size_t count = 3;
  const auto rank = static_cast<size_t>(world.rank());
  const ww::moe<float> exchange(
      world.all(),
      {.experts = 2, .top_k = 1, .max_tokens = count, .token_bytes = hidden, .scale_bytes = 8, .hidden = 1});
  const auto src = suite::upload(activations(count * hidden, rank));
  const auto experts = suite::upload(std::vector<std::int32_t>(count, 1 - world.rank()));
  const ww::buffer<float> weights(count);
  const ww::buffer<std::uint8_t> tokens(src.size());
  const ww::buffer<float> scales(src.size() / 128);
  const ww::stream stream;
  if (rank == 0) {
    ww::quantize(stream, reinterpret_cast<ww::float8_e4m3*>(tokens.data()), scales.data(), src.data(), src.size(), 448,
                 ww::scale_rounding::power_of_two);
  } else {
    ww::quantize(stream, reinterpret_cast<ww::float8_e4m3fnuz*>(tokens.data()), scales.data(), src.data(), src.size(),
                 224);
  }
  ww::dispatch(stream, exchange.view(), {tokens.data(), scales.data(), experts.data(), weights.data(), count});
  world.synchronize(stream);

  const std::vector<float> theirs = activations(count * hidden, 1 - rank);
  const quantized wanted = rank == 0 ? quantized(e4m3fnuz, theirs, 224, false) : quantized(e4m3, theirs, 448, true);
  const auto got = suite::download(reinterpret_cast<const std::uint8_t*>(exchange.received().tokens), src.size());
  EXPECT_EQ(got, wanted.values);
  EXPECT_EQ(suite::download(reinterpret_cast<const float*>(exchange.received().scales), scales.size()), wanted.scales);
  size_t far_off = 0;
  for (size_t at = 0; at < got.size(); ++at) {
    const float value = rank == 0 ? static_cast<float>(ww::float8_e4m3fnuz::from_bits(got[at]))
                                  : static_cast<float>(ww::float8_e4m3::from_bits(got[at]));
    const float scale = wanted.scales[at / 128];
    far_off += std::abs((value * scale) - theirs[at]) <= (std::abs(theirs[at]) / 15) + (scale / 512) ? 0U : 1U;
  }
  EXPECT_EQ(far_off, 0);
}

}  // namespace mixtures

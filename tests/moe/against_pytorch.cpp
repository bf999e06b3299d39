// Converts every 8-bit value and every float as PyTorch does. against_pytorch.sh builds it.
#include <torch/headeronly/util/Float8_e4m3fn.h>
#include <torch/headeronly/util/Float8_e4m3fnuz.h>
#include <torch/headeronly/util/Float8_e5m2.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <future>

#include <warpweft/platform/float8.hpp>

namespace {

/// PyTorch does not saturate in every format, so it gets clamped values. A NaN may have any of the NaN patterns.
template <class Ours, class Theirs>
bool agree(const char* name) {
  std::uint64_t differences = Ours::largest == static_cast<float>(std::numeric_limits<Theirs>::max()) ? 0 : 1;
  for (unsigned bits = 0; bits < 256; ++bits) {
    const auto ours = static_cast<float>(Ours::from_bits(static_cast<std::uint8_t>(bits)));
    const auto theirs = static_cast<float>(Theirs(static_cast<std::uint8_t>(bits), Theirs::from_bits()));
    const bool same = std::isnan(theirs) ? std::isnan(ours)
                                         : std::bit_cast<std::uint32_t>(ours) == std::bit_cast<std::uint32_t>(theirs);
    differences += same ? 0 : 1;
  }
  for (std::uint64_t bits = 0; bits <= UINT32_MAX; ++bits) {
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    const Ours ours(value);
    const bool same = std::isnan(value) ? std::isnan(static_cast<float>(Theirs(ours.bits(), Theirs::from_bits())))
                                        : ours.bits() == Theirs(std::clamp(value, -Ours::largest, Ours::largest)).x;
    differences += same ? 0 : 1;
  }
  std::printf("%s: %llu differences in 256 values and 2^32 floats\n", name,
              static_cast<unsigned long long>(differences));
  return differences == 0;
}

}  // namespace

int main() {
  auto e4m3 = std::async(std::launch::async, agree<warpweft::float8_e4m3, c10::Float8_e4m3fn>, "e4m3");
  auto e4m3fnuz = std::async(std::launch::async, agree<warpweft::float8_e4m3fnuz, c10::Float8_e4m3fnuz>, "e4m3fnuz");
  const bool e5m2 = agree<warpweft::float8_e5m2, c10::Float8_e5m2>("e5m2");
  return e4m3.get() && e4m3fnuz.get() && e5m2 ? 0 : 1;
}

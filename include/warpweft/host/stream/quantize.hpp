// The stream form of `quantize`.
#pragma once

#include <algorithm>
#include <cstddef>

#include <warpweft/device/quantize.hpp>
#include <warpweft/platform/runtime.hpp>
#include <warpweft/util/text.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail::on_stream {

template <class Quantization>
WARPWEFT_KERNEL void quantize_kernel(Quantization work) {
  work.run(this_warp(), warp_index(), warp_count());
}

}  // namespace detail::on_stream

/// As the kernel's form, in stream order. It has no world to fail, so it throws `invalid_argument` at once.
template <float8 To, float_or_half From>
void quantize(stream_view on, To* dst, float* scales, const From* src, std::size_t count, float limit = To::largest,
              scale_rounding rounding = scale_rounding::none) {
  using namespace detail;
  const quantization<To, From> work{dst, scales, src, count, limit, rounding};
  const auto reaches = [&](const void* data) { return platform::lanes_reach(platform::stream_access::ref(on), data); };
  const char* flaw = work.flaw();
  if (flaw == nullptr && count != 0 && !(reaches(dst) && reaches(scales) && reaches(src))) {
    flaw = "a pointer is host memory that kernels cannot reach";
  }
  if (flaw != nullptr) {
    throw_error(status::invalid_argument, "quantize of %zu elements with the limit %g, of at most %g: %s", count,
                static_cast<double>(limit), static_cast<double>(To::largest), flaw);
  }
  if (count == 0) return;
  constexpr std::size_t groups_per_block = 8;
  const std::size_t blocks = std::min<std::size_t>((work.groups() / groups_per_block) + 1, 1U << 16U);
  launch(on, grid{platform::lanes_are_threads ? 1 : static_cast<int>(blocks)},
         on_stream::quantize_kernel<quantization<To, From>>, work);
}

}  // namespace warpweft::inline WARPWEFT_ABI

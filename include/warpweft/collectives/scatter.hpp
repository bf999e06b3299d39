// `scatter` in a kernel. `call/dispatch.hpp` says who calls, and what holds on return.
#pragma once

#include <cstddef>
#include <type_traits>

#include <warpweft/collectives/call/dispatch.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// `root`'s `in` has `count` elements for each rank, and each rank's `out` gets its own. The others' `in` is not used.
/// In place: `out == in + root * count`.
template <detail::collective::kernel_caller Who, detail::collective::movable T>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status scatter(const Who& /*who*/, const team_view& team, const T* in,
                                                      std::type_identity_t<T>* out, std::size_t count, int root) {
  return detail::collective::move_as<Who, operation::scatter>(team, in, out, count, root);
}

}  // namespace warpweft::inline WARPWEFT_ABI

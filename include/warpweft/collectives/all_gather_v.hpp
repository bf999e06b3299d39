// `all_gather_v` in a kernel. `call/dispatch.hpp` says who calls, and what holds on return.
#pragma once

#include <cstddef>
#include <type_traits>

#include <warpweft/collectives/call/dispatch.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// `out` gets every rank's elements, packed in rank order, and `recv_counts` how many each had. `count` may differ by
/// rank. If they exceed any rank's `capacity`, all get `overflow` and true `recv_counts`, no `out` is touched, and the
/// world stays usable. `outcome` gets the status too.
template <detail::collective::kernel_caller Who, detail::collective::movable T>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status all_gather_v(const Who& /*who*/, const team_view& team, const T* in,
                                                           std::size_t count, std::type_identity_t<T>* out,
                                                           std::size_t capacity, std::size_t* recv_counts,
                                                           status* outcome = nullptr) {
  using namespace detail::collective;
  return trade_as<Who>(team, all_gather_v_request(in, count, out, capacity, recv_counts, outcome));
}

}  // namespace warpweft::inline WARPWEFT_ABI

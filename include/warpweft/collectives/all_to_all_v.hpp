// `all_to_all_v` in a kernel. `call/dispatch.hpp` says who calls, and what holds on return.
#pragma once

#include <cstddef>
#include <type_traits>

#include <warpweft/collectives/call/dispatch.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// As the packed form below, but rank `i`'s part starts at `send_offsets[i]` of `in`, and what comes from it goes to
/// `recv_offsets[i]` of `out`. Both are inputs, and either may be null for packed.
template <detail::collective::kernel_caller Who, detail::collective::movable T>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status all_to_all_v(const Who& /*who*/, const team_view& team, const T* in,
                                                           const std::size_t* send_counts,
                                                           const std::size_t* send_offsets,
                                                           std::type_identity_t<T>* out, std::size_t capacity,
                                                           std::size_t* recv_counts, const std::size_t* recv_offsets,
                                                           status* outcome = nullptr) {
  using namespace detail::collective;
  return trade_as<Who>(
      team, all_to_all_v_request(in, send_counts, send_offsets, out, capacity, recv_counts, recv_offsets, outcome));
}

/// Sends `send_counts[i]` elements to rank `i`, and writes what came from each to `recv_counts`. Both buffers are
/// packed by rank. If any rank would get more than its `capacity`, all get `overflow` and true `recv_counts`, no `out`
/// is touched, and the world stays usable. `outcome` gets the status too.
template <detail::collective::kernel_caller Who, detail::collective::movable T>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status all_to_all_v(const Who& who, const team_view& team, const T* in,
                                                           const std::size_t* send_counts, std::type_identity_t<T>* out,
                                                           std::size_t capacity, std::size_t* recv_counts,
                                                           status* outcome = nullptr) {
  return all_to_all_v(who, team, in, send_counts, nullptr, out, capacity, recv_counts, nullptr, outcome);
}

/// As the packed form above, where each rank knows what will come, as for a table's further columns. The ranks trade no
/// counts and take no vote. A count that disagrees with its sender's is a `mismatch`, and nothing is written past a
/// part.
template <detail::collective::kernel_caller Who, detail::collective::movable T>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status all_to_all_v(const Who& /*who*/, const team_view& team, const T* in,
                                                           const std::size_t* send_counts, std::type_identity_t<T>* out,
                                                           known_counts known) {
  using namespace detail::collective;
  return trade_as<Who>(team, all_to_all_v_request(in, send_counts, out, known));
}

}  // namespace warpweft::inline WARPWEFT_ABI

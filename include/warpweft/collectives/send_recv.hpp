// `send`, `recv` and `send_recv` in a kernel. `call/dispatch.hpp` says who calls, and what holds on return.
#pragma once

#include <cstddef>
#include <type_traits>

#include <warpweft/collectives/call/dispatch.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Matches `peer`'s next `recv` from this rank, and may wait for it. Only the two ranks call.
template <detail::collective::kernel_caller Who, detail::collective::movable T>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status send(const Who& /*who*/, const team_view& team, const T* data,
                                                   std::size_t count, int peer) {
  using namespace detail::collective;
  return exchange_as<Who>(team, {make_request<T>(operation::send, data, nullptr, count), peer, nobody, count});
}

/// Matches `peer`'s next `send` to this rank, which has the same count and type.
template <detail::collective::kernel_caller Who, detail::collective::movable T>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status recv(const Who& /*who*/, const team_view& team, T* data,
                                                   std::size_t count, int peer) {
  using namespace detail::collective;
  return exchange_as<Who>(team, {make_request<T>(operation::recv, nullptr, data, count), nobody, peer, count});
}

/// A `send` and a `recv` that proceed together, so a ring of them cannot deadlock. In place: `src == dst`. Data can
/// then arrive only as it leaves, so `to` must not put off its `recv` until a `send` to this rank has ended.
template <detail::collective::kernel_caller Who, detail::collective::movable T>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status send_recv(const Who& /*who*/, const team_view& team, const T* src,
                                                        std::type_identity_t<T>* dst, std::size_t count, int to,
                                                        int from) {
  using namespace detail::collective;
  return exchange_as<Who>(team, {make_request(operation::send_recv, src, dst, count), to, from, count});
}

/// The same, where the two directions may differ in length. It can be in place only if they do not.
template <detail::collective::kernel_caller Who, detail::collective::movable T>
WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status send_recv(const Who& /*who*/, const team_view& team, const T* src,
                                                        std::size_t send_count, int to, std::type_identity_t<T>* dst,
                                                        std::size_t recv_count, int from) {
  using namespace detail::collective;
  return exchange_as<Who>(team, {make_request(operation::send_recv, src, dst, send_count), to, from, recv_count});
}

}  // namespace warpweft::inline WARPWEFT_ABI

// The collectives, as one block of the caller's kernel runs them. Every lane of the block calls, with the same
// arguments, on every rank of the team; a rank may use the stream form instead. On return the results are visible to
// the block, and the inputs can be reused. One channel of a team runs one collective at a time.
#pragma once

#include <cstddef>
#include <type_traits>

#include <warpweft/collectives/jobs.hpp>
#include <warpweft/collectives/uneven.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail::collective {

template <class Who, class Job>
WARPWEFT_DEVICE WARPWEFT_INLINE status perform_as([[maybe_unused]] const Who& who, const team_view& team,
                                                  const Job& job) {
  static_assert(std::is_same_v<decltype(platform::adapt(who)), block_group>,
                "warpweft: a collective is called by a whole block, or on a stream");
  return perform(team, crew{}, job);
}

}  // namespace detail::collective

/// Returns once every rank has called it. Each rank's earlier puts on this channel of the world are then complete.
template <group Who>
WARPWEFT_GLUE status barrier(const Who& who, const team_view& team) {
  return detail::collective::perform_as(who, team, detail::collective::barrier_job{});
}

/// Every rank's `data` becomes a copy of `root`'s.
template <group Who, detail::collective::movable T>
WARPWEFT_GLUE status broadcast(const Who& who, const team_view& team, T* data, std::size_t count, int root) {
  return detail::collective::perform_as(who, team, detail::collective::broadcast_job(data, count, root));
}

/// `root`'s `out` gets the ranks' elements combined by `op`. The others' `out` is not used. In place: `in == out`.
template <group Who, detail::collective::movable T, class Op>
WARPWEFT_GLUE status reduce(const Who& who, const team_view& team, const T* in, std::type_identity_t<T>* out,
                            std::size_t count, Op op, int root) {
  using namespace detail::collective;
  return perform_as(who, team, reduction_job(operation::reduce, in, out, count, op, root));
}

/// As `reduce`, for every rank.
template <group Who, detail::collective::movable T, class Op>
WARPWEFT_GLUE status all_reduce(const Who& who, const team_view& team, const T* in, std::type_identity_t<T>* out,
                                std::size_t count, Op op) {
  using namespace detail::collective;
  return perform_as(who, team, reduction_job(operation::all_reduce, in, out, count, op));
}

/// `in` has `count` elements for each rank, and `out` gets this rank's, combined. In place: `out == in + rank * count`.
template <group Who, detail::collective::movable T, class Op>
WARPWEFT_GLUE status reduce_scatter(const Who& who, const team_view& team, const T* in, std::type_identity_t<T>* out,
                                    std::size_t count, Op op) {
  using namespace detail::collective;
  return perform_as(who, team, reduction_job(operation::reduce_scatter, in, out, count, op));
}

/// `out` gets `count` elements from each rank, in rank order. In place: `in == out + rank * count`.
template <group Who, detail::collective::movable T>
WARPWEFT_GLUE status all_gather(const Who& who, const team_view& team, const T* in, std::type_identity_t<T>* out,
                                std::size_t count) {
  return detail::collective::perform_as(who, team, detail::collective::all_gather_job(in, out, count));
}

/// Rank `i`'s `j`th `count` elements become rank `j`'s `i`th. In place: `in == out`.
template <group Who, detail::collective::movable T>
WARPWEFT_GLUE status all_to_all(const Who& who, const team_view& team, const T* in, std::type_identity_t<T>* out,
                                std::size_t count) {
  using namespace detail::collective;
  return perform_as(who, team, all_to_all_job{make_request(operation::all_to_all, in, out, count)});
}

/// As the packed form below, but rank `i`'s part starts at `send_offsets[i]` of `in`, and what comes from it goes to
/// `recv_offsets[i]` of `out`. Both are inputs, and either may be null for packed.
template <group Who, detail::collective::movable T>
WARPWEFT_GLUE status all_to_all_v(const Who& who, const team_view& team, const T* in, const std::size_t* send_counts,
                                  const std::size_t* send_offsets, std::type_identity_t<T>* out, std::size_t capacity,
                                  std::size_t* recv_counts, const std::size_t* recv_offsets,
                                  status* outcome = nullptr) {
  using namespace detail::collective;
  const request asked = make_request(operation::all_to_all_v, in, out, capacity);
  const uneven_parts parts{send_counts, send_offsets, recv_counts, recv_offsets};
  status state = perform_as(who, team, trade_counts_job{asked, parts, outcome, true});
  if (state == status::ok) state = perform_as(who, team, trade_parts_job{asked, parts, outcome});
  this_block().sync();  // for `outcome`
  return state;
}

/// Sends `send_counts[i]` elements to rank `i`, and writes what came from each to `recv_counts`. Both buffers are
/// packed by rank. If any rank would get more than its `capacity`, all get `overflow` and true `recv_counts`, no `out`
/// is touched, and the world stays usable. `outcome` gets the status too.
template <group Who, detail::collective::movable T>
WARPWEFT_GLUE status all_to_all_v(const Who& who, const team_view& team, const T* in, const std::size_t* send_counts,
                                  std::type_identity_t<T>* out, std::size_t capacity, std::size_t* recv_counts,
                                  status* outcome = nullptr) {
  return all_to_all_v(who, team, in, send_counts, nullptr, out, capacity, recv_counts, nullptr, outcome);
}

/// Matches `peer`'s next `recv` from this rank, and may wait for it. Only the two ranks call.
template <group Who, detail::collective::movable T>
WARPWEFT_GLUE status send(const Who& who, const team_view& team, const T* data, std::size_t count, int peer) {
  using namespace detail::collective;
  return perform_as(who, team, pair_job{make_request<T>(operation::send, data, nullptr, count), peer, nobody});
}

/// Matches `peer`'s next `send` to this rank, which has the same count and type.
template <group Who, detail::collective::movable T>
WARPWEFT_GLUE status recv(const Who& who, const team_view& team, T* data, std::size_t count, int peer) {
  using namespace detail::collective;
  return perform_as(who, team, pair_job{make_request<T>(operation::recv, nullptr, data, count), nobody, peer});
}

/// A `send` and a `recv` that proceed together, so a ring of them cannot deadlock. In place: `src == dst`. Data can
/// then arrive only as it leaves, so `to` must not put off its `recv` until a `send` to this rank has ended.
template <group Who, detail::collective::movable T>
WARPWEFT_GLUE status send_recv(const Who& who, const team_view& team, const T* src, std::type_identity_t<T>* dst,
                               std::size_t count, int to, int from) {
  using namespace detail::collective;
  return perform_as(who, team, pair_job{make_request(operation::send_recv, src, dst, count), to, from});
}

}  // namespace warpweft::inline WARPWEFT_ABI

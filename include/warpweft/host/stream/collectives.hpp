// The collectives on a stream. Every rank of the team makes the same calls in the same order, except that `send`,
// `recv` and `send_recv` involve only their peers. A call enqueues one kernel and returns, and can be captured in a
// graph. Later work on the stream sees the results and may reuse the inputs. Each call means the same as, and can be
// matched with, its kernel form in collectives/. Failures surface at `world.check` or `world.synchronize`.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/collectives/call/dispatch.hpp>
#include <warpweft/host/stream/collective_kernels.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail::collective {

template <operation What, class T>
void enqueue_move(stream_view on, const team_view& team, const T* in, T* out, std::size_t count, int root = 0) {
  enqueue_call<What>(on, team, make_request(What, in, out, count, root), no_reduction{});
}

template <operation What, class T, class Op, class Rows = no_rows>
void enqueue_reduction(stream_view on, const team_view& team, const T* in, T* out, std::size_t count, const Op& op,
                       int root = 0, const Rows& rows = {}) {
  enqueue_call<What>(on, team, make_request(What, in, out, count, root, op), reduction<T, Op>{op}, rows);
}

template <class T>
void enqueue_pair(stream_view on, const team_view& team, operation what, const T* in, std::size_t send_count, int to,
                  T* out, std::size_t recv_count, int from) {
  const request asked = make_request(what, in, out, send_count);
  const fault found = find_pair_fault(team_access::handle(team), asked, to, from, recv_count);
  if (enqueue_refusal<T>(on, team, what, found, find_host_buffer(on, asked, send_count, recv_count))) return;
  enqueue_tree(on, team, when_called<send_recv_call, T>{asked, to, from, recv_count},
               std::max(send_count, recv_count) * asked.size);
}

/// Nothing tells the host when a graph is replayed, so a trade that is in one marks its channel for good.
inline overflow_rule overflow_rule_for(stream_view on, const team_view& team, const uneven_request& call) {
  if (call.outcome == nullptr && !counts_are_known(call.asked)) return overflow_rule::fails_world;
  platform::work_tracker& tracker = platform::work_in_streams.get();
  const void* eager = team_access::handle(team).launch_orders + team.world().channel_index();
  const void* in_graphs = team_access::handle(team).channels + team.world().channel_index();
  const bool is_captured = platform::capture_id(on) != 0;
  const bool follows_unseen = is_captured || tracker.is_marked(eager) || tracker.is_marked(in_graphs);
  if (call.outcome != nullptr) {
    is_captured ? tracker.mark(in_graphs, &tracker)
                : tracker.mark(eager, platform::identity_of(platform::stream_access::ref(on)));
  }
  if (follows_unseen) return overflow_rule::unseen;
  return call.outcome != nullptr ? overflow_rule::first_unseen : overflow_rule::fails_world;
}

template <class T>
void enqueue_uneven(stream_view on, const team_view& team, const uneven_request& call) {
  const request& asked = call.asked;
  const uneven_parts& parts = call.parts;
  fault found = find_counts_fault(team_access::handle(team), call);
  for (const void* each : std::array<const void*, 5>{parts.send_counts, parts.send_offsets, parts.recv_counts,
                                                     parts.recv_offsets, call.outcome}) {
    if (found.code == status::ok) found = on_stream::find_host_pointer(on, asked.what, each, 1, lane_argument::count);
  }
  const std::size_t in_count = asked.what == operation::all_gather_v ? parts.send_count : asked.count;
  const fault host_buffer = find_host_buffer(on, asked, in_count, asked.count);
  if (enqueue_refusal<T>(on, team, asked.what, found, host_buffer, call.outcome)) return;
  enqueue_tree(on, team, when_called<trade_counts_call, T>{call, overflow_rule_for(on, team, call)}, UINT32_MAX);
}

}  // namespace detail::collective

template <class Deferred = int>
void barrier(stream_view on, const team_view& team) {
  using namespace detail::collective;
  enqueue_call<operation::barrier>(on, team, {operation::barrier}, when_called<no_reduction, Deferred>{});
}

template <detail::collective::movable T>
void broadcast(stream_view on, const team_view& team, T* data, std::size_t count, int root) {
  detail::collective::enqueue_move<operation::broadcast, T>(on, team, data, data, count, root);
}

template <detail::collective::movable T, class Op>
void reduce(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count, Op op,
            int root) {
  detail::collective::enqueue_reduction<operation::reduce>(on, team, in, out, count, op, root);
}

template <detail::collective::movable T, class Op>
void all_reduce(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count,
                Op op) {
  detail::collective::enqueue_reduction<operation::all_reduce>(on, team, in, out, count, op);
}

template <detail::collective::movable T, class Op, class Epilogue>
void all_reduce_rows(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t rows,
                     std::size_t width, Op op, Epilogue epilogue) {
  using namespace detail::collective;
  const row_epilogue<T, Epilogue> each{out, rows, width, epilogue};
  enqueue_reduction<operation::all_reduce>(on, team, in, out, each.elements(), op, 0, each);
}

template <detail::collective::movable T, class Op>
void reduce_scatter(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count,
                    Op op) {
  detail::collective::enqueue_reduction<operation::reduce_scatter>(on, team, in, out, count, op);
}

template <detail::collective::movable T>
void all_gather(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count) {
  detail::collective::enqueue_move<operation::all_gather>(on, team, in, out, count);
}

template <detail::collective::movable T>
void gather(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count,
            int root) {
  detail::collective::enqueue_move<operation::gather>(on, team, in, out, count, root);
}

template <detail::collective::movable T>
void scatter(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count,
             int root) {
  detail::collective::enqueue_move<operation::scatter>(on, team, in, out, count, root);
}

template <detail::collective::movable T>
void all_to_all(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count) {
  detail::collective::enqueue_move<operation::all_to_all>(on, team, in, out, count);
}

/// `outcome` is device memory that receives the call's status. Without it nobody could see an overflow, so that fails
/// the world.
template <detail::collective::movable T>
void all_to_all_v(stream_view on, const team_view& team, const T* in, const std::size_t* send_counts,
                  const std::size_t* send_offsets, std::type_identity_t<T>* out, std::size_t capacity,
                  std::size_t* recv_counts, const std::size_t* recv_offsets, status* outcome = nullptr) {
  using namespace detail::collective;
  enqueue_uneven<T>(
      on, team, all_to_all_v_request(in, send_counts, send_offsets, out, capacity, recv_counts, recv_offsets, outcome));
}

template <detail::collective::movable T>
void all_to_all_v(stream_view on, const team_view& team, const T* in, const std::size_t* send_counts,
                  std::type_identity_t<T>* out, std::size_t capacity, std::size_t* recv_counts,
                  status* outcome = nullptr) {
  all_to_all_v(on, team, in, send_counts, nullptr, out, capacity, recv_counts, nullptr, outcome);
}

template <detail::collective::movable T>
void all_to_all_v(stream_view on, const team_view& team, const T* in, const std::size_t* send_counts,
                  std::type_identity_t<T>* out, known_counts known) {
  using namespace detail::collective;
  enqueue_uneven<T>(on, team, all_to_all_v_request(in, send_counts, out, known));
}

/// `outcome` is as in `all_to_all_v`.
template <detail::collective::movable T>
void all_gather_v(stream_view on, const team_view& team, const T* in, std::size_t count, std::type_identity_t<T>* out,
                  std::size_t capacity, std::size_t* recv_counts, status* outcome = nullptr) {
  using namespace detail::collective;
  enqueue_uneven<T>(on, team, all_gather_v_request(in, count, out, capacity, recv_counts, outcome));
}

template <detail::collective::movable T>
void send(stream_view on, const team_view& team, const T* data, std::size_t count, int peer) {
  using namespace detail::collective;
  enqueue_pair<T>(on, team, operation::send, data, count, peer, nullptr, count, nobody);
}

template <detail::collective::movable T>
void recv(stream_view on, const team_view& team, T* data, std::size_t count, int peer) {
  using namespace detail::collective;
  enqueue_pair<T>(on, team, operation::recv, nullptr, count, nobody, data, count, peer);
}

template <detail::collective::movable T>
void send_recv(stream_view on, const team_view& team, const T* src, std::type_identity_t<T>* dst, std::size_t count,
               int to, int from) {
  using namespace detail::collective;
  enqueue_pair<T>(on, team, operation::send_recv, src, count, to, dst, count, from);
}

template <detail::collective::movable T>
void send_recv(stream_view on, const team_view& team, const T* src, std::size_t send_count, int to,
               std::type_identity_t<T>* dst, std::size_t recv_count, int from) {
  detail::collective::enqueue_pair<T>(on, team, operation::send_recv, src, send_count, to, dst, recv_count, from);
}

}  // namespace warpweft::inline WARPWEFT_ABI

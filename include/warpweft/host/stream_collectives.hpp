// The collectives on a stream. Each call enqueues a kernel of several blocks, can be captured in a graph, and matches
// the form that a block calls, where its meaning is given. Failures surface at `check` or `synchronize`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/collectives/block.hpp>
#include <warpweft/core/text.hpp>
#include <warpweft/platform/launch.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail::collective {

template <class Job>
WARPWEFT_KERNEL void run_job(team_view team, Job job) {
  (void)perform(team, {static_cast<std::uint32_t>(block_index()), static_cast<std::uint32_t>(block_count())}, job);
}

/// `bytes` is roughly how much the rank moves. Any number of blocks would give the same traffic.
template <class Job>
void enqueue(stream_view on, const team_view& team, const Job& job, std::uint64_t bytes) {
  constexpr std::uint64_t least_per_block = 16 << 10;
  if (team.channels() == 0) {
    throw_error(status::invalid_argument, "%s: the team's view is empty", to_string(job.asked.what));
  }
  int blocks = 1;
  while (blocks < team_access::handle(team).blocks && least_per_block * static_cast<unsigned>(blocks) < bytes)
    blocks *= 2;
  if (blocks > 1) {  // they wait for the peers' pieces in any order, so all must run at once
    static const int resident = max_resident_blocks(run_job<Job>);
    while (blocks > 1 && blocks > resident) blocks /= 2;
  }
  launch(on, grid{blocks}, run_job<Job>, team, job);
}

template <class Job>
void enqueue_rows(stream_view on, const team_view& team, const Job& job, int rows = 1) {
  enqueue(on, team, job, job.asked.bytes() * static_cast<unsigned>(rows));
}

/// Keeps a kernel that has no template parameter of its own out of the programs that never launch it.
template <class Job, class Caller>
using when_called = std::conditional_t<std::is_void_v<Caller>, void, Job>;

}  // namespace detail::collective

template <class Deferred = int>
void barrier(stream_view on, const team_view& team) {
  using namespace detail::collective;
  enqueue(on, team, when_called<barrier_job, Deferred>{}, 0);
}

template <detail::collective::movable T>
void broadcast(stream_view on, const team_view& team, T* data, std::size_t count, int root) {
  detail::collective::enqueue_rows(on, team, detail::collective::broadcast_job(data, count, root));
}

template <detail::collective::movable T, class Op>
void reduce(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count, Op op,
            int root) {
  using namespace detail::collective;
  enqueue_rows(on, team, reduction_job(operation::reduce, in, out, count, op, root));
}

template <detail::collective::movable T, class Op>
void all_reduce(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count,
                Op op) {
  using namespace detail::collective;
  enqueue_rows(on, team, reduction_job(operation::all_reduce, in, out, count, op));
}

template <detail::collective::movable T, class Op>
void reduce_scatter(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count,
                    Op op) {
  using namespace detail::collective;
  enqueue_rows(on, team, reduction_job(operation::reduce_scatter, in, out, count, op), team.size());
}

template <detail::collective::movable T>
void all_gather(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count) {
  detail::collective::enqueue_rows(on, team, detail::collective::all_gather_job(in, out, count), team.size());
}

template <detail::collective::movable T>
void all_to_all(stream_view on, const team_view& team, const T* in, std::type_identity_t<T>* out, std::size_t count) {
  using namespace detail::collective;
  enqueue_rows(on, team, all_to_all_job{make_request(operation::all_to_all, in, out, count)}, team.size());
}

/// Without `outcome`, which is device memory, nobody could see an overflow, so it becomes the world's failure.
template <detail::collective::movable T>
void all_to_all_v(stream_view on, const team_view& team, const T* in, const std::size_t* send_counts,
                  const std::size_t* send_offsets, std::type_identity_t<T>* out, std::size_t capacity,
                  std::size_t* recv_counts, const std::size_t* recv_offsets, status* outcome = nullptr) {
  using namespace detail::collective;
  const request asked = make_request(operation::all_to_all_v, in, out, capacity);
  const uneven_parts parts{send_counts, send_offsets, recv_counts, recv_offsets};
  enqueue(on, team, when_called<trade_counts_job, T>{asked, parts, outcome, outcome != nullptr}, 0);
  enqueue(on, team, when_called<trade_parts_job, T>{asked, parts, outcome}, UINT64_MAX);
}

template <detail::collective::movable T>
void all_to_all_v(stream_view on, const team_view& team, const T* in, const std::size_t* send_counts,
                  std::type_identity_t<T>* out, std::size_t capacity, std::size_t* recv_counts,
                  status* outcome = nullptr) {
  all_to_all_v(on, team, in, send_counts, nullptr, out, capacity, recv_counts, nullptr, outcome);
}

template <detail::collective::movable T>
void send(stream_view on, const team_view& team, const T* data, std::size_t count, int peer) {
  using namespace detail::collective;
  enqueue_rows(on, team, pair_job{make_request<T>(operation::send, data, nullptr, count), peer, nobody});
}

template <detail::collective::movable T>
void recv(stream_view on, const team_view& team, T* data, std::size_t count, int peer) {
  using namespace detail::collective;
  enqueue_rows(on, team, pair_job{make_request<T>(operation::recv, nullptr, data, count), nobody, peer});
}

template <detail::collective::movable T>
void send_recv(stream_view on, const team_view& team, const T* src, std::type_identity_t<T>* dst, std::size_t count,
               int to, int from) {
  using namespace detail::collective;
  enqueue_rows(on, team, pair_job{make_request(operation::send_recv, src, dst, count), to, from});
}

}  // namespace warpweft::inline WARPWEFT_ABI

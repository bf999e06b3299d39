// The one-sided operations with a stream as `who`. One rank calls them, and the peer makes no matching call. Each
// enqueues a kernel and returns, and can be captured in a graph. What its kernel form in device/ guarantees on return
// holds here for later work on the stream. Failures surface at `world.check` or `world.synchronize`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/host/stream/operation_kernels.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Later work on the stream may reuse `source`. The peer is sure to see the data after a later signal or `quiet`.
template <stream_like Who, element T>
void put(const Who& on, const world_view& world, const remote_ref<T>& to, const std::type_identity_t<T>* source,
         std::size_t count) {
  detail::on_stream::enqueue_transfer<detail::on_stream::direction::put>(
      on, world, operation::put, to, reinterpret_cast<const std::byte*>(source), count);
}

/// Like `put` with no copy, so `source` must stay unchanged until a later `flush_local` or `quiet`.
template <stream_like Who, element T>
void put_async(const Who& on, const world_view& world, const remote_ref<T>& to, const local_ref<T>& source,
               std::size_t count) {
  detail::on_stream::enqueue_transfer<detail::on_stream::direction::put>(on, world, operation::put_async, to,
                                                                         detail::access::handle(source), count);
}

/// `put`, then `signal_add` on the same peer, which sees the data once it sees the signal.
template <stream_like Who, element T>
void put_signal(const Who& on, const world_view& world, const remote_ref<T>& to, const std::type_identity_t<T>* source,
                std::size_t count, const signal_ref& signal, std::uint64_t add = 1) {
  detail::on_stream::put_then_signal(on, world, operation::put_signal, to, reinterpret_cast<const std::byte*>(source),
                                     count, signal, add);
}

/// Like `put_signal`, but `source` must stay unchanged until a later `flush_local` or `quiet`.
template <stream_like Who, element T>
void put_signal_async(const Who& on, const world_view& world, const remote_ref<T>& to, const local_ref<T>& source,
                      std::size_t count, const signal_ref& signal, std::uint64_t add = 1) {
  detail::on_stream::put_then_signal(on, world, operation::put_signal_async, to, detail::access::handle(source), count,
                                     signal, add);
}

/// Like `put`, for one element that is passed by value.
template <stream_like Who, element T, class Value = T>
  requires(sizeof(T) <= sizeof(std::uint64_t) && std::is_constructible_v<T, const Value&>)
void put_value(const Who& on, const world_view& world, const remote_ref<T>& to, const Value& value) {
  if (!detail::survives_conversion<T>(value)) {
    detail::on_stream::refuse<T>(
        on, world, {status::invalid_argument, operation::put_value, detail::problem::value_range, -1, 0, sizeof(T)});
    return;
  }
  detail::on_stream::enqueue(on, detail::on_stream::value<T>{world, to, static_cast<T>(value)});
}

/// Like `put`, for `shape.runs` pieces of `shape.run` elements.
template <stream_like Who, element T>
void put_strided(const Who& on, const world_view& world, const remote_ref<T>& to, const std::type_identity_t<T>* source,
                 const strided& shape) {
  detail::on_stream::enqueue_runs(on, world, operation::put_strided, to, reinterpret_cast<const std::byte*>(source),
                                  shape);
}

/// Later work on the stream finds the data in `target`.
template <stream_like Who, element T>
void get(const Who& on, const world_view& world, std::type_identity_t<T>* target, const remote_ref<T>& from,
         std::size_t count) {
  detail::on_stream::enqueue_transfer<detail::on_stream::direction::get>(on, world, operation::get, from,
                                                                         reinterpret_cast<std::byte*>(target), count);
}

/// Like `get`, for `shape.runs` pieces of `shape.run` elements.
template <stream_like Who, element T>
void get_strided(const Who& on, const world_view& world, std::type_identity_t<T>* target, const remote_ref<T>& from,
                 const strided& shape) {
  detail::on_stream::enqueue_runs(on, world, operation::get_strided, from, reinterpret_cast<std::byte*>(target), shape);
}

/// Like `get` with no copy. `target` holds the data after a later `flush_local` or `quiet`.
template <stream_like Who, element T>
void get_async(const Who& on, const world_view& world, const local_ref<T>& target, const remote_ref<T>& from,
               std::size_t count) {
  detail::on_stream::enqueue_transfer<detail::on_stream::direction::get>(on, world, operation::get_async, from,
                                                                         detail::access::handle(target), count);
}

/// The peer sees the addition after this channel's earlier puts and atomics to it.
template <stream_like Who>
void signal_add(const Who& on, const world_view& world, int peer, const signal_ref& signal, std::uint64_t add = 1) {
  detail::on_stream::enqueue(on, detail::on_stream::signal{world, peer, signal, add});
}

/// Holds the stream until this rank's counter has reached `value`.
template <stream_like Who>
void wait_until(const Who& on, const world_view& world, const signal_ref& signal, std::uint64_t value) {
  detail::on_stream::enqueue(on, detail::on_stream::wait{world, signal, value, false});
}

/// Holds the stream until the counter is `count` beyond what has been consumed, and consumes that much.
template <stream_like Who>
void consume(const Who& on, const world_view& world, const signal_ref& signal, std::uint64_t count = 1) {
  detail::on_stream::enqueue(on, detail::on_stream::wait{world, signal, count, true});
}

/// Holds the stream until this channel's earlier `_async` calls have finished with their local memory.
template <stream_like Who>
void flush_local(const Who& on, const world_view& world) {
  detail::on_stream::enqueue(on, detail::on_stream::order{world, operation::flush_local});
}

/// This channel's earlier puts, atomics and signals to a peer land before its later ones to that peer.
template <stream_like Who>
void fence(const Who& on, const world_view& world) {
  detail::on_stream::enqueue(on, detail::on_stream::order{world, operation::fence});
}

/// Holds the stream until everything earlier on this channel is complete, and visible at its target.
template <stream_like Who>
void quiet(const Who& on, const world_view& world) {
  detail::on_stream::enqueue(on, detail::on_stream::order{world, operation::quiet});
}

/// The window needs `.atomics = true`. The peer is sure to see the sum after a later signal or `quiet`.
template <stream_like Who, atomic_integer T>
void atomic_add(const Who& on, const world_view& world, const remote_ref<T>& target, std::type_identity_t<T> value) {
  using namespace detail;
  on_stream::enqueue(on, on_stream::atomic<atomic_kind::add, T>{world, operation::atomic_add, target, value});
}

/// As `atomic_add`, with a bitwise AND.
template <stream_like Who, atomic_integer T>
void atomic_and(const Who& on, const world_view& world, const remote_ref<T>& target, std::type_identity_t<T> value) {
  using namespace detail;
  on_stream::enqueue(on, on_stream::atomic<atomic_kind::bit_and, T>{world, operation::atomic_and, target, value});
}

/// As `atomic_add`, with a bitwise OR.
template <stream_like Who, atomic_integer T>
void atomic_or(const Who& on, const world_view& world, const remote_ref<T>& target, std::type_identity_t<T> value) {
  using namespace detail;
  on_stream::enqueue(on, on_stream::atomic<atomic_kind::bit_or, T>{world, operation::atomic_or, target, value});
}

/// As `atomic_add`, with a bitwise XOR.
template <stream_like Who, atomic_integer T>
void atomic_xor(const Who& on, const world_view& world, const remote_ref<T>& target, std::type_identity_t<T> value) {
  using namespace detail;
  on_stream::enqueue(on, on_stream::atomic<atomic_kind::bit_xor, T>{world, operation::atomic_xor, target, value});
}

}  // namespace warpweft::inline WARPWEFT_ABI

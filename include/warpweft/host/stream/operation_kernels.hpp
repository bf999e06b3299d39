// The kernels behind the stream forms of the operations. Each runs the same code as a user's kernel would.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/device.hpp>
#include <warpweft/platform/runtime.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// A `stream` or a `stream_view`: the `who` of a call from the host.
template <class Who>
concept stream_like = std::convertible_to<const Who&, stream_view>;

namespace detail::on_stream {

template <class Operation>
WARPWEFT_KERNEL void run(Operation operation) {
  operation.run(this_block());
}

/// Enqueues an operation that needs only one lane.
template <class Who, class Operation>
void enqueue(const Who& on, const Operation& operation) {
  launch(on, grid{1, 1}, run<Operation>, operation);
}

/// A bad argument that only the host can see fails the world in stream order, as any other would.
struct refusal {
  world_handle world;
  fault found;

  template <class Block>
  WARPWEFT_DEVICE void run(const Block& /*block*/) const {
    (void)fail_with(world, found);
  }
};

/// A fault whose code is `ok`, unless the stream's kernels could not reach `data` on a GPU.
inline fault find_host_pointer(stream_view on, operation during, const void* data, std::size_t count,
                               lane_argument which) {
  if (count == 0 || platform::lanes_reach(platform::stream_access::ref(on), data)) return {};
  return {status::invalid_argument, during, problem::host_pointer, -1, 0, static_cast<std::uint64_t>(which)};
}

/// If `found` is a fault, enqueues a kernel that reports it and returns true. `Caller` keeps that kernel out of
/// programs that never launch it.
template <class Caller>
bool refuse(stream_view on, const world_view& world, const fault& found) {
  using work = std::conditional_t<std::is_void_v<Caller>, void, refusal>;
  if (found.code != status::ok) enqueue(on, work{access::handle(world), found});
  return found.code != status::ok;
}

enum class direction : std::uint8_t { put, get };

/// A put or a get, of which each block takes a slice. `Local` is a pointer to bytes or a `local_handle`.
template <direction Way, class Local, class Notify>
struct transfer {
  world_handle world;
  operation during;
  remote_handle remote;
  Local local;
  std::size_t count;
  std::size_t size;
  Notify notify;

  template <class Block>
  WARPWEFT_DEVICE void run(const Block& block) const {
    // Every block checks the whole range, so that a bad one changes nothing.
    const result<bool> fast = enter_transfer(block, world, during, remote, local, count, size, notify);
    if (fast.status != status::ok) return;
    const bool by_nic = std::is_same_v<Local, local_handle> && mapped_address(remote, size) == nullptr;
    const std::size_t share = by_nic ? count : (count / static_cast<std::size_t>(block_count()) | 255U) + 1;
    const std::size_t first = share * static_cast<std::size_t>(block_index());
    if (block_index() != 0 && first >= count) return;

    remote_handle there = remote;
    there.offset += first;
    Local here = local;
    if constexpr (std::is_same_v<Local, local_handle>) {
      here.offset += first;
    } else {
      here += first * size;
    }
    const std::size_t mine = count - first < share ? count - first : share;
    if constexpr (Way == direction::get) {
      get_checked<most_loads>(block, world, during, here, there, mine, size);
    } else {
      put_checked<most_loads>(block, world, during, there, here, mine, size, notify, fast.value);
    }
  }
};

struct signal {
  world_view world;
  int peer;
  signal_ref counter;
  std::uint64_t add;

  template <class Block>
  WARPWEFT_DEVICE void run(const Block& block) const {
    signal_add(block, world, peer, counter, add);
  }
};

struct wait {
  world_view world;
  signal_ref counter;
  std::uint64_t value;
  bool consumes;

  template <class Block>
  WARPWEFT_DEVICE void run(const Block& block) const {
    consumes ? consume(block, world, counter, value) : wait_until(block, world, counter, value);
  }
};

struct order {
  world_view world;
  operation which;

  template <class Block>
  WARPWEFT_DEVICE void run(const Block& block) const {
    which == operation::fence   ? fence(block, world)
    : which == operation::quiet ? quiet(block, world)
                                : flush_local(block, world);
  }
};

template <class T>
struct value {
  world_view world;
  remote_ref<T> to;
  T item;

  template <class Block>
  WARPWEFT_DEVICE void run(const Block& block) const {
    put_value(block, world, to, item);
  }
};

template <atomic_kind Kind, class T>
struct atomic {
  world_view world;
  operation during;
  remote_ref<T> to;
  T operand;

  template <class Block>
  WARPWEFT_DEVICE void run(const Block& block) const {
    update<Kind>(block, world, during, to, operand);
  }
};

/// A `put_strided` if `Byte` is const, and otherwise a `get_strided`.
template <class Byte>
struct runs {
  world_handle world;
  remote_handle remote;
  Byte* local;
  strided shape;
  std::size_t size;

  template <class Block>
  WARPWEFT_DEVICE void run(const Block& block) const {
    if constexpr (std::is_const_v<Byte>) {
      put_runs(block, world, remote, local, shape, size);
    } else {
      get_runs(block, world, local, remote, shape, size);
    }
  }
};

template <class T, class Byte>
void enqueue_runs(stream_view on, const world_view& world, operation during, const remote_ref<T>& remote, Byte* local,
                  const strided& shape) {
  const lane_argument which = std::is_const_v<Byte> ? lane_argument::source : lane_argument::destination;
  if (refuse<T>(on, world, find_host_pointer(on, during, local, shape.runs * shape.run, which))) return;
  launch(on, grid{1}, run<runs<Byte>>,
         runs<Byte>{access::handle(world), access::handle(remote), local, shape, sizeof(T)});
}

/// One block cannot fill a GPU's links. On a CPU a further block is a further thread, which only a long copy repays.
inline int blocks_for(std::size_t count, std::size_t size) {
  constexpr std::size_t block_bytes = WARPWEFT_GPU_COMPILER != 0 ? 64 << 10 : 8 << 20;
  constexpr std::size_t most = WARPWEFT_GPU_COMPILER != 0 ? 256 : 2;
  return static_cast<int>(std::clamp<std::size_t>(count / std::max<std::size_t>(block_bytes / size, 1), 1, most));
}

template <direction Way, class T, class Local, class Notify = no_notification>
void enqueue_transfer(stream_view on, const world_view& world, operation during, const remote_ref<T>& remote,
                      const Local& local, std::size_t count, const Notify& notify = {}) {
  using work = transfer<Way, Local, Notify>;
  if constexpr (std::is_pointer_v<Local>) {
    const lane_argument which = Way == direction::put ? lane_argument::source : lane_argument::destination;
    if (refuse<T>(on, world, find_host_pointer(on, during, local, count, which))) return;
  }
  launch(on, grid{blocks_for(count, sizeof(T))}, run<work>,
         work{access::handle(world), during, access::handle(remote), local, count, sizeof(T), notify});
}

/// Checks a put's signal before the put's kernel runs, so that a bad signal stops the put.
struct signal_check {
  world_handle world;
  operation during;
  notification notify;

  template <class Block>
  WARPWEFT_DEVICE void run(const Block& /*block*/) const {
    (void)notify.check(world, during);
  }
};

/// With several blocks the signal is a kernel of its own, which the stream runs after all of them.
template <class Who, class T, class Local>
void put_then_signal(const Who& on, const world_view& world, operation during, const remote_ref<T>& to,
                     const Local& source, std::size_t count, const signal_ref& counter, std::uint64_t add) {
  const notification notify(to.peer(), counter, add);
  if (blocks_for(count, sizeof(T)) == 1)
    return enqueue_transfer<direction::put>(on, world, during, to, source, count, notify);
  enqueue(on, signal_check{access::handle(world), during, notify});
  enqueue_transfer<direction::put>(on, world, during, to, source, count);
  enqueue(on, signal{world, to.peer(), counter, add});
}

}  // namespace detail::on_stream
}  // namespace warpweft::inline WARPWEFT_ABI

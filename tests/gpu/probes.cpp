// Small kernels whose generated code `assembly_test.cpp` reads. They are never run.
#include <array>
#include <cstddef>
#include <cstdint>

#include <warpweft/device.hpp>
#include <warpweft/host/stream/collective_kernels.hpp>
#include <warpweft/host/stream/operation_kernels.hpp>
#include <warpweft/moe/stream_calls.hpp>

namespace ww = warpweft;

using floats = ww::window_view<float>;
using stream_put = ww::detail::on_stream::transfer<ww::detail::on_stream::direction::put, ww::detail::local_handle,
                                                   ww::detail::no_notification>;

namespace collective = ww::detail::collective;

/// Makes the kernels that a stream's call can launch.
template <ww::operation What, class Reduction = collective::no_reduction>
constexpr auto stream_call = &collective::enqueue_call<What, Reduction>;

template <class T>
using sum_of = collective::reduction<T, ww::sum>;

extern const std::array stream_calls{stream_call<ww::operation::all_gather>, stream_call<ww::operation::all_to_all>,
                                     stream_call<ww::operation::broadcast>,  stream_call<ww::operation::barrier>,
                                     stream_call<ww::operation::gather>,     stream_call<ww::operation::scatter>};
extern const std::array float_calls{stream_call<ww::operation::all_reduce, sum_of<float>>,
                                    stream_call<ww::operation::reduce_scatter, sum_of<float>>,
                                    stream_call<ww::operation::reduce, sum_of<float>>};
extern const auto bfloat16_call = stream_call<ww::operation::all_reduce, sum_of<ww::bfloat16>>;
extern const auto pair_call = &collective::enqueue_tree<collective::send_recv_call>;
extern const auto uneven_call = &collective::enqueue_tree<collective::trade_counts_call>;

namespace mixture = ww::detail::mixture;

extern const std::array moe_kernels{&mixture::dispatch_kernel<mixture::request>, &mixture::combine_kernel<ww::bfloat16>,
                                    &mixture::combine_weights_kernel<mixture::request>};

extern "C" {

WARPWEFT_KERNEL void probe_all_reduce(ww::team_view team, float* data, std::size_t count) {
  ww::all_reduce(ww::this_block(), team, data, data, count, ww::sum{});
}

WARPWEFT_KERNEL void probe_exchange(ww::world_view world, floats window, ww::signal_array_view arrived, int peer,
                                    std::size_t count) {
  const auto block = ww::this_block();
  ww::put_signal_async(block, world, window.remote(peer, count), window.local(0), count, arrived[0]);
  ww::consume(block, world, arrived[0]);
}

WARPWEFT_KERNEL void probe_put_signal_async(ww::world_view world, floats window, ww::signal_array_view arrived,
                                            int peer, std::size_t count) {
  ww::put_signal_async(ww::this_block(), world, window.remote(peer, count), window.local(0), count, arrived[0]);
}

WARPWEFT_KERNEL void probe_put_signal(ww::world_view world, floats window, ww::signal_array_view arrived, int peer,
                                      const float* source, std::size_t count) {
  ww::put_signal(ww::this_block(), world, window.remote(peer, 0), source, count, arrived[0]);
}

WARPWEFT_KERNEL void probe_put_value(ww::world_view world, ww::window_view<std::uint64_t> window, int peer) {
  const auto lane = static_cast<std::size_t>(ww::this_block().rank());
  ww::put_value(ww::this_thread(), world, window.remote(peer, lane), lane);
}

/// Nothing but the call, so that all its instructions are the library's.
WARPWEFT_KERNEL void probe_one_value(ww::world_view world, ww::remote_ref<std::uint64_t> to, std::uint64_t value) {
  ww::put_value(ww::this_thread(), world, to, value);
}

WARPWEFT_KERNEL void probe_block_value(ww::world_view world, ww::remote_ref<std::uint64_t> to, std::uint64_t value) {
  ww::put_value(ww::this_block(), world, to, value);
}

WARPWEFT_KERNEL void probe_stream_put(stream_put put) { put.run(ww::this_block()); }

WARPWEFT_KERNEL void probe_consume(ww::world_view world, ww::signal_array_view arrived, float* data) {
  if (ww::consume(ww::this_block(), world, arrived[0]) == ww::status::ok) data[ww::this_block().rank()] += 1;
}

WARPWEFT_KERNEL void probe_quiet(ww::world_view world) { ww::quiet(ww::this_block(), world); }

/// Over the register budget on purpose: it holds 48 values at once.
WARPWEFT_KERNEL void probe_greedy(ww::world_view world, float* data) {
  const int lane = ww::this_block().rank();
  float held[48];
  WARPWEFT_UNROLL
  for (int i = 0; i < 48; ++i) held[i] = data[lane + 256 * i];
  ww::quiet(ww::this_block(), world);
  WARPWEFT_UNROLL
  for (int i = 0; i < 48; ++i) data[lane + 256 * (47 - i)] = held[i];
}

/// It holds more values than its launch bounds leave registers for.
WARPWEFT_KERNEL WARPWEFT_LAUNCH_BOUNDS(1024) void probe_spilling(float* data) {
  const int lane = ww::this_block().rank();
  float held[160];
  WARPWEFT_UNROLL
  for (int i = 0; i < 160; ++i) held[i] = data[lane + 1024 * i];
  ww::this_block().sync();
  WARPWEFT_UNROLL
  for (int i = 0; i < 160; ++i) data[lane + 1024 * (159 - i)] = held[i];
}

/// An array with a variable index lives on the stack.
WARPWEFT_KERNEL void probe_indexed(int* data, int count) {
  int tallies[256] = {};
  for (int i = 0; i < count; ++i) ++tallies[data[i] & 255];
  data[0] = tallies[count & 255];
}

/// Each load needs the one before.
WARPWEFT_KERNEL void probe_serial(ww::detail::platform::chunk* data, int count) {
  ww::detail::platform::chunk last{static_cast<std::uint32_t>(ww::this_block().rank()), 0, 0, 0};
  for (int i = 0; i < count; ++i) {
    WARPWEFT_UNROLL
    for (int step = 0; step < 8; ++step)
      last = ww::detail::platform::load_chunk(data + (last.x ^ last.y ^ last.z ^ last.w));
  }
  data[0] = last;
}
}

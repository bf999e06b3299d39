// The collectives that only move data. All types share their kernels, and the type only lets ranks compare their calls.
#include <stdexcept>

#include <warpweft/host/stream/collectives.hpp>

#include "kernels.hpp"

namespace warpweft_torch {
namespace {

template <element Type>
void enqueue_as(ww::stream_view on, const ww::team_view& team, const collective_call& call) {
  const auto* in = static_cast<const type_of<Type>*>(call.in);
  auto* out = static_cast<type_of<Type>*>(call.out);
  switch (call.what) {
    case collective::barrier: return ww::barrier(on, team);
    case collective::broadcast: return ww::broadcast(on, team, out, call.count, call.root);
    case collective::all_gather: return ww::all_gather(on, team, in, out, call.count);
    case collective::gather: return ww::gather(on, team, in, out, call.count, call.root);
    case collective::scatter: return ww::scatter(on, team, in, out, call.count, call.root);
    case collective::all_to_all: return ww::all_to_all(on, team, in, out, call.count);
    case collective::all_to_all_v:
      return ww::all_to_all_v(on, team, in, call.send_counts, out, ww::known_counts{call.recv_counts, call.count});
    case collective::reduce:
    case collective::all_reduce:
    case collective::reduce_scatter:
      if constexpr (Type == element::int16) {
        throw std::logic_error("no kernel reduces int16");
      } else {
        return enqueue_reduction<Type>(on, team, call);
      }
  }
}

}  // namespace

void enqueue_collective(ww::stream_view on, const ww::team_view& team, const collective_call& call) {
  switch (call.type) {
    case element::int8: return enqueue_as<element::int8>(on, team, call);
    case element::uint8: return enqueue_as<element::uint8>(on, team, call);
    case element::int16: return enqueue_as<element::int16>(on, team, call);
    case element::int32: return enqueue_as<element::int32>(on, team, call);
    case element::int64: return enqueue_as<element::int64>(on, team, call);
    case element::float16: return enqueue_as<element::float16>(on, team, call);
    case element::bfloat16: return enqueue_as<element::bfloat16>(on, team, call);
    case element::float32: return enqueue_as<element::float32>(on, team, call);
    case element::float64: return enqueue_as<element::float64>(on, team, call);
  }
}

}  // namespace warpweft_torch

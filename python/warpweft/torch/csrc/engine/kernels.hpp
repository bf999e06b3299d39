// The functions that launch collectives. They are in several files, which compile side by side.
#pragma once

#include <cstdint>
#include <tuple>

#include <warpweft/collectives/team_view.hpp>
#include <warpweft/platform/half.hpp>
#include <warpweft/platform/stream.hpp>

#include "calls.hpp"

namespace warpweft_torch {

namespace ww = warpweft;

template <element Type>
using type_of = std::tuple_element_t<static_cast<std::size_t>(Type),
                                     std::tuple<std::int8_t, std::uint8_t, std::int16_t, std::int32_t, std::int64_t,
                                                ww::float16, ww::bfloat16, float, double>>;

inline ww::stream_view borrow(stream_handle on) { return ww::stream_view(static_cast<ww::native_stream>(on)); }

/// Any collective.
void enqueue_collective(ww::stream_view on, const ww::team_view& team, const collective_call& call);

/// `reduce`, `all_reduce` or `reduce_scatter`.
template <element Type>
void enqueue_reduction(ww::stream_view on, const ww::team_view& team, const collective_call& call);

}  // namespace warpweft_torch

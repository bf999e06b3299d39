// The kernels that reduce integers.
#include "reductions.hpp"

namespace warpweft_torch {

template void enqueue_reduction<element::int8>(ww::stream_view, const ww::team_view&, const collective_call&);
template void enqueue_reduction<element::uint8>(ww::stream_view, const ww::team_view&, const collective_call&);
template void enqueue_reduction<element::int32>(ww::stream_view, const ww::team_view&, const collective_call&);
template void enqueue_reduction<element::int64>(ww::stream_view, const ww::team_view&, const collective_call&);

}  // namespace warpweft_torch

// The kernels that reduce wider floats.
#include "reductions.hpp"

namespace warpweft_torch {

template void enqueue_reduction<element::float32>(ww::stream_view, const ww::team_view&, const collective_call&);
template void enqueue_reduction<element::float64>(ww::stream_view, const ww::team_view&, const collective_call&);

}  // namespace warpweft_torch

// The kernels that reduce 16-bit floats.
#include "reductions.hpp"

namespace warpweft_torch {

template void enqueue_reduction<element::float16>(ww::stream_view, const ww::team_view&, const collective_call&);
template void enqueue_reduction<element::bfloat16>(ww::stream_view, const ww::team_view&, const collective_call&);

}  // namespace warpweft_torch

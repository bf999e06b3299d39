// Picks the vendor's definitions of what `declarations.hpp` declares.
#pragma once

#include <warpweft/platform/gpu/declarations.hpp>

#if WARPWEFT_GPU_COMPILER && defined(WARPWEFT_CUDA)
#include <warpweft/platform/cuda/intrinsics.hpp>
#elif WARPWEFT_GPU_COMPILER
#include <warpweft/platform/hip/intrinsics.hpp>
#endif

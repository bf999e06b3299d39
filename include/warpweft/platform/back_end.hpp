// Picks the host side of the back end.
#pragma once

#include <warpweft/core/config.hpp>

#if defined(WARPWEFT_CPU)
#include <warpweft/platform/cpu/memory.hpp>
#include <warpweft/platform/cpu/streams.hpp>
#else
#include <warpweft/platform/gpu/memory.hpp>
#include <warpweft/platform/gpu/streams.hpp>
#endif

// All of warpweft: the owners, and the operations for kernels and streams.
#pragma once

#if __cplusplus < 202002L
#error "warpweft needs C++20: compile with -std=c++20"
#elif !defined(__cpp_exceptions) && !defined(__EXCEPTIONS)
#error \
    "warpweft's host side reports errors as exceptions: compile this file without -fno-exceptions, or include only <warpweft/device.hpp>"
#else

// Qt makes macros of these two words.
#pragma push_macro("signals")
#undef signals
#pragma push_macro("slots")
#undef slots

// The headers of libfabric and of the resolver define these. They are as before once this header has ended.
#pragma push_macro("count_of")
#pragma push_macro("container_of")
#pragma push_macro("NO_DATA")
#pragma push_macro("NO_ADDRESS")
#pragma push_macro("NO_RECOVERY")
#pragma push_macro("TRY_AGAIN")
#pragma push_macro("HOST_NOT_FOUND")
#pragma push_macro("h_addr")

#include <warpweft/device.hpp>
#include <warpweft/host/stream/collectives.hpp>
#include <warpweft/host/stream/operations.hpp>
#include <warpweft/host/stream/quantize.hpp>
#include <warpweft/host/world.hpp>
#include <warpweft/platform/runtime.hpp>
#include <warpweft/util/error.hpp>

#pragma pop_macro("signals")
#pragma pop_macro("slots")
#pragma pop_macro("count_of")
#pragma pop_macro("container_of")
#pragma pop_macro("NO_DATA")
#pragma pop_macro("NO_ADDRESS")
#pragma pop_macro("NO_RECOVERY")
#pragma pop_macro("TRY_AGAIN")
#pragma pop_macro("HOST_NOT_FOUND")
#pragma pop_macro("h_addr")

#endif

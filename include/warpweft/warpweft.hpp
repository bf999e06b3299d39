// All of warpweft: the owners, and the operations for kernels and streams.
#pragma once

#include <warpweft/collectives/block.hpp>
#include <warpweft/core/error.hpp>
#include <warpweft/device.hpp>
#include <warpweft/host/stream_collectives.hpp>
#include <warpweft/host/stream_operations.hpp>
#include <warpweft/host/world.hpp>
#include <warpweft/platform/runtime.hpp>

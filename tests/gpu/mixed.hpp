// What the GPU compiler's half of the mixed program offers the other half.
#pragma once

#include <warpweft/device.hpp>
#include <warpweft/platform/runtime.hpp>

/// Puts `value` into this rank's own `window`, and returns what a kernel then reads there.
int put_and_read(warpweft::stream_view on, warpweft::world_view world, warpweft::window_view<int> window, int value);

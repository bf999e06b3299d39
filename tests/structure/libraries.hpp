// What two shared libraries export. Each has its own hidden copy of warpweft's functions.
#pragma once

#include <warpweft/device.hpp>
#include <warpweft/platform/runtime.hpp>

namespace ww = warpweft;

struct post_box {
  ww::world_view world;
  ww::window_view<int> letters;
  ww::signal_array_view arrived;
};

/// Enqueues a kernel that puts `value` to the right neighbour.
[[gnu::visibility("default")]] void send_right(ww::stream_view stream, const post_box& box, int value);

/// Waits for a value from the left neighbour, on a stream of its own.
[[gnu::visibility("default")]] int receive(const post_box& box);

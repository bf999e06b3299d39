// The kernel side of warpweft. It needs no libfabric header.
#pragma once

#if __cplusplus < 202002L
#error "warpweft needs C++20: compile with -std=c++20"
#else

// Qt makes macros of these two words.
#pragma push_macro("signals")
#undef signals
#pragma push_macro("slots")
#undef slots

#include <warpweft/collectives/all_gather.hpp>
#include <warpweft/collectives/all_gather_v.hpp>
#include <warpweft/collectives/all_reduce.hpp>
#include <warpweft/collectives/all_to_all.hpp>
#include <warpweft/collectives/all_to_all_v.hpp>
#include <warpweft/collectives/barrier.hpp>
#include <warpweft/collectives/broadcast.hpp>
#include <warpweft/collectives/gather.hpp>
#include <warpweft/collectives/reduce.hpp>
#include <warpweft/collectives/reduce_scatter.hpp>
#include <warpweft/collectives/scatter.hpp>
#include <warpweft/collectives/send_recv.hpp>
#include <warpweft/core/signal_view.hpp>
#include <warpweft/core/status.hpp>
#include <warpweft/core/window_view.hpp>
#include <warpweft/core/world_view.hpp>
#include <warpweft/device/atomic.hpp>
#include <warpweft/device/copy.hpp>
#include <warpweft/device/fail.hpp>
#include <warpweft/device/get.hpp>
#include <warpweft/device/get_strided.hpp>
#include <warpweft/device/grid_sync.hpp>
#include <warpweft/device/locate.hpp>
#include <warpweft/device/ordering.hpp>
#include <warpweft/device/put.hpp>
#include <warpweft/device/put_strided.hpp>
#include <warpweft/device/quantize.hpp>
#include <warpweft/device/signal.hpp>
#include <warpweft/device/wait.hpp>
#include <warpweft/device/wait_for.hpp>
#include <warpweft/platform/lanes.hpp>

#pragma pop_macro("signals")
#pragma pop_macro("slots")

#endif

// The host side of the platform: devices, memory, streams and launches. It launches no kernel of the library's.
//
// Every back end has these in `detail::platform`. Any thread may call them, whatever its current device.
//
//   device::open(index, local_rank, settings)   also makes it the calling thread's current device
//   allocate_shared(device, kind, bytes)        zeroed and page aligned, for peers and NICs to reach
//   allocate_private(device, bytes)             plain device memory, zeroed
//   borrow(device, data, bytes)                 describes memory that the caller owns
//   map_peer(device, handle, why)               null, and never an exception, if it cannot really be mapped; `why`
//                                               gets the reason, unless it is of another host or back end
//   close_imports()                             closes the peers' memory that was dropped; it may wait for kernels
//   load_kernels(device)                        so that no later launch waits for a running kernel
//   upload(device, to, from, bytes), zero(device, segment, offset, bytes)
//                                               complete on return; they do not wait for running kernels
//   download_word(device, from)                 reads a word that kernels may be changing, without waiting for them
//   copy_queue(device).run(requests)            copies between pinned and device memory, on a stream of its own; they
//                                               have ended when it returns or throws. It is in copy_queue.hpp
//   retire([device,] owner)                     drops it some time after every kernel launched so far has ended
//   finish_retiring()                           for a caller that waits for that: it may block until they have ended
//   try_retiring()                              drops what it can without waiting for a kernel that it knows of
#pragma once

#include <warpweft/platform/back_end.hpp>
#include <warpweft/platform/buffer.hpp>
#include <warpweft/platform/events.hpp>
#include <warpweft/platform/launch.hpp>
#include <warpweft/platform/stream.hpp>
#include <warpweft/util/ordered_map.hpp>

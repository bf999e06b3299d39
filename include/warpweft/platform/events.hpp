// Events, stream capture and graph replay. Every back end follows CUDA's rules, and throws where CUDA refuses.
//
//   event(timing = timing::off)    for the calling thread's current device; one thread at a time may change it
//   event(device)                  the same for that device, with no timing
//     record(stream)               it now stands for all that the stream has been given
//     awaited_by(stream)           the stream's later work waits for that. An event of a capture forks the stream
//                                  into the capture, or joins a fork; no other wait may cross a capture's edge.
//     reached(), synchronize()     on the host, and so not for an event of a capture
//     since(start)                 waits for two timed events, and gives the time between them
//
//   capture(stream, enqueue)       a graph of the launches and copies that `enqueue` gives to the stream and its forks
//   graph::launch(stream)          replays it, after its earlier replays. It may be destroyed while they run.
//   capture_id(stream)             different for each capture, and 0 outside one
//
//   stream_mark                    for `launch_order`: where its last call ended, even if that stream has gone
//     begin_call(stream, captured) the stream waits for that place, unless the last call was on it too
//     end_call(stream)             moves the mark to the end of that stream
//     reached()                    whether the last call has ended, if it was outside a capture
#pragma once

#include <exception>

#include <warpweft/core/config.hpp>

#if defined(WARPWEFT_CPU)
#include <warpweft/platform/cpu/events.hpp>
#else
#include <warpweft/platform/gpu/events.hpp>
#endif

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

/// Nothing that `enqueue` enqueues runs now. It must join its forks, and must not synchronize a stream of the capture.
/// Other threads may go on with their own streams. If it throws, the capture ends and the streams can be used again.
template <class Enqueue>
graph capture(stream_view on, const Enqueue& enqueue) {
  graph::begin_capture(on);
  try {
    enqueue();
  } catch (...) {
    try {
      (void)graph::end_capture(on);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first error is the one to report
    }
    throw;
  }
  return graph::end_capture(on);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

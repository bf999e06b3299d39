// The two patterns of messages, written once for every library. A receiver learns of each message by probing.
//
// They have the data of the harness's `put_async`, which is a stream, and of its `put_signal`, which is a ping-pong.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include "harness/measure.hpp"

namespace bench {

/// Requests that a stream has under way.
inline constexpr std::size_t request_window = 32;

template <class T>
concept messenger = requires(T& library, std::size_t request, std::size_t bytes) {
  library.send(request, bytes);  // from the input
  library.probe_and_receive(request);
  library.wait(request);  // which may have ended before
};

/// A stream ends when its receiver has answered.
double time_messages(messenger auto& library, const workload& load, std::uint64_t repeats, std::span<double> laps) {
  if (load.rests()) return 0;
  const auto pass_one = [&](bool sends, std::size_t bytes) {
    sends ? library.send(0, bytes) : library.probe_and_receive(0);
    library.wait(0);
  };
  if (load.kind == work::put_signal) {
    return time_steps(repeats, laps, [&](std::uint64_t) {
      pass_one(load.leads(), load.bytes);
      pass_one(!load.leads(), load.bytes);
    });
  }
  const double start = now();
  for (std::uint64_t i = 0; i < repeats; ++i) {
    library.wait(i % request_window);
    load.leads() ? library.send(i % request_window, load.bytes) : library.probe_and_receive(i % request_window);
  }
  for (std::size_t each = 0; each < request_window; ++each) library.wait(each);
  pass_one(!load.leads(), 0);
  return now() - start;
}

}  // namespace bench

// What the tests against the model of CUDA's runtime share.
#pragma once

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <cstddef>
#include <functional>
#include <future>
#include <span>
#include <vector>

#include <warpweft/warpweft.hpp>

#include "gpu/model_runtime.hpp"
#include "support/catch.hpp"

namespace ww = warpweft;
namespace platform = ww::detail::platform;

using Catch::Matchers::ContainsSubstring;

inline platform::device open_gpu(int index) { return platform::device::open(index, 0, {}); }

/// Whatever a test does, the library leaks nothing, waits for no kernel, and leaves no error for the user to find.
struct watched {
  watched() {
    model::state = {};
    model::holds_copies = false;
    model::may_call = true;
    model::current = 0;
  }
  watched(const watched&) = delete;
  watched& operator=(const watched&) = delete;
  ~watched() {
    platform::finish_retiring();
    CHECK(model::allocations.empty());
    CHECK(model::pinned.empty());
    CHECK(model::driver::handles.empty());
    CHECK(model::driver::reservations.empty());
    CHECK(model::state.stalls == 0);
    CHECK(model::state.broken_captures == 0);
    CHECK(model::state.calls_by_strangers == 0);
    CHECK(model::state.bad_handles == 0);
    CHECK(model::state.freed_while_open == 0);
    CHECK(model::last_error == cudaSuccess);
    CHECK(model::mode == cudaStreamCaptureModeGlobal);
  }
};

/// Returns the launch's number.
inline int start_kernel(ww::stream_view on, const CUfunc_st& kernel, ww::grid shape = {}) {
  platform::gpu::launch(platform::stream_access::ref(on), shape, &kernel, nullptr);
  return model::last_launch;
}

inline int start_kernel(ww::stream_view on) {
  static const CUfunc_st& kernel = model::source_file({0})[0];
  return start_kernel(on, kernel);
}

/// A stream that the user made.
class users_stream {
 public:
  users_stream() { cudaStreamCreateWithPriority(&native_, 0, 0); }
  users_stream(const users_stream&) = delete;
  users_stream& operator=(const users_stream&) = delete;
  ~users_stream() { cudaStreamDestroy(native_); }

  [[nodiscard]] ww::stream_view view() const { return ww::stream_view(native_); }

 private:
  cudaStream_t native_ = nullptr;
};

inline platform::segment_handle from_another_process(const platform::segment& memory) {
  platform::segment_handle handle = memory.handle();
  handle.process += 2;
  return handle;
}

inline std::byte first_byte(const platform::segment& memory) {
  return *static_cast<std::byte*>(model::reachable(memory.device_data()));
}

/// Runs `body` on two ranks that are threads, and returns what each returned.
inline std::vector<bool> on_two_ranks(bool direct, const std::function<bool(ww::world&)>& body,
                                      std::chrono::seconds timeout = std::chrono::seconds(60)) {
  std::barrier meeting(2);
  std::array<std::span<const std::byte>, 2> offers;
  const auto run = [&](int rank) {
    model::may_call = true;
    const ww::bootstrap rendezvous{rank, 2, [&](std::span<const std::byte> mine, std::span<std::byte> everyone) {
                                     offers.at(static_cast<std::size_t>(rank)) = mine;
                                     meeting.arrive_and_wait();
                                     std::ranges::copy(offers[1], std::ranges::copy(offers[0], everyone.begin()).out);
                                     meeting.arrive_and_wait();
                                   }};
    ww::options options;
    options.direct = direct;
    options.timeout = timeout;
    options.provider = "tcp";
    options.interface = "lo";
    ww::world world(rendezvous, options);
    return body(world);
  };
  std::future<bool> second = std::async(std::launch::async, run, 1);
  return {run(0), second.get()};
}

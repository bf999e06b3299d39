// A rank that ends its group because of an exception has left its peers' sequence of calls. They may never answer those
// that it still has in flight, so it does not wait the whole time-out for them.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>

#include "communicator.hpp"

namespace warpweft_torch {

/// Describes the exception that Python is handling in this thread, or is empty.
inline std::string exception_in_flight() {
  if (Py_IsInitialized() == 0) return {};
  const pybind11::gil_scoped_acquire gil;
  return pybind11::module_::import("warpweft.torch._groups").attr("exception_in_flight")().cast<std::string>();
}

/// Given an `exception`, it aborts the group unless it is destroyed within a second.
class abort_timer {
 public:
  abort_timer(const communicators& engines, const std::string& exception) {
    if (exception.empty()) return;
    thread_ = std::jthread([&engines, exception](const std::stop_token& stop) {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any().wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
      if (!stop.stop_requested()) engines.abort("it is leaving with unfinished calls, after " + exception);
    });
  }

 private:
  std::jthread thread_;
};

}  // namespace warpweft_torch

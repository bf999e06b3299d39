// Makes groups, and ends those that are still open when Python exits. Their threads could not release a tensor later.
#pragma once

#include <Python.h>

#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "abort_timer.hpp"
#include "group.hpp"

namespace warpweft_torch {

class open_groups {
 public:
  /// (all)
  static std::shared_ptr<group> make(identity who, c10d::Store& store, milliseconds timeout, engine_finder finder) {
    std::shared_ptr<group> made(new group(std::move(who), store, timeout, finder), destroy);
    const std::scoped_lock lock(mutex_);
    std::erase_if(groups_, [](const std::weak_ptr<group>& each) { return each.expired(); });
    groups_.push_back(made);
    return made;
  }

  /// With a `failure`, it aborts them first. They close at the same time, since each may wait for its peers.
  static void close_all(const std::string& failure) {
    std::unique_lock lock(mutex_);
    const std::vector<std::weak_ptr<group>> groups = std::exchange(groups_, {});
    lock.unlock();
    const std::string exception = exception_in_flight();
    std::vector<std::jthread> closers;
    for (const std::weak_ptr<group>& each : groups) {
      const std::shared_ptr<group> open = each.lock();
      if (!open || open->is_inherited()) continue;
      if (!failure.empty()) open->engines().abort(failure);
      closers.emplace_back([open, exception] {
        const abort_timer timer(open->engines(), exception);
        open->close();
      });
    }
    closers.clear();
    lingering::await_all();
  }

 private:
  /// The group waits for threads that may need Python's lock.
  static void destroy(group* last) {
    if (last->is_inherited()) return;
    PyThreadState* const held = Py_IsInitialized() != 0 && PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr;
    delete last;
    if (held != nullptr) PyEval_RestoreThread(held);
  }

  static inline std::mutex mutex_;
  static inline std::vector<std::weak_ptr<group>> groups_;
};

}  // namespace warpweft_torch

// The background thread that runs a rank's `node` whatever the application is doing, and the lock that guards the node.
#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include <warpweft/control/node.hpp>
#include <warpweft/util/thread.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::control {

class control_thread {
 public:
  /// Locked access to the node. When it ends, it wakes the thread if there are new sockets to poll, and reports a new
  /// failure to the callback.
  class access {
   public:
    explicit access(control_thread& owner) : owner_(owner), lock_(owner.mutex_) {}
    access(const access&) = delete;
    access& operator=(const access&) = delete;
    [[gnu::cold, gnu::noinline]] ~access() {
      const bool failed = owner_.node_.failure().has_value();
      owner_.wake_if_needed();
      lock_.unlock();
      owner_.changed_.notify_all();
      if (failed) owner_.report_failure();
    }

    node* operator->() const { return &owner_.node_; }

    /// Releases the lock and sleeps until the node may have changed. It may return early.
    [[gnu::cold, gnu::noinline]] void wait(time_point until) {
      owner_.wake_if_needed();
      owner_.changed_.wait_until(lock_, std::min(until, deadline_after(milliseconds(1000))));
    }

    void throw_if_failed() const {
      if (const auto& failure = owner_.node_.failure()) throw error(failure->code, failure->message);
    }

   private:
    control_thread& owner_;
    std::unique_lock<std::mutex> lock_;
  };

  [[gnu::cold]] control_thread(const identity& self, listeners ports, duration peer_timeout)
      : node_(self, std::move(ports), peer_timeout) {
    if (self.size == 1) return;
    wakeup_ = file_descriptor(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    if (!wakeup_) throw_system_error(errno, "cannot make an eventfd");
    thread_ = thread("job", [this] { event_loop(); });
  }

  control_thread(const control_thread&) = delete;
  control_thread& operator=(const control_thread&) = delete;
  ~control_thread() { stop(); }

  /// Locks the node for reading only. Use `access` to change it.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  [[nodiscard]] const node& state() const { return node_; }

  [[gnu::cold]] void on_failure(std::function<void(status)> callback) {
    {
      const std::scoped_lock guard(callback_mutex_);
      callback_ = std::move(callback);
    }
    report_failure();
  }

  /// Wakes the thread to read the kernels' wait reports now.
  [[gnu::cold]] void check_waits() {
    const auto held = lock();
    node_.deadlocks().reports_changed();
    if (wakeup_) ::eventfd_write(wakeup_.get(), 1);
  }

  /// Says goodbye, closes the peerings, and joins the thread.
  [[gnu::cold]] void stop() {
    const std::scoped_lock once(stop_mutex_);
    {
      const access held(*this);
      held->say_goodbye();
      held->close();
      if (wakeup_) ::eventfd_write(wakeup_.get(), 1);
    }
    thread_.join();
  }

 private:
  /// Wakes the thread if the set of sockets that it polls is out of date. The caller holds the lock.
  [[gnu::cold, gnu::noinline]] void wake_if_needed() {
    if (wakeup_ && node_.peerings().has_new_interests()) ::eventfd_write(wakeup_.get(), 1);
  }

  [[gnu::cold]] void report_failure() {
    const std::scoped_lock guard(callback_mutex_);
    status code = status::ok;
    if (const auto held = lock(); node_.failure()) code = node_.failure()->code;
    if (code != status::ok && callback_) std::exchange(callback_, {})(code);
  }

  [[gnu::cold]] void event_loop() {
    std::vector<pollfd> sockets;
    time_point give_up = time_point::max();
    bool reported = false;
    std::unique_lock held(mutex_);
    while (!node_.closing() || (!node_.peerings().shut_down() && steady_clock::now() < give_up)) {
      if (node_.closing()) give_up = std::min(give_up, deadline_after(milliseconds(1000)));
      sockets.assign(1, {wakeup_.get(), POLLIN, 0});
      node_.peerings().list_interests(sockets);
      const time_point until = node_.next_due();
      const bool report = node_.failure() && !std::exchange(reported, true);
      held.unlock();
      changed_.notify_all();
      if (report) report_failure();

      wait_for_sockets(sockets.data(), sockets.size(), until);
      if (eventfd_t count = 0; sockets[0].revents != 0) ::eventfd_read(wakeup_.get(), &count);
      held.lock();
      serve(sockets);
    }
    node_.peerings().drop_peerings();
    held.unlock();
    changed_.notify_all();
    report_failure();
  }

  void serve(const std::vector<pollfd>& sockets) {
    const int rank = node_.self().rank;
    try {
      node_.peerings().serve(&sockets[1]);
      node_.update();
    } catch (const error& failure) {
      node_.fail(failure.status(), rank, text("rank %d: %s", rank, failure.what()));
    } catch (const std::exception& failure) {
      node_.fail(status::out_of_resources, rank, text("rank %d: its control thread failed: %s", rank, failure.what()));
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  node node_;
  file_descriptor wakeup_;

  std::recursive_mutex callback_mutex_;  // held during the callback, which may use the job; locked before `mutex_`
  std::function<void(status)> callback_;

  std::mutex stop_mutex_;
  thread thread_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::control

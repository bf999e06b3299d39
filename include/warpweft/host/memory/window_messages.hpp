// The messages that ranks send about windows outside any collective call, and the thread that receives them.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include <warpweft/control/job.hpp>
#include <warpweft/host/memory/window_request.hpp>
#include <warpweft/util/thread.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

struct window_message {
  enum class kind : std::uint32_t {
    dropped,  // see reclaimer.hpp
    free,
    revoke,  // see revocation.hpp
    revoked,
  };

  window_name window;
  kind what;
  std::int32_t from = -1;
};

inline void send_window_message(job& control, int peer, const window_message& message) {
  control.notify(peer, control::bytes_of(message));
}

class window_message_thread {
 public:
  /// The thread calls `serve` when messages have come, and after `wake`. If `serve` returns true, it is called again a
  /// little later.
  [[gnu::cold]] window_message_thread(job& control, std::function<bool(const std::vector<window_message>&)> serve)
      : control_(control), serve_(std::move(serve)) {
    thread_ = thread("memory", [this] { run(); });
    control_.on_window_message([this](int from, std::string_view bytes) {
      window_message message{};
      if (!control::take(bytes, message)) return;
      message.from = from;
      const std::scoped_lock lock(mutex_);
      arrived_.push_back(message);
      changed_.notify_one();
    });
  }
  window_message_thread(const window_message_thread&) = delete;
  window_message_thread& operator=(const window_message_thread&) = delete;
  ~window_message_thread() { stop(); }

  void wake() {
    const std::scoped_lock lock(mutex_);
    woken_ = true;
    changed_.notify_one();
  }

  [[gnu::cold]] void stop() {
    if (!thread_) return;
    control_.on_window_message({});
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
      changed_.notify_one();
    }
    thread_.join();
  }

 private:
  [[gnu::cold]] void run() {
    using namespace std::chrono_literals;
    const auto is_due = [this] { return stopping_ || woken_ || !arrived_.empty(); };
    std::chrono::milliseconds pause = 0ms;  // 0 waits for the next message
    for (std::unique_lock lock(mutex_); !stopping_;) {
      pause == 0ms ? changed_.wait(lock, is_due) : (void)changed_.wait_for(lock, pause, is_due);
      const std::vector<window_message> message = std::exchange(arrived_, {});
      woken_ = false;
      lock.unlock();
      try {
        pause = serve_(message) ? std::clamp(2 * pause, 1ms, 50ms) : 0ms;
      } catch (const std::exception& failure) {
        control_.fail(status::system, text("rank %d cannot free a window: %s", control_.rank(), failure.what()));
      }
      lock.lock();
    }
  }

  job& control_;
  std::function<bool(const std::vector<window_message>&)> serve_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<window_message> arrived_;
  bool woken_ = false;
  bool stopping_ = false;
  thread thread_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

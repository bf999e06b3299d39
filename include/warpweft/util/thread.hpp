// A thread of the library's own. It takes none of the application's signals, and its stack is bounded.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

#include <warpweft/util/text.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// The destructor joins the thread.
class thread {
 public:
  thread() = default;

  /// Its name is "warpweft:" and up to six letters of `role`. Throws `out_of_resources` if a limit is hit.
  [[gnu::cold]] thread(const char* role, std::function<void()> body)
      : start_(std::make_unique<start>(start{text("warpweft:%.6s", role), std::move(body), {}})) {
    constexpr std::size_t largest_stack = std::size_t{64} << 20U;
    pthread_attr_t attributes{};
    std::size_t stack = 0;
    ::pthread_attr_init(&attributes);
    ::pthread_attr_getstacksize(&attributes, &stack);  // from ulimit -s
    ::pthread_attr_setstacksize(&attributes, std::min(stack, largest_stack));

    sigset_t blocked{};
    sigset_t before{};
    ::sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS}) ::sigdelset(&blocked, fault);
    ::pthread_sigmask(SIG_SETMASK, &blocked, &before);
    const int number = ::pthread_create(&start_->handle, &attributes, run, start_.get());
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
    ::pthread_attr_destroy(&attributes);
    if (number == 0) return;
    throw_error(status::out_of_resources,
                "cannot start the %s thread (%s); raise the limit on threads (ulimit -u) or on memory (ulimit -v)",
                role, std::generic_category().message(number).c_str());
  }

  thread(thread&&) noexcept = default;
  thread& operator=(thread&& other) noexcept {
    std::swap(start_, other.start_);
    return *this;
  }
  thread(const thread&) = delete;
  thread& operator=(const thread&) = delete;
  ~thread() { join(); }

  /// Whether it has been started and not joined.
  explicit operator bool() const { return start_ != nullptr; }

  void join() {
    if (start_) ::pthread_join(start_->handle, nullptr);
    start_.reset();
  }

  /// Lets the thread run on without a join, for a process that is about to end.
  void abandon() { [[maybe_unused]] const start* running = start_.release(); }

 private:
  struct start {
    std::string name;
    std::function<void()> body;
    pthread_t handle;
  };

  static void* run(void* given) {
    const start& self = *static_cast<const start*>(given);
    ::pthread_setname_np(::pthread_self(), self.name.c_str());
    self.body();
    return nullptr;
  }

  std::unique_ptr<start> start_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// The lifetimes of a world's windows. A window ends in one of two ways:
//
//   `world.release`         all of its ranks free it together (window_store.hpp)
//   its owner is destroyed  it is freed once every rank has done the same (reclaimer.hpp), and attached memory is first
//                           revoked from the peers (revocation.hpp)
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include <warpweft/control/job.hpp>
#include <warpweft/host/memory/revocation.hpp>
#include <warpweft/host/memory/window_store.hpp>
#include <warpweft/host/runtime/world_core.hpp>
#include <warpweft/proxy/service.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Any thread may use it.
class window_manager {
 public:
  /// `closed` becomes true when the world ends. The proxy must be stopped before this is destroyed.
  [[gnu::cold]] window_manager(world_core& world, job& control, proxy::service& proxy, kernel_memory& kernels,
                               const std::atomic<bool>& closed, bool skip_flush, const logger& log)
      : world_(world),
        control_(control),
        proxy_(proxy),
        closed_(closed),
        timeout_(world.config().timeout),
        tracker_key_(kernels.tracker_key()),
        log_(log),
        builder_(world, world.device(), proxy.rails(), kernels,
                 static_cast<std::size_t>(world.config().channels) * staging_bytes, skip_flush, log),
        registry_(builder_),
        reclaimer_(registry_, control, [this](bool wait) { return operations_are_complete(wait); }),
        revocation_(registry_, control, proxy.rails().traits().software,
                    {[this] { await_own_kernels(); }, [this] { await_operations(); }}),
        store_(registry_, reclaimer_, control, log),
        messages_(control, [this](const std::vector<window_message>& arrived) { return receive(arrived); }) {}

  /// (all) Finds the peers whose memory this rank can map. It comes before the first window.
  void probe_peer_access(bool direct) { builder_.probe_peer_access(world_, direct); }

  [[nodiscard]] const window_builder& builder() const { return builder_; }

  /// See `world_core::find_mapping`.
  [[nodiscard]] std::shared_ptr<platform::segment> find_mapping(std::uint64_t process, std::uint64_t serial) const {
    const std::unique_lock lock(registry_.mutex, std::try_to_lock);
    return lock ? builder_.peers().lend(process, serial) : nullptr;
  }

  /// See `world_core::lock_group`.
  [[nodiscard]] std::shared_ptr<void> lock_group(const host_collective& group) {
    std::shared_ptr<void> held = store_.lock_group(group);
    world_.check();
    return held;
  }

  /// (all of `group`)
  window_record& create(const rank_group& group, const char* call, const window_request& request) {
    const rank_group callers = group_for(request, group);
    const host_collective all(world_, callers, call);
    const std::shared_ptr<void> held = lock_group(all);
    return store_.create(all, request);
  }

  /// (all of `group`) `window` is null if the caller's owner does not belong to this world.
  void release(const rank_group& group, window_record* window) {
    constexpr const char* call = "release";
    await_kernels();
    if (window != nullptr && window->directory_place) {
      builder_.hide(*window);
      await_kernels();  // another thread may have launched a kernel that found the window before it was hidden
    }
    world_.quiet(call);
    try {
      const rank_group callers = window != nullptr ? group_for(window->request, group) : group;
      const host_collective all(world_, callers, call);
      const std::shared_ptr<void> held = lock_group(all);
      store_.release(all, window);
    } catch (const error&) {
      world_.check();
      if (window != nullptr) builder_.reveal(*window);  // its owner keeps it
      throw;
    }
  }

  /// Called when the window's owner is destroyed.
  void drop(window_record& window) noexcept {
    try {
      if (window.request.origin == window_origin::attached && (!closed_.load() || stays_reachable_))
        revoke_attached(window);
      if (closed_.load() || control_.first_failure()) return;  // its memory stays readable until the world is destroyed
      if (window.request.host_only) {
        const bool may_have_put = window.request.takes_puts && window.uses_network;
        reclaimer_.drop_host_only(window, may_have_put ? proxy_.start_host_quiet() : [] { return true; });
        return messages_.wake();
      }
      reclaimer_.drop(window);
      if (reclaimer_.collect(false)) messages_.wake();
    } catch (const std::exception& failure) {
      control_.fail(status::system, text("rank %d cannot free a window: %s", control_.rank(), failure.what()));
    }
  }

  /// Called as the world ends, before `closed` is set. Returns whether a running peer still maps attached memory. If
  /// so, the control plane and the message thread must stay up, so that the window's owner can revoke it later.
  [[nodiscard, gnu::cold]] bool prepare_to_close() {
    const std::scoped_lock lock(registry_.mutex);
    stays_reachable_ = !control_.first_failure() &&
                       builder_.mapping_processes().any_maps([&](int peer) { return !control_.has_left(peer); });
    return stays_reachable_;
  }

  /// Ends the thread that receives the peers' messages about windows. The proxy has stopped.
  [[gnu::cold]] void stop_messages() {
    revocation_.stop_waiting();
    messages_.stop();
  }

  /// See `mappers::end_silent`.
  [[gnu::cold]] void end_silent_mappers(const std::function<bool(int)>& is_silent,
                                        const std::function<bool(int)>& survives) const {
    const std::scoped_lock lock(registry_.mutex);
    builder_.mapping_processes().end_silent(is_silent, survives, log_);
  }

 private:
  /// Calls for a window with a key form a group of their own, so their order among other calls does not matter.
  static rank_group group_for(const window_request& request, const rank_group& otherwise) {
    if (!request.options.key) return otherwise;
    return {std::uint64_t{1} << 61U | control::siphash(control::bytes_of(*request.options.key)) >> 3U, {}, true};
  }

  /// Runs on the message thread. Returns whether work is left, for which it should be called again soon.
  bool receive(const std::vector<window_message>& arrived) {
    for (const window_message& message : arrived) reclaimer_.receive(message);
    const bool unanswered = revocation_.receive(arrived);
    if (control_.first_failure()) return unanswered;
    const bool incomplete = !closed_.load() && reclaimer_.collect_host_only();
    return (platform::lanes_are_threads && reclaimer_.collect(true)) || incomplete || unanswered;
  }

  /// Always false once the world has ended or failed.
  [[nodiscard]] bool operations_are_complete(bool wait) const {
    return !closed_.load() && !control_.first_failure() && (wait ? !proxy_.quiet(timeout_) : proxy_.is_quiet()) &&
           !control_.first_failure();
  }

  /// Ends every access to attached memory, because the application may free it once its owner's destructor returns.
  [[gnu::cold]] void revoke_attached(window_record& window) {
    builder_.hide(window);
    std::uncaught_exceptions() != 0 ? await_own_kernels_or_abort() : await_own_kernels();
    await_operations();
    if (control_.first_failure()) proxy_.rails().halt();
    revocation_.revoke(window, timeout_);
    builder_.await_copies();
  }

  /// Waits for the kernels that this process has launched so far. It needs no time limit, because each wait inside a
  /// kernel has one.
  void await_kernels() const {
    const kernel_watch earlier(builder_.device());
    platform::finish_retiring();
    while (!earlier.ended()) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }

  /// Like `await_kernels`, but returns at once if other ranks share the process and this rank has launched nothing.
  /// Their kernels may be waiting for this rank.
  void await_own_kernels() const {
    std::unique_lock lock(registry_.mutex);
    const bool shared = builder_.mapping_processes().shares_process();
    lock.unlock();
    if (!shared || platform::work_in_streams.get().has_work(tracker_key_)) await_kernels();
  }

  /// During unwinding, a kernel may be waiting for something that this rank will now never do. So if the kernels have
  /// not ended after a second, the job is aborted, which ends their waits.
  [[gnu::cold]] void await_own_kernels_or_abort() const {
    std::atomic<bool> ended{false};
    const thread timer("unwind", [&] {
      for (int sleeps = 0; sleeps < 1000 && !ended; ++sleeps) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (ended) return;
      control_.fail(
          status::aborted,
          text("rank %d gave up on the job: an exception destroyed an attached window that its kernels may be using",
               control_.rank()));
    });
    await_own_kernels();
    ended = true;
  }

  [[gnu::cold]] void await_operations() const {
    if (!closed_.load()) proxy_.complete("the destructor of an attached window's owner", "; call world.release first");
  }

  world_core& world_;
  job& control_;
  proxy::service& proxy_;
  const std::atomic<bool>& closed_;
  bool stays_reachable_ = false;  // written before `closed_` is set, and read only after that has been seen
  duration timeout_;
  std::uintptr_t tracker_key_;
  logger log_;
  window_builder builder_;
  window_registry registry_;
  reclaimer reclaimer_;
  revocation revocation_;
  window_store store_;
  window_message_thread messages_;  // last, because its thread uses the members above
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

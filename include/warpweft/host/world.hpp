// `world`, which is a rank's membership of a job. Calls marked (all) are made by every rank in the same order, and fail
// on every rank or on none.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/bootstrap/bootstrap.hpp>
#include <warpweft/collectives/reduce/operators.hpp>
#include <warpweft/host/options.hpp>
#include <warpweft/host/runtime/joined_world.hpp>
#include <warpweft/host/signal_array.hpp>
#include <warpweft/host/team.hpp>
#include <warpweft/host/window.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Its destructor completes this rank's operations, and then serves its peers' for a bounded time.
class world {
 public:
  /// (all) Joins the launcher's job, and makes its GPU the calling thread's current one. With no launcher it is a
  /// world of one.
  world(detail::call_site site = detail::call_site::here())
      : world(options{}, site) {}  // NOLINT(*-explicit-*): the default constructor
  explicit world(const options& chosen, detail::call_site site = detail::call_site::here())
      : world(detail::joined_world(detail::join_world(nullptr, chosen, {}, site))) {}

  /// (all) The same, through the caller's own rendezvous, which is used only during this call.
  explicit world(const bootstrap& own, const options& chosen = {}, detail::call_site site = detail::call_site::here())
      : world(detail::joined_world(detail::join_world(&own, chosen, {}, site))) {}

  [[nodiscard]] int rank() const { return core().rank(); }
  [[nodiscard]] int size() const { return core().size(); }
  /// This rank's index among the ranks of its host.
  [[nodiscard]] int local_rank() const { return core().local_rank(); }
  [[nodiscard]] int local_size() const { return core().local_size(); }
  /// The GPU's ordinal.
  [[nodiscard]] int device() const { return core().device().index(); }
  [[nodiscard]] int channels() const { return core().config().channels; }
  /// libfabric's name for the provider that carries whatever does not go directly.
  [[nodiscard]] const std::string& provider() const { return core().provider(); }

  [[nodiscard]] world_view view() const { return core().view(); }
  operator world_view() const { return view(); }  // NOLINT(*-explicit-*): as std::string converts to its view
  [[nodiscard]] world_view channel(int index) const { return view().channel(index); }

  /// The team of every rank.
  [[nodiscard]] team& all() { return all_; }
  [[nodiscard]] const team& all() const { return all_; }

  /// (all) A zeroed window, aligned to 256 bytes. `count` may differ by rank.
  template <element T>
  [[nodiscard]] window<T> allocate(std::size_t count, const window_options& chosen = {},
                                   detail::call_site site = detail::call_site::here()) {
    return detail::make_owner<window<T>>(
        inside_.core(), {}, "allocate", request_for<T>(detail::window_origin::allocated, nullptr, count, chosen, site));
  }

  /// (all) A window over memory that the caller owns. Its contents stay. `release` or destroy it before that memory is
  /// freed.
  template <element T>
  [[nodiscard]] window<T> attach(T* data, std::size_t count, const window_options& chosen = {},
                                 detail::call_site site = detail::call_site::here()) {
    return detail::make_owner<window<T>>(inside_.core(), {}, "attach",
                                         request_for(detail::window_origin::attached, data, count, chosen, site));
  }

  /// (all) Counters that start at 0. Of the options, only the key counts.
  [[nodiscard]] signal_array allocate_signals(std::size_t count, const window_options& chosen = {},
                                              detail::call_site site = detail::call_site::here()) {
    return detail::make_owner<signal_array>(
        inside_.core(), {}, "allocate_signals",
        request_for<std::uint64_t>(detail::window_origin::signals, nullptr, count, {.key = chosen.key}, site));
  }

  /// (all) Waits until no rank can touch it, then frees it. Like a vendor's free, it waits for the kernels that were
  /// launched before it.
  template <element T>
  void release(window<T>&& owner) {
    detail::release(inside_.core(), {}, std::move(owner));
  }
  void release(signal_array&& owner) { detail::release(inside_.core(), {}, std::move(owner)); }
  /// (all of that team)
  void release(team&& owner) { detail::release_team(inside_.core(), std::move(owner)); }

  /// Waits for the stream and this rank's outstanding operations, then throws the first failure. The stream has
  /// drained either way.
  void synchronize(stream_view on) const {
    using namespace detail::platform;
    const work_tracker::awaited_work work(work_in_streams.get(), identity_of(stream_access::ref(on)));
    try {
      synchronize_stream(stream_access::ref(on));
    } catch (const error& failure) {  // a kernel crashed, and peers may be waiting for it
      core().fail(failure.status(), detail::text("synchronize on rank %d: %s", rank(), failure.what()));
    }
    core().quiet("synchronize");
    work.throw_if_kernels_failed();
  }

  /// Throws the first failure, without waiting.
  void check() const { core().check(); }

  /// Ends every wait on every rank, whose errors quote the `reason`. Any thread may call it.
  void abort(const std::string& reason = {}) const {
    core().acknowledge_failure();
    core().fail(status::aborted,
                detail::text("rank %d called abort()", rank()) + (reason.empty() ? "" : ": " + reason));
  }

  /// Replaces `options.timeout` for the waits of kernels, in the views that are taken from now on of this world and of
  /// `all()`. No other thread may be taking one meanwhile.
  void set_timeout(std::chrono::nanoseconds limit) {
    if (limit.count() <= 0) {
      detail::throw_error(status::invalid_argument, "set_timeout: the limit is %g s, but must be positive",
                          std::chrono::duration<double>(limit).count());
    }
    core().set_kernel_timeout(limit);
    detail::owner_access::inside(all_)->handle.world = view();
  }

  /// What this rank has sent and fetched so far. It is exact after `synchronize`.
  [[nodiscard]] warpweft::statistics statistics() const { return core().count_traffic(); }

  /// The ranks that are known to have died, frozen or been cut off.
  [[nodiscard]] std::vector<int> lost_ranks() const { return core().lost_ranks(); }

  /// (all survivors) A new world of the survivors, in their old order.
  [[nodiscard]] world shrink(const shrink_options& known = {}) const {
    std::optional<world> next;
    core().shrink(known.exited, [&](std::shared_ptr<detail::world_core> joined) {
      next = world(detail::joined_world(std::move(joined)));
    });
    return std::move(*next);
  }

 private:
  friend detail::owner_access;
  explicit world(detail::joined_world joined) : inside_(std::move(joined)) {
    all_ = detail::make_world_team(inside_.core());
  }

  template <class T>
  static detail::window_request request_for(detail::window_origin origin, T* data, std::size_t count,
                                            const window_options& chosen, detail::call_site site) {
    constexpr detail::type_name name = detail::find_type_name<T>();
    constexpr bool is_number = detail::kind_of_number<T> != detail::number_kind::opaque;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    return {origin,
            count,
            sizeof(T),
            chosen,
            static_cast<void*>(data),
            alignof(T),
            false,
            detail::kind_of_number<T>,
            is_number ? detail::type_name{} : name,
            site};
  }

  [[nodiscard]] detail::world_core& core() const { return *inside_.core(); }

  team all_;
  // Destroyed first, which ends the kernels' waits. Freeing the rest may wait for those kernels.
  detail::joined_world inside_;
};

namespace detail {

/// (all) For tests. `own` may be null.
inline world make_tuned_world(const bootstrap* own, const options& chosen, const tuning& tuned) {
  return owner_access::make_world<world>(joined_world(join_world(own, chosen, tuned, call_site::here())));
}

inline proxy::counters counters(const world& of) { return owner_access::inside(of).core()->count_messages(); }
inline std::shared_ptr<void> pause(const world& of) { return owner_access::inside(of).core()->pause(); }

}  // namespace detail
}  // namespace warpweft::inline WARPWEFT_ABI

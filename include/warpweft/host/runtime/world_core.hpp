// A world as `world`, `window` and `team` see it. They share it, so that they can be destroyed in any order. It is an
// interface, so that a program can compile the implementation only once: see `implementation.hpp`.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/bootstrap/bootstrap.hpp>
#include <warpweft/host/memory/window_request.hpp>
#include <warpweft/host/runtime/host_collective.hpp>
#include <warpweft/host/runtime/loan.hpp>
#include <warpweft/host/settings/settings.hpp>
#include <warpweft/host/statistics.hpp>
#include <warpweft/platform/runtime.hpp>
#include <warpweft/proxy/counters.hpp>
#include <warpweft/proxy/host_port.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// For tests that need a small ring, counters about to wrap, or a protocol that is broken on purpose.
struct tuning {
  std::size_t ring_slots = 2048;  // a power of two, at least 2
  std::uint64_t first_index = 0;
  bool skip_ordering = false;
  bool skip_flush = false;
  bool last_rail_stands_by = false;
  bool restless_rails = false;  // this rank takes a rail out, or brings it back, ten times a second
  bool tcp_as_nic = false;
};

class world_core : public platform::failure_source, public control_plane {
 public:
  virtual ~world_core() = default;

  [[nodiscard]] virtual const settings& config() const = 0;
  [[nodiscard]] virtual const platform::device& device() const = 0;
  [[nodiscard]] virtual const std::string& provider() const = 0;
  [[nodiscard]] virtual world_view view() const = 0;
  /// Whether this rank and that one have mapped each other's memory.
  [[nodiscard]] virtual bool hosts_share_memory(int rank) const = 0;
  /// This rank's mapping of a peer's segment. It does not wait, so it is also null while a window is being made.
  [[nodiscard]] virtual std::shared_ptr<platform::segment> find_mapping(std::uint64_t process,
                                                                        std::uint64_t serial) const = 0;
  [[nodiscard]] virtual std::vector<int> lost_ranks() const = 0;
  [[nodiscard]] virtual statistics count_traffic() const = 0;
  [[nodiscard]] virtual proxy::counters count_messages() const = 0;
  [[nodiscard]] virtual proxy::host_port& port() const = 0;
  /// For tests. The proxy is paused while the result lives.
  [[nodiscard]] virtual std::shared_ptr<void> pause() const = 0;

  /// For the results of `view` from now on.
  virtual void set_kernel_timeout(std::chrono::nanoseconds limit) = 0;

  /// Throws the first failure.
  virtual void check() const = 0;
  /// Completes this rank's outstanding operations, then calls `check`.
  virtual void quiet(const char* call) const = 0;

  /// The application has dealt with the failure, so the end of the world need not report it.
  virtual void acknowledge_failure() const = 0;

  /// Reserves the group for the calling thread's host collective while the result lives. If another thread holds it,
  /// the world fails and this throws.
  [[nodiscard]] virtual std::shared_ptr<void> lock_group(const host_collective& group) = 0;

  /// (all of `group`)
  virtual window_info& make_window(const rank_group& group, const char* call, const window_request& request) = 0;
  /// (all of `group`) `window` is null if the caller's owner was not one of this world's.
  virtual void release_window(const rank_group& group, window_info* window) = 0;
  /// Called when the window's owner is destroyed without `release`.
  virtual void drop(window_info& window) noexcept = 0;
  /// The value of a counter that exists. It waits for no kernel.
  [[nodiscard]] virtual std::uint64_t read_signal(const window_info& array, std::size_t index) const = 0;

  /// The end of the world waits for this loan's borrowers, if it still exists then.
  virtual void lend(std::weak_ptr<const loan> lent) = 0;

  /// (all survivors) Passes their new world to `adopt`. If a further rank is lost before `adopt` returns, it is called
  /// again with a smaller world.
  virtual void shrink(const std::vector<int>& exited,
                      const std::function<void(std::shared_ptr<world_core>)>& adopt) = 0;

  /// Completes this rank's operations unless it is `unwinding`, tells the peers that it leaves, and stops the proxy.
  /// Afterwards only the memory remains.
  virtual void close(bool unwinding) noexcept = 0;

 protected:
  explicit world_core(job_layout layout) : control_plane(std::move(layout)) {}
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

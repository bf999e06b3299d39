// The implementation of a world: it owns the job, the device, the proxy and the windows, and starts and closes them in
// order.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/control/job.hpp>
#include <warpweft/fabric/rails.hpp>
#include <warpweft/host/memory/window_manager.hpp>
#include <warpweft/host/memory/window_owner.hpp>
#include <warpweft/host/runtime/open_loans.hpp>
#include <warpweft/host/runtime/open_worlds.hpp>
#include <warpweft/host/runtime/shrinker.hpp>
#include <warpweft/host/runtime/shutdown.hpp>
#include <warpweft/host/runtime/start_up.hpp>
#include <warpweft/host/trace/trace_recorder.hpp>
#include <warpweft/proxy/service.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

class running_world final : public world_core {
 public:
  /// (all) Starts a world. When its last owner goes, the platform keeps it for as long as kernels may still use its
  /// memory.
  [[gnu::cold]] static std::shared_ptr<world_core> start(std::shared_ptr<job> joined, settings chosen,
                                                         const tuning& tuned) {
    auto made = std::make_shared<running_world>(std::move(joined), std::move(chosen), tuned);
    std::shared_ptr<world_core> shared(made.get(), [made](world_core*) mutable {
      if (made->is_abandoned()) return worlds_to_close.get().keep(std::move(made));
      // The message thread may be waiting for kernels. Left running, it could end up destroying the world itself, or
      // waiting for the stream that is destroying it. With no owner left, it has no window to revoke.
      made->windows_->stop_messages();
      const platform::device on = made->device();
      platform::retire(on, std::move(made));
    });
    worlds_to_close.get().watch(shared);
    platform::work_in_streams.get().add_world(made->kernels_->tracker_key(), shared);
    return shared;
  }

  /// (all)
  [[gnu::cold]] running_world(std::shared_ptr<job> joined, settings chosen, const tuning& tuned)
      : world_core(layout_of(*joined)),
        control_(std::move(joined)),
        config_(std::move(chosen)),
        tuned_(tuned),
        log_{config_.log, rank()} {
    const rank_group everyone{};
    const host_collective all(*this, everyone, "world");
    try {
      check_settings_agree(all, config_);
      all.together([&] {
        device_.emplace(
            platform::device::open(config_.device, local_rank(),
                                   {config_.cpu_lanes, config_.cpu_warp, config_.cpu_memory == cpu_memory::guarded,
                                    config_.direct && control_->local_size() > 1}));
        platform::load_kernels(*device_);
        kernels_.emplace(*device_, config_.channels, tuned_);
        if (config_.statistics || !config_.trace.empty()) {
          kernels_->keep(trace_.emplace(*device_, size(), config_.trace, local_rank() == 0).for_kernels());
        }
      });
      fabric::rail_list rails = open_rails(all);
      all.together([&] {
        start_proxy(std::move(rails));
        windows_ =
            std::make_unique<window_manager>(*this, *control_, *proxy_, *kernels_, closed_, tuned_.skip_flush, log_);
      });
      windows_->probe_peer_access(config_.direct);
    } catch (...) {
      if (proxy_) proxy_->stop();
      if (windows_) windows_->stop_messages();
      if (control_.use_count() == 1) control_->leave(true);  // the others have the same error, and must get to read it
      throw;
    }
    describe_to_kernels();
    control_->watch_kernels([this] { return find_kernel_work(); });
    log_(log_level::info, "one of %d ranks, on %s %d", size(), device_->name().c_str(), device_->index());
  }
  running_world(const running_world&) = delete;
  running_world& operator=(const running_world&) = delete;
  ~running_world() override {
    control_->watch_kernels({});
    proxy_->stop();
    windows_->stop_messages();
  }

  [[nodiscard]] std::uint64_t token() const { return control_->token(); }
  [[nodiscard]] const settings& config() const override { return config_; }
  [[nodiscard]] const std::string& provider() const override { return rails().traits().name; }
  [[nodiscard]] const platform::device& device() const override { return *device_; }
  [[nodiscard]] world_view view() const override { return access::make<world_view>(handle_); }
  [[nodiscard]] proxy::rail_set& rails() const { return proxy_->rails(); }
  [[nodiscard]] const proxy::service& proxy_service() const { return *proxy_; }
  [[nodiscard]] bool hosts_share_memory(int peer) const override { return windows_->builder().peers().near(peer); }
  [[nodiscard]] std::shared_ptr<platform::segment> find_mapping(std::uint64_t process,
                                                                std::uint64_t serial) const override {
    return windows_->find_mapping(process, serial);
  }
  [[nodiscard]] std::vector<int> lost_ranks() const override { return shrinker_.lost_ranks(); }

  std::vector<std::byte> all_gather(const rank_group& group, const char* call,
                                    std::span<const std::byte> mine) override {
    try {
      return control_->all_gather(group, call, mine);
    } catch (const error&) {
      if (control_->first_failure()) acknowledge_failure();
      throw;
    }
  }

  void fail(status code, const std::string& message) override { control_->fail(code, message); }

  [[gnu::cold]] void shrink(const std::vector<int>& exited,
                            const std::function<void(std::shared_ptr<world_core>)>& adopt) override {
    acknowledge_failure();
    settings chosen = config_;
    chosen.device = device_->index();  // the local rank may change, but the application's data stays where it is
    shrinker_.shrink(exited, *windows_, [&](const std::shared_ptr<job>& next) { adopt(start(next, chosen, tuned_)); });
  }

  [[nodiscard]] proxy::counters count_messages() const override { return rails().count(); }
  [[nodiscard]] proxy::host_port& port() const override { return proxy_->host(); }
  [[nodiscard]] std::shared_ptr<void> pause() const override {
    return std::make_shared<proxy::rail_set::lock>(rails().hold());
  }

  [[nodiscard, gnu::cold]] statistics count_traffic() const override {
    statistics all;
    all.peers.resize(static_cast<std::size_t>(size()));
    all.counts_direct = trace_.has_value();
    rails().for_each_link([&](const proxy::link& each) {
      all.peers[static_cast<std::size_t>(each.peer)].network +=
          {each.statistics.operations, each.statistics.bytes, each.statistics.stalls};
    });
    const std::vector<peer_tally> tallies = trace_ ? trace_->tallies() : std::vector<peer_tally>(all.peers.size());
    for (std::size_t peer = 0; peer < tallies.size(); ++peer) {
      all.direct += all.peers[peer].direct = {tallies[peer].operations, tallies[peer].bytes, 0};
      all.network += all.peers[peer].network;
    }
    const proxy::rail_history history = proxy_->history_of_rails();
    for (std::size_t rail = 0; rail < rails().engines().size(); ++rail) {
      all.rails.push_back({rails().engines()[rail]->rail().endpoint().nic(), rail >= rails().active(),
                           history.out[rail], history.losses[rail]});
    }
    return all;
  }

  void set_kernel_timeout(std::chrono::nanoseconds limit) override {
    const double ticks = seconds(limit) * static_cast<double>(device_->ticks_per_second());
    handle_.timeout_ticks = ticks < 0x1p62 ? static_cast<std::uint64_t>(ticks) : UINT64_MAX;
    proxy_->quote_kernel_timeout(limit);
  }

  void check() const override {
    proxy_->relay_fault();
    if (const std::optional<job_failure> failure = control_->first_failure()) {
      rails().halt();  // so that the caller may free attached memory
      acknowledge_failure();
      throw error(failure->code, failure->message);
    }
    if (closed_.load()) throw_error(status::aborted, "the world has ended");
  }

  void throw_if_kernels_failed() const override {
    if (proxy_->kernels_failed()) check();
  }

  void acknowledge_failure() const override { failure_handled_ = true; }

  void quiet(const char* call) const override {
    record_use();
    proxy_->relay_fault();
    proxy_->complete(call);
    check();
  }

  [[nodiscard]] std::shared_ptr<void> lock_group(const host_collective& group) override {
    return windows_->lock_group(group);
  }

  window_info& make_window(const rank_group& group, const char* call, const window_request& request) override {
    if (!request.for_team) record_use();
    return windows_->create(group, call, request);
  }

  void drop(window_info& window) noexcept override {
    if (!is_abandoned()) windows_->drop(static_cast<window_record&>(window));
  }

  [[nodiscard]] std::uint64_t read_signal(const window_info& array, std::size_t index) const override {
    const block& cells = static_cast<const window_record&>(array).proxied;
    const auto* proxied = reinterpret_cast<const std::uint64_t*>(cells.home->memory->host() + cells.offset);
    // In this order, as in `read_counter`. The acquire pairs with the proxy's addition.
    const std::uint64_t mapped = platform::download_word(*device_, array.signals.mapped + index);
    return mapped + __atomic_load_n(proxied + index, __ATOMIC_ACQUIRE);
  }

  void release_window(const rank_group& group, window_info* window) override {
    windows_->release(group, static_cast<window_record*>(window));
  }

  void lend(std::weak_ptr<const loan> lent) override { loans_->add(std::move(lent)); }

  /// A forked child has a copy of the world, but none of its threads. It shares the memory and the sockets with its
  /// parent, so it must neither end nor destroy that copy. Nor does a process that is exiting with a failure.
  [[nodiscard]] bool is_abandoned() const { return !process_.is_current() || exit_is_failing; }

  [[gnu::cold]] void close(bool unwinding) noexcept override {
    if (is_abandoned()) return;
    const std::scoped_lock lock(closing_);
    if (closed_.load()) return;
    proxy_->relay_fault();
    proxy_->host().tell_of_the_end();
    loans_->settle(unwinding);
    if (!unwinding) {
      drain_operations(*proxy_, *control_, config_);
      if (!failure_handled_) report_unhandled_failure(*proxy_, *control_);
    }
    proxy_->prepare_to_leave();
    // The job has a second owner while `shrink` starts this world, and may then have to be shrunk again.
    if (control_.use_count() == 1) control_->say_goodbye(unwinding);
    const bool stays_reachable = windows_->prepare_to_close();
    if (control_.use_count() == 1 && !stays_reachable) control_->disconnect();
    closed_.store(true);
    proxy_->stop();
    if (!stays_reachable) windows_->stop_messages();
    try {
      const proxy::rail_history history = proxy_->history_of_rails();
      for (const proxy::rail_event& each : history.events) {
        if (trace_) trace_->add_instant(rank(), each.what, each.when);
      }
      if (trace_) trace_->write(rank(), log_);
    } catch (const std::exception& failure) {
      log_(log_level::warn, "%s", failure.what());
    }
  }

 private:
  /// Tells the deadlock detector whether kernels may be running. The control thread calls it, so it must not block.
  [[nodiscard]] kernel_work find_kernel_work() const {
    const platform::stream_census streams = platform::count_streams();
    if (!streams.complete || streams.unawaited != 0) return kernel_work::unknown;
    if (streams.awaited != 0) return kernel_work::awaited;
    return proxy_->is_known_quiet() ? kernel_work::none : kernel_work::unknown;
  }

  /// A global world is destroyed before the exit handler that its constructor registered runs, so its first use
  /// registers another.
  void record_use() const {
    if (!used_.load(std::memory_order_relaxed) && !used_.exchange(true)) watch_exit_status();
  }

  /// (all) The control plane listens on the rails' NICs too, where they have IP addresses.
  fabric::rail_list open_rails(const host_collective& all) {
    fabric::request wanted = fabric_request(*control_, config_, *device_, log_);
    wanted.last_stands_by = tuned_.last_rail_stands_by;
    wanted.tcp_as_nic = tuned_.tcp_as_nic;
    fabric::rail_list opened = fabric::open_rails(wanted, all.as_exchanger());
    std::vector<std::string> addresses;
    for (const auto& rail : opened) addresses.push_back(fabric::ip_address_of(rail->info()));
    control_->listen_also(all.call(), addresses);
    return opened;
  }

  void start_proxy(fabric::rail_list rails) {
    proxy_ = std::make_unique<proxy::service>(
        proxy_control_, std::move(rails),
        proxy::service_setup{.shared = &kernels_->shared(),
                             .rings = kernels_->rings(),
                             .readable_states = kernels_->readable_states(),
                             .lanes_drive = device_->memory_is_host() && config_.progress == progress_mode::automatic,
                             .on_gpu = !device_->pci_address().empty(),
                             .spin = config_.proxy_spin,
                             .skip_ordering = tuned_.skip_ordering,
                             .restless_rails = tuned_.restless_rails,
                             .timeout = config_.timeout,
                             .peer_timeout = config_.peer_timeout,
                             .log = log_,
                             .select_device = [this] { device_->select(); },
                             .watch = trace_ ? [this] { trace_->watch(); } : std::function<void()>()});
  }

  void describe_to_kernels() {
    kernels_->describe(handle_);
    handle_.staging = windows_->builder().staging();
    set_kernel_timeout(config_.timeout);
    handle_.rank = rank();
    handle_.size = size();
    handle_.tag = windows_->builder().tag();
    handle_.observed = trace_.has_value();
    handle_.use_channel(0);
  }

  owner_process process_;
  std::shared_ptr<job> control_;
  proxy_job_control proxy_control_{*control_};
  shrinker shrinker_{*control_};
  std::atomic<bool> closed_{false};
  settings config_;
  tuning tuned_;
  logger log_;
  std::shared_ptr<open_loans> loans_ = std::make_shared<open_loans>(*control_, config_.timeout);
  std::optional<platform::device> device_;
  std::optional<kernel_memory> kernels_;
  std::optional<trace_recorder> trace_;
  std::unique_ptr<proxy::service> proxy_;
  std::unique_ptr<window_manager> windows_;
  world_handle handle_;
  std::mutex closing_;
  mutable std::atomic<bool> failure_handled_{false};
  mutable std::atomic<bool> used_{false};
};

/// For tests and benchmarks that look inside a `world`.
template <class World>
running_world& core_of(const World& of) {
  return static_cast<running_world&>(*owner_access::inside(of).core());
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

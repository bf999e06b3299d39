// What a world is made of. Its owners share it, so that they can be destroyed in any order.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include <warpweft/bootstrap/job.hpp>
#include <warpweft/fabric/rails.hpp>
#include <warpweft/host/journal.hpp>
#include <warpweft/host/settings.hpp>
#include <warpweft/host/statistics.hpp>
#include <warpweft/host/window_store.hpp>
#include <warpweft/proxy/service.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

class world_core {
 public:
  /// (all)
  [[gnu::cold]] world_core(std::shared_ptr<job> joined, settings chosen, const tuning& tuned)
      : control_(std::move(joined)), config_(std::move(chosen)), tuned_(tuned), log_{config_.log, control_->rank()} {
    const rank_group everyone;
    const meeting all(*control_, everyone, "world");
    try {
      check_agreement(all);
      all.together([&] {
        device_.emplace(
            platform::device::open(config_.device, control_->local_rank(),
                                   {config_.cpu_lanes, config_.cpu_warp, config_.cpu_memory == cpu_memory::guarded}));
        kernels_.emplace(*device_, config_.channels, tuned_);
        if (config_.statistics || !config_.trace.empty()) {
          kernels_->keep(
              journal_.emplace(*device_, control_->size(), config_.trace, control_->local_rank() == 0).for_kernels());
        }
      });
      fabric::rail_list rails = fabric::open_rails(fabric_request(), all.as_exchanger());
      all.together([&] { start(std::move(rails)); });
      builder_->find_neighbours(*control_, config_.direct);
    } catch (...) {
      if (proxy_) proxy_->stop();
      leave(true);  // the others have the same error, and must get to read it
      throw;
    }
    describe_to_kernels();
    log_(log_level::info, "one of %d ranks, on %s %d", control_->size(), device_->name().c_str(), device_->index());
  }
  world_core(const world_core&) = delete;
  world_core& operator=(const world_core&) = delete;
  ~world_core() { proxy_->stop(); }

  [[nodiscard]] job& control() const { return *control_; }
  [[nodiscard]] const settings& config() const { return config_; }
  [[nodiscard]] const tuning& tuned() const { return tuned_; }
  [[nodiscard]] const platform::device& device() const { return *device_; }
  [[nodiscard]] world_view view() const { return access::make<world_view>(handle_); }
  [[nodiscard]] proxy::rail_set& rails() const { return proxy_->rails(); }
  [[nodiscard]] bool hosts_share_memory(int rank) const { return builder_->near().near(rank); }

  [[nodiscard]] std::vector<int> lost_ranks() const {
    const std::scoped_lock lock(left_out_mutex_);
    return left_out_ ? *left_out_ : control_->lost_ranks();
  }

  /// `shrink` has the last word on who is lost.
  void settle_lost_ranks(std::vector<int> left_out) {
    const std::scoped_lock lock(left_out_mutex_);
    left_out_ = std::move(left_out);
  }

  [[nodiscard, gnu::cold]] statistics count_traffic() const {
    statistics all;
    all.peers.resize(static_cast<std::size_t>(control_->size()));
    all.counts_direct = journal_.has_value();
    rails().for_each_link([&](const proxy::link& each) {
      all.peers[static_cast<std::size_t>(each.peer)].network += {each.operations, each.bytes, each.stalls};
    });
    const std::vector<peer_tally> tallies = journal_ ? journal_->tallies() : std::vector<peer_tally>(all.peers.size());
    for (std::size_t peer = 0; peer < tallies.size(); ++peer) {
      all.direct += all.peers[peer].direct = {tallies[peer].operations, tallies[peer].bytes, 0};
      all.network += all.peers[peer].network;
    }
    return all;
  }

  /// Throws the first failure.
  void check() const {
    proxy_->relay_fault();
    if (const std::optional<job_failure> failure = control_->first_failure()) {
      rails().halt();  // so that the caller may free attached memory
      throw error(failure->code, failure->message);
    }
    if (closed_.load()) throw_error(status::aborted, "the world has ended");
  }

  /// Completes this rank's outstanding operations, then does as `check`.
  void quiet(const char* call) const {
    proxy_->relay_fault();
    if (const std::optional<std::string> missing = proxy_->quiet(config_.timeout)) {
      control_->fail(status::timeout, text("%s on rank %d: timed out after %g s (WARPWEFT_TIMEOUT) waiting for %s",
                                           call, control_->rank(), seconds(config_.timeout), missing->c_str()));
    }
    check();
  }

  /// (all of `group`)
  window_record& make_window(const rank_group& group, const char* call, const window_request& request) {
    check();
    return store_->create(meeting(*control_, group, call), request);
  }

  /// (all of `group`)
  void release_window(const rank_group& group, window_record* window) {
    constexpr const char* call = "release";
    await_kernels();
    quiet(call);
    try {
      store_->release(meeting(*control_, group, call), window);
    } catch (const error&) {
      check();
      throw;
    }
  }

  /// A forked child has a copy of the world, but none of its threads. It shares the memory and the sockets with its
  /// parent, so it must neither end nor destroy that copy.
  [[nodiscard]] bool is_inherited() const { return ::getpid() != process_; }

  /// The goodbye. Afterwards only the memory remains.
  [[gnu::cold]] void close(bool unwinding) noexcept {
    if (is_inherited()) return;
    const std::scoped_lock lock(closing_);
    if (closed_.load()) return;
    proxy_->relay_fault();
    if (!unwinding && !control_->first_failure()) {
      (void)proxy_->quiet(std::min({config_.timeout, config_.peer_timeout, duration(std::chrono::seconds(10))}));
      proxy_->relay_fault();
    }
    proxy_->prepare_to_leave();
    leave(unwinding);
    closed_.store(true);
    proxy_->stop();
    try {
      if (journal_) journal_->write(control_->rank(), log_);
    } catch (const std::exception& failure) {
      log_(log_level::warn, "%s", failure.what());
    }
  }

 private:
  /// What every rank must have the same of.
  struct terms {
    std::uint64_t wire_version;
    std::uint64_t channels;
    std::uint64_t team_scratch;
  };

  /// While `shrink` holds the job too, it may have to shrink it again.
  void leave(bool unwinding) const {
    if (control_.use_count() == 1) control_->leave(unwinding);
  }

  void check_agreement(const meeting& all) const {
    const std::vector<terms> ranks =
        all.gather(terms{wire::version, static_cast<std::uint64_t>(config_.channels), config_.team_scratch});
    const auto compare = [&](std::uint64_t terms::* field, const char* name) {
      for (std::size_t rank = 1; rank < ranks.size(); ++rank) {
        if (ranks[rank].*field == ranks[0].*field) continue;
        throw_error(status::mismatch, "world: %s is %" PRIu64 " on rank 0 and %" PRIu64 " on rank %zu", name,
                    ranks[0].*field, ranks[rank].*field, rank);
      }
    };
    compare(&terms::wire_version, "the version of warpweft's wire format");
    compare(&terms::channels, "options.channels (WARPWEFT_CHANNELS)");
    compare(&terms::team_scratch, "options.team_scratch (WARPWEFT_TEAM_SCRATCH)");
  }

  [[nodiscard]] fabric::request fabric_request() const {
    fabric::request wanted;
    wanted.provider = config_.provider;
    wanted.interfaces = config_.interfaces;
    wanted.rank = control_->rank();
    wanted.size = control_->size();
    wanted.local_rank = control_->local_rank();
    wanted.local_size = control_->local_size();
    wanted.one_host = control_->one_host();
    wanted.control_address = control_->address();
    wanted.gpu_pci_address = device_->pci_address();
    wanted.device_memory = device_->interface();
    wanted.wants_device_memory = !device_->memory_is_host();
    wanted.traffic_class = config_.traffic_class;
    for (int shift = 16; config_.fabric_job_id && shift >= 0; shift -= 8) {
      wanted.auth_key.push_back(static_cast<std::uint8_t>(*config_.fabric_job_id >> shift));
    }
    wanted.log = log_;
    wanted.mostly_direct = config_.direct;
    return wanted;
  }

  void start(fabric::rail_list rails) {
    proxy_ = std::make_unique<proxy::service>(
        *control_, std::move(rails),
        proxy::service_setup{.shared = &kernels_->shared(),
                             .rings = kernels_->rings(),
                             .readable_states = kernels_->readable_states(),
                             .lanes_help = device_->memory_is_host() && config_.progress == progress_mode::automatic,
                             .skip_ordering = tuned_.skip_ordering,
                             .timeout = config_.timeout,
                             .peer_timeout = config_.peer_timeout,
                             .log = log_,
                             .watch = journal_ ? [this] { journal_->watch(); } : std::function<void()>()});
    builder_ = std::make_unique<window_builder>(*control_, *device_, proxy_->rails(), *kernels_,
                                                static_cast<std::size_t>(config_.channels) * staging_bytes,
                                                tuned_.skip_flush, log_);
    store_ = std::make_unique<window_store>(*builder_, [this](const char* call) { quiet(call); }, log_);
  }

  void describe_to_kernels() {
    kernels_->describe(handle_);
    handle_.staging = builder_->staging();
    const double ticks = seconds(config_.timeout) * static_cast<double>(device_->ticks_per_second());
    handle_.timeout_ticks = ticks < 0x1p62 ? static_cast<std::uint64_t>(ticks) : UINT64_MAX;
    handle_.rank = control_->rank();
    handle_.size = control_->size();
    handle_.tag = builder_->tag();
    handle_.observed = journal_.has_value();
  }

  /// Waits for the kernels that this process has launched so far. Their length has no limit, but each wait in them has.
  static void await_kernels() {
    const kernel_watch earlier;
    platform::finish_retiring();
    while (!earlier.ended()) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }

  pid_t process_ = ::getpid();
  std::shared_ptr<job> control_;
  settings config_;
  tuning tuned_;
  logger log_;
  std::optional<platform::device> device_;
  std::optional<kernel_memory> kernels_;
  std::optional<journal> journal_;
  std::unique_ptr<proxy::service> proxy_;
  std::unique_ptr<window_builder> builder_;
  std::unique_ptr<window_store> store_;
  world_handle handle_;
  mutable std::mutex left_out_mutex_;
  std::optional<std::vector<int>> left_out_;
  std::mutex closing_;
  std::atomic<bool> closed_{false};
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

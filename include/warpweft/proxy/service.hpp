// A rank's proxy: its engines and their threads, and the passing of failures between kernels and the job.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/platform/shared_file.hpp>
#include <warpweft/proxy/driver.hpp>
#include <warpweft/proxy/failover.hpp>
#include <warpweft/proxy/host_channel.hpp>
#include <warpweft/proxy/inline_progress.hpp>
#include <warpweft/proxy/rail_set.hpp>
#include <warpweft/proxy/watchdog.hpp>
#include <warpweft/util/fault_text.hpp>
#include <warpweft/util/together.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

struct service_setup {
  mailbox* shared;
  std::vector<ring> rings;
  const channel_state* readable_states;  // null if the host cannot read device memory
  bool lanes_drive;
  bool on_gpu;
  std::optional<duration> spin;
  bool skip_ordering;
  bool restless_rails;
  duration timeout;
  duration peer_timeout;
  logger log;
  std::function<void()> select_device;  // makes the world's GPU the calling thread's
  std::function<void()> watch;          // if set, the first thread calls it at every step
};

class service {
 public:
  [[gnu::cold]] service(job_control& control, fabric::rail_list opened, service_setup setup)
      : control_(control),
        setup_(std::move(setup)),
        rings_(setup_.rings),
        rails_(make_rails(std::move(opened))),
        inline_progress_(rails_, *setup_.shared),
        host_(rails_, setup_.rings.size(), *setup_.shared, setup_.lanes_drive ? &inline_progress_ : nullptr,
              [this] { wake(); }) {
    mailbox& shared = *setup_.shared;
    const long threads = setup_.lanes_drive ? 1 : 2;  // busy threads in each rank
    shared.cpu.crowded = threads > cores_per_rank();
    if (setup_.lanes_drive) {
      shared.cpu.assist = &inline_progress::assist;
      shared.cpu.proxy = &inline_progress_;
    }
    make_drivers();
    rails_.copies().on_progress([this] { wake(); });
    for (const auto& each : drivers_) each->start();
    failover_.start(setup_.restless_rails, setup_.select_device);
    control_.on_failure([this](status code) { tell_kernels(code); });
    control_.watch_waits(&shared);
  }
  service(const service&) = delete;
  service& operator=(const service&) = delete;
  ~service() {
    control_.watch_waits(nullptr);
    control_.on_failure({});
    stop();
  }

  rail_set& rails() { return rails_; }
  host_channel& host() { return host_; }
  [[nodiscard]] rail_history history_of_rails() const { return failover_.history(); }

  /// How long the threads now keep polling after their last work.
  [[nodiscard]] duration spin() const {
    return policy_.spin(__atomic_load_n(&setup_.shared->networked, __ATOMIC_RELAXED) != 0);
  }

  /// How often the threads have slept because there was no work.
  [[nodiscard]] std::uint64_t sleeps() const {
    std::uint64_t total = 0;
    for (const auto& each : drivers_) total += each->sleeps();
    return total;
  }

  /// Ends the threads, and with them every access to a window. Kernels that still wait get `aborted`.
  [[gnu::cold]] void stop() {
    tell_kernels(status::aborted);
    failover_.stop();
    for (const auto& each : drivers_) each->stop();
    rails_.halt();
  }

  [[gnu::cold]] void prepare_to_leave() {
    const rail_set::lock held = rails_.hold();
    for (const auto& each : rails_.engines()) each->prepare_to_leave();
    wake();
  }

  /// The limit that the message names when a kernel times out.
  void quote_kernel_timeout(duration limit) { kernel_timeout_ = limit; }

  /// Makes a kernel's fault the job's failure.
  void relay_fault() const {
    const fault_record& record = setup_.shared->fault;
    const std::uint32_t code = __atomic_load_n(&record.code, __ATOMIC_ACQUIRE);  // pairs with `publish_fault`
    if (code == 0 || has_failed()) return;
    const fault_context world{control_.rank,
                              control_.size,
                              static_cast<int>(setup_.rings.size()),
                              seconds(kernel_timeout_.load()),
                              setup_.shared->words,
                              setup_.shared->peer_call};
    const auto cause = static_cast<status>(code);
    control_.fail(cause,
                  describe(record, world) + (cause == status::timeout ? name_departed() + name_late_copy() : ""));
  }

  /// Whether a kernel has raised a failure, or has seen one.
  [[nodiscard]] bool kernels_failed() const {
    return __atomic_load_n(&setup_.shared->fault.code, __ATOMIC_RELAXED) != 0 ||
           __atomic_load_n(&setup_.shared->failure_seen, __ATOMIC_RELAXED) != 0;
  }

  /// Whether everything in the kernels' rings is complete. If not, it starts a quiet, so that a later call will return
  /// true.
  bool is_quiet() {
    const quiet_goals goals = request_quiets(setup_.rings.size());
    for (std::size_t i = 0; i < setup_.rings.size(); ++i) {
      if (!reached(observe(rings_[i].progress->quieted), goals[i])) return false;
    }
    return true;
  }

  /// Starts a quiet of the host's ring. The result says whether all that is in the ring now has become complete.
  [[gnu::cold]] std::function<bool()> start_host_quiet() {
    const std::size_t index = setup_.rings.size();
    const std::uint64_t goal =
        rails_.with_reader(index, [&](channel& reader) { return reader.request_quiet(tail_of(index)); });
    wake();
    return [goal, progress = rings_[index].progress] { return reached(observe(progress->quieted), goal); };
  }

  /// Like `is_quiet`, but it takes no lock and starts nothing, so it may return false although all is complete.
  [[nodiscard]] bool is_known_quiet() const {
    return std::ranges::all_of(setup_.rings, [](const ring& each) {
      const std::uint64_t quieted = observe(each.progress->quieted);
      descriptor next;
      return observe(each.progress->consumed) == quieted && !each.read(quieted, next);
    });
  }

  /// A number that changes whenever any traffic advances.
  [[nodiscard, gnu::cold]] std::uint64_t progress_count() const {
    const rail_set::lock held = rails_.hold();
    std::uint64_t sum = 0;
    for (const auto& each : rails_.engines()) {
      for (const auto& queue : each->channels()) sum += queue->progress_count();
    }
    return sum;
  }

  /// Waits until everything in the kernels' rings is complete, or the world has failed. Returns what was still missing
  /// at `limit`, if anything.
  std::optional<std::string> quiet(duration limit) { return quiet_rings(setup_.rings.size(), limit); }

  /// Like `quiet`, for a rank that sends no more. It also waits for the host's channel.
  [[gnu::cold]] std::optional<std::string> drain(duration limit) {
    const steady_clock::time_point deadline = deadline_after(limit);
    for (std::uint32_t idle = 0; !host_.idle() && !has_failed(); idle = await_progress(idle) ? 0 : idle + 1) {
      if (steady_clock::now() > deadline) return name_awaited(setup_.rings.size());
    }
    return quiet_rings(rings_.size(), limit);
  }

  /// Like `quiet` with the usual time limit, but it fails the job if that passes. `advice` ends
  /// the message.
  void complete(const char* call, const char* advice = "") {
    const std::optional<std::string> missing = quiet(setup_.timeout);
    if (!missing) return;
    control_.fail(status::timeout, text("%s on rank %d: timed out after %g s (WARPWEFT_TIMEOUT) waiting for %s%s", call,
                                        control_.rank, seconds(setup_.timeout), missing->c_str(), advice) +
                                       name_late_copy());
  }

 private:
  using quiet_goals = std::array<std::uint64_t, max_channels + 1>;

  /// `quiet`, for the first `count` rings.
  std::optional<std::string> quiet_rings(std::size_t count, duration limit) {
    const quiet_goals goals = request_quiets(count);
    const steady_clock::time_point deadline = deadline_after(limit);
    std::uint32_t idle = 0;
    for (std::size_t i = 0; i < count; ++i) {
      while (!reached(observe(rings_[i].progress->quieted), goals[i]) && !has_failed()) {
        if (steady_clock::now() > deadline) return name_awaited(i);
        idle = await_progress(idle) ? 0 : idle + 1;
      }
    }
    return std::nullopt;
  }

  /// Null if the host cannot read where that ring ends.
  [[nodiscard]] const std::uint64_t* tail_of(std::size_t index) const {
    if (index == setup_.rings.size()) return &rings_[index].progress->consumed;
    return setup_.readable_states == nullptr ? nullptr : &setup_.readable_states[index].tail;
  }

  quiet_goals request_quiets(std::size_t count) {
    quiet_goals goals{};
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t* tail = tail_of(i);
      goals[i] = observe(rings_[i].progress->quieted);
      if (tail != nullptr && observe(*tail) == goals[i]) continue;
      goals[i] = rails_.with_reader(i, [&](channel& reader) { return reader.request_quiet(tail); });
    }
    return goals;
  }

  rail_set make_rails(fabric::rail_list opened) {
    rings_.push_back(host_ring_.view());
    strategy plan = strategy_for(opened[0]->traits(), static_cast<std::size_t>(control_.size), opened.size());
    if (setup_.skip_ordering) plan.order = ordering::by_network;
    setup_.log(log_level::info, "signals stay behind their data by %s; up to %zu bytes travel in frames",
               name_of(plan.order), plan.eager_bytes);
    return {control_, std::move(opened), plan, rings_, setup_.log};
  }

  /// A launcher may have given this rank cores of its own, so its allowance is not divided again.
  [[nodiscard]] long cores_per_rank() const {
    cpu_set_t allowed{};
    const long share = ::sysconf(_SC_NPROCESSORS_ONLN) / control_.local_size;
    return ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? std::min<long>(share, CPU_COUNT(&allowed)) : share;
  }

  void make_drivers() {
    const std::size_t rails = rails_.engines().size();
    const long quota = cores_in_quota(read_file("/sys/fs/cgroup/cpu.max")) / control_.local_size;
    policy_ = {setup_.spin, setup_.on_gpu, setup_.lanes_drive, std::min(cores_per_rank(), quota)};
    const std::size_t threads = std::cmp_greater(policy_.cores, rails_.active()) ? rails_.active() : 1;
    for (std::size_t index = 0; index < threads; ++index) {
      std::vector<engine*> own;
      for (std::size_t rail = index; rail < rails; rail += threads) own.push_back(rails_.engines()[rail].get());
      drivers_.push_back(std::make_unique<driver>(
          own, policy_, [this] { return spin(); }, [this, own, index] { return step(own, index == 0); }));
    }
  }

  /// The acquire pairs with the release in `tell_kernels`.
  [[nodiscard]] bool has_failed() const { return __atomic_load_n(&setup_.shared->failure, __ATOMIC_ACQUIRE) != 0; }

  /// Publishes the first failure. The release pairs with the acquire in `has_failed`; kernels poll the same word.
  void tell_kernels(status code) const {
    std::uint32_t none = 0;
    __atomic_compare_exchange_n(&setup_.shared->failure, &none, static_cast<std::uint32_t>(code), false,
                                __ATOMIC_RELEASE, __ATOMIC_RELAXED);
  }

  poll_result step(const std::vector<engine*>& own, bool first) {
    if (first) {
      relay_fault();
      if (has_failed()) {  // nothing that is still on its way may land once the application has moved on
        rails_.halt();
        return poll_result::finished;
      }
      if (setup_.watch) setup_.watch();
      if (const std::uint64_t latest = observe(setup_.shared->waits.latest); latest != latest_wait_)
        relay_waits(latest);
      if (++steps_ % 16 == 0) watchdog_.check();
      lanes_polling_.store(inline_progress_.was_polled(), std::memory_order_relaxed);
    } else if (has_failed()) {
      return poll_result::finished;
    }
    if (lanes_polling_.load(std::memory_order_relaxed)) return poll_result::lanes_polling;
    bool worked = false;
    for (engine* each : own) {
      const std::unique_lock lock(each->mutex, std::try_to_lock);
      worked = (lock && catch_out_of_memory(*each, [each] { return each->progress(); })) || worked;
    }
    if (worked && drivers_.size() > 1) wake();  // the other rails may have been handed pieces
    return worked ? poll_result::worked : poll_result::idle;
  }

  /// Starts a quiet for the traffic that came before each wait that kernels have reported. The deadlock detector
  /// ignores a wait until that traffic is complete.
  [[gnu::cold]] void relay_waits(std::uint64_t latest) {
    latest_wait_ = latest;
    for (const wait_report& each : setup_.shared->waits.places) {
      const std::optional<wait_report> report = read_report(each);
      if (!report) continue;
      rails_.with_reader(static_cast<std::size_t>(report->channel),
                         [&](channel& reader) { reader.request_quiet(&report->ring_end); });
    }
    wake();
    control_.check_waits();
  }

  void wake() const {
    for (const auto& each : drivers_) each->wake();
  }

  /// One iteration of a host thread's wait for the proxy. Returns whether it made progress itself.
  bool await_progress(std::uint32_t idle) {
    if (setup_.lanes_drive && inline_progress_.poll()) return true;
    if (!setup_.lanes_drive) wake();
    if (idle < 2000) {
      ::sched_yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return false;
  }

  [[gnu::cold]] std::string name_awaited(std::size_t index) const {
    const link* awaited = rails_.with_reader(index, [](channel& reader) { return reader.awaited_link(); });
    return (index == setup_.rings.size() ? "the message queues' traffic"
                                         : text("the operations of channel %zu", index)) +
           (awaited == nullptr ? "" : text(" to rank %d", awaited->peer));
  }

  /// The commonest cause of a time-out is a rank that returned early.
  [[nodiscard, gnu::cold]] std::string name_departed() const {
    std::vector<std::size_t> departed;
    for (int rank = 0; rank < control_.size; ++rank) {
      if (rank != control_.rank && control_.has_left(rank)) departed.push_back(static_cast<std::size_t>(rank));
    }
    if (departed.empty()) return {};
    return text("; %s already ended %s world",
                (name_ranks(departed) + (departed.size() == 1 ? " has" : " have")).c_str(),
                departed.size() == 1 ? "its" : "their");
  }

  [[nodiscard, gnu::cold]] std::string name_late_copy() const {
    const std::string late = watchdog_.describe_late_copy();
    return late.empty() ? late : "; " + late;
  }

  job_control& control_;
  service_setup setup_;
  std::atomic<duration> kernel_timeout_{setup_.timeout};
  handoff_ring host_ring_;
  std::vector<ring> rings_;  // the kernels', and then the host's
  rail_set rails_;
  inline_progress inline_progress_;
  host_channel host_;
  spin_policy policy_;
  std::atomic<bool> lanes_polling_{false};

  // Only the first driver's thread uses these.
  std::uint32_t steps_ = 0;
  std::uint64_t latest_wait_ = 0;
  watchdog watchdog_{control_, rails_, setup_.timeout, setup_.peer_timeout, setup_.log};

  std::vector<std::unique_ptr<driver>> drivers_;
  failover failover_{
      control_, rails_, setup_.timeout, setup_.peer_timeout, setup_.log, [this] { return has_failed(); }};
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

// Takes a failed rail out, and brings it back. Either is one round, which any rank can start:
//
// 1. Each rank stops its traffic, closes all its endpoints, and opens new ones.
// 2. It reports their addresses, any new keys, and the rails that it accuses, to every rank through the control plane.
// 3. Once it has every report, no old endpoint is left, so nothing that was sent to one can land. It moves its channels
//    to the usable rails, and `replay` finishes their work.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <warpweft/proxy/driver.hpp>
#include <warpweft/proxy/rail_monitor.hpp>
#include <warpweft/proxy/rail_report.hpp>
#include <warpweft/util/together.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// A rail's loss or return.
struct rail_event {
  std::string what;
  std::chrono::system_clock::time_point when;
};

struct rail_history {
  std::array<bool, max_rails> out{};
  std::array<std::uint64_t, max_rails> losses{};
  std::vector<rail_event> events;  // the first few thousand
};

class failover {
 public:
  /// It ends once `has_failed` returns true.
  failover(job_control& control, rail_set& rails, duration timeout, duration peer_timeout, const logger& log,
           std::function<bool()> has_failed)
      : control_(control),
        rails_(rails),
        timeout_(timeout),
        peer_timeout_(peer_timeout),
        log_(log),
        has_failed_(std::move(has_failed)),
        monitor_(control, rails, peer_timeout) {}
  failover(const failover&) = delete;
  failover& operator=(const failover&) = delete;
  ~failover() { stop(); }

  /// Does nothing if no rail could take over from another. Tests make it `restless`: see `rail_monitor::accuse_next`.
  /// Its thread first calls `select_device`, because a provider needs the GPU's context to register its memory again.
  [[gnu::cold]] void start(bool restless, const std::function<void()>& select_device) {
    restless_ = restless;
    if (restless && rails_.engines().size() > 1 && !rails_.plan().retains)
      throw_error(status::unsupported, "provider %s cannot fail over", rails_.traits().name.c_str());
    if (!rails_.plan().retains) return;
    thread_ = driver::start_thread("rails", [this, select_device] {
      select_device();
      run();
    });
  }

  [[gnu::cold]] void stop() {
    {
      const std::scoped_lock held(mutex_);
      stopping_ = true;
    }
    stopped_.notify_all();
    thread_.join();
  }

  [[nodiscard, gnu::cold]] rail_history history() const {
    const rail_set::lock held = rails_.hold();
    return history_;
  }

 private:
  static constexpr std::size_t most_events = 4096;

  /// Returns false if the thread must end.
  bool sleep(duration span) {
    std::unique_lock held(mutex_);
    if (!stopping_) stopped_.wait_for(held, span);
    return !stopping_ && !has_failed_() && !driver::all_stopped.load(std::memory_order_relaxed);
  }

  [[gnu::cold]] void run() {
    while (sleep(rail_monitor::interval)) {
      const rail_set::lock held = rails_.hold();
      if (rails_.engines()[0]->halted()) return;
      try {
        const bool wanted = control_.rail_round_number() != round_ || has_late_report() || monitor_.check() ||
                            (restless_ && monitor_.accuse_next());
        if (!wanted || run_rounds()) continue;
      } catch (const std::exception& failure) {
        control_.fail(status::system, text("rank %d cannot move to another rail: %s", control_.rank, failure.what()));
      }
      for (const auto& each : rails_.engines()) each->halt();  // their endpoints may have no peers
      return;
    }
  }

  /// Whether a rank that the last round went on without has reported since. Nobody has its addresses.
  [[nodiscard]] bool has_late_report() const {
    return missed_reports_ != 0 && control_.latest_rail_round().missing < missed_reports_;
  }

  /// Returns whether traffic can go on.
  bool run_rounds() {
    const steady_clock::time_point give_up = deadline_after(peer_timeout_);
    for (;;) {
      round_ = std::max(round_ + 1, control_.rail_round_number());
      control_.report_rails(round_, replace_endpoints());
      const std::optional<rail_round> round = await_reports();
      if (!round) return false;
      if (round->number != round_) continue;  // another rank has finished this round and started the next
      const std::vector<rail_choice> choices =
          choose_rails(round->reports, rails_.engines().size(), rails_.active(), rails_.changes_rails_alone());
      const auto stuck =
          std::find_if(choices.begin(), choices.end(), [](const auto& each) { return !each.has_carriers; });
      if (stuck == choices.end()) {
        missed_reports_ = round->missing;
        resume(round->reports, choices);
        return true;
      }
      if (steady_clock::now() > give_up) {
        control_.fail(status::peer_lost, text("no rail is left: %s (WARPWEFT_PEER_TIMEOUT is %g s)",
                                              describe(*stuck, 0).c_str(), seconds(peer_timeout_)));
      }
      if (!sleep(rail_monitor::interval)) return false;
    }
  }

  /// Returns this rank's report.
  std::string replace_endpoints() {
    for (const auto& each : rails_.engines()) each->rail().endpoint().close();
    std::string report;
    for (const auto& each : rails_.engines()) {
      fabric::endpoint& nic = each->rail().endpoint();
      rail_report said = monitor_.against(each->rail().rail);
      if (each->rail().disabled || !nic.reopen()) said.health = rail_health::missing;
      // Some ranks may not wait for the report of one that is leaving, so it must not sway the decision.
      if (each->rail().leaving) said = {};
      said.append_to(report, nic.is_open() ? nic.name() : std::vector<std::byte>(), key_table::keys_of(nic));
    }
    return report;
  }

  /// A rank that has said goodbye may still serve its peers, or may be gone, so it is awaited only briefly.
  std::optional<rail_round> await_reports() {
    const steady_clock::time_point deadline = deadline_after(timeout_);
    steady_clock::time_point without_leavers = steady_clock::time_point::max();
    do {
      rail_round latest = control_.latest_rail_round();
      if (latest.has_present_ranks)
        without_leavers = std::min(without_leavers, deadline_after(4 * rail_monitor::interval));
      const bool complete = latest.missing == 0 || (latest.has_present_ranks && steady_clock::now() > without_leavers);
      if (latest.number != round_ || complete) return latest;
      if (steady_clock::now() > deadline) {
        control_.fail(status::timeout, text("rank %d timed out after %g s (WARPWEFT_TIMEOUT) while the ranks moved to "
                                            "another rail",
                                            control_.rank, seconds(timeout_)));
      }
    } while (sleep(std::chrono::milliseconds(5)));
    return std::nullopt;
  }

  void resume(const std::vector<std::string>& reports, const std::vector<rail_choice>& choices) {
    const bool alone = rails_.changes_rails_alone();
    const rail_choice& own = choices[alone ? static_cast<std::size_t>(control_.rank) : 0];
    if (alone) announce_others(choices);
    for (std::size_t rank = 0; alone && rank < choices.size(); ++rank)
      rails_.set_rail_of(rank, choices[rank].carriers[0]);
    for (const auto& each : rails_.engines()) {
      if (!each->rail().endpoint().is_open()) continue;
      add_peers(each->rail(), reports, peer_endpoint::usual);
      if (alone) add_peers(each->rail(), reports, peer_endpoint::spare);
    }
    rails_.resume(own.carriers, reports);
    monitor_.endpoints_replaced(own);
    announce_own(own);
  }

  static void add_peers(const rail_context& rail, const std::vector<std::string>& reports, peer_endpoint which) {
    const std::scoped_lock held(fabric::setup_mutex());
    for (int rank = 0; rank < rail.ranks; ++rank) {
      const std::size_t usual = rail.rail_of(rank);
      const std::string_view address =
          rail_report()
              .read(reports[static_cast<std::size_t>(rank)], which == peer_endpoint::usual ? usual : 1 - usual)
              .address;
      // Aligned, and with a zero after an address that is text.
      alignas(8) std::array<std::byte, fabric::endpoint::longest_address + 8> copy{};
      address.copy(reinterpret_cast<char*>(copy.data()), fabric::endpoint::longest_address);
      try {
        rail.endpoint().add_peer(address.empty() ? nullptr : copy.data());
      } catch (const error&) {  // as it may on a NIC that has failed
        rail.endpoint().add_peer(nullptr);
      }
    }
  }

  [[nodiscard]] std::string describe(const rail_choice& chosen, std::size_t rail) const {
    const rail_choice::rail& lost = chosen.rails[rail];
    if (lost.health != rail_health::missing) return text("rank %d cannot reach rank %d through it", lost.from, lost.to);
    const std::string& why = rails_.engines()[rail]->rail().endpoint().reopen_refusal();
    return text("rank %d cannot open it", lost.from) +
           (lost.from != control_.rank || why.empty() ? "" : " (" + why + ")");
  }

  void record(const std::string& what) {
    if (history_.events.size() < most_events) history_.events.push_back({what, std::chrono::system_clock::now()});
  }

  void announce_own(const rail_choice& own) {
    for (std::size_t rail = 0; rail < rails_.engines().size(); ++rail) {
      const bool out = !own.rails[rail].usable;
      if (std::exchange(history_.out[rail], out) == out) continue;
      const std::string what = text("rail %zu (%s) is %s", rail,
                                    rails_.engines()[rail]->rail().endpoint().nic().c_str(), out ? "out" : "back");
      record(what);
      if (out) {
        ++history_.losses[rail];
        log_(log_level::warn, "%s: %s. The other rails carry its traffic until it is back", what.c_str(),
             describe(own, rail).c_str());
      } else {
        log_(log_level::info, "%s", what.c_str());
      }
    }
  }

  /// Warns of the ranks that are about to move to their standbys, unless this one is among them and says so itself.
  void announce_others(const std::vector<rail_choice>& choices) {
    std::vector<std::size_t> moved;
    for (int rank = 0; rank < control_.size; ++rank) {
      const auto index = static_cast<std::size_t>(rank);
      if (choices[index].carriers[0] <= rails_.engines()[0]->rail().rail_of(rank)) continue;
      if (rank == control_.rank) return;
      moved.push_back(index);
    }
    if (moved.empty()) return;
    const std::string what = text("the first rail of %s is out", name_ranks(moved).c_str());
    record(what);
    log_(log_level::warn, "%s: %s. The standby carries its traffic until it is back", what.c_str(),
         describe(choices[moved[0]], 0).c_str());
  }

  job_control& control_;
  rail_set& rails_;
  duration timeout_;
  duration peer_timeout_;
  logger log_;
  std::function<bool()> has_failed_;
  rail_monitor monitor_;
  bool restless_ = false;
  std::uint32_t round_ = 0;  // the last in which this rank has reported
  std::size_t missed_reports_ = 0;
  rail_history history_;  // under the engines' locks

  std::mutex mutex_;
  std::condition_variable stopped_;
  bool stopping_ = false;
  thread thread_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

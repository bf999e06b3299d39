// A rank's engines, one for each rail, and what must change on all of them at once.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/fabric/rails.hpp>
#include <warpweft/proxy/engine.hpp>
#include <warpweft/proxy/key_table.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// The regions of one range of memory, one for each rail. `rail_set::unregister` empties it.
using registration = std::vector<fabric::region>;

class rail_set {
 public:
  using lock = std::vector<std::unique_lock<polling_mutex>>;

  /// `rings` are the kernels', one for each channel.
  [[gnu::cold]] rail_set(job_control& control, fabric::rail_list opened, const strategy& plan,
                         std::span<const ring> rings, const logger& log)
      : traits_(opened[0]->traits()),
        rings_(rings.size()),
        active_(count_active(opened, control.size, rings.size())),
        windows_(std::make_unique<route_table>()),
        buffers_(opened.size() * engine::buffer_bytes(plan) + active_ * rings_ * channel::buffer_bytes(plan)),
        copies_([&control](status code, const std::string& reason) {
          control.fail(code, text("rank %d cannot copy between a window in device memory and the network: %s",
                                  control.rank, reason.c_str()));
        }) {
    if (opened.size() == 2 && opened[1]->is_standby()) rails_in_use_.resize(static_cast<std::size_t>(control.size));
    const rail_config world{&control, windows_.get(), &buffers_, &copies_, &rails_in_use_, plan, active_ * rings_, log};
    for (auto& each : opened) engines_.push_back(std::make_unique<engine>(std::move(each), engines_.size(), world));
    channels_.resize(world.channels);
    for (std::size_t rail = 0; rail < active_; ++rail) carriers_[rail] = engines_[rail].get();
    for (std::size_t index = 0; index < rings_; ++index) {
      std::vector<handoff_ring*> handoffs;
      for (std::size_t rail = 0; rail < active_; ++rail) {
        if (rail == index % active_) continue;
        handoffs.push_back(handoffs_.emplace_back(std::make_unique<handoff_ring>()).get());
        add_channel(rail, index, handoffs.back()->view(), {});
      }
      add_channel(index % active_, index, rings[index], std::move(handoffs));
    }
  }

  [[nodiscard]] const fabric::profile& traits() const { return traits_; }
  [[nodiscard]] const strategy& plan() const { return engines_[0]->rail().plan; }
  [[nodiscard]] const std::vector<std::unique_ptr<engine>>& engines() const { return engines_; }
  copier& copies() { return copies_; }
  /// How many rails carry traffic while all are healthy. They come first.
  [[nodiscard]] std::size_t active() const { return active_; }
  /// Whether there is one active rail and a standby, between which each rank chooses by itself.
  [[nodiscard]] bool changes_rails_alone() const { return !rails_in_use_.empty(); }
  /// Call it before `resume`, and only if `changes_rails_alone`.
  void set_rail_of(std::size_t rank, std::size_t rail) { rails_in_use_[rank] = static_cast<std::uint8_t>(rail); }
  /// Whether a failover gives memory new keys, so that routes need their `regions`.
  [[nodiscard]] bool renews_keys() const { return plan().retains && engines_[0]->rail().endpoint().binds_regions(); }
  [[nodiscard]] std::size_t channel_count() const { return channels_.size(); }

  /// The `channel::number` of the one that reads the kernels' ring `index`.
  [[nodiscard]] std::size_t reader_of(std::size_t index) const { return index % active_ * rings_ + index; }
  /// The engine that carries that reader. It can change until the engine is locked.
  [[nodiscard]] engine& home_of(std::size_t index) const {
    return *carriers_[index % active_].load(std::memory_order_relaxed);
  }

  /// Calls `use` with the reader of the kernels' ring `index`, and with its engine locked.
  template <class Use>
  auto with_reader(std::size_t index, const Use& use) const {
    for (;;) {
      engine& home = home_of(index);
      const std::scoped_lock held(home.mutex);
      if (channel* reader = home.find(reader_of(index))) return use(*reader);
    }
  }

  /// Every rank has replaced its endpoints. Gives the channels of each active rail to the engine that `carriers` names
  /// for it. The caller holds every lock.
  [[gnu::cold]] void resume(const std::array<std::size_t, max_rails>& carriers,
                            const std::vector<std::string>& reports) {
    if (renews_keys()) {
      keys_.learn(reports, engines_.size());
      for (window_route* each : *windows_) update_keys(each);
    }
    for (std::size_t rail = 0; rail < active_; ++rail) carriers_[rail] = engines_[carriers[rail]].get();
    for (const auto& each : channels_) each->move_to(carrier_of(*each).rail());
    for (const auto& each : engines_) each->restart();
    for (const auto& each : channels_) carrier_of(*each).carry(*each);
  }

  /// Locks every engine, so no traffic moves while the result lives.
  [[nodiscard, gnu::cold]] lock hold() const {
    lock held;
    for (const auto& each : engines_) held.emplace_back(each->mutex);
    return held;
  }

  /// On return nothing of the proxy's touches any window. The caller has told the kernels to stop waiting, since a copy
  /// that is running may be stuck behind one.
  [[gnu::cold]] void halt() {
    lock held = hold();
    for (const auto& each : engines_) each->halt();
    held.clear();
    copies_.cancel();
  }

  [[gnu::cold]] registration register_memory(const foreign_memory& memory) {
    const lock held = hold();
    if (engines_[0]->halted()) throw_error(status::aborted, "the world has failed");
    registration regions;
    last_serial_ = last_serial_ % UINT32_MAX + 1;
    for (const auto& each : engines_) regions.push_back(register_on(*each, memory, last_serial_));
    ++regions_;
    return regions;
  }

  [[gnu::cold]] void unregister(registration& regions) {
    const lock held = hold();
    if (!regions.empty()) --regions_;
    regions.clear();
  }

  /// How many more memory regions the provider can register.
  [[nodiscard]] std::size_t spare_regions() const {
    const lock held = hold();
    return traits_.max_regions > regions_ ? traits_.max_regions - regions_ : 0;
  }

  /// Has each rail flush its writes into device memory by reading from `device_memory`, which stays registered.
  void flush_by_reading(const registration& device_memory) const {
    const lock held = hold();
    for (const auto& each : engines_) each->rail().flush_by_reading(device_memory[each->rail().rail]);
  }

  /// Null removes the window.
  void set_route(std::uint32_t window, window_route* route) {
    const lock held = hold();
    update_keys(route);
    (*windows_)[window] = route;
    for (const auto& each : channels_) each->data_path().forget_recent_puts();
  }

  /// Visits each channel's links on its home rail. Their statistics include the pieces that other rails carried.
  template <class Visit>
  void for_each_link(const Visit& visit) const {
    const lock held = hold();
    for (std::size_t index = 0; index < rings_; ++index) {
      for (const auto& each : channels_[reader_of(index)]->links().all()) visit(*each);
    }
  }

  [[nodiscard, gnu::cold]] counters count() const {
    const lock held = hold();
    counters total;
    for (const auto& each : engines_) total += each->rail().count;
    return total;
  }

 private:
  /// In a huge job with many channels, a write's CQ data has no room to name every rail's. The others then stand by.
  static std::size_t count_active(const fabric::rail_list& opened, int ranks, std::size_t rings) {
    const auto wanted =
        std::count_if(opened.begin(), opened.end(), [](const auto& each) { return !each->is_standby(); });
    return std::min(static_cast<std::size_t>(wanted),
                    wire::arrival::room_for_channels(static_cast<std::size_t>(ranks)) / rings);
  }

  /// A rail that carries nothing may be on a NIC that has failed. If it refuses, it is given up, and the job goes on.
  static fabric::region register_on(engine& each, const foreign_memory& memory, std::uint32_t serial) {
    rail_context& rail = each.rail();
    try {
      if (!rail.disabled) return rail.endpoint().register_memory(memory, serial);
    } catch (const error& refusal) {
      if (!each.channels().empty()) throw;
      rail.disabled = true;
      rail.log(log_level::warn, "rail %zu (%s) can no longer stand in for another: %s", rail.rail,
               rail.endpoint().nic().c_str(), refusal.what());
    }
    return {};
  }

  void update_keys(window_route* route) const {
    if (route == nullptr) return;
    for (const auto& each : engines_) keys_.update(*route, each->rail().rail, each->rail().endpoint());
  }

  void add_channel(std::size_t rail, std::size_t index, const ring& source, std::vector<handoff_ring*> handoffs) {
    const std::size_t number = rail * rings_ + index;
    channels_[number] = std::make_unique<channel>(engines_[rail]->rail(), number, source, std::move(handoffs));
    engines_[rail]->carry(*channels_[number]);
  }

  [[nodiscard]] engine& carrier_of(const channel& queue) const { return *carriers_[queue.number() / rings_]; }

  fabric::profile traits_;
  std::size_t rings_;
  std::size_t active_;
  std::unique_ptr<route_table> windows_;
  buffer_arena buffers_;
  std::vector<std::uint8_t> rails_in_use_;
  copier copies_;  // after the frames that it fills
  std::vector<std::unique_ptr<handoff_ring>> handoffs_;
  std::vector<std::unique_ptr<channel>> channels_;          // by number
  std::vector<std::unique_ptr<engine>> engines_;            // after what their providers may still use
  std::array<std::atomic<engine*>, max_rails> carriers_{};  // by active rail; the engines' locks order the changes
  key_table keys_;
  std::uint32_t last_serial_ = 0;
  std::size_t regions_ = 1;  // in use on each rail; the first holds the rail's own buffers
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

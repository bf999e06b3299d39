// The calls in which ranks make and release windows together. They fail on every member or on none.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/host/memory/reclaimer.hpp>
#include <warpweft/host/memory/window_signature.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Different groups may call at the same time, from different threads.
class window_store {
 public:
  window_store(window_registry& windows, reclaimer& destroyed, job& control, const logger& log)
      : windows_(windows),
        builder_(windows.builder),
        mutex_(windows.mutex),
        reclaimer_(destroyed),
        control_(control),
        log_(log) {}

  /// While the result lives, another call of that group on this rank fails the world.
  [[nodiscard, gnu::cold]] std::shared_ptr<void> lock_group(const host_collective& group) {
    const std::scoped_lock lock(mutex_);
    group_windows& theirs = windows_.groups[group.id()];
    if (std::exchange(theirs.in_call, true)) {
      control_.fail(status::invalid_argument,
                    text("%s on rank %d began while another thread was in such a call, so other ranks could pair them "
                         "wrongly; make them in one order, or give each window a window_options.key",
                         group.call(), control_.rank()));
      return nullptr;
    }
    theirs.members = group.members();
    theirs.is_keyed = group.is_keyed();
    return {&theirs, [this, id = group.id(), is_keyed = group.is_keyed()](group_windows* held) {
              if (is_keyed) control_.forget_group(id);
              const std::scoped_lock again(mutex_);
              held->in_call = false;
              windows_.forget_if_unused(id);
            }};
  }

  /// (all)
  [[gnu::cold]] window_record& create(const host_collective& group, const window_request& request) {
    const window_signature mine = signature_of(group, request);
    const std::vector<window_signature> signatures = group.gather(mine);
    check_same_window(group, signatures);
    const auto holds_for_all = [&](auto test) { return std::ranges::all_of(signatures, test); };
    const bool all_do_atomics = holds_for_all([](const window_signature& each) { return each.reaches_all != 0; });
    if (holds_for_all([&](const window_signature& each) { return each.kept_hash == mine.kept_hash; }))
      await_freeing(group, request);

    auto made = std::make_unique<window_record>();
    window_record& window = *made;
    window.request = request;
    try {
      group.together([&] {
        const std::scoped_lock lock(mutex_);
        if (!request.options.key) sites_.check(group, signatures, mine);
        builder_.prepare(window, group, all_do_atomics);
      });
      const std::vector<std::byte> offers = group.exchange(builder_.offer(window));
      const bool holds_users_data = !request.for_team && request.origin != window_origin::signals;
      bool does_atomics = false;
      reach_report found{};
      group.together([&] {
        const std::scoped_lock lock(mutex_);
        window.name = {group.id(), std::ranges::max(signatures, {}, &window_signature::made).made};
        windows_.groups[group.id()].has_attached |= request.origin == window_origin::attached;
        does_atomics = builder_.connect(window, group, offers, find_place(request, signatures));
        if (holds_users_data) found = builder_.policy().report(window);
      });
      if (request.options.atomics) choose_atomic_agent(group, window, does_atomics);
      if (holds_users_data && reach_policy::agree(window, group.gather(found))) {
        group.together([&] {
          const std::scoped_lock lock(mutex_);
          builder_.policy().start_copier();
        });
      }
      if (request.origin == window_origin::signals) find_proxied_senders(group, window, does_atomics);
    } catch (...) {
      std::unique_lock lock(mutex_);
      builder_.disconnect(window);
      lock.unlock();
      builder_.await_copies();  // a peer that has finished this call may have put into the window
      lock.lock();
      builder_.free_memory(window);
      throw;
    }
    log_(log_level::info, "%s: window %u has %zu bytes in %s memory%s%s", group.call(), window.number, window.bytes(),
         to_string(window.where), window.route.how.copied() && window.uses_network ? ", copied for the network" : "",
         window.handle.atomics == atomic_agent::proxy ? ", with atomics by the proxy" : "");
    const std::scoped_lock lock(mutex_);
    group_windows& theirs = windows_.groups[group.id()];
    theirs.made = window.name.serial + 1;
    theirs.kept_hash += window_registry::hash_of(window.name.serial);
    theirs.live[window.name.serial] = std::move(made);
    builder_.reveal(window);
    return window;
  }

  /// (all) This rank's kernels and operations have ended. `window` is null if the owner was not one of this world's.
  [[gnu::cold]] void release(const host_collective& group, window_record* window) {
    constexpr std::uint64_t invalid = UINT64_MAX;
    const std::vector<std::uint64_t> serials =
        group.gather(window != nullptr && window->name.group == group.id() ? window->name.serial : invalid);
    if (const auto bad = std::ranges::find(serials, invalid); bad != serials.end()) {
      throw_error(status::invalid_argument, "%s: rank %d passed an owner that is empty, or belongs to another world",
                  group.call(), group.world_rank(static_cast<std::size_t>(bad - serials.begin())));
    }
    for (std::size_t i = 1; i < serials.size(); ++i) {
      if (serials[i] == serials[0]) continue;
      throw_error(status::mismatch,
                  "%s: rank %d passed allocation %" PRIu64 " and rank %d allocation %" PRIu64
                  "; release in the same order on every rank",
                  group.call(), group.world_rank(0), serials[0], group.world_rank(i), serials[i]);
    }
    std::unique_lock lock(mutex_);
    builder_.disconnect(*window);
    lock.unlock();
    builder_.await_copies();
    platform::close_imports();  // the caller may free attached memory next
    group.barrier();            // peers unmap the memory before its owner frees it
    lock.lock();
    windows_.groups[group.id()].kept_hash -= window_registry::hash_of(window->name.serial);
    windows_.erase(*window);
  }

 private:
  window_signature signature_of(const host_collective& group, const window_request& request) {
    request.host_only ? reclaimer_.collect_host_only() : reclaimer_.collect(true);
    const std::scoped_lock lock(mutex_);
    return {.element_bytes = request.element_bytes,
            .made = windows_.groups[group.id()].made,
            .kept_hash = windows_.groups[group.id()].kept_hash,
            .places_taken = builder_.places_taken(),
            .type = decltype(window_signature::type)(request.type.letters),
            .site = decltype(window_signature::site)(request.site.name()),
            .kind = request.kind,
            .atomics = request.options.atomics,
            .reaches_all = builder_.peers().reaches_all(group, peer_access::device_atomics)};
  }

  /// Called when all members keep the same windows, so the `free` messages are on their way. It waits for them,
  /// because the new window may need the memory.
  void await_freeing(const host_collective& group, const window_request& request) {
    const steady_clock::time_point deadline = deadline_after(std::chrono::seconds(10));
    const auto any_left = [&] {
      const std::scoped_lock lock(mutex_);
      return windows_.groups[group.id()].unfreed != 0;
    };
    while (any_left() && !control_.first_failure() && steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      request.host_only ? reclaimer_.collect_host_only() : reclaimer_.collect(false);
    }
  }

  /// The directory's first place that is free on every rank. A window with a key gets none, since another could be
  /// taking it at the same time.
  static std::optional<std::uint32_t> find_place(const window_request& request,
                                                 const std::vector<window_signature>& signatures) {
    if (request.for_team || request.origin == window_origin::signals || request.options.key) return std::nullopt;
    for (std::uint32_t word = 0; word < place_set{}.size(); ++word) {
      std::uint64_t taken = 0;
      for (const window_signature& each : signatures) taken |= each.places_taken[word];
      if (taken != UINT64_MAX) return (64 * word) + static_cast<std::uint32_t>(std::countr_one(taken));
    }
    return std::nullopt;
  }

  /// (all) Finds out whether any rank signals through the proxy. Only a sender knows whether it has mapped the cells.
  void find_proxied_senders(const host_collective& group, const window_record& window, bool maps_all) const {
    const std::vector<std::uint8_t> all = group.gather(static_cast<std::uint8_t>(maps_all));
    if (std::ranges::find(all, 0) != all.end()) builder_.expect_proxied_signals(window);
  }

  /// (all) Chooses whether kernels or proxies apply the window's atomics. A mixture would not be atomic.
  void choose_atomic_agent(const host_collective& group, window_record& window, bool does_atomics) const {
    using abilities = std::array<bool, 2>;
    const std::vector<abilities> all =
        group.gather(abilities{does_atomics, window.route.how.on_host() || window.bytes() == 0});
    const auto lacking = [&](std::size_t which) {
      return static_cast<std::size_t>(std::ranges::find_if(all, [which](abilities has) { return !has[which]; }) -
                                      all.begin());
    };
    window.handle.atomics = lacking(0) == all.size() ? atomic_agent::kernel : atomic_agent::proxy;
    if (window.handle.atomics == atomic_agent::kernel) return;
    if (lacking(1) != all.size()) {
      throw_error(
          status::unsupported,
          "%s: rank %d's kernels cannot do atomics on every part, so the proxies must, but rank %d's part is in "
          "device memory%s; use placement::automatic or placement::host",
          group.call(), group.world_rank(lacking(0)), group.world_rank(lacking(1)), first_refusal(group).c_str());
    }
    builder_.expect_network();
  }

  /// As `peer_access::refusal`, for the first member that has one.
  [[nodiscard]] std::string first_refusal(const host_collective& group) const {
    const std::scoped_lock lock(mutex_);
    std::string found;
    for (std::size_t i = 0; i < group.size() && found.empty(); ++i)
      found = builder_.peers().refusal(group.world_rank(i));
    return found;
  }

  window_registry& windows_;
  window_builder& builder_;
  std::mutex& mutex_;
  reclaimer& reclaimer_;
  job& control_;
  logger log_;
  site_history sites_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// This rank's local steps in making and freeing a window: find memory for it, describe that to the peers, and connect
// it to theirs.
#pragma once

#include <algorithm>
#include <bitset>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <memory>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include <warpweft/host/memory/kernel_memory.hpp>
#include <warpweft/host/memory/mappers.hpp>
#include <warpweft/host/memory/memory_pools.hpp>
#include <warpweft/host/memory/peer_access.hpp>
#include <warpweft/host/memory/reach_policy.hpp>
#include <warpweft/host/memory/window_record.hpp>
#include <warpweft/host/runtime/host_collective.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// What a rank tells its peers about its part. One `rma_target` for each rail follows it.
struct window_offer {
  platform::segment_handle memory;
  std::uint64_t offset;
  std::uint64_t count;
  process_id process;
  proxy::remote_part part;
  std::uint8_t address_bits;  // the lowest byte of the part's address, or 0 if it is empty
  std::uint8_t unused;
  std::uint32_t region;
};

static_assert(sizeof(window_offer) == 184);

/// One thread at a time.
class window_builder {
 public:
  [[gnu::cold]] window_builder(const control_plane& control, const platform::device& on, proxy::rail_set& nics,
                               kernel_memory& kernels, std::size_t staging_total, bool skip_flush, const logger& log)
      : control_(control),
        rank_(control.rank()),
        ranks_(static_cast<std::size_t>(control.size())),
        tag_(static_cast<std::uint32_t>(random_word() % (UINT32_MAX >> window_bits)) + 1),
        device_(on),
        nics_(nics),
        kernels_(kernels),
        pools_(on, nics, staging_total, skip_flush, log),
        policy_(on, nics, pools_.nics_reach_device()),
        tables_(on, pools_.unshared(), ranks_),
        peer_access_(on, log),
        staging_(pools_.at(placement::host).allocate(staging_total)) {
    route_to(staging_route_, *staging_.home->memory, staging_.offset, staging_total, staging_.home->regions);
    nics_.set_route(staging_window, &staging_route_);
    numbers_[staging_window] = numbers_[host_window] = true;
  }

  /// (all)
  void probe_peer_access(control_plane& control, bool direct) {
    peer_access_.probe(control, direct, *pools_.at(placement::host).first().memory,
                       *pools_.at(placement::device).first().memory);
  }

  [[nodiscard]] const platform::device& device() const { return device_; }
  [[nodiscard]] const peer_access& peers() const { return peer_access_; }
  reach_policy& policy() { return policy_; }
  [[nodiscard]] const mappers& mapping_processes() const { return mappers_; }
  [[nodiscard]] const place_set& places_taken() const { return kernels_.places_taken(); }
  [[nodiscard]] std::byte* staging() const { return staging_.device_data(); }
  [[nodiscard]] std::uint32_t tag() const { return tag_; }

  [[gnu::cold]] void prepare(window_record& window, const host_collective& group, bool all_do_atomics) {
    const window_request& wanted = window.request;
    if (wanted.count > max_window_bytes / wanted.element_bytes) {
      throw_error(status::out_of_resources,
                  "%zu elements of %zu bytes exceed the limit of %" PRIu64 " bytes for a window", wanted.count,
                  wanted.element_bytes, max_window_bytes);
    }
    if (wanted.options.placement > placement::host) throw_error(status::invalid_argument, "the placement is not valid");
    if (!wanted.host_only) free_surplus();
    window.number = take_number(wanted.for_team);
    window.table = tables_.take();
    window.route.use = wanted.options.atomics ? proxy::window_use::data_and_atomics : proxy::window_use::data;
    if (wanted.for_team) window.route.awaited_by = proxy::full_quiet;
    if (wanted.origin == window_origin::attached) return attach(window);

    const bool signals = wanted.origin == window_origin::signals;
    window.where = signals ? placement::device
                           : pools_.choose(wanted.options, peer_access_.reaches_all(group, peer_access::device_memory),
                                           all_do_atomics);
    const std::size_t flag_bytes = signals ? sizeof(std::uint64_t) : 0;  // for `signal_handle::uses_proxy`
    window.part = pools_.at(window.where)
                      .allocate(window.bytes() + flag_bytes, wanted.host_only ? block_use::host_only : block_use::any);
    window.memory = window.part.home->memory;
    window.offset = window.part.offset;
    if (signals) {
      window.route.use = proxy::window_use::signals;
      window.proxied = pools_.at(placement::host).allocate(window.bytes());
      window.cursors = pools_.unshared().allocate(window.bytes() + sizeof(std::uint64_t));
    }
    const block& routed = signals ? window.proxied : window.part;
    route_to(window.route, *routed.home->memory, routed.offset, window.bytes(), routed.home->regions);
  }

  [[nodiscard, gnu::cold]] std::vector<std::byte> offer(const window_record& window) const {
    window_offer mine{window.memory->handle(), window.offset, window.request.count, process_, {}, 0, 0,
                      window.route.region};
    const auto address = reinterpret_cast<std::uintptr_t>(window.memory->device_data() + window.offset);
    if (mine.count != 0) mine.address_bits = static_cast<std::uint8_t>(address);
    mine.part.window = window.number & (max_windows - 1);
    mine.part.reach_bits = window.route.how.bits() & ((1U << proxy::reach::width) - 1);
    std::vector<std::byte> bytes(offer_bytes());
    std::memcpy(wire::write(bytes.data(), mine), window.route.own.data(), offer_bytes() - sizeof mine);
    return bytes;
  }

  /// Maps or routes every member's part, and returns whether this rank's kernels can do atomics on all of them. `place`
  /// is free in every rank's directory.
  [[gnu::cold]] bool connect(window_record& window, const host_collective& group, std::span<const std::byte> offers,
                             std::optional<std::uint32_t> place) {
    const std::size_t rails = nics_.engines().size();
    std::vector<peer_entry> entries(ranks_);
    window.route.size_for(ranks_, rails);
    window.route.regions.resize(nics_.renews_keys() ? ranks_ : 0);
    bool atomics = true;
    std::uint8_t address_bits = 0;
    for (std::size_t member = 0; member < group.size(); ++member) {
      const int peer = group.world_rank(member);
      const auto index = static_cast<std::size_t>(peer);
      const std::byte* bytes = &offers[member * offer_bytes()];
      const auto theirs = wire::read<window_offer>(bytes);
      window.route.parts[index] = theirs.part;
      if (nics_.renews_keys()) window.route.regions[index] = theirs.region;
      address_bits |= theirs.address_bits;
      for (std::size_t rail = 0; rail < rails; ++rail) {
        window.route.targets[rail * ranks_ + index] =
            wire::read<proxy::rma_target>(bytes + sizeof theirs + rail * sizeof(proxy::rma_target));
      }
      const platform::segment* mapped = map(window, peer, theirs);
      if (peer != rank_ && control_.host_of(peer) == control_.host_of(rank_)) mappers_.add_peer(peer, theirs.process);
      if (peer != rank_ && peer_access_.near(peer)) record_mapper(window, peer, theirs.process);
      entries[index] = {
          mapped == nullptr ? nullptr : mapped->device_data() + theirs.offset,
          theirs.count * window.request.element_bytes | (peer_access_.near(peer) ? peer_entry::near_bit : 0)};
      atomics = atomics && (theirs.count == 0 || (mapped != nullptr && mapped->atomics()));
      if (mapped == nullptr && theirs.count != 0) {
        expect_network();
        window.uses_network = true;
        if (peer_access_.near(peer)) window.mapped_by_all = false;
      }
    }
    window.table->fill(entries);
    publish(window);
    window.handle.address_bits = address_bits;
    nics_.set_route(window.number, &window.route);
    if (place) {
      window.listed_table = tables_.take();
      window.listed_table->fill(std::move(entries));
      const window_handle& made = window.handle;
      kernels_.list(*place, {reinterpret_cast<std::uintptr_t>(made.data), window.bytes(),
                             reinterpret_cast<std::uintptr_t>(window.listed_table->for_device()), made.id, 0,
                             window.listed_table->current(), directory_entry::number_for(*place, window.name.serial),
                             address_bits});
      window.directory_place = place;
    }
    return atomics;
  }

  /// Lets `locate` find the window, once every rank has connected it.
  void reveal(const window_record& window) const {
    if (window.directory_place) kernels_.set_findable(*window.directory_place, reach_policy::findable(window));
  }

  /// Hides the window from `locate`. Kernels that start after this reach it only through a view, or because a peer's
  /// running kernel named it.
  void hide(const window_record& window) const {
    if (window.directory_place) kernels_.set_findable(*window.directory_place, 0);
  }

  /// Tells this rank's kernels to read a signal array's proxied cells.
  void expect_proxied_signals(const window_record& window) const {
    const std::uint64_t yes = 1;
    platform::upload(device_, reinterpret_cast<std::byte*>(window.signals.uses_proxy()), &yes, sizeof yes);
  }

  /// Tells waiting CPU lanes that polling the network is worth a system call.
  void expect_network() const { __atomic_store_n(&kernels_.shared().networked, 1U, __ATOMIC_RELAXED); }

  /// Waits for the copies that began before a window was closed or disconnected. A kernel may be in their way, so the
  /// caller holds no lock.
  void await_copies() const { nics_.copies().drain(); }

  /// From now on nothing that comes by the network lands in this rank's part, or reads it, and this rank's views are
  /// stale. Copies that have begun run on.
  [[gnu::cold]] void close_own_part(window_record& window) const {
    {
      const proxy::rail_set::lock held = nics_.hold();
      window.route.bytes = 0;
    }
    nics_.unregister(window.regions);
    expire_part(window, rank_);
    if (window.table != nullptr) window.table->expire();  // a `release` that failed half-way has returned the table
    window.has_finished[static_cast<std::size_t>(rank_)] = 1;
  }

  /// Views no longer lead to that rank's part.
  static void expire_part(window_record& window, int peer) {
    for (peer_table* table : {window.table, window.listed_table}) {
      if (table != nullptr) table->expire(peer);
    }
  }

  /// Records that the peer will not touch this rank's attached memory again.
  void record_finished(window_record& window, int peer) {
    window.has_finished[static_cast<std::size_t>(peer)] = 1;
    if (std::erase(window.mapped_by, peer) != 0) mappers_.remove_window(peer);
  }

  /// Ends this rank's access to the window. An operation on a view that outlived it is refused.
  [[gnu::cold]] void disconnect(window_record& window) {
    if (window.number != 0) nics_.set_route(window.number, nullptr);
    nics_.unregister(window.regions);
    if (window.directory_place) kernels_.unlist(*std::exchange(window.directory_place, std::nullopt));
    tables_.give_back(window.table);
    tables_.give_back(window.listed_table);
    window.route = {};
    auto mappings = std::exchange(window.mappings, {});
    if (window.request.host_only) {
      kept_mappings_.insert(mappings.begin(), mappings.end());
    } else {
      retire(std::move(mappings));
    }
    peer_access_.forget_unmapped();
  }

  /// Frees its memory and its number, once no peer can touch it.
  [[gnu::cold]] void free_memory(window_record& window) {
    for (const int peer : std::exchange(window.mapped_by, {})) mappers_.remove_window(peer);
    if (!window.request.host_only) platform::retire(device_, std::move(window.memory));
    heap::give_back(window.part);
    heap::give_back(window.proxied);
    heap::give_back(window.cursors);
    if (window.number == 0) return;
    numbers_[std::exchange(window.number, 0)] = false;
    if (!window.request.for_team) --users_windows_;
  }

 private:
  [[nodiscard]] std::size_t offer_bytes() const {
    return sizeof(window_offer) + nics_.engines().size() * sizeof(proxy::rma_target);
  }

  /// Those that queues have borrowed and returned go too.
  void retire(std::vector<std::shared_ptr<platform::segment>> mappings) {
    std::ranges::move(peer_access_.take_back(), std::back_inserter(mappings));
    if (!mappings.empty()) platform::retire(device_, std::make_shared<decltype(mappings)>(std::move(mappings)));
  }

  /// Gives up what was kept for `host_only` windows. Those that still exist have shares of their mappings.
  void free_surplus() {
    pools_.free_surplus();
    std::vector<std::shared_ptr<platform::segment>> kept(kept_mappings_.begin(), kept_mappings_.end());
    kept_mappings_.clear();
    retire(std::move(kept));
  }

  /// Numbers are reused as late as possible, so that a late frame for a freed window is refused instead of landing in a
  /// new one.
  std::uint32_t take_number(bool for_team) {
    if (numbers_.all() || (!for_team && users_windows_ == max_users_windows)) {
      throw_error(status::out_of_resources, "it needs another window, and the limit is %u; release one",
                  max_users_windows);
    }
    if (!for_team) ++users_windows_;
    while (numbers_[next_number_]) next_number_ = (next_number_ + 1) % max_windows;
    numbers_[next_number_] = true;
    return next_number_;
  }

  static void route_to(proxy::window_route& route, const platform::segment& memory, std::size_t offset,
                       std::size_t bytes, const proxy::registration& regions) {
    route.how = reach_policy::reach_of(memory, regions);
    route.data = (route.how.on_host() ? memory.host() : memory.device_data()) + offset;
    route.bytes = bytes;
    for (std::size_t rail = 0; rail < regions.size(); ++rail) {
      route.region = std::max(route.region, regions[rail].serial());  // a disabled rail's is 0
      route.descriptors[rail] = regions[rail].descriptor();
      route.own[rail] = {regions[rail].address() + offset, regions[rail].key()};
    }
  }

  void attach(window_record& window) {
    const window_request& wanted = window.request;
    if (wanted.data == nullptr && wanted.count != 0) {
      throw_error(status::invalid_argument, "the pointer to %zu elements is null", wanted.count);
    }
    if (reinterpret_cast<std::uintptr_t>(wanted.data) % wanted.alignment != 0) {
      throw_error(status::invalid_argument, "the pointer %p is not aligned to %zu bytes", wanted.data,
                  wanted.alignment);
    }
    window.has_finished.resize(ranks_);
    window.memory = platform::borrow(device_, wanted.data, window.bytes());
    if (ranks_ > 1) reach_policy::require_coherent(*window.memory);
    window.where = window.memory->kind() == platform::memory_kind::device ? placement::device : placement::host;
    if (const placement asked = wanted.options.placement; asked != placement::automatic && asked != window.where) {
      if (!device_.memory_is_host() && wanted.count != 0) {
        throw_error(status::invalid_argument, "placement::%s was asked for, but %p is %s memory", to_string(asked),
                    wanted.data, to_string(window.where));
      }
      window.where = asked;
    }
    if (policy_.should_register(*window.memory)) window.regions = nics_.register_memory(window.memory->for_nic());
    route_to(window.route, *window.memory, 0, window.bytes(), window.regions);
  }

  /// Null if the part is reached through the proxy. Throws if it can be reached neither way.
  const platform::segment* map(window_record& window, int peer, const window_offer& theirs) {
    if (peer == rank_) return window.memory.get();
    const bool signals = window.request.origin == window_origin::signals;
    const bool worth_trying =
        signals ? peer_access_.reaches(peer, peer_access::device_atomics) : peer_access_.near(peer);
    if (std::shared_ptr<platform::segment> mapped = worth_trying ? peer_access_.map(peer, theirs.memory) : nullptr) {
      return window.mappings.emplace_back(std::move(mapped)).get();
    }
    if (theirs.count == 0 || reach_policy::network_serves(window, theirs.part.how())) return nullptr;
    throw_error(status::unsupported,
                "rank %d's part is in device memory that rank %d cannot map%s, and that provider %s cannot reach (no "
                "FI_HMEM); set WARPWEFT_DIRECT=0, or use a provider with GPUDirect RDMA",
                peer, rank_, peer_access_.refusal(peer).c_str(), nics_.traits().name.c_str());
  }

  void record_mapper(window_record& window, int peer, const process_id& process) {
    const bool exported = window.memory->facts().handle.method != platform::export_method::none;
    if (window.request.origin != window_origin::attached || window.bytes() == 0 || (!exported && process != process_))
      return;
    window.mapped_by.push_back(peer);
    mappers_.add_window(peer);
  }

  void publish(window_record& window) const {
    const peer_entry* table = window.table->for_device();
    window.handle = {.data = window.memory->device_data() + window.offset,
                     .count = window.request.count,
                     .peers = table,
                     .host_peers = window.table->for_host(),
                     .id = tag_ << window_bits | window.number,
                     .ranks = static_cast<int>(ranks_),
                     .made = window.table->current()};
    if (window.request.origin != window_origin::signals) return;
    window.signals = {.mapped = reinterpret_cast<std::uint64_t*>(window.handle.data),
                      .proxied = reinterpret_cast<const std::uint64_t*>(window.proxied.device_data()),
                      .cursors = reinterpret_cast<std::uint64_t*>(window.cursors.device_data()),
                      .peers = table,
                      .count = window.handle.count,
                      .id = window.handle.id,
                      .made = window.handle.made};
  }

  const control_plane& control_;
  int rank_;
  std::size_t ranks_;
  std::uint32_t tag_;
  const platform::device& device_;
  proxy::rail_set& nics_;
  kernel_memory& kernels_;
  memory_pools pools_;
  reach_policy policy_;
  peer_tables tables_;
  peer_access peer_access_;
  std::set<std::shared_ptr<platform::segment>> kept_mappings_;  // see `window_request::host_only`
  process_id process_ = process_id::mine();
  mappers mappers_;
  block staging_;
  proxy::window_route staging_route_;
  std::bitset<max_windows> numbers_;
  std::uint32_t next_number_ = 1;
  std::uint32_t users_windows_ = 0;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

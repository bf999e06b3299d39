// Makes a `moe`: the ranks compare their options, find their hosts, and allocate.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/host/team.hpp>
#include <warpweft/moe/outbox_loan.hpp>
#include <warpweft/moe/plan.hpp>
#include <warpweft/moe/stream_order.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// What views point to. It lasts as long as the window, whose peer table is what reveals a stale view.
struct own_memory {
  private_memory tables;
  std::shared_ptr<stream_order> order;
  std::shared_ptr<const outbox_loan> outboxes;
};

struct moe_parts {
  std::shared_ptr<world_core> core;
  window<std::byte> outboxes;
  window<std::byte> results;
  signal_array counters;
  handle view{};
};

/// Who is where.
struct team_map {
  std::vector<int> ranks;  // by place
  std::vector<source> sources;
  std::vector<host_range> hosts;

  /// Ranks with the same label share a host.
  explicit team_map(const std::vector<int>& labels) : ranks(labels.size()), sources(labels.size()) {
    const auto label_of = [&](int rank) { return labels[static_cast<std::size_t>(rank)]; };
    std::iota(ranks.begin(), ranks.end(), 0);
    std::ranges::sort(ranks, {}, [&](int rank) { return std::pair(label_of(rank), rank); });
    for (std::uint32_t place = 0; place < ranks.size(); ++place) {
      if (place == 0 || label_of(ranks[place]) != label_of(ranks[place - 1])) hosts.push_back({place, 0});
      ++hosts.back().size;
      sources[static_cast<std::size_t>(ranks[place])] = {nullptr, place, static_cast<std::uint32_t>(hosts.size() - 1)};
    }
  }
};

/// The steps of one rank. Every member of the team takes each of them, and each throws on all or on none.
class builder {
 public:
  builder(team_parts& team, const moe_options& chosen, std::size_t element_bytes)
      : team_(team),
        core_(*team.core),
        all_(core_, team.group, "moe"),
        chosen_(chosen),
        element_bytes_(element_bytes) {}

  [[gnu::cold]] std::unique_ptr<moe_parts> build(const char* type) {
    compare_options(type);
    std::vector<int> labels = gather(lowest_mapped_rank());
    if (auto made = allocate(team_map(labels), placement::automatic)) return made;
    warn("some GPUs of a host cannot map each other, so tokens and results() lie in pinned host memory");
    if (auto made = allocate(team_map(labels), placement::host)) return made;
    warn("some ranks of a host cannot map each other, so a token is sent once for each rank that wants it");
    std::iota(labels.begin(), labels.end(), 0);
    return allocate(team_map(labels), placement::automatic);
  }

 private:
  template <class Record>
  std::vector<Record> gather(const Record& mine) {
    const std::shared_ptr<void> turn = core_.lock_group(all_);
    return all_.gather(mine);
  }

  void together(const std::function<void()>& step) {
    const std::shared_ptr<void> turn = core_.lock_group(all_);
    all_.together(step);
  }

  void warn(const char* what) const {
    if (team_.handle.rank == 0) logger{core_.config().log, core_.rank()}(log_level::warn, "moe: %s", what);
  }

  void compare_options(const char* type) {
    core_.check();
    together([&] {
      check_options(chosen_, team_.handle.size);
      require_range("channel", chosen_.channel, 0, core_.config().channels - 1);
    });
    using words = fixed_text<320>;
    const std::vector<words> everyone = gather(words(describe_options(chosen_, type)));
    const auto odd = std::ranges::find_if(everyone, [&](const words& theirs) { return !(theirs == everyone[0]); });
    if (odd == everyone.end()) return;
    throw_error(status::mismatch, "moe: rank %d made %s, but rank %d made %s", all_.world_rank(0),
                everyone[0].str().c_str(), all_.world_rank(static_cast<std::size_t>(odd - everyone.begin())),
                odd->str().c_str());
  }

  [[nodiscard]] int lowest_mapped_rank() const {
    const auto rank = static_cast<std::size_t>(team_.handle.rank);
    std::size_t lowest = 0;
    while (lowest != rank &&
           (team_.hosts[lowest] != team_.hosts[rank] || !core_.hosts_share_memory(all_.world_rank(lowest)))) {
      ++lowest;
    }
    return static_cast<int>(lowest);
  }

  template <class Owner>
  Owner make(window_origin origin, std::size_t count, std::size_t size, placement where = placement::automatic) {
    return make_owner<Owner>(
        team_.core, team_.group, "moe",
        {.origin = origin, .count = count, .element_bytes = size, .options = {.placement = where}});
  }

  /// Null on every rank if some rank could not map a window of its host.
  std::unique_ptr<moe_parts> allocate(team_map who, placement where) {
    auto made = std::make_unique<moe_parts>();
    made->core = team_.core;
    handle& moe = made->view;
    moe.sizes = make_shape(chosen_, element_bytes_, who.ranks.size(), who.hosts.size());
    moe.rank = static_cast<std::uint32_t>(team_.handle.rank);
    moe.place = who.sources[moe.rank].place;
    moe.host = who.sources[moe.rank].host;
    moe.near = who.hosts[moe.host];
    moe.slots = moe.near.slots_of(moe.place, moe.sizes.ranks);

    // The experts write the results, which are therefore device memory unless the network must read them.
    const placement for_results = moe.sizes.host_sum && where == placement::automatic ? placement::device : where;
    made->outboxes = make<window<std::byte>>(window_origin::allocated, window_bytes(moe), 1, where);
    made->results = make<window<std::byte>>(window_origin::allocated, results_bytes(moe.sizes), 1, for_results);
    made->counters = make<signal_array>(window_origin::signals, counter_count(moe.sizes), sizeof(std::uint64_t));
    moe.window = made->outboxes.view();
    moe.results = made->results.view();
    moe.counters = made->counters.view();

    bool mapped = true;
    for (std::uint32_t place = moe.near.first; place < moe.near.first + moe.near.size; ++place) {
      const int peer = world_rank_at(who, place);
      mapped = mapped && moe.window.direct(peer) != nullptr && moe.results.direct(peer) != nullptr;
    }
    if (std::ranges::min(gather(static_cast<std::uint8_t>(mapped))) == 0) {
      release(team_.core, team_.group, std::move(made->outboxes));  // now, since the next attempt needs the room
      release(team_.core, team_.group, std::move(made->results));
      return nullptr;
    }

    moe.world = access::handle(core_.view().channel(chosen_.channel));
    moe.watch = {gather(random_word())[0] >> 2U | std::uint64_t{1} << 62U, team_.handle.watch.threshold};
    const auto memory = std::make_shared<own_memory>();
    together([&] {
      memory->tables = private_memory(core_.device(), lay_out(moe, nullptr));
      lay_out(moe, memory->tables.device_data());
      fill_tables(moe, who);
      if (!team_.routes) team_.routes = std::make_shared<route_pool>(core_.device());
      memory->order = std::make_shared<stream_order>(team_.routes);
      memory->outboxes = std::make_shared<outbox_loan>(core_.device(), moe, near_peers_of(moe, who), memory->order);
      core_.lend(memory->outboxes);
    });
    owner_access::inside(made->outboxes).record()->keep_alive = memory;
    moe.latest.signature = route_signature(moe.sizes);
    moe.order = memory->order.get();
    moe.blocks = chosen_.blocks != 0 ? chosen_.blocks : team_.handle.blocks;
    moe.sharers = team_.handle.ranks_on_device * chosen_.concurrent_calls;
    return made;
  }

  [[nodiscard]] int world_rank_at(const team_map& who, std::uint32_t place) const {
    return all_.world_rank(static_cast<std::size_t>(who.ranks[place]));
  }

  [[nodiscard]] std::vector<int> near_peers_of(const handle& moe, const team_map& who) const {
    std::vector<int> peers;
    for (std::uint32_t place = moe.near.first; place < moe.near.first + moe.near.size; ++place) {
      if (place != moe.place) peers.push_back(world_rank_at(who, place));
    }
    return peers;
  }

  template <class T>
  void upload(const T* to, const std::vector<T>& values) const {
    platform::upload(core_.device(), reinterpret_cast<std::byte*>(const_cast<T*>(to)), values.data(),
                     values.size() * sizeof(T));
  }

  void fill_tables(const handle& moe, team_map& who) const {
    std::vector<member> members;
    for (std::uint32_t place = 0; place < moe.sizes.ranks; ++place) {
      const bool near = moe.near.has(static_cast<std::int32_t>(place));
      const int peer = world_rank_at(who, place);
      members.push_back({near ? moe.results.direct(peer) : nullptr, who.ranks[place], peer});
      who.sources[static_cast<std::size_t>(who.ranks[place])].outboxes =
          moe.window.direct(near ? peer : world_rank_at(who, moe.near.gateway_of(place))) +
          moe.sizes.outbox_at(near ? 0 : moe.near.slot_of(place), 0);
    }
    upload(moe.members, members);
    upload(moe.sources, who.sources);
    upload(moe.hosts, who.hosts);
    upload(moe.received.experts,
           std::vector<std::int32_t>(std::size_t{moe.sizes.all_rows} * moe.sizes.weights_per_row(), -1));
  }

  /// It leaves out the sizes of tokens and results, so a route also serves a `moe` that differs only in those.
  [[nodiscard]] std::uint64_t route_signature(const shape& sizes) const {
    std::uint64_t hash = team_.handle.watch.team;
    for (const std::uint32_t part :
         {static_cast<std::uint32_t>(sizes.layout), sizes.host_sum ? sizes.cells_per_sum : 0, sizes.hosts,
          sizes.experts, sizes.top_k, sizes.max_tokens, sizes.rows, sizes.alignment}) {
      hash = (hash + part) * 0x9e3779b97f4a7c15U;
      hash ^= hash >> 29U;
    }
    return hash | 1U;
  }

  team_parts& team_;
  world_core& core_;
  host_collective all_;
  const moe_options& chosen_;
  std::size_t element_bytes_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

// The owner of a team: ranks that run collectives together, and the scratch that those need.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include <warpweft/collectives/transport/block_context.hpp>
#include <warpweft/host/memory/team_tables.hpp>
#include <warpweft/host/memory/team_workspace.hpp>
#include <warpweft/host/signal_array.hpp>
#include <warpweft/host/window.hpp>
#include <warpweft/platform/launch_order.hpp>
#include <warpweft/platform/vectors.hpp>

namespace warpweft::inline WARPWEFT_ABI {

class team;

namespace detail {

static_assert(rank_bits <= collective::member_bits && offset_bits <= collective::window_shift);

/// For tests that need a deep tree, or several hosts, from a few ranks. It is the same on every rank, but for `blocks`.
struct team_tuning {
  int group = collective::max_group;
  std::vector<int> hosts{};       // by rank in the team; empty for the real ones
  std::size_t scratch_bytes = 0;  // 0 for the world's setting
  int blocks = 0;                 // 0 for the world's setting
  std::optional<std::chrono::milliseconds> long_wait{};
  std::optional<algorithm> forced{};
};

/// The memory that a team's views point to. It lasts as long as the scratch window, whose peer table is what reveals a
/// stale view.
struct team_memory {
  std::vector<collective::member> members;
  collective::team_tables tables;
  collective::team_channels channels;
  std::vector<platform::launch_order> launch_orders;
};

namespace mixture {
class route_pool;
}

struct team_parts {
  std::shared_ptr<world_core> core;
  rank_group group;
  std::vector<int> hosts;  // the number of each member's host
  window<std::uint64_t> scratch;
  signal_array counters;
  window<std::uint64_t> workspaces;  // empty unless all ranks map each other
  team_handle handle;
  std::shared_ptr<mixture::route_pool> routes;  // null until the team's first `moe`
};

inline team make_team(const std::shared_ptr<world_core>& core, rank_group group, const char* call,
                      const team_tuning& tuned = {});

}  // namespace detail

/// Made by `world.all()` and `split`. The members that it shares with `team_view` are documented there.
class team {
 public:
  team() = default;

  [[nodiscard]] team_view view() const { return inside_ ? detail::team_access::view(inside_->handle) : team_view(); }
  operator team_view() const { return view(); }  // NOLINT(*-explicit-*): as std::string converts to its view

  [[nodiscard]] int rank() const { return view().rank(); }
  [[nodiscard]] int size() const { return view().size(); }
  [[nodiscard]] int world_rank(int index) const { return view().world_rank(index); }
  [[nodiscard]] team_view channel(int index) const { return view().channel(index); }
  [[nodiscard]] int channels() const { return view().channels(); }

  /// How the latest collective that has started on a channel ran; `automatic` if there has been none. A long one is
  /// `windows` if it used no staging slot. Synchronize first.
  [[nodiscard, gnu::cold]] algorithm last_algorithm(int channel = 0) const {
    if (size() == 0 || channel < 0 || channel >= channels()) {
      detail::throw_error(status::invalid_argument, "last_algorithm: this rank's team has no channel %d", channel);
    }
    detail::collective::caller last;
    const stream on;
    copy(on, &last.bits, &inside_->handle.channels[channel].holder, 1);
    on.synchronize();
    return last.how();
  }

  /// False for an empty owner, and for a rank that joined no team.
  explicit operator bool() const { return size() != 0; }

  /// (all of this team) The ranks that gave the same `color`, in the order of `key` and then of their ranks here. A
  /// negative colour joins none: the result then has size 0 and rank -1.
  [[nodiscard, gnu::cold]] team split(int color, int key) const {
    using namespace detail;
    if (size() == 0) throw_error(status::invalid_argument, "split: this rank is not in the team");
    struct choice {
      int color;
      int key;
    };
    inside_->core->check();
    const host_collective all(*inside_->core, inside_->group, "split");
    std::shared_ptr<void> turn = inside_->core->lock_group(all);
    const std::vector<choice> choices = all.gather(choice{color, key});
    turn.reset();  // the new team may have the same ranks
    std::vector<std::pair<int, int>> order;
    for (int index = 0; index < size() && color >= 0; ++index) {
      const choice& theirs = choices[static_cast<std::size_t>(index)];
      if (theirs.color == color) order.emplace_back(theirs.key, index);
    }
    std::ranges::sort(order);

    rank_group group;
    for (const auto& [unused, index] : order) {
      group.members.push_back(world_rank(index));
      group.id = (group.id + static_cast<std::uint64_t>(group.members.back()) + 1) * 0x9e3779b97f4a7c15U;
      group.id ^= group.id >> 29U;
    }
    group.id = group.id >> 2U | std::uint64_t{1} << 62U;

    team made(inside_->core);
    all.together([&] {
      if (color >= 0) made = make_team(inside_->core, std::move(group), "split");
    });
    made.inside_->handle.ranks_on_device = inside_->handle.ranks_on_device;  // other teams' kernels take room too
    return made;
  }

 private:
  friend detail::owner_access;
  friend team detail::make_team(const std::shared_ptr<detail::world_core>&, detail::rank_group, const char*,
                                const detail::team_tuning&);

  /// A team of no ranks.
  explicit team(const std::shared_ptr<detail::world_core>& core) : inside_(std::make_unique<detail::team_parts>()) {
    inside_->core = core;
    inside_->handle.world = core->view();
  }

  std::unique_ptr<detail::team_parts> inside_;
};

namespace detail {

/// How many blocks a stream's collective may use. A CPU's lanes are threads, and its ranks already fill its cores.
inline int team_blocks(const settings& config) {
  if (config.collective_blocks) return *config.collective_blocks;
  if (!platform::lanes_are_threads) return 32;
  return config.cpu_lanes > 1 ? 2 : 1;
}

/// How long a kernel waits before it reports the wait to the deadlock detector: late enough to cost a healthy job
/// nothing, and well before the time-out.
inline std::chrono::milliseconds long_wait(const settings& config) {
  return std::min(std::chrono::milliseconds(250), std::chrono::ceil<std::chrono::milliseconds>(config.timeout / 8));
}

inline window_request team_words(window_origin origin, std::size_t count) {
  return {.origin = origin, .count = count, .element_bytes = sizeof(std::uint64_t), .for_team = true};
}

/// (all) Takes the workspaces out of `scratch_bytes`, if the team's ranks all map each other's device memory. Returns
/// what is left for the tree algorithm.
[[gnu::cold]] inline std::size_t add_workspaces(team_parts& parts, const host_collective& all,
                                                const std::vector<int>& ranks, std::size_t scratch_bytes,
                                                algorithm forced) {
  const int channels = parts.core->config().channels;
  const auto size = static_cast<int>(ranks.size());
  const collective::algorithm_terms terms = collective::lay_out_workspaces(scratch_bytes, channels, size, forced);
  const std::size_t bytes = collective::workspace_offset(terms, channels, size);
  if (bytes == 0) return scratch_bytes;
  auto made = make_owner<window<std::uint64_t>>(parts.core, parts.group, all.call(),
                                                team_words(window_origin::allocated, bytes / sizeof(std::uint64_t)));
  const bool mapped = made.placement() == placement::device &&
                      std::ranges::all_of(ranks, [&](int peer) { return made.direct(peer) != nullptr; });
  if (std::ranges::min(all.gather(static_cast<std::uint8_t>(mapped))) == 0) return scratch_bytes;
  parts.workspaces = std::move(made);
  parts.handle.terms = terms;
  return scratch_bytes - bytes;
}

/// (all) How many of the ranks use this rank's GPU.
[[gnu::cold]] inline int count_ranks_on_device(const world_core& core, const host_collective& all,
                                               const std::vector<int>& hosts, int rank) {
  using name = fixed_text<16>;
  const name mine(core.device().pci_address());
  const std::vector<name> devices = all.gather(mine);
  int sharing = 0;
  for (std::size_t index = 0; index < devices.size(); ++index) {
    sharing += hosts[index] == hosts[static_cast<std::size_t>(rank)] && devices[index] == mine ? 1 : 0;
  }
  return mine == name{} ? 1 : sharing;
}

/// (all of `group`)
[[gnu::cold]] inline team make_team(const std::shared_ptr<world_core>& core, rank_group group, const char* call,
                                    const team_tuning& tuned) {
  team made(core);
  team_parts& parts = *owner_access::inside(made);
  parts.group = std::move(group);

  const host_collective all(*core, parts.group, call);

  std::vector<int> ranks(all.size());
  std::vector<int> hosts(all.size());
  bool mapped = true;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const int peer = ranks[index] = all.world_rank(index);
    hosts[index] = core->host_of(peer);
    if (peer == core->rank()) parts.handle.rank = static_cast<int>(index);
    mapped = mapped && (hosts[index] != core->host_of(core->rank()) || core->hosts_share_memory(peer));
  }
  const std::vector<std::uint8_t> answers = all.gather(static_cast<std::uint8_t>(mapped));
  const std::uint64_t id = all.gather(random_word())[0];  // all teams of the same ranks share `group.id`
  const bool all_mapped = std::ranges::count(answers, 0) == 0;
  parts.handle.ranks_on_device = count_ranks_on_device(*core, all, hosts, parts.handle.rank);
  if (!tuned.hosts.empty()) hosts = tuned.hosts;
  parts.hosts = hosts;

  std::size_t scratch_bytes = tuned.scratch_bytes != 0 ? tuned.scratch_bytes : core->config().team_scratch;
  if (all_mapped && std::cmp_less_equal(ranks.size(), tuned.group) &&
      std::ranges::min(hosts) == std::ranges::max(hosts)) {
    scratch_bytes = add_workspaces(parts, all, ranks, scratch_bytes, tuned.forced.value_or(core->config().algorithm));
  }
  const collective::team_terms terms{scratch_bytes, core->config().channels, all_mapped, tuned.group};

  collective::team_shape shape;
  const auto memory = std::make_shared<team_memory>();
  all.together([&] {
    shape = collective::shape_team(ranks, hosts, parts.handle.rank, terms);
    memory->tables = collective::team_tables(core->device(), shape);
    memory->channels = collective::team_channels(terms.channels, parts.handle.terms, parts.workspaces.view().as_bytes(),
                                                 ranks, core->device());
  });
  parts.scratch = make_owner<window<std::uint64_t>>(
      core, parts.group, call, team_words(window_origin::allocated, shape.scratch_bytes / sizeof(std::uint64_t)));
  parts.counters =
      make_owner<signal_array>(core, parts.group, call, team_words(window_origin::signals, shape.counters));
  owner_access::inside(parts.scratch).record()->keep_alive = memory;
  memory->members = std::move(shape.members);

  team_handle& handle = parts.handle;
  handle.scratch = parts.scratch.view();
  handle.counters = parts.counters.view();
  const auto milliseconds = static_cast<std::uint64_t>(tuned.long_wait.value_or(long_wait(core->config())).count());
  handle.watch = {id, milliseconds * (core->device().ticks_per_second() / 1000)};
  handle.channels = memory->channels.data();
  memory->launch_orders = std::vector<platform::launch_order>(static_cast<std::size_t>(terms.channels));
  handle.launch_orders = memory->launch_orders.data();
  handle.plan = memory->tables.plan();
  handle.members = shape.plan.members;
  handle.host_members = memory->members.data();
  handle.size = shape.plan.ranks;
  handle.blocks = tuned.blocks != 0 ? tuned.blocks : team_blocks(core->config());
  return made;
}

/// (all)
inline team make_world_team(const std::shared_ptr<world_core>& core) { return make_team(core, {}, "world"); }

/// (all of the team) A rank that joined no team has nothing to wait for.
[[gnu::cold]] inline void release_team(const std::shared_ptr<world_core>& core, team&& owner) {
  std::unique_ptr<team_parts>& parts = owner_access::inside(owner);
  if (!parts || parts->core != core) {
    // The other members are unknown and may be waiting for this rank, so the whole world fails.
    core->fail(status::invalid_argument,
               text("release on rank %d: the team is empty, or belongs to another world", core->rank()));
    core->check();
  }
  if (parts->handle.size != 0) {
    release(core, parts->group, std::move(parts->scratch));
    release(core, parts->group, std::move(parts->counters));
    if (parts->workspaces.size() != 0) release(core, parts->group, std::move(parts->workspaces));
  }
  parts.reset();
}

}  // namespace detail
}  // namespace warpweft::inline WARPWEFT_ABI

// One block's part in one collective: which stripes are its own, and where their slots and counters lie.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/call/mismatch.hpp>
#include <warpweft/collectives/team_view.hpp>
#include <warpweft/collectives/transport/partition.hpp>
#include <warpweft/device/locate.hpp>
#include <warpweft/device/ring.hpp>
#include <warpweft/device/signal.hpp>
#include <warpweft/device/wait.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Which of the blocks that run one collective this is. Their number is a power of two.
struct block_slice {
  static constexpr std::uint32_t all_stripes = (1U << max_stripes) - 1;

  std::uint32_t block = 0;
  std::uint32_t blocks = 1;

  [[nodiscard]] WARPWEFT_DEVICE bool owns(std::uint32_t stripe) const { return (stripe & (blocks - 1)) == block; }

  /// A bit for each stripe that it would own if there were `max_stripes`.
  [[nodiscard]] WARPWEFT_DEVICE std::uint32_t stripes() const { return all_stripes / ((1U << blocks) - 1) << block; }
};

/// The start of a slot. A payload no longer than this follows it directly, and shares its cache line.
struct alignas(32) header {
  signature agreed;
  std::uint64_t immediate;  // may hold a `location`
};

inline constexpr unsigned window_shift = 48;  // past any offset

/// Gives 0 for plain memory. A location in a window gives at least 2^48, so small numbers are free for other uses.
WARPWEFT_DEVICE inline std::uint64_t pack_location(const location& at) {
  return static_cast<std::uint64_t>(at.window) << window_shift | at.byte_offset;
}

WARPWEFT_DEVICE inline location unpack_location(std::uint64_t immediate) {
  return {static_cast<int>(immediate >> window_shift), field(immediate, 0, window_shift)};
}

/// One stripe of the connection with a peer, in both directions.
struct edge {
  int rank;                   // in the team
  int peer;                   // the same, in the world
  std::uint32_t here;         // the inbox that the peer's messages come to
  std::uint32_t there;        // the peer's inbox for this rank's
  int unconnected_slot = -1;  // the slot, if the inbox is shared by unconnected peers

  [[nodiscard]] WARPWEFT_DEVICE bool is_unconnected() const { return unconnected_slot >= 0; }
};

/// Which of the two transfers between this rank and a peer something is about.
enum class direction : std::uint8_t { outgoing, incoming };

/// It lies in shared memory, with its own copy of the plans that it reads most. Any lane may call its members, for an
/// edge that no other lane is using. They check nothing, since the call's arguments have been checked.
class block_context {
 public:
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU block_context(const team_handle& team, block_slice slice,
                                                       const call_info& called, operation within)
      : team_(platform::in_registers(team)),
        channel_(team.plan->channels[team.world.channel_index()]),
        slice_(slice),
        called_(called) {
    team_.world = team.world.within(within);
  }

  [[nodiscard]] WARPWEFT_DEVICE const team_handle& team() const { return team_; }
  [[nodiscard]] WARPWEFT_DEVICE const team_plan& plan() const { return *team_.plan; }
  [[nodiscard]] WARPWEFT_DEVICE const channel_plan& channel() const { return channel_; }
  [[nodiscard]] WARPWEFT_DEVICE const world_view& world() const { return team_.world; }
  [[nodiscard]] WARPWEFT_DEVICE const window_handle& scratch() const { return access::handle(team_.scratch); }
  [[nodiscard]] WARPWEFT_DEVICE const call_info& called() const { return called_; }
  [[nodiscard]] WARPWEFT_DEVICE const block_slice& slice() const { return slice_; }
  [[nodiscard]] WARPWEFT_DEVICE bool owns(std::uint32_t stripe) const { return slice_.owns(stripe); }
  [[nodiscard]] WARPWEFT_DEVICE std::uint32_t stripe_of(std::uint64_t piece) const {
    return static_cast<std::uint32_t>(piece) & (channel_.stripes - 1);
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU edge edge_to(const level_plan& group, int member,
                                                                    std::uint32_t stripe) const {
    const auto inbox = [&](int of, int at) {
      return ((group.first_neighbour + static_cast<std::uint32_t>(of > at ? of - 1 : of)) * channel_.stripes) + stripe;
    };
    const int rank = group.ranks[member];
    return {rank, team_.members[rank].world_rank, inbox(member, group.index), inbox(group.index, member)};
  }

  /// `pair` chooses among the inboxes for unconnected peers, and the stripe with it.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU edge unconnected_edge(int rank, std::uint32_t pair,
                                                                             std::uint64_t piece) const {
    const std::uint32_t inbox = channel_.unconnected.first + (pair & (channel_.unconnected_count - 1));
    return {rank, team_.members[rank].world_rank, inbox, inbox, static_cast<int>(piece % slots_per_inbox)};
  }

  [[nodiscard]] WARPWEFT_DEVICE edge_state& state_of(const edge& peer_edge) const {
    return channel_.edges[peer_edge.here];
  }

  /// The offset in the scratch of the slot that an inbox's `count`th message takes.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU std::uint64_t slot_at(std::uint32_t inbox,
                                                                             std::uint64_t count) const {
    const inbox_run& run = channel_.run_of(inbox);
    const std::uint32_t slot =
        ((inbox - run.first) * slots_per_inbox) + static_cast<std::uint32_t>(count % slots_per_inbox);
    return run.offset + (slot_stride(run.slot_bytes) * slot);
  }

  [[nodiscard]] WARPWEFT_DEVICE const header& header_at(std::uint64_t offset) const {
    return *reinterpret_cast<const header*>(scratch().data + offset);
  }

  /// The peer's scratch, or null if it is reached through the network.
  [[nodiscard]] WARPWEFT_DEVICE std::byte* scratch_of(int peer) const { return scratch().peers[peer].direct; }

  /// A counter that only `peer` adds to. What its signals cover is then visible to the calling lane.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU std::uint64_t count_from(int peer, std::size_t counter) const {
    if (counters_of(peer) != nullptr) {
      // A rank adds to the same one of the two cells every time, so anything in this one spares a read of host memory.
      if (const std::uint64_t count = platform::poll<scope::system>(counters().mapped + counter); count != 0) {
        platform::acquire_polled<scope::system>();  // pairs with the release before `add_to`
        return count;
      }
    }
    return read_counter(counters(), counter);
  }

  /// The counter of messages and credits from the peer.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU std::uint64_t edge_counter(const edge& from) const {
    const std::size_t counter = channel_.first_counter + from.here;
    return from.is_unconnected() ? read_counter(counters(), counter) : count_from(from.peer, counter);
  }

  /// It has no fence: the caller releases first. On the network it follows what was queued for `peer` before.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status add_to(int peer, std::size_t counter, std::uint64_t add) const {
    std::uint64_t* cells = counters_of(peer);
    record(operation::signal_add, peer, 0, cells != nullptr);
    if (cells != nullptr) {
      platform::add<scope::system>(cells + counter, add);
      return status::ok;
    }
    if (counters().peers[peer].direct != nullptr) announce_proxied_signal(counters().peers[peer]);
    const status queued =
        enqueue(descriptor::immediate(command::signal, {peer, counters().id, counter * sizeof add}, add), peer);
    platform::assist(access::handle(world()), assistance::send);
    return queued;
  }

  /// Sends up to 8 `bytes` to the peer's scratch by the network. The descriptor holds them itself, so it needs no
  /// staging slot and no fence, and it shares a frame with the signal that follows.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status enqueue_word(int peer, std::uint64_t offset, std::uint64_t value,
                                                             unsigned bytes) const {
    record(operation::put_value, peer, bytes, false);
    return enqueue(descriptor::immediate(command::put_value, {peer, scratch().id, offset}, value, bytes), peer);
  }

  /// For a call whose parts differ in length, where no trade of counts has shown that both ends agree. Each header then
  /// holds its own part's length, in place of the call's. The partitions lie in shared memory.
  WARPWEFT_DEVICE void sign_each_part(const partition& sent, const partition& received) {
    signed_sent_ = &sent;
    signed_received_ = &received;
  }

  /// The length that the signature gives for a transfer with the team's `rank`.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU std::uint64_t signed_bytes(int rank, direction way) const {
    const partition* parts = way == direction::outgoing ? signed_sent_ : signed_received_;
    return parts == nullptr ? called_.agreed.bytes : parts->bytes(rank);
  }

  /// Writes this call's header, with that many `bytes` in its signature, to `offset` in the peer's scratch, and says
  /// whether that took a store. If `held` is what is there already, only the words that differ go.
  WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU result<bool> put_header(int peer, std::uint64_t offset, std::uint64_t bytes,
                                                                   std::uint64_t immediate,
                                                                   std::uint64_t* held = nullptr) const {
    std::byte* mapped = scratch_of(peer);
    result<bool> stored{false, status::ok};
    WARPWEFT_NO_UNROLL
    for (unsigned i = 0; i < header_words && stored.status == status::ok; ++i, offset += sizeof immediate) {
      const std::uint64_t value = i == 0 ? bytes : (i == 1 ? called_.agreed.form : immediate);
      if (held != nullptr && held[i] == value) continue;
      if (held != nullptr) held[i] = value;
      if (mapped != nullptr) {
        record(operation::put_value, peer, sizeof value, true);
        platform::store<scope::system>(reinterpret_cast<std::uint64_t*>(mapped + offset), value);
        stored.value = true;
      } else {
        stored.status = enqueue_word(peer, offset, value, sizeof value);
      }
    }
    return stored;
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status check_header(const header& head, const edge& peer_edge,
                                                             direction way) const {
    const signature expected{signed_bytes(peer_edge.rank, way), called_.agreed.form};
    if (head.agreed.same_as(expected)) [[likely]] {
      return status::ok;
    }
    call_info mine{expected, called_.to, called_.from};
    if (signed_sent_ != nullptr) (way == direction::outgoing ? mine.to : mine.from) = peer_edge.rank;  // names the part
    return fail_on_mismatch(world(), mine, peer_edge.peer, {head.agreed});
  }

  /// Reads into the scratch at `offset`, from a window of the peer that may not be mapped.
  WARPWEFT_DEVICE WARPWEFT_COLD status fetch(std::uint64_t offset, int peer, std::uint32_t window, std::uint64_t from,
                                             std::uint32_t bytes) const {
    record(operation::get_async, peer, bytes, false);
    platform::release<scope::system>();  // pairs with the proxy's acquire, before it overwrites what was read here
    const status queued =
        enqueue(descriptor::transfer(command::get, {peer, window, from}, scratch().id, offset, bytes), peer);
    return queued != status::ok ? queued : await_nic();
  }

  /// Waits until the NIC has done with the local memory that this channel has named so far.
  WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU status await_nic() const {
    const world_handle& inside = access::handle(world());
    return await_proxy(inside, operation::flush_local, -1, inside.progress().finished,
                       platform::load<scope::device>(&inside.queue().tail));
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU status enqueue(const descriptor& item, int peer) const {
    return push_words(item.head, item.offset, item.first, item.second, peer);
  }

  /// For the statistics and the trace.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU void record(operation what, int peer, std::uint32_t bytes, bool direct) const {
    if (access::handle(world()).observed) [[unlikely]] {
      record_observed(what, peer, bytes, direct);
    }
  }

 private:
  [[nodiscard]] WARPWEFT_DEVICE const signal_handle& counters() const { return access::handle(team_.counters); }

  /// Null unless both the peer's counters and its scratch are mapped: a signal must not overtake its message.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU std::uint64_t* counters_of(int peer) const {
    std::byte* cells = counters().peers[peer].direct;
    return scratch_of(peer) != nullptr ? reinterpret_cast<std::uint64_t*>(cells) : nullptr;
  }

  /// The tree's only inlined copy of `push`, apart from the one for staged payloads. It takes the descriptor as four
  /// words, because they are passed in registers, and a reference would not be.
  WARPWEFT_DEVICE WARPWEFT_NOINLINE_ON_GPU status push_words(std::uint64_t head, std::uint64_t offset,
                                                             std::uint64_t first, std::uint64_t second,
                                                             int peer) const {
    return push(access::handle(world()), operation::put, peer, {descriptor{head, offset, first, second}}).status;
  }

  WARPWEFT_DEVICE WARPWEFT_COLD void record_observed(operation what, int peer, std::uint32_t bytes, bool direct) const {
    trace_operation(this_thread(), access::handle(world()), what, peer, bytes, direct);
  }

  team_handle team_;
  channel_plan channel_;
  block_slice slice_;
  call_info called_;
  const partition* signed_sent_ = nullptr;  // see `sign_each_part`
  const partition* signed_received_ = nullptr;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

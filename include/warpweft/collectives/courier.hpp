// Carries one block's messages for one collective: into a peer's slots, under credits, with the signature attached.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/inlining.hpp>
#include <warpweft/collectives/team_view.hpp>
#include <warpweft/core/signature.hpp>
#include <warpweft/device/get.hpp>
#include <warpweft/device/ordering.hpp>
#include <warpweft/device/put.hpp>
#include <warpweft/device/wait.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// Which of the blocks that run one collective this is. Their number is a power of two.
struct crew {
  std::uint32_t block = 0;
  std::uint32_t blocks = 1;

  [[nodiscard]] WARPWEFT_DEVICE bool owns(std::uint32_t stripe) const { return (stripe & (blocks - 1)) == block; }
};

/// The start of a slot. A payload no longer than this follows it directly, and shares its cache line.
struct alignas(32) header {
  signature agreed;
  std::uint64_t note;  // in a message with a payload: 0, or where in the sender's windows the payload was left
};

/// One stripe of the way to a peer and back.
struct port {
  int peer;             // in the world
  std::uint32_t here;   // the inbox that the peer's messages come to
  std::uint32_t there;  // the peer's inbox for this rank's
  int guest_turn = -1;  // the slot, if the inbox is the one for guests
};

inline constexpr int plain_memory = -2;
inline constexpr int own_scratch = -1;

/// Bytes to send. `home` is their window's place in the world's directory, if they stay unchanged until `settle`.
struct parcel {
  const std::byte* data = nullptr;
  std::uint32_t bytes = 0;
  int home = plain_memory;
};

class courier {
 public:
  /// Below this a copy costs less than waiting for the peer or the NIC to finish with the original.
  static constexpr std::uint32_t least_borrowed = 8 << 10;

  WARPWEFT_DEVICE courier(const team_handle& team, crew share, call during, signature agreed)
      : team_(team),
        channel_(team.plan->channels[access::handle(team.world).channel]),
        share_(share),
        agreed_(agreed),
        during_(during) {}

  [[nodiscard]] WARPWEFT_DEVICE const team_handle& team() const { return team_; }
  [[nodiscard]] WARPWEFT_DEVICE const team_plan& plan() const { return *team_.plan; }
  [[nodiscard]] WARPWEFT_DEVICE const channel_plan& channel() const { return channel_; }
  [[nodiscard]] WARPWEFT_DEVICE const world_handle& world() const { return access::handle(team_.world); }
  [[nodiscard]] WARPWEFT_DEVICE bool owns(std::uint32_t stripe) const { return share_.owns(stripe); }
  [[nodiscard]] WARPWEFT_DEVICE std::uint32_t stripe_of(std::uint64_t piece) const {
    return static_cast<std::uint32_t>(piece) & (channel_.stripes - 1);
  }

  [[nodiscard]] WARPWEFT_DEVICE port port_to(const level_plan& group, int member, std::uint32_t stripe) const {
    const auto inbox = [&](int of, int at) {
      return ((group.first_link + static_cast<std::uint32_t>(of > at ? of - 1 : of)) * channel_.stripes) + stripe;
    };
    return {team_.members[group.ranks[member]].world_rank, inbox(member, group.index), inbox(group.index, member)};
  }

  [[nodiscard]] WARPWEFT_DEVICE port guest_port(int rank, std::uint32_t stripe, std::uint64_t piece) const {
    const std::uint32_t inbox = (plan().links * channel_.stripes) + stripe;
    return {team_.members[rank].world_rank, inbox, inbox, static_cast<int>(piece % slots_per_inbox)};
  }

  /// The `parcel::home` of a buffer. All lanes call it.
  [[nodiscard]] WARPWEFT_DEVICE int home_of(const std::byte* data, std::uint64_t bytes) const {
    if (bytes < least_borrowed) return plain_memory;
    return lead(this_block(), [&] {
      const world_state& state = *world().state;
      const std::uint32_t places = platform::load_acquire<scope::system>(&state.places_used);  // pairs with the host
      WARPWEFT_NO_UNROLL
      for (std::uint32_t place = 0; place < places; ++place) {
        const directory_entry& window = state.directory[place];
        const std::uint64_t size = platform::load_acquire<scope::system>(&window.bytes);  // the host writes it last
        if (size == 0) continue;
        const auto start = reinterpret_cast<std::uintptr_t>(window.data);
        if (!fits(reinterpret_cast<std::uintptr_t>(data) - start, bytes, size)) continue;
        // The host may have given the place to another window between the two loads.
        if (platform::load_acquire<scope::system>(&window.bytes) == size) return static_cast<int>(place);
      }
      return plain_memory;
    });
  }

  /// All lanes call it. A guest must have been invited.
  WARPWEFT_GLUE status send(const port& to, parcel what) {
    if (what.bytes < least_borrowed) what.home = plain_memory;
    const bool lend = what.home >= 0 && to.guest_turn < 0 && listed(what.home).peers[to.peer].direct != nullptr;
    const block_group lanes = this_block();
    const result<std::uint64_t> slot = lead(lanes, [&]() WARPWEFT_INLINE_LAMBDA { return await_slot(to); });
    if (slot.status != status::ok) return slot.status;

    if (what.home != plain_memory) (lend ? lending_ : in_flight_) = true;
    if (!lend && what.bytes != 0) {
      const std::uint64_t target = slot.value + payload_offset(what.bytes);
      const status moved =
          what.home == plain_memory ? copy_over(to.peer, target, what) : start_over(to.peer, target, what);
      if (moved != status::ok) return moved;
    }
    return lead(lanes, [&]() WARPWEFT_INLINE_LAMBDA {
      if (!lend) return seal(to, slot.value, 0);
      port_state& state = channel_.ports[to.here];
      state.lending = true;
      state.lent_until = state.sent + 1;
      return seal(to, slot.value, (static_cast<std::uint64_t>(what.home) + 1) << offset_bits | local_of(what).offset);
    });
  }

  /// The leader sends a header alone.
  WARPWEFT_GLUE status greet(const port& to, std::uint64_t note) const {
    const result<std::uint64_t> slot = await_slot(to);
    return slot.status != status::ok ? slot.status : seal(to, slot.value, note);
  }

  /// The leader waits for the next message, and checks its signature.
  WARPWEFT_GLUE result<const header*> await_header(const port& from) const {
    const port_state& state = channel_.ports[from.here];
    const status waited =
        await(from.peer, problem::awaited_message, [&] { return state.unread(read(from.here)) != 0; });
    if (waited != status::ok) return {nullptr, waited};
    const auto* head = reinterpret_cast<const header*>(team_.scratch.data() + slot_at(from.here, from, state.received));
    if (head->agreed.bytes == agreed_.bytes && head->agreed.form == agreed_.form) [[likely]] {
      return {head, status::ok};
    }
    return {nullptr, fail_with(world(), disagreement(during_, from.peer, agreed_, head->agreed))};
  }

  /// The leader waits for the next message, and says where its `bytes` can be read until `release`.
  WARPWEFT_STEP result<const std::byte*> await_payload(const port& from, std::uint32_t bytes) const {
    const result<const header*> head = await_header(from);
    if (head.status != status::ok) return {nullptr, head.status};
    const std::byte* slot = reinterpret_cast<const std::byte*>(head.value) + payload_offset(bytes);
    if (bytes < least_borrowed || head.value->note == 0) return {slot, status::ok};

    const directory_entry& window = world().state->directory[(head.value->note >> offset_bits) - 1];
    const std::uint64_t offset = low_bits(head.value->note, offset_bits);
    if (const std::byte* mapped = window.peers[from.peer].direct) return {mapped + offset, status::ok};
    // The sender has mapped this rank's part of the window, but the reverse did not work.
    const status started = get_checked(this_thread(), world(), during_, local_of({slot, bytes, own_scratch}),
                                       remote_handle{window.peers, offset, window.id, from.peer}, bytes, 1);
    return {slot, started != status::ok ? started : flush_local(this_thread(), team_.world)};
  }

  /// The leader frees the message's slot, once all lanes have done with it. The credit waits for a message to ride on,
  /// unless the peer needs it now.
  WARPWEFT_GLUE status release(const port& from, std::uint32_t bytes) const {
    port_state& state = channel_.ports[from.here];
    const std::uint64_t turn = state.received++;
    if (from.guest_turn >= 0) return status::ok;
    const auto* head = reinterpret_cast<const header*>(team_.scratch.data() + slot_at(from.here, from, turn));
    if (state.owed() < slots_per_inbox && (bytes < least_borrowed || head->note == 0)) return status::ok;
    return notify(from, state.take_credits());
  }

  /// Copies the next message to `target`. All lanes call it.
  WARPWEFT_GLUE status receive(const port& from, std::byte* target, std::uint32_t bytes) const {
    const block_group lanes = this_block();
    const auto arrived = lead(lanes, [&]() WARPWEFT_INLINE_LAMBDA { return await_payload(from, bytes); });
    if (arrived.status != status::ok) return arrived.status;
    copy_bytes(lanes, target, arrived.value, bytes);
    return lead(lanes, [&]() WARPWEFT_INLINE_LAMBDA { return release(from, bytes); });
  }

  /// The leader lets `rank` send so many more messages to the inbox for guests.
  WARPWEFT_STEP status invite(int rank, std::uint64_t messages) const {
    return signal_add(this_thread(), team_.world, team_.members[rank].world_rank, team_.counters[doorbell(team_.rank)],
                      messages << doorbell_shift());
  }

  /// The leader waits for `rank`'s invitation to send one message.
  WARPWEFT_STEP status await_invitation(int rank) const {
    const status waited = await(team_.members[rank].world_rank, problem::awaited_reader, [&] { return invited(rank); });
    if (waited != status::ok) return waited;
    platform::release<scope::device>();  // whoever sees this use sees the invitation too; pairs with `invited`
    platform::fetch_add<scope::device>(used_invitations(rank), std::uint64_t{1} << doorbell_shift());
    return status::ok;
  }

  /// The leader waits until it can send to `rank` through `to`, or receive, and says whether to send.
  WARPWEFT_STEP result<bool> await_either(int rank, const port& to, const port& from, bool rather_send) const {
    bool can_send = false;
    bool can_receive = false;
    const status waited = await(from.peer, problem::awaited_message, [&] {
      can_send =
          to.guest_turn >= 0 ? invited(rank) : channel_.ports[to.here].outstanding(read(to.here)) < slots_per_inbox;
      can_receive = channel_.ports[from.here].unread(read(from.here)) != 0;
      return can_send || can_receive;
    });
    return {can_send && (rather_send || !can_receive), waited};
  }

  /// Waits until the NIC has read what was sent with no copy. All lanes call it.
  WARPWEFT_STEP status reclaim() {
    if (!in_flight_) return status::ok;
    in_flight_ = false;
    return flush_local(this_block(), team_.world);
  }

  /// Ends the collective: nobody reads the caller's buffers any more. All lanes call it.
  WARPWEFT_GLUE status settle() {
    if (const status reclaimed = reclaim(); reclaimed != status::ok) return reclaimed;
    return lead(this_block(), [&]() WARPWEFT_INLINE_LAMBDA {
      end_burst(world());
      return lending_ ? await_borrowers() : status::ok;
    });
  }

 private:
  WARPWEFT_DEVICE static std::uint32_t payload_offset(std::uint32_t bytes) {
    return bytes <= sizeof(header) ? sizeof(header) : slot_padding;
  }

  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t slot_at(std::uint32_t inbox, const port& way, std::uint64_t count) const {
    const std::uint64_t turn = way.guest_turn < 0 ? count % slots_per_inbox : static_cast<unsigned>(way.guest_turn);
    return channel_.inboxes + channel_.slot((std::uint64_t{inbox} * slots_per_inbox) + turn);
  }

  [[nodiscard]] WARPWEFT_DEVICE signal_ref counter(std::uint32_t inbox) const {
    return team_.counters[channel_.first_counter + inbox];
  }

  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t read(std::uint32_t inbox) const {
    return read_counter(access::handle(team_.counters), channel_.first_counter + inbox);
  }

  [[nodiscard]] WARPWEFT_DEVICE std::size_t doorbell(int rank) const {
    return plan().first_doorbell + (static_cast<std::size_t>(rank) * plan().doorbells) +
           static_cast<std::size_t>(world().channel / 8);
  }

  [[nodiscard]] WARPWEFT_DEVICE unsigned doorbell_shift() const {
    return static_cast<unsigned>(world().channel % 8 * 8);
  }

  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t* used_invitations(int rank) const {
    return access::handle(team_.counters).cursors + doorbell(rank);
  }

  /// Other channels share the word. Their fields cannot spill into this one between two equal readings of the cursor.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE bool invited(int rank) const {
    const std::uint64_t before = platform::load_acquire<scope::device>(used_invitations(rank));
    const std::uint64_t open = read_counter(access::handle(team_.counters), doorbell(rank)) - before;
    return low_bits(open >> doorbell_shift(), 8) != 0 &&
           platform::load<scope::device>(used_invitations(rank)) == before;
  }

  [[nodiscard]] WARPWEFT_DEVICE const directory_entry& listed(int home) const { return world().state->directory[home]; }

  [[nodiscard]] WARPWEFT_DEVICE local_handle local_of(const parcel& what) const {
    const window_handle& scratch = access::handle(team_.scratch);
    local_handle window{scratch.data, scratch.count, 0, scratch.id};
    if (what.home != own_scratch) {
      const directory_entry& entry = listed(what.home);
      window = {entry.data, entry.bytes, 0, entry.id};
    }
    window.offset = static_cast<std::size_t>(what.data - window.data);
    return window;
  }

  template <class Ready>
  WARPWEFT_DEVICE WARPWEFT_INLINE status await(int peer, problem what, const Ready& ready) const {
    if (ready()) return status::ok;
    end_burst(world());
    patience wait;
    do {
      const status state = wait.endure(world(), awaiting::peer,
                                       {status::timeout, during_, what, peer, 0, agreed_.bytes, 0, agreed_.form});
      if (state != status::ok) return state;
    } while (!ready());
    return status::ok;
  }

  WARPWEFT_STEP status notify(const port& to, std::uint64_t add) const {
    return signal_add(this_thread(), team_.world, to.peer, counter(to.there), add);
  }

  WARPWEFT_STEP status copy_over(int peer, std::uint64_t target, parcel what) const {
    return put(this_block(), team_.world, team_.scratch.remote(peer, target), what.data, what.bytes);
  }

  WARPWEFT_STEP status start_over(int peer, std::uint64_t target, parcel what) const {
    return put_async(this_block(), team_.world, team_.scratch.remote(peer, target),
                     access::make<local_ref<std::byte>>(local_of(what)), what.bytes);
  }

  /// The leader waits for a free slot at the peer, and returns its offset.
  WARPWEFT_STEP result<std::uint64_t> await_slot(const port& to) const {
    if (to.guest_turn >= 0) return {slot_at(to.there, to, 0), status::ok};
    const port_state& state = channel_.ports[to.here];
    return {slot_at(to.there, to, state.sent), await(to.peer, problem::awaited_reader, [&] {
              return state.outstanding(read(to.here)) < slots_per_inbox;
            })};
  }

  /// Single words need no staging slot. They follow the payload, so that on the network they share the signal's frame.
  WARPWEFT_STEP status put_header(int peer, std::uint64_t slot, std::uint64_t note) const {
    remote_handle word = access::handle(team_.scratch.remote(peer, slot / sizeof note));
    status outcome = status::ok;
    WARPWEFT_NO_UNROLL
    for (int i = 0; i < 3 && outcome == status::ok; ++i, ++word.offset) {
      const std::uint64_t value = i == 0 ? agreed_.bytes : (i == 1 ? agreed_.form : note);
      outcome = put_value(this_thread(), team_.world, access::make<remote_ref<std::uint64_t>>(word), value);
    }
    return outcome;
  }

  /// The leader completes a message, and returns the credits that it owes with it.
  WARPWEFT_GLUE status seal(const port& to, std::uint64_t slot, std::uint64_t note) const {
    if (const status written = put_header(to.peer, slot, note); written != status::ok) return written;
    if (to.guest_turn >= 0) return notify(to, 1);
    port_state& state = channel_.ports[to.here];
    ++state.sent;
    return notify(to, 1 + state.take_credits());
  }

  WARPWEFT_STEP status await_borrowers() const {
    WARPWEFT_NO_UNROLL
    for (int level = 0; level < plan().depth; ++level) {
      const level_plan& group = plan().level[level];
      WARPWEFT_NO_UNROLL
      for (std::uint32_t at = 0; at < static_cast<std::uint32_t>(group.size) * channel_.stripes; ++at) {
        const auto member = static_cast<int>(at / channel_.stripes);
        if (member == group.index || !owns(stripe_of(at))) continue;
        const port to = port_to(group, member, stripe_of(at));
        port_state& state = channel_.ports[to.here];
        if (!state.lending) continue;
        state.lending = false;
        const status waited = await(to.peer, problem::awaited_reader,
                                    [&] { return state.outstanding(read(to.here)) <= state.sent - state.lent_until; });
        if (waited != status::ok) return waited;
      }
    }
    return status::ok;
  }

  const team_handle& team_;
  const channel_plan& channel_;
  crew share_;
  signature agreed_;
  call during_;
  bool lending_ = false;
  bool in_flight_ = false;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

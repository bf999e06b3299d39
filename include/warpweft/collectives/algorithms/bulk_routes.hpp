// Where the data of a long collective goes among mapped ranks. It is arithmetic, with no access to the data.
//
// The buffer is cut into a share for each rank, its owner, and a share passes through up to three stages:
//
//   scatter   a rank whose input is plain memory pushes each share to a staging slot at its owner
//   own       the owner reads its share from slots and windows, reduces it, and writes it to the outputs in windows
//   gather    a rank whose output is plain memory pulls each finished share from its owner's window or slot
//
// So each rank decides for each peer, and if all buffers lie in windows only the middle stage is left.
//
// In a pairwise call, each part's receiver is its owner. The sender pushes it to the output if that is in a window.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/algorithms/tree/schedule.hpp>
#include <warpweft/collectives/call/call_state.hpp>
#include <warpweft/collectives/call/request.hpp>

#include <warpweft/platform/vectors.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// How a call's bytes are cut. Each share is cut into the same stripes, which belong to no block in particular.
struct bulk_plan {
  std::uint64_t share;   // bytes; the last shares of an all-reduce may be shorter
  std::uint64_t total;   // in all the shares
  std::uint64_t stripe;  // bytes of a share
  std::uint32_t stripes;
  std::uint32_t slot_piece;  // bytes of a stripe that pass through a slot at a time

  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint64_t length_of(int owner) const {
    return lesser(share, total - lesser(total, share * static_cast<unsigned>(owner)));
  }
};

WARPWEFT_HOST_DEVICE inline bulk_plan plan_bulk(const workspace_layout& layout, int ranks, const request& asked) {
  constexpr std::uint32_t line = 512;  // what a warp loads at once
  constexpr std::uint32_t least_stripe = platform::lanes_are_threads ? 16 << 10 : 4 << 10;
  const auto size = static_cast<std::uint32_t>(asked.op == operator_kind::none ? 1 : asked.size);
  const std::uint32_t unit = line / size * size;
  const auto in_units = [unit](std::uint64_t bytes, std::uint32_t parts) {
    return divide_up(bytes, std::uint64_t{parts} * unit) * unit;
  };
  bulk_plan plan{};
  const bool by_rows = counts_per_rank(asked.what);
  plan.share = by_rows ? asked.bytes() : in_units(asked.bytes(), static_cast<unsigned>(ranks));
  plan.total = asked.bytes() * (by_rows ? static_cast<unsigned>(ranks) : 1);
  plan.stripes = static_cast<std::uint32_t>(lesser(layout.stripes, plan.share / least_stripe));
  if (plan.stripes == 0) plan.stripes = 1;
  plan.stripe = in_units(plan.share, plan.stripes);
  plan.slot_piece = layout.slot_bytes / unit * unit;
  return plan;
}

/// The offsets of one piece: in its share, and among the staging slots.
struct piece_offsets {
  std::uint64_t in_share;
  std::uint32_t in_slots;
};

/// The start of a share in a buffer, or of a rank's slots. It is one word, since inner loops read it again and again.
class place {
 public:
  place() = default;
  WARPWEFT_DEVICE static place none() { return place(0); }
  WARPWEFT_DEVICE static place share(const std::byte* start) { return place(reinterpret_cast<std::uintptr_t>(start)); }
  WARPWEFT_DEVICE static place slots(const std::byte* start) { return place(share(start).bits_ | slot_bit); }

  WARPWEFT_DEVICE explicit operator bool() const { return bits_ != 0; }
  [[nodiscard]] WARPWEFT_DEVICE bool same_as(place other) const { return bits_ == other.bits_; }
  [[nodiscard]] WARPWEFT_DEVICE bool aligned() const { return bits_ % sizeof(platform::chunk) == 0; }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE std::byte* at(const piece_offsets& piece) const {
    return reinterpret_cast<std::byte*>(bits_ + ((bits_ & slot_bit) != 0 ? slot_bit + piece.in_slots : piece.in_share));
  }

 private:
  static constexpr std::uint64_t slot_bit = std::uint64_t{1} << 63U;

  WARPWEFT_DEVICE explicit place(std::uint64_t bits) : bits_(bits) {}

  std::uint64_t bits_;
};

/// What this rank moves in one stage. Entry `i` concerns rank `i`.
struct stage_route {
  place from[max_group];
  place to[max_group];
};

enum bulk_stage : std::uint8_t { scatter_stage, own_stage, gather_stage, bulk_stages };

/// Each rank's buffers as this rank maps them. Null: plain memory, or a buffer that no peer needs.
struct window_buffers {
  const std::byte* in[max_group];
  std::byte* out[max_group];
};

/// Which stages a call runs. It is the same on every rank.
struct stage_schedule {
  int first;
  int last;
  bool staged;      // a stage reads what an earlier one wrote, so they run a piece at a time with a barrier in between
  bool in_windows;  // some rank's buffer is used in place, so the call ends with a barrier
  bool pairwise;    // see `is_pairwise`
};

class bulk_router {
 public:
  WARPWEFT_DEVICE bulk_router(const request& asked, const bulk_plan& plan, const window_buffers& windows,
                              const call_state& call)
      : asked_(asked), share_(plan.share), windows_(windows), call_(call), me_(call.rank) {}

  /// Whether peers may read `rank`'s input in place, and write its output so. A row that is exchanged in place would be
  /// overwritten before it has left.
  WARPWEFT_DEVICE static bool exposes_input(const request& asked, int rank) {
    return has_input(asked, rank) && (asked.what != operation::all_to_all || asked.in != asked.out);
  }
  WARPWEFT_DEVICE static bool exposes_output(const request& asked, int rank) {
    return has_output(asked, rank) && (asked.what != operation::all_to_all || asked.in != asked.out);
  }

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU stage_schedule schedule() const {
    bool plain_in = false;
    bool plain_out = false;
    bool in_windows = false;
    WARPWEFT_NO_UNROLL
    for (int rank = 0; rank < call_.ranks; ++rank) {
      plain_in = plain_in || (has_input(asked_, rank) && windows_.in[rank] == nullptr);
      plain_out = plain_out || (has_output(asked_, rank) && windows_.out[rank] == nullptr);
      in_windows = in_windows || windows_.in[rank] != nullptr || windows_.out[rank] != nullptr;
    }
    if (is_pairwise(asked_.what)) {
      return {scatter_stage, plain_out ? own_stage : scatter_stage, plain_in && plain_out, in_windows, true};
    }
    return {plain_in ? scatter_stage : own_stage, plain_out ? gather_stage : own_stage, plain_in || plain_out,
            in_windows, false};
  }

  /// Fills in `peer`'s entry of each stage.
  WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU void route(int peer, stage_route (&stages)[bulk_stages]) const {
    WARPWEFT_UNROLL
    for (stage_route& stage : stages) stage.from[peer] = stage.to[peer] = place::none();
    const auto set = [&](bulk_stage stage, place from, place to) WARPWEFT_INLINE_LAMBDA {
      stages[stage].from[peer] = from;
      stages[stage].to[peer] = to.same_as(from) ? place::none() : to;
    };
    if (is_pairwise(asked_.what)) {
      const bool sends = peer == me_ ? uses_input(asked_, me_) && uses_output(asked_, me_)
                                     : has_input(asked_, me_) && has_output(asked_, peer);
      if (sends && (peer == me_ || windows_.out[peer] != nullptr)) {
        set(scatter_stage, input_for(asked_.in, peer), output_from(peer == me_ ? asked_.out : windows_.out[peer], me_));
      } else if (sends && windows_.in[me_] == nullptr) {
        set(scatter_stage, input_for(asked_.in, peer), slots(peer, me_));
      }
      if (peer != me_ && has_input(asked_, peer) && pulls(me_))
        set(own_stage, operand(peer), output_from(asked_.out, peer));
      return;
    }
    if (peer != me_ && has_input(asked_, me_) && windows_.in[me_] == nullptr) {
      set(scatter_stage, row(asked_.in, peer), broadcast_writes_output(peer) ? finished(peer) : slots(peer, me_));
    }
    if (asked_.op != operator_kind::none) {  // a result replaces its operand in place
      stages[own_stage].from[peer] = operand(peer);
      stages[own_stage].to[peer] = target(peer);
    } else {
      set(own_stage, asked_.what == operation::all_gather ? row(asked_.in, 0) : broadcast_source(), target(peer));
    }
    if (peer != me_ && pulls(me_)) set(gather_stage, finished(peer), row(asked_.out, peer));
  }

 private:
  /// Whether shares' owners need `rank`'s input, and whether `rank` needs their results.
  WARPWEFT_DEVICE static bool has_input(const request& asked, int rank) {
    if (asked.what == operation::broadcast || asked.what == operation::scatter) return rank == asked.root;
    return asked.what == operation::gather ? rank != asked.root : asked.what != operation::all_gather;
  }
  WARPWEFT_DEVICE static bool has_output(const request& asked, int rank) {
    if (asked.what == operation::broadcast || asked.what == operation::scatter) return rank != asked.root;
    return asked.what != operation::reduce_scatter && uses_output(asked, rank);
  }

  [[nodiscard]] WARPWEFT_DEVICE bool pulls(int rank) const {
    return has_output(asked_, rank) && windows_.out[rank] == nullptr;
  }

  [[nodiscard]] WARPWEFT_DEVICE place row(const std::byte* buffer, int index) const {
    return place::share(buffer + (share_ * static_cast<unsigned>(index)));
  }

  /// The part of an input that goes to `receiver`, and the part of an output that comes from `sender`.
  [[nodiscard]] WARPWEFT_DEVICE place input_for(const std::byte* input, int receiver) const {
    return row(input, asked_.what == operation::gather ? 0 : receiver);
  }
  [[nodiscard]] WARPWEFT_DEVICE place output_from(const std::byte* output, int sender) const {
    return row(output, asked_.what == operation::scatter ? 0 : sender);
  }

  /// `holder`'s slots for what comes from `sender`. `slots(rank, rank)` holds that rank's finished share.
  [[nodiscard]] WARPWEFT_DEVICE place slots(int holder, int sender) const {
    const std::uint32_t offset =
        (2 * call_.layout.inbox_bytes(call_.ranks)) + (static_cast<unsigned>(sender) * call_.layout.slot_bytes);
    return place::slots(call_.workspaces.of[holder] + offset);
  }

  /// `rank`'s part of this rank's share.
  [[nodiscard]] WARPWEFT_DEVICE place operand(int rank) const {
    const std::byte* input = rank == me_ ? asked_.in : windows_.in[rank];
    return rank == me_ || input != nullptr ? input_for(input, me_) : slots(me_, rank);
  }

  /// A broadcast has nothing to reduce, so the root pushes it straight to an output in a window.
  [[nodiscard]] WARPWEFT_DEVICE bool broadcast_writes_output(int owner) const {
    return asked_.what == operation::broadcast && windows_.in[asked_.root] == nullptr && windows_.out[owner] != nullptr;
  }

  [[nodiscard]] WARPWEFT_DEVICE place broadcast_source() const {
    return broadcast_writes_output(me_) ? row(asked_.out, me_) : operand(asked_.root);
  }

  /// The window that holds `owner`'s finished share, or null.
  [[nodiscard]] WARPWEFT_DEVICE const std::byte* result_window(int owner) const {
    return asked_.what == operation::broadcast && owner == asked_.root ? windows_.in[owner] : windows_.out[owner];
  }

  [[nodiscard]] WARPWEFT_DEVICE place finished(int owner) const {
    return result_window(owner) != nullptr ? row(result_window(owner), owner) : slots(owner, owner);
  }

  /// Where this rank writes its finished share for `peer`. One slot serves all that pull it.
  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE_ON_GPU place target(int peer) const {
    if (peer == me_ && asked_.what == operation::reduce_scatter) return row(asked_.out, 0);
    if (!has_output(asked_, peer)) return place::none();
    if (peer == me_) return row(asked_.out, me_);
    if (!pulls(peer)) return row(windows_.out[peer], me_);
    bool served = result_window(me_) != nullptr;
    WARPWEFT_NO_UNROLL
    for (int earlier = 0; earlier < peer; ++earlier) served = served || (earlier != me_ && pulls(earlier));
    return served ? place::none() : slots(me_, me_);
  }

  const request& asked_;
  std::uint64_t share_;
  const window_buffers& windows_;
  const call_state& call_;
  int me_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

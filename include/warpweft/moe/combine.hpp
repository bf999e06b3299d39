// A combine. A token's rank loads the near rows from the results of their ranks, and the far ones from its own inbox.
// They get there by a put from each expert's rank, or as one sum from the gateway on each host.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/moe/call_scope.hpp>
#include <warpweft/moe/row_sum.hpp>
#include <warpweft/moe/transport.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// Copies the rows in use from the caller's buffer to `results()`.
WARPWEFT_DEVICE WARPWEFT_INLINE void stage_results(const call& now) {
  const handle& moe = now.moe;
  const std::uint32_t width = moe.sizes.weights_per_row();
  for_each(warps_of_grid(), now.route().header().arrivals / width, [&](std::size_t index) WARPWEFT_INLINE_LAMBDA {
    const std::size_t at = std::size_t{now.route().arrivals()[index * width].row} * moe.sizes.row_bytes;
    copy_bytes<most_loads>(this_warp(), moe.results.data() + at, static_cast<const std::byte*>(now.asked.results) + at,
                           moe.sizes.row_bytes);
  });
}

/// One lane lists the terms of a token, in the order of its choices. A host's sum stands where its first row would. A
/// host with one row of a token sends it as it is, and the token's rank weighs it.
WARPWEFT_DEVICE WARPWEFT_INLINE void list_terms(const call& now, std::uint32_t slot, std::uint32_t token) {
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const std::size_t index = (std::size_t{slot} * sizes.max_tokens) + token;
  const choice* choices = now.route().choices(slot) + (std::size_t{token} * sizes.top_k);
  term* terms = moe.terms + (index * sizes.top_k);
  token_sum made{};
  for_each({0, 1}, sizes.top_k, [&](std::uint32_t k) WARPWEFT_INLINE_LAMBDA {
    const choice chosen = choices[k];
    if (chosen.place < 0 || (sizes.by_rank() && (chosen.flags & choice::first_of_rank) == 0)) return;
    const bool summed = (chosen.flags & choice::summed) != 0;
    const float weight = now.asked.weighting == moe_weighting::weighted && (slot == 0 || summed) ? chosen.weight : 1.F;
    if (moe.near.has(chosen.place)) {
      const std::byte* row = moe.members[chosen.place].results + (std::size_t{chosen.position} * sizes.row_bytes);
      terms[made.terms++] = {row, weight, term::form::row};
      made.cell = chosen.cell;
      trace_load(moe, static_cast<std::uint32_t>(chosen.place), sizes.row_bytes);
    } else if (slot == 0 && (!summed || (chosen.flags & choice::first_of_host) != 0)) {
      const std::byte* cell = moe.window.data() + sizes.cell_at(token, chosen.cell);
      const bool wide = summed && sizes.cells_per_sum == 2;
      terms[made.terms++] = {cell, summed ? 1.F : weight, wide ? term::form::low_floats : term::form::row};
      if (wide) terms[made.terms++] = {cell + sizeof(platform::chunk), 1.F, term::form::high_floats};
    }
  });
  moe.sums[index] = made;
}

/// Sums this rank's tokens into `out`, or those of a slot that it is the gateway of. A warp takes a token, or a part of
/// one if there are warps to spare.
template <class R>
WARPWEFT_DEVICE WARPWEFT_INLINE void sum_tokens(const call& now, std::uint32_t slot) {
  constexpr std::uint32_t least_part = 256;  // elements
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const std::uint32_t tokens = now.route().tokens()[slot];
  const std::uint32_t spare = greater(static_cast<std::uint32_t>(warp_count()) / greater(tokens, 1), 1);
  const std::uint32_t part = divide_up(divide_up(sizes.hidden, least_part), spare) * least_part;
  const bool streams = slot == 0 && outgrows_cache(now.asked.out, tokens, sizes.row_bytes);
  [[maybe_unused]] const platform::ieee::default_mode mode;
  for_each(warps_of_grid(), tokens * divide_up(sizes.hidden, part), [&](std::uint32_t item) WARPWEFT_INLINE_LAMBDA {
    const std::uint32_t parts = divide_up(sizes.hidden, platform::opaque(part));  // again, which saves registers
    const std::uint32_t token = item / parts;
    const std::size_t index = (std::size_t{slot} * sizes.max_tokens) + token;
    const std::uint32_t count = moe.sums[index].terms;
    if (slot != 0 && count == 0) return;
    std::byte* out = slot == 0 ? static_cast<std::byte*>(now.asked.out) + (std::size_t{token} * sizes.row_bytes)
                               : moe.window.data() + moe.sum_at(slot, token);
    const row_sum<R> work(moe.terms + (index * sizes.top_k), count, out, slot != 0 && count > 1, streams);
    work(item % parts * part, lesser((item % parts + 1) * part, sizes.hidden), sizes.hidden);
  });
  if (streams) platform::end_streaming();
}

/// The first block puts a slot's sums to their source.
WARPWEFT_DEVICE WARPWEFT_INLINE bool send_sums(call& now, std::uint32_t slot) {
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const std::uint32_t source = moe.near.source_in(moe.place, slot);
  const auto describe = [&](std::uint32_t token) WARPWEFT_INLINE_LAMBDA {
    const token_sum made = moe.sums[(std::size_t{slot} * sizes.max_tokens) + token];
    const std::size_t bytes = made.terms > 1 ? sizes.sum_bytes() : std::size_t{made.terms} * sizes.cell_bytes;
    return piece{moe.sum_at(slot, token), sizes.cell_at(token, made.cell), bytes, source};
  };
  return put_each(now, moe.window, now.route().tokens()[slot], describe) &&
         signal_each(now, signal_kind::sent, 1,
                     [&](std::uint32_t /*index*/) WARPWEFT_INLINE_LAMBDA { return signal_address{source, moe.place}; });
}

/// The first block puts each row of a far token to the cell of its choice.
WARPWEFT_DEVICE WARPWEFT_INLINE bool send_rows(call& now) {
  const handle& moe = now.moe;
  const shape& sizes = moe.sizes;
  const auto describe = [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    const arrival came = now.route().arrivals()[index];
    return piece{std::size_t{came.row} * sizes.row_bytes, sizes.cell_at(0, came.index),
                 came.has_row && !moe.near.has(came.source) ? sizes.row_bytes : 0,
                 static_cast<std::uint32_t>(came.source)};
  };
  if (!put_each(now, moe.results, now.route().header().arrivals, describe)) return false;
  if (this_block().rank() == 0) now.made.sent_until = platform::load<scope::device>(&moe.world.queue().tail);
  return signal_far(now, signal_kind::sent);
}

/// A far rank's inbox is free if it has made another kind of call since its last combine, since this rank has heard
/// from it in that call. Otherwise it says so when it starts this one.
WARPWEFT_DEVICE WARPWEFT_INLINE bool needs_free_inboxes(const call& now) {
  return now.moe.sizes.hosts > 1 && now.made.last == operation::combine;
}

/// Whether the network traffic has to wait for peers, and so for the second half.
WARPWEFT_DEVICE WARPWEFT_INLINE bool sends_late(const call& now) {
  return needs_free_inboxes(now) || (now.moe.sizes.host_sum && now.moe.near.size > 1);
}

/// Makes this rank's results available to the near ranks, and lists the terms.
WARPWEFT_DEVICE WARPWEFT_INLINE bool offer_results(call& now) {
  const handle& moe = now.moe;
  if (now.asked.results != moe.results.data()) {
    stage_results(now);
    if (!sync_grid(now)) return false;
  }
  const bool ok = !in_first_block() || (signal_near(now, signal_kind::sent) &&
                                        (!needs_free_inboxes(now) || signal_far(now, signal_kind::released)));
  const share lanes = lanes_of_grid();
  for_each({0, 1}, moe.sizes.host_sum ? moe.slots : 1, [&](std::uint32_t slot) WARPWEFT_INLINE_LAMBDA {
    for_each({lanes.stride - 1 - lanes.first, lanes.stride}, now.route().tokens()[slot],
             [&](std::uint32_t token) WARPWEFT_INLINE_LAMBDA { list_terms(now, slot, token); });
  });
  return sync_block(ok);
}

/// The first block waits for whatever the sums of this rank's own tokens still need.
WARPWEFT_DEVICE WARPWEFT_INLINE bool await_terms(call& now) {
  const handle& moe = now.moe;
  const std::uint32_t near = sends_late(now) ? 0 : near_peers(moe);
  const std::uint32_t far = moe.sizes.host_sum ? moe.sizes.hosts - 1 : far_peers(moe);
  return await_each(now, signal_kind::sent, near + far, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    if (index < near) return near_peer(moe, index);
    return moe.sizes.host_sum ? other_host(moe, index - near).gateway_of(moe.place) : moe.near.far_place(index - near);
  });
}

/// After a failure the caller may overwrite its results while a late rank still reads them. That rank must not succeed,
/// so it is made to wait, and thus to learn of the failure.
WARPWEFT_DEVICE WARPWEFT_INLINE void take_back_release(const call& now) {
  const handle& moe = now.moe;
  for_each(lanes_of_block(), near_peers(moe), [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
    std::byte* cells = access::handle(moe.counters).peers[moe.members[near_peer(moe, index)].world_rank].direct;
    if (cells == nullptr) return;
    platform::add<scope::system>(
        reinterpret_cast<std::uint64_t*>(cells) + counter_of(now, signal_kind::released, moe.place),
        std::uint64_t{0} - now.opening);
    platform::release<scope::system>();  // before the caller's stores; pairs with that rank's acquire in `await_one`
  });
}

/// The first block tells the near ranks that their results have been read, and waits until nothing reads this rank's.
WARPWEFT_DEVICE WARPWEFT_INLINE bool release_results(call& now) {
  const world_handle& world = now.moe.world;
  if (!sync_block(signal_near(now, signal_kind::released)) || !sync_block(await_near(now, signal_kind::released))) {
    take_back_release(now);
    return false;
  }
  if (now.moe.sizes.hosts == 1 || now.moe.sizes.host_sum || this_block().rank() != 0) return true;
  return await_proxy(world, operation::combine, -1, world.progress().finished, now.made.sent_until) == status::ok;
}

/// Answers the far tokens, if this half is the one to do so. A gateway's next sums overlap the sending of its last.
template <class R>
WARPWEFT_DEVICE WARPWEFT_INLINE bool answer_far_tokens(call& now) {
  const handle& moe = now.moe;
  const bool late = sends_late(now);
  if (moe.sizes.hosts == 1 || !(late ? now.asked.receives() : now.asked.sends())) return true;
  bool ok = !late || !in_first_block() ||
            (await_near(now, signal_kind::sent) && (!needs_free_inboxes(now) || await_far(now, signal_kind::released)));
  if (!moe.sizes.host_sum) return sync_block(ok) && sync_block(!in_first_block() || send_rows(now));
  WARPWEFT_NO_UNROLL
  for (std::uint32_t slot = 0; slot < moe.slots; ++slot) {
    if (slot != 0) sum_tokens<R>(now, slot);
    if (!sync_grid(now, ok)) return false;
    ok = slot == 0 || !in_first_block() || send_sums(now, slot);
  }
  return sync_block(ok);
}

template <class R, bool InKernel>
WARPWEFT_DEVICE WARPWEFT_INLINE status run_combine(const handle& moe, const request& asked) {
  return run_call<InKernel>(moe, asked, [](call& now) WARPWEFT_INLINE_LAMBDA {
    if ((now.asked.sends() && !offer_results(now)) || !answer_far_tokens<R>(now)) return false;
    if (!sync_grid(now, !now.asked.receives() || !in_first_block() || await_terms(now))) return false;
    if (!now.asked.receives()) return true;
    sum_tokens<R>(now, 0);
    return sync_grid(now) && (!in_first_block() || release_results(now));
  });
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

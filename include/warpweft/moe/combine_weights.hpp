// Returns a float for each received weight to the choice that it came from, as the weights' gradient needs.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/moe/call_scope.hpp>
#include <warpweft/moe/transport.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// Where the value for a choice arrives in its rank's window.
WARPWEFT_DEVICE WARPWEFT_INLINE std::size_t weight_at(const call& now, std::uint32_t index) {
  return sizeof(outbox_use) + (((now.parity * now.moe.sizes.max_choices()) + index) * sizeof(float));
}

WARPWEFT_DEVICE WARPWEFT_INLINE bool return_weight(call& now, const arrival& came) {
  const handle& moe = now.moe;
  const std::uint32_t width = moe.sizes.weights_per_row();
  const std::uint32_t bits =
      platform::bits_of(static_cast<const float*>(now.asked.results)[(came.row * width) + (came.index % width)]);
  const remote_handle to =
      access::handle(moe.window.remote(moe.members[came.source].world_rank, weight_at(now, came.index)));
  std::byte* mapped = mapped_address(to, 1);
  trace_operation(this_thread(), moe.world, operation::put_value, to.peer, sizeof bits, mapped != nullptr);
  if (mapped != nullptr) {
    platform::store<scope::system>(reinterpret_cast<std::uint32_t*>(mapped), bits);
    return true;
  }
  const descriptor item = descriptor::immediate(command::put_value, address_of(to, 1), bits, sizeof bits);
  return submit_immediate(moe.world, operation::combine_weights, to, item) == status::ok;
}

template <bool InKernel>
WARPWEFT_DEVICE WARPWEFT_INLINE status run_combine_weights(const handle& moe, const request& asked) {
  return run_call<InKernel>(moe, asked, [](call& now) WARPWEFT_INLINE_LAMBDA {
    bool ok = true;
    for_each(lanes_of_grid(), now.route().header().arrivals, [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
      const arrival came = now.route().arrivals()[index];
      ok = ok && (came.source < 0 || return_weight(now, came));
    });
    if (!sync_grid(now, ok)) return false;
    if (in_first_block()) {
      const auto peer = [&](std::uint32_t index)
                            WARPWEFT_INLINE_LAMBDA { return index < now.moe.place ? index : index + 1; };
      const auto to_peer = [&](std::uint32_t index)
                               WARPWEFT_INLINE_LAMBDA { return signal_address{peer(index), now.moe.place}; };
      const std::uint32_t peers = now.moe.sizes.ranks - 1;
      ok = sync_block(signal_each(now, signal_kind::sent, peers, to_peer)) &&
           await_each(now, signal_kind::sent, peers, peer);
    }
    if (!sync_grid(now, ok)) return false;
    const auto* came = reinterpret_cast<const float*>(now.moe.window.data() + weight_at(now, 0));
    const moe_batch& batch = now.asked.batch;
    for_each(lanes_of_grid(), static_cast<std::uint32_t>(batch.count) * now.moe.sizes.top_k,
             [&](std::uint32_t index) WARPWEFT_INLINE_LAMBDA {
               static_cast<float*>(now.asked.out)[index] = batch.experts[index] < 0 ? 0.F : came[index];
             });
    return true;
  });
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

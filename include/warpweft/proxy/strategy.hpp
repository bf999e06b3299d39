// How the protocol uses a provider, chosen from what it can do. Every rank arrives at the same choice.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <warpweft/fabric/profile.hpp>
#include <warpweft/proxy/wire.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// How a frame is kept behind the writes that it covers.
enum class ordering : std::uint8_t {
  by_network,   // the provider delivers a send after earlier writes
  by_counting,  // the target counts writes by their CQ data
  by_delivery,  // the sender awaits their delivery completions
};

constexpr const char* name_of(ordering how) {
  return how == ordering::by_network ? "the network" : how == ordering::by_counting ? "counting" : "awaiting delivery";
}

/// A write that is counted takes an entry in its target's completion queue, so it uses up at least this much of its
/// link's write window.
inline constexpr std::uint64_t least_counted_write = 4 << 10;
inline constexpr std::size_t counted_writes_per_link = wire::write_window / least_counted_write;

struct strategy {
  ordering order;
  bool write;
  bool read;
  bool retains;         // frames and writes are kept until they are acknowledged, so that another rail can repeat them
  bool probes;          // a stalled link asks whether its frames have arrived, since a reset could have discarded one
  bool gets_in_frames;  // whatever their size: a failover would break a fragile read, or a request that names a key
  std::size_t frame_bytes;
  std::size_t eager_bytes;  // up to this size a put or a get is copied into a frame
  std::size_t piece_bytes;  // of one RMA
  std::size_t frames;       // send buffers for each channel
  std::size_t link_frames;  // the most of them that one link may hold, so that a stopped peer leaves some for others
  std::size_t receives;
};

inline strategy strategy_for(const fabric::profile& can, std::size_t ranks, std::size_t rails = 1) {
  // Where the CPU moves the bytes anyway, two more copies of 64 KiB cost less than a second system call.
  const std::size_t frame = std::min<std::size_t>(can.max_message, can.software ? (64 << 10) + 256 : 8 << 10) / 8 * 8;
  const std::size_t room = frame - sizeof(wire::header) - sizeof(wire::record);
  const bool rma = can.write && (can.send_after_write || can.cq_data_bytes >= 4 || can.delivery_complete);
  const bool hides_resets = fabric::quirks_of(can.name).hides_resets;
  const bool in_order = can.send_after_write && !hides_resets;
  const bool retains = rails > 1 && rma && can.reopens;
  const std::size_t link_frames = retains ? wire::frame_window : wire::frame_window / 2;
  return {
      .order = in_order || !rma         ? ordering::by_network
               : can.cq_data_bytes >= 4 ? ordering::by_counting
                                        : ordering::by_delivery,
      .write = rma,
      .read = can.read,
      .retains = retains,
      .probes = hides_resets && !retains,
      .gets_in_frames = retains && (can.fragile_reads || !can.read),
      .frame_bytes = frame,
      .eager_bytes = std::min<std::size_t>(room, can.software ? 64 << 10 : 1 << 10),
      .piece_bytes = std::min<std::size_t>(can.max_rma, wire::max_piece),
      .frames = std::min<std::size_t>(2 * link_frames + ranks, can.software ? 128 : 256),  // one open frame per peer
      .link_frames = link_frames,
      .receives = std::clamp<std::size_t>(can.receive_depth, 1, can.software ? 16 : 256),
  };
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

// What a provider really does: its advertised capabilities, corrected by one table of exceptions.
#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <warpweft/core/foreign_memory.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::fabric {

/// Every field except `device_memory`, `gpu` and `fragile_reads` is the same on all ranks and rails.
struct profile {
  std::string name;
  bool send_after_write = false;   // a message arrives after the writes that were posted before it
  unsigned cq_data_bytes = 0;      // what a write can carry to the target's completion queue: 0, or 4 or more
  bool delivery_complete = false;  // a write can be asked to complete only once it has landed
  bool write = false;
  bool read = false;
  bool device_memory = false;  // the NIC reaches GPU memory, and can flush it with a read
  bool software = false;       // the CPU copies every byte. Otherwise registration pins pages, which must then stay
  bool reopens = false;        // an endpoint can be replaced, so a rail's work can be finished on another rail
  bool fragile_reads = false;  // closing a connection in the middle of a read corrupts the provider's memory
  std::size_t max_rma = 0;
  std::size_t max_message = 0;
  std::size_t receive_depth = 0;
  std::size_t max_regions = 0;                      // SIZE_MAX if the provider names no limit
  std::size_t arrivals = 4096;                      // the completion queue's room for peers' writes with CQ data
  memory_interface gpu = memory_interface::system;  // whose device memory it is
};

/// The order in which providers are tried, best first.
enum class tier : std::uint8_t { rdma, native_tcp, layered_tcp, only_by_name };

inline constexpr std::uint32_t any_class = UINT32_MAX;

/// What `fi_getinfo` does not tell, or tells wrongly.
struct quirks {
  std::string_view provider;
  fabric::tier tier = tier::rdma;
  bool software = false;
  bool sockets = false;            // it listens on an IP address, and may spend a descriptor on each peer
  bool free_ordering = false;      // send-after-write costs nothing; on Ultra Ethernet it disables packet spraying
  bool free_waiting = false;       // a wait descriptor sees every event, and does not slow polling
  bool stale_wakeups = false;      // in libfabric 1.x its fi_trywait may leave that descriptor readable for ever
  bool frees_reads_twice = false;  // before libfabric 1.18, when their connection closes
  bool hides_resets = false;    // a reset can discard a completed write, and later messages then take a new connection
  bool one_host = false;        // it reaches no other host
  bool false_delivery = false;  // FI_DELIVERY_COMPLETE only means "transmitted"
  bool no_batching = false;     // it gains nothing from FI_MORE
  bool no_cq_data = false;      // writes carry no CQ data, whatever cq_data_size says
  bool pins_own_buffers = false;   // an endpoint with FI_HMEM calls the GPU's runtime whenever its pools grow
  bool no_dmabuf = false;          // it may take a dma-buf for an address range, and report success
  bool queue_overruns = false;     // nothing holds a peer's writes with CQ data back when the completion queue is full
  std::uint32_t reopens_from = 0;  // the provider's first version in which a failover cannot hang; 121 is 1.21
  std::uint32_t highest_class = any_class;  // if set, it uses only the FI_TC_ classes up to this one, and no DSCP value
};

/// A provider that is not listed is taken for a NIC that does what it advertises.
inline quirks quirks_of(std::string_view provider) {
  constexpr auto over_tcp = [](std::string_view name, tier rank) {
    return quirks{.provider = name,
                  .tier = rank,
                  .software = true,
                  .sockets = true,
                  .free_ordering = true,
                  .free_waiting = true,
                  .stale_wakeups = name.find(';') == std::string_view::npos,
                  .frees_reads_twice = true,
                  .hides_resets = true};
  };
  static constexpr std::array table{
      quirks{.provider = "verbs;ofi_rxm",
             .free_ordering = true,
             .free_waiting = true,
             .false_delivery = true,
             .no_batching = true,
             .pins_own_buffers = true,
             .reopens_from = 121,  // before it, a connection to a dead NIC blocks for 2 s
             .highest_class = FI_TC_UNSPEC},
      quirks{.provider = "cxi", .no_cq_data = true, .no_dmabuf = true, .highest_class = FI_TC_BULK_DATA},
      // Before 2.5, its fi_close waits for ever for sends that cannot end.
      quirks{.provider = "efa", .queue_overruns = true, .reopens_from = 205, .highest_class = FI_TC_LOW_LATENCY},
      over_tcp("tcp", tier::native_tcp),
      over_tcp("net", tier::native_tcp),
      over_tcp("tcp;ofi_rxm", tier::layered_tcp),
      over_tcp("net;ofi_rxm", tier::only_by_name),
      // rxd retransmits only while it is polled.
      quirks{.provider = "udp;ofi_rxd",
             .tier = tier::only_by_name,
             .software = true,
             .sockets = true,
             .free_ordering = true},
      quirks{.provider = "verbs;ofi_rxd", .tier = tier::only_by_name, .software = true, .free_ordering = true},
      quirks{.provider = "sockets", .tier = tier::only_by_name, .software = true, .sockets = true},
      quirks{.provider = "shm", .tier = tier::only_by_name, .software = true, .one_host = true},
      quirks{.provider = "sm2", .tier = tier::only_by_name, .software = true, .one_host = true},
      // These offer themselves on hosts that have no fast NIC.
      quirks{.provider = "psm3", .tier = tier::only_by_name},
      quirks{.provider = "ucx", .tier = tier::only_by_name},
  };
  for (const quirks& row : table) {
    if (row.provider == provider) return row;
  }
  const bool layered = provider.find(';') != std::string_view::npos || provider == "lnx";
  return {.provider = {}, .tier = layered ? tier::only_by_name : tier::rdma};
}

/// Where the completion queue can overrun, it gets room for all `arrivals` that the peers may have under way. If they
/// are too many, writes carry no CQ data, and their senders await delivery instead.
inline void bound_arrivals(profile& can, std::size_t arrivals) {
  constexpr std::size_t most = 32768;
  if (!quirks_of(can.name).queue_overruns) return;
  if (arrivals > most) {
    can.cq_data_bytes = 0;
  } else {
    can.arrivals = std::max(can.arrivals, arrivals);
  }
}

/// `accepts_delivery`: whether the provider answers hints that ask for FI_DELIVERY_COMPLETE.
inline profile profile_of(const fi_info& info, bool accepts_delivery) {
  constexpr std::size_t longest = std::size_t{1} << 30;  // providers that claim more still keep 32-bit lengths
  constexpr std::size_t longest_direct_efa_send = 8192;
  // rxm cuts a longer message into segments, and crashes if its endpoint closes between two of them.
  constexpr std::size_t longest_whole_rxm_send = 16384;
  const bool over_rxm = std::string_view(info.fabric_attr->prov_name).ends_with(";ofi_rxm");
  const auto has = [&](std::uint64_t caps) { return (info.caps & caps) == caps; };
  const quirks known = quirks_of(info.fabric_attr->prov_name);
  const bool direct_efa = info.fabric_attr->name != nullptr && std::string_view(info.fabric_attr->name) == "efa-direct";
  const std::size_t max_size = std::min(info.ep_attr->max_msg_size, longest);
  const auto cq_data = static_cast<unsigned>(info.domain_attr->cq_data_size);
  return {
      .name = info.fabric_attr->prov_name,
      .send_after_write = (info.tx_attr->msg_order & info.rx_attr->msg_order & FI_ORDER_SAW) != 0,
      .cq_data_bytes = known.no_cq_data || cq_data < sizeof(std::uint32_t) ? 0 : cq_data,
      .delivery_complete = accepts_delivery && !known.false_delivery,
      .write = has(FI_WRITE | FI_REMOTE_WRITE),
      .read = has(FI_READ | FI_REMOTE_READ),
      // A software provider would reach it through the vendor's runtime, which can wait for a waiting kernel.
      .device_memory = has(FI_HMEM | FI_READ | FI_REMOTE_READ) && !known.software,
      .software = known.software,
      .reopens = !known.one_host && FI_MAJOR(info.fabric_attr->prov_version) >= known.reopens_from,
      .fragile_reads = known.frees_reads_twice && fi_version() < FI_VERSION(1, 18),
      .max_rma = max_size,
      .max_message = std::min(max_size, direct_efa ? longest_direct_efa_send
                                        : over_rxm ? longest_whole_rxm_send
                                                   : longest),
      .receive_depth = info.rx_attr->size,
      .max_regions = info.domain_attr->mr_cnt == 0 ? SIZE_MAX : info.domain_attr->mr_cnt,
  };
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::fabric

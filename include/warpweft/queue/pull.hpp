// How a receiver reaches a sender's own memory on the same host, so that a message is copied once and not twice.
// Memory in a window is already mapped. The kernel reads other host memory, where it allows one process to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include <warpweft/host/runtime/world_core.hpp>
#include <warpweft/queue/protocol.hpp>
#include <warpweft/queue/source_process.hpp>
#include <warpweft/queue/transfer.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// The segment around `data`, if peers may have mapped it. Otherwise null.
inline std::shared_ptr<platform::segment> find_shared(memory_ref data, platform::segment_directory& segments) {
  std::shared_ptr<platform::segment> around = platform::segment::find_around(data.data, segments);
  return around && around->facts().handle.method != platform::export_method::none ? around : nullptr;
}

/// Says in an announcement where its `data` lies.
inline void offer_for_pull(header& head, memory_ref data, platform::segment_directory& segments) {
  if (data.on_host) head.address = reinterpret_cast<std::uintptr_t>(data.data);
  const std::shared_ptr<platform::segment> around = find_shared(data, segments);
  if (!around) return;
  head.segment = around->serial();
  head.place = platform::segment::distance(around->device_data(), data.data);
}

struct pull_source {
  memory_ref where;  // null if it cannot be pulled
  std::shared_ptr<platform::segment> mapping;

  /// `sender` must outlive the result.
  static pull_source of(const header& head, const source_process& sender, const world_core& world) {
    const auto mapping = head.segment == 0 ? nullptr : world.find_mapping(sender.token, head.segment);
    if (mapping && head.place <= mapping->size() && head.bytes <= mapping->size() - head.place) {
      const bool on_host = mapping->host() != nullptr;
      return {memory_ref{on_host ? mapping->host() : mapping->device_data(), on_host} + head.place, mapping};
    }
    if (sender.pid == 0) return {};
    return {{reinterpret_cast<std::byte*>(head.address), true, &sender}, nullptr};
  }

  [[nodiscard]] bool reaches(memory_ref to) const {
    return where.data != nullptr && (where.process == nullptr || to.on_host);
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

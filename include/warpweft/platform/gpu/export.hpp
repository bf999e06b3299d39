// Makes device memory known to other processes and to NICs, or records why that cannot be done.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <warpweft/platform/gpu/deferred_free.hpp>
#include <warpweft/platform/gpu/virtual_memory.hpp>
#include <warpweft/platform/segment.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::gpu {

static_assert(sizeof(vendor::ipc_handle) == sizeof(segment_handle::ipc));

/// What `segment_handle::ipc` holds for `export_method::virtual_memory`.
struct virtual_export {
  export_ticket ticket;
  std::uint64_t bytes;  // of the whole allocations
};

/// What it holds for `export_method::none`.
struct export_refusal {
  enum class cause : std::uint8_t { not_found, no_ipc_handle, pool, not_on_one_gpu, not_shareable, no_server };

  cause why = cause::not_found;
  status server_status = status::ok;
  vendor::code ipc_outcome = vendor::success;
};

template <class Payload>
void write_payload(segment_handle& handle, const Payload& payload) {
  static_assert(sizeof payload <= sizeof handle.ipc && std::is_trivially_copyable_v<Payload>);
  std::memcpy(handle.ipc.data(), &payload, sizeof payload);
}

template <class Payload>
Payload read_payload(const segment_handle& handle) {
  Payload payload{};
  std::memcpy(static_cast<void*>(&payload), handle.ipc.data(), sizeof payload);
  return payload;
}

[[noreturn]] inline void refuse_unexported(const segment_handle& handle) {
  using cause = export_refusal::cause;
  const auto refusal = read_payload<export_refusal>(handle);
  switch (refusal.why) {
    case cause::no_ipc_handle:
      throw_error(status::unsupported, "%sIpcGetMemHandle, called by its owner: %s reports \"%s\"%s",
                  vendor::call_prefix, vendor::runtime_name, vendor::describe(refusal.ipc_outcome), vendor::ipc_advice);
    case cause::pool:
      throw_error(status::unsupported,
                  "memory from a stream-ordered pool has no IPC handle, and sharing the whole pool is not supported; "
                  "allocate it with %sMalloc, or in PyTorch with the native allocator",
                  vendor::call_prefix);
    case cause::not_on_one_gpu:
      throw_error(status::unsupported, "part of it is mapped from another GPU or from the host; attach only the rest");
    case cause::not_shareable:
      throw_error(status::unsupported,
                  "%sMemCreate made it with no shareable handle type; set requestedHandleTypes to a POSIX file "
                  "descriptor, or for PyTorch's expandable segments set TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC=1",
                  vendor::driver_prefix);
    case cause::no_server:
      throw_error(status::unsupported, "its owner cannot start to hand out descriptors: %s",
                  refusal.server_status == status::out_of_resources
                      ? "it needs two file descriptors (ulimit -n) and a thread (ulimit -u)"
                      : "the system refuses it a Unix socket or an eventfd");
    case cause::not_found: break;
  }
  throw_error(status::unsupported, "its owner cannot find the allocation around it");
}

/// Keeps memory of the library's until every process that opened it has closed it.
inline void keep_for_importers(segment::description& facts) {
  auto importers = std::make_shared<lease>();
  facts.handle.file = importers->name();
  facts.owner = std::shared_ptr<void>(facts.device_data, [index = facts.nic.device, memory = std::move(facts.owner),
                                                          importers](void* /*device_data*/) mutable {
    deferred_frees.get().defer(index, deferred_free::ending::is_quick, std::move(memory), std::move(importers));
  });
}

/// False for memory from a pool or a virtual-memory call, which has no IPC handle.
inline bool export_by_ipc(segment::description& facts, void* base) {
  vendor::ipc_handle ipc{};
  if (const vendor::code exported = vendor::export_ipc(ipc, base != nullptr ? base : facts.device_data);
      !worked(exported)) {
    using cause = export_refusal::cause;
    const cause why = vendor::is_from_pool(facts.device_data) ? cause::pool : cause::no_ipc_handle;
    write_payload(facts.handle, export_refusal{.why = why, .ipc_outcome = exported});
    return false;
  }
  if (base == nullptr) return false;
  facts.handle.offset = segment::distance(base, facts.device_data);
  facts.handle.method = export_method::vendor_ipc;
  facts.handle.buffer = static_cast<std::uint32_t>(vendor::buffer_id(base));
  write_payload(facts.handle, ipc);
  if (facts.owner) keep_for_importers(facts);
  return true;
}

/// It needs no lease, since an importer's mapping keeps the physical memory alive.
inline void export_virtual(segment::description& facts, const virtual_range& range) {
  using cause = export_refusal::cause;
  if (!range.on_one_gpu) return write_payload(facts.handle, export_refusal{.why = cause::not_on_one_gpu});
  if (!range.shareable) return write_payload(facts.handle, export_refusal{.why = cause::not_shareable});
  try {
    const std::shared_ptr<const export_ticket> ticket = range.offer();
    facts.owner = together(std::move(facts.owner), ticket);
    facts.handle.offset = segment::distance(range.base, facts.device_data);
    facts.handle.method = export_method::virtual_memory;
    write_payload(facts.handle, virtual_export{*ticket, range.bytes});
  } catch (const error& failure) {
    write_payload(facts.handle, export_refusal{.why = cause::no_server, .server_status = failure.status()});
  }
}

/// Adds a dma-buf for NICs, if the driver has one to give.
inline void export_to_nics(segment::description& facts) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(facts.device_data) % page_size();
  std::uint64_t start = 0;
  file_descriptor dmabuf = adopt_descriptor(
      vendor::export_dmabuf(facts.device_data - lead, whole_units(lead + facts.handle.bytes, page_size()), start));
  if (!dmabuf) return;
  facts.nic.dmabuf = dmabuf.get();
  facts.nic.dmabuf_offset = start + lead;
  facts.owner = together(std::move(facts.owner), std::move(dmabuf));
}

/// ROCm 7.2 never frees memory that has had an IPC handle, so a rank with no neighbour asks for none.
inline void export_device(const device& on, segment::description& facts) {
  void* base = nullptr;
  std::size_t size = 0;
  const bool found = vendor::find_allocation(base, size, facts.device_data);
  const std::size_t offset = segment::distance(base, facts.device_data);
  const bool overruns = found && facts.handle.bytes > size - offset;
  if (on.has_neighbours() || overruns) {
    // A range of virtual memory may span several allocations. Such memory is known by its lack of an IPC handle.
    if (!export_by_ipc(facts, found ? base : nullptr)) {
      const auto range = virtual_range::around(on.index(), facts.device_data, facts.handle.bytes);
      if (range && on.has_neighbours()) export_virtual(facts, *range);
    } else if (overruns) {
      throw_error(status::out_of_bounds, "%zu bytes at offset %zu run past the end of an allocation of %zu bytes",
                  facts.handle.bytes, offset, size);
    }
  }
  export_to_nics(facts);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::gpu

// A GPU's memory, and pinned host memory. `platform/runtime.hpp` says what each call means.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include <warpweft/platform/gpu/deferred_free.hpp>
#include <warpweft/platform/gpu/export.hpp>
#include <warpweft/platform/gpu/virtual_memory.hpp>
#include <warpweft/platform/segment.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {
namespace gpu {

/// Drivers pack smaller allocations together, and a peer that maps one would map its neighbours too.
inline constexpr std::size_t sharing_granule = std::size_t{2} << 20U;

inline segment::description describe_device(int index, void* data, std::size_t bytes, std::shared_ptr<void> owner) {
  segment::description out;
  out.device_data = static_cast<std::byte*>(data);
  out.atomics = true;
  out.handle.bytes = bytes;
  out.handle.family = vendor::family;
  out.handle.kind = memory_kind::device;
  out.handle.gpu = pci_name_of(index);
  out.nic.interface = vendor::nic_interface;
  out.nic.device = index;
  out.owner = std::move(owner);
  return out;
}

/// It takes no atomics from kernels, since PCIe often cannot carry them.
inline segment::description describe_pinned(void* device_data, void* host, std::size_t bytes,
                                            std::shared_ptr<void> owner) {
  segment::description out;
  out.device_data = static_cast<std::byte*>(device_data);
  out.host = static_cast<std::byte*>(host);
  out.handle.bytes = bytes;
  out.handle.family = vendor::family;
  out.owner = std::move(owner);
  return out;
}

/// Pins all of `file`, and describes the `bytes` at `offset`.
inline segment::description pin_file(int index, const shared_file& file, std::size_t offset, std::size_t bytes) {
  const auto pages = std::make_shared<mapping>(file.bytes, MAP_SHARED, file.descriptor.get());
  check(vendor::pin(pages->data(), file.bytes),
        text("%sHostRegister cannot pin %zu bytes of host memory", vendor::call_prefix, file.bytes).c_str());
  std::shared_ptr<void> pinned = own(index, pages->data(), vendor::unpin, pages);
  void* device_data = nullptr;
  check(vendor::pinned_address(device_data, pages->data()), "cannot map pinned memory");
  auto out =
      describe_pinned(static_cast<std::byte*>(device_data) + offset, pages->data() + offset, bytes, std::move(pinned));
  out.handle.method = export_method::shared_file;
  out.handle.file = file.name;
  out.handle.offset = offset;
  return out;
}

inline void clear(int index, void* data, std::size_t bytes) {
  const vendor::stream copy_stream = deferred_frees.get().copy_stream(index);
  check(vendor::fill(copy_stream, data, 0, bytes), "cannot clear device memory");
  check(vendor::synchronize(copy_stream), "cannot clear device memory");
}

/// Zeroed. What was freed lazily is freed now if it has to be.
inline std::shared_ptr<void> allocate_with(vendor::code (*allocator)(void*&, std::size_t), int index,
                                           std::size_t bytes) {
  deferred_free& lazy = deferred_frees.get();
  void* data = nullptr;
  vendor::code outcome = allocator(data, bytes);
  while (!worked(outcome) &&
         (lazy.drop(deferred_free::ending::is_quick) || lazy.drop(deferred_free::ending::waits_for_device))) {
    outcome = allocator(data, bytes);
  }
  check(outcome, text("cannot allocate %zu bytes on GPU %d", bytes, index).c_str());
  std::shared_ptr<void> owner = own(index, data, vendor::free);
  clear(index, data, bytes);
  return owner;
}

/// A GPU that is hidden from this process cannot be asked, so it counts as having none.
inline bool has_atomics_on(int index, const pci_name& holder) {
  if (holder == pci_name_of(index)) return true;
  int other = 0;
  int native = 0;
  return holder.back() == '\0' && worked(vendor::find_device(other, holder.data())) &&
         worked(vendor::has_peer_atomics(native, index, other)) && native != 0;
}

inline void check_call(vendor::code outcome, const char* name) {
  check(outcome, text("%s%s", vendor::call_prefix, name).c_str());
}

/// How many mappings of other ranks' device memory this process has made and not closed.
[[gnu::visibility("default")]] inline constinit std::atomic<int> open_imports{0};

inline vendor::code close_import(void* base) {
  const vendor::code outcome = vendor::close_ipc(base);
  --open_imports;
  return outcome;
}

inline vendor::code close_reservation(void* reservation) {
  delete static_cast<address_reservation*>(reservation);
  --open_imports;
  return vendor::success;
}

/// Maps `whole` bytes of physical allocations for GPU `index`. The part that `handle` names starts at `offset` in them.
inline std::shared_ptr<segment> map_allocations(int index, const segment_handle& handle, std::size_t offset,
                                                std::size_t whole,
                                                const std::function<physical_memory(std::uint64_t)>& allocation_at) {
  if (offset > whole || handle.bytes > whole - offset) {
    throw_error(status::out_of_bounds,
                "%lu bytes at offset %zu run past the end of the %zu bytes that its owner offers", handle.bytes, offset,
                whole);
  }
  auto* reservation = new address_reservation(whole);
  ++open_imports;
  std::shared_ptr<void> owner = own(index, reservation, close_reservation);
  reservation->fill(index, allocation_at);
  auto facts = describe_device(index, reservation->data() + offset, handle.bytes, std::move(owner));
  facts.borrowed = true;
  facts.handle.gpu = handle.gpu;
  facts.atomics = has_atomics_on(index, handle.gpu);
  return segment::make(std::move(facts));
}

inline std::shared_ptr<segment> map_virtual(int index, const segment_handle& handle) {
  const auto offered = read_payload<virtual_export>(handle);
  const export_client owner(offered.ticket);
  return map_allocations(index, handle, handle.offset, offered.bytes,
                         [&](std::uint64_t offset) { return physical_memory::imported(owner.fetch(offset)); });
}

/// Peer access does not reach memory with no IPC handle. Within a process, virtual memory needs no shareable one.
inline std::shared_ptr<segment> map_sibling_without_ipc(int index, const segment::description& theirs) {
  const auto range = virtual_range::around(theirs.nic.device, theirs.device_data, theirs.handle.bytes);
  if (!range || !range->on_one_gpu) {
    if (theirs.handle.method == export_method::none) refuse_unexported(theirs.handle);
    throw_error(status::invalid_argument, "the attached memory is no longer mapped");
  }
  return map_allocations(index, theirs.handle, segment::distance(range->base, theirs.device_data), range->bytes,
                         [&](std::uint64_t offset) { return range->allocation_at(offset); });
}

/// A segment of another rank in this process, as GPU `index` reaches it.
inline std::shared_ptr<segment> map_sibling(int index, const std::shared_ptr<segment>& theirs) {
  const segment::description& facts = theirs->facts();
  if (theirs->size() == 0 || (facts.host == nullptr && facts.nic.device == index)) return theirs;
  segment::description mine = theirs->part(theirs->device_data(), theirs->size());
  if (facts.host != nullptr) {
    void* device_data = nullptr;
    check_call(vendor::pinned_address(device_data, facts.host), "HostGetDevicePointer");
    mine.device_data = static_cast<std::byte*>(device_data);
  } else {
    if (facts.handle.method != export_method::vendor_ipc) return map_sibling_without_ipc(index, facts);
    const vendor::code enabled = vendor::enable_peer(facts.nic.device);
    if (!worked(enabled) && enabled != vendor::peer_already_enabled) check_call(enabled, "DeviceEnablePeerAccess");
    mine.atomics = has_atomics_on(index, facts.handle.gpu);
  }
  return segment::make(std::move(mine));
}

/// A GPU opens another process's allocation once, however many windows and ranks use it.
inline std::shared_ptr<segment> map_by_ipc(int index, const segment_handle& handle) {
  const std::shared_ptr<segment> open = segment::find([&](const segment::description& facts) {
    return !facts.borrowed && facts.imported_from == handle.process && facts.nic.device == index &&
           facts.handle.ipc == handle.ipc && facts.handle.buffer == handle.buffer;
  });
  std::shared_ptr<void> whole = open ? open->facts().owner : nullptr;
  if (!whole) {
    const auto ipc = read_payload<vendor::ipc_handle>(handle);
    void* base = nullptr;
    auto held = handle.file.nonce == 0 ? nullptr : std::make_shared<lease>(handle.file);
    check_call(vendor::open_ipc(base, ipc), "IpcOpenMemHandle");
    ++open_imports;
    whole = own(index, base, close_import, std::move(held));
  }
  auto facts = describe_device(index, static_cast<std::byte*>(whole.get()) + handle.offset, handle.bytes, whole);
  facts.handle.ipc = handle.ipc;
  facts.handle.buffer = handle.buffer;
  facts.handle.gpu = handle.gpu;
  facts.imported_from = handle.process;
  facts.atomics = has_atomics_on(index, handle.gpu);
  return segment::make(std::move(facts));
}

}  // namespace gpu

inline std::shared_ptr<segment> allocate_shared(const device& on, memory_kind kind, std::size_t bytes) {
  const gpu::on_device here(on.index());
  if (kind == memory_kind::host) {
    shared_file file = shared_file::create(bytes);
    segment::description facts = gpu::pin_file(on.index(), file, 0, bytes);
    facts.owner = together(std::move(facts.owner), std::move(file.descriptor));
    return segment::make(std::move(facts));
  }
  const std::shared_ptr<void> memory =
      gpu::allocate_with(vendor::allocate_coherent, on.index(), whole_units(bytes, gpu::sharing_granule));
  segment::description facts = gpu::describe_device(on.index(), memory.get(), bytes, memory);
  gpu::export_device(on, facts);
  return segment::make(std::move(facts));
}

inline std::shared_ptr<segment> allocate_private(const device& on, std::size_t bytes) {
  const gpu::on_device here(on.index());
  const std::shared_ptr<void> memory = gpu::allocate_with(vendor::allocate, on.index(), bytes == 0 ? 1 : bytes);
  return segment::make(gpu::describe_device(on.index(), memory.get(), bytes, memory));
}

inline std::shared_ptr<segment> borrow(const device& on, void* data, std::size_t bytes) {
  const gpu::on_device here(on.index());
  segment::description facts;
  if (const std::shared_ptr<segment> around = segment::find_around(data)) {
    facts = around->part(data, bytes);
  } else if (bytes == 0) {
    facts = gpu::describe_pinned(data, data, 0, nullptr);
    facts.atomics = true;
  } else {
    void* device_data = nullptr;
    void* host = nullptr;
    int holder = on.index();
    if (!gpu::worked(vendor::locate(data, device_data, host, holder)) || device_data == nullptr) {
      throw_error(status::unsupported,
                  "attach: kernels and NICs cannot reach the %zu bytes of pageable or managed memory at %p; use "
                  "device memory or pinned host memory",
                  bytes, data);
    }
    facts = host != nullptr ? gpu::describe_pinned(device_data, host, bytes, nullptr)
                            : gpu::describe_device(holder, device_data, bytes, nullptr);
  }
  facts.borrowed = true;
  if (facts.handle.kind == memory_kind::device && bytes != 0) {
    if (facts.nic.device != on.index()) {
      throw_error(status::invalid_argument, "attach: the memory at %p is on GPU %d, but this rank uses GPU %d", data,
                  facts.nic.device, on.index());
    }
    facts.coherent = vendor::is_coherent(data, on.index());
    if (facts.handle.method == export_method::none) gpu::export_device(on, facts);
  }
  return segment::make(std::move(facts));
}

inline std::shared_ptr<segment> map_peer(const device& on, const segment_handle& handle,
                                         std::string* why = nullptr) noexcept try {
  if (handle.family != vendor::family) return nullptr;
  const gpu::on_device here(on.index());
  if (const auto sibling = segment::find_local(handle)) return gpu::map_sibling(on.index(), sibling);
  if (handle.host == 0 || handle.host != host_identity()) return nullptr;
  if (handle.method == export_method::vendor_ipc) return gpu::map_by_ipc(on.index(), handle);
  if (handle.method == export_method::virtual_memory) return gpu::map_virtual(on.index(), handle);
  if (handle.kind == memory_kind::device && handle.bytes != 0) gpu::refuse_unexported(handle);
  if (handle.method != export_method::shared_file) return nullptr;
  const shared_file file = shared_file::open(handle.file, handle.offset, handle.bytes);
  if (!file.descriptor) {
    throw_error(status::unsupported, "/proc/%d/fd/%d is out of reach, as from another PID namespace or user",
                handle.file.process, handle.file.descriptor);
  }
  return segment::make(gpu::pin_file(on.index(), file, handle.offset, handle.bytes));
} catch (const std::exception& failure) {
  if (why != nullptr) *why = failure.what();
  return nullptr;
}

inline void close_imports() {
  if (gpu::open_imports.load() != 0) gpu::deferred_frees.get().drop_all();
}

inline void upload(const device& on, std::byte* device_address, const void* src, std::size_t bytes) {
  if (bytes == 0) return;
  const gpu::on_device here(on.index());
  const vendor::stream copy_stream = gpu::deferred_frees.get().copy_stream(on.index());
  gpu::check(vendor::copy(copy_stream, device_address, src, bytes), "cannot copy to the GPU");
  gpu::check(vendor::synchronize(copy_stream), "cannot copy to the GPU");
}

inline std::uint64_t download_word(const device& on, const std::uint64_t* from) {
  const gpu::on_device here(on.index());
  const vendor::stream copy_stream = gpu::deferred_frees.get().copy_stream(on.index());
  std::uint64_t word = 0;
  gpu::check(vendor::copy(copy_stream, &word, from, sizeof word), "cannot copy from the GPU");
  gpu::check(vendor::synchronize(copy_stream), "cannot copy from the GPU");
  return word;
}

inline void zero(const device& on, const segment& memory, std::size_t offset, std::size_t bytes) {
  memory.check_range(offset, bytes);
  if (bytes == 0) return;
  if (memory.host() != nullptr) {
    std::memset(memory.host() + offset, 0, bytes);
  } else {
    const gpu::on_device here(on.index());
    gpu::clear(on.index(), memory.device_data() + offset, bytes);
  }
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

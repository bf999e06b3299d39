// The CPU back end's memory. `platform/runtime.hpp` says what each call means.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include <warpweft/core/limits.hpp>
#include <warpweft/platform/cpu/device.hpp>
#include <warpweft/platform/cpu/guard.hpp>
#include <warpweft/platform/segment.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {
namespace cpu {

/// From this size on, whole pages are cheaper than clearing bytes.
inline constexpr std::size_t large_range = std::size_t{256} << 10U;

inline memory_family family_of(const device& on) {
  return on.memory_is_host() ? memory_family::cpu : memory_family::guarded_cpu;
}

/// Memory that host code can touch. Beside guarded memory it plays a GPU's pinned memory, which takes no atomics.
inline segment::description describe(const device& on, memory_kind kind, void* data, std::size_t bytes) {
  segment::description out;
  out.device_data = out.host = static_cast<std::byte*>(data);
  out.atomics = on.memory_is_host();
  out.handle.bytes = bytes;
  out.handle.family = family_of(on);
  out.handle.kind = kind;
  return out;
}

/// Maps all of `file`, and describes the `bytes` at `offset`.
inline segment::description map_file(const device& on, memory_kind kind, const shared_file& file, std::size_t offset,
                                     std::size_t bytes) {
  segment::description out;
  if (kind == memory_kind::device && !on.memory_is_host()) {
    auto pages = std::make_shared<guarded_pages>(file);
    out = describe(on, kind, pages->data() + offset, bytes);
    out.host = nullptr;
    out.atomics = true;
    out.nic.interface = on.interface();
    out.owner = std::move(pages);
  } else {
    auto pages = std::make_shared<mapping>(file.bytes, MAP_SHARED, file.descriptor.get());
    out = describe(on, kind, pages->data() + offset, bytes);
    out.owner = std::move(pages);
  }
  out.handle.method = export_method::shared_file;
  out.handle.file = file.name;
  out.handle.offset = offset;
  return out;
}

/// Whether a driver holds any of this process's pages, as an RDMA NIC's does for registered memory.
inline bool has_pinned_pages() {
  const std::string report = read_file("/proc/self/status");
  const std::size_t field = report.find("VmPin:");
  return field == std::string::npos || std::strtoul(&report[field + std::strlen("VmPin:")], nullptr, 10) != 0;
}

}  // namespace cpu

inline std::shared_ptr<segment> allocate_shared(const device& on, memory_kind kind, std::size_t bytes) {
  shared_file file = shared_file::create(bytes);
  segment::description facts = cpu::map_file(on, kind, file, 0, bytes);
  facts.owner = together(std::move(facts.owner), std::move(file.descriptor));
  return segment::make(std::move(facts));
}

inline std::shared_ptr<segment> allocate_private(const device& on, std::size_t bytes) {
  if (!on.memory_is_host()) return allocate_shared(on, memory_kind::device, bytes);
  std::shared_ptr<void> memory;
  if (bytes >= cpu::large_range) {
    check_host_has(bytes);
    const auto pages = std::make_shared<mapping>(bytes, MAP_PRIVATE);
    memory = std::shared_ptr<void>(pages, pages->data());
  } else {  // from the heap, where AddressSanitizer knows the bounds
    void* block = nullptr;
    if (const int number = ::posix_memalign(&block, window_alignment, bytes == 0 ? 1 : bytes)) {
      throw_system_error(number, text("cannot allocate %zu bytes", bytes));
    }
    memory = std::shared_ptr<void>(std::memset(block, 0, bytes), &std::free);
  }
  segment::description facts = cpu::describe(on, memory_kind::device, memory.get(), bytes);
  facts.owner = std::move(memory);
  return segment::make(std::move(facts));
}

inline std::shared_ptr<segment> borrow(const device& on, void* data, std::size_t bytes) {
  if (const auto around = segment::find_around(data)) return segment::make(around->part(data, bytes));
  if (bytes != 0 && !on.memory_is_host()) {
    throw_error(status::unsupported,
                "attach: with guarded memory, kernels cannot reach the %zu bytes of ordinary memory at %p; use a "
                "buffer or a window",
                bytes, data);
  }
  segment::description facts = cpu::describe(on, memory_kind::host, data, bytes);
  facts.atomics = facts.atomics || bytes == 0;
  facts.borrowed = true;
  return segment::make(std::move(facts));
}

inline std::shared_ptr<segment> map_peer(const device& on, const segment_handle& handle,
                                         std::string* why = nullptr) noexcept try {
  if (handle.family != cpu::family_of(on)) return nullptr;
  if (auto local = segment::find_local(handle)) return local;
  if (handle.method != export_method::shared_file || handle.host == 0 || handle.host != host_identity()) return nullptr;
  const shared_file file = shared_file::open(handle.file, handle.offset, handle.bytes);
  return file.descriptor ? segment::make(cpu::map_file(on, handle.kind, file, handle.offset, handle.bytes)) : nullptr;
} catch (const std::exception& failure) {
  if (why != nullptr) *why = failure.what();
  return nullptr;
}

inline void upload(const device& /*on*/, std::byte* device_address, const void* src, std::size_t bytes) {
  if (bytes == 0) return;
  void* to = cpu::guarded_pages::reachable<void>(device_address, bytes);
  // Running kernels may poll a word, so a single one is stored atomically. The release pairs with their acquire.
  const bool aligned = reinterpret_cast<std::uintptr_t>(to) % bytes == 0;
  const auto store_as = [&]<class Word>(Word word) {
    std::memcpy(&word, src, sizeof word);
    __atomic_store_n(static_cast<Word*>(to), word, __ATOMIC_RELEASE);
  };
  if (aligned && bytes == sizeof(std::uint64_t)) {
    store_as(std::uint64_t{});
  } else if (aligned && bytes == sizeof(std::uint32_t)) {
    store_as(std::uint32_t{});
  } else {
    std::memcpy(to, src, bytes);
  }
}

inline std::uint64_t download_word(const device& on, const std::uint64_t* from) {
  if (!on.memory_is_host()) {
    from = static_cast<const std::uint64_t*>(cpu::guarded_pages::reachable<const void>(from, sizeof *from));
  }
  return __atomic_load_n(from, __ATOMIC_ACQUIRE);  // pairs with the release before a kernel's write
}

inline void zero(const device& /*on*/, const segment& memory, std::size_t offset, std::size_t bytes) {
  memory.check_range(offset, bytes);
  if (bytes == 0) return;
  auto* first = static_cast<std::byte*>(cpu::guarded_pages::reachable<void>(memory.device_data() + offset, bytes));
  // A NIC would go on using pinned pages that were given back, so those are cleared in place.
  if (bytes >= cpu::large_range && memory.facts().handle.method == export_method::shared_file &&
      !cpu::has_pinned_pages()) {
    const std::size_t page = page_size();
    const std::size_t head = (page - (reinterpret_cast<std::uintptr_t>(first) % page)) % page;
    const std::size_t whole = (bytes - head) / page * page;
    if (::madvise(first + head, whole, MADV_REMOVE) == 0) {
      std::memset(first, 0, head);
      std::memset(first + head + whole, 0, bytes - head - whole);
      return;
    }
  }
  std::memset(first, 0, bytes);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

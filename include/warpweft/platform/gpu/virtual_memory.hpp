// Memory that an application has mapped with the virtual-memory calls, as PyTorch's expandable segments are.
//
// One range of addresses may cover many physical allocations. A peer reserves a range of its own and maps each of them
// there, so the application's mapping and its access rights stay as they are. The owner keeps no reference to them.
#pragma once

#include <fcntl.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <warpweft/platform/export_server.hpp>
#include <warpweft/platform/gpu/device.hpp>

#if defined(WARPWEFT_CUDA)
#include <warpweft/platform/cuda/virtual_memory.hpp>
#else
#include <warpweft/platform/hip/virtual_memory.hpp>
#endif

namespace warpweft::inline WARPWEFT_ABI::detail::platform::gpu {

inline void check_driver(vendor::code outcome, const char* name) {
  if (outcome != vendor::success) check(outcome, text("%s%s", vendor::driver_prefix, name).c_str());
}

/// Owns a descriptor that a driver made, and keeps it from programs that this process starts.
inline file_descriptor adopt_descriptor(int number) {
  if (number >= 0) ::fcntl(number, F_SETFD, FD_CLOEXEC);
  return file_descriptor(number);
}

/// A reference to one physical allocation.
class physical_memory {
 public:
  /// The one that is mapped around `address`, if a virtual-memory call mapped it.
  static std::optional<physical_memory> around(void* address) {
    void* base = nullptr;
    std::size_t bytes = 0;
    vendor::physical_handle handle{};
    if (!vendor::find_allocation(base, bytes, address) || vendor::retain(handle, address) != vendor::success) {
      return std::nullopt;
    }
    return physical_memory(handle, base, bytes);
  }

  /// The one whose mapping on GPU `index` starts at `address`.
  static physical_memory at(int index, std::byte* address) {
    const on_device here(index);
    std::optional<physical_memory> found = around(address);
    if (!found || found->base() != address) {
      throw_error(status::invalid_argument, "the attached memory at %p is no longer mapped",
                  static_cast<void*>(address));
    }
    return std::move(*found);
  }

  static physical_memory imported(shareable_handle theirs) {
    vendor::physical_handle handle{};
    check_driver(theirs.descriptor ? vendor::import_descriptor(handle, theirs.descriptor.get())
                                   : vendor::import_opaque(handle, theirs.opaque.data()),
                 "MemImportFromShareableHandle");
    return {handle, nullptr, theirs.bytes};
  }

  physical_memory(physical_memory&& other) noexcept
      : handle_(std::exchange(other.handle_, std::nullopt)), base_(other.base_), bytes_(other.bytes_) {}
  physical_memory(const physical_memory&) = delete;
  physical_memory& operator=(const physical_memory&) = delete;
  physical_memory& operator=(physical_memory&&) = delete;
  ~physical_memory() {
    if (handle_) worked(vendor::release(*handle_));
  }

  [[nodiscard]] vendor::physical_handle native() const { return *handle_; }
  /// Where the application has mapped it; null if it was imported.
  [[nodiscard]] std::byte* base() const { return base_; }
  [[nodiscard]] std::size_t size() const { return bytes_; }

  /// If the driver does not say, it is on no GPU and has no handles.
  [[nodiscard]] vendor::physical_facts facts() const {
    vendor::physical_facts out;
    return worked(vendor::get_facts(out, native())) ? out : vendor::physical_facts{};
  }

  [[nodiscard]] shareable_handle exported() const {
    shareable_handle out;
    int descriptor = -1;
    check_driver(facts().has_descriptor() ? vendor::export_descriptor(descriptor, native())
                                          : vendor::export_opaque(out.opaque.data(), native()),
                 "MemExportToShareableHandle");
    out.descriptor = adopt_descriptor(descriptor);
    out.bytes = bytes_;
    return out;
  }

 private:
  physical_memory(vendor::physical_handle handle, void* base, std::size_t bytes)
      : handle_(handle), base_(static_cast<std::byte*>(base)), bytes_(bytes) {}

  std::optional<vendor::physical_handle> handle_;
  std::byte* base_;
  std::size_t bytes_;
};

/// The whole physical allocations under some attached memory.
struct virtual_range {
  int index = 0;  // the GPU
  std::byte* base = nullptr;
  std::size_t bytes = 0;
  bool on_one_gpu = true;
  bool shareable = true;  // each was made with a type of handle that another process can import

  /// Nothing if no virtual-memory call mapped `data`. Throws if the `bytes` there are not all mapped.
  static std::optional<virtual_range> around(int index, std::byte* data, std::size_t bytes) {
    const on_device here(index);
    if (vendor::is_from_pool(data)) return std::nullopt;
    virtual_range range{.index = index};
    for (std::size_t covered = 0; covered < bytes;) {
      const std::optional<physical_memory> next = physical_memory::around(data + covered);
      if (!next && covered == 0) return std::nullopt;
      if (!next) {
        throw_error(status::out_of_bounds, "%zu bytes at %p run past the end of the %zu bytes that are mapped there",
                    bytes, static_cast<void*>(data), covered);
      }
      const vendor::physical_facts facts = next->facts();
      range.on_one_gpu = range.on_one_gpu && facts.is_on(index);
      range.shareable = range.shareable && (facts.has_descriptor() || facts.has_opaque_handle());
      if (next->base() == nullptr) {  // some drivers give none for host memory, so the rest cannot be found
        range.on_one_gpu = false;
        break;
      }
      if (covered == 0) range.base = next->base();
      range.bytes += next->size();
      covered = segment::distance(data, next->base() + next->size());
    }
    return range;
  }

  [[nodiscard]] physical_memory allocation_at(std::uint64_t offset) const {
    if (offset >= bytes) throw_error(status::out_of_bounds, "offset %lu is outside the attached memory", offset);
    return physical_memory::at(index, base + offset);
  }

  /// Lets other processes fetch the allocations, until the result is dropped.
  [[nodiscard]] std::shared_ptr<const export_ticket> offer() const {
    return export_server::offer([range = *this](std::uint64_t offset) {
      // The driver's calls need a context, and a new thread has none, although it counts as being on GPU 0.
      check(vendor::set_device(range.index), "cannot select the GPU");
      const on_device here(range.index);
      return range.allocation_at(offset).exported();
    });
  }
};

/// Owns a range of addresses and what is mapped there. No kernel may be using it when it is destroyed.
class address_reservation {
 public:
  explicit address_reservation(std::size_t bytes) : bytes_(bytes) {
    check_driver(vendor::reserve(base_, bytes), "MemAddressReserve");
  }
  address_reservation(const address_reservation&) = delete;
  address_reservation(address_reservation&&) = delete;
  address_reservation& operator=(const address_reservation&) = delete;
  address_reservation& operator=(address_reservation&&) = delete;
  ~address_reservation() {
    for (; !starts_.empty(); starts_.pop_back()) {
      worked(vendor::unmap(data() + starts_.back(), mapped_ - starts_.back()));
      mapped_ = starts_.back();
    }
    worked(vendor::unreserve(base_, bytes_));
  }

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(base_); }

  /// Maps `allocation_at(offset)` at each offset in turn until the range is full, and opens it to GPU `index`.
  void fill(int index, const std::function<physical_memory(std::uint64_t)>& allocation_at) {
    while (mapped_ < bytes_) {
      const physical_memory next = allocation_at(mapped_);
      if (next.size() == 0 || next.size() > bytes_ - mapped_) {
        throw_error(status::invalid_argument, "its owner has mapped other memory there since it was attached");
      }
      check_driver(vendor::map(data() + mapped_, next.size(), next.native()), "MemMap");
      starts_.push_back(mapped_);
      mapped_ += next.size();
    }
    check_driver(vendor::allow_access(base_, bytes_, index), "MemSetAccess");
  }

 private:
  void* base_ = nullptr;
  std::size_t bytes_;
  std::size_t mapped_ = 0;
  std::vector<std::size_t> starts_;  // of the mappings
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::gpu

// The driver's virtual-memory calls. `platform/hip/virtual_memory.hpp` has the same names.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <warpweft/platform/cuda/runtime.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::vendor {

using physical_handle = unsigned long long;  // CUmemGenericAllocationHandle

inline constexpr const char* driver_prefix = "cu";
/// Follows the runtime's error, for memory that has no IPC handle and is of no kind that these calls know.
inline constexpr const char* ipc_advice = "";

inline constexpr int device_location = 1;    // CU_MEM_LOCATION_TYPE_DEVICE
inline constexpr int descriptor_handle = 1;  // CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
inline constexpr int fabric_handle = 8;      // CU_MEM_HANDLE_TYPE_FABRIC, which is 64 bytes

/// CUmemAllocationProp.
struct physical_facts {
  int type = 0;
  int handle_types = 0;
  int location_type = 0;
  int location = 0;
  std::array<std::uint64_t, 2> unused{};

  [[nodiscard]] bool is_on(int index) const { return location_type == device_location && location == index; }
  [[nodiscard]] bool has_descriptor() const { return (handle_types & descriptor_handle) != 0; }
  /// Allocators ask for these in place of descriptors on hosts with an IMEX channel.
  [[nodiscard]] bool has_opaque_handle() const { return (handle_types & fabric_handle) != 0; }
};

/// The driver numbers its errors as the runtime does.
template <class... Parameters>
code call_driver(const char* name, Parameters... arguments) {
  const auto function = driver_function<Parameters...>(name);
  return function == nullptr ? cudaErrorNotSupported : static_cast<code>(function(arguments...));
}

inline bool is_from_pool(void* data) {
  constexpr int pool_attribute = 17;  // CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
  void* pool = nullptr;
  return call_driver("cuPointerGetAttribute", static_cast<void*>(&pool), pool_attribute, data) == success &&
         pool != nullptr;
}

/// It fails unless a virtual-memory call mapped the address.
inline code retain(physical_handle& out, void* data) { return call_driver("cuMemRetainAllocationHandle", &out, data); }
inline code release(physical_handle memory) { return call_driver("cuMemRelease", memory); }

inline code get_facts(physical_facts& facts, physical_handle memory) {
  return call_driver("cuMemGetAllocationPropertiesFromHandle", static_cast<void*>(&facts), memory);
}

inline code export_descriptor(int& descriptor, physical_handle memory) {
  return call_driver("cuMemExportToShareableHandle", static_cast<void*>(&descriptor), memory, descriptor_handle, 0ULL);
}

inline code export_opaque(void* opaque, physical_handle memory) {
  return call_driver("cuMemExportToShareableHandle", opaque, memory, fabric_handle, 0ULL);
}

/// The caller still owns the descriptor.
inline code import_descriptor(physical_handle& out, int descriptor) {
  void* by_value = reinterpret_cast<void*>(static_cast<std::intptr_t>(descriptor));
  return call_driver("cuMemImportFromShareableHandle", &out, by_value, descriptor_handle);
}

inline code import_opaque(physical_handle& out, void* opaque) {
  return call_driver("cuMemImportFromShareableHandle", &out, opaque, fabric_handle);
}

inline code reserve(void*& base, std::size_t bytes) {
  return call_driver("cuMemAddressReserve", &base, bytes, std::size_t{0}, 0ULL, 0ULL);
}

inline code unreserve(void* base, std::size_t bytes) { return call_driver("cuMemAddressFree", base, bytes); }

/// The mapping keeps the memory alive, so the handle may be released.
inline code map(void* at, std::size_t bytes, physical_handle memory) {
  return call_driver("cuMemMap", at, bytes, std::size_t{0}, memory, 0ULL);
}

/// Takes what one call of `map` took. It need not wait for the kernels that use it.
inline code unmap(void* at, std::size_t bytes) { return call_driver("cuMemUnmap", at, bytes); }

/// Lets GPU `index` read and write a range that is mapped throughout. Peer access does not apply to such memory.
inline code allow_access(void* base, std::size_t bytes, int index) {
  constexpr int read_and_write = 3;                                         // CU_MEM_ACCESS_FLAGS_PROT_READWRITE
  const std::array<int, 3> access{device_location, index, read_and_write};  // CUmemAccessDesc
  return call_driver("cuMemSetAccess", base, bytes, static_cast<const void*>(access.data()), std::size_t{1});
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::vendor

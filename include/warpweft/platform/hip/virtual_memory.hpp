// The names of `platform/cuda/virtual_memory.hpp`. Every call is refused, so such memory takes the network.
//
// HIP has calls like CUDA's, marked as beta, but they cannot be trusted with memory that the application owns. In older
// releases `hipMemRetainAllocationHandle` takes no reference, so the release that must follow drops the application's.
// In some newer ones, closing an exported or an imported descriptor breaks later calls.
#pragma once

#include <cstddef>

#include <warpweft/platform/hip/runtime.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::vendor {

using physical_handle = void*;

inline constexpr const char* driver_prefix = "hip";
inline constexpr const char* ipc_advice =
    "; memory from a pool or a virtual-memory call, such as PyTorch's expandable segments, has no IPC handle, and "
    "HIP's other ways to share it are not supported, so allocate it with hipMalloc";

struct physical_facts {
  [[nodiscard]] static bool is_on(int /*index*/) { return false; }
  [[nodiscard]] static bool has_descriptor() { return false; }
  [[nodiscard]] static bool has_opaque_handle() { return false; }
};

inline bool is_from_pool(void* /*data*/) { return false; }
inline code retain(physical_handle& /*out*/, void* /*data*/) { return hipErrorNotSupported; }
inline code release(physical_handle /*memory*/) { return hipErrorNotSupported; }
inline code get_facts(physical_facts& /*facts*/, physical_handle /*memory*/) { return hipErrorNotSupported; }
inline code export_descriptor(int& /*descriptor*/, physical_handle /*memory*/) { return hipErrorNotSupported; }
inline code export_opaque(void* /*opaque*/, physical_handle /*memory*/) { return hipErrorNotSupported; }
inline code import_descriptor(physical_handle& /*out*/, int /*descriptor*/) { return hipErrorNotSupported; }
inline code import_opaque(physical_handle& /*out*/, void* /*opaque*/) { return hipErrorNotSupported; }
inline code reserve(void*& /*base*/, std::size_t /*bytes*/) { return hipErrorNotSupported; }
inline code unreserve(void* /*base*/, std::size_t /*bytes*/) { return hipErrorNotSupported; }
inline code map(void* /*at*/, std::size_t /*bytes*/, physical_handle /*memory*/) { return hipErrorNotSupported; }
inline code unmap(void* /*at*/, std::size_t /*bytes*/) { return hipErrorNotSupported; }
inline code allow_access(void* /*base*/, std::size_t /*bytes*/, int /*index*/) { return hipErrorNotSupported; }

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::vendor

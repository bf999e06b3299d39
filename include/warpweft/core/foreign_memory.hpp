// Describes memory to a NIC, so that `platform/` and `fabric/` need not know each other.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Whose memory it is, in the terms of libfabric's `fi_hmem_iface`.
enum class memory_interface : std::uint8_t { system, cuda, rocr };

struct foreign_memory {
  void* data = nullptr;
  std::size_t bytes = 0;
  memory_interface interface = memory_interface::system;
  int device = 0;                   // the GPU's ordinal
  int dmabuf = -1;                  // a borrowed dma-buf descriptor, if the driver gave one
  std::uint64_t dmabuf_offset = 0;  // where `data` lies within it
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

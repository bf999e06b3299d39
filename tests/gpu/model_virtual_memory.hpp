// The model's virtual-memory calls. They take the driver's own types, so they also check the library's copies of those.
#pragma once

#include <cuda.h>
#include <sys/stat.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "gpu/model_state.hpp"

namespace model::driver {

inline constexpr std::size_t granule = std::size_t{2} << 20U;
inline constexpr int fabric_type = 8;  // CU_MEM_HANDLE_TYPE_FABRIC, which CUDA 12.0 lacks

/// It lives while a handle or a mapping names it.
struct physical {
  shared_file file;
  CUmemAllocationProp facts;
};

struct mapped {
  std::shared_ptr<physical> memory;
  std::size_t bytes;
  std::set<int> access;  // the GPUs that may read and write it
};

/// Kernels would use `front`, and the model reaches the same bytes in `back`.
struct reservation {
  explicit reservation(std::size_t bytes)
      : front(bytes, MAP_PRIVATE, -1, PROT_NONE), back(bytes, MAP_PRIVATE, -1, PROT_NONE) {}

  mapping front, back;
};

inline std::map<CUmemGenericAllocationHandle, std::shared_ptr<physical>> handles;  // one for each reference
inline std::map<CUdeviceptr, std::unique_ptr<reservation>> reservations;
inline std::map<CUdeviceptr, mapped> mappings;

inline CUdeviceptr number(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

/// Null if nothing is mapped there.
inline std::pair<const CUdeviceptr, mapped>* mapping_around(CUdeviceptr address) {
  const auto above = mappings.upper_bound(address);
  if (above == mappings.begin()) return nullptr;
  auto& below = *std::prev(above);
  return address - below.first < below.second.bytes ? &below : nullptr;
}

/// Null unless all the bytes are in one reservation.
inline std::byte* behind(CUdeviceptr address, std::size_t bytes) {
  const auto above = reservations.upper_bound(address);
  if (above == reservations.begin()) return nullptr;
  const auto& [start, below] = *std::prev(above);
  return address - start + bytes <= below->back.size() ? below->back.data() + (address - start) : nullptr;
}

inline std::uint64_t inode_of(int descriptor) {
  struct stat facts{};
  return ::fstat(descriptor, &facts) == 0 ? facts.st_ino : 0;
}

inline CUresult new_handle(CUmemGenericAllocationHandle* out, std::shared_ptr<physical> memory) {
  if (!memory) return CUDA_ERROR_INVALID_VALUE;
  handles[*out = ++last_id] = std::move(memory);
  return CUDA_SUCCESS;
}

/// For a call that no correct program makes.
inline CUresult misuse() {
  ++state.bad_handles;
  return CUDA_ERROR_INVALID_VALUE;
}

inline CUresult create(CUmemGenericAllocationHandle* out, std::size_t bytes, const CUmemAllocationProp& facts) {
  const auto lock = enter();
  return new_handle(out, std::make_shared<physical>(physical{shared_file::create(bytes), facts}));
}

inline CUresult retain(CUmemGenericAllocationHandle* out, void* address) {
  const auto* found = mapping_around(number(address));
  return new_handle(out, found == nullptr ? nullptr : found->second.memory);
}

inline CUresult release(CUmemGenericAllocationHandle handle) {
  return handles.erase(handle) == 1 ? CUDA_SUCCESS : misuse();
}

inline CUresult get_facts(CUmemAllocationProp* out, CUmemGenericAllocationHandle handle) {
  *out = handles.at(handle)->facts;
  return CUDA_SUCCESS;
}

/// Only as a type that the allocation was made with. Nothing promises that `exec` closes the descriptor.
inline CUresult export_handle(void* out, CUmemGenericAllocationHandle handle, int type, unsigned long long flags) {
  const std::shared_ptr<physical>& memory = handles.at(handle);
  if ((memory->facts.requestedHandleTypes & type) == 0 || flags != 0) return misuse();
  const std::array<std::uint64_t, 8> name{inode_of(memory->file.descriptor.get())};
  if (type == fabric_type) return std::memcpy(out, name.data(), sizeof name), CUDA_SUCCESS;
  *static_cast<int*>(out) = ::dup(memory->file.descriptor.get());
  return *static_cast<int*>(out) < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

/// A descriptor comes by value, and a fabric handle by address.
inline CUresult import_handle(CUmemGenericAllocationHandle* out, void* theirs, int type) {
  std::uint64_t inode = 0;
  if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
    const auto descriptor = static_cast<int>(number(theirs));
    state.bad_handles += ::fcntl(descriptor, F_GETFD) != FD_CLOEXEC;
    inode = inode_of(descriptor);
  } else {
    std::memcpy(&inode, theirs, sizeof inode);
  }
  for (const auto& [start, each] : mappings) {
    if (inode_of(each.memory->file.descriptor.get()) == inode) return new_handle(out, each.memory);
  }
  return CUDA_ERROR_INVALID_VALUE;
}

inline CUresult reserve(CUdeviceptr* out, std::size_t bytes, std::size_t alignment, CUdeviceptr /*hint*/,
                        unsigned long long flags) {
  if (bytes == 0 || bytes % granule != 0 || alignment % granule != 0 || flags != 0) return misuse();
  auto made = std::make_unique<reservation>(bytes);
  *out = number(made->front.data());
  reservations[*out] = std::move(made);
  return CUDA_SUCCESS;
}

inline CUresult unreserve(CUdeviceptr start, std::size_t bytes) {
  const auto found = reservations.find(start);
  if (found == reservations.end() || found->second->front.size() != bytes ||
      mappings.lower_bound(start) != mappings.lower_bound(start + bytes)) {
    return misuse();
  }
  reservations.erase(found);
  return CUDA_SUCCESS;
}

/// The whole allocation, in a free part of a reservation. No GPU may touch it yet.
inline CUresult map(CUdeviceptr start, std::size_t bytes, std::size_t offset, CUmemGenericAllocationHandle handle,
                    unsigned long long flags) {
  const std::shared_ptr<physical>& memory = handles.at(handle);
  std::byte* back = behind(start, bytes);
  if (back == nullptr || bytes != memory->file.bytes || offset != 0 || flags != 0 || mapping_around(start) != nullptr) {
    return misuse();
  }
  ::mmap(back, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory->file.descriptor.get(), 0);
  mappings[start] = {memory, bytes, {}};
  return CUDA_SUCCESS;
}

/// Exactly one mapping. Whether it waits for running kernels or pulls the memory from under them, that is a fault.
inline CUresult unmap(CUdeviceptr start, std::size_t bytes) {
  const auto found = mappings.find(start);
  if (found == mappings.end() || found->second.bytes != bytes) return misuse();
  wait_for_device();
  ::mprotect(behind(start, bytes), bytes, PROT_NONE);
  mappings.erase(found);
  return CUDA_SUCCESS;
}

/// Whole mappings, with no gap between them.
inline CUresult set_access(CUdeviceptr start, std::size_t bytes, const CUmemAccessDesc* wanted, std::size_t count) {
  if (count != 1 || wanted->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
      wanted->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    return misuse();
  }
  for (CUdeviceptr at = start; at != start + bytes; at += mappings.at(at).bytes) {
    if (!mappings.contains(at)) return misuse();
    mapped& each = mappings.at(at);
    if (!state.peer_access && each.memory->facts.location.id != wanted->location.id) return CUDA_ERROR_INVALID_DEVICE;
    each.access.insert(wanted->location.id);
  }
  return CUDA_SUCCESS;
}

/// Adds what all the calls share: a thread needs a context, and a test may have one of them fail.
template <auto Call>
struct entry;

template <class... Parameters, CUresult (*Call)(Parameters...)>
struct entry<Call> {
  static inline std::string name;

  static int call(Parameters... arguments) {
    const auto lock = enter_without_context();
    if (!has_context) return CUDA_ERROR_INVALID_CONTEXT;
    if (name == state.failing_call && state.calls_before_failure-- <= 0) return CUDA_ERROR_OUT_OF_MEMORY;
    return Call(arguments...);
  }

  static std::pair<const std::string, void*> named(const char* text) {
    name = text;
    return {name, reinterpret_cast<void*>(&call)};
  }
};

inline const std::map<std::string, void*>& calls() {
  static const std::map<std::string, void*> all{entry<retain>::named("cuMemRetainAllocationHandle"),
                                                entry<release>::named("cuMemRelease"),
                                                entry<get_facts>::named("cuMemGetAllocationPropertiesFromHandle"),
                                                entry<export_handle>::named("cuMemExportToShareableHandle"),
                                                entry<import_handle>::named("cuMemImportFromShareableHandle"),
                                                entry<reserve>::named("cuMemAddressReserve"),
                                                entry<unreserve>::named("cuMemAddressFree"),
                                                entry<map>::named("cuMemMap"),
                                                entry<unmap>::named("cuMemUnmap"),
                                                entry<set_access>::named("cuMemSetAccess")};
  return all;
}

}  // namespace model::driver

// A model of CUDA's runtime with two GPUs, for testing the host code that the CUDA and HIP platforms share.
//
// Device memory faults when host code touches it. A kernel is never run: it counts as running, and as waiting for
// someone, until its stream is synchronized. A call that would wait for such a kernel is counted as a stall.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include <warpweft/platform/shared_file.hpp>

struct CUstream_st {
  bool busy = false;
  bool capturing = false;
};

struct CUevent_st {
  cudaStream_t after = nullptr;
};

namespace model {

using warpweft::detail::platform::mapping;
using warpweft::detail::platform::shared_file;

struct allocation {
  allocation(std::shared_ptr<shared_file> shared, int on)
      : file(std::move(shared)),
        front(file->bytes, MAP_SHARED, file->descriptor.get(), PROT_NONE),
        back(file->bytes, MAP_SHARED, file->descriptor.get()),
        device(on) {}

  std::shared_ptr<shared_file> file;
  mapping front, back;
  int device;
};

/// What a test sets, and what it reads back.
struct knobs {
  int devices = 2;
  bool peer_atomics = true;
  bool ipc = true;
  std::size_t most_allocations = 1000;
  int stalls = 0, broken_captures = 0, calls_by_strangers = 0, ipc_opens = 0, kernels_loaded = 0;
  unsigned last_threads = 0;
  std::size_t last_dmabuf_bytes = 0;
};

inline knobs state;
inline std::recursive_mutex mutex;
inline std::map<std::byte*, std::unique_ptr<allocation>> allocations;
inline std::map<std::byte*, std::size_t> pinned;
inline std::set<cudaStream_t> streams;
inline std::set<std::pair<int, int>> peers;
inline thread_local bool may_call = false;  // false in the library's own threads
inline thread_local int current = 0;
inline thread_local cudaError_t last_error = cudaSuccess;
inline thread_local cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;

/// Every call starts with it.
inline std::unique_lock<std::recursive_mutex> enter() {
  std::unique_lock lock(mutex);
  if (!may_call) ++state.calls_by_strangers;
  return lock;
}

inline cudaError_t fail(cudaError_t what) { return last_error = what; }

template <class T, class Value>
cudaError_t answer(T* out, Value value) {
  const auto lock = enter();
  *out = static_cast<T>(value);
  return cudaSuccess;
}

inline allocation* around(const void* address) {
  const auto above = allocations.upper_bound(static_cast<std::byte*>(const_cast<void*>(address)));
  if (above == allocations.begin()) return nullptr;
  allocation& below = *std::prev(above)->second;
  return address < below.front.data() + below.front.size() ? &below : nullptr;
}

inline void* reachable(const void* address) {
  const allocation* found = around(address);
  if (found == nullptr) return const_cast<void*>(address);
  return found->back.data() + (static_cast<const std::byte*>(address) - found->front.data());
}

inline cudaError_t add(void** out, const std::shared_ptr<shared_file>& file) {
  auto made = std::make_unique<allocation>(file, current);
  *out = made->front.data();
  allocations[made->front.data()] = std::move(made);
  return cudaSuccess;
}

inline void unsafe_during_capture() {
  for (cudaStream_t each : streams) state.broken_captures += each->capturing && mode != cudaStreamCaptureModeRelaxed;
}

inline cudaError_t wait_for_device() {
  for (cudaStream_t each : streams) {
    state.stalls += std::exchange(each->busy, false);
    state.broken_captures += each->capturing;
  }
  return cudaSuccess;
}

template <class Table>
cudaError_t remove(Table& from, void* address) {
  const auto lock = enter();
  wait_for_device();
  return from.erase(static_cast<std::byte*>(address)) == 1 ? cudaSuccess : fail(cudaErrorInvalidValue);
}

inline int address_range(void** base, std::size_t* bytes, void* address) {
  const auto lock = enter();
  const allocation* found = around(address);
  if (found == nullptr) return 1;
  *base = found->front.data();
  *bytes = found->front.size();
  return 0;
}

inline int export_dmabuf(void* out, void* address, std::size_t bytes, int /*kind*/, unsigned long long /*flags*/) {
  const auto lock = enter();
  const std::size_t page = warpweft::detail::platform::page_size();
  if ((reinterpret_cast<std::uintptr_t>(address) | bytes) % page != 0) return 1;
  state.last_dmabuf_bytes = bytes;
  *static_cast<int*>(out) = ::dup(around(address)->file->descriptor.get());
  return 0;
}

inline cudaError_t look_up(const std::string& name, void** out, cudaDriverEntryPointQueryResult* outcome) {
  const auto erased = [](auto function) { return reinterpret_cast<void*>(+function); };
  const std::map<std::string, void*> driver{
      {"cuMemGetAddressRange", erased(address_range)},
      {"cuMemGetHandleForAddressRange", erased(export_dmabuf)},
      {"cuFuncGetModule", erased([](void**, cudaFunction_t) { return 0; })},
      {"cuModuleGetFunctionCount", erased([](unsigned* count, void*) { return *count = 3, 0; })},
      {"cuModuleEnumerateFunctions", erased([](cudaFunction_t*, unsigned, void*) { return 0; })},
      {"cuFuncLoad", erased([](cudaFunction_t) { return ++state.kernels_loaded, 0; })}};
  *outcome = cudaDriverEntryPointSuccess;
  return answer(out, driver.at(name));
}

}  // namespace model

// These definitions keep the real runtime out of the program, so only one of its files may include them.
// NOLINTBEGIN(misc-definitions-in-headers, readability-inconsistent-declaration-parameter-name)
extern "C" {
using namespace model;

const char* cudaGetErrorString(cudaError_t) { return "the model refuses"; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** out, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* outcome) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** out, unsigned long long,
                                    cudaDriverEntryPointQueryResult* outcome) {
#endif
  return look_up(name, out, outcome);
}

cudaError_t cudaGetDeviceCount(int* n) {
  return state.devices == 0 ? fail(cudaErrorNoDevice) : answer(n, state.devices);
}
cudaError_t cudaGetDevice(int* index) { return answer(index, current); }
cudaError_t cudaSetDevice(int index) { return answer(&current, index); }
cudaError_t cudaDeviceSynchronize() { return enter(), wait_for_device(); }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* facts, int) {
  return answer(facts, cudaDeviceProp{.name = "model"});
}
cudaError_t cudaDeviceGetByPCIBusId(int* index, const char* name) { return answer(index, name[6] - '0'); }
cudaError_t cudaDeviceGetP2PAttribute(int* yes, cudaDeviceP2PAttr, int, int) { return answer(yes, state.peer_atomics); }

cudaError_t cudaDeviceGetPCIBusId(char* out, int room, int index) {
  std::snprintf(out, static_cast<std::size_t>(room), "0000:A%d:00.0", index);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  return answer(value, which == cudaDevAttrMultiProcessorCount            ? 10
                       : which == cudaDevAttrMaxSharedMemoryPerBlockOptin ? 100'000
                                                                          : 0);
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  const auto lock = enter();
  return peers.emplace(current, peer).second ? cudaSuccess : fail(cudaErrorPeerAccessAlreadyEnabled);
}

cudaError_t cudaMalloc(void** out, std::size_t bytes) {
  const auto lock = enter();
  unsafe_during_capture();
  if (allocations.size() >= state.most_allocations) return fail(cudaErrorMemoryAllocation);
  add(out, std::make_shared<shared_file>(shared_file::create(bytes)));
  std::memset(reachable(*out), 0xee, 1);
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) { return model::remove(allocations, data); }
cudaError_t cudaIpcCloseMemHandle(void* data) { return model::remove(allocations, data); }
cudaError_t cudaHostUnregister(void* data) { return model::remove(pinned, data); }
cudaError_t cudaHostGetDevicePointer(void** out, void* host, unsigned) { return answer(out, host); }

cudaError_t cudaHostRegister(void* data, std::size_t bytes, unsigned) {
  const auto lock = enter();
  unsafe_during_capture();
  return answer(&pinned[static_cast<std::byte*>(data)], bytes);
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* base) {
  const auto lock = enter();
  if (!state.ipc || !allocations.contains(static_cast<std::byte*>(base))) return fail(cudaErrorInvalidValue);
  *handle = {};
  std::memcpy(handle, &base, sizeof base);
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void** out, cudaIpcMemHandle_t handle, unsigned) {
  const auto lock = enter();
  void* base = nullptr;
  std::memcpy(&base, &handle, sizeof base);
  ++state.ipc_opens;
  return around(base) == nullptr ? fail(cudaErrorInvalidResourceHandle) : add(out, around(base)->file);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* facts, const void* address) {
  const auto lock = enter();
  *facts = {};
  auto* same = static_cast<std::byte*>(const_cast<void*>(address));
  if (const allocation* found = around(address)) *facts = {cudaMemoryTypeDevice, found->device, same, nullptr};
  for (const auto& [first, bytes] : pinned) {
    if (same >= first && same < first + bytes) *facts = {cudaMemoryTypeHost, current, same, same};
  }
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return *least = 0, answer(greatest, -1); }
cudaError_t cudaStreamSynchronize(cudaStream_t on) { return answer(&on->busy, false); }
cudaError_t cudaStreamIsCapturing(cudaStream_t on, cudaStreamCaptureStatus* out) { return answer(out, on->capturing); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* out, unsigned, int) {
  const auto lock = enter();
  return answer(out, *streams.insert(new CUstream_st).first);
}

cudaError_t cudaStreamDestroy(cudaStream_t on) {
  const auto lock = enter();
  streams.erase(on);
  delete on;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t on) {
  const auto lock = enter();
  state.broken_captures += on->capturing;
  return on->busy ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* out, unsigned) { return answer(out, new CUevent_st); }
cudaError_t cudaEventRecord(cudaEvent_t mark, cudaStream_t on) { return answer(&mark->after, on); }
cudaError_t cudaEventQuery(cudaEvent_t mark) { return mark->after->busy ? cudaErrorNotReady : cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t mark) { return delete mark, cudaSuccess; }

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* other) {
  return answer(other, std::exchange(mode, *other));
}

cudaError_t cudaMemsetAsync(void* data, int byte, std::size_t bytes, cudaStream_t) {
  const auto lock = enter();
  std::memset(reachable(data), byte, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t bytes, cudaMemcpyKind, cudaStream_t) {
  const auto lock = enter();
  std::memcpy(reachable(dst), reachable(src), bytes);
  return cudaSuccess;
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* out, const void*) { return answer(out, nullptr); }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* facts, const void*) {
  return answer(facts, cudaFuncAttributes{.sharedSizeBytes = 1000, .maxThreadsPerBlock = 128});
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int threads, std::size_t) {
  return answer(blocks, 2048 / threads);
}

cudaError_t cudaLaunchKernel(const void*, dim3, dim3 threads, void**, std::size_t, cudaStream_t on) {
  state.last_threads = threads.x;
  return answer(&on->busy, true);
}
}
// NOLINTEND(misc-definitions-in-headers, readability-inconsistent-declaration-parameter-name)

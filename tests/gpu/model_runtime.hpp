// A model of CUDA's runtime with two GPUs, for testing the host code that the CUDA and HIP platforms share.
//
// Device memory faults when host code touches it. A kernel is never run: it counts as running, and as waiting for
// someone, until its stream is synchronized. A call that would wait for such a kernel is counted as a stall.
// Kernels are loaded lazily, and the first call that needs a GPU's context makes it.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "gpu/model_state.hpp"
#include "gpu/model_virtual_memory.hpp"

namespace model {

inline allocation* around(const void* address) {
  const auto above = allocations.upper_bound(static_cast<std::byte*>(const_cast<void*>(address)));
  if (above == allocations.begin()) return nullptr;
  allocation& below = *std::prev(above)->second;
  return address < below.front.data() + below.front.size() ? &below : nullptr;
}

inline void* reachable(const void* address) {
  if (std::byte* back = driver::behind(driver::number(address), 1)) return back;
  const allocation* found = around(address);
  if (found == nullptr) return const_cast<void*>(address);
  return found->back.data() + (static_cast<const std::byte*>(address) - found->front.data());
}

inline bool is_pinned(const void* address, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  return std::ranges::any_of(
      pinned, [&](const auto& each) { return first >= each.first && first + bytes <= each.first + each.second; });
}

inline cudaError_t add(void** out, const std::shared_ptr<shared_file>& file) {
  auto made = std::make_unique<allocation>(file, current);
  *out = made->front.data();
  allocations[made->front.data()] = std::move(made);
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
  if (const auto* piece = driver::mapping_around(driver::number(address))) {  // not the whole reservation
    *base = reinterpret_cast<void*>(piece->first);
    *bytes = piece->second.bytes;
    return 0;
  }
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
  const auto* piece = driver::mapping_around(driver::number(address));
  const shared_file& file = piece != nullptr ? piece->second.memory->file : *around(address)->file;
  *static_cast<int*>(out) = ::dup(file.descriptor.get());
  return 0;
}

inline cudaError_t look_up(const std::string& name, void** found, cudaDriverEntryPointQueryResult* outcome) {
  using file = std::vector<CUfunc_st>;
  const auto erased = [](auto function) { return reinterpret_cast<void*>(+function); };
  const std::map<std::string, void*> others{
      {"cuMemGetAddressRange", erased(address_range)},
      {"cuMemGetHandleForAddressRange", erased(export_dmabuf)},
      {"cuPointerGetAttribute", erased([](void* out, int which, void* address) {
         const auto lock = enter();
         allocation* memory = around(address);
         if (which == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) {
           return *static_cast<void**>(out) = memory != nullptr && memory->from_pool ? memory : nullptr, 0;
         }
         *static_cast<std::uint64_t*>(out) = memory->file->name.nonce;
         return which == CU_POINTER_ATTRIBUTE_BUFFER_ID ? 0 : 1;
       })},
      {"cuDeviceGet", erased([](int* out, int index) { return *out = index, 0; })},
      {"cuDevicePrimaryCtxGetState", erased([](int index, unsigned*, int* active) {
         const auto lock = enter_without_context();
         return *active = state.contexts.contains(index), 0;
       })},
      {"cuFuncGetModule", erased([](file** out, cudaFunction_t kernel) { return *out = kernel->file, 0; })},
      {"cuFuncGetAttribute", erased([](int* out, int which, cudaFunction_t kernel) {
         return *out = which == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES ? kernel->stack : 0, 0;
       })},
      {"cuModuleGetFunctionCount",
       erased([](unsigned* count, file* kernels) { return *count = static_cast<unsigned>(kernels->size()), 0; })},
      {"cuModuleEnumerateFunctions", erased([](cudaFunction_t* out, unsigned count, file* kernels) {
         for (unsigned i = 0; i < count; ++i) out[i] = &kernels->at(i);
         return 0;
       })},
      {"cuFuncLoad", erased([](cudaFunction_t kernel) { return enter(), load(kernel); })}};
  *outcome = cudaDriverEntryPointSuccess;
  return answer(found, (others.contains(name) ? others : driver::calls()).at(name));
}

}  // namespace model

// These definitions keep the real runtime out of the program, so only one of its files may include them.
// NOLINTBEGIN(misc-definitions-in-headers, readability-inconsistent-declaration-parameter-name)
extern "C" {
using namespace model;

const char* cudaGetErrorString(cudaError_t) { return "the model refuses"; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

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
cudaError_t cudaSetDevice(int index) { return current = index, has_context = true, enter(), cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return has_context = true, enter(), wait_for_device(); }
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
  if (!state.peer_access) return fail(cudaErrorPeerAccessUnsupported);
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

cudaError_t cudaFree(void* data) {
  const auto lock = enter();
  state.freed_while_open += around(data) != nullptr && around(data)->file.use_count() > 1;
  return model::remove(allocations, data);
}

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
  if (!state.ipc || !allocations.contains(static_cast<std::byte*>(base)) || around(base)->from_pool) {
    return fail(cudaErrorInvalidValue);
  }
  *handle = {};
  std::memcpy(handle, &base, sizeof base);
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void** out, cudaIpcMemHandle_t handle, unsigned) {
  const auto lock = enter();
  void* base = nullptr;
  std::memcpy(&base, &handle, sizeof base);
  ++state.ipc_opens;
  if (!state.peer_access) return fail(cudaErrorPeerAccessUnsupported);
  return around(base) == nullptr ? fail(cudaErrorInvalidResourceHandle) : add(out, around(base)->file);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* facts, const void* address) {
  const auto lock = enter();
  *facts = {};
  auto* same = static_cast<std::byte*>(const_cast<void*>(address));
  if (const allocation* found = around(address)) *facts = {cudaMemoryTypeDevice, found->device, same, nullptr};
  if (const auto* piece = driver::mapping_around(driver::number(address))) {
    *facts = {cudaMemoryTypeDevice, piece->second.memory->facts.location.id, same, nullptr};
  }
  for (const auto& [first, bytes] : pinned) {
    if (same >= first && same < first + bytes) *facts = {cudaMemoryTypeHost, current, same, same};
  }
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return *least = 0, answer(greatest, -1); }
cudaError_t cudaStreamSynchronize(cudaStream_t on) { return enter(on), synchronize(*on); }
cudaError_t cudaStreamQuery(cudaStream_t on) { return enter(on), query(*on, on->never_idle); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* out, unsigned, int) {
  const auto lock = enter();
  if (destroyed_streams.empty()) destroyed_streams.push_back(std::make_unique<CUstream_st>());
  streams.insert(*out = destroyed_streams.back().release());
  destroyed_streams.pop_back();
  **out = {{}, ++last_id, current};
  return cudaSuccess;
}

/// Its kernels run on.
cudaError_t cudaStreamDestroy(cudaStream_t on) {
  const auto lock = enter(on);
  streams.erase(on);
  destroyed_streams.emplace_back(on);
  return cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t on, unsigned long long* out) {
  const auto lock = enter(on);
  *out = on->id;
  return on->capture == 0 ? cudaSuccess : spoil_capture(cudaErrorStreamCaptureUnsupported);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t on, cudaStreamCaptureStatus* out) {
  const auto lock = enter(on);
  *out = on->capture == 0 ? cudaStreamCaptureStatusNone : cudaStreamCaptureStatusActive;
  return cudaSuccess;
}

#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t on, cudaStreamCaptureStatus* out, unsigned long long* id,
                                     cudaGraph_t*, const cudaGraphNode_t**, const cudaGraphEdgeData**, std::size_t*) {
#else
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t on, cudaStreamCaptureStatus* out, unsigned long long* id,
                                     cudaGraph_t*, const cudaGraphNode_t**, std::size_t*) {
#endif
  *id = on->capture;
  return cudaStreamIsCapturing(on, out);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t on, cudaStreamCaptureMode) {
  const auto lock = enter(on);
  captures.insert(on->capture = ++last_id);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t on, cudaGraph_t* out) {
  const auto lock = enter(on);
  const unsigned long long ended = on->capture;
  captures.erase(ended);
  for (cudaStream_t each : streams) each->capture = each->capture == ended ? 0 : each->capture;
  return answer(out, new CUgraph_st);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t on, cudaEvent_t mark, unsigned) {
  const auto lock = enter(on);
  ++state.waits;
  if (on->capture == 0 && captures.contains(mark->capture)) on->capture = mark->capture;
  if (on->capture != mark->capture) return spoil_capture(cudaErrorStreamCaptureIsolation);
  on->after.insert(mark->after.begin(), mark->after.end());
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t mark, cudaStream_t on) {
  const auto lock = enter(on);
  ++state.records;
  state.bad_handles += mark->device != on->device;
  static_cast<point&>(*mark) = *on;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* out, unsigned) {
  return enter(), answer(out, new CUevent_st{{}, current});
}
cudaError_t cudaEventQuery(cudaEvent_t mark) { return enter(), query(*mark); }
cudaError_t cudaEventSynchronize(cudaEvent_t mark) { return enter(), synchronize(*mark); }
cudaError_t cudaEventDestroy(cudaEvent_t mark) { return enter(), delete mark, cudaSuccess; }

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* out, cudaGraph_t, unsigned long long) {
  return enter(), answer(out, new CUgraphExec_st);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t on) { return enter(on), start(on); }
cudaError_t cudaGraphDestroy(cudaGraph_t steps) { return enter(), delete steps, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t replay) { return enter(), delete replay, cudaSuccess; }

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* other) {
  return enter(), answer(other, std::exchange(mode, *other));
}

cudaError_t cudaMemsetAsync(void* data, int byte, std::size_t bytes, cudaStream_t) {
  const auto lock = enter();
  std::memset(reachable(data), byte, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t bytes, cudaMemcpyKind, cudaStream_t on) {
  const bool by_copier = is_copy_thread();
  const bool held = by_copier && holds_copies;
  copies_held += held;
  while (held && holds_copies) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const auto lock = enter();
  // The copier's stream has no kernel in it, and its host side is pinned, or the copy could wait for kernels.
  if (by_copier)
    state.stalls += on->busy() || on->device != current || !(is_pinned(dst, bytes) || is_pinned(src, bytes));
  std::memcpy(reachable(dst), reachable(src), bytes);
  copies_held -= held;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetLimit(std::size_t* out, cudaLimit) {
  return enter(), answer(out, state.stack_limit.at(static_cast<std::size_t>(current)));
}
cudaError_t cudaDeviceSetLimit(cudaLimit, std::size_t bytes) { return enter(), grow_stack(bytes); }
cudaError_t cudaGetFuncBySymbol(cudaFunction_t* out, const void* kernel) {
  return enter(), answer(out, loaded(kernel));
}
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return enter(), cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* facts, const void* kernel) {
  const auto lock = enter();
  loaded(kernel);
  return answer(facts, cudaFuncAttributes{.sharedSizeBytes = 1000, .maxThreadsPerBlock = 128});
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int threads, std::size_t) {
  return answer(blocks, 2048 / threads);
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3 threads, void**, std::size_t, cudaStream_t on) {
  const auto lock = enter(on);
  state.last_threads = threads.x;
  grow_stack(static_cast<std::size_t>(loaded(kernel)->stack));
  return start(on);
}
}
// NOLINTEND(misc-definitions-in-headers, readability-inconsistent-declaration-parameter-name)

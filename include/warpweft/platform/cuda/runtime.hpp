// The calls that the library makes to CUDA 12 and 13. `platform/hip/runtime.hpp` has the same names.
//
// The driver's own functions are looked up at run time, so a program links with the runtime alone.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include <warpweft/core/status.hpp>
#include <warpweft/platform/segment.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::vendor {

using code = cudaError_t;
using stream = cudaStream_t;
using event = cudaEvent_t;
using graph = cudaGraph_t;
using graph_instance = cudaGraphExec_t;
using ipc_handle = cudaIpcMemHandle_t;
using kernel_facts = cudaFuncAttributes;
using device_facts = cudaDeviceProp;
using capture_mode = cudaStreamCaptureMode;

inline constexpr code success = cudaSuccess;
inline constexpr code not_ready = cudaErrorNotReady;
inline constexpr code peer_already_enabled = cudaErrorPeerAccessAlreadyEnabled;
inline constexpr capture_mode relaxed_capture = cudaStreamCaptureModeRelaxed;
inline constexpr const char* runtime_name = "CUDA";
inline constexpr const char* call_prefix = "cuda";
inline constexpr memory_family family = memory_family::cuda;
inline constexpr memory_interface nic_interface = memory_interface::cuda;

inline const char* describe(code what) { return cudaGetErrorString(what); }
inline void forget_error() { (void)cudaGetLastError(); }
inline code pending_error() { return cudaPeekAtLastError(); }

inline status status_of(code what) {
  switch (what) {
    case cudaErrorMemoryAllocation:
    case cudaErrorLaunchOutOfResources: return status::out_of_resources;
    case cudaErrorInvalidValue:
    case cudaErrorStreamCaptureUnsupported:
    case cudaErrorStreamCaptureInvalidated:
    case cudaErrorStreamCaptureMerge:
    case cudaErrorStreamCaptureUnmatched:
    case cudaErrorStreamCaptureUnjoined:
    case cudaErrorStreamCaptureIsolation:
    case cudaErrorCapturedEvent:
    case cudaErrorInvalidConfiguration: return status::invalid_argument;
    case cudaErrorNoDevice:
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorNotSupported: return status::unsupported;
    default: return status::system;
  }
}

/// The driver's function as it was in `version`, or null. It returns 0 for success.
template <class... Parameters>
auto driver_function(const char* name, [[maybe_unused]] unsigned version = 12000) {
  void* found = nullptr;
  cudaDriverEntryPointQueryResult outcome{};
#if CUDART_VERSION >= 12050
  const code looked = cudaGetDriverEntryPointByVersion(name, &found, version, cudaEnableDefault, &outcome);
#else
  const code looked = cudaGetDriverEntryPoint(name, &found, cudaEnableDefault, &outcome);
#endif
  if (looked != success) forget_error();
  const bool there = looked == success && outcome == cudaDriverEntryPointSuccess;
  return reinterpret_cast<int (*)(Parameters...)>(there ? found : nullptr);
}

// Devices

inline code count_devices(int& count) { return cudaGetDeviceCount(&count); }
inline code get_device(int& index) { return cudaGetDevice(&index); }
inline code set_device(int index) { return cudaSetDevice(index); }
inline code synchronize_device() { return cudaDeviceSynchronize(); }
inline code get_facts(device_facts& facts, int index) { return cudaGetDeviceProperties(&facts, index); }
inline code get_pci_address(char* text, int room, int index) { return cudaDeviceGetPCIBusId(text, room, index); }
inline code find_device(int& index, const char* pci_address) { return cudaDeviceGetByPCIBusId(&index, pci_address); }
inline code enable_peer(int peer) { return cudaDeviceEnablePeerAccess(peer, 0); }

/// Whether this process has made the GPU's context, which `set_device` would otherwise make.
inline bool has_context(int index) {
  static const auto device_at = driver_function<int*, int>("cuDeviceGet");
  static const auto state_of = driver_function<int, unsigned*, int*>("cuDevicePrimaryCtxGetState");
  int handle = 0;
  unsigned flags = 0;
  int active = 0;
  const bool known = device_at != nullptr && state_of != nullptr && device_at(&handle, index) == 0 &&
                     state_of(handle, &flags, &active) == 0;
  return !known || active != 0;
}

inline code has_peer_atomics(int& yes, int from, int to) {
  return cudaDeviceGetP2PAttribute(&yes, cudaDevP2PAttrNativeAtomicSupported, from, to);
}

/// 0 if the driver does not say.
inline int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  if (cudaDeviceGetAttribute(&value, which, index) != success) forget_error();
  return value;
}

inline int processors(int index) { return attribute(cudaDevAttrMultiProcessorCount, index); }
inline int max_shared_bytes(int index) { return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index); }
inline std::uint64_t ticks_per_second(int /*index*/) { return 1'000'000'000; }

/// With a coherent link to the CPU, a signal and the NIC's data come by different paths, whatever order PCIe keeps.
inline bool orders_nic_writes(int index) {
  return attribute(cudaDevAttrGPUDirectRDMAWritesOrdering, index) >= cudaGPUDirectRDMAWritesOrderingOwner &&
         attribute(cudaDevAttrHostNativeAtomicSupported, index) == 0;
}

// Memory

inline code allocate(void*& data, std::size_t bytes) { return cudaMalloc(&data, bytes); }
inline code allocate_coherent(void*& data, std::size_t bytes) { return cudaMalloc(&data, bytes); }
inline bool is_coherent(const void* /*data*/, int /*index*/) { return true; }
inline code free(void* data) { return cudaFree(data); }
inline code unpin(void* host) { return cudaHostUnregister(host); }
inline code pinned_address(void*& device_data, void* host) { return cudaHostGetDevicePointer(&device_data, host, 0); }
inline code export_ipc(ipc_handle& handle, void* base) { return cudaIpcGetMemHandle(&handle, base); }
inline code close_ipc(void* base) { return cudaIpcCloseMemHandle(base); }

inline code pin(void* host, std::size_t bytes) {
  return cudaHostRegister(host, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped);
}

inline code open_ipc(void*& base, const ipc_handle& handle) {
  return cudaIpcOpenMemHandle(&base, handle, cudaIpcMemLazyEnablePeerAccess);
}

/// The addresses by which kernels and the host reach `data`. Both stay null for pageable and managed memory.
inline code locate(const void* data, void*& device_data, void*& host, int& index) {
  cudaPointerAttributes facts{};
  const code outcome = cudaPointerGetAttributes(&facts, data);
  if (outcome != success || (facts.type != cudaMemoryTypeDevice && facts.type != cudaMemoryTypeHost)) return outcome;
  device_data = facts.devicePointer;
  host = facts.type == cudaMemoryTypeHost ? facts.hostPointer : nullptr;
  index = facts.device;
  return success;
}

inline bool is_managed(const void* data) {
  cudaPointerAttributes facts{};
  return cudaPointerGetAttributes(&facts, data) == success && facts.type == cudaMemoryTypeManaged;
}

/// The allocation around a device pointer.
inline bool find_allocation(void*& base, std::size_t& bytes, void* data) {
  const auto find = driver_function<void**, std::size_t*, void*>("cuMemGetAddressRange");
  return find != nullptr && find(&base, &bytes, data) == 0;
}

/// No other allocation of this process has had it. 0 if the driver does not say.
inline std::uint64_t buffer_id(void* base) {
  constexpr int id_attribute = 7;  // CU_POINTER_ATTRIBUTE_BUFFER_ID
  const auto get = driver_function<void*, int, void*>("cuPointerGetAttribute");
  std::uint64_t id = 0;
  return get != nullptr && get(&id, id_attribute, base) == 0 ? id : 0;
}

/// A new dma-buf descriptor for whole pages, and where they start in it; -1 if the driver has none to give.
inline int export_dmabuf(void* pages, std::size_t bytes, std::uint64_t& offset) {
  constexpr int dmabuf_descriptor = 1;  // CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
  const auto get = driver_function<void*, void*, std::size_t, int, unsigned long long>("cuMemGetHandleForAddressRange");
  int descriptor = -1;
  offset = 0;
  return get != nullptr && get(&descriptor, pages, bytes, dmabuf_descriptor, 0) == 0 ? descriptor : -1;
}

// Streams and kernels

inline stream per_thread_stream() { return cudaStreamPerThread; }
inline code priorities(int& least, int& greatest) { return cudaDeviceGetStreamPriorityRange(&least, &greatest); }
inline code destroy(stream on) { return cudaStreamDestroy(on); }
inline code synchronize(stream on) { return cudaStreamSynchronize(on); }
inline code query(stream on) { return cudaStreamQuery(on); }
inline code exchange_capture_mode(capture_mode& mode) { return cudaThreadExchangeStreamCaptureMode(&mode); }
inline code fill(stream on, void* data, int byte, std::size_t bytes) { return cudaMemsetAsync(data, byte, bytes, on); }
inline code get_facts(kernel_facts& facts, const void* kernel) { return cudaFuncGetAttributes(&facts, kernel); }

inline code create(stream& made, int priority) {
  return cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, priority);
}

inline code is_capturing(bool& yes, stream on) {
  cudaStreamCaptureStatus state = cudaStreamCaptureStatusNone;
  const code outcome = cudaStreamIsCapturing(on, &state);
  yes = state != cudaStreamCaptureStatusNone;
  return outcome;
}

/// No other stream has had it.
inline code get_id(std::uint64_t& id, stream on) {
  unsigned long long number = 0;
  const code outcome = cudaStreamGetId(on, &number);
  id = number;
  return outcome;
}

inline code copy(stream on, void* dst, const void* src, std::size_t bytes) {
  return cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, on);
}

/// A kernel gets more than 48 KiB of shared memory only by asking.
inline code allow_scratch(const void* kernel, int bytes) {
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

inline code blocks_per_processor(int& blocks, const void* kernel, int threads, std::size_t scratch) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, scratch);
}

inline code launch(stream on, const void* kernel, dim3 blocks, dim3 threads, std::size_t scratch, void** arguments) {
  return cudaLaunchKernel(kernel, blocks, threads, arguments, scratch, on);
}

/// Loads every kernel of `kernel`'s source file now, and returns the bytes of stack that each needs. Before CUDA 12.4
/// they cannot be listed, and it loads only that one.
inline std::vector<std::size_t> load_module(const void* kernel) {
  constexpr unsigned version = 12040;
  constexpr int local_bytes = 3;  // CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
  const auto module_of = driver_function<void**, cudaFunction_t>("cuFuncGetModule");
  const auto attribute_of = driver_function<int*, int, cudaFunction_t>("cuFuncGetAttribute");
  const auto count_in = driver_function<unsigned*, void*>("cuModuleGetFunctionCount", version);
  const auto list = driver_function<cudaFunction_t*, unsigned, void*>("cuModuleEnumerateFunctions", version);
  const auto load = driver_function<cudaFunction_t>("cuFuncLoad", version);
  if (module_of == nullptr || attribute_of == nullptr) return {};
  std::vector<cudaFunction_t> functions(1);
  if (cudaGetFuncBySymbol(functions.data(), kernel) != success) {
    forget_error();
    return {};
  }
  void* file = nullptr;
  unsigned count = 0;
  if (count_in != nullptr && list != nullptr && load != nullptr && module_of(&file, functions[0]) == 0 &&
      count_in(&count, file) == 0) {
    functions.resize(count);
    if (list(functions.data(), count, file) != 0) return {};
    for (cudaFunction_t each : functions) load(each);
  }
  std::vector<std::size_t> stacks;
  for (cudaFunction_t each : functions) {
    int bytes = 0;
    if (attribute_of(&bytes, local_bytes, each) == 0) stacks.push_back(static_cast<std::size_t>(bytes));
  }
  return stacks;
}

/// Gives every thread of the current GPU at least so much stack. If that is more than before, it waits for the GPU.
inline code reserve_stack(std::size_t bytes) {
  std::size_t limit = 0;
  const code outcome = cudaDeviceGetLimit(&limit, cudaLimitStackSize);
  return outcome != success || limit >= bytes ? outcome : cudaDeviceSetLimit(cudaLimitStackSize, bytes);
}

// Events and graphs

inline code record(event mark, stream on) { return cudaEventRecord(mark, on); }
inline code wait(stream on, event mark) { return cudaStreamWaitEvent(on, mark, 0); }
inline code query(event mark) { return cudaEventQuery(mark); }
inline code synchronize(event mark) { return cudaEventSynchronize(mark); }
inline code elapsed(float& milliseconds, event from, event to) { return cudaEventElapsedTime(&milliseconds, from, to); }
inline code destroy(event mark) { return cudaEventDestroy(mark); }
inline code begin_capture(stream on) { return cudaStreamBeginCapture(on, cudaStreamCaptureModeThreadLocal); }
inline code end_capture(graph& made, stream on) { return cudaStreamEndCapture(on, &made); }
inline code instantiate(graph_instance& made, graph steps) { return cudaGraphInstantiateWithFlags(&made, steps, 0); }
inline code launch(stream on, graph_instance replay) { return cudaGraphLaunch(replay, on); }
inline code destroy(graph steps) { return cudaGraphDestroy(steps); }
inline code destroy(graph_instance replay) { return cudaGraphExecDestroy(replay); }

inline code create(event& made, bool timed) {
  return cudaEventCreateWithFlags(&made, timed ? cudaEventDefault : cudaEventDisableTiming);
}

/// 0 if the stream is not being captured.
inline code get_capture(std::uint64_t& id, stream on) {
  cudaStreamCaptureStatus state = cudaStreamCaptureStatusNone;
  unsigned long long number = 0;
  const code outcome = cudaStreamGetCaptureInfo(on, &state, &number);
  id = state == cudaStreamCaptureStatusNone ? 0 : number + 1;
  return outcome;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::vendor

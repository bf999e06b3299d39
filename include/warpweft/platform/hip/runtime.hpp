// The calls that the library makes to HIP 5.2 to 7. `platform/cuda/runtime.hpp` has the same names.
#pragma once

#if !defined(__HIP_PLATFORM_AMD__)
#define __HIP_PLATFORM_AMD__ 1  // hipcc defines it, and other compilers do not
#endif

// For other compilers HIP defines this name away, but from GCC 13 on the standard library uses it as an attribute.
#pragma push_macro("__noinline__")
#include <hip/hip_runtime_api.h>
#if !defined(__HIP__)
#pragma pop_macro("__noinline__")
#endif

#include <dlfcn.h>
#include <hip/hip_version.h>

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include <warpweft/core/status.hpp>
#include <warpweft/platform/hip/architectures.hpp>
#include <warpweft/platform/segment.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::vendor {

using code = hipError_t;
using stream = hipStream_t;
using event = hipEvent_t;
using graph = hipGraph_t;
using graph_instance = hipGraphExec_t;
using ipc_handle = hipIpcMemHandle_t;
using kernel_facts = hipFuncAttributes;
using device_facts = hipDeviceProp_t;
using capture_mode = hipStreamCaptureMode;

inline constexpr code success = hipSuccess;
inline constexpr code not_ready = hipErrorNotReady;
inline constexpr code peer_already_enabled = hipErrorPeerAccessAlreadyEnabled;
inline constexpr capture_mode relaxed_capture = hipStreamCaptureModeRelaxed;
inline constexpr const char* runtime_name = "HIP";
inline constexpr const char* call_prefix = "hip";
inline constexpr memory_family family = memory_family::hip;
inline constexpr memory_interface nic_interface = memory_interface::rocr;

inline const char* describe(code what) { return hipGetErrorString(what); }
inline void forget_error() { (void)hipGetLastError(); }
inline code pending_error() { return hipPeekAtLastError(); }

inline status status_of(code what) {
  switch (what) {
    case hipErrorOutOfMemory:
    case hipErrorLaunchOutOfResources: return status::out_of_resources;
    case hipErrorInvalidValue:
    case hipErrorStreamCaptureUnsupported:
    case hipErrorStreamCaptureInvalidated:
    case hipErrorStreamCaptureMerge:
    case hipErrorStreamCaptureUnmatched:
    case hipErrorStreamCaptureUnjoined:
    case hipErrorStreamCaptureIsolation:
    case hipErrorCapturedEvent:
    case hipErrorInvalidConfiguration: return status::invalid_argument;
    case hipErrorNoDevice:
    case hipErrorInsufficientDriver:
    case hipErrorNoBinaryForGpu:
    case hipErrorNotSupported: return status::unsupported;
    default: return status::system;
  }
}

// Devices

inline code count_devices(int& count) { return hipGetDeviceCount(&count); }
inline code get_device(int& index) { return hipGetDevice(&index); }
inline code set_device(int index) { return hipSetDevice(index); }
inline code synchronize_device() { return hipDeviceSynchronize(); }
inline code get_facts(device_facts& facts, int index) { return hipGetDeviceProperties(&facts, index); }
inline code get_pci_address(char* text, int room, int index) { return hipDeviceGetPCIBusId(text, room, index); }
inline code find_device(int& index, const char* pci_address) { return hipDeviceGetByPCIBusId(&index, pci_address); }
inline code enable_peer(int peer) { return hipDeviceEnablePeerAccess(peer, 0); }

/// Selecting a GPU makes nothing on it.
inline bool has_context(int /*index*/) { return true; }

inline code has_peer_atomics(int& yes, int from, int to) {
  return hipDeviceGetP2PAttribute(&yes, hipDevP2PAttrNativeAtomicSupported, from, to);
}

/// 0 if the driver does not say.
inline int attribute(hipDeviceAttribute_t which, int index) {
  int value = 0;
  if (hipDeviceGetAttribute(&value, which, index) != success) forget_error();
  return value;
}

inline int processors(int index) { return attribute(hipDeviceAttributeMultiprocessorCount, index); }
inline int max_shared_bytes(int index) { return attribute(hipDeviceAttributeMaxSharedMemoryPerBlock, index); }
inline bool orders_nic_writes(int /*index*/) { return false; }

/// Where the runtime does not say, the clock has 25 MHz up to the MI200 and 100 MHz since.
inline std::uint64_t ticks_per_second(int index) {
#if HIP_VERSION_MAJOR >= 6
  if (const int kilohertz = attribute(hipDeviceAttributeWallClockRate, index); kilohertz > 0) {
    return static_cast<std::uint64_t>(kilohertz) * 1000;
  }
#endif
  device_facts facts{};
  if (get_facts(facts, index) != success) forget_error();
  return std::string_view(facts.gcnArchName).starts_with("gfx90") ? 25'000'000 : 100'000'000;
}

// Memory

inline code allocate(void*& data, std::size_t bytes) { return hipMalloc(&data, bytes); }
inline code free(void* data) { return hipFree(data); }
inline code unpin(void* host) { return hipHostUnregister(host); }
inline code pinned_address(void*& device_data, void* host) { return hipHostGetDevicePointer(&device_data, host, 0); }
inline code export_ipc(ipc_handle& handle, void* base) { return hipIpcGetMemHandle(&handle, base); }
inline code close_ipc(void* base) { return hipIpcCloseMemHandle(base); }

/// A running kernel sees what peers and NICs write here. With `hipMalloc`, its L2 cache could hide that.
inline code allocate_coherent(void*& data, std::size_t bytes) {
#if defined(hipDeviceMallocUncached)
  return hipExtMallocWithFlags(&data, bytes, hipDeviceMallocUncached);
#else
  return hipExtMallocWithFlags(&data, bytes, hipDeviceMallocFinegrained);
#endif
}

/// Whether a running kernel is sure to see what peers and NICs write to this device memory.
inline bool is_coherent(const void* data, int index) {
  device_facts facts{};
  hipPointerAttribute_t memory{};
  if (get_facts(facts, index) != success || hipPointerGetAttributes(&memory, data) != success) forget_error();
  // The flag for uncached memory includes this bit.
  return hip::probes_cache(facts.gcnArchName) || (memory.allocationFlags & hipDeviceMallocFinegrained) != 0;
}

/// Registered memory is fine-grained unless a flag says otherwise.
inline code pin(void* host, std::size_t bytes) {
  return hipHostRegister(host, bytes, hipHostRegisterPortable | hipHostRegisterMapped);
}

inline code open_ipc(void*& base, const ipc_handle& handle) {
  return hipIpcOpenMemHandle(&base, handle, hipIpcMemLazyEnablePeerAccess);
}

/// The addresses by which kernels and the host reach `data`. Both stay null for pageable and managed memory.
inline code locate(const void* data, void*& device_data, void*& host, int& index) {
  hipPointerAttribute_t facts{};
  const code outcome = hipPointerGetAttributes(&facts, data);  // before HIP 6, it fails for pageable memory
#if HIP_VERSION_MAJOR >= 6
  const hipMemoryType type = facts.type;
#else
  const hipMemoryType type = facts.memoryType;
#endif
  if (outcome != success || facts.isManaged != 0 || (type != hipMemoryTypeDevice && type != hipMemoryTypeHost)) {
    return outcome;
  }
  device_data = facts.devicePointer;
  host = type == hipMemoryTypeHost ? facts.hostPointer : nullptr;
  index = facts.device;
  return success;
}

inline bool is_managed(const void* data) {
  hipPointerAttribute_t facts{};
  return hipPointerGetAttributes(&facts, data) == success && facts.isManaged != 0;
}

/// The allocation around a device pointer.
inline bool find_allocation(void*& base, std::size_t& bytes, void* data) {
  if (hipMemGetAddressRange(&base, &bytes, data) == success) return true;
  forget_error();
  return false;
}

/// No other allocation of this process has had it. 0 if the runtime does not say.
inline std::uint64_t buffer_id(void* base) {
  std::uint64_t id = 0;  // some versions write only its lower half
  if (hipPointerGetAttribute(&id, HIP_POINTER_ATTRIBUTE_BUFFER_ID, base) != success) forget_error();
  return id;
}

/// A new dma-buf descriptor for whole pages, and where they start in it; -1 if the driver has none to give. HIP has
/// such a call only from version 7, but the HSA runtime that it has loaded has had one since ROCm 5.6.
inline int export_dmabuf(void* pages, std::size_t bytes, std::uint64_t& offset) {
  using exporter = int (*)(const void*, std::size_t, int*, std::uint64_t*);
  const auto get = reinterpret_cast<exporter>(::dlsym(RTLD_DEFAULT, "hsa_amd_portable_export_dmabuf"));
  int descriptor = -1;
  return get != nullptr && get(pages, bytes, &descriptor, &offset) == 0 ? descriptor : -1;
}

// Streams and kernels

inline stream per_thread_stream() { return hipStreamPerThread; }
inline code priorities(int& least, int& greatest) { return hipDeviceGetStreamPriorityRange(&least, &greatest); }
inline code destroy(stream on) { return hipStreamDestroy(on); }
inline code synchronize(stream on) { return hipStreamSynchronize(on); }
inline code query(stream on) { return hipStreamQuery(on); }
inline code exchange_capture_mode(capture_mode& mode) { return hipThreadExchangeStreamCaptureMode(&mode); }
inline code fill(stream on, void* data, int byte, std::size_t bytes) { return hipMemsetAsync(data, byte, bytes, on); }
inline code get_facts(kernel_facts& facts, const void* kernel) { return hipFuncGetAttributes(&facts, kernel); }

inline code create(stream& made, int priority) {
  return hipStreamCreateWithPriority(&made, hipStreamNonBlocking, priority);
}

inline code is_capturing(bool& yes, stream on) {
  hipStreamCaptureStatus state = hipStreamCaptureStatusNone;
  const code outcome = hipStreamIsCapturing(on, &state);
  yes = state != hipStreamCaptureStatusNone;
  return outcome;
}

/// Destroying a stream waits for its work, so it is harmless that a new one may get its handle.
inline code get_id(std::uint64_t& id, stream /*on*/) {
  id = 0;
  return success;
}

inline code copy(stream on, void* dst, const void* src, std::size_t bytes) {
  return hipMemcpyAsync(dst, src, bytes, hipMemcpyDefault, on);
}

/// A kernel may use all of the shared memory without asking.
inline code allow_scratch(const void* /*kernel*/, int /*bytes*/) { return success; }

inline code blocks_per_processor(int& blocks, const void* kernel, int threads, std::size_t scratch) {
  return hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, scratch);
}

inline code launch(stream on, const void* kernel, dim3 blocks, dim3 threads, std::size_t scratch, void** arguments) {
  return hipLaunchKernel(kernel, blocks, threads, arguments, scratch, on);
}

/// HIP loads all of a source file's kernels together, when it is first asked about one.
inline std::vector<std::size_t> load_module(const void* kernel) {
  kernel_facts facts{};
  if (get_facts(facts, kernel) != success) forget_error();
  return {};
}

/// Each hardware queue gets its stacks when it needs them, without waiting for the others.
inline code reserve_stack(std::size_t /*bytes*/) { return success; }

// Events and graphs

inline code record(event mark, stream on) { return hipEventRecord(mark, on); }
inline code wait(stream on, event mark) { return hipStreamWaitEvent(on, mark, 0); }
inline code query(event mark) { return hipEventQuery(mark); }
inline code synchronize(event mark) { return hipEventSynchronize(mark); }
inline code elapsed(float& milliseconds, event from, event to) { return hipEventElapsedTime(&milliseconds, from, to); }
inline code destroy(event mark) { return hipEventDestroy(mark); }
inline code begin_capture(stream on) { return hipStreamBeginCapture(on, hipStreamCaptureModeThreadLocal); }
inline code end_capture(graph& made, stream on) { return hipStreamEndCapture(on, &made); }
inline code instantiate(graph_instance& made, graph steps) { return hipGraphInstantiateWithFlags(&made, steps, 0); }
inline code launch(stream on, graph_instance replay) { return hipGraphLaunch(replay, on); }
inline code destroy(graph steps) { return hipGraphDestroy(steps); }
inline code destroy(graph_instance replay) { return hipGraphExecDestroy(replay); }

inline code create(event& made, bool timed) {
  return hipEventCreateWithFlags(&made, timed ? hipEventDefault : hipEventDisableTiming);
}

/// 0 if the stream is not being captured.
inline code get_capture(std::uint64_t& id, stream on) {
  hipStreamCaptureStatus state = hipStreamCaptureStatusNone;
  unsigned long long number = 0;
  const code outcome = hipStreamGetCaptureInfo(on, &state, &number);
  id = state == hipStreamCaptureStatusNone ? 0 : number + 1;
  return outcome;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::vendor

// What `stream`, `copy` and `launch` do on a GPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include <warpweft/platform/gpu/traffic.hpp>
#include <warpweft/platform/ordered_map.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

using native_stream = vendor::stream;

namespace gpu {

inline constexpr int natural_width = 256;

struct kernel_limits {
  int threads;
  std::size_t scratch_bytes;
  std::size_t static_bytes;  // of shared memory
};

struct loaded_kernels {
  std::mutex mutex;
  std::map<const void*, kernel_limits> known;
};

/// Each GPU has a lock of its own, because a load may wait for kernels that wait for a launch on another GPU.
class kernel_directory {
 public:
  loaded_kernels& on(int index) {
    const std::scoped_lock lock(mutex_);
    return by_device_[index];
  }

 private:
  std::mutex mutex_;
  ordered_map<int, loaded_kernels> by_device_;
};
[[gnu::visibility("default")]] inline constinit per_process<kernel_directory> kernels;

/// The first call loads the kernel, and holds up other launches on that GPU until its neighbours are loaded too.
inline kernel_limits limits_of(const char* call, const void* kernel, int index) {
  loaded_kernels& loaded = kernels.get().on(index);
  const std::scoped_lock lock(loaded.mutex);
  if (const auto found = loaded.known.find(kernel); found != loaded.known.end()) return found->second;
  count_devices();
  vendor::kernel_facts facts{};
  check(vendor::get_facts(facts, kernel),
        text("%s: cannot load the kernel; was it compiled for this GPU's architecture?", call).c_str());
  vendor::load_neighbours(kernel);
  const int room = std::max(0, vendor::max_shared_bytes(index) - static_cast<int>(facts.sharedSizeBytes));
  return loaded.known[kernel] = {facts.maxThreadsPerBlock, static_cast<std::size_t>(room), facts.sharedSizeBytes};
}

/// Readies the kernel for `shape` on the current GPU, and returns the number of threads in a block.
inline int prepare(const char* call, const void* kernel, const grid& shape, int index) {
  constexpr std::size_t shared_without_asking = 48 << 10;
  const kernel_limits limits = limits_of(call, kernel, index);
  if (shape.scratch_bytes > limits.scratch_bytes) {
    throw_error(status::invalid_argument, "%s: on this GPU the kernel can have %zu bytes of scratch, not %zu", call,
                limits.scratch_bytes, shape.scratch_bytes);
  }
  if (shape.threads > limits.threads) {
    throw_error(status::invalid_argument,
                "%s: the kernel's registers or launch bounds allow %d threads in a block on this GPU, not %d", call,
                limits.threads, shape.threads);
  }
  if (limits.static_bytes + shape.scratch_bytes > shared_without_asking) {
    check(vendor::allow_scratch(kernel, static_cast<int>(limits.scratch_bytes)), call);
  }
  return shape.threads != 0 ? shape.threads : std::min(natural_width, limits.threads);
}

inline void launch(native_stream native, const grid& shape, const void* kernel, void** arguments) {
  traffic& streams = process_traffic.get();
  const std::optional<int> home = streams.device_of(native);
  const int index = home ? *home : current_index();
  const on_device here(index);
  const int threads = prepare("launch", kernel, shape, index);
  const auto admitted = streams.admit();
  check(vendor::launch(native, kernel, static_cast<unsigned>(shape.blocks), static_cast<unsigned>(threads),
                       shape.scratch_bytes, arguments),
        "launch");
  if (!home) streams.mark(native, index);
}

inline bool is_pageable(const void* data) {
  void* lanes = nullptr;
  void* host = nullptr;
  int index = 0;
  return !worked(vendor::locate(data, lanes, host, index)) || (lanes == nullptr && host == nullptr);
}

inline void end_stream(void* stream) {
  const auto native = static_cast<native_stream>(stream);
  process_traffic.get().unwatch(native);
  worked(vendor::destroy(native));
}

}  // namespace gpu

inline native_stream create_stream() {
  gpu::count_devices();
  const int index = gpu::current_index();
  const gpu::on_device here(index);
  native_stream made = nullptr;
  gpu::check(vendor::create(made, 0), "cannot make a stream");
  gpu::process_traffic.get().watch(made, index);
  return made;
}

/// During unwinding it does not wait, for a kernel's wait may end only when its world does. The stream stays busy
/// until then, which keeps that kernel's memory.
inline void destroy_stream(native_stream native, bool unwinding) noexcept {
  gpu::traffic& traffic = gpu::process_traffic.get();
  if (unwinding && !gpu::traffic::idle(native)) {
    traffic.put_off(traffic.device_of(native).value_or(0), gpu::traffic::ending::waits_for_device,
                    std::shared_ptr<void>(native, gpu::end_stream));
    return;
  }
  gpu::worked(vendor::synchronize(native));
  gpu::end_stream(native);
  traffic.sweep();
}

inline void synchronize_stream(native_stream native) {
  const vendor::code outcome = vendor::synchronize(native);
  if (!gpu::worked(outcome)) gpu::count_devices();
  gpu::check(outcome, "synchronize");
}

inline void enqueue_copy(native_stream native, void* dst, const void* src, std::size_t bytes) {
  // A copy to pageable memory waits for the stream anyway. Waiting here holds none of the runtime's staging buffers,
  // which the rank that a kernel is waiting for may need.
  if (gpu::is_pageable(dst) && !gpu::traffic::being_captured(native)) gpu::check(vendor::synchronize(native), "copy");
  gpu::check(vendor::copy(native, dst, src, bytes), "copy");
}

template <class... Parameters>
void enqueue_kernel(native_stream native, const grid& shape, void (*kernel)(Parameters...), Parameters&... arguments) {
  std::array<void*, sizeof...(Parameters) + 1> addresses{static_cast<void*>(std::addressof(arguments))...};
  gpu::launch(native, shape, reinterpret_cast<const void*>(kernel), addresses.data());
}

inline int resident_blocks(const void* kernel, const grid& shape) {
  const int index = gpu::current_index();
  const gpu::on_device here(index);
  const int threads = gpu::prepare("max_resident_blocks", kernel, shape, index);
  int each = 0;
  gpu::check(vendor::blocks_per_processor(each, kernel, threads, shape.scratch_bytes), "max_resident_blocks");
  return each * vendor::processors(index);
}

inline void retire(const device& on, std::shared_ptr<void> owner) noexcept {
  gpu::process_traffic.get().put_off(on.index(), gpu::traffic::ending::is_quick, std::move(owner));
}

/// For the calling thread's current GPU. The library's own segments wait for theirs anyway.
inline void retire(std::shared_ptr<void> owner) noexcept {
  int index = 0;
  gpu::worked(vendor::get_device(index));
  gpu::process_traffic.get().put_off(index, gpu::traffic::ending::is_quick, std::move(owner));
}

inline void finish_retiring() {
  gpu::traffic& traffic = gpu::process_traffic.get();
  traffic.drop(gpu::traffic::ending::is_quick);
  traffic.sweep();
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

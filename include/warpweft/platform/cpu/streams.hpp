// What `stream`, `copy` and `launch` do on the CPU.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <warpweft/platform/cpu/queue.hpp>
#include <warpweft/platform/segment.hpp>
#include <warpweft/util/per_process.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

using native_stream = cpu::queue*;
using stream_ref = native_stream;

inline native_stream expose(stream_ref ref) { return ref; }
inline const void* identity_of(stream_ref ref) { return ref; }

namespace cpu {

struct queue_directory {
  std::mutex mutex;
  std::vector<queue*> live;
  std::unique_ptr<queue> default_queue;
  std::atomic<std::uint64_t> captures{0};
};
[[gnu::visibility("default")]] inline constinit per_process<queue_directory> queues;

inline queue& queue_of(native_stream native) {
  if (native != nullptr) return *native;
  queue_directory& directory = queues.get();
  const std::scoped_lock lock(directory.mutex);
  if (!directory.default_queue) {
    directory.default_queue = std::make_unique<queue>(std::nullopt, directory);
    directory.live.push_back(directory.default_queue.get());
  }
  return *directory.default_queue;
}

inline void check_scratch(const char* call, const grid& shape) {
  if (shape.scratch_bytes > max_scratch_bytes) {
    throw_error(status::invalid_argument, "%s: a block has at most %zu bytes of scratch on the CPU, not %zu", call,
                max_scratch_bytes, shape.scratch_bytes);
  }
}

}  // namespace cpu

inline native_stream create_stream() {
  cpu::queue_directory& directory = cpu::queues.get();
  auto made = std::make_unique<cpu::queue>(cpu::opened_settings, directory);
  const std::scoped_lock lock(directory.mutex);
  directory.live.push_back(made.get());
  return made.release();
}

inline void destroy_stream(native_stream native, bool unwinding) noexcept {
  const std::unique_ptr<cpu::queue> owned(native);
  if (unwinding) owned->cancel();
  owned->drain();
  cpu::queue_directory& directory = owned->directory();
  const std::scoped_lock lock(directory.mutex);
  std::erase(directory.live, native);
}

inline void synchronize_stream(native_stream native) {
  cpu::queue& work = cpu::queue_of(native);
  if (const cpu::capture_branch branch = work.captured()) {
    branch.capture->refuse("synchronize: the stream is being captured");
  }
  work.drain();
  work.throw_if_failed();
}

/// False for ordinary memory under guarded memory, where a kernel would only see a copy of it.
inline bool lanes_reach(native_stream native, const void* data) {
  if (data == nullptr || !cpu::queue_of(native).settings().cpu_guarded || segment::find_around(data)) return true;
  // An empty buffer, which is all that a rank needs if its counts on the device are 0.
  return segment::find([data](const segment::description& facts) { return facts.device_data == data; }, false) !=
         nullptr;
}

inline void enqueue_copy(native_stream native, void* dst, const void* src, std::size_t bytes) {
  cpu::queue_of(native).copy(dst, src, bytes);
}

template <class... Parameters>
void enqueue_kernel(native_stream native, const grid& shape, void (*kernel)(Parameters...), Parameters&... arguments) {
  cpu::check_scratch("launch", shape);
  cpu::queue_of(native).launch([kernel, arguments...] { kernel(arguments...); }, shape);
}

inline int resident_blocks(const void* /*kernel*/, const grid& shape) {
  cpu::check_scratch("max_resident_blocks", shape);
  return cpu::resident_limit();
}

inline int resident_blocks(const stream_ref& /*ref*/, const void* /*kernel*/, int /*threads*/) {
  return cpu::resident_limit();
}

/// Never blocks: each busy stream keeps a share of `owner`, and the last to finish drops it.
inline void retire(std::shared_ptr<void> owner) noexcept {  // NOLINT(performance-unnecessary-value-param): a sink
  cpu::queue_directory& directory = cpu::queues.get();
  const std::scoped_lock lock(directory.mutex);
  for (cpu::queue* work : directory.live) work->hold(owner);
}

inline void retire(const device& /*on*/, std::shared_ptr<void> owner) noexcept { retire(std::move(owner)); }

inline stream_census count_streams() {
  cpu::queue_directory& directory = cpu::queues.get();
  const std::unique_lock lock(directory.mutex, std::try_to_lock);
  if (!lock) return {};
  stream_census found{.complete = true};
  for (const cpu::queue* work : directory.live) {
    if (!work->end().reached()) ++(work->is_awaited() ? found.awaited : found.unawaited);
  }
  return found;
}

/// The streams drop what was retired by themselves.
inline void finish_retiring() {}
inline void try_retiring() {}

/// The operating system keeps shared pages for as long as anyone maps them.
inline void close_imports() {}

/// A process's kernels are loaded with it.
inline void load_kernels(const device& /*on*/) {}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

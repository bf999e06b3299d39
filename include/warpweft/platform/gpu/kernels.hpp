// Loads kernels before any of them waits, and knows their limits.
//
// CUDA loads a kernel at its first launch, and grows every thread's stack at the first launch that needs more. Either
// can wait for the running kernels, which may be waiting for the one that is being launched.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include <warpweft/platform/gpu/device.hpp>
#include <warpweft/util/ordered_map.hpp>
#include <warpweft/util/per_process.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform::gpu {

inline constexpr int natural_width = 256;

/// Every resident thread gets the stack, so this much takes about 2 GiB of an H100. A kernel that needs more pays for
/// it only if it is launched.
inline constexpr std::size_t most_stack_in_advance = std::size_t{8} << 10U;

struct kernel_limits {
  int threads = 0;
  std::size_t scratch_bytes = 0;
  std::size_t static_bytes = 0;  // of shared memory
};

struct loaded_kernels {
  std::mutex mutex;
  std::map<const void*, kernel_limits> known;
  std::set<const void*> files;  // each by one of its kernels
};

/// Each GPU has a lock of its own, because a load may wait for kernels that wait for a launch on another GPU.
class kernel_directory {
 public:
  loaded_kernels& on(int index) {
    const std::scoped_lock lock(mutex_);
    return by_device_[index];
  }

  void add_file(const void* kernel) {
    const std::scoped_lock lock(mutex_);
    files_.push_back(kernel);
  }

  void remove_file(const void* kernel) {
    const std::scoped_lock lock(mutex_);
    std::erase(files_, kernel);
  }

  std::vector<const void*> files() {
    const std::scoped_lock lock(mutex_);
    return files_;
  }

 private:
  std::mutex mutex_;
  ordered_map<int, loaded_kernels> by_device_;
  std::vector<const void*> files_;
};

/// Files register before `main`, so a child that was forked before any use of the GPU needs its parent's list.
[[gnu::visibility("default")]] inline kernel_directory& kernels() {
  static auto* const directory = new kernel_directory;  // never destroyed, so that owners can outlive `main`
  return *directory;
}

/// While it lives, the source file that holds `kernel` is loaded in advance.
class kernel_file {
 public:
  explicit kernel_file(const void* kernel) noexcept : kernel_(kernel) { kernels().add_file(kernel); }
  kernel_file(const kernel_file&) = delete;
  kernel_file(kernel_file&&) = delete;
  kernel_file& operator=(const kernel_file&) = delete;
  kernel_file& operator=(kernel_file&&) = delete;
  ~kernel_file() { kernels().remove_file(kernel_); }

 private:
  const void* kernel_;
};

#if WARPWEFT_GPU_COMPILER
// The runtime can list a file's kernels only from one of them, so each file that includes this header gets an empty
// one.
static WARPWEFT_KERNEL void file_anchor() {}
static const kernel_file this_file(reinterpret_cast<const void*>(&file_anchor));
#endif

/// Loads all kernels in the file of `kernel`, and makes room for their stacks. A failure shows at the launch instead.
inline void load_file(const void* kernel) {
  std::size_t largest = 0;
  for (const std::size_t stack : vendor::load_module(kernel)) {
    if (stack <= most_stack_in_advance) largest = std::max(largest, stack);
  }
  worked(vendor::reserve_stack(largest));
}

/// The caller holds the lock, and that GPU is current.
inline void load_registered_files(loaded_kernels& loaded) {
  for (const void* each : kernels().files()) {
    if (loaded.files.insert(each).second) load_file(each);
  }
}

/// The first call loads the kernel, and holds up other first launches on that GPU until the other kernels of its file
/// are loaded too.
[[gnu::cold]] inline kernel_limits look_up_limits(const char* call, const void* kernel, int index) {
  loaded_kernels& loaded = kernels().on(index);
  const std::scoped_lock lock(loaded.mutex);
  if (const auto found = loaded.known.find(kernel); found != loaded.known.end()) return found->second;
  count_devices();
  const on_device here(index);
  vendor::kernel_facts facts{};
  check(vendor::get_facts(facts, kernel),
        text("%s: cannot load the kernel; was it compiled for this GPU's architecture?", call).c_str());
  load_file(kernel);
  load_registered_files(loaded);
  const int room = std::max(0, vendor::max_shared_bytes(index) - static_cast<int>(facts.sharedSizeBytes));
  return loaded.known[kernel] = {facts.maxThreadsPerBlock, static_cast<std::size_t>(room), facts.sharedSizeBytes};
}

/// A thread's own copy of what it has looked up, so that a launch takes no lock for it.
struct recent_kernel {
  const void* kernel = nullptr;
  int index = 0;
  bool has_all_scratch = false;
  kernel_limits limits;
  int resident_threads = 0;  // the width of block that `resident` was found for
  int resident = 0;
};

inline recent_kernel& recall(const char* call, const void* kernel, int index) {
  constexpr unsigned bits = 6;
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  static constinit thread_local std::array<recent_kernel, std::size_t{1} << bits> recent{};
  const std::uint64_t key = reinterpret_cast<std::uintptr_t>(kernel) + static_cast<std::uint64_t>(index);
  recent_kernel& slot = recent[key * golden_ratio >> (64 - bits)];
  if (slot.kernel != kernel || slot.index != index) slot = {kernel, index, false, look_up_limits(call, kernel, index)};
  return slot;
}

/// Readies the kernel for `shape` on the current GPU, and returns the number of threads in a block.
inline int prepare(const char* call, const void* kernel, const grid& shape, int index) {
  constexpr std::size_t shared_without_asking = 48 << 10;
  recent_kernel& known = recall(call, kernel, index);
  const kernel_limits& limits = known.limits;
  if (shape.scratch_bytes > limits.scratch_bytes) {
    throw_error(status::invalid_argument, "%s: on this GPU the kernel can have %zu bytes of scratch, not %zu", call,
                limits.scratch_bytes, shape.scratch_bytes);
  }
  if (shape.threads > limits.threads) {
    throw_error(status::invalid_argument,
                "%s: the kernel's registers or launch bounds allow %d threads in a block on this GPU, not %d", call,
                limits.threads, shape.threads);
  }
  if (limits.static_bytes + shape.scratch_bytes > shared_without_asking && !known.has_all_scratch) {
    const on_device here(index);
    check(vendor::allow_scratch(kernel, static_cast<int>(limits.scratch_bytes)), call);
    known.has_all_scratch = true;
  }
  return shape.threads != 0 ? shape.threads : std::min(natural_width, limits.threads);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform::gpu

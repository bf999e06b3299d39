// The state behind `model_runtime.hpp`: what tests set and read back, and the rules that the runtime's calls share.
#pragma once

#include <cuda_runtime_api.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <warpweft/platform/shared_file.hpp>

namespace model {

/// Launches are numbered from 1.
using launches = std::set<int>;
inline std::map<int, int> running;  // and on which GPU

/// A place in a stream.
struct point {
  launches after;
  unsigned long long capture = 0;

  [[nodiscard]] bool busy() const {
    return std::ranges::any_of(after, [](int each) { return running.contains(each); });
  }
  void finish() const {
    for (const int each : after) running.erase(each);
  }
};

}  // namespace model

struct CUstream_st : model::point {
  unsigned long long id = 0;
  int device = 0;
  bool never_idle = false;  // as if another thread kept launching on it
};

struct CUevent_st : model::point {
  int device = 0;
};

struct CUgraph_st {};
struct CUgraphExec_st {};

/// A kernel's address in the model is that of one of these.
struct CUfunc_st {
  std::vector<CUfunc_st>* file = nullptr;
  int stack = 0;
  std::array<bool, 2> loaded{};  // on each GPU
};

namespace model {

using warpweft::detail::platform::mapping;
using warpweft::detail::platform::shared_file;

/// The kernels of a new source file, with these stacks. The library remembers kernels, so it is never freed.
inline std::vector<CUfunc_st>& source_file(const std::vector<int>& stacks) {
  static std::vector<std::unique_ptr<std::vector<CUfunc_st>>> files;
  std::vector<CUfunc_st>& file = *files.emplace_back(std::make_unique<std::vector<CUfunc_st>>());
  for (const int stack : stacks) file.push_back({&file, stack});
  return file;
}

struct allocation {
  allocation(std::shared_ptr<shared_file> shared, int on)
      : file(std::move(shared)),
        front(file->bytes, MAP_SHARED, file->descriptor.get(), PROT_NONE),
        back(file->bytes, MAP_SHARED, file->descriptor.get()),
        device(on) {}

  std::shared_ptr<shared_file> file;
  mapping front, back;
  int device;
  bool from_pool = false;
};

/// What a test sets, and what it reads back.
struct knobs {
  int devices = 2;
  bool peer_atomics = true;
  bool peer_access = true;
  bool ipc = true;
  bool not_ready_is_an_error = false;  // as in HIP, where it replaces the last error
  bool revokes = false;                // the thread that answers a revocation waits for kernels
  std::string failing_call;            // one of the virtual-memory calls
  int calls_before_failure = 0;
  std::size_t most_allocations = 1000;
  std::array<std::size_t, 2> stack_limit{1024, 1024};
  std::set<int> contexts;
  int stalls = 0, broken_captures = 0, calls_by_strangers = 0, bad_handles = 0, freed_while_open = 0;
  int calls = 0, ipc_opens = 0, kernels_loaded = 0, records = 0, waits = 0;
  unsigned last_threads = 0;
  std::size_t last_dmabuf_bytes = 0;
  launches before_last;  // what the last launch waits for
};

inline knobs state;
inline std::recursive_mutex mutex;
inline std::map<std::byte*, std::unique_ptr<allocation>> allocations;
inline std::map<std::byte*, std::size_t> pinned;
inline std::set<cudaStream_t> streams;
inline std::vector<std::unique_ptr<CUstream_st>> destroyed_streams;  // the next stream gets the last one's handle
inline std::set<std::pair<int, int>> peers;
inline std::set<unsigned long long> captures;  // under way
inline unsigned long long last_id = 0;
inline int last_launch = 0;
inline thread_local bool may_call = false;  // false in the library's own threads
inline thread_local int current = 0;
inline thread_local bool has_context = false;  // the driver's own calls need one, and do not make it current
inline thread_local cudaError_t last_error = cudaSuccess;
inline thread_local cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;

inline std::atomic<bool> holds_copies{false};  // the copy thread's calls wait, as if behind a kernel
inline std::atomic<int> copies_held{0};

inline bool is_thread(std::string_view wanted) {
  std::array<char, 16> name{};
  ::pthread_getname_np(::pthread_self(), name.data(), name.size());
  return name.data() == wanted;
}

inline bool is_copy_thread() { return is_thread("warpweft:copy"); }

inline bool is_thread_that_may_call() {
  return may_call || is_copy_thread() || is_thread("warpweft:export") ||
         (state.revokes && is_thread("warpweft:memory"));
}

/// Every call starts with it, or with `enter`.
inline std::unique_lock<std::recursive_mutex> enter_without_context() {
  std::unique_lock lock(mutex);
  ++state.calls;
  if (!is_thread_that_may_call()) ++state.calls_by_strangers;
  return lock;
}

inline std::unique_lock<std::recursive_mutex> enter() {
  std::unique_lock lock = enter_without_context();
  state.contexts.insert(current);
  return lock;
}

inline std::unique_lock<std::recursive_mutex> enter(cudaStream_t on) {
  std::unique_lock lock = enter();
  state.bad_handles += !streams.contains(on);
  return lock;
}

inline cudaError_t fail(cudaError_t what) { return last_error = what; }

inline cudaError_t spoil_capture(cudaError_t what) {
  ++state.broken_captures;
  return fail(what);
}

template <class T, class Value>
cudaError_t answer(T* out, Value value) {
  const auto lock = enter_without_context();
  *out = static_cast<T>(value);
  return cudaSuccess;
}

inline cudaError_t query(const point& place, bool never_idle = false) {
  if (place.capture != 0) return spoil_capture(cudaErrorStreamCaptureUnsupported);
  if (!place.busy() && !never_idle) return cudaSuccess;
  return state.not_ready_is_an_error ? fail(cudaErrorNotReady) : cudaErrorNotReady;
}

inline cudaError_t synchronize(const point& place) {
  if (place.capture != 0) return spoil_capture(cudaErrorStreamCaptureUnsupported);
  place.finish();
  return cudaSuccess;
}

inline void unsafe_during_capture() {
  state.broken_captures += !captures.empty() && mode != cudaStreamCaptureModeRelaxed;
}

inline cudaError_t wait_for_device() {
  state.stalls += !std::exchange(running, {}).empty();
  state.broken_captures += !captures.empty();
  return cudaSuccess;
}

inline cudaError_t start(cudaStream_t on) {
  if (on->device != current) return fail(cudaErrorInvalidResourceHandle);
  state.before_last = on->after;
  on->after.insert(++last_launch);
  if (on->capture == 0) running[last_launch] = current;
  return cudaSuccess;
}

inline int load(cudaFunction_t kernel) {
  if (std::exchange(kernel->loaded.at(static_cast<std::size_t>(current)), true)) return 0;
  ++state.kernels_loaded;
  state.stalls += std::erase_if(running, [](const auto& each) { return each.second == current; }) != 0;
  return 0;
}

inline cudaFunction_t loaded(const void* kernel) {
  auto* function = static_cast<cudaFunction_t>(const_cast<void*>(kernel));
  load(function);
  return function;
}

inline cudaError_t grow_stack(std::size_t bytes) {
  std::size_t& limit = state.stack_limit.at(static_cast<std::size_t>(current));
  if (bytes <= limit) return cudaSuccess;
  limit = bytes;
  return wait_for_device();
}

}  // namespace model

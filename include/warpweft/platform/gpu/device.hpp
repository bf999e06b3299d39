// A GPU, and the care that each call to its runtime needs.
#pragma once

#include <array>
#include <cctype>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>

#include <warpweft/platform/grid.hpp>
#include <warpweft/util/text.hpp>

#if defined(WARPWEFT_CUDA)
#include <warpweft/platform/cuda/runtime.hpp>
#else
#include <warpweft/platform/hip/runtime.hpp>
#endif

namespace warpweft::inline WARPWEFT_ABI::detail::platform {
namespace gpu {

/// A failure that the library handles must not show in the user's own error checks.
inline bool worked(vendor::code outcome) {
  if (outcome != vendor::success) vendor::forget_error();
  return outcome == vendor::success;
}

/// Whether a query found work still running. That is no failure, so an error that the user has yet to read must stay.
inline bool is_not_ready(vendor::code state) {
  if (state != vendor::not_ready) return false;
  if (vendor::pending_error() == vendor::not_ready) vendor::forget_error();
  return true;
}

/// A query that fails leaves nothing to wait for.
inline bool has_ended(vendor::code state) {
  if (is_not_ready(state)) return false;
  worked(state);
  return true;
}

inline void check(vendor::code outcome, const char* doing) {
  if (worked(outcome)) return;
  throw_error(vendor::status_of(outcome), "%s: %s reports \"%s\"", doing, vendor::runtime_name,
              vendor::describe(outcome));
}

inline int count_devices() {
  int count = 0;
  const vendor::code outcome = vendor::count_devices(count);
  if (worked(outcome) && count > 0) return count;
  throw_error(status::unsupported,
              "no GPU: this program was built for %s, which reports \"%s\"; it needs a GPU and its driver, or a build "
              "for the CPU back end",
              vendor::runtime_name, outcome == vendor::success ? "no devices" : vendor::describe(outcome));
}

inline int current_index() {
  int index = 0;
  if (const vendor::code outcome = vendor::get_device(index); !worked(outcome)) {
    count_devices();
    check(outcome, "cannot tell which GPU is current");
  }
  return index;
}

/// While it lives, the calling thread's calls go to one GPU. A new thread counts as being on GPU 0, and going back
/// there would make a context of hundreds of megabytes. So it goes back only to a GPU that already has one.
class device_guard {
 public:
  /// Without an index, it stays on the current GPU.
  explicit device_guard(std::optional<int> index) : before_(current_index()), index_(index.value_or(before_)) {
    if (index_ != before_) check(vendor::set_device(index_), "cannot select the GPU");
  }
  device_guard(const device_guard&) = delete;
  device_guard(device_guard&&) = delete;
  device_guard& operator=(const device_guard&) = delete;
  device_guard& operator=(device_guard&&) = delete;
  ~device_guard() {
    if (index_ != before_ && vendor::has_context(before_)) worked(vendor::set_device(before_));
  }

  [[nodiscard]] int index() const { return index_; }

 private:
  int before_;
  int index_;
};

/// As `device_guard`, and the calls also break no graph capture that is under way.
class on_device {
 public:
  explicit on_device(int index) : guard_(index), relaxed_(worked(vendor::exchange_capture_mode(mode_))) {}
  on_device(const on_device&) = delete;
  on_device(on_device&&) = delete;
  on_device& operator=(const on_device&) = delete;
  on_device& operator=(on_device&&) = delete;
  ~on_device() {
    if (relaxed_) worked(vendor::exchange_capture_mode(mode_));
  }

 private:
  device_guard guard_;
  vendor::capture_mode mode_ = vendor::relaxed_capture;
  bool relaxed_;
};

/// For a call that has nobody to report to. It fails only if the GPU has, or the program is ending.
template <class Call>
bool quietly_on(int index, const Call& call) noexcept try {
  const device_guard here(index);
  return worked(call());
} catch (const std::exception&) {
  return false;
}

using pci_name = decltype(segment_handle::gpu);

/// As sysfs writes it.
inline pci_name pci_name_of(int index) {
  pci_name name{};
  check(vendor::get_pci_address(name.data(), static_cast<int>(name.size()), index), "cannot identify the GPU");
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  name.back() = '\0';
  return name;
}

}  // namespace gpu

/// Only `name` asks the runtime again, so the proxy's thread may call the rest.
class device {
 public:
  /// Without an index, the ranks of a host take its GPUs in turn.
  static device open(std::optional<int> index, int local_rank, const device_settings& settings) {
    const int count = gpu::count_devices();
    const int chosen = index.value_or(local_rank % count);
    if (chosen < 0 || chosen >= count) {
      throw_error(status::invalid_argument, "device %d does not exist: this process sees %d", chosen, count);
    }
    gpu::check(vendor::set_device(chosen), text("cannot open GPU %d", chosen).c_str());
    return device(chosen, settings.has_neighbours);
  }

  /// The calling thread's.
  static device current() {
    gpu::count_devices();
    return device(gpu::current_index(), true);
  }

  /// Gives the calling thread this GPU's context. A new thread has none, although it counts as being on GPU 0.
  void select() const { gpu::worked(vendor::set_device(index_)); }

  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] std::string pci_address() const { return pci_.data(); }
  [[nodiscard]] std::uint64_t ticks_per_second() const { return ticks_per_second_; }
  [[nodiscard]] static device_settings settings() { return {}; }

  [[nodiscard]] std::string name() const {
    vendor::device_facts facts{};
    gpu::check(vendor::get_facts(facts, index_), "cannot identify the GPU");
    return facts.name;
  }

  /// Whether "device" memory is ordinary memory.
  [[nodiscard]] static bool memory_is_host() { return false; }
  /// Whether a NIC's write into device memory needs a flush before kernels see it.
  [[nodiscard]] bool needs_flush() const { return needs_flush_; }
  [[nodiscard]] static memory_interface interface() { return vendor::nic_interface; }
  /// Whether another rank may map its memory.
  [[nodiscard]] bool has_neighbours() const { return has_neighbours_; }

 private:
  explicit device(int index, bool has_neighbours)
      : index_(index),
        pci_(gpu::pci_name_of(index)),
        ticks_per_second_(vendor::ticks_per_second(index)),
        needs_flush_(!vendor::orders_nic_writes(index)),
        has_neighbours_(has_neighbours) {}

  int index_;
  gpu::pci_name pci_;
  std::uint64_t ticks_per_second_;
  bool needs_flush_;
  bool has_neighbours_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

// The CPU as a device.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include <strings.h>

#include <warpweft/core/foreign_memory.hpp>
#include <warpweft/platform/grid.hpp>
#include <warpweft/util/parse_text.hpp>
#include <warpweft/util/text.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {
namespace cpu {

/// What this thread last gave `device::open`.
[[gnu::visibility("default")]] inline constinit thread_local std::optional<device_settings> opened_settings;

/// Without surrounding spaces; empty if it is unset.
inline std::string variable(const char* name) {
  const char* raw = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the library never sets this variable
  return std::string(trim(raw == nullptr ? "" : raw));
}

/// For streams and buffers in a thread that has made no world.
inline device_settings settings_from_environment() {
  device_settings out;
  if (const std::string lanes = variable("WARPWEFT_CPU_LANES"); !lanes.empty()) {
    out.cpu_lanes = parse_int(lanes, 1, max_block_threads).value_or(0);
    if (out.cpu_lanes == 0) {
      throw_error(status::invalid_argument, "WARPWEFT_CPU_LANES is \"%s\", but must be a whole number from 1 to %d",
                  lanes.c_str(), max_block_threads);
    }
  }
  if (const std::string warp = variable("WARPWEFT_CPU_WARP"); !warp.empty()) {
    if (warp != "32" && warp != "64") {
      throw_error(status::invalid_argument, "WARPWEFT_CPU_WARP is \"%s\", but must be 32 or 64", warp.c_str());
    }
    out.cpu_warp = warp == "32" ? 32 : 64;
  }
  if (const std::string memory = variable("WARPWEFT_CPU_MEMORY"); !memory.empty()) {
    out.cpu_guarded = ::strcasecmp(memory.c_str(), "guarded") == 0;
    if (!out.cpu_guarded && ::strcasecmp(memory.c_str(), "plain") != 0) {
      throw_error(status::invalid_argument, "WARPWEFT_CPU_MEMORY is \"%s\", but must be plain or guarded",
                  memory.c_str());
    }
  }
  return out;
}

}  // namespace cpu

// NOLINTBEGIN(readability-convert-member-functions-to-static): on a GPU they depend on the device
class device {
 public:
  /// Every index names the one CPU, so that a program that picks its GPU runs unchanged.
  static device open(std::optional<int> index, int /*local_rank*/, const device_settings& settings) {
    if (index.value_or(0) < 0) throw_error(status::invalid_argument, "device %d does not exist", index.value_or(0));
    if (settings.cpu_lanes < 1 || settings.cpu_lanes > max_block_threads) {
      throw_error(status::invalid_argument, "cpu_lanes is %d, but must be from 1 to %d", settings.cpu_lanes,
                  max_block_threads);
    }
    if (settings.cpu_warp != 32 && settings.cpu_warp != 64) {
      throw_error(status::invalid_argument, "cpu_warp is %d, but must be 32 or 64", settings.cpu_warp);
    }
    cpu::opened_settings = settings;
    return {index.value_or(0), settings};
  }

  /// The calling thread's.
  static device current() {
    return {0, cpu::opened_settings ? *cpu::opened_settings : cpu::settings_from_environment()};
  }

  void select() const {}

  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] std::string name() const { return settings_.cpu_guarded ? "CPU with guarded memory" : "CPU"; }
  [[nodiscard]] std::string pci_address() const { return {}; }
  [[nodiscard]] std::uint64_t ticks_per_second() const { return 1'000'000'000; }
  [[nodiscard]] const device_settings& settings() const { return settings_; }

  /// Whether "device" memory is ordinary memory.
  [[nodiscard]] bool memory_is_host() const { return !settings_.cpu_guarded; }
  /// Whether a NIC's write into device memory needs a flush before kernels see it.
  [[nodiscard]] bool needs_flush() const { return settings_.cpu_guarded; }
  /// Guarded memory poses as a GPU's, so that only a provider that claims to reach such memory is given it.
  [[nodiscard]] memory_interface interface() const {
    return settings_.cpu_guarded ? memory_interface::cuda : memory_interface::system;
  }

 private:
  device(int index, const device_settings& settings) : index_(index), settings_(settings) {}

  int index_;
  device_settings settings_;
};
// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

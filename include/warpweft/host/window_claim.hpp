// What an owner asks of its world for a window or a signal array, and what it gets.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include <warpweft/core/signal_view.hpp>
#include <warpweft/core/window_view.hpp>
#include <warpweft/host/window_options.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

enum class window_origin : std::uint8_t { allocated, attached, signals };

struct window_request {
  window_origin origin;
  std::size_t count;
  std::size_t element_bytes;
  window_options options{};
  void* data = nullptr;  // to attach
  std::size_t alignment = 1;
  bool for_team = false;  // only collectives use it
};

/// The world keeps it.
struct window_claim {
  window_handle handle;
  signal_handle signals;
  placement where = placement::host;
  std::atomic<bool> dropped{false};  // its owner has been destroyed
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

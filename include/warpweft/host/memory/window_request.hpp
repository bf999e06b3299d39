// What an owner asks of its world for a window or a signal array, and what it gets.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <warpweft/core/signal_view.hpp>
#include <warpweft/core/signature.hpp>
#include <warpweft/core/type_name.hpp>
#include <warpweft/core/window_view.hpp>
#include <warpweft/host/window_options.hpp>
#include <warpweft/util/call_site.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

enum class window_origin : std::uint8_t { allocated, attached, signals };

struct window_request {
  window_origin origin;
  std::size_t count;
  std::size_t element_bytes;
  window_options options{};
  void* data = nullptr;  // the memory to attach
  std::size_t alignment = 1;
  bool for_team = false;  // only collectives use it
  number_kind kind = number_kind::opaque;
  type_name type{};
  call_site site = call_site::nowhere();
  /// Only host threads and the host's channel use it, so making and freeing it wait for no kernel. The driver's calls
  /// that free or unmap memory would, so its arena and the mappings of its peers' arenas are kept for later ones. In
  /// memory that the host cannot touch, it does not start as zeroes.
  bool host_only = false;
  bool takes_puts = true;  // if not, only mappings reach a `host_only` window, so freeing it needs no quiet
};

/// Identifies a window, and is the same on all of its ranks.
struct window_name {
  std::uint64_t group = 0;
  std::uint64_t serial = 0;  // counts the group's windows

  auto operator<=>(const window_name&) const = default;
};

/// The part of a `window_record` that its owner reads. The world owns it.
struct window_info {
  window_handle handle;
  signal_handle signals;
  placement where = placement::host;
  std::shared_ptr<void> keep_alive;  // whatever must last as long as the window
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

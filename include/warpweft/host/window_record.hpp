// Everything that a rank keeps for one window or signal array. It outlives the owner that users hold.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <warpweft/core/signal_view.hpp>
#include <warpweft/core/window_view.hpp>
#include <warpweft/host/heap.hpp>
#include <warpweft/host/window_options.hpp>
#include <warpweft/proxy/routes.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

enum class window_origin : std::uint8_t { allocated, attached, signals };

struct window_request {
  window_origin origin;
  std::size_t count;
  std::size_t element_bytes;
  window_options options{};
  void* data = nullptr;  // to attach
  std::size_t alignment = 1;
};

/// Says when the kernels that were launched before it have ended.
class kernel_watch {
 public:
  kernel_watch() : token_(launch()) {}
  [[nodiscard]] bool ended() const { return token_->load(std::memory_order_acquire); }

 private:
  static std::shared_ptr<std::atomic<bool>> launch() {
    auto flag = std::make_shared<std::atomic<bool>>(false);
    platform::retire(
        std::shared_ptr<void>(flag.get(), [flag](void*) { flag->store(true, std::memory_order_release); }));
    return flag;
  }

  std::shared_ptr<std::atomic<bool>> token_;
};

struct window_record {
  window_request request{};
  std::uint64_t group = 0;
  std::uint64_t serial = 0;  // its place among the group's windows, the same on every member
  std::uint32_t number = 0;  // this rank's; 0 until it has one
  placement where = placement::host;
  std::optional<std::uint32_t> directory_place;

  // The part that near peers map: all of a window, or a signal array's first cells.
  std::shared_ptr<platform::segment> memory;
  std::size_t offset = 0;

  block part;     // empty if attached
  block proxied;  // a signal array's second cells
  block cursors;
  block table;
  proxy::registration regions;  // an attached window's own
  proxy::window_route route;
  std::vector<peer_entry> host_table;  // empty if the host can read `table`
  std::vector<std::shared_ptr<platform::segment>> mappings;
  window_handle handle;

  // On the way from a destroyed owner to free memory.
  std::atomic<bool> dropped{false};
  std::optional<kernel_watch> last_users;
  bool unused = false;

  [[nodiscard]] std::size_t bytes() const { return request.count * request.element_bytes; }

  [[nodiscard]] signal_handle signals() const {
    return {.mapped = reinterpret_cast<std::uint64_t*>(handle.data),
            .proxied = reinterpret_cast<const std::uint64_t*>(proxied.lanes()),
            .cursors = reinterpret_cast<std::uint64_t*>(cursors.lanes()),
            .peers = handle.peers,
            .count = handle.count,
            .id = handle.id};
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// What a host thread must know before it touches memory that a caller has given it with a stream. Neither call waits.
//
//   host_address(device, data, bytes)   where the CPU reaches that memory, or null if only a `copy_queue` does
//   pending_work(stream)                an event for all that the stream has been given, or none if that has ended
#pragma once

#include <cstddef>
#include <optional>

#include <warpweft/platform/back_end.hpp>
#include <warpweft/platform/events.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

#if defined(WARPWEFT_CPU)

inline std::byte* host_address(const device& on, std::byte* data, std::size_t bytes) {
  return on.memory_is_host() || cpu::guarded_pages::reachable<void>(data, bytes) == data ? data : nullptr;
}

inline std::optional<event> pending_work(stream_view on) {
  std::optional<event> mark(std::in_place);
  mark->record(on);
  if (mark->reached()) mark.reset();
  return mark;
}

#else

inline std::byte* host_address(const device& on, std::byte* data, std::size_t /*bytes*/) {
  const gpu::on_device here(on.index());
  void* device_data = nullptr;
  void* host = nullptr;
  int index = -1;
  const bool is_known = gpu::worked(vendor::locate(data, device_data, host, index)) && index >= 0;
  return host != nullptr || is_known ? static_cast<std::byte*>(host) : data;  // the rest is pageable or managed
}

inline std::optional<event> pending_work(stream_view on) {
  const gpu::stream_call call(stream_access::ref(on));
  if (gpu::deferred_free::idle(call.native())) return std::nullopt;
  std::optional<event> mark(std::in_place);
  mark->record(on);
  return mark;
}

#endif

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

// What a host thread must know before it touches memory that a caller has given it with a stream. No call waits. A
// stream that the user made is taken to be on `device`, whichever is the calling thread's current one.
//
//   host_address(device, data, bytes)   where the CPU reaches that memory, or null if only a `copy_queue` should
//   is_captured(device, stream)
//   pending_work(device, stream)        an event for all that the stream has been given, or none if that has ended.
//                                       It throws if that work has failed.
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

inline bool is_captured(const device& /*current*/, stream_view on) { return capture_id(on) != 0; }

inline std::optional<event> pending_work(const device& /*current*/, stream_view on) {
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
  const vendor::code outcome = vendor::locate(data, device_data, host, index);
  if (vendor::status_of(outcome) == status::invalid_argument) {  // which is how HIP 5 says that it is pageable
    gpu::worked(outcome);
    return data;
  }
  gpu::check(outcome, "cannot tell what kind of memory it is");
  if (host != nullptr || index >= 0) return static_cast<std::byte*>(host);
  return vendor::is_managed(data) ? nullptr : data;  // the CPU would pull managed pages off the GPU
}

inline bool is_captured(const device& current, stream_view on) {
  const gpu::on_device here(current.index());
  return capture_id(on) != 0;
}

inline std::optional<event> pending_work(const device& current, stream_view on) {
  const gpu::on_device here(current.index());
  const gpu::stream_call call(stream_access::ref(on));
  if (const vendor::code state = vendor::query(call.native()); !gpu::is_not_ready(state)) {
    gpu::check(state, "the stream's earlier work has failed");
    return std::nullopt;
  }
  std::optional<event> mark(std::in_place);
  mark->record(on);
  return mark;
}

#endif

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

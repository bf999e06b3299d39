// Finding the window that a pointer lies in, for code that is given only pointers.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/core/window_view.hpp>
#include <warpweft/device/checks.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// A byte of a window, by a name that a peer can use for as long as that window lives. All zeros is plain memory.
struct location {
  int window = 0;  ///< For `window_at`: a positive number, the same on every rank, that means nothing else.
  std::size_t byte_offset = 0;

  [[nodiscard]] WARPWEFT_HOST_DEVICE explicit operator bool() const { return window > 0; }
};

namespace detail {

/// The window in the directory's `place`, counted from 1, or an empty view.
WARPWEFT_DEVICE WARPWEFT_INLINE window_view<std::byte> window_in_place(const world_view& world, int place) {
  const world_state* state = access::handle(world).state;
  if (state == nullptr || static_cast<std::uint32_t>(place) - 1 >= directory_places) return {};
  const directory_entry& entry = state->directory[place - 1];
  // Pairs with the host's upload, which writes this after the entry.
  const std::uint32_t id = platform::load_acquire<scope::system>(&entry.id);
  if (id == 0) return {};
  // NOLINTBEGIN(performance-no-int-to-ptr): the host's pointers
  auto* data = reinterpret_cast<std::byte*>(platform::load<scope::system>(&entry.data));
  const auto* peers = reinterpret_cast<const peer_entry*>(platform::load<scope::system>(&entry.peers));
  // NOLINTEND(performance-no-int-to-ptr)
  return access::make<window_view<std::byte>>(window_handle{data,
                                                            platform::load<scope::system>(&entry.bytes),
                                                            peers,
                                                            peers,
                                                            id,
                                                            world.size(),
                                                            atomic_agent::none,
                                                            0,
                                                            {platform::load<scope::system>(&entry.made.bits)}});
}

/// As `locate`, but `window` is the place in the directory. That takes fewer bits, and cannot change within one
/// collective.
template <class T>
WARPWEFT_DEVICE location find_place(const world_view& world, const T* data, std::size_t count) {
  const world_state* state = access::handle(world).state;
  if (state == nullptr) return {};
  // Pairs with the host's upload, which writes this after the entry.
  const std::uint32_t places = platform::load_acquire<scope::system>(&state->places_used);
  WARPWEFT_NO_UNROLL
  for (std::uint32_t place = 0; place < places; ++place) {
    const directory_entry& entry = state->directory[place];
    // Pairs with the host, which gives the place to no other window while a kernel that saw this may be running.
    if (platform::load_acquire<scope::system>(&entry.findable) == 0) continue;
    const std::uint64_t offset = reinterpret_cast<std::uintptr_t>(data) - platform::load<scope::system>(&entry.data);
    const std::uint64_t bytes = platform::load<scope::system>(&entry.bytes);
    if (offset < bytes && count <= (bytes - offset) / sizeof(T)) return {static_cast<int>(place) + 1, offset};
  }
  return {};
}

}  // namespace detail

/// The window that `locate` gave this number on any rank, or an empty view if it no longer exists. Any lane may call
/// it, and only kernels can use the view. It has no atomics.
WARPWEFT_DEVICE WARPWEFT_INLINE window_view<std::byte> window_at(const world_view& world, int window) {
  using namespace detail;
  const std::uint32_t index = (static_cast<std::uint32_t>(window) - 1) % directory_places;
  const window_view<std::byte> listed = window_in_place(world, static_cast<int>(index) + 1);
  window_handle found = access::handle(listed);
  if (found.id == 0) return {};
  const directory_entry& entry = access::handle(world).state->directory[index];
  found.address_bits = static_cast<std::uint8_t>(platform::load<scope::system>(&entry.address_bits));
  if (platform::load<scope::system>(&entry.number) != static_cast<std::uint32_t>(window)) return {};
  return access::make<window_view<std::byte>>(found);
}

/// Where the `count` elements at `data` lie in this rank's part of a window. Any lane may call it. It finds the first
/// 256 windows that exist at one time, except those with a key, attached memory for which the NIC had no region left,
/// and device memory that peers reach by copies. It may stop finding one once its owner has been destroyed.
template <class T>
WARPWEFT_DEVICE location locate(const world_view& world, const T* data, std::size_t count) {
  using namespace detail;
  const location found = find_place(world, data, count);
  if (!found) return {};
  const directory_entry& entry = access::handle(world).state->directory[found.window - 1];
  return {static_cast<int>(platform::load<scope::system>(&entry.number)), found.byte_offset};
}

}  // namespace warpweft::inline WARPWEFT_ABI

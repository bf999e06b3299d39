// A kernel's handle on a window, and the names of places in it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/core/state.hpp>
#include <warpweft/core/world_view.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// What a window can hold.
template <class T>
concept element = std::is_trivially_copyable_v<T> && !std::is_const_v<T> && !std::is_volatile_v<T>;

namespace detail {

/// Who applies a window's atomics. It is one kind of agent for all ranks, or they would not be atomic.
enum class atomic_agent : std::uint8_t { none, kernel, proxy };

/// The contents of a `window_view`.
struct window_handle {
  std::byte* data = nullptr;
  std::size_t count = 0;
  const peer_entry* peers = nullptr;       // by world rank, in device memory
  const peer_entry* host_peers = nullptr;  // the same table, for host code
  std::uint32_t id = 0;                    // the world's tag, and this rank's number for the window
  int ranks = 0;
  atomic_agent atomics = atomic_agent::none;
  std::uint8_t address_bits = 0;  // the lowest bytes of all the parts' addresses, ORed together
  generation made{};

  [[nodiscard]] WARPWEFT_HOST_DEVICE peer_entry entry(int peer) const {
    if (peer < 0 || peer >= ranks) return {};
    const peer_entry found = (WARPWEFT_DEVICE_PASS != 0 ? peers : host_peers)[peer];
    return found.is_of(made) ? found : peer_entry{};
  }
};

struct remote_handle {
  const peer_entry* peers = nullptr;
  std::size_t offset = 0;
  std::uint32_t id = 0;
  int peer = 0;
  atomic_agent atomics = atomic_agent::none;
  generation made{};
};

struct local_handle {
  std::byte* data = nullptr;
  std::size_t count = 0;
  std::size_t offset = 0;
  std::uint32_t id = 0;
  generation made{};
  const peer_entry* peers = nullptr;
};

}  // namespace detail

/// Elements of one rank's part of a window, from some offset on. The operation that uses it checks it.
template <element T>
class remote_ref {
 public:
  remote_ref() = default;

  [[nodiscard]] WARPWEFT_HOST_DEVICE int peer() const { return handle_.peer; }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t offset() const { return handle_.offset; }

 private:
  friend detail::access;
  WARPWEFT_HOST_DEVICE explicit remote_ref(const detail::remote_handle& handle) : handle_(handle) {}

  detail::remote_handle handle_;
};

/// Elements of this rank's part of a window. Unlike a plain pointer's, the NIC can reach them without a copy.
template <element T>
class local_ref {
 public:
  local_ref() = default;

  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t offset() const { return handle_.offset; }

 private:
  friend detail::access;
  WARPWEFT_HOST_DEVICE explicit local_ref(const detail::local_handle& handle) : handle_(handle) {}

  detail::local_handle handle_;
};

/// Kernels take it by value, and host code can use it too. It is valid until its window is released.
template <element T>
class window_view {
 public:
  using value_type = T;

  window_view() = default;

  /// This rank's part, as a device pointer.
  [[nodiscard]] WARPWEFT_HOST_DEVICE T* data() const { return reinterpret_cast<T*>(handle_.data); }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t size() const { return handle_.count; }

  /// The number of elements on `peer`; 0 if there is no such rank.
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t size(int peer) const {
    return handle_.entry(peer).count(element_bytes);
  }

  /// `peer`'s part for plain loads and stores, or null if it is reached through the network.
  [[nodiscard]] WARPWEFT_HOST_DEVICE T* direct(int peer) const {
    return reinterpret_cast<T*>(handle_.entry(peer).direct);
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE remote_ref<T> remote(int peer, std::size_t offset = 0) const {
    return detail::access::make<remote_ref<T>>(
        detail::remote_handle{handle_.peers, offset, handle_.id, peer, handle_.atomics, handle_.made});
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE local_ref<T> local(std::size_t offset = 0) const {
    return detail::access::make<local_ref<T>>(
        detail::local_handle{handle_.data, handle_.count, offset, handle_.id, handle_.made, handle_.peers});
  }

  /// Whether a running kernel sees what peers write to this rank's part. `attach` refuses memory where it would not.
  [[nodiscard]] WARPWEFT_HOST_DEVICE bool coherent() const { return true; }

  /// The same window, with offsets and counts in bytes.
  [[nodiscard]] WARPWEFT_HOST_DEVICE window_view<std::byte> as_bytes() const { return as<std::byte>(); }

  /// The same window, with as many whole elements of `U` as each part holds. If any rank's part is misaligned for `U`,
  /// the view is empty, and every operation refuses it.
  template <element U>
  [[nodiscard]] WARPWEFT_HOST_DEVICE window_view<U> as() const {
    static_assert(alignof(U) <= detail::window_alignment, "warpweft: a window is aligned to 256 bytes");
    constexpr std::size_t new_bytes = sizeof(U);  // NOLINT(bugprone-sizeof-expression): U may be a pointer
    if (handle_.address_bits % alignof(U) != 0) return {};
    detail::window_handle other = handle_;
    other.count = handle_.count * element_bytes / new_bytes;
    return detail::access::make<window_view<U>>(other);
  }

 private:
  static constexpr std::size_t element_bytes = sizeof(T);  // NOLINT(bugprone-sizeof-expression): T may be a pointer

  friend detail::access;
  WARPWEFT_HOST_DEVICE explicit window_view(const detail::window_handle& handle) : handle_(handle) {}

  detail::window_handle handle_;
};

/// The shape of a `put_strided` or a `get_strided`, in elements: `runs` pieces of `run`, whose starts lie a stride
/// apart.
struct strided {
  std::size_t runs = 0;
  std::size_t run = 0;
  std::size_t dst_stride = 0;
  std::size_t src_stride = 0;
};

static_assert(std::is_trivially_copyable_v<window_view<int>> && sizeof(window_view<int>) == 48);

}  // namespace warpweft::inline WARPWEFT_ABI

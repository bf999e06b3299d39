// The owner of a window: memory on every rank that peers can put to and get from.
#pragma once

#include <bit>
#include <cstddef>
#include <utility>

#include <warpweft/core/window_view.hpp>
#include <warpweft/host/memory/window_owner.hpp>
#include <warpweft/host/window_options.hpp>
#include <warpweft/util/text.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail {

/// Throws unless a window of bytes has that alignment on every rank.
inline void check_alignment(const window_handle& bytes, std::size_t alignment) {
  if (bytes.address_bits % alignment != 0) {
    throw_error(
        status::invalid_argument,
        "window.as: the new type needs an alignment of %zu bytes, but some rank attached its part at an address "
        "that is aligned to only %u",
        alignment, 1U << std::countr_zero(bytes.address_bits));
  }
}

}  // namespace detail

/// Made by `world.allocate` and `world.attach`. Its members are documented on `window_view`.
template <element T>
class window {
  static_assert(alignof(T) <= detail::window_alignment, "warpweft: a window is aligned to 256 bytes");

 public:
  using value_type = T;

  window() = default;

  [[nodiscard]] window_view<T> view() const {
    const detail::window_info* record = inside_.record();
    return record == nullptr ? window_view<T>() : detail::access::make<window_view<T>>(record->handle);
  }

  [[nodiscard]] T* data() const { return view().data(); }
  [[nodiscard]] std::size_t size() const { return view().size(); }
  [[nodiscard]] std::size_t size(int peer) const { return view().size(peer); }
  [[nodiscard]] T* direct(int peer) const { return view().direct(peer); }
  [[nodiscard]] remote_ref<T> remote(int peer, std::size_t offset = 0) const { return view().remote(peer, offset); }
  [[nodiscard]] local_ref<T> local(std::size_t offset = 0) const { return view().local(offset); }
  [[nodiscard]] bool coherent() const { return view().coherent(); }
  [[nodiscard]] window_view<std::byte> as_bytes() const { return view().as_bytes(); }

  /// As on the view, but it throws where that would be empty.
  template <element U>
  [[nodiscard]] window_view<U> as() const {
    detail::check_alignment(detail::access::handle(as_bytes()), alignof(U));
    return view().template as<U>();
  }

  /// Where this rank's part lives: `device` or `host`. An empty owner says `automatic`.
  [[nodiscard]] warpweft::placement placement() const {
    return inside_.record() == nullptr ? warpweft::placement::automatic : inside_.record()->where;
  }

 private:
  friend detail::owner_access;
  explicit window(detail::window_owner owned) : inside_(std::move(owned)) {}

  detail::window_owner inside_;
};

}  // namespace warpweft::inline WARPWEFT_ABI

// Passes warpweft's views from Python to an extension's kernels. A handle is a CPU tensor of bytes, so it fits any
// operator's schema. It holds the view, and then the name of the view's type.
//
//     void scatter_rows(const at::Tensor& world, const at::Tensor& window) {
//       ww::launch(stream, grid, kernel, warpweft_torch::world_of(world), warpweft_torch::window_of<float>(window));
//     }
#pragma once

#include <cstddef>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <typeinfo>

#include <warpweft/collectives/team_view.hpp>
#include <warpweft/core/signal_view.hpp>
#include <warpweft/core/window_view.hpp>
#include <warpweft/core/world_view.hpp>

namespace warpweft_torch {
inline namespace WARPWEFT_ABI {
namespace detail {

/// The type's name has warpweft's version and back end in it.
template <class View>
std::string handle_of(const View& view) {
  return std::string(reinterpret_cast<const char*>(&view), sizeof view) + typeid(View).name();
}

template <class View, class Tensor>
View view_of(const Tensor& handle, const char* wanted) {
  const std::string_view name = typeid(View).name();
  if (handle.is_cpu() && handle.is_contiguous() && handle.nbytes() == sizeof(View) + name.size()) {
    const auto* bytes = static_cast<const char*>(handle.const_data_ptr());
    View view;
    std::memcpy(static_cast<void*>(&view), bytes, sizeof view);
    if (std::string_view(bytes + sizeof view, name.size()) == name) return view;
  }
  throw std::invalid_argument(std::string("warpweft: this tensor is not the handle of ") + wanted +
                              ", or it is for another kind of device or another version of warpweft than this "
                              "extension. A handle stays on the CPU, also for a GPU's kernels.");
}

}  // namespace detail

/// From `warpweft.torch.world_handle()`. Like the others here, it throws `std::invalid_argument` for any other tensor.
template <class Tensor>
warpweft::world_view world_of(const Tensor& handle) {
  return detail::view_of<warpweft::world_view>(handle, "a world");
}

/// From `warpweft.torch.team_handle()`.
template <class Tensor>
warpweft::team_view team_of(const Tensor& handle) {
  return detail::view_of<warpweft::team_view>(handle, "a team");
}

/// From `Window.handle`, counted in elements of `T`.
template <class T, class Tensor>
warpweft::window_view<T> window_of(const Tensor& handle) {
  return detail::view_of<warpweft::window_view<std::byte>>(handle, "a window").template as<T>();
}

/// From `Signals.handle`.
template <class Tensor>
warpweft::signal_array_view signals_of(const Tensor& handle) {
  return detail::view_of<warpweft::signal_array_view>(handle, "signals");
}

}  // namespace WARPWEFT_ABI
}  // namespace warpweft_torch

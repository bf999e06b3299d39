// Windows, signals and the mixture of experts' exchange on tensors. Their Python classes check the arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "group.hpp"

namespace warpweft_torch {

/// Runs `body` in its turn among the group's collectives. On a GPU it is on the current stream.
inline void run_in_turn(group& members, const char* title, c10::Device device, bool fails_on_all_ranks,
                        group::body body) {
  members
      .submit({.name = {title, c10d::OpType::UNKNOWN}, .device = device, .fails_on_all_ranks = fails_on_all_ranks},
              std::move(body))
      ->wait();
}

/// (all) Returns `make(engine)`.
template <class Make>
auto make_together(group& members, const char* title, c10::Device device, const Make& make) {
  decltype(make(std::declval<engine&>())) made;
  run_in_turn(members, title, device, true, [&](const communicator& on) { made = make(on.world()); });
  return made;
}

inline at::Tensor handle_tensor(const std::string& handle) {
  at::Tensor bytes = at::empty({std::ssize(handle)}, at::kByte);
  std::memcpy(bytes.data_ptr(), handle.data(), handle.size());
  return bytes;
}

/// A tensor over memory that lasts as long as `owner`, which it keeps. On a GPU the memory may be the host's, pinned.
inline at::Tensor tensor_over(void* data, at::IntArrayRef shape, const at::TensorOptions& options,
                              std::shared_ptr<void> owner) {
  return at::for_blob(data, shape)
      .deleter([owner = std::move(owner)](void* /*data*/) {})
      .options(options)
      .target_device(options.device())
      .make_tensor();
}

/// A window's bytes, which keep it alive, and its handle.
using window_tensors = std::pair<at::Tensor, at::Tensor>;

/// (all)
inline window_tensors allocate_window(group& members, std::int64_t bytes, c10::Device device, bool atomics) {
  const std::shared_ptr<window> made = make_together(members, "warpweft:Window", device, [&](engine& world) {
    return world.allocate(static_cast<std::size_t>(bytes), atomics);
  });
  return {tensor_over(made->data(), {bytes}, at::dtype(at::kByte).device(device), made), handle_tensor(made->handle())};
}

/// (all)
inline window_tensors attach_window(group& members, const at::Tensor& tensor, bool atomics) {
  struct attachment {
    at::Storage memory;  // it outlives the window
    std::unique_ptr<window> over;
  };
  if (!tensor.is_cpu()) current_stream(tensor.device()).synchronize();  // or a late write could erase a peer's put
  const auto made = std::make_shared<attachment>();
  made->memory = tensor.storage();
  made->over = make_together(members, "warpweft:Window.attach", tensor.device(),
                             [&](engine& world) { return world.attach(tensor.data_ptr(), tensor.nbytes(), atomics); });
  const auto bytes = static_cast<std::int64_t>(tensor.nbytes());
  return {tensor_over(tensor.data_ptr(), {bytes}, tensor.options().dtype(at::kByte), made),
          handle_tensor(made->over->handle())};
}

/// Its tensors are plain, and on its device.
class expert_exchange {
 public:
  /// (all)
  expert_exchange(std::shared_ptr<group> members, const at::Tensor& model, int experts, int top_k,
                  std::size_t max_tokens, std::size_t hidden, std::size_t capacity, std::size_t alignment)
      : members_(std::move(members)), options_(model.options()), hidden_(static_cast<std::int64_t>(hidden)) {
    const moe_shape shape{
        wire_type_of(model.scalar_type()).type, experts, top_k, max_tokens, hidden, capacity, alignment};
    moe_ =
        make_together(*members_, "warpweft:MoE", model.device(), [&](engine& world) { return world.make_moe(shape); });
  }

  /// The tokens, weights, experts, counts and offsets, which each dispatch overwrites.
  [[nodiscard]] tensor_list received() const {
    const moe_buffers in = moe_->received();
    const auto rows = static_cast<std::int64_t>(in.rows);
    const at::TensorOptions numbers = options_.dtype(at::kInt);
    return {tensor_over(in.tokens, {rows, hidden_}, options_, moe_),
            tensor_over(in.weights, {rows}, options_.dtype(at::kFloat), moe_),
            tensor_over(in.experts, {rows}, numbers, moe_), tensor_over(in.counts, {in.local_experts}, numbers, moe_),
            tensor_over(in.offsets, {in.local_experts + 1}, numbers, moe_)};
  }

  std::unique_ptr<moe_route> dispatch(const at::Tensor& tokens, const at::Tensor& experts, const at::Tensor& weights) {
    std::unique_ptr<moe_route> route;
    run("warpweft:dispatch", [&](stream_handle on) {
      route = moe_->make_route();
      moe_->dispatch(on, *route, tokens.const_data_ptr(), experts.const_data_ptr<std::int32_t>(),
                     weights.const_data_ptr<float>(), static_cast<std::size_t>(tokens.size(0)));
    });
    return route;
  }

  void dispatch_again(const moe_route& route, const at::Tensor& tokens) {
    run("warpweft:dispatch", [&](stream_handle on) { moe_->dispatch_again(on, route, tokens.const_data_ptr()); });
  }

  void combine(const moe_route& route, const at::Tensor& results, const at::Tensor& out, bool weighted) {
    run("warpweft:combine",
        [&](stream_handle on) { moe_->combine(on, route, results.const_data_ptr(), out.data_ptr(), weighted); });
  }

  void combine_weights(const moe_route& route, const at::Tensor& values, const at::Tensor& out) {
    run("warpweft:combine", [&](stream_handle on) {
      moe_->combine_weights(on, route, values.const_data_ptr<float>(), out.data_ptr<float>());
    });
  }

 private:
  template <class Enqueue>
  void run(const char* title, const Enqueue& enqueue) {
    run_in_turn(*members_, title, options_.device(), false, [&](const communicator& on) { on.run_with(enqueue); });
  }

  std::shared_ptr<group> members_;
  at::TensorOptions options_;
  std::int64_t hidden_;
  std::shared_ptr<moe> moe_;
};

}  // namespace warpweft_torch

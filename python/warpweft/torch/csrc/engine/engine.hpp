// A warpweft world behind an interface of plain types. The files that include PyTorch see only this, and those that
// include warpweft see nothing of PyTorch. So each is compiled by itself, and one build of the first serves every
// vendor.
//
// Calls mean what their namesakes in warpweft do, and throw its errors, which are `std::runtime_error`s.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "calls.hpp"

namespace warpweft_torch {

/// The base of the interfaces here.
struct pinned {
  pinned() = default;
  pinned(const pinned&) = delete;
  pinned& operator=(const pinned&) = delete;
  virtual ~pinned() = default;
};

struct envelope {
  int source;
  std::uint64_t tag;
  std::size_t bytes;
  std::uint64_t id;
};

/// A send or a receive. Its destructor waits for it.
struct transfer : pinned {
  [[nodiscard]] virtual bool test() const = 0;
};

/// A `handle` is for `warpweft_torch/handles.hpp`.
struct window : pinned {
  [[nodiscard]] virtual void* data() const = 0;
  [[nodiscard]] virtual std::string handle() const = 0;
};

struct signals : pinned {
  [[nodiscard]] virtual std::uint64_t value(std::size_t index) const = 0;
  [[nodiscard]] virtual bool wait_until(std::size_t index, std::uint64_t value, double seconds) const = 0;
  [[nodiscard]] virtual std::string handle() const = 0;
};

/// Tokens and results both have `hidden` elements of `type`, and the layout is the packed one.
struct moe_shape {
  element type;
  int experts;
  int top_k;
  std::size_t max_tokens;
  std::size_t hidden;
  std::size_t capacity;
  std::size_t alignment;
};

struct moe_buffers {
  int local_experts;
  std::size_t rows;
  void* tokens;
  float* weights;
  std::int32_t* experts;
  std::int32_t* counts;
  std::int32_t* offsets;
};

struct moe_route : pinned {};

struct moe : pinned {
  [[nodiscard]] virtual moe_buffers received() const = 0;
  [[nodiscard]] virtual std::unique_ptr<moe_route> make_route() const = 0;
  virtual void dispatch(stream_handle on, moe_route& fill, const void* tokens, const std::int32_t* experts,
                        const float* weights, std::size_t count) = 0;
  virtual void dispatch_again(stream_handle on, const moe_route& route, const void* tokens) = 0;
  virtual void combine(stream_handle on, const moe_route& route, const void* results, void* out, bool weighted) = 0;
  virtual void combine_weights(stream_handle on, const moe_route& route, const float* values, float* out) = 0;
};

/// What it makes may outlive it.
struct engine : pinned {
  virtual void enqueue(stream_handle on, const collective_call& call) = 0;
  virtual void set_timeout(std::chrono::nanoseconds limit) = 0;
  virtual void check() const = 0;
  virtual void abort(const std::string& reason) const = 0;

  /// For a device on which PyTorch has no streams.
  [[nodiscard]] virtual stream_handle own_stream() = 0;
  /// Waits for the stream, and throws if its work failed.
  virtual void await(stream_handle on) const = 0;
  /// As `await`, and also completes this rank's one-sided operations.
  virtual void synchronize(stream_handle on) const = 0;

  /// With no stream, the data is ready now.
  virtual std::unique_ptr<transfer> send(std::optional<stream_handle> after, int peer, std::uint64_t tag,
                                         const void* data, std::size_t bytes) = 0;
  virtual std::optional<envelope> probe(std::optional<int> source, std::optional<std::uint64_t> tag) = 0;
  virtual std::unique_ptr<transfer> receive(const envelope& which, void* data) = 0;
  virtual void close_messages() = 0;

  virtual std::unique_ptr<window> allocate(std::size_t bytes, bool atomics) = 0;
  virtual std::unique_ptr<window> attach(void* data, std::size_t bytes, bool atomics) = 0;
  virtual std::unique_ptr<signals> allocate_signals(std::size_t count) = 0;
  virtual std::unique_ptr<moe> make_moe(const moe_shape& shape) = 0;
  [[nodiscard]] virtual std::string world_handle() const = 0;
  [[nodiscard]] virtual std::string team_handle() const = 0;
};

struct join_request {
  int rank;
  int size;
  int device;
  std::chrono::nanoseconds timeout;
  std::function<void(std::span<const std::byte> mine, std::span<std::byte> everyone)> all_gather;
};

}  // namespace warpweft_torch

/// (all) An engine's library exports only this.
extern "C" [[gnu::visibility("default")]] void warpweft_torch_join(const warpweft_torch::join_request& request,
                                                                   std::unique_ptr<warpweft_torch::engine>& joined);

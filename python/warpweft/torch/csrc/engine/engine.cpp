// An engine's owners: the world, its message queue, and the windows and signals that it makes.
#include "engine.hpp"

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <warpweft/message_queue.hpp>
#include <warpweft_torch/handles.hpp>

#include "kernels.hpp"
#include "moe.hpp"

namespace warpweft_torch {
namespace {

class queued_transfer final : public transfer {
 public:
  explicit queued_transfer(ww::request started) : request_(std::move(started)) {}

  [[nodiscard]] bool test() const override { return request_.test(); }

 private:
  ww::request request_;
};

class owned_window final : public window {
 public:
  explicit owned_window(ww::window<std::byte> made) : window_(std::move(made)) {}

  [[nodiscard]] void* data() const override { return window_.data(); }
  [[nodiscard]] std::string handle() const override { return detail::handle_of(window_.view()); }

 private:
  ww::window<std::byte> window_;
};

class owned_signals final : public signals {
 public:
  explicit owned_signals(ww::signal_array made) : array_(std::move(made)) {}

  [[nodiscard]] std::uint64_t value(std::size_t index) const override { return array_.value(index); }
  [[nodiscard]] bool wait_until(std::size_t index, std::uint64_t value, double seconds) const override {
    return array_.wait_until(index, value, std::chrono::duration<double>(seconds));
  }
  [[nodiscard]] std::string handle() const override { return detail::handle_of(array_.view()); }

 private:
  ww::signal_array array_;
};

class world_engine final : public engine {
 public:
  explicit world_engine(const join_request& request)
      : world_(ww::bootstrap{request.rank, request.size, request.all_gather},
               {.timeout = request.timeout, .device = request.device}) {}

  void enqueue(stream_handle on, const collective_call& call) override {
    enqueue_collective(borrow(on), world_.all(), call);
  }
  void set_timeout(std::chrono::nanoseconds limit) override { world_.set_timeout(limit); }
  void check() const override { world_.check(); }
  void abort(const std::string& reason) const override { world_.abort(reason); }

  [[nodiscard]] stream_handle own_stream() override { return own_stream_.native(); }
  void await(stream_handle on) const override { borrow(on).synchronize(); }
  void synchronize(stream_handle on) const override { world_.synchronize(borrow(on)); }

  std::unique_ptr<transfer> send(std::optional<stream_handle> after, int peer, std::uint64_t tag, const void* data,
                                 std::size_t bytes) override {
    return std::make_unique<queued_transfer>(
        queue_.send(after ? borrow(*after) : idle_stream_.view(), peer, tag, data, bytes));
  }
  std::optional<envelope> probe(std::optional<int> source, std::optional<std::uint64_t> tag) override {
    const std::optional<ww::envelope> next = queue_.probe(source, tag);
    if (!next) return std::nullopt;
    return envelope{next->source, next->tag, next->bytes, next->id};
  }
  std::unique_ptr<transfer> receive(const envelope& which, void* data) override {
    return std::make_unique<queued_transfer>(
        queue_.receive(idle_stream_, {which.source, which.tag, which.bytes, which.id}, data));
  }
  void close_messages() override { queue_.close(); }

  /// A tensor on a GPU should lie in its memory, but atomics may need the host's.
  std::unique_ptr<window> allocate(std::size_t bytes, bool atomics) override {
    return std::make_unique<owned_window>(world_.allocate<std::byte>(
        bytes, {.placement = atomics ? ww::placement::automatic : ww::placement::device, .atomics = atomics}));
  }
  std::unique_ptr<window> attach(void* data, std::size_t bytes, bool atomics) override {
    return std::make_unique<owned_window>(world_.attach(static_cast<std::byte*>(data), bytes, {.atomics = atomics}));
  }
  std::unique_ptr<signals> allocate_signals(std::size_t count) override {
    return std::make_unique<owned_signals>(world_.allocate_signals(count));
  }
  std::unique_ptr<moe> make_moe(const moe_shape& shape) override { return make_moe_of(world_.all(), shape); }
  [[nodiscard]] std::string world_handle() const override { return detail::handle_of(world_.view()); }
  [[nodiscard]] std::string team_handle() const override { return detail::handle_of(world_.all().view()); }

 private:
  static constexpr std::size_t unreceived_bytes = 16 << 20;  // a process may be in dozens of groups

  ww::world world_;
  ww::message_queue queue_{world_.all(), {.receive_bytes = unreceived_bytes}};
  ww::stream own_stream_;
  ww::stream idle_stream_;  // it never has work, so a transfer behind it starts at once
};

}  // namespace
}  // namespace warpweft_torch

void warpweft_torch_join(const warpweft_torch::join_request& request, std::unique_ptr<warpweft_torch::engine>& joined) {
  joined = std::make_unique<warpweft_torch::world_engine>(request);
}

// One `send` or `recv`, on the engines' message queues.
//
// Every message goes through the CPU engine's queue, which keeps their order. For a GPU's tensor that is only an empty
// notice, and the data follows through the GPU engine's queue with the same label. That engine takes all ranks to
// start, so until the group's first collective on a GPU, the data goes by the host instead.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

#include "work.hpp"

namespace warpweft_torch {

/// What a queue's tag holds.
struct label {
  enum class kind : std::uint8_t { data, notice, goodbye };

  std::int32_t tag;
  at::ScalarType dtype;
  kind what;
  std::uint16_t serial;  // tells a notice from its sender's others

  static label of(const envelope& message) { return std::bit_cast<label>(message.tag); }
  [[nodiscard]] std::uint64_t bits() const { return std::bit_cast<std::uint64_t>(*this); }
};

/// Its tensors outlive its transfers. A goodbye, and a message that is discarded, have no `work`.
struct message {
  static constexpr int anyone = -1;

  c10::intrusive_ptr<host_work> work;
  bool is_send = false;
  int peer = anyone;
  int tag = 0;
  at::Tensor tensor;
  at::Tensor buffer;                // what the queue reads or writes: `tensor`, or a stand-in
  std::optional<c10::Event> ready;  // for a receive on a GPU: the earlier work that may use `tensor`
  std::optional<envelope> matched;
  std::unique_ptr<transfer> notice;
  std::unique_ptr<transfer> data;

  [[nodiscard]] bool is_unmatched() const { return !is_send && !matched; }

  [[nodiscard]] bool accepts(const envelope& arrived) const {
    return (peer == anyone || peer == arrived.source) && label::of(arrived).tag == tag;
  }

  /// Takes its place in the current stream. `gpu` is the engine that will carry a send's data, or null.
  void prepare(const communicator* gpu) {
    if (is_send) {
      buffer = plain(gpu != nullptr ? tensor : tensor.cpu());
    } else if (!tensor.is_cpu()) {
      ready.emplace(tensor.device().type()).record(current_stream(tensor.device()));
    }
  }

  void start_send(const communicators& group, const communicator* gpu, std::uint16_t serial) {
    const std::uint64_t bits =
        label{tag, tensor.scalar_type(), gpu != nullptr ? label::kind::notice : label::kind::data, serial}.bits();
    const std::shared_ptr<communicator> cpu = group.cpu();
    if (gpu != nullptr) {
      data = gpu->world().send(gpu->stream(), peer, bits, buffer.const_data_ptr(), buffer.nbytes());
      notice = cpu->world().send(std::nullopt, peer, bits, nullptr, 0);
    } else {
      data = cpu->world().send(std::nullopt, peer, bits, buffer.const_data_ptr(), buffer.nbytes());
    }
  }

  /// Returns whether it has ended. It never waits for a peer.
  bool advance(const communicators& group) {
    if (!data && !(matched && start_receive(group))) return false;
    if (!data->test() || (notice && !notice->test())) return false;
    if (is_send || !work || buffer.is_same(tensor)) return true;
    c10::OptionalStreamGuard aside;
    if (!tensor.is_cpu()) aside.reset_stream(pooled_stream(tensor.device(), /*urgent=*/true));
    tensor.copy_(buffer);
    if (!tensor.is_cpu()) current_stream(tensor.device()).synchronize();
    return true;
  }

 private:
  bool start_receive(const communicators& group) {
    if (ready && !ready->query()) return false;
    const label told = label::of(*matched);
    const std::shared_ptr<communicator> cpu = group.cpu();
    const std::shared_ptr<communicator> from = told.what == label::kind::notice ? group.gpu() : cpu;
    if (!from) return false;  // the sender's GPU engine has started, so this rank's is about to
    const std::optional<envelope> payload = from == cpu ? matched : from->world().probe(matched->source, matched->tag);
    if (!payload) return false;

    if (!work) {
      buffer = at::empty({static_cast<std::int64_t>(payload->bytes)}, at::kByte);
    } else if (told.dtype != tensor.scalar_type() || payload->bytes != tensor.nbytes()) {
      throw std::runtime_error(c10::str("mismatch: rank ", payload->source, " called send(count ",
                                        payload->bytes / c10::elementSize(told.dtype), ", type ", told.dtype, ", tag ",
                                        tag, "), but rank ", group.who.rank, " called recv(count ", tensor.numel(),
                                        ", type ", tensor.scalar_type(), ")"));
    } else {
      const bool reachable = tensor.is_cpu() || tensor.device() == from->device;
      buffer = reachable && is_plain(tensor) ? tensor : at::empty(tensor.sizes(), tensor.scalar_type());
    }
    if (from != cpu) notice = cpu->world().receive(*matched, nullptr);
    data = from->world().receive(*payload, buffer.data_ptr());
    return true;
  }
};

}  // namespace warpweft_torch

// Turns a descriptor that names local memory into records or RMA, piece by piece.
#pragma once

#include <algorithm>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <warpweft/proxy/ledger.hpp>
#include <warpweft/proxy/outbox.hpp>
#include <warpweft/proxy/stripes.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// A descriptor, with what it names looked up.
struct task {
  const descriptor& item;
  std::uint64_t position;
  link& to;
  const window_route& window;
  remote_part part;

  [[nodiscard]] wire::record record(wire::kind what, unsigned modifier, std::uint64_t operand,
                                    std::uint64_t skip = 0) const {
    return wire::record::make(what, modifier, part.window, item.offset + skip, operand);
  }
};

/// Each operation returns false if it must be called again, with the same task, to go on where it stopped.
class transfers {
 public:
  transfers(port& owner, outbox& out, std::vector<side_ring*> sides)
      : port_(owner), out_(out), ledger_(owner), stripes_(std::move(sides)) {}

  ledger& open() { return ledger_; }
  stripes& striped() { return stripes_; }

  /// A `put_value` to memory that only the peer's NIC can reach.
  bool write_value(const task& work) {
    pending* entry = ledger_.next(purpose::write, work.to, work.position);
    if (entry == nullptr || !past_fence(work.to)) return false;
    wire::write(entry->buffer, work.item.value());
    if (!out_.write(work.to, rma(work, entry->buffer, port_.buffer_descriptor(), work.item.modifier(), entry), true)) {
      return false;
    }
    ledger_.commit();
    return true;
  }

  /// A put or a get.
  bool move(const task& work) {
    const window_route* local = local_side(work.item);
    if (local == nullptr) return false;
    const std::uint64_t bytes = work.item.bytes();
    const bool by_frames = local->on_host && work.part.on_host != 0;
    const bool by_rma = port_.plan.write && local->registered && work.part.registered != 0;
    if (!by_frames && !by_rma) [[unlikely]] {
      return refuse_route(work);
    }
    const bool eager = by_frames && (!by_rma || bytes <= port_.plan.eager_bytes);
    if (!eager && !past_fence(work.to)) return false;
    const bool split = !eager && stripes_.splits(bytes);
    const std::uint64_t most = eager   ? port_.plan.eager_bytes
                               : split ? std::min<std::uint64_t>(stripes_.share_of(bytes), port_.plan.piece_bytes)
                                       : port_.plan.piece_bytes;
    while (done_ < bytes) {
      const std::uint64_t piece = std::min(bytes - done_, most);
      side_ring* side = split ? stripes_.next() : nullptr;
      const bool moved = side != nullptr ? hand_over(work, *side, piece)
                         : eager         ? copy(work, *local, piece)
                                         : move_by_rma(work, *local, piece);
      if (!moved) return false;
      if (split) stripes_.pass_turn();
      done_ += piece;
    }
    done_ = 0;
    return true;
  }

  /// The operands lie in staging, and the old value replaces the first.
  bool fetch(const task& work) {
    const window_route* local = local_side(work.item);
    if (local == nullptr) return false;
    std::byte* operands = local->data + work.item.local_offset();
    const auto value = wire::read<std::uint64_t>(operands);
    const auto expected = wire::read<std::uint64_t>(operands + sizeof value);
    return request(work, work.record(wire::kind::atomic_fetch, work.item.modifier(), value), {expected, 0}, operands,
                   sizeof value);
  }

  /// The provider has done with a write or a read.
  void complete(pending& entry) {
    entry.done = true;
    if (entry.what == purpose::write) {
      out_.write_ended(*entry.on);
      return;
    }
    entry.on->reading -= entry.bytes;
    if (entry.to_device && port_.needs_flush()) entry.ticket = port_.request_flush();
  }

 private:
  /// The NIC places RMA and the proxy places records, so RMA could overtake anything from before a fence.
  bool past_fence(link& to) { return to.out.has_landed(to.fence_mark) || out_.confirm(to, to.fence_mark); }

  const window_route* local_side(const descriptor& item) const {
    const window_route* local = port_.windows[item.local_window()];
    if (local != nullptr && local->holds(item.local_offset(), item.bytes())) [[likely]] {
      return local;
    }
    port_.control.fail(status::out_of_bounds, text("a transfer on rank %d names local window %u, which was released",
                                                   port_.rank, item.local_window()));
    return nullptr;
  }

  [[gnu::cold]] bool refuse_route(const task& work) const {
    port_.control.fail(status::unsupported,
                       text("put_async or get_async on rank %d: local window %u is in device memory, which provider %s "
                            "cannot reach, and window %u on rank %d is not mapped; use put or get, or placement::host",
                            port_.rank, work.item.local_window(), port_.endpoint().traits().name.c_str(),
                            work.item.window(), work.to.peer));
    return false;
  }

  fabric::endpoint::transfer rma(const task& work, std::byte* local, void* registration, std::uint64_t bytes,
                                 pending* entry) const {
    const rma_target& target = work.window.target(port_.rail, work.to.peer);
    return {work.to.peer, local, registration, bytes, target.address + work.item.offset + done_, target.key, entry};
  }

  bool copy(const task& work, const window_route& local, std::uint64_t piece) {
    std::byte* data = local.data + work.item.local_offset() + done_;
    if (work.item.what() == command::put) {
      return out_.append_bytes(work.to, work.record(wire::kind::bytes, 0, piece, done_), data);
    }
    return request(work, get_record(work, wire::return_path::in_reply, piece), {}, data, piece);
  }

  bool move_by_rma(const task& work, const window_route& local, std::uint64_t piece) {
    const bool put = work.item.what() == command::put;
    const std::uint64_t offset = work.item.local_offset() + done_;
    if (!put && !port_.plan.read) {
      const rma_target& own = local.own[port_.rail];
      const auto path = local.on_host ? wire::return_path::write_to_host : wire::return_path::write_to_device;
      return request(work, get_record(work, path, piece), {own.address + offset, own.key}, nullptr, piece);
    }
    pending* entry = ledger_.next(put ? purpose::write : purpose::read, work.to, work.position);
    if (entry == nullptr) return false;
    const fabric::endpoint::transfer what = rma(work, local.data + offset, local.descriptors[port_.rail], piece, entry);
    if (!(put ? out_.write(work.to, what, work.part.on_host == 0) : read(*entry, what, !local.on_host))) return false;
    ledger_.commit();
    return true;
  }

  bool read(pending& entry, const fabric::endpoint::transfer& what, bool to_device) {
    link& from = *entry.on;
    if (from.broken || from.reading + what.bytes > wire::write_window) return false;
    if (!port_.took(port_.endpoint().read(what, true), &from)) return false;
    ++port_.count.reads_posted;
    entry.bytes = what.bytes;
    entry.to_device = to_device;
    from.reading += what.bytes;
    return true;
  }

  [[nodiscard]] wire::record get_record(const task& work, wire::return_path path, std::uint64_t piece) const {
    return work.record(wire::kind::get, static_cast<unsigned>(path), piece, done_);
  }

  bool request(const task& work, const wire::record& asked, rma_target extra, std::byte* reply_to,
               std::uint64_t bytes) {
    pending* entry = ledger_.next(purpose::request, work.to, work.position);
    std::byte* tail = entry == nullptr ? nullptr : out_.append(work.to, asked, sizeof(wire::request));
    if (tail == nullptr) return false;
    wire::write(tail, wire::request{ledger_.next_cookie(), extra.address, extra.key});
    entry->reply_to = reply_to;
    entry->bytes = bytes;
    ledger_.commit();
    work.to.urgent = true;
    return true;
  }

  bool hand_over(const task& work, side_ring& side, std::uint64_t piece) {
    const descriptor& whole = work.item;
    pending* entry = ledger_.next(purpose::stripe, work.to, work.position);
    if (entry == nullptr ||
        !side.push(descriptor::transfer(whole.what(), {whole.peer(), whole.window(), whole.offset + done_},
                                        whole.local_window(), whole.local_offset() + done_, piece))) {
      return false;
    }
    entry->side_finished = &side.finished();
    entry->ticket = side.tail();
    ledger_.commit();
    return true;
  }

  port& port_;
  outbox& out_;
  ledger ledger_;
  stripes stripes_;
  std::uint64_t done_ = 0;  // bytes of the current descriptor
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

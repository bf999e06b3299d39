// Turns a descriptor that names local memory into records or RMA, piece by piece.
#pragma once

#include <algorithm>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <warpweft/proxy/in_flight_queue.hpp>
#include <warpweft/proxy/outbox.hpp>
#include <warpweft/proxy/put_cache.hpp>
#include <warpweft/proxy/rail_splitter.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// A descriptor, with what it names looked up.
struct resolved_descriptor {
  descriptor item;
  std::uint64_t position;
  link& to;
  const window_route& window;
  remote_part part;

  [[nodiscard]] wire::record record(wire::kind what, unsigned modifier, std::uint64_t operand,
                                    std::uint64_t skip = 0) const {
    return wire::record::make(what, modifier, part.window, item.offset + skip, operand);
  }
};

/// Each operation returns false if it must be called again with the same descriptor, to go on where it stopped.
class transfers {
 public:
  transfers(rail_context& context, outbox& out, std::vector<handoff_ring*> handoffs)
      : context_(&context),
        out_(out),
        retains_(context.plan.retains),
        splitter_(std::move(handoffs)),
        longest_unsplit_(std::min<std::uint64_t>(context.plan.piece_bytes, splitter_.longest_unsplit())),
        in_flight_(context) {}

  in_flight_queue& in_flight() { return in_flight_; }
  rail_splitter& splitter() { return splitter_; }

  /// Sends the value as a record, or as an RMA write if the peer's NIC can reach the memory and its proxy cannot.
  bool put_value(const resolved_descriptor& work) {
    const unsigned bytes = work.item.modifier();
    if (work.part.how().on_host()) {
      return out_.append(work.to, work.record(wire::kind::value, bytes - 1, work.item.value())) != nullptr;
    }
    if (work.part.how().copied()) return put_value_by_copier(work);
    in_flight_op* entry = in_flight_.next(purpose::write, work.to, work.position);
    if (entry == nullptr || !past_fence(work.to)) return false;
    wire::write(entry->buffer, work.item.value());
    if (!out_.write(work.to, rma(work, 0, entry->buffer, context_->buffer_descriptor(), bytes, entry), true))
      return false;
    commit(*entry, work.item, 0, bytes);
    return true;
  }

  /// Performs the ring's puts from `position` on for as long as each is like a recent one, and can start at once.
  /// Returns the position after them. This loop bounds the message rate on a NIC.
  [[gnu::flatten, gnu::noinline]] std::uint64_t put_as_before(const ring& source, std::uint64_t position) {
    const std::uint64_t first = position;
    for (descriptor item; source.read(position, item); ++position) {
      const cached_put& known = recent_.candidate(item);
      const std::uint64_t bytes = item.bytes();
      if (known.head != item.head || bytes <= known.longest_in_frame || bytes >= outbox::bulk_bytes ||
          item.local_offset() + bytes > known.source_bytes) {
        break;
      }
      if (in_flight_.is_full() || !out_.make_room(*known.to, bytes)) break;
      link& to = *known.to;
      in_flight_op& entry = in_flight_.prepare(purpose::write, to, position);
      const fabric::transfer what{to.peer, known.source + item.local_offset(), known.registration,
                                  bytes,   known.target.address + item.offset, known.target.key,
                                  &entry};
      if (!out_.write_into_room(to, what, known.to_device)) break;
      commit(entry, {known.head, item.offset, item.first, bytes}, 0, bytes);
      ++to.statistics.operations;
      to.statistics.bytes += bytes;
    }
    context_->count.writes_posted += position - first;
    return position;
  }

  [[nodiscard]] bool is_like_recent_put(const descriptor& item) const {
    return recent_.candidate(item).head == item.head;
  }
  void forget_recent_puts() { recent_.clear(); }

  /// Performs a put or a get. The common case, a put that is one RMA write, comes first.
  bool move(const resolved_descriptor& work) {
    const window_route* local = local_side(work.item);
    if (local == nullptr) return false;
    const std::uint64_t bytes = work.item.bytes();
    if (work.item.what() == command::put && bytes != 0 && bytes <= longest_unsplit_ && !is_eager(work, *local)) {
      if (!by_rma(work, *local)) return move_by_copiers(work, *local);
      if (!past_fence(work.to) || !write(work, *local, 0, bytes)) return false;
      if (longest_unsplit_ >= outbox::bulk_bytes) remember(work, *local);
      return true;
    }
    return move_in_pieces(work, *local);
  }

  /// Performs a fetching atomic. Its two operands lie in the staging window, and the old value replaces the first.
  [[gnu::noinline]] bool fetch(const resolved_descriptor& work) {
    const window_route* local = local_side(work.item);
    if (local == nullptr) return false;
    std::byte* operands = local->data + work.item.local_offset();
    const auto value = wire::read<std::uint64_t>(operands);
    const auto expected = wire::read<std::uint64_t>(operands + sizeof value);
    const unsigned code = work.item.modifier();
    return request(work, work.record(wire::kind::atomic_fetch, code & 1U, value),
                   {expected, static_cast<std::uint64_t>(kind_of_atomic(code))}, operands, sizeof value);
  }

  void read_ended(in_flight_op& entry) {
    entry.done = true;
    entry.on->reads.completed(entry.bytes);
    if (entry.to_device && context_->needs_flush()) entry.ticket = context_->request_flush();
  }

  /// Posts a lost write or read again, with this rail's keys. False means that the caller must try again later.
  [[gnu::cold]] bool post_again(in_flight_op& entry) {
    const descriptor& item = entry.item;
    const bool has_source = item.what() != command::put_value;
    const window_route* remote = context_->windows[item.window()];
    const window_route* local = has_source ? local_side(item) : nullptr;
    if (remote == nullptr) refuse_window(item.window());
    if (remote == nullptr || (has_source && local == nullptr)) return false;
    const fabric::transfer what =
        rma({item, entry.position, *entry.on, *remote, {}}, entry.skip,
            has_source ? local->data + item.local_offset() + entry.skip : entry.buffer,
            has_source ? local->descriptors[context_->rail] : context_->buffer_descriptor(), entry.bytes, &entry);
    const auto slot = static_cast<std::uint32_t>((entry.ticket - 1) % wire::frame_window);
    if (!(entry.what == purpose::read ? post_read(*entry.on, what) : out_.write_again(*entry.on, what, slot)))
      return false;
    entry.lost = entry.done = false;
    return true;
  }

  /// The endpoint has been closed, and `next` takes over.
  [[gnu::cold]] void move_to(rail_context& next) {
    in_flight_.move_to(next);
    recent_.clear();
    context_ = &next;
  }

 private:
  [[nodiscard]] bool by_rma(const resolved_descriptor& work, const window_route& local) const {
    return work.part.how().registered() && local.how.registered() && context_->plan.write;
  }

  void remember(const resolved_descriptor& work, const window_route& local) {
    const bool on_hosts = work.part.how().on_host() && local.how.on_host();
    recent_.remember(
        work.item, {work.item.head, &work.to, local.data, local.bytes, local.descriptors[context_->rail],
                    work.window.target(context_->rail_of(work.to.peer), work.to.peer),
                    on_hosts ? static_cast<std::uint32_t>(context_->plan.eager_bytes) : 0, !work.part.how().on_host()});
  }

  /// Whether the data is copied into frames instead of moved by RMA.
  [[nodiscard]] bool is_eager(const resolved_descriptor& work, const window_route& local) const {
    return work.part.how().on_host() && local.how.on_host() &&
           (work.item.bytes() <= context_->plan.eager_bytes || !by_rma(work, local) ||
            (work.item.what() == command::get && context_->plan.gets_in_frames));
  }

  [[gnu::noinline]] bool move_in_pieces(const resolved_descriptor& work, const window_route& local) {
    const std::uint64_t bytes = work.item.bytes();
    const bool eager = is_eager(work, local);
    if (!eager && !by_rma(work, local)) return move_by_copiers(work, local);
    if (!eager && !past_fence(work.to)) return false;
    const bool split = !eager && bytes > splitter_.longest_unsplit();
    const std::uint64_t most = eager   ? context_->plan.eager_bytes
                               : split ? std::min<std::uint64_t>(splitter_.share_of(bytes), context_->plan.piece_bytes)
                                       : context_->plan.piece_bytes;
    while (done_ < bytes) {
      const std::uint64_t piece = std::min(bytes - done_, most);
      handoff_ring* handoff = split ? splitter_.next() : nullptr;
      const bool moved = handoff != nullptr                 ? hand_over(work, *handoff, piece)
                         : eager                            ? copy(work, local, piece)
                         : work.item.what() == command::put ? write(work, local, done_, piece)
                                                            : read(work, local, piece);
      if (!moved) return false;
      if (split) splitter_.pass_turn();
      done_ += piece;
    }
    done_ = 0;
    return true;
  }

  /// Sends the data in frames, where one side or both are device memory that no NIC can reach.
  [[gnu::noinline]] bool move_by_copiers(const resolved_descriptor& work, const window_route& local) {
    const reach remote = work.part.how();
    if (!(remote.on_host() || remote.copied()) ||
        !(local.how.on_host() || (local.how.copied() && context_->copies.has_started()))) {
      return refuse_route(work);
    }
    const bool puts = work.item.what() == command::put;
    if (puts && remote.copied() && !past_fence(work.to)) return false;
    const auto path = local.how.copied() ? wire::return_path::in_copied_reply : wire::return_path::in_reply;
    // Whole cache lines, so that the copier pads no piece and can join them.
    const std::uint64_t most = std::min<std::uint64_t>(context_->longest_copy(), outbox::segment_bytes) /
                               buffer_arena::line * buffer_arena::line;
    while (done_ < work.item.bytes()) {
      const std::uint64_t piece = std::min(work.item.bytes() - done_, most);
      std::byte* data = local.data + work.item.local_offset() + done_;
      if (!(puts ? put_by_copiers(work, data, piece, local.how.copied() ? &local : nullptr)
                 : request(work, get_record(work, path, piece), {}, data, piece, local.how.copied()))) {
        return false;
      }
      done_ += piece;
    }
    done_ = 0;
    return true;
  }

  bool put_by_copiers(const resolved_descriptor& work, const std::byte* data, std::uint64_t piece,
                      const window_route* from_device) {
    if (from_device != nullptr && in_flight_.is_full()) return false;
    const wire::kind what = work.part.how().copied() ? wire::kind::copied_bytes : wire::kind::bytes;
    if (!out_.append_copied(work.to, work.record(what, 0, piece, done_), data, from_device)) return false;
    if (from_device != nullptr) {
      in_flight_.prepare(purpose::download, work.to, work.position).ticket = context_->copies.latest();
      in_flight_.commit();
    }
    return true;
  }

  [[gnu::noinline]] bool put_value_by_copier(const resolved_descriptor& work) {
    const std::uint64_t value = work.item.value();
    return past_fence(work.to) &&
           put_by_copiers(work, reinterpret_cast<const std::byte*>(&value), work.item.modifier(), nullptr);
  }

  /// Whether RMA, or a record for the peer's copier, may start. Their data lands while the peer's proxy applies
  /// records, so it could overtake anything from before a fence unless it waits for that to land.
  bool past_fence(link& to) { return to.out.has_landed(to.fence.mark()) || out_.confirm(to, to.fence.mark()); }

  const window_route* local_side(const descriptor& item) const {
    const window_route* local = context_->windows[item.local_window()];
    if (local != nullptr && local->holds(item.local_offset(), item.bytes())) [[likely]] {
      return local;
    }
    refuse_window(item.local_window());
    return nullptr;
  }

  [[gnu::cold, gnu::noinline]] void refuse_window(std::uint32_t window) const {
    context_->control.fail(
        status::out_of_bounds,
        text("a transfer on rank %d names local window %u, which was released", context_->rank, window));
  }

  [[gnu::cold, gnu::noinline]] bool refuse_route(const resolved_descriptor& work) const {
    context_->control.fail(
        status::unsupported,
        text("put_async or get_async on rank %d: of local window %u and window %u on rank %d, one is in device memory "
             "that provider %s reaches, and the other is not registered with it; use put or get, or placement::host",
             context_->rank, work.item.local_window(), work.item.window(), work.to.peer,
             context_->endpoint().traits().name.c_str()));
    return false;
  }

  fabric::transfer rma(const resolved_descriptor& work, std::uint64_t skip, std::byte* local, void* registration,
                       std::uint64_t bytes, in_flight_op* entry) const {
    const rma_target& target = work.window.target(context_->rail_of(work.to.peer), work.to.peer);
    return {work.to.peer, local, registration, bytes, target.address + work.item.offset + skip, target.key, entry};
  }

  bool copy(const resolved_descriptor& work, const window_route& local, std::uint64_t piece) {
    std::byte* data = local.data + work.item.local_offset() + done_;
    if (work.item.what() == command::put) {
      return out_.append_bytes(work.to, work.record(wire::kind::bytes, 0, piece, done_), data);
    }
    return request(work, get_record(work, wire::return_path::in_reply, piece), {}, data, piece);
  }

  bool write(const resolved_descriptor& work, const window_route& local, std::uint64_t skip, std::uint64_t piece) {
    in_flight_op* entry = in_flight_.next(purpose::write, work.to, work.position);
    if (entry == nullptr) return false;
    std::byte* source = local.data + work.item.local_offset() + skip;
    const auto what = rma(work, skip, source, local.descriptors[context_->rail], piece, entry);
    if (!out_.write(work.to, what, !work.part.how().on_host())) return false;
    commit(*entry, work.item, skip, piece);
    return true;
  }

  bool read(const resolved_descriptor& work, const window_route& local, std::uint64_t piece) {
    const std::uint64_t offset = work.item.local_offset() + done_;
    if (!context_->plan.read) {
      const rma_target& own = local.own[context_->rail];
      const auto path = local.how.on_host() ? wire::return_path::write_to_host : wire::return_path::write_to_device;
      return request(work, get_record(work, path, piece), {own.address + offset, own.key}, nullptr, piece);
    }
    link& from = work.to;
    in_flight_op* entry = in_flight_.next(purpose::read, from, work.position);
    if (entry == nullptr || !from.connection.is_open() || !from.reads.has_room(piece)) return false;
    if (!post_read(from, rma(work, done_, local.data + offset, local.descriptors[context_->rail], piece, entry)))
      return false;
    entry->bytes = piece;
    entry->to_device = !local.how.on_host();
    commit(*entry, work.item, done_, piece);
    return true;
  }

  bool post_read(link& from, const fabric::transfer& what) {
    if (!context_->accepted(context_->endpoint().read(what, true), &from)) return false;
    ++context_->count.reads_posted;
    from.reads.posted(what.bytes);
    return true;
  }

  /// Adds a write or a read that has been posted to the queue.
  void commit(in_flight_op& entry, const descriptor& item, std::uint64_t skip, std::uint64_t bytes) {
    if (retains_) {
      entry.item = item;
      entry.skip = skip;
      entry.bytes = bytes;
      if (entry.what == purpose::write) entry.ticket = entry.on->out.next() + 1;
    }
    in_flight_.commit();
  }

  [[nodiscard]] wire::record get_record(const resolved_descriptor& work, wire::return_path path,
                                        std::uint64_t piece) const {
    return work.record(wire::kind::get, static_cast<unsigned>(path), piece, done_);
  }

  bool request(const resolved_descriptor& work, const wire::record& asked, rma_target extra, std::byte* reply_to,
               std::uint64_t bytes, bool to_device = false) {
    in_flight_op* entry = in_flight_.next(purpose::request, work.to, work.position);
    std::byte* tail = entry == nullptr ? nullptr : out_.append(work.to, asked, sizeof(wire::request));
    if (tail == nullptr) return false;
    wire::write(tail, wire::request{in_flight_.next_cookie(), extra.address, extra.key});
    entry->reply_to = reply_to;
    entry->to_device = to_device;
    entry->bytes = bytes;
    in_flight_.commit();
    outbox::mark_urgent(work.to);
    return true;
  }

  bool hand_over(const resolved_descriptor& work, handoff_ring& handoff, std::uint64_t piece) {
    const descriptor& whole = work.item;
    in_flight_op* entry = in_flight_.next(purpose::rail_part, work.to, work.position);
    if (entry == nullptr ||
        !handoff.push(descriptor::transfer(whole.what(), {whole.peer(), whole.window(), whole.offset + done_},
                                           whole.local_window(), whole.local_offset() + done_, piece))) {
      return false;
    }
    entry->handoff_finished = &handoff.finished();
    entry->ticket = handoff.tail();
    in_flight_.commit();
    return true;
  }

  rail_context* context_;
  outbox& out_;
  bool retains_;
  rail_splitter splitter_;
  std::uint64_t longest_unsplit_;  // the longest transfer that goes as one piece
  std::uint64_t done_ = 0;         // bytes of the current descriptor that have been started
  put_cache recent_;
  in_flight_queue in_flight_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

// What the channels of one rail share: the endpoint, its registered buffers, and the visibility flush.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/fabric/endpoint.hpp>
#include <warpweft/proxy/buffer_arena.hpp>
#include <warpweft/proxy/copier.hpp>
#include <warpweft/proxy/counters.hpp>
#include <warpweft/proxy/job_control.hpp>
#include <warpweft/proxy/link.hpp>
#include <warpweft/proxy/strategy.hpp>
#include <warpweft/util/file_descriptor.hpp>
#include <warpweft/util/log.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

enum class purpose : std::uint8_t {
  receive,
  flush,
  frame,
  ack,
  answer,
  write,
  read,
  request,
  rail_part,
  ping,
  download
};

/// An operation that is posted to the provider, or tracked in the same way until it completes.
struct work_request : fabric::context {
  purpose what = purpose::receive;
  bool posted = false;  // the provider has this frame or ping
  link* on = nullptr;
  std::byte* buffer = nullptr;  // registered memory, which it keeps for life
};

/// What every rail of a world is given.
struct rail_config {
  job_control* control;
  const route_table* windows;
  buffer_arena* buffers;
  copier* copies;
  const std::vector<std::uint8_t>* rails_in_use;  // by rank, if ranks change rails by themselves; else empty
  strategy plan;
  std::size_t channels;  // how many `channel::number`s there are
  logger log;
};

class rail_context {
 public:
  rail_context(std::unique_ptr<fabric::endpoint> opened, std::size_t index, const rail_config& world)
      : control(*world.control),
        windows(*world.windows),
        buffers(*world.buffers),
        copies(*world.copies),
        plan(world.plan),
        log(world.log),
        rank(control.rank),
        ranks(control.size),
        token(control.token),
        rail(index),
        channel_bits(static_cast<unsigned>(std::bit_width(world.channels - 1))),
        rails_in_use_(*world.rails_in_use),
        endpoint_(std::move(opened)),
        region_(endpoint_->register_memory(buffers.whole())) {
    flush_.what = purpose::flush;
    flush_.buffer = buffers.allocate(sizeof(std::uint64_t));
  }
  rail_context(const rail_context&) = delete;
  rail_context& operator=(const rail_context&) = delete;
  ~rail_context() { endpoint_->shut_down(); }

  job_control& control;
  const route_table& windows;
  buffer_arena& buffers;
  copier& copies;
  const strategy plan;
  const logger log;
  const int rank;
  const int ranks;
  const std::uint64_t token;
  const std::size_t rail;
  const unsigned channel_bits;  // for `wire::arrival`
  counters count;
  bool has_new_link = false;
  bool disabled = false;  // it lacks some window's registration, so it must never carry traffic
  bool leaving = false;   // every frame is now acknowledged unasked, since a later request might find this rank gone

  static constexpr std::size_t buffer_bytes = buffer_arena::footprint(sizeof(std::uint64_t));

  /// The most data in a record that a copier fills or empties. It is no less than `plan.eager_bytes`.
  [[nodiscard]] std::size_t longest_copy() const {
    return std::min(plan.frame_bytes - sizeof(wire::header) - sizeof(wire::record), copier::longest_copy);
  }

  [[nodiscard]] void* buffer_descriptor() const { return region_.current().descriptor; }

  [[nodiscard]] fabric::endpoint& endpoint() const { return *endpoint_; }

  /// The rail of `peer` that this one talks to, and whose keys it uses.
  [[nodiscard]] std::size_t rail_of(int peer) const {
    return rails_in_use_.empty() ? rail : rails_in_use_[static_cast<std::size_t>(peer)];
  }

  /// Whether the provider accepted a post. If not, the caller tries again later, unless the link has broken.
  bool accepted(fabric::posted outcome, link* on) {
    if (outcome != fabric::posted::yes) [[unlikely]] {
      record_refusal(outcome, on);
    }
    return outcome == fabric::posted::yes;
  }

  /// Fails the job, and returns true, if the process has run out of file descriptors. A provider that cannot make a
  /// socket says only that the peer is unreachable, or says nothing.
  [[gnu::cold]] bool fail_if_out_of_descriptors() const {  // NOLINT(modernize-use-nodiscard): it acts
    if (file_descriptor(::dup(STDERR_FILENO)) || (errno != EMFILE && errno != ENFILE)) return false;
    try {
      throw_system_error(errno,
                         text("rank %d cannot connect to another rank through %s", rank, endpoint_->nic().c_str()));
    } catch (const error& shortage) {
      control.fail(shortage.status(), shortage.what());
    }
    return true;
  }

  /// Marks the link as broken, and reports a provider's error. The peer may have died, or merely finished, which
  /// the control plane knows. If another rail could take over, the `rail_monitor` finds the broken link and decides.
  [[gnu::cold]] void report(link* on, const std::string& reason) const {
    if (on != nullptr && !on->connection.mark_broken()) return;
    if (fail_if_out_of_descriptors()) return;
    const std::string whom = on == nullptr ? "its peers" : text("rank %d", on->peer);
    const std::string message = text("rank %d cannot reach %s through %s on %s: %s", rank, whom.c_str(),
                                     endpoint_->traits().name.c_str(), endpoint_->nic().c_str(), reason.c_str());
    if (plan.retains) return log(log_level::debug, "%s", message.c_str());
    control.suspect(on == nullptr ? -1 : on->peer, message);
  }

  // A NIC's writes into device memory may still be on the bus when they complete. A read of that device's memory by
  // the same NIC cannot pass them, so its completion shows that they are visible.

  void flush_by_reading(const fabric::region& device_memory) {
    flush_region_ = device_memory.serial();
    flush_source_.address = device_memory.address();
    find_flush_key();
  }
  [[nodiscard]] bool needs_flush() const { return flush_region_ != 0; }

  /// Returns a ticket that `has_flushed` accepts once a flush has run from start to end after this call.
  std::uint64_t request_flush() { return flush_wanted_ = count.flushes + 1; }
  [[nodiscard]] bool has_flushed(std::uint64_t ticket) const { return flushes_ended_ >= ticket; }

  [[nodiscard]] bool awaits_flush() const { return !has_flushed(flush_wanted_); }

  /// Starts a flush if one is wanted and none is running. One flush serves everyone who asked before it started.
  void start_flush() {
    if (flush_wanted_ <= count.flushes || flushes_ended_ != count.flushes) return;
    const fabric::transfer read{
        rank,   flush_.buffer, buffer_descriptor(), sizeof(std::uint64_t), flush_source_.address, flush_source_.key,
        &flush_};
    if (accepted(endpoint_->read(read, false), nullptr)) ++count.flushes;
  }
  void end_flush() { ++flushes_ended_; }
  /// The endpoint was replaced, and nobody holds a ticket any more.
  void abandon_flush() {
    flush_wanted_ = flushes_ended_ = count.flushes;
    if (needs_flush()) find_flush_key();
  }

 private:
  void find_flush_key() {
    if (const fabric::registration* found = endpoint_->find_region(flush_region_)) flush_source_.key = found->key;
  }

  [[gnu::noinline]] void record_refusal(fabric::posted outcome, link* on) const {
    if (outcome == fabric::posted::failed) return report(on, endpoint_->last_error());
    if (on != nullptr && on->connection.mark_connecting()) endpoint_->descriptors().claim_connections();
  }

  const std::vector<std::uint8_t>& rails_in_use_;
  std::unique_ptr<fabric::endpoint> endpoint_;
  fabric::region region_;

  work_request flush_;
  rma_target flush_source_{};
  std::uint32_t flush_region_ = 0;  // its serial number
  std::uint64_t flush_wanted_ = 0;
  std::uint64_t flushes_ended_ = 0;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

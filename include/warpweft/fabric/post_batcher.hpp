// Issues an endpoint's sends, writes and reads, in batches where a NIC gains by that.
//
// A NIC may delay FI_MORE work until a post without that flag, and the caller may never make one. So the latest
// operation of a batch is held back. The next post issues it with FI_MORE, or `issue_kept` issues it without.
#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::fabric {

/// The caller derives its work requests from this. It belongs to the provider from the post until the completion.
struct alignas(8) context {
  std::array<std::byte, sizeof(fi_context2)> provider_space;
};

struct transfer {
  int peer;
  void* local;
  void* descriptor;
  std::size_t bytes;
  std::uint64_t address;
  std::uint64_t key;
  context* op;
};

struct completion {
  context* op;   // null for an arrival, and for an error that belongs to no operation
  bool arrival;  // a peer's write with CQ data has landed
  std::uint32_t data;
  std::size_t length;  // of a received message
  int error;           // 0, or a positive libfabric error
};

enum class verb : std::uint8_t { send, write, read };

class post_batcher {
 public:
  explicit post_batcher(bool batches) : batches_(batches) { next_.linked(); }
  post_batcher(const post_batcher&) = delete;
  post_batcher& operator=(const post_batcher&) = delete;

  /// Drops what is kept. Later posts go to `endpoint`.
  void reset(fid_ep* endpoint) {
    endpoint_ = endpoint;
    held_ = false;
    parked_.clear();
  }

  [[nodiscard]] bool keeps_any() const { return held_ || !parked_.empty(); }

  /// Whether a post to that peer may follow.
  bool make_room(int peer) {
    if (!parked_.empty() && is_parked(peer)) [[unlikely]]
      return false;
    if (held_ && issue(next_, FI_MORE) != 0) [[unlikely]] {  // a post that fails ends the NIC's batch too
      park();
      return next_.peer != peer;
    }
    return true;
  }

  /// `make_room` has returned true. Returns libfabric's code.
  ssize_t post(const transfer& what, const std::vector<fi_addr_t>& peers, verb kind, std::uint32_t data,
               const std::uint64_t& flags, bool more) {
    next_.message.data = data;
    next_.kind = kind;
    next_.peer = what.peer;
    next_.message.addr = peers[static_cast<std::size_t>(what.peer)];
    next_.message.context = what.op;
    next_.local = {what.local, what.bytes};
    next_.descriptor = what.descriptor;
    next_.remote = {what.address, what.bytes, what.key};
    next_.flags = flags;
    held_ = more && batches_;
    return held_ ? 0 : issue(next_, 0);
  }

  /// Ends the batch, and retries the parked posts until one fails. It then returns false, and fills `failure`.
  bool issue_kept(completion& failure) {
    if (held_) park();
    for (std::size_t i = parked_.size(); i-- > 0;) {
      const ssize_t code = issue(parked_[i].linked(), 0);
      if (code == -FI_EAGAIN) continue;
      auto* op = static_cast<context*>(parked_[i].message.context);
      parked_[i] = parked_.back();
      parked_.pop_back();
      if (code == 0) continue;
      failure = {op, false, 0, 0, static_cast<int>(-code)};
      return false;
    }
    return true;
  }

 private:
  /// A post in libfabric's own structures, so that one that was held back is issued with no further copy.
  struct prepared_post {
    iovec local;
    void* descriptor;
    fi_rma_iov remote;
    fi_msg_rma message;
    std::uint64_t flags;
    int peer;
    verb kind;

    /// Points `message` at the members above it, wherever this object now lies.
    prepared_post& linked() {
      message.msg_iov = &local;
      message.desc = &descriptor;
      message.rma_iov = &remote;
      message.iov_count = message.rma_iov_count = 1;
      return *this;
    }
  };

  [[nodiscard, gnu::noinline]] bool is_parked(int peer) const {
    return std::any_of(parked_.begin(), parked_.end(), [&](const prepared_post& kept) { return kept.peer == peer; });
  }

  [[gnu::noinline]] void park() {
    parked_.push_back(next_);
    held_ = false;
  }

  ssize_t issue(prepared_post& op, std::uint64_t more) {
    const fi_msg_rma& rma = op.message;
    if (op.kind == verb::write) [[likely]]
      return fi_writemsg(endpoint_, &rma, op.flags | more);
    if (op.kind == verb::read) return fi_readmsg(endpoint_, &rma, op.flags | more);
    const fi_msg message{&op.local, &op.descriptor, 1, rma.addr, rma.context, 0};
    return fi_sendmsg(endpoint_, &message, op.flags | more);
  }

  fid_ep* endpoint_ = nullptr;
  bool batches_;
  prepared_post next_{};
  bool held_ = false;                  // `next_` has yet to be issued
  std::vector<prepared_post> parked_;  // refused after being held; to keep order, each blocks posts to its peer
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::fabric

// A dispatch lends this rank's outboxes to the near ranks until they have received it. Each rank's kernels note in its
// `outbox_use` how far they are, and host code reads the peers' notes only when the world ends.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <warpweft/host/runtime/loan.hpp>
#include <warpweft/moe/stream_order.hpp>
#include <warpweft/platform/runtime.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

class outbox_loan final : public loan {
 public:
  /// Every rank makes it before any of them dispatches.
  outbox_loan(const platform::device& on, const handle& moe, const std::vector<int>& near_peers,
              std::shared_ptr<stream_order> calls)
      : device_(on), calls_(std::move(calls)), before_any_(moe.watch.team), own_(part_of(moe, moe.world.rank)) {
    for (const int peer : near_peers) peers_.push_back(part_of(moe, peer));
    write(&own_.use->read, before_any_);
  }

  [[nodiscard]] std::vector<int> borrowers() const override {
    std::vector<int> ranks(peers_.size());
    std::ranges::transform(peers_, ranks.begin(), &part::rank);
    return ranks;
  }

  [[nodiscard]] bool has_queued_calls() const override { return !peers_.empty() && !calls_->has_ended(); }

  /// A peer may have freed its window and reused the memory. That word is then no serial of this `moe`.
  [[nodiscard]] bool is_held_by(int rank) const override {
    const std::uint64_t filled = platform::download_word(device_, &own_.use->filled);
    if (filled == 0) return false;
    const std::uint64_t read = platform::download_word(device_, &use_of(rank)->read);
    return read >= before_any_ && read < filled;
  }

  void withdraw_from(int rank) const override {
    write(&use_of(rank)->withdrawn, static_cast<std::uint32_t>(own_.rank + 1));
  }

  void stop_borrowing() const override { write(&own_.use->read, std::uint64_t{0}); }

 private:
  struct part {
    int rank;
    outbox_use* use;
    std::shared_ptr<platform::segment> mapping;  // in case the window is freed during the wait
  };

  static part part_of(const handle& moe, int rank) {
    std::byte* data = moe.window.direct(rank);
    return {rank, reinterpret_cast<outbox_use*>(data), platform::segment::find_around(data)};
  }

  [[nodiscard]] outbox_use* use_of(int rank) const { return std::ranges::find(peers_, rank, &part::rank)->use; }

  template <class Word>
  void write(Word* to, Word value) const {
    platform::upload(device_, reinterpret_cast<std::byte*>(to), &value, sizeof value);
  }

  platform::device device_;
  std::shared_ptr<stream_order> calls_;
  std::uint64_t before_any_;  // less than the serial of every dispatch
  part own_;
  std::vector<part> peers_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

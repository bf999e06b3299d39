// A send or a receive as its request sees it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <warpweft/platform/host_access.hpp>
#include <warpweft/util/error.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

struct source_process;

/// A place in host or device memory.
struct memory_ref {
  std::byte* data = nullptr;
  bool on_host = true;
  const source_process* process = nullptr;  // not null if only the kernel reads it, as host memory of that process

  static memory_ref of(const platform::device& on, std::byte* data, std::size_t bytes) {
    std::byte* host = platform::host_address(on, data, bytes);
    return {host != nullptr ? host : data, host != nullptr};
  }

  memory_ref operator+(std::size_t offset) const { return {data + offset, on_host, process}; }
};

/// The queue's mutex guards it until it has ended, and then it never changes.
struct transfer {
  bool is_send = false;
  int peer = 0;
  std::uint64_t number = 0;
  std::uint64_t tag = 0;
  std::size_t bytes = 0;
  memory_ref memory;  // the caller's

  std::size_t moved = 0;
  std::size_t pulled = 0;  // of a send, as its receiver last reported
  int users = 0;           // the copies and puts that are using `memory`
  std::optional<error> failure;
  std::atomic<bool> ended{false};

  void fail(const error& why) {
    if (ended || failure) return;
    failure = why;
    ended = users == 0;
  }

  /// One of `users` has moved so much.
  void piece_ended(std::size_t piece) {
    moved += piece;
    if (--users == 0 && (moved == bytes || failure)) ended.store(true, std::memory_order_release);  // for the request
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

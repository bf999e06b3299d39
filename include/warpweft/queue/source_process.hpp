// Another process on this host, whose memory the kernel reads for this one.
#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <warpweft/platform/segment.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// It travels between ranks.
struct source_process {
  static constexpr std::size_t checks = 1;  // the ranges that `read` adds

  std::int64_t pid;     // 0 once it is known that the kernel will not read it
  std::uint64_t token;  // of its `segment_directory`
  std::uint64_t token_address;

  static source_process mine() {
    const std::uint64_t& own = platform::segments.get().token;
    return {::getpid(), own, reinterpret_cast<std::uintptr_t>(&own)};
  }

  /// Yama or a container may forbid it, and in another PID namespace the number means another process.
  [[nodiscard]] bool is_readable() const {
    std::array<iovec, checks> to;
    std::array<iovec, checks> from;
    return read(to, from, 0);
  }

  /// Returns whether it read all `bytes`, and from this very process. It fills in the last range of both lists itself.
  [[nodiscard]] bool read(std::span<iovec> to, std::span<iovec> from, std::size_t bytes) const {
    std::uint64_t found = 0;
    to.back() = {&found, sizeof found};
    from.back() = {reinterpret_cast<void*>(token_address), sizeof found};
    const ssize_t got = ::process_vm_readv(static_cast<pid_t>(pid), to.data(), to.size(), from.data(), from.size(), 0);
    return static_cast<std::size_t>(got) == bytes + sizeof found && found == token;
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

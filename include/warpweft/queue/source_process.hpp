// Another process on this host, whose memory the kernel reads for this one.
#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <warpweft/platform/segment.hpp>
#include <warpweft/util/per_process.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// It travels between ranks.
struct source_process {
  static constexpr std::size_t checks = 2;  // the ranges that `read` adds

  std::int64_t pid;     // 0 once it is known that the kernel will not read it
  std::uint64_t token;  // of its `segment_directory`
  std::uint64_t token_address;
  std::uint64_t exit_address;  // of its `exit_is_failing`

  static source_process mine() {
    const std::uint64_t& own = platform::segments.get().token;
    return {::getpid(), own, reinterpret_cast<std::uintptr_t>(&own),
            reinterpret_cast<std::uintptr_t>(&exit_is_failing)};
  }

  /// Yama or a container may forbid it, and in another PID namespace the number means another process.
  [[nodiscard]] bool is_readable() const {
    std::array<iovec, checks> to;
    std::array<iovec, checks> from;
    return read(to, from, 0);
  }

  /// Returns whether it read all `bytes`, and from this very process before that began to exit with a failure. It fills
  /// in the last `checks` ranges of both lists itself, and the kernel reads those last.
  [[nodiscard]] bool read(std::span<iovec> to, std::span<iovec> from, std::size_t bytes) const {
    std::uint64_t found = 0;
    std::uint8_t is_exiting = 0;
    static_assert(sizeof exit_is_failing == sizeof is_exiting);
    const std::size_t first = to.size() - checks;
    to[first] = {&found, sizeof found};
    from[first] = {reinterpret_cast<void*>(token_address), sizeof found};
    to[first + 1] = {&is_exiting, sizeof is_exiting};
    from[first + 1] = {reinterpret_cast<void*>(exit_address), sizeof is_exiting};
    const ssize_t got = ::process_vm_readv(static_cast<pid_t>(pid), to.data(), to.size(), from.data(), from.size(), 0);
    return static_cast<std::size_t>(got) == bytes + sizeof found + sizeof is_exiting && found == token &&
           is_exiting == 0;
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

// The processes of this host that map this rank's attached memory. A mapping cannot be revoked, so a process that has
// stopped responding must be ended before the survivors of a shrink use that memory again.
#pragma once

#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <functional>
#include <string>
#include <system_error>

#include <warpweft/util/file_descriptor.hpp>
#include <warpweft/util/log.hpp>
#include <warpweft/util/ordered_map.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

struct process_id {
  std::uint64_t pid_namespace = 0;
  std::int64_t pid = 0;

  static process_id mine() {
    struct stat space{};
    return {::stat("/proc/self/ns/pid", &space) == 0 ? space.st_ino : 0, ::getpid()};
  }

  bool operator==(const process_id&) const = default;
};

/// One thread at a time.
class mappers {
 public:
  /// Records the process of a rank on this host.
  void add_peer(int peer, const process_id& process) { peers_[peer].process = process; }

  /// Records that the peer maps one more attached window. The peer is running now, so a pidfd opened here cannot refer
  /// to a reused process ID.
  [[gnu::cold]] void add_window(int peer) {
    mapper& them = peers_[peer];
    ++them.windows;
    if (them.handle || them.process == self_ || them.process.pid_namespace != self_.pid_namespace) return;
    them.handle = file_descriptor(static_cast<int>(::syscall(SYS_pidfd_open, them.process.pid, 0)));
    them.refusal = errno;
  }

  void remove_window(int peer) { --peers_[peer].windows; }

  [[nodiscard]] bool shares_process() const {
    for (const auto& [peer, them] : peers_) {
      if (them.process == self_) return true;
    }
    return false;
  }

  [[nodiscard]] bool any_maps(const std::function<bool(int)>& counts) const {
    for (const auto& [peer, them] : peers_) {
      if (them.windows != 0 && counts(peer)) return true;
    }
    return false;
  }

  /// Ends the processes of the silent ranks that map attached memory, and waits for them. Throws if it cannot.
  [[gnu::cold]] void end_silent(const std::function<bool(int)>& is_silent, const std::function<bool(int)>& survives,
                                const logger& log) const {
    for (const auto& [peer, them] : peers_) {
      if (them.windows == 0 || !is_silent(peer)) continue;
      std::string obstacle = them.process == self_ ? "it is this rank's own" : "";
      for (const auto& [other, theirs] : peers_) {
        if (theirs.process == them.process && survives(other)) obstacle = text("it also holds rank %d", other);
      }
      if (obstacle.empty()) obstacle = end(them);
      if (!obstacle.empty()) {
        throw_error(status::peer_lost,
                    "rank %d is silent, and could still write to attached memory that it maps. Its process %ld cannot "
                    "be ended: %s. End it yourself, or use windows from allocate",
                    peer, them.process.pid, obstacle.c_str());
      }
      log(log_level::warn, "shrink: ended process %ld of the silent rank %d, which mapped attached memory",
          them.process.pid, peer);
    }
  }

 private:
  struct mapper {
    process_id process;
    std::size_t windows = 0;
    file_descriptor handle;
    int refusal = 0;  // the errno that explains an empty `handle`
  };

  /// Kills the process and waits for it. Returns why that failed, or an empty string.
  [[nodiscard]] std::string end(const mapper& them) const {
    constexpr int time_limit = 30'000;  // milliseconds: a GPU's driver takes its time
    if (them.process.pid_namespace != self_.pid_namespace) return "it is in another PID namespace";
    if (!them.handle) return "pidfd_open: " + std::generic_category().message(them.refusal);
    if (::syscall(SYS_pidfd_send_signal, them.handle.get(), SIGKILL, nullptr, 0) != 0 && errno != ESRCH) {
      return std::generic_category().message(errno);
    }
    pollfd ended{them.handle.get(), POLLIN, 0};
    int ready = 0;
    while ((ready = ::poll(&ended, 1, time_limit)) < 0 && errno == EINTR) {
    }
    return ready > 0 ? "" : "it has not exited 30 s after SIGKILL";
  }

  process_id self_ = process_id::mine();
  ordered_map<int, mapper> peers_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// Sets close-on-exec on libfabric's file descriptors, so that a program started with `exec` does not inherit them.
#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <warpweft/fabric/topology.hpp>
#include <warpweft/util/file_descriptor.hpp>
#include <warpweft/util/text.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::fabric {

/// The descriptors of one endpoint. Providers make them without close-on-exec, and do not say which they are.
class provider_descriptors {
 public:
  /// Sets close-on-exec on the descriptors that were opened since the constructor. They are taken to be the endpoint's,
  /// unless they are pipes or files.
  [[gnu::cold]] void claim_new() {
    for (const int each : inheritable()) {
      struct stat facts{};  // by name, since the descriptor may be another thread's
      if (std::ranges::count(before_, each) != 0 || ::stat(text("/proc/self/fd/%d", each).c_str(), &facts) != 0)
        continue;
      if (S_ISFIFO(facts.st_mode) || S_ISREG(facts.st_mode)) continue;
      ::fcntl(each, F_SETFD, FD_CLOEXEC);
      int listens = 0;
      socklen_t length = sizeof listens;
      if (::getsockopt(each, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) == 0 && listens != 0) {
        listeners_.push_back({each, POLLIN, 0});
      }
    }
  }

  /// Records a rank's address, including this rank's own. Addresses other than IP are ignored.
  [[gnu::cold]] void add_address(const std::byte* address) {
    if (!listeners_.empty()) addresses_.insert(hash_of(address));
  }

  /// Sets close-on-exec on the provider's connections, which are the sockets with a rank's address at either end.
  [[gnu::cold, gnu::noinline]] void claim_connections() const {
    if (listeners_.empty()) return;
    for (const int each : inheritable()) {
      sockaddr_storage ends[2] = {};
      socklen_t length = sizeof ends[0];
      if (::getsockname(each, reinterpret_cast<sockaddr*>(&ends[0]), &length) != 0) continue;
      ::getsockopt(each, SOL_SOCKET, SO_PEERNAME, &ends[1], &length);  // unlike getpeername, also while it connects
      for (const sockaddr_storage& end : ends) {
        if (const std::size_t hash = hash_of(&end); hash != 0 && addresses_.contains(hash))
          ::fcntl(each, F_SETFD, FD_CLOEXEC);
      }
    }
  }

  /// Calls `claim_connections` if the lowest free descriptor has changed, as it does with a new connection. That test
  /// is cheap.
  void claim_if_changed() {
    const int lowest_free = file_descriptor(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)).get();
    if (std::exchange(lowest_free_, lowest_free) != lowest_free) claim_connections();
  }

  /// Shuts down the listener at `address`, and the connections that it has accepted.
  [[gnu::cold]] static void shut_down_sockets_at(const std::byte* address) {
    for (const int number : all_open()) {
      sockaddr_storage own{};
      socklen_t length = sizeof own;
      if (::getsockname(number, reinterpret_cast<sockaddr*>(&own), &length) != 0) continue;
      if (const std::size_t hash = hash_of(&own); hash != 0 && hash == hash_of(address)) ::shutdown(number, SHUT_RDWR);
    }
  }

  /// Whether a connection is waiting to be accepted.
  [[nodiscard]] bool has_pending_connection() { return ::poll(listeners_.data(), listeners_.size(), 0) > 0; }

 private:
  [[gnu::cold]] static std::vector<int> all_open() {
    std::vector<int> found;
    for (const std::string& name : folder_entries("/proc/self/fd"))
      found.push_back(static_cast<int>(std::strtol(name.c_str(), nullptr, 10)));
    return found;
  }

  [[gnu::cold]] static std::vector<int> inheritable() {
    std::vector<int> found = all_open();
    std::erase_if(found, [](int number) { return ::fcntl(number, F_GETFD) != 0; });
    return found;
  }

  /// 0 unless it is an IP address.
  static std::size_t hash_of(const void* address) {
    sa_family_t family = 0;
    std::memcpy(&family, address, sizeof family);
    if (family != AF_INET && family != AF_INET6) return 0;
    const std::size_t bytes =
        family == AF_INET ? offsetof(sockaddr_in, sin_zero) : offsetof(sockaddr_in6, sin6_scope_id);
    return std::hash<std::string_view>{}({static_cast<const char*>(address), bytes});
  }

  std::vector<int> before_ = inheritable();
  std::vector<pollfd> listeners_;
  std::set<std::size_t> addresses_;
  int lowest_free_ = -1;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::fabric

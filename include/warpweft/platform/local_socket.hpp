// Datagrams between the processes of one host. Each says whose it is, and may carry a file descriptor.
//
// The names are in Linux's abstract namespace. They leave no file, and reach exactly the processes of one network
// namespace, whatever their PID and mount namespaces. Any user there can find them, so each has a password.
#pragma once

#include <arpa/inet.h>
#include <linux/filter.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include <warpweft/util/file_descriptor.hpp>
#include <warpweft/util/system.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

/// Only `wait` blocks.
class local_socket {
 public:
  struct address {
    sockaddr_un native{};
    socklen_t length = sizeof native;
  };

  /// What came with a datagram.
  struct envelope {
    address sender;
    bool same_user = false;
    bool lost_descriptor = false;  // this process had no room for it
    file_descriptor descriptor;
  };

  /// It gets a random name. The kernel drops any datagram that does not start with `password` before it is queued, so
  /// a stranger can neither fill the queue nor pass a descriptor whose closing blocks.
  explicit local_socket(std::uint64_t password) {
    occupy_standard_descriptors();
    socket_ = file_descriptor(::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const address mine = address_of(name_);
    const int yes = 1;
    const auto halves = std::bit_cast<std::array<std::uint32_t, 2>>(password);
    std::array<sock_filter, 6> steps{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, 0},
                                      {BPF_JMP | BPF_JEQ | BPF_K, 0, 3, ntohl(halves[0])},
                                      {BPF_LD | BPF_W | BPF_ABS, 0, 0, 4},
                                      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, ntohl(halves[1])},
                                      {BPF_RET | BPF_K, 0, 0, UINT32_MAX},
                                      {BPF_RET | BPF_K, 0, 0, 0}}};
    const sock_fprog filter{steps.size(), steps.data()};
    if (!socket_ || ::setsockopt(socket_.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) != 0 ||
        ::setsockopt(socket_.get(), SOL_SOCKET, SO_PASSCRED, &yes, sizeof yes) != 0 ||
        ::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&mine.native), mine.length) != 0) {
      throw_system_error(errno, "cannot open a Unix socket");
    }
  }

  [[nodiscard]] std::uint64_t name() const { return name_; }
  [[nodiscard]] int descriptor() const { return socket_.get(); }

  /// From now on it hears only from that socket. False, with errno set, if there is none.
  [[nodiscard]] bool connect(std::uint64_t name) const {
    const address theirs = address_of(name);
    return ::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&theirs.native), theirs.length) == 0;
  }

  /// Waits for POLLIN or POLLOUT. It may return early, and returns false once the deadline has passed.
  [[nodiscard]] bool wait(short event, steady_clock::time_point deadline) const {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now()).count();
    if (left <= 0) return false;
    pollfd watched{socket_.get(), event, 0};
    ::poll(&watched, 1, static_cast<int>(left));
    return true;
  }

  /// Without `to`, it goes to the connected socket. False, with errno set, if it was not sent.
  bool send(std::span<const std::byte> message, const address* to = nullptr, const file_descriptor& passed = {}) const {
    iovec body{const_cast<std::byte*>(message.data()), message.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr header{};
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    if (to != nullptr) {
      header.msg_name = const_cast<sockaddr_un*>(&to->native);
      header.msg_namelen = to->length;
    }
    if (passed) {
      header.msg_control = control.data();
      header.msg_controllen = control.size();
      cmsghdr* rights = CMSG_FIRSTHDR(&header);
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      rights->cmsg_len = CMSG_LEN(sizeof(int));
      const int number = passed.get();
      std::memcpy(CMSG_DATA(rights), &number, sizeof number);
    }
    return ::sendmsg(socket_.get(), &header, MSG_NOSIGNAL) >= 0;
  }

  /// Nothing if no datagram is waiting, or the next one has another size, in which case it is dropped.
  [[nodiscard]] std::optional<envelope> receive(std::span<std::byte> message) const {
    envelope got;
    iovec body{message.data(), message.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(sizeof(int))> control{};
    msghdr header{};
    header.msg_name = &got.sender.native;
    header.msg_namelen = got.sender.length;
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    const ssize_t length = ::recvmsg(socket_.get(), &header, MSG_CMSG_CLOEXEC | MSG_TRUNC);
    if (length < 0) return std::nullopt;
    got.sender.length = header.msg_namelen;
    got.lost_descriptor = (header.msg_flags & MSG_CTRUNC) != 0;
    for (cmsghdr* each = CMSG_FIRSTHDR(&header); each != nullptr; each = CMSG_NXTHDR(&header, each)) unpack(each, got);
    if (static_cast<std::size_t>(length) != message.size()) return std::nullopt;
    return got;
  }

 private:
  static address address_of(std::uint64_t name) {
    address out;
    out.native.sun_family = AF_UNIX;
    const std::size_t letters = text("warpweft-%016lx", name).copy(&out.native.sun_path[1], 32);
    out.length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + letters);
    return out;
  }

  /// Of several descriptors, all but the last are closed.
  static void unpack(cmsghdr* item, envelope& into) {
    if (item->cmsg_type == SCM_CREDENTIALS) {
      ucred sender{};
      std::memcpy(&sender, CMSG_DATA(item), sizeof sender);
      into.same_user = sender.uid == ::getuid();
    } else if (item->cmsg_type == SCM_RIGHTS) {
      for (std::size_t at = 0; CMSG_LEN(at + sizeof(int)) <= item->cmsg_len; at += sizeof(int)) {
        int number = -1;
        std::memcpy(&number, CMSG_DATA(item) + at, sizeof number);
        into.descriptor = file_descriptor(number);
      }
    }
  }

  std::uint64_t name_ = random_word();
  file_descriptor socket_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

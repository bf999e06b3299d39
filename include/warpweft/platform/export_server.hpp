// Hands the descriptors that stand for device memory to other processes of this host.
//
// Opening a driver's descriptor through /proc gives a new one that stands for nothing. `pidfd_getfd` needs the right to
// trace the owner, which Yama and containers deny between siblings. So the owner sends it over a Unix socket, and only
// to a process of its own user that shows the offer's secret. Each descriptor is made when it is asked for and closed
// once it is sent, so their number does not grow with the memory.
#pragma once

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <warpweft/platform/local_socket.hpp>
#include <warpweft/util/ordered_map.hpp>
#include <warpweft/util/per_process.hpp>
#include <warpweft/util/thread.hpp>
#include <warpweft/util/together.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

/// One physical allocation, in the form that another process imports.
struct shareable_handle {
  std::uint64_t bytes = 0;
  file_descriptor descriptor;
  std::array<std::byte, 64> opaque{};  // the driver's name for it, if there is no descriptor
};

/// What another process needs to ask for an offer's allocations.
struct export_ticket {
  std::uint64_t server = 0;
  std::array<std::uint64_t, 2> secret{};  // the server's password, and a word of the offer's own
};

struct export_request {
  decltype(export_ticket::secret) secret;
  std::uint64_t offset;
};

struct export_reply {
  std::uint64_t password;
  std::uint64_t bytes;
  decltype(shareable_handle::opaque) opaque;
  fixed_text<256> refusal;  // empty unless it failed
};

class export_server;

struct export_server_slot {
  std::mutex mutex;
  std::weak_ptr<export_server> server;
};
[[gnu::visibility("default")]] inline constinit per_process<export_server_slot> export_servers;

/// A process has one, with a thread and two descriptors, for as long as it has any offer.
class export_server {
 public:
  /// Exports the allocation that starts at `offset`, or throws. It runs on the server's thread.
  using exporter = std::function<shareable_handle(std::uint64_t offset)>;

  /// The offer stands until the result is dropped. Throws if the server cannot start.
  [[gnu::cold]] static std::shared_ptr<const export_ticket> offer(exporter source) {
    const std::shared_ptr<export_server> server = running();
    std::shared_ptr<const export_ticket> ticket(
        new export_ticket{server->socket_.name(), {server->password_, random_word()}},
        [server](const export_ticket* made) {
          server->withdraw(*made);
          delete made;
        });
    const std::scoped_lock lock(server->mutex_);
    server->offers_.emplace(ticket->secret, std::move(source));
    return ticket;
  }

  /// For `offer` only.
  export_server() : stop_(::eventfd(0, EFD_CLOEXEC)) {
    if (!stop_) throw_system_error(errno, "cannot open an eventfd");
    thread_ = thread("export", [this] { serve(); });
  }
  export_server(const export_server&) = delete;
  export_server(export_server&&) = delete;
  export_server& operator=(const export_server&) = delete;
  export_server& operator=(export_server&&) = delete;
  ~export_server() {
    if (owner_.is_current()) {
      ::eventfd_write(stop_.get(), 1);
      thread_.join();
      ::shutdown(socket_.descriptor(), SHUT_RDWR);  // refuses requests even if a forked child holds a copy
    } else {
      thread_.abandon();
    }
  }

 private:
  static std::shared_ptr<export_server> running() {
    export_server_slot& only = export_servers.get();
    const std::scoped_lock lock(only.mutex);
    std::shared_ptr<export_server> server = only.server.lock();
    if (!server) only.server = server = std::make_shared<export_server>();
    return server;
  }

  void withdraw(const export_ticket& ticket) {
    if (!owner_.is_current()) return;  // the parent's thread may have held the mutex
    const std::scoped_lock lock(mutex_);
    offers_.erase(ticket.secret);
  }

  void serve() {
    std::array<pollfd, 2> watched{{{stop_.get(), POLLIN, 0}, {socket_.descriptor(), POLLIN, 0}}};
    while ((::poll(watched.data(), watched.size(), -1) >= 0 || errno == EINTR) && watched[0].revents == 0) {
      export_request request{};
      if (const auto from = socket_.receive(std::as_writable_bytes(std::span(&request, 1)))) answer(request, *from);
    }
  }

  void answer(const export_request& request, const local_socket::envelope& from) {
    const std::scoped_lock lock(mutex_);
    const auto found = offers_.find(request.secret);
    export_reply reply{};
    reply.password = password_;
    const std::span message = std::as_bytes(std::span(&reply, 1));
    try {
      if (found == offers_.end()) throw_error(status::unsupported, "it no longer offers that memory");
      if (!from.same_user) throw_error(status::unsupported, "it shares memory only with its own user");
      const shareable_handle made = found->second(request.offset);
      reply.bytes = made.bytes;
      reply.opaque = made.opaque;
      if (!socket_.send(message, &from.sender, made.descriptor)) throw_system_error(errno, "cannot send a descriptor");
    } catch (const std::exception& failure) {
      reply.refusal = decltype(reply.refusal)(failure.what());
      socket_.send(message, &from.sender);
    }
  }

  owner_process owner_;
  std::uint64_t password_ = random_word();
  local_socket socket_{password_};
  file_descriptor stop_;
  std::mutex mutex_;
  ordered_map<decltype(export_ticket::secret), exporter> offers_;
  thread thread_;
};

/// Asks another process's server for the allocations of one offer. Every failure throws, and says why.
class export_client {
 public:
  /// `limit` is for each answer.
  explicit export_client(const export_ticket& ticket, duration limit = std::chrono::seconds(10))
      : ticket_(ticket), limit_(limit), socket_(ticket.secret[0]) {
    connect();
  }

  [[nodiscard, gnu::cold]] shareable_handle fetch(std::uint64_t offset) const {
    const steady_clock::time_point deadline = deadline_after(limit_);
    const export_request request{ticket_.secret, offset};
    while (!socket_.send(std::as_bytes(std::span(&request, 1)))) {
      if (errno != EAGAIN) throw_system_error(errno, "cannot reach its owner's Unix socket");
      wait(POLLOUT, deadline);
    }
    export_reply reply{};
    std::optional<local_socket::envelope> from;
    while (!(from = socket_.receive(std::as_writable_bytes(std::span(&reply, 1))))) wait(POLLIN, deadline);

    const std::string refusal = reply.refusal.str();
    if (!refusal.empty()) throw_error(status::unsupported, "its owner answers: %s", refusal.c_str());
    if (!from->same_user) throw_error(status::unsupported, "its owner's Unix socket belongs to another user");
    if (from->lost_descriptor) throw_system_error(EMFILE, "cannot receive a descriptor from its owner");
    return {reply.bytes, std::move(from->descriptor), reply.opaque};
  }

 private:
  void connect() const {
    if (!socket_.connect(ticket_.server)) throw_system_error(errno, "cannot reach its owner's Unix socket");
  }

  /// A datagram socket is not told that its peer has gone, but connecting again shows it.
  void wait(short event, steady_clock::time_point deadline) const {
    connect();
    if (socket_.wait(event, std::min(deadline, deadline_after(std::chrono::milliseconds(100)))) ||
        steady_clock::now() < deadline)
      return;
    throw_error(status::timeout, "its owner did not answer on its Unix socket within %g s", seconds(limit_));
  }

  export_ticket ticket_;
  duration limit_;
  local_socket socket_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

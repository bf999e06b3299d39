// The connection between the test runner and one rank. It shares nothing with the library under test.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace suite {

enum class word : std::uint32_t {
  run,          // to a rank: "<size> <scenario's name>"
  gathered,     // to a rank: every rank's part, in order
  deserted,     // to a rank: the gather cannot finish, because a rank has ended
  gather,       // to the runner: this rank's part
  failed,       // to the runner: an expectation that did not hold
  skipped,      // to the runner: why this scenario cannot run here
  unavailable,  // to the runner: why no scenario can run here
  dropping,     // to the runner: the signal that this rank is about to get, or 0 if it will exit
  done,         // to the runner: how many expectations were checked
};

struct message {
  word kind;
  std::string text;
};

/// Owns one end of a stream socket.
class link {
 public:
  explicit link(int socket) : socket_(socket) {}
  link(link&& other) noexcept : socket_(std::exchange(other.socket_, -1)) {}
  link(const link&) = delete;
  link& operator=(const link&) = delete;
  link& operator=(link&&) = delete;
  ~link() {
    if (socket_ >= 0) ::close(socket_);
  }

  [[nodiscard]] int socket() const { return socket_; }

  /// A closed peer is not an error here: it shows at the next `receive`.
  void send(word kind, std::string_view text = {}) const {
    const header head{kind, static_cast<std::uint32_t>(text.size())};
    write_all(reinterpret_cast<const char*>(&head), sizeof head);
    write_all(text.data(), text.size());
  }

  /// Empty once the other end has closed.
  [[nodiscard]] std::optional<message> receive() const {
    header head{};
    if (!read_all(reinterpret_cast<char*>(&head), sizeof head)) return std::nullopt;
    message out{head.kind, std::string(head.bytes, '\0')};
    if (!read_all(out.text.data(), out.text.size())) return std::nullopt;
    return out;
  }

  /// The other end reads the end of the stream, and can still answer.
  void hang_up() const { ::shutdown(socket_, SHUT_WR); }

 private:
  struct header {
    word kind;
    std::uint32_t bytes;
  };

  void write_all(const char* data, std::size_t bytes) const {
    for (std::size_t done = 0; done < bytes;) {
      const auto moved = ::send(socket_, data + done, bytes - done, MSG_NOSIGNAL);
      if (moved < 0 && errno == EINTR) continue;
      if (moved <= 0) return;
      done += static_cast<std::size_t>(moved);
    }
  }

  bool read_all(char* data, std::size_t bytes) const {
    for (std::size_t done = 0; done < bytes;) {
      const auto moved = ::recv(socket_, data + done, bytes - done, 0);
      if (moved < 0 && errno == EINTR) continue;
      if (moved <= 0) return false;
      done += static_cast<std::size_t>(moved);
    }
    return true;
  }

  int socket_;
};

}  // namespace suite

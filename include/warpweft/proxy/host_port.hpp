// How host code sends through the proxy, with no kernel. `host_channel.hpp` implements it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <warpweft/core/descriptor.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

class port_listener {
 public:
  // Whichever thread drives the proxy calls these two, with an engine locked. They must not block or use the port.
  virtual void message_arrived(std::span<const std::byte> message) = 0;
  virtual void put_ended(std::uint64_t cookie, bool was_dropped) = 0;

  /// The world is about to end. This is the listener's last chance to send.
  virtual void world_ends() noexcept = 0;

 protected:
  ~port_listener() = default;
};

struct port_put {
  address to{};
  std::uint32_t from_window = host_window;  // if it is `host_window`, then `from` is a host address
  std::uint64_t from = 0;
  std::uint64_t bytes = 0;
  std::uint64_t listener = 0;  // its `put_ended` gets `cookie` once the source is free
  std::uint64_t cookie = 0;
};

struct port_message {
  int peer = 0;
  std::uint64_t to_listener = 0;
  std::uint64_t from_listener = 0;
  bool overtakes = false;  // it passes all that still waits for that peer
};

/// Any thread may use it. Only `halt` and `stop_listening` wait.
class host_port {
 public:
  /// Returns the number by which peers send to the listener. No other listener ever has it.
  virtual std::uint64_t listen(port_listener& listener) = 0;
  /// Later messages for that number are dropped.
  virtual void stop_listening(std::uint64_t listener) = 0;

  /// Messages to one peer arrive in order, each after the earlier puts to that peer have landed.
  virtual void send(const port_message& how, std::vector<std::byte> message) = 0;
  virtual void put(const port_put& what) = 0;
  /// Drops what that listener has queued and the proxy has not started, for one peer or all. Each put still gets its
  /// `put_ended`.
  virtual void discard(std::uint64_t listener, std::optional<int> peer) = 0;
  [[nodiscard]] virtual std::size_t longest_message() const = 0;
  /// Whether a put's source may be any host memory. Otherwise it must lie in a window.
  [[nodiscard]] virtual bool puts_plain_memory() const = 0;

  /// Starts what has been queued, on the calling thread where callers drive the proxy, and else by waking its thread.
  virtual void flush() = 0;
  /// Where callers drive the proxy, does all that can be done now. Returns whether anything happened.
  virtual bool poll() = 0;
  /// The caller has polled, and now leaves the network to the proxy's thread.
  virtual void stop_polling() = 0;

  /// Whether the world has failed or ended. It takes no lock.
  [[nodiscard]] virtual bool has_failed() const = 0;
  /// Once it has: on return the proxy reads no source any more.
  virtual void halt() = 0;

 protected:
  ~host_port() = default;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

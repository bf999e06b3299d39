// Where a rank listens for the others, for as long as its job lasts.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include <warpweft/control/socket.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::control {

/// Ranks of the same host connect over loopback. The port for other hosts is only reserved at first. It starts to
/// listen once it is known that there are other hosts, and at which address they reach this one.
class listeners {
 public:
  [[gnu::cold]] static listeners open(bool one_host) {
    listeners out;
    out.loopback_ = listener::on_loopback();
    if (one_host) return out;
    out.reserved_ = listener::reserve({});
    if (!out.reserved_) throw_system_error(errno, "cannot reserve a port for the other ranks");
    return out;
  }

  [[nodiscard]] const listener& loopback() const { return loopback_; }
  [[nodiscard]] std::uint16_t outside_port() const { return (outside_ ? outside_ : reserved_).address().port; }

  /// Starts to listen for other hosts at `own`. Later calls do nothing.
  [[gnu::cold]] void listen_outside(const socket_address& own) {
    if (!reserved_ || own.is_any()) return;
    outside_ = listener(own.at(outside_port()));
    if (!outside_) throw_system_error(errno, text("cannot listen for the other ranks at %s", own.host().c_str()));
    reserved_ = {};
  }

  /// Listens at an address of another NIC too, and returns it with its port. The port is 0 if that failed.
  [[gnu::cold]] socket_address listen_also(const socket_address& own) {
    listener other(own.at(0));
    return other ? alternates_.emplace_back(std::move(other)).address() : socket_address{};
  }

  /// Numbers the listeners from 0. Some may be empty, and a later one never changes the number of an earlier.
  [[nodiscard]] std::size_t size() const { return 2 + alternates_.size(); }
  [[nodiscard]] const listener& operator[](std::size_t index) const {
    return index == 0 ? loopback_ : index == 1 ? outside_ : alternates_[index - 2];
  }

  void keep_to_loopback() {
    reserved_ = {};
    outside_ = {};
  }

 private:
  listener loopback_;
  listener reserved_;
  listener outside_;
  std::vector<listener> alternates_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::control

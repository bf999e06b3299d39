// The handle of a send or a receive.
#pragma once

#include <memory>
#include <utility>

#include <warpweft/queue/driver.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Until it has ended, the library may use the memory of its call. Any thread may test it or wait for it, and it may
/// outlive its queue.
class request {
 public:
  /// One that has ended.
  request() = default;
  request(request&&) noexcept = default;
  /// Waits for the request that it replaces, as the destructor does.
  request& operator=(request&& other) noexcept {
    request old(std::move(other));
    driver_.swap(old.driver_);
    transfer_.swap(old.transfer_);
    return *this;
  }
  request(const request&) = delete;
  request& operator=(const request&) = delete;

  /// Waits as `wait` does, but throws nothing.
  ~request() {
    if (!transfer_ || transfer_->ended) return;
    driver_->is_abandoned() ? driver_->abandon(*transfer_) : driver_->wait(*transfer_);
  }

  /// Whether the memory is the caller's again. It throws a failure, and the memory is then the caller's too.
  [[nodiscard]] bool test() const {
    if (transfer_ && !driver_->test(*transfer_)) return false;
    throw_if_failed();
    return true;
  }

  /// Waits until `test` would return true or throw. The world fails if no byte moves for `options::timeout`.
  void wait() const {
    if (transfer_) driver_->wait(*transfer_);
    throw_if_failed();
  }

 private:
  friend class message_queue;

  request(const std::shared_ptr<detail::queue::driver>& driver, std::shared_ptr<detail::queue::transfer> started)
      : driver_(started ? driver : nullptr), transfer_(std::move(started)) {}

  void throw_if_failed() const {
    if (!transfer_) return;
    if (!transfer_->ended) driver_->checked();
    if (transfer_->failure) throw error(*transfer_->failure);
  }

  std::shared_ptr<detail::queue::driver> driver_;
  std::shared_ptr<detail::queue::transfer> transfer_;
};

}  // namespace warpweft::inline WARPWEFT_ABI

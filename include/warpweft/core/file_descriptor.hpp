// Owns a file descriptor.
#pragma once

#include <unistd.h>

#include <utility>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

class file_descriptor {
 public:
  file_descriptor() = default;
  explicit file_descriptor(int number) : number_(number) {}
  file_descriptor(file_descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  file_descriptor& operator=(file_descriptor&& other) noexcept {
    const file_descriptor old(std::exchange(number_, std::exchange(other.number_, -1)));
    return *this;
  }
  file_descriptor(const file_descriptor&) = delete;
  file_descriptor& operator=(const file_descriptor&) = delete;
  ~file_descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

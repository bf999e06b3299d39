// Device memory that only this rank's kernels use, and that may be dropped while they still run.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <warpweft/platform/runtime.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// When its owner goes, the memory stays until the kernels that were enqueued before then have ended.
class private_memory {
 public:
  private_memory() = default;
  private_memory(const platform::device& on, std::size_t bytes) : segment_(platform::allocate_private(on, bytes)) {}
  explicit private_memory(std::shared_ptr<platform::segment> shared) : segment_(std::move(shared)) {}
  private_memory(private_memory&&) noexcept = default;
  private_memory& operator=(private_memory&& other) noexcept {
    segment_.swap(other.segment_);
    return *this;
  }
  private_memory(const private_memory&) = delete;
  private_memory& operator=(const private_memory&) = delete;
  ~private_memory() {
    if (segment_) platform::retire(std::move(segment_));
  }

  [[nodiscard]] std::byte* device_data() const { return segment_->device_data(); }

 private:
  std::shared_ptr<platform::segment> segment_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// A completion queue, and the descriptor on which its thread can sleep.
#pragma once

#include <rdma/fi_eq.h>

#include <cstddef>

#include <warpweft/fabric/domain.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::fabric {

class completion_queue {
 public:
  [[gnu::cold]] completion_queue(const domain& in, const quirks& known) : fabric_(in.fabric()) {
    constexpr std::size_t room_for_arrivals = 4096;
    fi_cq_attr attributes{};
    attributes.size = in.info().tx_attr->size + in.info().rx_attr->size + room_for_arrivals;
    attributes.format = FI_CQ_FORMAT_DATA;
    attributes.wait_obj = FI_WAIT_FD;
    fid* waitable = known.stale_wakeups && fi_version() < FI_VERSION(2, 0) ? use_wait_set(attributes) : nullptr;
    fid_cq* opened = nullptr;
    if (known.free_waiting && fi_cq_open(in.get(), &attributes, &opened, nullptr) == 0) {
      if (fi_control(waitable != nullptr ? waitable : &opened->fid, FI_GETWAIT, &descriptor_) != 0) descriptor_ = -1;
    } else {
      attributes.wait_obj = FI_WAIT_NONE;
      in.check(fi_cq_open(in.get(), &attributes, &opened, nullptr), "fi_cq_open");
    }
    queue_.reset(opened);
  }

  [[nodiscard]] fid_cq* get() const { return queue_.get(); }
  /// -1 if the provider has none, and must be polled.
  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// True if poll(2) on `descriptor` will see the next event.
  bool may_sleep() {
    if (descriptor_ < 0) return false;
#if FI_MAJOR_VERSION < 2
    if (wait_set_) return fi_wait(wait_set_.get(), 0) == -FI_ETIMEDOUT;
#endif
    fid* queue = &queue_->fid;
    return fi_trywait(fabric_, &queue, 1) == FI_SUCCESS;
  }

 private:
#if FI_MAJOR_VERSION < 2
  /// A wait set's descriptor is cleared by libfabric's common code, whatever the provider's fi_trywait does.
  fid* use_wait_set(fi_cq_attr& attributes) {
    fi_wait_attr with_descriptor{.wait_obj = FI_WAIT_FD, .flags = 0};
    if (fi_wait_open(fabric_, &with_descriptor, &attributes.wait_set) != 0) return nullptr;
    wait_set_.reset(attributes.wait_set);
    attributes.wait_obj = FI_WAIT_SET;
    return &wait_set_->fid;
  }

  fid_ptr<fid_wait> wait_set_;
#else
  static fid* use_wait_set(fi_cq_attr& /*attributes*/) { return nullptr; }  // deprecated, and no longer needed
#endif

  fid_fabric* fabric_;
  fid_ptr<fid_cq> queue_;
  int descriptor_ = -1;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::fabric

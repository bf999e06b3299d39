// What `window` and `signal_array` have in common: the ownership of a record in their world.
#pragma once

#include <memory>
#include <utility>

#include <warpweft/host/runtime/world_core.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

class window_owner {
 public:
  window_owner() = default;
  window_owner(std::shared_ptr<world_core> core, window_info& record) : core_(std::move(core)), record_(&record) {}
  window_owner(window_owner&& other) noexcept
      : core_(std::move(other.core_)), record_(std::exchange(other.record_, nullptr)) {}
  window_owner& operator=(window_owner&& other) noexcept {
    window_owner old(std::move(other));
    core_.swap(old.core_);
    std::swap(record_, old.record_);
    return *this;
  }
  window_owner(const window_owner&) = delete;
  window_owner& operator=(const window_owner&) = delete;

  /// Peers may still use the memory. It is freed once every rank has destroyed its owner, or with the world.
  ~window_owner() {
    if (record_ != nullptr) core_->drop(*record_);
  }

  /// Null if it is empty.
  [[nodiscard]] window_info* record() const { return record_; }
  [[nodiscard]] const world_core* core() const { return core_.get(); }

  /// (all of `group`) If it throws, the owner keeps its window.
  void release(const std::shared_ptr<world_core>& core, const rank_group& group) {
    core->release_window(group, core == core_ ? record_ : nullptr);
    record_ = nullptr;
    core_.reset();
  }

 private:
  std::shared_ptr<world_core> core_;
  window_info* record_ = nullptr;
};

/// The library's access to the private parts of the public owners.
struct owner_access {
  template <class Owner>
  static Owner make(window_owner owned) {
    return Owner(std::move(owned));
  }

  template <class World, class Joined>
  static World make_world(Joined joined) {
    return World(std::move(joined));
  }

  template <class Owner>
  static auto& inside(Owner& owner) {
    return owner.inside_;
  }
};

/// (all of `group`)
template <class Owner>
Owner make_owner(const std::shared_ptr<world_core>& core, const rank_group& group, const char* call,
                 const window_request& request) {
  return owner_access::make<Owner>({core, core->make_window(group, call, request)});
}

/// (all of `group`)
template <class Owner>
  requires requires(Owner& owner) { owner.view(); }
void release(const std::shared_ptr<world_core>& core, const rank_group& group, Owner&& owner) {
  owner_access::inside(owner).release(core, group);
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

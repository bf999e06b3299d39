// One NIC's libfabric domain, and the memory that is registered with it.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <warpweft/core/foreign_memory.hpp>
#include <warpweft/fabric/handles.hpp>
#include <warpweft/fabric/profile.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::fabric {

/// A range of registered memory. Where regions belong to an endpoint, the last three change when that is replaced.
struct registration {
  foreign_memory memory;
  fid_ptr<fid_mr> handle;
  void* descriptor = nullptr;
  std::uint64_t key = 0;
};

using registration_table = std::multimap<std::uint32_t, registration>;

// ROCm 5's compiler crashes without this question: see `util/ordered_map.hpp`.
static_assert(!std::is_copy_assignable_v<registration_table::value_type> &&
              !std::is_move_assignable_v<registration_table::value_type>);

/// Shared by an endpoint and its regions, so that they can be destroyed in any order.
class domain {
 public:
  [[gnu::cold]] explicit domain(info_ptr info)
      : info_(std::move(info)), pins_memory_(!quirks_of(info_->fabric_attr->prov_name).software) {
    fid_fabric* fabric = nullptr;
    check(fi_fabric(info_->fabric_attr, &fabric, nullptr), "fi_fabric");
    fabric_.reset(fabric);
    fid_domain* opened = nullptr;
    check(fi_domain(fabric, info_.get(), &opened, nullptr), "fi_domain");
    domain_.reset(opened);
  }

  [[nodiscard]] fi_info& info() const { return *info_; }
  [[nodiscard]] fid_fabric* fabric() const { return fabric_.get(); }
  [[nodiscard]] fid_domain* get() const { return domain_.get(); }
  [[nodiscard]] bool has_mode(int mr_mode) const { return (info_->domain_attr->mr_mode & mr_mode) != 0; }

  /// Throws if a call that sets the NIC up has failed.
  [[gnu::cold]] void check(int code, const char* call) const {
    if (code == 0) return;
    if (pins_memory_ && may_be_locked_memory_limit(code)) {
      throw_locked_memory_error(code, describe(call), "tens of MiB for the provider's queues, and each window's size,");
    }
    if (pins_memory_ && code == -FI_EACCES) {
      throw_error(status::system, "%s: %s; if the fabric isolates jobs, set WARPWEFT_FABRIC_JOB_ID to this job's JobID",
                  describe(call).c_str(), fi_strerror(-code));
    }
    throw_fabric_error(code, describe(call));
  }

  /// Whether regions belong to an endpoint, and must be registered again for the next.
  [[nodiscard]] bool binds_regions() const { return has_mode(FI_MR_ENDPOINT); }
  /// By the serial numbers that `add` was given.
  [[nodiscard]] const registration_table& registrations() const { return registrations_; }

  /// Registers memory for local and remote access through `endpoint`, which is null while it is closed. It stays
  /// registered until `remove`.
  [[gnu::cold]] registration* add(const foreign_memory& memory, std::uint32_t serial, fid_ep* endpoint) {
    registration added{memory, nullptr};
    if (endpoint != nullptr || !binds_regions()) open(added, endpoint);
    return &registrations_.emplace(serial, std::move(added))->second;
  }

  /// A provider may refuse while the region's endpoint is open. The region then closes with the domain.
  void remove(std::uint32_t serial, registration* removed) {
    if (!try_close(removed->handle)) refused_.push_back(std::move(removed->handle));
    auto found = registrations_.lower_bound(serial);
    while (&found->second != removed) ++found;
    registrations_.erase(found);
  }

  /// Closes the regions that the provider lets go now.
  [[gnu::cold]] void close_regions() {
    for (auto& [serial, each] : registrations_) try_close(each.handle);
    std::erase_if(refused_, [](fid_ptr<fid_mr>& each) { return try_close(each); });
  }

  /// Registers every region with a new endpoint. One that is still open is bound to an endpoint that was leaked.
  [[gnu::cold]] void reopen_regions(fid_ep* endpoint) {
    if (!binds_regions()) return;
    for (auto& [serial, each] : registrations_) {
      if (each.handle) refused_.push_back(std::move(each.handle));
      open(each, endpoint);
    }
  }

 private:
  static constexpr int key_attempts = 64;  // keys of one or two bytes collide

  void open(registration& entry, fid_ep* endpoint) const {
    fid_mr* opened = nullptr;
    int code = -FI_ENOKEY;
    for (int attempt = 0; attempt < key_attempts && code == -FI_ENOKEY; ++attempt)
      code = try_register(entry.memory, opened);
    if (code != 0) throw_registration_error(code, entry.memory);
    fid_ptr<fid_mr> handle(opened);
    if (binds_regions()) {
      code = fi_mr_bind(opened, &endpoint->fid, 0);
      if (code == 0) code = fi_mr_enable(opened);
      if (code != 0) throw_registration_error(code, entry.memory);
    }
    entry.handle = std::move(handle);
    entry.descriptor = fi_mr_desc(opened);
    entry.key = fi_mr_key(opened);
  }

  static bool try_close(fid_ptr<fid_mr>& handle) {
    if (handle && fi_close(&handle->fid) == -FI_EBUSY) return false;
    [[maybe_unused]] const fid_mr* closed = handle.release();
    return true;
  }

  [[nodiscard]] std::string describe(const std::string& call) const {
    return text("%s on %s (provider %s)", call.c_str(), info_->domain_attr->name, info_->fabric_attr->prov_name);
  }

  /// On Ultra Ethernet a key has 48 bits, and those above are flags. No capability says so, so every NIC gets such
  /// keys.
  [[nodiscard]] std::uint64_t random_key() const {
    const std::size_t bytes = info_->domain_attr->mr_key_size;
    const std::size_t most = pins_memory_ ? 48 : 63;
    const std::size_t bits = bytes == 0 ? most : std::min(most, 8 * bytes);
    return random_word() >> (64 - bits);
  }

  int try_register(const foreign_memory& memory, fid_mr*& opened) const {
    const iovec range{memory.data, memory.bytes};
    fi_mr_attr attributes{};
    attributes.iov_count = 1;
    attributes.access = FI_SEND | FI_RECV | (info_->caps & (FI_WRITE | FI_REMOTE_WRITE | FI_READ | FI_REMOTE_READ));
    attributes.requested_key = has_mode(FI_MR_PROV_KEY) ? 0 : random_key();
    if (memory.interface != memory_interface::system) {
      attributes.iface = memory.interface == memory_interface::cuda ? FI_HMEM_CUDA : FI_HMEM_ROCR;
      attributes.device.cuda = memory.device;  // one int serves every vendor
    }
#ifdef FI_MR_DMABUF
    if (memory.dmabuf >= 0 && api_version() >= FI_VERSION(1, 20) &&
        !quirks_of(info_->fabric_attr->prov_name).no_dmabuf) {
      const fi_mr_dmabuf buffer{.fd = memory.dmabuf,
                                .offset = memory.dmabuf_offset,
                                .len = memory.bytes,
                                .base_addr = static_cast<std::byte*>(memory.data) - memory.dmabuf_offset};
      attributes.dmabuf = &buffer;
      // If the NIC's driver takes no dma-buf, a peer-memory module may still take the address.
      if (fi_mr_regattr(get(), &attributes, FI_MR_DMABUF, &opened) == 0) return 0;
    }
#endif
    attributes.mr_iov = &range;
    return fi_mr_regattr(get(), &attributes, 0, &opened);
  }

  [[noreturn]] void throw_registration_error(int code, const foreign_memory& memory) const {
    const bool on_device = memory.interface != memory_interface::system;
    const std::string doing =
        describe(text("registering %zu bytes of %s memory", memory.bytes, on_device ? "device" : "host"));
    const std::size_t limit = info_->domain_attr->mr_cnt;
    if (limit != 0 && registrations_.size() + refused_.size() >= limit) {
      throw_error(status::out_of_resources,
                  "%s: it needs another memory region and the provider's limit is %zu; release attached windows, or "
                  "attach one window that spans them",
                  doing.c_str(), limit);
    }
    if (on_device) {
      throw_error(code == -FI_ENOMEM ? status::out_of_resources : status::unsupported,
                  "%s: %s; it needs a libfabric built for this GPU, and dma-buf (libfabric 1.20) or a peer-memory "
                  "kernel module; placement::host needs neither",
                  doing.c_str(), fi_strerror(-code));
    }
    if (pins_memory_ && may_be_locked_memory_limit(code)) {
      throw_locked_memory_error(code, doing, text("%zu more bytes", memory.bytes));
    }
    throw_fabric_error(code, doing);
  }

  info_ptr info_;
  bool pins_memory_;
  fid_ptr<fid_fabric> fabric_;
  fid_ptr<fid_domain> domain_;
  registration_table registrations_;
  std::vector<fid_ptr<fid_mr>> refused_;
};

/// Registered memory. Destroying it counts as a call on its endpoint: one thread at a time. Its descriptor and key are
/// those that it was made with, so any thread may read them.
class region {
 public:
  region() = default;
  region(const std::shared_ptr<domain>& owner, const foreign_memory& memory, std::uint32_t serial, fid_ep* endpoint)
      : registration_(owner->add(memory, serial, endpoint), remover{owner, serial}),
        descriptor_(registration_->descriptor),
        key_(registration_->key),
        address_(owner->has_mode(FI_MR_VIRT_ADDR) ? reinterpret_cast<std::uintptr_t>(memory.data) : 0) {}

  /// libfabric's descriptor, which accompanies every local buffer that lies in the region.
  [[nodiscard]] void* descriptor() const { return descriptor_; }
  [[nodiscard]] std::uint64_t key() const { return key_; }
  /// The base address to which a peer adds its offset in an RMA.
  [[nodiscard]] std::uint64_t address() const { return address_; }
  [[nodiscard]] std::uint32_t serial() const { return registration_.get_deleter().serial; }

  /// As it is now. It counts as a call on the endpoint.
  [[nodiscard]] const registration& current() const { return *registration_; }

 private:
  struct remover {
    std::shared_ptr<domain> owner;
    std::uint32_t serial;
    void operator()(registration* removed) const { owner->remove(serial, removed); }
  };

  std::unique_ptr<registration, remover> registration_{nullptr, remover{}};
  void* descriptor_ = nullptr;
  std::uint64_t key_ = 0;
  std::uint64_t address_ = 0;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::fabric

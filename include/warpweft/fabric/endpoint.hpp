// A reliable, connectionless endpoint on one NIC: messages, RMA and their completions.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/fabric/close_on_exec.hpp>
#include <warpweft/fabric/completion_queue.hpp>
#include <warpweft/fabric/domain.hpp>
#include <warpweft/fabric/post_batcher.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::fabric {

enum class posted : std::uint8_t {
  yes,
  again,  // poll, then retry
  failed  // see `endpoint::last_error`
};

/// One thread at a time; the caller locks. Nothing moves, in either direction, unless `poll` is called.
class endpoint {
 public:
  static constexpr std::size_t longest_address = 256;

  /// The caller holds `setup_mutex`.
  [[gnu::cold]] endpoint(info_ptr info, profile traits, int numa_node, int ranks)
      : domain_(std::make_shared<domain>(std::move(info))),
        traits_(std::move(traits)),
        nic_(domain_->info().domain_attr->name),
        numa_node_(numa_node),
        ranks_(static_cast<std::size_t>(ranks)),
        posts_(!traits_.software && !quirks_of(traits_.name).no_batching) {
    open();
  }
  endpoint(const endpoint&) = delete;
  endpoint& operator=(const endpoint&) = delete;
  endpoint(endpoint&&) = delete;
  endpoint& operator=(endpoint&&) = delete;
  ~endpoint() { shut_down(); }

  [[nodiscard]] const fi_info& info() const { return domain_->info(); }
  [[nodiscard]] const profile& traits() const { return traits_; }
  [[nodiscard]] const std::string& nic() const { return nic_; }
  [[nodiscard]] provider_descriptors& descriptors() { return descriptors_; }
  /// Why it has no device memory although its provider offers that, and the cure. Usually empty.
  [[nodiscard]] const std::string& device_refusal() const { return device_refusal_; }
  /// -1 if unknown.
  [[nodiscard]] int numa_node() const { return numa_node_; }

  /// A standby carries traffic only while another rail is out.
  [[nodiscard]] bool is_standby() const { return standby_; }
  void make_standby() { standby_ = true; }

  /// The address that peers pass to `add_peer`.
  [[nodiscard, gnu::cold]] std::vector<std::byte> name() const {
    std::vector<std::byte> address(longest_address);
    std::size_t length = address.size();
    domain_->check(fi_getname(&endpoint_->fid, address.data(), &length), "fi_getname");
    address.resize(length);
    return address;
  }

  /// Makes the endpoint at `address` the next peer. They are numbered from 0. No connection is made yet.
  /// A null `address` stands for a peer that has none, to which the caller must not post.
  [[gnu::cold]] void add_peer(const std::byte* address) {
    fi_addr_t inserted = FI_ADDR_NOTAVAIL;
    if (address == nullptr) return peers_.push_back(inserted);
    const int count = fi_av_insert(addresses_.get(), address, 1, &inserted, 0, nullptr);
    if (count != 1) {
      domain_->check(count < 0 ? count : -FI_EADDRNOTAVAIL, text("adding rank %zu's address", peers_.size()).c_str());
    }
    peers_.push_back(inserted);
    descriptors_.add_address(address);
  }

  [[nodiscard]] bool has_peer(int peer) const {
    const auto index = static_cast<std::size_t>(peer);
    return index < peers_.size() && peers_[index] != FI_ADDR_NOTAVAIL;
  }

  /// Adopts the profile that all ranks and rails have in common.
  void restrict_to(profile common) { traits_ = std::move(common); }

  /// For local and remote access. Throws `out_of_resources`, naming the limit.
  region register_memory(const foreign_memory& memory, std::uint32_t serial = 0) {
    return {domain_, memory, serial, endpoint_.get()};
  }

  [[nodiscard]] bool needs_local_regions() const { return domain_->has_mode(FI_MR_LOCAL); }
  /// Whether `reopen` gives every region a new key and descriptor.
  [[nodiscard]] bool binds_regions() const { return domain_->binds_regions(); }
  [[nodiscard]] const registration_table& registrations() const { return domain_->registrations(); }
  /// Null if no region has that serial number.
  [[nodiscard]] const registration* find_region(std::uint32_t serial) const {
    const auto found = registrations().find(serial);
    return serial == 0 || found == registrations().end() ? nullptr : &found->second;
  }

  posted receive(void* buffer, std::size_t bytes, void* descriptor, context* op) {
    return outcome(fi_recv(endpoint_.get(), buffer, bytes, descriptor, FI_ADDR_UNSPEC, op));
  }

  /// `more` says that another post follows at once, so that a NIC can take them in one batch.
  posted send(int peer, const void* buffer, std::size_t bytes, void* descriptor, context* op, bool more) {
    if (!make_room(peer)) return posted::again;
    return post({peer, const_cast<void*>(buffer), descriptor, bytes, 0, 0, op}, verb::send, 0,
                FI_COMPLETION | FI_INJECT_COMPLETE, more);
  }

  /// A write completes once its source is reusable, or with `await_delivery` once the bytes have landed.
  class write_mode {
   public:
    constexpr write_mode(bool with_cq_data, bool await_delivery)
        : flags_(FI_COMPLETION | (await_delivery ? FI_DELIVERY_COMPLETE : FI_INJECT_COMPLETE) |
                 (with_cq_data ? FI_REMOTE_CQ_DATA : 0)) {}

   private:
    friend endpoint;
    std::uint64_t flags_;
  };

  posted write(const transfer& what, write_mode how, std::uint32_t cq_data, bool more) {
    return make_room(what.peer) ? write_into_room(what, how, cq_data, more) : posted::again;
  }

  // These two are the halves of `write`. A caller that builds its `transfer` between them holds fewer values while
  // libfabric runs. If the first returns true, the second must follow at once.

  bool make_room(int peer) { return posts_.make_room(peer); }

  posted write_into_room(const transfer& what, const write_mode& how, std::uint32_t cq_data, bool more) {
    return post(what, verb::write, cq_data, how.flags_, more);
  }

  posted read(const transfer& what, bool more) {
    return make_room(what.peer) ? post(what, verb::read, 0, FI_COMPLETION, more) : posted::again;
  }

  /// Makes progress, gives `visit` each completion, and returns their number. Every posted operation gives exactly one.
  template <std::invocable<const completion&> Visit>
  std::size_t poll(const Visit& visit) {
    completion failure{};
    ssize_t count = -FI_EAVAIL;
    if (!posts_.keeps_any() || posts_.issue_kept(failure)) {
      count = fi_cq_read(queue_->get(), entries_.data(), entries_.size());
      if (count < 0 && (count == -FI_EAGAIN || !read_error(count, failure))) return 0;
    }
    if (count < 0) {
      visit(failure);
      return 1;
    }
    for (const fi_cq_data_entry& entry : std::span(entries_.data(), static_cast<std::size_t>(count))) {
      if ((entry.flags & FI_REMOTE_WRITE) == 0 && entry.op_context != nullptr) [[likely]] {
        visit(completion{static_cast<context*>(entry.op_context), false, 0, entry.len, 0});
      } else {  // the shm provider of libfabric 2.1 leaves out FI_REMOTE_WRITE
        visit(completion{nullptr, (entry.flags & (FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA)) != 0,
                         static_cast<std::uint32_t>(entry.data), entry.len, 0});
      }
    }
    return static_cast<std::size_t>(count);
  }

  /// -1 if the provider has none, and must be polled.
  [[nodiscard]] int wait_descriptor() const { return queue_ ? queue_->descriptor() : -1; }

  /// True if poll(2) on `wait_descriptor` will see the next event.
  bool may_sleep() { return !posts_.keeps_any() && queue_->may_sleep(); }

  [[nodiscard]] std::string last_error() const { return describe(last_error_); }
  static std::string describe(int error) { return fi_strerror(error); }

  /// After this no buffer is touched again, and only destruction is allowed. Regions may be destroyed later.
  [[gnu::cold]] void shut_down() {
    if (!endpoint_) return;
    posts_.reset(nullptr);
    close_when_idle(std::chrono::seconds(1));
    [[maybe_unused]] const fid_ep* closed = endpoint_.release();  // or else left open, and never polled again
  }

  [[nodiscard]] bool is_open() const { return endpoint_ != nullptr; }

  /// Ends every connection and drops every post, with no completion. Nothing that was sent to this endpoint lands
  /// afterwards. The regions stay, or `reopen` renews them. Throws if the provider refuses.
  [[gnu::cold]] void close() {
    posts_.reset(nullptr);
    if (enabled_ && quirks_of(traits_.name).sockets) refuse_connections();
    // A device that has been reset or removed gives FI_EIO. Its endpoint is then leaked, and can place nothing.
    if (const int code = endpoint_ ? close_when_idle(std::chrono::seconds(10)) : 0; code != -FI_EIO)
      domain_->check(code, "closing the endpoint");
    const std::scoped_lock lock(setup_mutex());
    if (binds_regions()) domain_->close_regions();
    [[maybe_unused]] const fid_ep* closed = endpoint_.release();
    queue_.reset();
    addresses_.reset();
    peers_.clear();
    enabled_ = false;
  }

  /// After `close`, opens it with a new address and no peers. Returns false, and stays closed, if the NIC is not there.
  [[gnu::cold]] bool reopen() {
    try {
      const std::scoped_lock lock(setup_mutex());
      descriptors_ = {};
      open();
      domain_->reopen_regions(endpoint_.get());
    } catch (const error& refusal) {
      reopen_refusal_ = refusal.what();
      close();
    }
    return is_open();
  }

  /// Why `reopen` last returned false.
  [[nodiscard]] const std::string& reopen_refusal() const { return reopen_refusal_; }

 private:
  static constexpr std::size_t poll_batch = 256;

  void open() {
    queue_ = std::make_unique<completion_queue>(*domain_, quirks_of(traits_.name), traits_.arrivals);
    open_address_vector();
    open_endpoint();
    descriptors_.claim_new();
    enabled_ = true;
  }

  void open_address_vector() {
    fi_av_attr attributes{};
    attributes.type = domain_->info().domain_attr->av_type;
    attributes.count = ranks_;
    fid_av* opened = nullptr;
    domain_->check(fi_av_open(domain_->get(), &attributes, &opened, nullptr), "fi_av_open");
    addresses_.reset(opened);
    peers_.reserve(attributes.count);
  }

  /// rxm needs FI_HMEM only on its domain: RMA goes straight to verbs, which looks at each buffer's region.
  [[nodiscard]] info_ptr describe_endpoint() const {
    info_ptr own = duplicate(&domain_->info());
    if (!quirks_of(traits_.name).pins_own_buffers) return own;
    for (std::uint64_t* caps : {&own->caps, &own->tx_attr->caps, &own->rx_attr->caps}) *caps &= ~FI_HMEM;
    return own;
  }

  void open_endpoint() {
    if (!endpoint_info_) endpoint_info_ = describe_endpoint();
    fid_ep* opened = nullptr;
    domain_->check(fi_endpoint(domain_->get(), endpoint_info_.get(), &opened, nullptr), "fi_endpoint");
    endpoint_.reset(opened);
    posts_.reset(opened);
    domain_->check(fi_ep_bind(opened, &addresses_->fid, 0), "fi_ep_bind");
    queue_->bind(*domain_, opened);
    forbid_runtime_calls();
    const int code = fi_enable(opened);
    if (code == -FI_EINVAL && traits_.name == "verbs;ofi_rxm") {
      throw_error(status::system,
                  "fi_enable on %s (provider verbs;ofi_rxm): %s; if rxm's completion queue is too large for the "
                  "device, set FI_UNIVERSE_SIZE=64 before the program starts",
                  nic_.c_str(), fi_strerror(-code));
    }
    domain_->check(code, "fi_enable");
  }

  /// A provider that called CUDA could wait for the kernel that is waiting for it. No other GPU has such an option, and
  /// Slingshot's provider refuses it on a host without CUDA.
  void forbid_runtime_calls() {
#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 18)
    if (!traits_.device_memory || traits_.gpu != memory_interface::cuda || api_version() < FI_VERSION(1, 18)) return;
    const bool permitted = false;
    const int code =
        fi_setopt(&endpoint_->fid, FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED, &permitted, sizeof permitted);
    // rxm objects for the sake of messages and atomics in device memory. Only RMA goes there.
    if (code != -FI_EOPNOTSUPP || traits_.name == "verbs;ofi_rxm") return;
    traits_.device_memory = false;
    device_refusal_ = text(
        "provider %s on %s would call CUDA to reach device memory; it needs a libfabric built for CUDA, with GDRCopy "
        "on Slingshot and GPUDirect RDMA on EFA",
        traits_.name.c_str(), nic_.c_str());
#endif
  }

  /// The tcp provider keeps a socket that it has accepted but not yet read when its endpoint closes, and crashes when
  /// it reads it later. So this ends the listener and those sockets, and lets the provider see that.
  void refuse_connections() {
    provider_descriptors::shut_down_sockets_at(name().data());
    constexpr int polls = 64;  // each serves only a batch of sockets
    for (int i = 0; i < polls; ++i) poll([](const completion& /*dropped*/) {});
  }

  /// Ultra Ethernet's reference provider refuses until its sends have ended, which takes polling.
  int close_when_idle(duration limit) {
    constexpr std::chrono::microseconds pause{500};
    int code = try_close();
    for (auto attempts = limit / pause; code == -FI_EBUSY && attempts > 0; --attempts) {
      poll([](const completion& /*dropped*/) {});
      ::usleep(pause.count());
      code = try_close();
    }
    return code;
  }

  int try_close() {
    const std::scoped_lock lock(setup_mutex());
    if (const int code = fi_close(&endpoint_->fid); code != -FI_EBUSY || !binds_regions()) return code;
    domain_->close_regions();  // some providers want the regions that are bound to an endpoint closed before it
    return fi_close(&endpoint_->fid);
  }

  /// `make_room` has returned true.
  posted post(const transfer& what, verb kind, std::uint32_t data, const std::uint64_t& flags, bool more) {
    return outcome(posts_.post(what, peers_, kind, data, flags, more));
  }

  posted outcome(ssize_t code) {
    if (code == 0) return posted::yes;
    if (code == -FI_EAGAIN) return posted::again;
    last_error_ = static_cast<int>(-code);
    return posted::failed;
  }

  /// Returns whether it has filled `out`.
  [[gnu::cold]] bool read_error(ssize_t code, completion& out) {
    if (code == -FI_EINTR) return false;
    fi_cq_err_entry entry{};
    if (code != -FI_EAVAIL) {
      entry.err = static_cast<int>(-code);
    } else if (fi_cq_readerr(queue_->get(), &entry, 0) != 1) {
      return false;
    }
    // Some providers give the error a negative sign, and some none at all.
    last_error_ = entry.err == 0 ? FI_EOTHER : std::max(entry.err, -entry.err);
    const bool remote = (entry.flags & (FI_REMOTE_WRITE | FI_REMOTE_READ)) != 0;
    out = {remote ? nullptr : static_cast<context*>(entry.op_context), false, 0, 0, last_error_};
    return true;
  }

  provider_descriptors descriptors_;  // first, so that it sees which descriptors the other members open
  std::shared_ptr<domain> domain_;
  fid_ptr<fid_av> addresses_;
  std::unique_ptr<completion_queue> queue_;
  info_ptr endpoint_info_;  // a provider may keep a pointer to it
  fid_ptr<fid_ep> endpoint_;
  std::vector<fi_addr_t> peers_;
  profile traits_;
  std::string nic_;
  std::string device_refusal_;
  std::string reopen_refusal_;
  int numa_node_;
  std::size_t ranks_;
  bool standby_ = false;
  bool enabled_ = false;
  int last_error_ = 0;
  post_batcher posts_;
  std::array<fi_cq_data_entry, poll_batch> entries_{};
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::fabric

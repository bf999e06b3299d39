// libfabric's objects for the model. A domain has one endpoint, address vector and completion queue.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include <atomic>
#include <memory>
#include <optional>

#include "nic.hpp"

namespace uet {

struct domain_state {
  features has;
  std::optional<std::uint32_t> job;
  std::uint64_t seed = 0;
  std::atomic_flag busy;
  region_table regions;
  std::vector<port> peers;
  bool has_addresses = false;
  bool has_queue = false;
  std::optional<nic> engine;  // from fi_enable on

  nic& enabled() {
    demand(engine.has_value(), "an endpoint must be enabled before it is used");
    return *engine;
  }
};

template <class Fid>
struct object : Fid {
  std::shared_ptr<domain_state> state;
};

/// Holds a domain for the length of one call.
class entered {
 public:
  template <class Fid>
  explicit entered(Fid* handle) : entered(static_cast<object<Fid>*>(handle)) {}
  template <class Fid>
  explicit entered(object<Fid>* handle) : state_(handle->state) {
    // Relaxed, so that it lends ThreadSanitizer no ordering that the caller lacks.
    demand(!state_->busy.test_and_set(std::memory_order_relaxed), "only one thread at a time may be in a domain");
  }
  entered(const entered&) = delete;
  entered& operator=(const entered&) = delete;
  ~entered() { state_->busy.clear(std::memory_order_relaxed); }

  domain_state* operator->() const { return state_.get(); }

 private:
  std::shared_ptr<domain_state> state_;
};

template <class Fid>
object<Fid>* from(fid* handle) {
  return static_cast<object<Fid>*>(reinterpret_cast<Fid*>(handle));
}

/// The caller frees it with `fi_close`.
template <class Fid>
Fid* create(std::size_t fid_class, fi_ops& ops, const std::shared_ptr<domain_state>& state) {
  Fid* made = new object<Fid>{{}, state};
  made->fid = {fid_class, nullptr, &ops};
  return made;
}

template <class Fid>
int destroy(fid* handle) {
  delete from<Fid>(handle);
  return 0;
}

inline constexpr auto absent = [](auto...) -> int { return -FI_ENOSYS; };

/// Opaque to the caller.
struct address {
  std::array<std::uint16_t, 15> mark{0x5545, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x5445};
  port place = 0;
};
static_assert(sizeof(address) == 32);

inline int insert_addresses(fid_av* av, const void* names, std::size_t count, fi_addr_t* out, std::uint64_t /*flags*/,
                            void* /*context*/) {
  const entered domain(av);
  for (std::size_t i = 0; i < count; ++i) {
    address name;
    std::memcpy(&name, static_cast<const std::byte*>(names) + (i * sizeof name), sizeof name);
    demand(name.mark == address{}.mark, "an address must be one that an endpoint gave");
    if (out != nullptr) out[i] = domain->peers.size();
    domain->peers.push_back(name.place);
  }
  return static_cast<int>(count);
}

inline int open_av(fid_domain* parent, fi_av_attr* /*attributes*/, fid_av** out, void* /*context*/) {
  static fi_ops base{sizeof base, destroy<fid_av>, absent, absent, absent};
  static fi_ops_av ops{sizeof ops, insert_addresses, absent, absent, absent, absent};
  *out = create<fid_av>(FI_CLASS_AV, base, from<fid_domain>(&parent->fid)->state);
  (*out)->ops = &ops;
  return 0;
}

inline ssize_t read_queue(fid_cq* queue, void* entries, std::size_t count) {
  return entered(queue)->enabled().poll({static_cast<fi_cq_data_entry*>(entries), count});
}

inline ssize_t read_error(fid_cq* queue, fi_cq_err_entry* out, std::uint64_t /*flags*/) {
  const entered domain(queue);
  demand(out->err_data != nullptr || out->err_data_size == 0, "the entry for fi_cq_readerr must be initialised");
  if (!domain->enabled().has_error()) return -FI_EAGAIN;
  *out = domain->enabled().hand_back();
  return 1;
}

inline int open_cq(fid_domain* parent, fi_cq_attr* attributes, fid_cq** out, void* /*context*/) {
  static fi_ops base{sizeof base, destroy<fid_cq>, absent, absent, absent};
  static fi_ops_cq ops{.size = sizeof ops, .read = read_queue, .readerr = read_error};
  if (attributes->format != FI_CQ_FORMAT_DATA || attributes->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
  *out = create<fid_cq>(FI_CLASS_CQ, base, from<fid_domain>(&parent->fid)->state);
  (*out)->ops = &ops;
  return 0;
}

inline region& region_of(fid* handle) { return *static_cast<region*>(from<fid_mr>(handle)->mem_desc); }

inline int bind_region(fid* handle, fid* to, std::uint64_t /*flags*/) {
  const entered domain(from<fid_mr>(handle));
  demand(to->fclass == FI_CLASS_EP && domain->engine, "a region must be bound to an enabled endpoint");
  region_of(handle).bound = true;
  return 0;
}

inline int enable_region(fid* handle, int command, void* /*argument*/) {
  if (command != FI_ENABLE) return -FI_ENOSYS;
  fid_mr* registration = from<fid_mr>(handle);
  const entered domain(registration);
  demand(region_of(handle).bound, "a region must be bound before it is enabled");
  region_of(handle).enabled = true;
  for (const auto& [key, each] : domain->regions) {
    if (&each == registration->mem_desc) registration->key = key;
  }
  return 0;
}

inline int close_region(fid* handle) {
  const entered domain(from<fid_mr>(handle));
  std::erase_if(domain->regions, [closed = &region_of(handle)](const auto& entry) { return &entry.second == closed; });
  return destroy<fid_mr>(handle);
}

inline int register_region(fid* parent, const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** out) {
  static fi_ops base{sizeof base, close_region, bind_region, enable_region, absent};
  const entered domain(from<fid_domain>(parent));
  if (flags != 0) return -FI_EBADFLAGS;
  demand(attributes->iov_count == 1, "a region is one range");
  demand(attributes->requested_key >> 63U == 0, "bit 63 of a key would permit duplicate delivery");
  demand(attributes->iface == FI_HMEM_SYSTEM || domain->has.hmem, "device memory needs FI_HMEM");
  if (domain->regions.size() == max_regions) return -FI_ENOSPC;
  const auto [place, is_new] = domain->regions.try_emplace(attributes->requested_key, *attributes);
  if (!is_new) return -FI_ENOKEY;
  *out = create<fid_mr>(FI_CLASS_MR, base, from<fid_domain>(parent)->state);
  (*out)->mem_desc = &place->second;
  (*out)->key = FI_KEY_NOTAVAIL;
  return 0;
}

inline port peer_of(const entered& domain, fi_addr_t peer) {
  demand(peer < domain->peers.size(), "a peer must be in the address vector");
  return domain->peers[peer];
}

inline ssize_t post(const entered& domain, const work& next) {
  demand(next.kind != verb::read || domain->has.read, "a read needs FI_READ");
  demand((next.flags & FI_REMOTE_CQ_DATA) == 0 || (domain->has.cq_data && next.data >> 32U == 0),
         "CQ data must fit cq_data_size");
  demand((next.flags & FI_DELIVERY_COMPLETE) == 0 || !domain->has.cq_data, "delivery completion was refused");
  demand((next.flags & (FI_FENCE | FI_INJECT)) == 0, "there is no FI_FENCE, and inject_size is 0");
  return domain->enabled().post(next);
}

inline ssize_t receive(fid_ep* endpoint, void* buffer, std::size_t bytes, void* descriptor, fi_addr_t /*source*/,
                       void* context) {
  return entered(endpoint)->enabled().receive({buffer, bytes}, descriptor, context);
}

inline ssize_t send(fid_ep* endpoint, const fi_msg* message, std::uint64_t flags) {
  const entered domain(endpoint);
  demand(message->iov_count == 1 && message->desc != nullptr, "a message is one buffer, with a descriptor");
  return post(domain, {verb::message, peer_of(domain, message->addr), *message->msg_iov, *message->desc,
                       message->context, flags});
}

template <verb Kind>
ssize_t transfer(fid_ep* endpoint, const fi_msg_rma* message, std::uint64_t flags) {
  const entered domain(endpoint);
  demand(message->iov_count == 1 && message->rma_iov_count == 1 && message->desc != nullptr &&
             message->rma_iov->len == message->msg_iov->iov_len,
         "an RMA is one buffer, with a descriptor, and one remote range of the same length");
  return post(domain, {Kind, peer_of(domain, message->addr), *message->msg_iov, *message->desc, message->context, flags,
                       message->rma_iov->key, message->rma_iov->addr, message->data});
}

inline int name_endpoint(fid* handle, void* out, std::size_t* length) {
  const address name{.place = entered(from<fid_ep>(handle))->enabled().name()};
  if (std::exchange(*length, sizeof name) < sizeof name) return -FI_ETOOSMALL;
  std::memcpy(out, &name, sizeof name);
  return 0;
}

inline int bind_endpoint(fid* handle, fid* to, std::uint64_t /*flags*/) {
  const entered domain(from<fid_ep>(handle));
  if (to->fclass != FI_CLASS_AV && to->fclass != FI_CLASS_CQ) return -FI_ENOSYS;
  (to->fclass == FI_CLASS_AV ? domain->has_addresses : domain->has_queue) = true;
  return 0;
}

inline int enable_endpoint(fid* handle, int command, void* /*argument*/) try {
  if (command != FI_ENABLE) return -FI_ENOSYS;
  const entered domain(from<fid_ep>(handle));
  demand(domain->has_addresses && domain->has_queue, "an endpoint needs an address vector and a completion queue");
  if (!domain->job) return -FI_EACCES;
  domain->engine.emplace(domain->regions, *domain->job, domain->seed);
  return 0;
} catch (const warpweft::error& failure) {
  (void)std::fprintf(stderr, "uet: %s\n", failure.what());
  return failure.status() == warpweft::status::out_of_resources ? -FI_EMFILE : -FI_EIO;
}

inline int close_endpoint(fid* handle) {
  const entered domain(from<fid_ep>(handle));
  if (std::ranges::any_of(domain->regions, [](const auto& entry) { return entry.second.bound; })) return -FI_EBUSY;
  domain->engine.reset();
  return destroy<fid_ep>(handle);
}

inline int open_endpoint(fid_domain* parent, fi_info* info, fid_ep** out, void* /*context*/) {
  static fi_ops base{sizeof base, close_endpoint, bind_endpoint, enable_endpoint, absent};
  static fi_ops_ep options{.size = sizeof options, .getopt = absent, .setopt = absent};
  static fi_ops_cm naming{.size = sizeof naming, .getname = name_endpoint};
  static fi_ops_msg messages{.size = sizeof messages, .recv = receive, .sendmsg = send};
  static fi_ops_rma rma{.size = sizeof rma, .readmsg = transfer<verb::read>, .writemsg = transfer<verb::write>};
  const entered domain(parent);
  if (info->ep_attr->auth_key_size == job_id_bytes) {
    std::memcpy(&domain->job.emplace(0), info->ep_attr->auth_key, job_id_bytes);
  }
  *out = create<fid_ep>(FI_CLASS_EP, base, from<fid_domain>(&parent->fid)->state);
  (*out)->ops = &options;
  (*out)->cm = &naming;
  (*out)->msg = &messages;
  (*out)->rma = &rma;
  return 0;
}

inline int close_domain(fid* handle) {
  demand(from<fid_domain>(handle)->state.use_count() == 1, "a domain must be closed after everything in it");
  return destroy<fid_domain>(handle);
}

inline fid_domain* open_domain(features has, std::uint64_t seed) {
  static fi_ops base{sizeof base, close_domain, absent, absent, absent};
  static fi_ops_domain ops{sizeof ops, open_av, open_cq, open_endpoint, absent, absent, absent, absent, absent};
  static fi_ops_mr memory{sizeof memory, absent, absent, register_region};
  const auto state = std::make_shared<domain_state>();
  state->has = has;
  state->seed = seed;
  auto* domain = create<fid_domain>(FI_CLASS_DOMAIN, base, state);
  domain->ops = &ops;
  domain->mr = &memory;
  return domain;
}

}  // namespace uet

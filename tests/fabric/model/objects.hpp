// libfabric's objects for the model. A domain has one endpoint at a time, and one address vector.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include <atomic>
#include <memory>
#include <optional>

#include "nic.hpp"

namespace nic_model {

struct domain_state {
  features has;
  std::uint32_t api_version = 0;
  std::uint64_t seed = 0;
  std::atomic_flag busy;
  region_table regions;
  std::vector<port> peers;
  endpoint_setup setup;
  int refused_closes = 0;
  std::optional<nic> engine;  // from fi_enable on

  nic& enabled() {
    demand(engine.has_value(), "an endpoint must be enabled before it is used");
    return *engine;
  }

  /// Ultra Ethernet's reference provider closes neither an endpoint with sends under way nor that endpoint's regions.
  [[nodiscard]] bool must_finish_sending() const { return has.is(family::uet) && engine && engine->is_sending(); }
};

template <class Fid>
struct object : Fid {
  std::shared_ptr<domain_state> state;
  std::unique_ptr<queue> entries;  // of a completion queue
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
  Fid* made = new object<Fid>{{}, state, nullptr};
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
  entered(parent)->peers.clear();
  *out = create<fid_av>(FI_CLASS_AV, base, from<fid_domain>(&parent->fid)->state);
  (*out)->ops = &ops;
  return 0;
}

inline queue& queue_of(fid* handle) { return *from<fid_cq>(handle)->entries; }

inline ssize_t read_queue(fid_cq* handle, void* entries, std::size_t count) {
  return entered(handle)->enabled().poll(queue_of(&handle->fid), {static_cast<fi_cq_data_entry*>(entries), count});
}

inline ssize_t read_error(fid_cq* handle, fi_cq_err_entry* out, std::uint64_t /*flags*/) {
  const entered domain(handle);
  demand(out->err_data != nullptr || out->err_data_size == 0, "the entry for fi_cq_readerr must be initialised");
  if (!queue_of(&handle->fid).has_error()) return -FI_EAGAIN;
  *out = domain->enabled().hand_back(queue_of(&handle->fid));
  return 1;
}

inline int open_cq(fid_domain* parent, fi_cq_attr* attributes, fid_cq** out, void* /*context*/) {
  static fi_ops base{sizeof base, destroy<fid_cq>, absent, absent, absent};
  static fi_ops_cq ops{.size = sizeof ops, .read = read_queue, .readerr = read_error};
  if (attributes->format != FI_CQ_FORMAT_DATA || attributes->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
  *out = create<fid_cq>(FI_CLASS_CQ, base, from<fid_domain>(&parent->fid)->state);
  from<fid_cq>(&(*out)->fid)->entries = std::make_unique<queue>(queue{attributes->size, {}});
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
  if (domain->refused_closes > 0 && domain->must_finish_sending()) return -FI_EBUSY;
  std::erase_if(domain->regions, [closed = &region_of(handle)](const auto& entry) { return &entry.second == closed; });
  return destroy<fid_mr>(handle);
}

/// The memory that a registration covers. Slingshot's provider before libfabric 2.5 mistakes a dma-buf for an empty
/// range.
inline iovec range_of(const fi_mr_attr& attributes, [[maybe_unused]] std::uint64_t flags,
                      [[maybe_unused]] const features& has) {
#ifdef FI_MR_DMABUF
  if (flags == FI_MR_DMABUF) {
    const fi_mr_dmabuf& buffer = *attributes.dmabuf;
    return {static_cast<std::byte*>(buffer.base_addr) + buffer.offset, has.is(family::cxi) ? 0 : buffer.len};
  }
#endif
  return *attributes.mr_iov;
}

inline int register_region(fid* parent, const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** out) {
  static fi_ops base{sizeof base, close_region, bind_region, enable_region, absent};
  static std::atomic<std::uint32_t> keys_given;
  const entered domain(from<fid_domain>(parent));
  const features& has = domain->has;
  if (flags != 0 && has.is(family::uet)) return -FI_EBADFLAGS;
  demand(attributes->iov_count == 1, "a region is one range");
  demand(attributes->requested_key >> 63U == 0, "bit 63 of a key would permit duplicate delivery");
  if (attributes->requested_key >> 48U != 0) return -FI_EINVAL;
  demand(attributes->iface == FI_HMEM_SYSTEM || has.hmem, "device memory needs FI_HMEM");
  if (attributes->iface != FI_HMEM_SYSTEM && !has.knows_gpus) return -FI_ENOSYS;
  const bool could_copy = attributes->iface == FI_HMEM_CUDA && (has.is(family::efa) || has.is(family::cxi));
  demand(!could_copy || !domain->setup.may_call_cuda || domain->api_version < FI_VERSION(1, 18),
         "the provider would call CUDA unless FI_OPT_CUDA_API_PERMITTED is false");
  if (has.max_regions() != 0 && domain->regions.size() == has.max_regions()) return -FI_ENOSPC;
  const iovec range = range_of(*attributes, flags, has);
  fi_mr_attr taken = *attributes;
  if (range.iov_len == 0) taken.iface = FI_HMEM_SYSTEM;
  const std::uint32_t own_key = ++keys_given * 2654435761U;  // all different, and not in sequence
  const std::uint64_t key = (has.mr_mode() & FI_MR_PROV_KEY) != 0 ? own_key : taken.requested_key;
  const auto [place, is_new] = domain->regions.try_emplace(key, taken, range);
  if (!is_new) return -FI_ENOKEY;
  place->second.enabled = (has.mr_mode() & FI_MR_ENDPOINT) == 0;
  *out = create<fid_mr>(FI_CLASS_MR, base, from<fid_domain>(parent)->state);
  (*out)->mem_desc = &place->second;
  (*out)->key = place->second.enabled ? key : FI_KEY_NOTAVAIL;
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
  demand((next.flags & FI_DELIVERY_COMPLETE) == 0 || domain->has.grants_delivery(), "delivery completion was refused");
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

/// Ultra Ethernet's reference provider keeps each direction's completions in a queue of their own.
inline int bind_endpoint(fid* handle, fid* to, std::uint64_t flags) {
  const entered domain(from<fid_ep>(handle));
  endpoint_setup& setup = domain->setup;
  if (to->fclass == FI_CLASS_AV) {
    setup.has_addresses = true;
    return 0;
  }
  if (to->fclass != FI_CLASS_CQ) return -FI_ENOSYS;
  queue* const bound = &queue_of(to);
  const bool shared = flags == (FI_TRANSMIT | FI_RECV) || bound == setup.sends || bound == setup.receives;
  if (shared && domain->has.is(family::uet)) return -FI_EINVAL;
  if ((flags & FI_TRANSMIT) != 0) setup.sends = bound;
  if ((flags & FI_RECV) != 0) setup.receives = bound;
  return 0;
}

inline int set_option([[maybe_unused]] fid* handle, int /*level*/, [[maybe_unused]] int name,
                      [[maybe_unused]] const void* value, std::size_t /*length*/) {
#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 18)
  if (name == FI_OPT_CUDA_API_PERMITTED) {
    const entered domain(from<fid_ep>(handle));
    if (!domain->has.has_gdrcopy) return -FI_EOPNOTSUPP;
    domain->setup.may_call_cuda = *static_cast<const bool*>(value);
    return 0;
  }
#endif
  return -FI_ENOPROTOOPT;
}

inline int enable_endpoint(fid* handle, int command, void* /*argument*/) try {
  if (command != FI_ENABLE) return -FI_ENOSYS;
  const entered domain(from<fid_ep>(handle));
  const endpoint_setup& setup = domain->setup;
  demand(setup.has_addresses && setup.sends != nullptr && setup.receives != nullptr,
         "an endpoint needs an address vector, and a completion queue for each direction");
  if (domain->has.is(family::uet) && !setup.job) return -FI_EACCES;
  domain->engine.emplace(domain->regions, domain->has, setup, domain->seed++);
  return 0;
} catch (const warpweft::error& failure) {
  (void)std::fprintf(stderr, "NIC model: %s\n", failure.what());
  return failure.status() == warpweft::status::out_of_resources ? -FI_EMFILE : -FI_EIO;
}

inline int close_endpoint(fid* handle) {
  const entered domain(from<fid_ep>(handle));
  if (domain->must_finish_sending()) {
    constexpr int attempts_before_time_out = 32;
    if (++domain->refused_closes == attempts_before_time_out) domain->engine->time_out();
    return -FI_EBUSY;
  }
  if (std::ranges::any_of(domain->regions, [](const auto& entry) { return entry.second.bound; })) return -FI_EBUSY;
  domain->engine.reset();
  domain->refused_closes = 0;
  return destroy<fid_ep>(handle);
}

inline int open_endpoint(fid_domain* parent, fi_info* info, fid_ep** out, void* /*context*/) {
  static fi_ops base{sizeof base, close_endpoint, bind_endpoint, enable_endpoint, absent};
  static fi_ops_ep options{.size = sizeof options, .getopt = absent, .setopt = set_option};
  static fi_ops_cm naming{.size = sizeof naming, .getname = name_endpoint};
  static fi_ops_msg messages{.size = sizeof messages, .recv = receive, .sendmsg = send};
  static fi_ops_rma rma{.size = sizeof rma, .readmsg = transfer<verb::read>, .writemsg = transfer<verb::write>};
  const entered domain(parent);
  domain->setup = {.ordered = (info->tx_attr->msg_order & FI_ORDER_SAW) != 0, .hmem = (info->caps & FI_HMEM) != 0};
  demand(!domain->setup.hmem || !domain->has.is(family::verbs),
         "with FI_HMEM on its endpoint, rxm would call the GPU's runtime from the thread that polls");
  if (info->ep_attr->auth_key_size == job_id_bytes) {
    std::memcpy(&domain->setup.job.emplace(0), info->ep_attr->auth_key, job_id_bytes);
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

inline fid_domain* open_domain(const features& has, std::uint32_t api_version, std::uint64_t seed) {
  static fi_ops base{sizeof base, close_domain, absent, absent, absent};
  static fi_ops_domain ops{sizeof ops, open_av, open_cq, open_endpoint, absent, absent, absent, absent, absent};
  static fi_ops_mr memory{sizeof memory, absent, absent, register_region};
  const auto state = std::make_shared<domain_state>();
  state->has = has;
  state->api_version = api_version;
  state->seed = seed;
  auto* domain = create<fid_domain>(FI_CLASS_DOMAIN, base, state);
  domain->ops = &ops;
  domain->mr = &memory;
  return domain;
}

}  // namespace nic_model

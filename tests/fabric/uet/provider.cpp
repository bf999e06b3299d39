// A libfabric provider that models Ultra Ethernet, as hostile as its specification allows. libfabric loads it from
// FI_PROVIDER_PATH. It offers the NICs uet0 and uet1, and only while WW_TEST_UET names a profile.
#include <rdma/providers/fi_prov.h>

#include <array>
#include <string_view>

#include "objects.hpp"

namespace uet {
namespace {

namespace fabric = warpweft::detail::fabric;

constexpr std::array<std::pair<std::string_view, features>, 6> profiles{{
    {"base", {}},
    {"base-cq", {.cq_data = true}},
    {"full", {.read = true}},
    {"full-cq", {.read = true, .cq_data = true}},
    {"hmem", {.read = true, .hmem = true}},
    {"hmem-cq", {.read = true, .cq_data = true, .hmem = true}},
}};

constexpr std::uint64_t basic_caps =
    FI_MSG | FI_SEND | FI_RECV | FI_RMA | FI_WRITE | FI_REMOTE_WRITE | FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr int needed_mr_mode = FI_MR_ENDPOINT | FI_MR_LOCAL;

std::optional<features> chosen_profile() {
  const char* name = std::getenv("WW_TEST_UET");
  if (name == nullptr) return std::nullopt;
  const auto* found = std::ranges::find_if(profiles, [&](const auto& row) { return row.first == name; });
  demand(found != profiles.end(), "WW_TEST_UET must be base, full or hmem, with or without -cq");
  return found->second;
}

bool can_meet(const fi_info& hints, const features& has) {
  const std::uint64_t caps = basic_caps | (has.read ? FI_READ | FI_REMOTE_READ : 0) | (has.hmem ? FI_HMEM : 0);
  const int mr_mode = needed_mr_mode | ((hints.caps & FI_HMEM) != 0 ? FI_MR_HMEM : 0);
  if (hints.ep_attr == nullptr || hints.domain_attr == nullptr || hints.tx_attr == nullptr) return false;
  const std::size_t key_bytes = hints.ep_attr->auth_key_size;
  return (hints.caps & ~caps) == 0 && (hints.mode & FI_CONTEXT2) != 0 && hints.addr_format == FI_FORMAT_UNSPEC &&
         hints.ep_attr->type == FI_EP_RDM && (key_bytes == 0 || key_bytes == job_id_bytes) &&
         (hints.domain_attr->mr_mode & mr_mode) == mr_mode && hints.domain_attr->threading == FI_THREAD_DOMAIN &&
         hints.tx_attr->msg_order == 0 && !(has.cq_data && (hints.tx_attr->op_flags & FI_DELIVERY_COMPLETE) != 0);
}

/// Leaves out the hints' JobID and traffic class, as a provider may.
fabric::info_ptr describe(const char* name, const fi_info& hints, const features& has) {
  fabric::info_ptr info = fabric::duplicate(nullptr);
  info->caps = info->tx_attr->caps = info->rx_attr->caps = basic_caps | hints.caps;
  info->mode = info->tx_attr->mode = info->rx_attr->mode = FI_CONTEXT2;
  info->tx_attr->size = transmit_depth;
  info->rx_attr->size = receive_depth;
  info->tx_attr->iov_limit = info->tx_attr->rma_iov_limit = info->rx_attr->iov_limit = 1;
  info->ep_attr->type = FI_EP_RDM;
  info->ep_attr->max_msg_size = max_transfer;
  info->fabric_attr->name = ::strdup("UET");
  fi_domain_attr& domain = *info->domain_attr;
  domain.name = ::strdup(name);
  domain.threading = FI_THREAD_DOMAIN;
  domain.control_progress = domain.data_progress = FI_PROGRESS_MANUAL;
  domain.resource_mgmt = FI_RM_ENABLED;
  domain.av_type = FI_AV_TABLE;
  domain.mr_mode = needed_mr_mode | ((hints.caps & FI_HMEM) != 0 ? FI_MR_HMEM : 0);
  domain.mr_key_size = sizeof(std::uint64_t);
  domain.mr_cnt = max_regions;
  domain.cq_data_size = has.cq_data ? sizeof(std::uint32_t) : 0;
  domain.ep_cnt = domain.cq_cnt = domain.mr_iov_limit = 1;
  domain.caps = FI_LOCAL_COMM | FI_REMOTE_COMM;
  return info;
}

int get_info(std::uint32_t /*version*/, const char* /*node*/, const char* /*service*/, std::uint64_t /*flags*/,
             const fi_info* hints, fi_info** out) {
  const std::optional<features> has = chosen_profile();
  if (!has || hints == nullptr || !can_meet(*hints, *has)) return -FI_ENODATA;
  *out = describe("uet0", *hints, *has).release();
  (*out)->next = describe("uet1", *hints, *has).release();
  return 0;
}

/// Each domain of a process draws its own numbers from WW_TEST_SEED.
int domain_from_info(fid_fabric* /*parent*/, fi_info* info, fid_domain** out, void* /*context*/) {
  static std::atomic<std::uint64_t> domains;
  const char* seed = std::getenv("WW_TEST_SEED");
  const features has{(info->caps & FI_READ) != 0, info->domain_attr->cq_data_size != 0, (info->caps & FI_HMEM) != 0};
  *out = open_domain(has, ((seed != nullptr ? std::strtoull(seed, nullptr, 10) : 1) << 32U) + domains++);
  return 0;
}

int open_fabric(fi_fabric_attr* /*attributes*/, fid_fabric** out, void* /*context*/) {
  static fi_ops base{sizeof base, destroy<fid_fabric>, absent, absent, absent};
  static fi_ops_fabric ops{sizeof ops, domain_from_info, absent, absent, absent, absent};
  *out = create<fid_fabric>(FI_CLASS_FABRIC, base, nullptr);
  (*out)->ops = &ops;
  return 0;
}

}  // namespace
}  // namespace uet

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  static fi_provider provider{.version = FI_VERSION(1, 0),
                              .fi_version = fi_version(),
                              .name = "uet",
                              .getinfo = uet::get_info,
                              .fabric = uet::open_fabric,
                              .cleanup = [] {}};
  return &provider;
}

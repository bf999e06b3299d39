// Shows, with libfabric alone, why the table of exceptions has `stale_wakeups`: in 1.17's native tcp provider a
// drained queue's descriptor stays readable after fi_trywait has said to sleep on it. 1.22 and 2.6 clear it.
#pragma once

#include <poll.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include <array>
#include <cstring>

#include <warpweft/fabric/handles.hpp>

#include "support/catch.hpp"

namespace fabric = warpweft::detail::fabric;

namespace stale_wakeup_cases {

template <class Fid>
fabric::fid_ptr<Fid> open(const auto& call) {
  Fid* opened = nullptr;
  REQUIRE(call(&opened) == 0);
  return fabric::fid_ptr<Fid>(opened);
}

TEST_CASE("a drained queue's descriptor stays readable on libfabric 1.17's native tcp", "[bare]") {
  const bool faulty = fi_version() < FI_VERSION(1, 18);
  if (!faulty && fi_version() < FI_VERSION(1, 22)) SKIP("it is not known which version before 1.22 mended this");
  const char* name = faulty ? "net" : "tcp";
  const fabric::info_ptr hints(fi_allocinfo());
  hints->caps = FI_MSG;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->fabric_attr->prov_name = ::strdup(name);
  fi_info* info = nullptr;
  REQUIRE(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", nullptr, FI_SOURCE, hints.get(), &info) == 0);
  const fabric::info_ptr list(info);
  while (info->next != nullptr && std::strcmp(info->fabric_attr->prov_name, name) != 0) info = info->next;

  fi_av_attr table{.type = FI_AV_TABLE};
  fi_cq_attr waitable{.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_FD};
  const auto net = open<fid_fabric>([&](auto out) { return fi_fabric(info->fabric_attr, out, nullptr); });
  const auto domain = open<fid_domain>([&](auto out) { return fi_domain(net.get(), info, out, nullptr); });
  const auto peers = open<fid_av>([&](auto out) { return fi_av_open(domain.get(), &table, out, nullptr); });
  const auto queue = open<fid_cq>([&](auto out) { return fi_cq_open(domain.get(), &waitable, out, nullptr); });
  const auto self = open<fid_ep>([&](auto out) { return fi_endpoint(domain.get(), info, out, nullptr); });
  std::array<char, 64> bytes{};
  std::size_t length = bytes.size();
  fi_addr_t address = 0;
  REQUIRE(fi_ep_bind(self.get(), &peers->fid, 0) == 0);
  REQUIRE(fi_ep_bind(self.get(), &queue->fid, FI_TRANSMIT | FI_RECV) == 0);
  REQUIRE(fi_enable(self.get()) == 0);
  REQUIRE(fi_getname(&self->fid, bytes.data(), &length) == 0);
  REQUIRE(fi_av_insert(peers.get(), bytes.data(), 1, &address, 0, nullptr) == 1);

  REQUIRE(fi_recv(self.get(), bytes.data(), bytes.size(), nullptr, FI_ADDR_UNSPEC, nullptr) == 0);
  bool sent = false;
  int completions = 0;
  fi_cq_entry entry{};
  for (int turn = 0; turn < 10'000'000 && completions < 2; ++turn) {
    sent = sent || fi_send(self.get(), "hello", 5, nullptr, address, nullptr) == 0;
    completions += fi_cq_read(queue.get(), &entry, 1) == 1 ? 1 : 0;
  }
  REQUIRE(completions == 2);
  REQUIRE(fi_cq_read(queue.get(), &entry, 1) == -FI_EAGAIN);

  pollfd watched{-1, POLLIN, 0};
  fid* waited = &queue->fid;
  REQUIRE(fi_control(waited, FI_GETWAIT, &watched.fd) == 0);
  REQUIRE(fi_trywait(net.get(), &waited, 1) == FI_SUCCESS);
  CHECK((::poll(&watched, 1, 0) == 1) == faulty);
}

}  // namespace stale_wakeup_cases

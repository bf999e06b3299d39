// What will hurt a job on this host, each with its cure.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include <warpweft/fabric/environment.hpp>

#include "hardware.hpp"

namespace info {

struct hazard {
  std::string problem;
  std::string cure;
};

struct software {
  int libfabric = 0;  // 203 for 2.3
  rlim_t locked_memory = RLIM_INFINITY;
  bool rdma = false;           // libfabric offers a provider for a NIC
  bool device_memory = false;  // and one of those has FI_HMEM
  bool tried_device_memory = true;
  bool slingshot = false;
  int rocm = 0;                          // 702 for 7.2; 0 if unknown
  std::vector<std::string> unoffered{};  // the RDMA NICs that are up, and that a job's provider does not offer
  std::vector<hazard> met{};             // while opening the NICs that a job would take
};

/// Empty if it is unset.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// As in `software`, for the ROCm that is installed in `folder`.
inline int rocm_version(const std::string& folder) {
  const std::string version = fabric::first_line(folder + "/.info/version");
  char* rest = nullptr;
  const long major = std::strtol(version.c_str(), &rest, 10);
  return *rest == '.' ? static_cast<int>((100 * major) + std::strtol(rest + 1, nullptr, 10)) : 0;
}

inline bool has_amd_gpu(const hardware& host) {
  return std::ranges::any_of(host.gpus, [](const gpu& one) { return one.driver == "amdgpu"; });
}

inline void add_nic_hazards(const hardware& host, const software& has, std::vector<hazard>& found) {
  bool rdma_is_up = false;
  for (const port& one : host.ports) {
    rdma_is_up = rdma_is_up || (one.rdma && one.nic.up);
    if (!one.rdma || one.nic.up) continue;
    found.push_back(
        {text("%s has no active port, so ranks near it share other NICs", one.nic.name.c_str()),
         "check its cable and switch port, bring its interface up, and on InfiniBand run a subnet manager"});
  }
  if (rdma_is_up && !has.rdma) {
    found.push_back({"an RDMA NIC is up, but libfabric offers no provider for it, so jobs fall back to TCP",
                     "give it an IP address, install its libibverbs driver and a libfabric built for it, and in a "
                     "container pass /dev/infiniband through"});
  }
  for (const std::string& name : has.unoffered) {
    found.push_back(
        {text("%s is up, but the job's provider does not offer it, so ranks near it share other NICs", name.c_str()),
         "give every RDMA NIC that the job should use a routable address of one family, IPv4 or IPv6"});
  }
  if ((rdma_is_up || has.rdma) && has.locked_memory != RLIM_INFINITY) {
    found.push_back(
        {text("locked memory is limited to %lu bytes, and an RDMA NIC pins every window", has.locked_memory),
         "`ulimit -l unlimited`; in a container, `--ulimit memlock=-1`"});
  }
}

inline void add_device_memory_hazards(const hardware& host, const software& has, std::vector<hazard>& found) {
  if (host.gpus.empty()) return;
  if (!has.device_memory) {
    found.push_back({"no provider has FI_HMEM, so windows that cross the network go to pinned host memory",
                     "use an RDMA NIC, a libfabric built for this GPU, and dma-buf (libfabric 1.20) or a peer-memory "
                     "kernel module"});
  } else if (!has.tried_device_memory) {
    found.push_back(
        {"no device memory was registered, and a provider may advertise FI_HMEM without support for the GPU",
         "run a warpweft-info that was built for this GPU, with WARPWEFT_BACKEND set to cuda or hip"});
  }
  if (std::ranges::any_of(host.ports,
                          [](const port& one) { return one.rdma && fabric::copies_small_reads(one.nic.name); })) {
    found.push_back({text("%s is not 0, so a small read into device memory would crash on ConnectX, and windows that "
                          "cross the network go to pinned host memory",
                          fabric::scatter_variable),
                     text("unset %s", fabric::scatter_variable)});
  }
  const std::string inline_writes = variable(fabric::inline_writes_variable);
  if (has.slingshot && has_amd_gpu(host) && (has.libfabric < 203 || (!inline_writes.empty() && inline_writes != "1"))) {
    found.push_back({"on Slingshot the proxy may call ROCm to copy a small write, and so wait for a waiting kernel",
                     text("use libfabric 2.3 or later, and set %s=1", fabric::inline_writes_variable)});
  }
  for (const char* name : {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"}) {
    if (!has_amd_gpu(host) || variable(name).find("expandable_segments:True") == std::string::npos) continue;
    found.push_back({text("%s asks for expandable segments, which other ranks of this host cannot map on AMD", name),
                     "allocate the tensors that you attach without them, or use windows from `allocate`"});
  }
}

inline void add_thor2_hazards(const hardware& host, const software& has, std::vector<hazard>& found) {
  const auto thor2 = std::ranges::find(host.ports, true, &port::thor2);
  if (thor2 == host.ports.end()) return;
  if (!has.device_memory && has.libfabric < 203) {
    found.push_back({"libfabric before 2.3 offers no device memory on Broadcom Thor2", "use libfabric 2.3 or later"});
  }
  if (!has.device_memory && has.libfabric <= 206 && !thor2->nic.name.starts_with("bnxt_re")) {
    found.push_back({text("libfabric up to 2.6 offers no device memory on a Thor2 that was renamed, as %s was",
                          thor2->nic.name.c_str()),
                     text("`rdma dev set %s name bnxt_re0`, and likewise for the others", thor2->nic.name.c_str())});
  }
  if (!host.gpus.empty()) {
    found.push_back({"on Thor2, RDMA atomics into GPU memory are reported to hang",
                     "nothing for warpweft, which posts none; turn them off in other libraries of the job"});
  }
}

inline void add_rocm_hazards(const hardware& host, const software& has, std::vector<hazard>& found) {
  if (!has_amd_gpu(host)) return;
  if (has.rocm == 0) {
    found.push_back({"ROCm's version is unknown, so its hazards were not checked", "set ROCM_PATH to its folder"});
  }
  if (has.rocm >= 1001 && variable("DEBUG_HIP_IGNORE_STREAM_PRIORITY") != "0") {
    found.push_back(
        {"this ROCm may ignore stream priorities, so the library's copies can queue behind a waiting kernel",
         "set DEBUG_HIP_IGNORE_STREAM_PRIORITY=0, or GPU_MAX_HW_QUEUES to more than the process's streams"});
  }
  if (has.rocm == 702 && variable("HSA_ENABLE_IPC_MODE_LEGACY") != "1") {
    found.push_back({"ROCm 7.2 never frees device memory that was offered to another rank of this host",
                     "set HSA_ENABLE_IPC_MODE_LEGACY=1, or use another ROCm"});
  }
}

inline std::vector<hazard> hazards_of(const hardware& host, const software& has) {
  std::vector<hazard> found = has.met;
  for (const auto add : {add_nic_hazards, add_device_memory_hazards, add_thor2_hazards, add_rocm_hazards})
    add(host, has, found);
  return found;
}

}  // namespace info

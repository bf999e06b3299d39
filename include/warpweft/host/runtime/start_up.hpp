// What a starting world derives from its job and its settings, for the layers below it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/control/job.hpp>
#include <warpweft/fabric/request.hpp>
#include <warpweft/host/runtime/host_collective.hpp>
#include <warpweft/host/settings/settings.hpp>
#include <warpweft/platform/runtime.hpp>
#include <warpweft/proxy/job_control.hpp>
#include <warpweft/proxy/strategy.hpp>
#include <warpweft/proxy/wire.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

[[gnu::cold]] inline job_layout layout_of(const job& control) {
  job_layout layout{control.rank(), control.size(), control.local_rank(), control.local_size(), {}};
  for (int peer = 0; peer < control.size(); ++peer) layout.hosts.push_back(control.host_of(peer));
  return layout;
}

/// Presents a `job` to the proxy.
class proxy_job_control final : public proxy::job_control {
 public:
  explicit proxy_job_control(job& control)
      : job_control(control.rank(), control.size(), control.local_size(), control.token()), job_(control) {}

  void fail(status code, const std::string& message) override { job_.fail(code, message); }
  void suspect(int peer, const std::string& message) override { job_.suspect(peer, message); }
  [[nodiscard]] bool has_left(int peer) const override { return job_.has_left(peer); }
  void report_rails(std::uint32_t round, std::string_view report) override { job_.report_rails(round, report); }
  [[nodiscard]] std::uint32_t rail_round_number() const override { return job_.rail_round_number(); }
  [[nodiscard]] rail_round latest_rail_round() const override { return job_.latest_rail_round(); }
  void on_failure(std::function<void(status)> callback) override { job_.on_failure(std::move(callback)); }
  void watch_waits(mailbox* shared) override { job_.watch_waits(shared); }
  void check_waits() override { job_.check_waits(); }

 private:
  job& job_;
};

/// (all) Throws `mismatch` unless every rank has the same value of each setting that must agree.
[[gnu::cold]] inline void check_settings_agree(const host_collective& all, const settings& config) {
  struct shared_settings {
    std::uint64_t wire_version;
    std::uint64_t channels;
    std::uint64_t team_scratch;
    std::uint64_t algorithm;
  };
  const std::vector<shared_settings> ranks =
      all.gather(shared_settings{wire::version, static_cast<std::uint64_t>(config.channels), config.team_scratch,
                                 static_cast<std::uint64_t>(config.algorithm)});
  const auto number = [](std::uint64_t value) { return std::to_string(value); };
  const auto algorithm_name = [](std::uint64_t value) { return std::string(to_string(static_cast<algorithm>(value))); };
  const auto compare = [&](std::uint64_t shared_settings::* field, const char* name,
                           std::string (*spell)(std::uint64_t)) {
    for (std::size_t rank = 1; rank < ranks.size(); ++rank) {
      if (ranks[rank].*field == ranks[0].*field) continue;
      throw_error(status::mismatch, "world: %s is %s on rank 0 and %s on rank %zu", name,
                  spell(ranks[0].*field).c_str(), spell(ranks[rank].*field).c_str(), rank);
    }
  };
  compare(&shared_settings::wire_version, "the version of warpweft's wire format", number);
  compare(&shared_settings::channels, "options.channels (WARPWEFT_CHANNELS)", number);
  compare(&shared_settings::team_scratch, "options.team_scratch (WARPWEFT_TEAM_SCRATCH)", number);
  compare(&shared_settings::algorithm, "options.algorithm (WARPWEFT_ALGORITHM)", algorithm_name);
}

/// The parts of a request that need no job.
[[gnu::cold]] inline fabric::request fabric_request(const settings& config, const platform::device& device) {
  fabric::request wanted;
  wanted.provider = config.provider;
  wanted.interfaces = config.interfaces;
  wanted.gpu_pci_address = device.pci_address();
  wanted.gpu = device.interface();
  const std::size_t channels = static_cast<std::size_t>(config.channels) + 1;  // with the host's
  wanted.writes_per_peer = channels * proxy::counted_writes_per_link;
  wanted.traffic_class = config.traffic_class;
  for (int shift = 16; config.fabric_job_id && shift >= 0; shift -= 8) {
    wanted.auth_key.push_back(static_cast<std::uint8_t>(*config.fabric_job_id >> shift));
  }
  wanted.mostly_direct = config.direct;
  return wanted;
}

[[gnu::cold]] inline fabric::request fabric_request(const job& control, const settings& config,
                                                    const platform::device& device, const logger& log) {
  fabric::request wanted = fabric_request(config, device);
  wanted.rank = control.rank();
  wanted.size = control.size();
  wanted.local_rank = control.local_rank();
  wanted.one_host = control.one_host();
  wanted.control_address = control.address();
  wanted.log = log;
  return wanted;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

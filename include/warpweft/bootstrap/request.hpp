// The plain values that go into a job and come out of it.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <warpweft/core/log.hpp>
#include <warpweft/core/status.hpp>
#include <warpweft/core/system.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

struct job_request {
  std::optional<int> rank{};
  std::optional<int> size{};
  std::string root{};
  std::string secret{};
  std::vector<std::string> interfaces{};
  duration timeout = std::chrono::minutes(10);
  duration peer_timeout = std::chrono::seconds(10);
  logger log{};
};

struct job_failure {
  status code = status::ok;
  int origin = -1;        // the rank that failed, or that was lost
  std::string message{};  // the whole text of the error
};

/// Groups that share a rank have different ids. The default is everyone.
struct rank_group {
  std::uint64_t id = 0;
  std::vector<int> members{};  // ranks of the job, in the group's order
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

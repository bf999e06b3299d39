// The plain values that go into a job and come out of it.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <warpweft/core/status.hpp>
#include <warpweft/util/log.hpp>
#include <warpweft/util/system.hpp>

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
  std::string name{};  // only ranks that give the same one join each other
  std::string site{};  // where the program makes the world, such as "app.cpp:12"; it may be empty, or differ by rank
};

struct job_failure {
  status code = status::ok;
  int origin = -1;        // the rank that failed, or that was lost
  std::string message{};  // the whole text of the error
};

/// What a process's kernels are doing, as far as its host side can tell.
enum class kernel_work : std::uint8_t {
  unknown,
  none,     // none is queued or running, and all their operations are complete
  awaited,  // a host thread is blocked until every one that is queued or running has ended
};

/// The ranks of one all-gather. Groups that share a rank must have different ids. The default is the whole job.
struct rank_group {
  std::uint64_t id = 0;
  std::vector<int> members{};  // ranks of the job, in the group's order
  bool is_keyed = false;       // it comes from a user's key, and a server may count those up for ever
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

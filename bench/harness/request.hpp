// The command line, which warpweft-bench and its peers share.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "harness/workload.hpp"

namespace bench {

struct request {
  std::vector<work> kinds{work::put_signal, work::signal_add, work::put_value, work::put_async, work::issue};
  std::vector<std::size_t> sizes{8, 4 << 10, 64 << 10, 1 << 20};
  std::vector<std::string> only;  // contenders; empty means all
  bool direct = true;
  bool network = true;
  int ranks = 2;
  int blocks = 0;  // 0: as many as suit the device
  int rounds = 9;
  double sample_seconds = 0.02;
  std::optional<std::size_t> repeats;
  bool json = false;

  /// Each kind at each of its sizes.
  [[nodiscard]] std::vector<workload> workloads(int rank, int size) const;
};

/// Exits after --help or --version, and with status 2 after a mistake.
request read_request(int argc, char** argv);

}  // namespace bench

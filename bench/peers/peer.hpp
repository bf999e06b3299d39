// What the programs that measure other libraries share. They take warpweft-bench's options and print its rows.
#pragma once

#include <memory>

#include "harness/measure.hpp"
#include "harness/report.hpp"
#include "harness/request.hpp"

namespace bench {

/// Measures each workload for which `make` returns a contender. `--route` only labels the rows: the library's own
/// settings must choose that route.
template <class Make>
void run_peer(const request& asked, int rank, int ranks, const largest_of_all& largest, Make make) {
  report out(asked.json, rank);
  out.begin(asked.direct ? "direct" : "network", "", "CPU", ranks);
  for (const workload& load : asked.workloads(rank, ranks)) {
    contenders field;
    field.push_back(make(load));
    if (field.back()) out.add(load, measure(asked, load, field, largest));
  }
}

}  // namespace bench

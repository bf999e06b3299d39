// The collectives with MPI.
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <numeric>
#include <vector>

#include "peers/mpi_experts.hpp"
#include "peers/peer.hpp"

namespace bench {
namespace {

class mpi final : public host_contender {
 public:
  explicit mpi(const workload& load) : host_contender(load), sent_(static_cast<std::size_t>(load.ranks)) {
    for (int to = 0; to < load.ranks; ++to) {
      sent_[static_cast<std::size_t>(to)] = static_cast<int>(load.count(load.rank, to));
    }
  }

  [[nodiscard]] std::string name() const override { return "MPI"; }

  double run(std::uint64_t repeats, std::span<double> laps) override {
    const int count = static_cast<int>(load_.count());
    if (load_.kind == work::broadcast && load_.rank == 0) std::copy_n(input<float>(), count, output<float>());
    return time_steps(repeats, laps, [&](std::uint64_t) { step(count); });
  }

 private:
  void step(int count) {
    MPI_Comm all = MPI_COMM_WORLD;
    switch (load_.kind) {
      case work::all_reduce: MPI_Allreduce(input(), output(), count, MPI_FLOAT, MPI_SUM, all); break;
      case work::all_to_all: MPI_Alltoall(input(), count, MPI_FLOAT, output(), count, MPI_FLOAT, all); break;
      case work::all_to_all_v: exchange_uneven(all); break;
      case work::all_gather: MPI_Allgather(input(), count, MPI_FLOAT, output(), count, MPI_FLOAT, all); break;
      case work::reduce_scatter: MPI_Reduce_scatter_block(input(), output(), count, MPI_FLOAT, MPI_SUM, all); break;
      case work::broadcast: MPI_Bcast(output(), count, MPI_FLOAT, 0, all); break;
      default: MPI_Barrier(all);
    }
  }

  /// Receivers do not know their counts, so those travel first.
  void exchange_uneven(MPI_Comm all) {
    MPI_Alltoall(sent_.data(), 1, MPI_INT, received_.data(), 1, MPI_INT, all);
    std::exclusive_scan(sent_.begin(), sent_.end(), sent_from_.begin(), 0);
    std::exclusive_scan(received_.begin(), received_.end(), received_at_.begin(), 0);
    MPI_Alltoallv(input(), sent_.data(), sent_from_.data(), MPI_FLOAT, output(), received_.data(), received_at_.data(),
                  MPI_FLOAT, all);
  }

  std::vector<int> sent_;
  std::vector<int> received_ = sent_;
  std::vector<int> sent_from_ = sent_;
  std::vector<int> received_at_ = sent_;
};

std::unique_ptr<contender> contender_for(const workload& load) {
  if (load.kind == work::moe) return std::make_unique<mpi_experts>(load);
  return is_collective(load.kind) ? std::make_unique<mpi>(load) : nullptr;
}

double largest(double value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return value;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const bench::request asked = bench::read_request(argc, argv);
  int rank = 0;
  int ranks = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  bench::run_peer(asked, rank, ranks, bench::largest, bench::contender_for);
  return MPI_Finalize();
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}

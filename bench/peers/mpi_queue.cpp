// queue-bench's messages with MPI_Isend, MPI_Iprobe and MPI_Irecv.
#include <mpi.h>

#include <array>
#include <cstdio>
#include <exception>

#include "peers/peer.hpp"
#include "queue/messages.hpp"

namespace bench {
namespace {

class mpi_messages final : public host_contender {
 public:
  explicit mpi_messages(const workload& load) : host_contender(load) { requests_.fill(MPI_REQUEST_NULL); }

  [[nodiscard]] std::string name() const override { return "MPI"; }
  double run(std::uint64_t repeats, std::span<double> laps) override {
    return time_messages(*this, load_, repeats, laps);
  }

  void send(std::size_t which, std::size_t bytes) {
    MPI_Isend(input(), static_cast<int>(bytes), MPI_BYTE, load_.partner(), 0, MPI_COMM_WORLD, &requests_.at(which));
  }

  void probe_and_receive(std::size_t which) {
    MPI_Status found{};
    for (int has_come = 0; has_come == 0;) MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &has_come, &found);
    int bytes = 0;
    MPI_Get_count(&found, MPI_BYTE, &bytes);
    MPI_Irecv(output(), bytes, MPI_BYTE, found.MPI_SOURCE, found.MPI_TAG, MPI_COMM_WORLD, &requests_.at(which));
  }

  void wait(std::size_t which) { MPI_Wait(&requests_.at(which), MPI_STATUS_IGNORE); }

 private:
  std::array<MPI_Request, request_window> requests_{};
};

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const bench::request asked = bench::read_request(argc, argv);
  int rank = 0;
  int ranks = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const auto largest = [](double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
  };
  bench::run_peer(asked, rank, ranks, largest,
                  [](const bench::workload& load) { return std::make_unique<bench::mpi_messages>(load); });
  return MPI_Finalize();
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}

// A mixture of experts with MPI: sort the choices by expert, trade the counts, pack a row for each choice, send the
// rows there and the results back, and sum. The received rows stay in the order of their sources, so a real layer would
// also have to group them by expert, and undo that.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <warpweft/moe/tile_sum.hpp>

#include "harness/measure.hpp"
#include "moe/shape.hpp"

namespace bench {

class mpi_experts final : public host_contender {
 public:
  explicit mpi_experts(const workload& load) : host_contender(load) {
    MPI_Type_contiguous(sizeof(record), MPI_BYTE, &record_type_);
    MPI_Type_contiguous(sizeof(result), MPI_BYTE, &result_type_);
    MPI_Type_commit(&record_type_);
    MPI_Type_commit(&result_type_);
  }
  mpi_experts(const mpi_experts&) = delete;
  mpi_experts& operator=(const mpi_experts&) = delete;

  ~mpi_experts() override {
    MPI_Type_free(&record_type_);
    MPI_Type_free(&result_type_);
  }

  [[nodiscard]] std::string name() const override { return "MPI"; }

  double run(std::uint64_t repeats, std::span<double> laps) override {
    return time_steps(repeats, laps, [&](std::uint64_t) {
      dispatch();
      combine();
    });
  }

  void unload(std::span<std::byte> output) override {
    std::size_t row = 0;
    for (std::size_t run = 0; run < received_.by_expert.size(); ++run) {
      const auto expert = static_cast<int>((static_cast<std::size_t>(load_.rank) * local_) + (run % local_));
      for (int left = received_.by_expert[run]; left != 0; --left, ++row) {
        moe::answer_row(results_[row].data(), inbox_[row].token.data(), inbox_[row].scales.data(), expert);
      }
    }
    combine();
    host_contender::unload(output);
  }

 private:
  struct record {
    std::array<std::uint8_t, moe::hidden> token;
    std::array<std::uint8_t, moe::scale_bytes> scales;
  };
  using result = std::array<std::uint16_t, moe::hidden>;

  /// Rows in one direction.
  struct counts {
    std::vector<int> by_expert;  // for each rank, of the receiver's experts
    std::vector<int> by_rank;
    std::vector<int> starts = by_rank;

    void add_up() {
      const auto local = std::ssize(by_expert) / std::ssize(by_rank);
      auto first = by_expert.begin();
      for (int& rows : by_rank) {
        rows = std::reduce(first, first + local);
        first += local;
      }
      std::exclusive_scan(by_rank.begin(), by_rank.end(), starts.begin(), 0);
    }
  };

  void dispatch() {
    std::ranges::fill(sent_.by_expert, 0);
    for (const int expert : mine_.experts) ++sent_.by_expert[static_cast<std::size_t>(expert)];
    const auto each = static_cast<int>(local_);
    MPI_Alltoall(sent_.by_expert.data(), each, MPI_INT, received_.by_expert.data(), each, MPI_INT, MPI_COMM_WORLD);
    sent_.add_up();
    received_.add_up();

    std::exclusive_scan(sent_.by_expert.begin(), sent_.by_expert.end(), next_row_.begin(), std::size_t{0});
    const std::uint8_t* scales = input<std::uint8_t>() + (load_.tokens() * moe::hidden);
    for (std::size_t choice = 0; choice < rows_.size(); ++choice) {
      rows_[choice] = next_row_[static_cast<std::size_t>(mine_.experts[choice])]++;
      record& place = outbox_[rows_[choice]];
      std::copy_n(input<std::uint8_t>() + (choice / moe::top_k * moe::hidden), moe::hidden, place.token.data());
      std::copy_n(scales + (choice / moe::top_k * moe::scale_bytes), moe::scale_bytes, place.scales.data());
    }
    MPI_Alltoallv(outbox_.data(), sent_.by_rank.data(), sent_.starts.data(), record_type_, inbox_.data(),
                  received_.by_rank.data(), received_.starts.data(), record_type_, MPI_COMM_WORLD);
  }

  /// It sums with warpweft's own loop.
  void combine() {
    MPI_Alltoallv(results_.data(), received_.by_rank.data(), received_.starts.data(), result_type_, returned_.data(),
                  sent_.by_rank.data(), sent_.starts.data(), result_type_, MPI_COMM_WORLD);
    using namespace warpweft::detail::mixture;
    const bool streams = load_.tokens() * sizeof(result) > warpweft::detail::platform::most_cached_bytes;
    for (std::size_t token = 0; token < load_.tokens(); ++token) {
      std::array<term, moe::top_k> terms{};
      for (std::size_t k = 0; k < moe::top_k; ++k) {
        const std::size_t choice = (token * moe::top_k) + k;
        terms.at(k) = {std::as_bytes(std::span(returned_[rows_[choice]])).data(), mine_.weights[choice],
                       term::form::row};
      }
      const tile_sum<warpweft::bfloat16> sum(terms.data(), moe::top_k, output<std::byte>() + (token * sizeof(result)),
                                             false, streams);
      if (sum(0, moe::hidden) != moe::hidden) throw std::runtime_error("moe needs a processor with AVX2");
    }
    warpweft::detail::platform::end_streaming();
  }

  std::size_t ranks_ = static_cast<std::size_t>(load_.ranks);
  std::size_t local_ = static_cast<std::size_t>(moe::local_experts(load_.ranks));
  moe::routing mine_{load_.rank, load_.tokens()};
  counts sent_{std::vector<int>(ranks_ * local_), std::vector<int>(ranks_)};
  counts received_ = sent_;
  std::vector<std::size_t> next_row_ = std::vector<std::size_t>(ranks_ * local_);
  std::vector<std::size_t> rows_ = std::vector<std::size_t>(mine_.experts.size());  // by choice
  std::vector<record> outbox_ = std::vector<record>(rows_.size());
  std::vector<record> inbox_ = std::vector<record>(moe::most_rows(load_.ranks, load_.tokens()));
  std::vector<result> results_ = std::vector<result>(inbox_.size());
  std::vector<result> returned_ = std::vector<result>(rows_.size());
  MPI_Datatype record_type_ = MPI_DATATYPE_NULL;
  MPI_Datatype result_type_ = MPI_DATATYPE_NULL;
};

}  // namespace bench

// A mixture of experts with NCCL: pack a row for each choice, one group of sends and receives there and one back, and
// sum. The host has the sorted choices and all counts beforehand, and the received rows stay in the order of their
// sources. A real layer would have to pay for all three.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "moe/shape.hpp"
#include "runtime.cuh"
#include "trial.hpp"

namespace compare {

namespace moe = bench::moe;

inline constexpr unsigned row_threads = 448;  // one for each 16 bytes of a token
static_assert(row_threads * sizeof(uint4) == moe::hidden);

/// A block for each token. `rows` has the place of each choice.
static __global__ void pack_rows(const uint4* input, const int* rows, uint4* outbox) {
  constexpr unsigned scale_chunks = moe::scale_bytes / sizeof(uint4);
  const uint4 part = input[blockIdx.x * row_threads + threadIdx.x];
  const bool has_scales = threadIdx.x < scale_chunks;
  const uint4 scales = has_scales ? input[gridDim.x * row_threads + blockIdx.x * scale_chunks + threadIdx.x] : uint4{};
  for (unsigned k = 0; k < moe::top_k; ++k) {
    uint4* record = outbox + static_cast<std::size_t>(rows[blockIdx.x * moe::top_k + k]) * (row_threads + scale_chunks);
    record[threadIdx.x] = part;
    if (has_scales) record[row_threads + threadIdx.x] = scales;
  }
}

/// A block for each row.
static __global__ void answer_records(const std::uint8_t* inbox, const int* experts, std::uint16_t* results) {
  const std::uint8_t* record = inbox + blockIdx.x * moe::record_bytes;
  moe::answer_row(results + blockIdx.x * moe::hidden, record, record + moe::hidden, experts[blockIdx.x], threadIdx.x,
                  blockDim.x);
}

/// Two blocks for each token. The sums are exact, so they need no rounding.
static __global__ void sum_rows(const uint4* __restrict__ returned, const int* __restrict__ rows,
                                const float* __restrict__ weights, uint4* __restrict__ output) {
  const unsigned at = blockIdx.x % 2 * row_threads + threadIdx.x;
  float total[8] = {};
#pragma unroll
  for (unsigned k = 0; k < moe::top_k; ++k) {
    const unsigned choice = blockIdx.x / 2 * moe::top_k + k;
    const uint4 part = returned[static_cast<std::size_t>(rows[choice]) * 2 * row_threads + at];
    const unsigned pairs[] = {part.x, part.y, part.z, part.w};
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      total[2 * i] += weights[choice] * __uint_as_float(pairs[i] << 16U);
      total[2 * i + 1] += weights[choice] * __uint_as_float(pairs[i] & 0xffff0000U);
    }
  }
  const auto pair = [&](unsigned i) {
    return moe::exact_half(total[2 * i]) | unsigned{moe::exact_half(total[2 * i + 1])} << 16U;
  };
  output[blockIdx.x * row_threads + threadIdx.x] = {pair(0), pair(1), pair(2), pair(3)};
}

/// One rank's buffers and kernels. The caller moves the rows.
class packed_rows {
 public:
  /// One direction: rows of `row_bytes`, packed in rank order.
  struct exchange {
    const std::byte* from;
    const std::vector<std::size_t>& sent;
    std::byte* to;
    const std::vector<std::size_t>& received;
    std::size_t row_bytes;
  };

  explicit packed_rows(const trial& next) : tokens_(static_cast<unsigned>(moe::tokens_in(next.bytes))) {
    const moe::routing mine(next.rank, tokens_);
    std::vector<int> sorted(mine.experts.size());
    std::iota(sorted.begin(), sorted.end(), 0);
    std::ranges::stable_sort(sorted, {}, [&](int choice) { return mine.experts[choice]; });
    std::vector<int> rows(sorted.size());
    for (std::size_t row = 0; row < sorted.size(); ++row) rows[sorted[row]] = static_cast<int>(row);

    const int local = moe::local_experts(next.ranks);
    std::vector<int> experts;  // of the received rows
    sent_.resize(next.ranks);
    for (const int expert : mine.experts) ++sent_[expert / local];
    for (int peer = 0; peer < next.ranks; ++peer) {
      std::vector<int> theirs = moe::routing(peer, tokens_).experts;
      std::erase_if(theirs, [&](int expert) { return expert / local != next.rank; });
      std::ranges::sort(theirs);
      experts.insert(experts.end(), theirs.begin(), theirs.end());
      received_.push_back(theirs.size());
    }
    arrivals_ = static_cast<unsigned>(experts.size());
    rows_ = upload(rows);
    weights_ = upload(mine.weights);
    experts_ = upload(experts);
    outbox_ = allocate(rows.size() * moe::record_bytes);
    returned_ = allocate(rows.size() * result_bytes);
    inbox_ = allocate((arrivals_ + 1) * moe::record_bytes);
    results_ = allocate((arrivals_ + 1) * result_bytes);
  }

  [[nodiscard]] exchange there() const {
    return {as<std::byte>(outbox_), sent_, as<std::byte>(inbox_), received_, moe::record_bytes};
  }
  [[nodiscard]] exchange back() const {
    return {as<std::byte>(results_), received_, as<std::byte>(returned_), sent_, result_bytes};
  }

  void pack(cudaStream_t stream, const void* input) const {
    pack_rows<<<tokens_, row_threads, 0, stream>>>(static_cast<const uint4*>(input), as<int>(rows_),
                                                   as<uint4>(outbox_));
  }

  void answer(cudaStream_t stream) const {
    if (arrivals_ == 0) return;
    answer_records<<<arrivals_, moe::scale_bytes, 0, stream>>>(as<std::uint8_t>(inbox_), as<int>(experts_),
                                                               as<std::uint16_t>(results_));
  }

  void sum(cudaStream_t stream, void* output) const {
    sum_rows<<<2 * tokens_, row_threads, 0, stream>>>(as<uint4>(returned_), as<int>(rows_), as<float>(weights_),
                                                      static_cast<uint4*>(output));
  }

 private:
  static constexpr std::size_t result_bytes = moe::hidden * sizeof(std::uint16_t);

  template <class T>
  static T* as(const owner<void*>& memory) {
    return static_cast<T*>(memory.get());
  }

  template <class T>
  static owner<void*> upload(const std::vector<T>& values) {
    owner<void*> memory = allocate((values.size() + 1) * sizeof(T));
    GPU_CHECK(Memcpy(memory.get(), values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    return memory;
  }

  unsigned tokens_;
  unsigned arrivals_ = 0;
  std::vector<std::size_t> sent_;  // rows, by rank
  std::vector<std::size_t> received_;
  owner<void*> rows_, weights_, experts_, outbox_, inbox_, results_, returned_;
};

}  // namespace compare

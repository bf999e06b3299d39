// What the harness needs from a library that it measures. Each program links one implementation of this file.
#pragma once

#include <algorithm>
#include <barrier>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "trial.hpp"

namespace compare {

/// The ranks are threads of this process. Every rank makes each of these calls.
class rendezvous {
 public:
  explicit rendezvous(int ranks) : everyone_(ranks), offered_(static_cast<std::size_t>(ranks)) {}

  void barrier() { everyone_.arrive_and_wait(); }

  void all_gather(int rank, std::span<const std::byte> mine, std::span<std::byte> all) {
    offered_[static_cast<std::size_t>(rank)] = mine;
    barrier();
    auto next = all.begin();
    for (const auto part : offered_) next = std::copy(part.begin(), part.end(), next);
    barrier();
  }

  template <class T>
  std::vector<T> all_gather(int rank, const T& mine) {
    std::vector<T> all(offered_.size());
    all_gather(rank, std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)));
    return all;
  }

 private:
  std::barrier<> everyone_;
  std::vector<std::span<const std::byte>> offered_;
};

/// The same on every rank.
struct job {
  std::string library;
  int ranks = 0;
  int gpus = 0;
  int blocks = 0;        // the most that a rank's kernel may use
  std::size_t room = 0;  // bytes in the input, and in the output

  [[nodiscard]] int gpu_of(int rank) const { return rank % gpus; }
};

struct rank_buffers {
  void* stream;  // the back end's own handle
  void* in;
  void* out;
};

/// One rank's use of a library.
class library {
 public:
  library() = default;
  library(const library&) = delete;
  library& operator=(const library&) = delete;
  virtual ~library() = default;

  [[nodiscard]] virtual rank_buffers buffers() const = 0;
  [[nodiscard]] virtual bool offers(const trial& next) const = 0;

  /// By all ranks, while no kernel runs: whatever the first call of this kind and size must do only once.
  virtual void prepare(const trial& /*next*/) {}

  /// One collective call, one dispatch and combine, or one kernel of puts.
  virtual void enqueue(const trial& next) = 0;

  /// By all ranks, after a sample of `work::moe`: enqueues the experts and one more combine, which are not timed.
  virtual void answer_and_combine() {}

  /// Waits for the stream, and throws if the library has failed.
  virtual void synchronize() = 0;
};

/// Sets the library's environment variables, before any thread starts. Throws if it does not know `asked.library`.
void configure_library(const job& asked);

/// By all ranks, each with its GPU current.
std::unique_ptr<library> open_library(const job& asked, int rank, rendezvous& ranks);

}  // namespace compare

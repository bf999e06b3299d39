// Times several ways of doing one workload, in turns, so that a busy moment on the machine hits them all alike.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/request.hpp"
#include "harness/workload.hpp"

namespace bench {

/// One library's way of doing a workload. It has an input and an output buffer of its own.
class contender {
 public:
  contender() = default;
  contender(const contender&) = delete;
  contender& operator=(const contender&) = delete;
  virtual ~contender() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  /// Sets the input, and the output's first contents.
  virtual void load(std::span<const std::byte> input, std::span<const std::byte> output) = 0;
  /// (all) Returns the seconds that it took. Work that waits also notes each repeat's seconds in `laps`, if given.
  virtual double run(std::uint64_t repeats, std::span<double> laps) = 0;
  /// (all) Gives the output.
  virtual void unload(std::span<std::byte> output) = 0;
};

using contenders = std::vector<std::unique_ptr<contender>>;

/// (all) The largest of the ranks' values. It serves as a barrier too.
using largest_of_all = std::function<double(double)>;

/// Seconds for one operation, on the slowest rank.
struct timing {
  std::string by;
  double median = 0;
  double fastest = 0;
  double slowest = 0;
  std::optional<double> p99;  // of single operations; the others are of samples
};

/// (all) Throws if any sample leaves wrong data.
std::vector<timing> measure(const request& asked, const workload& load, const contenders& field,
                            const largest_of_all& largest);

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// `contender::run` for a library that the host calls.
template <class Step>
double time_steps(std::uint64_t repeats, std::span<double> laps, Step step) {
  const double start = now();
  double last = start;
  for (std::uint64_t i = 0; i < repeats; ++i) {
    step(i);
    if (laps.empty()) continue;
    const double time = now();
    laps[i] = time - last;
    last = time;
  }
  return now() - start;
}

/// A contender whose buffers are host memory.
class host_contender : public contender {
 public:
  void load(std::span<const std::byte> input, std::span<const std::byte> output) final;
  void unload(std::span<std::byte> output) override;

 protected:
  /// Page-aligned buffers, with the input first and one word to spare after the output.
  explicit host_contender(const workload& load, void* (*allocate)(std::size_t) = nullptr,
                          void (*free)(void*) = nullptr);

  template <class T = word>
  [[nodiscard]] T* input() const {
    return static_cast<T*>(memory_.get());
  }
  template <class T = word>
  [[nodiscard]] T* output() const {
    return reinterpret_cast<T*>(input<std::byte>() + output_offset_);
  }
  [[nodiscard]] word* spare() const { return reinterpret_cast<word*>(input<std::byte>() + bytes_) - 1; }
  [[nodiscard]] std::size_t total_bytes() const { return bytes_; }

  workload load_;

 private:
  std::size_t output_offset_;
  std::size_t bytes_;
  std::unique_ptr<void, void (*)(void*)> memory_;
};

}  // namespace bench

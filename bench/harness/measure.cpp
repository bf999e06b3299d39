#include "harness/measure.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

namespace bench {
namespace {

constexpr std::size_t page = 4096;

std::size_t whole_pages(std::size_t bytes) { return (bytes + page - 1) / page * page; }

double quantile(std::vector<double> values, double share) {
  const auto at = values.begin() + static_cast<std::ptrdiff_t>(share * static_cast<double>(values.size()));
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

class sampler {
 public:
  sampler(const workload& load, const largest_of_all& largest)
      : load_(load), largest_(largest), input_(load.input_bytes()), output_(load.output_bytes()) {}

  /// Seconds for one operation. Only the work is timed: not making the data, nor checking it.
  double sample(contender& who, std::uint64_t repeats, std::span<double> laps = {}) {
    load_.fill(++stamp_, input_);
    std::fill(output_.begin(), output_.end(), std::byte{0});
    who.load(input_, output_);
    largest_(0);
    const double start = now();
    const double seconds = who.run(repeats, laps);
    elapsed_ = largest_(now() - start);
    who.unload(output_);
    load_.check(stamp_, repeats, output_);
    return largest_(seconds) / static_cast<double>(repeats) / traits(load_.kind).trips;
  }

  /// How many repeats fill `seconds`. Finding out warms everything up. One long run proves nothing, since it may have
  /// made the connections or been interrupted, so it takes three in a row.
  std::uint64_t repeats_for(contender& who, double seconds) {
    std::uint64_t repeats = 2;
    for (int long_runs = 0; long_runs < 3;) {
      sample(who, repeats);
      if (elapsed_ >= 0.6 * seconds) {
        ++long_runs;
      } else {
        long_runs = 0;
        repeats = static_cast<std::uint64_t>(static_cast<double>(repeats) * std::min(seconds / elapsed_, 16.0));
      }
    }
    return repeats;
  }

  /// Reading the clock after each operation slows it a little, so this takes a sample of its own.
  double p99(contender& who, std::uint64_t repeats) {
    std::vector<double> laps(std::min<std::uint64_t>(2 * repeats, 100'000));
    sample(who, laps.size(), laps);
    return largest_(load_.leads() ? quantile(laps, 0.99) : 0) / traits(load_.kind).trips;
  }

 private:
  const workload& load_;
  const largest_of_all& largest_;
  std::vector<std::byte> input_;
  std::vector<std::byte> output_;
  word stamp_ = 0;
  double elapsed_ = 0;
};

}  // namespace

std::vector<timing> measure(const request& asked, const workload& load, const contenders& field,
                            const largest_of_all& largest) {
  struct entry {
    contender* who;
    std::uint64_t repeats;
    std::vector<double> samples;
  };
  sampler judge(load, largest);
  std::vector<entry> entries;
  for (const auto& who : field) {
    if (!asked.only.empty() && std::count(asked.only.begin(), asked.only.end(), who->name()) == 0) continue;
    entries.push_back({who.get(), asked.repeats ? *asked.repeats : judge.repeats_for(*who, asked.sample_seconds), {}});
  }
  for (int round = 0; round < asked.rounds; ++round) {
    for (entry& each : entries) each.samples.push_back(judge.sample(*each.who, each.repeats));
  }

  std::vector<timing> timings;
  for (const entry& each : entries) {
    const auto [fastest, slowest] = std::minmax_element(each.samples.begin(), each.samples.end());
    timings.push_back({each.who->name(), quantile(each.samples, 0.5), *fastest, *slowest, std::nullopt});
    if (traits(load.kind).waits) timings.back().p99 = judge.p99(*each.who, each.repeats);
  }
  return timings;
}

host_contender::host_contender(const workload& load, void* (*allocate)(std::size_t), void (*free)(void*))
    : load_(load),
      output_offset_(whole_pages(load.input_bytes())),
      bytes_(output_offset_ + whole_pages(load.output_bytes()) + page),
      memory_(allocate != nullptr ? allocate(bytes_) : std::aligned_alloc(page, bytes_),
              free != nullptr ? free : std::free) {
  if (!memory_) throw std::bad_alloc();
}

void host_contender::load(std::span<const std::byte> input, std::span<const std::byte> output) {
  std::copy(input.begin(), input.end(), this->input<std::byte>());
  std::copy(output.begin(), output.end(), this->output<std::byte>());
  *spare() = 0;
}

void host_contender::unload(std::span<std::byte> output) {
  std::copy_n(this->output<std::byte>(), output.size(), output.begin());
}

}  // namespace bench

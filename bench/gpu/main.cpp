// Measures one library on a GPU. Every library is timed and checked by this same code.
#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <thread>

#include "options.hpp"
#include "probe.hpp"

namespace compare {
namespace {

constexpr std::size_t mebibyte = 1 << 20;

/// The other ranks may be waiting for this one, and a library's teardown is not what is measured.
[[noreturn]] void leave(int status) {
  (void)std::fflush(nullptr);
  std::_Exit(status);
}

[[noreturn]] void fail(const std::exception& failure) {
  (void)std::fprintf(stderr, "%s\n", failure.what());
  leave(1);
}

trial plan_trial(const options& chosen, work kind, std::size_t bytes, int rank) {
  const auto ranks = static_cast<std::size_t>(chosen.asked.ranks);
  const auto repeats = static_cast<std::size_t>(chosen.repeats);
  trial next{kind, chosen.type, rank, chosen.asked.ranks, bytes, bytes / size_of(chosen.type), 0, 0};
  if (kind == work::put_signal) {
    next.puts = repeats != 0 ? repeats : 200;
  } else if (!is_collective(kind)) {  // each put has a place of its own, so that all of them are checked
    const std::size_t most = static_cast<std::size_t>(chosen.asked.blocks) * 4096;
    next.puts = repeats != 0 ? repeats : std::clamp<std::size_t>(256 * mebibyte / bytes, 1, most);
    next.count *= next.puts;
  } else if (kind == work::moe) {
    next.bytes = bench::moe::tokens_in(bytes) * bench::moe::hidden;
    next.count = next.bytes;
  } else if (kind != work::all_reduce) {
    next.count = std::max<std::size_t>(next.count / ranks, 1) * ranks;
    next.bytes = next.count * size_of(chosen.type);
  }
  return next;
}

/// How many times a sample calls `library::enqueue`.
int calls_in_sample(const options& chosen, const trial& next) {
  if (!is_collective(next.kind)) return 1;
  if (chosen.repeats != 0) return chosen.repeats;
  return static_cast<int>(std::clamp<std::size_t>(128 * mebibyte / next.bytes, 3, chosen.graph ? 50 : 20));
}

void complete_job(options& chosen, const hardware& found) {
  job& asked = chosen.asked;
  if (asked.gpus > found.gpus) throw std::invalid_argument("--gpus: there are only " + std::to_string(found.gpus));
  if (asked.gpus == 0) asked.gpus = found.gpus;
  if (asked.ranks == 0) asked.ranks = asked.gpus > 1 ? std::min(asked.gpus, 8) : 8;
  asked.gpus = std::min(asked.gpus, asked.ranks);
  const int sharing = (asked.ranks + asked.gpus - 1) / asked.gpus;
  const auto share = static_cast<unsigned>(std::clamp(found.processors / sharing, 1, 32));
  if (asked.blocks == 0) asked.blocks = static_cast<int>(std::bit_floor(share));
  for (const work kind : chosen.kinds) {
    for (const std::size_t bytes : chosen.sizes) {
      asked.room = std::max(asked.room, plan_trial(chosen, kind, bytes, 0).count * size_of(chosen.type));
    }
  }
}

struct outcome {
  double microseconds;
  bool right;
};

class rank_runner {
 public:
  rank_runner(const options& chosen, int rank, rendezvous& ranks)
      : chosen_(chosen), ranks_(ranks), library_(open_library(chosen.asked, rank, ranks)) {}

  [[nodiscard]] bool offers(const trial& next) const { return library_->offers(next); }

  /// The median over the rounds of the slowest rank's time for one call, or for one put.
  outcome measure(trial next) {
    settle();  // every rank has destroyed its last graph
    library_->prepare(next);
    settle();
    library_->enqueue(next);
    settle();

    const int calls = calls_in_sample(chosen_, next);
    std::function<void()> sample = [&] {
      for (int i = 0; i < calls; ++i) library_->enqueue(next);
    };
    if (chosen_.graph) sample = probe_->capture(sample);
    settle();

    std::vector<double> times;
    bool right = true;
    for (int round = 0; round < chosen_.rounds; ++round) {
      next.round = ++rounds_;
      double slowest = 0;
      for (const outcome& each : ranks_.all_gather(next.rank, take_sample(next, sample))) {
        slowest = std::max(slowest, each.microseconds);
        right = right && each.right;
      }
      times.push_back(slowest);
    }
    std::sort(times.begin(), times.end());
    const std::size_t one_way = next.kind == work::put_signal ? 2 : 1;
    const auto operations = is_collective(next.kind) ? calls : static_cast<double>(next.puts * one_way);
    return {times[times.size() / 2] / operations, right};
  }

 private:
  /// Afterwards no rank has a kernel running.
  void settle() {
    library_->synchronize();
    ranks_.barrier();
  }

  outcome take_sample(const trial& next, const std::function<void()>& sample) {
    probe_->fill(next);
    settle();
    probe_->hold();
    chosen_.graph ? sample() : library_->enqueue(next);  // not timed: it brings the ranks into step
    probe_->start();
    sample();
    probe_->stop();
    ranks_.barrier();
    probe_->release();
    settle();
    if (next.kind == work::moe) library_->answer_and_combine();
    settle();
    return {probe_->microseconds(), probe_->verify(next)};
  }

  const options& chosen_;
  rendezvous& ranks_;
  std::unique_ptr<library> library_;
  std::unique_ptr<probe> probe_ = make_probe(*library_);
  std::uint32_t rounds_ = 0;
};

void print_row(const options& chosen, const hardware& found, const trial& last, outcome result) {
  const job& asked = chosen.asked;
  std::printf(R"({"card": "%s", "gpus": %d, "ranks": %d, "blocks": %d, "launch": "%s", "type": "%s", "work": "%s", )"
              R"("bytes": %zu, "library": "%s", "us": %.6g, "right": %s})"
              "\n",
              found.name.c_str(), asked.gpus, asked.ranks, asked.blocks, chosen.graph ? "graph" : "eager",
              element_names.at(static_cast<std::size_t>(last.type)), work_names.at(static_cast<std::size_t>(last.kind)),
              last.bytes, asked.library.c_str(), result.microseconds, result.right ? "true" : "false");
  (void)std::fflush(stdout);
}

void run_rank(const options& chosen, const hardware& found, int rank, rendezvous& ranks) {
  // It outlives the `try`, because its destructor could wait for the other ranks before the failure is printed.
  std::unique_ptr<rank_runner> runner;
  try {
    use_gpu(chosen.asked.gpu_of(rank));
    runner = std::make_unique<rank_runner>(chosen, rank, ranks);
    bool right = true;
    for (const work kind : chosen.kinds) {
      for (const std::size_t bytes : chosen.sizes) {
        const trial next = plan_trial(chosen, kind, bytes, rank);
        if (!runner->offers(next)) continue;
        const outcome result = runner->measure(next);
        if (rank == 0) print_row(chosen, found, next, result);
        right = right && result.right;
      }
    }
    ranks.barrier();
    if (rank == 0 && !right) throw std::runtime_error("some results were wrong");
    if (rank == 0) leave(0);
    ranks.barrier();  // until rank 0 has ended the process
  } catch (const std::exception& failure) {
    fail(failure);
  }
}

}  // namespace
}  // namespace compare

int main(int argc, char** argv) try {
  // Ranks that share a GPU wait for each other in kernels, so none may be loaded or queued behind another.
  ::setenv("CUDA_MODULE_LOADING", "EAGER", 0);
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  ::setenv("GPU_MAX_HW_QUEUES", "16", 0);

  compare::options chosen = compare::read_options(argc, argv);
  const compare::hardware found = compare::survey_hardware();
  if (chosen.count_gpus) return std::printf("%d\n", found.gpus) < 0 ? 1 : 0;
  compare::complete_job(chosen, found);
  compare::configure_library(chosen.asked);

  compare::rendezvous ranks(chosen.asked.ranks);
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<std::size_t>(chosen.asked.ranks));
  for (int rank = 0; rank < chosen.asked.ranks; ++rank) {
    threads.emplace_back([&, rank] { compare::run_rank(chosen, found, rank, ranks); });
  }
} catch (const std::exception& failure) {
  compare::fail(failure);
}

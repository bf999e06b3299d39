// The transfers with OpenSHMEM.
#include <shmem.h>

#include <algorithm>
#include <cstdio>
#include <exception>

#include "peers/peer.hpp"

namespace bench {
namespace {

class openshmem final : public host_contender {
 public:
  explicit openshmem(const workload& load)
      : host_contender(
            load, [](std::size_t bytes) { return shmem_align(4096, bytes); }, shmem_free),
        partner_(load.partner()) {}

  [[nodiscard]] std::string name() const override { return "OpenSHMEM"; }

  double run(std::uint64_t repeats, std::span<double> laps) override {
    if (load_.rests()) return 0;
    arrivals_ = 0;
    const double start = now();
    if (load_.kind == work::put_signal || load_.kind == work::signal_add) {
      time_steps(repeats, laps, [&](std::uint64_t) { ping_pong(); });
    } else {
      if (load_.leads()) lead(repeats, laps);
      shmem_quiet();
      ping_pong();
    }
    shmem_quiet();
    return now() - start;
  }

 private:
  void ping_pong() {
    if (!load_.leads()) shmem_uint64_wait_until(spare(), SHMEM_CMP_GE, ++arrivals_);
    if (load_.kind == work::put_signal) {
      shmem_putmem(output(), input(), load_.bytes, partner_);
      shmem_fence();
    }
    shmem_ulong_atomic_add(spare(), 1, partner_);
    if (load_.leads()) shmem_uint64_wait_until(spare(), SHMEM_CMP_GE, ++arrivals_);
  }

  void lead(std::uint64_t repeats, std::span<double> laps) {
    word* const in = input();
    word* const out = output();
    const std::size_t bytes = load_.bytes;
    const auto repeat = [&](auto step) { time_steps(repeats, laps, step); };
    switch (load_.kind) {
      case work::put_value:
        return repeat([&, base = *in](std::uint64_t i) {
          const std::size_t slot = i * scatter_step % scatter_slots;
          shmem_ulong_p(out + slot, base + slot, partner_);
        });
      case work::put_async: return repeat([&](std::uint64_t) { shmem_putmem_nbi(out, in, bytes, partner_); });
      case work::put: return repeat([&](std::uint64_t) { shmem_putmem(out, in, bytes, partner_); });
      case work::get: return repeat([&](std::uint64_t) { shmem_getmem(out, in, bytes, partner_); });
      case work::atomic_add: return repeat([&](std::uint64_t) { shmem_ulong_atomic_add(out, 1, partner_); });
      default: return repeat([&](std::uint64_t) { *out = shmem_ulong_atomic_fetch_add(out, 1, partner_) + 1; });
    }
  }

  int partner_;
  word arrivals_ = 0;
};

double largest(double value) {
  static double offered = 0;  // static data is symmetric
  offered = value;
  shmem_barrier_all();
  for (int rank = 0; rank < shmem_n_pes(); ++rank) value = std::max(value, shmem_double_g(&offered, rank));
  shmem_barrier_all();
  return value;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const bench::request asked = bench::read_request(argc, argv);
  shmem_init();
  bench::run_peer(asked, shmem_my_pe(), shmem_n_pes(), bench::largest, [](const bench::workload& load) {
    return load.kind < bench::work::issue ? std::make_unique<bench::openshmem>(load) : nullptr;
  });
  shmem_finalize();
  return 0;
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}

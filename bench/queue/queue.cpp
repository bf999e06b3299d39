// queue-bench: a message queue beside a stream of puts, and the time that a cancel takes. It has warpweft-bench's
// options, and the route that the settings give.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <exception>
#include <functional>
#include <stdexcept>
#include <thread>
#include <vector>

#include <warpweft/message_queue.hpp>

#include "harness/report.hpp"
#include "queue/messages.hpp"
#include "transfers.hpp"

namespace bench {
namespace {

class queued final : public contender {
 public:
  /// (all) With `puts`, it uses their windows. Where pages happen to lie in the cache would otherwise sway the ratio.
  queued(session& on, const workload& load, const transfers* puts = nullptr)
      : on_(on),
        load_(load),
        queue_(on.world.all()),
        plain_input_(puts == nullptr ? load.bytes : 0),
        plain_output_(plain_input_.size()),
        input_(puts == nullptr ? plain_input_.data() : puts->input()),
        output_(puts == nullptr ? plain_output_.data() : puts->output()) {}

  [[nodiscard]] std::string name() const override { return input_ == plain_input_.data() ? "queue" : "in-window"; }

  void load(std::span<const std::byte> input, std::span<const std::byte> output) override {
    on_.upload(input_, input);
    on_.upload(output_, output);
  }
  void unload(std::span<std::byte> output) override { on_.download(output, output_); }
  double run(std::uint64_t repeats, std::span<double> laps) override {
    return time_messages(*this, load_, repeats, laps);
  }

  void send(std::size_t which, std::size_t bytes) {
    requests_.at(which) = queue_.send(on_.stream, load_.partner(), 0, input_, bytes);
  }
  void probe_and_receive(std::size_t which) {
    requests_.at(which) = queue_.receive(on_.stream, queue_.probe(ww::never).value(), output_);
  }
  void wait(std::size_t which) const { requests_.at(which).wait(); }

 private:
  session& on_;
  workload load_;
  ww::message_queue queue_;
  ww::buffer<std::byte> plain_input_;
  ww::buffer<std::byte> plain_output_;
  std::byte* input_;
  std::byte* output_;
  std::array<ww::request, request_window> requests_;
};

/// (all) Every rank streams long messages to the next until rank 0 cancels. Returns the seconds until the last rank's
/// requests had ended. The ranks must share a host, and so a clock.
double time_cancel(session& on) {
  constexpr std::size_t bytes = 32 << 20;
  const ww::buffer<std::byte> input(bytes);
  const ww::buffer<std::byte> output(bytes);
  ww::message_queue queue(on.world.all());
  double cancelled_at = 0;
  std::jthread canceller([&] {
    if (queue.rank() != 0) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    cancelled_at = now();
    queue.cancel();
  });
  try {
    for (;;) {
      const ww::request sent = queue.send(on.stream, (queue.rank() + 1) % queue.size(), 0, input.data(), bytes);
      queue.receive(on.stream, queue.probe(ww::never).value(), output.data()).wait();
    }
  } catch (const ww::error& failure) {
    if (failure.status() != ww::status::cancelled) throw;
  }
  const double seen_at = now();
  canceller.join();
  const double last_seen_at = on.largest(seen_at);
  return last_seen_at - on.largest(cancelled_at);
}

void run(const request& asked) {
  session on{ww::world()};
  if (on.world.size() == 1) throw std::runtime_error("it needs two ranks or more: start it with warpweft-run -n 2");
  const bool direct = on.is_direct();
  report out(asked.json, on.world.rank());
  out.begin(direct ? "direct" : "network", direct ? "" : on.world.provider(), on.device.name(), on.world.size());
  for (const workload& load : asked.workloads(on.world.rank(), on.world.size())) {
    if (load.kind != work::put_async && load.kind != work::put_signal) continue;
    constexpr int gpu_blocks = 256;
    auto puts = std::make_unique<transfers>(on, load, direct && !on.device.pci_address().empty() ? gpu_blocks : 1);
    contenders field;
    field.push_back(std::make_unique<queued>(on, load));
    if (direct) field.push_back(std::make_unique<queued>(on, load, puts.get()));
    field.push_back(std::move(puts));
    out.add(load, measure(asked, load, field, std::bind_front(&session::largest, &on)));
  }
  if (on.world.local_size() != on.world.size()) return;
  std::vector<double> samples(static_cast<std::size_t>(asked.rounds));
  for (double& each : samples) each = time_cancel(on);
  std::ranges::sort(samples);
  const timing cancel{"cancel", samples[samples.size() / 2], samples.front(), samples.back(), {}};
  out.add({.kind = work::signal_add, .ranks = on.world.size()}, std::span(&cancel, 1));
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::run(bench::read_request(argc, argv));
  return 0;
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "queue-bench: %s\n", failure.what());
  return 1;
}

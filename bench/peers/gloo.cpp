// All-reduce and all-to-all with Gloo over loopback TCP, called as PyTorch calls them. warpweft-run starts the ranks,
// and they meet in the empty folder that $GLOO_STORE names.
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

#include "peers/peer.hpp"

namespace bench {
namespace {

using context = std::shared_ptr<gloo::Context>;
using reduction = void (*)(void*, const void*, const void*, std::size_t);

class gloo_collectives final : public host_contender {
 public:
  gloo_collectives(const workload& load, context all) : host_contender(load), all_(std::move(all)) {}

  [[nodiscard]] std::string name() const override { return "Gloo"; }

  double run(std::uint64_t repeats, std::span<double> laps) override {
    const std::size_t floats = load_.input_bytes() / sizeof(float);
    return time_steps(repeats, laps, [&](std::uint64_t) {
      if (load_.kind == work::all_reduce) {
        gloo::AllreduceOptions options(all_);
        options.setInput(input<float>(), floats);
        options.setOutput(output<float>(), floats);
        options.setReduceFunction(reduction{&gloo::sum<float>});
        gloo::allreduce(options);
      } else {
        gloo::AlltoallOptions options(all_);
        options.setInput(input<float>(), floats);
        options.setOutput(output<float>(), floats);
        gloo::alltoall(options);
      }
    });
  }

 private:
  context all_;
};

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) throw std::runtime_error(name + " is not set");
  return value;
}

void run(const request& asked) {
  const auto all = std::make_shared<gloo::rendezvous::Context>(std::stoi(variable("WARPWEFT_RANK")),
                                                               std::stoi(variable("WARPWEFT_SIZE")));
  auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
  gloo::rendezvous::FileStore store(variable("GLOO_STORE"));
  all->connectFullMesh(store, device);

  const auto largest = [&](double value) {
    gloo::AllreduceOptions options(all);
    options.setOutput(&value, 1);
    options.setReduceFunction(reduction{&gloo::max<double>});
    gloo::allreduce(options);
    return value;
  };
  run_peer(asked, all->rank, all->size, largest, [&](const workload& load) {
    const bool known = load.kind == work::all_reduce || load.kind == work::all_to_all;
    return known ? std::make_unique<gloo_collectives>(load, all) : nullptr;
  });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::run(bench::read_request(argc, argv));
  return 0;
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}

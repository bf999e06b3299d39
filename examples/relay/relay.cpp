// Kernels pass a file round a ring of ranks in pipelined chunks, and rank 0 checks what comes back. Memory does not
// grow with the file. ring.hpp has the protocol.
//
//     warpweft-run -n 4 relay [FILE]
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <exception>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <warpweft/warpweft.hpp>

#include "input.hpp"
#include "ring.hpp"

namespace relay {

constexpr std::size_t batch_bytes = std::size_t{16} << 20;  // how much of the file rank 0 holds at once

WARPWEFT_KERNEL void pass_on(ring_view ring) { forward(ww::this_block(), ring); }

/// Two blocks, so that sending and receiving overlap.
WARPWEFT_KERNEL void circulate(ring_view ring, batch part) {
  if (ww::block_index() == 0) {
    feed(ww::this_block(), ring, part);
  } else {
    collect(ww::this_block(), ring, part);
  }
}

struct totals {
  std::size_t bytes = 0;
  std::chrono::duration<double> in_kernels{};
};

/// Rank 0: sends the input round a batch at a time, ending with an empty one, and compares.
totals send_round(ww::world& world, const ring_view& ring, input& source) {
  std::vector<std::byte> original(batch_bytes);
  std::vector<std::byte> echo(batch_bytes);
  ww::buffer<std::byte> outgoing(batch_bytes);
  ww::buffer<std::byte> returned(batch_bytes);
  ww::stream stream;

  totals total;
  batch part{.outgoing = outgoing.data(), .returned = returned.data(), .bytes = 0, .first_chunk = 0, .chunks = 0};
  do {
    part.bytes = source.read(original);
    part.first_chunk += part.chunks;
    part.chunks = std::max<std::size_t>(1, (part.bytes + chunk_bytes - 1) / chunk_bytes);
    ww::copy(stream, outgoing.data(), original.data(), part.bytes);
    stream.synchronize();

    const auto start = std::chrono::steady_clock::now();
    ww::launch(stream, ww::grid{2}, circulate, ring, part);
    world.synchronize(stream);
    total.in_kernels += std::chrono::steady_clock::now() - start;

    ww::copy(stream, echo.data(), returned.data(), part.bytes);
    stream.synchronize();
    if (std::memcmp(original.data(), echo.data(), part.bytes) != 0) {
      const auto offset = std::mismatch(original.begin(), original.end(), echo.begin()).first - original.begin();
      throw std::runtime_error("byte " + std::to_string(total.bytes + static_cast<std::size_t>(offset)) +
                               " came back changed");
    }
    total.bytes += part.bytes;
  } while (part.bytes > 0);
  return total;
}

std::string network_route(const std::string& provider) {
  const bool tcp = provider.starts_with("tcp") || provider == "net";  // its name in libfabric 1.17
  return (tcp ? "TCP" : "network") + (" (libfabric's " + provider + " provider)");
}

int run(const char* path) {
  ww::world world;
  auto slots = world.allocate<std::byte>(slot_count * chunk_bytes);
  auto lengths = world.allocate<std::size_t>(slot_count);
  auto signals = world.allocate_signals(signal_count);
  const ring_view ring{world.view(), slots.view(), lengths.view(), signals.view()};

  if (world.rank() != 0) {
    ww::stream stream;
    ww::launch(stream, ww::grid{1}, pass_on, ring);
    world.synchronize(stream);
    return 0;
  }

  // A file that cannot be read looks empty, so the other ranks end in peace and the user sees one message.
  input source(path);
  const totals total = send_round(world, ring, source);
  if (!source.problem().empty()) {
    (void)std::fprintf(stderr, "relay: cannot read '%s': %s\n", source.name().c_str(), source.problem().c_str());
    return 1;
  }

  const bool direct = slots.direct(1 % world.size()) != nullptr;
  const std::string route = direct ? "direct (loads and stores)" : network_route(world.provider());
  const double rate = static_cast<double>(total.bytes) / total.in_kernels.count() / 1e6;
  std::printf("%s: %zu bytes round %d rank%s, every byte checked; route: %s; rate: %.*f MB/s\n", source.name().c_str(),
              total.bytes, world.size(), world.size() == 1 ? "" : "s", route.c_str(), rate < 10 ? 3 : 0, rate);
  return 0;
}

}  // namespace relay

int main(int argc, char** argv) try {
  std::span<char*> arguments(argv + 1, argv + argc);
  const std::string_view first = arguments.empty() ? "" : arguments[0];
  if (first == "--") arguments = arguments.subspan(1);
  if (arguments.size() > 1 || (first.starts_with('-') && first != "--")) {
    const bool asked = first == "--help" || first == "-h";
    (void)std::fputs("usage: warpweft-run -n RANKS relay [--] [FILE]\n", asked ? stdout : stderr);
    return asked ? 0 : 2;
  }
  return relay::run(arguments.empty() ? nullptr : arguments[0]);
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "relay: %s\n", failure.what());
  return 1;
}

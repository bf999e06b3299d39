// Cases that a script starts as the ranks of a job: hosts.sh and against_mpi.sh.
#pragma once

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>

#include "mpi_record.h"
#include "support/catch.hpp"
#include "trials.hpp"

namespace trials {

inline std::string required_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets it
  REQUIRE(value != nullptr);
  return value;
}

/// What this rank's host has sent through the world's interface, headers included.
inline double bytes_sent() {
  double bytes = -1;
  std::ifstream("/sys/class/net/" + required_variable("WARPWEFT_INTERFACE") + "/statistics/tx_bytes") >> bytes;
  REQUIRE(bytes >= 0);
  return bytes;
}

TEST_CASE("a collective's data crosses the link between two hosts once", "[.hosts]") {
  ww::world world;
  const auto ranks = static_cast<std::size_t>(world.size());
  const std::size_t count = (std::size_t{4} << 20U) / ranks * ranks;
  const std::size_t row = count / ranks;
  const ww::buffer<float> data(count);
  float* own = data.data() + (row * static_cast<std::size_t>(world.rank()));
  std::vector<float> host(count);
  ww::stream stream;

  // Returns the bytes that this host sent, as a multiple of the buffer.
  const auto measure = [&](const char* name, const auto& collective) {
    for (std::size_t at = 0; at < count; ++at) host[at] = static_cast<float>((at % 1000) + (at / row == 0 ? 0 : 1));
    ww::copy(stream, data.data(), host.data(), count);
    world.synchronize(stream);
    const double before = bytes_sent();
    ww::barrier(stream, world.all());
    collective();
    ww::barrier(stream, world.all());
    ww::copy(stream, host.data(), data.data(), count);
    world.synchronize(stream);
    const double sent = (bytes_sent() - before) / static_cast<double>(count * sizeof(float));
    if (world.local_rank() == 0) std::printf("%s: a host of %d sent %.3f buffers\n", name, world.local_size(), sent);
    ww::barrier(stream, world.all());
    return sent;
  };
  const double share = static_cast<double>(world.local_size()) / world.size();

  const double reduced =
      measure("all_reduce", [&] { ww::all_reduce(stream, world.all(), data.data(), data.data(), count, ww::sum{}); });
  CHECK((reduced >= 1 && reduced <= 1.1));
  std::size_t wrong = 0;
  for (std::size_t at = 0; at < count; ++at) {
    wrong += host[at] != static_cast<float>(((at % 1000) + (at / row == 0 ? 0 : 1)) * ranks) ? 1U : 0U;
  }
  CHECK(wrong == 0);
  CHECK(measure("all_gather", [&] { ww::all_gather(stream, world.all(), own, data.data(), row); }) <= 1.1 * share);
  CHECK(measure("reduce_scatter", [&] { ww::reduce_scatter(stream, world.all(), data.data(), own, row, ww::sum{}); }) <=
        1.1 * (1 - share));
  CHECK(measure("broadcast", [&] { ww::broadcast(stream, world.all(), data.data(), count, 1); }) <= 1.1);
  world.synchronize(stream);
}

template <class T, class Op>
void replay(ww::world& world, const mpi_record& record, std::ifstream& file, Op op) {
  const auto read = [&](std::size_t count) {
    std::vector<T> values(count);
    file.read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(count * sizeof(T)));
    return values;
  };
  const ww::buffer<T> in = suite::upload(read(record.in_count));
  const std::vector<T> wanted = read(record.out_count);
  const ww::buffer<T> out(record.out_count);
  const std::size_t count = record.count;
  ww::stream on;
  switch (record.what) {
    case peer_all_reduce: ww::all_reduce(on, world.all(), in.data(), out.data(), count, op); break;
    case peer_reduce: ww::reduce(on, world.all(), in.data(), out.data(), count, op, record.root); break;
    case peer_reduce_scatter: ww::reduce_scatter(on, world.all(), in.data(), out.data(), count, op); break;
    case peer_all_gather: ww::all_gather(on, world.all(), in.data(), out.data(), count); break;
    case peer_all_to_all: ww::all_to_all(on, world.all(), in.data(), out.data(), count); break;
    default: ww::broadcast(on, world.all(), in.data(), count, record.root); ww::copy(on, out.data(), in.data(), count);
  }
  world.synchronize(on);

  // MPI adds floats in another order. They lie between -1 and 1, so each addition is within an ulp of the team's size.
  const bool rounds = std::is_floating_point_v<T> && record.what <= peer_reduce_scatter;
  const double tolerance = rounds ? world.size() * world.size() * 0x1p-23 : 0;
  const auto close = [&](T one, T other) { return std::abs(static_cast<double>(one) - other) <= tolerance; };
  CAPTURE(record.what, record.count, record.floats, record.root);
  CHECK(std::ranges::equal(suite::download(out), wanted, close));
}

TEST_CASE("the results are MPI's", "[.mpi]") {
  ww::world world;
  std::ifstream file(required_variable("WW_TEST_RECORDS") + std::to_string(world.rank()), std::ios::binary);
  int records = 0;
  for (mpi_record record{}; file.read(reinterpret_cast<char*>(&record), sizeof record); ++records) {
    record.floats != 0 ? replay<float>(world, record, file, ww::sum{})
                       : replay<std::uint8_t>(world, record, file, ww::maximum{});
  }
  CHECK(records == peer_records);
}

}  // namespace trials

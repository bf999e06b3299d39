// The rules of ConnectX, Thor2, EFA and Slingshot, on the model. A case's tag is the profile that its process starts
// with.
#pragma once

#include <warpweft/proxy/strategy.hpp>

#include "network.hpp"

namespace profile_cases {

using Catch::Matchers::ContainsSubstring;
using ww::detail::memory_interface;

inline std::function<void(fabric::request&)> on(const char* provider, const char* nic,
                                                memory_interface gpu = memory_interface::system) {
  return [=](fabric::request& wanted) {
    wanted.provider = provider;
    wanted.interfaces = {nic};
    wanted.gpu = gpu;
  };
}

/// Rank 0's view of a page of device memory, with small transfers between it and the rank's own region.
struct device_window {
  device_window(network& in, memory_interface whose)
      : net(in), rank(in.at(0)), region(rank.link->register_memory(page.for_nic(whose))) {}

  [[nodiscard]] fabric::transfer with_host(std::size_t offset) const {
    return {0,       page.for_nic().data, region.descriptor(), 4, rank.region.address() + offset, rank.region.key(),
            net.op()};
  }

  void finish(const std::function<fabric::posted()>& call) {
    const std::size_t before = rank.seen.size();
    net.post(call);
    net.await([&] { return rank.seen.size() > before; });
  }

  /// Reads the first word of the rank's source into the page, flushes it, and writes it to the rank's destination.
  bool carries_a_word() {
    finish([&] { return rank.link->read(with_host(0), false); });
    finish([&] {
      return rank.link->read(
          {0, rank.destination() + 1, rank.region.descriptor(), 4, region.address(), region.key(), net.op()}, false);
    });
    finish([&] { return rank.link->write(with_host(half), plain_write, 0, false); });
    net.await([&] { return rank.holds(rank, 4); });
    return page.first_word() == rank.source()[0];
  }

  network& net;
  connected_rank& rank;
  device_page page;
  fabric::region region;
};

/// Opens one rank, and returns what it warns of.
inline std::string warnings_of(const std::function<void(fabric::request&)>& adjust, fabric::profile& traits) {
  std::vector<opened> ranks;
  std::string said = standard_error_of([&] { ranks = open_ranks(1, adjust); });
  REQUIRE(ranks[0].message == "");
  traits = ranks[0].rails.at(0)->traits();
  return said;
}

inline std::string warnings_of_class(const char* provider, const char* nic, std::uint32_t traffic_class) {
  fabric::profile traits;
  return warnings_of(
      [&](fabric::request& wanted) {
        on(provider, nic)(wanted);
        wanted.traffic_class = traffic_class;
      },
      traits);
}

TEST_CASE("a small read reaches device memory on ConnectX, and rxm pins nothing", "[mlx5]") {
  ::unsetenv(fabric::scatter_variable);
  network net(1, on("verbs", "mlx5_0", memory_interface::cuda));
  CHECK(net.at(0).link->traits().name == "verbs;ofi_rxm");
  REQUIRE(net.at(0).link->traits().device_memory);
  CHECK(device_window(net, memory_interface::cuda).carries_a_word());
}

TEST_CASE("the model of ConnectX ends a caller that lets the CPU copy such a read", "[mlx5]") {
  network net(1, on("verbs", "mlx5_0", memory_interface::cuda));
  fabric::endpoint& link = *net.at(0).link;
  const variable scatter(fabric::scatter_variable, "1");
  link.close();
  REQUIRE(link.reopen());
  link.add_peer(link.name().data());
  const device_window window(net, memory_interface::cuda);
  CHECK_THAT(last_words([&] { link.read(window.with_host(0), false); }), ContainsSubstring("small read"));
}

TEST_CASE("a user's own MLX5_SCATTER_TO_CQE is kept, and costs ConnectX its device memory", "[mlx5]") {
  const variable scatter(fabric::scatter_variable, "1");
  fabric::profile traits;
  CHECK_THAT(warnings_of(on("verbs", "mlx5_0", memory_interface::cuda), traits),
             ContainsSubstring("MLX5_SCATTER_TO_CQE is not 0"));
  CHECK_FALSE(traits.device_memory);
  CHECK(std::string(std::getenv(fabric::scatter_variable)) == "1");
}

TEST_CASE("Thor2 reaches AMD's memory, whatever is set for ConnectX", "[thor2]") {
  const variable scatter(fabric::scatter_variable, "1");
  network net(1, on("verbs", "bnxt_re0", memory_interface::rocr));
  REQUIRE(net.at(0).link->traits().device_memory);
  CHECK(device_window(net, memory_interface::rocr).carries_a_word());
}

TEST_CASE("verbs ignores a traffic class, and the warning gives the host's setting", "[thor2]") {
  CHECK_THAT(warnings_of_class("verbs", "bnxt_re0", 26), ContainsSubstring("cma_roce_tos -d bnxt_re0 -t 104"));
}

TEST_CASE("an EFA NIC has its device's name and its domain's", "[efa]") {
  const network net(1, on("efa", GENERATE("efa_1", "efa_1-rdm")));
  CHECK(net.ranks[0].link->nic() == "efa_1-rdm");
}

TEST_CASE("EFA has only one traffic class besides best effort", "[efa]") {
  CHECK(warnings_of_class("efa", "efa_0-rdm", FI_TC_LOW_LATENCY) == "");
  CHECK_THAT(warnings_of_class("efa", "efa_0-rdm", FI_TC_BULK_DATA),
             ContainsSubstring("from 512 (best effort) to 513"));
  CHECK_THAT(warnings_of_class("efa", "efa_0-rdm", 26), ContainsSubstring("ignored"));
}

inline std::function<void(fabric::request&)> on_two_efa_rails(std::size_t channels) {
  return [=](fabric::request& wanted) {
    wanted.provider = "efa";
    wanted.interfaces = {"efa_0-rdm", "efa_1-rdm"};
    wanted.writes_per_peer = channels * ww::detail::proxy::counted_writes_per_link;
  };
}

TEST_CASE("an EFA endpoint that nobody reads has room for the writes of every rail's channels", "[efa]") {
  constexpr std::size_t channels = 3;
  constexpr std::size_t writes = 2 * 2 * channels * ww::detail::proxy::counted_writes_per_link;  // ranks and rails
  network net(2, on_two_efa_rails(channels));
  connected_rank& from = net.at(0);
  REQUIRE(from.link->traits().cq_data_bytes == 4);
  constexpr fabric::endpoint::write_mode counted_and_delivered(true, true);
  {
    const variable busy("WW_TEST_NIC_BUSY", "1");
    for (std::size_t i = 0; i < writes; ++i)
      net.post([&] { return from.link->write(net.put(from, 1, 1), counted_and_delivered, 0, false); });
    REQUIRE(eventually([&] { return net.poll(), from.seen.size() == writes; }));
    CHECK(net.at(1).seen.empty());
  }
  CHECK(eventually([&] { return net.poll(), net.at(1).seen.size() == writes; }));
}

TEST_CASE("where more could arrive than an EFA queue holds, writes await delivery", "[efa]") {
  for (const opened& rank : open_ranks(3, on_two_efa_rails(16))) {
    CHECK(ww::detail::proxy::strategy_for(rank.rails.at(0)->traits(), 3, 2).order ==
          ww::detail::proxy::ordering::by_delivery);
  }
}

// With the headers of libfabric 1.20 or later, the page is offered as a dma-buf.
TEST_CASE("Slingshot reaches AMD's memory on a host without CUDA, even for a small write", "[cxi]") {
  ::unsetenv(fabric::inline_writes_variable);
  const variable profile("WW_TEST_NIC", "cxi-no-gdrcopy");
  network net(1, on("cxi", "cxi0", memory_interface::rocr));
  REQUIRE(net.at(0).link->traits().device_memory);
  CHECK(device_window(net, memory_interface::rocr).carries_a_word());
}

TEST_CASE("the model of Slingshot ends a caller that lets it copy such a write", "[cxi]") {
  const variable profile("WW_TEST_NIC", "cxi");
  const variable inlined(fabric::inline_writes_variable, "0");
  network net(1, on("cxi", "cxi0", memory_interface::cuda));
  const device_window window(net, memory_interface::cuda);
  CHECK_THAT(last_words([&] { net.at(0).link->write(window.with_host(half), plain_write, 0, false); }),
             ContainsSubstring("small write"));
}

#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 18)
TEST_CASE("Slingshot without GDRCopy gets no CUDA memory, and says so", "[cxi]") {
  const variable profile("WW_TEST_NIC", "cxi-no-gdrcopy");
  fabric::profile traits;
  CHECK_THAT(warnings_of(on("cxi", "cxi0", memory_interface::cuda), traits), ContainsSubstring("GDRCopy"));
  CHECK_FALSE(traits.device_memory);
}
#endif

TEST_CASE("Slingshot opens without a traffic class that it would refuse", "[cxi]") {
  const variable profile("WW_TEST_NIC", "cxi");
  CHECK(warnings_of_class("cxi", "cxi0", FI_TC_BULK_DATA) == "");
  CHECK_THAT(warnings_of_class("cxi", "cxi0", 26), ContainsSubstring("from 512 (best effort) to 515"));
}

}  // namespace profile_cases

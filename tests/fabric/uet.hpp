// The model of Ultra Ethernet is as hostile as it claims. Otherwise passing on it would mean nothing.
#pragma once

#include <algorithm>

#include "network.hpp"

namespace uet_cases {

using Catch::Matchers::ContainsSubstring;

inline void on_uet(fabric::request& wanted) {
  wanted.provider = "uet";
  wanted.auth_key = {1, 2, 3};
  wanted.interfaces = {"uet0"};
  wanted.gpu = ww::detail::memory_interface::cuda;
}

/// What the model says as it ends a process that does `misuse` with a transfer that is otherwise right.
inline std::string complaint(const std::function<void(network&, fabric::endpoint&, fabric::transfer)>& misuse) {
  network net(1, on_uet);
  return last_words([&] { misuse(net, *net.at(0).link, net.put(net.at(0), 0, 64)); });
}

inline void write(network& net, const fabric::transfer& what) {
  net.post([&] { return net.at(0).link->write(what, plain_write, 0, false); });
}

TEST_CASE("the model refuses posts, tears writes, and lets messages overtake them", "[uet]") {
  const variable profile("WW_TEST_NIC", "uet-base-cq");
  network net(2, on_uet);
  connected_rank& from = net.at(0);
  connected_rank& to = net.at(1);
  constexpr std::size_t bytes = 4096;
  bool refused = false;
  bool torn = false;
  bool overtaken = false;
  CHECK(eventually([&] {
    to.seen.clear();
    std::memset(to.destination(), 0, bytes);
    net.post([&] {
      const fabric::posted outcome = to.link->receive(to.source(), 8, to.region.descriptor(), net.op());
      refused = refused || outcome == fabric::posted::again;
      return outcome;
    });
    net.post([&] { return from.link->write(net.put(from, 1, bytes), with_cq_data, 7, false); });
    net.post([&] { return from.link->send(1, from.source(), 8, from.region.descriptor(), net.op(), false); });
    net.await([&] {
      torn = torn || (to.destination()[0] == 0 && to.destination()[(bytes / 4) - 1] != 0);
      overtaken = overtaken || (!to.seen.empty() && !to.holds(from, bytes));
      return to.seen.size() == 2;
    });
    return refused && torn && overtaken;
  }));
}

TEST_CASE("a batch for a silent peer holds up no other peer, and goes on when that one wakes", "[uet]") {
  const variable profile("WW_TEST_NIC", "uet-base");
  network net(3, on_uet);
  connected_rank& from = net.at(0);
  const auto write_to = [&](int peer) { return from.link->write(net.put(from, peer, 64), until_delivered, 0, true); };
  std::size_t taken = 0;
  for (int attempt = 0; attempt < 1000; ++attempt) {
    if (write_to(1) == fabric::posted::yes) ++taken;
    REQUIRE(from.link->poll(ignore) == 0);
  }
  CHECK(taken == 25);  // the model's 24, and the one that the endpoint keeps
  REQUIRE(write_to(2) == fabric::posted::yes);
  REQUIRE(eventually([&] { return net.at(2).link->poll(ignore), from.link->poll(ignore) == 1; }));
  CHECK(net.at(2).holds(from, 64));
  net.await([&] { return from.seen.size() == taken; });
}

TEST_CASE("the model has eight regions, and the error names that limit", "[uet]") {
  const variable profile("WW_TEST_NIC", "uet-base");
  network net(1, on_uet);
  const auto another = [&] { return net.at(0).link->register_memory({.data = net.at(0).source(), .bytes = 64}); };
  std::vector<fabric::region> regions(7);
  std::generate(regions.begin(), regions.end(), another);
  CHECK_THROWS_WITH(another(), ContainsSubstring("limit is 8"));
  regions.pop_back();
  CHECK_NOTHROW(another());
}

TEST_CASE("a key has at most 48 bits", "[uet]") {
  const variable profile("WW_TEST_NIC", "uet-base");
  network net(1, on_uet);
  std::uint64_t bits = 0;
  for (int i = 0; i < 64; ++i) bits |= net.at(0).link->register_memory({.data = net.at(0).source(), .bytes = 64}).key();
  CHECK(bits >> 47U == 1);
}

TEST_CASE("an endpoint closes although it has sends under way, even to a silent peer", "[uet]") {
  const variable profile("WW_TEST_NIC", "uet-base");
  const bool silent = GENERATE(false, true);
  const auto descriptors = [] { return fabric::folder_entries("/proc/self/fd").size(); };
  (void)network(1, on_uet);  // libfabric keeps some descriptors from its first use
  const std::size_t before = descriptors();
  {
    network net(2, on_uet);
    connected_rank& from = net.at(0);
    net.post([&] { return from.link->write(net.put(from, silent ? 1 : 0, 64), until_delivered, 0, false); });
  }
  CHECK(descriptors() == before);
}

TEST_CASE("the model's target refuses another job, an unknown key and a range past the end", "[uet]") {
  const variable profile("WW_TEST_NIC", "uet-base");
  const std::string wrong = GENERATE("job", "key", "range");
  network net(1, on_uet);
  const network other(1, [&](fabric::request& wanted) {
    on_uet(wanted);
    if (wrong == "job") wanted.auth_key[0] = 9;
  });
  connected_rank& from = net.at(0);
  const connected_rank& to = other.ranks[0];
  from.link->add_peer(to.link->name().data());
  const std::vector<std::uint32_t> before = to.memory;
  const std::uint64_t address = wrong == "range" ? (2 * half) - 63 : half;
  const std::uint64_t key = to.region.key() ^ (wrong == "key" ? 1 : 0);
  net.post([&] {
    return from.link->write({1, from.source(), from.region.descriptor(), 64, address, key, net.op()}, until_delivered,
                            0, false);
  });
  REQUIRE(eventually([&] {
    to.link->poll(ignore);
    net.poll();
    return !from.seen.empty();
  }));
  CHECK(from.seen[0].error == FI_EACCES);
  CHECK(to.memory == before);
}

TEST_CASE("what the model writes into device memory is invisible until a read flushes it", "[uet]") {
  const variable profile("WW_TEST_NIC", "uet-hmem");
  const device_page device;
  const auto visible = [&] { return device.first_word(); };
  network net(1, on_uet);
  connected_rank& rank = net.at(0);
  const fabric::region window = rank.link->register_memory(device.for_nic());
  const auto with = [&](const fabric::region& remote) {
    return fabric::transfer{0, rank.source(), rank.region.descriptor(), 4, 0, remote.key(), net.op()};
  };
  net.post([&] { return rank.link->write(with(window), until_delivered, 0, false); });
  net.await([&] { return rank.seen.size() == 1; });
  CHECK(visible() == 0);
  net.post([&] { return rank.link->read(with(rank.region), false); });
  net.await([&] { return rank.seen.size() == 2; });
  CHECK(visible() == 0);
  net.post([&] { return rank.link->read(with(window), false); });
  net.await([&] { return rank.seen.size() == 3; });
  CHECK(visible() == 1000001);
}

TEST_CASE("the model ends a caller that breaks libfabric's contract", "[uet]") {
  using transfer = fabric::transfer;
  const variable profile("WW_TEST_NIC", "uet-base");
  const auto changed = [](auto change) {
    return complaint([&](network& net, fabric::endpoint&, transfer what) { change(what), write(net, what); });
  };
  CHECK_THAT(changed([](transfer& what) { what.descriptor = nullptr; }), ContainsSubstring("descriptor"));
  CHECK_THAT(changed([](transfer& what) { what.local = &what; }), ContainsSubstring("must lie in"));
  CHECK_THAT(changed([](transfer& what) { what.bytes = 40001; }), ContainsSubstring("max_msg_size"));
  CHECK_THAT(changed([](transfer& what) { what.op = nullptr; }), ContainsSubstring("context"));
  CHECK_THAT(complaint([](network&, fabric::endpoint& link, transfer what) { link.read(what, false); }),
             ContainsSubstring("FI_READ"));
  CHECK_THAT(
      complaint([](network&, fabric::endpoint& link, transfer what) { link.write(what, with_cq_data, 1, false); }),
      ContainsSubstring("CQ data"));
  CHECK_THAT(complaint([](network& net, fabric::endpoint&, transfer what) {
               write(net, what);
               *what.op = {};
               net.await([&] { return !net.at(0).seen.empty(); });
             }),
             ContainsSubstring("belongs to the provider"));
  CHECK_THAT(complaint([](network& net, fabric::endpoint&, transfer what) {
               write(net, what);
               net.at(0).region = {};
               net.await([&] { return !net.at(0).seen.empty(); });
             }),
             ContainsSubstring("must stay open"));
}

}  // namespace uet_cases

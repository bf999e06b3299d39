// Endpoints on the provider that WW_TEST_PROVIDER names. A case's second tag is what it needs of that provider.
#pragma once

#include <poll.h>

#include <algorithm>
#include <set>

#include "network.hpp"

TEST_CASE("a message reaches a peer, or its own sender", "[endpoint]") {
  const int peer = GENERATE(0, 1);
  network net(2);
  connected_rank& from = net.at(0);
  connected_rank& to = net.at(peer);
  fabric::context* receive = net.op();
  net.post([&] { return to.link->receive(to.destination(), 8192, to.region.descriptor(), receive); });
  net.post([&] { return from.link->send(peer, from.source(), 1000, from.region.descriptor(), net.op(), false); });
  net.await([&] { return net.at(0).seen.size() + net.at(1).seen.size() == 2; });
  const auto arrived = std::find_if(to.seen.begin(), to.seen.end(), [&](auto one) { return one.op == receive; });
  REQUIRE(arrived != to.seen.end());
  CHECK(arrived->length == 1000);
  CHECK(to.holds(from, 1000));
}

TEST_CASE("CQ data arrives once its write has landed", "[endpoint][cq_data]") {
  const std::size_t size = GENERATE(as<std::size_t>(), 8, 4096, half);
  network net(2);
  connected_rank& from = net.at(0);
  connected_rank& to = net.at(1);
  REQUIRE(from.link->traits().cq_data_bytes >= 4);
  const std::size_t bytes = std::min(size, from.link->traits().max_rma);
  net.post([&] { return from.link->write(net.put(from, 1, bytes), with_cq_data, 0xfedcba98U, false); });
  net.await([&] { return !to.seen.empty(); });
  CHECK(to.holds(from, bytes));
  CHECK(to.seen[0].arrival);
  CHECK(to.seen[0].op == nullptr);
  CHECK(to.seen[0].data == 0xfedcba98U);
  net.await([&] { return !from.seen.empty(); });
  CHECK_FALSE(from.seen[0].arrival);
}

TEST_CASE("a write that awaits delivery has landed when it completes", "[endpoint][delivery]") {
  const std::size_t size = GENERATE(as<std::size_t>(), 8, 4096, half);
  network net(2);
  connected_rank& from = net.at(0);
  REQUIRE(from.link->traits().delivery_complete);
  const std::size_t bytes = std::min(size, from.link->traits().max_rma);
  net.post([&] { return from.link->write(net.put(from, 1, bytes), until_delivered, 0, false); });
  net.await([&] { return !from.seen.empty(); });
  CHECK(net.at(1).holds(from, bytes));
  CHECK(net.at(1).seen.empty());
}

TEST_CASE("a message follows earlier writes where the profile says so", "[endpoint][ordered]") {
  network net(2);
  connected_rank& from = net.at(0);
  connected_rank& to = net.at(1);
  REQUIRE(from.link->traits().send_after_write);
  net.post([&] { return to.link->receive(to.source(), 8, to.region.descriptor(), net.op()); });
  const std::size_t bytes = std::min(half, from.link->traits().max_rma);
  net.post([&] { return from.link->write(net.put(from, 1, bytes), plain_write, 0, true); });
  net.post([&] { return from.link->send(1, from.source(), 8, from.region.descriptor(), net.op(), false); });
  net.await([&] { return !to.seen.empty(); });
  CHECK(to.holds(from, bytes));
}

TEST_CASE("a read fetches from a peer, or from the reader itself", "[endpoint][read]") {
  const int peer = GENERATE(0, 1);
  network net(2);
  connected_rank& to = net.at(0);
  connected_rank& from = net.at(peer);
  REQUIRE(to.link->traits().read);
  const std::size_t bytes = std::min(half, to.link->traits().max_rma);
  net.post([&] {
    return to.link->read(
        {peer, to.destination(), to.region.descriptor(), bytes, from.region.address(), from.region.key(), net.op()},
        false);
  });
  net.await([&] { return !to.seen.empty(); });
  CHECK(to.holds(from, bytes));
}

TEST_CASE("each write of an unfinished batch completes exactly once", "[endpoint]") {
  constexpr std::size_t writes = 500;
  network net(2);
  connected_rank& from = net.at(0);
  std::multiset<fabric::context*> waiting;
  for (std::size_t i = 0; i < writes; ++i) {
    const fabric::transfer next = net.put(from, 1, 64, 64 * i);
    net.post([&] { return from.link->write(next, plain_write, 0, true); });
    waiting.insert(next.op);
  }
  net.await([&] { return from.seen.size() >= writes && net.at(1).holds(from, 64 * writes); });
  std::multiset<fabric::context*> completed;
  for (const fabric::completion& one : from.seen) completed.insert(one.op);
  CHECK(completed == waiting);
}

TEST_CASE("a rank that sleeps on its wait descriptor wakes for a first contact and for later messages",
          "[endpoint][sleep]") {
  network net(2);
  connected_rank& from = net.at(0);
  connected_rank& to = net.at(1);
  REQUIRE(to.link->wait_descriptor() >= 0);
  for (std::size_t round = 1; round <= 3; ++round) {
    net.post([&] { return to.link->receive(to.destination(), 64, to.region.descriptor(), net.op()); });
    bool sent = false;
    REQUIRE(eventually([&] {
      sent = sent ||
             from.link->send(1, from.source(), 64, from.region.descriptor(), net.op(), false) == fabric::posted::yes;
      from.link->poll(ignore);
      pollfd watched{to.link->wait_descriptor(), POLLIN, 0};
      const bool awake = !to.link->may_sleep() || ::poll(&watched, 1, 0) == 1;
      return awake && to.link->poll(ignore) == 1;
    }));
    REQUIRE(eventually([&] {  // and then it can sleep again
      from.link->poll(ignore);
      to.link->poll(ignore);
      pollfd watched{to.link->wait_descriptor(), POLLIN, 0};
      return to.link->may_sleep() && ::poll(&watched, 1, 0) == 0;
    }));
  }
}

TEST_CASE("a region can outlive its endpoint", "[endpoint]") {
  std::vector<std::byte> memory(4096);
  fabric::region kept;
  {
    const std::vector<opened> ranks = open_ranks(1);
    kept = ranks[0].rails.at(0)->register_memory({.data = memory.data(), .bytes = memory.size()});
  }
  CHECK(kept.key() >> 63 == 0);
  kept = fabric::region();
}

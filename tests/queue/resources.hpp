// Memory and processor time.
#pragma once

#include <malloc.h>

#include <ctime>
#include <filesystem>
#include <functional>
#include <numeric>
#include <string>
#include <thread>

#include "kit.hpp"

namespace suite::queue {

/// A number in a `status` file of /proc.
inline std::size_t status_field(const std::string& folder, const std::string& name) {
  const std::string all = ww::detail::read_file(folder + "/status");
  return std::stoull(all.substr(all.find('\n' + name + ':') + name.size() + 2));
}

/// (all) The others send rank 0 `count` messages of two sizes each, which it leaves alone for a while. Returns by how
/// much its resident memory has grown.
inline std::size_t flood(ww::world& world, std::size_t budget, std::size_t count) {
  constexpr std::array<std::size_t, 2> sizes{4000, 100'000};
  ww::message_queue queue(world.all(), {.receive_bytes = budget});
  endpoint mine(queue);
  bytes data = pattern(0, 0, sizes[1]);
  const std::size_t before = status_field("/proc/self", "VmRSS");
  meet();
  std::vector<ww::request> sends;
  for (std::size_t i = 0; world.rank() != 0 && i < count; ++i)
    sends.push_back(queue.send(mine.stream, 0, i, data.data(), sizes.at(i % 2)));
  queue.close();
  std::vector<ww::envelope> envelopes(world.rank() == 0 ? count * static_cast<std::size_t>(world.size() - 1) : 0);
  for (ww::envelope& each : envelopes) each = mine.next();

  // The sends that complete fill at least half of the budget, and never more than all of it.
  const auto completed = [&] {
    std::size_t own = 0;
    for (std::size_t i = 0; i < sends.size(); ++i) own += sends[i].test() ? sizes.at(i % 2) : 0;
    const std::vector<std::size_t> all = gather(own);
    return std::reduce(all.begin(), all.end());
  };
  for (int tries = 0; tries < 2000 && completed() < budget / 2; ++tries) std::this_thread::sleep_for(moment() / 100);
  std::this_thread::sleep_for(20ms);
  const std::size_t held = completed();
  EXPECT(held >= budget / 2 && held <= budget);

  std::size_t most = status_field("/proc/self", "VmRSS");
  const bytes wanted = data;
  for (const ww::envelope& each : envelopes) {
    std::memset(data.data(), 0, data.size());
    queue.receive(mine.stream, each, data.data()).wait();
    EXPECT(std::memcmp(data.data(), wanted.data(), each.bytes) == 0);
  }
  for (const ww::request& each : sends) each.wait();
  most = std::max({most, before, status_field("/proc/self", "VmRSS")});
  return (most - before) << 10U;
}

WW_SCENARIO("sends complete with no receive until the budget is full", "[budget]", .ranks = {3}) {
  flood(world, 1 << 20, 40);
}

WW_SCENARIO("memory stays within the budget at ten times the data and the ranks", "[budget][slow]", .ranks = {2, 20},
            .own_processes = true) {
  constexpr std::size_t budget = 4 << 20;
  constexpr std::size_t overhead = 6 << 20;  // the ring, the proxy's frames, the connections and the envelopes
  for (const std::size_t total : {std::size_t{400}, std::size_t{4000}}) {
    const std::size_t grown = flood(world, budget, total / static_cast<std::size_t>(world.size() - 1));
    const note figures(text("%zu messages took %zu KiB", total, grown >> 10U));
    if (world.rank() == 0) EXPECT(grown <= budget + overhead);
  }
}

WW_SCENARIO("envelopes wait at their sender too, until a probe needs them", "[budget]", .ranks = {2}) {
  constexpr std::size_t count = 4000;
  ww::message_queue queue(world.all(), {.receive_bytes = 1 << 20});
  const ww::stream stream;
  std::vector<std::uint64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<ww::request> sends;
  for (std::size_t i = 0; world.rank() == 0 && i < count; ++i)
    sends.push_back(queue.send(stream, 1, i, &numbers[i], i % 2 * sizeof numbers[i]));
  queue.close();
  if (world.rank() == 0) {
    sends[1000].wait();
    std::this_thread::sleep_for(20ms);
    EXPECT(std::none_of(sends.begin() + 1600, sends.end(), std::mem_fn(&ww::request::test)));
  }
  meet();
  if (world.rank() == 0) return;
  EXPECT_EQ(endpoint(queue).next(0, 3000).bytes, 0U);
  bool is_right = true;
  for (std::size_t i = 0; i < count; i += i == 2999 ? 2 : 1) {
    const std::optional<ww::envelope> next = queue.probe(20 * moment());
    std::uint64_t got = 0;
    queue.receive(stream, next.value(), &got).wait();
    is_right = is_right && next->tag == i && got == i % 2 * i;
  }
  EXPECT(is_right);
  while (!queue.finished()) EXPECT(!queue.probe(1ms));
}

WW_SCENARIO("a destroyed queue's memory is freed, although its ended requests live on and a kernel runs", "[once]",
            .own_processes = true) {
  constexpr std::size_t size = 32 << 20;
  const auto resident = [] { return status_field("/proc/self", "RssShmem") << 10U; };
  const std::size_t before = resident();
  const bytes data(size);
  const ww::stream stream;
  const gate busy;
  ww::message_queue queue(world.all());
  const ww::request ended = queue.send(stream, right_of(world), 0, data.data(), size);
  ended.wait();
  meet();
  EXPECT(resident() > before + size / 2);
  meet();
  queue = {};
  for (int tries = 0; tries < 2000 && resident() > before + size / 2; ++tries) std::this_thread::sleep_for(5ms);
  EXPECT(resident() <= before + size / 2);
  EXPECT(ended.test());
  meet();
}

WW_SCENARIO("queues keep no arena of a window's, and a new window frees their surplus", "[once]",
            .own_processes = true) {
  constexpr std::size_t mebibyte = 1 << 20;
  const ww::team alone = world.all().split(world.rank(), 0);
  const auto with_queue = [&](std::size_t budget) { ww::message_queue(alone, {.receive_bytes = budget}).close(); };
  const std::size_t before = segment_bytes();
  auto large = world.allocate<char>(200 * mebibyte);
  auto pin = world.allocate<char>(20 * mebibyte);  // in an arena as large, which has room for a pool
  with_queue(16 * mebibyte);
  world.release(std::move(large));
  world.release(std::move(pin));
  EXPECT(segments_shrink_to(before + 48 * mebibyte));

  for (const std::size_t budget : {64U, 128U, 256U}) with_queue(budget * mebibyte);
  with_queue(1);  // which collects the last of those
  const std::size_t most = segment_bytes();
  const auto small = world.allocate<char>(1);
  EXPECT(segments_shrink_to(most - (18 + 60 + 116) * mebibyte));  // all pools but the last
  EXPECT(segment_bytes() >= before + 228 * mebibyte);
}

WW_SCENARIO("keys that count up leave nothing behind", "[once]", .own_processes = true) {
  std::uint64_t key = 0;
  const auto use_keys = [&](std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      ww::message_queue(world.all(), {.key = ++key, .receive_bytes = 1000}).close();
      world.release(world.allocate<int>(1, {.key = key}));
    }
  };
  const auto heap_bytes = [] { return ::mallinfo2().uordblks; };
  use_keys(30);
  const std::size_t before = heap_bytes();
  if (before == 0) skip("a sanitizer's heap keeps no such count");
  constexpr std::size_t keys = 600;
  use_keys(keys);
  // The control plane keeps its messages until the next heartbeat.
  for (int tries = 0; tries < 500 && heap_bytes() > before + 50 * keys; ++tries) std::this_thread::sleep_for(10ms);
  const note figures(text("%zu bytes, and then %zu", before, heap_bytes()));
  EXPECT(heap_bytes() <= before + 50 * keys);
  meet();
}

WW_SCENARIO("a window in a destroyed queue's memory starts as zeroes", "[destroy]", .ranks = {2}) {
  constexpr std::size_t size = 1 << 20;
  for (int i = 0; i < 2; ++i) {  // making the second frees the first
    ww::message_queue queue(world.all(), {.receive_bytes = size});
    endpoint mine(queue);
    mine.send(right_of(world), 0, size, memory::device);
    mine.receive(mine.next());
    EXPECT(mine.received_rightly());
    mine.await_sends();
    queue = {};
    meet();
  }
  const ww::message_queue last(world.all(), {.receive_bytes = 8 * size});
  const auto window = world.allocate<unsigned char>(size);
  const ww::stream stream;
  bytes found(size, 1);
  ww::copy(stream, found.data(), window.data(), size);
  stream.synchronize();
  EXPECT(found == bytes(size));
}

WW_SCENARIO("a sender hears of a pull's progress, and a failed receive keeps no mapping", "[once]",
            .own_processes = true) {
  constexpr std::size_t size = 24 << 20;
  const std::size_t before = segment_bytes();
  const auto driver = ww::detail::queue::make_driver(world.all(), {.receive_bytes = 1000});
  ww::detail::queue::engine& engine = driver->checked();
  const bool pulls = engine.routes().shares_memory(right_of(world));
  auto source = world.allocate<char>(size);
  const ww::stream stream;
  bytes room(size);
  const auto sent = engine.send(stream, right_of(world), 0, source.data(), size);
  if (const auto got = engine.receive(stream, driver->probe({}, {}, ww::never).value(), room.data()))
    driver->wait(*got);
  driver->wait(*sent);
  EXPECT(!pulls || (sent->pulled != 0 && sent->pulled < size));

  engine.send(stream, right_of(world), 1, source.data(), size);
  const ww::envelope next = driver->probe({}, {}, ww::never).value();
  meet();
  std::shared_ptr<ww::detail::queue::transfer> failed;
  {
    const gate busy;
    failed = engine.receive(busy.stream, next, room.data());
    meet();
    driver->disown();
    driver->wait(*failed);
  }
  EXPECT(failed->failure.has_value());
  world.release(std::move(source));
  EXPECT(segments_shrink_to(before + size));
}

WW_SCENARIO("an idle queue's thread does not wake, and a long probe sleeps", "[once]", .own_processes = true) {
  ww::message_queue queue(world.all());
  pass_round(queue);
  meet();
  std::string thread;
  for (const auto& each : std::filesystem::directory_iterator("/proc/self/task")) {
    if (ww::detail::read_file(each.path() / "comm").starts_with("warpweft:queue")) thread = each.path();
  }
  const auto switches = [&] {
    return status_field(thread, "voluntary_ctxt_switches") + status_field(thread, "nonvoluntary_ctxt_switches");
  };
  const auto own_time = [] {
    timespec used{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  };
  EXPECT(!queue.probe(100ms));
  const std::size_t switched = switches();
  const std::chrono::nanoseconds used = own_time();
  for (int i = 0; i < 30; ++i) EXPECT(!queue.probe(10ms));
  EXPECT(own_time() - used < 15ms);
  EXPECT(switches() - switched < 10);
  EXPECT(ww::detail::read_file(thread + "/status").find("(sleeping)") != std::string::npos);
  meet();
}

}  // namespace suite::queue

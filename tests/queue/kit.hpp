// Messages whose bytes can be checked, in either kind of memory, and a stream that a test can hold up.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <list>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <vector>

#include <warpweft/message_queue.hpp>

#include "support/scenario.hpp"

namespace suite::queue {

using namespace std::chrono_literals;
using bytes = std::vector<unsigned char>;

enum class memory : bool { host, device };

inline memory alternate(std::uint64_t turn) { return turn % 2 == 0 ? memory::host : memory::device; }

/// It repeats after a prime number of bytes, so a piece at a wrong offset shows.
inline bytes pattern(int source, std::uint64_t tag, std::size_t size) {
  constexpr std::size_t period = 1021;
  bytes all(size);
  std::uint64_t state = (tag * 1000) + static_cast<std::uint64_t>(source);
  for (std::size_t at = 0; at < std::min(size, period); ++at) {
    state = (state * 6364136223846793005U) + 1442695040888963407U;
    all[at] = static_cast<unsigned char>(state >> 56U);
  }
  for (std::size_t done = period; done < size; done *= 2)
    std::memcpy(&all[done], all.data(), std::min(done, size - done));
  return all;
}

/// A message's memory, which is not aligned and lies between two guard bytes, and its request.
class message {
 public:
  message(ww::stream_view on, memory where, const bytes& contents) : host_(contents.size() + 2, guard) {
    std::copy(contents.begin(), contents.end(), host_.begin() + 1);
    if (where == memory::host) return;
    device_ = ww::buffer<unsigned char>(host_.size());
    ww::copy(on, device_.data(), host_.data(), host_.size());
  }

  [[nodiscard]] unsigned char* data() { return (device_.size() != 0 ? device_.data() : host_.data()) + 1; }

  /// Waits for the request.
  bool holds(ww::stream_view on, const bytes& wanted) {
    request.wait();
    ww::copy(on, host_.data(), device_.data(), device_.size());
    on.synchronize();
    return host_.front() == guard && host_.back() == guard && host_.size() == wanted.size() + 2 &&
           std::equal(wanted.begin(), wanted.end(), host_.begin() + 1);
  }

 private:
  static constexpr unsigned char guard = 0xa5;

  bytes host_;
  ww::buffer<unsigned char> device_;

 public:
  ww::envelope envelope;
  ww::request request;  // last, so that it waits before the memory goes
};

/// One thread's use of a queue.
class endpoint {
 public:
  explicit endpoint(ww::message_queue& of) : queue(of) {}
  endpoint(const endpoint&) = delete;
  endpoint& operator=(const endpoint&) = delete;
  /// After a failed expectation, nobody may receive what is left.
  ~endpoint() {  // NOLINT(bugprone-exception-escape): only an empty queue would throw
    if (std::uncaught_exceptions() != 0) queue.cancel();
  }

  const ww::request& send(int peer, std::uint64_t tag, std::size_t size, memory where = memory::host) {
    message& made = sent.emplace_back(stream, where, pattern(queue.rank(), tag, size));
    return made.request = queue.send(stream, peer, tag, made.data(), size);
  }

  const ww::request& receive(const ww::envelope& which, memory where = memory::host) {
    message& made = received.emplace_back(stream, where, bytes(which.bytes));
    made.envelope = which;
    return made.request = queue.receive(stream, which, made.data());
  }

  ww::envelope next(std::optional<int> source = {}, std::optional<std::uint64_t> tag = {}) {
    const std::optional<ww::envelope> found = queue.probe(source, tag, 20 * moment());
    if (!found) throw std::runtime_error("no message came");
    return *found;
  }

  /// Waits for the receives, and returns whether each has its bytes.
  bool received_rightly() {
    bool right = true;
    for (; !received.empty(); received.pop_front()) {
      const ww::envelope& its = received.front().envelope;
      right = received.front().holds(stream, pattern(its.source, its.tag, its.bytes)) && right;
    }
    return right;
  }

  void await_sends() {
    for (; !sent.empty(); sent.pop_front()) sent.front().request.wait();
  }

  ww::message_queue& queue;
  ww::stream stream;
  std::list<message> sent;
  std::list<message> received;
};

/// (all) Every rank sends a long message to the next, and checks the one that it gets.
inline void pass_round(ww::message_queue& queue) {
  endpoint mine(queue);
  mine.send((queue.rank() + 1) % queue.size(), 77, 300'000);
  const ww::envelope next = mine.next(std::nullopt, 77);
  EXPECT_EQ(next.source, (queue.rank() + queue.size() - 1) % queue.size());
  mine.receive(next);
  EXPECT(mine.received_rightly());
  mine.await_sends();
}

/// The bytes that the library has allocated or mapped in this process.
inline std::size_t segment_bytes() {
  ww::detail::platform::segment_directory& directory = ww::detail::platform::segments.get();
  const std::scoped_lock lock(directory.mutex);
  std::size_t total = 0;
  for (const auto& [serial, each] : directory.owned) total += each->size();
  return total;
}

/// Whether that many or fewer are left in a while.
inline bool segments_shrink_to(std::size_t most) {
  for (int tries = 0; tries < 2000 && segment_bytes() > most; ++tries) std::this_thread::sleep_for(5ms);
  return segment_bytes() <= most;
}

static WARPWEFT_KERNEL void wait_until_open(int* is_open) {
  while (ww::local_fetch_add(is_open, 0) == 0) continue;
}

static WARPWEFT_KERNEL void set_open(int* is_open) { ww::local_fetch_add(is_open, 1); }

/// A stream that is behind a running kernel until `open`.
class gate {
 public:
  gate() { ww::launch(stream, {1, 1}, wait_until_open, is_open_.data()); }
  gate(const gate&) = delete;
  gate& operator=(const gate&) = delete;
  ~gate() { open(); }  // NOLINT(bugprone-exception-escape): its stream could never end

  void open() { ww::launch(opener_, {1, 1}, set_open, is_open_.data()); }

 private:
  ww::buffer<int> is_open_{1};
  ww::stream opener_;

 public:
  ww::stream stream;
};

}  // namespace suite::queue

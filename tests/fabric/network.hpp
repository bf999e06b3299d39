// Endpoints with a region each, all driven by one thread.
#pragma once

#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <deque>
#include <numeric>

#include "ranks.hpp"
#include "support/catch.hpp"

inline constexpr std::size_t half = 256 * 1024;

inline constexpr fabric::endpoint::write_mode plain_write(false, false);
inline constexpr fabric::endpoint::write_mode with_cq_data(true, false);
inline constexpr fabric::endpoint::write_mode until_delivered(false, true);
inline constexpr auto ignore = [](const fabric::completion& /*unused*/) {};

/// What a child that does `misuse` says as the model ends it.
inline std::string last_words(const std::function<void()>& misuse) {
  int ending = 0;
  std::string said = standard_error_of([&] {
    const pid_t child = ::fork();
    if (child == 0) {
      const rlimit no_core{};
      ::setrlimit(RLIMIT_CORE, &no_core);
      (void)std::signal(SIGABRT, SIG_DFL);
      misuse();
      ::_exit(0);
    }
    ::waitpid(child, &ending, 0);
  });
  CHECK(WTERMSIG(ending) == SIGABRT);
  return said;
}

/// Memory that only the model can touch. Its file stands for a dma-buf.
class device_page {
 public:
  device_page() {
    REQUIRE(::ftruncate(file_.get(), bytes) == 0);
    data_ = ::mmap(nullptr, bytes, PROT_NONE, MAP_SHARED, file_.get(), 0);
  }
  device_page(const device_page&) = delete;
  device_page& operator=(const device_page&) = delete;
  ~device_page() { ::munmap(data_, bytes); }

  [[nodiscard]] ww::detail::foreign_memory for_nic(
      ww::detail::memory_interface whose = ww::detail::memory_interface::cuda) const {
    return {data_, bytes, whose, 0, file_.get()};
  }

  [[nodiscard]] std::uint32_t first_word() const {
    std::uint32_t word = 0;
    return ::pread(file_.get(), &word, sizeof word, 0) == sizeof word ? word : UINT32_MAX;
  }

 private:
  static constexpr std::size_t bytes = 4096;
  ww::detail::file_descriptor file_{::memfd_create("device", 0)};
  void* data_ = nullptr;
};

/// A rank with one region: a source in its first half, and a destination in its second.
struct connected_rank {
  explicit connected_rank(std::unique_ptr<fabric::endpoint> rail, std::uint32_t first)
      : memory(2 * half / sizeof(std::uint32_t)),
        link(std::move(rail)),
        region(link->register_memory({.data = memory.data(), .bytes = 2 * half})) {
    std::iota(source(), destination(), first);
  }
  connected_rank(const connected_rank&) = delete;
  connected_rank& operator=(const connected_rank&) = delete;
  ~connected_rank() { link->shut_down(); }

  std::uint32_t* source() { return memory.data(); }
  std::uint32_t* destination() { return source() + (half / sizeof(std::uint32_t)); }
  bool holds(connected_rank& from, std::size_t bytes) { return std::memcmp(destination(), from.source(), bytes) == 0; }

  std::vector<std::uint32_t> memory;
  std::unique_ptr<fabric::endpoint> link;
  fabric::region region;
  std::vector<fabric::completion> seen;
};

struct network {
  explicit network(int size, const std::function<void(fabric::request&)>& adjust = {}) {
    std::uint32_t first = 1;
    for (opened& rank : open_ranks(size, adjust)) {
      REQUIRE(rank.message == "");
      ranks.emplace_back(std::move(rank.rails.at(0)), first += 1000000);
    }
  }

  void poll() {
    for (connected_rank& rank : ranks)
      rank.link->poll([&](const fabric::completion& one) { rank.seen.push_back(one); });
  }

  void post(const std::function<fabric::posted()>& call) {
    fabric::posted outcome = fabric::posted::again;
    eventually([&] { return (outcome = call()) != fabric::posted::again || (poll(), false); });
    REQUIRE(outcome == fabric::posted::yes);
  }

  void await(const std::function<bool()>& done) {
    REQUIRE(eventually([&] { return poll(), done(); }));
    for (const connected_rank& rank : ranks) {
      for (const fabric::completion& one : rank.seen) REQUIRE(one.error == 0);
    }
  }

  fabric::context* op() { return &contexts.emplace_back(); }

  fabric::transfer put(connected_rank& from, int peer, std::size_t bytes, std::size_t offset = 0) {
    const fabric::region& to = at(peer).region;
    return {peer, from.source() + (offset / 4), from.region.descriptor(), bytes, to.address() + half + offset, to.key(),
            op()};
  }

  connected_rank& at(int rank) { return ranks.at(static_cast<std::size_t>(rank)); }

  std::deque<fabric::context> contexts;  // outlives the endpoints
  std::deque<connected_rank> ranks;
};

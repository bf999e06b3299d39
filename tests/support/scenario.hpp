// A scenario is a function of a world that every rank runs, registered as a Catch2 test case:
//
//   WW_SCENARIO("each rank knows the size", "[world]", .ranks = {2, 3}) { EXPECT(world.size() > 1); }
//
// The environment says how the ranks run; see README.md. A scenario is the same source on every back end, so it
// reaches device memory only through kernels, `upload` and `download`.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <warpweft/warpweft.hpp>

#include "expect.hpp"

namespace suite {

/// What a rank's world is made from. The library's own variables fill in the options that are left unset.
struct setup {
  ww::options options;
  ww::detail::tuning tuning;
};

/// The route that `adjust` chooses, whatever the configuration.
inline void direct_route(setup& made, int /*rank*/) { made.options.direct = true; }
inline void network_route(setup& made, int /*rank*/) { made.options.direct = false; }

struct plan {
  std::vector<int> ranks{2};  ///< It runs once with each of these sizes.
  /// It gets a world that it may break or move from. Otherwise it shares one, and must leave it healthy.
  bool own_world = false;
  /// It gets new processes whatever the configuration, and a world of its own.
  bool own_processes = false;
  /// Changes the configuration for one rank, and implies a world of its own.
  void (*adjust)(setup&, int rank) = nullptr;
};

struct registration {
  registration(void (*body)(ww::world&), place where, const char* name, const char* tags, plan how) noexcept;
};

// Everything below, and every expectation, is for the thread that runs the scenario.

/// (all) Runs `body` in a further world of the same ranks, on a new thread. Throws what it or the constructor threw.
void with_world(const std::function<void(setup&, int rank)>& adjust, const std::function<void(ww::world&)>& body);
inline void with_world(const std::function<void(ww::world&)>& body) { with_world(nullptr, body); }

// `ww::world{}` and `failed.shrink()`, out of line so that the code which builds a world is compiled once.
ww::world default_world();
ww::world shrunk(ww::world& failed);

/// (all) Every rank's bytes in order, carried by the harness and not by the library.
std::string gather_bytes(std::string_view mine);

template <class T>
std::vector<T> gather(const T& mine) {
  const std::string bytes = gather_bytes({reinterpret_cast<const char*>(&mine), sizeof mine});
  std::vector<T> everyone(bytes.size() / sizeof(T));
  std::memcpy(everyone.data(), bytes.data(), bytes.size());
  return everyone;
}

/// (all) A barrier that works whatever has become of the world, and that moves none of its traffic along.
inline void meet() { gather_bytes({}); }

/// (all) Ends the scenario, and says in the output that it was skipped.
[[noreturn]] void skip(const std::string& why);

/// With `own_processes`: this rank leaves the scenario by raising `signal`, or by `std::exit(0)` if that is 0.
/// Later gathers are among the others. A stopped process is killed when the scenario ends.
[[noreturn]] void drop_out(int signal);
/// The same for a rank that brings about that end by other means.
void announce_drop_out(int signal);

/// A rank's own process keeps every file descriptor below this open. With it as the limit, no new one can be opened,
/// whichever the library's threads close meanwhile.
inline constexpr int reserved_descriptors = 64;

/// Whether each rank has a process to itself.
bool in_own_process();

/// (all) Whether "device" memory is ordinary memory on every rank: the CPU back end, not guarded.
bool device_memory_is_host();

/// `count` times WW_TEST_SCALE percent, and at least 1: for repetitions that slow configurations can do without.
std::size_t scaled(std::size_t count);

/// One second by default, and longer in step with WW_TEST_TIME_LIMIT: the unit of time-outs that a scenario waits out.
std::chrono::milliseconds moment();

/// For `adjust`: every rank times out after a `moment()`.
inline void impatient(setup& made, int /*rank*/) { made.options.timeout = moment(); }

/// With WW_TEST_DEVICE_WINDOWS, an automatic window that takes no atomics goes to device memory.
ww::window_options placed(ww::window_options wanted);

/// WW_TEST_SEED, the same on every rank.
std::uint64_t seed();

inline int right_of(const ww::world& world) { return (world.rank() + 1) % world.size(); }
inline int left_of(const ww::world& world) { return (world.rank() + world.size() - 1) % world.size(); }

/// A copy between any two kinds of memory, complete on return.
void copy_bytes(void* dst, const void* src, std::size_t bytes);

template <class T>
std::vector<T> download(const T* data, std::size_t count) {
  std::vector<T> values(count);
  copy_bytes(values.data(), data, count * sizeof(T));
  return values;
}

/// A buffer's or a window's local elements.
template <class Owner>
auto download(const Owner& owner) {
  return download(owner.data(), owner.size());
}

template <class T>
ww::buffer<T> upload(const std::vector<T>& values) {
  ww::buffer<T> out(values.size());
  copy_bytes(out.data(), values.data(), values.size() * sizeof(T));
  return out;
}

/// (all) Attaches device memory, or skips the scenario on a GPU whose running kernels would not see writes to it.
template <class T>
ww::window<T> attach_or_skip(ww::world& world, T* data, std::size_t count) {
  try {
    return world.attach(data, count);
  } catch (const ww::error& refusal) {
    if (std::strstr(refusal.what(), "coarse-grained") == nullptr) throw;
    skip("this GPU's plain memory is not coherent");
  }
}

/// Launches a kernel and waits for it as `world.synchronize` does.
template <class Kernel, class... Arguments>
void run(ww::world& world, ww::grid grid, Kernel kernel, Arguments... arguments) {
  ww::stream stream;
  ww::launch(stream, grid, kernel, arguments...);
  world.synchronize(stream);
}

}  // namespace suite

#define WW_JOIN_EXPANDED(left, right) left##right
#define WW_JOIN(left, right) WW_JOIN_EXPANDED(left, right)
#define WW_SCENARIO_NAMED(body, name, tags, ...)                                                                  \
  static void body(ww::world& world);                                                                             \
  static const ::suite::registration WW_JOIN(body, _registration)(body, ::suite::place(__FILE__, __LINE__), name, \
                                                                  tags, ::suite::plan{__VA_ARGS__});              \
  static void body([[maybe_unused]] ww::world& world)

/// After the name and the tags come the fields of `suite::plan`, at least one.
#define WW_SCENARIO(name, tags, ...) WW_SCENARIO_NAMED(WW_JOIN(scenario_, __COUNTER__), name, tags, __VA_ARGS__)

// One rank of the harness. This is the only translation unit of a scenario program that constructs a world.
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <thread>

#include "runner.hpp"
#include "scenario.hpp"

namespace suite {
namespace {

#if defined(WARPWEFT_CPU)
constexpr bool on_cpu = true;
#else
constexpr bool on_cpu = false;
#endif

struct scenario {
  void (*body)(ww::world&);
  place where;
  plan how;
};

std::map<std::string, scenario>& scenarios() {
  static std::map<std::string, scenario> all;
  return all;
}

struct rank_state {
  const link& runner;
  int rank;
  bool own_process;
  int size = 0;
  std::uint64_t expectations = 0;
  std::uint64_t failures = 0;
  std::vector<std::string> notes{};
};

rank_state*& this_threads_rank() {
  thread_local rank_state* state = nullptr;
  return state;
}

rank_state& me() {
  if (this_threads_rank() == nullptr) throw std::logic_error("the harness was called from outside a scenario's thread");
  return *this_threads_rank();
}

struct skipped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Neighbours differ in lane width, progress and route, so that every pair of kinds meets among four ranks.
void mix(setup& made, int rank) {
  if (rank % 2 == 1) {
    made.options.cpu_lanes = 6;
    made.options.progress = ww::progress_mode::thread;
  }
  if (rank % 4 == 2) made.options.direct = false;
}

setup configured(int rank) {
  setup made;
  // The library's own time-out comes first, because its message says who waited for what.
  if (variable("WARPWEFT_TIMEOUT").empty()) made.options.timeout = std::chrono::milliseconds(time_limit() * 1000 / 3);
  made.tuning.ring_slots = static_cast<std::uint32_t>(variable("WW_TEST_RING_SLOTS", made.tuning.ring_slots));
  made.tuning.first_index = variable("WW_TEST_FIRST_INDEX", made.tuning.first_index);
  made.tuning.skip_ordering = variable("WW_TEST_SKIP_ORDERING", 0) != 0;
  made.tuning.skip_flush = variable("WW_TEST_SKIP_FLUSH", 0) != 0;
  made.tuning.last_rail_stands_by = variable("WW_TEST_STANDBY", 0) != 0;
  made.tuning.restless_rails = rank == 0 && variable("WW_TEST_RESTLESS_RAILS", 0) != 0;
  if (variable("WW_TEST_MIX", 0) != 0) mix(made, rank);
  return made;
}

/// Keeps a loopback port from other programs. It is bound but not listening, so rank 0 can still bind it.
class reserved_port {
 public:
  reserved_port() : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const int on = 1;
    address_.sin_family = AF_INET;
    address_.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t length = sizeof address_;
    auto* address = reinterpret_cast<sockaddr*>(&address_);
    if (::setsockopt(socket_.socket(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        ::bind(socket_.socket(), address, length) != 0 || ::getsockname(socket_.socket(), address, &length) != 0) {
      throw std::runtime_error("no loopback port for the rendezvous");
    }
  }

  [[nodiscard]] int number() const { return ntohs(address_.sin_port); }

 private:
  link socket_;
  sockaddr_in address_{};
};

void gather_for_bootstrap(std::span<const std::byte> mine, std::span<std::byte> everyone) {
  const std::string all = gather_bytes({reinterpret_cast<const char*>(mine.data()), mine.size()});
  if (all.size() != everyone.size()) throw std::logic_error("the ranks gave bootstrap::all_gather different sizes");
  std::memcpy(everyone.data(), all.data(), all.size());
}

std::unique_ptr<ww::world> join(const std::function<void(setup&, int)>& adjust) {
  const rank_state& state = me();
  setup made = configured(state.rank);
  if (!state.own_process) {
    if (adjust) adjust(made, state.rank);
    const ww::bootstrap own{state.rank, state.size, gather_for_bootstrap};
    return std::make_unique<ww::world>(ww::detail::make_tuned_world(&own, made.options, made.tuning));
  }
  const reserved_port port;
  made.options.rank = state.rank;
  made.options.size = state.size;
  made.options.root = text("127.0.0.1:%d", gather(port.number()).front());
  made.options.job = "tests";  // so that no key is made in the home folder
  if (adjust) adjust(made, state.rank);
  return std::make_unique<ww::world>(ww::detail::make_tuned_world(nullptr, made.options, made.tuning));
}

using world_cache = std::map<int, std::unique_ptr<ww::world>>;  // by size

void play(const scenario& chosen, world_cache& shared) {
  if (chosen.how.own_world || chosen.how.own_processes || chosen.how.adjust != nullptr) {
    with_world(chosen.how.adjust, chosen.body);
    return;
  }
  auto& world = shared[me().size];
  if (!world) world = join(nullptr);
  try {
    chosen.body(*world);
    meet();
    world->check();
  } catch (const skipped&) {
    throw;
  } catch (...) {
    world->abort();  // the other ranks may be waiting for this one
    throw;
  }
}

void play_and_report(const std::string& name, world_cache& shared) {
  const auto found = scenarios().find(name);
  if (found == scenarios().end()) {
    fail("this binary has no such scenario");
    return;
  }
  try {
    play(found->second, shared);
  } catch (const skipped& why) {
    me().runner.send(word::skipped, why.what());
  } catch (const ww::error& failure) {
    fail(text("threw %s: %s", ww::to_string(failure.status()), failure.what()), found->second.where);
  } catch (const std::exception& failure) {
    fail(text("threw: %s", failure.what()), found->second.where);
  }
}

/// Why this machine has no device memory of the configured kind, or an empty string.
std::string why_unavailable() {
  const thrown outcome = attempt([] { return ww::buffer<std::byte>(1); });
  const bool lacking = !on_cpu || outcome.status == ww::status::unsupported;
  return lacking && variable("WW_TEST_NEVER_SKIP", 0) == 0 ? outcome.message : "";
}

}  // namespace

void serve(const link& runner, int rank, bool own_process) {
  rank_state state{runner, rank, own_process};
  this_threads_rank() = &state;
  for (int taken = 0; own_process && taken >= 0 && taken < reserved_descriptors - 1;)
    taken = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  if (const std::string why = why_unavailable(); !why.empty()) {
    runner.send(word::unavailable, why);
  } else {
    world_cache shared;
    while (const auto order = runner.receive()) {
      state.size = std::stoi(order->text);
      state.expectations = state.failures = 0;
      play_and_report(order->text.substr(order->text.find(' ') + 1), shared);
      runner.send(word::done, std::to_string(state.expectations));
    }
    // From the largest down, so that every rank ends its worlds in the same order.
    while (!shared.empty()) shared.erase(std::prev(shared.end()));
  }
  this_threads_rank() = nullptr;
}

registration::registration(void (*body)(ww::world&), place where, const char* name, const char* tags,
                           plan how) noexcept {
  register_test_case({name, tags, where.file, where.line, how.ranks, how.own_processes});
  scenarios().emplace(name, scenario{body, where, std::move(how)});
}

// A world makes its device the thread's current one, so a new thread leaves the shared worlds' settings alone.
void with_world(const std::function<void(setup&, int)>& adjust, const std::function<void(ww::world&)>& body) {
  std::exception_ptr failure;
  std::thread([&, &state = me()] {
    this_threads_rank() = &state;
    try {
      body(*join(adjust));
    } catch (...) {
      failure = std::current_exception();
    }
  }).join();
  if (failure) std::rethrow_exception(failure);
}

ww::world default_world() { return {}; }
ww::world shrunk(ww::world& failed) { return failed.shrink(); }

std::string gather_bytes(std::string_view mine) {
  me().runner.send(word::gather, mine);
  auto answer = me().runner.receive();
  if (!answer || answer->kind != word::gathered) throw std::runtime_error("another rank ended the scenario early");
  return std::move(answer->text);
}

void skip(const std::string& why) {
  meet();
  throw skipped(why);
}

void announce_drop_out(int signal) {
  if (!me().own_process) throw std::logic_error("drop_out needs a scenario with own_processes");
  me().runner.send(word::dropping, std::to_string(signal));
}

void drop_out(int signal) {
  announce_drop_out(signal);
  if (signal != 0) (void)std::raise(signal);
  std::exit(0);
}

bool in_own_process() { return me().own_process; }

bool device_memory_is_host() {
  const bool mine = on_cpu && variable("WARPWEFT_CPU_MEMORY") != "guarded";
  return gather_bytes(mine ? "" : "no").empty();
}

std::size_t scaled(std::size_t count) { return std::max<std::size_t>(1, count * variable("WW_TEST_SCALE", 100) / 100); }

std::chrono::milliseconds moment() { return std::chrono::milliseconds(time_limit() * 1000 / 60); }

ww::window_options placed(ww::window_options wanted) {
  if (wanted.placement == ww::placement::automatic && !wanted.atomics && variable("WW_TEST_DEVICE_WINDOWS", 0) != 0)
    wanted.placement = ww::placement::device;
  return wanted;
}

std::uint64_t seed() { return variable("WW_TEST_SEED", 1); }

void copy_bytes(void* dst, const void* src, std::size_t bytes) {
  ww::stream stream;
  ww::copy(stream, static_cast<std::byte*>(dst), static_cast<const std::byte*>(src), bytes);
  stream.synchronize();
}

void pass() { ++me().expectations; }

void fail(const std::string& what, place where) {
  constexpr std::uint64_t most_reported = 5;
  rank_state& state = me();
  ++state.expectations;
  if (++state.failures > most_reported) return;
  std::string report = text("%s:%d: %s", where.file, where.line, what.c_str());
  for (const std::string& line : state.notes) report += "\n  " + line;
  state.runner.send(word::failed, report);
}

note::note(std::string line) { me().notes.push_back(std::move(line)); }
note::~note() { this_threads_rank()->notes.pop_back(); }

void thrown::expect(ww::status wanted, std::initializer_list<std::string_view> words, place where) const {
  if (status != wanted) {
    fail(text("%s, not %s: %s", ww::to_string(status), ww::to_string(wanted), message.c_str()), where);
    return;
  }
  pass();
  for (const std::string_view one : words) {
    if (message.find(one) != std::string::npos) continue;
    fail(text("the message lacks \"%s\": %s", std::string(one).c_str(), message.c_str()), where);
  }
}

}  // namespace suite

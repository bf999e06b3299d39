// endings CASE [ARGUMENT...]: programs that end badly, or that run in unfriendly surroundings. `endings.sh` judges
// them.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <warpweft/warpweft.hpp>

namespace ww = warpweft;
using namespace std::chrono_literals;

namespace {

std::vector<std::string> arguments;  // NOLINT(*-non-const-global-variables): set once

void meet(const ww::world& world) {
  const ww::stream stream;
  ww::barrier(stream, world.all());
  world.synchronize(stream);
}

/// Prints how the next barrier ends, and how soon.
void report_barrier(const ww::world& world) {
  const auto began = std::chrono::steady_clock::now();
  try {
    meet(world);
  } catch (const ww::error& failure) {
    std::printf("%s, %zu lost, %s\n", ww::to_string(failure.status()), world.lost_ranks().size(),
                std::chrono::steady_clock::now() - began < 2s ? "promptly" : "late");
  }
}

void unhandled() {
  const ww::world world;
  const ww::stream stream;
  ww::barrier(stream, world.all().channel(99));
  if (arguments[1] == "abort") world.abort();
  if (arguments[1] == "exit") {
    std::this_thread::sleep_for(100ms);
    std::exit(0);
  }
  std::puts("main has ended");
}

void crash() {
  const ww::world world;
  meet(world);
  if (world.rank() == 1) {
    std::this_thread::sleep_for(50ms);
    arguments[1] == "exit" ? std::exit(3) : (void)std::raise(std::stoi(arguments[1]));
  }
  report_barrier(world);
}

void global_world() {
  static const ww::world world;
  meet(world);
  if (world.rank() == 1) std::exit(3);
  report_barrier(world);
}

void exit_in_allocate() {
  ww::world world;
  (void)std::signal(SIGALRM, [](int) { std::exit(3); });  // NOLINT(*-signal-handler,cert-*): as applications do
  ::ualarm(20'000, 0);
  for (int i = 0; i < 100'000; ++i) world.release(world.allocate<int>(1));
}

struct last_words {
  std::optional<ww::world> world;

  last_words() = default;
  last_words(const last_words&) = delete;
  last_words& operator=(const last_words&) = delete;
  ~last_words() {  // NOLINT(bugprone-exception-escape): the test then fails
    meet(*world);
    std::puts("met at exit");
  }
};

void global_destructor() {
  static last_words made_first;
  made_first.world.emplace();
}

void forked_child() {
  ww::world world;
  const ww::signal_array go = world.allocate_signals(1);
  const ww::stream stream;
  ww::wait_until(stream, world, go[0], 1);
  const pid_t child = ::fork();
  if (child == 0) return;
  int ending = -1;
  ::waitpid(child, &ending, 0);
  ww::signal_add(ww::stream(), world, 0, go[0]);
  world.synchronize(stream);
  std::printf("the child ended with %d\n", ending);
}

void blocked_signal() {
  const ww::world world({.cpu_lanes = 3});
  const ww::stream stream;
  ww::barrier(stream, world.all());
  world.synchronize(stream);
  sigset_t wanted{};
  ::sigemptyset(&wanted);
  ::sigaddset(&wanted, SIGUSR1);
  ::pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  ::kill(::getpid(), SIGUSR1);
  std::this_thread::sleep_for(50ms);
  std::printf("signal %d\n", ::sigwaitinfo(&wanted, nullptr));
}

void own_handler() {
  void (*const handler)(int) = [](int) {};
  (void)std::signal(SIGTERM, handler);
  const ww::world world;
  std::puts(std::signal(SIGTERM, SIG_DFL) == handler ? "kept" : "replaced");
}

void closed_outputs() {
  const int report = ::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 10);
  for (const int number : {0, 1, 2}) ::close(number);
  const ww::world world;
  for (int i = 0; i < 3; ++i) {
    meet(world);
    for (const int number : {0, 1, 2}) ::dprintf(number, "%64s\n", "");
  }
  ::dprintf(report, "survived\n");
}

void inheritance() {
  const ww::world world;
  meet(world);
  meet(world);
  if (std::system("ls -l /proc/self/fd/ | grep -c -e socket -e anon_inode -e memfd") < 0)
    std::abort();  // NOLINT(cert-env33-c,bugprone-command-processor)
}

void no_descriptors() {
  // The world's threads open and close descriptors at any time, so all those below the limit are taken before it
  // starts.
  constexpr int most = 64;
  for (int taken = 0; taken >= 0 && taken < most - 1;) taken = ::dup(STDERR_FILENO);
  const ww::world world;
  const rlimit few{most, most};
  if (world.rank() == std::stoi(arguments[1])) ::setrlimit(RLIMIT_NOFILE, &few);
  // The ranks meet on the control plane, so that neither connects to the other before the limit holds.
  ww::detail::owner_access::inside(world).core()->all_gather({}, "the limit", {});
  report_barrier(world);
}

void large_window() {
  ww::world world;
  (void)world.allocate<char>(std::size_t{2} << 30U);
}

void absent_scratch() {
  const ww::stream stream;
  ww::launch(stream, {}, +[] { *ww::block_scratch<volatile int>() = 1; });
}

void host_touch() {
  const ww::buffer<int> device(1);
  *static_cast<volatile int*>(device.data()) = 1;
}

void plugins() {
  const auto meet_in = [](void* module) { reinterpret_cast<void (*)()>(::dlsym(module, "meet_in_plugin"))(); };
  void* first = ::dlopen(arguments[1].c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* second = ::dlopen(arguments[2].c_str(), RTLD_NOW | RTLD_DEEPBIND);
  meet_in(first);
  meet_in(second);
  ::dlclose(first);
  meet_in(second);
  std::puts("it lives on");
}

/// Rank 0 returns as soon as its kernel has queued the data.
void leave_early() {
  ww::world world;
  const auto window = world.allocate<char>(std::stoul(arguments[1]) << 20U);
  const ww::signal_array arrived = world.allocate_signals(1);
  const ww::stream stream;
  if (world.rank() == 0)
    return ww::put_signal_async(stream, world, window.remote(1), window.local(), window.size(), arrived[0]);
  ww::consume(stream, world, arrived[0]);
  world.synchronize(stream);
  std::puts("all arrived");
}

void run(const char* command) {
  if (std::system(command) != 0) std::abort();  // NOLINT(cert-env33-c,bugprone-command-processor)
}

void drop_packets() { run("tc qdisc replace dev lo root pfifo limit 0"); }

/// Ends `drop_packets`. What was sent meanwhile is never sent again.
void reset_connections() {
  run("sleep 0.05 && ss -Kt state established >/dev/null && tc qdisc del dev lo root && sleep 0.2");
}

/// The reset discards rank 0's last frame, and nothing follows it.
void reset_after_signal() {
  ww::world world;
  const ww::signal_array arrived = world.allocate_signals(1);
  const ww::stream stream;
  meet(world);
  meet(world);
  if (world.rank() == 0) {
    std::this_thread::sleep_for(200ms);
    drop_packets();
    ww::signal_add(stream, world, 1, arrived[0]);
    stream.synchronize();
    reset_connections();
  }
  ww::consume(stream, world, arrived[0]);
  if (world.rank() == 1) ww::signal_add(stream, world, 0, arrived[0]);
  world.synchronize(stream);
  std::puts("the signal came");
}

/// A reset discards a put that the provider has already called complete. Its signal then takes a new connection.
void reset_before_signal() {
  constexpr std::size_t bytes = 66 << 10;  // too long for a frame, and short enough for the socket's buffer
  ww::world world;
  const auto window = world.allocate<char>(bytes);
  const ww::signal_array arrived = world.allocate_signals(1);
  const ww::stream stream;
  window.data()[bytes - 1] = world.rank() == 0 ? 1 : 0;
  meet(world);
  meet(world);
  if (world.rank() == 0) {
    std::this_thread::sleep_for(200ms);  // so that no frame is lost too
    drop_packets();
    ww::put_async(stream, world, window.remote(1), window.local(), bytes);
    stream.synchronize();
    reset_connections();
    ww::signal_add(stream, world, 1, arrived[0]);
    return world.synchronize(stream);
  }
  ww::consume(stream, world, arrived[0]);
  stream.synchronize();
  std::puts(window.data()[bytes - 1] == 1 ? "the data came" : "WRONG data");
}

void allocate_and_barrier() {
  ww::world world;
  world.rank() == 0 ? (void)world.allocate<int>(1) : meet(world);
}

void crossed_keys() {
  ww::world world;
  (void)world.allocate<int>(1, {.key = world.rank() == 2 ? 1U : 0U});
}

/// Rank 2 stops, and would store into rank 0's attached memory when it woke.
void stopped_mapper() {
  ww::world world;
  const auto whole = world.allocate<int>(1);
  const auto attached = world.attach(whole.data(), 1);
  meet(world);
  if (world.rank() == 2) {
    (void)std::raise(SIGSTOP);
    *attached.direct(0) = 1;
    return;
  }
  report_barrier(world);
  std::printf("shrunk to %d\n", world.shrink().size());
}

}  // namespace

int main(int count, char** words) try {
  arguments.assign(words + 1, words + count);
#define CASE(name) {#name, name}
  const std::map<std::string, void (*)()> cases{CASE(unhandled),
                                                CASE(crash),
                                                CASE(global_world),
                                                CASE(exit_in_allocate),
                                                CASE(global_destructor),
                                                CASE(forked_child),
                                                CASE(blocked_signal),
                                                CASE(own_handler),
                                                CASE(closed_outputs),
                                                CASE(inheritance),
                                                CASE(no_descriptors),
                                                CASE(large_window),
                                                CASE(absent_scratch),
                                                CASE(host_touch),
                                                CASE(plugins),
                                                CASE(leave_early),
                                                CASE(reset_before_signal),
                                                CASE(reset_after_signal),
                                                CASE(allocate_and_barrier),
                                                CASE(crossed_keys),
                                                CASE(stopped_mapper)};
  cases.at(arguments.at(0))();
} catch (const ww::error& failure) {
  std::printf("%s: %s\n", ww::to_string(failure.status()), failure.what());
  return 2;
} catch (const std::exception& failure) {
  std::puts(failure.what());
  return 4;
}

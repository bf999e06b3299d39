// Starts ranks, relays their gathers, bounds their time and reports what they found through Catch2.
#include "runner.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "support/catch.hpp"

namespace suite {
namespace {

using steady = std::chrono::steady_clock;

constexpr int inherited_socket = 3;
constexpr const char* rank_test_name = "serve as a rank";

steady::time_point deadline_from_now() { return steady::now() + std::chrono::seconds(time_limit()); }

int milliseconds_until(steady::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - steady::now()).count();
  return static_cast<int>(std::clamp<decltype(+left)>(left, 0, 1 << 30));
}

[[noreturn]] void leave_now(int exit_status, const std::string& why) {
  (void)std::fprintf(stderr, "%s\n", why.c_str());
  (void)std::fflush(nullptr);
  std::_Exit(exit_status);  // child processes get their parent-death signal
}

pid_t spawn_rank(int rank, int socket) {
  std::string program = rank % 2 == 1 ? variable("WW_TEST_PEER_BINARY") : "";
  if (program.empty()) program = "/proc/self/exe";
  std::string filter = rank_test_name;
  std::string identity = "WW_TEST_SERVE_RANK=" + std::to_string(rank);
  std::string parent = "WW_TEST_RUNNER=" + std::to_string(::getpid());
  std::string quiet = "--out=/dev/null";  // no second Catch2 report
  std::vector<char*> arguments{program.data(), filter.data(), quiet.data(), nullptr};
  // ThreadSanitizer cannot see that another process answers on one socket what it heard on another.
  std::string sanitizer = "TSAN_OPTIONS=io_sync=2:" + variable("TSAN_OPTIONS");
  std::vector<char*> environment{identity.data(), parent.data(), sanitizer.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, socket, inherited_socket);
  pid_t child = 0;
  const int error = ::posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environment.data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "starting " + program);
  return child;
}

/// A rank: a thread or a child process that outlives scenarios, so that they can share its worlds.
struct worker {
  link line;
  std::thread thread{};
  pid_t process = 0;
  bool doomed = false;  // stopped, killed or stuck: it is ended without being asked, and its exit status means nothing
};

struct report {
  std::vector<std::string> failures;
  std::string skipped;
  std::uint64_t expectations = 0;
};

class crew {
 public:
  explicit crew(bool processes) : processes_(processes) {}
  crew(const crew&) = delete;
  crew& operator=(const crew&) = delete;
  crew(crew&&) = delete;
  crew& operator=(crew&&) = delete;
  ~crew() {
    report last;
    try {
      dismiss(last);
    } catch (const std::exception& failure) {
      last.failures.emplace_back(failure.what());
    }
    if (!last.failures.empty()) leave_now(1, "FAILED after the last scenario: " + last.failures.front());
  }

  report run(const std::string& name, std::size_t size) {
    while (workers_.size() < size) hire();
    round now{std::vector<seat>(size), {}};
    for (std::size_t rank = 0; rank < size; ++rank) {
      workers_[rank].line.send(word::run, std::to_string(size) + " " + name);
    }
    const auto deadline = deadline_from_now();
    while (now.count(phase::running) > 0) {
      if (!listen(now, deadline)) give_up(now, name);
      answer_gather(now);
    }
    if (!now.found.failures.empty()) dismiss(now.found);  // their shared worlds may have failed
    return now.found;
  }

  /// Ends every rank, and adds to `found` those that do not end cleanly, as after a sanitizer's report.
  void dismiss(report& found) {
    for (const worker& one : workers_) one.line.hang_up();
    const auto deadline = deadline_from_now();
    for (std::size_t rank = 0; rank < workers_.size(); ++rank) {
      const std::string complaint = reap(workers_[rank], deadline);
      if (!complaint.empty()) found.failures.push_back("rank " + std::to_string(rank) + " " + complaint);
    }
    workers_.clear();
  }

 private:
  enum class phase : std::uint8_t { running, gathering, done, dropped };
  struct seat {
    phase state = phase::running;
    std::string part;
  };
  struct round {
    std::vector<seat> seats;
    report found;

    [[nodiscard]] std::ptrdiff_t count(phase state) const {
      return std::count_if(seats.begin(), seats.end(), [&](const seat& one) { return one.state == state; });
    }
  };

  void hire() {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw std::system_error(errno, std::generic_category(), "socketpair");
    }
    worker hired{link(ends[0])};
    link theirs(ends[1]);
    const int rank = static_cast<int>(workers_.size());
    if (processes_) {
      hired.process = spawn_rank(rank, theirs.socket());
    } else {
      hired.thread = std::thread([rank, line = std::move(theirs)] { serve(line, rank, false); });
    }
    workers_.push_back(std::move(hired));
  }

  /// Takes a message from each running rank that has one. False once the deadline has passed.
  bool listen(round& now, steady::time_point deadline) {
    std::vector<pollfd> sockets;
    sockets.reserve(now.seats.size());
    for (std::size_t rank = 0; rank < now.seats.size(); ++rank) {
      sockets.push_back({now.seats[rank].state == phase::running ? workers_[rank].line.socket() : -1, POLLIN, 0});
    }
    if (::poll(sockets.data(), sockets.size(), milliseconds_until(deadline)) == 0) return false;
    for (std::size_t rank = 0; rank < sockets.size(); ++rank) {
      if (sockets[rank].revents != 0) hear(now, rank);
    }
    return true;
  }

  void hear(round& now, std::size_t rank) {
    seat& from = now.seats[rank];
    const std::string who = "rank " + std::to_string(rank);
    const auto said = workers_[rank].line.receive();
    if (!said) {
      now.found.failures.push_back(who + " died");
      from.state = phase::done;
    } else if (said->kind == word::gather) {
      from = {phase::gathering, said->text};
    } else if (said->kind == word::skipped) {
      now.found.skipped = said->text;
    } else if (said->kind == word::unavailable) {
      leave_now(support::skipped_status, "SKIPPED, every scenario: " + said->text);
    } else if (said->kind == word::dropping) {
      from = {phase::dropped, {}};
      workers_[rank].doomed = said->text != "0";
    } else if (said->kind == word::done) {
      now.found.expectations += std::stoull(said->text);
      from.state = phase::done;
    } else {
      now.found.failures.push_back(who + ": " + said->text);
    }
  }

  void answer_gather(round& now) {
    if (now.count(phase::running) > 0) return;
    const word answer = now.count(phase::done) > 0 ? word::deserted : word::gathered;
    std::string everyone;
    for (const seat& one : now.seats) everyone += one.part;
    for (std::size_t rank = 0; rank < now.seats.size(); ++rank) {
      if (now.seats[rank].state != phase::gathering) continue;
      workers_[rank].line.send(answer, everyone);
      now.seats[rank] = {};
    }
  }

  void give_up(round& now, const std::string& name) {
    std::string why = "not finished within WW_TEST_TIME_LIMIT (" + std::to_string(time_limit()) + " s); running: rank";
    for (std::size_t rank = 0; rank < now.seats.size(); ++rank) {
      if (now.seats[rank].state == phase::running) why += " " + std::to_string(rank);
      now.seats[rank].state = phase::done;
    }
    if (!processes_) {  // a stuck thread cannot be ended alone
      for (const std::string& failure : now.found.failures) why += "\n" + failure;
      leave_now(1, "FAILED: " + name + ": " + why);
    }
    now.found.failures.push_back(why);
    for (worker& one : workers_) one.doomed = true;
  }

  static bool hangs_up(const link& line, steady::time_point deadline) {
    pollfd socket{line.socket(), POLLIN, 0};
    for (;;) {
      const int ready = ::poll(&socket, 1, milliseconds_until(deadline));
      if (ready == 0) return false;
      if (ready > 0 && !line.receive()) return true;
    }
  }

  static std::string reap(worker& one, steady::time_point deadline) {
    const bool ended = !one.doomed && hangs_up(one.line, deadline);
    if (one.thread.joinable()) {
      if (!ended) leave_now(1, "FAILED: a rank did not finish destroying its worlds");
      one.thread.join();
      return "";
    }
    if (!ended) ::kill(one.process, SIGKILL);
    int outcome = 0;
    while (::waitpid(one.process, &outcome, 0) < 0 && errno == EINTR) continue;
    if (one.doomed || outcome == 0) return "";
    if (!ended) return "did not exit";
    return WIFSIGNALED(outcome) ? "was ended by signal " + std::to_string(WTERMSIG(outcome))
                                : "exited with status " + std::to_string(WEXITSTATUS(outcome));
  }

  bool processes_;
  std::vector<worker> workers_;
};

bool ranks_are_processes() {
  const std::string how = variable("WW_TEST_RANKS");
  if (!how.empty() && how != "threads" && how != "processes") {
    throw std::invalid_argument("WW_TEST_RANKS must be threads or processes, not " + how);
  }
  return how == "processes" || !variable("WW_TEST_PEER_BINARY").empty();
}

report run_on_crew(const test_case& test, std::size_t size) {
  if (size > variable("WW_TEST_MAX_RANKS", size)) return {{}, "more ranks than WW_TEST_MAX_RANKS"};
  if (test.tags.find("[vendor]") != std::string::npos && !variable("WW_TEST_PEER_BINARY").empty()) {
    return {{}, "the peer's binary is for another back end"};
  }
  if (test.own_processes) {
    crew own(true);
    report found = own.run(test.name, size);
    own.dismiss(found);
    return found;
  }
  // Thread-local objects are destroyed before static ones, so the worlds end while libfabric is still whole.
  thread_local crew shared(ranks_are_processes());
  return shared.run(test.name, size);
}

std::deque<test_case>& test_cases() {
  static std::deque<test_case> all;  // a deque, because Catch2 may keep pointers to the names
  return all;
}

void run_current_test_case() {
  const std::string name = Catch::getResultCapture().getCurrentTestName();
  const auto& all = test_cases();
  const auto test = std::find_if(all.begin(), all.end(), [&](const test_case& one) { return one.name == name; });
  REQUIRE(test != all.end());
  for (const int size : test->sizes) {
    INFO("with " << size << " ranks");
    const report found = run_on_crew(*test, static_cast<std::size_t>(size));
    for (const std::string& failure : found.failures) FAIL_CHECK(failure);
    if (!found.failures.empty()) return;
    if (found.skipped.empty()) {
      CHECK(found.expectations > 0);
    } else {
      std::printf("SKIPPED: %s (%d ranks): %s\n", name.c_str(), size, found.skipped.c_str());
    }
  }
}

}  // namespace

void register_test_case(test_case test) {
  const test_case& kept = test_cases().emplace_back(std::move(test));
  const Catch::AutoReg registered(Catch::makeTestInvoker(&run_current_test_case),
                                  Catch::SourceLineInfo(kept.file, static_cast<std::size_t>(kept.line)),
                                  Catch::StringRef(), Catch::NameAndTags(kept.name, kept.tags));
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::uint64_t variable(const char* name, std::uint64_t otherwise) {
  const std::string text = variable(name);
  if (text.empty()) return otherwise;
  char* end = nullptr;
  const std::uint64_t value = std::strtoull(text.c_str(), &end, 0);
  if (*end != '\0') throw std::invalid_argument(std::string(name) + " must be a number, not " + text);
  return value;
}

// What a child process runs instead of the tests. It is hidden, and does nothing when a filter matches it by chance.
TEST_CASE("serve as a rank", "[.]") {
  if (variable("WW_TEST_SERVE_RANK").empty()) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (static_cast<std::uint64_t>(::getppid()) != variable("WW_TEST_RUNNER", 0)) leave_now(1, "the runner has gone");
  ::fcntl(inherited_socket, F_SETFD, FD_CLOEXEC);
  // A copy is served, so that the runner sees the end of the stream only when the process has ended.
  const int copy = ::dup(inherited_socket);  // ThreadSanitizer takes notice of dup, but not of F_DUPFD
  ::fcntl(copy, F_SETFD, FD_CLOEXEC);
  serve(link(copy), static_cast<int>(variable("WW_TEST_SERVE_RANK", 0)), true);
  SUCCEED();
}

}  // namespace suite

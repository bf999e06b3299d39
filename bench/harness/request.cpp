#include "harness/request.hpp"

#include <getopt.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include <warpweft/host/settings/parse.hpp>

namespace bench {
namespace {

namespace parse = warpweft::detail::parse;

constexpr const char* usage = R"(usage: [LAUNCHER] warpweft-bench [OPTION...]

Measures warpweft and checks the data. Network rows stand beside bare libfabric on the same provider, and direct
put_async beside a copy. Each figure is the median of interleaved samples. With no launcher, the ranks are threads.

  -w, --work LIST    kinds of work, or `all` (default: put_signal,signal_add,put_value,put_async,issue)
  -s, --sizes LIST   multiples of 8 bytes; 64..64K doubles from one to the other (default: 8,4K,64K,1M)
      --route ROUTE  direct, network or both (default: both, or network if ranks share no memory)
      --only LIST    measure only these: warpweft, in-kernel, in-window, libfabric, copy. Two more are measured only
                     if named: to-tensor, puts into attached device memory, and tensors, from it too
      --rounds N     samples of each (default: 9)
      --time TIME    the length of a sample (default: 20ms)
      --repeats N    operations in a sample, in place of --time
      --blocks N     blocks that share a stream of puts (default: 1, or many on a GPU's direct route)
  -n, --ranks N      threads, when there is no launcher (default: 2)
      --json         print JSON in place of the table
  -h, --help
      --version

Kinds of work:
)";

[[noreturn]] void refuse(const char* option, std::string_view value, const char* expected) {
  (void)std::fprintf(stderr, "warpweft-bench: --%s cannot be '%s': it takes %s. Try --help.\n", option,
                     std::string(value).c_str(), expected);
  std::exit(2);
}

std::vector<std::string> read_list(const char* option, std::string_view text) {
  const auto names = parse::names(text);
  if (!names) refuse(option, text, "values between commas");
  return *names;
}

int read_count(const char* option, std::string_view text, int least, int most) {
  const auto count = parse::integer<int>(text);
  if (count && *count >= least && *count <= most) return *count;
  refuse(option, text, ("a whole number from " + std::to_string(least) + " to " + std::to_string(most)).c_str());
}

std::vector<work> read_kinds(std::string_view text) {
  std::vector<work> kinds;
  for (const std::string& name : read_list("work", text)) {
    const std::size_t before = kinds.size();
    for (std::size_t i = 0; i < works.size(); ++i) {
      if (parse::spells(name, "all") || parse::spells(name, works.at(i).name)) kinds.push_back(static_cast<work>(i));
    }
    if (kinds.size() == before) refuse("work", name, "kinds of work, such as put_signal,all_reduce");
  }
  return kinds;
}

std::vector<std::size_t> read_sizes(std::string_view text) {
  std::vector<std::size_t> sizes;
  for (const std::string& item : read_list("sizes", text)) {
    const std::size_t dots = item.find("..");
    const auto first = parse::size(item.substr(0, dots));
    const auto last = dots == std::string::npos ? first : parse::size(item.substr(dots + 2));
    if (!first || !last || *first == 0 || *first % sizeof(word) != 0 || *first > *last || *last > 64ULL << 30U) {
      refuse("sizes", item, "multiples of 8 bytes up to 64G, such as 8,1M or 64..64K");
    }
    for (std::size_t size = *first; size <= *last; size *= 2) sizes.push_back(size);
  }
  return sizes;
}

std::vector<std::string> read_contenders(std::string_view text) {
  std::vector<std::string> names = read_list("only", text);
  for (const std::string& name : names) {
    if (name != "warpweft" && name != "in-kernel" && name != "in-window" && name != "libfabric" && name != "copy" &&
        name != "to-tensor" && name != "tensors" && name != "queue") {
      refuse("only", name, "warpweft, in-kernel, in-window, libfabric, copy, to-tensor, tensors or queue");
    }
  }
  return names;
}

double read_seconds(std::string_view text) {
  const auto time = parse::duration(text);
  if (!time || time->count() == 0 || *time > std::chrono::hours(1)) refuse("time", text, "a time, such as 20ms or 2s");
  return std::chrono::duration<double>(*time).count();
}

void read_route(std::string_view text, request& asked) {
  asked.direct = parse::spells(text, "direct") || parse::spells(text, "both");
  asked.network = parse::spells(text, "network") || parse::spells(text, "both");
  if (!asked.direct && !asked.network) refuse("route", text, "direct, network or both");
}

void print_help() {
  (void)std::fputs(usage, stdout);
  for (const work_traits& each : works) std::printf("  %-18s %s\n", each.name, each.meaning);
}

}  // namespace

std::vector<workload> request::workloads(int rank, int size) const {
  std::vector<workload> all;
  for (const work kind : kinds) {
    const std::vector<std::size_t> one_size{kind == work::barrier ? 0 : sizeof(word)};
    for (const std::size_t bytes : traits(kind).sized ? sizes : one_size) all.push_back({kind, bytes, rank, size});
  }
  return all;
}

request read_request(int argc, char** argv) {
  static constexpr std::array<option, 13> options{{{"work", required_argument, nullptr, 'w'},
                                                   {"sizes", required_argument, nullptr, 's'},
                                                   {"route", required_argument, nullptr, 'R'},
                                                   {"only", required_argument, nullptr, 'O'},
                                                   {"rounds", required_argument, nullptr, 'N'},
                                                   {"time", required_argument, nullptr, 'T'},
                                                   {"repeats", required_argument, nullptr, 'P'},
                                                   {"blocks", required_argument, nullptr, 'B'},
                                                   {"ranks", required_argument, nullptr, 'n'},
                                                   {"json", no_argument, nullptr, 'J'},
                                                   {"help", no_argument, nullptr, 'h'},
                                                   {"version", no_argument, nullptr, 'V'}}};
  request asked;
  for (int letter = 0; (letter = getopt_long(argc, argv, "w:s:n:h", options.data(), nullptr)) != -1;) {
    switch (letter) {
      case 'w': asked.kinds = read_kinds(optarg); break;
      case 's': asked.sizes = read_sizes(optarg); break;
      case 'R': read_route(optarg, asked); break;
      case 'O': asked.only = read_contenders(optarg); break;
      case 'N': asked.rounds = read_count("rounds", optarg, 1, 10'000); break;
      case 'T': asked.sample_seconds = read_seconds(optarg); break;
      case 'P': asked.repeats = read_count("repeats", optarg, 1, 2'000'000'000); break;
      case 'B': asked.blocks = read_count("blocks", optarg, 1, 4096); break;
      case 'n': asked.ranks = read_count("ranks", optarg, 2, 64); break;
      case 'J': asked.json = true; break;
      case 'h': print_help(); std::exit(0);
      case 'V': std::puts("warpweft-bench " WARPWEFT_VERSION_STRING); std::exit(0);
      default: (void)std::fputs("Try --help.\n", stderr); std::exit(2);
    }
  }
  if (optind < argc) {
    (void)std::fprintf(stderr, "warpweft-bench: '%s' is not an option. Try --help.\n", argv[optind]);
    std::exit(2);
  }
  return asked;
}

}  // namespace bench

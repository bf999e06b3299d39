#include "options.hpp"

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>

#include <warpweft/host/settings/parse.hpp>

namespace compare {
namespace {

namespace parse = warpweft::detail::parse;

constexpr const char* usage = R"(usage: compare-FAMILY --library NAME [OPTION...]

Measures one library, with ranks as threads, checks the data, and prints a line of JSON for each row.

  --library NAME  warpweft, warpweft-window, nccl, nccl-window, nvshmem, bare-one-step, bare-two-step, bare-window or
                  bare-staged. Its first word is the program's FAMILY.
  --work LIST     all_reduce, all_gather, reduce_scatter, all_to_all; or moe; or put_signal, warp_put, block_put
  --sizes LIST    bytes in a collective's larger buffer, or in one put: multiples of 8, such as 16,64K,1M.
                  For moe, a rank's tokens of 7,168 bytes: 896K is 128 of them.
  --type TYPE     float or bfloat16 (default: float)
  --launch HOW    graph or eager, for collectives (default: eager)
  --ranks N       2 to 16 (default: one for each GPU; 8 on one GPU; 2 for puts)
  --gpus N        use only the first N (default: all)
  --blocks N      the most for a rank's kernel (default: WARPWEFT_COLLECTIVE_BLOCKS, or 32, or its share of one GPU)
  --rounds N      samples, of which the median counts (default: 5)
  --repeats N     calls or puts in a sample (default: by the size)
  --count-gpus    only print how many there are
)";

[[noreturn]] void refuse(std::string_view option, std::string_view value, const std::string& expected) {
  throw std::invalid_argument(std::string(option) + " cannot be '" + std::string(value) + "': it takes " + expected);
}

int read_count(std::string_view option, std::string_view text, int least, int most) {
  const auto count = parse::integer<int>(text);
  if (count && *count >= least && *count <= most) return *count;
  refuse(option, text, "a whole number from " + std::to_string(least) + " to " + std::to_string(most));
}

std::size_t read_choice(std::string_view option, std::string_view text, std::span<const char* const> names) {
  std::string all;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (text == names[i]) return i;
    all += std::string(i == 0 ? "one of " : ", ") + names[i];
  }
  refuse(option, text, all);
}

std::vector<std::string> read_list(std::string_view option, std::string_view text) {
  const auto items = parse::names(text);
  if (!items) refuse(option, text, "values between commas");
  return *items;
}

std::vector<work> read_kinds(std::string_view option, std::string_view text) {
  std::vector<work> kinds;
  for (const std::string& name : read_list(option, text)) {
    kinds.push_back(static_cast<work>(read_choice(option, name, work_names)));
    if (is_collective(kinds.back()) != is_collective(kinds.front())) refuse(option, text, "collectives or puts");
    if ((kinds.back() == work::moe) != (kinds.front() == work::moe)) refuse(option, text, "moe only by itself");
  }
  return kinds;
}

std::vector<std::size_t> read_sizes(std::string_view option, std::string_view text) {
  std::vector<std::size_t> sizes;
  for (const std::string& item : read_list(option, text)) {
    const auto size = parse::size(item);
    if (!size || *size == 0 || *size % 8 != 0 || *size > 1U << 30U) refuse(option, item, "multiples of 8 up to 1G");
    sizes.push_back(*size);
  }
  return sizes;
}

void read_option(options& chosen, std::string_view option, std::string_view value) {
  if (option == "--library") {
    chosen.asked.library = value;
  } else if (option == "--work") {
    chosen.kinds = read_kinds(option, value);
  } else if (option == "--sizes") {
    chosen.sizes = read_sizes(option, value);
  } else if (option == "--type") {
    chosen.type = static_cast<element>(read_choice(option, value, element_names));
  } else if (option == "--launch") {
    chosen.graph = read_choice(option, value, std::array{"eager", "graph"}) == 1;
  } else if (option == "--ranks") {
    chosen.asked.ranks = read_count(option, value, 2, most_ranks);
  } else if (option == "--gpus") {
    chosen.asked.gpus = read_count(option, value, 1, most_ranks);
  } else if (option == "--blocks") {
    chosen.asked.blocks = read_count(option, value, 1, 1024);
  } else if (option == "--rounds") {
    chosen.rounds = read_count(option, value, 1, 1000);
  } else if (option == "--repeats") {
    chosen.repeats = read_count(option, value, 1, 1 << 20);
  } else {
    throw std::invalid_argument("there is no option " + std::string(option) + "; try --help");
  }
}

}  // namespace

options read_options(int argc, char** argv) {
  options chosen;
  if (const char* cap = std::getenv("WARPWEFT_COLLECTIVE_BLOCKS"); cap != nullptr && *cap != '\0') {
    chosen.asked.blocks = read_count("WARPWEFT_COLLECTIVE_BLOCKS", cap, 1, 1024);
  }
  for (int i = 1; i < argc; i += 2) {
    if (std::string_view(argv[i]) == "--count-gpus") {
      options counting;
      counting.count_gpus = true;
      return counting;
    }
    if (std::string_view(argv[i]) == "--help") {
      (void)std::fputs(usage, stdout);
      std::exit(0);
    }
    read_option(chosen, argv[i], i + 1 < argc ? argv[i + 1] : "");
  }
  if (chosen.kinds.front() == work::moe) chosen.type = element::bfloat16;
  if (!is_collective(chosen.kinds.front())) {
    if (chosen.asked.ranks > 2) refuse("--ranks", std::to_string(chosen.asked.ranks), "2 for puts");
    chosen.asked.ranks = 2;
    chosen.graph = false;  // each kernel waits for a higher count than the last
  }
  return chosen;
}

}  // namespace compare

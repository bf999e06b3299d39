// Two queries at once, over a file with a key on each line. A row's `number` is the one that its key ends in, and is
// NULL if there is none or it is 0.
//
//     SELECT key, COUNT(*) GROUP BY key
//     SELECT number, MIN(key), COUNT(*) GROUP BY number
//
// Each query has a thread and a message queue, whose budget is less than a batch. The ranks read parts of the file at
// their own pace, and the last is slow. Both answers are checked against serial ones. The first is printed, and is
// that of `LC_ALL=C sort | uniq -c`.
//
//     warpweft-run -n 4 shuffle [FILE]
#include <algorithm>
#include <charconv>
#include <chrono>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <future>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>

#include "exchange.hpp"

namespace shuffle {

constexpr std::size_t budget = 256 << 10;

row row_of(std::string_view key) {
  constexpr std::size_t most_digits = 18;
  const std::size_t digits = std::min(key.size() - (key.find_last_not_of("0123456789") + 1), most_digits);
  word number = 0;
  std::from_chars(key.data() + key.size() - digits, key.data() + key.size(), number);
  return {key, number == 0 ? std::nullopt : std::optional(number), 1};
}

/// Rows that have been merged by one column.
struct groups {
  struct group {
    std::string least_key;
    std::optional<word> number;
    word count;

    bool operator==(const group&) const = default;
  };

  void add(const row& next) {
    const std::string spelt = by == column::key ? "" : next.number ? std::to_string(*next.number) : "NULL";
    const std::string_view name = by == column::key ? next.key : spelt;
    auto found = by_name.find(name);
    if (found == by_name.end()) found = by_name.emplace(name, group{std::string(next.key), next.number, 0}).first;
    if (next.key < found->second.least_key) found->second.least_key = next.key;
    found->second.count += next.count;
  }

  column by;
  std::map<std::string, group, std::less<>> by_name{};
};

class query {
 public:
  query(ww::world& world, const char* path, column by)
      : world_(world), by_(by), keys_(path, world.rank(), world.size()), exchange_(ranks()) {}

  /// (all) The answer, on rank 0.
  groups run() {
    const groups mine = shuffle_to(ranks(), [&](batch_builder& batch) {
      if (world_.rank() == world_.size() - 1) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      while (!keys_.done() && batch.add(row_of(keys_.key()))) keys_.advance();
    });
    auto next = mine.by_name.begin();
    return shuffle_to(1, [&](batch_builder& batch) {
      while (next != mine.by_name.end() && batch.add({next->second.least_key, next->second.number, next->second.count}))
        ++next;
    });
  }

 private:
  [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(world_.size()); }

  groups shuffle_to(std::size_t owners, const std::function<void(batch_builder&)>& produce) {
    ww::message_queue queue(world_.all(), {.key = static_cast<word>(by_), .receive_bytes = budget});
    groups owned{by_};
    try {
      exchange_.run(queue, {by_, owners}, produce, [&](const row& next) { owned.add(next); });
    } catch (const std::exception& failure) {
      // The launcher ends every rank once one has failed, so the cause is printed before the others hear of it.
      (void)std::fprintf(stderr, "shuffle: rank %d cancels a query: %s\n", world_.rank(), failure.what());
      queue.cancel();
      throw;
    }
    return owned;
  }

  ww::world& world_;
  column by_;
  key_reader keys_;
  exchange exchange_;
};

int run(const char* path) {
  ww::world world;
  query first(world, path, column::key);
  query second(world, path, column::number);
  std::future<groups> running = std::async(std::launch::async, &query::run, &second);
  const groups by_key = first.run();
  const groups by_number = running.get();
  if (world.rank() != 0) return 0;

  groups serial_by_key{column::key};
  groups serial_by_number{column::number};
  for (key_reader whole(path, 0, 1); !whole.done(); whole.advance()) {
    const row next = row_of(whole.key());
    serial_by_key.add(next);
    serial_by_number.add(next);
  }
  for (const auto& [key, group] : by_key.by_name) {
    std::printf("%7" PRIu64 " ", group.count);
    (void)std::fwrite(key.data(), 1, key.size(), stdout);
    std::putchar('\n');
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw std::runtime_error("cannot write the output");
  const bool agree = by_key.by_name == serial_by_key.by_name && by_number.by_name == serial_by_number.by_name;
  (void)std::fprintf(stderr, "shuffle: %zu groups on %d ranks, and %zu by number, %s the serial count\n",
                     by_key.by_name.size(), world.size(), by_number.by_name.size(),
                     agree ? "equal to" : "DIFFERENT from");
  return agree ? 0 : 1;
}

}  // namespace shuffle

int main(int argc, char** argv) try {
  std::span<char*> arguments(argv + 1, argv + argc);
  const std::string_view first = arguments.empty() ? "" : arguments[0];
  if (first == "--") arguments = arguments.subspan(1);
  if (arguments.size() > 1 || (first.starts_with('-') && first != "--")) {
    const bool asked = first == "--help" || first == "-h";
    (void)std::fputs("usage: warpweft-run -n RANKS shuffle [--] [FILE]\n", asked ? stdout : stderr);
    return asked ? 0 : 2;
  }
  return shuffle::run(arguments.empty() ? nullptr : arguments[0]);
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "shuffle: %s\n", failure.what());
  return 1;
}

// SELECT key, COUNT(*) GROUP BY key, across ranks. Each rank reads a part of the file a batch at a time. Kernels
// partition the keys by hash and exchange them, with counts that the host never sees, so that equal keys meet on one
// rank. The buffers have a fixed size however skewed the keys are. The output is that of `LC_ALL=C sort | uniq -c`.
//
//     warpweft-run -n 4 shuffle [FILE]
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <exception>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <warpweft/warpweft.hpp>

#include "keys.hpp"

namespace ww = warpweft;

namespace shuffle {

using word = std::uint64_t;
using groups = std::map<std::string, std::uint64_t, std::less<>>;

/// A record is a word that holds the key's length and how often it occurs, then the key, padded with zeros.
constexpr unsigned length_bits = 20;
WARPWEFT_HOST_DEVICE inline std::size_t key_length(word head) { return head % (word{1} << length_bits); }
WARPWEFT_HOST_DEVICE inline std::size_t record_words(word head) { return 1 + ((key_length(head) + 7) / 8); }

constexpr std::size_t capacity = 1 + (longest_key / sizeof(word));  // of every buffer

struct batch {
  /// False if it is full.
  bool add(std::string_view key, std::uint64_t occurrences) {
    const word head = occurrences << length_bits | key.size();
    if (words.size() + record_words(head) > capacity) return false;
    starts.push_back(words.size());
    words.resize(words.size() + record_words(head));
    words[starts.back()] = head;
    key.copy(reinterpret_cast<char*>(&words[starts.back()] + 1), key.size());
    return true;
  }

  std::vector<word> words;
  std::vector<std::size_t> starts;
};

WARPWEFT_DEVICE inline std::size_t owner(const word* record, std::size_t owners) {
  word hash = key_length(record[0]);
  for (std::size_t at = 1; at < record_words(record[0]); ++at) {
    hash = (hash ^ record[at]) * 0x9e3779b97f4a7c15U;
    hash ^= hash >> 32U;
  }
  return hash % owners;
}

/// Packs the records by the rank that owns their key, one of the first `owners`. `counts` starts at zero.
WARPWEFT_KERNEL void partition(ww::world_view world, const word* words, const std::size_t* starts, std::size_t records,
                               std::size_t owners, std::size_t* counts, std::size_t* cursors, word* packed) {
  const auto block = ww::this_block();
  const auto lanes = static_cast<std::size_t>(block.size());
  const std::size_t first =
      (static_cast<std::size_t>(ww::block_index()) * lanes) + static_cast<std::size_t>(block.rank());
  const std::size_t stride = static_cast<std::size_t>(ww::block_count()) * lanes;

  for (std::size_t at = first; at < records; at += stride) {
    const word* record = words + starts[at];
    ww::local_fetch_add(&counts[owner(record, owners)], record_words(*record));
  }
  if (ww::grid_sync(world) != ww::status::ok) return;
  for (std::size_t rank = 0, used = 0; first == 0 && rank < owners; used += counts[rank++]) cursors[rank] = used;
  if (ww::grid_sync(world) != ww::status::ok) return;
  for (std::size_t at = first; at < records; at += stride) {
    const word* record = words + starts[at];
    word* target = packed + ww::local_fetch_add(&cursors[owner(record, owners)], record_words(*record));
    for (std::size_t i = 0; i < record_words(*record); ++i) target[i] = record[i];
  }
}

class exchange {
 public:
  explicit exchange(ww::world& world) : world_(world), ranks_(static_cast<std::size_t>(world.size())) {}

  /// (all) Sends every record that `fill` adds to its owner, and returns the groups that this rank owns.
  template <class Fill>
  groups run(std::size_t owners, Fill fill) {
    groups mine;
    for (batch next = fill(); anyone(!next.starts.empty()); next = fill()) {
      ww::copy(stream_, words_.data(), next.words.data(), next.words.size());
      ww::copy(stream_, starts_.data(), next.starts.data(), next.starts.size());
      ww::copy(stream_, counts_.data(), nothing_.data(), ranks_);
      ww::launch(stream_, ww::grid{2}, partition, world_, words_.data(), starts_.data(), next.starts.size(), owners,
                 counts_.data(), cursors_.data(), packed_.data());
      // If a hot key would overflow its owner, fewer ranks send at a time. One alone always fits.
      for (int first = 0, senders = world_.size(); first < world_.size();) {
        if (trade(world_.rank() >= first && world_.rank() < first + senders, mine)) {
          first += senders;
        } else {
          senders = (senders + 1) / 2;
          ++overflows_;
        }
      }
    }
    return mine;
  }

  [[nodiscard]] int overflows() const { return overflows_; }

 private:
  bool anyone(bool mine) {
    std::size_t flag = mine ? 1 : 0;
    ww::copy(stream_, cursors_.data(), &flag, 1);
    ww::all_reduce(stream_, world_.all(), cursors_.data(), cursors_.data(), 1, ww::maximum{});
    ww::copy(stream_, &flag, cursors_.data(), 1);
    world_.synchronize(stream_);
    return flag != 0;
  }

  /// False on every rank if some rank had no room.
  bool trade(bool sending, groups& into) {
    ww::status outcome{};
    std::vector<std::size_t> received(ranks_);
    ww::all_to_all_v(stream_, world_.all(), packed_.data(), sending ? counts_.data() : nothing_.data(), inbox_.data(),
                     capacity, cursors_.data(), outcome_.data());
    ww::copy(stream_, &outcome, outcome_.data(), 1);
    ww::copy(stream_, received.data(), cursors_.data(), ranks_);
    world_.synchronize(stream_);
    if (outcome == ww::status::overflow) return false;

    std::size_t total = 0;
    for (const std::size_t count : received) total += count;
    std::vector<word> words(total);
    ww::copy(stream_, words.data(), inbox_.data(), total);
    stream_.synchronize();
    for (std::size_t at = 0; at < total; at += record_words(words[at])) {
      into[{reinterpret_cast<const char*>(&words[at] + 1), key_length(words[at])}] += words[at] >> length_bits;
    }
    return true;
  }

  ww::world& world_;
  std::size_t ranks_;
  ww::buffer<word> words_{capacity};
  ww::buffer<std::size_t> starts_{capacity};
  ww::buffer<word> packed_{capacity};
  ww::buffer<word> inbox_{capacity};
  ww::buffer<std::size_t> counts_{ranks_};
  ww::buffer<std::size_t> cursors_{ranks_};
  ww::buffer<std::size_t> nothing_{ranks_};
  ww::buffer<ww::status> outcome_{1};
  ww::stream stream_;
  int overflows_ = 0;
};

int run(const char* path) {
  ww::world world;
  exchange shuffler(world);
  key_reader keys(path, world.rank(), world.size());
  const groups mine = shuffler.run(static_cast<std::size_t>(world.size()), [&] {
    batch next;
    while (!keys.done() && next.add(keys.key(), 1)) keys.advance();
    return next;
  });

  // The same exchange, with rank 0 as the only owner, collects the result.
  auto group = mine.begin();
  const groups all = shuffler.run(1, [&] {
    batch next;
    while (group != mine.end() && next.add(group->first, group->second)) ++group;
    return next;
  });
  if (world.rank() != 0) return 0;

  groups serial;
  for (key_reader whole(path, 0, 1); !whole.done(); whole.advance()) ++serial[std::string(whole.key())];
  for (const auto& [key, count] : all) {
    std::printf("%7" PRIu64 " ", count);
    (void)std::fwrite(key.data(), 1, key.size(), stdout);
    std::putchar('\n');
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw std::runtime_error("cannot write the output");
  (void)std::fprintf(stderr, "shuffle: %zu groups on %d ranks, %s the serial count; overflows survived: %d\n",
                     all.size(), world.size(), all == serial ? "equal to" : "DIFFERENT from", shuffler.overflows());
  return all == serial ? 0 : 1;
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

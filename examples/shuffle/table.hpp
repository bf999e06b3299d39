// A batch of rows as columns in one block of memory, and the kernels that split it into a block for each rank.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include <warpweft/device.hpp>

namespace shuffle {

namespace ww = warpweft;

using word = std::uint64_t;

struct row {
  std::string_view key;
  std::optional<word> number;
  word count;
};

/// As in Arrow, a string column is offsets and characters, and a nullable column has a bit for each row.
struct table {
  /// Of a block that starts at `first`.
  WARPWEFT_HOST_DEVICE table(word* first, std::size_t row_count)
      : rows(row_count),
        counts(first),
        numbers(counts + rows),
        has_number(numbers + rows),
        key_offsets(has_number + ((rows + 63) / 64)),
        keys(reinterpret_cast<char*>(key_offsets + rows + 1)) {}

  static constexpr std::size_t words_for(std::size_t rows, std::size_t characters) {
    return (3 * rows) + ((rows + 63) / 64) + 1 + ((characters + 7) / 8);
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE bool is_null(std::size_t at) const {
    return (has_number[at / 64] >> at % 64) % 2 == 0;
  }
  [[nodiscard]] WARPWEFT_HOST_DEVICE word key_length(std::size_t at) const {
    return key_offsets[at + 1] - key_offsets[at];
  }

  /// For a block in host memory.
  row operator[](std::size_t at) const {
    return {
        {keys + key_offsets[at], key_length(at)}, is_null(at) ? std::nullopt : std::optional(numbers[at]), counts[at]};
  }

  std::size_t rows;
  word* counts;
  word* numbers;
  word* has_number;
  word* key_offsets;
  char* keys;
};

enum class column : std::uint8_t { key, number };

/// A row belongs to one of the first `owners` ranks, by the hash of one column.
struct partitioning {
  column by;
  std::size_t owners;

  [[nodiscard]] WARPWEFT_DEVICE std::size_t owner_of(const table& batch, std::size_t at) const {
    constexpr word odd = 0x9e3779b97f4a7c15U;
    word hash = by == column::key || batch.is_null(at) ? 0 : batch.numbers[at] * odd;
    for (word i = batch.key_offsets[at]; by == column::key && i < batch.key_offsets[at + 1]; ++i) {
      hash = (hash ^ static_cast<unsigned char>(batch.keys[i])) * odd;
    }
    return (hash >> 32U) % owners;
  }
};

/// Rows in the upper half and characters in the lower, so that one atomic reserves both.
struct tally {
  word both;

  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t rows() const { return both >> 32U; }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::size_t characters() const { return both & UINT32_MAX; }
};

/// One rank's share of a batch.
struct part {
  tally size;
  std::size_t first_word;  // of its block
};

template <class Visit>
WARPWEFT_DEVICE void for_each_index(std::size_t count, Visit visit) {
  const auto block = ww::this_block();
  const auto lanes = static_cast<std::size_t>(block.size());
  const std::size_t first =
      (static_cast<std::size_t>(ww::block_index()) * lanes) + static_cast<std::size_t>(block.rank());
  for (std::size_t at = first; at < count; at += static_cast<std::size_t>(ww::block_count()) * lanes) visit(at);
}

/// Finds the size of each part, which starts at zero, and what comes before each row in its part. It also clears the
/// memory for `pack`.
static WARPWEFT_KERNEL void measure(table batch, partitioning split, part* parts, tally* before, word* packed,
                                    std::size_t packed_words) {
  for_each_index(packed_words, [&](std::size_t at) { packed[at] = 0; });
  for_each_index(batch.rows, [&](std::size_t at) {
    before[at].both =
        ww::local_fetch_add(&parts[split.owner_of(batch, at)].size.both, word{1} << 32U | batch.key_length(at));
  });
}

static WARPWEFT_KERNEL void pack(table batch, partitioning split, const part* parts, const tally* before,
                                 word* packed) {
  for_each_index(batch.rows, [&](std::size_t from) {
    const part& mine = parts[split.owner_of(batch, from)];
    const table out(packed + mine.first_word, mine.size.rows());
    const std::size_t to = before[from].rows();
    const std::size_t start = before[from].characters();
    out.counts[to] = batch.counts[from];
    out.numbers[to] = batch.numbers[from];
    if (!batch.is_null(from)) ww::local_fetch_add(&out.has_number[to / 64], word{1} << to % 64);
    out.key_offsets[to + 1] = start + batch.key_length(from);
    for (word i = 0; i < batch.key_length(from); ++i) out.keys[start + i] = batch.keys[batch.key_offsets[from] + i];
  });
}

}  // namespace shuffle

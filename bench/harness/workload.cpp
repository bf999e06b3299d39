#include "harness/workload.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "moe/shape.hpp"

namespace bench {
namespace {

word word_of(word stamp, int rank, std::size_t index) {
  return ((stamp << 40U) + (static_cast<word>(rank) << 32U) + index + 1) * 0x9e3779b97f4a7c15U;
}

/// A small whole number, so that sums are exact in any order.
float float_of(word stamp, int rank, std::size_t index) {
  return static_cast<float>(static_cast<int>(word_of(stamp, rank, index) >> 57U) + 1);
}

template <class T, class Value>
void write_each(std::span<std::byte> input, Value value) {
  for (std::size_t i = 0; i < input.size() / sizeof(T); ++i) {
    const T element = value(i);
    std::memcpy(&input[i * sizeof(T)], &element, sizeof(T));
  }
}

[[noreturn]] void throw_wrong(const workload& load, std::size_t index, const std::string& found,
                              const std::string& expected) {
  throw std::runtime_error("wrong data after " + std::string(traits(load.kind).name) + " of " +
                           std::to_string(load.bytes) + " bytes: element " + std::to_string(index) + " on rank " +
                           std::to_string(load.rank) + " is " + found + ", not " + expected);
}

/// Compares `count` elements with `expected`, and takes them off the front of `output`.
template <class T, class Value>
void expect(const workload& load, std::span<const std::byte>& output, std::size_t count, Value expected) {
  for (std::size_t i = 0; i < count; ++i) {
    T element{};
    std::memcpy(&element, &output[i * sizeof(T)], sizeof(T));
    if (element != expected(i)) throw_wrong(load, i, std::to_string(element), std::to_string(expected(i)));
  }
  output = output.subspan(count * sizeof(T));
}

void check_transfer(const workload& load, word stamp, std::uint64_t repeats, std::span<const std::byte> output) {
  const std::size_t words = output.size() / sizeof(word);
  const bool reads = load.kind == work::get;
  const bool both = load.kind == work::put_signal || load.kind == work::atomic_fetch_add;
  if (load.rests() || (!both && load.leads() != reads)) {
    expect<word>(load, output, words, [](std::size_t) { return word{0}; });
  } else if (load.kind == work::put_value || load.kind == work::issue) {
    std::vector<word> table(scatter_slots);
    for (std::size_t i = 0; i < std::min<std::uint64_t>(repeats, scatter_slots); ++i) {
      const std::size_t slot = i * scatter_step % scatter_slots;
      table[slot] = word_of(stamp, load.partner(), 0) + slot;
    }
    expect<word>(load, output, words, [&](std::size_t i) { return table[i]; });
  } else if (load.kind == work::atomic_add || load.kind == work::atomic_fetch_add) {
    expect<word>(load, output, words, [&](std::size_t) { return repeats; });  // a leader stores its last fetch + 1
  } else {
    expect<word>(load, output, words, [&](std::size_t i) { return word_of(stamp, load.partner(), i); });
  }
}

void check_mixture(const workload& load, word stamp, std::span<const std::byte> output) {
  std::vector<std::uint8_t> input(load.input_bytes());
  load.fill(stamp, std::as_writable_bytes(std::span(input)));
  const std::uint8_t* scales = &input[load.tokens() * moe::hidden];
  std::array<std::uint16_t, moe::hidden> row{};
  for (std::size_t token = 0; token < load.tokens(); ++token) {
    std::array<float, moe::hidden> sums{};
    for (std::size_t choice = token * moe::top_k; choice < (token + 1) * moe::top_k; ++choice) {
      moe::answer_row(row.data(), &input[token * moe::hidden], scales + (token * moe::scale_bytes),
                      moe::expert_of(load.rank, choice));
      const float weight = moe::weight_of(choice);
      for (std::size_t i = 0; i < moe::hidden; ++i)
        sums[i] += weight * std::bit_cast<float>(std::uint32_t{row[i]} << 16U);
    }
    expect<std::uint16_t>(load, output, moe::hidden, [&](std::size_t i) { return moe::exact_half(sums[i]); });
  }
}

void check_collective(const workload& load, word stamp, std::span<const std::byte> output) {
  const std::size_t count = load.count();
  const std::size_t mine = static_cast<std::size_t>(load.rank) * count;
  if (load.kind == work::all_reduce || load.kind == work::reduce_scatter) {
    const std::size_t first = load.kind == work::all_reduce ? 0 : mine;
    expect<float>(load, output, count, [&](std::size_t i) {
      float sum = 0;
      for (int from = 0; from < load.ranks; ++from) sum += float_of(stamp, from, first + i);
      return sum;
    });
    return;
  }
  for (int from = 0; from < (load.kind == work::broadcast ? 1 : load.ranks); ++from) {
    const bool uneven = load.kind == work::all_to_all_v;
    std::size_t first = load.kind == work::all_to_all ? mine : 0;
    for (int to = 0; uneven && to < load.rank; ++to) first += load.count(from, to);
    expect<float>(load, output, uneven ? load.count(from, load.rank) : count,
                  [&](std::size_t i) { return float_of(stamp, from, first + i); });
  }
}

}  // namespace

std::size_t workload::count() const {
  const std::size_t floats = bytes / sizeof(float);
  if (kind == work::all_reduce || kind == work::broadcast || kind == work::barrier) return floats;
  return std::max<std::size_t>(1, floats / static_cast<std::size_t>(ranks));
}

std::size_t workload::count(int from, int to) const {
  return count() * static_cast<std::size_t>(1 + (from + 2 * to + 1) % 3) / 2;
}

std::size_t workload::tokens() const { return moe::tokens_in(bytes); }

double workload::bus_factor() const {
  if (kind == work::broadcast) return 1;
  if (kind == work::moe) return 3.0 * moe::top_k * (ranks - 1) / ranks;  // a byte there and two back
  return (kind == work::all_reduce ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

std::size_t workload::input_bytes() const {
  const std::size_t part = count() * sizeof(float);
  switch (kind) {
    case work::all_gather: return part;
    case work::all_to_all:
    case work::reduce_scatter: return part * static_cast<std::size_t>(ranks);
    case work::all_to_all_v: return 2 * part * static_cast<std::size_t>(ranks);
    case work::moe: return tokens() * moe::record_bytes;
    default: return bytes;
  }
}

std::size_t workload::output_bytes() const {
  switch (kind) {
    case work::signal_add: return 0;
    case work::put_value:
    case work::issue: return scatter_slots * sizeof(word);
    case work::all_gather: return input_bytes() * static_cast<std::size_t>(ranks);
    case work::reduce_scatter: return count() * sizeof(float);
    case work::moe: return tokens() * moe::hidden * sizeof(std::uint16_t);
    default: return input_bytes();
  }
}

void workload::fill(word stamp, std::span<std::byte> input) const {
  if (is_collective(kind) && kind != work::moe) {
    write_each<float>(input, [&](std::size_t i) { return float_of(stamp, rank, i); });
  } else {
    write_each<word>(input, [&](std::size_t i) { return word_of(stamp, rank, i); });
  }
}

void workload::check(word stamp, std::uint64_t repeats, std::span<const std::byte> output) const {
  if (kind == work::moe) {
    check_mixture(*this, stamp, output);
  } else if (is_collective(kind)) {
    check_collective(*this, stamp, output);
  } else {
    check_transfer(*this, stamp, repeats, output);
  }
}

}  // namespace bench

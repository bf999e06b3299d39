// A query engine's exchange operator: it sends each row to its owner, while it takes what the other ranks send.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <warpweft/message_queue.hpp>

#include "keys.hpp"
#include "table.hpp"

namespace shuffle {

/// Collects rows on the host.
class batch_builder {
 public:
  static constexpr std::size_t most_rows = 16384;

  /// False if it is full.
  bool add(const row& next) {
    if (rows() == most_rows || keys_.size() + next.key.size() > longest_key) return false;
    keys_ += next.key;
    rest_.push_back({keys_.size(), next.number, next.count});
    return true;
  }

  [[nodiscard]] std::size_t rows() const { return rest_.size(); }

  [[nodiscard]] std::vector<word> block() const {
    std::vector<word> words(table::words_for(rows(), keys_.size()));
    const table out(words.data(), rows());
    for (std::size_t at = 0; at < rows(); ++at) {
      out.counts[at] = rest_[at].count;
      out.numbers[at] = rest_[at].number.value_or(0);
      out.has_number[at / 64] |= word{rest_[at].number.has_value()} << at % 64;
      out.key_offsets[at + 1] = rest_[at].key_end;
    }
    keys_.copy(out.keys, keys_.size());
    return words;
  }

 private:
  struct fixed_width {
    word key_end;
    std::optional<word> number;
    word count;
  };

  std::string keys_;
  std::vector<fixed_width> rest_;
};

/// Its memory has a fixed size, however skewed the rows are and however slow a rank is.
class exchange {
 public:
  /// The world's GPU must be the calling thread's current one.
  explicit exchange(std::size_t ranks) : ranks_(ranks) {
    for (packed_batch& each : packed_) each.memory = ww::buffer<word>(longest_block + padding());
  }

  /// (all) Sends the rows of each batch that `produce` fills, until it leaves one empty, and gives `consume` those that
  /// this rank owns.
  void run(ww::message_queue& queue, partitioning split, const std::function<void(batch_builder&)>& produce,
           const std::function<void(const row&)>& consume) {
    using namespace std::chrono_literals;
    bool has_input = true;
    for (std::size_t sent = 0; !queue.finished();) {
      // It must not wait for its sends, since every rank could be doing the same.
      packed_batch& next = packed_.at(sent % packed_.size());
      const bool can_send = has_input && std::ranges::all_of(next.sends, &ww::request::test);
      if (can_send) {
        batch_builder batch;
        produce(batch);
        has_input = batch.rows() != 0;
        has_input ? send(queue, split, batch, next) : queue.close();
        ++sent;
      }
      for (auto arrived = queue.probe(can_send ? 0ms : 1ms); arrived; arrived = queue.probe())
        receive(queue, *arrived, consume);
    }
    for (const packed_batch& each : packed_) std::ranges::for_each(each.sends, &ww::request::wait);
  }

 private:
  static constexpr std::size_t longest_block = table::words_for(batch_builder::most_rows, longest_key);

  struct packed_batch {
    ww::buffer<word> memory;
    std::vector<ww::request> sends;
  };

  /// The most words by which the parts' blocks exceed their batch's.
  [[nodiscard]] std::size_t padding() const { return 3 * ranks_; }

  void send(ww::message_queue& queue, partitioning split, const batch_builder& batch, packed_batch& out) {
    const std::vector<word> block = batch.block();
    const table input(input_.data(), batch.rows());
    const ww::grid shape{2};
    std::vector<part> parts(ranks_);
    ww::copy(stream_, input_.data(), block.data(), block.size());
    ww::copy(stream_, parts_.data(), parts.data(), ranks_);
    ww::launch(stream_, shape, measure, input, split, parts_.data(), before_.data(), out.memory.data(),
               block.size() + padding());
    ww::copy(stream_, parts.data(), parts_.data(), ranks_);
    stream_.synchronize();

    const auto words_of = [](const part& each) { return table::words_for(each.size.rows(), each.size.characters()); };
    for (std::size_t rank = 1; rank < ranks_; ++rank)
      parts[rank].first_word = parts[rank - 1].first_word + words_of(parts[rank - 1]);
    ww::copy(stream_, parts_.data(), parts.data(), ranks_);
    stream_.synchronize();
    ww::launch(stream_, shape, pack, input, split, parts_.data(), before_.data(), out.memory.data());

    // Each part leaves once `pack` has ended. Its tag is its number of rows.
    out.sends.clear();
    for (std::size_t rank = 0; rank < ranks_; ++rank) {
      const part& theirs = parts[rank];
      if (theirs.size.rows() == 0) continue;
      out.sends.push_back(queue.send(stream_, static_cast<int>(rank), theirs.size.rows(),
                                     out.memory.data() + theirs.first_word, words_of(theirs) * sizeof(word)));
    }
  }

  /// An engine's next operator would read `inbox_` in a kernel. This one's is on the host.
  void receive(ww::message_queue& queue, const ww::envelope& arrived, const std::function<void(const row&)>& consume) {
    queue.receive(stream_, arrived, inbox_.data()).wait();
    std::vector<word> block(arrived.bytes / sizeof(word));
    ww::copy(stream_, block.data(), inbox_.data(), block.size());
    stream_.synchronize();
    const table rows(block.data(), arrived.tag);
    for (std::size_t at = 0; at < rows.rows; ++at) consume(rows[at]);
  }

  std::size_t ranks_;
  ww::buffer<word> input_{longest_block};
  ww::buffer<tally> before_{batch_builder::most_rows};
  ww::buffer<part> parts_{ranks_};
  ww::buffer<word> inbox_{longest_block};
  std::array<packed_batch, 3> packed_;
  ww::stream stream_;
};

}  // namespace shuffle

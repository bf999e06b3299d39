// Random operations against a simple model of memory.
#pragma once

#include <algorithm>

#include "kit.hpp"

namespace suite::property {

inline constexpr std::size_t region = 40'000;
inline constexpr int channels = 2;

/// SplitMix64, so that a seed means the same under every standard library.
class dice {
 public:
  explicit dice(std::uint64_t seed) : state_(seed) {}

  std::size_t below(std::size_t limit) {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return (z ^ (z >> 31)) % limit;
  }

 private:
  std::uint64_t state_;
};

/// A region of the target's inbox, and a word, that one writer uses on one channel. The model orders two accesses to
/// a byte only as the contract demands: a fence between writes, and a quiet before a read.
class lane_model {
 public:
  lane_model(const kit& k, const ww::window<std::uint64_t>& words, int writer, int target, int channel)
      : k_(k),
        writer_(writer),
        target_(target),
        channel_(channel),
        index_((static_cast<std::size_t>(writer) * channels) + static_cast<std::size_t>(channel)),
        word_(words.remote(target, index_)),
        runs_{{0, region, guard + (index_ * region)}} {}

  /// Every rank plays every writer's moves, and keeps only its own script.
  void move(script& s, dice& random) {
    const std::size_t count = random.below(std::size_t{2} << random.below(15));
    const std::size_t to = random.below(region - count + 1);
    const std::size_t from = random.below(region - count + 1);
    s.on_channel(channel_);
    switch (const std::size_t kind = random.below(10)) {
      case 0: write(s, to, from, count).put(remote(to), k_.plain_source.data() + from, count); break;
      case 1: write(s, to, from, count).put_async(remote(to), k_.source.local(from), count); break;
      case 2: write(s, to, from, count).put_signal(remote(to), k_.plain_source.data() + from, count, spare()); break;
      case 3: write(s, to, from, count).put_signal_async(remote(to), k_.source.local(from), count, spare()); break;
      case 4:
        write(s, to % region, from, 1).put_value(remote(to % region), byte_at(kit::sent_by(writer_) + from));
        break;
      case 5: scatter(s, to, from, count); break;
      case 6:
      case 7: read(s, kind == 7, to, count); break;
      default: update_word(s, random); break;
    }
  }

  /// The writer announces the region, and the target verifies it.
  void announce(script& s) const {
    if (k_.me == writer_) s.on_channel(channel_).signal_add(target_, k_.signals[index_]);
  }
  void inspect(script& s) {
    unfenced_.clear();
    word_unfenced_ = false;
    if (k_.me != target_) return;
    verify(s.consume(k_.signals[index_]), k_.inbox.data() + (index_ * region), 0, region);
    s.atomic_fetch_add(word_, 0, value_);
  }

  [[nodiscard]] int writer() const { return writer_; }

 private:
  struct run {
    std::size_t begin;
    std::size_t end;
    std::uint64_t position;  // of `begin`, in the endless pattern
  };

  [[nodiscard]] remote_bytes remote(std::size_t at) const { return k_.inbox.remote(target_, (index_ * region) + at); }
  [[nodiscard]] one_signal spare() const { return k_.signals[62]; }

  static bool touches(const std::vector<run>& runs, std::size_t at, std::size_t count) {
    return std::any_of(runs.begin(), runs.end(), [&](const run& r) { return r.begin < at + count && at < r.end; });
  }

  void fence(script& s) {
    s.fence();
    unfenced_.clear();
    word_unfenced_ = false;
  }

  script& write(script& s, std::size_t to, std::size_t from, std::size_t count) {
    if (touches(unfenced_, to, count)) fence(s);
    const run fresh{to, to + count, kit::sent_by(writer_) + from};
    std::vector<run> kept{fresh};
    for (const run& old : runs_) {
      if (old.begin < fresh.begin) kept.push_back({old.begin, std::min(old.end, fresh.begin), old.position});
      const std::size_t rest = std::max(old.begin, fresh.end);
      if (rest < old.end) kept.push_back({rest, old.end, old.position + (rest - old.begin)});
    }
    runs_ = kept;
    unfenced_.push_back(fresh);
    unquieted_.push_back(fresh);
    return s;
  }

  void scatter(script& s, std::size_t to, std::size_t from, std::size_t span) {
    const ww::strided shape{.runs = 3, .run = span / 5, .dst_stride = span / 3, .src_stride = span / 4};
    if (touches(unfenced_, to, span)) fence(s);
    for (std::size_t i = 0; i < 3; ++i) write(s, to + (i * shape.dst_stride), from + (i * shape.src_stride), shape.run);
    s.put_strided(remote(to), k_.plain_source.data() + from, shape);
  }

  void read(script& s, bool async, std::size_t at, std::size_t count) {
    if (touches(unquieted_, at, count)) {
      s.quiet();
      unfenced_.clear();
      unquieted_.clear();
    }
    const std::size_t landing = k_.inbox.size() - region;
    if (async) s.get_async(k_.inbox.local(landing + at), remote(at), count).flush_local();
    if (!async) s.get(k_.plain_inbox.data() + at, remote(at), count);
    verify(s, async ? k_.inbox.data() + landing : k_.plain_inbox.data(), at, count);
  }

  void verify(script& s, byte* copy, std::size_t at, std::size_t count) const {
    for (const run& r : runs_) {
      const std::size_t begin = std::max(r.begin, at);
      const std::size_t end = std::min(r.end, at + count);
      if (begin < end) s.verify(copy + begin, end - begin, r.position + (begin - r.begin));
    }
  }

  void update_word(script& s, dice& random) {
    const std::uint64_t operand = random.below(~std::size_t{0});
    const std::size_t kind = random.below(5);
    if (kind != 0 && word_unfenced_) fence(s);
    word_unfenced_ = kind == 0;
    if (kind == 0) s.atomic_add(word_, operand);
    if (kind == 1) s.atomic_fetch_add(word_, operand, value_);
    if (kind == 2) s.atomic_exchange(word_, operand, value_);
    if (kind >= 3) s.atomic_compare_exchange(word_, value_ + kind - 3, operand, value_);  // 4 does not match
    if (kind < 4) value_ = kind < 2 ? value_ + operand : operand;
  }

  const kit& k_;
  int writer_;
  int target_;
  int channel_;
  std::size_t index_;
  remote_word word_;
  std::uint64_t value_ = 0;
  bool word_unfenced_ = false;
  std::vector<run> runs_;
  std::vector<run> unfenced_;
  std::vector<run> unquieted_;
};

WW_SCENARIO("random operations leave memory as a simple model says", "[property]", .ranks = {2, 4}) {
  const auto size = static_cast<std::size_t>(world.size());
  const note seeded(text("WW_TEST_SEED=%lu", seed()));
  const kit k(world, ((size * channels) + 1) * region);
  const auto words = world.allocate<std::uint64_t>(size * channels, {.atomics = true});
  std::vector<lane_model> models;
  models.reserve(size * size * channels);
  for (int i = 0; i < world.size() * world.size() * channels; ++i) {
    models.emplace_back(k, words, i % world.size(), i / world.size() % world.size(), i / world.size() / world.size());
  }

  dice random(seed());
  for (std::size_t epoch = 0; epoch < 4; ++epoch) {
    const scope who = all_scopes[(epoch + static_cast<std::size_t>(k.me)) % 4];
    script mine(world, who);
    script others(world, who);
    for (std::size_t i = 0; i < scaled(300) * size; ++i) {
      lane_model& model = models[random.below(models.size())];
      model.move(model.writer() == k.me ? mine : others, random);
    }
    for (const lane_model& model : models) model.announce(mine);
    for (lane_model& model : models) model.inspect(mine);
    mine.run();
    meet();
  }
}

}  // namespace suite::property

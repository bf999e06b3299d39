// Runs a list of collectives back to back, and compares every byte around their buffers with a serial model.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "support/scenario.hpp"

namespace trials {

using ww::operation;

inline constexpr operation kinds[] = {operation::all_reduce, operation::reduce,     operation::reduce_scatter,
                                      operation::broadcast,  operation::all_gather, operation::all_to_all,
                                      operation::gather,     operation::scatter,    operation::send_recv};

/// `root` is also the distance of a `send_recv`. The skews are in elements.
struct trial {
  operation what = operation::all_reduce;
  std::size_t count = 1;
  int root = 0;
  bool in_place = false;
  std::size_t in_skew = 0;
  std::size_t out_skew = 0;
  int slow_rank = -1;
  std::size_t in = 0;  // where its buffers were put
  std::size_t out = 0;
};

inline std::uint32_t noise(std::size_t trial, int rank, std::size_t index) {
  std::uint64_t bits = (((trial * 64) + static_cast<unsigned>(rank) + 1) << 40U) + index;
  bits = (bits ^ bits >> 29U) * 0x9e3779b97f4a7c15U;
  return static_cast<std::uint32_t>((bits ^ bits >> 31U) * 0xbf58476d1ce4e5b9U >> 32U);
}

// A flavour is an element, an operator, and the serial reduction.

/// Any length and any alignment.
struct bytes {
  using type = std::uint8_t;
  using op = ww::sum;
  using total = std::uint8_t;
  static type make(std::uint32_t bits) { return static_cast<type>(bits); }
  static total add(total so_far, type next) { return static_cast<total>(so_far + next); }
  static type finish(total all) { return all; }
};

/// The sums are exact in float and not in bfloat16, so any rounding but the last shows.
struct halves {
  using type = ww::bfloat16;
  using op = ww::sum;
  using total = float;
  static type make(std::uint32_t bits) { return type(static_cast<float>(bits % 256) * (bits % 3 == 0 ? 16.F : 1.F)); }
  static total add(total so_far, type next) { return so_far + static_cast<float>(next); }
  static type finish(total all) { return type(all); }
};

/// Twelve bytes and an operator that does not commute, so any other order shows.
struct maps {
  struct type {
    std::uint32_t scale = 1, shift = 0, count = 0;
  };
  struct op {
    WARPWEFT_HOST_DEVICE type operator()(type first, type then) const {
      return {first.scale * then.scale, (first.shift * then.scale) + then.shift, first.count + then.count};
    }
  };
  using total = type;
  static type make(std::uint32_t bits) { return {bits | 1U, bits >> 7U, 1}; }
  static total add(total so_far, type next) { return op{}(so_far, next); }
  static type finish(total all) { return all; }
};

#define WW_RUN_TRIAL(who, team, t, base, op)                                                                          \
  switch ((t).what) {                                                                                                 \
    case operation::all_reduce: ww::all_reduce(who, team, (base) + (t).in, (base) + (t).out, (t).count, op); break;   \
    case operation::reduce: ww::reduce(who, team, (base) + (t).in, (base) + (t).out, (t).count, op, (t).root); break; \
    case operation::reduce_scatter:                                                                                   \
      ww::reduce_scatter(who, team, (base) + (t).in, (base) + (t).out, (t).count, op);                                \
      break;                                                                                                          \
    case operation::broadcast: ww::broadcast(who, team, (base) + (t).in, (t).count, (t).root); break;                 \
    case operation::all_gather: ww::all_gather(who, team, (base) + (t).in, (base) + (t).out, (t).count); break;       \
    case operation::all_to_all: ww::all_to_all(who, team, (base) + (t).in, (base) + (t).out, (t).count); break;       \
    case operation::gather: ww::gather(who, team, (base) + (t).in, (base) + (t).out, (t).count, (t).root); break;     \
    case operation::scatter: ww::scatter(who, team, (base) + (t).in, (base) + (t).out, (t).count, (t).root); break;   \
    default:                                                                                                          \
      ww::send_recv(who, team, (base) + (t).in, (base) + (t).out, (t).count,                                          \
                    ((team).rank() + (t).root) % (team).size(),                                                       \
                    ((team).rank() + (team).size() - (t).root) % (team).size());                                      \
  }

/// Keeps the calling block busy for about a millisecond.
WARPWEFT_DEVICE inline void dawdle() {
  const std::uint64_t began = ww::detail::platform::clock();
  while (ww::detail::platform::clock() - began < 1'000'000) {
  }
}

template <class Unused>
WARPWEFT_KERNEL void dawdle_kernel() {
  dawdle();
}

template <class Flavour, bool Grid>
WARPWEFT_KERNEL void run_in_kernel(ww::team_view team, const trial* list, std::size_t count,
                                   typename Flavour::type* base) {
  const auto who = [] {
    if constexpr (Grid) {
      return ww::this_grid();
    } else {
      return ww::this_block();
    }
  }();
  for (std::size_t i = 0; i < count; ++i) {
    const trial t = list[i];
    if (t.slow_rank == team.rank()) dawdle();
    WW_RUN_TRIAL(who, team, t, base, typename Flavour::op{})
  }
}

/// How a rank runs a list.
struct setting {
  bool on_stream = true;
  bool in_window = false;
  std::vector<int> order{};  // the ranks as a reduction takes them; empty for rank order
  bool opts_out = false;     // it makes the window with the others, but keeps its buffers in plain memory
  int blocks = 0;            // of a kernel that calls as a grid; 0 for the block form
};

/// (all of the world, if it is in a window) Device memory of the kind that a `setting` asks for.
template <class T>
class storage {
 public:
  storage(ww::world& world, const setting& how, const std::vector<T>& contents)
      : shared_(how.in_window ? world.allocate<T>(how.opts_out ? 0 : contents.size()) : ww::window<T>()),
        plain_(shared_.size() == 0 ? contents.size() : 0) {
    suite::copy_bytes(data(), contents.data(), contents.size() * sizeof(T));
  }

  [[nodiscard]] T* data() const { return shared_.size() != 0 ? shared_.data() : plain_.data(); }
  [[nodiscard]] std::size_t size() const { return shared_.size() + plain_.size(); }

 private:
  ww::window<T> shared_;
  ww::buffer<T> plain_;
};

template <class Flavour>
class batch {
  using T = typename Flavour::type;

 public:
  batch(ww::team_view team, std::vector<trial> list, setting how)
      : team_(team), list_(std::move(list)), how_(std::move(how)) {
    for (int rank = static_cast<int>(how_.order.size()); rank < team.size(); ++rank) how_.order.push_back(rank);
    how_.on_stream = how_.on_stream || !has_block_form;
    for (trial& t : list_) place(t);
    before_.assign(used_ + guard, Flavour::make(0xa5a5a5a5));
    for (std::size_t i = 0; i < list_.size(); ++i) {
      for (std::size_t at = 0; at < in_count(list_[i]); ++at) before_[list_[i].in + at] = input(i, team.rank(), at);
    }
  }

  /// (all of the world, if it is in a window)
  void run(ww::world& world) {
    const storage<T> memory(world, how_, before_);
    T* base = memory.data();
    const ww::buffer<trial> list = suite::upload(list_);
    std::vector<T> after(before_.size());
    ww::stream stream;
    if constexpr (has_block_form) {
      const auto kernel = how_.blocks == 0 ? run_in_kernel<Flavour, false> : run_in_kernel<Flavour, true>;
      const ww::grid shape{std::max(how_.blocks, 1)};
      if (!how_.on_stream) ww::launch(stream, shape, kernel, team_, list.data(), list.size(), base);
    }
    for (std::size_t i = 0; i < list_.size() && how_.on_stream; ++i) {
      if (list_[i].slow_rank == team_.rank()) ww::launch(stream, ww::grid{1}, dawdle_kernel<void>);
      WW_RUN_TRIAL(stream, team_, list_[i], base, typename Flavour::op{})
    }
    ww::copy(stream, after.data(), base, after.size());
    world.synchronize(stream);
    compare(after);
  }

 private:
  static constexpr std::size_t guard = 32;
  static constexpr bool has_block_form = std::is_same_v<Flavour, bytes>;  // each costs seconds to compile for a GPU

  [[nodiscard]] std::size_t rows(const trial& t, operation wide, operation rooted) const {
    return t.what == wide || t.what == rooted || t.what == operation::all_to_all
               ? static_cast<std::size_t>(team_.size())
               : 1;
  }
  [[nodiscard]] std::size_t in_count(const trial& t) const {
    return t.count * rows(t, operation::reduce_scatter, operation::scatter);
  }
  [[nodiscard]] std::size_t out_count(const trial& t) const {
    return t.count * rows(t, operation::all_gather, operation::gather);
  }
  static T input(std::size_t trial, int rank, std::size_t at) { return Flavour::make(noise(trial, rank, at)); }

  std::size_t take(std::size_t count, std::size_t skew) {
    const std::size_t first = ((used_ + (2 * guard) - 1) / guard * guard) + skew;
    used_ = first + count;
    return first;
  }

  void place(trial& t) {
    t.in = t.out = take(std::max(in_count(t), out_count(t)), t.in_skew);
    const std::size_t own = t.count * static_cast<std::size_t>(team_.rank());
    if (!t.in_place && t.what != operation::broadcast) {
      t.out = take(out_count(t), t.out_skew);
    } else if (t.what == operation::all_gather || t.what == operation::gather) {
      t.in += own;
    } else if (t.what == operation::reduce_scatter || t.what == operation::scatter) {
      t.out += own;
    }
  }

  [[nodiscard]] T output(std::size_t index, std::size_t at) const {
    const trial& t = list_[index];
    const std::size_t own = t.count * static_cast<std::size_t>(team_.rank());
    switch (t.what) {
      case operation::broadcast: return input(index, t.root, at);
      case operation::scatter: return input(index, t.root, own + at);
      case operation::gather:
      case operation::all_gather: return input(index, static_cast<int>(at / t.count), at % t.count);
      case operation::all_to_all: return input(index, static_cast<int>(at / t.count), own + (at % t.count));
      case operation::send_recv: return input(index, (team_.rank() + team_.size() - t.root) % team_.size(), at);
      default: break;
    }
    typename Flavour::total total{};
    for (const int rank : how_.order) {
      total = Flavour::add(total, input(index, rank, at + (t.what == operation::reduce_scatter ? own : 0)));
    }
    return Flavour::finish(total);
  }

  void compare(const std::vector<T>& after) const {
    std::vector<T> wanted = before_;
    for (std::size_t i = 0; i < list_.size(); ++i) {
      const bool to_root = list_[i].what == operation::reduce || list_[i].what == operation::gather;
      if (to_root && list_[i].root != team_.rank()) continue;
      for (std::size_t at = 0; at < out_count(list_[i]); ++at) wanted[list_[i].out + at] = output(i, at);
    }
    const auto* got = reinterpret_cast<const char*>(after.data());
    const auto* model = reinterpret_cast<const char*>(wanted.data());
    if (std::memcmp(got, model, after.size() * sizeof(T)) == 0) return suite::pass();
    const auto at = static_cast<std::size_t>(std::mismatch(got, got + (after.size() * sizeof(T)), model).first - got);
    std::size_t i = 0;
    while (i + 1 < list_.size() && std::min(list_[i + 1].in, list_[i + 1].out) * sizeof(T) <= at) ++i;
    const trial& t = list_[i];
    suite::fail(suite::text("trial %zu, %s of %zu x %zu bytes, root %d%s%s%s: wrong at element %td of the output", i,
                            to_string(t.what), t.count, sizeof(T), t.root, t.in_place ? ", in place" : "",
                            how_.in_window ? ", in a window" : "", how_.on_stream ? ", on a stream" : "",
                            static_cast<std::ptrdiff_t>((at / sizeof(T)) - t.out)));
  }

  ww::team_view team_;
  std::vector<trial> list_;
  setting how_;
  std::size_t used_ = 0;
  std::vector<T> before_;
};

/// Every collective at each count. Roots, skews and being in place take turns, starting from `turn`.
inline std::vector<trial> every_kind(int ranks, const std::vector<std::size_t>& counts, std::size_t turn = 0) {
  std::vector<trial> list;
  for (const std::size_t count : counts) {
    for (const operation what : kinds) {
      const std::uint32_t dice = noise(turn, 0, list.size());
      const bool aligned = dice % 4 == 0;
      list.push_back({.what = what,
                      .count = count,
                      .root = static_cast<int>(turn % static_cast<std::size_t>(ranks)),
                      .in_place = (dice >> 2U & 1U) != 0,
                      .in_skew = aligned ? 0 : dice >> 3U & 15U,
                      .out_skew = aligned ? 0 : dice >> 7U & 15U});
    }
    ++turn;
  }
  return list;
}

/// A team of the whole world with a shape that would otherwise take many ranks. Each rank has another grid.
struct shaped_team {
  shaped_team(ww::world& world, ww::detail::team_tuning tuned) {
    tuned.blocks = 1 << (world.rank() % 3);
    team = ww::detail::make_team(ww::detail::owner_access::inside(world).core(), {}, "shaped_team", tuned);
    for (std::size_t leader = 0; leader < tuned.hosts.size(); ++leader) {
      if (std::ranges::count(order, static_cast<int>(leader)) != 0) continue;
      for (std::size_t rank = leader; rank < tuned.hosts.size(); ++rank) {
        if (tuned.hosts[rank] == tuned.hosts[leader]) order.push_back(static_cast<int>(rank));
      }
    }
  }

  ww::team team;
  std::vector<int> order;
};

/// Little scratch, so that short arrays already fill the pipeline: one level; a deep tree; uneven, interleaved hosts.
/// Mapped ranks need no tree for the first.
inline std::vector<ww::detail::team_tuning> shapes(int ranks) {
  constexpr std::size_t scratch = 1200 << 10;
  std::vector<int> hosts = {1, 0, 1, 0, 1, 2, 2};
  hosts.resize(static_cast<std::size_t>(ranks));
  return {
      {.scratch_bytes = scratch}, {.group = 2, .scratch_bytes = scratch}, {.hosts = hosts, .scratch_bytes = scratch}};
}

/// For long scenarios: slow configurations take only the last of them.
inline std::vector<ww::detail::team_tuning> scaled_shapes(int ranks) {
  const std::vector<ww::detail::team_tuning> all = shapes(ranks);
  return {all.end() - static_cast<std::ptrdiff_t>(std::min(suite::scaled(all.size()), all.size())), all.end()};
}

}  // namespace trials

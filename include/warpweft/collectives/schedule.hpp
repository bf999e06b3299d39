// Who sends what to whom in a sweep: a pass up a team's tree and a pass down it. It is arithmetic on values that the
// team agreed, so every rank gets the same answers whatever its back end and grid.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/plan.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

WARPWEFT_HOST_DEVICE constexpr std::uint64_t lesser(std::uint64_t one, std::uint64_t other) {
  return one < other ? one : other;
}

WARPWEFT_HOST_DEVICE constexpr std::uint64_t divide_up(std::uint64_t count, std::uint64_t by) {
  return (count + by - 1) / by;
}

/// Cuts fall on multiples of this many elements where they can, and so keep a buffer's alignment.
inline constexpr std::uint32_t granule = 16;

WARPWEFT_HOST_DEVICE constexpr std::uint64_t whole_granules(std::uint64_t elements) {
  return divide_up(elements, granule) * granule;
}

/// Elements of the caller's array.
struct extent {
  std::uint64_t begin = 0;
  std::uint32_t count = 0;
};

enum class flow : std::uint8_t {
  everyone,  // all contribute, and all get the result
  inward,    // all contribute, and the anchor gets the result
  outward,   // the anchor's data goes to all
};

/// How a group shares out a range among its core.
enum class cut : std::uint8_t {
  spread,  // in equal slices, so that no rank moves more than it must
  whole,   // each takes all of it, which saves the pass down
  toward,  // the member nearest the anchor takes all of it
  rows,    // each takes one anchor's row
};

/// One collective, as chunks that go through the tree independently.
struct course {
  flow direction = flow::everyone;
  bool by_rows = false;  // the array has a row for each rank, which is that row's anchor
  bool small = false;
  std::uint32_t widest = 1;  // the most bytes that an element takes on the way
  std::uint32_t piece = 0;   // the most elements in a message
  std::uint32_t step = 0;    // elements in a chunk, or in each of its rows
  std::uint64_t length = 0;  // elements in the array, or in a row
  std::uint64_t chunks = 1;
  path anchor = 0;
};

/// Cuts `way.length` into pieces for `shares` ranks at a time: enough of them to fill the stripes, if they stay long.
WARPWEFT_HOST_DEVICE inline void cut_into_chunks(course& way, const team_plan& team, const channel_plan& channel,
                                                 std::uint32_t shares) {
  const std::uint64_t bytes = way.length * way.widest;
  way.small = bytes <= lesser(team.level[0].whole_bytes, channel.slot_bytes);
  way.step = way.piece = static_cast<std::uint32_t>(way.length);
  if (!way.small) {
    const std::uint64_t even = bytes / (std::uint64_t{shares} * channel.stripes);
    const std::uint64_t piece = lesser(even < team.least_piece ? team.least_piece : even, channel.slot_bytes);
    way.piece = static_cast<std::uint32_t>(piece) / way.widest;
    if (way.piece > granule) way.piece -= way.piece % granule;
    way.step = way.piece * shares;
    way.chunks = divide_up(way.length, way.step);
  }
  if (way.by_rows) way.chunks *= team.bundles;
}

/// One chunk in this rank's group at one level.
struct leg {
  const level_plan* group = nullptr;
  flow direction = flow::everyone;
  cut how = cut::spread;
  bool top = false;
  extent range;              // with `cut::rows`, of the columns
  std::uint32_t share = 0;   // the length of a spread slice
  int nearest = 0;           // the member that is the anchor's counterpart
  bool anchored = false;     // and whether the anchor is under that member
  std::uint64_t origin = 0;  // where this rank's slice at the first level begins
  const int* rows = nullptr;
  std::uint64_t row_length = 0;

  /// What `member` is responsible for.
  [[nodiscard]] WARPWEFT_HOST_DEVICE extent slice(int member) const {
    if (member >= group->core) return {};
    if (how == cut::whole) return range;
    if (how == cut::toward)
      return member == (nearest < group->core ? nearest : nearest % group->core) ? range : extent{};
    if (how == cut::rows) {
      if (rows[member] < 0) return {};
      return {(static_cast<std::uint64_t>(rows[member]) * row_length) + range.begin, range.count};
    }
    const std::uint64_t skipped = lesser(std::uint64_t{share} * static_cast<unsigned>(member), range.count);
    return {range.begin + skipped, static_cast<std::uint32_t>(lesser(share, range.count - skipped))};
  }

  /// Whether `member` leads to the anchor of `owner`'s slice.
  [[nodiscard]] WARPWEFT_HOST_DEVICE bool anchors(int member, int owner) const {
    return anchored && member == nearest + (how == cut::rows ? owner : 0);
  }

  /// What goes from one member to another, on the way up or down.
  [[nodiscard]] WARPWEFT_HOST_DEVICE extent carried(bool up, int from, int to) const {
    if (direction == flow::outward && top && how != cut::spread) {  // nothing to scatter, so the first step delivers
      if (!up) return {};
      up = false;
    }
    bool goes = true;
    if (up) {
      goes = direction != flow::outward || anchors(from, to);
    } else if (direction != flow::everyone) {
      goes = anchors(to, from) == (direction == flow::inward);
    } else if (how == cut::whole) {
      goes = to >= group->core && to % group->core == from;
    }
    return goes ? slice(up ? to : from) : extent{};
  }
};

WARPWEFT_HOST_DEVICE inline leg find_leg(const team_plan& team, const channel_plan& channel, const course& way,
                                         std::uint64_t chunk, int level) {
  leg here;
  here.direction = way.direction;
  here.top = level == team.levels - 1;
  path anchor = way.anchor;
  std::uint64_t column = chunk;
  if (way.by_rows) {
    if (team.bundles != 1) column /= team.bundles;
    here.rows = team.bundle_ranks + ((chunk - (column * team.bundles)) * static_cast<unsigned>(team.level[0].core));
    here.row_length = way.length;
    anchor = team.members[here.rows[0]].place;
  }
  here.range = {column * way.step, static_cast<std::uint32_t>(lesser(way.step, way.length - (column * way.step)))};
  for (int at = 0;; ++at) {
    here.group = &team.level[at];
    here.nearest = digit(anchor, at);
    if (way.direction != flow::everyone) {
      here.how = way.by_rows ? (at == 0 ? cut::rows : cut::toward) : (way.small ? cut::toward : cut::spread);
    } else {
      const std::uint64_t bytes = std::uint64_t{here.range.count} * way.widest;
      const bool light = way.chunks == 1 && bytes <= lesser(here.group->whole_bytes, channel.slot_bytes);
      here.how = light ? cut::whole : cut::spread;
    }
    if (here.how == cut::spread) {
      const auto core = static_cast<std::uint32_t>(here.group->core);
      here.share = static_cast<std::uint32_t>(lesser(whole_granules((here.range.count + core - 1) / core), way.piece));
    }
    const extent mine = here.slice(here.group->index);
    if (at == 0) here.origin = mine.begin;
    if (at == level) break;
    here.range = mine;
  }
  here.anchored = above(anchor, level + 1) == above(team.place, level + 1);
  return here;
}

/// The passes go up through every level and then down. Stage `s` of a chunk receives pass `s - 1` and sends pass `s`.
WARPWEFT_HOST_DEVICE constexpr int level_of_pass(const team_plan& team, int pass) {
  return pass < team.levels ? pass : (2 * team.levels) - 1 - pass;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

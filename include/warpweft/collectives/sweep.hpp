// Runs a course: the reductions, the broadcast and the all-gather.
//
// Chunk `c` uses stripe `c % stripes`, and runs stage `s` at tick `c + s * lag`. A stage waits only for what comes
// earlier in that order, and each block follows it for the stripes that it owns. So one block pipelines the chunks,
// several blocks share them, and any grid on one rank matches any grid on another.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/courier.hpp>
#include <warpweft/collectives/fold.hpp>
#include <warpweft/collectives/schedule.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// This rank's memory in a sweep.
struct sweep_buffers {
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::uint64_t out_bytes = 0;
  std::uint32_t element_bytes = 1;
  std::uint32_t partial_bytes = 1;
  std::uint64_t row = 0;     // elements in one rank's row, for the all-gather and the reduce-scatter
  bool gathers = false;      // `in` is this rank's row of `out`
  bool scatters = false;     // `out` is this rank's row of the result
  bool keeps_result = true;  // false for a reduction's other ranks than the root
  bool lands = false;        // every rank gives notices
  int in_home = plain_memory;
  int out_home = plain_memory;
};

class sweep {
 public:
  WARPWEFT_DEVICE sweep(courier& post, const course& way, const sweep_buffers& buffers)
      : post_(post), way_(way), buffers_(buffers) {}

  /// All lanes call it.
  template <class Folder>
  WARPWEFT_GLUE status run(const Folder& fold) {
    if (buffers_.lands) {
      if (const status given = once(this_block(), [&] { return announce(); }); given != status::ok) return given;
    }
    const int last = 2 * post_.plan().levels;
    const std::uint64_t lag = way_.chunks == 1 ? 0 : post_.channel().lag;
    WARPWEFT_NO_UNROLL
    for (std::uint64_t tick = 0; tick < way_.chunks + (static_cast<unsigned>(last) * lag); ++tick) {
      WARPWEFT_NO_UNROLL
      for (int stage = 0; stage <= last; ++stage) {
        if (!enter(tick - (static_cast<unsigned>(stage) * lag))) continue;
        if (const status outcome = run_stage(stage, fold); outcome != status::ok) return outcome;
      }
    }
    return post_.settle();
  }

 private:
  template <class Folder>
  WARPWEFT_GLUE status run_stage(int stage, const Folder& fold) {
    const int levels = post_.plan().levels;
    if (stage == 0 && buffers_.gathers && visit(0)) place_own_row();
    if (stage != 0 && visit(stage - 1)) {
      const bool folds = stage <= levels && Folder::reduces && way_.direction != flow::outward;
      if (const status got = folds ? combine(fold) : receive(stage <= levels); got != status::ok) return got;
    }
    if (stage != 2 * levels) return visit(stage) ? send(stage < levels) : status::ok;
    if (buffers_.scatters && !way_.by_rows) keep_own_row();
    return status::ok;
  }

  /// A finished element can come at any time: it is made from what this rank has sent, so in place is safe too.
  WARPWEFT_GLUE status announce() const {
    const location target = buffers_.keeps_result ? landing_of(post_, buffers_.out, buffers_.out_bytes) : location{};
    return give_notices(post_, [&](int /*rank*/) { return link_use{true, true, target}; });
  }

  /// The `parcel::lands_at` of finished elements for `rank`.
  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t place_at(int rank, const extent& part) const {
    const std::uint64_t element = part.begin - (buffers_.scatters ? static_cast<unsigned>(rank) * buffers_.row : 0);
    const bool passed_on = buffers_.scatters && element >= buffers_.row;
    return buffers_.lands && !passed_on ? element * buffers_.element_bytes : nowhere;
  }

  WARPWEFT_DEVICE bool enter(std::uint64_t chunk) {
    if (chunk >= way_.chunks || !post_.owns(post_.stripe_of(chunk))) return false;
    if (chunk != chunk_) level_ = -1;
    chunk_ = chunk;
    return true;
  }

  /// Whether this rank takes part in the pass.
  WARPWEFT_STEP bool visit(int pass) {
    const int level = level_of_pass(post_.plan(), pass);
    if (level >= post_.plan().depth) return false;
    if (level != level_) leg_ = find_leg(post_.plan(), post_.channel(), way_, chunk_, level);
    level_ = level;
    return true;
  }

  [[nodiscard]] WARPWEFT_DEVICE port port_to(int member) const {
    return post_.port_to(*leg_.group, member, post_.stripe_of(chunk_));
  }

  /// The first chunk's way up has a message between every two members, even an empty one; see meet.hpp.
  [[nodiscard]] WARPWEFT_DEVICE bool travels(bool up, const extent& part) const {
    return part.count != 0 || (up && chunk_ == 0);
  }

  /// Holds a level's partial results. The last level's holds finished ones that this rank only passes on.
  [[nodiscard]] WARPWEFT_DEVICE std::byte* shelf(int level) const {
    const channel_plan& channel = post_.channel();
    const std::uint32_t index =
        (post_.stripe_of(chunk_) * static_cast<unsigned>(post_.plan().levels)) + static_cast<unsigned>(level);
    return post_.scratch().data() + channel.shelves + channel.slot(index);
  }

  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t own_row() const {
    return static_cast<std::uint64_t>(post_.team().rank) * buffers_.row;
  }

  /// Whether the chunk has a part of this rank's row.
  [[nodiscard]] WARPWEFT_DEVICE bool in_bundle() const {
    const team_plan& team = post_.plan();
    return leg_.rows[team.level[0].index % team.level[0].core] == post_.team().rank;
  }

  /// Whether finished elements go straight to `out`.
  [[nodiscard]] WARPWEFT_DEVICE bool keeps() const {
    return buffers_.scatters ? way_.by_rows && in_bundle() : buffers_.keeps_result;
  }

  [[nodiscard]] WARPWEFT_DEVICE std::byte* result_at(std::uint64_t element) const {
    if (keeps()) return buffers_.out + ((element - (buffers_.scatters ? own_row() : 0)) * buffers_.element_bytes);
    const std::uint64_t origin = way_.direction == flow::everyone ? chunk_ * way_.step : leg_.origin;
    return shelf(post_.plan().levels - 1) + ((element - origin) * buffers_.element_bytes);
  }

  /// What this rank has to contribute to a fold at this level.
  [[nodiscard]] WARPWEFT_DEVICE parcel operand(const extent& part) const {
    if (level_ != 0) {
      return {shelf(level_ - 1) + ((part.begin - leg_.range.begin) * buffers_.partial_bytes),
              part.count * buffers_.partial_bytes, own_scratch};
    }
    // When all exchange everything, this rank may overwrite its input before the others have read it.
    const int home = buffers_.gathers ? buffers_.out_home : buffers_.in_home;
    return {(buffers_.gathers ? buffers_.out : buffers_.in) + (part.begin * buffers_.element_bytes),
            part.count * buffers_.element_bytes, leg_.how == cut::whole ? plain_memory : home};
  }

  /// Finished elements. An all-gather's own row is in `in` too, which may be the buffer that lies in a window.
  [[nodiscard]] WARPWEFT_DEVICE parcel finished(const extent& part) const {
    const std::uint64_t column = part.begin - own_row();
    if (buffers_.gathers && way_.by_rows && buffers_.in_home != plain_memory && column < buffers_.row) {
      return {buffers_.in + column, part.count, buffers_.in_home};
    }
    return {result_at(part.begin), part.count * buffers_.element_bytes, keeps() ? buffers_.out_home : plain_memory};
  }

  WARPWEFT_GLUE status send(bool up) {
    const level_plan& group = *leg_.group;
    WARPWEFT_NO_UNROLL
    for (int step = 1; step < group.size; ++step) {  // each member starts with a different one
      const int to = group.index + step - (group.index + step < group.size ? 0 : group.size);
      const extent part = leg_.carried(up, group.index, to);
      if (!travels(up, part)) continue;
      parcel what;
      if (part.count != 0 && up && way_.direction != flow::outward) {
        what = operand(part);
      } else if (part.count != 0) {
        what = finished(part);
        what.lands_at = place_at(group.ranks[to], part);
      }
      if (const status sent = post_.send(port_to(to), what); sent != status::ok) return sent;
    }
    return status::ok;
  }

  WARPWEFT_GLUE status receive(bool up) const {
    const level_plan& group = *leg_.group;
    WARPWEFT_NO_UNROLL
    for (int step = 1; step < group.size; ++step) {
      const int from = group.index - step + (group.index >= step ? 0 : group.size);
      const extent part = leg_.carried(up, from, group.index);
      if (!travels(up, part)) continue;
      std::byte* target = part.count == 0 ? nullptr : result_at(part.begin);
      const status got = post_.receive(port_to(from), target, part.count * buffers_.element_bytes);
      if (got != status::ok) return got;
    }
    return status::ok;
  }

  template <class Folder>
  WARPWEFT_GLUE status combine([[maybe_unused]] const Folder& fold) {
    const extent mine = leg_.slice(leg_.group->index);
    if (!travels(true, mine)) return status::ok;
    const result<fold_task> task = collect(mine);
    if (task.status != status::ok) return task.status;
    if constexpr (Folder::reduces) {
      if (mine.count != 0) fold(this_block(), task.value);
    }
    return release_all();
  }

  /// Waits for every member's contribution to this rank's slice.
  WARPWEFT_GLUE result<fold_task> collect(const extent& mine) {
    const level_plan& group = *leg_.group;
    const std::byte** operands = post_.channel().lanes[post_.stripe_of(chunk_)].operands;
    fold_task task{operands, group.size, nullptr, mine.count, post_.team().size, level_ == 0, leg_.top};
    parcel own;
    if (mine.count != 0) {
      own = operand(mine);
      task.target = leg_.top ? result_at(mine.begin) : shelf(level_);
    }
    if (!leg_.top && chunk_ >= post_.channel().stripes) {  // the NIC may still be reading the shelf
      if (const status reclaimed = post_.reclaim(); reclaimed != status::ok) return {task, reclaimed};
    }
    const status arrived = once(this_block(), [&] {
      WARPWEFT_NO_UNROLL
      for (int from = 0; from < group.size; ++from) {
        result<const std::byte*> payload{own.data, status::ok};
        if (from != group.index) payload = post_.await_payload(port_to(from), own.bytes);
        if (payload.status != status::ok) return payload.status;
        operands[from] = payload.value;
      }
      return status::ok;
    });
    return {task, arrived};
  }

  WARPWEFT_GLUE status release_all() const {
    return once(this_block(), [&] {
      status outcome = status::ok;
      WARPWEFT_NO_UNROLL
      for (int from = 0; from < leg_.group->size && outcome == status::ok; ++from) {
        if (from != leg_.group->index) outcome = post_.release(port_to(from));
      }
      return outcome;
    });
  }

  /// The all-gather's start. With short rows it is a reduction, to which the other rows contribute zeros.
  WARPWEFT_STEP void place_own_row() const {
    const block_group lanes = this_block();
    const extent& range = leg_.range;
    if (!way_.by_rows) {
      WARPWEFT_NO_UNROLL
      for (auto i = static_cast<std::uint32_t>(lanes.rank()); i < range.count;
           i += static_cast<unsigned>(lanes.size())) {
        const std::uint64_t column = range.begin + i - own_row();
        buffers_.out[range.begin + i] = column < buffers_.row ? buffers_.in[column] : std::byte{0};
      }
    } else if (in_bundle()) {
      warpweft::copy(lanes, buffers_.out + own_row() + range.begin, buffers_.in + range.begin, range.count);
    }
  }

  /// The end of a reduce-scatter with short rows, where every rank gets them all.
  WARPWEFT_STEP void keep_own_row() const {
    const std::uint64_t first = chunk_ * way_.step;
    const std::uint64_t begin = first < own_row() ? own_row() : first;
    const std::uint64_t end = lesser(first + way_.step, own_row() + buffers_.row);
    if (begin >= end) return;
    const std::uint64_t size = buffers_.element_bytes;
    warpweft::copy(this_block(), buffers_.out + ((begin - own_row()) * size), result_at(begin), (end - begin) * size);
  }

  courier& post_;
  const course& way_;
  const sweep_buffers& buffers_;
  std::uint64_t chunk_ = 0;
  int level_ = -1;  // that `leg_` describes
  leg leg_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

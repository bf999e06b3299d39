// Allocates blocks from a few large arenas that are added on demand. So there is no heap size to set, and the NICs need
// few memory regions.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include <warpweft/platform/runtime.hpp>
#include <warpweft/proxy/rail_set.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

class heap;

struct arena {
  heap* owner = nullptr;
  std::shared_ptr<platform::segment> memory;
  proxy::registration regions;              // empty if NICs cannot reach it
  std::map<std::size_t, std::size_t> gaps;  // the free ranges, by offset and length; zeroed, unless it `is_dirty`
  bool is_kept = false;                     // even once it is empty
  bool is_dirty = false;

  [[nodiscard]] bool is_empty() const { return !gaps.empty() && gaps.begin()->second == memory->size(); }
};

enum class block_use : bool {
  any,
  host_only,  // see `window_request::host_only`
};

struct block {
  arena* home = nullptr;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  block_use use = block_use::any;

  [[nodiscard]] bool needs_zeroes() const { return use == block_use::any || home->memory->host() != nullptr; }
  [[nodiscard]] std::byte* device_data() const { return home->memory->device_data() + offset; }
};

enum class heap_kind : std::uint8_t {
  host,
  device,
  unshared,  // device memory for this rank's kernels alone
};

class heap {
 public:
  /// `nics` is null for memory that is not to be registered.
  [[gnu::cold]] heap(const platform::device& on, heap_kind kind, std::size_t first_bytes, proxy::rail_set* nics)
      : device_(on), kind_(kind), nics_(nics) {
    add_arena(first_bytes);
    arenas_[0]->is_kept = true;
  }
  heap(const heap&) = delete;
  heap& operator=(const heap&) = delete;
  ~heap() {
    for (const auto& each : arenas_) {
      if (nics_ != nullptr) nics_->unregister(each->regions);
    }
  }

  /// The first arena, which lasts as long as the heap.
  [[nodiscard]] const arena& first() const { return *arenas_[0]; }

  /// Returns a block that is aligned to `window_alignment`, and zeroed if it `needs_zeroes`. One that is `host_only`
  /// lies in an arena that `is_kept`.
  [[gnu::cold]] block allocate(std::size_t wanted, block_use use = block_use::any) {
    const std::size_t bytes = platform::whole_units(wanted, window_alignment);
    for (const auto& each : arenas_) {
      if (!serves(*each, use)) continue;
      if (const block found = cut(*each, bytes, use); found.home != nullptr) return found;
    }
    const std::size_t least = platform::whole_units(bytes, arena_unit);
    try {
      add_arena(std::max(least, next_size(use)));
    } catch (const error& refusal) {
      if (refusal.status() != status::out_of_resources || next_size(use) <= least) throw;
      add_arena(least);
    }
    arenas_.back()->is_kept = use == block_use::host_only;
    return cut(*arenas_.back(), bytes, use);
  }

  /// Frees a block, which nothing may touch any more. An arena that becomes empty is freed too, unless it `is_kept`.
  [[gnu::cold]] static void give_back(block& used) {
    if (used.home != nullptr) used.home->owner->free_block(std::exchange(used, {}));
  }

  /// Frees the empty arenas that were kept, but for the first arena and the largest of the others.
  [[gnu::cold]] void free_surplus() {
    std::vector<arena*> empty;
    for (const auto& each : arenas_) {
      if (each != arenas_[0] && each->is_empty()) empty.push_back(each.get());
    }
    const auto largest = std::ranges::max_element(empty, {}, [](const arena* each) { return each->memory->size(); });
    for (arena* each : empty) {
      if (each != *largest) free_arena(*each);
    }
  }

 private:
  static constexpr std::size_t mebibyte = 1 << 20;
  static constexpr std::size_t arena_unit = 2 * mebibyte;

  static bool serves(const arena& candidate, block_use use) { return use == block_use::any || candidate.is_kept; }

  /// Arenas double up to a size that wastes little of a GPU. Where regions are scarce they keep growing, and faster.
  [[nodiscard]] std::size_t next_size(block_use use) const {
    std::size_t total = 0;
    for (const auto& each : arenas_) total += serves(*each, use) ? each->memory->size() : 0;
    if (kind_ == heap_kind::unshared) return total;
    if (nics_ != nullptr && nics_->spare_regions() < 16) return std::max(64 * mebibyte, 3 * total);
    return std::clamp(total, 40 * mebibyte, 1024 * mebibyte);
  }

  void add_arena(std::size_t bytes) {
    auto made = std::make_unique<arena>();
    made->owner = this;
    const auto where = kind_ == heap_kind::host ? platform::memory_kind::host : platform::memory_kind::device;
    made->memory = kind_ == heap_kind::unshared ? platform::allocate_private(device_, bytes)
                                                : platform::allocate_shared(device_, where, bytes);
    made->gaps.emplace(0, made->memory->size());
    arenas_.reserve(arenas_.size() + 1);
    if (nics_ != nullptr) made->regions = nics_->register_memory(made->memory->for_nic());
    arenas_.push_back(std::move(made));
  }

  block cut(arena& from, std::size_t bytes, block_use use) const {
    for (const auto& gap : from.gaps) {
      const auto [offset, length] = gap;  // a copy: the gap is erased below
      if (length < bytes) continue;
      const block made{&from, offset, bytes, use};
      if (from.is_dirty && made.needs_zeroes()) platform::zero(device_, *from.memory, offset, bytes);
      if (length > bytes) from.gaps.emplace(offset + bytes, length - bytes);
      from.gaps.erase(offset);
      return made;
    }
    return {};
  }

  void free_block(const block& used) {
    arena& home = *used.home;
    auto gap = home.gaps.emplace(used.offset, used.bytes).first;
    if (gap != home.gaps.begin() && std::prev(gap)->first + std::prev(gap)->second == gap->first) --gap;
    for (auto next = std::next(gap); next != home.gaps.end() && next->first == gap->first + gap->second;) {
      gap->second += next->second;
      next = home.gaps.erase(next);
    }
    if (home.is_empty() && !home.is_kept) return free_arena(home);
    home.is_dirty = home.is_dirty || !used.needs_zeroes();
    if (!home.is_dirty) platform::zero(device_, *home.memory, used.offset, used.bytes);
  }

  void free_arena(arena& home) {
    if (nics_ != nullptr) nics_->unregister(home.regions);
    platform::retire(std::move(home.memory));  // freeing it here could wait for a kernel
    std::erase_if(arenas_, [&](const auto& each) { return each.get() == &home; });
  }

  const platform::device& device_;
  heap_kind kind_;
  proxy::rail_set* nics_;
  std::vector<std::unique_ptr<arena>> arenas_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// Where in a buffer each rank's part lies.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/core/signature.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

struct partition {
  std::uint64_t unit = 0;   // bytes in a part or, with `counts`, in an element
  std::uint64_t reach = 0;  // bytes up to the end of the furthest part
  const std::size_t* counts = nullptr;
  const std::size_t* offsets = nullptr;  // null: packed
  int only = nobody;                     // without `counts`: the rank that has a part, unless all do
  bool side_by_side = false;             // without `counts`: each rank has its own bytes, and not the same ones

  WARPWEFT_DEVICE static partition equal(std::uint64_t part, int ranks) {
    return {.unit = part, .reach = part * static_cast<unsigned>(ranks), .side_by_side = true};
  }

  /// The whole buffer is the part of the rank `only`, or of every rank.
  WARPWEFT_DEVICE static partition whole(std::uint64_t bytes, int only = nobody) {
    return {.unit = bytes, .reach = bytes, .only = only};
  }

  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t bytes(int rank) const {
    if (counts != nullptr) return counts[rank] * unit;
    return only == nobody || only == rank ? unit : 0;
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

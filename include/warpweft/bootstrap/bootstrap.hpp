// The caller's own way for ranks to find each other.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Makes a world from any group that can already exchange a few bytes: an MPI communicator, a key-value store, threads.
struct bootstrap {
  int rank = 0;
  int size = 1;

  /// Fills `everyone` with each rank's `mine`, in rank order. All ranks give the same number of bytes. It is called
  /// only while the world is being made, on the thread that makes it, and what it throws is passed on.
  std::function<void(std::span<const std::byte> mine, std::span<std::byte> everyone)> all_gather{};
};

}  // namespace warpweft::inline WARPWEFT_ABI

// The arguments of the calls whose counts differ by rank: `all_to_all_v` and `all_gather_v`.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/call/request.hpp>

namespace warpweft::inline WARPWEFT_ABI {

/// Gives an `all_to_all_v` the number of elements that will come from each rank, as an earlier call found them.
struct known_counts {
  const std::size_t* recv_counts;   ///< Device memory, with a word for each rank.
  std::size_t capacity = SIZE_MAX;  ///< The elements that `out` has room for. More fail the world with `overflow`.
};

namespace detail::collective {

/// The tables are device memory, with a word for each rank.
struct uneven_parts {
  const std::size_t* send_counts = nullptr;   // null: every rank gets the same `send_count` elements
  const std::size_t* send_offsets = nullptr;  // null: packed
  std::size_t* recv_counts = nullptr;         // only read, if the counts are known
  const std::size_t* recv_offsets = nullptr;  // null: packed
  std::size_t send_count = 0;
};

struct uneven_request {
  request asked;  // its count is the capacity of the output
  uneven_parts parts;
  status* outcome = nullptr;
};

WARPWEFT_HOST_DEVICE constexpr bool counts_are_known(const request& uneven) {
  return uneven.root == signature::counts_known;
}

template <class T>
WARPWEFT_HOST_DEVICE uneven_request all_to_all_v_request(const T* in, const std::size_t* send_counts,
                                                         const std::size_t* send_offsets, T* out, std::size_t capacity,
                                                         std::size_t* recv_counts, const std::size_t* recv_offsets,
                                                         status* outcome) {
  return {make_request(operation::all_to_all_v, in, out, capacity),
          {send_counts, send_offsets, recv_counts, recv_offsets},
          outcome};
}

template <class T>
WARPWEFT_HOST_DEVICE uneven_request all_to_all_v_request(const T* in, const std::size_t* send_counts, T* out,
                                                         known_counts known) {
  return {make_request(operation::all_to_all_v, in, out, known.capacity, signature::counts_known),
          {.send_counts = send_counts, .recv_counts = const_cast<std::size_t*>(known.recv_counts)}};
}

template <class T>
WARPWEFT_HOST_DEVICE uneven_request all_gather_v_request(const T* in, std::size_t count, T* out, std::size_t capacity,
                                                         std::size_t* recv_counts, status* outcome) {
  return {make_request(operation::all_gather_v, in, out, capacity),
          {.recv_counts = recv_counts, .send_count = count},
          outcome};
}

}  // namespace detail::collective
}  // namespace warpweft::inline WARPWEFT_ABI

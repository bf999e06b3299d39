// A collective as plain data, with its type and operator chosen at run time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace warpweft_torch {

/// A `cudaStream_t`, a `hipStream_t`, or a stream of warpweft's CPU back end.
using stream_handle = void*;

/// `int16` is moved, but not reduced.
enum class element : std::uint8_t { int8, uint8, int16, int32, int64, float16, bfloat16, float32, float64 };

/// `average` serves floats and `int64`, and the bitwise operators serve integers.
enum class reduce_op : std::uint8_t { none, sum, average, product, minimum, maximum, bit_and, bit_or, bit_xor };

enum class collective : std::uint8_t {
  barrier,
  broadcast,
  reduce,
  all_reduce,
  reduce_scatter,
  all_gather,
  gather,
  scatter,
  all_to_all,
  all_to_all_v,
};

/// The fields mean what the parameters of warpweft's call do. The `count` of an `all_to_all_v` is its capacity.
struct collective_call {
  collective what = collective::barrier;
  element type = element::uint8;
  const void* in = nullptr;
  void* out = nullptr;
  std::size_t count = 0;
  int root = 0;
  reduce_op op = reduce_op::none;
  const std::size_t* send_counts = nullptr;
  const std::size_t* recv_counts = nullptr;
};

}  // namespace warpweft_torch

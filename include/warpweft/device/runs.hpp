// What `put_strided` and `get_strided` share: checking and copying evenly spaced runs.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/device/transfer.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Whether the runs, with `stride` between their starts, end within `size` elements. It cannot overflow.
WARPWEFT_DEVICE inline bool runs_fit(const strided& shape, std::size_t stride, std::uint64_t size) {
  return shape.run <= size && (stride == 0 || shape.runs - 1 <= (size - shape.run) / stride);
}

/// Whether a rank that is its own peer would overwrite a part of its source. `shape` is in bytes. The target's runs may
/// lie between the source's, as two columns of a matrix do, or exactly on them.
WARPWEFT_DEVICE inline bool runs_overlap(const std::byte* target, const std::byte* source, const strided& shape) {
  const auto from = reinterpret_cast<std::uintptr_t>(source);
  if (target == source && (shape.runs == 1 || shape.dst_stride == shape.src_stride)) return false;
  const std::uintptr_t last_start = from + ((shape.runs - 1) * shape.src_stride);
  WARPWEFT_NO_UNROLL
  for (std::size_t i = 0; i < shape.runs; ++i) {
    const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(target) + (i * shape.dst_stride);
    const std::uintptr_t last = start + shape.run - 1;
    if (last < from) continue;
    // The last run of the source that starts before this one ends.
    const std::uintptr_t nearest = last >= last_start ? last_start : last - ((last - from) % shape.src_stride);
    if (nearest + shape.run > start) return true;
    if (nearest == last_start) break;
  }
  return false;
}

/// `local` is the source of a put, or the target of a get.
WARPWEFT_DEVICE WARPWEFT_INLINE bool bad_runs(fault& found, const world_handle& world, const remote_handle& remote,
                                              const std::byte* local, const strided& shape, std::size_t size,
                                              bool puts) {
  const std::size_t first_run = shape.runs == 0 ? 0 : shape.run;
  if (bad_remote(found, world, remote, first_run, size) || bad_local(found, world, local, first_run)) return true;
  if (first_run == 0) return false;

  const std::uint64_t elements = remote.peers[remote.peer].count(size);
  if (!runs_fit(shape, puts ? shape.dst_stride : shape.src_stride, elements - remote.offset)) {
    return set_fault(found, status::out_of_bounds, problem::strided_range, remote.peer, remote.id, remote.offset,
                     shape.runs, elements);
  }
  constexpr std::uint64_t address_space = std::uint64_t{1} << 57U;
  const std::size_t local_stride = puts ? shape.src_stride : shape.dst_stride;
  const bool overlapping = shape.runs > 1 && shape.dst_stride < shape.run;
  if (overlapping || !runs_fit(shape, local_stride, address_space / size)) {
    return set_fault(found, status::invalid_argument, problem::bad_strides, remote.peer, remote.id, shape.runs,
                     shape.run, overlapping ? shape.dst_stride : local_stride);
  }
  if (remote.peer != world.rank) return false;
  const strided bytes{shape.runs, shape.run * size, shape.dst_stride * size, shape.src_stride * size};
  const std::byte* mapped = mapped_address(remote, size);
  return mapped != nullptr && runs_overlap(puts ? mapped : local, puts ? local : mapped, bytes) &&
         set_fault(found, status::invalid_argument, problem::overlap, -1, 0, shape.runs * bytes.run);
}

/// Synchronizes the group, and checks the arguments of a `put_strided` or a `get_strided`.
template <class Group>
WARPWEFT_DEVICE WARPWEFT_INLINE status check_runs(const Group& lanes, const world_handle& world, operation during,
                                                  const remote_handle& remote, const std::byte* local,
                                                  const strided& shape, std::size_t size) {
  return lead(lanes, [&] {
    return check_call(world, during, [&](fault& found) {
      return bad_runs(found, world, remote, local, shape, size, during == operation::put_strided);
    });
  });
}

/// The shape in bytes. Runs with no gaps on either side become one.
WARPWEFT_DEVICE WARPWEFT_INLINE strided in_bytes(const strided& shape, std::size_t size) {
  if (shape.dst_stride == shape.run && shape.src_stride == shape.run) return {1, shape.runs * shape.run * size, 0, 0};
  return {shape.runs, shape.run * size, shape.dst_stride * size, shape.src_stride * size};
}

/// Copies runs whose `shape` is in bytes. Short runs go one to a lane, since a group could not share them.
template <class Group>
WARPWEFT_DEVICE void copy_runs(const Group& lanes, std::byte* target, const std::byte* source, const strided& shape) {
  const auto width = static_cast<std::size_t>(lanes.size());
  const bool shared = shape.run >= 4 * width;
  const lane_span copiers = shared ? lane_span{lanes.rank(), lanes.size()} : lane_span{0, 1};
  WARPWEFT_NO_UNROLL
  for (auto i = static_cast<std::size_t>(shared ? 0 : lanes.rank()); i < shape.runs; i += shared ? 1 : width) {
    copy_bytes(copiers, target + i * shape.dst_stride, source + i * shape.src_stride, shape.run);
  }
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail

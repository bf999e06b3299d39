// Writing evenly spaced runs, such as a tile or a column.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/device/runs.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail {

/// Packs runs, whose `shape` is in bytes, into one staging slot and queues a descriptor for each.
template <class Group>
WARPWEFT_DEVICE status put_packed_runs(const Group& lanes, const world_handle& world, const remote_handle& remote,
                                       std::uint64_t offset, const std::byte* source, const strided& shape) {
  constexpr operation during = operation::put_strided;
  return with_staging_slot(lanes, world, during, remote.peer, shape.runs * shape.run, [&](const staging_slot& slot) {
    copy_runs(lanes, slot.data, source, {shape.runs, shape.run, shape.run, shape.src_stride});
    return lead(lanes, [&] {
      platform::release<scope::system>();  // covers the slot; pairs with the proxy's acquire of the descriptors
      result<std::uint64_t> pushed{0, status::ok};
      for (std::size_t i = 0; i < shape.runs && pushed.status == status::ok; ++i) {
        const address to{remote.peer, remote.id, offset + i * shape.dst_stride};
        pushed =
            submit(world, during, remote,
                   {descriptor::transfer(command::put, to, staging_window, slot.offset + i * shape.run, shape.run)});
      }
      if (pushed.status == status::ok) slot.give_back(pushed.value);
      platform::assist(world, assistance::send);
      return pushed.status;
    });
  });
}

template <class Group>
WARPWEFT_DEVICE status put_runs(const Group& lanes, const world_handle& world, const remote_handle& remote,
                                const std::byte* source, const strided& elements, std::size_t size) {
  const status checked = check_runs(lanes, world, operation::put_strided, remote, source, elements, size);
  if (checked != status::ok || elements.runs == 0 || elements.run == 0) return checked;

  const strided shape = in_bytes(elements, size);
  std::byte* mapped = mapped_address(remote, size);
  trace_operation(lanes, world, operation::put_strided, remote.peer, shape.runs * shape.run, mapped != nullptr);
  if (mapped != nullptr) {
    copy_runs(lanes, mapped, source, shape);
    platform::drain();  // another warp may be the one that signals
    lanes.sync();
    return status::ok;
  }

  const std::size_t packed = largest_staging_slot / shape.run;
  status outcome = status::ok;
  for (std::size_t i = 0; i < shape.runs && outcome == status::ok; i += packed > 1 ? packed : 1) {
    const std::uint64_t offset = remote.offset * size + i * shape.dst_stride;
    const std::byte* from = source + i * shape.src_stride;
    if (packed > 1) {
      const std::size_t runs = shape.runs - i < packed ? shape.runs - i : packed;
      outcome =
          put_packed_runs(lanes, world, remote, offset, from, {runs, shape.run, shape.dst_stride, shape.src_stride});
    } else {
      outcome = put_staged(lanes, world, operation::put_strided, remote, offset, from, shape.run, no_notification{});
    }
  }
  return outcome;
}

}  // namespace detail

/// As `put`, for `shape.runs` pieces of `shape.run` elements. The pieces must not overlap each other at the target,
/// nor the source.
template <group Who, element T>
WARPWEFT_DEVICE status put_strided(const Who& who, const world_view& world, const remote_ref<T>& to,
                                   const std::type_identity_t<T>* source, const strided& shape) {
  using namespace detail;
  const auto lanes = platform::adapt(who);
  const auto& handle = access::handle(world);
  const std::size_t reach = shape.runs == 0 ? 0 : ((shape.runs - 1) * shape.src_stride) + shape.run;
  const status agreed = check_lanes(lanes, handle, operation::put_strided, access::handle(to),
                                    source_of<T>(source, shape.run == 0 ? 0 : reach, shape.src_stride > shape.run),
                                    element_count{shape.runs}, named_argument{lane_argument::value, shape.run},
                                    named_argument{lane_argument::other, shape.dst_stride << 32U ^ shape.src_stride});
  if (agreed != status::ok) return agreed;
  return put_runs(lanes, handle, access::handle(to), reinterpret_cast<const std::byte*>(source), shape, sizeof(T));
}

}  // namespace warpweft::inline WARPWEFT_ABI

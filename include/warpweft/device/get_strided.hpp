// Reading evenly spaced runs, such as a tile or a column.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <warpweft/device/runs.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail {

/// Fetches runs, whose `shape` is in bytes, into one staging slot, and unpacks them. They share one round trip.
template <class Group>
WARPWEFT_DEVICE status get_packed_runs(const Group& lanes, const world_handle& world, const remote_handle& remote,
                                       std::uint64_t offset, std::byte* target, const strided& shape) {
  constexpr operation during = operation::get_strided;
  return with_staging_slot(lanes, world, during, remote.peer, shape.runs * shape.run, [&](const staging_slot& slot) {
    const result<std::uint64_t> fetched = lead(lanes, [&] {
      platform::release<scope::system>();  // covers earlier uses of the slot; pairs with the proxy's acquire
      result<std::uint64_t> pushed{0, status::ok};
      for (std::size_t i = 0; i < shape.runs && pushed.status == status::ok; ++i) {
        const address from{remote.peer, remote.id, offset + i * shape.src_stride};
        pushed =
            submit(world, during, remote,
                   {descriptor::transfer(command::get, from, staging_window, slot.offset + i * shape.run, shape.run)});
      }
      if (pushed.status != status::ok) return pushed;
      platform::assist(world, assistance::send);
      pushed.status = await_proxy(world, during, remote.peer, world.progress().finished, pushed.value);
      return pushed;
    });
    if (fetched.status != status::ok) return fetched.status;
    copy_runs(lanes, target, slot.data, {shape.runs, shape.run, shape.dst_stride, shape.run});
    sync_for_release(lanes);
    if (lanes.rank() == 0) slot.give_back(fetched.value);
    return status::ok;
  });
}

template <class Group>
WARPWEFT_DEVICE status get_runs(const Group& lanes, const world_handle& world, std::byte* target,
                                const remote_handle& remote, const strided& elements, std::size_t size) {
  const status checked = check_runs(lanes, world, operation::get_strided, remote, target, elements, size);
  if (checked != status::ok || elements.runs == 0 || elements.run == 0) return checked;

  const strided shape = in_bytes(elements, size);
  const std::byte* mapped = mapped_address(remote, size);
  trace_operation(lanes, world, operation::get_strided, remote.peer, shape.runs * shape.run, mapped != nullptr);
  if (mapped != nullptr) {
    drop_cached_lines(lanes, world);
    copy_runs(lanes, target, mapped, shape);
    platform::drain();  // another warp may be the one that signals
    lanes.sync();
    return status::ok;
  }

  const std::size_t packed = largest_staging_slot / shape.run;
  status outcome = status::ok;
  for (std::size_t i = 0; i < shape.runs && outcome == status::ok; i += packed > 1 ? packed : 1) {
    const std::uint64_t offset = remote.offset * size + i * shape.src_stride;
    std::byte* to = target + i * shape.dst_stride;
    if (packed > 1) {
      const std::size_t runs = shape.runs - i < packed ? shape.runs - i : packed;
      outcome =
          get_packed_runs(lanes, world, remote, offset, to, {runs, shape.run, shape.dst_stride, shape.src_stride});
    } else {
      outcome = get_staged(lanes, world, operation::get_strided, remote, offset, to, shape.run);
    }
  }
  return outcome;
}

}  // namespace detail

/// As `get`, for `shape.runs` pieces of `shape.run` elements. `shape.src_stride` is the peer's. The pieces must not
/// overlap each other in `target`, nor the source.
template <group Who, element T>
WARPWEFT_DEVICE status get_strided(const Who& who, const world_view& world, std::type_identity_t<T>* target,
                                   const remote_ref<T>& from, const strided& shape) {
  using namespace detail;
  const auto lanes = platform::adapt(who);
  const auto& handle = access::handle(world);
  auto* bytes = reinterpret_cast<std::byte*>(target);
  const status agreed = check_lanes(lanes, handle, operation::get_strided, access::handle(from), bytes,
                                    element_count{shape.runs}, named_argument{lane_argument::value, shape.run},
                                    named_argument{lane_argument::other, shape.dst_stride << 32U ^ shape.src_stride});
  if (agreed != status::ok) return agreed;
  return get_runs(lanes, handle, bytes, access::handle(from), shape, sizeof(T));
}

}  // namespace warpweft::inline WARPWEFT_ABI

// A window seen with another element type.
#pragma once

#include "kit.hpp"

namespace suite::retyped {

static WARPWEFT_KERNEL void put_as_halves(ww::world_view world, verdict judge, ww::window_view<std::uint32_t> words) {
  const int right = (world.rank() + 1) % world.size();
  const ww::window_view<std::uint16_t> halves = words.as<std::uint16_t>();
  KERNEL_EXPECT(halves.size() == 2 * words.size() && halves.size(right) == 2 * words.size(right));
  KERNEL_OK(ww::put_value(ww::this_block(), world, halves.remote(right, 1), 0xabcd));
}

WW_SCENARIO("a window's other types count in their own elements, and keep its atomics", "[window]", .ranks = {2}) {
  const auto words = world.allocate<std::uint32_t>(world.rank() == 0 ? 4 : 6, {.atomics = true});
  const ww::window_view<std::uint64_t> wide = words.as<std::uint64_t>();
  EXPECT(static_cast<void*>(wide.data()) == words.data());
  EXPECT(wide.size() == words.size() / 2 && wide.size(0) == 2 && wide.size(1) == 3);
  judged_stream on(world);
  ww::atomic_add(on.stream(), world, wide.remote(right_of(world), 1), 0x7'0000'0005);
  on.launch({}, put_as_halves, words.view()).run();
  meet();
  EXPECT_EQ(download(words.data(), 4), {0xabcd'0000, 0, 5, 7});
}

/// Not even a view that a kernel finds for itself may be misaligned on the peer.
static WARPWEFT_KERNEL void put_misaligned(ww::world_view world, verdict judge, ww::window_view<byte> bytes) {
  const ww::window_view<std::byte> found = ww::window_at(world, ww::locate(world, bytes.data(), 1).window);
  KERNEL_EXPECT(found.as<std::uint64_t>().size() == 0 && found.as<std::uint32_t>().size() == found.size() / 4);
  KERNEL_EXPECT(ww::put_value(ww::this_block(), world, bytes.as<std::uint64_t>().remote(1), 1) ==
                ww::status::invalid_argument);
}

WW_SCENARIO("another type counts whole elements, and is refused if misaligned on any rank", "[window][failure]",
            .ranks = {2}, .own_world = true) {
  constexpr ww::status invalid = ww::status::invalid_argument;
  const auto odd = world.allocate<byte>(6);
  EXPECT(odd.as<float>().size() == 1 && odd.as<float>().size(1) == 1 && odd.as<std::uint16_t>().size() == 3);

  const ww::buffer<byte> memory(24);
  const auto skewed = attach_or_skip(world, memory.data() + (world.rank() == 1 ? 4 : 0), 16);
  attempt([&] { return skewed.as<std::uint64_t>(); }).expect(invalid, {"window.as", "alignment of 8", "only 4"});
  EXPECT_EQ(skewed.as<float>().size(1), 4U);
  meet();
  judged_stream(world).launch({}, put_misaligned, skewed.view()).finish().expect(invalid, {"put_value", "as<U>()"});
  meet();
  EXPECT_EQ(download(memory), std::vector<byte>(24));
}

}  // namespace suite::retyped

// Scenarios that use CUDA or HIP directly. They are part of the conformance suite in those builds.
#pragma once

#include "support/scenario.hpp"

#if WARPWEFT_GPU_COMPILER
#if defined(WARPWEFT_CUDA)
#include <cooperative_groups.h>
#include <cuda.h>
#define WW_VENDOR(name) cuda##name
#else
#include <hip/hip_cooperative_groups.h>
#define WW_VENDOR(name) hip##name
#endif
#define EXPECT_SUCCESS(...) EXPECT(WW_VENDOR(__VA_ARGS__) == WW_VENDOR(Success))

#include <numeric>
#include <utility>
#include <vector>

namespace vendor_scenarios {

namespace cg = cooperative_groups;

constexpr int tiles = 16;
constexpr int tile_width = 8;
constexpr std::size_t piece = 33;

static_assert(ww::group<cg::thread_block> && ww::group<cg::coalesced_group> && !ww::group<cg::grid_group>);

/// Tiles that share a warp each send a piece. The odd lanes then acknowledge, as whatever groups they find themselves
/// in, and the block waits for it all.
static WARPWEFT_KERNEL void send_by_tiles(ww::world_view world, ww::window_view<int> inbox,
                                          ww::signal_array_view signals, const int* mine) {
  const cg::thread_block block = cg::this_thread_block();
  const auto tile = cg::tiled_partition<tile_width>(block);
  const int right = (world.rank() + 1) % world.size();
  const std::size_t first = block.thread_rank() / tile_width * piece;
  ww::put_signal(tile, world, inbox.remote(right, first), mine + first, piece, signals[0]);
  if (block.thread_rank() % 2 == 1) {
    const cg::coalesced_group odd = cg::coalesced_threads();
    ww::signal_add(odd, world, right, signals[1], odd.size());
  }
  if (ww::consume(block, world, signals[0], tiles) == ww::status::ok) {
    ww::consume(block, world, signals[1], tiles * tile_width / 2);
  }
}

inline std::vector<int> numbers_of(int rank) {
  std::vector<int> numbers(tiles * piece);
  std::iota(numbers.begin(), numbers.end(), rank * 1000);
  return numbers;
}

WW_SCENARIO("cooperative groups act in a two-dimensional launch, on the vendor's own stream and memory", "[vendor]",
            .ranks = {2}) {
  const std::vector<int> numbers = numbers_of(world.rank());
  auto inbox = world.allocate<int>(numbers.size());
  auto signals = world.allocate_signals(2);
  WW_VENDOR(Stream_t) native = nullptr;
  int* tensor = nullptr;
  EXPECT_SUCCESS(StreamCreateWithFlags(&native, WW_VENDOR(StreamNonBlocking)));
  EXPECT_SUCCESS(Malloc(&tensor, (numbers.size() + 1) * sizeof(int)));
  const ww::stream stream(native);
  ww::copy(stream, tensor + 1, numbers.data(), numbers.size());
  suite::meet();

  send_by_tiles<<<1, dim3(tiles, tile_width), 0, native>>>(world.view(), inbox.view(), signals.view(), tensor + 1);
  world.synchronize(stream);
  EXPECT_EQ(suite::download(inbox), numbers_of(suite::left_of(world)));
  suite::meet();
  EXPECT_SUCCESS(Free(tensor));
  EXPECT_SUCCESS(StreamDestroy(native));
  suite::meet();
}

#if defined(WARPWEFT_CUDA)
/// Calls the driver, which the program does not link.
#define EXPECT_DRIVER(name, ...)                                    \
  EXPECT(reinterpret_cast<decltype(&name)>(reinterpret_cast<void*>( \
             ww::detail::platform::vendor::driver_function<>(#name)))(__VA_ARGS__) == CUDA_SUCCESS)

WW_SCENARIO("a tensor across two of the driver's physical allocations is mapped wherever plain memory is", "[vendor]",
            .ranks = {2}) {
  const std::vector<int> numbers = numbers_of(world.rank());
  const ww::buffer<int> mine = suite::upload(numbers);
  auto signals = world.allocate_signals(1);
  CUmemAllocationProp facts{};
  facts.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  facts.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  facts.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  facts.location.id = world.device();
  const CUmemAccessDesc access{facts.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  std::size_t granule = 0;
  CUdeviceptr base = 0;
  EXPECT_DRIVER(cuMemGetAllocationGranularity, &granule, &facts, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  EXPECT_DRIVER(cuMemAddressReserve, &base, 2 * granule, 0, 0, 0);
  for (const CUdeviceptr at : {base, base + granule}) {
    CUmemGenericAllocationHandle physical = 0;
    EXPECT_DRIVER(cuMemCreate, &physical, granule, &facts, 0);
    EXPECT_DRIVER(cuMemMap, at, granule, 0, physical, 0);
    EXPECT_DRIVER(cuMemRelease, physical);
  }
  EXPECT_DRIVER(cuMemSetAccess, base, 2 * granule, &access, 1);

  const int right = suite::right_of(world);
  const ww::buffer<int> plain_memory(1);
  auto plain = world.attach(plain_memory.data(), 1);
  auto tensor = world.attach(reinterpret_cast<int*>(base + granule) - (numbers.size() / 2), numbers.size());
  EXPECT_EQ(tensor.direct(right) != nullptr, plain.direct(right) != nullptr);
  const ww::stream stream;
  suite::meet();
  ww::put_signal(stream, world, tensor.remote(right), mine.data(), numbers.size(), signals[0]);
  ww::consume(stream, world, signals[0], 1);
  world.synchronize(stream);
  EXPECT_EQ(suite::download(tensor), numbers_of(suite::left_of(world)));
  world.release(std::move(tensor));
  world.release(std::move(plain));
  for (const CUdeviceptr at : {base, base + granule}) EXPECT_DRIVER(cuMemUnmap, at, granule);
  EXPECT_DRIVER(cuMemAddressFree, base, 2 * granule);
  suite::meet();
}
#endif

}  // namespace vendor_scenarios
#endif

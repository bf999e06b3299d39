// The GPU platform's host code, and worlds on top of it, against a model of the runtime. The C++ compiler builds it.
#if defined(WARPWEFT_CUDA)
#include <cstddef>
#include <stdexcept>
#include <vector>

#include "gpu/model_copier_test.hpp"
#include "gpu/model_fixture.hpp"
#include "gpu/model_hazards_test.hpp"
#include "gpu/model_order_test.hpp"
#include "gpu/model_route_test.hpp"
#include "gpu/model_virtual_test.hpp"

TEST_CASE_METHOD(watched, "modelled: the ranks of a host take its GPUs in turn") {
  CHECK(platform::device::open(std::nullopt, 3, {}).pci_address() == "0000:a1:00.0");
  CHECK(model::current == 1);
  CHECK(open_gpu(0).needs_flush());
  CHECK_THROWS_WITH(open_gpu(2), ContainsSubstring("device 2 does not exist"));
  model::state.devices = 0;
  CHECK_THROWS_WITH(ww::buffer<int>(1), ContainsSubstring("no GPU"));
}

TEST_CASE_METHOD(watched, "modelled: parts of one tensor are exported by its base, and mapped once") {
  const auto other = open_gpu(1);
  const auto gpu = open_gpu(0);
  void* tensor = nullptr;
  cudaMalloc(&tensor, 1 << 20);
  std::byte* inside = static_cast<std::byte*>(tensor) + 70'001;
  {
    const auto whole = platform::borrow(gpu, tensor, 100);
    const auto part = platform::borrow(gpu, inside, 100);
    CHECK(part->for_nic().dmabuf >= 0);
    CHECK(part->for_nic().dmabuf_offset == 70'001 % platform::page_size());
    CHECK(model::state.last_dmabuf_bytes == platform::page_size());
    const std::byte mark{42};
    platform::upload(gpu, inside, &mark, 1);

    const auto mapped_part = platform::map_peer(other, from_another_process(*part));
    const auto mapped_whole = platform::map_peer(other, from_another_process(*whole));
    REQUIRE((mapped_part && mapped_whole));
    CHECK(first_byte(*mapped_part) == mark);
    CHECK(mapped_part->device_data() - mapped_whole->device_data() == 70'001);
    CHECK(model::state.ipc_opens == 1);
    CHECK(model::current == 0);
  }
  CHECK_THROWS_WITH(platform::borrow(gpu, inside, 1 << 20), ContainsSubstring("past the end"));
  CHECK_THROWS_WITH(platform::borrow(other, inside, 1), ContainsSubstring("is on GPU 0"));
  CHECK_THROWS_WITH(platform::borrow(gpu, &tensor, 1), ContainsSubstring("pageable"));
  cudaFree(tensor);
}

TEST_CASE_METHOD(watched, "modelled: a new allocation with a freed one's IPC handle gets a mapping of its own") {
  const auto gpu = open_gpu(0);
  const auto earlier = platform::allocate_shared(gpu, platform::memory_kind::device, 100);
  const auto later = platform::allocate_shared(gpu, platform::memory_kind::device, 100);
  const auto old_mapping = platform::map_peer(gpu, from_another_process(*earlier));
  platform::segment_handle repeated = from_another_process(*later);
  repeated.ipc = earlier->handle().ipc;
  const auto new_mapping = platform::map_peer(gpu, repeated);
  REQUIRE((old_mapping && new_mapping));
  CHECK(new_mapping->device_data() != old_mapping->device_data());
}

TEST_CASE_METHOD(watched, "modelled: a rank with no neighbour exports its memory only to NICs") {
  const auto gpu = platform::device::open(0, 0, {.has_neighbours = false});
  void* users = nullptr;
  cudaMalloc(&users, 1 << 20);
  for (const auto& memory :
       {platform::allocate_shared(gpu, platform::memory_kind::device, 100), platform::borrow(gpu, users, 100)}) {
    CHECK(memory->handle().method == platform::export_method::none);
    CHECK(memory->for_nic().dmabuf >= 0);
  }
  CHECK_THROWS_WITH(platform::borrow(gpu, users, 2 << 20), ContainsSubstring("past the end"));
  cudaFree(users);
  CHECK(on_two_ranks(false, [](ww::world& world) {
          const auto window = world.allocate<int>(1, {.placement = ww::placement::host});
          return !platform::segment::find([](const platform::segment::description& facts) {
            return facts.handle.method == platform::export_method::vendor_ipc;
          });
        }) == std::vector{true, true});
}

TEST_CASE_METHOD(watched, "modelled: another GPU gets a mapping, and atomics, only where they work") {
  model::state.ipc = GENERATE(true, false);
  model::state.peer_atomics = GENERATE(true, false);
  const auto other = open_gpu(1);
  const auto gpu = open_gpu(0);
  const auto memory = platform::allocate_shared(gpu, platform::memory_kind::device, 100);
  CHECK(first_byte(*memory) == std::byte{0});
  CHECK(platform::map_peer(gpu, memory->handle())->atomics());
  for (const auto& handle : {memory->handle(), from_another_process(*memory)}) {
    const auto mapped = platform::map_peer(other, handle);
    REQUIRE((mapped != nullptr) == model::state.ipc);
    if (mapped) CHECK(mapped->atomics() == model::state.peer_atomics);
  }
}

TEST_CASE_METHOD(watched, "modelled: pinned memory is shared, and takes no atomics from kernels") {
  const auto gpu = open_gpu(0);
  const auto memory = platform::allocate_shared(gpu, platform::memory_kind::host, 100);
  const auto mapped =
      platform::map_peer(gpu, from_another_process(*platform::borrow(gpu, memory->device_data() + 7, 9)));
  REQUIRE(mapped);
  memory->host()[7] = std::byte{42};
  CHECK(mapped->host()[0] == std::byte{42});
  CHECK(model::pinned.size() == 2);
  CHECK_FALSE((memory->atomics() || mapped->atomics()));
}

TEST_CASE_METHOD(watched, "modelled: freeing waits for no kernel, on an owned or a borrowed stream") {
  const auto gpu = open_gpu(0);
  cudaStream_t users = nullptr;
  cudaStreamCreateWithPriority(&users, 0, 0);
  const ww::stream stream = GENERATE(true, false) ? ww::stream() : ww::stream(users);
  start_kernel(stream);
  (void)ww::buffer<int>(1);
  (void)platform::allocate_shared(gpu, platform::memory_kind::host, 100);
  CHECK(model::allocations.size() + model::pinned.size() == 2);
  stream.synchronize();
  CHECK(model::allocations.size() + model::pinned.size() == 2);  // only a destructor may wait for the whole GPU
  (void)ww::buffer<int>(1);
  CHECK(model::allocations.size() + model::pinned.size() == 0);
}

TEST_CASE_METHOD(watched, "modelled: a full GPU frees what was put off before it gives up") {
  model::state.most_allocations = 1;
  const ww::stream stream;
  start_kernel(stream);
  (void)ww::buffer<int>(1);
  const ww::buffer<int> second(1);
  CHECK(std::exchange(model::state.stalls, 0) == 1);
  CHECK_THROWS_WITH(ww::buffer<int>(1), ContainsSubstring("cannot allocate 4 bytes"));
}

TEST_CASE_METHOD(watched, "modelled: unwinding past a waiting kernel neither waits nor frees its memory") {
  cudaStream_t native = nullptr;
  CHECK_THROWS([&] {
    const ww::buffer<int> in_use(1);
    const ww::stream stream;
    native = stream.native();
    start_kernel(stream);
    throw std::runtime_error("unwinding");
  }());
  REQUIRE(model::streams.contains(native));
  CHECK(model::allocations.size() == 1);
  CHECK(native->busy());
  native->finish();
  platform::finish_retiring();
  CHECK_FALSE(model::streams.contains(native));
}

TEST_CASE_METHOD(watched, "modelled: buffers come and go during a graph capture without breaking it") {
  const ww::stream stream;
  (void)platform::capture(stream, [] {
    (void)ww::buffer<int>(1);
    CHECK(model::allocations.size() == 1);
  });
}

TEST_CASE_METHOD(watched, "modelled: a launch keeps to the kernel's limits, and loads its neighbours once") {
  const CUfunc_st& kernel = model::source_file({0, 0, 0})[0];
  open_gpu(1);
  const ww::stream stream;
  open_gpu(0);
  start_kernel(stream, kernel);
  start_kernel(stream, kernel, {1, 0, 99'000});
  CHECK(model::state.last_threads == 128);
  CHECK(model::state.kernels_loaded == 3);
  CHECK(model::current == 0);
  CHECK_THROWS_WITH(start_kernel(stream, kernel, {1, 129}), ContainsSubstring("allow 128 threads"));
  CHECK_THROWS_WITH(start_kernel(stream, kernel, {1, 1, 99'001}), ContainsSubstring("99000 bytes of scratch"));
}

TEST_CASE_METHOD(watched, "modelled: mapped ranks get device windows, and reach each other's attached tensors") {
  CHECK(on_two_ranks(true, [](ww::world& world) {
          const int peer = 1 - world.rank();
          auto window = world.allocate<int>(100);
          const ww::buffer<int> tensor(100);
          auto attached = world.attach(tensor.data() + 3, 50);
          const bool right = world.device() == world.rank() && window.placement() == ww::placement::device &&
                             model::around(window.direct(peer))->device == peer &&
                             model::around(attached.direct(peer))->device == peer;
          world.release(std::move(attached));
          return right;
        }) == std::vector{true, true});
}

TEST_CASE_METHOD(watched, "modelled: over TCP, windows are pinned and atomics on device memory are refused") {
  CHECK(on_two_ranks(false, [](ww::world& world) {
          const auto window = world.allocate<int>(100);
          const auto signals = world.allocate_signals(1);
          world.synchronize(ww::stream());
          try {
            (void)world.allocate<int>(1, {.placement = ww::placement::device, .atomics = true});
            return false;
          } catch (const ww::error& refusal) {
            return refusal.status() == ww::status::unsupported && window.placement() == ww::placement::host;
          }
        }) == std::vector{true, true});
}
#endif

// Attached memory from the virtual-memory calls or a pool. The descriptors cross real sockets.
#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <barrier>
#include <chrono>
#include <cstddef>
#include <functional>
#include <future>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpu/model_fixture.hpp"

namespace model_virtual_test {

namespace driver = model::driver;
using driver::granule;

constexpr int by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// As PyTorch makes one: a long reservation, with allocations mapped at its start.
class expandable_segment {
 public:
  expandable_segment(int gpu, const std::vector<std::size_t>& granules, int handle_types = by_descriptor) {
    const auto lock = model::enter();
    driver::reserve(&base_, reserved, 0, 0, 0);
    for (const std::size_t each : granules) grow(gpu, each, handle_types);
  }
  expandable_segment(const expandable_segment&) = delete;
  expandable_segment& operator=(const expandable_segment&) = delete;
  ~expandable_segment() {
    unmap();
    const auto lock = model::enter();
    driver::unreserve(base_, reserved);
  }

  void grow(int gpu, std::size_t granules, int handle_types) {
    const auto lock = model::enter();
    CUmemGenericAllocationHandle handle = 0;
    driver::create(&handle, granules * granule,
                   {.requestedHandleTypes = static_cast<CUmemAllocationHandleType>(handle_types),
                    .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu}});
    driver::map(base_ + size_, granules * granule, 0, handle, 0);
    driver::release(handle);
    driver::mappings.at(base_ + size_).access = {gpu};
    size_ += granules * granule;
  }

  void unmap() {
    const auto lock = model::enter();
    while (size_ != 0) {
      const auto [start, last] = *driver::mapping_around(base_ + size_ - 1);
      driver::unmap(start, last.bytes);
      size_ -= last.bytes;
    }
  }

  [[nodiscard]] std::byte* data() const { return reinterpret_cast<std::byte*>(base_); }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  static constexpr std::size_t reserved = 128 * granule;
  CUdeviceptr base_ = 0;
  std::size_t size_ = 0;
};

inline std::byte& byte_at(const std::byte* address) {
  const auto lock = model::enter_without_context();
  return *static_cast<std::byte*>(model::reachable(address));
}

inline std::set<int> access_to(const std::byte* address) {
  const auto lock = model::enter_without_context();
  const auto* found = driver::mapping_around(driver::number(address));
  return found == nullptr ? std::set<int>() : found->second.access;
}

inline std::string refusal_of(const platform::device& on, const platform::segment_handle& handle) {
  std::string why;
  return platform::map_peer(on, handle, &why) ? "it was mapped" : why;
}

inline std::set<int> open_descriptors() {
  std::set<int> found;
  for (int number = 0; number < 1024; ++number) {
    if (::fcntl(number, F_GETFD) >= 0) found.insert(number);
  }
  return found;
}

/// While it lives, the process can open only so many more descriptors.
class spare_descriptors {
 public:
  explicit spare_descriptors(int count) {
    ::getrlimit(RLIMIT_NOFILE, &before_);
    rlimit few{0, before_.rlim_max};
    while (::fcntl(static_cast<int>(few.rlim_cur), F_GETFD) >= 0 || count-- > 0) ++few.rlim_cur;
    ::setrlimit(RLIMIT_NOFILE, &few);
  }
  spare_descriptors(const spare_descriptors&) = delete;
  spare_descriptors& operator=(const spare_descriptors&) = delete;
  ~spare_descriptors() { ::setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
};

inline bool holds_in_child(const std::function<bool()>& body) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(body() ? 0 : 1);
  int ending = -1;
  return ::waitpid(child, &ending, 0) == child && ending == 0;
}

TEST_CASE_METHOD(watched, "modelled: a tensor over several physical allocations is mapped whole, for the peer's GPU") {
  const bool sibling = GENERATE(false, true);
  const int handle_types = GENERATE(as<int>{}, by_descriptor, driver::fabric_type, 0);
  const int holder = GENERATE(0, 1);
  model::state.peer_atomics = holder == 0;
  const auto other = open_gpu(1 - holder);
  const auto gpu = open_gpu(holder);
  const expandable_segment memory(holder, {1, 2, 1, 3, 1}, handle_types);
  std::byte* tensor = memory.data() + (2 * granule) + 5;
  const std::size_t bytes = 3 * granule;
  const auto attached = platform::borrow(gpu, tensor, bytes);
  const platform::segment_handle handle = sibling ? attached->handle() : from_another_process(*attached);
  if (handle_types == 0 && !sibling) {
    CHECK_THAT(refusal_of(other, handle), ContainsSubstring("no shareable handle type"));
    return;
  }
  // By this, the owner knows that it must revoke other processes' access.
  CHECK((handle.method == platform::export_method::virtual_memory) == (handle_types != 0));
  const auto mapped = platform::map_peer(other, handle);
  REQUIRE(mapped);
  CHECK(mapped->size() == bytes);
  CHECK(mapped->atomics() == model::state.peer_atomics);
  CHECK(driver::mappings.size() == 5 + 3);
  for (const std::size_t at : {std::size_t{0}, granule, bytes - 1}) {
    byte_at(mapped->device_data() + at) = std::byte{42};
    CHECK(byte_at(tensor + at) == std::byte{42});
    CHECK(access_to(mapped->device_data() + at) == std::set{1 - holder});
    CHECK(access_to(tensor + at) == std::set{holder});
  }
  CHECK(model::current == holder);
}

TEST_CASE_METHOD(watched, "modelled: another process gets virtual memory, and its exit leaves the offer standing") {
  const auto gpu = open_gpu(0);
  const expandable_segment memory(0, {1, 1});
  auto attached = platform::borrow(gpu, memory.data() + granule - 1, 2);
  const platform::segment_handle handle = attached->handle();
  CHECK(holds_in_child([&] {
    attached = nullptr;
    const auto mapped = platform::map_peer(gpu, handle);
    if (mapped) byte_at(mapped->device_data() + 1) = std::byte{42};
    return mapped && model::state.bad_handles == 0;
  }));
  CHECK(byte_at(memory.data() + granule) == std::byte{42});
  CHECK(platform::map_peer(gpu, from_another_process(*attached)));
}

TEST_CASE_METHOD(watched, "modelled: another user gets no virtual memory, even with its handle") {
  constexpr uid_t another = 54321;
  if (!holds_in_child([] { return ::setuid(another) == 0; })) SKIP("this process cannot become another user");
  const auto gpu = open_gpu(0);
  const expandable_segment memory(0, {1});
  const auto attached = platform::borrow(gpu, memory.data(), 1);
  const platform::segment_handle handle = attached->handle();
  CHECK(holds_in_child([&] {
    return ::setuid(another) == 0 && refusal_of(gpu, handle).ends_with("it shares memory only with its own user");
  }));
}

TEST_CASE_METHOD(watched,
                 "modelled: virtual memory is offered only while it is attached and mapped, and no more of it") {
  const auto gpu = open_gpu(0);
  expandable_segment memory(0, {1, 1});
  auto first = platform::borrow(gpu, memory.data(), 1);
  auto second = platform::borrow(gpu, memory.data() + granule, 1);
  const platform::segment_handle handle = from_another_process(*first);
  {
    const platform::export_client asker(platform::gpu::read_payload<platform::gpu::virtual_export>(handle).ticket);
    CHECK_THROWS_WITH(asker.fetch(granule), ContainsSubstring("outside the attached memory"));
  }
  first = nullptr;
  CHECK(refusal_of(gpu, handle) == "its owner answers: it no longer offers that memory");

  const std::weak_ptr<driver::physical> physical = driver::mappings.at(driver::number(second->device_data())).memory;
  memory.unmap();
  CHECK(physical.expired());
  CHECK_THAT(refusal_of(gpu, from_another_process(*second)), ContainsSubstring("no longer mapped"));
  CHECK_THAT(refusal_of(open_gpu(1), second->handle()), ContainsSubstring("no longer mapped"));
  second = nullptr;
  CHECK_THAT(refusal_of(gpu, handle), ContainsSubstring("cannot reach its owner's Unix socket"));
}

TEST_CASE("an owner that does not answer costs a bounded wait") {
  const platform::local_socket silent(0);
  const platform::export_client asker({.server = silent.name()}, std::chrono::milliseconds(1));
  CHECK_THROWS_WITH(asker.fetch(0), ContainsSubstring("did not answer"));
}

TEST_CASE("an owner that goes while it is asked is noticed before the time limit") {
  std::optional<platform::local_socket> owner(std::in_place, 0);
  const platform::export_client asker({.server = owner->name()}, std::chrono::seconds(30));
  const auto leaving = std::async(std::launch::async, [&] {
    if (owner->wait(POLLIN, std::chrono::steady_clock::now() + std::chrono::seconds(30))) owner.reset();
  });
  CHECK_THROWS_WITH(asker.fetch(0), ContainsSubstring("cannot reach its owner's Unix socket"));
}

TEST_CASE("a local socket hears only datagrams that start with its password") {
  constexpr std::uint64_t password = 0x0102'0304'0506'0708;
  const platform::local_socket guarded(password);
  const platform::local_socket sender(0);
  REQUIRE(sender.connect(guarded.name()));
  for (const std::uint64_t shown : {password ^ 1U, password ^ (std::uint64_t{1} << 63U), password}) {
    std::uint64_t heard = 0;
    sender.send(std::as_bytes(std::span(&shown, 1)));
    CHECK(guarded.receive(std::as_writable_bytes(std::span(&heard, 1))).has_value() == (shown == password));
  }
}

TEST_CASE_METHOD(watched, "modelled: a virtual-memory call that fails half-way is named, and leaves nothing behind") {
  const std::string call = GENERATE(as<std::string>{}, "cuMemExportToShareableHandle", "cuMemImportFromShareableHandle",
                                    "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess");
  const auto gpu = open_gpu(0);
  const expandable_segment memory(0, {1, 1, 1});
  const std::set<int> before = open_descriptors();
  model::state.failing_call = call;
  model::state.calls_before_failure = call == "cuMemAddressReserve" || call == "cuMemSetAccess" ? 0 : 2;
  CHECK_THAT(refusal_of(gpu, from_another_process(*platform::borrow(gpu, memory.data(), memory.size()))),
             ContainsSubstring(call + ": CUDA reports"));
  platform::finish_retiring();
  CHECK(driver::mappings.size() == 3);
  CHECK(open_descriptors() == before);
}

TEST_CASE_METHOD(watched, "modelled: many allocations take few descriptors, and exec inherits none of them") {
  const auto gpu = open_gpu(0);
  const expandable_segment memory(0, std::vector<std::size_t>(100, 1));
  const std::set<int> before = open_descriptors();
  {
    // The server's two and a dma-buf, the importer's socket, and one allocation's at each end.
    const spare_descriptors limit(6);
    const auto attached = platform::borrow(gpu, memory.data(), memory.size());
    const auto mapped = platform::map_peer(gpu, from_another_process(*attached));
    CHECK(mapped);
    // Its answer comes after the server has closed the last descriptor.
    const auto ticket = platform::gpu::read_payload<platform::gpu::virtual_export>(attached->handle()).ticket;
    CHECK_THROWS(platform::export_client(ticket).fetch(memory.size()));
    const std::set<int> now = open_descriptors();
    CHECK(now.size() == before.size() + 3);
    for (const int each : now) CHECK((before.contains(each) || ::fcntl(each, F_GETFD) == FD_CLOEXEC));
  }
  CHECK(open_descriptors() == before);
}

TEST_CASE_METHOD(watched, "modelled: an owner or an importer with no descriptor to spare says so") {
  const auto gpu = open_gpu(0);
  const expandable_segment memory(0, {1});
  std::optional<spare_descriptors> limit(std::in_place, GENERATE(0, 1));
  const auto unoffered = platform::borrow(gpu, memory.data(), 1);
  limit.reset();
  CHECK_THAT(refusal_of(gpu, from_another_process(*unoffered)), ContainsSubstring("ulimit -n"));
  CHECK(platform::map_peer(open_gpu(1), unoffered->handle()));

  const auto attached = platform::borrow(gpu, memory.data(), 1);
  const platform::segment_handle handle = attached->handle();
  CHECK(holds_in_child([&] {
    limit.emplace(1);
    const std::string why = refusal_of(gpu, handle);
    return why.starts_with("cannot receive a descriptor") && why.ends_with("(ulimit -n)");
  }));
}

TEST_CASE_METHOD(watched, "modelled: virtual memory is unmapped only after running kernels, and outlives its owner's") {
  const auto gpu = open_gpu(0);
  expandable_segment memory(0, {1, 1});
  auto mapped = platform::map_peer(gpu, from_another_process(*platform::borrow(gpu, memory.data(), memory.size())));
  REQUIRE(mapped);
  const std::byte* theirs = mapped->device_data();
  byte_at(memory.data()) = std::byte{42};
  memory.unmap();
  const ww::stream stream;
  start_kernel(stream);
  mapped = nullptr;
  REQUIRE(driver::mappings.size() == 2);
  CHECK(byte_at(theirs) == std::byte{42});
  stream.synchronize();
  platform::close_imports();
  CHECK(driver::mappings.empty());
}

TEST_CASE_METHOD(watched, "modelled: memory that cannot be shared says why, and a range with a hole is refused") {
  const auto other = open_gpu(1);
  const auto gpu = open_gpu(0);
  const auto refusals = [&](void* data, std::size_t bytes, const std::string& words) {
    const auto attached = platform::borrow(gpu, data, bytes);
    CHECK_THAT(refusal_of(other, attached->handle()), ContainsSubstring(words));
    CHECK_THAT(refusal_of(other, from_another_process(*attached)), ContainsSubstring(words));
  };
  void* pooled = nullptr;
  cudaMalloc(&pooled, 100);
  model::around(pooled)->from_pool = true;
  refusals(pooled, 100, "stream-ordered pool");
  cudaFree(pooled);

  expandable_segment memory(0, {1, 1});
  const auto alone = platform::device::open(0, 0, {.has_neighbours = false});
  CHECK(platform::borrow(alone, memory.data(), memory.size())->handle().method == platform::export_method::none);
  for (const platform::device& on : {gpu, alone}) {
    CHECK_THROWS_WITH(platform::borrow(on, memory.data() + 1, memory.size()), ContainsSubstring("past the end"));
  }
  memory.grow(1, 1, by_descriptor);
  refusals(memory.data(), memory.size(), "mapped from another GPU");
  model::state.peer_access = false;
  refusals(memory.data(), 1, "cuMemSetAccess");
}

TEST_CASE_METHOD(watched, "modelled: ranks map each other's virtual memory until it is released or revoked") {
  const bool releases = GENERATE(true, false);
  model::state.revokes = !releases;
  const std::array memory{expandable_segment(0, {1, 1}), expandable_segment(1, {1, 1})};
  std::promise<void> revoked;
  std::barrier looked(2);
  CHECK(on_two_ranks(true, [&](ww::world& world) {
          const auto rank = static_cast<std::size_t>(world.rank());
          const int peer = 1 - world.rank();
          std::optional window(world.attach(memory.at(rank).data() + granule - 1, 2));
          const std::byte* theirs = window->direct(peer);
          const bool reached = access_to(theirs + 1) == std::set{world.rank()};
          looked.arrive_and_wait();
          if (releases) {
            world.release(std::move(*window));
            return reached && access_to(theirs).empty();
          }
          if (rank == 0) {
            window.reset();
            revoked.set_value();
            return reached;
          }
          revoked.get_future().wait();
          return reached && window->direct(peer) == nullptr;
        }) == std::vector{true, true});
  platform::finish_retiring();
  CHECK(driver::mappings.size() == 4);
}

}  // namespace model_virtual_test

// A range of memory, and the handle by which another rank finds it.
#pragma once

#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>

#include <warpweft/core/foreign_memory.hpp>
#include <warpweft/platform/shared_file.hpp>
#include <warpweft/util/per_process.hpp>
#include <warpweft/util/system.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

enum class memory_kind : std::uint8_t { host, device };

/// Only ranks of one family map each other's memory.
enum class memory_family : std::uint8_t { none, cpu, guarded_cpu, cuda, hip };

/// How another process maps a segment.
enum class export_method : std::uint8_t { none, shared_file, vendor_ipc, virtual_memory };

/// It travels between ranks, so it is the same under every compiler and back end. All zeros never maps.
struct segment_handle {
  std::uint64_t host = 0;     // see host_identity
  std::uint64_t process = 0;  // the directory's token
  std::uint64_t serial = 0;   // the segment's number in that directory
  std::uint64_t offset = 0;   // from the start of the file or the vendor's first allocation
  std::uint64_t bytes = 0;
  shared_file_name file;
  memory_family family = memory_family::none;
  memory_kind kind = memory_kind::host;
  export_method method = export_method::none;
  std::uint8_t unused = 0;
  std::uint32_t buffer = 0;         // the vendor's number for the allocation, since a freed one's `ipc` can come back
  std::array<char, 16> gpu{};       // the PCI address of the GPU that holds it
  std::array<std::byte, 64> ipc{};  // what `method` needs, or why there is none; see platform/gpu/export.hpp
};
static_assert(sizeof(segment_handle) == 144 && std::has_unique_object_representations_v<segment_handle>);

/// One owner for both. `companion` ends first.
template <class Owner>
std::shared_ptr<void> together(std::shared_ptr<void> memory, Owner companion) {
  return std::make_shared<std::pair<std::shared_ptr<void>, Owner>>(std::move(memory), std::move(companion));
}

class segment;

/// The live segments of a process, so that ranks that are threads can share them.
struct segment_directory {
  std::mutex mutex;
  std::uint64_t token = random_word() | 1U;
  std::uint64_t last_serial = 0;
  std::map<std::uint64_t, segment*> live;
  std::map<std::uint64_t, segment*> owned;  // those of `live` that are not borrowed
};
[[gnu::visibility("default")]] inline constinit per_process<segment_directory> segments;

/// Always held by a `std::shared_ptr`, which keeps the memory or the mapping alive.
class segment : public std::enable_shared_from_this<segment> {
 public:
  struct description {
    std::byte* device_data = nullptr;
    std::byte* host = nullptr;
    bool atomics = false;
    bool coherent = true;
    bool borrowed = false;            // it says nothing about how long the memory lives
    std::uint64_t imported_from = 0;  // the process, if this is a mapping by the vendor's IPC
    segment_handle handle;            // without the host, the process and the serial number
    foreign_memory nic;               // without the range
    std::shared_ptr<void> owner;
  };

  static std::shared_ptr<segment> make(description facts) {
    auto made = std::make_shared<segment>(std::move(facts), segments.get());
    const std::scoped_lock lock(made->directory_->mutex);
    made->serial_ = ++made->directory_->last_serial;
    made->directory_->live.emplace(made->serial_, made.get());
    if (!made->facts_.borrowed) made->directory_->owned.emplace(made->serial_, made.get());
    return made;
  }

  /// The oldest live segment of this process whose description satisfies `wanted`, or null.
  template <class Predicate>
  static std::shared_ptr<segment> find(Predicate wanted, bool borrowed_too = true,
                                       segment_directory& directory = segments.get()) {
    const std::scoped_lock lock(directory.mutex);
    for (const auto& [serial, candidate] : borrowed_too ? directory.live : directory.owned) {
      if (!wanted(candidate->facts_)) continue;
      if (auto found = candidate->weak_from_this().lock()) return found;
    }
    return nullptr;
  }

  /// The segment that `handle` names, if it is in this process and alive.
  static std::shared_ptr<segment> find_local(const segment_handle& handle) {
    segment_directory& directory = segments.get();
    if (handle.process != directory.token) return nullptr;
    const std::scoped_lock lock(directory.mutex);
    const auto found = directory.live.find(handle.serial);
    return found == directory.live.end() ? nullptr : found->second->weak_from_this().lock();
  }

  /// The segment that the library allocated or mapped and that `address` points into, or null.
  static std::shared_ptr<segment> find_around(const void* address, segment_directory& directory = segments.get()) {
    return find(
        [address](const description& facts) { return distance(facts.device_data, address) < facts.handle.bytes; },
        false, directory);
  }

  /// For `make` only.
  segment(description facts, segment_directory& directory) : facts_(std::move(facts)), directory_(&directory) {}
  segment(const segment&) = delete;
  segment(segment&&) = delete;
  segment& operator=(const segment&) = delete;
  segment& operator=(segment&&) = delete;
  ~segment() {
    const std::scoped_lock lock(directory_->mutex);
    directory_->live.erase(serial_);
    directory_->owned.erase(serial_);
  }

  /// The address that kernels use.
  [[nodiscard]] std::byte* device_data() const { return facts_.device_data; }
  /// The address that the CPU uses; null if it cannot touch this memory.
  [[nodiscard]] std::byte* host() const { return facts_.host; }
  [[nodiscard]] std::size_t size() const { return facts_.handle.bytes; }
  [[nodiscard]] memory_kind kind() const { return facts_.handle.kind; }
  /// Whether this rank's kernels can do atomics on it that are atomic with every other rank's.
  [[nodiscard]] bool atomics() const { return facts_.atomics; }
  /// Whether a running kernel is sure to see peers' writes.
  [[nodiscard]] bool coherent() const { return facts_.coherent; }
  [[nodiscard]] std::uint64_t serial() const { return serial_; }
  [[nodiscard]] const description& facts() const { return facts_; }

  [[nodiscard]] segment_handle handle() const {
    segment_handle out = facts_.handle;
    out.host = host_identity();
    out.process = directory_->token;
    out.serial = serial_;
    return out;
  }

  /// For registration with a NIC. The segment owns the dma-buf descriptor, if there is one.
  [[nodiscard]] foreign_memory for_nic() const {
    foreign_memory out = facts_.nic;
    out.data = host() != nullptr ? host() : device_data();
    out.bytes = size();
    return out;
  }

  void check_range(std::size_t offset, std::size_t bytes) const {
    if (offset > size() || bytes > size() - offset) {
      throw_error(status::out_of_bounds, "%zu bytes at offset %zu run past the end of an allocation of %zu bytes",
                  bytes, offset, size());
    }
  }

  /// Describes the `bytes` at `first`, and keeps this segment alive. Throws if they run past its end.
  [[nodiscard]] description part(const void* first, std::size_t bytes) {
    const std::size_t offset = distance(device_data(), first);
    check_range(offset, bytes);
    description out = facts_;
    out.device_data += offset;
    if (out.host != nullptr) out.host += offset;
    out.borrowed = true;
    out.handle.offset += offset;
    out.handle.bytes = bytes;
    out.nic.dmabuf_offset += offset;
    out.owner = shared_from_this();
    return out;
  }

  /// Huge if `to` is below `from`, so that one comparison checks both ends of a range.
  static std::size_t distance(const void* from, const void* to) {
    return reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
  }

 private:
  description facts_;
  segment_directory* directory_;
  std::uint64_t serial_ = 0;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

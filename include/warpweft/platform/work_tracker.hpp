// Which worlds each stream has had kernels for since it was last synchronized, so that it can throw their failures.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <warpweft/core/world_view.hpp>
#include <warpweft/util/per_process.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

class failure_source {
 public:
  /// Throws the world's failure if a kernel of this rank has raised or met it.
  virtual void throw_if_kernels_failed() const = 0;

 protected:
  ~failure_source() = default;
};

/// It grows whenever an entry goes, which tells a thread that its last record may be gone.
[[gnu::visibility("default")]] inline constinit std::atomic<std::uint64_t> tracker_epoch{0};

/// A world is known by the address of its `world_state`.
class work_tracker {
 public:
  /// Takes a stream's entries before a wait for it. Those worlds count as busy for as long as this lives.
  class awaited_work {
   public:
    awaited_work(work_tracker& tracker, const void* stream) : tracker_(tracker) {
      const std::scoped_lock lock(tracker_.mutex_);
      std::erase_if(tracker_.marks_,
                    [&](const marked& each) { return each.stream == stream && each.by == std::this_thread::get_id(); });
      for (entry& each : tracker_.worlds_) {
        if (std::erase(each.streams, stream) == 0) continue;
        ++tracker_epoch;
        if (auto source = each.source.lock()) {
          worlds_.push_back(std::move(source));
          ++each.waits;
        }
      }
    }
    awaited_work(const awaited_work&) = delete;
    awaited_work& operator=(const awaited_work&) = delete;
    ~awaited_work() {
      if (worlds_.empty()) return;
      const std::scoped_lock lock(tracker_.mutex_);
      for (entry& each : tracker_.worlds_) {
        for (const auto& mine : worlds_) each.waits -= each.address == mine.get() ? 1 : 0;
      }
    }

    void throw_if_kernels_failed() const {
      for (const auto& each : worlds_) each->throw_if_kernels_failed();
    }

   private:
    work_tracker& tracker_;
    std::vector<std::shared_ptr<const failure_source>> worlds_;
  };

  void add_world(std::uintptr_t world, const std::shared_ptr<const failure_source>& source) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(worlds_, [](const entry& each) { return each.source.expired(); });
    worlds_.push_back({world, source, source.get(), {}, 0});
    ++tracker_epoch;
  }

  void record(const void* stream, std::uintptr_t world) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(worlds_, world, &entry::world);
    if (found != worlds_.end() && std::ranges::count(found->streams, stream) == 0) found->streams.push_back(stream);
  }

  bool has_work(std::uintptr_t world) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(worlds_, world, &entry::world);
    return found != worlds_.end() && (!found->streams.empty() || found->waits != 0);
  }

  /// `what` stays marked until the thread that marked it last synchronizes that stream.
  void mark(const void* what, const void* stream) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(marks_, [&](const marked& each) { return each.what == what; });
    marks_.push_back({what, stream, std::this_thread::get_id()});
  }

  bool is_marked(const void* what) {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(marks_, [&](const marked& each) { return each.what == what; });
  }

 private:
  struct entry {
    std::uintptr_t world;
    std::weak_ptr<const failure_source> source;
    const failure_source* address;
    std::vector<const void*> streams;
    int waits;
  };

  struct marked {
    const void* what;
    const void* stream;
    std::thread::id by;  // since one handle names each thread's own default stream
  };

  std::mutex mutex_;
  std::vector<entry> worlds_;
  std::vector<marked> marks_;
};

[[gnu::visibility("default")]] inline constinit per_process<work_tracker> work_in_streams;

/// A run of launches for one world on one stream takes no lock.
inline void record_work(const void* stream, std::uintptr_t world) {
  struct last_record {
    const void* stream;
    std::uintptr_t world;
    std::uint64_t epoch;
  };
  static constinit thread_local last_record last{};
  const std::uint64_t epoch = tracker_epoch.load();
  if (last.stream == stream && last.world == world && last.epoch == epoch) return;
  work_in_streams.get().record(stream, world);
  last = {stream, world, epoch};
}

/// Records the views of a world or a team in a kernel's argument, also inside the caller's own structures. A view is
/// known by its first four words, which are two pairs of addresses at fixed distances.
template <class Argument>
void record_work_in(const void* stream, const Argument& argument) {
  constexpr std::size_t bytes = sizeof(Argument);  // NOLINT(bugprone-sizeof-expression): it may be a pointer
  if constexpr (bytes >= sizeof(world_handle) && alignof(Argument) >= alignof(world_handle)) {
    const auto word = [&](std::size_t at) {
      std::uintptr_t value = 0;
      __builtin_memcpy(&value, reinterpret_cast<const std::byte*>(std::addressof(argument)) + at, sizeof value);
      return value;
    };
    for (std::size_t at = 0; at + sizeof(world_handle) <= bytes; at += alignof(world_handle)) {
      const std::uintptr_t state = word(at + offsetof(world_handle, state));
      if (word(at + offsetof(world_handle, channel_states)) == state + sizeof(world_state) &&
          word(at + offsetof(world_handle, rings)) == word(at + offsetof(world_handle, host)) + sizeof(mailbox)) {
        record_work(stream, state);
      }
    }
  }
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

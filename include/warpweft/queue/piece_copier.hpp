// The pieces that are being copied in one direction. The thread that steps the queue makes the copies within host
// memory, and a `copy_worker` the others.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <list>
#include <span>
#include <vector>

#include <warpweft/queue/copy_worker.hpp>
#include <warpweft/queue/source_process.hpp>
#include <warpweft/queue/transfer.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// One step's copies within host memory. They are few, so that the peer can work on those pieces during the next.
class host_copies {
 public:
  struct job {
    std::byte* to;
    memory_ref from;
    std::size_t bytes;
    bool was_read = true;
  };

  [[nodiscard]] bool is_full() const { return bytes_ >= most_bytes || jobs_.size() == most_jobs; }
  [[nodiscard]] const std::vector<job>& jobs() const { return jobs_; }

  void add(const job& next) {
    jobs_.push_back(next);
    bytes_ += next.from.process == nullptr ? next.bytes : next.bytes / 8;  // no peer works on those, and calls are dear
  }

  void clear() {
    jobs_.clear();
    bytes_ = 0;
  }

  void run() {
    for (auto first = jobs_.begin(); first != jobs_.end();) {
      const source_process* process = first->from.process;
      const auto end = std::find_if(first, jobs_.end(), [&](const job& each) { return each.from.process != process; });
      const bool was_read = process == nullptr || read_from_process({first, end});
      for (; first != end; ++first) {
        if (process == nullptr) std::memcpy(first->to, first->from.data, first->bytes);
        first->was_read = was_read;
      }
    }
  }

 private:
  static constexpr std::size_t most_bytes = 256 << 10;
  static constexpr std::size_t most_jobs = 32;

  /// In one system call. Returns whether it read them all.
  static bool read_from_process(std::span<const job> all) {
    std::array<iovec, most_jobs + source_process::checks> to;
    std::array<iovec, most_jobs + source_process::checks> from;
    std::size_t bytes = 0;
    for (std::size_t i = 0; i < all.size(); ++i) {
      to[i] = {all[i].to, all[i].bytes};
      from[i] = {all[i].from.data, all[i].bytes};
      bytes += all[i].bytes;
    }
    const std::size_t ranges = all.size() + source_process::checks;
    return all[0].from.process->read({to.data(), ranges}, {from.data(), ranges}, bytes);
  }

  std::vector<job> jobs_;
  std::size_t bytes_ = 0;
};

/// Callers hold the queue's mutex, except for `make_host_copies`.
template <class Piece>
class piece_copier {
 public:
  explicit piece_copier(copy_worker& worker) : worker_(worker) {}

  [[nodiscard]] bool has_room() const { return !host_jobs_.is_full(); }
  [[nodiscard]] bool has_host_copies() const { return !on_host_.empty(); }
  [[nodiscard]] bool is_busy() const { return has_host_copies() || !by_worker_.empty(); }

  /// Takes the first of `waiting`.
  void start(std::list<Piece>& waiting, memory_ref to, memory_ref from, std::size_t bytes) {
    const bool is_on_host = to.on_host && from.on_host;
    is_on_host ? host_jobs_.add({to.data, from, bytes}) : worker_.add({to.data, from.data, bytes});
    std::list<Piece>& copying = is_on_host ? on_host_ : by_worker_;
    copying.splice(copying.end(), waiting, waiting.begin());
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const std::list<Piece>* copying : {&on_host_, &by_worker_}) std::ranges::for_each(*copying, visit);
  }

  /// It comes between `start` and `end_copies`.
  void make_host_copies() { host_jobs_.run(); }

  /// Gives `end` each piece whose copy has ended, and whether its source could be read. Returns whether there was any.
  template <class End>
  bool end_copies(const End& end) {
    const std::size_t ended = worker_.take_ended();
    const bool any = ended != 0 || has_host_copies();
    for (std::size_t count = 0; count != ended; ++count, by_worker_.pop_front()) end(by_worker_.front(), true);
    for (const host_copies::job& each : host_jobs_.jobs()) {
      end(on_host_.front(), each.was_read);
      on_host_.pop_front();
    }
    host_jobs_.clear();
    return any;
  }

 private:
  copy_worker& worker_;
  std::list<Piece> by_worker_;
  std::list<Piece> on_host_;
  host_copies host_jobs_;  // one for each of those
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

// The exchanges between hosts inside one call, such as `allocate`, that every rank of a group makes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/control/request.hpp>
#include <warpweft/util/together.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Where this rank stands in its job. It never changes.
struct job_layout {
  int rank;
  int size;
  int local_rank;
  int local_size;
  std::vector<int> hosts;  // the number of each rank's host
};

/// The part of a `job` that the public owners need. Each member does what the one of the same name in `job` does.
class control_plane {
 public:
  [[nodiscard]] int rank() const { return layout_.rank; }
  [[nodiscard]] int size() const { return layout_.size; }
  [[nodiscard]] int local_rank() const { return layout_.local_rank; }
  [[nodiscard]] int local_size() const { return layout_.local_size; }
  [[nodiscard]] int host_of(int peer) const { return layout_.hosts[static_cast<std::size_t>(peer)]; }

  virtual std::vector<std::byte> all_gather(const rank_group& group, const char* call,
                                            std::span<const std::byte> mine) = 0;
  virtual void fail(status code, const std::string& message) = 0;

 protected:
  explicit control_plane(job_layout layout) : layout_(std::move(layout)) {}
  ~control_plane() = default;

 private:
  job_layout layout_;
};

class host_collective {
 public:
  host_collective(control_plane& control, const rank_group& group, const char* call)
      : control_(control), group_(group), call_(call) {}

  [[nodiscard]] const char* call() const { return call_; }
  [[nodiscard]] std::uint64_t id() const { return group_.id; }
  [[nodiscard]] bool is_keyed() const { return group_.is_keyed; }
  [[nodiscard]] const std::vector<int>& members() const { return group_.members; }
  [[nodiscard]] std::size_t size() const {
    return group_.members.empty() ? static_cast<std::size_t>(control_.size()) : group_.members.size();
  }
  [[nodiscard]] int world_rank(std::size_t member) const {
    return group_.members.empty() ? static_cast<int>(member) : group_.members[member];
  }

  [[nodiscard]] std::vector<std::byte> exchange(std::span<const std::byte> mine) const {
    return control_.all_gather(group_, call_, mine);
  }
  [[nodiscard]] exchanger as_exchanger() const {
    return [*this](std::span<const std::byte> mine) { return exchange(mine); };
  }

  template <class Record>
  [[nodiscard]] std::vector<Record> gather(const Record& mine) const {
    return gather_records(as_exchanger(), mine);
  }

  void barrier() const { (void)gather(std::byte{}); }

  /// Runs a local step, and throws on every member if it threw on one.
  void together(const std::function<void()>& step) const {
    if (const std::optional<error> failure = try_together(as_exchanger(), call_, step, group_.members)) {
      throw error(*failure);
    }
  }

 private:
  control_plane& control_;
  const rank_group& group_;
  const char* call_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

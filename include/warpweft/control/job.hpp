// The ranks of a job, and the TCP control plane between them: all-gathers, liveness, failures and goodbyes.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <warpweft/control/all_gather.hpp>
#include <warpweft/control/request.hpp>
#include <warpweft/control/shrink.hpp>
#include <warpweft/util/per_process.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Every member is thread-safe. A job of one rank has no thread and no socket.
class job {
 public:
  [[gnu::cold]] job(std::unique_ptr<control::control_thread> running, job_request request)
      : control_thread_(std::move(running)), request_(std::move(request)), self_(control_thread_->state().self()) {
    request_.log.rank = self_.rank;
    number_hosts(control_thread_->state().table());
  }

  job(const job&) = delete;
  job& operator=(const job&) = delete;

  /// If `leave` was not called, this says goodbye and does not wait for the other ranks.
  ~job() {
    if (!forked()) return;
    [[maybe_unused]] const auto* parents = control_thread_.release();
  }

  [[nodiscard]] int rank() const { return self_.rank; }
  [[nodiscard]] int size() const { return self_.size; }
  [[nodiscard]] int local_rank() const { return local_rank_; }
  [[nodiscard]] int local_size() const { return local_size_; }
  [[nodiscard]] bool one_host() const { return local_size_ == self_.size; }

  /// Hosts are numbered from 0 in the order of their lowest ranks. A host is one kernel and one network namespace.
  [[nodiscard]] int host_of(int rank) const { return hosts_[static_cast<std::size_t>(rank)]; }

  /// Random, the same on all ranks, and new after a shrink.
  [[nodiscard]] std::uint64_t token() const { return self_.token; }

  /// The numeric IP address by which the others reach this rank.
  [[nodiscard]] std::string address() const {
    const control::contact& mine = control_thread_->state().table()[static_cast<std::size_t>(self_.rank)];
    return (one_host() ? mine.loopback : mine.outside).host();
  }

  /// (all of the group) Returns every member's `mine`, in the group's order. Throws the job's failure, which this call
  /// may cause: `mismatch` if ranks differ in `call` or size, `timeout` if one does not come, `aborted` if one has
  /// left.
  std::vector<std::byte> all_gather(const rank_group& group, const char* call, std::span<const std::byte> mine) {
    return control::all_gather_operation(*control_thread_, group, call, request_.timeout).run(mine);
  }

  /// (all of the group, after the same all-gather) Frees what this rank keeps for the group, which may be used again.
  [[gnu::cold]] void forget_group(std::uint64_t id) {
    if (!forked()) access(*control_thread_)->gathers().forget(id);
  }

  /// Fails the job on every rank, with this message. Only the first failure counts.
  [[gnu::cold]] void fail(status code, const std::string& message) {
    if (!forked()) access(*control_thread_)->fail(code, self_.rank, message);
  }

  /// Reports that the data path to `peer` broke, or to an unknown rank if `peer` is negative. It returns at once. A
  /// second later the job fails with `peer_lost`, unless the peer has left or another failure has explained it.
  [[gnu::cold]] void suspect(int peer, std::string message) {
    if (self_.size == 1) return fail(status::system, message);
    access(*control_thread_)->suspect(peer < self_.size ? std::max(peer, -1) : -1, std::move(message));
  }

  [[nodiscard]] std::optional<job_failure> first_failure() const {
    const auto held = control_thread_->lock();
    return control_thread_->state().failure();
  }

  /// `callback` is called once, from any thread, and at once if the job has failed. It must not call `leave`.
  /// Replacing it waits for a call that is running.
  void on_failure(std::function<void(status)> callback) {
    if (!forked()) control_thread_->on_failure(std::move(callback));
  }

  /// Looks for deadlocks among the waits that kernels report in `shared`, until it is called again with null.
  [[gnu::cold]] void watch_waits(mailbox* shared) {
    if (forked()) return;
    const access node(*control_thread_);
    node->deadlocks().watch(shared);
    node->stalls().watch(shared, request_.log);
  }

  /// Tells the stall detector how to ask what the process's kernels are doing. Without this, a kernel and a host call
  /// that wait for each other get a warning, but never `mismatch`. The control thread calls `ask` with the job's lock
  /// held, so `ask` must neither block nor use the job. An empty function ends the watch.
  [[gnu::cold]] void watch_kernels(std::function<kernel_work()> ask) {
    if (!forked()) access(*control_thread_)->stalls().watch_kernels(std::move(ask));
  }

  /// Sends a message to one peer, outside any collective call. It is dropped if the peer is gone.
  [[gnu::cold]] void notify(int peer, std::string_view body) {
    if (forked()) return;
    const access node(*control_thread_);
    try {
      const control::rank_state theirs = node->ranks().of(peer);
      const bool lingers = theirs == control::rank_state::left && node->peerings().find(peer) != nullptr;
      if (theirs == control::rank_state::present || lingers) node->send(peer, control::kind::window_message, body);
    } catch (const error& failure) {
      node->fail(failure.status(), rank(), text("rank %d: %s", rank(), failure.what()));
    }
  }

  /// The control thread calls `receive` with each message from `notify`. It holds the job's lock, so `receive` must not
  /// use the job. With an empty function, the messages are dropped.
  [[gnu::cold]] void on_window_message(std::function<void(int from, std::string_view body)> receive) {
    if (!forked()) access(*control_thread_)->on_window_message(std::move(receive));
  }

  /// (all) Lets the other ranks reach this one at `hosts` too, which are numeric IP addresses, so that the control
  /// plane outlives the NIC that it uses. Every rank gives the same number of them, and empty ones are left out.
  [[gnu::cold]] void listen_also(const char* call, const std::vector<std::string>& hosts) {
    if (one_host()) return;
    std::vector<control::socket_address> mine(hosts.size());
    for (std::size_t i = 0; i < hosts.size(); ++i) {
      if (hosts[i].empty() || hosts[i] == address()) continue;
      std::string why;
      const std::vector<control::socket_address> own = control::resolve_host(hosts[i], "the NIC", why);
      if (!own.empty() && !own[0].is_loopback()) mine[i] = access(*control_thread_)->peerings().listen_also(own[0]);
    }
    const std::vector<std::byte> bytes = all_gather({}, call, std::as_bytes(std::span(mine)));
    std::vector<control::socket_address> everyone(bytes.size() / sizeof mine[0]);
    std::memcpy(static_cast<void*>(everyone.data()), bytes.data(), bytes.size());
    access(*control_thread_)->set_alternates(std::move(everyone));
  }

  /// Floods this rank's report in a round of the proxies' failover. A new number starts that round.
  [[gnu::cold]] void report_rails(std::uint32_t round, std::string_view report) {
    access(*control_thread_)->report_rails(round, report);
  }

  /// The latest round in which any rank has reported, or 0.
  [[nodiscard]] std::uint32_t rail_round_number() const {
    const auto held = control_thread_->lock();
    return control_thread_->state().rails().round();
  }

  [[nodiscard, gnu::cold]] rail_round latest_rail_round() const {
    const auto held = control_thread_->lock();
    return control_thread_->state().rails().latest();
  }

  /// Call this once every rank has connected. From then on, a refused connection is a sign of a loss.
  void end_start_up() { access(*control_thread_)->losses().set_starting(false); }

  /// Tells the deadlock detector that a kernel has reported another wait.
  void check_waits() { control_thread_->check_waits(); }

  /// After a shrink, these are exactly the ranks that are not in the new job.
  [[nodiscard]] std::vector<int> lost_ranks() const {
    const auto held = control_thread_->lock();
    return control_thread_->state().lost_ranks();
  }

  /// Whether `rank` has said goodbye.
  [[nodiscard]] bool has_left(int rank) const {
    const auto held = control_thread_->lock();
    return control_thread_->state().ranks().of(rank) == control::rank_state::left;
  }

  /// Whether `rank` ended without a goodbye. Either a rank of its host has seen that its process is gone, or a caller
  /// of `shrink` has listed it as exited.
  [[nodiscard]] bool has_died(int rank) const {
    const auto held = control_thread_->lock();
    const control::rank_state what = control_thread_->state().ranks().of(rank);
    return what == control::rank_state::died || what == control::rank_state::ended;
  }

  /// Says goodbye, and waits for a bounded time until the others have too, so that this rank can still serve them. A
  /// rank that is `unwinding` from an exception waits for a second, and then fails the job.
  [[gnu::cold]] void say_goodbye(bool unwinding) {
    if (forked()) return;
    const duration limit = std::min({request_.timeout, request_.peer_timeout, duration(std::chrono::seconds(10))});
    const auto until = deadline_after(unwinding ? std::chrono::seconds(1) : limit);
    access node(*control_thread_);
    const auto awaited = [&] { return node->ranks().present() > 0 && !node->failure() && !node->closing(); };
    node->say_goodbye();
    while (awaited() && steady_clock::now() < until) node.wait(until);
    if (unwinding && awaited()) {
      node->fail(status::aborted, self_.rank,
                 text("rank %d gave up on the job: an exception ended its world", self_.rank));
    }
  }

  /// Closes the peerings and stops the control thread.
  [[gnu::cold]] void disconnect() {
    if (!forked()) control_thread_->stop();
  }

  [[gnu::cold]] void leave(bool unwinding) {
    say_goodbye(unwinding);
    disconnect();
  }

  /// (all survivors, once) Returns the survivors' new job, with the ranks in their old order. A member that dies
  /// meanwhile may still be in it, and is then lost at once. Throws `peer_lost` on a rank that is left out. The caller
  /// vouches that the ranks in `exited` have ended, so that they do not count against a majority. A rank whose call
  /// failed without ever seeing a majority may call it again.
  [[gnu::cold]] std::unique_ptr<job> shrink(const std::vector<int>& exited = {}) {
    for (const int each : exited) {
      if (each >= 0 && each < size() && each != rank()) continue;
      throw_error(status::invalid_argument, "shrink on rank %d: .exited holds %d, which is not another of the %d ranks",
                  rank(), each, size());
    }
    if (shrunk_.exchange(true)) throw_error(status::invalid_argument, "shrink: rank %d has already called it", rank());
    try {
      mark_exited(exited);
      return std::make_unique<job>(control::shrink_control_thread(*control_thread_, one_host(), request_), request_);
    } catch (const error&) {
      // A rank that has voted cannot try again, because its vote names ports that are now closed.
      shrunk_ = access(*control_thread_)->votes().has_voted(rank());
      throw;
    }
  }

 private:
  using access = control::control_thread::access;

  [[gnu::cold]] void mark_exited(const std::vector<int>& exited) {
    const access node(*control_thread_);
    for (const int each : exited) {
      node->fail(status::peer_lost, each,
                 text("rank %d was lost: rank %d's shrink says that it has exited", each, rank()),
                 control::rank_state::died);
    }
    node->membership_changed();
  }

  /// A forked child shares the sockets but not the thread, and must leave both alone.
  [[nodiscard]] bool forked() const { return !process_.is_current(); }

  [[gnu::cold]] void number_hosts(const std::vector<control::contact>& table) {
    std::unordered_map<std::uint64_t, int> numbers;
    for (const control::contact& each : table) {
      hosts_.push_back(numbers.try_emplace(each.host, static_cast<int>(numbers.size())).first->second);
    }
    for (int rank = 0; rank < self_.size; ++rank) {
      if (rank == self_.rank) local_rank_ = local_size_;
      if (host_of(rank) == host_of(self_.rank)) ++local_size_;
    }
  }

  std::unique_ptr<control::control_thread> control_thread_;
  job_request request_;
  control::identity self_;
  std::vector<int> hosts_;
  int local_rank_ = 0;
  int local_size_ = 0;
  owner_process process_;
  std::atomic<bool> shrunk_{false};
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

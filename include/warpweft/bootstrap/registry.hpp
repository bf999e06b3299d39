// Rank 0's side of the rendezvous, without the sockets: who is let in, and what each is told.
//
// A newcomer gets the job's token and one earlier arrival to link to, and hangs up. So rank 0 keeps no connection for
// each rank, and the ranks that wait form a tree, which carries heartbeats, a failure, and in the end the table.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <warpweft/bootstrap/digest.hpp>
#include <warpweft/bootstrap/request.hpp>
#include <warpweft/bootstrap/roster.hpp>
#include <warpweft/bootstrap/wire.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::control {

/// Puts before `body` a proof of the key that is good for one challenge. Text past the handshake's limit is cut.
inline std::string sign(const digest_key& key, std::uint64_t challenge, std::string_view body) {
  body = body.substr(0, max_handshake_bytes - sizeof challenge);
  return joined(bytes_of(digest(joined(bytes_of(challenge), body), key)), body);
}

/// Moves the proof off the front of `body`, and says whether it is right.
inline bool verify(const digest_key& key, std::uint64_t challenge, std::string_view& body) {
  std::uint64_t proof = 0;
  return take(body, proof) && proof == digest(joined(bytes_of(challenge), body), key);
}

class registry {
 public:
  registry(int size, const contact& root, std::uint64_t token, const digest_key& key, duration timeout)
      : token_(token),
        key_(key),
        patience_(timeout),
        table_(static_cast<std::size_t>(size)),
        place_(table_.size(), -1),
        arrivals_(1, 0) {
    table_[0] = root;
    place_[0] = 0;
  }

  [[nodiscard]] bool complete() const { return arrivals_.size() == table_.size(); }
  [[nodiscard]] const std::optional<job_failure>& failure() const { return failure_; }

  /// Time since the start. The rank that has waited longest sets the limit, so that it too learns who is missing.
  [[nodiscard]] duration waited() const { return steady_clock::now() - start_; }
  [[nodiscard]] duration patience() const { return patience_; }

  /// From now on, newcomers are told this.
  void fail(const job_failure& failure) {
    if (!failure_) failure_ = failure;
  }

  /// The signed verdict on an application that came in at `door`, or nothing if it is not one.
  [[gnu::cold]] std::string judge(std::uint64_t challenge, std::string_view body, const socket_address& door) {
    const bool proven = verify(key_, challenge, body);
    application form{};
    if (!take(body, form)) return {};
    verdict out{0, {}, -1, status::invalid_argument};
    std::string reason = proven ? objection(form) : "WARPWEFT_JOB is not the same as on rank 0";
    if (!reason.empty()) {
      last_refusal_ = text("a process that claimed rank %d was turned away: %s", form.rank, reason.c_str());
      reason = text("rank %d cannot join the job: %s", form.rank, reason.c_str());
    } else {
      enter(form, door);
      if (is_failure(form.trouble)) fail({form.trouble, form.rank, std::string(body)});
      const int parent = arrivals_[(static_cast<std::size_t>(place_[static_cast<std::size_t>(form.rank)]) - 1) / 2];
      out = {token_, entry(parent), parent, failure_ ? failure_->code : status::ok};
      if (failure_) reason = failure_->message;
    }
    // A stranger gets no signature over a challenge of its own choosing.
    return sign(proven ? key_ : digest_key{}, form.challenge, joined(bytes_of(out), reason));
  }

  /// The `table` message.
  [[nodiscard]] std::string table() const {
    std::string out;
    for (int rank = 0; rank < static_cast<int>(table_.size()); ++rank) out.append(bytes_of(entry(rank)));
    return out;
  }

  [[nodiscard]] [[gnu::cold]] std::string describe_missing() const {
    std::vector<int> missing;
    for (std::size_t rank = 0; rank < place_.size(); ++rank) {
      if (place_[rank] < 0) missing.push_back(static_cast<int>(rank));
    }
    return text("%s of %zu did not join%s%s", name_ranks(missing).c_str(), table_.size(),
                last_refusal_.empty() ? "" : "; ", last_refusal_.c_str());
  }

 private:
  [[nodiscard]] std::string objection(const application& form) const {
    const int size = static_cast<int>(table_.size());
    if (form.size != size) return text("it counts %d ranks, and rank 0 counts %d (WARPWEFT_SIZE)", form.size, size);
    if (form.rank < 0 || form.rank >= size) return text("the job has only %d ranks", size);
    const auto rank = static_cast<std::size_t>(form.rank);
    const bool again = rank != 0 && table_[rank].host == form.self.host && table_[rank].loopback == form.self.loopback;
    return place_[rank] < 0 || again ? "" : "another process has already taken that rank (WARPWEFT_RANK)";
  }

  void enter(const application& form, const socket_address& door) {
    const auto rank = static_cast<std::size_t>(form.rank);
    if (place_[rank] >= 0) return;  // its verdict went astray
    place_[rank] = static_cast<int>(arrivals_.size());
    arrivals_.push_back(form.rank);
    table_[rank] = form.self;
    if (form.self.host != table_[0].host && root_address_.is_any()) root_address_ = door;
    const duration theirs(std::max<std::int64_t>(form.patience, 0));
    if (const duration so_far = waited(); theirs < patience_ - so_far) patience_ = so_far + theirs;
  }

  /// The ranks of rank 0's host may know it only as loopback. They get the address by which another host reached it.
  [[nodiscard]] contact entry(int rank) const {
    contact out = table_[static_cast<std::size_t>(rank)];
    if (out.host == table_[0].host) out.outside.ip = root_address_.ip;
    return out;
  }

  std::uint64_t token_;
  digest_key key_;
  steady_clock::time_point start_ = steady_clock::now();
  duration patience_;
  std::vector<contact> table_;
  std::vector<int> place_;  // each rank's index in `arrivals_`
  std::vector<int> arrivals_;
  socket_address root_address_;
  std::optional<job_failure> failure_;
  std::string last_refusal_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::control

// From a venue to a running station that has every rank's contact.
#pragma once

#include <poll.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include <warpweft/bootstrap/gate.hpp>
#include <warpweft/bootstrap/station.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::control {

class rendezvous {
 public:
  [[gnu::cold]] rendezvous(venue place, const job_request& request)
      : place_(std::move(place)),
        request_(request),
        key_(key_from(joined(place_.secret, request.secret))),
        deadline_(deadline_after(request.timeout)),
        shortage_(descriptor_shortage(place_.rank, place_.size)) {
    if (!shortage_.empty()) return;  // it still takes part, to tell the others
    doors_ = listeners::open(place_.one_host);
    self_ = {host_identity(), doors_.outside.address(), doors_.loopback.address()};
  }

  [[gnu::cold]] std::unique_ptr<station> run() {
    if (place_.rank == 0) {
      preside();
    } else {
      attend();
    }
    station::access node(*station_);
    const time_point limit = std::max(deadline_, steady_clock::now());
    while (node->table().empty() && !node->failure()) {
      // Rank 0 knows this rank's deadline, and names who is missing.
      if (steady_clock::now() - milliseconds(2000) > limit)
        node->fail(status::timeout, place_.rank, timed_out("rank 0 did not finish it"));
      node.wait(deadline_after(milliseconds(250)));
    }
    if (!node->table().empty()) return std::move(station_);
    // A rank that was just sent here must still find this one, to hear why.
    for (const time_point until = deadline_after(milliseconds(250)); steady_clock::now() < until;) node.wait(until);
    throw error(node->failure()->code, node->failure()->message);
  }

 private:
  static constexpr milliseconds warning_delay{30'000};

  [[nodiscard]] std::string timed_out(const std::string& why) const {
    return text("start-up timed out after %g s (WARPWEFT_TIMEOUT): %s", seconds(request_.timeout), why.c_str());
  }

  void start(std::uint64_t token) {
    station_ =
        std::make_unique<station>(identity{place_.rank, place_.size, token}, std::move(doors_), request_.peer_timeout);
  }

  [[gnu::cold]] void preside() {
    const std::uint64_t token = random_word();
    registry book(place_.size, self_, token, key_, request_.timeout);
    if (shortage_.empty()) {
      start(token);
    } else {
      book.fail({status::out_of_resources, 0, shortage_});
    }
    collect(book);
    if (!station_) throw error(status::out_of_resources, shortage_);
    const station::access node(*station_);
    if (!book.failure()) node->set_table(book.table());
  }

  /// The gate closes before any rank can finish, so that the next world can use the same port.
  [[gnu::cold]] void collect(registry& book) {
    gate entrance(place_, book);
    time_point last_call = time_point::max();  // after a failure, for those that have yet to hear of it
    bool warned = false;
    while (!book.complete() && steady_clock::now() < last_call) {
      entrance.serve();
      if (!book.complete() && book.waited() >= book.patience()) {
        book.fail({status::timeout, 0, timed_out(book.describe_missing())});
        last_call = {};
      }
      if (book.waited() > warning_delay && !book.complete() && !std::exchange(warned, true)) {
        request_.log(log_level::warn, "start-up is still waiting: so far %s", book.describe_missing().c_str());
      }
      if (station_) {
        const station::access node(*station_);
        if (node->failure()) book.fail(*node->failure());
        if (const auto& failure = book.failure()) node->fail(failure->code, failure->origin, failure->message);
      }
      if (book.failure()) last_call = std::min(last_call, deadline_after(milliseconds(5000)));
    }
  }

  [[gnu::cold]] void attend() {
    const time_point began = steady_clock::now();
    bool warned = false;
    for (duration patience = milliseconds(1000);;) {
      for (const socket_address& door : place_.doors) {
        const time_point until = std::min(deadline_, deadline_after(patience));
        if (apply_at(door, until)) return;
        if (steady_clock::now() >= until) patience = std::min<duration>(patience * 3 / 2, milliseconds(10'000));
      }
      const duration waited = steady_clock::now() - began;
      if (!shortage_.empty() && waited > milliseconds(5000)) throw error(status::out_of_resources, shortage_);
      if (steady_clock::now() >= deadline_) throw error(status::timeout, timed_out(obstacle_));
      if (waited > warning_delay && !std::exchange(warned, true)) {
        request_.log(log_level::warn, "start-up is still waiting: %s", obstacle_.c_str());
      }
      wait_for_sockets(nullptr, 0, deadline_after(std::min<duration>(waited / 8, milliseconds(200))));
    }
  }

  /// Whether a message of that kind came in time.
  static bool await(connection& wire, kind type, time_point until, message& out) {
    framing found{};
    while ((found = wire.next(out)) == framing::partial) {
      pollfd socket = wire.interest();
      wait_for_sockets(&socket, 1, until);
      wire.flush();
      if (socket.revents != 0 ? !wire.receive() : steady_clock::now() >= until) return false;
    }
    return found == framing::whole && out.type == type;
  }

  bool note_obstacle(const socket_address& door, int number) {
    if (door == place_.doors[0]) {
      obstacle_ = text(
          "rank %d did not find rank 0 at %s: %s", place_.rank, door.name().c_str(),
          number != 0 ? std::generic_category().message(number).c_str() : "nothing answers there as this job's rank 0");
    }
    return false;
  }

  /// False if rank 0 is not there, or not yet.
  [[gnu::cold]] bool apply_at(const socket_address& door, time_point until) {
    connection wire(dial(door));
    if (!wire.socket()) return note_obstacle(door, errno);
    message reply;
    greeting welcome{};
    if (!await(wire, kind::greeting, until, reply) || !take(reply.body, welcome) || welcome.job_tag != place_.job_tag) {
      return note_obstacle(door, wire.error_number());
    }
    if (welcome.version != protocol_version) {
      throw_error(status::mismatch, "rank %d speaks version %u of warpweft's protocol, and rank 0 at %s version %u",
                  place_.rank, protocol_version, door.name().c_str(), welcome.version);
    }

    self_.outside.ip = local_address(wire.socket()).ip;
    const application form{random_word(),
                           (deadline_ - steady_clock::now()).count(),
                           self_,
                           place_.rank,
                           place_.size,
                           shortage_.empty() ? status::ok : status::out_of_resources,
                           0};
    wire.send(kind::application, sign(key_, welcome.challenge, joined(bytes_of(form), shortage_)));
    if (!await(wire, kind::verdict, deadline_, reply)) return note_obstacle(door, wire.error_number());

    const bool proven = verify(key_, form.challenge, reply.body);
    verdict outcome{};
    if (!take(reply.body, outcome)) return note_obstacle(door, 0);
    if (is_failure(outcome.code)) throw error(outcome.code, std::string(reply.body));
    if (!proven || outcome.parent_rank < 0 || outcome.parent_rank >= place_.size) return note_obstacle(door, 0);
    start(outcome.token);
    station::access(*station_)->links().call(outcome.parent_rank, node::route(self_, outcome.parent), true);
    return true;
  }

  venue place_;
  const job_request& request_;
  digest_key key_;
  time_point deadline_;
  std::string shortage_;
  listeners doors_;
  contact self_;
  std::string obstacle_;
  std::unique_ptr<station> station_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::control

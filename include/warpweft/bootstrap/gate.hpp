// Rank 0's side of the rendezvous: serves all callers at once, so that no stray can hold up the rest.
#pragma once

#include <poll.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <warpweft/bootstrap/connection.hpp>
#include <warpweft/bootstrap/registry.hpp>
#include <warpweft/bootstrap/venue.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::control {

class gate {
 public:
  gate(venue& place, registry& book) : door_(std::move(place.gate)), job_tag_(place.job_tag), book_(book) {
    const int reserved = descriptors_needed(place.size);
    capacity_ = static_cast<std::size_t>(std::max(free_descriptors(reserved + max_callers) - reserved, 1));
  }

  /// Serves whoever is ready, waiting a moment at most.
  [[gnu::cold]] void serve() {
    // When there is no room, the caller that has been silent longest makes way. If it was a rank, it calls again.
    const bool full = callers_.size() >= capacity_;
    const bool room = !full || steady_clock::now() - callers_.front()->since > milliseconds(20);
    sockets_.assign(1, {room ? door_.descriptor() : -1, POLLIN, 0});
    for (const auto& each : callers_) sockets_.push_back(each->wire.interest());
    wait_for_sockets(sockets_.data(), sockets_.size(), deadline_after(milliseconds(20)));

    for (std::size_t i = 0; i < callers_.size(); ++i) {
      if (sockets_[i + 1].revents != 0 && !hear(*callers_[i])) callers_[i].reset();
    }
    std::erase(callers_, nullptr);
    if (sockets_[0].revents == 0 || book_.complete()) return;
    if (callers_.size() >= capacity_) callers_.erase(callers_.begin());
    while (callers_.size() < capacity_ && admit()) {
    }
  }

 private:
  static constexpr int max_callers = 256;

  struct caller {
    connection wire;
    std::uint64_t challenge = random_word();
    time_point since = steady_clock::now();
  };

  bool admit() {
    file_descriptor socket = door_.accept();
    if (!socket) {
      if (errno != EMFILE && errno != ENFILE) return false;
      if (callers_.empty()) throw_system_error(errno, "rank 0 cannot accept a connection from another rank");
      capacity_ = callers_.size();
      return false;
    }
    caller& fresh = *callers_.emplace_back(std::make_unique<caller>());
    fresh.wire.restart(std::move(socket));
    fresh.wire.send(kind::greeting, bytes_of(greeting{protocol_version, job_tag_, fresh.challenge}));
    return true;
  }

  /// False when there is no more to say. A verdict always fits the socket's buffer.
  bool hear(caller& from) {
    message form;
    if (!from.wire.receive()) return false;
    const framing found = from.wire.next(form);
    if (found != framing::whole || form.type != kind::application) return found == framing::partial;
    const std::string reply = book_.judge(from.challenge, form.body, local_address(from.wire.socket()));
    if (!reply.empty()) from.wire.send(kind::verdict, reply);
    return false;
  }

  listener door_;
  std::uint32_t job_tag_;
  registry& book_;
  std::size_t capacity_;
  std::vector<std::unique_ptr<caller>> callers_;
  std::vector<pollfd> sockets_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::control

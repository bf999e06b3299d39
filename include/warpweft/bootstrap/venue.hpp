// Where the ranks of a job meet: at a named host, or wherever an invitation from rank 0 says.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <warpweft/bootstrap/bootstrap.hpp>
#include <warpweft/bootstrap/request.hpp>
#include <warpweft/bootstrap/socket.hpp>
#include <warpweft/bootstrap/wire.hpp>
#include <warpweft/core/limits.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::control {

struct venue {
  int rank = 0;
  int size = 1;
  std::vector<socket_address> doors{};  // where rank 0 may be, likeliest first
  listener gate{};                      // on rank 0
  bool one_host = true;                 // known to be, before the ranks have met
  std::uint32_t job_tag = 0;            // tells jobs apart that might try the same port
  std::string secret{};                 // beside the user's
};

/// The descriptors that a rank's control plane takes: its listeners, its place in the tree, and its neighbours.
inline int descriptors_needed(int size) {
  return 8 + 2 * static_cast<int>(std::bit_width(static_cast<unsigned>(size - 1)));
}

/// Empty if this rank has the descriptors that it needs.
[[gnu::cold]] inline std::string descriptor_shortage(int rank, int size) {
  const int need = descriptors_needed(size);
  const int have = free_descriptors(need);
  if (have >= need) return {};
  return text(
      "rank %d needs at least %d more file descriptors to join the job, but has %d left of its limit of %d "
      "(ulimit -n)",
      rank, need, have, descriptor_limit());
}

/// Rank 0 is on `host`, which `source` named, at the first of `ports` that is free there.
[[gnu::cold]] inline void meet_at(venue& out, const std::string& host, std::span<const std::uint16_t> ports,
                                  const char* source) {
  const std::vector<socket_address> addresses = resolve_host(host, source);
  // A host's own name often stands for loopback on that host alone, so only an address or "localhost" is taken as is.
  const bool literal = is_numeric_host(host) || host == "localhost";
  out.one_host = literal && addresses[0].is_loopback();
  int number = 0;
  for (const std::uint16_t port : ports) {
    for (const socket_address& address : addresses) {
      out.doors.push_back(address.at(port));
      if (out.rank != 0 || out.gate || (number == EADDRINUSE && &address != addresses.data())) continue;
      out.gate = listener((literal ? address : socket_address{}).at(port));
      number = errno;
    }
  }
  if (out.rank == 0 && !out.gate) {
    throw_system_error(number, text("rank 0 cannot listen at %s, from %s, which must be a free port of its own host",
                                    out.doors[0].name().c_str(), source));
  }
}

/// What rank 0 tells the others, through a launcher or the caller's bootstrap.
struct invitation {
  std::uint64_t secret = 0;
  std::uint64_t host = 0;
  std::array<socket_address, 8> doors{};  // the first is for its own host; port 0 ends the list
  std::int32_t error_number = 0;          // why it cannot listen
  std::uint32_t version = protocol_version;
};

/// For rank 0. A failure travels in the invitation, so that the others are not left waiting.
[[gnu::cold]] inline invitation invite(venue& out, const job_request& request) {
  invitation card{.secret = random_word(), .host = host_identity()};
  try {
    out.gate = out.one_host ? listener::on_loopback() : listener::on_every_interface();
    const socket_address gate = out.gate.address();
    card.doors[0] = out.one_host ? gate : socket_address::loopback_v4().at(gate.port);
    if (out.one_host) return card;
    const std::vector<socket_address> addresses = outside_addresses(request.interfaces);
    for (std::size_t i = 0; i < std::min(addresses.size(), card.doors.size() - 1); ++i) {
      card.doors[i + 1] = addresses[i].at(gate.port);
    }
    if (addresses.empty()) card.error_number = ENETUNREACH;
  } catch (const error&) {
    card.error_number = errno;
  }
  return card;
}

[[gnu::cold]] inline void accept_invitation(venue& out, const invitation& card) {
  if (card.version != protocol_version) {
    throw_error(status::mismatch, "rank %d and rank 0 were built with incompatible versions of warpweft", out.rank);
  }
  if (card.error_number == ENETUNREACH) {
    throw_error(status::system, "the job spans hosts, but rank 0 has only loopback and link-local addresses");
  }
  if (card.error_number != 0) throw_system_error(card.error_number, "rank 0 cannot listen for the other ranks");
  out.secret = bytes_of(card.secret);
  out.job_tag = static_cast<std::uint32_t>(digest(out.secret));
  if (out.one_host || card.host == host_identity()) out.doors.push_back(card.doors[0]);
  for (std::size_t i = 1; i < card.doors.size() && card.doors[i].port != 0; ++i) out.doors.push_back(card.doors[i]);
}

/// What each rank shows the others through the caller's bootstrap, so that all fail together if one cannot go on.
struct introduction {
  std::uint64_t host;
  std::uint64_t secret_digest;
  std::int32_t rank;
  std::int32_t size;
  std::int32_t descriptor_limit;  // negative if it is enough
  std::int32_t unused;
};

[[gnu::cold]] inline void check_introduction(const introduction& theirs, int place, const introduction& mine) {
  if (theirs.rank != place || theirs.size != mine.size) {
    throw_error(status::mismatch, "bootstrap.all_gather gave rank %d of %d the data of rank %d of %d in place %d",
                mine.rank, mine.size, theirs.rank, theirs.size, place);
  }
  if (theirs.descriptor_limit >= 0) {
    throw_error(status::out_of_resources,
                "rank %d needs at least %d more file descriptors to join the job, which its limit of %d does not allow "
                "(ulimit -n)",
                place, descriptors_needed(mine.size), theirs.descriptor_limit);
  }
  if (theirs.secret_digest != mine.secret_digest) {
    throw_error(status::invalid_argument, "WARPWEFT_JOB is not the same on rank %d as on rank %d", mine.rank, place);
  }
}

[[gnu::cold]] inline venue venue_from(const bootstrap& own, const job_request& request) {
  if (own.size < 1 || own.size > max_ranks || own.rank < 0 || own.rank >= own.size) {
    throw_error(status::invalid_argument,
                "bootstrap{.rank = %d, .size = %d} is not valid: the size must be from 1 to %d, and the rank below it",
                own.rank, own.size, max_ranks);
  }
  venue out{.rank = own.rank, .size = own.size};
  if (own.size == 1) return out;
  if (!own.all_gather) throw_error(status::invalid_argument, "bootstrap.all_gather is empty");

  std::string all;
  const auto gather = [&](std::string_view mine) {
    all.assign(mine.size() * static_cast<std::size_t>(own.size), '\0');
    own.all_gather({reinterpret_cast<const std::byte*>(mine.data()), mine.size()},
                   {reinterpret_cast<std::byte*>(all.data()), all.size()});
    return std::string_view(all);
  };
  const int limit = descriptor_shortage(own.rank, own.size).empty() ? -1 : descriptor_limit();
  const introduction mine{host_identity(), digest(request.secret), own.rank, own.size, limit, 0};
  std::string_view rest = gather(bytes_of(mine));
  introduction theirs{};
  for (int place = 0; take(rest, theirs); ++place) {
    check_introduction(theirs, place, mine);
    out.one_host = out.one_host && theirs.host == mine.host;
  }

  invitation card = own.rank == 0 ? invite(out, request) : invitation{};
  rest = gather(bytes_of(card));
  take(rest, card);
  accept_invitation(out, card);
  return out;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::control

// What a receiver lends its sources, so that messages which nobody has asked for take bounded memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <warpweft/queue/landing_zone.hpp>
#include <warpweft/queue/transport.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::queue {

/// Callers hold the queue's mutex.
class credit_lender {
 public:
  credit_lender(transport& routes, const budget& limits) : routes_(routes), limits_(limits) {
    for (int source = 0; source < routes.size(); ++source)
      accounts_.push_back({limits.envelopes, lent_zone(routes.zone(routes.rank(), source))});
  }

  /// False if the source had no credit for it.
  bool envelope_arrived(int source) {
    std::size_t& left = accounts_[static_cast<std::size_t>(source)].envelopes;
    if (left == 0) return false;
    if (--left == limits_.envelopes / 2) running_low_.push_back(source);
    return true;
  }

  /// Lets that source, or any, announce more messages if it has used half of its credit.
  void lend_envelopes(std::optional<int> source = std::nullopt) {
    std::erase_if(running_low_, [&](int each) {
      if (source.value_or(each) != each) return false;
      accounts_[static_cast<std::size_t>(each)].envelopes += limits_.envelopes;
      routes_.send(each, {.what = kind::credit, .number = limits_.envelopes});
      return true;
    });
  }

  void eager_received(int source, std::size_t bytes) {
    std::size_t& owed = accounts_[static_cast<std::size_t>(source)].bytes_owed;
    owed += credit_for(bytes);
    if (owed > limits_.credit / 4) routes_.send(source, {.what = kind::credit, .bytes = std::exchange(owed, 0)});
  }

  /// Where the push has landed. It is empty if the source had no room for it.
  extent push_arrived(int source, std::size_t bytes) {
    return accounts_[static_cast<std::size_t>(source)].zone.take(bytes);
  }

  void push_received(int source, extent place) {
    if (const auto free = accounts_[static_cast<std::size_t>(source)].zone.give_back(place))
      routes_.send(source, {.what = kind::zone_freed, .place = *free});
  }

 private:
  struct account {
    std::size_t envelopes;  // that may still arrive
    lent_zone zone;
    std::size_t bytes_owed = 0;
  };

  transport& routes_;
  budget limits_;
  std::vector<account> accounts_;  // by source
  std::vector<int> running_low_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::queue

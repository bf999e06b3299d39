// What a proxy has done, for tests that count messages.
#pragma once

#include <cstdint>
#include <initializer_list>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

struct counters {
  std::uint64_t descriptors = 0;
  std::uint64_t frames_sent = 0;
  std::uint64_t acks_sent = 0;
  std::uint64_t writes_posted = 0;
  std::uint64_t reads_posted = 0;
  std::uint64_t flushes = 0;
  std::uint64_t strays = 0;

  void operator+=(const counters& other) {
    for (auto field : {&counters::descriptors, &counters::frames_sent, &counters::acks_sent, &counters::writes_posted,
                       &counters::reads_posted, &counters::flushes, &counters::strays}) {
      this->*field += other.*field;
    }
  }
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

// A barrier whose time-out names every rank that has not come. Each reports to rank 0, which then lets them all go.
#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <limits>
#include <string>
#include <vector>

#include "group.hpp"

namespace warpweft_torch {

inline constexpr int monitored_barrier_tag = std::numeric_limits<std::int32_t>::min();

/// (all)
inline void monitored_barrier(group& members, milliseconds limit) {
  constexpr const char* title = "warpweft:monitored_barrier";
  const at::Tensor nothing = at::empty({0}, at::kByte);
  const auto post = [&](c10d::OpType type, int peer) {
    // The others wait longer than rank 0, which knows who is late.
    return members.post({title, type}, nothing, peer, monitored_barrier_tag, (2 * limit) + std::chrono::seconds(1));
  };
  if (members.who().rank != 0) {
    post(c10d::OpType::SEND, 0)->wait();
    post(c10d::OpType::RECV, 0)->wait();
    return;
  }

  std::vector<work_ptr> reports;
  for (int peer = 1; peer < members.who().size; ++peer) reports.push_back(post(c10d::OpType::RECV, peer));
  const auto began = steady_clock::now();
  std::string late;
  for (const work_ptr& report : reports) {
    while (!report->isCompleted() && steady_clock::now() - began < limit) back_off(steady_clock::now() - began);
    if (report->isCompleted()) {
      report->wait();
    } else {
      late += c10::str(late.empty() ? "rank " : ", rank ", report->sourceRank());
    }
  }
  if (!late.empty()) {
    const std::string why = c10::str("timed out after ", limit.count(), " ms waiting for ", late);
    std::rethrow_exception(members.engines().fail("monitored_barrier", why));
  }
  for (int peer = 1; peer < members.who().size; ++peer) post(c10d::OpType::SEND, peer)->wait();
}

}  // namespace warpweft_torch

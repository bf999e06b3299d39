// Joins the harness's two halves: runner.cpp knows Catch2 and no world, rank.cpp knows worlds and no Catch2.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "link.hpp"

namespace suite {

struct test_case {
  std::string name;
  std::string tags;
  const char* file;
  int line;
  std::vector<int> sizes;
  bool own_processes;
};

/// Makes it a Catch2 test case. Defined in runner.cpp.
void register_test_case(test_case test);

/// Runs the scenarios that the runner asks for, until it hangs up. Defined in rank.cpp.
void serve(const link& runner, int rank, bool own_process);

/// The variable's value, or an empty string.
std::string variable(const char* name);

/// The variable's value, in decimal or with 0x, or `otherwise`. Throws if it is set and is no number.
std::uint64_t variable(const char* name, std::uint64_t otherwise);

/// The seconds that one scenario may take.
inline std::uint64_t time_limit() { return variable("WW_TEST_TIME_LIMIT", 60); }

}  // namespace suite

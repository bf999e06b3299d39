// The tests' main function: Catch2's, with skips that CTest shows and a listing that CTest reads.
#define CATCH_CONFIG_RUNNER
#include "support/catch.hpp"

#if WARPWEFT_CATCH_MAJOR >= 3
#include <catch2/catch_all.hpp>
#endif

#include <cstdio>
#include <string>
#include <string_view>

namespace {

bool any_skipped = false;

/// A test specification that matches exactly this name.
std::string literal_spec(const std::string& name) {
  std::string spec;
  for (const char letter : name) {
    if (std::string_view("\\,[]\"~").find(letter) != std::string_view::npos) spec += '\\';
    spec += letter;
  }
  return spec;
}

void print_case(const Catch::TestCaseInfo& info) {
  std::string tags;
  for (const auto& tag : info.tags) {
#if WARPWEFT_CATCH_MAJOR >= 3
    tags += std::string(tag.original) + ';';
#else
    tags += tag + ';';
#endif
  }
  std::printf("add_case([==[%s]==] [==[%s]==] [==[%s]==])\n", info.name.c_str(), literal_spec(info.name).c_str(),
              tags.c_str());
}

/// Prints the calls that cmake/DiscoverCases.cmake evaluates. Fails if no case matches.
int list_for_ctest(const Catch::Config& config) {
  int count = 0;
  for (const auto& test : Catch::getAllTestCasesSorted(config)) {
    const Catch::TestCaseInfo& info = test.getTestCaseInfo();
#if WARPWEFT_CATCH_MAJOR >= 3
    const bool matches = config.testSpec().matches(info);
#else
    const bool matches = config.testSpec().matches(test);
#endif
    if (info.isHidden() || (config.hasTestFilters() && !matches)) continue;
    print_case(info);
    ++count;
  }
  return count > 0 ? 0 : 1;
}

}  // namespace

void support::skip(const std::string& reason) {
  any_skipped = true;
  std::printf("SKIPPED: %s: %s\n", Catch::getResultCapture().getCurrentTestName().c_str(), reason.c_str());
  throw Catch::TestFailureException{};  // ends the case, and records no failure
}

int main(int argc, char** argv) try {
  Catch::Session session;
  const bool listing = argc > 1 && std::string_view(argv[1]) == "--list-for-ctest";
  const int ours = listing ? 1 : 0;
  if (session.applyCommandLine(argc - ours, argv + ours) != 0) return 2;
  if (listing) return list_for_ctest(session.config());
#if WARPWEFT_CATCH_MAJOR < 3
  session.configData().warnings = Catch::WarnAbout::NoTests;  // as version 3 does, fail if nothing matches
#endif
  if (session.run() != 0) return 1;
  return any_skipped ? support::skipped_status : 0;
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}

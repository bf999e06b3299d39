// What each kernel of `probes.cpp` may use, in the SASS for sm_90 and in the assembly for gfx942.
#pragma once

#include <string>
#include <vector>

#include "gpu/listing.hpp"
#include "gpu/usage.hpp"
#include "support/catch.hpp"

namespace budgets {

struct budget {
  /// A kernel's name, mangled if it is so in the listing. `*` stands for any text. Each kernel that matches is checked.
  std::string kernels;
  int registers = 0;        ///< at most, on sm_90
  int vgprs = 0;            ///< at most, on gfx942
  int stack = 0;            ///< bytes at most. Nothing may spill to it.
  int call_stack = 0;       ///< so many more on gfx942, where a called function saves registers there
  int scalar_spills = 0;    ///< at most, on gfx942, where they go to VGPRs
  int loads_in_flight = 0;  ///< at least so many 16-byte loads are issued before the first is used,
  int loops = 1;            ///< in at least so many places that lie in loops
  int instructions = 0;     ///< if not 0: at most so many on sm_90, from the start through a value's store to the end
};

inline std::vector<budget> all() {
  return {
      {.kernels = "probe_exchange", .registers = 40, .vgprs = 40},
      {.kernels = "probe_put_signal_async", .registers = 40, .vgprs = 40, .loads_in_flight = 4, .loops = 2},
      {.kernels = "probe_put_signal", .registers = 64, .vgprs = 64, .scalar_spills = 32},
      {.kernels = "probe_one_value", .registers = 32, .vgprs = 32, .instructions = 25},
      {.kernels = "probe_stream_put", .registers = 80, .vgprs = 80, .loads_in_flight = 8},
      {.kernels = "*_step_kernel*", .registers = 64, .vgprs = 104, .call_stack = 16, .scalar_spills = 48},
      {.kernels = "*bulk_kernel*no_reduction*",
       .registers = 96,
       .vgprs = 128,
       .call_stack = 64,
       .scalar_spills = 48,
       .loads_in_flight = 8},
      {.kernels = "*bulk_kernel*sum*",
       .registers = 96,
       .vgprs = 160,
       .call_stack = 64,
       .scalar_spills = 48,
       .loads_in_flight = 8,
       .loops = 2},
      {.kernels = "*tree_kernel*", .registers = 96, .vgprs = 160, .call_stack = 192, .scalar_spills = 64},
      {.kernels = "*dispatch_kernel*",
       .registers = 96,
       .vgprs = 96,
       .scalar_spills = 32,
       .loads_in_flight = 8,
       .loops = 2},
      {.kernels = "*combine_kernel*",
       .registers = 96,
       .vgprs = 96,
       .scalar_spills = 32,
       .loads_in_flight = 8,
       .loops = 3},
      {.kernels = "*combine_weights_kernel*", .registers = 96, .vgprs = 96},
      {.kernels = "probe_all_reduce", .registers = 96, .vgprs = 128, .call_stack = 192, .scalar_spills = 80},
  };
}

/// The names of the limits that the kernels break.
inline std::string breaches(const budget& limit, const std::string& machine_code, const std::string& report) {
  const bool sass = listing::dialect_of(machine_code) == listing::dialect::sass;
  const std::vector<std::string> names = usage::kernels_matching(report, limit.kernels);
  std::string found = names.empty() ? "no such kernel; " : "";
  for (const std::string& name : names) {
    const auto require = [&](bool holds, const char* what, int figure) {
      if (!holds) found += what + (" " + std::to_string(figure) + " in " + name + "; ");
    };
    const usage::resources used = usage::resources_of(report, name);
    require(used.registers <= (sass ? limit.registers : limit.vgprs), "registers", used.registers);
    require(used.stack <= limit.stack + (sass ? 0 : limit.call_stack), "stack", used.stack);
    require(used.spills == 0, "spills", used.spills);
    require(used.scalar_spills <= limit.scalar_spills, "scalar spills", used.scalar_spills);
    if (limit.loads_in_flight != 0) {
      int loops = 0;
      for (const std::string& function : usage::with_callees(machine_code, name)) {
        loops += usage::bursts_of_loads(listing::kernel(machine_code, function), limit.loads_in_flight);
      }
      require(loops >= limit.loops, "loops with enough loads in flight", loops);
    }
    if (limit.instructions != 0 && sass) {
      const int instructions = usage::instructions_to_store(listing::kernel(machine_code, name));
      require(instructions <= limit.instructions, "instructions", instructions);
    }
  }
  return found;
}

inline std::string breaches(const budget& limit) {
  const std::string machine_code = listing::read_file("WW_TEST_MACHINE_CODE");
  if (machine_code.empty()) SKIP("there is no nvdisasm; ./dev check cuda fetches it");
  return breaches(limit, machine_code, listing::read_file("WW_TEST_REGISTERS"));
}

}  // namespace budgets

TEST_CASE("each kernel's machine code is within its budget") {
  for (const budgets::budget& each : budgets::all()) {
    const std::string broken = budgets::breaches(each);
    CAPTURE(each.kernels, broken);
    CHECK(broken.empty());
  }
}

TEST_CASE("a kernel that breaks a budget is noticed") {
  using budgets::breaches;
  using Catch::Matchers::ContainsSubstring;
  CHECK_THAT(breaches({"probe_greedy", 40, 40}), ContainsSubstring("registers "));
  CHECK_THAT(breaches({"probe_*dy", 40, 40}), ContainsSubstring("in probe_greedy"));
  CHECK_THAT(breaches({"probe_indexed", 255, 255}), ContainsSubstring("stack "));
  CHECK_THAT(breaches({"probe_spilling", 255, 255, 4096, 0, 255}), ContainsSubstring("spills "));
  CHECK_THAT(breaches({.kernels = "probe_serial", .loads_in_flight = 2}), ContainsSubstring("in flight 0"));
  CHECK_THAT(breaches({.kernels = "probe_put_signal_async", .loads_in_flight = 5}), ContainsSubstring("in flight 0"));
  CHECK_THAT(breaches({"probe_absent"}), ContainsSubstring("no such kernel"));
}

TEST_CASE("a put_value with more instructions is noticed", "[nvidia]") {
  CHECK_THAT(budgets::breaches({.kernels = "probe_block_value", .instructions = 25}),
             Catch::Matchers::ContainsSubstring("instructions "));
}

TEST_CASE("scalar registers that spill are noticed", "[amd]") {
  CHECK_THAT(budgets::breaches({"probe_put_signal"}), Catch::Matchers::ContainsSubstring("scalar spills "));
}

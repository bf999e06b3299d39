// Finds this process's place in a job from its settings, or from what its launcher put in the environment.
#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <warpweft/bootstrap/pmix.hpp>
#include <warpweft/bootstrap/request.hpp>
#include <warpweft/bootstrap/venue.hpp>
#include <warpweft/core/limits.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::control {

inline std::optional<int> whole_number(std::string_view digits, int low, int high) {
  int value = 0;
  const char* const first = digits.data();
  const auto [end, failure] = std::from_chars(first, first + digits.size(), value);
  if (failure != std::errc{} || end != first + digits.size() || value < low || value > high) return std::nullopt;
  return value;
}

/// A null-terminated array of "NAME=value".
class environment {
 public:
  explicit environment(const char* const* entries) : entries_(entries) {}

  /// Without surrounding spaces. Empty if it is unset.
  [[nodiscard]] [[gnu::cold]] std::string get(std::string_view name) const {
    for (const char* const* each = entries_; each != nullptr && *each != nullptr; ++each) {
      std::string_view entry(*each);
      if (!entry.starts_with(name) || !entry.substr(name.size()).starts_with('=')) continue;
      entry = entry.substr(0, entry.find_last_not_of(" \t\r\n") + 1).substr(name.size() + 1);
      return entry.empty() ? "" : std::string(entry.substr(entry.find_first_not_of(" \t\r\n")));
    }
    return {};
  }

  [[nodiscard]] bool has(std::string_view name) const { return !get(name).empty(); }

  [[nodiscard]] [[gnu::cold]] int number(const char* name, int low, int high) const {
    const std::string value = get(name);
    if (const auto parsed = whole_number(value, low, high)) return *parsed;
    throw_error(status::invalid_argument, "%s=\"%s\" is not valid: it must be a whole number from %d to %d", name,
                value.c_str(), low, high);
  }

 private:
  const char* const* entries_;
};

/// The first host of a Slurm list such as "rack[2-3]n[007-012,015],spare". Empty if the list is malformed.
[[gnu::cold]] inline std::string first_host(std::string_view list) {
  std::string host;
  while (!list.empty() && list.front() != ',') {
    std::size_t used = 1;
    if (list.front() == ']') return {};
    if (list.front() == '[') {
      const std::size_t end = list.find_first_not_of("0123456789", 1);
      const std::size_t bracket = list.find_first_not_of("0123456789,-", 1);
      if (end == 1 || bracket == std::string_view::npos || list[bracket] != ']') return {};
      used = bracket + 1;
      host += list.substr(1, end - 1);
    } else {
      host += list.front();
    }
    list.remove_prefix(used);
  }
  return host;
}

struct launcher {
  enum class method : std::uint8_t { none, torch, pmix, slurm };

  const char* name;
  const char* rank;
  const char* size;
  method way;
};

inline constexpr launcher srun{"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", launcher::method::slurm};

/// The launcher that started this very process, or null. One launcher often runs inside another's job, and its
/// processes then have the variables of both, so the one that is usually outermost comes last.
[[gnu::cold]] inline const launcher* find_launcher(const environment& variables) {
  using enum launcher::method;
  static constexpr launcher torchrun{"torchrun", "RANK", "WORLD_SIZE", torch};
  static constexpr launcher open_mpi{"mpirun", "PMIX_RANK", "OMPI_COMM_WORLD_SIZE", pmix};
  static constexpr launcher other_pmix{"a PMIx launcher", "PMIX_RANK", srun.size, pmix};
  static constexpr std::array<launcher, 8> others{{
      {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", none},
      {"mpiexec", "PMI_RANK", "PMI_SIZE", none},
      {"mpiexec", "PMI_ID", "PMI_SIZE", none},
      {"mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", none},
      {"jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", none},
      {"flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", none},
      {"PALS", "PALS_RANKID", "PMI_SIZE", none},
      {"aprun", "ALPS_APP_PE", "PMI_SIZE", none},
  }};
  // A shell or a container may have a place in a job of one, from which the user starts a real launcher.
  const bool by_mpi = variables.has(open_mpi.size) || variables.has("PMI_SIZE");
  const bool inherited = by_mpi && variables.get(torchrun.size) == "1" && !variables.has("TORCHELASTIC_RUN_ID");
  const bool outer_pmix = variables.get(srun.size) == "1" && variables.has("PMI_SIZE") &&
                          !variables.has(open_mpi.size) && variables.get("PMIX_NAMESPACE").starts_with("slurm.");
  if (variables.has(torchrun.rank) && variables.has(torchrun.size) && !inherited) return &torchrun;
  if (variables.has(open_mpi.rank) && !outer_pmix) return variables.has(open_mpi.size) ? &open_mpi : &other_pmix;
  const bool in_step = variables.has(srun.rank) && variables.has(srun.size);  // a batch script has only the first
  for (const launcher& each : others) {
    if (!variables.has(each.rank)) continue;
    const bool for_srun = in_step && variables.get(each.size) == variables.get(srun.size);  // as with --mpi=pmi2
    return for_srun ? &srun : &each;
  }
  return in_step ? &srun : nullptr;
}

[[gnu::cold]] inline void meet_at_root(venue& out, const std::string& root) {
  const std::size_t colon = root.rfind(':');
  const int port = colon == std::string::npos ? 0 : whole_number(root.substr(colon + 1), 1, 65535).value_or(0);
  if (port == 0) {
    throw_error(status::invalid_argument, "WARPWEFT_ROOT=\"%s\" is not valid: it must be host:port", root.c_str());
  }
  const bool bracketed = root.starts_with('[') && colon >= 2;
  const std::array ports{static_cast<std::uint16_t>(port)};
  meet_at(out, bracketed ? root.substr(1, colon - 2) : root.substr(0, colon), ports, "WARPWEFT_ROOT");
}

/// For a launcher that names rank 0's host but has no port to spare. The job's name picks a few, below the range that
/// the kernel hands out, and rank 0 takes the first that is free.
[[gnu::cold]] inline void meet_by_name(venue& out, const std::string& job_name, const std::string& host,
                                       const char* source) {
  out.secret = job_name;
  out.job_tag = static_cast<std::uint32_t>(digest(job_name));
  std::array<std::uint16_t, 4> ports{};
  for (std::size_t i = 0; i < ports.size(); ++i) {
    ports[i] = static_cast<std::uint16_t>(20000 + digest(job_name, {i, 1}) % 9000);
  }
  meet_at(out, host, ports, source);
}

[[noreturn, gnu::cold]] inline void throw_cannot_join(const launcher& found, const std::string& why) {
  throw_error(
      status::unsupported,
      "this process was started by %s (%s is set), whose job it cannot join: %s. Set WARPWEFT_ROOT=host:port to "
      "a free port of rank 0's host, or make the world from a bootstrap (<warpweft/mpi.hpp> has one), or set "
      "WARPWEFT_SIZE=1 to run alone",
      found.name, found.rank, why.c_str());
}

[[gnu::cold]] inline void meet_under(const launcher& found, const environment& variables, venue& out) {
  if (found.way == launcher::method::torch) {  // MASTER_PORT belongs to PyTorch's own store
    const bool local = variables.get("LOCAL_WORLD_SIZE") == variables.get(found.size);
    const std::string host = local ? "127.0.0.1" : variables.get("MASTER_ADDR");
    if (host.empty()) throw_cannot_join(found, "MASTER_ADDR is not set");
    const std::string name =
        text("torchrun %s %s", variables.get("MASTER_PORT").c_str(), variables.get("TORCHELASTIC_RUN_ID").c_str());
    return meet_by_name(out, name, host, "MASTER_ADDR");
  }
  if (found.way != launcher::method::slurm) throw_cannot_join(found, "it does not offer PMIx");
  const std::string nodes = variables.get("SLURM_STEP_NODELIST");
  const std::string host = variables.get("SLURM_STEP_NUM_NODES") == "1" ? "127.0.0.1" : first_host(nodes);
  if (host.empty()) throw_cannot_join(found, text("SLURM_STEP_NODELIST=\"%s\" names no host", nodes.c_str()));
  const std::string name =
      text("slurm %s %s", variables.get("SLURM_JOB_ID").c_str(), variables.get("SLURM_STEP_ID").c_str());
  meet_by_name(out, name, host, "SLURM_STEP_NODELIST");
}

[[noreturn, gnu::cold]] inline void throw_unset(const char* name) {
  throw_error(status::invalid_argument,
              "a manual launch needs WARPWEFT_RANK, WARPWEFT_SIZE and WARPWEFT_ROOT, but %s is not set", name);
}

/// A venue with only its rank and size.
[[gnu::cold]] inline venue find_place(const job_request& request, const launcher* found, const environment& variables) {
  if (found == nullptr && !request.size) throw_unset("WARPWEFT_SIZE");
  if (found == nullptr && !request.rank) throw_unset("WARPWEFT_RANK");
  if (!request.size && !variables.has(found->size)) {
    throw_cannot_join(*found, "the number of ranks (WARPWEFT_SIZE) is not known");
  }
  venue out;
  out.size = request.size ? *request.size : variables.number(found->size, 1, max_ranks);
  out.rank = request.rank ? *request.rank : variables.number(found->rank, 0, out.size - 1);
  if (out.size > max_ranks || out.rank < 0 || out.rank >= out.size) {
    throw_error(status::invalid_argument,
                "rank %d of %d is not valid: WARPWEFT_SIZE must be from 1 to %d, and WARPWEFT_RANK below it", out.rank,
                out.size, max_ranks);
  }
  return out;
}

/// The request's rank, size and root each outrank the launcher's.
[[gnu::cold]] inline venue find_venue(const job_request& request, const char* const* entries) {
  const environment variables(entries);
  const bool manual = request.rank || request.size || !request.root.empty();
  const launcher* found = find_launcher(variables);
  if (manual ? request.size == 1 && request.rank.value_or(0) == 0 : found == nullptr) return {};

  if (!manual && found->way == launcher::method::pmix) {
    std::string why;
    if (const pmix::client* client = pmix::client::get(why)) return client->find_venue(request);
    if (variables.get("OMPI_COMM_WORLD_SIZE") == "1") return {};
    if (!variables.get("PMIX_NAMESPACE").starts_with("slurm.")) throw_cannot_join(*found, why);
    found = &srun;  // whose own variables do as well
  }

  venue out = find_place(request, found, variables);
  if (out.size == 1) return out;
  if (manual) {
    if (request.root.empty()) throw_unset("WARPWEFT_ROOT");
    meet_at_root(out, request.root);
  } else {
    meet_under(*found, variables, out);
  }
  return out;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::control

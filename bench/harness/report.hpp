// Prints results as they come, as a table or as one JSON array of rows.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "harness/measure.hpp"
#include "harness/workload.hpp"

namespace bench {

class report {
 public:
  /// Only rank 0's prints anything.
  report(bool json, int rank) : json_(json), silent_(rank != 0) {}
  report(const report&) = delete;
  report& operator=(const report&) = delete;
  ~report();

  /// Names what the rows that follow were measured on.
  void begin(const std::string& route, const std::string& provider, const std::string& device, int ranks);
  /// The first timing is compared with the others.
  void add(const workload& load, std::span<const timing> timings);
  void add_idle(double share_of_a_core, double resident_bytes);

 private:
  enum class columns : std::uint8_t { none, transfers, collectives };

  void open_row(const char* name);
  void add_to_json(const workload& load, const timing& time);
  void add_to_table(const workload& load, const timing& time, const timing& first);

  bool json_;
  bool silent_;
  bool any_row_ = false;
  columns shown_ = columns::none;
  std::string context_;
};

}  // namespace bench

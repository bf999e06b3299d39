// Memory that mapped peers read after this rank's own calls have ended. A GPU's memory goes with its process, so the
// end of the world waits for those peers.
#pragma once

#include <vector>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// Each of some ranks lends to the others. Ranks are the world's. No call waits for a kernel.
class loan {
 public:
  /// The ranks that this one lends to.
  [[nodiscard]] virtual std::vector<int> borrowers() const = 0;
  /// Whether this rank has queued a call that has yet to lend or read.
  [[nodiscard]] virtual bool has_queued_calls() const = 0;
  /// Whether that rank has yet to read something.
  [[nodiscard]] virtual bool is_held_by(int rank) const = 0;
  /// Makes that rank's call fail instead of reading.
  virtual void withdraw_from(int rank) const = 0;
  /// Tells the others not to wait for this rank, which will read no more.
  virtual void stop_borrowing() const = 0;

 protected:
  ~loan() = default;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

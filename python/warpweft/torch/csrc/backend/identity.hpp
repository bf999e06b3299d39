// Who a rank is in its group, and the errors that say so.
#pragma once

#include <c10/util/Exception.h>

#include <cctype>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace warpweft_torch {

/// Without the C++ stack that PyTorch's errors carry.
inline std::string message_of(const std::exception& failure) {
  const auto* theirs = dynamic_cast<const c10::Error*>(&failure);
  return theirs != nullptr ? theirs->what_without_backtrace() : failure.what();
}

struct identity {
  int rank;
  int size;
  std::string name;
  std::vector<std::int64_t> global_ranks;  // empty in the default group

  /// What every error of `call` starts with.
  [[nodiscard]] std::string prefix(std::string_view call) const {
    const std::string group = global_ranks.empty() ? "" : " of group " + name;
    return explain(c10::str("warpweft: ", call, " on rank ", rank)) + group + ": ";
  }

  /// A `torch.distributed.DistBackendError`.
  [[nodiscard]] std::exception_ptr error(std::string_view call, const std::string& why) const {
    const c10::SourceLocation here{__func__, __FILE__, __LINE__};
    return std::make_exception_ptr(c10::DistBackendError(here, prefix(call) + explain(why)));
  }

 private:
  /// Puts a message of the library's into PyTorch's terms. Its ranks are the group's.
  [[nodiscard]] std::string explain(std::string text) const {
    constexpr std::string_view variable = "WARPWEFT_TIMEOUT";
    if (const std::size_t at = text.find(variable); at != std::string::npos) {
      text.replace(at, variable.size(), "the timeout of the group or the call");
    }
    constexpr std::string_view word = "rank ";
    for (std::size_t at = text.find(word); at != std::string::npos; at = text.find(word, at)) {
      const std::size_t first = at += word.size();
      std::size_t named = 0;
      for (; at < text.size() && std::isdigit(static_cast<unsigned char>(text[at])) != 0; ++at) {
        named = (named * 10) + static_cast<std::size_t>(text[at] - '0');
      }
      if (at == first || named >= global_ranks.size() || global_ranks[named] == static_cast<std::int64_t>(named))
        continue;
      const std::string note = c10::str(" (global rank ", global_ranks[named], ")");
      text.insert(at, note);
      at += note.size();
    }
    return text;
  }
};

}  // namespace warpweft_torch

// A `std::map` that ROCm 5's compiler can build.
#pragma once

#include <map>
#include <type_traits>
#include <utility>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// In HIP, Clang 15 crashes on libstdc++ 12's map if assigning a `Value` is not trivial, unless it has been asked about
/// assigning an entry beforehand. An entry's key is const, so the answer is always no.
template <class Key, class Value>
using ordered_map = std::enable_if_t<!std::is_copy_assignable_v<std::pair<const Key, Value>> &&
                                         !std::is_move_assignable_v<std::pair<const Key, Value>>,
                                     std::map<Key, Value>>;

}  // namespace warpweft::inline WARPWEFT_ABI::detail

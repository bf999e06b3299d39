// A collective call's arguments, with the element's type erased.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/reduce/operators.hpp>
#include <warpweft/core/type_name.hpp>
#include <warpweft/core/window_view.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// What a collective can move. A vendor's 16-bit float may have a copy constructor of its own.
template <class T>
concept movable = element<T> || platform::half_float<T>;

/// The arguments that most calls have, with the type erased.
struct request {
  operation what = operation::none;
  number_kind kind = number_kind::opaque;
  operator_kind op = operator_kind::none;
  int root = 0;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::size_t count = 0;
  std::size_t size = 1;
  std::uint32_t names = 0;  // a hash of the names of the caller's own type and functor

  /// For a call that the other ranks know as `as`, with `elements` in place of the count.
  [[nodiscard]] WARPWEFT_HOST_DEVICE signature sign(operation as, std::size_t elements) const {
    return signature::make(as, elements, size, kind, op, root, names);
  }
  [[nodiscard]] WARPWEFT_HOST_DEVICE signature sign() const { return sign(what, count); }

  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint64_t bytes() const { return count * size; }
};

/// Whether each part of the data goes from one rank to one other, unchanged.
WARPWEFT_HOST_DEVICE constexpr bool is_pairwise(operation what) {
  return what == operation::all_to_all || what == operation::gather || what == operation::scatter;
}

/// Whether the call's input has its count of elements for each rank, whether its output does, and whether either does.
WARPWEFT_HOST_DEVICE constexpr bool input_per_rank(operation what) {
  return what == operation::reduce_scatter || what == operation::all_to_all || what == operation::scatter;
}
WARPWEFT_HOST_DEVICE constexpr bool output_per_rank(operation what) {
  return what == operation::all_gather || what == operation::all_to_all || what == operation::gather;
}
WARPWEFT_HOST_DEVICE constexpr bool counts_per_rank(operation what) {
  return input_per_rank(what) || output_per_rank(what);
}

/// Whether the call looks at `rank`'s `in`, and at its `out`. Some calls use only the root's.
WARPWEFT_HOST_DEVICE constexpr bool uses_input(const request& asked, int rank) {
  return asked.what != operation::scatter || rank == asked.root;
}
WARPWEFT_HOST_DEVICE constexpr bool uses_output(const request& asked, int rank) {
  return (asked.what != operation::reduce && asked.what != operation::gather) || rank == asked.root;
}

template <class T>
WARPWEFT_HOST_DEVICE request make_request(operation what, const T* in, T* out, std::size_t count, int root = 0) {
  constexpr std::uint32_t type = kind_of_number<T> == number_kind::opaque ? type_name_hash<T> : 0;
  return {.what = what,
          .kind = kind_of_number<T>,
          .root = root,
          .in = reinterpret_cast<const std::byte*>(in),
          .out = reinterpret_cast<std::byte*>(out),
          .count = count,
          .size = sizeof(T),  // NOLINT(bugprone-sizeof-expression): T may be a pointer
          .names = type};
}

template <class T, class Op>
WARPWEFT_HOST_DEVICE request make_request(operation what, const T* in, T* out, std::size_t count, int root,
                                          const Op& op) {
  constexpr std::uint32_t functor = kind_of_operator<Op> == operator_kind::custom ? type_name_hash<Op> : 0;
  request asked = make_request(what, in, out, count, root);
  asked.op = kind_of(op);
  asked.names += 3 * functor;
  return asked;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

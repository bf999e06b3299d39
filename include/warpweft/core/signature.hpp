// What the ranks in a collective must agree on. Every message carries it, and failures quote it.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/core/operation.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

enum class operator_kind : std::uint8_t {
  none,
  sum,
  product,
  minimum,
  maximum,
  average,
  bit_and,
  bit_or,
  bit_xor,
  custom
};

enum class number_kind : std::uint8_t { opaque, signed_integer, unsigned_integer, floating, float16, bfloat16 };

namespace collective {

inline constexpr int nobody = -1;
inline constexpr unsigned member_bits = 20;  // enough for any rank

WARPWEFT_HOST_DEVICE constexpr std::uint64_t field(std::uint64_t word, unsigned shift, unsigned bits) {
  return word >> shift & ((std::uint64_t{1} << bits) - 1);
}

struct signature {
  static constexpr unsigned operator_shift = 6;
  static constexpr unsigned kind_shift = 10;
  static constexpr unsigned root_shift = 13;
  static constexpr unsigned size_shift = root_shift + member_bits;
  static constexpr unsigned size_bits = 11;
  static constexpr unsigned names_shift = size_shift + size_bits;
  static constexpr unsigned names_bits = 12;

  /// In place of the root, it tells an `all_to_all_v` with `known_counts` from one that trades them.
  static constexpr int counts_known = 1;

  std::uint64_t bytes = 0;  // the count times the element's size
  std::uint64_t form = 0;   // the call, the operator, the type, the root, and a hash of the names

  /// The size of an element of 2 KiB or more does not fit, so it is recorded as 1.
  WARPWEFT_HOST_DEVICE static constexpr signature make(operation what, std::size_t count, std::size_t size,
                                                       number_kind kind, operator_kind op = operator_kind::none,
                                                       int root = 0, std::uint32_t names = 0) {
    return {count * size, static_cast<std::uint64_t>(what) | static_cast<std::uint64_t>(op) << operator_shift |
                              static_cast<std::uint64_t>(kind) << kind_shift |
                              field(static_cast<unsigned>(root), 0, member_bits) << root_shift |
                              std::uint64_t{size >> size_bits == 0 ? size : 1} << size_shift |
                              field(names, 0, names_bits) << names_shift};
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE bool same_as(const signature& other) const {
    return bytes == other.bytes && form == other.form;
  }

  [[nodiscard]] WARPWEFT_HOST_DEVICE operation what() const {
    return static_cast<operation>(field(form, 0, operator_shift));
  }
  [[nodiscard]] WARPWEFT_HOST_DEVICE operator_kind op() const {
    return static_cast<operator_kind>(field(form, operator_shift, kind_shift - operator_shift));
  }
  [[nodiscard]] WARPWEFT_HOST_DEVICE number_kind kind() const {
    return static_cast<number_kind>(field(form, kind_shift, 3));
  }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint64_t root() const { return field(form, root_shift, member_bits); }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint64_t size() const { return field(form, size_shift, size_bits); }
  [[nodiscard]] WARPWEFT_HOST_DEVICE std::uint64_t names() const { return field(form, names_shift, names_bits); }
};

static_assert(static_cast<unsigned>(operation::send_recv) < 1U << signature::operator_shift);

/// A call as one rank made it: the signature, and the peers of a `send` or `recv`. `send`, `recv` and `send_recv` match
/// each other, so all three have the signature of `send`.
struct call_info {
  signature agreed;
  int to = nobody;
  int from = nobody;

  [[nodiscard]] WARPWEFT_HOST_DEVICE bool same_as(const call_info& other) const {
    return agreed.same_as(other.agreed) && to == other.to && from == other.from;
  }
};

}  // namespace collective
}  // namespace warpweft::inline WARPWEFT_ABI::detail

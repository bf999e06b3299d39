// What the ranks in a collective must agree on. Every message carries it.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/core/descriptor.hpp>
#include <warpweft/core/fault.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

enum class operator_kind : std::uint8_t { none, sum, product, minimum, maximum, average, custom };

enum class number_kind : std::uint8_t { opaque, signed_integer, unsigned_integer, floating, float16, bfloat16 };

struct signature {
  static constexpr unsigned operator_shift = 6;
  static constexpr unsigned kind_shift = 9;
  static constexpr unsigned root_shift = 12;
  static constexpr unsigned size_shift = root_shift + rank_bits;
  static constexpr unsigned form_bits = size_shift + 16;

  std::uint64_t bytes = 0;  // the count times the element's size
  std::uint64_t form = 0;   // the call, the operator, the type and the root

  /// An element of 64 KiB or more counts as bytes.
  WARPWEFT_HOST_DEVICE static constexpr signature make(call what, std::size_t count, std::size_t size, number_kind kind,
                                                       operator_kind op = operator_kind::none, int root = 0) {
    return {count * size, static_cast<std::uint64_t>(what) | static_cast<std::uint64_t>(op) << operator_shift |
                              static_cast<std::uint64_t>(kind) << kind_shift |
                              low_bits(static_cast<unsigned>(root), rank_bits) << root_shift |
                              std::uint64_t{size >> 16U == 0 ? size : 1} << size_shift};
  }

  [[nodiscard]] constexpr call what() const { return static_cast<call>(low_bits(form, operator_shift)); }
  [[nodiscard]] constexpr auto op() const { return static_cast<operator_kind>(low_bits(form >> operator_shift, 3)); }
  [[nodiscard]] constexpr auto kind() const { return static_cast<number_kind>(low_bits(form >> kind_shift, 3)); }
  [[nodiscard]] constexpr int root() const { return static_cast<int>(low_bits(form >> root_shift, rank_bits)); }
  [[nodiscard]] constexpr unsigned size() const { return static_cast<unsigned>(low_bits(form >> size_shift, 16)); }
};

/// Two signatures fill a fault: the peer's form is split between `window` and the top of `c`.
WARPWEFT_HOST_DEVICE constexpr fault disagreement(call during, int peer, signature mine, signature theirs) {
  return {.code = status::mismatch,
          .during = during,
          .what = problem::disagreement,
          .peer = peer,
          .window = static_cast<std::uint32_t>(theirs.form),
          .a = mine.bytes,
          .b = theirs.bytes,
          .c = mine.form | theirs.form >> 32U << signature::form_bits};
}

constexpr signature own_signature(const fault_record& at) { return {at.a, low_bits(at.c, signature::form_bits)}; }

constexpr signature peer_signature(const fault_record& at) {
  return {at.b, at.c >> signature::form_bits << 32U | at.window};
}

static_assert(signature::form_bits == 48 && static_cast<unsigned>(call::send_recv) < 1U << signature::operator_shift);

}  // namespace warpweft::inline WARPWEFT_ABI::detail

// What the ranks in a collective must agree on, and how a failure describes it. Every message carries it.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/collectives/inlining.hpp>
#include <warpweft/device/fail.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

enum class operator_kind : std::uint8_t { none, sum, product, minimum, maximum, average, custom };

enum class number_kind : std::uint8_t { opaque, signed_integer, unsigned_integer, floating, float16, bfloat16 };

namespace collective {

inline constexpr int nobody = -1;
inline constexpr unsigned member_bits = 20;  // hold any rank

WARPWEFT_HOST_DEVICE constexpr std::uint64_t field(std::uint64_t word, unsigned shift, unsigned bits) {
  return word >> shift & ((std::uint64_t{1} << bits) - 1);
}

struct signature {
  static constexpr unsigned operator_shift = 6;
  static constexpr unsigned kind_shift = 9;
  static constexpr unsigned root_shift = 12;
  static constexpr unsigned size_shift = root_shift + member_bits;

  std::uint64_t bytes = 0;  // the count times the element's size
  std::uint64_t form = 0;   // the call, the operator, the type and the root

  /// An element of 64 KiB or more counts as bytes.
  WARPWEFT_HOST_DEVICE static constexpr signature make(operation what, std::size_t count, std::size_t size,
                                                       number_kind kind, operator_kind op = operator_kind::none,
                                                       int root = 0) {
    return {count * size, static_cast<std::uint64_t>(what) | static_cast<std::uint64_t>(op) << operator_shift |
                              static_cast<std::uint64_t>(kind) << kind_shift |
                              field(static_cast<unsigned>(root), 0, member_bits) << root_shift |
                              std::uint64_t{size >> 16U == 0 ? size : 1} << size_shift};
  }

  [[nodiscard]] WARPWEFT_DEVICE bool same_as(const signature& other) const {
    return bytes == other.bytes && form == other.form;
  }

  [[nodiscard]] WARPWEFT_DEVICE operation what() const {
    return static_cast<operation>(field(form, 0, operator_shift));
  }
  [[nodiscard]] WARPWEFT_DEVICE operator_kind op() const {
    return static_cast<operator_kind>(field(form, operator_shift, 3));
  }
  [[nodiscard]] WARPWEFT_DEVICE number_kind kind() const {
    return static_cast<number_kind>(field(form, kind_shift, 3));
  }
  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t root() const { return field(form, root_shift, member_bits); }
  [[nodiscard]] WARPWEFT_DEVICE std::uint64_t size() const { return field(form, size_shift, 16); }
};

static_assert(static_cast<unsigned>(operation::send_recv) < 1U << signature::operator_shift);

/// A call as one rank made it. `send`, `recv` and `send_recv` match each other, so all three sign as `send`.
struct intent {
  signature agreed;
  int to = nobody;
  int from = nobody;

  [[nodiscard]] WARPWEFT_DEVICE bool same_as(const intent& other) const {
    return agreed.same_as(other.agreed) && to == other.to && from == other.from;
  }

  /// A message alone does not say which of those three sent it.
  [[nodiscard]] WARPWEFT_DEVICE const char* name() const {
    if (agreed.what() != operation::send) return to_string(agreed.what());
    if (to == nobody) return from == nobody ? "send/recv" : "recv";
    return from == nobody ? "send" : "send_recv";
  }
};

WARPWEFT_DEVICE inline const char* name_of(operator_kind op) {
  switch (op) {
    case operator_kind::sum: return "sum";
    case operator_kind::product: return "product";
    case operator_kind::minimum: return "minimum";
    case operator_kind::maximum: return "maximum";
    case operator_kind::average: return "average";
    default: return "the caller's own";
  }
}

/// The number of bits follows.
WARPWEFT_DEVICE inline const char* name_of(number_kind kind) {
  switch (kind) {
    case number_kind::signed_integer: return "int";
    case number_kind::unsigned_integer: return "uint";
    case number_kind::bfloat16: return "bfloat";
    default: return "float";
  }
}

// Out of line, or each use would be a loop of its own on a GPU.
WARPWEFT_RARE void say(message& text, const char* words, const char* more = "") { text << words << more; }
WARPWEFT_RARE void say(message& text, const char* words, std::uint64_t number) { text << words << number; }

/// Such as "reduce(count 5, type float32, op sum, root 1)".
WARPWEFT_RARE message& operator<<(message& text, const intent& call) {
  const signature& of = call.agreed;
  say(text, call.name());
  if (of.size() == 0 || of.what() == operation::barrier) return text;
  const bool counted = of.what() != operation::all_to_all_v;
  if (counted) say(text, "(count ", of.bytes / of.size());
  say(text, counted ? ", " : "(", "type ");
  if (of.kind() == number_kind::opaque) {
    say(text, "of ", of.size());
    say(text, " bytes");
  } else {
    say(text, name_of(of.kind()), of.size() * 8);
  }
  if (of.op() != operator_kind::none) say(text, ", op ", name_of(of.op()));
  if (of.what() == operation::broadcast || of.what() == operation::reduce) say(text, ", root ", of.root());
  if (call.to != nobody) say(text, ", to ", static_cast<unsigned>(call.to));
  if (call.from != nobody) say(text, ", from ", static_cast<unsigned>(call.from));
  return text << ')';
}

/// `peer` is a rank of the world.
WARPWEFT_RARE status fail_on_mismatch(const world_view& world, const intent& mine, int peer, const intent& theirs,
                                      const char* remark = "") {
  return fail(this_thread(), world, status::mismatch, "mismatch: rank ", world.rank(), " called ", mine, ", but rank ",
              peer, " called ", theirs, remark);
}

}  // namespace collective
}  // namespace warpweft::inline WARPWEFT_ABI::detail

// Describes a collective call and its arguments, for error messages.
#pragma once

#include <cinttypes>
#include <string>

#include <warpweft/core/signature.hpp>
#include <warpweft/util/text.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::collective {

/// A call that is known only from a message is "send/recv", since `send`, `recv` and `send_recv` send the same
/// messages.
inline const char* name_of(const call_info& call) {
  if (call.agreed.what() != operation::send) return to_string(call.agreed.what());
  if (call.to == nobody) return call.from == nobody ? "send/recv" : "recv";
  return call.from == nobody ? "send" : "send_recv";
}

constexpr const char* name_of(operator_kind op) {
  switch (op) {
    case operator_kind::sum: return "sum";
    case operator_kind::product: return "product";
    case operator_kind::minimum: return "minimum";
    case operator_kind::maximum: return "maximum";
    case operator_kind::average: return "average";
    case operator_kind::bit_and: return "bit_and";
    case operator_kind::bit_or: return "bit_or";
    case operator_kind::bit_xor: return "bit_xor";
    default: return "the caller's own";
  }
}

/// The caller appends the number of bits, as in "float32".
constexpr const char* name_of(number_kind kind) {
  switch (kind) {
    case number_kind::signed_integer: return "int";
    case number_kind::unsigned_integer: return "uint";
    case number_kind::bfloat16: return "bfloat";
    default: return "float";
  }
}

constexpr bool has_root(operation what) {
  return what == operation::broadcast || what == operation::reduce || what == operation::gather ||
         what == operation::scatter;
}

/// Such as "reduce(count 5, type float32, op sum, root 1)". Where counts differ by rank, only a signature `of_one_part`
/// has one.
[[gnu::cold]] inline std::string describe_call(const call_info& call, bool of_one_part = false) {
  const signature& of = call.agreed;
  std::string words = name_of(call);
  if (of.what() >= operation::dispatch && of.what() <= operation::combine_weights) {
    return words + text("(call %" PRIu64 " of its moe)", of.bytes);
  }
  if (of.size() == 0 || of.what() == operation::barrier) return words;
  const bool uneven = of.what() == operation::all_to_all_v || of.what() == operation::all_gather_v;
  words += uneven && !of_one_part ? "(" : text("(count %" PRIu64 ", ", of.bytes / of.size());
  words += of.kind() == number_kind::opaque ? text("type of %" PRIu64 " bytes", of.size())
                                            : text("type %s%" PRIu64, name_of(of.kind()), of.size() * 8);
  if (of.op() != operator_kind::none) words += text(", op %s", name_of(of.op()));
  if (uneven && of.root() == signature::counts_known) words += ", known_counts";
  if (has_root(of.what())) words += text(", root %" PRIu64, of.root());
  if (call.to != nobody) words += text(", to %d", call.to);
  if (call.from != nobody) words += text(", from %d", call.from);
  return words + ')';
}

/// `rank` and `peer` are ranks of the world, not of the team.
[[gnu::cold]] inline std::string describe_mismatch(int rank, const call_info& mine, int peer, const call_info& theirs) {
  const bool renamed = mine.agreed.names() != theirs.agreed.names() && describe_call(mine) == describe_call(theirs);
  const bool of_one_part = mine.agreed.form == theirs.agreed.form;
  return text("mismatch: rank %d called %s, but rank %d called %s%s", rank, describe_call(mine, of_one_part).c_str(),
              peer, describe_call(theirs, of_one_part).c_str(),
              renamed ? " with a structure or a functor of another name" : "");
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::collective

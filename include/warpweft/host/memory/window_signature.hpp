// What the ranks tell each other before they make a window, and the check that they are making the same one.
#pragma once

#include <array>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include <warpweft/core/state.hpp>
#include <warpweft/host/memory/window_request.hpp>
#include <warpweft/host/runtime/host_collective.hpp>
#include <warpweft/util/intent_text.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

/// A bit for each place of the directory.
using place_set = std::array<std::uint64_t, directory_places / 64>;

struct window_signature {
  std::uint64_t element_bytes;
  std::uint64_t made;  // these two as in `group_windows`
  std::uint64_t kept_hash;
  place_set places_taken;
  fixed_text<type_name::longest + 1> type;  // empty if it is not a class, or has no name that compilers share
  fixed_text<45> site;
  number_kind kind;
  std::uint8_t atomics;
  std::uint8_t reaches_all;  // whether this rank can do atomics on every member's device memory

  [[nodiscard]] bool has_known_type() const { return kind != number_kind::opaque || type != decltype(type){}; }

  [[nodiscard]] std::string describe() const {
    const std::string elements =
        kind != number_kind::opaque ? text("%s%" PRIu64, collective::name_of(kind), element_bytes * 8) : type.str();
    return text("elements of %" PRIu64 " bytes %s atomics%s", element_bytes, atomics != 0 ? "with" : "without",
                elements.empty() ? "" : text(" (%s)", elements.c_str()).c_str());
  }
};

/// Throws `mismatch`, on every member alike.
[[gnu::cold]] inline void check_same_window(const host_collective& group, const std::vector<window_signature>& all) {
  std::size_t model = 0;  // the first member with a known type, once there is one
  for (std::size_t member = 1; member < all.size(); ++member) {
    const window_signature& first = all[model];
    const window_signature& theirs = all[member];
    const bool both_known = first.has_known_type() && theirs.has_known_type();
    if (theirs.element_bytes != first.element_bytes || theirs.atomics != first.atomics ||
        (both_known && (theirs.kind != first.kind || theirs.type != first.type))) {
      throw_error(status::mismatch, "%s: rank %d asks for %s, and rank %d for %s; make windows in the same order",
                  group.call(), group.world_rank(model), first.describe().c_str(), group.world_rank(member),
                  theirs.describe().c_str());
    }
    if (!first.has_known_type()) model = member;
  }
}

/// Detects two windows that ranks made in opposite orders. Ranks may make one window from different call sites, but if
/// a later window has the same two sites exchanged, the two were swapped. One thread at a time.
class site_history {
 public:
  /// Throws if this call has the sites of an earlier one, exchanged.
  [[gnu::cold]] void check(const host_collective& group, const std::vector<window_signature>& all,
                           const window_signature& mine) {
    for (std::size_t member = 0; member < all.size(); ++member) {
      if (all[member].site == mine.site) continue;
      const int peer = group.world_rank(member);
      const std::string here = mine.site.str();
      const std::string there = all[member].site.str();
      if (pairs_.contains(hash_of(peer, there, here))) {
        throw_error(
            status::mismatch,
            "it is at %s and rank %d at %s, and an earlier window paired them the other way round; make windows "
            "in the same order, or give each a window_options.key",
            here.c_str(), peer, there.c_str());
      }
      pairs_.insert(hash_of(peer, here, there));
    }
  }

 private:
  static std::size_t hash_of(int peer, const std::string& mine, const std::string& theirs) {
    return std::hash<std::string>{}(text("%d %s %s", peer, mine.c_str(), theirs.c_str()));
  }

  std::set<std::size_t> pairs_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail

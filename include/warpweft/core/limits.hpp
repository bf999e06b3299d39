// The sizes that descriptors and the wire format have room for.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/core/config.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail {

inline constexpr unsigned rank_bits = 20;
inline constexpr unsigned window_bits = 14;
inline constexpr unsigned offset_bits = 43;

inline constexpr int max_ranks = 1 << rank_bits;
inline constexpr int max_channels = 64;
inline constexpr int max_rails = 8;
inline constexpr std::uint32_t max_windows = 1U << window_bits;  // alive at once on a rank, the library's own included
inline constexpr std::uint32_t max_users_windows = max_windows - 17;  // leaves two of the library's, and five teams'
inline constexpr std::uint32_t host_window = max_windows - 1;         // see proxy/host_channel.hpp
inline constexpr std::uint64_t max_window_bytes = (std::uint64_t{1} << offset_bits) - 1;

inline constexpr std::size_t window_alignment = 256;

}  // namespace warpweft::inline WARPWEFT_ABI::detail

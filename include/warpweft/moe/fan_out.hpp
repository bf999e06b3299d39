// A warp copies a token to several rows. It loads the token once, since that may cross a link between GPUs.
#pragma once

#include <cstddef>
#include <cstdint>

#include <warpweft/device/copy.hpp>
#include <warpweft/moe/call.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::mixture {

/// Row numbers, among which -1 is none.
struct row_list {
  const std::int32_t* rows;
  std::uint32_t count;

  [[nodiscard]] WARPWEFT_DEVICE WARPWEFT_INLINE bool is_empty() const {
    std::int32_t all = -1;
    for (std::uint32_t k = 0; k < count; ++k) all &= rows[k];
    return all < 0;
  }

  template <class Visit>
  WARPWEFT_DEVICE WARPWEFT_INLINE void for_each_row(const Visit& visit) const {
    for_each({0, 1}, count, [&](std::uint32_t k) WARPWEFT_INLINE_LAMBDA {
      if (const std::int32_t row = rows[k]; row >= 0) visit(static_cast<std::uint32_t>(row));
    });
  }
};

/// `matrix` has rows of `bytes`. It and `from` are aligned to 16 bytes.
template <std::uint32_t Loads>
WARPWEFT_DEVICE WARPWEFT_INLINE void fan_out(std::byte* matrix, row_list to, const std::byte* from,
                                             std::uint32_t bytes) {
  using platform::chunk;
  const share lanes = lanes_of_warp();
  if (bytes % sizeof(chunk) != 0 || (platform::has_fast_memcpy && lanes.stride == 1)) {
    return to.for_each_row([&](std::size_t row) WARPWEFT_INLINE_LAMBDA {
      copy_bytes<1>(this_warp(), matrix + (row * bytes), from, bytes);
    });
  }
  const std::uint32_t chunks = bytes / sizeof(chunk);
  for_each({lanes.first, Loads * lanes.stride}, chunks, [&](std::uint32_t at) WARPWEFT_INLINE_LAMBDA {
    chunk held[Loads];
    WARPWEFT_UNROLL
    for (std::uint32_t i = 0; i < Loads; ++i) {
      const std::uint32_t next = at + (i * lanes.stride);
      held[i] = i == 0 || next < chunks ? platform::load_chunk(reinterpret_cast<const chunk*>(from) + next) : chunk{};
    }
    to.for_each_row([&](std::size_t row) WARPWEFT_INLINE_LAMBDA {
      WARPWEFT_UNROLL
      for (std::uint32_t i = 0; i < Loads; ++i) {
        const std::uint32_t next = at + (i * lanes.stride);
        if (next < chunks) platform::store_chunk(reinterpret_cast<chunk*>(matrix + (row * bytes)) + next, held[i]);
      }
    });
  });
}

/// The same for column-major matrices of 4-byte words, each of `height` rows.
WARPWEFT_DEVICE WARPWEFT_INLINE void fan_out_columns(std::byte* matrices, row_list to, std::uint32_t height,
                                                     const std::byte* from, std::uint32_t bytes) {
  for_each(lanes_of_warp(), bytes / copying::word_bytes, [&](std::size_t column) WARPWEFT_INLINE_LAMBDA {
    alignas(copying::word_bytes) std::byte word[copying::word_bytes];
    copying::copy_word(word, from + (column * sizeof word));
    to.for_each_row([&](std::uint32_t row) WARPWEFT_INLINE_LAMBDA {
      std::byte* matrix = matrices + (std::size_t{row - (row % height)} * bytes);
      copying::copy_word(matrix + (((column * height) + (row % height)) * sizeof word), word);
    });
  });
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::mixture

// A kernel's own failures, in its own words.
#pragma once

#include <cstdint>
#include <type_traits>

#include <warpweft/device/failure.hpp>
#include <warpweft/device/leader.hpp>

namespace warpweft::inline WARPWEFT_ABI {
namespace detail {
struct fault_writer;
}

/// The text of a failure while a kernel writes it. It takes strings, characters, integers, reals (to six digits)
/// and enumerations; overload `operator<<` for a type of your own. After about 500 characters the text is cut.
class message {
 public:
  message(const message&) = delete;
  message& operator=(const message&) = delete;

  WARPWEFT_DEVICE WARPWEFT_COLD_ON_CPU message& operator<<(const char* text) {
    WARPWEFT_NO_UNROLL
    for (; text != nullptr && *text != '\0' && length_ <= words::capacity; ++text) append_letter(*text);
    return *this;
  }

  template <class T>
    requires(std::is_arithmetic_v<T> || std::is_enum_v<T>) && (sizeof(T) <= sizeof(std::uint64_t))
  WARPWEFT_DEVICE WARPWEFT_INLINE message& operator<<(T value) {
    if constexpr (std::is_enum_v<T>) {
      return *this << +static_cast<std::underlying_type_t<T>>(value);
    } else if constexpr (std::is_same_v<T, char>) {
      append_letter(value);
      return *this;
    } else if constexpr (std::is_floating_point_v<T>) {
      const double wide = value;
      std::uint64_t bits = 0;
      __builtin_memcpy(&bits, &wide, sizeof bits);
      return append_number(words::real_number, bits);
    } else {
      const auto bits = static_cast<std::uint64_t>(+value);
      return append_number(std::is_signed_v<T> ? words::signed_number : words::unsigned_number, bits);
    }
  }

  // These two are written as names, not as numbers.
  WARPWEFT_DEVICE WARPWEFT_INLINE message& operator<<(status code) { return *this << to_string(code); }
  WARPWEFT_DEVICE WARPWEFT_INLINE message& operator<<(operation which) { return *this << to_string(which); }

 private:
  using words = detail::fault_words;

  friend detail::fault_writer;
  WARPWEFT_DEVICE explicit message(words& target) : target_(target) {}

  WARPWEFT_DEVICE WARPWEFT_INLINE void append(std::uint8_t byte) {
    if (length_ < words::capacity) detail::platform::store<detail::scope::system>(&target_.bytes[length_], byte);
    ++length_;
  }

  WARPWEFT_DEVICE WARPWEFT_INLINE void append_letter(char letter) {
    const auto byte = static_cast<std::uint8_t>(letter);
    append(byte < ' ' ? std::uint8_t{' '} : byte);  // so that it is never a number's mark
  }

  WARPWEFT_DEVICE WARPWEFT_COLD_ON_CPU message& append_number(words::mark kind, std::uint64_t bits) {
    append(kind);
    WARPWEFT_NO_UNROLL
    for (unsigned shift = 0; shift < 64; shift += 8) append(static_cast<std::uint8_t>(bits >> shift));
    return *this;
  }

  words& target_;
  std::uint32_t length_ = 0;  // past the capacity if the text was cut
};

namespace detail {

/// The operation that a failure names: the enclosing one if there is one, and otherwise `own`.
WARPWEFT_DEVICE WARPWEFT_INLINE operation name_within(const world_handle& world, operation own) {
  return world.within != operation::none ? world.within : own;
}

struct fault_writer {
  /// As `record_fault`, with `parts` as the fault's text.
  template <class... Parts>
  WARPWEFT_DEVICE WARPWEFT_COLD_ON_CPU static status record(const world_handle& world, status code, operation during,
                                                            problem what, const Parts&... parts) {
    if (world.state == nullptr) return status::invalid_argument;
    if (const status earlier = claim_failure(world, code); earlier != status::ok) return earlier;
    return write(world, code, during, what, parts...);
  }

  /// Its second half, after a claim that succeeded.
  template <class... Parts>
  WARPWEFT_DEVICE WARPWEFT_COLD_ON_CPU static status write(const world_handle& world, status code, operation during,
                                                           problem what, const Parts&... parts) {
    message text(world.host->words);
    ((void)(text << parts), ...);
    return publish_fault(world, {code, during, what, -1, 0, text.length_});
  }
};

}  // namespace detail

/// Makes `code` the world's failure, unless it has one, and returns the first. Every rank's waits then end, and
/// `synchronize` throws an error whose text has `parts`, in a row. `ok` is no failure, so it gives `invalid_argument`.
template <group Who, class... Parts>
WARPWEFT_DEVICE WARPWEFT_INLINE status fail(const Who& who, const world_view& world, status code,
                                            const Parts&... parts) {
  using namespace detail;
  const auto& handle = access::handle(world);
  return lead(platform::adapt(who), [&]() WARPWEFT_INLINE_LAMBDA {
    if (const status earlier = world.status(); earlier != status::ok) return earlier;
    const bool valid = code != status::ok && code <= status::system;
    return fault_writer::record(world_handle{handle}, valid ? code : status::invalid_argument,
                                name_within(handle, operation::fail), problem::own_words, parts...);
  });
}

}  // namespace warpweft::inline WARPWEFT_ABI

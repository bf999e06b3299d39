// Checks a frame's records, and applies them to this rank's windows. It needs no network.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <warpweft/platform/copy_request.hpp>
#include <warpweft/proxy/routes.hpp>
#include <warpweft/proxy/wire.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::proxy {

/// A peer's get or fetching atomic that this rank has yet to answer.
struct answer {
  wire::record asked;
  wire::request details;
  std::uint64_t old_value;
};

/// What checking and applying records needs from the link on which their frame came.
template <class T>
concept record_sink = requires(T& sink, std::uint64_t number, const answer& owed, const std::byte* data) {
  { sink.room_for_answers() } -> std::same_as<std::size_t>;
  { sink.largest_reply() } -> std::same_as<std::size_t>;
  { sink.largest_write() } -> std::same_as<std::size_t>;
  { sink.has_copier() } -> std::same_as<bool>;
  { sink.takes_copies() } -> std::same_as<bool>;  // it has one, and the frame's header asks for it
  { sink.expects_reply(number, number, true) } -> std::same_as<bool>;
  { sink.place_of_reply(number) } -> std::same_as<std::byte*>;
  sink.queue_answer(owed);
  sink.take_reply(number, data, number);
};

/// Whether a message carries this job's token. Any other message is a stray, and is ignored.
inline bool is_ours(std::span<const std::byte> frame, std::uint64_t token) {
  return frame.size() >= sizeof(wire::header) && wire::read<std::uint64_t>(frame.data()) == token;
}

/// Says what is wrong with the header of a frame of `bytes`, or returns null.
inline const char* check_header(const wire::header& head, std::size_t bytes, int ranks, int channels) {
  if (head.version != wire::version) return "it has another version of the wire format";
  if (head.source >= static_cast<std::uint32_t>(ranks)) return "its rank does not exist";
  if (head.channel >= channels) return "its channel does not exist";
  if (head.length != bytes - sizeof head) return "its length is wrong";
  if (head.has(wire::header::numbered))
    return (head.flags & ~wire::header::all_flags) != 0 ? "it has an unknown flag" : nullptr;
  return head.length != 0 || (head.flags != 0 && head.flags != wire::header::probe) ? "it has no number" : nullptr;
}

namespace records {

/// The number of bytes that follow a record. A huge length is not padded, because that could overflow.
inline std::uint64_t tail_bytes(const wire::record& item) {
  switch (item.what()) {
    case wire::kind::bytes:
    case wire::kind::copied_bytes:
    case wire::kind::copied_reply:
    case wire::kind::reply: return item.operand > UINT32_MAX ? item.operand : wire::padded(item.operand);
    case wire::kind::atomic_fetch:
    case wire::kind::get: return sizeof(wire::request);
    default: return 0;
  }
}

inline bool holds_data(const window_route& window) {
  return window.use == window_use::data || window.use == window_use::data_and_atomics;
}

inline bool holds_word(const window_route& window, window_use use, std::uint64_t offset, unsigned bytes) {
  return window.use == use && window.how.on_host() && window.holds(offset, bytes) &&
         (reinterpret_cast<std::uintptr_t>(window.data) + offset) % bytes == 0;
}

inline bool permits_get(const window_route& window, const wire::record& item, record_sink auto& sink) {
  if (!holds_data(window) || !window.holds(item.offset(), item.operand)) return false;
  switch (static_cast<wire::return_path>(item.modifier())) {
    case wire::return_path::in_reply:
    case wire::return_path::in_copied_reply:
      return (window.how.on_host() || (window.how.copied() && sink.has_copier())) &&
             item.operand <= sink.largest_reply();
    case wire::return_path::write_to_host:
    case wire::return_path::write_to_device: return window.how.registered() && item.operand <= sink.largest_write();
    default: return false;
  }
}

inline bool permits(const window_route& window, const wire::record& item, record_sink auto& sink) {
  switch (item.what()) {
    case wire::kind::value:
      return holds_data(window) && window.how.on_host() && window.holds(item.offset(), item.modifier() + 1);
    case wire::kind::bytes:
      if (window.receiver != nullptr) return true;
      return holds_data(window) && window.how.on_host() && window.holds(item.offset(), item.operand);
    case wire::kind::copied_bytes:
      return holds_data(window) && window.how.copied() && window.holds(item.offset(), item.operand) &&
             item.operand <= sink.largest_reply() && sink.takes_copies();
    case wire::kind::signal: return holds_word(window, window_use::signals, item.offset(), sizeof(std::uint64_t));
    case wire::kind::atomic:
    case wire::kind::atomic_fetch:
      return holds_word(window, window_use::data_and_atomics, item.offset(), bytes_of_atomic(item.modifier()));
    case wire::kind::get: return permits_get(window, item, sink);
    default: return false;
  }
}

inline bool is_known_atomic(const wire::record& fetch, const wire::request& details) {
  return fetch.modifier() <= 1 && details.key <= static_cast<std::uint64_t>(atomic_kind::compare_exchange);
}

inline bool permits_reply(const wire::record& item, record_sink auto& sink) {
  const bool copied = item.what() == wire::kind::copied_reply;
  return sink.expects_reply(item.offset(), item.operand, copied) && (!copied || sink.takes_copies());
}

/// Uses one store where the alignment allows, so that a kernel never sees half of the value. The release pairs with the
/// acquire of a kernel that polls the value, which then also sees the puts from before the sender's fence.
inline void store_value(std::byte* to, std::uint64_t value, unsigned bytes) {
  const auto place = reinterpret_cast<std::uintptr_t>(to);
  if (bytes == 8 && place % 8 == 0) {
    __atomic_store_n(reinterpret_cast<std::uint64_t*>(to), value, __ATOMIC_RELEASE);
  } else if (bytes == 4 && place % 4 == 0) {
    __atomic_store_n(reinterpret_cast<std::uint32_t*>(to), static_cast<std::uint32_t>(value), __ATOMIC_RELEASE);
  } else if (bytes == 2 && place % 2 == 0) {
    __atomic_store_n(reinterpret_cast<std::uint16_t*>(to), static_cast<std::uint16_t>(value), __ATOMIC_RELEASE);
  } else {
    for (unsigned i = 0; i < bytes; ++i) {
      __atomic_store_n(reinterpret_cast<std::uint8_t*>(to + i), static_cast<std::uint8_t>(value >> (8 * i)),
                       __ATOMIC_RELEASE);
    }
  }
}

/// The proxies of several rails may share a word, so these are real atomics. The release pairs with a waiting kernel's
/// acquire in device/wait.hpp, and the acquire with the release of the word's previous update.
template <class Word>
Word modify(std::byte* at, atomic_kind what, std::uint64_t operand, std::uint64_t expected) {
  auto* word = reinterpret_cast<Word*>(at);
  const auto value = static_cast<Word>(operand);
  if (what == atomic_kind::add) return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
  if (what == atomic_kind::bit_and) return __atomic_fetch_and(word, value, __ATOMIC_ACQ_REL);
  if (what == atomic_kind::bit_or) return __atomic_fetch_or(word, value, __ATOMIC_ACQ_REL);
  if (what == atomic_kind::bit_xor) return __atomic_fetch_xor(word, value, __ATOMIC_ACQ_REL);
  if (what == atomic_kind::exchange) return __atomic_exchange_n(word, value, __ATOMIC_ACQ_REL);
  auto old = static_cast<Word>(expected);
  __atomic_compare_exchange_n(word, &old, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  return old;
}

inline std::uint64_t apply_atomic(std::byte* at, const wire::record& item, atomic_kind what, std::uint64_t expected) {
  return bytes_of_atomic(item.modifier()) == 8 ? modify<std::uint64_t>(at, what, item.operand, expected)
                                               : modify<std::uint32_t>(at, what, item.operand, expected);
}

}  // namespace records

/// Says what is wrong with any of the records, or returns null. It changes nothing.
const char* check_records(std::span<const std::byte> body, const route_table& windows, record_sink auto& sink) {
  std::size_t requests = 0;
  for (std::size_t at = 0; at < body.size();) {
    if (body.size() - at < sizeof(wire::record)) return "a record is cut short";
    const auto item = wire::read<wire::record>(&body[at]);
    at += sizeof item;
    if (item.what() != wire::kind::value) {
      const std::uint64_t tail = records::tail_bytes(item);
      if (tail > body.size() - at) return "a record is cut short";
      at += tail;
      if (item.what() == wire::kind::reply || item.what() == wire::kind::copied_reply) {
        if (!records::permits_reply(item, sink)) return "it answers a request that was not made";
        continue;
      }
      if (item.what() == wire::kind::atomic_fetch &&
          !records::is_known_atomic(item, wire::read<wire::request>(&body[at - tail]))) {
        return "it asks for an unknown atomic";
      }
      if (item.what() == wire::kind::get || item.what() == wire::kind::atomic_fetch) ++requests;
    }
    const window_route* window = windows[item.window()];
    if (window == nullptr) return "it names a window that does not exist";
    if (!records::permits(*window, item, sink)) return "a record is out of bounds, or does not suit its window";
  }
  return requests <= sink.room_for_answers() ? nullptr : "it makes too many requests";
}

/// Gives `start` each copy that checked records need, from the record at `at` on, until it returns false. Returns the
/// offset of the record that it refused, or the size of the body.
template <class Start>
std::size_t for_each_copy(std::span<const std::byte> body, std::size_t at, const route_table& windows,
                          record_sink auto& sink, const Start& start) {
  while (at != body.size()) {
    const auto item = wire::read<wire::record>(&body[at]);
    std::byte* to = item.what() == wire::kind::copied_bytes   ? windows[item.window()]->data + item.offset()
                    : item.what() == wire::kind::copied_reply ? sink.place_of_reply(item.offset())
                                                              : nullptr;
    if (to != nullptr && item.operand != 0 && !start(platform::copy_request{to, &body[at] + sizeof item, item.operand}))
      break;
    at += sizeof item + records::tail_bytes(item);
  }
  return at;
}

/// Applies, in order, records that `check_records` has just passed, and whose copies have ended.
void apply_records(std::span<const std::byte> body, const route_table& windows, record_sink auto& sink) {
  for (const std::byte *at = body.data(), *end = at + body.size(); at != end;) {
    const auto item = wire::read<wire::record>(at);
    at += sizeof item;
    const auto place = [&] { return windows[item.window()]->data + item.offset(); };
    if (item.what() == wire::kind::value) {
      records::store_value(place(), item.operand, item.modifier() + 1);
      continue;
    }
    switch (item.what()) {
      case wire::kind::bytes:
        if (message_receiver* receiver = windows[item.window()]->receiver) {
          receiver->receive(item.offset(), {at, item.operand});
        } else if (item.operand != 0) {
          std::memcpy(place(), at, item.operand);
        }
        break;
      case wire::kind::signal:  // its release pairs with the waiter's acquire
        records::modify<std::uint64_t>(place(), atomic_kind::add, item.operand, 0);
        break;
      case wire::kind::atomic: records::apply_atomic(place(), item, kind_of_atomic(item.modifier()), 0); break;
      case wire::kind::atomic_fetch: {
        const auto details = wire::read<wire::request>(at);
        const auto what = static_cast<atomic_kind>(details.key);
        sink.queue_answer({item, details, records::apply_atomic(place(), item, what, details.operand)});
        break;
      }
      case wire::kind::get: sink.queue_answer({item, wire::read<wire::request>(at), 0}); break;
      case wire::kind::reply: sink.take_reply(item.offset(), at, item.operand); break;
      case wire::kind::copied_reply: sink.take_reply(item.offset(), at, 0); break;
      default: break;  // the copier has placed `copied_bytes`
    }
    at += records::tail_bytes(item);
  }
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::proxy

// A list of operations and checks that one group of lanes, or a stream, carries out in order. One description so
// serves all four scopes, and a payload is checked by the same lanes the moment their wait returns.
//
//   script s(world, who);
//   s.fill(mine.data(), n, pattern(1)).put_signal(inbox.remote(right, 0), mine.data(), n, arrived[0]);
//   s.consume(arrived[0]).verify(inbox.data(), n, pattern(1));
//   s.run();
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "scenario.hpp"

namespace suite {

using byte = std::uint8_t;

/// Who acts: the last thread of a block, its last warp, all of it, or the host on a stream.
enum class scope : std::uint8_t { thread, warp, block, stream };
inline constexpr std::array<scope, 4> all_scopes{scope::thread, scope::warp, scope::block, scope::stream};

/// A position in an endless sequence of bytes that look random. Adding n to it skips n bytes.
constexpr std::uint64_t pattern(std::uint64_t name, int rank = 0) {
  return ((name << 20) + static_cast<std::uint64_t>(rank) + 1) * 0x9e3779b97f4a7c15U;
}
inline constexpr std::uint64_t guard = pattern(0xfffff);

WARPWEFT_HOST_DEVICE constexpr byte byte_at(std::uint64_t position) {
  return static_cast<byte>((position * position * 0xd1342543de82ef95U) >> 56);
}

using remote_bytes = decltype(std::declval<ww::window_view<byte>>().remote(0, 0));
using local_bytes = decltype(std::declval<ww::window_view<byte>>().local(0));
using remote_word = decltype(std::declval<ww::window_view<std::uint64_t>>().remote(0, 0));
using one_signal = decltype(std::declval<ww::signal_array_view>()[0]);

enum class action : std::uint8_t {
  fill,
  verify,
  put,
  put_byte,
  put_word,
  put_async,
  put_signal,
  put_signal_async,
  put_strided,
  get,
  get_async,
  get_strided,
  signal_add,
  wait_until,
  consume,
  flush_local,
  fence,
  quiet,
  atomic_add,
  // These return a value, so they have no stream form. At stream scope a block carries them out.
  test,
  wait_any,
  atomic_fetch_add,
  atomic_exchange,
  atomic_compare_exchange,
};

struct step {
  action what{};
  remote_bytes remote{};
  remote_word word{};
  local_bytes local{};
  byte* plain = nullptr;
  std::size_t count = 0;
  ww::strided shape{};
  int peer = 0;
  one_signal signal{};
  ww::signal_array_view signals{};
  std::uint64_t value = 0;
  std::uint64_t compared = 0;
  std::uint64_t gives = 0;
  ww::status returns = ww::status::ok;
  int channel = 0;
  bool barrier_first = false;
};

class script {
 public:
  /// `threads` is the block's width; 0 is the back end's natural one.
  script(ww::world& world, scope who, int threads = 0);
  script(const script&) = delete;
  script& operator=(const script&) = delete;
  script(script&&) = delete;
  script& operator=(script&&) = delete;
  ~script();

  // Plain stores and loads by the acting lanes.
  script& fill(byte* data, std::size_t count, std::uint64_t from, place at = place()) {
    return add({.what = action::fill, .plain = data, .count = count, .value = from}, at);
  }
  script& verify(byte* data, std::size_t count, std::uint64_t from, place at = place()) {
    return add({.what = action::verify, .plain = data, .count = count, .value = from}, at);
  }

  // The library's calls. Each is expected to return `ok` to every lane, and a value to equal `gives`.
  script& put(remote_bytes to, byte* src, std::size_t count, place at = place()) {
    return add({.what = action::put, .remote = to, .plain = src, .count = count}, at);
  }
  script& put_value(remote_bytes to, byte value, place at = place()) {
    return add({.what = action::put_byte, .remote = to, .value = value}, at);
  }
  script& put_value(remote_word to, std::uint64_t value, place at = place()) {
    return add({.what = action::put_word, .word = to, .value = value}, at);
  }
  script& put_async(remote_bytes to, local_bytes from, std::size_t count, place at = place()) {
    return add({.what = action::put_async, .remote = to, .local = from, .count = count}, at);
  }
  script& put_signal(remote_bytes to, byte* src, std::size_t count, one_signal signal, std::uint64_t n = 1,
                     place at = place()) {
    return add({.what = action::put_signal, .remote = to, .plain = src, .count = count, .signal = signal, .value = n},
               at);
  }
  script& put_signal_async(remote_bytes to, local_bytes from, std::size_t count, one_signal signal, std::uint64_t n = 1,
                           place at = place()) {
    return add(
        {.what = action::put_signal_async, .remote = to, .local = from, .count = count, .signal = signal, .value = n},
        at);
  }
  script& put_strided(remote_bytes to, byte* src, ww::strided shape, place at = place()) {
    return add({.what = action::put_strided, .remote = to, .plain = src, .shape = shape}, at);
  }
  script& get(byte* dst, remote_bytes from, std::size_t count, place at = place()) {
    return add({.what = action::get, .remote = from, .plain = dst, .count = count}, at);
  }
  script& get_async(local_bytes to, remote_bytes from, std::size_t count, place at = place()) {
    return add({.what = action::get_async, .remote = from, .local = to, .count = count}, at);
  }
  script& get_strided(byte* dst, remote_bytes from, ww::strided shape, place at = place()) {
    return add({.what = action::get_strided, .remote = from, .plain = dst, .shape = shape}, at);
  }
  script& signal_add(int peer, one_signal signal, std::uint64_t n = 1, place at = place()) {
    return add({.what = action::signal_add, .peer = peer, .signal = signal, .value = n}, at);
  }
  script& wait_until(one_signal signal, std::uint64_t value, place at = place()) {
    return add({.what = action::wait_until, .signal = signal, .value = value}, at);
  }
  script& consume(one_signal signal, std::uint64_t n = 1, place at = place()) {
    return add({.what = action::consume, .signal = signal, .value = n}, at);
  }
  script& test(one_signal signal, std::uint64_t value, bool gives, place at = place()) {
    return add({.what = action::test, .signal = signal, .value = value, .gives = gives ? 1U : 0U}, at);
  }
  script& wait_any(ww::signal_array_view signals, std::size_t first, std::size_t count, std::size_t gives,
                   place at = place()) {
    return add({.what = action::wait_any, .count = count, .signals = signals, .value = first, .gives = gives}, at);
  }
  script& flush_local(place at = place()) { return add({.what = action::flush_local}, at); }
  script& fence(place at = place()) { return add({.what = action::fence}, at); }
  script& quiet(place at = place()) { return add({.what = action::quiet}, at); }
  script& atomic_add(remote_word to, std::uint64_t value, place at = place()) {
    return add({.what = action::atomic_add, .word = to, .value = value}, at);
  }
  script& atomic_fetch_add(remote_word to, std::uint64_t value, std::uint64_t gives, place at = place()) {
    return add({.what = action::atomic_fetch_add, .word = to, .value = value, .gives = gives}, at);
  }
  script& atomic_exchange(remote_word to, std::uint64_t value, std::uint64_t gives, place at = place()) {
    return add({.what = action::atomic_exchange, .word = to, .value = value, .gives = gives}, at);
  }
  script& atomic_compare_exchange(remote_word to, std::uint64_t compared, std::uint64_t value, std::uint64_t gives,
                                  place at = place()) {
    return add(
        {.what = action::atomic_compare_exchange, .word = to, .value = value, .compared = compared, .gives = gives},
        at);
  }

  /// The last call is expected to return this instead.
  script& fails(ww::status code);

  /// Later calls use this channel.
  script& on_channel(int channel);

  /// Enqueues the steps.
  void start();
  /// Waits for the stream alone, and reports the first step that went wrong.
  void drain();
  /// Waits as `world.synchronize` does, reports the first step that went wrong, and returns what that call threw.
  [[nodiscard]] thrown finish();
  /// Starts and finishes. Throws if the world has failed.
  void run();

 private:
  struct running;

  script& add(step next, place at);
  void report();

  ww::world& world_;
  scope who_;
  int threads_;
  int channel_ = 0;
  std::vector<step> steps_;
  std::vector<place> places_;
  std::unique_ptr<running> running_;
};

}  // namespace suite

// One world, and the little that its ranks must agree on between samples.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <warpweft/warpweft.hpp>

namespace bench {

namespace ww = warpweft;

class session {
 public:
  explicit session(ww::world joined) : world(std::move(joined)) {}

  /// (all) Whether every rank can load from and store to every other.
  bool is_direct() {
    bool mapped = true;
    for (int peer = 0; peer < world.size(); ++peer) mapped = mapped && notes_.direct(peer) != nullptr;
    return largest(mapped ? 0 : 1) == 0;
  }

  /// (all) Uses only puts and signals, so that no collective's scratch or state touches the other measurements.
  void gather(std::span<const std::byte> mine, std::span<std::byte> everyone) {
    const std::size_t half = turn_++ % 2;  // a rank can be at most one turn ahead of another
    const std::size_t first = half * ranks() * note_bytes;
    const auto target = first + static_cast<std::size_t>(world.rank()) * mine.size();
    ww::copy(stream, outgoing_.data(), mine.data(), mine.size());
    for (int peer = 0; peer < world.size(); ++peer) {
      ww::put_signal(stream, world.view(), notes_.remote(peer, target), outgoing_.data(), mine.size(), arrived_[half]);
    }
    ww::consume(stream, world.view(), arrived_[half], ranks());
    ww::copy(stream, everyone.data(), notes_.data() + first, everyone.size());
    world.synchronize(stream);
  }

  /// (all)
  double largest(double mine) {
    std::vector<double> all(ranks());
    gather(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)));
    return *std::max_element(all.begin(), all.end());
  }

  template <class T>
  void upload(T* to, std::span<const std::byte> bytes) {
    ww::copy(stream, reinterpret_cast<std::byte*>(to), bytes.data(), bytes.size());
    stream.synchronize();
  }

  template <class T>
  void download(std::span<std::byte> bytes, const T* from) {
    ww::copy(stream, bytes.data(), reinterpret_cast<const std::byte*>(from), bytes.size());
    stream.synchronize();
  }

  [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(world.size()); }

  ww::world world;
  ww::stream stream;
  ww::detail::platform::device device = ww::detail::platform::device::current();

 private:
  static constexpr std::size_t note_bytes = 512;

  ww::window<std::byte> notes_ = world.allocate<std::byte>(2 * ranks() * note_bytes);
  ww::signal_array arrived_ = world.allocate_signals(2);
  ww::buffer<std::byte> outgoing_{note_bytes};
  std::uint64_t turn_ = 0;
};

}  // namespace bench

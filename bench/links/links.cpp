// The two ranks that tools/dev/links.sh joins by shaped links. Rank 0 sends and prints; rank 1 checks every byte.
//
//     links stream MIB     Mbit/s of that many puts of 1 MiB
//     links overtake MIB   median, 99th percentile and longest round trip in ms, while that much is queued beside it
//     links checked MIB    puts of many sizes, each checked when its signal arrives; prints their number
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <warpweft/warpweft.hpp>

namespace ww = warpweft;

namespace {

using word = std::uint64_t;
using std::chrono::steady_clock;

constexpr std::size_t mib = (std::size_t{1} << 20) / sizeof(word);

enum signal : std::uint8_t { ready, arrived, ping, signal_count };

word expected_at(std::size_t index) { return (index + 1) * 0x9e3779b97f4a7c15U; }

double seconds_since(steady_clock::time_point start) {
  return std::chrono::duration<double>(steady_clock::now() - start).count();
}

class pair {
 public:
  explicit pair(std::size_t words) : data_(world_.allocate<word>(words)) {
    if (world_.size() != 2) throw std::invalid_argument("it needs two ranks");
    std::vector<word> part(mib);  // the receiver's zeros are written too, so that no page fault is timed
    for (std::size_t first = 0; first < words; first += mib) {
      for (std::size_t i = 0; sends() && i < mib; ++i) part[i] = expected_at(first + i);
      ww::copy(stream_, data_.data() + first, part.data(), mib);
      stream_.synchronize();
    }
    meet();
  }

  void stream() {
    if (!sends()) return receive_all();
    const auto began = steady_clock::now();
    for (std::size_t first = 0; first < data_.size(); first += mib) {
      ww::put_async(stream_, world_.view(), data_.remote(1, first), data_.local(first), mib);
    }
    ww::signal_add(stream_, world_.view(), 1, signals_[arrived]);
    world_.synchronize(stream_);
    std::printf("%.1f\n", static_cast<double>(data_.size() * 64) / seconds_since(began) / 1e6);
    meet();
  }

  void overtake() {
    // Each ping is a put with a signal on channel 1. Its value says whether it is the last.
    auto last = world_.allocate<word>(1);
    const ww::world_view urgent = world_.channel(1);
    if (!sends()) {
      for (word stop = 0; stop == 0; stream_.synchronize()) {
        ww::consume(stream_, urgent, signals_[ping]);
        ww::copy(stream_, &stop, last.data(), 1);
        ww::signal_add(stream_, urgent, 0, signals_[ping]);
        world_.check();
      }
      return receive_all();
    }
    const auto round_trip = [&](word stop) {
      const auto began = steady_clock::now();
      ww::put_value(stream_, urgent, last.remote(1, 0), stop);
      ww::signal_add(stream_, urgent, 1, signals_[ping]);
      ww::consume(stream_, urgent, signals_[ping]);
      stream_.synchronize();
      return seconds_since(began) * 1e3;
    };
    ww::put_signal_async(stream_, world_.view(), data_.remote(1, 0), data_.local(0), data_.size(), signals_[arrived]);
    stream_.synchronize();
    std::atomic<bool> landed = false;
    std::jthread watcher([&] {
      ww::stream bulk;
      ww::quiet(bulk, world_.view());
      bulk.synchronize();
      landed = true;
    });
    std::vector<double> trips;
    do {  // the pauses vary, so that pings meet the bulk at every phase of its flow control
      std::this_thread::sleep_for(std::chrono::microseconds(expected_at(trips.size()) % 8000));
      trips.push_back(round_trip(0));
    } while (!landed);
    round_trip(1);
    std::sort(trips.begin(), trips.end());
    std::printf("%.2f %.2f %.2f\n", trips[trips.size() / 2], trips[trips.size() * 99 / 100], trips.back());
    meet();
  }

  void checked() {
    std::size_t puts = 0;
    for (std::size_t first = 0; first < data_.size(); ++puts) {
      const std::size_t count = std::min(1 + (expected_at(puts) % (mib >> (puts % 16))), data_.size() - first);
      if (sends()) {
        ww::put_signal_async(stream_, world_.view(), data_.remote(1, first), data_.local(first), count,
                             signals_[arrived]);
      } else {
        ww::consume(stream_, world_.view(), signals_[arrived]);
        verify(first, count);
      }
      first += count;
    }
    meet();
    if (sends()) std::printf("%zu\n", puts);
  }

 private:
  [[nodiscard]] bool sends() const { return world_.rank() == 0; }

  void meet() {
    ww::signal_add(stream_, world_.view(), 1 - world_.rank(), signals_[ready]);
    ww::consume(stream_, world_.view(), signals_[ready]);
    world_.synchronize(stream_);
  }

  void verify(std::size_t first, std::size_t count) {
    std::vector<word> got(count);
    ww::copy(stream_, got.data(), data_.data() + first, count);
    world_.synchronize(stream_);
    for (std::size_t i = 0; i < count; ++i) {
      if (got[i] != expected_at(first + i)) throw std::runtime_error("word " + std::to_string(first + i) + " is wrong");
    }
  }

  void receive_all() {
    ww::consume(stream_, world_.view(), signals_[arrived]);
    for (std::size_t first = 0; first < data_.size(); first += mib) verify(first, mib);
    meet();
  }

  ww::world world_;
  ww::window<word> data_;
  ww::signal_array signals_ = world_.allocate_signals(signal_count);
  ww::stream stream_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view name = argc == 3 ? argv[1] : "";
  const auto work = name == "stream"     ? &pair::stream
                    : name == "overtake" ? &pair::overtake
                    : name == "checked"  ? &pair::checked
                                         : nullptr;
  const std::size_t mibs = work == nullptr ? 0 : ww::detail::parse::integer<std::size_t>(argv[2]).value_or(0);
  if (mibs == 0 || mibs > SIZE_MAX / mib) {
    (void)std::fputs("usage: links stream|overtake|checked MIB\n", stderr);
    return 2;
  }
  pair ranks(mibs * mib);
  (ranks.*work)();
  return 0;
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "links: %s\n", failure.what());
  return 1;
}

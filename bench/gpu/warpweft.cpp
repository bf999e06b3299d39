// warpweft in the comparison, through its public API: with plain buffers, and with the buffers in windows.
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>

#include <warpweft/warpweft.hpp>

#include "library.hpp"
#include "moe/layer.hpp"
#include "puts.hpp"

namespace compare {
namespace {

namespace ww = warpweft;
using word = std::uint64_t;

struct link {
  ww::world_view world;
  ww::window_view<word> in;
  ww::window_view<word> out;
  ww::signal_array_view arrived;
  int rank;

  WARPWEFT_DEVICE static std::size_t warp() { return static_cast<std::size_t>(ww::warp_index()); }
  WARPWEFT_DEVICE static std::size_t warps() { return static_cast<std::size_t>(ww::warp_count()); }
  WARPWEFT_DEVICE static std::size_t block() { return static_cast<std::size_t>(ww::block_index()); }
  WARPWEFT_DEVICE static std::size_t blocks() { return static_cast<std::size_t>(ww::block_count()); }

  // A failure ends every later wait, and `synchronize` throws it.
  WARPWEFT_DEVICE void warp_put(std::size_t at, std::size_t words) const {
    ww::put_async(ww::this_warp(), world, out.remote(1 - rank, at), in.local(at), words);
  }
  WARPWEFT_DEVICE void block_put(std::size_t at, std::size_t words) const {
    ww::put_async(ww::this_block(), world, out.remote(1 - rank, at), in.local(at), words);
  }
  WARPWEFT_DEVICE void put_signal(std::size_t words) const {
    ww::put_signal_async(ww::this_block(), world, out.remote(1 - rank, 0), in.local(0), words, arrived[0]);
  }
  WARPWEFT_DEVICE void wait(word signals) const { ww::wait_until(ww::this_block(), world, arrived[0], signals); }
  WARPWEFT_DEVICE void quiet() const { ww::quiet(ww::this_block(), world); }
};

WARPWEFT_KERNEL void ping_pong_kernel(link to, std::size_t words, word signals, std::size_t puts) {
  ping_pong(to, words, signals, puts);
}

template <work Kind>
WARPWEFT_KERNEL void stream_kernel(link to, std::size_t words, std::size_t puts) {
  stream_puts<Kind>(to, words, puts);
}

/// A lane of the CPU back end is a thread, so there a block keeps its natural width.
constexpr int width(int on_gpu) { return WARPWEFT_GPU_COMPILER != 0 ? on_gpu : 0; }

class warpweft_library final : public library {
 public:
  warpweft_library(const job& asked, int rank, rendezvous& ranks)
      : blocks_(asked.blocks),
        windows_(asked.library == "warpweft-window"),
        world_(ww::bootstrap{rank, asked.ranks,
                             [&ranks, rank](std::span<const std::byte> mine, std::span<std::byte> all) {
                               ranks.all_gather(rank, mine, all);
                             }},
               {.device = asked.gpu_of(rank)}),
        window_in_(world_.allocate<word>(windows_ ? words_in(asked.room) : 1)),
        window_out_(world_.allocate<word>(window_in_.size())),
        plain_in_(windows_ ? 1 : words_in(asked.room)),
        plain_out_(plain_in_.size()),
        team_(world_.all().view()) {}

  [[nodiscard]] rank_buffers buffers() const override {
    return windows_ ? rank_buffers{stream_.native(), window_in_.data(), window_out_.data()}
                    : rank_buffers{stream_.native(), plain_in_.data(), plain_out_.data()};
  }

  [[nodiscard]] bool offers(const trial& next) const override { return windows_ || is_collective(next.kind); }

  void prepare(const trial& next) override {
    if (next.kind != work::moe) return;
    mixture_ = std::make_unique<bench::moe::layer>(world_, stream_, bench::moe::tokens_in(next.bytes));
  }

  void enqueue(const trial& next) override {
    if (!is_collective(next.kind)) {
      enqueue_puts(next);
    } else if (next.kind == work::moe) {
      mixture_->dispatch_and_combine(buffers().in, buffers().out);
    } else if (next.type == element::float32) {
      enqueue_collective<float>(next);
    } else {
      enqueue_collective<ww::bfloat16>(next);
    }
  }

  void answer_and_combine() override { mixture_->answer_and_combine(buffers().out); }
  void synchronize() override { world_.synchronize(stream_); }

 private:
  static std::size_t words_in(std::size_t bytes) { return (bytes + sizeof(word) - 1) / sizeof(word); }

  template <class T>
  void enqueue_collective(const trial& next) {
    const auto* in = static_cast<const T*>(buffers().in);
    auto* out = static_cast<T*>(buffers().out);
    switch (next.kind) {
      case work::all_reduce: ww::all_reduce(stream_, team_, in, out, next.count, ww::sum{}); break;
      case work::all_gather: ww::all_gather(stream_, team_, in, out, next.part()); break;
      case work::reduce_scatter: ww::reduce_scatter(stream_, team_, in, out, next.part(), ww::sum{}); break;
      default: ww::all_to_all(stream_, team_, in, out, next.part());
    }
  }

  void enqueue_puts(const trial& next) {
    const link to{world_.view(), window_in_.view(), window_out_.view(), arrived_.view(), next.rank};
    const std::size_t words = words_in(next.bytes);
    if (next.kind == work::put_signal) {
      ww::launch(stream_, {1, width(ping_pong_threads)}, ping_pong_kernel, to, words, signals_, next.puts);
      signals_ += next.puts;
    } else if (next.rank == 0) {
      const auto kernel = next.kind == work::warp_put ? stream_kernel<work::warp_put> : stream_kernel<work::block_put>;
      ww::launch(stream_, {blocks_, width(stream_threads)}, kernel, to, words, next.puts);
    }
  }

  int blocks_;
  bool windows_;
  ww::world world_;
  ww::window<word> window_in_;
  ww::window<word> window_out_;
  ww::buffer<word> plain_in_;
  ww::buffer<word> plain_out_;
  ww::signal_array arrived_ = world_.allocate_signals(1);
  ww::team_view team_;
  ww::stream stream_;
  std::unique_ptr<bench::moe::layer> mixture_;
  word signals_ = 0;
};

}  // namespace

void configure_library(const job& asked) {
  if (asked.library != "warpweft" && asked.library != "warpweft-window") {
    throw std::invalid_argument("--library must be warpweft or warpweft-window");
  }
  ::setenv("WARPWEFT_PROVIDER", "tcp", 1);
  ::setenv("WARPWEFT_INTERFACE", "lo", 1);
  ::setenv("WARPWEFT_COLLECTIVE_BLOCKS", std::to_string(asked.blocks).c_str(), 1);
  ::setenv("WARPWEFT_TIMEOUT", "4s", 0);
}

std::unique_ptr<library> open_library(const job& asked, int rank, rendezvous& ranks) {
  return std::make_unique<warpweft_library>(asked, rank, ranks);
}

}  // namespace compare

#include "script.hpp"

namespace suite {
namespace {

/// What the lanes found. Only the first fault is described.
struct findings {
  std::uint64_t steps_done{};
  std::uint64_t faults{};
  std::size_t step{};
  int lane{};
  ww::status status{};
  std::uint64_t got{};
  std::uint64_t wanted{};
  std::size_t offset{};
};

using outcome = ww::result<std::uint64_t>;

WARPWEFT_DEVICE void record(findings* found, findings fault) {
  if (ww::local_fetch_add(&found->faults, std::uint64_t{1}) != 0) return;
  found->step = fault.step;
  found->lane = fault.lane;
  found->status = fault.status;
  found->got = fault.got;
  found->wanted = fault.wanted;
  found->offset = fault.offset;
}

template <class T>
WARPWEFT_DEVICE outcome widen(ww::result<T> result) {
  return {static_cast<std::uint64_t>(result.value), result.status};
}

template <class Group>
WARPWEFT_DEVICE outcome call(Group who, ww::world_view world, const step& s) {
  switch (s.what) {
    case action::put: return {0, ww::put(who, world, s.remote, s.plain, s.count)};
    case action::put_byte: return {0, ww::put_value(who, world, s.remote, static_cast<byte>(s.value))};
    case action::put_word: return {0, ww::put_value(who, world, s.word, s.value)};
    case action::put_async: return {0, ww::put_async(who, world, s.remote, s.local, s.count)};
    case action::put_signal: return {0, ww::put_signal(who, world, s.remote, s.plain, s.count, s.signal, s.value)};
    case action::put_signal_async:
      return {0, ww::put_signal_async(who, world, s.remote, s.local, s.count, s.signal, s.value)};
    case action::put_strided: return {0, ww::put_strided(who, world, s.remote, s.plain, s.shape)};
    case action::get: return {0, ww::get(who, world, s.plain, s.remote, s.count)};
    case action::get_async: return {0, ww::get_async(who, world, s.local, s.remote, s.count)};
    case action::get_strided: return {0, ww::get_strided(who, world, s.plain, s.remote, s.shape)};
    case action::signal_add: return {0, ww::signal_add(who, world, s.peer, s.signal, s.value)};
    case action::wait_until: return {0, ww::wait_until(who, world, s.signal, s.value)};
    case action::consume: return {0, ww::consume(who, world, s.signal, s.value)};
    case action::flush_local: return {0, ww::flush_local(who, world)};
    case action::fence: return {0, ww::fence(who, world)};
    case action::quiet: return {0, ww::quiet(who, world)};
    case action::atomic_add: return {0, ww::atomic_add(who, world, s.word, s.value)};
    case action::test: return widen(ww::test(who, world, s.signal, s.value));
    case action::wait_any: return widen(ww::wait_any(who, world, s.signals, s.value, s.count));
    case action::atomic_fetch_add: return widen(ww::atomic_fetch_add(who, world, s.word, s.value));
    case action::atomic_exchange: return widen(ww::atomic_exchange(who, world, s.word, s.value));
    case action::atomic_compare_exchange:
      return widen(ww::atomic_compare_exchange(who, world, s.word, s.compared, s.value));
    default: return {0, ww::status::ok};
  }
}

/// False if the step has no stream form.
bool enqueue(ww::stream& who, ww::world_view world, const step& s) {
  switch (s.what) {
    case action::put: ww::put(who, world, s.remote, s.plain, s.count); break;
    case action::put_byte: ww::put_value(who, world, s.remote, static_cast<byte>(s.value)); break;
    case action::put_word: ww::put_value(who, world, s.word, s.value); break;
    case action::put_async: ww::put_async(who, world, s.remote, s.local, s.count); break;
    case action::put_signal: ww::put_signal(who, world, s.remote, s.plain, s.count, s.signal, s.value); break;
    case action::put_signal_async:
      ww::put_signal_async(who, world, s.remote, s.local, s.count, s.signal, s.value);
      break;
    case action::put_strided: ww::put_strided(who, world, s.remote, s.plain, s.shape); break;
    case action::get: ww::get(who, world, s.plain, s.remote, s.count); break;
    case action::get_async: ww::get_async(who, world, s.local, s.remote, s.count); break;
    case action::get_strided: ww::get_strided(who, world, s.plain, s.remote, s.shape); break;
    case action::signal_add: ww::signal_add(who, world, s.peer, s.signal, s.value); break;
    case action::wait_until: ww::wait_until(who, world, s.signal, s.value); break;
    case action::consume: ww::consume(who, world, s.signal, s.value); break;
    case action::flush_local: ww::flush_local(who, world); break;
    case action::fence: ww::fence(who, world); break;
    case action::quiet: ww::quiet(who, world); break;
    case action::atomic_add: ww::atomic_add(who, world, s.word, s.value); break;
    default: return false;
  }
  return true;
}

/// Both go from the end, where a transfer that is still under way would be last.
WARPWEFT_DEVICE void fill_or_verify(const step& s, std::size_t index, int lane, int lanes, findings* found) {
  byte* const data = s.plain;
  const std::size_t count = s.count;
  const std::uint64_t from = s.value;
  const bool fill = s.what == action::fill;
  for (auto back = static_cast<std::size_t>(lane); back < count; back += static_cast<std::size_t>(lanes)) {
    const std::size_t i = count - 1 - back;
    const byte wanted = byte_at(from + i);
    if (fill) {
      data[i] = wanted;
    } else if (const byte got = data[i]; got != wanted) {
      record(found, {.step = index, .lane = lane, .got = got, .wanted = wanted, .offset = i});
      return;
    }
  }
}

// There is no barrier between a plain access and a call: the library promises that one.
template <class Group>
WARPWEFT_DEVICE void perform(Group who, ww::world_view world, const step* steps, std::size_t first, std::size_t end,
                             findings* found) {
  for (std::size_t index = first; index < end; ++index) {
    const step& s = steps[index];
    if (s.barrier_first) who.sync();
    if (s.what == action::fill || s.what == action::verify) {
      fill_or_verify(s, index, who.rank(), who.size(), found);
      continue;
    }
    const outcome got = call(who, s.channel == 0 ? world : world.channel(s.channel), s);
    if (got.status != s.returns || (got.status == ww::status::ok && got.value != s.gives)) {
      record(found, {.step = index, .lane = who.rank(), .status = got.status, .got = got.value, .wanted = s.gives});
    }
  }
  if (who.rank() == 0) found->steps_done += end - first;
}

// The last thread and the last warp act, so that code which confuses a group's ranks with the block's goes wrong.
WARPWEFT_KERNEL void perform_as_thread(ww::world_view world, const step* steps, std::size_t first, std::size_t end,
                                       findings* found) {
  const auto block = ww::this_block();
  if (block.rank() == block.size() - 1) perform(ww::this_thread(), world, steps, first, end, found);
}

WARPWEFT_KERNEL void perform_as_warp(ww::world_view world, const step* steps, std::size_t first, std::size_t end,
                                     findings* found) {
  const auto block = ww::this_block();
  const auto warp = ww::this_warp();
  if (block.rank() - warp.rank() + warp.size() == block.size()) perform(warp, world, steps, first, end, found);
}

WARPWEFT_KERNEL void perform_as_block(ww::world_view world, const step* steps, std::size_t first, std::size_t end,
                                      findings* found) {
  perform(ww::this_block(), world, steps, first, end, found);
}

bool is_plain(const step& s) { return s.what == action::fill || s.what == action::verify; }

}  // namespace

struct script::running {
  ww::buffer<step> steps;
  ww::buffer<findings> found{1};
  std::size_t steps_in_kernels = 0;
  ww::stream stream{};  // last, so that it ends before the buffers that its kernels use
};

script::script(ww::world& world, scope who, int threads) : world_(world), who_(who), threads_(threads) {}
script::~script() = default;

script& script::add(step next, place at) {
  next.channel = channel_;
  next.barrier_first = is_plain(next) && !steps_.empty() && is_plain(steps_.back());
  steps_.push_back(next);
  places_.push_back(at);
  return *this;
}

script& script::fails(ww::status code) {
  steps_.back().returns = code;
  return *this;
}

script& script::on_channel(int channel) {
  channel_ = channel;
  return *this;
}

void script::start() {
  running_ = std::make_unique<running>(running{upload(steps_)});
  const ww::world_view view = world_.view();
  const auto launch = [&](auto kernel, std::size_t first, std::size_t end) {
    ww::launch(running_->stream, ww::grid{1, threads_}, kernel, view, running_->steps.data(), first, end,
               running_->found.data());
    running_->steps_in_kernels += end - first;
  };
  switch (who_) {
    case scope::thread: launch(perform_as_thread, 0, steps_.size()); return;
    case scope::warp: launch(perform_as_warp, 0, steps_.size()); return;
    case scope::block: launch(perform_as_block, 0, steps_.size()); return;
    case scope::stream: break;
  }
  for (std::size_t first = 0, end = 1; first < steps_.size(); first = end++) {
    const step& next = steps_[first];
    if (enqueue(running_->stream, view.channel(next.channel), next)) continue;
    while (end < steps_.size() && is_plain(steps_[end])) ++end;
    launch(perform_as_block, first, end);
  }
}

void script::report() {
  const findings found = download(running_->found).front();
  if (found.faults == 0) {
    EXPECT_EQ(found.steps_done, running_->steps_in_kernels);
    return;
  }
  constexpr std::array names{"thread", "warp", "block", "stream"};
  const step& s = steps_[found.step];
  const note where(text("step %zu, at %s scope, on channel %d, in lane %d", found.step,
                        names[static_cast<std::size_t>(who_)], s.channel, found.lane));
  if (s.what == action::verify) {
    fail(text("byte %zu of %zu is %lu, not %lu", found.offset, s.count, found.got, found.wanted), places_[found.step]);
  } else if (found.status != s.returns) {
    fail(text("returned %s, not %s", ww::to_string(found.status), ww::to_string(s.returns)), places_[found.step]);
  } else {
    fail(text("gave %lu, not %lu", found.got, found.wanted), places_[found.step]);
  }
}

void script::drain() {
  namespace platform = ww::detail::platform;
  platform::synchronize_stream(platform::stream_access::ref(running_->stream));  // `finish` gives the failure
  report();
}

thrown script::finish() {
  thrown ending = attempt([&] { world_.synchronize(running_->stream); });
  report();
  return ending;
}

void script::run() {
  start();
  const thrown ending = finish();
  if (ending.status != ww::status::ok) throw ww::error(ending.status, ending.message);
}

}  // namespace suite

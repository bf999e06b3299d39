// Events and graphs on the CPU, with CUDA's rules. `platform/events.hpp` says what each call means.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include <warpweft/platform/cpu/streams.hpp>
#include <warpweft/platform/stream.hpp>
#include <warpweft/platform/timing.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {
namespace cpu {

inline queue& queue_of(stream_view on) { return queue_of(on.native()); }

/// A place in eager work or in a capture.
struct place {
  position eager;
  std::shared_ptr<recording> capture;
  vector_clock clock;

  static place end_of(queue& work) {
    const capture_branch branch = work.captured();
    if (!branch) return {.eager = work.end(), .capture = {}, .clock = {}};
    return {.eager = {}, .capture = branch.capture, .clock = branch.capture->clock_of(branch.index)};
  }

  /// What `work` is given from now on comes after this place. An eager stream thereby joins this place's capture.
  void put_before(queue& work) const {
    capture_branch branch = work.captured();
    if (!capture) {
      if (!branch) return work.wait_for(eager);
      if (eager.finished) branch.capture->refuse("a stream in a capture cannot wait for work outside it");
      return;
    }
    if (branch && branch.capture != capture) branch.capture->refuse("two captures cannot wait for each other");
    if (capture->has_ended()) capture->refuse("a stream cannot wait for an event of a capture that has ended");
    if (!branch) work.enter(branch = {capture, capture->add_branch()});
    capture->order_after(branch.index, clock);
  }
};

}  // namespace cpu

class event {
 public:
  explicit event(timing timed = timing::off) : timed_(timed) {}
  explicit event(const device& /*on*/) : event() {}

  void record(stream_view on) {
    cpu::queue& work = cpu::queue_of(on);
    time_ = nullptr;
    if (timed_ == timing::on && !work.captured()) {
      time_ = std::make_shared<clock::time_point>();
      work.run_on_host(
          [time = time_](cpu::thread_pool& /*lanes*/, const bool* /*cancelled*/) { *time = clock::now(); });
    }
    place_ = cpu::place::end_of(work);
  }

  void awaited_by(stream_view on) const { place_.put_before(cpu::queue_of(on)); }
  [[nodiscard]] bool reached() const { return eager().reached(); }
  void synchronize() const { eager().await(); }

  [[nodiscard]] std::chrono::duration<double> since(const event& start) const {
    start.synchronize();
    synchronize();
    if (!time_ || !start.time_) throw_error(status::invalid_argument, "both events must be timed and recorded");
    return *time_ - *start.time_;
  }

 private:
  using clock = std::chrono::steady_clock;

  [[nodiscard]] const cpu::position& eager() const {
    if (place_.capture) place_.capture->refuse("the host cannot wait for an event that was recorded in a capture");
    return place_.eager;
  }

  timing timed_;
  cpu::place place_;
  std::shared_ptr<clock::time_point> time_;
};

class stream_mark {
 public:
  void begin_call(stream_view on, bool /*captured*/) const { last_.put_before(cpu::queue_of(on)); }

  void end_call(stream_view on) {
    cpu::queue& work = cpu::queue_of(on);
    if (!last_.capture && !work.captured()) return work.move_to_end(last_.eager);
    last_ = cpu::place::end_of(work);
  }

  [[nodiscard]] bool reached() const { return last_.eager.reached(); }

 private:
  cpu::place last_;
};

inline std::uint64_t capture_id(stream_view on) {
  const cpu::capture_branch branch = cpu::queue_of(on).captured();
  return branch ? branch.capture->id() : 0;
}

class graph {
 public:
  graph() = default;

  static void begin_capture(stream_view on) {
    if (on.native() == nullptr) throw_error(status::invalid_argument, "capture: the default stream cannot be captured");
    cpu::queue& work = cpu::queue_of(on);
    if (work.captured()) throw_error(status::invalid_argument, "capture: the stream is already being captured");
    work.enter({std::make_shared<cpu::recording>(++work.directory().captures), 0});
  }

  static graph end_capture(stream_view on) {
    const cpu::capture_branch branch = cpu::queue_of(on).captured();
    if (!branch || branch.index != 0) throw_error(status::invalid_argument, "capture: none began on this stream");
    if (const char* why = branch.capture->end()) throw_error(status::invalid_argument, "capture: %s", why);
    graph made;
    made.state_ = std::make_unique<state>();
    made.state_->steps = branch.capture;
    return made;
  }

  void launch(stream_view on) const {
    if (!state_) throw_error(status::invalid_argument, "launch: the graph is empty");
    cpu::queue& work = cpu::queue_of(on);
    if (const cpu::capture_branch branch = work.captured()) branch.capture->refuse("a capture cannot launch a graph");
    const std::scoped_lock lock(state_->mutex);
    work.wait_for(state_->last_replay);
    work.run_on_host(
        [steps = state_->steps](cpu::thread_pool& lanes, const bool* cancelled) { steps->replay(lanes, cancelled); });
    state_->last_replay = work.end();
  }

 private:
  struct state {
    std::shared_ptr<cpu::recording> steps;
    std::mutex mutex;
    cpu::position last_replay;
  };

  std::unique_ptr<state> state_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

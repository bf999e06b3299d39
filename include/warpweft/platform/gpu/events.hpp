// Events and graphs on a GPU. `platform/events.hpp` says what each call means.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>

#include <warpweft/platform/gpu/streams.hpp>
#include <warpweft/platform/stream.hpp>
#include <warpweft/platform/timing.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::platform {

namespace gpu {

inline bool has_passed(const owned_event& recorded) {
  const on_device here(recorded.index());
  const vendor::code state = vendor::query(recorded.native());
  if (is_not_ready(state)) return false;
  check(state, "cannot query an event");
  return true;
}

}  // namespace gpu

class event {
 public:
  explicit event(timing timed = timing::off)
      : event_(std::make_unique<gpu::owned_event>(gpu::current_index(), timed == timing::on)) {}
  explicit event(const device& on) : event_(std::make_unique<gpu::owned_event>(on.index())) {}

  void record(stream_view on) {
    const gpu::stream_call call(stream_access::ref(on));
    gpu::check(vendor::record(event_->native(), call.native()), "cannot record an event");
  }

  void awaited_by(stream_view on) const {
    const gpu::stream_call call(stream_access::ref(on));
    call.expect_capture();
    gpu::check(vendor::wait(call.native(), event_->native()), "cannot wait for an event");
  }

  [[nodiscard]] bool reached() const { return gpu::has_passed(*event_); }

  void synchronize() const {
    const gpu::on_device here(event_->index());
    gpu::check(vendor::synchronize(event_->native()), "cannot wait for an event");
  }

  [[nodiscard]] std::chrono::duration<double> since(const event& start) const {
    start.synchronize();
    synchronize();
    const gpu::on_device here(event_->index());
    float milliseconds = 0;
    gpu::check(vendor::elapsed(milliseconds, start.event_->native(), event_->native()),
               "both events must be timed and recorded");
    return std::chrono::duration<double, std::milli>(static_cast<double>(milliseconds));
  }

 private:
  std::unique_ptr<gpu::owned_event> event_;
};

/// Eager calls on a stream that only the library knows record no event until something else happens there. On any
/// other stream each call records one, since the user may destroy the stream, capture it or enqueue anything next.
class stream_mark {
 public:
  stream_mark() = default;
  stream_mark(const stream_mark&) = delete;
  stream_mark(stream_mark&&) = delete;
  stream_mark& operator=(const stream_mark&) = delete;
  stream_mark& operator=(stream_mark&&) = delete;
  ~stream_mark() {
    if (deferring_stream_ != nullptr) deferring_stream_->cancel_record(event_->native());
  }

  void begin_call(stream_view on, bool captured) {
    const stream_ref ref = gpu::resolved(stream_access::ref(on));
    const identity next = identify(ref, captured);
    if (!event_ || next != last_) {
      change_stream(ref, captured);
    } else if (deferring_stream_ != nullptr) {
      deferring_stream_->cancel_record(event_->native());
    }
    deferring_stream_ = nullptr;
    last_ = next;
    captured_ = captured;
    if (ref.own != nullptr) return;
    event_->set_launching(true);
    gpu::deferred_free::marked_by_caller = &last_.native;
  }

  void end_call(stream_view on) {
    const stream_ref ref = gpu::resolved(stream_access::ref(on));
    if (ref.own != nullptr && !captured_ && ref.own->defer_record(event_->native())) {
      deferring_stream_ = ref.own;
      return;
    }
    gpu::quietly_on(event_->index(), [&] { return vendor::record(event_->native(), ref.native); });
    event_->set_launching(false);
    gpu::deferred_free::marked_by_caller = nullptr;
  }

  [[nodiscard]] bool reached() const {
    if (deferring_stream_ != nullptr) deferring_stream_->flush_record();
    return !event_ || gpu::has_passed(*event_);
  }

 private:
  /// A new stream can get a destroyed one's handle, and one handle names each thread's own default stream.
  struct identity {
    vendor::stream native = nullptr;
    std::uint64_t own_serial = 0;
    std::uint64_t vendor_id = 0;
    int index = 0;
    std::thread::id thread;

    bool operator==(const identity&) const = default;
  };

  static identity identify(const stream_ref& ref, bool captured) {
    identity out;
    out.native = ref.native;
    if (ref.own != nullptr) {
      out.own_serial = ref.own->serial();
      return out;
    }
    out.index = gpu::current_index();
    if (ref.native == vendor::per_thread_stream()) out.thread = std::this_thread::get_id();
    // The runtime may refuse the question during a capture, and so spoil it.
    if (!captured) gpu::check(vendor::get_id(out.vendor_id, ref.native), "cannot identify the stream");
    return out;
  }

  void change_stream(const stream_ref& ref, bool captured) {
    if (deferring_stream_ != nullptr) deferring_stream_->flush_record();
    const gpu::stream_call call(ref);
    if (event_) gpu::check(vendor::wait(call.native(), event_->native()), "cannot wait for the previous call's stream");
    if (event_ && event_->index() == call.index()) return;
    auto made = std::make_shared<gpu::owned_event>(call.index());
    if (!captured) gpu::deferred_frees.get().watch(made);
    event_ = std::move(made);
  }

  std::shared_ptr<gpu::owned_event> event_;
  gpu::own_stream* deferring_stream_ = nullptr;  // it may not have recorded the event yet
  identity last_;
  bool captured_ = false;
};

inline std::uint64_t capture_id(stream_view on) {
  const stream_ref ref = stream_access::ref(on);
  if (ref.own != nullptr && !ref.own->may_be_captured()) return 0;
  const gpu::device_guard here(gpu::device_of(gpu::resolved(ref)));
  std::uint64_t id = 0;
  gpu::check(vendor::get_capture(id, ref.native), "cannot tell whether the stream is being captured");
  return id;
}

class graph {
 public:
  graph() = default;

  static void begin_capture(stream_view on) {
    const gpu::stream_call call(stream_access::ref(on));
    call.expect_capture();
    const auto launching =
        gpu::deferred_frees.get().lock_for_launch();  // a wait for the whole GPU would spoil the capture
    gpu::check(vendor::begin_capture(call.native()), "capture");
  }

  static graph end_capture(stream_view on) {
    const gpu::stream_call call(stream_access::ref(on));
    vendor::graph steps = nullptr;
    gpu::check(vendor::end_capture(steps, call.native()), "capture");
    vendor::graph_instance instance = nullptr;
    const vendor::code outcome = vendor::instantiate(instance, steps);
    const std::shared_ptr<void> description(steps, [](vendor::graph ended) { gpu::worked(vendor::destroy(ended)); });
    gpu::check(outcome, "capture: cannot instantiate the graph");
    graph made;
    // Some runtimes wait for the GPU when a graph is destroyed, and others must not lose one that is running.
    made.instance_ = gpu::own(
        call.index(), instance, [](void* ended) { return vendor::destroy(static_cast<vendor::graph_instance>(ended)); },
        description);
    return made;
  }

  void launch(stream_view on) const {
    if (!instance_) throw_error(status::invalid_argument, "launch: the graph is empty");
    const gpu::stream_call call(stream_access::ref(on));
    call.start([&] { return vendor::launch(call.native(), static_cast<vendor::graph_instance>(instance_.get())); });
  }

 private:
  std::shared_ptr<void> instance_;
};

}  // namespace warpweft::inline WARPWEFT_ABI::detail::platform

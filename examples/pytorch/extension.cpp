// A PyTorch extension that all-reduces tensors in place, and puts into tensors that already exist.
//
// It is the same source for CPU and GPU tensors. Python passes PyTorch's current stream as a number.
#include <ATen/core/Tensor.h>
#include <torch/custom_class.h>
#include <torch/library.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include <warpweft/warpweft.hpp>

namespace {

namespace ww = warpweft;

ww::stream borrow(std::int64_t handle) { return ww::stream(reinterpret_cast<ww::native_stream>(handle)); }

template <class T>
T* elements_of(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_contiguous(), "warpweft needs a contiguous tensor");
  return static_cast<T*>(tensor.data_ptr());
}

class communicator : public torch::CustomClassHolder {
 public:
  [[nodiscard]] std::int64_t device() const { return world_.device(); }

  void all_reduce(const at::Tensor& tensor, std::int64_t stream) {
    switch (tensor.scalar_type()) {
      case at::kFloat: return sum<float>(tensor, stream);
      case at::kBFloat16: return sum<ww::bfloat16>(tensor, stream);
      case at::kLong: return sum<std::int64_t>(tensor, stream);
      default: TORCH_CHECK(false, "this example reduces float32, bfloat16 and int64, not ", tensor.scalar_type());
    }
  }

  /// (all) Lets the other ranks write to `tensor`. Returns a number for `put` and `release`.
  std::int64_t attach(const at::Tensor& tensor) {
    inboxes_.emplace(next_, inbox{tensor, world_.attach(elements_of<std::byte>(tensor), tensor.nbytes())});
    return next_++;
  }

  /// Writes `source` to a peer's tensor, from element `offset` on, and counts one arrival there.
  void put(std::int64_t id, std::int64_t peer, std::int64_t offset, const at::Tensor& source, std::int64_t stream) {
    const inbox& target = inboxes_.at(id);
    TORCH_CHECK(source.scalar_type() == target.tensor.scalar_type(), "the two tensors' types differ");
    const auto place =
        target.window.remote(static_cast<int>(peer), static_cast<std::size_t>(offset) * source.itemsize());
    ww::put_signal(borrow(stream), world_.view(), place, elements_of<std::byte>(source), source.nbytes(), arrived_[0]);
  }

  /// Later work on the stream sees the data of `count` more puts.
  void await_puts(std::int64_t count, std::int64_t stream) {
    ww::consume(borrow(stream), world_.view(), arrived_[0], static_cast<std::uint64_t>(count));
  }

  void synchronize(std::int64_t stream) { world_.synchronize(borrow(stream)); }

  /// (all) After this, PyTorch may free the tensor.
  void release(std::int64_t id) {
    world_.release(std::move(inboxes_.at(id).window));
    inboxes_.erase(id);
  }

 private:
  struct inbox {
    at::Tensor tensor;  // keeps the memory alive
    ww::window<std::byte> window;
  };

  template <class T>
  void sum(const at::Tensor& tensor, std::int64_t stream) {
    T* const data = elements_of<T>(tensor);
    ww::all_reduce(borrow(stream), world_.all().view(), data, data, static_cast<std::size_t>(tensor.numel()),
                   ww::sum{});
  }

  std::map<std::int64_t, inbox> inboxes_;  // before the world, so that the tensors outlive it
  std::int64_t next_ = 0;
  ww::world world_;  // joins the job that torchrun started
  ww::signal_array arrived_ = world_.allocate_signals(1);
};

}  // namespace

TORCH_LIBRARY(warpweft, library) {
  library.class_<communicator>("Communicator")
      .def(torch::init<>())
      .def("device", &communicator::device)
      .def("all_reduce", &communicator::all_reduce)
      .def("attach", &communicator::attach)
      .def("put", &communicator::put)
      .def("await_puts", &communicator::await_puts)
      .def("synchronize", &communicator::synchronize)
      .def("release", &communicator::release);
}

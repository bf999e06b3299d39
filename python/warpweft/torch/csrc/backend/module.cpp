// The Python module. It is the only file that is compiled with PyTorch's headers, which take most of its time.
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "backend.hpp"
#include "one_sided.hpp"

namespace warpweft_torch {
namespace {

namespace py = pybind11;
using without_gil = py::call_guard<py::gil_scoped_release>;

std::string find_engine(c10::Device device) {
  const py::gil_scoped_acquire gil;
  try {
    return py::module_::import("warpweft.torch._native").attr("engine_path")(device).cast<std::string>();
  } catch (const py::error_already_set& failure) {
    TORCH_CHECK(false, py::str(failure.value()).cast<std::string>());
  }
}

c10::intrusive_ptr<backend> make_backend(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                                         milliseconds timeout, std::string name,
                                         std::vector<std::int64_t> global_ranks) {
  return c10::make_intrusive<backend>(identity{rank, size, std::move(name), std::move(global_ranks)}, *store, timeout,
                                      find_engine);
}

std::unique_ptr<signals> allocate_signals(const backend& of, std::size_t count, c10::Device device) {
  return make_together(*of.members(), "warpweft:Signals", device,
                       [&](engine& world) { return world.allocate_signals(count); });
}

/// The world's and the team's.
std::pair<at::Tensor, at::Tensor> handles(const backend& of, c10::Device device) {
  return make_together(*of.members(), "warpweft:handle", device, [](const engine& world) {
    return std::pair(handle_tensor(world.world_handle()), handle_tensor(world.team_handle()));
  });
}

void synchronize(const backend& of, c10::Device device) {
  const auto earlier = device.is_cpu() ? std::vector<event_ptr>() : of.members()->gpu_work_so_far();
  run_in_turn(*of.members(), "warpweft:synchronize", device, false, [&](const communicator& on) {
    for (const event_ptr& each : earlier) each->synchronize();
    on.world().synchronize(on.stream());
  });
}

void synchronize_all(const backend& of) {
  synchronize(of, at::kCPU);
  if (const auto gpu = of.members()->engines().gpu()) synchronize(of, gpu->device);
}

void bind_backend(const py::module_& module) {
  py::class_<backend, c10::intrusive_ptr<backend>, c10d::Backend>(module, "Backend")
      // `new_group` calls this on the ranks that it leaves out, which have nothing to do here.
      .def("perform_nocolor_split", [](const backend& /*of*/, c10::Device /*device*/) {})
      .def("_signals", allocate_signals, without_gil())
      .def("_handles", handles, without_gil())
      .def("_synchronize", synchronize, without_gil())
      .def("_synchronize_all", synchronize_all, without_gil())
      .def(
          "_allocate",
          [](const backend& of, std::int64_t bytes, c10::Device device, bool atomics) {
            return allocate_window(*of.members(), bytes, device, atomics);
          },
          without_gil())
      .def(
          "_attach",
          [](const backend& of, const at::Tensor& tensor, bool atomics) {
            return attach_window(*of.members(), tensor, atomics);
          },
          without_gil())
      .def(
          "_moe",
          [](const backend& of, const at::Tensor& model, int experts, int top_k, std::size_t max_tokens,
             std::size_t hidden, std::size_t capacity, std::size_t alignment) {
            return expert_exchange(of.members(), model, experts, top_k, max_tokens, hidden, capacity, alignment);
          },
          without_gil());
}

void bind_owners(const py::module_& module) {
  py::class_<signals>(module, "Signals")
      .def("handle", [](const signals& array) { return handle_tensor(array.handle()); })
      .def("value", &signals::value, without_gil())
      .def("wait_until", &signals::wait_until, without_gil());
  const py::class_<moe_route> route(module, "Route");
  py::class_<expert_exchange>(module, "Exchange")
      .def("received", &expert_exchange::received)
      .def("dispatch", &expert_exchange::dispatch, without_gil())
      .def("dispatch_again", &expert_exchange::dispatch_again, without_gil())
      .def("combine", &expert_exchange::combine, without_gil())
      .def("combine_weights", &expert_exchange::combine_weights, without_gil());
}

}  // namespace
}  // namespace warpweft_torch

PYBIND11_MODULE(_C, module) {
  using namespace warpweft_torch;
  bind_backend(module);
  bind_owners(module);
  module.def("make_backend", make_backend, without_gil());
  module.def("close_all", open_groups::close_all, without_gil());
}

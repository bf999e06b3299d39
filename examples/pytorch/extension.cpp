// A PyTorch extension whose own kernel communicates: it squares a row and puts it into every rank's table.
//
// It is the same source for CPU and GPU tensors. The process group owns the world, and Python passes its handles.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <cstddef>
#include <cstdint>

#include <warpweft/warpweft.hpp>
#include <warpweft_torch/handles.hpp>

namespace {

namespace ww = warpweft;

WARPWEFT_KERNEL void square_and_share(ww::world_view world, ww::team_view team, ww::window_view<float> table,
                                      ww::signal_array_view arrived, float* row, std::size_t width) {
  const ww::block_group block = ww::this_block();
  for (auto i = static_cast<std::size_t>(block.rank()); i < width; i += static_cast<std::size_t>(block.size())) {
    row[i] *= row[i];
  }
  if (ww::barrier(block, team.channel(1)) != ww::status::ok) return;  // every rank has done with its table's old rows
  for (int peer = 0; peer < world.size(); ++peer) {
    ww::put_signal(block, world, table.remote(peer, static_cast<std::size_t>(world.rank()) * width), row, width,
                   arrived[0]);
  }
  ww::consume(block, world, arrived[0], static_cast<std::uint64_t>(world.size()));
}

/// `stream` is PyTorch's current one on a GPU, and 0 on the CPU.
void share(const at::Tensor& row, const at::Tensor& world, const at::Tensor& team, const at::Tensor& table,
           const at::Tensor& arrived, std::int64_t stream) {
  TORCH_CHECK(row.is_contiguous(), "the row must be contiguous");
  const ww::stream on(reinterpret_cast<ww::native_stream>(stream));
  ww::launch(on, ww::grid{1}, square_and_share, warpweft_torch::world_of(world), warpweft_torch::team_of(team),
             warpweft_torch::window_of<float>(table), warpweft_torch::signals_of(arrived), row.data_ptr<float>(),
             static_cast<std::size_t>(row.numel()));
  if (row.is_cpu()) on.synchronize();  // PyTorch expects a CPU operator to have ended
}

}  // namespace

TORCH_LIBRARY(warpweft_example, library) { library.def("square_and_share", share); }

// The collectives need nothing of the device layer that a user lacks. Here they are compiled in another namespace than
// `detail`, so that they can see only the public names and the arithmetic that is listed below.
#include <warpweft/device/atomic.hpp>
#include <warpweft/device/copy.hpp>
#include <warpweft/device/fail.hpp>
#include <warpweft/device/get.hpp>
#include <warpweft/device/grid_sync.hpp>
#include <warpweft/device/locate.hpp>
#include <warpweft/device/ordering.hpp>
#include <warpweft/device/put.hpp>
#include <warpweft/device/put_strided.hpp>
#include <warpweft/device/wait.hpp>
#include <warpweft/device/wait_for.hpp>
#include <warpweft/platform/calls.hpp>
#include <warpweft/platform/half.hpp>
#include <warpweft/platform/vectors.hpp>

// What stands in for a vendor's own types, vector instructions and compiler hints. None of it communicates.
// NOLINTBEGIN(misc-unused-using-decls): the headers below use them
namespace warpweft::inline WARPWEFT_ABI::outside::platform {
using detail::platform::adapt, detail::platform::expect_calls;
using detail::platform::brain_half, detail::platform::ieee_half, detail::platform::float_of;
using detail::platform::chunk, detail::platform::load_chunk, detail::platform::store_chunk;
using detail::platform::converts_vectors, detail::platform::narrow_vectors, detail::platform::widen_vectors;
using detail::platform::half_float, detail::platform::half_format;
using detail::platform::has_wide_vectors, detail::platform::lanes_are_threads, detail::platform::with_wide_vectors;
}  // namespace warpweft::inline WARPWEFT_ABI::outside::platform
// NOLINTEND(misc-unused-using-decls)

#define detail outside
#include <warpweft/collectives/block.hpp>

namespace warpweft::inline WARPWEFT_ABI::outside::collective {

void use_each(const team_view& team, float* data, bfloat16* halves, std::size_t* counts) {
  const block_group block = this_block();
  barrier(block, team);
  broadcast(block, team, data, 1, 0);
  reduce(block, team, halves, halves, 1, average{}, 0);
  all_reduce(block, team, data, data, 1, sum{});
  reduce_scatter(block, team, data, data, 1, sum{});
  all_gather(block, team, data, data, 1);
  all_to_all(block, team, data, data, 1);
  all_to_all_v(block, team, data, counts, data, 1, counts);
  send_recv(block, team, data, data, 1, 0, 0);
#if defined(MISTAKES)
  end_burst({});                 // refused: end_burst
  access::handle(team.world());  // refused: access
  platform::fence_system();      // refused: fence_system
#endif
}

}  // namespace warpweft::inline WARPWEFT_ABI::outside::collective

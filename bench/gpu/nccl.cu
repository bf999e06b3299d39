// NCCL in the comparison: with plain buffers, and with the buffers in its symmetric windows.
#include <nccl.h>

#include <cstdlib>

#include "library.hpp"
#include "nccl_moe.cuh"
#include "runtime.cuh"

#define NCCL_CHECK(call) check_nccl(call, #call)

namespace compare {
namespace {

void check_nccl(ncclResult_t outcome, const char* call) {
  if (outcome == ncclSuccess) return;
  throw std::runtime_error(std::string(call) + ": " + ncclGetErrorString(outcome) + ": " + ncclGetLastError(nullptr));
}

struct member {
  ncclComm_t communicator;
  rank_buffers buffers;
  std::unique_ptr<packed_rows> mixture{};

  void exchange(packed_rows::exchange rows) const {
    const auto stream = static_cast<cudaStream_t>(buffers.stream);
    NCCL_CHECK(ncclGroupStart());
    for (int peer = 0; peer < std::ssize(rows.sent); ++peer) {
      const std::size_t sent = rows.sent[peer] * rows.row_bytes;
      const std::size_t received = rows.received[peer] * rows.row_bytes;
      if (sent != 0) NCCL_CHECK(ncclSend(rows.from, sent, ncclUint8, peer, communicator, stream));
      if (received != 0) NCCL_CHECK(ncclRecv(rows.to, received, ncclUint8, peer, communicator, stream));
      rows.from += sent;
      rows.to += received;
    }
    NCCL_CHECK(ncclGroupEnd());
  }

  /// NCCL's calls alone.
  void enqueue(const trial& next) const {
    const ncclDataType_t type = next.type == element::float32 ? ncclFloat32 : ncclBfloat16;
    const auto stream = static_cast<cudaStream_t>(buffers.stream);
    const void* in = buffers.in;
    void* out = buffers.out;
    if (next.kind == work::moe) {
      exchange(mixture->there());
      exchange(mixture->back());
    } else if (next.kind == work::all_reduce) {
      NCCL_CHECK(ncclAllReduce(in, out, next.count, type, ncclSum, communicator, stream));
    } else if (next.kind == work::all_gather) {
      NCCL_CHECK(ncclAllGather(in, out, next.part(), type, communicator, stream));
    } else if (next.kind == work::reduce_scatter) {
      NCCL_CHECK(ncclReduceScatter(in, out, next.part(), type, ncclSum, communicator, stream));
    } else {
      NCCL_CHECK(ncclAlltoAll(in, out, next.part(), type, communicator, stream));
    }
  }
};

class nccl_library final : public library {
 public:
  nccl_library(const job& asked, int rank, rendezvous& ranks) : ranks_(ranks) {
    constexpr std::size_t page = 2 << 20;
    const std::size_t room = (asked.room + page - 1) / page * page;
    const bool windows = asked.library == "nccl-window";
    if (windows) {
      void* data = nullptr;
      NCCL_CHECK(ncclMemAlloc(&data, 2 * room));
      memory_ = {data, ncclMemFree};
    } else {
      memory_ = allocate(2 * room);
    }

    ncclUniqueId id{};
    if (rank == 0) NCCL_CHECK(ncclGetUniqueId(&id));
    ncclComm_t joined = nullptr;
    NCCL_CHECK(ncclCommInitRank(&joined, asked.ranks, *ranks.all_gather(rank, &id).front(), rank));
    communicator_ = {joined, ncclCommAbort};
    ranks.barrier();
    if (windows) {  // the window ends with its communicator
      ncclWindow_t window = nullptr;
      NCCL_CHECK(ncclCommWindowRegister(joined, memory_.get(), 2 * room, &window, NCCL_WIN_COLL_SYMMETRIC));
    }
    mine_ = {joined, {stream_.get(), memory_.get(), static_cast<std::byte*>(memory_.get()) + room}};
    members_ = ranks.all_gather<const member*>(rank, &mine_);
  }

  [[nodiscard]] rank_buffers buffers() const override { return mine_.buffers; }
  [[nodiscard]] bool offers(const trial& next) const override { return is_collective(next.kind); }

  /// NCCL connects ranks at the first call that needs them, which may wait for the whole GPU. As one group, all ranks
  /// connect before any of their kernels starts.
  void prepare(const trial& next) override {
    if (next.kind == work::moe) mine_.mixture = std::make_unique<packed_rows>(next);
    ranks_.barrier();
    if (next.rank != 0) return;
    NCCL_CHECK(ncclGroupStart());
    for (const member* each : members_) each->enqueue(next);
    NCCL_CHECK(ncclGroupEnd());
    for (const member* each : members_) GPU_CHECK(StreamSynchronize(static_cast<cudaStream_t>(each->buffers.stream)));
  }

  void enqueue(const trial& next) override {
    if (next.kind == work::moe) mine_.mixture->pack(stream_.get(), mine_.buffers.in);
    mine_.enqueue(next);
    if (next.kind == work::moe) mine_.mixture->sum(stream_.get(), mine_.buffers.out);
  }

  void answer_and_combine() override {
    mine_.mixture->answer(stream_.get());
    mine_.exchange(mine_.mixture->back());
    mine_.mixture->sum(stream_.get(), mine_.buffers.out);
  }

  void synchronize() override { GPU_CHECK(StreamSynchronize(stream_.get())); }

 private:
  rendezvous& ranks_;
  owner<cudaStream_t> stream_ = make_stream();
  owner<void*> memory_;
  owner<ncclComm_t> communicator_;
  member mine_{};
  std::vector<const member*> members_;
};

}  // namespace

void configure_library(const job& asked) {
  if (asked.library != "nccl" && asked.library != "nccl-window") {
    throw std::invalid_argument("--library must be nccl or nccl-window");
  }
  // Loopback, and nothing else.
  ::setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
  ::setenv("NCCL_NET", "Socket", 1);
  ::setenv("NCCL_NET_PLUGIN", "none", 1);
  ::setenv("NCCL_IB_DISABLE", "1", 1);
  ::setenv("NCCL_OOB_NET_ENABLE", "0", 1);
  ::setenv("NCCL_RAS_ENABLE", "0", 1);
  ::unsetenv("NCCL_COMM_ID");

  // The caller's environment outranks the rest.
  const std::string blocks = std::to_string(asked.blocks);
  ::setenv("NCCL_DEBUG", "WARN", 0);
  ::setenv("NCCL_MIN_CTAS", blocks.c_str(), 0);
  ::setenv("NCCL_MAX_CTAS", blocks.c_str(), 0);
  ::setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 0);  // its faster setting, for graphs that do not overlap other calls
  ::setenv("NCCL_GRAPH_REGISTER", "0", 0);        // plain buffers stay plain
  if (asked.ranks > asked.gpus) {
    ::setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
    ::setenv("NCCL_NVLS_ENABLE", "0", 0);
    ::setenv("NCCL_CGA_CLUSTER_SIZE", "0", 0);       // clusters leave processors unused, and all blocks must fit
    ::setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "0", 0);  // the ranks' kernels must run at once
  }
}

std::unique_ptr<library> open_library(const job& asked, int rank, rendezvous& ranks) {
  return std::make_unique<nccl_library>(asked, rank, ranks);
}

}  // namespace compare

// mpi_peer PREFIX: runs collectives on seeded inputs, and records them in the file PREFIX<rank>.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mpi_record.h"

static void run(struct mpi_record r, const void* in, void* out, size_t size) {
  const MPI_Datatype type = r.floats ? MPI_FLOAT : MPI_UINT8_T;
  const MPI_Op op = r.floats ? MPI_SUM : MPI_MAX;
  const MPI_Comm all = MPI_COMM_WORLD;
  const int count = (int)r.count;
  switch (r.what) {
    case peer_all_reduce: MPI_Allreduce(in, out, count, type, op, all); break;
    case peer_reduce: MPI_Reduce(in, out, count, type, op, r.root, all); break;
    case peer_reduce_scatter: MPI_Reduce_scatter_block(in, out, count, type, op, all); break;
    case peer_all_gather: MPI_Allgather(in, count, type, out, count, type, all); break;
    case peer_all_to_all: MPI_Alltoall(in, count, type, out, count, type, all); break;
    default: MPI_Bcast(memcpy(out, in, r.count * size), count, type, r.root, all);
  }
}

int main(int argc, char** argv) {
  static const unsigned counts[peer_sizes] = {1, 257, 10007, 150001};
  int rank = 0;
  int ranks = 0;
  char name[4096];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  snprintf(name, sizeof name, "%s%d", argv[1], rank);
  FILE* file = fopen(name, "wb");
  if (file == NULL) MPI_Abort(MPI_COMM_WORLD, 1);
  srand48(rank + 1);

  for (int index = 0; index < peer_records; ++index) {
    const unsigned count = counts[index / peer_kinds / 2];
    struct mpi_record r = {index % peer_kinds, index / peer_kinds % 2, index / peer_kinds % ranks, count, count, count};
    if (r.what == peer_reduce_scatter || r.what == peer_all_to_all) r.in_count *= (unsigned)ranks;
    if (r.what == peer_all_gather || r.what == peer_all_to_all) r.out_count *= (unsigned)ranks;
    if (r.what == peer_reduce && r.root != rank) r.out_count = 0;
    const size_t size = r.floats ? sizeof(float) : 1;
    unsigned char* in = calloc(r.in_count + r.out_count, size);
    for (unsigned at = 0; at < r.in_count; ++at) {
      const float value = (float)(2 * drand48() - 1);
      memcpy(in + at * size, &value, size);
    }
    run(r, in, in + r.in_count * size, size);
    fwrite(&r, sizeof r, 1, file);
    fwrite(in, size, r.in_count + r.out_count, file);
    free(in);
  }
  return MPI_Finalize() != MPI_SUCCESS || fclose(file) != 0;
}

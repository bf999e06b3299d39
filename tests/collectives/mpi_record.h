// One collective as mpi_peer.c ran it on one rank. Its input and its output follow it in the file.
#pragma once

enum {
  peer_all_reduce,
  peer_reduce,
  peer_reduce_scatter,
  peer_all_gather,
  peer_all_to_all,
  peer_broadcast,
  peer_kinds
};
enum { peer_sizes = 4, peer_records = 2 * peer_sizes * (int)peer_kinds };

struct mpi_record {
  int what;
  int floats;  // summed; otherwise bytes, of which the maximum is taken
  int root;
  unsigned count;
  unsigned in_count;
  unsigned out_count;
};

#!/usr/bin/env bash
# against_mpi.sh LAUNCHER PROGRAM: Open MPI records collectives on seeded inputs, and warpweft repeats them.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if ! mpirun --version 2>/dev/null | grep -qE 'Open MPI|OpenRTE' || ! mpicc -O1 -o "$scratch/peer" -x c - \
  <<<$'#include <mpi.h>\nint main(void) { return 0; }' 2>/dev/null; then
  echo "SKIPPED: this needs Open MPI (openmpi-bin and libopenmpi-dev)"
  exit 77
fi
mpicc -O1 -o "$scratch/peer" "$(dirname "$0")/mpi_peer.c"

export WW_TEST_RECORDS=$scratch/rank WARPWEFT_PROVIDER=tcp WARPWEFT_INTERFACE=lo WARPWEFT_TIMEOUT=60s
mpirun --allow-run-as-root --oversubscribe -n 5 --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo \
  --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 "$scratch/peer" "$WW_TEST_RECORDS"
for direct in 1 0; do
  WARPWEFT_DIRECT=$direct "$1" -n 5 "$2" '[mpi]'
done

#!/usr/bin/env bash
# lose_a_rank.sh BIN_DIR: a rank is killed in mid-training, on each route, and the other three finish.
set -euo pipefail
export WARPWEFT_PROVIDER=tcp WARPWEFT_TIMEOUT=60s

for direct in 1 0; do
  status=0
  output=$(WARPWEFT_DIRECT=$direct "$1/warpweft-run" -n 4 --keep-going "$1/data_parallel" --lose $((2 * direct))) ||
    status=$?
  echo "$output"
  ((status == 137)) # the killed rank's
  (($(grep -c ' of 3: finished 120 steps, bit-identical to rank 0, within 0.00' <<<"$output") == 3))
done

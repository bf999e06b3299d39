#!/usr/bin/env bash
# scale.sh BUILD_DIR: start-up time, and each rank's descriptors and memory, on one host and across four namespaces.
# Start-up runs from the last rank's call to the last rank's return. Each figure is the worst rank's, in the run with
# the median start-up of $WW_SCALE_RUNS, by default 3. "Busy" is after every rank has put to every other.
source "$(dirname "$0")/launchers-common.sh"

need_packages iproute2:ip
isolate "$@"
make_hosts 4
runs=${WW_SCALE_RUNS:-3}

one_host() { "$bin/warpweft-run" -n "$1" "$census"; }

four_hosts() {
  local rank each ranks=()
  for ((rank = 0; rank < $1; ++rank)); do
    WARPWEFT_RANK=$rank WARPWEFT_SIZE=$1 WARPWEFT_ROOT=n01:29500 "$on" "n0$((rank * 4 / $1 + 1))" "$census" &
    ranks+=($!)
  done
  for each in "${ranks[@]}"; do wait "$each" || return; done
}

# measure RANKS ROUTE LAUNCH
measure() {
  local run
  for ((run = 0; run < runs; ++run)); do
    "$3" "$1" >"$scratch/out" || die "$1 ranks, $2: the job failed"
    awk -v size="$1" '
      $1 == "rank" && $4 == size { ++ranks; for (i = 8; i <= 16; ++i) if ($i + 0 > most[i]) most[i] = $i + 0 }
      $1 == "again" { if ($8 > began) began = $8; if ($10 > joined) joined = $10 }
      END { print most[10] - most[8], joined - began, most[12], most[13], most[15], most[16]; exit ranks != size }' "$scratch/out"
  done | sort -n | awk -v size="$1" -v route="$2" -v middle=$(((runs + 1) / 2)) '
    NR == middle { printf "| %d | %s | %.0f ms | %.0f ms | %d, %d | %.1f, %.1f |\n", size, route, $1, $2, $3, $4, $5, $6 }'
}

echo '| Ranks | Route | First world | Second world | Descriptors: idle, busy | MiB: idle, busy |'
echo '|---|---|---|---|---|---|'
export WARPWEFT_PROVIDER=tcp
for size in 8 32 64; do measure "$size" direct one_host; done
for size in 8 32 64; do WARPWEFT_DIRECT=0 measure "$size" TCP one_host; done
measure 16 'four namespaces' four_hosts

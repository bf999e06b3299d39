#!/usr/bin/env bash
# reset.sh QUEUE_TEST: the scenario that resets connections, on one rail and on two, in a network of its own.
set -euo pipefail
if ! unshare --map-root-user --net tc qdisc add dev lo root pfifo; then
  echo "SKIPPED: this needs tc and a network namespace"
  exit 77
fi
export WW_TEST_OWN_NETWORK=1 WARPWEFT_DIRECT=0 WARPWEFT_PROVIDER=tcp
for rails in lo lo,lo; do
  WARPWEFT_INTERFACE=$rails unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$1" '[reset]'
done

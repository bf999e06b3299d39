#!/usr/bin/env bash
# kernel_side.sh COMPILER...: <warpweft/device.hpp> reads no libfabric header, and nothing of the host's layers.
set -euo pipefail
read_by_it=$("$@" -M -x c++ - <<<'#include <warpweft/device.hpp>')
grep -q warpweft/device/put.hpp <<<"$read_by_it"
! grep -E '/rdma/|warpweft/(fabric|bootstrap|proxy|host)/' <<<"$read_by_it"

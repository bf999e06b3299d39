#!/usr/bin/env bash
# verbs-guest.sh BUILD_DIR [COMMAND...]: what verbs.sh runs inside its guest.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/dev/shm
cd "$1"
shift

ip link set lo up
ip link add roce0 type dummy
ip address add 192.0.2.1/24 dev roce0
ip link set roce0 mtu 9000 up
rdma link add rxe0 type rxe netdev roce0
ulimit -l unlimited
(($# == 0)) || exec "$@"

# says PATTERN COMMAND...: whatever its exit status, the command's output must match.
says() {
  "${@:2}" >"$TMPDIR/output" 2>&1 || true
  grep -E "$1" "$TMPDIR/output" || {
    printf 'Nothing matches "%s" in:\n%s\n' "$1" "$(cat "$TMPDIR/output")"
    return 1
  }
}

export WARPWEFT_DIRECT=0
WW_TEST_PROVIDER=verbs bin/fabric_test '[endpoint]~[delivery]'
WARPWEFT_PROVIDER=verbs WW_TEST_RANKS=processes WW_TEST_SCALE=3 WW_TEST_MAX_RANKS=4 WW_TEST_TIME_LIMIT=120 \
  bin/conformance '~[slow]~[once]'

echo "With no provider named, verbs is chosen:"
says '^ +1 .* verbs;ofi_rxm ' bin/warpweft-run -n 2 bin/warpweft-info --size 16K
echo "A low limit on locked memory is named:"
says '^warpweft-info: .*ulimit -l' setpriv --bounding-set -ipc_lock prlimit --memlock=1048576 bin/warpweft-info
echo "With the port down, the fall back to TCP says why:"
ip link set roce0 down
says 'falling back.*rxe0 has no active port' bin/warpweft-info

#!/usr/bin/env bash
# endings.sh CHECK BIN_DIR PLUGIN: runs the cases of endings.cpp, and checks each one's exit status and words.
set -euo pipefail
check=$1 bin=$2 plugin=$3
export WARPWEFT_PROVIDER=tcp WARPWEFT_INTERFACE=lo WARPWEFT_TIMEOUT=20
unset IPATH_NO_BACKTRACE
ulimit -c 0
endings=$bin/endings
on() { "$bin/warpweft-run" -k -n "$1" "$endings" "${@:2}"; }

# expect STATUS PATTERN COMMAND...
expect() {
  local said status=0
  said=$("${@:3}" 2>&1) || status=$?
  # shellcheck disable=SC2053  # it is a pattern
  [[ $status == "$1" && $said == *$2* ]] && return
  printf '%s\nwanted status %s and "%s", but got %s from: %s\n' "$said" "$1" "$2" "$status" "${*:3}"
  exit 1
}

skip() {
  echo "SKIPPED: $*"
  exit 77
}

unhandled() {
  expect 1 'no call has thrown*channel 99*main has ended' "$endings" unhandled return
  expect 1 'no call has thrown*channel 99' "$endings" unhandled exit
  expect 0 'main has ended' "$endings" unhandled abort
  expect 1 'output was lost: No space left' bash -c '"$@" >/dev/full' - "$bin/warpweft-run" -n 2 echo words
  expect 2 'mismatch*waits in*allocate' on 2 allocate_and_barrier
  expect 2 'mismatch*another key*same order' on 3 crossed_keys
}

crashes() {
  local name number
  for name in SEGV ABRT TERM INT BUS ILL; do
    number=$(kill -l "$name")
    expect $((128 + number)) 'peer_lost, 1 lost, promptly' on 2 crash "$number"
  done
  expect 0 kept "$endings" own_handler
  expect 139 'block_scratch*scratch_bytes' "$endings" absent_scratch
  WARPWEFT_CPU_MEMORY=guarded expect 139 'host code touched device memory' "$endings" host_touch
  WARPWEFT_PEER_TIMEOUT=1 expect 137 'ended process*silent rank 2*shrunk to 2' on 3 stopped_mapper
  [[ -z $(ls) ]] # no backtrace files
}

exits() {
  expect 3 'peer_lost, 1 lost, promptly' on 2 crash exit
  expect 3 'peer_lost, 1 lost, promptly' on 2 global_world
  for _ in 1 2 3 4 5; do expect 3 '' timeout 10 "$endings" exit_in_allocate; done
  WARPWEFT_DIRECT=0 expect 0 'met at exit*met at exit' on 2 global_destructor
  expect 0 'the child ended with 0' timeout 10 "$endings" forked_child
}

surroundings() {
  export WARPWEFT_DIRECT=0
  expect 0 "signal $(kill -l USR1)" on 2 blocked_signal
  expect 0 'survived*survived' on 2 closed_outputs
  for _ in 1 2 3 4 5; do expect 0 $'0\n0\n0' on 3 inheritance </dev/null; done
  WARPWEFT_INTERFACE=lo,lo,lo,lo,lo,lo,lo,lo,lo expect 2 'invalid_argument*at most 8' "$endings" own_handler
}

plugins() {
  cp "$plugin" first.so
  cp "$plugin" second.so
  expect 0 'it lives on' on 2 plugins ./first.so ./second.so
}

limits() {
  WARPWEFT_DIRECT=0 expect 0 'out_of_resources*out_of_resources' on 2 no_descriptors 0
  WARPWEFT_DIRECT=0 expect 0 'out_of_resources*out_of_resources' on 2 no_descriptors 1
  expect 0 signal bash -c 'ulimit -s 33554432 && exec "$@"' - "$endings" blocked_signal
  unshare --map-root-user --mount true || skip "this needs mount namespaces"
  # shellcheck disable=SC2016  # for the inner shell
  expect 2 'out_of_resources*control group may use 536870912*memory' unshare --map-root-user --mount bash -c '
    mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory && cd /sys/fs/cgroup &&
    echo 536870912 | tee memory.max memory/memory.{,memsw.}limit_in_bytes >/dev/null && echo 0 >memory.swap.max &&
    exec "$@"' - "$endings" large_window
  WARPWEFT_PROVIDER=shm WARPWEFT_INTERFACE='' expect 2 /dev/shm unshare --map-root-user --mount bash -c \
    'mount -t tmpfs -o size=64k none /dev/shm && exec "$@"' - "$endings" own_handler
}

# shaped QDISC ARGUMENT...: two ranks on a loopback interface of their own. Either may end first, so each says its status.
shaped() {
  # shellcheck disable=SC2016  # for the inner shell
  unshare --map-root-user --net bash -c 'ip link set lo up mtu 9000 && tc qdisc add dev lo root $1 && shift && exec "$@"' \
    - "$1" "$bin/warpweft-run" -k -n 2 bash -c '"$@"; echo "rank $WARPWEFT_RANK ended with $?" >&2' - "$endings" "${@:2}"
}

slow_link() {
  export WARPWEFT_DIRECT=0
  unshare --map-root-user --net tc qdisc add dev lo root tbf rate 1mbit burst 2k latency 1s || skip "this needs tc and tbf"
  local said
  said=$(WARPWEFT_PEER_TIMEOUT=1 shaped 'tbf rate 40mbit burst 32k latency 50ms' leave_early 16 2>&1)
  for words in 'all arrived' 'rank 0 ended with 0' 'rank 1 ended with 0'; do expect 0 "$words" echo "$said"; done
  # The filter drops what is larger than its burst, as a port with a small MTU does.
  WARPWEFT_TIMEOUT=6 expect 0 'rank 0 to rank 1*MTU*no call has thrown*rank 0 ended with 1' \
    shaped 'tbf rate 1gbit burst 4k latency 50ms' leave_early 1
}

# One rail cannot repeat the put, so the job fails. Two finish it.
lost_write() {
  local said name words
  export WARPWEFT_DIRECT=0
  unshare --map-root-user --net tc qdisc add dev lo root pfifo || skip "this needs tc"
  for name in reset_before_signal reset_after_signal; do
    said=$(shaped pfifo "$name" 2>&1)
    for words in 'peer_lost*discarded data' 'rank 1 ended with 2'; do expect 0 "$words" echo "$said"; done
  done
  WARPWEFT_INTERFACE=lo,lo expect 0 'the data came' shaped pfifo reset_before_signal
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"$check"

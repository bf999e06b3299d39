#!/usr/bin/env bash
# ./dev bench [SECTION...]: warpweft beside its peers. `run OPTION...` is warpweft-bench alone; `links` shapes the links;
# `proxy` counts the proxy's instructions; `queue [OPTION...]` measures the message queue;
# `pytorch` measures the PyTorch back end.
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == pytorch ]]; then exec "$root/tools/dev/pytorch.sh" bench "${@:2}"; fi

need_compiler
bin=$trees/bench/bin

if [[ ${1:-} == proxy ]]; then
  [[ -e $trees/bench/options ]] || configure bench -DBUILD_TESTING=OFF
  build bench proxy-cost warpweft-run
  exec "$root/tools/dev/proxy-cost.sh" "$trees/bench"
fi

if [[ ${1:-} == run || ${1:-} == links ]]; then
  [[ -e $trees/bench/options ]] || configure bench -DBUILD_TESTING=OFF
  build bench warpweft-bench warpweft-run
  if [[ $1 == links ]]; then exec "$root/tools/dev/links.sh" "$trees/bench" "${@:2}"; fi
  exec "$bin/warpweft-run" -n 2 "$bin/warpweft-bench" "${@:2}"
fi

need_packages python3:python3 iproute2:ip
python=python3
[[ ! -x /usr/bin/python3 ]] || python=/usr/bin/python3 # the one that sees the distribution's matplotlib
script=compare.py
targets=(warpweft-bench warpweft-run)
mpi_targets=(peer-mpi peer-shmem)
if [[ ${1:-} == queue ]]; then
  shift
  script=compare_queue.py
  targets=(queue-bench warpweft-run)
  mpi_targets=(peer-mpi_queue)
fi
compare=("$python" -B "$root/bench/$script" --bin "$bin")
if [[ " $* " == *" --help "* || " $* " == *" -h "* ]]; then exec "${compare[@]}" --help; fi

# Whatever cannot be installed is left out, and the comparison says so.
options=(-DBUILD_TESTING=OFF)
(need_packages python3-matplotlib) || true
(need_packages libgloo-dev) || true
if [[ -e /usr/include/gloo/alltoall.h ]]; then
  options+=(-DWARPWEFT_BENCH_GLOO=ON)
  targets+=(peer-gloo)
fi
if open_mpi=$(conda_prefix peers openmpi=5 ucx); then
  options+=("-DWARPWEFT_BENCH_OPEN_MPI=$open_mpi")
  targets+=("${mpi_targets[@]}")
  compare+=(--open-mpi "$open_mpi")
else
  say "Open MPI 5 and OpenSHMEM come from conda-forge, so they need micromamba, mamba or conda"
fi

configure bench "${options[@]}"
build bench "${targets[@]}"

# mpirun cannot be told to listen on loopback alone, so where it is allowed, that is the only interface there is.
isolate=(unshare --net)
((EUID == 0)) || isolate+=(--map-root-user)
if "${isolate[@]}" ip link set lo up 2>/dev/null; then
  exec "${isolate[@]}" sh -c 'ip link set lo up && exec "$@"' sh "${compare[@]}" "$@"
fi
exec "${compare[@]}" "$@"

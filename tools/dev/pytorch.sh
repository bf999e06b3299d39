#!/usr/bin/env bash
# pytorch.sh PART [ARGUMENT...]: the PyTorch back end under torchrun, installed with pip as its users install it.
#
#   short, long   the scenarios of tests/pytorch, for CI and at length
#   hosts         the same across two network namespaces
#   cuda          PyPI's PyTorch, with and without the CUDA engine, which it compiles and loads
#   lint          clang-tidy
#   bench         beside Gloo
#   gpu           the scenarios on GPU tensors, with python3's own PyTorch; also gpu-exists and gpu-build
source "$(dirname "$0")/namespaces.sh"
source "$root/tools/dev/toolchains.sh"

tests=$root/tests/pytorch
export TORCH_EXTENSIONS_DIR=$trees/pytorch/cache MAX_JOBS=$jobs OMP_NUM_THREADS=1
export GLOO_SOCKET_IFNAME=lo WARPWEFT_INTERFACE=lo WARPWEFT_PROVIDER=tcp PYTHONWARNINGS=ignore

# After it, `python` has this checkout's package. The CPU engine needs no PyTorch, so it builds during the download.
use_conda_pytorch() {
  local prefix
  need_compiler
  need_packages python3:python3
  PYTHONPATH=$root/python compiling python3 -c \
    'from warpweft import _build, _engines; _build.build(_engines.cpu_engine())' &
  prefix=$(conda_prefix pytorch pytorch-cpu) || {
    (($? == 77)) || die "could not install PyTorch"
    wait
    skip "PyTorch needs micromamba, mamba or conda"
  }
  python=$prefix/bin/python
  install_package
  wait $!
}

install_package() {
  export PYTHONPATH=$trees/pytorch/site
  rm -rf "$PYTHONPATH"
  quietly "$python" -m pip install --no-deps --target "$PYTHONPATH" "$root"
}

# on_ranks COUNT SCRIPT [ARGUMENT...]
on_ranks() {
  timeout -k 5 900 "$python" -m torch.distributed.run --nproc-per-node "$1" --rdzv-backend c10d \
    --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 "${@:2}"
}

# The first import on three ranks. With the linked module gone there is always something to build.
builds_once() {
  local log=$trees/pytorch/first-import
  rm -f "$TORCH_EXTENSIONS_DIR"/warpweft/backend-*.so
  on_ranks 3 "$tests/run.py" 2>&1 | tee "$log"
  [[ $(grep -c '^warpweft: building backend' "$log") == 1 ]] || die "three ranks did not build exactly once"
}

# names_the_killed SURVIVORS COMMAND...: torchrun itself fails, since a rank has died.
names_the_killed() {
  local output
  output=$("${@:2}" 2>&1) || true
  [[ $(grep -c '^named after' <<<"$output") == "$1" ]] || die "not every rank named the killed one:"$'\n'"$output"
  grep -m 1 '^named after' <<<"$output"
}

# on_two_hosts SCRIPT [ARGUMENT...]: two ranks on each.
on_two_hosts() {
  local node status=0
  for node in 0 1; do
    "$on" "n0$((node + 1))" timeout -k 5 900 "$python" -m torch.distributed.run --nnodes 2 --node-rank "$node" \
      --nproc-per-node 2 --master-addr n01 --master-port 29500 "$@" &
  done
  for node in 0 1; do wait -n || status=$?; done
  return "$status"
}

use_pypi_pytorch() {
  local environment=$cache/pytorch-pypi
  need_compiler
  need_packages python3-venv python3-dev
  [[ -x $environment/bin/python ]] || python3 -m venv "$environment"
  python=$environment/bin/python PATH=$PATH:$environment/bin
  quietly "$python" -m pip install torch numpy ninja setuptools
  install_package
}

lint() {
  local folders flags sources=("$root"/python/warpweft/torch/csrc/*/*.cpp "$root/examples/pytorch/extension.cpp")
  need_clang_tidy
  mapfile -t folders < <("$python" -c 'import sysconfig; from torch.utils import cpp_extension
print(sysconfig.get_path("include"), *cpp_extension.include_paths(), sep="\n")')
  flags=(-std=c++20 -Wall -Wextra -Wshadow -Wconversion -Wsign-conversion -DWARPWEFT_SEPARATE_COMPILATION
    "-I$root/include" "-I$root/python/warpweft/torch/include" "${folders[@]/#/-isystem}")
  printf '%s\0' "${sources[@]}" | grep -zv implementation.cpp |
    compiling xargs -0 -P "$jobs" -I FILE "$tidy" --quiet --config-file="$root/.clang-tidy" FILE -- "${flags[@]}"
}

case ${1:-} in
  short)
    use_conda_pytorch
    "$python" "$tests/cache.py"
    builds_once
    WARPWEFT_DIRECT=0 on_ranks 2 "$tests/run.py" | tail -n 1
    names_the_killed 2 on_ranks 3 "$tests/killed.py"
    ;;
  long)
    use_conda_pytorch
    "$python" "$tests/first_import.py"
    for direct in 1 0; do
      export WARPWEFT_DIRECT=$direct
      for ranks in 3 4; do on_ranks "$ranks" "$tests/run.py" --rounds 100 --seed "$ranks$direct" | tail -n 1; done
      on_ranks 3 "$root/examples/pytorch/own_kernel.py"
      names_the_killed 3 on_ranks 4 "$tests/killed.py"
    done
    names_the_killed 2 on_ranks 3 "$tests/killed.py" raise
    "$python" "$tests/endings.py"
    ;;
  hosts)
    need_packages iproute2:ip
    if [[ -z ${WW_ISOLATED:-} ]]; then
      use_conda_pytorch
      isolate hosts "$python"
    fi
    python=$2
    make_hosts 2
    export GLOO_SOCKET_IFNAME=eth0
    unset WARPWEFT_INTERFACE WARPWEFT_PROVIDER
    on_two_hosts "$tests/run.py" --rounds 30
    names_the_killed 3 on_two_hosts "$tests/killed.py"
    ;;
  cuda)
    use_pypi_pytorch
    on_ranks 3 "$tests/run.py" | tail -n 1
    cuda_toolchain
    compiling "$python" "$tests/cuda_build.py"
    ;;
  lint)
    use_conda_pytorch
    lint
    ;;
  bench)
    use_conda_pytorch
    on_ranks 2 "$root/bench/compare_pytorch.py" "${@:2}"
    ;;
  gpu-exists) python3 -c 'import torch; exit(not torch.cuda.is_available())' 2>/dev/null ;;
  gpu-build) if "$0" gpu-exists; then PYTHONPATH=$root/python python3 -m warpweft.torch; fi ;;
  gpu) # from the checkout, since that machine may have no network
    python=python3
    (($# > 1)) || set -- gpu --rounds 3 --skip 'reductions.every_*' --skip '*forked*'
    PYTHONPATH=$root/python on_ranks 2 "$tests/run.py" --device cuda "${@:2}"
    ;;
  *) die "usage: pytorch.sh short|long|hosts|cuda|lint|bench|gpu" ;;
esac

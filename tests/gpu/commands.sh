#!/usr/bin/env bash
# commands.sh CHECK cuda|hip [COMPILER [FLAG...]]: builds as a user would, with no CMake, in the current folder.
#
#   plain    the README's one-line command builds the first example, which runs or says that there is no GPU
#   targets  the same example builds for the other architectures
#   refusal  in a file that COMPILER builds for the host alone, a launch and a kernel's call are errors that say why
set -euo pipefail
check=$1 vendor=$2
shift 2
root=$(cd "$(dirname "$0")/../.." && pwd)
example=$root/examples/hello/hello.cpp
common=(-std=c++20 "-I$root/include")

plain() {
  # The trees compile the world's machinery apart, so this is where a GPU's compiler must find nothing to warn of in it.
  if [[ $vendor == cuda ]]; then
    "$@" "${common[@]}" --Werror=all-warnings -Xcompiler=-Wall -arch=sm_90 -x cu "$example" -lfabric
  else
    hipcc "${common[@]}" -Wall -Werror --offload-arch=gfx90a -x hip "$example" -lfabric
  fi
  local said
  said=$(WARPWEFT_PROVIDER=tcp WARPWEFT_INTERFACE=lo ./a.out 2>&1) || true
  echo "$said"
  [[ $said == *"the right numbers"* || $said == *"no GPU: this program was built for"* ]]
}

targets() {
  common+=(-DWARPWEFT_SEPARATE_COMPILATION) # only kernels differ
  if [[ $vendor == cuda ]]; then
    for target in 80 100; do
      if ! "$@" --list-gpu-code | grep -x "sm_$target" >/dev/null; then
        echo "SKIPPED: this nvcc does not know sm_$target"
        exit 77
      fi
      "$@" "${common[@]}" "-arch=sm_$target" --cubin -x cu "$example" -o "sm_$target.cubin"
      grep -q pass_right "sm_$target.cubin"
    done
  else
    "$@" "${common[@]}" --offload-arch=gfx1030 --cuda-device-only -O2 -S -x hip "$example" -o gfx1030.s
    grep -q 'wavefront_size: 32' gfx1030.s && grep -q pass_right gfx1030.s
  fi
}

refusal() {
  local each said
  for each in 'void f(void (*kernel)()) { warpweft::launch(warpweft::stream(), {1}, kernel); }' \
    'int f() { return warpweft::this_block().rank(); }'; do
    said=$("$@" "${common[@]}" "-DWARPWEFT_${vendor^^}" -include warpweft/platform/lanes.hpp \
      -include warpweft/platform/runtime.hpp -x c++ -c -o /dev/null - <<<"$each" 2>&1) && return 1
    grep -m1 "the GPU's compiler must build this file" <<<"$said"
  done
}

"$check" "$@"

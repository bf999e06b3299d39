#!/usr/bin/env bash
# cross.sh cuda|hip [TARGET...]: builds everything for sm_90 or gfx942, and runs the tests. Those that need a GPU skip
# without one. With targets, it only builds those.
source "$(dirname "$0")/common.sh"
source "$root/tools/dev/toolchains.sh"

need_test_tools
"$1_toolchain"
[[ $1 != cuda ]] || add_disassembler
# Only device code is optimised: nvcc's -O is the host's alone, and clang takes a flag for each side.
# The suite's kernel that holds every operation has too many registers for 1,024 threads, which clang would remark on.
declare -A optimize=([cuda]=-O0 [hip]='-O1;-Xarch_host;-O0;-Wno-pass-failed')
for_tests=${optimize[$1]}
# Optimising the tests' kernels doubles their time. The examples, benchmarks and probes are optimised in full.
if [[ $1 == cuda && $(nvcc --help) == *--Ofast-compile* ]]; then
  for_tests+=';$<$<COMPILE_LANGUAGE:CUDA>:--Ofast-compile=max>'
fi
configure "$1" "${toolchain[@]}" -DWARPWEFT_WERROR=ON "-DWARPWEFT_EXAMPLES=${WW_EXAMPLES:-}" \
  "-DWARPWEFT_OPTIMIZE=${optimize[$1]}" "-DWARPWEFT_OPTIMIZE_TESTS=$for_tests"
build "$@"
(($# > 1)) || run_tests "$1" -LE '^integration$'

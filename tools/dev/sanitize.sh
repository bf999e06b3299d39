#!/usr/bin/env bash
# sanitize.sh tsan|asan [CTEST_OPTION...]: the quick tests under ThreadSanitizer, or under AddressSanitizer and UBSan.
source "$(dirname "$0")/common.sh"

declare -A sanitizers=([tsan]=thread [asan]='address,undefined')
export TSAN_OPTIONS="halt_on_error=1:second_deadlock_stack=1:${TSAN_OPTIONS:-}"
export ASAN_OPTIONS="detect_stack_use_after_return=1:${ASAN_OPTIONS:-}"
export UBSAN_OPTIONS="print_stacktrace=1:${UBSAN_OPTIONS:-}"
export LSAN_OPTIONS="suppressions=$root/tests/fabric/leaks.supp:print_suppressions=0:${LSAN_OPTIONS:-}"

# Clang with a precompiled header builds these trees several times as fast as GCC.
need_test_tools
need_packages clang-19:clang++-19 libclang-rt-19-dev llvm-19:llvm-symbolizer-19
configure "$1" -DCMAKE_CXX_COMPILER=clang++-19 -DWARPWEFT_PRECOMPILE=ON -DWARPWEFT_WERROR=ON \
  "-DWARPWEFT_SANITIZE=${sanitizers[$1]}" -DWARPWEFT_OPTIMIZE=-O0 -DWARPWEFT_OPTIMIZE_TESTS=-O0 \
  "-DWARPWEFT_EXAMPLES=${WW_EXAMPLES:-}"
build "$1"

# Older sanitizers cannot start under the widest address randomisation of recent kernels.
fixed_addresses=(setarch -R)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
ctest() { "${fixed_addresses[@]}" env ctest "$@"; }
run_tests "$1" -L '^quick$' -LE '^no-sanitizer$' "${@:2}"

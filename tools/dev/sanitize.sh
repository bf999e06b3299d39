#!/usr/bin/env bash
# sanitize.sh tsan|asan: the quick tests under ThreadSanitizer, or under AddressSanitizer and UBSan.
source "$(dirname "$0")/common.sh"

declare -A sanitizers=([tsan]=thread [asan]='address,undefined')
export TSAN_OPTIONS="halt_on_error=1:second_deadlock_stack=1:${TSAN_OPTIONS:-}"
export ASAN_OPTIONS="detect_stack_use_after_return=1:${ASAN_OPTIONS:-}"
export UBSAN_OPTIONS="print_stacktrace=1:${UBSAN_OPTIONS:-}"

need_test_tools
configure "$1" "-DWARPWEFT_SANITIZE=${sanitizers[$1]}" -DWARPWEFT_WERROR=ON \
  -DWARPWEFT_OPTIMIZE=-O0 -DWARPWEFT_OPTIMIZE_TESTS=-O0
build "$1"

# The sanitizers of GCC 12 and 13 cannot start under the widest address randomisation of recent kernels.
fixed_addresses=(setarch -R)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
ctest() { "${fixed_addresses[@]}" env ctest "$@"; }
run_tests "$1" -L '^quick$' -LE '^no-sanitizer$'

#!/usr/bin/env bash
# ./dev test [CTEST_OPTION...]: the quick tests, on the CPU back end.
source "$(dirname "$0")/common.sh"

build_cpu_tree
run_tests cpu -L '^quick$' "$@"

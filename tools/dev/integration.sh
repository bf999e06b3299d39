#!/usr/bin/env bash
# ./dev integration [STAGE...]: the checks that are too slow for CI, or download too much.
source "$(dirname "$0")/common.sh"

stages=(add_subdirectory pkg-config single-header debian conda conan wheel pytorch pytorch-hosts pytorch-cuda
  pytorch-lint launchers-slow scale verbs libfabric slowest gpu-commands hip7 sanitizers)

run_stage() {
  case $1 in
    pytorch) "$root/tools/dev/pytorch.sh" long ;;
    pytorch-*) "$root/tools/dev/pytorch.sh" "${1#*-}" ;;
    sanitizers) "$root/tools/dev/sanitize.sh" tsan && "$root/tools/dev/sanitize.sh" asan ;;
    gpu-commands)
      for vendor in hip cuda; do
        "$root/tools/dev/cross.sh" "$vendor" all gpu_layouts
        run_tests "$vendor" -L '^integration$' -E gigabytes
      done
      ;;
    hip7) "$root/tools/dev/hip7.sh" ;;
    slowest)
      build_cpu_tree
      run_tests cpu -L '^integration$'
      ;;
    launchers-slow | scale | verbs | libfabric)
      build_cpu_tree
      "$root/tools/dev/$1.sh" "$trees/cpu"
      ;;
    *)
      build_cpu_tree warpweft-run warpweft-info warpweft-bench
      "$root/tests/packaging/consume.sh" "$1" "$trees/cpu"
      ;;
  esac
}

run_stages "$@"

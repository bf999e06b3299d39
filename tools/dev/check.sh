#!/usr/bin/env bash
# ./dev check [STAGE...]: everything that CI runs.
source "$(dirname "$0")/common.sh"
source "$root/tools/dev/cuda-ahead.sh"

stages=(test slow lint tsan asan fuzz launchers chaos pytorch hip cuda)
scripts=$root/tools/dev

# The longest configurations run under at most one sanitizer here, and under both in `./dev integration`.
declare -A left_to_the_other=(
  [tsan]='^collectives: (TCP|mixed)|lifetimes, TCP|TCP, (processes|warps)|native tcp, two|endpoints on rxm'
  [asan]='^collectives: (direct|mixed)|^moe_test: direct|warps of 64|proxy thread$|about to wrap'
)
left_to_the_other[asan]+='|conformance: (direct, threads|mixed ranks)'

run_stage() {
  case $1 in
    test | lint | fuzz) "$scripts/$1.sh" ;;
    tsan) "$scripts/sanitize.sh" tsan -E "${left_to_the_other[tsan]}" ;;
    asan) WW_EXAMPLES=$few_examples "$scripts/sanitize.sh" asan -E "${left_to_the_other[asan]}" ;;
    pytorch) "$scripts/pytorch.sh" short ;;
    hip) "$scripts/cross.sh" hip ;;
    cuda) WW_EXAMPLES=$few_examples flock "$trees/cuda.lock" "$scripts/cross.sh" cuda ;;
    *)
      build_cpu_tree
      case $1 in
        slow) run_tests cpu -L '^slow$' -LE '^integration$' ;;
        chaos) "$scripts/chaos.sh" "$trees/cpu" --short ;;
        *) "$scripts/$1.sh" "$trees/cpu" ;;
      esac
      ;;
  esac
}

mkdir -p "$trees"
if (($# == 0)) || [[ " ${*:2} " == *" cuda "* ]]; then build_cuda_when_idle; fi
run_stages "$@"

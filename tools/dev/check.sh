#!/usr/bin/env bash
# ./dev check [STAGE...]: everything that CI runs.
source "$(dirname "$0")/common.sh"

stages=(test slow lint tsan asan fuzz launchers chaos pytorch hip cuda)
scripts=$root/tools/dev

# Each of the longest configurations runs under one sanitizer here, and under both in `./dev integration`.
declare -A left_to_the_other=(
  [tsan]='^collectives: (TCP|mixed)|lifetimes, TCP|TCP, (processes|warps)|native tcp, two|endpoints on rxm'
  [asan]='^collectives: direct|warps of 64|proxy thread$|conformance: (direct, threads|mixed ranks)|about to wrap'
)

# The other stages often leave a core idle, while they install, link or wait out a time-out. The longest build takes
# that time and no other. If it fails, its own stage will fail again and say why.
build_cuda_when_idle() {
  need_test_tools
  trap '[[ -z $(jobs -rp) ]] || kill %%' EXIT
  {
    flock 9
    set -m # a process group, which the trap can end whole
    chrt --idle 0 "$scripts/cross.sh" cuda all </dev/null &>/dev/null &
    set +m
  } 9>"$trees/cuda.lock"
}

run_stage() {
  case $1 in
    test | lint | fuzz) "$scripts/$1.sh" ;;
    tsan | asan) "$scripts/sanitize.sh" "$1" -E "${left_to_the_other[$1]}" ;;
    pytorch) "$scripts/pytorch.sh" short ;;
    hip) "$scripts/cross.sh" hip ;;
    cuda) flock "$trees/cuda.lock" "$scripts/cross.sh" cuda ;;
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

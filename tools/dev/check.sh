#!/usr/bin/env bash
# ./dev check [STAGE...]: everything that CI runs.
source "$(dirname "$0")/common.sh"

stages=(test slow lint tsan asan fuzz cuda hip libfabric verbs launchers chaos)

run_stage() {
  local scripts=$root/tools/dev
  case $1 in
    test | lint | fuzz) "$scripts/$1.sh" ;;
    tsan | asan) "$scripts/sanitize.sh" "$1" ;;
    cuda | hip) "$scripts/cross.sh" "$1" ;;
    *)
      build_cpu_tree
      case $1 in
        slow) run_tests cpu -L '^slow$' ;;
        chaos) "$scripts/chaos.sh" "$trees/cpu" --short ;;
        *) "$scripts/$1.sh" "$trees/cpu" ;;
      esac
      ;;
  esac
}

run_stages "$@"

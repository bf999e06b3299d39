#!/usr/bin/env bash
# ./dev check [STAGE...]: runs stages to the end, whichever fail, and reports each one's outcome and time.
source "$(dirname "$0")/common.sh"

stages=(test slow lint tsan asan fuzz cuda hip libfabric verbs launchers)

run_stage() {
  local scripts=$root/tools/dev
  case $1 in
    test | lint | fuzz) "$scripts/$1.sh" ;;
    slow) build_cpu_tree && run_tests cpu -L '^slow$' ;;
    tsan | asan) "$scripts/sanitize.sh" "$1" ;;
    cuda | hip) "$scripts/cross.sh" "$1" ;;
    *) build_cpu_tree && "$scripts/$1.sh" "$trees/cpu" ;;
  esac
}

if [[ ${1:-} == --list ]]; then
  printf '%s\n' "${stages[@]}"
  exit
fi
for stage; do
  [[ " ${stages[*]} " == *" $stage "* ]] || die "there is no stage '$stage'; the stages are: ${stages[*]}"
done
(($# > 0)) || set -- "${stages[@]}"

report=()
failed=0
for stage; do
  say "Stage $stage"
  began=$SECONDS
  status=0
  (run_stage "$stage") || status=$?
  case $status in
    0) outcome=passed ;;
    77) outcome=SKIPPED ;;
    *) outcome=FAILED failed=1 ;;
  esac
  report+=("$(printf '%-10s %-8s %4d s' "$stage" "$outcome" $((SECONDS - began)))")
  say "${report[-1]}"
done
if (($# > 1)); then printf '\n%s' "${report[@]}" "$(printf '%-19s %4d s' total "$SECONDS")" ''; fi
exit "$failed"

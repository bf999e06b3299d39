#!/usr/bin/env bash
# ./dev bench [links] [OPTION...]: warpweft-bench on two ranks of this machine.
source "$(dirname "$0")/common.sh"

need_compiler
configure bench -DBUILD_TESTING=OFF
build bench warpweft-bench warpweft-run

if [[ ${1:-} == links ]]; then exec "$root/tools/dev/links.sh" "$trees/bench" "${@:2}"; fi
exec "$trees/bench/bin/warpweft-run" -n 2 "$trees/bench/bin/warpweft-bench" "$@"

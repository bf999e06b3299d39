#!/usr/bin/env bash
# fuzz.sh [NAME...]: runs the libFuzzer targets of tests/fuzz/, or those named, for $WW_FUZZ_SECONDS each (default 5).
source "$(dirname "$0")/common.sh"

need_packages clang-19 libclang-rt-19-dev libfabric-dev
mkdir -p "$trees/fuzz"

# A dictionary beside the source is used. The corpus stays in the build folder, so the next run goes on from it.
fuzz() {
  local source=$root/tests/fuzz/$1 program=$trees/fuzz/$1
  local options=("-max_total_time=${WW_FUZZ_SECONDS:-5}" "-seed=${WW_FUZZ_SEED:-1}" "-artifact_prefix=$program-")
  [[ ! -e $source.dict ]] || options+=("-dict=$source.dict")
  clang++-19 -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -I"$root/include" -I"$root/tests" "$source.cpp" -o "$program" -lfabric
  mkdir -p "$program-corpus"
  "$program" "${options[@]}" "$program-corpus" 2>"$program.log" || {
    tail -n 60 "$program.log" >&2
    return 1
  }
  say "Fuzzed $1: $(tail -n 1 "$program.log")"
}

if (($# == 0)); then
  mapfile -t names < <(basename -s .cpp "$root"/tests/fuzz/*.cpp)
  set -- "${names[@]}"
fi
if (($# == 1)); then
  fuzz "$1"
else
  printf '%s\n' "$@" | xargs -n 1 -P "$jobs" "$0"
fi

#!/usr/bin/env bash
# Runs each libFuzzer target in tests/fuzz/ for $WW_FUZZ_SECONDS, by default 5, with its dictionary if it has one.
source "$(dirname "$0")/common.sh"

need_packages clang-19 libclang-rt-19-dev libfabric-dev
mkdir -p "$trees/fuzz"
for source in "$root"/tests/fuzz/*.cpp; do
  program=$trees/fuzz/$(basename "$source" .cpp)
  options=("-max_total_time=${WW_FUZZ_SECONDS:-5}" "-artifact_prefix=$program-")
  [[ ! -e ${source%.cpp}.dict ]] || options+=("-dict=${source%.cpp}.dict")
  say "Fuzzing ${program##*/}"
  clang++-19 -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -I"$root/include" -I"$root/tests" "$source" -o "$program"
  mkdir -p "$program-corpus"
  quietly "$program" "${options[@]}" "$program-corpus"
done

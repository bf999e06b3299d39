#!/usr/bin/env bash
# ./dev gpu: the device tests, compute-sanitizer and the benchmarks, on this machine's GPU.
source "$(dirname "$0")/common.sh"
source "$root/tools/dev/toolchains.sh"

local_gpu_toolchain || skip "this needs an NVIDIA GPU with nvcc, or an AMD GPU with ROCm"
dependencies=()
if [[ -d $root/.deps ]]; then
  dependencies=("-DCMAKE_PREFIX_PATH=$root/.deps")
  export LD_LIBRARY_PATH=$root/.deps/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
else
  need_test_tools
fi

configure gpu "${toolchain[@]}" "${dependencies[@]}"
build gpu
configure gpu-peer -DBUILD_TESTING=OFF "${dependencies[@]}"
build gpu-peer relay
bin=$trees/gpu/bin

failed=()
step() {
  say "$1"
  "${@:2}" || failed+=("$1")
}

step "Device tests" run_tests gpu -L '^quick$' -j 1

for direct in 1 0; do
  # shellcheck disable=SC2016  # each rank's shell expands these
  step "A GPU rank with a CPU rank, WARPWEFT_DIRECT=$direct" env WARPWEFT_DIRECT=$direct "$bin/warpweft-run" -n 2 \
    sh -c 'if [ "$WARPWEFT_RANK" = 0 ]; then exec "$0"; else exec "$1"; fi' "$bin/relay" "$trees/gpu-peer/bin/relay"
done

# compute-sanitizer runs one kernel at a time, so a rank must not wait for another: a world of one, on both routes.
if [[ ${toolchain[0]} == *cuda ]] && have compute-sanitizer; then
  for direct in 1 0; do
    for tool in memcheck synccheck racecheck; do
      step "compute-sanitizer $tool, WARPWEFT_DIRECT=$direct" \
        env WARPWEFT_DIRECT=$direct compute-sanitizer --tool "$tool" --error-exitcode 1 "$bin/hello"
    done
  done
else
  say "SKIPPED: compute-sanitizer, which needs an NVIDIA GPU and the full toolkit"
fi

# Processes take turns on one GPU. With no launcher, the benchmark runs its ranks as threads.
step "Benchmarks" "$bin/warpweft-bench" --sizes 8,4K,1M,64M

((${#failed[@]} == 0)) || die "these failed:$(printf '\n  %s' "${failed[@]}")"
say "Everything passed, in $SECONDS s"

#!/usr/bin/env bash
# ./dev gpu [--rehearse]: the device tests, compute-sanitizer and the benchmarks, on this machine's GPU. A rehearsal
# takes the same steps on the CPU back end, to try the script and the bundle.
source "$(dirname "$0")/common.sh"
source "$root/tools/dev/toolchains.sh"

case $* in
  '') local_gpu_toolchain || skip "this needs an NVIDIA GPU with nvcc, or an AMD GPU with ROCm" ;;
  --rehearse) toolchain=(-DWARPWEFT_BACKEND=cpu -DWARPWEFT_OPTIMIZE=-O0 -DWARPWEFT_OPTIMIZE_TESTS=-O0) ;;
  *) die "usage: ./dev gpu [--rehearse]" ;;
esac

dependencies=()
if [[ -d $root/.deps ]]; then
  dependencies=("-DCMAKE_PREFIX_PATH=$root/.deps")
  export LD_LIBRARY_PATH=$root/.deps/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
else
  need_test_tools
fi

configure gpu "${toolchain[@]}" "${dependencies[@]}"
configure gpu-peer -DWARPWEFT_OPTIMIZE_TESTS=-O0 "${dependencies[@]}"
build gpu-peer conformance collectives &
build gpu lanes_test conformance collectives hello relay warpweft-bench warpweft-run
wait $!
bin=$trees/gpu/bin
say "Built in $SECONDS s"

# Ranks that share a GPU wait for each other in kernels, so none may be queued or loaded behind another.
export CUDA_MODULE_LOADING=EAGER CUDA_DEVICE_MAX_CONNECTIONS=32 GPU_MAX_HW_QUEUES=16
export WARPWEFT_PROVIDER=tcp WARPWEFT_INTERFACE=lo WW_TEST_NEVER_SKIP=1

# step SECONDS TITLE [NAME=value...] COMMAND...
failed=()
step() {
  say "$2"
  timeout -k 2 "$1" env "${@:3}" || failed+=("$2")
}

step 20 "Groups, copies and streams" "$bin/lanes_test"

# Processes take turns on one GPU, at milliseconds a turn, so they get fewer ranks and rounds than threads.
few=(WW_TEST_SCALE=2 WW_TEST_MAX_RANKS=2)
for route in direct TCP; do
  way=WARPWEFT_DIRECT=$([[ $route == direct ]] && echo 1 || echo 0)
  for suite in conformance collectives; do
    run=("$bin/$suite" '~[slow]~[once]')
    step 40 "$suite, $route, threads" "$way" WW_TEST_SCALE=20 WW_TEST_MAX_RANKS=3 "${run[@]}"
    step 40 "$suite, $route, processes" "$way" "${few[@]}" WW_TEST_RANKS=processes "${run[@]}"
  done
  step 20 "relay, $route" "$way" "$bin/warpweft-run" -n 2 "$bin/relay"

  # compute-sanitizer may run one kernel at a time, so this is a world of one.
  if [[ ${toolchain[0]} == *cuda ]] && have compute-sanitizer; then
    for tool in memcheck synccheck racecheck; do
      step 20 "compute-sanitizer $tool, $route" "$way" compute-sanitizer --tool "$tool" --error-exitcode 1 "$bin/hello"
    done
  else
    say "SKIPPED: compute-sanitizer, which needs an NVIDIA GPU and the full toolkit"
  fi
done

for suite in conformance collectives; do
  step 40 "$suite, a GPU rank with a CPU rank" "${few[@]}" "WW_TEST_PEER_BINARY=$trees/gpu-peer/bin/$suite" \
    "$bin/$suite" '~[slow]~[once]'
done
step 60 "Failures and lifetimes" "$bin/conformance" '[once]'

# With no launcher, the benchmark's ranks are threads.
step 30 "The time to issue a put_value (the aim is 0.3 us)" "$bin/warpweft-bench" --work issue --rounds 5
step 30 "A direct put beside a device-to-device copy (the aim is 95%)" \
  "$bin/warpweft-bench" --route direct --work put_async --sizes 1M,64M --rounds 5
step 30 "Latency" "$bin/warpweft-bench" --work put_signal --sizes 8,4K --rounds 5

((${#failed[@]} == 0)) || die "these failed:$(printf '\n  %s' "${failed[@]}")"
say "Everything passed, in $SECONDS s"

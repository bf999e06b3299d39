#!/usr/bin/env bash
# ./dev gpu: the suites and then the comparison, on this machine's GPUs, from the bundle that `./dev bundle` packs.
source "$(dirname "$0")/common.sh"
source "$root/tools/dev/toolchains.sh"

usage() {
  cat <<'END'
usage: ./dev gpu [OPTION...] [STEP...] [-- ARGUMENT...]

Runs the suites and then the comparison on this machine's GPUs, from the bundle in .deps/. With no bundle it builds
first. A STEP may be a pattern, such as 'collectives*'. `suites` and `comparison` name all the steps of their kind.

  --list             name the steps, most important first, with their limits
  --results FOLDER   for the table, the plot and the log (default: build-dev/gpu-results)
  --limit SECONDS    for the whole run; each step's limit changes in proportion (default: 285)
  --rehearse         build and take the same steps on the CPU back end

The arguments after -- replace a suite's filter, or go to the comparison:

  ./dev gpu collectives -- '[data]'
  ./dev gpu bandwidth -- --work all_reduce --sizes 1M,8M --type bfloat16 --libraries warpweft,nccl
END
}

# step NAME PART SECONDS TITLE: PART is the part of the bundle that it needs.
names=()
declare -A part_of limit_of title_of
step() { names+=("$1") part_of[$1]=$2 limit_of[$1]=$3 title_of[$1]=$4; }

step lanes suites 10 "Groups, copies and streams"
step collectives suites 50 "Collectives on up to 8 ranks as threads"
step conformance suites 30 "Puts, signals, atomics and windows, with ranks as threads"
step moe_test suites 20 "Dispatch, combine and the 8-bit floats, with ranks as threads"
step collectives-lazy suites 20 "Collectives, with CUDA_MODULE_LOADING unset"
step conformance-lazy suites 20 "Conformance, with CUDA_MODULE_LOADING unset"
step conformance-tcp suites 30 "Conformance over TCP"
step collectives-tcp suites 30 "Collectives over TCP"
step moe_test-tcp suites 20 "Dispatch and combine over TCP"
step queue suites 15 "The message queue, with ranks as threads"
step queue-tcp suites 15 "The message queue over TCP"
step relay suites 10 "An example under the launcher, with CUDA_MODULE_LOADING unset"
step relay-tcp suites 10 "The same over TCP"
step collectives-processes suites 30 "Collectives, with ranks as processes"
step conformance-processes suites 30 "Conformance, with ranks as processes"
step collectives-failures suites 20 "The collectives' time-outs and own configurations"
step conformance-failures suites 45 "Failures and lifetimes"
step collectives-cpu-peer cpu-peer 20 "Collectives, with a GPU rank beside a CPU rank"
step moe_test-cpu-peer cpu-peer 20 "Dispatch and combine, with a GPU rank beside a CPU rank"
step conformance-cpu-peer cpu-peer 20 "Conformance, with a GPU rank beside a CPU rank"
step collectives-processes-tcp suites 30 "Collectives, with ranks as processes over TCP"
step conformance-processes-tcp suites 30 "Conformance, with ranks as processes over TCP"
step queue-processes suites 30 "The message queue, with ranks as processes"
for tool in memcheck synccheck racecheck; do
  step "$tool" suites 15 "The first example under compute-sanitizer"
  step "$tool-tcp" suites 15 "The same over TCP"
done
step pytorch suites 60 "The PyTorch back end beside Gloo, if python3 has PyTorch for this GPU"
step put-issue suites 15 "The time to issue a put_value, on both routes (the aim is 0.3 us)"
step put-copy suites 15 "A direct put beside a device-to-device copy (the aim is 95%)"
step put-tcp suites 15 "A put with a signal over TCP, beside bare libfabric"
step put-tensor suites 15 "Puts into attached device memory over TCP, beside a pinned window (the aim is 70%)"
step queue-speed suites 15 "The message queue beside a stream of puts (the aim is 90% at 1 MiB)"
step latency comparison 40 "Small all-reduces in a graph, beside NCCL and the bare kernels"
step bandwidth comparison 50 "Large collectives, beside NCCL"
step experts comparison 20 "Dispatch and combine in a graph, beside NCCL's grouped sends and receives"
step puts comparison 25 "Puts from a kernel, beside NVSHMEM"

usual_limit=285
whole_limit=$usual_limit results=$trees/gpu-results rehearse=0 patterns=() arguments=()
while (($# > 0)); do
  case $1 in
    --list)
      for name in "${names[@]}"; do printf '%-26s %3d s  %s\n' "$name" "${limit_of[$name]}" "${title_of[$name]}"; done
      exit
      ;;
    --results) results=$(realpath -m "${2:?--results needs a folder}") && shift ;;
    --limit)
      [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || die "--limit takes a number of seconds"
      whole_limit=$2 && shift
      ;;
    --rehearse) rehearse=1 ;;
    --) arguments=("${@:2}") && break ;;
    -h | --help) usage && exit ;;
    -*) usage >&2 && exit 2 ;;
    *) patterns+=("$1") ;;
  esac
  shift
done

declare -A wanted=() parts=()
for pattern in "${patterns[@]:-*}"; do
  matched=0
  for name in "${names[@]}"; do
    # shellcheck disable=SC2053  # it is a pattern
    [[ $name == $pattern || ${part_of[$name]/cpu-peer/suites} == "$pattern" ]] || continue
    matched=1 wanted[$name]=1 parts[${part_of[$name]}]=1
  done
  ((matched)) || die "there is no step '$pattern'; --list names them"
done
[[ ! -v parts[cpu-peer] ]] || parts[suites]=1

nvidia_gpus() { nvidia-smi -L 2>/dev/null | sed -n 's/^GPU [0-9]*: \(.*\) (UUID.*/\1/p'; }

bundle=$root/.deps
if ((rehearse)); then
  bundle=$trees/gpu-rehearsal
  "$root/tools/dev/bundle.sh" --for cpu --into "$bundle" "${!parts[@]}"
elif [[ ! -e $bundle/target ]]; then
  local_gpu_toolchain || skip "with no bundle, this needs an NVIDIA GPU with nvcc, or an AMD GPU with ROCm"
  bundle=$trees/gpu-local
  "$root/tools/dev/bundle.sh" --into "$bundle" "${!parts[@]}"
fi
if [[ -v wanted[pytorch] ]]; then "$root/tools/dev/pytorch.sh" gpu-build || true; fi # its step reports a failure
SECONDS=0

target=$(<"$bundle/target")
case $target in
  sm_*) card=$(nvidia_gpus | sed -n 1p) || true ;;
  cpu) card="the CPU back end" ;;
  *) card=$([[ ! -w /dev/kfd ]] || echo "an AMD GPU") ;;
esac
[[ -n $card ]] || skip "the bundle is for $target, and there is no such GPU here"
sources=$(sources_checksum)
for part in "${!parts[@]}"; do
  [[ $(cat "$bundle/sources/$part" 2>/dev/null) == "$sources" ]] ||
    say "WARNING: the bundle's $part is not of these sources; ./dev bundle $part renews it"
done

unpacked=$trees/gpu-unpacked
rm -rf "$unpacked"
mkdir -p "$unpacked"/{bin,cpu-peer,lib} "$results"
# shellcheck disable=SC2016  # for the inner shell
(cd "$bundle" && find . -name '*.gz' -print0 |
  xargs -0 -n 1 -P "$jobs" sh -c 'gzip -dc "$1" >"$0/${1%.gz}" && chmod +x "$0/${1%.gz}"' "$unpacked")
bin=$unpacked/bin
export LD_LIBRARY_PATH=$unpacked/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# Ranks that share a GPU wait for each other in kernels, so none may be queued or loaded behind another.
export CUDA_MODULE_LOADING=EAGER CUDA_DEVICE_MAX_CONNECTIONS=32 GPU_MAX_HW_QUEUES=16
export WARPWEFT_PROVIDER=tcp WARPWEFT_INTERFACE=lo WW_TEST_NEVER_SKIP=1
export IPATH_NO_BACKTRACE=1 # or a library that libfabric loads catches the signal that ends a step

python=python3
if ! python3 -c 'import importlib.util as u; exit(not u.find_spec("matplotlib"))' 2>/dev/null; then
  [[ ! -x /usr/bin/python3 ]] || python=/usr/bin/python3 # the one that sees the distribution's matplotlib
fi

# suite_command NAME: its words after the suite's own say how to run it. The caller's WW_TEST_ variables outrank these.
suite_command() {
  local suite=${1%%-*} filter='~[slow]~[once]' scale=10 ranks=3 seconds=15
  [[ $suite != moe_test ]] || filter='[data],[order],[failure]'
  case $1 in
    collectives) scale=20 ranks=8 ;;
    conformance) scale=20 ;;
    queue | queue-tcp) ranks=4 ;;
    moe_test) filter+=',[once]' ranks=5 ;;
    *-failures) filter='[once]' ;;
    *-processes* | *-cpu-peer) # processes take turns on one GPU, at milliseconds a turn
      scale=2 ranks=2 seconds=24
      command+=(WW_TEST_RANKS=processes)
      [[ $1 != *-cpu-peer ]] || command+=("WW_TEST_PEER_BINARY=$unpacked/cpu-peer/$suite")
      ;;
  esac
  ((!rehearse)) || seconds=60
  [[ $suite != queue ]] || suite=queue_test
  command+=("WW_TEST_SCALE=${WW_TEST_SCALE:-$scale}" "WW_TEST_MAX_RANKS=${WW_TEST_MAX_RANKS:-$ranks}"
    "WW_TEST_TIME_LIMIT=${WW_TEST_TIME_LIMIT:-$seconds}" "$bin/$suite" --durations yes "${arguments[@]:-$filter}")
}

# Sets `command` to the arguments for `env` that take the step. Returns 1 if this machine or bundle cannot.
choose_command() {
  command=()
  [[ -e $bundle/sources/${part_of[$1]} ]] || return 1
  [[ $1 != *-lazy && $1 != relay* ]] || command+=(-u CUDA_MODULE_LOADING)
  [[ $1 != *-tcp ]] || command+=(WARPWEFT_DIRECT=0)
  case $1 in
    lanes) command+=("$bin/lanes_test" "${arguments[@]}") ;;
    collectives* | conformance* | moe_test*) suite_command "$1" ;;
    queue-speed) command+=("$bin/warpweft-run" -n 2 "$bin/queue-bench" --work put_async --sizes "4K,1M,32M" --rounds 3) ;;
    queue*) suite_command "$1" ;;
    relay*) command+=("$bin/warpweft-run" -n 2 "$bin/relay") ;;
    *check*) # compute-sanitizer may run one kernel at a time, so this is a world of one
      [[ $target == sm_* ]] && have compute-sanitizer || return 1
      command+=(compute-sanitizer --tool "${1%-tcp}" --error-exitcode 1 "$bin/hello")
      ;;
    pytorch)
      "$root/tools/dev/pytorch.sh" gpu-exists || return 1
      command+=(-u CUDA_MODULE_LOADING "$root/tools/dev/pytorch.sh" gpu "${arguments[@]}")
      ;;
    put-issue) command+=("$bin/warpweft-bench" --work issue --rounds 5) ;;
    put-copy) command+=("$bin/warpweft-bench" --route direct --work put_async --sizes "1M,64M" --rounds 5) ;;
    put-tcp) command+=("$bin/warpweft-bench" --route network --work put_signal --sizes "8,4K" --rounds 5) ;;
    put-tensor)
      command+=("$bin/warpweft-bench" --route network --work put_async --sizes 1M --only "warpweft,to-tensor,tensors")
      ;;
    *)
      have "$python" || return 1
      command+=("$python" -B "$root/bench/compare_gpu.py" "$1" --bin "$bin" --rows "$results/rows.jsonl")
      ((!rehearse)) || command+=(--brief)
      command+=("${arguments[@]}")
      ;;
  esac
}

scaled() { echo $((($1 * whole_limit + usual_limit - 1) / usual_limit)); }

# Each step leaves time for the comparison's later steps, so slow suites cannot crowd them out.
reserved=0
for name in "${!wanted[@]}"; do
  [[ ${part_of[$name]} != comparison ]] || reserved=$((reserved + $(scaled "${limit_of[$name]}")))
done

# take_step NAME: sets `outcome`.
take_step() {
  local limit left status=0 output=$unpacked/output
  limit=$(scaled "${limit_of[$1]}")
  [[ ${part_of[$1]} != comparison ]] || reserved=$((reserved - limit))
  left=$((whole_limit - reserved - SECONDS))
  choose_command "$1" || { outcome=skipped && return; }
  ((left >= 3 || left >= limit)) || { outcome="NOT RUN" && return; }

  timeout -k 1 "$((left < limit ? left : limit))" env "${command[@]}" </dev/null >"$output" 2>&1 || status=$?
  { echo "== $1: ${command[*]}" && cat "$output"; } >>"$results/log.txt"
  case $status in
    0) outcome=passed ;;
    124 | 137) outcome=$( ((left < limit)) && echo "CUT SHORT" || echo "TIMED OUT") ;;
    *) outcome=FAILED ;;
  esac
  if ((status != 0)) || [[ $1 == put-* || $1 == queue-speed ]]; then
    grep -vE '^(SKIPPED|[0-9.]+ s:|[-=.~]*$)' "$output" | tail -n 12 | cut -c 1-240 >&2 || true
  fi
}

rm -f "$results"/{log.txt,rows.jsonl,results.md,comparison.svg}
say "On $card. The results go to $results"
table=("| Step | Outcome | Seconds |" "|---|---|---|") unfinished=()
for name in "${names[@]}"; do
  [[ -v wanted[$name] ]] || continue
  began=$SECONDS
  take_step "$name"
  say "$(printf '%-26s %-9s %3d s' "$name" "$outcome" $((SECONDS - began)))"
  table+=("| \`$name\` | $outcome | $((SECONDS - began)) |")
  [[ $outcome == passed || $outcome == skipped ]] || unfinished+=("$name")
done

printf '%s\n' "# warpweft on $card" '' "${table[@]}" >"$results/results.md"
if [[ -s $results/rows.jsonl ]]; then
  timeout 20 "$python" -B "$root/bench/report_gpu.py" "$results/rows.jsonl" --plot "$results/comparison.svg" |
    tee -a "$results/results.md" || unfinished+=(report)
fi
((${#unfinished[@]} == 0)) || die "after $SECONDS s, these have not passed (see log.txt): ${unfinished[*]}"
say "No step failed, in $SECONDS s"

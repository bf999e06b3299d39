#!/usr/bin/env bash
# ./dev bundle: builds what `./dev gpu` runs, and packs it with its libraries for a machine that has no compiler.
source "$(dirname "$0")/common.sh"
source "$root/tools/dev/toolchains.sh"

usage() {
  cat <<'END'
usage: ./dev bundle [OPTION...] [PART...]

Builds what `./dev gpu` runs, and packs it into .deps/. With parts named, the others stay as they were packed.

  suites          the tests and examples, for the GPU
  cpu-peer        the same suites on the CPU back end, to run beside a GPU rank
  comparison      warpweft's side of the comparison, the bare kernels, NCCL and NVSHMEM

  --for TARGET    sm_90 or another NVIDIA architecture, gfx942, or cpu (default: this machine's GPU, or sm_90)
  --into FOLDER   another place for the bundle
END
}

most_mebibytes=60
nccl=nvidia-nccl-cu13==2.32.7 # from 2.30.3 it runs several ranks on one GPU
nvshmem=nvidia-nvshmem-cu13==3.9.1

bundle=$root/.deps target='' parts=()
while (($# > 0)); do
  case $1 in
    suites | cpu-peer | comparison) parts+=("$1") ;;
    --for) target=${2:?--for needs a target} && shift ;;
    --into) bundle=$(realpath -m "${2:?--into needs a folder}") && shift ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
  shift
done
((${#parts[@]} > 0)) || parts=(comparison suites cpu-peer)

need_test_tools
if [[ -z $target ]] && local_gpu_toolchain; then
  target=amd
  if [[ ${toolchain[0]} == *cuda ]]; then
    target=sm_$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader -i 0 | tr -d .)
  fi
fi
case ${target:=sm_90} in
  sm_[0-9]*) cuda_toolchain && toolchain+=("-DCMAKE_CUDA_ARCHITECTURES=${target#sm_}") ;;
  gfx942) hip_toolchain ;;
  amd) ;;
  cpu) toolchain=(-DWARPWEFT_BACKEND=cpu -DWARPWEFT_OPTIMIZE=-O0 -DWARPWEFT_OPTIMIZE_TESTS=-O0) ;;
  *) die "--for cannot be '$target': it takes sm_90 or another NVIDIA architecture, gfx942 or cpu" ;;
esac

# from_wheel REQUIREMENT LIBRARY [FILE...]: prints a folder with a PyPI wheel's include/, and in lib/ those files.
# LIBRARY keeps only the target's machine code.
from_wheel() {
  local wheels=$cache/wheels/${1/==/-} folder=$cache/${1/==/-}-$target scratch file
  if [[ ! -d $folder ]]; then
    if ! compgen -G "$wheels/*.whl" >/dev/null; then
      say "Fetching $1 from PyPI"
      quietly python3 -m pip download --no-deps --only-binary=:all: --retries 1 -d "$wheels" "$1" || return
    fi
    scratch=$(mktemp -d "$folder.XXXXXX") || return
    local members=('nvidia/*/include/*')
    for file in "${@:2}"; do members+=("nvidia/*/lib/$file"); done
    unzip -q "$wheels"/*.whl "${members[@]}" -d "$scratch" &&
      python3 "$root/bench/gpu/prune.py" "${target#sm_}" "$scratch"/nvidia/*/lib/"$2" &&
      mv -T "$scratch"/nvidia/* "$folder"
    rm -rf "$scratch"
  fi
  [[ -d $folder ]] && echo "$folder"
}

declare -A peers=()
if [[ $target == sm_* && $(nvcc --version) == *"release 13."* ]]; then
  (need_packages unzip:unzip python3-pip:pip3) || true
  peers[nccl]=$(from_wheel "$nccl" libnccl.so.2) || unset 'peers[nccl]'
  peers[nvshmem]=$(from_wheel "$nvshmem" libnvshmem_host.so.3 libnvshmem_device.a nvshmem_bootstrap_pmi.so.3) ||
    unset 'peers[nvshmem]'
fi

tree=gpu-$target
configure "$tree" "${toolchain[@]}" \
  "-DWARPWEFT_BENCH_NCCL=${peers[nccl]:-}" "-DWARPWEFT_BENCH_NVSHMEM=${peers[nvshmem]:-}"

# What another target left there is of no use.
if [[ $(cat "$bundle/target" 2>/dev/null) != "$target" ]]; then
  rm -rf "${bundle:?}"/{bin,cpu-peer,include,lib,sources}
  mkdir -p "$bundle/sources"
  echo "$target" >"$bundle/target"
fi

# pack FOLDER FILE...: compresses into the bundle those that have changed. A packed file has its original's time.
pack() {
  local file packed stripped
  mkdir -p "$bundle/$1"
  for file in "${@:2}"; do
    packed=$bundle/$1/${file##*/}.gz stripped=$file
    [[ ! -e $packed || $file -nt $packed || $file -ot $packed ]] || continue
    if [[ $1 != lib ]]; then
      stripped=$trees/$tree/stripped
      strip -o "$stripped" "$file"
    fi
    gzip -4 <"$stripped" >"$packed"
    touch -r "$file" "$packed"
  done
}

# pack_programs FOLDER TREE PROGRAM...
pack_programs() {
  local programs=("${@:3}")
  build "$2" "${programs[@]}"
  pack "$1" "${programs[@]/#/$trees/$2/bin/}"
}

# libfabric and what it loads. The C and C++ runtimes stay the other machine's own, and so does the GPU's.
pack_libfabric() {
  local libfabric libraries
  libfabric=$(ldd "$1" | awk '$1 ~ /^libfabric\./ { print $3 }')
  mapfile -t libraries < <(ldd "$libfabric" |
    awk '$2 == "=>" && $3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cuda|nvidia-ml)\.so/ { print $3 }')
  pack lib "$libfabric" "${libraries[@]}"
}

pack_comparison() {
  local peer why
  pack_programs bin "$tree" compare-warpweft
  pack_libfabric "$trees/$tree/bin/compare-warpweft"
  [[ $target != sm_* ]] || pack_programs bin "$tree" compare-bare
  for peer in nccl nvshmem; do
    if [[ -v peers[$peer] ]] && build "$tree" "compare-$peer"; then
      pack bin "$trees/$tree/bin/compare-$peer"
      pack lib "${peers[$peer]}"/lib/*.so.*
    else
      if [[ -v peers[$peer] ]]; then why="did not build"; else why="needs CUDA 13 and its wheel from PyPI"; fi
      say "SKIPPED: $peer, which $why"
      rm -f "$bundle/bin/compare-$peer.gz" "$bundle"/lib/*"$peer"*
    fi
  done
}

for part in "${parts[@]}"; do
  sources=$(sources_checksum)
  case $part in
    comparison) pack_comparison ;;
    suites)
      pack_programs bin "$tree" collectives conformance moe_test lanes_test hello relay warpweft-run warpweft-bench
      pack_programs bin "$tree" queue_test queue-bench
      pack_libfabric "$trees/$tree/bin/hello"
      ;;
    cpu-peer)
      peer_tree=$tree
      if [[ $target != cpu ]]; then
        peer_tree=gpu-peer
        configure gpu-peer -DWARPWEFT_OPTIMIZE=-O1 -DWARPWEFT_OPTIMIZE_TESTS=-O0
      fi
      pack_programs cpu-peer "$peer_tree" collectives conformance moe_test
      ;;
  esac
  echo "$sources" >"$bundle/sources/$part"
done

size=$(du -sm --apparent-size "$bundle" | cut -f1)
((size < most_mebibytes)) || die "$bundle holds $size MiB, and must hold less than $most_mebibytes"
say "$bundle holds $size MiB for $target, after $SECONDS s"
[[ $bundle != "$root/.deps" ]] || say "Copy it with the repository, and run ./dev gpu there"

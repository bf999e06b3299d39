#!/usr/bin/env bash
# rules.sh layers|vendors ROOT: checks a rule of docs/architecture.md on the sources, and then that it notices a breach.
set -euo pipefail
rule=$1

# What each folder may include, besides itself and the system's headers. `rdma` is libfabric.
declare -A below=(
  [core]=''
  [util]='core'
  [platform]='core util'
  [device]='core platform'
  [collectives]='core util platform device'
  [moe]='core util platform device collectives host'
  [fabric]='core util rdma'
  [control]='core util'
  [bootstrap]='core util control'
  [proxy]='core util platform device fabric rdma'
  [host]='core util platform device device.hpp collectives fabric control bootstrap proxy'
  [queue]='core util platform proxy host'
)

layers() {
  local folder file used
  for folder in include/warpweft/*/; do
    folder=$(basename "$folder")
    [[ -v below[$folder] ]] || echo "$folder/ has no place among the layers"
    while read -r file used; do
      [[ " $folder ${below[$folder]:-} " == *" $used "* ]] || echo "$file may not include $used"
    done < <(grep -rE '^\s*#\s*include\s*(<(warpweft|rdma)/|")' "include/warpweft/$folder" |
      sed -E 's|:.*<warpweft/([^/>]*).*| \1|; s|:.*<rdma/.*| rdma|; s|:.*(".*").*| \1|')
  done
}

# Comments and messages may name a vendor; code may not.
vendors() {
  local file names='\b(cuda|hip|cu|nvml|hsa_)[A-Z]|\bCU[a-z]|<(cuda|hip|cooperative_groups)|__(CUDA|HIP|NVCC|AMD|gfx|nv_)'
  names+='|__(global|device|host|shared|constant|syncthreads|shfl|threadfence|builtin_amdgcn)|\b(thread|block)(Idx|Dim)\b'
  names+='|\bWARPWEFT_(CUDA|HIP|CPU)\b'
  find include/warpweft examples bench -name '*.[ch]pp' -not -path 'include/warpweft/platform/*' \
    -not -path include/warpweft/core/config.hpp | while read -r file; do
    sed -E 's/"([^"\\]|\\.)*"//g; s|//.*||' "$file" | grep -HnE --label="$file" "$names" || true
  done
}

cd "$2"
breaches=$("$rule")
if [[ -n $breaches ]]; then
  echo "$breaches"
  exit 1
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p include/warpweft/device examples bench
printf '%s\n' '#include <warpweft/host/world.hpp>' '#include <rdma/fabric.h>' 'int a = threadIdx.x;' \
  '#if defined(WARPWEFT_HIP)' 'auto text = "hipMalloc";  // cudaMalloc' >include/warpweft/device/breach.hpp
[[ $("$rule" | grep -c breach.hpp) == 2 ]]

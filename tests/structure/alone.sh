#!/usr/bin/env bash
# alone.sh HEADER... -- COMPILER...: each header compiles with nothing before it, and can be included twice.
set -euo pipefail
headers=()
while [[ $1 != -- ]]; do
  headers+=("$1")
  shift
done
shift
((${#headers[@]} > 0))

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
failed=0
for header in "${headers[@]}"; do
  printf '#include <%s>\n' "$header" "$header" >alone.cpp
  "$@" alone.cpp || {
    echo "$header does not compile alone"
    failed=1
  }
done
exit "$failed"

#!/usr/bin/env bash
# refused.sh FILE COMPILER...: with -DMISTAKES, the compiler objects to each line of FILE that ends in
# "// refused: WORDS", and says those words. One compilation serves them all. Without it, FILE compiles.
set -euo pipefail
file=$1
shift
"$@" "$file"
output=$(LC_ALL=C "$@" -DMISTAKES "$file" 2>&1) || true

mistakes=$(grep -n '// refused: ' "$file")
failed=0
while IFS=: read -r number line; do
  if [[ $output != *"${file##*/}:$number:"* || $output != *"${line#*// refused: }"* ]]; then
    echo "line $number was not refused as it should be:$line"
    failed=1
  fi
done <<<"$mistakes"
exit "$failed"

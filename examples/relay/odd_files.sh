#!/usr/bin/env bash
# odd_files.sh BIN_DIR: the relay reports the true size of files at each boundary, and refuses what it cannot read.
set -euo pipefail
relay=("$1/warpweft-run" -n 3 "$1/relay" --)
export WARPWEFT_PROVIDER=tcp
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

chunk=$((256 << 10))
direct=0
for bytes in 0 1 $((chunk - 1)) $chunk $((8 * chunk + 1)) $((64 * chunk)); do
  head -c "$bytes" /dev/urandom >'-a file ü'
  WARPWEFT_DIRECT=$direct "${relay[@]}" '-a file ü' | tee output
  grep -qF -- "-a file ü: $bytes bytes" output
  direct=$((1 - direct))
done

for unreadable in missing .; do
  if "${relay[@]}" "$unreadable" 2>output; then exit 1; fi
  grep -F "cannot read '$unreadable'" output
done

#!/usr/bin/env bash
# odd_files.sh BIN_DIR: the shuffle agrees with sort and uniq however the file was saved, and refuses what it cannot read.
set -euo pipefail
shuffle=("$1/warpweft-run" -n 3 "$1/shuffle")
export WARPWEFT_PROVIDER=tcp LC_ALL=C
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# agrees FILE: with the keys that are in the file `plain`.
agrees() { "${shuffle[@]}" "$1" 2>summary | cmp - <(sort plain | uniq -c); }

printf '%s\n' Zürich 東京 '' 'a b ' Zürich 'a b' '' 東京 Zürich >plain
{
  printf '\xef\xbb\xbf'
  sed 's/$/\r/' plain | head -c -2
} >windows
agrees windows

printf x >plain
agrees plain
: >plain
agrees plain

# One key takes more than its owner's budget in every batch, and another is as long as a key can be.
awk 'BEGIN { for (i = 0; i < 300000; ++i) print (i % 20 ? "the one hot key" : i) }' >plain
head -c $((1024 * 1024 - 8)) /dev/zero | tr '\0' k >>plain
WARPWEFT_DIRECT=0 agrees plain
grep '15002 groups on 3 ranks, and 15000 by number, equal' summary

printf k >>plain
printf '\xff\xfea\0' >utf16
printf 'a\rb\ra\r\n' >returns
for refused in returns:CR plain:longer utf16:UTF-16 missing:'No such file'; do
  if "${shuffle[@]}" "${refused%:*}" 2>summary; then exit 1; fi
  grep -m1 "cannot read '${refused%:*}'.*${refused#*:}" summary
done

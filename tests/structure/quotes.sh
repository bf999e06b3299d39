#!/usr/bin/env bash
# quotes.sh PAGE SOURCE: each block of C++ on the page is in the source, but for its indentation.
set -euo pipefail
code=$(sed 's/^ *//' "$2")
blocks=0
# shellcheck disable=SC2016  # the backquotes are Markdown's
while IFS= read -r -d '' block; do
  blocks=$((blocks + 1))
  [[ $code == *"${block#$'\n'}"* ]] || {
    echo "$2 does not have this block of $1:$block"
    exit 1
  }
done < <(sed -n '/^```cpp$/,/^```$/{ /^```cpp$/d; s/^```$/\x00/; s/^ *//; p }' "$1")
echo "$blocks blocks match"
((blocks > 0))

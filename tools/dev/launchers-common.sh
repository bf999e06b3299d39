# What the scripts that try launchers and scale share: checks of tests/launchers/census, and a cluster of namespaces.
# shellcheck shell=bash disable=SC2034,SC2154
source "$(dirname "${BASH_SOURCE[0]}")/namespaces.sh"

(($# >= 1)) || die "usage: ${0##*/} BUILD_DIR"
bin=$(realpath "$1")/bin
census=$bin/census
[[ -x $census ]] || die "$census has not been built"
export WARPWEFT_TIMEOUT=60s

# joins WHAT PLACES COMMAND...: the command succeeds, and its ranks are PLACES, each as rank/size@local_rank, sorted.
joins() {
  local what=$1 expected=$2 output places
  shift 2
  output=$(timeout -k 5 120 "$@" 2>&1 </dev/null) || die "$what failed:"$'\n'"$output"
  places=$(awk '$1 == "rank" && $3 == "of" { print $2 "/" $4 "@" $6 }' <<<"$output" | LC_ALL=C sort | xargs)
  [[ $places == "$expected" ]] || die "$what gave '$places', not '$expected':"$'\n'"$output"
  say "$what: $places"
}

# refuses WHAT WORDS COMMAND...: the command fails with WORDS, and no rank runs.
refuses() {
  local what=$1 words=$2 output
  shift 2
  if output=$(timeout -k 5 120 "$@" 2>&1 </dev/null) || [[ $output != *"$words"* || $output == *" began "* ]]; then
    die "$what was not refused with '$words':"$'\n'"$output"
  fi
  say "$what: refused"
}

# What the scripts that try launchers and scale share: checks of tests/launchers/census, and a cluster of namespaces.
# shellcheck shell=bash disable=SC2034,SC2154
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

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

# isolate ARGUMENT...: starts the script again with a network, mounts and processes of its own, which end with it.
isolate() {
  [[ -z ${WW_ISOLATED:-} ]] || return 0
  local apart=(unshare --net --mount --uts --pid --fork --mount-proc --kill-child)
  "${apart[@]}" true 2>/dev/null || skip "${0##*/} needs to make namespaces, which takes root"
  WW_ISOLATED=1 exec "${apart[@]}" "$0" "$@"
}

# make_hosts COUNT: after `isolate`, makes the namespaces n01, n02... at 10.77.0.1, .2..., and is `head` among them.
make_hosts() {
  local i name
  mount -t tmpfs none /run
  scratch=/run/scratch
  mkdir "$scratch"
  hostname head
  ip link set lo up
  ip link add switch type bridge
  ip address add 10.77.0.254/24 dev switch
  ip link set switch up
  printf '127.0.0.1 localhost\n10.77.0.254 head\n' >"$scratch/hosts"
  for ((i = 1; i <= $1; ++i)); do
    printf -v name 'n%02d' "$i"
    echo "10.77.0.$i $name" >>"$scratch/hosts"
    ip netns add "$name"
    ip link add "port$i" type veth peer name eth0 netns "$name"
    ip link set "port$i" master switch up
    ip -n "$name" address add "10.77.0.$i/24" dev eth0
    ip -n "$name" link set eth0 up
    ip -n "$name" link set lo up
  done
  mount --bind "$scratch/hosts" /etc/hosts

  # on HOST COMMAND...
  cat >"$scratch/on" <<'END'
#!/bin/sh
exec nsenter --net="/run/netns/$1" unshare --uts sh -c 'hostname "$0" && exec "$@"' "$@"
END
  chmod +x "$scratch/on"
  on=$scratch/on
}

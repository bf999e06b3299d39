# A cluster of network namespaces, for the scripts that need several hosts.
# shellcheck shell=bash disable=SC2034
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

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

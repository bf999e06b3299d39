#!/usr/bin/env bash
# links.sh BUILD_DIR [ROUNDS]: two network namespaces joined by two 2 Gbit/s links, measured beside iperf3.
# Wrong data fails it. A figure that misses its aim is only marked.
source "$(dirname "$0")/common.sh"

tree=$(realpath "${1:?usage: links.sh BUILD_DIR [ROUNDS]}")
rounds=${2:-3}
[[ $rounds =~ ^[1-9][0-9]?$ ]] || die "ROUNDS is '$rounds', but must be from 1 to 99"
need_packages iproute2:tc iperf3:iperf3 nftables:nft
cmake --build "$tree" --target links >&2

near=warpweft-$$-near
far=warpweft-$$-far
inside() { as_root ip netns exec "$@"; }

remove_hosts() {
  local host
  for host in "$near" "$far"; do
    as_root ip netns pids "$host" 2>/dev/null | as_root xargs -r kill || true
    as_root ip netns delete "$host" 2>/dev/null || true
  done
}
trap remove_hosts EXIT

# Link N joins 10.77.N.1 to 10.77.N.2, and is called linkN at both ends.
make_hosts() {
  local n host end
  as_root ip netns add "$near" || skip "this machine does not allow network namespaces"
  as_root ip netns add "$far"
  for n in 0 1; do
    inside "$near" ip link add "link$n" type veth peer name "link$n" netns "$far"
    end=1
    for host in "$near" "$far"; do
      inside "$host" ip address add "10.77.$n.$end/24" dev "link$n"
      inside "$host" ip link set lo up
      inside "$host" ip link set "link$n" up
      inside "$host" tc qdisc add dev "link$n" root tbf rate 2gbit burst 512kb latency 50ms
      end=2
    done
  done
}

# Drops one packet in a hundred as it arrives. Without segmentation offload, a packet is one frame.
lose_packets() {
  local host n
  for host in "$near" "$far"; do
    for n in 0 1; do inside "$host" ip link set "link$n" gso_max_segs 1; done
    inside "$host" nft -f - <<'END'
table ip loss {
  chain in {
    type filter hook input priority 0
    iifname != lo numgen random mod 100 0 counter drop
  }
}
END
  done
}

iperf_goodput() {
  inside "$far" iperf3 --server --one-off --daemon --bind 10.77.0.2
  for _ in {1..50}; do
    [[ -z $(inside "$far" ss -Hltn 'sport = 5201') ]] || break
    sleep 0.1
  done
  inside "$near" iperf3 --client 10.77.0.2 --time 2 --format m |
    awk '/receiver/ { for (i = 1; i < NF; i++) if ($(i + 1) == "Mbits/sec") print $i }'
}

# measure INTERFACES WORK MIB
measure() {
  local settings=(WARPWEFT_SIZE=2 WARPWEFT_ROOT=10.77.0.1:29500 WARPWEFT_PROVIDER=tcp WARPWEFT_DIRECT=0
    WARPWEFT_TIMEOUT=60s "WARPWEFT_INTERFACE=$1" "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}")
  inside "$far" env "${settings[@]}" WARPWEFT_RANK=1 "$tree/bin/links" "$2" "$3" &
  inside "$near" env "${settings[@]}" WARPWEFT_RANK=0 "$tree/bin/links" "$2" "$3" || die "the sender failed"
  wait $! || die "the receiver failed"
}

median() { printf '%s\n' "$@" | sort -g | sed -n "$((($# + 1) / 2))p"; }

make_hosts
iperf=() one=() two=()
for ((round = 1; round <= rounds; round++)); do
  say "Round $round of $rounds"
  iperf+=("$(iperf_goodput)")
  one+=("$(measure link0 stream 512)")
  two+=("$(measure link0,link1 stream 512)")
done
say "Small messages beside 1 GiB"
trips=$(measure link0 overtake 1024)
say "With 1% loss"
lose_packets
puts=$(measure link0,link1 checked 64)
dropped=$(inside "$far" nft list table ip loss | sed -n 's/.*packets \([0-9]*\).*/\1/p')
((dropped > 0)) || die "no packet was dropped, so that showed nothing"

awk -v iperf="$(median "${iperf[@]}")" -v one="$(median "${one[@]}")" -v two="$(median "${two[@]}")" \
  -v trips="$trips" -v puts="$puts" -v dropped="$dropped" '
  function verdict(met) { return met ? "" : "  MISSED" }
  BEGIN {
    split(trips, ms, " ")
    mib_per_ms = iperf * 1000 / 8 / 1048576
    printf "iperf3, one link         %6.0f Mbit/s\n", iperf
    printf "1 MiB puts, one link     %6.0f Mbit/s  %.3f of iperf3 (aim: 0.96)%s\n", one, one / iperf, verdict(one >= 0.96 * iperf)
    printf "1 MiB puts, two rails    %6.0f Mbit/s  %.3f of iperf3 (aim: 1.8)%s\n", two, two / iperf, verdict(two >= 1.8 * iperf)
    print "A round trip on another channel, with 1 GiB queued, and what the link carries meanwhile (aim: 2 MiB)"
    split("median,99th percentile,longest", name, ",")
    for (i = 1; i <= 3; i++) printf "  %-22s %6.2f ms      %.2f MiB%s\n", name[i], ms[i], ms[i] * mib_per_ms, verdict(ms[i] * mib_per_ms <= 2)
    printf "With 1%% loss: %d packets dropped, and all 64 MiB of %d puts right when their signals arrived\n", dropped, puts
  }'

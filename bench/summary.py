"""Turns measured times into ratios, and holds them against the project's targets."""

from collections import namedtuple
from statistics import geometric_mean

# A collective on a stream, called by a block of the user's kernel, and on a stream with its buffers in windows.
OURS = {"warpweft": "", "in-kernel": " in a kernel", "in-window": " in windows"}

# `speed` is the peer's time over warpweft's. A latency's target is stated the other way up.
Target = namedtuple("Target", "label route work bytes peer speed is_latency progress", defaults=(False, "automatic"))
Verdict = namedtuple("Verdict", "label peer ours theirs speed target is_latency")

TARGETS = [
    Target("TCP, 8 B put_signal", "network", "put_signal", 8, "libfabric", 1 / 1.2, True),
    Target("TCP, 8 B put_signal, proxy thread only", "network", "put_signal", 8, "libfabric", 1 / 4, True, "thread"),
    Target("TCP, stream of 8 B put_value", "network", "put_value", 8, "libfabric", 150),
    Target("TCP, stream of 1 MiB put_async", "network", "put_async", 1 << 20, "libfabric", 0.96),
    Target("Same host, signal_add", "direct", "signal_add", 8, "OpenSHMEM", 1 / 1.2, True),
    Target("Same host, stream of 8 B put_value", "direct", "put_value", 8, "OpenSHMEM", 3),
    Target("Same host, stream of 1 MiB put_async", "direct", "put_async", 1 << 20, "OpenSHMEM", 1),
    Target("TCP, 32 MiB all_reduce", "network", "all_reduce", 32 << 20, "Gloo", 1.5),
    Target("Same host, MoE of 128 tokens", "direct", "moe", 128 * 7168, "MPI", 3),
    Target("Same host, MoE of 4,096 tokens", "direct", "moe", 4096 * 7168, "MPI", 3),
    Target("TCP, MoE of 128 tokens", "network", "moe", 128 * 7168, "MPI", 1.2),
    Target("TCP, MoE of 4,096 tokens", "network", "moe", 4096 * 7168, "MPI", 1.2),
]
SIXTEEN = [
    (route, work, size)
    for route in ("direct", "network")
    for work in ("all_reduce", "all_to_all")
    for size in (8, 64 << 10, 1 << 20, 32 << 20)
]


def size_text(size):
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def number(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def time_of(results, route, work, size, by, progress="automatic"):
    return results.get((route, 2, progress, work, size, by), {}).get("us")


def sixteen_speeds(results, by):
    """Against MPI; empty unless all were measured."""
    pairs = [(time_of(results, *case, "MPI"), time_of(results, *case, by)) for case in SIXTEEN]
    return [theirs / ours for theirs, ours in pairs] if all(all(pair) for pair in pairs) else []


def verdicts(results):
    for goal in TARGETS:
        ours, theirs = (
            time_of(results, goal.route, goal.work, goal.bytes, by, goal.progress) for by in ("warpweft", goal.peer)
        )
        if ours and theirs:
            yield Verdict(goal.label, goal.peer, ours, theirs, theirs / ours, goal.speed, goal.is_latency)
    cold, warm = (time_of(results, "network", "wake", 8, by, "thread") for by in ("30ms later", "warm"))
    if cold and warm:
        yield Verdict("TCP, a round trip after 30 ms", "a warm one", cold, warm, warm / cold, 1 / 2, True)
    for by, form in (("warpweft", "on a stream"), ("in-kernel", "in a kernel")):
        if speeds := sixteen_speeds(results, by):
            yield Verdict(
                f"16 collectives {form}, geometric mean", "MPI", None, None, geometric_mean(speeds), 1.4, False
            )
            yield Verdict(f"16 collectives {form}, the worst", "MPI", None, None, min(speeds), 0.85, False)


def table(title, heading, rows):
    if not rows:
        return ""
    widths = [max(len(row[i]) for row in [heading, *rows]) for i in range(len(heading))]
    lines = [heading, ["-" * width for width in widths], *rows]
    body = "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)
    return f"## {title}\n\n{body}\n"


def target_row(verdict):
    if verdict.is_latency:
        ratio, target = f"{1 / verdict.speed:.2f} x the latency", f"at most {1 / verdict.target:.3g}"
    else:
        ratio, target = f"{verdict.speed:.2f} x the speed", f"at least {verdict.target:.3g}"
    met = "yes" if verdict.speed >= verdict.target else "NO"
    return [verdict.label, number(verdict.ours), verdict.peer, number(verdict.theirs), ratio, target, met]


def timing_rows(results):
    for key, row in results.items():
        if key.by not in OURS or key.work == "idle":
            continue
        route = key.route + (", proxy thread only" if key.progress == "thread" else "")
        work = key.work + OURS[key.by]
        peers = [
            f"{other.by} {number(theirs['us'])} ({theirs['us'] / row['us']:.2f} x)"
            for other, theirs in results.items()
            if other[:-1] == key[:-1] and other.by not in OURS
        ]
        yield [
            route,
            str(key.ranks),
            work,
            size_text(key.bytes),
            number(row["us"]),
            number(row.get("p99_us")),
            ", ".join(peers),
        ]


def as_markdown(results):
    idle = [
        [key.route, f"{row['cpu_percent']:.2f}", f"{row['resident_mib']:.1f}"]
        for key, row in results.items()
        if key.work == "idle"
    ]
    return (
        table(
            "Every row",
            ["Route", "Ranks", "Work", "Size", "us", "p99 us", "Peers' us (warpweft's speed over theirs)"],
            list(timing_rows(results)),
        )
        + table(
            "A rank at rest", ["Route", "% of a core (target: under 2)", "MiB resident, the provider's included"], idle
        )
        + table(
            "Targets",
            ["Work", "us", "Peer", "Its us", "Ratio", "Target", "Met"],
            [target_row(each) for each in verdicts(results)],
        )
    )

"""Prints the rows of compare_gpu.py as tables, holds them against the project's goals, and plots them."""

import argparse
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import summary

Row = dict[str, Any]
Cells = dict[str, Row]  # by library

STREAMS = ("warp_put", "block_put")
PUTS = ("put_signal", *STREAMS)
TOKEN_BYTES = 7168
COLOURS = {
    "warpweft": "#0072b2",
    "warpweft-window": "#56b4e9",
    "nccl": "#d55e00",
    "nccl-window": "#e69f00",
    "nvshmem": "#009e73",
    "bare": "#999999",
}


class Setup(NamedTuple):
    """What the rows of one table share."""

    section: str
    card: str
    gpus: int
    ranks: int
    launch: str
    type: str

    def where(self) -> str:
        return f"{self.ranks} ranks on {f'{self.gpus} × ' if self.gpus > 1 else ''}{self.card}"


class Case(NamedTuple):
    work: str
    blocks: int
    bytes: int


class Ratio(NamedTuple):
    """One of warpweft's forms, beside the fastest of the libraries that it should match."""

    ours: str
    peer: str
    libraries: tuple[str, ...]


Table = dict[Case, Cells]
BARE = ("bare-one-step", "bare-two-step", "bare-window", "bare-staged")
COLLECTIVE_RATIOS = [
    Ratio("warpweft", "NCCL", ("nccl",)),
    Ratio("warpweft-window", "NCCL", ("nccl", "nccl-window")),
    Ratio("warpweft", "bare", BARE),
    Ratio("warpweft-window", "bare", BARE),
]
PUT_RATIOS = [Ratio("warpweft-window", "NVSHMEM", ("nvshmem",))]


def goal(setup: Setup, case: Case, peer: str) -> float | None:
    """The most that warpweft's time may be, over the peer's."""
    if peer == "NVSHMEM":
        return 1 / 0.95 if case.work in STREAMS else 1.1
    if case.work == "moe":
        return 0.5 if peer == "NCCL" and case.bytes == 128 * TOKEN_BYTES else None
    if case.work == "all_reduce" and setup.launch == "graph" and case.bytes <= 64 << 10:
        return 0.5 if peer == "NCCL" else 1.25
    return 1 if peer == "NCCL" and 1 << 20 <= case.bytes <= 128 << 20 else None


def best_time(cells: Cells, libraries: tuple[str, ...]) -> float | None:
    """A wrong result has no time."""
    return min((cells[name]["us"] for name in libraries if name in cells and cells[name]["right"]), default=None)


def judge(setup: Setup, case: Case, cells: Cells, ratio: Ratio) -> tuple[str, str]:
    """The ratio as text, and the verdict if it has a goal."""
    ours, theirs = best_time(cells, (ratio.ours,)), best_time(cells, ratio.libraries)
    most = goal(setup, case, ratio.peer)
    if ours is None or theirs is None:
        return "", "unmeasured" if most else ""
    return f"{ours / theirs:.2f}", "" if most is None else "met" if ours / theirs <= most else "MISSED"


def figure_of(case: Case, microseconds: float) -> float:
    return case.bytes / microseconds / 1000 if case.work in STREAMS else microseconds


def cell_text(case: Case, row: Row | None) -> str:
    if row is None or not row["right"]:
        return "WRONG" if row else ""
    return summary.number(figure_of(case, row["us"])) + (" GB/s" if case.work in STREAMS else "")


def print_table(setup: Setup, table: Table) -> None:
    libraries = list(dict.fromkeys(name for cells in table.values() for name in cells))
    is_put = next(iter(table)).work in PUTS
    ratios = [ratio for ratio in (PUT_RATIOS if is_put else COLLECTIVE_RATIOS) if ratio.ours in libraries]
    if next(iter(table)).work == "moe":
        ratios = [ratio for ratio in ratios if ratio.peer == "NCCL"]
    how = "" if is_put else f", {setup.type}, {'in a graph' if setup.launch == 'graph' else 'eager'}"
    print(f"\n## {setup.section.capitalize()}: {setup.where()}{how}\n")
    print("Microseconds for one. A ratio is warpweft's time over the peer's, with its goal in brackets.\n")

    heads = ["Work", "Size", "Blocks", *libraries, *(f"{ratio.ours} / {ratio.peer}" for ratio in ratios)]
    print(f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    verdicts: Counter[str] = Counter()
    for case, cells in table.items():
        size = f"{case.bytes // TOKEN_BYTES:,} tokens" if case.work == "moe" else summary.size_text(case.bytes)
        line = [case.work, size, str(1 if case.work == "put_signal" else case.blocks)]
        line += [cell_text(case, cells.get(name)) for name in libraries]
        for ratio in ratios:
            text, verdict = judge(setup, case, cells, ratio)
            verdicts[verdict] += 1
            line.append(
                f"{text} {verdict} ({goal(setup, case, ratio.peer):.3g})" if text and verdict else text or verdict
            )
        print(f"| {' | '.join(line)} |")
    print(f"\nGoals: {verdicts['met']} met, {verdicts['MISSED']} missed, {verdicts['unmeasured']} unmeasured.")


def curves_of(tables: dict[Setup, Table]) -> dict[tuple[Setup, str], dict[str, list[tuple[int, float]]]]:
    """For each panel, the points of each library. The bare kernels are one curve, of the fastest."""
    panels: dict[tuple[Setup, str], dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for setup, table in tables.items():
        most_blocks = max(case.blocks for case in table)
        for case, cells in table.items():
            for name in COLOURS:
                time = best_time(cells, BARE if name == "bare" else (name,))
                if time is not None and case.blocks == most_blocks:
                    panels[setup, case.work][name].append((case.bytes, figure_of(case, time)))
    return panels


def spaced_out(sizes: list[int]) -> list[int]:
    """Those whose labels do not touch on a logarithmic axis."""
    gap = (sizes[-1] / sizes[0]) ** (1 / 6)
    kept = sizes[:1]
    for size in sizes[1:]:
        if size >= kept[-1] * gap:
            kept.append(size)
    return kept


def draw(tables: dict[Setup, Table], path: Path) -> None:
    try:
        import plots
    except ImportError:
        print("SKIPPED: the plot, which needs matplotlib", file=sys.stderr)
        return
    panels = curves_of(tables)
    if not panels:
        return
    rows = (len(panels) + 1) // 2
    figure, grid = plots.pyplot.subplots(rows, 2, figsize=(9, 0.4 + 3 * rows), squeeze=False)
    figure.suptitle(next(iter(tables)).card, y=1 - 0.1 / (0.4 + 3 * rows))
    for axes, ((setup, work), curves) in zip(grid.flat, panels.items()):
        for name, points in curves.items():
            axes.loglog(*zip(*sorted(points)), marker=".", label=name, color=COLOURS[name])
        sizes = spaced_out(sorted({size for points in curves.values() for size, _ in points}))
        axes.set_xticks(sizes, map(summary.size_text, sizes))
        axes.xaxis.set_minor_locator(plots.ticker.NullLocator())
        axes.yaxis.set_major_locator(plots.ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(plots.ticker.FormatStrFormatter("%g"))
        axes.yaxis.set_minor_formatter(plots.ticker.NullFormatter())
        low, high = axes.get_ylim()
        axes.set_ylim(low / 1.5, high * 1.5)  # so that a flat curve has a tick on either side
        place = f"{setup.ranks} ranks on {'one GPU' if setup.gpus == 1 else f'{setup.gpus} GPUs'}"
        axes.set_title(f"{work}, {place}{', in a graph' if setup.launch == 'graph' else ''}")
        axes.set_ylabel("GB/s (higher is better)" if work in STREAMS else "µs for one (lower is better)")
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    plots.save(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--plot", type=Path, help="an SVG file to draw")
    asked = parser.parse_args()

    tables: dict[Setup, Table] = defaultdict(lambda: defaultdict(dict))
    notes: dict[str, list[str]] = defaultdict(list)
    for row in map(json.loads, asked.rows.read_text().splitlines()):
        if "note" in row:
            notes[row["note"]].append(f"{row['library']} ({row['section']})")
        else:
            setup = Setup(*(row[field] for field in Setup._fields))
            tables[setup][Case(row["work"], row["blocks"], row["bytes"])][row["library"]] = row

    for setup, table in tables.items():
        print_table(setup, table)
    if notes:
        print()
    for note, libraries in notes.items():
        print(f"- {', '.join(dict.fromkeys(libraries))}: {note}")
    sys.stdout.flush()
    if asked.plot:
        draw(tables, asked.plot)


if __name__ == "__main__":
    main()

"""Draws the results as SVG files."""

from collections import defaultdict

import matplotlib

matplotlib.use("svg")
from matplotlib import pyplot, ticker

import summary

matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "warpweft", "font.size": 9})
COLOURS = {
    "warpweft": "#0072b2",
    "in-kernel": "#56b4e9",
    "in-window": "#999999",
    "libfabric": "#d55e00",
    "copy": "#999999",
    "OpenSHMEM": "#009e73",
    "MPI": "#e69f00",
    "Gloo": "#cc79a7",
}


def save(figure, path):
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None})


def draw_ratios(verdicts, path):
    """A bar for each target, from the peer's speed to warpweft's."""
    figure, axes = pyplot.subplots(figsize=(8, 1.1 + 0.32 * len(verdicts)))
    for row, each in enumerate(verdicts):
        axes.barh(
            row, each.speed - 1, left=1, height=0.6, color=COLOURS["warpweft" if each.speed >= 1 else "libfabric"]
        )
        axes.annotate(f"{each.speed:.3g} ×", (max(each.speed, 1), row), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(verdicts)), [f"{each.label} / {each.peer}" for each in verdicts])
    axes.invert_yaxis()
    axes.set_xscale("log")
    speeds = [1, *(each.speed for each in verdicts)]
    axes.set_xlim(min(speeds) / 1.5, max(speeds) * 3)
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("warpweft's speed over its peer's (two ranks, CPU back end)")
    axes.spines[["top", "right"]].set_visible(False)
    save(figure, path)


def draw_curves(panels, path):
    """A panel of time against size for each route and kind of work."""
    rows = (len(panels) + 1) // 2
    figure, grid = pyplot.subplots(rows, 2, figsize=(9, 3 * rows), squeeze=False)
    for axes, ((route, work), curves) in zip(grid.flat, panels.items()):
        for by, points in curves.items():
            axes.loglog(*zip(*sorted(points)), marker=".", label=by, color=COLOURS[by])
        sizes = sorted(size for size, _ in curves["warpweft"])
        sizes = sizes[:: 1 + len(sizes) // 7]
        axes.set_xticks(sizes, map(summary.size_text, sizes))
        axes.minorticks_off()
        axes.set(title=f"{work}, {route} route", ylabel="µs for one (lower is better)")
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    save(figure, path)


def draw(results, folder):
    if verdicts := list(summary.verdicts(results)):
        draw_ratios(verdicts, folder / "ratios.svg")

    panels = defaultdict(lambda: defaultdict(list))
    for key, row in results.items():
        if key.ranks == 2 and key.progress == "automatic" and "us" in row:
            panels[key.route, key.work][key.by].append((key.bytes, row["us"]))
    for name, collective in (("transfers", False), ("collectives", True)):
        chosen = {
            (route, work): curves
            for (route, work), curves in panels.items()
            if len(curves["warpweft"]) > 2 and work.startswith("all_") == collective
        }
        if chosen:
            draw_curves(chosen, folder / f"{name}.svg")

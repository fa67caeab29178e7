"""Draws each row's ratio to its fastest peer."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

AHEAD, BEHIND = "#2a7ab0", "#c8553d"
TICKS = [0.5, 1, 2, 5, 10, 20, 50, 100]


def draw(ratios: dict[str, dict[str, float]], titles: dict[str, str], path: Path) -> None:
    """One panel for each group that has a title, in two columns."""
    groups = [group for group in titles if group in ratios]
    # Text stays text, and the ids are fixed, so that the file is small and changes only with the figures.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "statepack", "font.size": 9}):
        figure = Figure(
            figsize=(10, 0.12 * sum(len(ratios[group]) + 4 for group in groups) + 0.5), layout="constrained"
        )
        for column, half in zip(figure.subfigures(1, 2), (groups[0::2], groups[1::2]), strict=True):
            if not half:
                continue
            panels = column.subplots(
                len(half), 1, height_ratios=[len(ratios[group]) for group in half], squeeze=False
            )
            for (axes,), group in zip(panels, half, strict=True):
                names = [name.removeprefix(f"{group}/").removesuffix(f"/{group}") for name in ratios[group]]
                values = list(ratios[group].values())
                colours = [AHEAD if value >= 1 else BEHIND for value in values]
                bars = axes.barh(names, [value - 1 for value in values], left=1, color=colours)
                axes.bar_label(
                    bars, [f"{value:.2f}" if value < 3 else f"{value:.1f}" for value in values], padding=3
                )
                axes.set(xscale="log", xlim=(0.3, 150), ylim=(len(names) - 0.4, -0.6))
                axes.set_xticks(TICKS, [f"{tick}x" for tick in TICKS])
                axes.xaxis.set_minor_locator(NullLocator())
                axes.axvline(1, color="black", linewidth=0.8)
                axes.set_title(titles[group], loc="left", fontweight="bold")
                axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)

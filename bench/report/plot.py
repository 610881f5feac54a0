"""Every line that has a must, as a bar from that must to what was measured."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from report.cells import Target

MET, MISSED, AIM = "#3b7dbf", "#d9541e", "#222222"
LEAST, MOST = 0.2, 30


def draw(targets: Sequence[Target], path: Path) -> None:
    figure = Figure(figsize=(11, 1.3 + 0.22 * len(targets)), layout="constrained")
    axes = figure.subplots()
    places = range(len(targets))
    colours = [MISSED if target.missed else MET for target in targets]
    ends = [min(max(target.margin, LEAST), MOST) for target in targets]
    axes.barh(places, [end - 1 for end in ends], 0.6, left=1, color=colours)
    aim_style = {"marker": "D", "color": AIM, "markersize": 4, "linestyle": ""}
    axes.plot([target.aim or float("nan") for target in targets], places, **aim_style)
    axes.axvline(1, color=AIM, linewidth=1)

    ticks = [0.25, 0.5, 1, 2, 5, 10, MOST]
    axes.set(xscale="log", xlim=(LEAST, MOST), ylim=(len(targets) - 0.4, -0.6))
    axes.set_xticks(ticks, [{1: "must", MOST: f"{MOST}+"}.get(tick, tick) for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("Multiples of the ratio that the line must reach; further right is better")
    axes.set_yticks(places, [f"{target.operation}  /  {target.peer}" for target in targets])
    captions = axes.secondary_yaxis("right")
    captions.set_yticks(places, [target.caption for target in targets])
    for side in (axes, captions):
        side.tick_params(labelsize=8, length=0)
        for label, target in zip(side.get_yticklabels(), targets, strict=True):
            if target.missed:
                label.set(color=MISSED, fontweight="bold")
    axes.grid(color="#e6e6e6")
    axes.set_axisbelow(True)
    keys = [Patch(color=MET), Patch(color=MISSED), Line2D([], [], **aim_style)]
    figure.legend(
        keys, ["met", "missed", "aim"], loc="outside upper center", ncols=3, frameon=False
    )
    figure.savefig(path, dpi=110)

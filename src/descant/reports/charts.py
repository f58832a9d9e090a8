"""Charts for the report, as images that need nothing from outside the page."""

import base64
import io
from collections.abc import Mapping, Sequence

from matplotlib import rc_context
from matplotlib.colors import TABLEAU_COLORS, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Series = Mapping[str, Sequence[tuple[int, float]]]
"""(step, value) points, by the label of their line."""

MAX_POINTS = 2000
MARKED_POINTS = 60
LABELLED_LINES = 8
COLOURS = tuple(map(to_hex, TABLEAU_COLORS))


def chart_url(series: Series, *, logarithmic: bool = False, colours: Mapping[str, str] | None = None) -> str:
    """With `colours` by label, the page draws the legend: a browser has fonts for every script."""
    # Labels come from the user's task, and a dollar sign in one must not start a formula.
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(5.4, 2.9), layout="constrained")
        axes = figure.subplots()
        for label, points in series.items():
            steps, values = zip(*points[:: 1 + len(points) // MAX_POINTS], strict=True)
            marker = "." if len(points) <= MARKED_POINTS else ""
            axes.plot(steps, values, label=label, linewidth=1.3, marker=marker, color=(colours or {}).get(label))
        lowest = min(value for points in series.values() for _, value in points)
        if logarithmic and lowest > 0:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            # Over many decades, labels between the powers of ten would overlap.
            labelled = "25" if axes.get_ylim()[1] < 10**4 * lowest else ""
            axes.yaxis.set_minor_formatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in labelled else "")
        elif lowest >= 0:
            axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        axes.set_xlabel("step")
        axes.grid(alpha=0.25)
        if not colours and 1 < len(series) <= LABELLED_LINES:
            axes.legend(frameon=False, fontsize="small")
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()

"""An SVG canvas with axes. Text widths are estimated, so that no font file is needed."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ray_micro.arrays import Floats

HALF_WIDTH = 420  # pixels
FULL_WIDTH = 860
FONT_SIZE = 12
DASH_PATTERN = "4 3"
MAX_TICK_INTERVALS = 7
TEXT_COLOR = "#1c2430"
GRID_COLOR = "#e7eaee"
GRAY = "#5d6877"
LIGHT_GRAY = "#b4bcc7"
BLUE = "#0072b2"
RED = "#d55e00"
# The colour-blind-safe palette of Okabe and Ito, and two colours of Tol's.
PALETTE = (BLUE, RED, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255")
# Circle, triangle, square, diamond and inverted triangle, of radius r and diameter d.
_MARKER_PATHS = (
    "m-{r} 0a{r} {r} 0 1 0 {d} 0a{r} {r} 0 1 0-{d} 0",
    "m0-{r}l{r} {d}h-{d}z",
    "m-{r}-{r}h{d}v{d}h-{d}z",
    "m0-{diagonal}l{diagonal} {diagonal}l-{diagonal} {diagonal}l-{diagonal}-{diagonal}z",
    "m0 {r}l{r}-{d}h-{d}z",
)
# Control, bidirectional and non-characters: XML forbids some, and the others hide or move text.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: str) -> str:
    r"""Replace the unprintable characters of `text` with their escape sequences.

    >>> print(escape_unprintable("a\tb\x1b"))
    a\tb\x1b
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def estimate_text_width(text: str) -> float:
    """Return a slight overestimate of the width of `text` in pixels, in Arial at `FONT_SIZE`."""
    return FONT_SIZE * sum(map(_estimate_em_width, escape_unprintable(text)))


def _estimate_em_width(character: str) -> float:
    if character.isdigit():
        return 0.58
    if character in "MWmw@%" or character > "\u036f":
        return 1.0
    if character in " .,:;'!|()[]/-fijlrtI":
        return 0.34
    return 0.58 if character.islower() else 0.72


def truncate_label(label: str, width: float) -> str:
    """Fit `label` in `width` pixels. The middle is elided, as long names often differ at one end.

    >>> truncate_label("malignant fibrous histiocytoma", 100)
    'malign…cytoma'
    """
    length = min(len(label), int(width) // 4)
    truncated = label
    while length > 2 and estimate_text_width(truncated) > width:
        length -= 1
        truncated = f"{label[: length - length // 2]}…{label[-(length // 2) :]}"
    return truncated


def truncate_labels(labels: Sequence[str], width: float) -> list[str]:
    """Fit `labels` in `width` pixels. Labels that would collide lose their common prefix first.

    >>> truncate_labels([f"soft tissue sarcoma type {kind} of the limbs" for kind in "AB"], 110)
    ['…A of the limbs', '…B of the limbs']
    """
    truncated = [truncate_label(label, width) for label in labels]
    for text in set(truncated):
        collisions = [index for index, other in enumerate(truncated) if other == text]
        if len(collisions) > 1:
            prefix = labels[collisions[0]]
            while not all(labels[index].startswith(prefix) for index in collisions):
                prefix = prefix[:-1]
            # Cut at a word boundary if one is near the end of the prefix.
            start = prefix.rfind(" ") + 1 if " " in prefix[-12:] else len(prefix)
            for index in collisions:
                truncated[index] = truncate_label(f"…{labels[index][start:]}", width)
    return truncated


def get_series_color(series: int) -> str:
    """Return the colour of the series with index `series`, cycling through `PALETTE`."""
    return PALETTE[series % len(PALETTE)]


class LegendEntry(NamedTuple):
    """A `label`, and its key: the marker of `series` if that is set, and otherwise a line."""

    label: str
    stroke: str = GRAY
    width: float = 4
    dash: str = "none"
    series: int | None = None


class Canvas:
    """SVG elements in pixel coordinates, with the origin at the top left.

    Attributes
    ----------
    legend_entries
        What `draw_legend` lists after its series.
    narrow_version
        The same values at `HALF_WIDTH`, which replaces a wider canvas on a phone.
    """

    def __init__(self, width: float, height: float) -> None:
        self.width = width
        self.height = height
        self.legend_entries: list[LegendEntry] = []
        self.narrow_version: Canvas | None = None
        self._elements: list[str] = []

    def add_element(self, tag: str, content: str = "", /, **attributes: object) -> None:
        """Append an element. Underscores in the names of `attributes` become hyphens."""
        markup = ""
        for name, value in attributes.items():
            text = f"{value:.5g}" if isinstance(value, float) else str(value)
            markup += f' {name.replace("_", "-")}="{escape(text)}"'
        self._elements.append(f"<{tag}{markup}>{escape(escape_unprintable(content))}</{tag}>")

    def draw_text(
        self,
        x: float,
        y: float,
        text: str,
        anchor: str = "start",
        fill: str = TEXT_COLOR,
        **style: object,
    ) -> None:
        """Draw `text`, vertically centred on `y`."""
        self.add_element("text", text, x=x, y=y + 4, text_anchor=anchor, fill=fill, **style)

    def draw_vertical_text(self, x: float, y: float, text: str) -> None:
        """Draw `text` centred on (`x`, `y`), rotated 90 degrees anticlockwise."""
        self.draw_text(x, y, text, "middle", transform=f"rotate(-90 {x:g} {y:g})")

    def draw_rectangle(self, x: float, y: float, width: float, height: float, fill: str) -> None:
        """Draw a filled rectangle whose top left corner is (`x`, `y`)."""
        self.add_element("rect", x=x, y=y, width=width, height=height, fill=fill)

    def draw_polyline(
        self, x: ArrayLike, y: ArrayLike, stroke: str, width: float = 1, dash: str = "none"
    ) -> None:
        """Draw a polyline through the pixel coordinates `x` and `y`."""
        self.add_element(
            "polyline",
            points=" ".join(_format_points(x, y, decimals=1)),
            fill="none",
            stroke=stroke,
            stroke_width=width,
            stroke_dasharray=dash,
            stroke_linejoin="round",
        )

    def draw_markers(
        self, x: ArrayLike, y: ArrayLike, series: int = 0, radius: float = 3.5
    ) -> None:
        """Draw markers at pixel coordinates. The first 40 `series` differ in colour or shape."""
        marker = _MARKER_PATHS[series % len(_MARKER_PATHS)].format(
            r=f"{radius:g}", d=f"{2 * radius:g}", diagonal=f"{1.3 * radius:g}"
        )
        points = _format_points(x, y, decimals=1 if radius > 2 else 0)
        path = "".join(f"M{point}{marker}" for point in points)
        self.add_element("path", d=path, fill=get_series_color(series), fill_opacity=0.8)

    def draw_legend(self, labels: Sequence[str] = (), *, lines: bool = False) -> None:
        """Extend the canvas downwards with one of `labels` per series, then `legend_entries`."""
        entries = [
            LegendEntry(label, get_series_color(series), series=None if lines else series)
            for series, label in enumerate(labels)
        ]
        entries += dict.fromkeys(self.legend_entries)
        available_width = self.width - 16
        labels = [truncate_label(entry.label, available_width - 34) for entry in entries]
        column_width = max(map(estimate_text_width, labels)) + 34
        column_count = min(len(labels), int(available_width // column_width))
        left = (self.width - column_count * column_width) / 2 + 14
        for index, (entry, label) in enumerate(zip(entries, labels, strict=True)):
            row, column = divmod(index, column_count)
            x = left + column * column_width
            y = self.height + 8 + row * 17
            if entry.series is None:
                self.draw_polyline([x - 9, x + 9], [y, y], entry.stroke, entry.width, entry.dash)
            else:
                self.draw_markers([x], [y], entry.series)
            self.draw_text(x + 14, y, label)
        self.height += math.ceil(len(labels) / column_count) * 17 + 4

    def to_svg(self, title: str) -> str:
        """Return the SVG document, with `title` as its accessible name."""
        width = math.ceil(self.width)
        height = math.ceil(self.height)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img" font-size="{FONT_SIZE}" '
            # font-size-adjust scales a wider fallback font down to the width of Arial.
            'font-family="Arial, Helvetica, sans-serif" style="font-size-adjust:ch-width .556">'
            f"<title>{escape(escape_unprintable(title))}</title>"
            f'<rect width="{width}" height="{height}" fill="#fff"/>{"".join(self._elements)}</svg>'
        )


def _format_points(x: ArrayLike, y: ArrayLike, decimals: int) -> Iterable[str]:
    """Round and deduplicate points, so that the pixel count bounds the size of a figure."""
    points = np.column_stack([x, y]).round(decimals).tolist()
    return dict.fromkeys(f"{point_x:g},{point_y:g}" for point_x, point_y in points)


@dataclass(frozen=True)
class Axis:
    """A labelled range from `low` to `high`. `ticks` has (value, label) pairs."""

    label: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    @classmethod
    def from_values(
        cls, label: str, values: ArrayLike, *, percent: bool = False, min_step: float = 0
    ) -> Axis:
        """Return an axis that covers `values`, with a tick step of 1, 2 or 5 times 10**n."""
        low = float(np.min(np.asarray(values)))
        high = float(np.max(np.asarray(values)))
        tolerance = 1e-9
        if high - low < tolerance:
            high = low + 0.1
        magnitude = 10.0 ** math.floor(math.log10((high - low) / MAX_TICK_INTERVALS))
        steps = (multiple * magnitude for multiple in (1, 2, 5, 10, 20))
        step = next(step for step in steps if (high - low) / step <= MAX_TICK_INTERVALS)
        step = max(step, min_step)
        indices = range(math.floor(low / step + tolerance), math.ceil(high / step - tolerance) + 1)
        tick_values = [index * step for index in indices]
        ticks = [(tick, f"{100 * tick:g}%" if percent else f"{tick:g}") for tick in tick_values]
        return cls(label, tick_values[0], tick_values[-1], ticks)

    def to_pixels(self, values: ArrayLike, start: float, end: float) -> Floats:
        """Map `values` linearly, so that `low` is at pixel `start` and `high` at pixel `end`."""
        fractions = (np.asarray(values, dtype=float) - self.low) / (self.high - self.low)
        pixels: Floats = start + fractions * (end - start)
        return pixels


class Plot(Canvas):
    """A canvas with axes. `y_axis` may be a sequence of row labels, of which row 0 is on top.

    A `label` that is passed to a plotting method adds an entry to the legend.
    """

    def __init__(
        self,
        x_axis: Axis,
        y_axis: Axis | Sequence[str],
        width: int = HALF_WIDTH,
        *,
        row_height: int = 26,
        right_margin: float = 20,
    ) -> None:
        if isinstance(y_axis, Axis):
            height = 300
            margin = 30
        else:
            ticks = [(row, truncate_label(label, width * 0.42)) for row, label in enumerate(y_axis)]
            y_axis = Axis("", len(ticks) - 0.5, -0.5, ticks)
            height = 52 + row_height * len(ticks)
            margin = 10 if any(label for _, label in ticks) else 20
        super().__init__(width, height)
        self._x_axis = x_axis
        self._y_axis = y_axis
        self.left = margin + max(estimate_text_width(label) for _, label in y_axis.ticks)
        self.right = width - right_margin
        self.top = 10
        self.bottom = height - 42
        self._draw_axes()

    def _draw_axes(self) -> None:
        for value, label in self._x_axis.ticks:
            x = float(self.scale_x(value))
            self.draw_polyline([x, x], [self.top, self.bottom], GRID_COLOR)
            self.draw_text(x, self.bottom + 12, label, "middle", GRAY)
        for value, label in self._y_axis.ticks:
            y = float(self.scale_y(value))
            self.draw_polyline([self.left, self.right], [y, y], GRID_COLOR)
            color = GRAY if self._y_axis.label else TEXT_COLOR
            self.draw_text(self.left - 7, y, label, "end", color)
        self.draw_polyline(
            [self.left, self.left, self.right], [self.top, self.bottom, self.bottom], LIGHT_GRAY
        )
        self.draw_text((self.left + self.right) / 2, self.bottom + 30, self._x_axis.label, "middle")
        self.draw_vertical_text(9, (self.top + self.bottom) / 2, self._y_axis.label)

    def scale_x(self, values: ArrayLike) -> Floats:
        """Convert data coordinates to horizontal pixel coordinates."""
        return self._x_axis.to_pixels(values, self.left, self.right)

    def scale_y(self, values: ArrayLike) -> Floats:
        """Convert data coordinates to vertical pixel coordinates."""
        return self._y_axis.to_pixels(values, self.bottom, self.top)

    def plot_line(
        self,
        x: ArrayLike,
        y: ArrayLike,
        stroke: str,
        width: float = 1.8,
        dash: str = "none",
        *,
        label: str = "",
    ) -> None:
        """Draw a polyline through the data coordinates `x` and `y`."""
        self.draw_polyline(self.scale_x(x), self.scale_y(y), stroke, width, dash)
        if label:
            self.legend_entries.append(LegendEntry(label, stroke, width, dash))

    def plot_reference_line(self, x: ArrayLike, y: ArrayLike, *, label: str = "") -> None:
        """Draw a dashed grey line through the data coordinates `x` and `y`."""
        self.plot_line(x, y, GRAY, width=1, dash=DASH_PATTERN, label=label)

    def plot_points(
        self, x: ArrayLike, y: ArrayLike, series: int = 0, radius: float = 3.5, *, label: str = ""
    ) -> None:
        """Draw markers at the data coordinates `x` and `y`."""
        self.draw_markers(self.scale_x(x), self.scale_y(y), series, radius)
        if label:
            self.legend_entries.append(LegendEntry(label, series=series))

"""The report's pictures, as data URIs. They hold no text of the user's; the page does."""

import base64
import io
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

SOURCE_COLOUR, TARGET_COLOUR = "#2b6cb0", "#dd6b20"

# Epochs and values, by a line's name.
Lines = Mapping[str, tuple[Sequence[int], Sequence[float | None]]]


def class_colours(count: int) -> list[str]:
    if count <= 10:
        colours = matplotlib.colormaps["tab10"](np.arange(count))
    else:  # Steps of the golden ratio keep neighbouring classes apart.
        colours = matplotlib.colormaps["turbo"](0.04 + 0.92 * (np.arange(count) * 0.618034 % 1))
    return [matplotlib.colors.to_hex(colour) for colour in colours]


def curves(lines: Lines, shares: bool = False) -> str:
    figure, axes = _canvas(4.2, 2.8)
    for name, (epochs, values) in lines.items():
        style = "--" if name.endswith("source_only") else "-"
        axes.plot(epochs, np.array(values, float), style, marker="o", markersize=2.5, label=name)
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _address(_with_legend(figure, axes, 1 if shares else None))


def by_day(days: Sequence[str], lines: Mapping[str, Sequence[float | None]]) -> str:
    """Shares of each day's images."""
    figure, axes = _canvas(9, 2.8)
    for name, values in lines.items():
        axes.plot(np.array(days, "datetime64[D]"), 100 * np.array(values, float), ".-", label=name)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set_ylim(-2, 102)
    return _address(_with_legend(figure, axes, columns=len(lines)))


def learning_curves(counts: Sequence[int], lines: Mapping[str, Sequence[float]]) -> Figure:
    """Accuracy in per cent against the number of labels."""
    figure, axes = _canvas(5.5, 3.6)
    for name, values in lines.items():
        axes.plot(counts, values, marker="o", markersize=4, label=name)
    axes.set(xticks=counts, xlabel="labelled target images", ylabel="accuracy, mean over classes")
    return _with_legend(figure, axes)


def sweep(
    setting: str, values: Sequence[str], lines: Mapping[str, Sequence[Sequence[float]]]
) -> Figure:
    """Accuracy in per cent against a setting. A line has each seed's accuracy for each value."""
    figure, axes = _canvas(5.5, 3.6)
    for name, points in lines.items():
        means, spreads = np.transpose(
            [(np.mean(each), np.std(each, ddof=int(len(each) > 1))) for each in points if each]
        ).reshape(2, -1)
        places = [place for place, each in enumerate(points) if each]
        axes.errorbar(places, means, spreads, marker="o", markersize=4, capsize=3, label=name)
    axes.set_xticks(range(len(values)), values, parse_math=False)
    axes.set(xlabel=setting, ylabel="accuracy, mean over tasks")
    return _with_legend(figure, axes)


def coverage(lines: Mapping[str, Sequence[Sequence[float]]], wanted: float) -> str:
    """Accuracy against the share of the images that is answered."""
    figure, axes = _canvas(5, 3)
    for (name, line), colour in zip(lines.items(), (SOURCE_COLOUR, TARGET_COLOUR), strict=False):
        axes.plot(*line, color=colour, label=name)
    axes.axhline(wanted, color="#718096", linestyle="--", linewidth=1, label="asked for")
    axes.set(xlim=(0, 1), xlabel="images answered, the most confident first", ylabel="accuracy")
    axes.set_ylim(min(axes.get_ylim()[0], wanted - 0.1), 1.005)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 5, 10]))
    return _address(_with_legend(figure, axes, 1, columns=3))


def scatter(points: Sequence[Sequence[float]], colours: Sequence[str]) -> str:
    figure, axes = _canvas(3.4, 3.4)
    order = np.random.default_rng(0).permutation(len(points))  # Or one domain hides the other.
    across, up = np.array(points)[order].T
    axes.scatter(across, up, c=np.array(colours)[order], s=10, alpha=0.75, lw=0)
    axes.set_axis_off()
    return _address(figure)


def heat_map(confusion: np.ndarray) -> str:
    figure, axes = _canvas(5.5, 5)
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", norm=matplotlib.colors.PowerNorm(0.5, 0, 1))
    axes.set(xlabel="predicted class, by number", ylabel="true class, by number")
    figure.colorbar(image, format=PercentFormatter(1), shrink=0.8)
    return _address(figure)


def _canvas(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), dpi=150, layout="constrained")
    return figure, figure.add_subplot()


def _with_legend(figure: Figure, axes: Axes, whole: float | None = 100, columns: int = 2) -> Figure:
    """The values are shown in per cent of `whole`, if there is one."""
    if whole:
        axes.yaxis.set_major_formatter(PercentFormatter(whole))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    return figure


def _address(figure: Figure) -> str:
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()

"""A sweep's learning curves, and its metric along each axis and over each pair."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxctl.results import statistics
from jaxctl.results.colours import BLUE, COLOURS, GREY
from jaxctl.results.plots.style import gallery, heat_map, label_cells, tick_text
from jaxctl.results.result import Result

_MOST_MAPS, _MOST_DOTS = 6, 200


def figures(result: Result) -> Iterator[tuple[str, Figure]]:
    if "failure_rate" in result.arrays:
        yield "failures.png", _failures(result)
    else:
        yield "curves.png", _curves(result)
    yield "profiles.png", _profiles(result)
    if len(_varied(result)) > 1:
        yield "heat_maps.png", _heat_maps(result)


def _varied(result: Result) -> list[str]:
    return [name for name, labels in result.labels.items() if len(labels) > 1]


def _metric(result: Result, starts: str) -> str:
    kind = result.summary["findings"]["metric"]
    return f"{'cost per episode' if kind == 'cost' else 'episode length (steps)'}, {starts} starts"


def _through_best(result: Result, *free: str) -> tuple[Any, ...]:
    """The index that leaves the `free` axes whole, and holds the others at the best setting."""
    rank = result.arrays["rank"]
    best = zip(result.labels, np.unravel_index(rank.argmin(), rank.shape), strict=True)
    return tuple(slice(None) if name in free else place for name, place in best)


def _averaged(result: Result) -> str:
    has_interval = np.isfinite(result.arrays["interquartile_mean"][..., 1]).any()
    return "interquartile mean" + ", with its 95% interval" * bool(has_interval)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _training_steps(result: Result) -> np.ndarray:
    """The median restart's plant steps at each point of its curve."""
    if "curve_live_steps" in result.arrays:
        return np.median(result.arrays["curve_live_steps"], -2)
    # Version 0.1.0 saved only the total.
    marks = result.arrays["curve_iteration"]
    return np.median(result.arrays["live_steps"], -1)[..., None] * marks / marks[..., -1:]


def _failures(result: Result) -> Figure:
    names, rates = _varied(result), 100 * result.arrays["failure_rate"].mean(-1)
    pairs = list(itertools.combinations(names, 2))[:_MOST_MAPS]
    title = "Episodes that fail (%)" + ", with other axes at the best setting" * (len(names) > 2)
    figure, axes = gallery(title, max(len(pairs), 1))
    for panel, (up, across) in zip(axes, pairs, strict=False):
        _map(panel, result, rates, up, across, "fail (%)")
    if not pairs:
        labels = result.labels[names[0]] if names else ["all"]
        axes[0].plot(rates.ravel(), "o-", color=BLUE, clip_on=False)
        label_cells(axes[0].xaxis, labels)
        axes[0].set(
            xlabel="".join(names) or "settings",
            ylabel="fail (%)",
            ylim=(0, max(1, 1.1 * rates.max())),
        )
    return figure


def _curves(result: Result) -> Figure:
    findings, rank, varied = result.summary["findings"], result.arrays["rank"], _varied(result)
    some = rank.size > len(COLOURS)
    figure, (panel,) = gallery("Learning curves: " + _averaged(result), 1)
    steps = _training_steps(result)
    panel.ticklabel_format(axis="x", scilimits=(0, 4))
    ranks = np.unique(np.linspace(0, rank.size - 1, len(COLOURS)).round())
    worst = -np.inf if findings["higher_is_better"] else np.inf
    for place, colour in zip(np.argwhere(np.isin(rank, ranks)), COLOURS, strict=False):
        at = tuple(place)
        curves = np.nan_to_num(result.arrays[f"curve_{findings['metric']}"][at].T, nan=worst)
        value, low, high = map(_finite, statistics.interquartile_mean(curves).values())
        labels = zip(result.labels.items(), at, strict=True)
        label = ", ".join(tick_text(values[i]) for (name, values), i in labels if name in varied)
        across = steps[at]
        panel.plot(across, value, color=colour, label=label)
        panel.fill_between(across, low, high, color=colour, alpha=0.2, lw=0)
    if 0 < 20 * steps[..., -1].min() < steps.max():
        panel.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(steps[steps > 0].min())))
        panel.set_xlim(left=0)
    if 0 < 50 * panel.dataLim.y0 < panel.dataLim.y1:
        panel.set_yscale("log")
    panel.set(
        xlabel="plant steps that a restart has trained on",
        ylabel=_metric(result, "validation"),
    )
    panel.set_title(f"{len(ranks)} of {rank.size:,} settings, from best to worst" if some else "")
    if varied:
        figure.set_figwidth(8.4)
        figure.subplots_adjust(left=0.1, right=0.72)
        panel.legend(
            title=",\n".join(varied), title_fontsize=8.5, loc="upper left", bbox_to_anchor=(1, 1)
        )
    return figure


def _profiles(result: Result) -> Figure:
    names = _varied(result)
    title = "Each axis, with any others at the best setting" if names else "The restarts"
    figure, axes = gallery(title, max(len(names), 1))
    for panel, name in zip(axes, names or [""], strict=True):
        _profile(panel, result, name)
    axes[0].legend()
    return figure


def _profile(panel: Axes, result: Result, name: str) -> None:
    labels, at = result.labels.get(name, np.array(["all"])), _through_best(result, name)
    values = result.arrays[f"test_{result.summary['findings']['metric']}"][at].reshape(
        len(labels), -1
    )
    value, low, high = _finite(result.arrays["interquartile_mean"][at]).reshape(-1, 3).T
    places, dots = np.arange(len(labels)), values[:, :_MOST_DOTS]
    offsets = np.linspace(-0.2, 0.2, dots.shape[1] + 2)[1:-1]
    panel.plot(
        (places[:, None] + offsets).ravel(), dots.ravel(), ".", color=GREY, ms=2, label="restarts"
    )
    panel.vlines(places, low, high, color=BLUE)
    panel.plot(places, value, "o", color=BLUE, ms=4, label=_averaged(result))
    label_cells(panel.xaxis, labels)
    panel.set(
        xlabel=name or "settings", ylabel=_metric(result, "test"), xlim=(-0.5, len(labels) - 0.5)
    )


def _heat_maps(result: Result) -> Figure:
    pairs = list(itertools.combinations(_varied(result), 2))[:_MOST_MAPS]
    figure, axes = gallery(
        "Interquartile mean, with any other axes at the best setting", len(pairs)
    )
    for panel, (up, across) in zip(axes, pairs, strict=True):
        _map(
            panel,
            result,
            result.arrays["interquartile_mean"][..., 0],
            up,
            across,
            _metric(result, "test"),
        )
    return figure


def _map(panel: Any, result: Result, values: np.ndarray, up: str, across: str, label: str) -> None:
    values = _finite(values[_through_best(result, up, across)])
    texts = np.vectorize("{:.4g}".format)(values) if max(values.shape) <= 8 else None
    image = heat_map(panel, values, result.labels[across], result.labels[up], texts=texts)
    panel.set(xlabel=across, ylabel=up)
    panel.figure.colorbar(image, ax=panel, label=label, fraction=0.14, pad=0.02)

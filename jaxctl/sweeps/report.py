"""A sweep's findings as text."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxctl.core.trees import FEW_VARIABLES
from jaxctl.results import statistics
from jaxctl.results.result import Result
from jaxctl.results.table import cell, interval, table

_LISTED = 40


def report(result: Result) -> str:
    return _robustness(result) if "worst" in result.summary["findings"] else _training(result)


def _labels(values: Iterable[Any]) -> list[str]:
    return [f"{value:.4g}" if isinstance(value, float) else str(value) for value in values]


def _training(result: Result) -> str:
    found, names, arrays = result.summary["findings"], list(result.summary["axes"]), result.arrays
    other, rows = "steps" if found["metric"] == "cost" else "cost", []
    for place, setting in enumerate(found["settings"]):
        at = tuple(np.argwhere(arrays["rank"] == place)[0])
        rows.append(
            [
                *_labels(setting["at"].values()),
                interval(setting["median"], ".4g"),
                interval(setting["interquartile_mean"], ".4g"),
                cell(setting["best_restart"], ".4g"),
                cell(arrays[f"test_{other}"][at][arrays["best_restart"][at]], ".4g"),
                interval(setting["best_improves"], ".0%") if place else "",
                str(setting["diverged"]),
            ]
        )
    header = [
        *names,
        "median",
        "interquartile mean",
        "chosen",
        f"its {other}",
        "first row wins",
        "NaN",
    ]
    count, restarts = arrays["rank"].size, result.summary["config"]["restarts"]
    shown = f"The best {len(rows)} of {count:,} settings" if count > len(rows) else "Settings"
    advice = ". `jaxctl check` may find the cause." if found["diverged"] else ""
    lines = [
        f"Mean {found['metric']} on the test starts, over {restarts:,} restarts (95% interval).",
        f"{shown} are ranked, and each one's restart is chosen, on validation starts.",
        table(header, rows, labels=len(names)),
        f"Diverged in all: {found['diverged']:,} of {count * restarts:,} restarts{advice}",
        found.get("warning"),
    ]
    return "\n".join(filter(None, lines))


def _over_episodes(result: Result, at: tuple) -> dict[str, Any]:
    """One setting's mean cost, with an interval from all of its episodes."""
    arrays, study = result.arrays, result.summary["config"]["study"]
    means = np.float64(arrays["test_cost"][at])
    if "train_starts" in arrays:
        # Given starts are no sample, so only the restarts' noise is chance.
        return statistics.mean(means)
    count = np.size(means) * study["test_starts"]
    with np.errstate(invalid="ignore"):
        variance = arrays["cost_variance"][at].mean(dtype=float) + means.var()
    return statistics.around(means.mean(), np.sqrt(variance / max(count - 1, 1)), count - 1)


def _robustness(result: Result) -> str:
    axes, arrays, worst = result.summary["axes"], result.arrays, result.summary["findings"]["worst"]
    rank, rows = arrays["rank"], []
    for at in map(tuple, np.argwhere(rank >= rank.size - _LISTED)):
        rows.append(
            [
                *_labels(values[i] for values, i in zip(axes.values(), at, strict=True)),
                interval(_over_episodes(result, at), ".4g"),
                cell(arrays["test_steps"][at].mean(), ".4g"),
                cell(arrays["failure_rate"][at].mean(), ".2%"),
            ]
        )
    variables = list(worst[0]["start"])[:FEW_VARIABLES]
    episodes = [
        [
            *_labels([*each["at"].values(), *(each["start"][name] for name in variables)]),
            cell(each["cost"], ".4g"),
            f"{each['steps']:,}",
            "yes" if each["failed"] else "no",
        ]
        for each in worst
    ]
    shown = (
        f"the worst {len(rows)} of {rank.size:,} settings"
        if rank.size > len(rows)
        else "each setting"
    )
    return (
        f"The controller at {shown}. To fail is to fall, to miss the goal or to give NaN.\n"
        f"{table([*axes, 'mean cost (95% interval)', 'steps', 'fails'], rows, len(axes))}\n"
        "The worst starts:\n"
        f"{table([*axes, *variables, 'cost', 'steps', 'failed'], episodes, len(axes))}"
    )

"""A sweep's statistics, and the ranking of its settings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxctl.engine.checkpoints import Arrays
from jaxctl.results import statistics
from jaxctl.results.verdict import why_nothing_was_learned
from jaxctl.sweeps.robustness import worst_episodes
from jaxctl.sweeps.study import Study

_LISTED_SETTINGS = 20


def assess(study: Study, labels: Mapping[str, list], arrays: Arrays) -> dict[str, Any]:
    """The findings. Every setting's statistics are added to `arrays`."""
    validation, settings = (
        (arrays["validation_cost"], arrays["validation_steps"]),
        arrays["diverged"].shape[:-1],
    )
    losses = study.loss(*validation, "steps"), study.loss(*validation)
    order = np.lexsort([statistics.interquartile_mean(each)["value"].ravel() for each in losses])
    tested = study.loss(arrays["test_cost"], arrays["test_steps"])
    higher = study.metric == "steps" and not study.plant.done_is_goal
    values, best = -tested if higher else tested, np.unravel_index(order[0], settings)
    estimates = {
        "median": statistics.median(values),
        "interquartile_mean": statistics.interquartile_mean(values),
        "best_improves": statistics.probability_of_improvement(tested[best], tested),
    }
    arrays |= {name: np.stack(list(found.values()), -1) for name, found in estimates.items()}
    arrays |= {"rank": np.argsort(order).reshape(settings), "best_restart": study.best(*validation)}

    curves = arrays["curve_cost"][best], arrays["curve_steps"][best]

    def of_setting(at: tuple) -> dict[str, Any]:
        return {
            "at": {name: values[i] for (name, values), i in zip(labels.items(), at, strict=True)},
            **{
                name: dict(zip(found, arrays[name][at], strict=True))
                for name, found in estimates.items()
            },
            "best_restart": arrays[f"test_{study.metric}"][at][arrays["best_restart"][at]],
            "diverged": arrays["diverged"][at].sum(),
        }

    findings = {
        "metric": study.metric,
        "higher_is_better": higher,
        "diverged": arrays["diverged"].sum(),
        "warning": study.learner and why_nothing_was_learned(study.plant, study.horizon, *curves),
        "settings": [
            of_setting(np.unravel_index(flat, settings)) for flat in order[:_LISTED_SETTINGS]
        ],
    }
    if study.learner is None:
        findings["worst"] = worst_episodes(study.plant, labels, arrays)
    return findings

"""The cart-pole page's own learner over learning rates and discounts, and the page's claims."""

import itertools
from typing import Any

import numpy as np

from jaxctl.engine.agents import Trials
from jaxctl.engine.checkpoints import Arrays, Checkpoints
from jaxctl.engine.training import Plan, Trained, train
from jaxctl.learners.online.tabular_q import TabularQ
from jaxctl.papers.cart_pole.balancing import BalancingConfig
from jaxctl.plants.cart_pole import BOXES
from jaxctl.results import statistics
from jaxctl.results.table import interval

RATES = (0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
DISCOUNTS = (0.3, 0.5, 0.7, 0.85, 0.95, 0.99)
# The page's two runs: (learning rate, discount), and the trials that it reports.
FIXED_RUN, FIXED_TRIALS = (0.2, 0.85), 186
RANDOM_RUN, RANDOM_TRIALS = (0.5, 0.85), 146
_TRIALS = 2000
_STEPS_PER_SUCCESS = 10


def study(
    config: BalancingConfig, restarts: int, checkpoints: Checkpoints
) -> tuple[Trained, Arrays, dict[str, Any]]:
    """Each cell gets `restarts` agents with random starts, and one with the fixed start."""
    shape = (len(RATES), len(DISCOUNTS), restarts + 1)
    cells = np.array(list(itertools.product(RATES, DISCOUNTS, range(restarts + 1))))
    settings = {
        "learner.learning_rate": cells[:, 0],
        "learner.discount": cells[:, 1],
        "plant.start_spread": np.where(cells[:, 2] < restarts, config.plant.start_spread, 0),
    }
    plan = Plan(
        Trials(config.success_steps, _TRIALS),
        max_steps=_STEPS_PER_SUCCESS * max(config.success_steps, 10**6),
        check_every=min(2**16, max(4096, config.success_steps)),
        validation_starts=0,
        test_steps=0,
        until_success=True,
    )
    trained = train(
        config.plant,
        TabularQ.paper(BOXES),
        cells[:, 2].astype(np.uint32),
        config.seed,
        plan,
        settings=settings,
        dtype=config.dtype,
        checkpoints=checkpoints,
    )
    trials, curves = trained.trials_to_success.reshape(shape), trained.curve.reshape(*shape, -1)
    arrays = {
        "map_learning_rate": np.array(RATES),
        "map_discount": np.array(DISCOUNTS),
        "map_trials_to_success": trials[..., :-1],
        "map_fixed_trials_to_success": trials[..., -1],
        "page_fixed_trial_steps": curves[_cell(FIXED_RUN)][-1:],
        "page_random_trial_steps": curves[_cell(RANDOM_RUN)][:-1],
    }
    out_of_steps = (trained.learning_steps >= plan.max_steps) & (trained.trials_to_success < 0)
    limits = {
        "max_steps": plan.max_steps,
        "out_of_steps": out_of_steps.sum(),
        "fixed_run_trials_finished": trained.trials.reshape(shape)[_cell(FIXED_RUN)][-1],
    }
    return trained, arrays, _findings(trials) | limits


def _cell(run: tuple[float, float]) -> tuple[int, int]:
    return RATES.index(run[0]), DISCOUNTS.index(run[1])


def _findings(trials: np.ndarray) -> dict[str, Any]:
    random, fixed = trials[..., :-1], trials[..., -1]
    slow, patient = np.array(RATES) < 0.5, np.array(DISCOUNTS) > 0.5
    page = random[_cell(RANDOM_RUN)]
    return {
        "map": [
            [
                {
                    "succeeded": statistics.share(cell > 0),
                    "trials": statistics.median(cell[cell > 0]),
                }
                for cell in row
            ]
            for row in random
        ],
        "fixed_run_trials": fixed[_cell(FIXED_RUN)],
        "random_run": {
            "succeeded": statistics.share(page > 0),
            "as_fast_as_the_page": statistics.share((page > 0) & (page <= RANDOM_TRIALS)),
        },
        "claims": {
            "a learning rate under 0.5 is better": _claim(random[slow], random[~slow]),
            "a discount over 0.5 is better": _claim(random[:, patient], random[:, ~patient]),
            "random starts are easier than the fixed one": _claim(random, fixed),
        },
    }


def _claim(favoured: np.ndarray, others: np.ndarray) -> dict[str, Any]:
    """A verdict needs the two intervals of the success rate to lie apart."""
    ours, theirs = (statistics.share(each.ravel() > 0) for each in (favoured, others))
    verdict = "undecided"
    if ours["low"] > theirs["high"] or ours["high"] < theirs["low"]:
        verdict = "holds" if ours["value"] > theirs["value"] else "does not hold"
    return {"favoured": ours, "others": theirs, "verdict": verdict}


def report(found: dict[str, Any]) -> str:
    fixed, random = found["fixed_run_trials"], found["random_run"]
    tried = found["fixed_run_trials_finished"]
    outcome = f"succeeds in trial {fixed}" if fixed > 0 else f"no success in {tried:,} trials"
    lines = [
        f"The page's own learner, for {_TRIALS:,} trials or {found['max_steps']:,} steps "
        f"({found['out_of_steps']} agents ran out of steps):",
        f"  fixed start (page: {FIXED_TRIALS} trials): {outcome}",
        f"  random starts (page: {RANDOM_TRIALS} trials): {interval(random['succeeded'], '.0%')} "
        f"succeed, and {interval(random['as_fast_as_the_page'], '.0%')} are as fast",
    ]
    lines += [
        f"  {claim}: {result['verdict']}; {interval(result['favoured'], '.0%')} succeed, "
        f"against {interval(result['others'], '.0%')}"
        for claim, result in found["claims"].items()
    ]
    return "\n".join(lines)

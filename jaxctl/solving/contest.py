"""Which candidates are tried on a plant, and how the work is shared among them."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxctl.core.box import Box
from jaxctl.core.trees import host_row
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.planning.lqr import LQRPolicy, lqr, saturation_loss
from jaxctl.planning.mesh_policy import find_readout
from jaxctl.planning.trim import MOST_LINEARIZED
from jaxctl.plants.inputs import input_ranges
from jaxctl.policies.linear import LinearPolicy
from jaxctl.policies.networks import MLPPolicy, RecurrentPolicy
from jaxctl.policies.pid import PIDPolicy
from jaxctl.solving.candidates import ROUNDS, SECOND, Candidate, Idle, Search, linear_rule, planned
from jaxctl.solving.judge import EQUAL, Judge

# A linear rule's first steps, and those of a network's output layer, on the scale from -1 to 1.
_LINEAR_STEPS = (1e-3, 1e-3, 1e-4, 0.01, 0.03, 0.3, 1.0, 3.0)
_NETWORK_STEPS = (0.3, 0.3, 1.0, 1.0, 0.1, 0.1, 0.01, 0.003)
_HIDDEN_UNITS, _RECURRENT_UNITS = 12, 6
_MOST_PARTITIONED = 200
# A regulator that provably lies within this share of the optimum ends the contest.
_PROVEN = 0.005
# In seconds of a core: a round of each linear kind, value iteration, and a round of all the rest.
_LINEAR_ROUND, _PLANNING, _ROUND = 1.5, 3.0, 10.0


def hold_contest(judge: Judge, effort: float, checkpoints: Checkpoints) -> list[Candidate]:
    """Every candidate that was tried, the simplest first."""
    plant, second = judge.plant, effort * SECOND
    found = [Candidate("doing nothing", judge, Idle(np.zeros(1)))]
    if (regulator := _regulator(judge)) is not None:
        found.append(regulator)
        if judge.is_perfect(regulator.score) or _is_provably_best(regulator):
            return found
    readout, inputs = find_readout(plant), len(input_ranges(plant.actions))
    hides = readout is None
    kinds: dict[str, Any] = {"linear": LinearPolicy()}
    kinds |= {"PID": PIDPolicy(), "linear filter": RecurrentPolicy(hidden=0)} if hides else {}
    rule = None if regulator is None else linear_rule(regulator.policy, inputs)
    simple = [
        Search(name, judge, kind, _LINEAR_STEPS, rule, judge.horizon)
        for name, kind in kinds.items()
    ]
    found += _compete(simple, found, len(simple) * _LINEAR_ROUND * second, checkpoints)
    if judge.is_perfect(leader(found).score):
        return found
    plan = None if readout is None else planned(judge, readout, _PLANNING * second)
    plans = [] if plan is None else [plan]
    rich = _rich_searches(judge, found + plans, hides, has_plan=bool(plans))
    return found + _compete(rich, found + plans, _ROUND * second, checkpoints) + plans


def _rich_searches(
    judge: Judge, found: list[Candidate], hides: bool, has_plan: bool
) -> list[Search]:
    """Nonlinear policies, on the scale of what the best policy so far sees."""
    plant, inputs = judge.plant, len(input_ranges(judge.plant.actions))
    shares, horizon = judge.experience(leader(found).policy)
    low, high = map(host_row, plant.observation_bounds)
    box = Box(*(((high + low + side * shares * (high - low)) / 2).tolist() for side in (-1, 1)))
    rules = [each for each in found if linear_rule(each.policy, inputs) is not None]
    rule: Any = np.array(linear_rule(leader(rules).policy, inputs))
    for first in range(0, len(rule) - len(shares), len(shares))[:2]:
        rule[first : first + len(shares)] *= shares[:, None]
    if hides:
        network = RecurrentPolicy(hidden=_RECURRENT_UNITS, observation_range=box)
        return [Search("recurrent network", judge, network, _NETWORK_STEPS, rule, horizon)]
    kinds: dict[str, Any] = {}
    cells = min(6, int((_MOST_PARTITIONED / inputs / (len(low) + 1)) ** (1 / len(low))))
    if cells > 1 and not has_plan:
        kinds["partitioned"] = LinearPolicy(cells=cells, observation_range=box)
    kinds["network"] = MLPPolicy(hidden=(_HIDDEN_UNITS,), observation_range=box)
    return [
        Search(name, judge, kind, _NETWORK_STEPS, rule, horizon) for name, kind in kinds.items()
    ]


def _regulator(judge: Judge) -> Candidate | None:
    plant = judge.plant.unwrapped
    if plant.state_size > MOST_LINEARIZED:
        return None
    # A plant that has no regulator, or that JAX cannot differentiate twice, has other candidates.
    with contextlib.suppress(ValueError, TypeError, NotImplementedError):
        return Candidate("LQR", judge, lqr(plant))
    return None


def _is_provably_best(regulator: Candidate) -> bool:
    judge, policy = regulator.judge, regulator.policy
    if judge.plant.unwrapped is not judge.plant or not isinstance(policy, LQRPolicy):
        return False
    loss = saturation_loss(judge.plant, policy, judge.starts[0, :256], judge.horizon)
    return loss <= _PROVEN * abs(regulator.score.loss[0])


def _compete(
    searches: list[Search], others: Sequence[Candidate], work: float, checkpoints: Checkpoints
) -> list[Search]:
    """Share each round's work among the searches that may still win. Gives those that ran."""
    going = searches
    for _ in ROUNDS:
        for search in going:
            search.improve(work / len(going), checkpoints)
            if search.judge.is_perfect(search.score):
                return [search for search in searches if search.history]
        best = leader([*others, *searches])
        going = [search for search in going if _has_hope(search, best, leader(others))]
    return searches


def _has_hope(search: Search, best: Candidate, rival: Candidate) -> bool:
    # Restarts that agree, with each other and with a rival or their last round, can do no better.
    if search.agreed and search.score.equals(rival.score) and rival.score.equals(search.score):
        return False
    if search.agreed and len(search.history) > 1 and search.history[-2].equals(search.score):
        return False
    if search is best or len(search.history) < 2:
        return True
    now, target = search.score.loss[0], best.score.loss[0]
    return now - 3 * (search.history[-2].loss[0] - now) < target - EQUAL * abs(target)


def leader(candidates: Sequence[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.score.loss)


def winner(candidates: Sequence[Candidate]) -> Candidate:
    """The first candidate that is as good as the best."""
    best = leader(candidates).score
    return next(candidate for candidate in candidates if candidate.score.equals(best))

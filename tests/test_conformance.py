"""What every learner must do, built in or written outside the package; and pytree parameters."""

import doctest
import inspect
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import jaxctl
from jaxctl.core.fields import REGISTRY


class Slider(jaxctl.Plant):
    """The best input is full speed towards zero."""

    pace: float = 0.2
    bounds, actions = (-1.0, 1.0), jaxctl.Box(-1.0, 1.0)

    def step(self, x, u):
        return jnp.clip(x + self.pace * u, -1, 1)

    def cost(self, x, u, x_next):
        return x_next**2


class CrossEntropy(jaxctl.SearchLearner):
    """Asks with a key, and sizes its population from theta."""

    width: float = 0.5

    def init(self, key, theta):
        return theta

    def ask(self, state, key):
        return state + self.width * jax.random.normal(key, (8 + 2 * state.size, *state.shape))

    def tell(self, state, costs, thetas):
        return thetas[jnp.argsort(costs)[:3]].mean(0)

    def estimate(self, state):
        return state


class Climber(jaxctl.SearchLearner):
    """Written as version 0.1.0 documented, with a key in its state."""

    candidates = 16

    def init(self, key, theta):
        return key, theta

    def ask(self, state):
        return state[1] + 0.3 * jax.random.normal(state[0], (self.candidates, *state[1].shape))

    def tell(self, state, costs):
        return jax.random.split(state[0])[0], self.ask(state)[costs.argmin()]

    def estimate(self, state):
        return state[1]


class Imitator(jaxctl.OnlineLearner):
    """Acts at random, and moves its gain against whatever raised the cost."""

    def init(self, plant, key, dtype):
        return jnp.zeros((), dtype)

    def act(self, plant, state, memory, observation, key):
        u = jax.random.uniform(key, minval=-1)
        return u, u * observation

    def update(self, plant, state, memory, transition):
        return state - jnp.where(
            transition.live, 0.1 * transition.decision * transition.cost, 0
        ), memory

    def theta(self, plant, state):
        return jnp.stack([0 * state, jnp.clip(state, -5, 5)])

    def policy(self, plant, theta):
        return jaxctl.LinearPolicy(theta).for_plant(plant)


FAMILIES = jaxctl.SearchLearner, jaxctl.OnlineLearner
BUILT_IN = [
    kind
    for kind in REGISTRY.values()
    if issubclass(kind, FAMILIES) and kind.__name__ in jaxctl.__all__
]


@pytest.mark.parametrize("kind", [*BUILT_IN, CrossEntropy, Climber, Imitator])
def test_a_learner_learns_resumes_repeats_and_is_saved(kind, tmp_path, interrupt):
    def run(restarts, **more):
        iterations = 20_000 if issubclass(kind, jaxctl.OnlineLearner) else 50
        return jaxctl.sweep(
            Slider(),
            kind(),
            {"plant.pace": [0.1, 0.2]},
            restarts,
            horizon=10,
            iterations=iterations,
            plots=False,
            **more,
        )

    whole = run(3).arrays
    assert np.median(whole["test_cost"][1]) < 1, "doing nothing costs 10 / 3"
    interrupt(9)
    with pytest.raises(KeyboardInterrupt):
        run(3, out=tmp_path)
    resumed = run(3, out=tmp_path)
    assert resumed.summary["resumed_restarts"] == 6
    np.testing.assert_equal(resumed.arrays, whole)
    plant, policy, horizon = jaxctl.load_policy(tmp_path, Slider, kind, where={"plant.pace": 0.2})
    fresh = jaxctl.evaluate(plant, policy, jaxctl.draw_starts(plant, 4000), horizon).cost.mean()
    assert fresh == pytest.approx(whole["test_cost"][1, whole["best_restart"][1]], rel=0.2)


class Gains(NamedTuple):
    proportional: float
    bias: float


class Named(jaxctl.Policy):
    def act(self, observation):
        return (
            self.theta["gains"].proportional * observation
            + self.theta["gains"].bias
            + self.theta["more"][1][0]
        )


class Network(jaxctl.Policy):
    module: nn.Module = nn.Sequential((nn.Dense(3), nn.tanh, nn.Dense(1)))

    def initial_theta(self, plant, key):
        return self.module.init(key, jnp.zeros(1))

    def act(self, observation):
        return self.module.apply(self.theta, observation[None])


@pytest.mark.parametrize(
    "policy",
    [
        Named({"gains": Gains(0, 0), "more": [np.zeros(2), np.zeros(1)]}),
        pytest.param(Network(), marks=pytest.mark.slow),
    ],
    ids=["named gains", "flax"],
)
def test_parameters_are_any_pytree(policy, tmp_path):
    objective = jaxctl.rollout_cost(Slider(), policy, 16, 10)
    found = jaxctl.search(objective, CrossEntropy(), 2, 30, record=[0, 30])
    assert jax.tree.structure(found.theta) == jax.tree.structure(objective.theta)
    first = jax.tree.map(lambda leaf: leaf[:, 0], found.history)
    assert np.all(
        jaxctl.score(objective, found.theta) < np.minimum(0.4, jaxctl.score(objective, first))
    )
    # A policy that makes its own parameters makes each restart its own.
    assert any(np.any(leaf[0] != leaf[1]) for leaf in jax.tree.leaves(first)) == (
        policy.theta is None
    )
    saved = jaxctl.sweep(
        Slider(),
        CrossEntropy(),
        restarts=2,
        horizon=10,
        iterations=30,
        policy=policy,
        out=tmp_path,
        plots=False,
    )
    plant, loaded, _ = jaxctl.load_policy(tmp_path, Slider, type(policy))
    fresh = jaxctl.evaluate(plant, loaded, jaxctl.draw_starts(plant, 4000), 10).cost.mean()
    assert fresh == pytest.approx(saved.arrays["test_cost"][saved.arrays["best_restart"]], rel=0.2)


def test_a_trainer_from_outside_runs_in_any_chunks_with_or_without_dropping(monkeypatch):
    class Collatz(jaxctl.Trainer):
        def rows_per_block(self, rows):
            return 4

        def begin(self, rows):
            return rows.numbers, 0 * rows.numbers

        def advance(self, rows, state, iterations):
            def step(turn, state):
                (n, steps), on = state, (state[0] > 1) & (turn < iterations)
                return jnp.where(on, jnp.where(n % 2, 3 * n + 1, n // 2), n), steps + on

            return jax.lax.fori_loop(jnp.uint32(0), iterations.max(), step, state)

        def read(self, rows, state):
            return jaxctl.Reading(state[1], state[1], state[0] == 1, state[0] < 1, ())

    for dropping, chunk_rows in ((True, 7), (False, 99)):
        job = jaxctl.Driver(
            Collatz(), jaxctl.Rows.of(np.arange(1, 28)), 200, dropping, chunk_rows=chunk_rows
        )
        steps = job.run(lambda chunk: chunk.training.reading.value).results
        assert steps[:9].tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19] and steps[26] == 111


@pytest.mark.parametrize(
    "name", [name for name in jaxctl.__all__ if callable(getattr(jaxctl, name))]
)
def test_a_public_name_documents_its_arguments_and_its_example_runs(name):
    thing = getattr(jaxctl, name)
    assert thing.__doc__ and not thing.__doc__.startswith(f"{name}(")
    if inspect.isfunction(thing):
        missing = [
            each for each in inspect.signature(thing).parameters if f"`{each}" not in thing.__doc__
        ]
        assert not missing or re.search(r"(same|other) arguments|is as in|are as in", thing.__doc__)
    names = {"jaxctl": jaxctl, "jax": jax, "jnp": jnp, "np": np, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(thing.__doc__, names, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0

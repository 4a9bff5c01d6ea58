"""The cart-pole, and both online learners against plain loops and known answers."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from plants import with_nan

import jaxctl
from jaxctl import BOXES, CartPole, Elman, ElmanQ, Grid, Plan, TabularQ, Trials
from jaxctl.core.backend import rounds_alike_in_any_tile
from jaxctl.engine.agents import STARTS, stream
from jaxctl.engine.online import as_learning
from jaxctl.learners.online.exploration import NO_DRAW, next_draw

POLE = CartPole()
TRACED = TabularQ(BOXES, 0.14, 0.95, 0.82, None, foresight=0.2, symmetric=True)
SHORT = Plan(
    Trials(3000, 300),
    check_every=2048,
    validation_starts=2,
    validation_steps=3000,
    test_steps=3000,
    start_over_after=20_000,
)


def first(tree):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], tree)


def starts_of(agents, count=400):
    def start(trial):
        return POLE.to_row(POLE.reset(stream(agents.key[0], STARTS, trial)))

    return np.asarray(jax.vmap(start)(np.arange(count)))


@pytest.mark.parametrize(
    ("dynamics", "integrator"), [("gymnasium", "euler"), ("paper", "semi-implicit")]
)
def test_both_orders_match_gymnasium_step_by_step(dynamics, integrator, float64):
    env, pole = gymnasium.make("CartPole-v1").unwrapped, CartPole(dynamics)
    env.kinematics_integrator = integrator
    step, rng, ends = (
        jax.jit(lambda x, u: (y := pole.step(x, u), pole.done(y))),
        np.random.default_rng(0),
        set(),
    )
    for seed in range(20):
        env.reset(seed=seed)
        env.state[:2] += seed % 2 * np.array([2.3, 1])
        x, ended = pole.to_state(np.array(env.state)), False
        while not ended:
            action = int(rng.integers(2))
            ended = env.step(action)[2]
            x, done = step(x, pole.actions[action])
            np.testing.assert_allclose(x, env.state, atol=1e-10, rtol=0)
            assert done == ended == pole.cost(x, 0, x)
        ends.add(bool(abs(x.position) > 2.4))
    assert ends == {True, False}


def test_the_declared_symmetry_is_real():
    x = np.float32([0.3, -0.7, 0.05, 0.4])
    there, mirrored = (
        POLE.to_row(POLE.step(POLE.to_state(sign * x), sign * 10.0)) for sign in (1, -1)
    )
    np.testing.assert_allclose(there, np.multiply(POLE.mirror_signs, mirrored), rtol=1e-6)
    assert BOXES.mirror(BOXES.index(list(x)), POLE.mirror_signs) == reference.box(-x)
    assert BOXES.mirror(reference.box(x), (1, -1, 1, -1)) == reference.box(x * [1, -1, 1, -1])


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        (TabularQ.paper(BOXES, learning_rate=0.5), (0.5, 0.85)),
        (TRACED, (0.14, 0.95, 0.82, 0.2, True)),
        (TabularQ(BOXES, 0.2, 0.9, 0.1, None), (0.2, 0.9, 0.1)),
    ],
    ids=["paper", "default", "short traces"],
)
def test_the_table_matches_a_plain_loop_update_for_update(learner, settings, float64):
    trials = Trials(reference.TRIAL_STEPS)
    agents = jaxctl.new_agents(POLE, learner, 1, seed=3, trials=trials, dtype=np.float64)
    if learner.trace_decay:
        # Lazy traces round an exact tie either way, so these begin from a table without ties.
        base = -1e-3 * np.random.default_rng(0).random(agents.state.base.shape)
        agents = agents._replace(state=agents.state._replace(base=base))
    initial = learner.theta(POLE, first(agents.state))
    for _ in range(3):
        agents = jaxctl.learn(POLE, learner, agents, 400, trials)
        q, lengths = reference.tabular_q(
            initial, starts_of(agents), int(agents.live_steps[0]), *settings
        )
        np.testing.assert_allclose(learner.theta(POLE, first(agents.state)), q, atol=1e-11)
        np.testing.assert_array_equal(agents.curve[0, : agents.trial[0]], lengths)
    assert len(lengths) >= 3 and q.min() < -0.1


def test_the_default_table_matches_a_plain_loop_burst_for_burst(float64):
    learner = TabularQ(BOXES, 0.3, 0.9, exploration=None, return_decay=0.8)
    agents = jaxctl.new_agents(POLE, learner, 1, dtype=np.float64)
    q, starts = np.zeros((BOXES.size, 2)), iter(starts_of(agents))
    x = next(starts)
    for _ in range(40):
        seen, failed = [], False
        while len(seen) < 32 and not failed:
            row = q[reference.box(x)]
            seen.append((reference.box(x), action := int(row[1] >= row[0]), row.max()))
            x, failed = reference.pole_step(x, 20 * action - 10)
        target = -1 if failed else 0.9 * q[reference.box(x)].max()
        for cell, action, best in reversed(seen):
            q[cell, action] += (0.3 if q[cell, action] else 1) * (target - q[cell, action])
            target = 0.9 * (0.8 * target + 0.2 * best)
        x = next(starts) if failed else x
    agents = jaxctl.learn(POLE, learner, agents, 40 * 32)
    np.testing.assert_allclose(learner.theta(POLE, first(agents.state)), q, atol=1e-11)
    assert 3 < agents.trial[0] < 40


@pytest.mark.parametrize(
    "changes",
    [{}, {"return_decay": None}, {"trace_decay": 0.8}],
    ids=["returns", "steps", "traces"],
)
def test_an_accelerator_writes_once_a_burst_and_learns_the_same_table(
    changes, float64, monkeypatch
):
    def table(on_cpu):
        monkeypatch.setattr("jaxctl.learners.online.tabular_q.on_cpu", lambda: on_cpu)
        # A new function, so that it is traced again.
        return jax.jit(lambda agents: learning.learn(agents, 200, bursts=None if on_cpu else 13))(
            born
        )

    class Brief(TabularQ):
        burst = 16

    learner = Brief(CELLS, exploration=0.9, persistence=None, **changes)
    learning = as_learning(Chain(), learner, Trials(), np.float64)
    born = jaxctl.new_agents(Chain(), learner, 2, dtype=np.float64)
    ours, theirs = (jax.vmap(learning.theta)(table(on_cpu)) for on_cpu in (True, False))
    np.testing.assert_allclose(theirs, ours, atol=1e-12)
    assert ours.min() < -1


def test_a_tile_too_large_to_index_is_refused():
    agents = jaxctl.new_agents(POLE, TabularQ(BOXES), 1)
    with pytest.raises(jaxctl.InputError, match="32 bits"):
        jaxctl.learn(POLE, TabularQ(BOXES), agents, 1, tile=2**24)


def test_persistent_draws_repeat_and_are_still_uniform():
    def step(last, key):
        return (next_draw(last, 0.9, key),) * 2

    draws = jax.lax.scan(step, NO_DRAW, jax.random.split(jax.random.key(0), 200_000))[1]
    assert np.mean(draws[1:] == draws[:-1]) == pytest.approx(0.9, abs=0.01)
    np.testing.assert_allclose(np.quantile(draws, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.03)


class Priced(jaxctl.Pendulum):
    price: float = 1.0

    def cost(self, x, u, x_next):
        return self.price * super().cost(x, u, x_next)


@pytest.mark.parametrize("name", ["tabular", "elman"])
@pytest.mark.slow
def test_the_defaults_swing_the_pendulum_up_in_any_unit_of_cost(name):
    # Powers of two change no rounding.
    prices = np.float32([2**-20, 2**20])
    result = jaxctl.sweep(
        Priced(), name, {"plant.price": prices}, 8, horizon=200, iterations=700_000
    )
    cheap, dear = result.arrays["test_cost"] / prices[:, None]
    np.testing.assert_array_equal(cheap, dear)
    assert np.median(cheap) < 250


@pytest.mark.parametrize(("decay", "window"), [(0.0, 1), (0.7, 4)], ids=["paper", "windows"])
def test_the_network_matches_a_plain_loop_update_for_update(decay, window, float64):
    learner = ElmanQ(
        Elman(BOXES), 0.2, 0.85, decay, None, window, optimizer=optax.sgd, cost_unit=1.0
    )
    born = jaxctl.new_agents(POLE, learner, 1, dtype=np.float64)
    agents = jaxctl.learn(POLE, learner, born, 500)
    weights, trials = reference.elman_q(
        first(born.state.weights), starts_of(born), 500 // window, 0.2, 0.85, decay, window
    )
    assert trials == agents.trial[0] > 3 and sum(leaf.size for leaf in weights.values()) == 2507
    for name, expected in weights.items():
        np.testing.assert_allclose(agents.state.weights[name][0], expected, atol=1e-10)


class Chain(jaxctl.Plant):
    """Walk right from 0 to `goal`, at a cost of 1 a step."""

    goal: float = 3.0
    bounds = (0.0, 3.0)
    actions = (-1.0, 1.0)

    def reset(self, key):
        return jnp.zeros(())

    def step(self, x, u):
        return jnp.clip(x + u, 0, 3)

    def cost(self, x, u, x_next):
        return 1.0

    def done(self, x):
        return x >= self.goal


CELLS = Grid([[0.5, 1.5]])
CHAIN_LEARNERS = [
    (TabularQ(CELLS, 0.3, 0.9, exploration=1.0, return_decay=None, persistence=None), 1e-4),
    (
        ElmanQ(
            Elman(CELLS, activation="tanh", recurrent=False),
            0.002,
            0.9,
            0.0,
            1.0,
            window=1,
            cost_unit=1.0,
        ),
        0.15,
    ),
]


def chain_values(plant, learner, trial_steps):
    trials = Trials(trial_steps, 10**6)
    agents = jaxctl.learn(
        plant, learner, jaxctl.new_agents(plant, learner, 1, trials=trials), 60_000, trials
    )
    assert agents.success[0] == -1
    theta = learner.theta(plant, first(agents.state))
    if isinstance(learner, TabularQ):
        return theta
    return [learner.network.consider(theta, jnp.int32(cell), None, (0, 1))[1] for cell in range(3)]


@pytest.mark.parametrize(("learner", "tolerance"), CHAIN_LEARNERS, ids=["table", "network"])
def test_a_chain_gets_its_exact_values_and_a_time_out_bootstraps(learner, tolerance):
    exact = [[-3.439, -2.71], [-3.439, -1.9], [-2.71, -1]]
    np.testing.assert_allclose(chain_values(Chain(), learner, 100), exact, atol=tolerance)
    # With no goal, each trial times out in four steps; only bootstrapping reaches -10.
    np.testing.assert_allclose(chain_values(Chain(goal=9.0), learner, 4), -10, atol=10 * tolerance)


class Recall(jaxctl.Plant):
    """A cue shows for one step. Three steps later, the input that differs from it costs 1."""

    bounds = ((0.0, -1.0), (4.0, 1.0))
    actions = (-1.0, 1.0)

    def reset(self, key):
        return jnp.zeros(()), jnp.where(jax.random.bernoulli(key), 1.0, -1.0)

    def observe(self, x):
        return x[0], jnp.where(x[0] == 0, x[1], 0)

    def step(self, x, u):
        return x[0] + 1, x[1]

    def cost(self, x, u, x_next):
        return jnp.where((x[0] == 3) & (u != x[1]), 1.0, 0.0)

    def done(self, x):
        return x[0] >= 4


@pytest.mark.parametrize(("recurrent", "cost"), [(True, 0), (False, 0.5)])
@pytest.mark.slow
def test_only_a_recurrent_network_solves_a_memory_task(recurrent, cost):
    network = Elman((0.5, 1.0), activation="tanh", recurrent=recurrent)
    learner = ElmanQ(network, 0.01, window=4, through_time=True)
    plan = Plan(
        Trials(10, 10**6), 20_000, 4000, validation_starts=12, validation_steps=10, test_steps=10
    )
    trained = jaxctl.train(Recall(), learner, 6, plan=plan)
    policy = learner.policy(Recall(), first(trained.theta))
    episodes = jaxctl.evaluate(Recall(), policy, [[0, 1], [0, -1]], 10, trained.theta)
    np.testing.assert_array_equal(episodes.cost.mean(1), cost)


def test_a_table_learns_mountain_car():
    car, grid = (
        jaxctl.MountainCar(),
        Grid([np.linspace(-1.2, 0.5, 10)[1:-1], np.linspace(-0.07, 0.07, 11)[1:-1]]),
    )
    learner = TabularQ(grid, 0.1, 0.99, 0.9, None)
    plan = Plan(
        Trials(500, 2000),
        check_every=8192,
        validation_starts=20,
        validation_steps=500,
        test_steps=500,
    )
    trained = jaxctl.train(car, learner, 4, plan=plan)
    episodes = jaxctl.evaluate(
        car, learner.policy(car, trained.theta[0]), reference.spec_starts(200), 500, trained.theta
    )
    assert np.median(episodes.cost.mean(1)) < 80


@pytest.mark.parametrize("learner", [TRACED, ElmanQ(Elman(BOXES))], ids=["table", "network"])
@pytest.mark.lengthy
def test_an_agent_is_the_same_in_any_company(learner):
    plan = SHORT.replace(max_steps=40_000)
    # An older XLA rounds a network's Adam step differently once a second device is in use.
    last = 30 if learner.lanes_last and not rounds_alike_in_any_tile() else 36
    many, few = (
        jaxctl.train(POLE, learner, numbers, 7, plan) for numbers in (last + 1, np.array([last, 5]))
    )
    for ours, theirs in zip(*(jax.tree.leaves(run[:-2]) for run in (many, few)), strict=True):
        np.testing.assert_array_equal(ours[[last, 5]], theirs)


def test_both_back_ends_tiles_learn(tile_shape):
    assert np.mean(jaxctl.train(POLE, TRACED, 20, plan=SHORT).test_steps == 3000) > 0.6


@pytest.mark.parametrize("broken", ["gravity", "angle_limit", "half_length"])
def test_a_broken_plant_is_not_a_perfect_balance(broken):
    trained = jaxctl.train(
        with_nan(POLE, broken), TRACED, 2, plan=SHORT.replace(until_success=True)
    )
    assert np.all(trained.trials_to_success == -1) and np.all(trained.test_steps < 3000)


def test_learning_composes_with_jit_and_vmap_and_settings_do_not_recompile(compiles):
    def table(rate):
        learner = TabularQ.paper(BOXES, learning_rate=rate, exploration=0.1)
        return jaxctl.learn(POLE, learner, jaxctl.new_agents(POLE, learner, 3), 500).state

    tables = [np.array(table(0.1))]
    compiles.clear()
    tables.append(np.array(table(1)))
    assert not compiles
    np.testing.assert_array_equal(jax.jit(jax.vmap(table))(np.float32([0.1, 1])), tables)
    learner = TabularQ.paper(BOXES, exploration=0.1)
    own = jaxctl.new_agents(
        POLE, learner, np.array([0, 0]), settings={"learner.learning_rate": [0.1, 1]}
    )
    np.testing.assert_allclose(
        jaxctl.learn(POLE, learner, own, 500).state, np.array(tables)[:, 0], atol=1e-6
    )

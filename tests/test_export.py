"""Exported files are compiled or imported, and must then act as jaxctl does."""

import ctypes
import itertools
import runpy
import shutil
import subprocess
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import ROOT
from flax import linen as nn
from jax import lax
from plants import Walk
from test_episode_plots import Runaway
from test_plant_kinds import Plain, shop

import jaxctl
from jaxctl.core.fields import REGISTRY
from jaxctl.core.trees import cast_reals
from jaxctl.policies.table import TablePolicy

FORMAT_1 = ROOT / "tests/fixtures/format1"
STRICT = "-std=c99 -pedantic -Wall -Wextra -Wshadow -Werror -O2".split()  # noqa: SIM905
CALLER = """
#include "{header}"
#include "{header}"
int episode(int steps, const float *seen, float *inputs) {{
    {name}_memory memory;
    {name}_reset(&memory);
    for (int t = 0; t < steps; t++)
        {name}_act(&memory, seen + t * {name}_OBSERVATION_SIZE, inputs + t * {name}_INPUT_SIZE);
    return {name}_INPUT_SIZE;
}}
"""
pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def in_c(header, name):
    """A function from one episode's observations to its inputs."""
    source, library = header.with_name("caller.c"), header.with_name("caller.so")
    source.write_text(CALLER.format(header=header.name, name=name))
    command = ["cc", *STRICT, "-shared", "-fPIC", source, "-o", library, "-lm"]
    compiled = subprocess.run(command, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
    episode = ctypes.CDLL(str(library)).episode

    def run(seen):
        seen = np.ascontiguousarray(seen, np.float32)
        inputs = np.zeros((len(seen), episode(0, None, None)), np.float32)
        episode(len(seen), *(ctypes.c_void_p(each.ctypes.data) for each in (seen, inputs)))
        return inputs

    return run


def in_numpy(path):
    controller = runpy.run_path(str(path))["Controller"]()

    def run(seen):
        controller.reset()
        return np.array([np.ravel(controller(row)) for row in seen])

    return run


@pytest.fixture
def exported(tmp_path):
    """Gives the policy in both languages."""

    def export(plant, policy, stem="law", name="law"):
        header, module = (
            jaxctl.export(plant, policy, tmp_path / (stem + s)) for s in (".h", ".py")
        )
        return in_c(header, name), in_numpy(module)

    return export


def assert_same_episodes(controllers, plant, policy, horizon=60, tolerance=1e-4):
    """Each controller sees what the policy saw, so only its own memory can carry an error on."""
    paths = jax.device_get(
        jaxctl.trajectories(plant, policy, jaxctl.draw_starts(plant, 6), horizon)
    )
    fitted = policy.for_plant(plant)
    observe = jax.vmap(
        jax.vmap(lambda row: plant.to_row(fitted.observe(plant, plant.to_state(row))))
    )
    seen = np.asarray(jax.jit(observe)(paths.states))
    assert len(np.unique(paths.inputs[:, 0:20])) > 1, "a constant input would prove little"
    for run, (rows, inputs, steps) in itertools.product(
        controllers, zip(seen, paths.inputs, paths.episodes.steps, strict=True)
    ):
        wanted = inputs[:steps].reshape(steps, -1)
        np.testing.assert_allclose(run(rows[:steps]), wanted, tolerance, tolerance)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def shaken(plant, policy, scale=0.5):
    """The policy with random parameters."""
    theta = policy.initial_theta(plant, KEY)
    return policy.replace(theta=jax.tree.map(lambda leaf: scale * normal(*leaf.shape), theta))


class Network(jaxctl.Policy):
    """A user's own: a Flax module with a memory."""

    cell: nn.Module = nn.GRUCell(5)

    def initial_theta(self, plant, key):
        shapes = jax.eval_shape(self.cell.init, key, jnp.zeros(5), jnp.zeros(2))
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape), shapes)

    def begin(self, observation):
        return {"hidden": jnp.zeros(5), "first": observation, "turn": 0, "total": 0}

    def step(self, memory, observation):
        hidden, out = self.cell.apply(self.theta, memory["hidden"], observation - memory["first"])
        total = memory["total"] + observation[0]
        u = 4 * out[:2] * jnp.where(memory["turn"] % 3 == 0, -1, 1) + 0.01 * total
        return memory | {"hidden": hidden, "turn": memory["turn"] + 1, "total": total}, u


CAR, POLE, PENDULUM = jaxctl.MountainCar(), jaxctl.CartPole(), jaxctl.Pendulum()
WRAPPED = jaxctl.Delayed(jaxctl.Randomized(jaxctl.SwingUp(), {"gravity": (9.0, 10.0)}), 2)
SWING = jaxctl.Mesh(*PENDULUM.bounds, (7, 5))
MESH = jaxctl.Mesh(*CAR.bounds, (7, 5))
PRIOR, KEY = (0.0, 10.0), jax.random.key(0)
POLICIES = {
    "energy": lambda: (CAR, jaxctl.EnergyPolicy((100.0, 0.3))),
    "threshold": lambda: (CAR, jaxctl.ThresholdPolicy((-0.7,))),
    "linear": lambda: (Walk(), shaken(Walk(), jaxctl.LinearPolicy(), 2)),
    "affine": lambda: (
        CAR,
        jaxctl.PartitionedPolicy(normal(35, 3), jaxctl.AffinePolicy(None, MESH, PRIOR), MESH),
    ),
    "partitioned": lambda: (
        CAR,
        jaxctl.PartitionedPolicy(normal(35, 2), jaxctl.EnergyPolicy(), MESH, latched=True),
    ),
    "polynomial": lambda: (CAR, jaxctl.PolynomialPolicy(normal(15), *CAR.bounds, PRIOR)),
    "elman_policy": lambda: jaxctl.load_policy(FORMAT_1 / "elman")[:2],
    "value": lambda: (
        CAR,
        REGISTRY["value"](normal(48) * 10, jaxctl.MountainCar("gymnasium"), MESH),
    ),
    "mesh_policy": lambda: (
        PENDULUM,
        REGISTRY["mesh_policy"](normal(48, 1), SWING, ((0, 1), (2,))),
    ),
    "lqr": lambda: (POLE, REGISTRY["lqr"]([0.0, 0.5, 4, 2, 9], gain=np.ones((1, 4)))),
    "greedy": lambda: (POLE, REGISTRY["greedy"](normal(162, 2), jaxctl.TabularQ(jaxctl.BOXES))),
    "mlp": lambda: (PENDULUM, shaken(PENDULUM, jaxctl.MLPPolicy(hidden=(33, 2)))),
    "recurrent": lambda: (WRAPPED, shaken(WRAPPED, jaxctl.RecurrentPolicy(hidden=3), 0.2)),
    "pid": lambda: (Walk(), shaken(Walk(), jaxctl.PIDPolicy())),
    "integers": lambda: (shop(Plain), jaxctl.LinearPolicy([0.1, -2.0, 0.6])),
    "a user's": lambda: (Walk(), shaken(Walk(), Network())),
}


def test_every_built_in_policy_is_tried():
    ours = {
        name
        for name, kind in REGISTRY.items()
        if issubclass(kind, jaxctl.Policy) and kind.__module__.startswith("jaxctl")
    }
    # A tabular learner's greedy policy is a table, and the idle one gives a constant.
    assert ours <= {*POLICIES, "table", "idle"}


@pytest.mark.parametrize("name", POLICIES)
def test_whole_episodes_match(name, exported):
    plant, policy = POLICIES[name]()
    assert_same_episodes(exported(plant, policy), plant, policy)


class Shaken(jaxctl.ContinuousPlant):
    bounds, actions = (-np.ones(2), np.ones(2)), jaxctl.Box(-1.0, 1.0)

    def noise(self, key):
        return jax.random.normal(key)

    def derivative(self, x, u, noise):
        return jnp.array([x[1], u - jnp.sin(x[0]) + 0.1 * noise])

    def cost(self, x, u, x_next):
        return u**2


def test_a_look_ahead_through_a_noisy_differential_equation_matches(exported):
    plant, mesh = Shaken(time_step=0.5, substeps=6), jaxctl.Mesh(*Shaken.bounds, (20, 20))
    costs = 3 * (np.asarray(mesh.corners()) ** 2).sum(1)
    policy = REGISTRY["value"](costs, plant, mesh, noise=normal(4))
    # The cost is flat at its minimum, so rounding moves the best input by its square root.
    assert_same_episodes(exported(plant, policy), plant, policy, horizon=4, tolerance=3e-3)


@pytest.mark.parametrize(
    ("cells", "edges"),
    [
        (jaxctl.Grid([[-0.7, -0.1, 0.3], [0.01]]), [[-0.7, -0.1, 0.3], [0.01]]),
        (MESH, np.linspace(*CAR.bounds_rows, 36).T),
        (jaxctl.Mesh(*CAR.bounds, (40, 30)), np.linspace(*CAR.bounds_rows, 11).T),
    ],
    ids=["grid", "mesh", "a large table"],
)
def test_cell_edges_and_ties_go_the_same_way(cells, edges, exported):
    def around(cuts):
        cuts = np.float32(cuts)[np.abs(cuts) > 1e-9]
        return [*cuts, *np.nextafter(cuts, 9), *np.nextafter(cuts, -9), 0, 1e30, -np.inf, np.nan]

    rows = np.float32(list(itertools.product(around(edges[0]), around(edges[1])[::3])))
    # With values of only 0 and 1, most cells have a tie.
    policy = TablePolicy(np.float32(normal(cells.size, 3) > 0), cells, CAR.actions)
    act = jax.jit(jax.vmap(lambda policy, row: policy.act(CAR.to_state(row)), (None, 0)))
    wanted = act(cast_reals(policy, np.float32), rows)
    for run in exported(CAR, policy):
        np.testing.assert_array_equal(run(rows)[:, 0], wanted)


class Echo(jaxctl.Plant):
    """It has no limits on its input, so a policy can give any numbers."""

    bounds = -np.ones(6), np.ones(6)


class Function(jaxctl.Policy):
    theta: Any = (0.0,)
    function: Any = jaxctl.static(None)

    def act(self, observation):
        results = jax.tree.leaves(self.function(observation))
        return jnp.concatenate([jnp.ravel(each).astype(float) for each in results])


def arithmetic(x):
    names = (
        "sin cos tan tanh sinh cosh arcsin arccos arctan arcsinh arctanh exp exp2 expm1 log log2"
    )
    names += " log1p sqrt cbrt floor ceil round sign abs square isfinite isnan negative"
    activations = nn.sigmoid, nn.relu, nn.softplus, nn.softmax, nn.elu, jax.scipy.special.erf
    return (
        [getattr(jnp, name)(x) for name in names.split()],
        [function(x) for function in (*activations, lax.rsqrt, lax.round)],
        (nn.gelu(x, approximate=False), jnp.arctan2(x, x[0]), x % 0.75, x**5, x**-2, x**0),
        (jnp.abs(x) ** x, x ** jnp.arange(6), lax.clamp(-0.5, x, x[1]), jnp.maximum(x, x[::-1])),
    )


def whole_numbers(x):
    n, big = (4 * x).astype(int), (x * 1e9).astype(int)
    word, byte = big.astype(jnp.uint32), n.astype(jnp.int8)
    return (
        (n // n[0], n % n[1], lax.div(n, n[0]), lax.rem(n, n[1]), abs(n), ~n, n & 5, n >> 1, big),
        (jnp.minimum(n, 1), (word * jnp.uint32(2654435761)) >> 20, word % 7, 1 << (n & 63)),
        (byte * 100, byte.astype(jnp.uint8), (n > 0) ^ (x < 1), ~(x > 0), x.astype(bool)),
        ((x > 0).any(), (x > 0).all(), (x > 0).max(), n.max(), n.prod(), (x > 0).sum()),
    )


def moves(x):
    grid, n = x.reshape(2, 3), (4 * x).astype(int)
    table = jnp.asarray(normal(5, 4))
    return (
        (grid.T.reshape(2, 3), x[1::2], grid[:, ::-1], jnp.roll(x, 2), jnp.tile(grid, (2, 2))),
        (jnp.split(x, [1, 4]), jnp.stack([grid, -grid], 1), jnp.unstack(grid, axis=1), x[:0]),
        (lax.pad(grid, x[0], [(1, 0, 1), (-1, 2, 0)]), jnp.outer(x, x[:2]), jnp.eye(6) + x),
        (table[n[0]], table[n, n[::-1]], jnp.take(x, n), table[:, n[:2]], nn.one_hot(n[0], 3)),
        (jnp.take_along_axis(grid, n.reshape(2, 3), 1), lax.dynamic_slice(table, n[:2], (2, 3))),
        (
            x.at[n].add(x),
            x.at[0].set(9.0),
            table.at[n[0]].max(x[:4]),
            x.at[n[1]].set(7, mode="clip"),
        ),
        (
            lax.dynamic_update_slice(table, grid, n[:2]),
            jax.vmap(lambda r, i: r.at[i].mul(2))(grid, n[:2]),
        ),
    )


def reductions(x):
    grid, weights = x.reshape(2, 3), normal(2, 3, 4)
    return (
        (grid.sum(0), grid.min(1), grid.max(), x.prod(), x.argmax(), grid.argmin(0), x.std()),
        (grid @ weights[0], weights[0].T @ x[:3], jnp.einsum("bi,bij->jb", grid, weights), x @ x),
        (grid.cumsum(1), lax.cummax(x, reverse=True), jnp.linalg.norm(x)),
        (jnp.searchsorted(np.float32([-1, 0, 0.5]), x), jnp.interp(x, np.arange(4.0), normal(4))),
        # What depends on no observation may use any operation.
        (x[:3] @ jnp.linalg.inv(weights[0, :, :3]), x * jax.random.normal(KEY, 6)),
    )


def control_flow(x):
    def swap(pair, term):
        return (pair[1][::-1], pair[0] + term), pair[0].sum()

    def halvings(value):
        return lax.while_loop(lambda c: abs(c[0]) > 0.1, lambda c: (c[0] / 2, c[1] + 1), (value, 0))

    def nested(turn, total):
        return total + lax.scan(lambda c, v: (c * 0.5 + v * turn, None), total[0], x)[0]

    finite, which = jnp.nan_to_num(x, posinf=9, neginf=-9), (2 * x[0]).astype(int)
    jnp.sort(x)
    jax.debug.callback(lambda _: None, x)
    return (
        (lax.scan(swap, (x[:2], x[2:4]), x), lax.scan(swap, (x[:2], x[2:4]), x, reverse=True)),
        (halvings(finite[0]), jax.vmap(halvings)(finite), lax.fori_loop(0, 3, nested, x[:2])),
        (lax.switch(which, [jnp.sin, jnp.negative, lambda v: v * x[1]], x)),
        (lax.cond(x[1] > 0, lambda: x[2], lambda: 1.0), lax.select_n(which % 3, x, -x, 2 * x)),
        (jax.checkpoint(jnp.tanh)(x), jax.grad(lambda v: jnp.tanh(v @ v))(finite)),
    )


@pytest.mark.parametrize("function", [arithmetic, whole_numbers, moves, reductions, control_flow])
def test_operations_match_on_ties_and_out_of_range_too(function, exported):
    awkward = [
        [0.5, 0.5, -0.5, 2.5, 2.5, 0],
        [0, 0, 1, -1, -1, 1],
        [np.nan, 1, np.inf, -3, 0, np.nan],
    ]
    rows, policy = np.float32([*normal(12, 6), *awkward]), Function(function=function)
    act = jax.jit(policy.act)
    wanted = np.array([act(row) for row in rows])
    for run in exported(Echo(), policy):
        np.testing.assert_allclose(run(rows), wanted, 2e-5, 2e-6)


def test_a_large_layer_is_a_loop(tmp_path):
    def lines_of_code(width):
        weights = normal(6, width)
        policy = Function(function=lambda x: jnp.tanh(x @ weights) @ weights.T)
        text = jaxctl.export(Echo(), policy, tmp_path / f"w{width}.h").read_text()
        return text.count(";\n")

    assert lines_of_code(500) == lines_of_code(5)


def test_a_long_calculation_shares_a_few_working_arrays(tmp_path):
    def chain(x):
        for _ in range(30):
            x = x * x[::-1]
        return x

    text = jaxctl.export(Echo(), Function(function=chain), tmp_path / "law.h").read_text()
    assert text.count("[6];") == 2


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: jnp.sort(x), r"operation `sort`, which the policy uses at .*test_export.py"),
        (lambda x: x.astype(jnp.float16) * 3, "float16"),
        (lambda x: jax.random.normal(jax.random.key(x[0].astype(int))), "random_seed"),
        (lambda x: lax.map(lambda key: x * jax.random.normal(key), KEY[None]), "random_bits"),
        (lambda x: x if x[0] > 0 else -x, r"TracerBoolConversionError.*test_export.py"),
        (lambda x: x[6], "IndexError"),
    ],
)
def test_what_cannot_be_exported_is_named(function, cause, tmp_path):
    with pytest.raises(jaxctl.InputError, match=cause):
        jaxctl.export(Echo(), Function(function=function), tmp_path / "law.h")
    assert list(tmp_path.iterdir()) == []


def test_a_diverged_policy_is_refused(tmp_path):
    policy = jax.tree.map(lambda _: np.nan, jaxctl.EnergyPolicy())
    with pytest.raises(jaxctl.InputError, match="not finite"):
        jaxctl.export(CAR, policy, tmp_path / "law.h")


TEXTS = [
    "a */ b\n#error\nraise SystemExit",
    "a b\\",
    "a-b??/",
    "θ\r'''\"\"\"{0}\0\u202e",
    "int",
    "$1$",
]


class Worded(jaxctl.Plant):
    label: str = jaxctl.static(TEXTS[0])
    bounds = dict.fromkeys(TEXTS, -1.0), dict.fromkeys(TEXTS, 1.0)
    actions = jaxctl.Box(-9.0, 9.0)


class Wordy(jaxctl.Policy):
    def begin(self, observation):
        return observation

    def step(self, memory, observation):
        x = jnp.stack(jax.tree.leaves(observation))
        return observation, x @ self.theta[TEXTS[3]] + memory[TEXTS[0]]


def test_users_names_stay_text(exported, tmp_path):
    weights, rows = normal(6), normal(2, 6, seed=1)
    policy = Wordy({TEXTS[3]: weights})
    wanted = rows @ weights + rows[0, sorted(TEXTS).index(TEXTS[0])]
    for run in exported(Worded(), policy, "2nd é-law", "policy2nd_law"):
        np.testing.assert_allclose(run(rows)[:, 0], wanted, 1e-5)
    controller = runpy.run_path(str(tmp_path / "2nd é-law.py"))["Controller"]()
    by_name = dict(reversed(list(zip(sorted(TEXTS), rows[0], strict=True))))
    assert controller(by_name) == pytest.approx(wanted[0], 1e-5)
    with pytest.raises(ValueError, match="6 numbers, not 2"):
        controller([1, 2])


def test_the_file_says_what_each_number_is(tmp_path):
    text = jaxctl.export("pendulum", "linear", tmp_path / "law.h").read_text()
    for line in (
        "max_torque = 2",
        "observation[1]  sin(angle), from -1 to 1",
        "observation[2]  angular_velocity, from -8 to 8",
        "input[0]  from -2 to 2",
    ):
        assert f"{line}\n" in text
    text = jaxctl.export(Runaway(), "linear", tmp_path / "law.py").read_text()
    assert "input[1]  main_engine, from 0 to 2\n" in text


def test_the_numpy_file_needs_nothing_else(python, tmp_path):
    jaxctl.export(*POLICIES["elman_policy"]()[:2], tmp_path / "law.py")
    program = "import law, sys; print(law.Controller()([0, 0, 0.1, 0]), 'jax' in sys.modules)"
    assert python("-c", program).split() == ["10.0", "False"]


def test_the_command_opens_a_released_folder_and_replaces_nothing_unasked(
    command, refused, tmp_path
):
    export, header = ("export", FORMAT_1 / "sweep", "--out"), tmp_path / "car.h"
    header.write_text("mine")
    assert "car.h exists" in refused(*export, "car.h") and header.read_text() == "mine"
    assert "must end in .h" in refused(*export, "car.c")
    assert "a folder that exists" in refused(*export, "nowhere/car.h")
    assert command(*export, "car.h", "--overwrite")[0] == 0
    assert_same_episodes([in_c(header, "car")], *jaxctl.load_policy(FORMAT_1 / "sweep")[:2])

"""The plants that `solve` and the default sweep are judged on, apart from the built-in ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxctl
from jaxctl import trig


class Motion(NamedTuple):
    position: float
    velocity: float


class DoubleIntegrator(jaxctl.Plant):
    """`unit` is the size of a metre in the state, and `price` that of a unit of cost."""

    limit: float = 10.0
    unit: float = 1.0
    price: float = 1.0

    @property
    def bounds(self):
        return Motion(-self.unit, -1.0), Motion(self.unit, 1.0)

    @property
    def actions(self):
        return jaxctl.Box(-self.limit, self.limit)

    def step(self, x, u):
        return Motion(x.position + self.unit * (0.1 * x.velocity + 0.005 * u), x.velocity + 0.1 * u)

    def cost(self, x, u, x_next):
        return self.price * ((x.position / self.unit) ** 2 + x.velocity**2 + 0.1 * u**2)

    def matrices(self):
        a, b = np.array([[1, 0.1 * self.unit], [0, 1]]), np.array([[0.005 * self.unit], [0.1]])
        return a, b, self.price * np.diag([self.unit**-2, 1]), self.price * np.array([[0.1]])


class Linear(jaxctl.Plant):
    """x' = A x + B u, at a cost of |x|^2 + |u|^2 in the plant's own `units`."""

    a: np.ndarray
    b: np.ndarray
    units: np.ndarray
    limit: float = 10.0

    @staticmethod
    def random(seed, states, inputs, radius):
        """Its fastest mode grows by `radius` in a step."""
        rng = np.random.default_rng(seed)
        a = np.eye(states) + 0.2 * rng.normal(size=(states, states)) / np.sqrt(states)
        a *= radius / np.abs(np.linalg.eigvals(a)).max()
        b, units = 0.2 * rng.normal(size=(states, inputs)), 10 ** rng.uniform(-3, 3, states)
        return Linear(units[:, None] * a / units, units[:, None] * b, units)

    @property
    def bounds(self):
        return -self.units, self.units

    @property
    def actions(self):
        reach = self.limit * np.ones(self.b.shape[1])
        return jaxctl.Box(-reach, reach)

    def step(self, x, u):
        return self.a @ x + self.b @ u

    def cost(self, x, u, x_next):
        return jnp.sum((x / self.units) ** 2) + jnp.sum(u**2)

    def matrices(self):
        return self.a, self.b, np.diag(self.units**-2.0), np.eye(self.b.shape[1])


class Flight(NamedTuple):
    x: float
    z: float
    tilt: float
    vx: float
    vz: float
    spin: float


class Quadrotor(jaxctl.ContinuousPlant):
    bounds = Flight(-1, -1, -0.3, -0.5, -0.5, -0.5), Flight(1, 1, 0.3, 0.5, 0.5, 0.5)
    actions = jaxctl.Box([0.0, 0.0], [6.0, 6.0])

    def derivative(self, x, u):
        lift, turn = (u[0] + u[1]) / 0.5, (u[0] - u[1]) * 0.25 / 0.004
        return Flight(*x[3:], -lift * trig.sin(x.tilt), lift * trig.cos(x.tilt) - 9.81, turn)

    def cost(self, x, u, x_next):
        hover = 0.5 * 9.81 / 2
        effort = (u[0] - hover) ** 2 + (u[1] - hover) ** 2
        motion = x.tilt**2 + x.vx**2 + x.vz**2 + 0.1 * x.spin**2
        return 0.02 * (10 * x.x**2 + 10 * x.z**2 + motion + effort)


class Lag(jaxctl.ContinuousPlant):
    """Follows a square wave, and shows only its error."""

    gain: float = 2.0
    time_step = 0.1
    actions, observation_bounds = jaxctl.Box(-3.0, 3.0), (-3.0, 3.0)

    def reset(self, key):
        return {"level": 0.0, "clock": jax.random.randint(key, (), 0, 200)}

    def derivative(self, x, u):
        return {"level": self.gain * u - x["level"], "clock": None}

    def after_step(self, x):
        return x | {"clock": x["clock"] + 1}

    def observe(self, x):
        return 1.0 - 1.5 * (x["clock"] // 100 % 2) - x["level"]

    def cost(self, x, u, x_next):
        return self.observe(x_next) ** 2


def dead_time():
    return jaxctl.Delayed(jaxctl.Randomized(Lag(), {"gain": (1.4, 2.6)}), 5)


class Inventory(jaxctl.Plant):
    """An order costs 4 and then 1 an item, a held item 0.2, and a lost sale 6."""

    demand: float = 3.0
    bounds, actions = (0, 20), tuple(range(13))

    def reset(self, key):
        return jax.random.randint(key, (), 0, 21)

    def noise(self, key):
        return jax.random.poisson(key, self.demand)

    def step(self, x, u, noise):
        return jnp.clip(jnp.maximum(x, 0) + u, 0, 20) - jnp.minimum(noise, jnp.minimum(x + u, 20))

    def cost(self, x, u, x_next):
        sold = jnp.minimum(x + u, 20) - x_next
        return 4.0 * (u > 0) + u + 0.2 * x_next + 6 * (self.demand - sold)


class Maze(jaxctl.Plant):
    """Ten by ten, with three long walls. The exit is at (9, 9)."""

    bounds, actions = ((0, 0), (9, 9)), (0, 1, 2, 3)

    def reset(self, key):
        return jax.random.randint(key, (), 0, 10), 0

    def step(self, x, u):
        across = jnp.clip(x[0] + jnp.array([1, 0, -1, 0])[u], 0, 9)
        up = jnp.clip(x[1] + jnp.array([0, 1, 0, -1])[u], 0, 9)
        wall = (((up == 2) | (up == 8)) & (across > 0)) | ((up == 5) & (across < 9))
        return jnp.where(wall, x[0], across), jnp.where(wall, x[1], up)

    def cost(self, x, u, x_next):
        return 1.0

    def done(self, x):
        return (x[0] == 9) & (x[1] == 9)


class VanDerPol(jaxctl.ContinuousPlant):
    time_step = 0.05
    bounds, actions = (Motion(-2.0, -2.0), Motion(2.0, 2.0)), jaxctl.Box(-4.0, 4.0)

    def derivative(self, x, u):
        return Motion(x.velocity, (1 - x.position**2) * x.velocity - x.position + u)

    def cost(self, x, u, x_next):
        return x.position**2 + x.velocity**2 + u**2


class Pose(NamedTuple):
    x: float
    y: float
    heading: float


class Unicycle(jaxctl.ContinuousPlant):
    """Parking, which no linear rule can do (Brockett's condition)."""

    time_step = 0.1
    bounds, actions = (Pose(-1, -1, -1), Pose(1, 1, 1)), jaxctl.Box([-1, -2], [1, 2])

    def derivative(self, x, u):
        return Pose(u[0] * trig.cos(x.heading), u[0] * trig.sin(x.heading), u[1])

    def cost(self, x, u, x_next):
        return x.x**2 + x.y**2 + 0.2 * x.heading**2 + 0.2 * u[0] ** 2 + 0.05 * u[1] ** 2


class Levitation(jaxctl.ContinuousPlant):
    """A magnet holds a ball 10 mm below it. It can only pull, and harder the nearer the ball is."""

    time_step = 0.005
    bounds, actions = (Motion(0.008, -0.02), Motion(0.012, 0.02)), jaxctl.Box(0.0, 3.0)

    def derivative(self, x, u):
        gap = jnp.maximum(x.position, 0.002)
        return Motion(x.velocity, 9.81 * (1 - (0.01 * u / gap) ** 2))

    def cost(self, x, u, x_next):
        return (1000 * x.position - 10) ** 2 + (10 * x.velocity) ** 2 + 10 * (u - 1) ** 2


class Tanks(jaxctl.ContinuousPlant):
    """A pump fills one tank, which drains into a second, whose level should be 0.5 m."""

    time_step = 2.0
    bounds, actions = ((0.05, 0.05), (1.0, 1.0)), jaxctl.Box(0.0, 1.0)

    def derivative(self, x, u):
        first, second = (0.02 * jnp.sqrt(jnp.maximum(level, 1e-4)) for level in x)
        return 0.04 * u - first, first - second

    def cost(self, x, u, x_next):
        return 10 * (x[1] - 0.5) ** 2 + 0.1 * u


class Crane(jaxctl.ContinuousPlant):
    """Brings a load on a 2 m rope to rest at the origin. Its trolley's acceleration is limited."""

    time_step = 0.1
    bounds, actions = ((-3.0, -0.5, -0.6, -0.5), (3.0, 0.5, 0.6, 0.5)), jaxctl.Box(-1.5, 1.5)

    def derivative(self, x, u):
        return x[1], u, x[3], -(9.81 * trig.sin(x[2]) + u * trig.cos(x[2])) / 2

    def cost(self, x, u, x_next):
        return (x[0] + 2 * trig.sin(x[2])) ** 2 + 0.5 * x[3] ** 2 + 0.2 * u**2


class RescaledVanDerPol(VanDerPol):
    """The same problem in millimetres and millionths of a cost, with ten times the input range."""

    bounds, actions = (Motion(-2e3, -2.0), Motion(2e3, 2.0)), jaxctl.Box(-40.0, 40.0)

    def derivative(self, x, u):
        rate = super().derivative(Motion(x.position / 1e3, x.velocity), u)
        return Motion(1e3 * rate.position, rate.velocity)

    def cost(self, x, u, x_next):
        return 1e6 * super().cost(Motion(x.position / 1e3, x.velocity), u, x_next)


class RescaledQuadrotor(Quadrotor):
    """The same problem, at a millionth of the cost and with ten times the range of thrust."""

    actions = jaxctl.Box([0.0, 0.0], [60.0, 60.0])

    def cost(self, x, u, x_next):
        return 1e-6 * super().cost(x, u, x_next)

"""Pictures of a plant in one state, as lines. The GIFs and the demo both draw these."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxctl.plants.acrobot import Acrobot
from jaxctl.plants.base import Plant
from jaxctl.plants.cart_pole import CartPole
from jaxctl.plants.double_pole import DoublePole
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.plants.pendulum import Pendulum
from jaxctl.plants.swing_up import SwingUp
from jaxctl.plants.wrappers import Wrapper
from jaxctl.results.colours import BLACK, BLUE, GREEN, GREY, ORANGE, RED

WIDTH, HEIGHT = 480, 200
States = Float[np.ndarray, "steps state"]


class Stroke(NamedTuple):
    """A line with round ends, in pixels from the top left. A single point makes a dot."""

    points: Any
    colour: str
    width: float


def _reach(angle: float, length: float) -> np.ndarray:
    """A rod turned clockwise from upright."""
    return length * np.array([np.sin(angle), -np.cos(angle)])


@functools.singledispatch
def scene(plant: Plant, states: States) -> list[Stroke]:
    """The last of `states`.

    A plant with no picture of its own shows its first two variables, or its only one against time.
    """
    low, high = plant.bounds_rows
    low, high = np.where(
        np.isfinite(high - low), (low, high), (states.min(0) - 1, states.max(0) + 1)
    )
    shares = np.clip((states - low) / (high - low), -0.1, 1.1)[:, :2]
    if shares.shape[1] == 1:
        shares = np.stack([np.arange(len(shares)) / max(len(shares), 100), shares[:, 0]], 1)
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    frame, path = ((20, HEIGHT - 12) + p * (WIDTH - 40, 40 - HEIGHT) for p in (corners, shares))
    return [Stroke(frame, GREY, 1), Stroke(path, BLUE, 1.5), Stroke(path[-1:], ORANGE, 12)]


@scene.register
def _wrapper(plant: Wrapper, states: States) -> list[Stroke]:
    return scene(plant.unwrapped, states[:, : plant.unwrapped.state_size])


def _cart(share: float, level: float, *poles: tuple[float, float, str]) -> list[Stroke]:
    """A cart at that `share` of its track's half, with poles of an angle, a length and a colour."""
    half = WIDTH / 2 - 50
    cart = np.array([WIDTH / 2 + half * share, level])
    ends = [WIDTH / 2 + side * (half + 32) for side in (-1, 1)]
    return [
        Stroke([(end, level + 13) for end in ends], GREY, 2),
        *(Stroke([(end, level + 13), (end, level - 10)], RED, 3) for end in ends),
        Stroke([cart - (20, 0), cart + np.array([20, 0])], BLUE, 22),
        *(Stroke([cart, cart + _reach(angle, size)], colour, 7) for angle, size, colour in poles),
        Stroke([cart], BLACK, 6),
    ]


@scene.register
def _cart_pole(plant: CartPole, states: States) -> list[Stroke]:
    return _cart(states[-1, 0] / plant.track_limit, HEIGHT - 45, (states[-1, 2], 120, ORANGE))


@scene.register
def _swing_up(plant: SwingUp, states: States) -> list[Stroke]:
    return _cart(states[-1, 0] / plant.track_limit, HEIGHT / 2 + 12, (-states[-1, 2], 75, ORANGE))


@scene.register
def _double_pole(plant: DoublePole, states: States) -> list[Stroke]:
    poles = (states[-1, 2], 120, ORANGE), (states[-1, 4], 36, GREEN)
    return _cart(states[-1, 0] / plant.track_limit, HEIGHT - 45, *poles)


def on_hill(plant: MountainCar, position: Any, above: float = 0) -> np.ndarray:
    across = 20 + (WIDTH - 40) * (position - plant.wall) / (plant.track_end - plant.wall)
    return np.stack([across, HEIGHT / 2 + 20 - 62 * np.sin(3 * position) - above], -1)


@scene.register
def _mountain_car(plant: MountainCar, states: States) -> list[Stroke]:
    return [
        Stroke(on_hill(plant, np.linspace(plant.wall, plant.track_end, 60)), GREY, 2),
        Stroke([on_hill(plant, plant.goal, above) for above in (0, 30)], RED, 3),
        Stroke(on_hill(plant, states[-1:, 0], 10), BLUE, 18),
    ]


@scene.register
def _pendulum(plant: Pendulum, states: States) -> list[Stroke]:
    pivot = np.array([WIDTH / 2, HEIGHT / 2])
    return [
        Stroke([pivot, pivot + _reach(-states[-1, 0], 70)], ORANGE, 12),
        Stroke([pivot], BLACK, 6),
    ]


@scene.register
def _acrobot(plant: Acrobot, states: States) -> list[Stroke]:
    pivot, link, (shoulder, elbow) = np.array([WIDTH / 2, HEIGHT / 2]), 38, states[-1, :2]
    joint = pivot - _reach(-shoulder, link)
    return [
        Stroke([(across, HEIGHT / 2 - link) for across in (120, WIDTH - 120)], RED, 1.5),
        Stroke([pivot, joint], BLUE, 9),
        Stroke([joint, joint - _reach(-shoulder - elbow, link)], ORANGE, 9),
        Stroke([pivot], BLACK, 6),
    ]

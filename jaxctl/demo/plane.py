"""Mountain Car's plane of positions and velocities, as a picture."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image, ImageColor

from jaxctl.core.mesh import Mesh
from jaxctl.demo.pictures import svg
from jaxctl.papers.mountain_car.plots.car import POSITION, VELOCITY
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.results.colours import GREY, ORANGE, SKY
from jaxctl.results.scenes import Stroke

SIZE = (440, 350)
_LEFT, _TOP, _WIDTH, _HEIGHT = 66, 6, 362, 298
# The plane's lower left corner on the canvas, and the way to its upper right.
_ORIGIN, _EXTENT = np.array([_LEFT, _TOP + _HEIGHT]), np.array([_WIDTH, -_HEIGHT])
_LOW, _HIGH = np.array(MountainCar().bounds)


def pixels(states: Any) -> np.ndarray:
    return _ORIGIN + _EXTENT * (np.asarray(states) - _LOW) / (_HIGH - _LOW)


def state_at(across: float, down: float) -> list[float]:
    """The state nearest to a point of the canvas, in few enough digits to read."""
    shares = np.clip((np.array([across, down]) - _ORIGIN) / _EXTENT, 0, 1)
    position, velocity = _LOW + shares * (_HIGH - _LOW)
    return [round(float(position), 3), round(float(velocity), 4)]


def _text(x: float, y: float, words: Any, more: str = "") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}"'
    return f'<text {place} font-size="15" text-anchor="middle" {more}>{words}</text>'


def _borders(regions: Any) -> list[Stroke]:
    """The frame of the plane, and the lines between a policy's regions."""
    cuts: Any = getattr(regions, "cuts", ((), ()))
    if isinstance(regions, Mesh):
        cuts = [np.linspace(*e, n + 1) for e, n in zip(regions.edges, regions.shape, strict=True)]
    axes = zip(_LOW, _HIGH, cuts, strict=True)
    zs, vs = ({low, high, *np.clip(inner, low, high)} for low, high, inner in axes)
    lines = [[(z, _LOW[1]), (z, _HIGH[1])] for z in zs]
    lines += [[(_LOW[0], v), (_HIGH[0], v)] for v in vs]
    return [Stroke(pixels(line), GREY, 0.6) for line in lines]


def background(inputs: np.ndarray, regions: Any) -> str:
    """Axes around a map of the policy's input: left, none or right."""
    tints = np.array([ImageColor.getrgb(colour) for colour in (SKY, "white", ORANGE)], np.uint8)
    png, sides = io.BytesIO(), np.sign(np.nan_to_num(inputs[::-1])).astype(int)
    Image.fromarray(tints[sides + 1]).save(png, "PNG")
    box = f'x="{_LEFT}" y="{_TOP}" width="{_WIDTH}" height="{_HEIGHT}"'
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    bottom, middle = _TOP + _HEIGHT, _TOP + _HEIGHT / 2
    return "".join(
        [
            f'<image {box} opacity="0.4" preserveAspectRatio="none" href="{source}"/>',
            svg(_borders(regions)),
            *(_text(pixels([z, 0])[0], bottom + 18, z) for z in (-1, -0.5, 0, 0.5)),
            *(_text(_LEFT - 23, pixels([0, v])[1] + 5, v) for v in (-0.06, -0.03, 0, 0.03, 0.06)),
            _text(_LEFT + _WIDTH / 2, bottom + 38, POSITION),
            _text(13, middle, VELOCITY, f'transform="rotate(-90 13 {middle})"'),
        ]
    )

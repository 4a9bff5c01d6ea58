"""An episode as an animated GIF."""

import math
from typing import IO

import numpy as np
from PIL import Image, ImageDraw

from jaxctl.plants.base import Plant
from jaxctl.results.scenes import HEIGHT, WIDTH, States, scene

_MOST_FRAMES = 400
# Browsers slow down frames of under 20 ms.
_FRAME_MS, _LAST_FRAME_MS = (30, 100), 1000
_SMOOTHING = 3


def _frame(plant: Plant, states: States) -> Image.Image:
    image = Image.new("RGB", (WIDTH * _SMOOTHING, HEIGHT * _SMOOTHING), "white")
    draw = ImageDraw.Draw(image)
    for points, colour, width in scene(plant, states):
        places, radius = np.asarray(points, float) * _SMOOTHING, width * _SMOOTHING / 2
        draw.line(places.ravel().tolist(), colour, round(2 * radius))
        for end in places[[0, -1]]:
            draw.ellipse([*end - radius, *end + radius], colour)
    values = zip(plant.variable_names[:2], states[-1], strict=False)
    words = [f"step {len(states) - 1:,}", *(f"{name} {value:.3g}" for name, value in values)]
    for place, text in enumerate(words):
        draw.text((60 + 420 * place, 18), text, "black", font_size=13 * _SMOOTHING)
    return image.reduce(_SMOOTHING).quantize(32, Image.Quantize.FASTOCTREE)


def write_gif(file: IO[bytes], plant: Plant, states: States) -> None:
    """In real time, if the plant has a `time_step` and the episode is short enough."""
    step_ms = 1000 * float(getattr(plant.unwrapped, "time_step", 0.03))
    stride = max(math.ceil(len(states) / _MOST_FRAMES), math.ceil(_FRAME_MS[0] / max(step_ms, 1)))
    frames = [_frame(plant, states[:end]) for end in (*range(1, len(states), stride), len(states))]
    duration = [int(np.clip(stride * step_ms, *_FRAME_MS))] * (len(frames) - 1) + [_LAST_FRAME_MS]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)

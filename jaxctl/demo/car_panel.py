"""Mountain Car's half of the page."""

import asyncio
import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from nicegui import ui
from PIL import Image, ImageColor

from jaxctl.core.errors import InputError
from jaxctl.demo import widgets
from jaxctl.demo.car_run import CarRun, TrainingRun, open_run
from jaxctl.papers.mountain_car.plots.car import POSITION, VELOCITY
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.results.colours import BLACK, BLUE, GREEN, ORANGE, SKY
from jaxctl.results.scenes import Stroke, on_hill, scene

_POLICIES = {
    1: "uniform",
    2: "partitioned, 2 x 2",
    4: "partitioned, 4 x 4",
    8: "partitioned, 8 x 8",
}
_CANVAS = (620, 470)
# The plane's lower left corner on the canvas, and the way to its upper right.
_ORIGIN, _EXTENT = np.array([75, 420]), np.array([530, -410])
_LOW, _HIGH = MountainCar().bounds_rows


def _pixels(states: Any) -> np.ndarray:
    return _ORIGIN + _EXTENT * (np.asarray(states) - _LOW) / (_HIGH - _LOW)


def _text(x: float, y: float, words: Any, more: str = "") -> str:
    return (
        f'<text x="{x:.0f}" y="{y:.0f}" font-size="14" text-anchor="middle" {more}>{words}</text>'
    )


def _plane(inputs: np.ndarray) -> str:
    """Axes around a map of the policy's input: left, none or right."""
    tints = np.array([ImageColor.getrgb(colour) for colour in (SKY, "white", ORANGE)], np.uint8)
    png = io.BytesIO()
    Image.fromarray(tints[np.sign(inputs[::-1]).astype(int) + 1]).save(png, "PNG")
    left, bottom, width, height = np.abs([*_ORIGIN, *_EXTENT]).tolist()
    top = bottom - height
    box, middle = f'x="{left}" y="{top}" width="{width}" height="{height}"', top + height / 2
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return "".join(
        [
            f'<image {box} opacity="0.4" preserveAspectRatio="none" href="{source}"/>',
            f'<rect {box} fill="none" stroke="grey"/>',
            *(_text(_pixels([z, 0])[0], bottom + 18, z) for z in (-1, -0.5, 0, 0.5)),
            *(_text(left - 24, _pixels([0, v])[1] + 5, v) for v in (-0.06, -0.03, 0, 0.03, 0.06)),
            _text(left + width / 2, bottom + 42, POSITION),
            _text(14, middle, VELOCITY, f'transform="rotate(-90 14 {middle})"'),
        ]
    )


class CarPanel:
    def __init__(self) -> None:
        self._run: CarRun | None = None
        self._paths: list[np.ndarray] = []
        self._time = self._requests = 0
        self._message = widgets.Message()
        with ui.row(wrap=False).classes("w-full"):
            with ui.column().classes("w-72 shrink-0 gap-2"):
                self._cells = ui.radio(_POLICIES, value=8)
                self._seed = ui.number("Seed", value=0).classes("w-full")
                ui.button("Train", on_click=self._train)
                widgets.folder_row(self._save, self._open)
            with ui.grid(columns=2).classes("grow min-w-0"):
                self._pictures()
        ui.timer(widgets.FRAME_SECONDS, self._drive)
        ui.timer(0.01, self._learn)

    def _pictures(self) -> None:
        with ui.column().classes("gap-0"):
            ui.label("Click to start a car. The policy pushes left in blue, and right in yellow.")
            self._plane = ui.interactive_image(size=_CANVAS, on_mouse=self._race, sanitize=False)
            self._plane.classes("w-full").props("id=plane").set_content(_plane(np.zeros((1, 1))))
            self._tracks = self._plane.add_layer()
        with ui.column().classes("gap-0"):
            self._stage = widgets.stage("hill")
            self._stage.set_content(widgets.svg(scene(MountainCar(), np.array([[-np.pi / 6, 0]]))))
            self._score = ui.label().props("id=race").classes("min-h-10")
            lines = {"this policy": BLUE, "sign(v)": BLACK, "optimum": GREEN}
            self._curve = widgets.chart(
                "From held-out starts", "qSGD updates", "time to the goal (steps)", lines
            )

    async def _train(self) -> None:
        await self._make(TrainingRun, self._cells.value, widgets.whole(self._seed.value))

    async def _open(self, folder: Path) -> None:
        await self._make(open_run, folder)

    async def _make(self, make: Any, *arguments: Any) -> None:
        with self._message.catching():
            self._message.say("Preparing...")
            self._requests = request = self._requests + 1
            run = await asyncio.to_thread(make, *arguments)
            if request == self._requests:
                self._run, self._paths = run, []
                self._tracks.set_content("")
                self._score.set_text("")
                self._show(run)

    async def _save(self, folder: Path | None) -> None:
        with self._message.catching():
            if not isinstance(self._run, TrainingRun) or not self._run.finished:
                raise InputError("there is no new run to save: press Train, and let it finish")
            self._message.say("Testing the policy, and saving...")
            result = await asyncio.to_thread(self._run.save, folder)
            self._message.say(f"Saved in {result.summary['config']['out']}")

    async def _learn(self) -> None:
        if isinstance(run := self._run, TrainingRun) and not run.finished:
            await asyncio.to_thread(run.advance)
            if run is self._run:
                self._show(run)

    def _show(self, run: CarRun) -> None:
        self._plane.set_content(_plane(run.inputs))
        (updates, cost), ends = run.curve[-1], (0, max(run.curve[-1][0], 1))
        own = run.curve if updates else [(end, cost) for end in ends]
        levels = ([(end, level) for end in ends] for level in (run.sign_v_cost, run.optimal_cost))
        widgets.plot(self._curve, own, *levels)
        state = (
            "Opened"
            if not isinstance(run, TrainingRun)
            else "Trained"
            if run.finished
            else "Training"
        )
        self._message.say(
            f"{state}: {cost:.2f} steps, {cost / run.optimal_cost - 1:.1%} over the optimum."
        )

    async def _race(self, click: Any) -> None:
        shares = (np.array([click.image_x, click.image_y]) - _ORIGIN) / _EXTENT
        if self._run is None:
            self._message.say("Train or open a policy first.", wrong=True)
        elif np.all((shares >= 0) & (shares <= 1)):
            self._paths = await asyncio.to_thread(self._run.race, _LOW + shares * (_HIGH - _LOW))
            self._time = 0

    def _drive(self) -> None:
        if self._run is None or self._time >= max(map(len, self._paths), default=0):
            return
        self._time += 1
        own, best = (path[: self._time] for path in self._paths)
        tracks = [Stroke(_pixels(best), GREEN, 4), Stroke(_pixels(own), BLUE, 2)]
        self._tracks.set_content(widgets.svg([*tracks, Stroke(_pixels(own[:1]), BLACK, 8)]))
        rival = Stroke(on_hill(self._run.car, best[-1:, 0], 10), GREEN, 11)
        self._stage.set_content(widgets.svg([*scene(self._run.car, own), rival]))
        self._score.set_text(
            f"This policy (blue): {len(own) - 1} steps. Optimal (green): {len(best) - 1}."
        )

"""The cart-pole's half of the page."""

import asyncio
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from nicegui import ui

from jaxctl.core.errors import InputError
from jaxctl.demo import widgets
from jaxctl.demo.pole_run import KINDS, LearningRun, PoleRun, SavedRun, configure
from jaxctl.papers.cart_pole.plots.balancing import LABELS, PHASE_PLANES, longest_so_far
from jaxctl.plants.cart_pole import CartPole
from jaxctl.results.colours import BLUE, GREY, ORANGE, SKY
from jaxctl.results.scenes import scene

_SPEEDS = (1, 3, 10, 100, 1000, math.inf)
_CHART_SECONDS, _CHART_POINTS = 0.4, 300
_WORK_SECONDS = 0.1


class PolePanel:
    def __init__(self) -> None:
        self._run: PoleRun | None = None
        self._running = False
        self._last_frame = self._last_charts = self._owed = 0.0
        self._affordable, self._resets = 1000, 0
        self._message = widgets.Message()
        with ui.row(wrap=False).classes("w-full"):
            with ui.column().classes("w-72 shrink-0 gap-2"):
                self._controls()
            with ui.column().classes("grow min-w-0"):
                self._pictures()
        self._choose_learner()
        # The timer goes with its tab, and nothing else drives the work.
        ui.timer(widgets.FRAME_SECONDS, self._tick)

    def _controls(self) -> None:
        self._kind = ui.toggle(list(KINDS), value="table", on_change=self._choose_learner)
        self._rate = self._factor("Learning rate", 0.001)
        self._discount = self._factor("Discount", 0.001)
        starts = {"fixed": "fixed start", "random": "random start"}
        self._start = ui.toggle(starts, value="random", on_change=self._reset)
        self._seed = ui.number("Seed", value=0, on_change=self._reset).classes("w-full")
        speed = ui.label()
        self._speed = ui.slider(min=0, max=len(_SPEEDS) - 1, value=0).props("id=speed markers")
        words = {1: "real time", math.inf: "flat out"}
        speed.bind_text_from(
            self._speed, "value", lambda i: "Speed: " + words.get(_SPEEDS[i], f"{_SPEEDS[i]}x")
        )
        with ui.row().classes("gap-2"):
            ui.button("Start", on_click=self._begin)
            ui.button("Pause", on_click=lambda: setattr(self, "_running", False))
            ui.button("Reset", on_click=self._reset)
        with ui.row().classes("gap-2"):
            for name, side in (("Push left", -1), ("Push right", 1)):
                ui.button(name, on_click=lambda side=side: self._push(side)).props("outline")
        widgets.folder_row(self._save, self._open)

    def _factor(self, name: str, step: float) -> Any:
        field = ui.number(name, step=10 * step, on_change=self._retune).classes("w-full")
        slider = ui.slider(min=step, max=1, step=step, value=step).props(
            f'aria-label="{name} slider"'
        )
        slider.on("update:model-value", lambda event: field.set_value(event.args), throttle=0.05)
        slider.bind_value_from(field, "value", lambda value: min(max(value or step, step), 1))
        return field

    def _pictures(self) -> None:
        with ui.grid(columns=3).classes("w-full"):
            with ui.column().classes("gap-0"):
                self._stage = widgets.stage("cart")
                self._status = ui.label().props("id=progress")
            steps = "time balanced (steps)"
            self._profile = widgets.chart(
                "Learning profile", "trial", steps, {"this agent": BLUE}, True
            )
            spread = {"90%": SKY, "median": BLUE, "10%": GREY}
            self._spread = widgets.chart(
                "All agents: longest trial so far", "trial", steps, spread, True
            )
            self._planes = [
                widgets.chart("Phase plot", LABELS[across], LABELS[up], {"path": ORANGE})
                for across, up in PHASE_PLANES
            ]

    def _push(self, side: int) -> None:
        if self._run is not None and self._running:
            self._run.push(side)

    def _config(self) -> Any:
        # An empty field is a mistake, where None would mean the default.
        rate, discount = (
            "" if field.value is None else field.value for field in (self._rate, self._discount)
        )
        seed = widgets.whole(self._seed.value)
        return configure(
            self._kind.value,
            learning_rate=rate,
            discount=discount,
            start=self._start.value,
            seed=seed,
        )

    def _choose_learner(self) -> None:
        self._run, preset = None, configure(self._kind.value)
        self._rate.value, self._discount.value = preset.learning_rate, preset.discount
        self._reset()

    def _retune(self) -> None:
        with self._message.catching():
            config = self._config()
            self._message.say("")
            if isinstance(self._run, LearningRun):
                self._run.retune(config)

    def _reset(self) -> None:
        self._run, self._running, self._resets = None, False, self._resets + 1
        self._retune()
        self._stage.set_content(widgets.svg(scene(CartPole(), np.zeros((1, 4)))))
        self._status.set_text("Press Start.")
        for chart in (self._profile, self._spread, *self._planes):
            widgets.plot(chart, *[[]] * len(chart.options["series"]))

    async def _begin(self) -> None:
        with self._message.catching():
            if self._run is None:
                await self._make(LearningRun, self._kind.value, self._config())
            else:
                self._running, self._last_frame = True, time.monotonic()

    async def _open(self, folder: Path) -> None:
        with self._message.catching():
            await self._make(SavedRun, folder)

    async def _make(self, kind: Any, *arguments: Any) -> None:
        self._message.say("Preparing...")
        self._resets = resets = self._resets + 1
        run = await asyncio.to_thread(kind, *arguments)
        if resets == self._resets:
            self._run, self._running, self._last_frame = run, True, time.monotonic()
            self._retune()
            self._message.say(
                f"Playing the best policy of {arguments[0]}" if kind is SavedRun else ""
            )

    async def _save(self, folder: Path | None) -> None:
        with self._message.catching():
            if not isinstance(self._run, LearningRun):
                raise InputError("there is no new run to save: press Start first")
            self._message.say("Testing the agents, and saving...")
            result = await asyncio.to_thread(self._run.save, folder)
            self._message.say(f"Saved in {result.summary['config']['out']}")

    async def _tick(self) -> None:
        run, now = self._run, time.monotonic()
        if run is None or not self._running:
            return
        elapsed, self._last_frame = min(now - self._last_frame, 0.25) + 1e-9, now
        wanted = _SPEEDS[self._speed.value] * elapsed / run.learning.plant.time_step  # type: ignore[attr-defined]
        self._owed, steps = math.modf(min(self._owed + wanted, self._affordable))
        await asyncio.to_thread(run.advance, int(steps))
        if steps == self._affordable:
            pace = _WORK_SECONDS / (time.monotonic() - now)
            self._affordable = max(1000, int(steps * min(pace, 2)))
        if run is self._run:
            self._running &= not run.finished
            self._show(run, charts=now - self._last_charts > _CHART_SECONDS or not self._running)

    def _show(self, run: PoleRun, charts: bool) -> None:
        trail = np.array(run.trail)
        self._stage.set_content(widgets.svg(scene(run.learning.plant, trail)))
        ending = " It has no trials left." if run.finished else ""
        self._status.set_text("Trial {:,}, step {:,}.".format(*run.position) + ending)
        if not charts:
            return
        self._last_charts, curves = time.monotonic(), run.curves
        broken = np.insert(trail, np.flatnonzero(np.diff(run.trail_trials)) + 1, np.nan, axis=0)
        for chart, plane in zip(self._planes, PHASE_PLANES, strict=True):
            widgets.plot(chart, broken[:, plane])
        trials, bands = longest_so_far(curves, getattr(run, "per_point", 1))
        shown = np.unique(np.geomspace(1, len(trials), _CHART_POINTS).round().astype(int)) - 1
        widgets.plot(self._spread, *(np.stack([trials, band], 1)[shown] for band in bands[::-1]))
        # A long trial is the news, so thinning keeps each stretch's longest.
        peaks = np.maximum.reduceat(curves[0, : len(trials)], shown)
        widgets.plot(self._profile, np.stack([trials[shown], peaks], 1)[peaks > 0])

"""Mountain Car's half of the page."""

from typing import Any

from nicegui import ui

from jaxctl.demo import plane
from jaxctl.demo.car_run import UPDATES, CarFrame, Lap
from jaxctl.demo.controls import box, counted
from jaxctl.demo.panel import Panel
from jaxctl.demo.pictures import canvas, chart, plot, svg
from jaxctl.papers.mountain_car.partitions import HELD_OUT_STARTS
from jaxctl.results.colours import BLACK, BLUE, GREEN
from jaxctl.results.scenes import Stroke, on_hill, scene


def outcome(lap: Lap) -> str:
    verb = "arrives in" if lap.arrived else "has still not arrived after"
    return f"{verb} {counted(len(lap.states) - 1, 'step')}"


class CarPanel(Panel):
    introduction = (
        "A car too weak to climb the hill must rock to and fro, and reach the red flag in few "
        "steps. The map shows where its policy pushes left (blue) and right (yellow). The policy "
        "begins as sign(v), which pushes the way that the car is moving. Training then partitions "
        "it: each region between the grey lines learns a rule of its own. Its green rival is an "
        "approximate optimum, found on a fine grid, so it can lose by a few steps. Press Train, "
        "or click the map to race from there."
    )

    def _more_buttons(self) -> None:
        ui.button("Race again", on_click=self._rewind).props("no-caps outline")

    def _settings(self) -> None:
        ui.label("Regions, each with its own rule")
        self.controls.toggle("Regions", "cells", {n: f"{n} x {n}" for n in (1, 2, 4, 8)})

    def _live(self) -> None:
        with box("stack"):
            self._progress = ui.label().classes("steady").props("data-place=progress")
            self._map = canvas("Map of the policy", plane.SIZE, on_mouse=self._click)
            self._tracks = self._map.add_layer().props("aria-hidden=true")
        with box("stack"):
            self._hill = canvas("The cars on the hill")
            with box("tiles pair"):
                self.controls.number("Start position", "position")
                self.controls.number("Start velocity", "velocity")
            self._result = ui.label().classes("steady").props("data-place=race")
        self._start: list[float] = []
        self._time = 0

    def _charts(self) -> None:
        lines = {"this policy": BLUE, "sign(v)": BLACK, "approximate optimum": GREEN}
        self._curve = chart("Mean time to the flag", "updates", "steps", lines)

    def _click(self, click: Any) -> None:
        state = plane.state_at(click.image_x, click.image_y)
        for name, value in zip(("position", "velocity"), state, strict=True):
            self.tab.enter(name, value)

    def _rewind(self) -> None:
        self._time = 0

    def refresh(self) -> None:
        super().refresh()
        frame: Any = self._drawn
        if frame and self._time < max(len(lap.states) for lap in frame.laps):
            self._time += 1
            self._drive(frame)

    def _draw(self, frame: CarFrame) -> None:
        if (start := frame.laps[0].states[0].tolist()) != self._start:
            self._start, self._time = start, 1
        self._drive(frame)
        self._map.set_content(plane.background(frame.inputs, frame.regions))
        own, best = map(outcome, frame.laps)
        self._result.set_text(
            f"From this start, this policy (blue) {own}. The approximate optimum (green) {best}."
        )
        updates, cost = frame.curve[-1]
        self._progress.set_text(
            ("" if self.tab.opened else f"{updates:,} of {UPDATES:,} updates are done. ")
            + f"From {HELD_OUT_STARTS:,} test starts, this policy takes {cost:.2f} steps on "
            f"average, and the approximate optimum {frame.optimal_cost:.2f}."
        )

    def _drive(self, frame: CarFrame) -> None:
        own, best = (lap.states[: max(self._time, 1)] for lap in frame.laps)
        tracks = [Stroke(plane.pixels(best), GREEN, 4), Stroke(plane.pixels(own), BLUE, 2)]
        self._tracks.set_content(svg([*tracks, Stroke(plane.pixels(own[:1]), BLACK, 8)]))
        rival = Stroke(on_hill(frame.car, best[-1:, 0], 10), GREEN, 11)
        self._hill.set_content(svg([*scene(frame.car, own), rival]))

    def _plot(self, frame: CarFrame) -> None:
        costs = frame.curve[0][1], frame.sign_v_cost, frame.optimal_cost
        level, *others = ([(0, cost), (UPDATES, cost)] for cost in costs)
        plot(self._curve, level if self.tab.opened else frame.curve, *others)

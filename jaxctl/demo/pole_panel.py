"""The cart-pole's half of the page."""

import numpy as np
from nicegui import ui

from jaxctl.demo.controls import box, counted
from jaxctl.demo.panel import Panel
from jaxctl.demo.pictures import canvas, chart, plot, svg
from jaxctl.demo.pole_run import PoleFrame, Record
from jaxctl.demo.pole_tab import SPEEDS
from jaxctl.papers.cart_pole.plots.balancing import LABELS, PHASE_PLANES, longest_so_far
from jaxctl.results.colours import BLUE, GREY, ORANGE, PINK, SKY
from jaxctl.results.scenes import Stroke, scene

_CHART_POINTS = 300
# An arrow to the right, which ends just short of the point that it is drawn at.
_ARROW = np.array([(-55, 0), (-10, 0), (-22, -9), (-10, 0), (-22, 9)])


def progress(frame: PoleFrame) -> str:
    if frame.stopped:
        return f"This agent has stopped, after {counted(frame.trial, 'trial')}."
    return f"Trial {frame.trial:,}, step {frame.step:,}."


class PolePanel(Panel):
    introduction = (
        "An agent pushes the blue cart left or right, to keep the orange pole upright. A trial "
        "ends when the pole leans by 12 degrees or the cart reaches a red stop. The agent learns "
        "from those failures alone, by Q-learning, and succeeds when one trial lasts 1,000,000 "
        "steps. Many agents learn at once, and you watch one. Press Train, raise the speed, and "
        "push the pole (a pink arrow)."
    )

    def _more_buttons(self) -> None:
        with box("line"):
            for label, side in (("Push left", -1), ("Push right", 1)):
                self.controls.button(label, self.tab.push, side).props("outline")

    def _settings(self) -> None:
        controls = self.controls
        controls.toggle("Learner", "learner", {"table": "table", "network": "Elman network"})
        note = ui.label(
            "A network takes some random actions while it learns, so its trials stay short. "
            "Save the run and open it, to see the best network play without them."
        )
        controls.follow(lambda: self.tab.settings["learner"] == "network", note.set_visibility)
        controls.toggle("Start", "start", {"fixed": "fixed start", "random": "random start"})
        controls.share("Learning rate", "learning_rate")
        controls.share("Discount", "discount")

    def _live(self) -> None:
        tab, controls = self.tab, self.controls
        self._stage = canvas("The cart and its pole")
        with box("stack"):
            self._progress = ui.label().props("data-place=progress")
            self._score = ui.label().props("data-place=score")
            self._agents = ui.select({0: ""}, label="Agent on show").props("dense outlined")
            controls.follow(self._agent_names, self._name_agents)
            controls.choice(self._agents, "agent")
            controls.follow(lambda: not tab.opened, self._agents.set_visibility)
            play = controls.button("Play", tab.resume).props("outline")
            controls.follow(lambda: tab.opened, play.set_visibility)
            ui.label("Speed, where 1x is real time")
            controls.toggle("Speed", "speed", SPEEDS)

    def _agent_names(self) -> list[str]:
        frame = self.tab.frame
        succeeded = frame.record.succeeded if frame and frame.record else [False]
        return [f"Agent {n}{' has succeeded' * bool(won)}" for n, won in enumerate(succeeded, 1)]

    def _name_agents(self, names: list[str]) -> None:
        self._agents.set_options(dict(enumerate(names)), value=self.tab.entries["agent"])

    def _charts(self) -> None:
        axes = "trial", "time balanced (steps)"
        self._profile = chart("This agent's trials", *axes, {"this agent": BLUE}, log=True)
        spread = {"best tenth": SKY, "median": BLUE, "worst tenth": GREY}
        self._spread = chart("All agents: longest trial so far", *axes, spread, log=True)
        self._planes = [
            chart("This agent's last steps", LABELS[across], LABELS[up], {"path": ORANGE})
            for across, up in PHASE_PLANES
        ]

    def _draw(self, frame: PoleFrame) -> None:
        strokes = scene(frame.plant, frame.trail)
        if frame.pushed:
            tip = next(stroke for stroke in strokes if stroke.colour == ORANGE).points[-1]
            strokes.append(Stroke(tip + frame.pushed * _ARROW, PINK, 5))
        self._stage.set_content(svg(strokes))
        self._progress.set_text(progress(frame))
        won = frame.record.succeeded if frame.record else ()
        self._score.set_text(f"Agents that have succeeded: {sum(won)} of {len(won)}.")
        self._score.set_visibility(frame.record is not None)

    def _plot(self, frame: PoleFrame) -> None:
        for figure, plane in zip(self._planes, PHASE_PLANES, strict=True):
            plot(figure, frame.trail[:, plane])
        for figure in (self._profile, self._spread):
            figure.set_visibility(frame.record is not None)
        if frame.record:
            self._plot_record(frame.record)

    def _plot_record(self, record: Record) -> None:
        trials, bands = longest_so_far(record.curves, record.trials_per_point)
        shown = np.unique(np.geomspace(1, len(trials), _CHART_POINTS).round().astype(int)) - 1
        plot(self._spread, *(np.stack([trials, band], 1)[shown] for band in bands[::-1]))
        # A long trial is the news, so thinning keeps each stretch's longest.
        peaks = np.maximum.reduceat(record.curves[record.agent, : len(trials)], shown)
        plot(self._profile, np.stack([trials[shown], peaks], 1)[peaks > 0])

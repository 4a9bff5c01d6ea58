"""The layout and the controls that both tabs have."""

import time
from typing import Any, ClassVar

from nicegui import ui

from jaxctl.demo.controls import Controls, box

_CHART_SECONDS = 0.4


class Panel:
    """A view of a tab. It keeps no part of the run, so a reload loses nothing."""

    introduction: ClassVar[str]

    def __init__(self, tab: Any) -> None:
        self.tab, self.controls = tab, Controls(tab)
        self._drawn = self._charted = None
        self._charted_title, self._charted_at = "", 0.0
        ui.label(self.introduction)
        with box("layout") as layout:
            with box("stack"):
                self._run_controls()
                with box("tiles"):
                    self._live()
            with box("stack settings"):
                self._all_settings()
            with box("tiles"):
                self._charts()
        # Until a run has its first frame, the pictures would be those of the run before.
        self.controls.follow(
            lambda: "layout preparing" if tab.frame is None else "layout",
            lambda classes: layout.classes(replace=classes),
        )
        self._question()

    def _live(self) -> None:
        """Make the moving pictures, and the controls that belong beside them."""
        raise NotImplementedError

    def _settings(self) -> None:
        """Make the controls that say how to train."""
        raise NotImplementedError

    def _charts(self) -> None:
        raise NotImplementedError

    def _draw(self, frame: Any) -> None:
        raise NotImplementedError

    def _plot(self, frame: Any) -> None:
        raise NotImplementedError

    def refresh(self) -> None:
        self.controls.refresh()
        frame, title, now = self.tab.frame, self.tab.title, time.monotonic()
        if frame is None:
            return
        if frame is not self._drawn:
            self._drawn = frame
            self._draw(frame)
        # Charts cost a browser much, so they may lag a little, but only behind the same run.
        due = title != self._charted_title or now - self._charted_at > _CHART_SECONDS
        if frame is not self._charted and (due or not self.tab.running):
            self._charted, self._charted_title, self._charted_at = frame, title, now
            self._plot(frame)

    def _run_controls(self) -> None:
        tab, controls = self.tab, self.controls
        title = ui.label().classes("title").props("role=status data-place=title")
        controls.follow(lambda: tab.title, title.set_text)
        with box("line"):
            controls.button("Train", tab.train)
            controls.button("Pause", tab.pause).props("outline")
            controls.button("Reset", tab.reset).props("outline")
            self._more_buttons()
        controls.message("run")

    def _more_buttons(self) -> None:
        raise NotImplementedError

    def _all_settings(self) -> None:
        tab, controls = self.tab, self.controls
        # These come first, so that a field's message cannot move Save from under a click.
        controls.folder("Folder to save in", "Save", tab.save, "a new one in results/runs")
        controls.folder("Folder to open", "Open", tab.open, "")
        with box("stack training") as training:
            self._settings()
            controls.number("Seed", "seed")
        note = ui.label("An opened run does not learn. Train or Reset begins a new run.")
        controls.follow(lambda: not tab.opened, training.set_visibility)
        controls.follow(lambda: tab.opened, note.set_visibility)

    def _question(self) -> None:
        tab, controls = self.tab, self.controls
        with ui.dialog().props('aria-label="Discard this run?"') as dialog, ui.card():
            ui.label("The run on show has not been saved. Do you want to discard it?")
            with box("line"):
                controls.button("Keep it", tab.answer, False).props("autofocus")
                controls.button("Discard it", tab.answer, True).props("outline")
        # Escape, or a click outside the question, keeps the run.
        dialog.on("update:model-value", lambda: tab.send(tab.answer, False), [])
        controls.follow(lambda: tab.question, lambda asked: dialog.set_value(asked is not None))

"""What both of the page's panels are made of."""

import contextlib
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nicegui import ui

from jaxctl.core.errors import InputError
from jaxctl.results.colours import BLACK, RED
from jaxctl.results.result import to_json
from jaxctl.results.scenes import HEIGHT, WIDTH, Stroke

FRAME_SECONDS = 0.04


class Message:
    """A line of plain text that says what is happening, or what is wrong."""

    def __init__(self) -> None:
        self._label = ui.label().props("role=status").classes("min-h-5 break-words w-full")

    def say(self, text: str, wrong: bool = False) -> None:
        self._label.set_text(text)
        self._label.style(f"color: {RED if wrong else BLACK}")

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            # The checks are the command line's, whose flags are this page's fields.
            text = re.sub(r"; choose another --out.*", "; choose another folder", str(error))
            self.say(re.sub(r"^--[\w-]+", lambda flag: flag[0][2:].replace("-", " "), text), True)


def whole(value: float | None) -> Any:
    """A number field's value as an int, if it is one. Anything else is left to be refused."""
    return int(value) if value is not None and value % 1 == 0 else "" if value is None else value


def folder_row(save: Callable[[Path | None], Awaitable], load: Callable[[Path], Awaitable]) -> None:
    field = ui.input("Result folder", placeholder="results/runs/my-run").classes("w-full")

    def path() -> Path:
        return Path(field.value.strip().replace("\0", "")).expanduser()

    with ui.row():
        ui.button("Save", on_click=lambda: save(path() if field.value.strip() else None)).props(
            "outline"
        )
        ui.button("Open", on_click=lambda: load(path())).props("outline")


def svg(strokes: Sequence[Stroke]) -> str:
    lines = []
    for points, colour, width in strokes:
        places = np.asarray(points, float)
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in (*places, places[-1]))
        lines.append(f'<polyline points="{path}" stroke="{colour}" stroke-width="{width}"/>')
    return f'<g fill="none" stroke-linecap="round" stroke-linejoin="round">{"".join(lines)}</g>'


def stage(name: str) -> Any:
    """A canvas for a scene. Only numbers ever reach its markup."""
    canvas = ui.interactive_image(size=(WIDTH, HEIGHT), sanitize=False)
    return canvas.classes("w-full").props(f"id={name}")


def chart(title: str, across: str, up: str, lines: dict[str, str], log: bool = False) -> Any:
    """An empty chart, with a line of the given colour for each name."""
    kind: dict[str, Any] = {
        "type": "log" if log else "value",
        "scale": True,
        "nameLocation": "middle",
    }
    kind |= {"axisLabel": {"hideOverlap": True}, "axisLine": {"onZero": False}, "splitNumber": 4}
    series = [
        {
            "type": "line",
            "name": name,
            "data": [],
            "color": colour,
            "symbol": "none",
            "lineStyle": {"width": 1.2},
        }
        for name, colour in lines.items()
    ]
    options = {
        "animation": False,
        "title": {"text": title, "top": 0, "textStyle": {"fontSize": 14, "fontWeight": "normal"}},
        "legend": {"show": len(lines) > 1, "top": 22, "itemWidth": 14, "itemHeight": 2},
        "grid": {"left": 75, "right": 20, "top": 50 if len(lines) > 1 else 30, "bottom": 45},
        "xAxis": kind | {"name": across, "nameGap": 26},
        "yAxis": kind | {"name": up, "nameGap": 58},
        "series": series,
    }
    return ui.echart(options).classes("w-full h-60")


def plot(figure: Any, *lines: Any) -> None:
    """Give each of a chart's lines its points [count, 2]. NaN breaks a line."""
    for series, points in zip(figure.options["series"], lines, strict=True):
        series["data"] = to_json(np.round(np.asarray(points, float), 4))
    figure.update()

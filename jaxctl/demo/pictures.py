"""Drawings and charts. Only numbers and the page's own words ever reach their markup."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from nicegui import ui

from jaxctl.results.result import to_json
from jaxctl.results.scenes import HEIGHT, WIDTH, Stroke


def svg(strokes: Sequence[Stroke]) -> str:
    lines = []
    for points, colour, width in strokes:
        places = np.nan_to_num(np.asarray(points, float))
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in (*places, places[-1]))
        lines.append(f'<polyline points="{path}" stroke="{colour}" stroke-width="{width}"/>')
    return f'<g fill="none" stroke-linecap="round" stroke-linejoin="round">{"".join(lines)}</g>'


def canvas(name: str, size: tuple[int, int] = (WIDTH, HEIGHT), **more: Any) -> Any:
    picture = ui.interactive_image(size=size, sanitize=False, **more)
    return picture.classes("picture").props(f'role=img aria-label="{name}"')


def chart(title: str, across: str, up: str, lines: dict[str, str], log: bool = False) -> Any:
    """An empty chart, with a line of the given colour for each name."""
    axis = {
        "type": "log" if log else "value",
        "scale": True,
        "nameLocation": "middle",
        "axisLabel": {"hideOverlap": True},
        "axisLine": {"onZero": False},
        "splitNumber": 4,
    }
    line = {"type": "line", "data": [], "symbol": "none", "lineStyle": {"width": 1.2}}
    options = {
        "animation": False,
        "title": {"text": title, "top": 0, "textStyle": {"fontSize": 14, "fontWeight": "normal"}},
        "legend": {"show": len(lines) > 1, "top": 22, "itemWidth": 14, "itemHeight": 2},
        "grid": {"left": 75, "right": 20, "top": 50 if len(lines) > 1 else 30, "bottom": 45},
        "xAxis": axis | {"name": across, "nameGap": 26},
        "yAxis": axis | {"name": up, "nameGap": 58},
        "series": [line | {"name": name, "color": colour} for name, colour in lines.items()],
    }
    return ui.echart(options).props(f'role=img aria-label="{title}: {up} against {across}"')


def plot(figure: Any, *lines: Any) -> None:
    """Give each of a chart's lines its points [count, 2]. NaN breaks a line."""
    for series, points in zip(figure.options["series"], lines, strict=True):
        series["data"] = to_json(np.round(np.asarray(points, float), 4))
    figure.update()

"""A sweep's arrays by their axes: as a tidy table, and for xarray."""

import csv
import io
import itertools
from typing import IO, Any

import numpy as np

from jaxctl.engine.checkpoints import Arrays

METRICS = (
    "test_cost",
    "test_steps",
    "validation_cost",
    "validation_steps",
    "kept_iteration",
    "live_steps",
    "diverged",
    "failure_rate",
)
_ESTIMATES = ("median", "interquartile_mean", "best_improves")


def _as_text(label: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{label}" if isinstance(label, str) and label.startswith(tuple("=+-@\t\r")) else label


def write_table(file: IO[bytes], labels: Arrays, arrays: Arrays) -> None:
    """One row for each setting and restart."""
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    table = csv.writer(text, lineterminator="\n")
    metrics = [name for name in METRICS if name in arrays]
    table.writerow([*labels, "restart", *metrics])
    axes = [list(map(_as_text, values.tolist())) for values in labels.values()]
    places = np.ndindex(arrays["rank"].shape)
    for setting, place in zip(itertools.product(*axes), places, strict=True):
        columns = [arrays[name][place].astype(str).tolist() for name in metrics]
        table.writerows(
            [*setting, restart, *row] for restart, row in enumerate(zip(*columns, strict=True))
        )
    text.detach()


def to_dataset(labels: Arrays, arrays: Arrays) -> Any:
    try:
        import xarray
    except ModuleNotFoundError:
        raise ModuleNotFoundError("to_xarray needs jaxctl's `xarray` extra") from None
    inner: dict[str, tuple[str, ...]] = dict.fromkeys(METRICS, ("restart",))
    inner |= dict.fromkeys(("curve_cost", "curve_steps", "curve_live_steps"), ("restart", "record"))
    inner |= dict.fromkeys(_ESTIMATES, ("estimate",))
    inner |= {"curve_iteration": ("record",), "rank": (), "best_restart": ()}
    data = {
        name: ((*labels, *last), arrays[name]) for name, last in inner.items() if name in arrays
    }
    more = {
        "restart": np.arange(arrays["diverged"].shape[-1]),
        "estimate": ["value", "low", "high"],
    }
    return xarray.Dataset(data, labels | more)

"""The primitives that move elements about. Most of them only change an element's index."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from jaxctl.results.export.language import grouped
from jaxctl.results.export.program import (
    BOOL,
    INT,
    Index,
    Program,
    Value,
    flat,
    plus,
    times,
    variable,
)

Shape = tuple[int, ...]


def view(x: Value, shape: Sequence[int], place: Callable[[Index], Index]) -> Value:
    return Value(tuple(shape), x.dtype, lambda index: x.at(place(index)), x.computed)


def _still_known(result: Value, x: Value, move: Callable[[np.ndarray], Any]) -> Value:
    """A row of a table, or a table repeated, is a constant that needs no table of its own."""
    if x.known is None:
        return result
    return result._replace(known=np.asarray(move(x.known)), source=x.source)


def broadcast_in_dim(
    program: Program, x: Value, *, shape: Shape, broadcast_dimensions: Sequence[int], **_: Any
) -> Value:
    source = program.stored(x) if math.prod(shape) > x.size else x
    axes = list(zip(broadcast_dimensions, x.shape, strict=True))
    spread = view(source, shape, lambda index: [index[axis] if n > 1 else 0 for axis, n in axes])
    padded = [dict(axes).get(axis, 1) for axis in range(len(shape))]
    return _still_known(spread, x, lambda known: np.broadcast_to(known.reshape(padded), shape))


def reshape(program: Program, x: Value, *, shape: Shape, dimensions: Any = None, **_: Any) -> Value:
    if dimensions is not None:
        x = _transpose(program, x, permutation=dimensions)
    if x.name and x.size > 1:
        return variable(x.name, shape, x.dtype)
    if [size for size in x.shape if size > 1] == [size for size in shape if size > 1]:

        def same(index: Index) -> Index:
            long = (at for at, size in zip(index, shape, strict=True) if size > 1)
            return [next(long) if size > 1 else 0 for size in x.shape]

        return _still_known(view(x, shape, same), x, lambda known: known.reshape(shape))

    def unravelled(index: Index) -> Index:
        if isinstance(place := flat(index, shape), int):
            return [int(at) for at in np.unravel_index(place, x.shape)]
        strides = (math.prod(x.shape[axis + 1 :]) for axis in range(len(x.shape)))
        wholes = (grouped(place) + f" {program.language.quotient} {n}" * (n > 1) for n in strides)
        return [f"{at} % {n}" if n > 1 else 0 for at, n in zip(wholes, x.shape, strict=True)]

    return view(x, shape, unravelled)


def _transpose(_: Program, x: Value, *, permutation: Sequence[int], **__: Any) -> Value:
    shape = [x.shape[axis] for axis in permutation]
    return view(x, shape, lambda index: [index[axis] for axis in np.argsort(permutation).tolist()])


def _slice(
    _: Program, x: Value, *, shape: Shape, start_indices: Shape, limit_indices: Shape, strides: Any
) -> Value:
    steps = strides or [1] * len(shape)
    part = view(x, shape, lambda index: _from(start_indices)(list(map(times, index, steps))))
    where = tuple(map(slice, start_indices, limit_indices, steps))
    return _still_known(part, x, lambda known: known[where])


def _rev(_: Program, x: Value, *, dimensions: Sequence[int], **__: Any) -> Value:
    def mirrored(index: Index) -> Index:
        return [
            backwards(at, x.shape[axis]) if axis in dimensions else at
            for axis, at in enumerate(index)
        ]

    return view(x, x.shape, mirrored)


def backwards(at: int | str, size: int) -> int | str:
    return f"{size - 1} - {grouped(at)}" if isinstance(at, str) else size - 1 - at


def _concatenate(program: Program, *xs: Value, shape: Shape, dimension: int, **_: Any) -> Value:
    whole = program.declare(shape, xs[0].dtype)
    firsts = itertools.accumulate((x.shape[dimension] for x in xs), initial=0)
    for x, first in zip(xs, firsts, strict=False):
        corner = [first * (axis == dimension) for axis in range(len(shape))]
        program.write(whole, x, _from(corner))
    return whole


def _from(corner: Index) -> Callable[[Index], Index]:
    return lambda index: list(map(plus, corner, index))


def _clipped(program: Program, start: str, dtype: np.dtype, last: int) -> str:
    """As in JAX, an index that is out of range is moved to the nearest end."""
    start = start if dtype == INT else program.language.cast(start, INT)
    return program.apply("clip", INT, start, str(last))


def _corner(program: Program, x: Value, starts: Sequence[Value], window: Shape) -> Index:
    """Where a window that is asked for at `starts` lies within `x`."""
    corner: list[int | str] = []
    for start, size, width in zip(starts, x.shape, window, strict=True):
        if start.known is not None:
            corner.append(int(np.clip(int(start.known), 0, size - width)))
        else:
            text = _clipped(program, start.text, start.dtype, size - width)
            corner.append(program.copy(variable(text, (), INT)).text)
    return corner


def _dynamic_slice(program: Program, x: Value, *starts: Value, shape: Shape, **_: Any) -> Value:
    return view(x, shape, _from(_corner(program, x, starts, shape)))


def _dynamic_update_slice(
    program: Program, x: Value, new: Value, *starts: Value, **_: Any
) -> Value:
    corner = _corner(program, x, starts, new.shape)
    program.write(result := program.mutable(x), new, _from(corner))
    return result


def _locate(
    program: Program, x: Value, starts: Value, index: Index, axes: Any, window: Sequence[int]
) -> tuple[Index, str]:
    """The place in `x` of one element of a gather or a scatter, and a test that it is in range.

    `axes` are XLA's dimension numbers, which the two give in the same order. The test is empty if
    it would always pass.
    """
    window_axes, dropped, indexed, shared, shared_in_starts = axes
    batch = [at for axis, at in enumerate(index) if axis not in window_axes]
    offsets, tests = (index[axis] for axis in window_axes), []
    place = [0 if axis in (*dropped, *shared) else next(offsets) for axis in range(len(x.shape))]
    for axis, twin in zip(shared, shared_in_starts, strict=True):
        place[axis] = batch[twin]
    for column, axis in enumerate(indexed):
        start, last = starts.at([*batch, column]), x.shape[axis] - window[axis]
        known = None if starts.known is None else starts.known[..., column]
        if known is None or not 0 <= known.min() <= known.max() <= last:
            asked = start if starts.dtype == INT else program.language.cast(start, INT)
            start = _clipped(program, asked, INT, last)
            tests.append(program.apply("eq", BOOL, asked, start))
        place[axis] = plus(grouped(start), place[axis])
    return place, " & ".join(map(grouped, tests))


def _gather(program: Program, x: Value, starts: Value, *, shape: Shape, **params: Any) -> Value:
    x, starts, axes = program.stored(x), program.stored(starts), params["dimension_numbers"]

    def at(index: Index) -> str:
        place, inside = _locate(program, x, starts, index, axes, params["slice_sizes"])
        if not inside or params["mode"] != GatherScatterMode.FILL_OR_DROP:
            return x.at(place)
        fill = program.language.literal(x.dtype.type(params["fill_value"]))
        return program.apply("where", x.dtype, inside, x.at(place), fill)

    return Value(shape, x.dtype, at, computed=True)


def _scatter(operation: str | None) -> Callable[..., Value]:
    def scatter(program: Program, x: Value, starts: Value, new: Value, **params: Any) -> Value:
        result, starts, axes = (
            program.mutable(x),
            program.stored(starts),
            params["dimension_numbers"],
        )
        widths = (new.shape[axis] for axis in axes[0])
        window = [
            1 if axis in (*axes[1], *axes[3]) else next(widths) for axis in range(len(x.shape))
        ]
        with program.loop(new.shape) as index:
            place, inside = _locate(program, x, starts, index, axes, window)
            old, text = result.at(place), new.at(index)
            text = program.apply(operation, x.dtype, old, text) if operation else text
            if inside and params["mode"] != GatherScatterMode.CLIP:
                text = program.apply("where", x.dtype, inside, text, old)
            program.write(result, variable(text, (), x.dtype), lambda _: place)
        return result

    return scatter


# Each takes the operands, the primitive's parameters, and the `shape` of the result.
MOVES: dict[str, Callable[..., Value]] = {
    "broadcast_in_dim": broadcast_in_dim,
    "reshape": reshape,
    "squeeze": lambda program, x, shape, **_: reshape(program, x, shape=shape),
    "transpose": _transpose,
    "slice": _slice,
    "rev": _rev,
    "concatenate": _concatenate,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter(None),
    **{f"scatter_{name}": _scatter(name) for name in ("add", "sub", "mul", "min", "max")},
}

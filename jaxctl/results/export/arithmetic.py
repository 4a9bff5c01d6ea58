"""The primitives that compute: on each element, or along axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxctl.results.export.indexing import broadcast_in_dim
from jaxctl.results.export.program import BOOL, INT, Index, Program, Value

# An operand that is longer than this gets a line of its own.
_LONGEST_OPERAND = 44
REDUCTIONS = {f"reduce_{name}": name for name in ("max", "min", "and", "or", "xor")} | {
    "reduce_sum": "add",
    "reduce_prod": "mul",
}


def elementwise(program: Program, name: str, operands: Sequence[Value], result: Any) -> Value:
    """`result` has the shape and the dtype of the outcome."""
    if name in ("lt", "ge") and operands[0].dtype.kind == "u" and _always(operands[1], 0):
        # C compilers warn of a comparison that has only one outcome.
        return program.constant(np.full(result.shape, name == "ge"))
    if name in ("pow", "mul"):
        operands = [convert(program, x, result.dtype) for x in operands]
    operands = [_operand(program, x, result.shape) for x in operands]
    neutral = 1 if name == "mul" else 0
    if name in ("add", "sub", "mul") and _always(operands[1], neutral):
        return operands[0]
    if name in ("add", "mul") and _always(operands[0], neutral):
        return operands[1]
    if name == "select_n":
        which, no, yes = operands
        if _always(which, True) or _always(which, False):
            return yes if _always(which, True) else no
        name, operands = "where", [which, yes, no]

    def at(index: Index) -> str:
        return program.apply(name, result.dtype, *(x.at(index) for x in operands))

    return Value(result.shape, result.dtype, at, computed=True)


def _always(x: Value, number: int) -> bool:
    return x.known is not None and bool(np.all(x.known == number))


def _operand(program: Program, x: Value, shape: tuple[int, ...]) -> Value:
    x = program.stored(x) if len(x.text) > _LONGEST_OPERAND else x
    if x.shape == shape:
        return x
    return broadcast_in_dim(program, x, shape=shape, broadcast_dimensions=range(len(x.shape)))


def convert(program: Program, x: Value, dtype: np.dtype) -> Value:
    if x.dtype == dtype:
        return x
    x = _operand(program, x, x.shape)

    def at(index: Index) -> str:
        if dtype == BOOL:
            return program.apply("ne", BOOL, x.at(index), "0")
        if x.dtype.kind == "f":
            return program.apply("to_int", INT, x.at(index))
        return program.language.cast(x.at(index), dtype)

    return Value(x.shape, dtype, at, computed=True)


def reduce(program: Program, name: str, x: Value, axes: Sequence[int]) -> Value:
    """The terms are combined in order, so every language rounds alike."""
    operation = REDUCTIONS[name]
    if x.dtype == BOOL:
        operation = {"max": "or", "min": "and"}.get(operation, operation)
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    total = program.mutable(program.constant(np.full(shape, _neutral(operation, x.dtype))))
    with program.loop([x.shape[axis] for axis in axes]) as term:

        def at(index: Index) -> str:
            along, others = dict(zip(axes, term, strict=True)), iter(index)
            place = [along[axis] if axis in axes else next(others) for axis in range(len(x.shape))]
            return program.apply(operation, x.dtype, total.at(index), x.at(place))

        program.write(total, Value(shape, x.dtype, at))
    return total


def _neutral(operation: str, dtype: np.dtype) -> np.ndarray:
    number: float = {"mul": 1, "and": -1}.get(operation, 0)
    if operation in ("max", "min"):
        ends = (
            (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        number = ends[operation == "min"]
    return np.array(number).astype(dtype)

"""Turning a program that JAX has traced into statements."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend.core
import jax.extend.source_info_util
import numpy as np

from jaxctl.core.randomness import is_key
from jaxctl.results.export import arithmetic
from jaxctl.results.export.indexing import MOVES, backwards, view
from jaxctl.results.export.program import BOOL, INT, Index, Program, Value
from jaxctl.results.export.rewrites import REWRITES

_CALLS = """
    checkpoint closed_call core_call custom_jvp_call custom_vjp_call custom_vmap_call eval_jaxpr jit
    remat2
""".split()  # noqa: SIM905
_IDENTITIES = ("copy", "device_put", "name", "optimization_barrier", "stage", "stop_gradient")
# These give a constant a new index, where JAX would compile a program and make another table.
_KEEP_CONSTANTS = ("broadcast_in_dim", "slice", "squeeze", "unstack")


def translate(program: Program, traced: Any, arguments: Sequence[Value]) -> list[Value]:
    """Add what the jaxpr `traced` does to `program`, and give its results."""
    jaxpr = getattr(traced, "jaxpr", traced)
    values: dict[Any, Value] = {}
    atoms = [atom for equation in jaxpr.eqns for atom in equation.invars] + list(jaxpr.outvars)
    uses = collections.Counter(map(id, atoms))

    def read(atom: Any) -> Value:
        if hasattr(atom, "val"):
            return program.constant(np.asarray(atom.val).astype(atom.aval.dtype))
        return values[atom]

    def keep(atoms: Sequence[Any], results: Sequence[Value]) -> None:
        for atom, value in zip(atoms, results, strict=True):
            values[atom] = program.stored(value) if uses[id(atom)] > 1 else value

    keep(jaxpr.constvars, [known(program, each) for each in getattr(traced, "consts", ())])
    keep(jaxpr.invars, arguments)
    for equation in jaxpr.eqns:
        # One without results only prints or checks.
        if equation.outvars:
            program.origins.append(equation.source_info)
            keep(equation.outvars, _apply(program, equation, [read(a) for a in equation.invars]))
            program.origins.pop()
    return [read(atom) for atom in jaxpr.outvars]


def known(program: Program, array: Any, source: str = "") -> Value:
    if isinstance(array, jax.Array) and is_key(array):
        # Only an operation that is refused can read a key at run time.
        return Value(array.shape, array.dtype, lambda _: "key", known=array)
    return program.constant(np.asarray(array, jax.dtypes.result_type(array)), source)


def _name(equation: Any, operands: Sequence[Value]) -> str:
    """The primitive's name, or another where its parameters or dtypes change what it does."""
    name, params = equation.primitive.name.replace("-", "_"), equation.params
    kind = getattr(operands[0].dtype, "kind", "key") if operands else ""
    dtype = equation.outvars[0].aval.dtype
    variants = {
        ("select_n", kind != "b"): "select_by_number",
        ("round", params.get("rounding_method") == 0): "round_away",
        ("abs", kind != "f"): "abs_int",
        ("max", kind == "b"): "or",
        ("min", kind == "b"): "and",
        ("shift_right_logical", kind == "u"): "shift_right",
        ("shift_right_arithmetic", kind == "i"): "shift_right",
        ("while", name == "while" and params["cond_jaxpr"].out_avals[0].ndim > 0): "while_in_lanes",
        ("scatter", params.get("update_jaxpr") is not None): "scatter_apply",
        ("convert_element_type", kind == "f" and dtype.name[0] in "iu" and dtype != INT): (
            f"conversion of a real to {dtype}"
        ),
    }
    return variants.get((name, True), name)


def _apply(program: Program, equation: Any, operands: list[Value]) -> list[Value]:
    name, params = _name(equation, operands), equation.params
    results = [atom.aval for atom in equation.outvars]
    if name in _IDENTITIES:
        return operands
    if name in _CALLS:
        # A custom derivative or batching rule is no jaxpr, so the only one is the function itself.
        return translate(program, next(filter(_is_jaxpr, params.values())), operands)
    if name == "call_hi_primitive":
        return _rewritten(program, equation.primitive.to_lojax, equation, operands)
    if not any(result.size for result in results):
        return [program.constant(np.zeros(each.shape, each.dtype)) for each in results]
    fixed = all(x.known is not None for x in operands) and not equation.effects
    if fixed and (name not in _KEEP_CONSTANTS or is_key(results[0])):
        return _folded(program, equation, operands)
    odd = [each.dtype for each in results if each.dtype.name not in program.language.types]
    if odd and not fixed:
        return _refused(program, operands, results, f"`{name}` with values of type {odd[0]}")
    if name in _CONTROL:
        return _CONTROL[name](program, [program.stored(x) for x in operands], results, params)
    if name in REWRITES:
        return _rewritten(program, REWRITES[name], equation, operands)
    if name in MOVES:
        return [MOVES[name](program, *operands, **params | {"shape": results[0].shape})]
    if name in arithmetic.REDUCTIONS:
        return [arithmetic.reduce(program, name, operands[0], params["axes"])]
    if name == "convert_element_type":
        return [arithmetic.convert(program, operands[0], results[0].dtype)]
    if name in program.language.operations or name == "select_n":
        return [arithmetic.elementwise(program, name, operands, results[0])]
    return _refused(program, operands, results, f"`{name}`")


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, jax.extend.core.Jaxpr | jax.extend.core.ClosedJaxpr)


def _folded(program: Program, equation: Any, operands: list[Value]) -> list[Value]:
    """JAX computes what depends on no observation, so that part can use any operation."""
    results = equation.primitive.bind(*(x.known for x in operands), **equation.params)
    source = max(operands, key=lambda x: x.size).source if operands else ""
    return [known(program, each, source) for each in jax.tree.leaves(results)]


def _rewritten(
    program: Program, rule: Callable, equation: Any, operands: list[Value]
) -> list[Value]:
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
    traced = jax.make_jaxpr(functools.partial(rule, **equation.params))(*shapes)
    return translate(program, traced, operands)


def _refused(program: Program, operands: list[Value], results: list[Any], what: str) -> list[Value]:
    place = jax.extend.source_info_util.summarize(program.origins[0])
    problem = f"cannot export the operation {what}, which the policy uses at {place}"
    return [program.refuse(problem, operands, result) for result in results]


def _scan(program: Program, operands: list[Value], results: list[Any], params: Any) -> list[Value]:
    # JAX 0.12 gives the groups of operands themselves, and earlier versions their sizes.
    if "ft_in" in params:
        fixed, carried, _ = map(len, params["ft_in"].unpack())
    else:
        fixed, carried = params["num_consts"], params["num_carry"]
    carry = [program.mutable(x) for x in operands[fixed : fixed + carried]]
    stacks = [program.declare(each.shape, each.dtype) for each in results[carried:]]
    if params["length"] == 0:
        return carry + stacks
    with program.loop([params["length"]]) as (turn,):

        def in_turn(index: Index) -> Index:
            return [backwards(turn, params["length"]) if params["reverse"] else turn, *index]

        rows = [view(x, x.shape[1:], in_turn) for x in operands[fixed + carried :]]
        found = translate(program, params["jaxpr"], operands[:fixed] + carry + rows)
        for stack, row in zip(stacks, found[carried:], strict=True):
            program.write(stack, row, in_turn)
        program.write_all(carry, found[:carried])
    return carry + stacks


def _while(program: Program, operands: list[Value], _: list[Any], params: Any) -> list[Value]:
    tested, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    carry = [program.mutable(x) for x in operands[fixed:]]

    def test() -> Value:
        return translate(program, params["cond_jaxpr"], operands[:tested] + carry)[0]

    going = program.mutable(test())
    with program.block("while", going.text):
        found = translate(program, params["body_jaxpr"], operands[tested:fixed] + carry)
        program.write_all(carry, found)
        program.write(going, test())
    return carry


def _cond(program: Program, operands: list[Value], results: list[Any], params: Any) -> list[Value]:
    (which, *rest), branches = operands, params["branches"]
    if which.known is not None:
        return translate(program, branches[int(which.known)], rest)
    found = [program.mutable(program.constant(np.zeros(x.shape, x.dtype))) for x in results]
    for number, branch in enumerate(branches):
        with program.block("if", program.apply("eq", BOOL, which.text, str(number))):
            program.write_all(found, translate(program, branch, rest))
    return found


_CONTROL = {"scan": _scan, "while": _while, "cond": _cond}

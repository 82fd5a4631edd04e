"""JAX's primitives as ONNX nodes. Whatever depends on no input is computed now."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from episodic_rl.exporting.graph import Graph, Traced, Value

_ELEMENTWISE = {
    name: name.title()
    for name in [
        "abs",
        "add",
        "and",
        "ceil",
        "cos",
        "div",
        "erf",
        "exp",
        "floor",
        "log",
        "max",
        "min",
        "mul",
        "neg",
        "not",
        "or",
        "pow",
        "sign",
        "sin",
        "sqrt",
        "sub",
        "tanh",
        "xor",
    ]
}
_ELEMENTWISE |= {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater"}
_ELEMENTWISE |= {"ge": "GreaterOrEqual", "logistic": "Sigmoid", "add_any": "Add"}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_REDUCTIONS |= {"argmax": "ArgMax", "argmin": "ArgMin"}
# Primitives that only move elements, with the arguments that they move. The others must be known.
_MOVES = dict.fromkeys(("concatenate", "pad", "stack"), slice(None)) | {"select_n": slice(1, None)}
_MOVES |= dict.fromkeys(
    (
        "broadcast_in_dim",
        "copy",
        "copy_p",
        "dynamic_slice",
        "gather",
        "reshape",
        "rev",
        "slice",
        "split",
        "squeeze",
        "stop_gradient",
        "tile",
        "transpose",
        "unstack",
    ),
    slice(1),
)
_CALLS = "jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"


def translate(graph: Graph, closed: Any, arguments: Sequence[Value]) -> list[Value]:
    """Returns the results of a jaxpr, having added the nodes that compute them."""
    jaxpr, consts = getattr(closed, "jaxpr", closed), map(np.asarray, getattr(closed, "consts", ()))
    known: dict[Any, Value] = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *arguments]))

    def read(atom: Any) -> Value:
        return np.asarray(atom.val, atom.aval.dtype) if hasattr(atom, "val") else known[atom]

    for equation in jaxpr.eqns:
        known.update(
            zip(equation.outvars, _apply(graph, equation, list(map(read, equation.invars))))
        )
    return list(map(read, jaxpr.outvars))


def _apply(graph: Graph, equation: JaxprEqn, values: list[Any]) -> list[Value]:
    name = equation.primitive.name
    params = equation.params
    traced = [isinstance(x, Traced) for x in values]
    results: list[Any] = [var.aval for var in equation.outvars]
    if name in _CALLS and (made := _fused(graph, params.get("name"), values)):
        return [made]
    if name in _CALLS:
        return translate(graph, params.get("jaxpr") or params["call_jaxpr"], values)
    if name == "scan":
        return _scan(graph, equation, values)
    if not any(traced):
        return _bind(equation, values)
    if not any(x.size for x in results):
        return [np.zeros(x.shape, x.dtype) for x in results]
    if name in _MOVES and sum(traced[_MOVES[name]]) == sum(traced):
        values[_MOVES[name]] = [graph.ids(x).astype(np.int32) for x in values[_MOVES[name]]]
        clipped = {"mode": jax.lax.GatherScatterMode.CLIP} if name == "gather" else {}
        moved = _bind(equation, values, **clipped)
        return [Traced(ids.astype(np.int64), x.dtype) for ids, x in zip(moved, results)]
    if name.startswith("cum") and results[0].shape[params["axis"]] == 1:
        return values
    rule = _reduce if name in _REDUCTIONS else _RULES.get(name, _elementwise)
    return [rule(graph, name, params, values, results[0])]


def _fused(graph: Graph, call: str | None, values: list[Value]) -> Traced | None:
    """Returns the result of a jitted function that ONNX has as one node, which runs faster."""
    match call, values:
        case "leaky_relu", [Traced() as x]:
            made = graph.node("LeakyRelu", graph.tensor(x.ids))
        case "one_layer_norm", [Traced() as x, np.ndarray() as scale, np.ndarray() as bias, small]:
            row = graph.tensor(x.ids)
            made = graph.node("LayerNormalization", row, scale, bias, epsilon=float(small))  # type: ignore[arg-type]
        case _:
            return None
    return graph.traced(made, x.ids.shape, x.dtype)


def _bind(equation: JaxprEqn, values: list[np.ndarray], **changed: object) -> list[Any]:
    found = equation.primitive.bind(*map(jax.numpy.asarray, values), **equation.params | changed)
    return list(map(np.asarray, found if equation.primitive.multiple_results else [found]))


def _refusal(name: str) -> ValueError:
    return ValueError(
        f"the network uses JAX's `{name}` in a way that export cannot express in ONNX; write that "
        "part of your core or encoder with other operations, or serve it with load_policy"
    )


def _scan(graph: Graph, equation: JaxprEqn, values: list[Value]) -> list[Value]:
    """Unrolls it. The arguments that have one axis more than the body takes are those scanned."""
    body, length = equation.params["jaxpr"], equation.params["length"]
    fixed = sum(a.aval.shape == b.shape for a, b in zip(equation.invars, body.in_avals))  # type: ignore[attr-defined]
    carried = sum(a.aval.shape == b.shape for a, b in zip(equation.outvars, body.out_avals))  # type: ignore[attr-defined]
    consts, carry, steps = values[: fixed - carried], values[fixed - carried : fixed], {}
    for t in range(length)[:: -1 if equation.params["reverse"] else 1]:
        now = [x._replace(ids=x.ids[t]) if isinstance(x, Traced) else x[t] for x in values[fixed:]]
        found = translate(graph, body, [*consts, *carry, *now])
        carry, steps[t] = found[:carried], found[carried:]
    outputs = zip(*(steps[t] for t in range(length)))
    return [*carry, *(Traced(np.stack(list(map(graph.ids, x))), x[0].dtype) for x in outputs)]


def _elementwise(graph: Graph, name: str, params: dict, values: list[Value], result: Any) -> Value:
    """It works in the order in which its first argument is held, which saves rearranging that."""
    first = next(np.broadcast_to(x.ids, result.shape) for x in values if isinstance(x, Traced))
    order = (
        np.argsort(first, axis=None)
        if len(np.unique(first)) == first.size
        else np.arange(first.size)
    )

    def operand(value: Value) -> Any:
        flat = np.broadcast_to(
            value.ids if isinstance(value, Traced) else value, result.shape
        ).ravel()[order]
        flat = flat[:1] if (flat == flat[0]).all() else flat
        return graph.tensor(flat) if isinstance(value, Traced) else flat

    made = _formula(graph, name, params, list(map(operand, values)), values[-1].dtype, result.dtype)
    if all((x == x.flat[0]).all() for x in (v.ids if isinstance(v, Traced) else v for v in values)):
        return Traced(
            np.broadcast_to(graph.traced(made, (), result.dtype).ids, result.shape), result.dtype
        )
    ids = graph.traced(made, (result.size,), result.dtype).ids
    return Traced(ids[np.argsort(order)].reshape(result.shape), result.dtype)


def _formula(
    graph: Graph, name: str, params: dict, x: list, given: np.dtype, dtype: np.dtype
) -> str:
    node, one = graph.node, np.ones((), given)
    if name in _ELEMENTWISE:
        return node(_ELEMENTWISE[name], *x)
    if name == "select_n" and len(x) == 3 and given.kind == "b":
        return node("Or", node("And", x[0], x[2]), node("And", node("Not", x[0]), x[1]))
    formulas: dict[str, Callable[[], str]] = {
        "clamp": lambda: node("Min", node("Max", x[1], x[0]), x[2]),
        "convert_element_type": lambda: x[0] if given == dtype else graph.cast(x[0], dtype),
        "erfc": lambda: node("Sub", one, node("Erf", *x)),
        "expm1": lambda: node("Sub", node("Exp", *x), one),
        "integer_pow": lambda: node("Pow", *x, one * params["y"]),
        "log1p": lambda: node("Log", node("Add", *x, one)),
        "ne": lambda: node("Not", node("Equal", *x)),
        "rem": lambda: node("Mod", *x, fmod=1),
        "rsqrt": lambda: node("Reciprocal", node("Sqrt", *x)),
        "select_n": lambda: node("Where", *x[:1], *x[:0:-1]),
        "square": lambda: node("Mul", *x, *x),
    }
    if name not in formulas or len(x) > 3:
        raise _refusal(name)
    return formulas[name]()


def _grouped(array: np.ndarray, *groups: Sequence[int]) -> np.ndarray:
    """Returns an array with one axis for each group of its axes."""
    sizes = [math.prod(array.shape[axis] for axis in group) for group in groups]
    return array.transpose([axis for group in groups for axis in group]).reshape(sizes)


def _others(ndim: int, *taken: int) -> list[int]:
    return [axis for axis in range(ndim) if axis not in taken]


def _reduce(graph: Graph, name: str, params: dict, values: list[Traced], result: Any) -> Value:
    ids, axes, kind = values[0].ids, params["axes"], _REDUCTIONS[name]
    ids = _grouped(ids, _others(ids.ndim, *axes), axes)
    if ids.shape[1] == 1 and kind.startswith("Reduce"):
        return Traced(ids.reshape(result.shape), result.dtype)
    tensor, keep = graph.tensor(ids, *ids.shape[len(ids) == 1 :]), int(len(ids) == 1)
    if kind.startswith("Arg"):
        made = graph.cast(graph.node(kind, tensor, axis=-1, keepdims=keep), result.dtype)
    else:
        made = graph.node(kind, tensor, [-1], keepdims=keep)
    return graph.traced(made, result.shape, result.dtype)


def _product(graph: Graph, name: str, params: dict, values: list[Value], result: Any) -> Value:
    summed, shared = params["dimension_numbers"]
    arrays = [x.ids if isinstance(x, Traced) else x for x in values]
    free = [_others(x.ndim, *a, *b) for x, a, b in zip(arrays, summed, shared)]
    left = _grouped(arrays[0], shared[0], free[0], summed[0])
    right = _grouped(arrays[1], shared[1], summed[1], free[1])
    if left.shape[:2] == (1, 1) and not isinstance(values[1], Traced):
        made = graph.node("MatMul", graph.tensor(left), right[0])
    else:
        both = [
            graph.tensor(x, *x.shape) if isinstance(v, Traced) else x
            for v, x in zip(values, (left, right))
        ]
        made = graph.node("Flatten", graph.node("MatMul", *both))
    return graph.traced(made, result.shape, result.dtype)


def _convolution(graph: Graph, name: str, params: dict, values: list[Value], result: Any) -> Value:
    (x, kernel), layouts = values, params["dimension_numbers"]
    if (
        not isinstance(x, Traced)
        or isinstance(kernel, Traced)
        or set(params["lhs_dilation"]) != {1}
    ):
        raise _refusal(name)
    ids, before, after = x.ids.transpose(layouts.lhs_spec), *zip(*params["padding"])
    made = graph.node(
        "Conv",
        graph.tensor(ids, *ids.shape[1:]),
        kernel.transpose(layouts.rhs_spec),
        strides=params["window_strides"],
        pads=[int(n) for n in before + after],
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    shape = [result.shape[axis] for axis in layouts.out_spec]
    ids = graph.traced(graph.node("Reshape", made, [-1, result.size]), shape, result.dtype).ids
    return Traced(ids.transpose(np.argsort(layouts.out_spec)), result.dtype)


def _lookup(graph: Graph, name: str, params: dict, values: list[Value], result: Any) -> Value:
    """Takes whole rows of a constant table, as an embedding does."""
    (table, index), numbers = values, params["dimension_numbers"]
    by_row = numbers.start_index_map == numbers.collapsed_slice_dims == (0,)
    if isinstance(table, Traced) or not (by_row and params["slice_sizes"][1:] == table.shape[1:]):
        raise _refusal(name)
    if numbers.offset_dims != tuple(range(result.ndim - table.ndim + 1, result.ndim)):
        raise _refusal(name)
    made = graph.node("Gather", table, graph.tensor(graph.ids(index)))
    return graph.traced(graph.node("Flatten", made), result.shape, result.dtype)


def _pool(graph: Graph, name: str, params: dict, values: list[Traced], result: Any) -> Value:
    """Lays each window's elements side by side, and reduces those."""
    (x,), kind = values, name.replace("_window", "")
    if {*params["base_dilation"], *params["window_dilation"]} != {1}:
        raise _refusal(name)
    neutral = {"reduce_sum": 0, "reduce_max": -np.inf, "reduce_min": np.inf}[kind]
    ids = np.pad(x.ids, params["padding"], constant_values=graph.ids(np.array(neutral, x.dtype)))
    windows = np.lib.stride_tricks.sliding_window_view(ids, params["window_dimensions"])
    windows = windows[tuple(slice(None, None, n) for n in params["window_strides"])]
    axes = {"axes": range(ids.ndim, 2 * ids.ndim)}
    return _reduce(graph, kind, axes, [x._replace(ids=windows)], result)


_RULES: dict[str, Callable[..., Value]] = {"dot_general": _product, "gather": _lookup}
_RULES |= {"conv_general_dilated": _convolution}
_RULES |= {f"reduce_window_{kind}": _pool for kind in ("sum", "max", "min")}

"""An ONNX graph under construction, in which moving data about costs nothing until it is read.

Every tensor is `[batch, size]`, and each of its columns has a number. A traced array is just the
array of its elements' numbers, so slicing, joining and transposing it add no node.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from episodic_rl.errors import require

_OPSET, _IR_VERSION = 18, 8
_MOST_PIECES = 16


class Traced(NamedTuple):
    """An array of one example that depends on the inputs. Any other is a NumPy array."""

    ids: np.ndarray
    dtype: np.dtype


Value = Traced | np.ndarray


class Graph:
    """Collects nodes, and drops at the end those that no output needs."""

    def __init__(self) -> None:
        self.onnx = require("onnx", "onnx")
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._constants: dict[str, np.ndarray] = {}
        self._sources: list[str | np.ndarray] = []  # a tensor's name, or a constant's elements
        self._starts = [0]
        self._made: dict[tuple, str] = {}

    def node(self, kind: str, *inputs: str | np.ndarray | list[int], **attributes: Any) -> str:
        """Adds a node, unless it is there already, and returns the name of its output."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        if (key := (kind, *names, repr(attributes))) not in self._made:
            self._made[key] = name = f"{kind}_{len(self._nodes)}"
            self._nodes.append(self.onnx.helper.make_node(kind, names, [name], **attributes))
        return self._made[key]

    def cast(self, name: str, dtype: Any) -> str:
        """Adds a change of dtype."""
        return self.node("Cast", name, to=self._type(dtype))

    def input(self, name: str, shape: tuple[int, ...], given: np.dtype, dtype: np.dtype) -> Traced:
        """Adds an input of the dtype `given`, and returns it as `dtype`."""
        self._inputs.append(self._described(name, shape, given))
        name = name if len(shape) == 1 else self.node("Reshape", name, [-1, math.prod(shape)])
        return self.traced(name if given == dtype else self.cast(name, dtype), shape, dtype)

    def traced(self, source: str | np.ndarray, shape: Sequence[int], dtype: Any) -> Traced:
        """Numbers the columns of a tensor, or the elements of a constant."""
        self._sources.append(source)
        self._starts.append(self._starts[-1] + math.prod(shape))
        return Traced(np.arange(*self._starts[-2:]).reshape(shape), np.dtype(dtype))

    def ids(self, value: Value) -> np.ndarray:
        """Returns the numbers of any array's elements."""
        if not isinstance(value, Traced):
            value = self.traced(value.ravel(), value.shape, value.dtype)
        return value.ids

    def tensor(self, ids: np.ndarray, *shape: int) -> str:
        """Returns a tensor with these elements, as `[batch, size]` or `[batch, *shape]`."""
        ids = ids.ravel()
        owners = np.searchsorted(self._starts, ids, "right") - 1
        cuts = np.flatnonzero(np.diff(owners)) + 1
        if len(cuts) < _MOST_PIECES:
            pieces = [
                self._piece(x[0], y) for x, y in zip(np.split(owners, cuts), np.split(ids, cuts))
            ]
            name = pieces[0] if len(pieces) == 1 else self.node("Concat", *pieces, axis=1)
        else:
            needed, places = np.unique(ids, return_inverse=True)
            pieces = [
                self._piece(x, needed[np.searchsorted(self._starts, needed, "right") - 1 == x])
                for x in np.unique(owners)
            ]
            name = self.node("Gather", self.node("Concat", *pieces, axis=1), places, axis=1)
        return self.node("Reshape", name, [-1, *shape]) if len(shape) > 1 else name

    def model(self, outputs: dict[str, tuple[Value, np.dtype]]) -> Any:
        """Returns the `ModelProto` with these outputs, in these dtypes."""
        helper, described = self.onnx.helper, []
        for name, (value, dtype) in outputs.items():
            tensor = self.tensor(ids := self.ids(value))
            tensor = tensor if value.dtype == dtype else self.cast(tensor, dtype)
            shape = self._constant([-1, *ids.shape])
            self._nodes.append(helper.make_node("Reshape", [tensor, shape], [name]))
            described.append(self._described(name, ids.shape, dtype))
        nodes: list[Any] = []
        needed = set(outputs)
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.insert(0, node)
        constants = [
            self.onnx.numpy_helper.from_array(x, k)
            for k, x in self._constants.items()
            if k in needed
        ]
        graph = helper.make_graph(nodes, "policy", self._inputs, described, constants)
        versions = {"opset_imports": [helper.make_opsetid("", _OPSET)], "ir_version": _IR_VERSION}
        return helper.make_model(graph, producer_name="episodic_rl", **versions)

    def _piece(self, owner: int, ids: np.ndarray) -> str:
        source, columns = self._sources[owner], ids - self._starts[owner]
        if not isinstance(source, str):
            batch = self.node("Shape", self._inputs[0].name, end=1)
            return self.node(
                "Expand", source[columns][None], self.node("Concat", batch, [1], axis=0)
            )
        if (np.diff(columns) != 1).any():
            return self.node("Gather", source, columns, axis=1)
        if len(columns) == self._starts[owner + 1] - self._starts[owner]:
            return source
        return self.node("Slice", source, columns[:1], columns[-1:] + 1, [1])

    def _constant(self, value: np.ndarray | list[int]) -> str:
        array = np.array(value, np.int64 if isinstance(value, list) else None)
        name = self._made.setdefault(
            (array.dtype, array.shape, array.tobytes()), f"c{len(self._made)}"
        )
        self._constants[name] = array
        return name

    def _described(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self._type(dtype), ["batch", *shape])

    def _type(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

"""Tensors as TF Serving's REST API writes them in JSON: by rows ("instances") or by columns ("inputs")."""

import base64
import json
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from keras_bert.errors import InputError

JsonValue = Any
Specs = Mapping[str, tf.TensorSpec]


def read_inputs(body: dict[str, JsonValue], specs: Specs) -> dict[str, tf.Tensor]:
    if ("instances" in body) == ("inputs" in body):
        raise InputError("The request must have either 'instances' or 'inputs'.")
    if "inputs" in body:
        columns = _named(body["inputs"], specs)
    elif isinstance(body["instances"], list) and body["instances"]:
        columns = {name: [_named(instance, specs)[name] for instance in body["instances"]] for name in specs}
    else:
        raise InputError("'instances' must be a list with at least one entry.")
    return {name: _to_tensor(name, columns[name], spec) for name, spec in specs.items()}


def _is_binary(value: JsonValue) -> bool:
    return isinstance(value, dict) and list(value) == ["b64"]


def _named(value: JsonValue, specs: Specs) -> dict[str, JsonValue]:
    """A signature's only input may come without its name."""
    if not isinstance(value, dict) or _is_binary(value):
        if len(specs) > 1:
            raise InputError(f"This signature has several inputs, so give an object with: {', '.join(specs)}.")
        return dict.fromkeys(specs, value)
    if value.keys() != specs.keys():
        raise InputError(f"The signature's inputs are {', '.join(specs)}, but the request has {list(value)!s:.200}.")
    return value


def _to_tensor(name: str, value: JsonValue, spec: tf.TensorSpec) -> tf.Tensor:
    cells = np.array(value, object)
    if not spec.shape.is_compatible_with(cells.shape):
        raise InputError(f"{name} must have the shape {spec.shape}, with rows of one length, but has {cells.shape}.")
    try:
        if spec.dtype == tf.string:
            return tf.constant(
                np.array([_to_bytes(cell) for cell in cells.flat], object).reshape(cells.shape), tf.string
            )
        kinds = {bool} if spec.dtype.is_bool else {int} if spec.dtype.is_integer else {int, float}
        if not set(map(type, cells.flat)) <= kinds:
            raise ValueError("a value has another type")
        return tf.constant(np.array(value, spec.dtype.as_numpy_dtype))
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{name} takes values of type {spec.dtype.name}: {error}.") from None


def _to_bytes(cell: JsonValue) -> bytes:
    if isinstance(cell, str):
        return cell.encode()
    if _is_binary(cell):
        return base64.b64decode(cell["b64"], validate=True)
    raise ValueError(f"{cell!r:.40} is not of that type")


def to_array(tensor: tf.Tensor) -> np.ndarray:
    value = tensor.numpy()
    return np.asarray(value, object if isinstance(value, bytes) else None)


def write_outputs(outputs: Mapping[str, np.ndarray], by_rows: bool) -> dict[str, JsonValue]:
    """A signature's only output goes without its name."""
    columns = {name: _to_json(name, cells) for name, cells in outputs.items()}
    bare = next(iter(columns.values())) if len(columns) == 1 else None
    if not by_rows:
        return {"outputs": columns if bare is None else bare}
    counts = {len(cells) if cells.ndim else None for cells in outputs.values()}
    if len(counts) > 1 or None in counts:
        raise InputError("The outputs do not all have a row for each instance. Send the request as 'inputs'.")
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return {"predictions": list(rows) if bare is None else bare}


def _to_json(name: str, cells: np.ndarray) -> JsonValue:
    def text(cell: bytes) -> JsonValue:
        return {"b64": base64.b64encode(cell).decode()} if name.endswith("_bytes") else cell.decode(errors="replace")

    if cells.dtype == object:
        return np.asarray(np.frompyfunc(text, 1, 1)(cells)).tolist()
    if np.isfinite(cells).all():
        return cells.tolist()
    # TF Serving writes NaN and Infinity, where msgspec would write null.
    spelled = [msgspec.Raw(json.dumps(cell)) for cell in cells.ravel().tolist()]
    return np.fromiter(spelled, object).reshape(cells.shape).tolist()

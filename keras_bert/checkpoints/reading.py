"""Reading a source's tensors into variables."""

import dataclasses
import functools
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import safetensors
import tensorflow as tf

from keras_bert import files
from keras_bert.checkpoints.slots import Role, Slot
from keras_bert.checkpoints.spellings import canonical_name
from keras_bert.errors import InputError
from keras_bert.sources import Source


class StoredTensor(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """What a source holds: all of its `config.json`, and its tensors by canonical name."""

    name: str
    config: dict[str, Any]
    tensors: dict[str, StoredTensor]

    @classmethod
    def open(cls, source: Source) -> "StoredModel":
        return cls(source.name, source.hub_config(), open_tensors(source))

    @property
    def architectures(self) -> list[str]:
        return list(self.config.get("architectures") or [])

    @property
    def is_ours(self) -> bool:
        return "keras_bert" in self.config

    @property
    def format_version(self) -> int:
        return int(self.config.get("keras_bert", {}).get("format_version", 1))

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.config.get("keras_bert", {}).items() if name != "format_version"}

    def renamed(self, names: Mapping[str, str | None]) -> "StoredModel":
        """With other names for some tensors. None leaves one out."""
        tensors = {new: tensor for name, tensor in self.tensors.items() if (new := names.get(name, name))}
        return dataclasses.replace(self, tensors=tensors)


@dataclasses.dataclass(frozen=True)
class LoadReport:
    """The names of the tensors that were loaded, that start from random values, and that nothing took."""

    source: str
    loaded: tuple[str, ...]
    new: tuple[str, ...]
    unused: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"Loaded {len(self.loaded)} tensors from {self.source}. "
            f"New, to be trained: {_layers(self.new)}. Unused: {_layers(self.unused)}."
        )


def _layers(names: Sequence[str]) -> str:
    def layer(name: str) -> str:
        depth = 3 if name.startswith("encoder.") else 2
        scopes = name.split(".")[:-1]
        return ".".join(scopes[:depth]) or name

    return ", ".join(dict.fromkeys(map(layer, names))) or "none"


def open_tensors(source: Source) -> dict[str, StoredTensor]:
    """A source's weights by canonical name, with kernels as [out, in]. Nothing is read until it is asked for."""
    try:
        stored = _tf1_tensors(source.tf1_prefix) if source.tf1_prefix else _safetensors(source.weight_files())
    except (safetensors.SafetensorError, tf.errors.OpError, RuntimeError) as error:
        raise InputError(f"The weights of {source.name} are damaged: {error}") from None
    return {name: tensor for key, tensor in stored.items() if (name := canonical_name(key))}


def _safetensors(paths: list[str]) -> dict[str, StoredTensor]:
    tensors = {}
    for path in paths:
        file = _map_file(path)
        for key in file.keys():  # noqa: SIM118 (not a dict)
            tensors[key] = StoredTensor(tuple(file.get_slice(key).get_shape()), functools.partial(file.get_tensor, key))
    return tensors


def _map_file(path: str) -> safetensors.safe_open:
    if not files.is_remote(path):
        return safetensors.safe_open(path, "numpy")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # The mapping outlives the name.
        files.gfile.copy(path, os.path.join(folder, "weights"))
        return safetensors.safe_open(os.path.join(folder, "weights"), "numpy")


def _tf1_tensors(prefix: str) -> dict[str, StoredTensor]:
    reader = tf.train.load_checkpoint(prefix)

    def read(key: str) -> np.ndarray:
        try:
            value: np.ndarray = reader.get_tensor(key)
        except (tf.errors.OpError, RuntimeError, IndexError) as error:
            raise InputError(f"The checkpoint {prefix} is damaged at {key}: {error}") from None
        return value.T if key.endswith("/kernel") else value

    return {
        key: StoredTensor(tuple(shape[::-1] if key.endswith("/kernel") else shape), functools.partial(read, key))
        for key, shape in reader.get_variable_to_shape_map().items()
    }


def load_slots(slots: Sequence[Slot], tensors: dict[str, StoredTensor], source: str, load_head: bool) -> LoadReport:
    """Fills the variables. A missing or misshapen encoder tensor is an error, never a silent random weight."""
    loaded: list[str] = []
    new: list[str] = []
    for slot in slots:
        missing = [name for name in slot.names if name not in tensors]
        if missing and slot.role is Role.ENCODER:
            raise InputError(f"{source} lacks the encoder tensor {missing[0]}.")
        if missing or (slot.role is Role.HEAD and not load_head):
            new += slot.names
            continue
        for name in slot.names:
            if tensors[name].shape != slot.stored_shape:
                raise InputError(
                    f"{source}: {name} has shape {list(tensors[name].shape)}, "
                    f"but the configuration needs {list(slot.stored_shape)}."
                )
        # The raw op takes the arrays as they are. `tf.convert_to_tensor` would copy each one first.
        parts = [tf.raw_ops.Identity(input=tensors[name].read()) for name in slot.names]
        value = tf.concat(parts, 0) if len(parts) > 1 else parts[0]
        slot.variable.assign(tf.cast(tf.transpose(value) if slot.transposed else value, slot.variable.dtype))
        loaded += slot.names
    return LoadReport(source, tuple(loaded), tuple(new), tuple(sorted(set(tensors) - set(loaded))))

"""Snapshots, which the flags call checkpoints: every variable of a model and its optimizer, and a little state."""

import logging
import os
import re
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
import tensorflow as tf

from keras_bert.errors import InputError, check_format_version
from keras_bert.models.task import BertTask
from keras_bert.runs.history import StoredHistory
from keras_bert.storage import files

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class _Buckets(TypedDict):
    division: list[int]  # The replicas and the micro-batches that its shapes are for.
    rungs: list[tuple[int, int, int]]


class _State(TypedDict, total=False):
    data: dict[str, object]
    history: StoredHistory
    ladder: _Buckets


def saved_steps(folder: str) -> list[int]:
    names = files.gfile.listdir(folder) if files.gfile.exists(folder) else []
    return sorted(int(match[1]) for name in names if (match := re.fullmatch(r"step-(\d+)/?", name)))


class Snapshots:
    """A folder of `step-N` folders. Each appears only when it is whole, and its tensors carry checksums."""

    def __init__(self, folder: str, model: BertTask, keep: int, others: Mapping[str, tf.Variable]) -> None:
        self.folder, self._keep = folder, keep
        self._variables = {variable.path: variable for variable in (*model.weights, *model.optimizer.variables)}
        assert len(self._variables) == len(model.weights) + len(model.optimizer.variables), "paths must be distinct"
        self._variables["dropout_seed"] = model.encoder.seeds.state
        self._variables |= others

    def _path(self, step: int) -> str:
        return os.path.join(self.folder, f"step-{step}")

    def save(self, step: int, state: dict[str, Any]) -> None:
        files.remove(self._path(step))  # Only a damaged one can be there.
        values = [tf.convert_to_tensor(variable) for variable in self._variables.values()]
        with files.staged(self._path(step)) as temporary, tf.device("CPU"):
            files.gfile.makedirs(temporary)
            prefix = os.path.join(temporary, "variables")
            tf.raw_ops.SaveV2(
                prefix=prefix, tensor_names=list(self._variables), shape_and_slices=[""] * len(values), tensors=values
            )
            files.write_json(os.path.join(temporary, "state.json"), {"format_version": FORMAT_VERSION, **state})
        for old in [each for each in saved_steps(self.folder) if each <= step][: -self._keep]:
            files.remove(self._path(old))

    def remove(self) -> None:
        """The folder may hold something of the user's too, which stays."""
        for step in saved_steps(self.folder):
            files.remove(self._path(step))
        if files.gfile.exists(self.folder) and not files.gfile.listdir(self.folder):
            files.remove(self.folder)

    def restore(self) -> tuple[int, dict[str, Any]]:
        """Loads the newest checkpoint that is whole. Returns its step and state, or 0 and nothing if there is none."""
        steps = saved_steps(self.folder)
        for step in reversed(steps):
            state_path = os.path.join(self._path(step), "state.json")
            prefix = files.without_pattern(os.path.join(self._path(step), "variables"))
            try:
                state = files.read_json(state_path)
                reader = tf.train.load_checkpoint(prefix)
                values = [np.asarray(reader.get_tensor(name)) for name in self._variables]
            except (ValueError, IndexError, RuntimeError, tf.errors.OpError) as error:
                logger.warning("%s is damaged, so it is passed over: %s", self._path(step), str(error).splitlines()[0])
                continue
            check_format_version(state.get("format_version"), FORMAT_VERSION, state_path)
            files.check_json(state, _State, state_path)
            for variable, value in zip(self._variables.values(), values, strict=True):
                variable.assign(value)
            return step, state
        if steps:
            raise InputError(
                f"Every checkpoint in {self.folder} is damaged or another program's. "
                "Choose another --output_dir, or remove the step-N folders to start again."
            )
        return 0, {}

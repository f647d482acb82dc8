"""The numbered exports under a base folder. The highest that loads is served."""

import gc
import logging
import os
import threading
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from google.protobuf import json_format
from tensorflow.core.protobuf import saved_model_pb2

from keras_bert.errors import InputError
from keras_bert.models.limits import RequestLimits
from keras_bert.serving import warmup
from keras_bert.serving.check import load
from keras_bert.serving.export import DESCRIPTION_FILE
from keras_bert.storage import files

logger = logging.getLogger(__name__)

_GRAPH = "saved_model.pb"
Stamps = dict[str, tuple[int, int]]  # Each file's time and size.


class Version(NamedTuple):
    number: int
    model: Any  # As `tf.saved_model.load` gives it.
    signature_defs: dict[str, Any]  # As JSON.
    limits: RequestLimits

    @classmethod
    def load(cls, path: str, number: int) -> "Version":
        model = load(path)
        for signature, inputs in warmup.read_warmup(path):
            model.signatures[signature](**inputs)
        with files.open_bytes(os.path.join(path, _GRAPH)) as stream:
            defs = saved_model_pb2.SavedModel.FromString(stream.read()).meta_graphs[0].signature_def
        as_json = {
            name: json_format.MessageToDict(
                each, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
            )
            for name, each in defs.items()
        }
        return cls(number, model, as_json, RequestLimits(**_description(path).get("limits", {})))


def _description(path: str) -> dict[str, Any]:
    """Empty for another program's export. A damaged one is no reason to refuse the graph."""
    try:
        return files.read_json(os.path.join(path, DESCRIPTION_FILE))
    except (InputError, OSError, tf.errors.NotFoundError):
        return {}


def may_freeze(path: str) -> bool:
    """Whether the second operand of every matrix product is a weight. That is known only of this package's models."""
    registered = keras.saving.get_custom_objects().values()
    return _description(path).get("model") in [cls.__name__ for cls in registered if "keras_bert." in cls.__module__]


def numbered_exports(base_path: str) -> dict[int, str]:
    """Their paths, the highest first."""
    names = files.gfile.listdir(base_path) if files.gfile.isdir(base_path) else []
    paths = {int(name): os.path.join(base_path, name) for each in names if (name := each.rstrip("/")).isdecimal()}
    highest_first = sorted(paths.items(), reverse=True)
    return {number: path for number, path in highest_first if files.gfile.exists(os.path.join(path, _GRAPH))}


def _stamps(path: str) -> Stamps:
    stored = [os.path.join(folder, name) for folder, _, names in tf.io.gfile.walk(path) for name in names]
    return {name: (stat.mtime_nsec, stat.length) for name in stored if (stat := tf.io.gfile.stat(name))}


class Versions:
    """`current` changes only once the next version is warm, and a request keeps the one that it began with."""

    current: Version

    def __init__(self, base_path: str, frozen_weights: bool = False) -> None:
        self._base_path, self._frozen_weights = base_path, frozen_weights
        self.ended: dict[int, str] = {}  # Why each failed to load, or "" for one that has been replaced.
        self._tried: dict[int, Stamps] = {}  # The files of the current version, and of those that failed.
        if (first := self._load_highest(None)) is None:
            raise InputError(
                next(iter(self.ended.values()), None)
                or f"{base_path} has no numbered folder with a {_GRAPH}. "
                "--model_base_path is the folder that export_saved_model was given as --export_dir."
            )
        self.current = first

    def _load_highest(self, current: int | None) -> Version | None:
        """None if there is nothing better than `current`. A version is tried again only once its files change."""
        for number, path in numbered_exports(self._base_path).items():
            if (stamps := _stamps(path)) != self._tried.get(number):
                self._tried[number] = stamps
                try:
                    if self._frozen_weights and not may_freeze(path):
                        raise InputError("a model of your own needs a restart of serve, which has frozen its weights.")
                    return Version.load(path, number)
                except Exception as error:  # TensorFlow raises many kinds for files that are damaged or incomplete.
                    reason = f"{path} cannot be loaded: {str(error).strip().partition(chr(10))[0]}"
                    self.ended = self.ended | {number: reason}
                    logger.warning("%s", reason)
            if number == current:
                break
        return None

    def refresh(self) -> None:
        old = self.current.number
        if loaded := self._load_highest(old):
            if loaded.number != old:
                del self._tried[old]  # So that it can be gone back to.
            self.ended, self.current = self.ended | {old: ""}, loaded
            logger.info("Now serving version %d.", loaded.number)
            gc.collect()  # The old version's weights are held by cycles.

    def watch(self, seconds: float, stop: threading.Event) -> None:
        """Takes up new versions until told to stop. With no `seconds` between looks, it only waits."""
        while not stop.wait(seconds or None):
            try:
                self.refresh()
            except (OSError, tf.errors.OpError) as error:
                logger.warning("Cannot look for a new version: %s", error)

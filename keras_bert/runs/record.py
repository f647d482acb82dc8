"""`run.json`: the flags and versions of a run, and what a resumed run must not contradict."""

import importlib.metadata
import json
import logging
import os
import platform
import textwrap
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from keras_bert.errors import InputError
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.sources.file_names import RUN
from keras_bert.storage import files
from keras_bert.training.recipe import AS_BEGUN

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_MAY_CHANGE = {"gradient_accumulation_steps", "head_start", "loss", "score_unit"}  # For memory, or as the data says.
_RANDOM_TENTH = "a random tenth"  # In version 1, in place of the numbers of the rows that were held out.
_MAY_CHANGE_IN_A_NEW_PHASE = {"data", "max_seq_length", "train_batch_size", "learning_rate", "num_warmup_steps"}


Identity = dict[str, Any]  # All that decides a run's result, as JSON. Every field of its plan is among it.


class RunRecord(TypedDict):
    format_version: int
    finished: bool
    phase_start: int
    identity: Identity
    flags: NotRequired[dict[str, Any]]
    versions: NotRequired[dict[str, str]]
    commit: NotRequired[str | None]  # Of the Hub model that the run began from.
    starting_weights: NotRequired[str | None]  # A digest.
    jit_compile: NotRequired[bool]
    model_step: NotRequired[int]  # Of the model that a finished run kept.


def read(output_dir: str) -> RunRecord | None:
    path = os.path.join(output_dir, RUN)
    if record := files.read_versioned_json(path, RunRecord, FORMAT_VERSION):
        files.check_json(record["identity"].get("num_train_steps"), int, f"`identity.num_train_steps` in {path}")
    return cast(RunRecord | None, _from_version_1(record) if record and record["format_version"] == 1 else record)


def _from_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept part of the plan among the flags, and its earlier writers left out what they could not do."""
    identity, flags = record["identity"], record.get("flags", {})
    implied: Identity = {"recipe": "original", "lora_rank": 0, "keep_best": None, "decay_proportion": 1.0}
    if identity.get("model") == "BertForPreTraining":
        implied |= {"dropout": True, "start": []}
    else:
        implied |= {name: flags.get(name) for name in ("num_train_epochs", "gradient_accumulation_steps")}
        implied |= {"warmup_proportion": flags.get("warmup_proportion", 0.1), "class_weight": None}
        implied["head_start"] = AS_BEGUN
        implied["order_seed"] = None if identity.get("recipe") == "auto" else identity.get("random_seed")
    if flags.get("calibrate"):
        implied["held_out_rows"] = _RANDOM_TENTH
    if identity.get("model") == "BertForTokenClassification":
        implied["unit"] = "word"
    return {"jit_compile": bool(flags.get("jit_compile"))} | record | {"identity": implied | identity}


def held_out_rows(record: RunRecord | None, count: int) -> list[int] | None:
    """The rows, of so many, that a run holds out of training."""
    rows = record["identity"].get("held_out_rows") if record else None
    if record and rows == _RANDOM_TENTH:
        is_held = np.random.default_rng(0).permutation(count) < min(count // 10, 2000)
        rows = record["identity"]["held_out_rows"] = np.flatnonzero(is_held).tolist()
    return rows


def write(output_dir: str, record: RunRecord) -> None:
    files.write_json(os.path.join(output_dir, RUN), record)


def continue_from(
    earlier: RunRecord | None, output_dir: str, identity: Identity, flags: dict[str, Any], extendable: bool
) -> RunRecord:
    """The record of the run that is about to start or go on. `identity` is all that decides its result.

    A finished run that is `extendable` may be given more steps. Records of another length then begin a new phase.
    """
    identity = json.loads(json.dumps(identity))
    record = RunRecord(
        format_version=FORMAT_VERSION, finished=False, phase_start=0, identity=identity, jit_compile=False
    )
    if earlier:
        before = earlier["identity"]
        changed = [name for name in before if identity.get(name) != before[name] and name not in _MAY_CHANGE]
        record |= {"finished": earlier["finished"] and not changed, "phase_start": earlier["phase_start"]}
        record |= {"commit": earlier.get("commit"), "jit_compile": earlier["jit_compile"]}
        if extendable and earlier["finished"] and identity["num_train_steps"] > before["num_train_steps"]:
            changed.remove("num_train_steps")
            if "max_seq_length" in changed:
                changed = [name for name in changed if name not in _MAY_CHANGE_IN_A_NEW_PHASE]
                record["phase_start"] = before["num_train_steps"]
        if changed:
            differences = "; ".join(
                f"{name} was {_brief(before[name])} and is now {_brief(identity.get(name))}" for name in changed
            )
            raise InputError(
                f"{output_dir} holds a run that this one contradicts: {differences}. "
                "Use that run's flags, or another --output_dir."
            )
    return record | {"flags": flags, "versions": _versions()}


def with_starting_weights(
    record: RunRecord, earlier: RunRecord | None, output_dir: str, origin: ModelSpec
) -> RunRecord:
    """Notes the digest of the weights that a run began with, and notices if its `origin` has others by now."""
    source, digest = origin.init_checkpoint, origin.weights_digest()
    began_with = earlier.get("starting_weights") if earlier else digest
    if began_with and digest and began_with != digest:
        changed = f"The weights of {source} have changed since the run in {output_dir} began"
        if record["finished"]:
            raise InputError(f"{changed}. To train from the new ones, choose another --output_dir.")
        logger.warning("%s. It goes on from its own checkpoint.", changed)
    return record | {"starting_weights": began_with}


def _brief(value: Any) -> str:
    return "not set" if value is None else textwrap.shorten(str(value), 200, placeholder=" ...")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("keras-bert-toolkit", "tensorflow", "tensorflow-text", "keras", "numpy"):
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            versions[name] = "not installed"
    return versions

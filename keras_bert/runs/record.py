"""`run.json`: the flags and versions of a run, and what a resumed run must not contradict."""

import importlib.metadata
import json
import os
import platform
import textwrap
from typing import Any

from keras_bert import files
from keras_bert.errors import InputError, check_format_version

FORMAT_VERSION = 1
_ADDED_LATER = {"lora_rank": 0}  # What a run that has no record of these must have had.
_MAY_CHANGE_IN_A_NEW_PHASE = {"data", "max_seq_length", "train_batch_size", "learning_rate", "num_warmup_steps"}


def read(output_dir: str) -> dict[str, Any] | None:
    path = os.path.join(output_dir, "run.json")
    if not files.gfile.exists(path):
        return None
    record = files.read_json(path)
    check_format_version(record.get("format_version"), FORMAT_VERSION, path)
    return record


def write(output_dir: str, record: dict[str, Any]) -> None:
    files.write_json(os.path.join(output_dir, "run.json"), record)


def continue_from(output_dir: str, identity: dict[str, Any], flags: dict[str, Any], extendable: bool) -> dict[str, Any]:
    """The record of the run that is about to start or go on. `identity` is all that decides its result.

    A finished run that is `extendable` may be given more steps. Records of another length then begin a new phase.
    """
    identity = json.loads(json.dumps(identity))
    record: dict[str, Any] = {"format_version": FORMAT_VERSION, "finished": False, "phase_start": 0}
    if earlier := read(output_dir):
        before = _ADDED_LATER | earlier["identity"]
        changed = [name for name in before if identity.get(name) != before[name]]
        record |= {"finished": earlier["finished"] and not changed, "phase_start": earlier["phase_start"]}
        record["commit"] = earlier.get("commit")  # Of the Hub model that the run began from.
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
    return record | {"identity": identity, "flags": flags, "versions": _versions()}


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

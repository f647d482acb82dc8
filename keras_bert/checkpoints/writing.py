"""Writing a model folder, in the layout of the Hugging Face Hub."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from keras_bert import files, sources
from keras_bert.checkpoints.slots import POSITIONS, Role, Slot
from keras_bert.checkpoints.spellings import Dialect, write_architecture
from keras_bert.errors import InputError, OutputExistsError
from keras_bert.text import saving
from keras_bert.text.vocabulary import Vocabulary


def slot_values(slots: Sequence[Slot]) -> dict[str, np.ndarray]:
    """The variables as float32 arrays, by canonical name and in the stored shapes."""
    values = {}
    for slot in slots:
        value = slot.value().numpy().astype(np.float32, copy=False)
        parts = np.split(value, len(slot.names), axis=-1) if len(slot.names) > 1 else [value]
        for name, part in zip(slot.names, parts, strict=True):
            values[name] = np.asarray(part.T if slot.transposed else part, order="C")
    return values


def refuse_existing_model(folder: files.StrPath, how_to_replace: str) -> None:
    for name in (sources.WEIGHTS, sources.CONFIG, sources.TF1_CONFIG):
        if files.gfile.exists(os.path.join(folder, name)):
            raise OutputExistsError(
                f"{folder} already holds a model's {name}. Choose another folder, or replace it with {how_to_replace}."
            )


def refuse_other_vocabulary(folder: files.StrPath, vocabulary: Vocabulary) -> None:
    path = os.path.join(folder, sources.VOCAB)
    if files.gfile.exists(path) and "".join(files.read_lines(path)).split() != " ".join(vocabulary.pieces).split():
        raise OutputExistsError(f"The model's vocabulary would replace another one, {path}. Choose another folder.")
    path, ours = os.path.join(folder, sources.TOKENIZER), saving.to_files(vocabulary).get(sources.TOKENIZER)
    if files.gfile.exists(path) and "".join(files.read_lines(path)) != ours:
        raise OutputExistsError(f"The model's tokenizer would replace another one, {path}. Choose another folder.")


def stored_tensors(slots: Sequence[Slot], config: dict[str, Any]) -> dict[str, np.ndarray]:
    """By the names and in the shapes of the family that `config` names."""
    dialect, values = Dialect(config), slot_values(slots)
    values[POSITIONS] = np.pad(values[POSITIONS], [(dialect.family.position_offset, 0), (0, 0)])
    has_head = any(slot.role is Role.HEAD for slot in slots)
    stored = {dialect.write(name, slot.role, has_head): values[name] for slot in slots for name in slot.names}
    if lost := sorted(set(values) ^ set(dialect.read(stored))):
        raise InputError(f"A name in heads() means something else to this model's family, so {lost[0]} would be lost.")
    return stored


def write_folder(
    folder: files.StrPath, slots: Sequence[Slot], config: dict[str, Any], vocabulary: Vocabulary | None
) -> None:
    """Writes each file atomically and the weights last, since a folder counts as a model once it has them."""
    family = Dialect(config).family
    config = config | {"architectures": [write_architecture(name, family) for name in config["architectures"]]}
    with files.atomic_open(os.path.join(folder, sources.WEIGHTS), "wb") as weights:
        weights.write(safetensors.numpy.save(stored_tensors(slots, config), metadata={"format": "pt"}))
        files.write_json(os.path.join(folder, sources.CONFIG), config)
        if vocabulary is None:
            return
        for name in sources.TOKENIZER_FILES:
            files.remove(os.path.join(folder, name))
        for name, text in saving.to_files(
            vocabulary, config["max_position_embeddings"] - family.position_offset
        ).items():
            files.write_text(os.path.join(folder, name), text)

"""Writing a model folder, in the layout of the Hugging Face Hub."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from keras_bert import files, sources
from keras_bert.checkpoints.slots import Role, Slot
from keras_bert.errors import OutputExistsError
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
    if files.gfile.exists(path) and "".join(files.read_lines(path)).split() != vocabulary.text.split():
        raise OutputExistsError(f"The model's vocabulary would replace another one, {path}. Choose another folder.")


def write_folder(
    folder: files.StrPath, slots: Sequence[Slot], config: dict[str, Any], vocabulary: Vocabulary | None
) -> None:
    """Writes each file atomically and the weights last, since a folder counts as a model once it has them."""
    head = {name for slot in slots if slot.role is Role.HEAD for name in slot.names}
    prefix = "bert." if head else ""
    named = {name if name in head else prefix + name: value for name, value in slot_values(slots).items()}
    with files.atomic_open(os.path.join(folder, sources.WEIGHTS), "wb") as weights:
        weights.write(safetensors.numpy.save(named, metadata={"format": "pt"}))
        files.write_json(os.path.join(folder, sources.CONFIG), config)
        if vocabulary is None:
            return
        files.write_text(os.path.join(folder, sources.VOCAB), vocabulary.text)
        settings = {"tokenizer_class": "BertTokenizer", "model_max_length": config["max_position_embeddings"]}
        files.write_json(os.path.join(folder, sources.TOKENIZER_CONFIG), settings | vocabulary.casing)
